//! The commands for everyday work. They speak only the wire protocol, so all but `cluster` and
//! `layout` work against Kafka too.

mod access;
mod cluster;
mod consume;
mod group;
mod layout;
mod produce;
mod progress;
mod quorum;
mod report;
mod topic;

use std::io;

pub use quorum::Verb as QuorumVerb;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Create, list, describe, alter and delete topics
    Topic(topic::Args),
    /// List groups, and describe one with its lag
    Group(group::Args),
    /// Write each line of standard input to a topic
    Produce(produce::Args),
    /// Print the records of topics
    Consume(consume::Args),
    /// Show and balance the cluster, and drain or decommission a broker
    Cluster(cluster::Args),
    /// Show a running broker's shards and disks, and move partitions between them
    Layout(layout::Args),
}

impl Command {
    pub fn run(self) -> Result<(), Error> {
        match self {
            Self::Topic(args) => topic::run(args),
            Self::Group(args) => group::run(args),
            Self::Produce(args) => produce::run(args),
            Self::Consume(args) => consume::run(args),
            Self::Cluster(args) => cluster::run(args),
            Self::Layout(args) => layout::run(args),
        }
    }
}

/// Why a command failed, in one line.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Client(#[from] client::Error),
    #[error("cannot print: {0}")]
    Output(io::Error),
    #[error("{0}")]
    Other(String),
}

impl From<String> for Error {
    fn from(message: String) -> Self {
        Self::Other(message)
    }
}
