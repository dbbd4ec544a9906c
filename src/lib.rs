//! shardlog: a Kafka broker, thread-per-core on io_uring. `docs/architecture.md` is the map.

mod acl;
mod api;
mod cli;
mod config;
mod controller;
mod coordinator;
mod host;
mod import;
mod listing;
mod log;
mod login;
mod metadata;
mod monitor;
mod node;
mod peer;
mod quorum;
mod quota;
mod replica;
mod server;
#[cfg(test)]
mod sim;
mod stored;
mod tls;

pub use cli::main;
