//! shardlog: a Kafka broker, thread-per-core on io_uring. `docs/architecture.md` is the map.

mod api;
mod cli;
mod config;
mod controller;
mod coordinator;
mod host;
mod listing;
mod log;
mod metadata;
mod node;
mod peer;
mod quorum;
mod replica;
mod server;
#[cfg(test)]
mod sim;
mod stored;

pub use cli::main;
