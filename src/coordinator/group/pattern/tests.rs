//! Patterns against RE2/J.
