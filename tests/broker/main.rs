//! One broker as its operator and its clients meet it: the real binary, on two shards.

mod bad_input;
mod bench;
mod commands;
mod compaction;
mod connections;
mod coordinators;
mod cores;
mod crashes;
mod directories;
mod disks;
mod dump;
mod fetches;
mod launch;
mod layout_command;
mod limits;
mod live;
mod log;
mod mounts;
mod moves;
mod requests;
mod settings;
mod start;
mod tune;
