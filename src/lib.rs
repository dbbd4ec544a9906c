//! shardlog: a Kafka broker, thread-per-core on io_uring. `docs/architecture.md` is the map.

mod acl;
mod api;
mod cli;
mod config;
mod controller;
mod coordinator;
#[cfg(any(test, feature = "fuzz"))]
#[doc(hidden)]
pub mod fuzz;
mod host;
mod import;
mod listing;
mod log;
mod login;
mod metadata;
mod monitor;
mod node;
mod pace;
mod peer;
mod quorum;
mod quota;
mod replica;
mod server;
#[cfg(any(test, feature = "fuzz"))]
#[cfg_attr(not(test), expect(dead_code, reason = "the fuzzers need only a part of it"))]
mod sim;
mod stored;
mod tls;

pub use cli::main;
