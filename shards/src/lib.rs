//! The shards crate.
