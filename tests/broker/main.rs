//! One broker as its operator and its clients meet it: the real binary, on two shards.

mod bad_input;
mod bench;
mod compaction;
mod connections;
mod coordinators;
mod crashes;
mod directories;
mod fetches;
mod launch;
mod limits;
mod log;
mod requests;
mod settings;
mod start;
