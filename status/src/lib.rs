//! What a node shows of itself over HTTP: metrics, health and the status page.
//!
//! The node is a [`Source`] of plain snapshots. This crate knows nothing of how they are gathered.

mod exposition;
mod health;
mod histogram;
mod metrics;
mod page;
mod response;
mod routes;
mod server;
pub mod snapshot;

pub use health::{Health, Phase, Pulse};
pub use histogram::{Histogram, Recorder};
pub use response::Response;
pub use routes::Routes;
pub use server::serve;
pub use snapshot::Snapshot;

/// Gathers snapshots. It may block, for a bounded time.
pub trait Source: Send {
    fn snapshot(&mut self, scope: Scope) -> Snapshot;
}

/// How far a snapshot reaches.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scope {
    /// What this node answers for, so that sums over all nodes count nothing twice.
    Node,
    /// Also the other brokers' groups, and what the controller knows of load and moves.
    Cluster,
}
