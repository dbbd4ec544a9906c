//! The broker.
mod host;
