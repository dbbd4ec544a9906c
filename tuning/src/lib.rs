//! `shardlog tune`: what a host has, how a broker should lie on it, and the kernel settings to match.
//!
//! The host is read and written only through a [`Host`], which may be any directory tree. The
//! broker's settings come in as the plain values of a [`Broker`]. Each verb returns a [`Report`].

mod apply;
mod check;
mod cores;
mod disks;
mod error;
mod host;
mod knobs;
mod layout;
mod plan;
mod survey;
#[cfg(test)]
mod tests;
mod text;

use std::fmt::Display;
use std::path::PathBuf;

pub use apply::{Changes, apply, preview, preview_undo, script, undo};
pub use check::{Findings, check};
pub use cores::Cores;
pub use disks::{Bounds, Measurements, disks};
pub use error::Error;
pub use host::Host;
pub use layout::Layout;
pub use plan::{Plan, plan};

/// What a broker's settings say about its host. An empty set of cores is one that is not set.
#[derive(Clone, Debug, Default)]
pub struct Broker {
    /// False for a node that is only a controller.
    pub has_shards: bool,
    pub shard_cores: Cores,
    pub control_cores: Cores,
    pub worker_cores: Cores,
    /// Each with the cores whose shards own its partitions.
    pub log_dirs: Vec<(PathBuf, Cores)>,
    /// Unless it is one of `log_dirs`.
    pub metadata_dir: Option<PathBuf>,
    /// The most that one shard holds.
    pub shard_memory_bytes: u64,
    pub listen_backlog: Option<u64>,
    pub send_buffer_bytes: Option<u64>,
    pub receive_buffer_bytes: Option<u64>,
}

impl Broker {
    /// `log.dirs`, and then the metadata's.
    fn directories(&self) -> impl Iterator<Item = &PathBuf> {
        self.log_dirs.iter().map(|(path, _)| path).chain(&self.metadata_dir)
    }
}

/// What a verb found or did. It displays as tables for a terminal.
pub trait Report: Display + serde::Serialize {
    /// Whether a script should stop here.
    fn has_failures(&self) -> bool;

    fn to_json(&self) -> Result<String, Error> {
        Ok(serde_json::to_string_pretty(self)?)
    }
}
