//! The `shardlog` binary.

fn main() {}
