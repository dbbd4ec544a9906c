//! A metadata log and the election of its writer, in a ZooKeeper ensemble. To this crate a batch of
//! records is just bytes. `docs/zookeeper.md` lists the nodes.
//!
//! [`start`] gives a broker a thread that takes [`Command`]s and reports [`Event`]s.

mod config;
mod election;
mod errands;
mod error;
mod founding;
mod listing;
mod log;
mod member;
mod session;
mod tree;

pub use config::{Config, Digest, Server, Tls};
pub use election::Candidate;
pub use errands::{Export, draw_number, export, hand_over};
pub use error::Error;
pub use founding::{Belonging, Founding};
pub use listing::Listing;
pub use log::Entry;
pub use member::{Appended, Command, Election, Event, start};

/// As Kafka's JSON has it: milliseconds since 1970, as text.
fn timestamp() -> String {
    std::time::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis().to_string()
}
