//! What can go wrong, and whether it may pass.

use protocol::Str;
use zookeeper_client as client;

use crate::Server;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot reach ZooKeeper at {server}: {cause}")]
    Unreachable { server: Server, cause: String },
    #[error("the connection to ZooKeeper is lost")]
    Disconnected,
    #[error("a request to ZooKeeper has failed: {0}")]
    Request(client::Error),
    #[error("another controller has been elected")]
    Deposed,
    #[error("ZooKeeper refuses this broker's SASL login, or requires one")]
    Login,
    #[error("ZooKeeper's ACLs shut this broker out: give it the credentials of the other brokers")]
    Forbidden,
    #[error("zookeeper.set.acl needs an identity, and ZooKeeper has not authenticated this broker")]
    Anonymous,
    #[error(
        "{root:?} in ZooKeeper holds Apache Kafka's metadata: give shardlog a path of its own, \
         as in zookeeper.connect=host:2181/shardlog"
    )]
    Kafka { root: String },
    #[error(
        "{root:?} in ZooKeeper holds no cluster, and this node belongs to one: check \
         zookeeper.connect"
    )]
    Empty { root: String },
    #[error(
        "this node belongs to cluster {own:?}, and its path in ZooKeeper to cluster {theirs:?}"
    )]
    OtherCluster { own: Str, theirs: Str },
    #[error("{path:?} in ZooKeeper is damaged: {problem}")]
    Damaged { path: String, problem: String },
    #[error(
        "{path:?} in ZooKeeper has format version {version}, which only a later shardlog reads"
    )]
    UnknownVersion { path: String, version: i16 },
    #[error("{path:?} in ZooKeeper has {variant} as {of}, which only a later shardlog reads")]
    UnknownVariant { path: String, of: &'static str, variant: i32 },
    #[error("the metadata in ZooKeeper ends at offset {end}, and this broker has seen {seen}")]
    Behind { end: u64, seen: u64 },
    #[error(
        "the metadata in ZooKeeper was rolled back, and differs from what this broker has seen at \
         offset {seen}"
    )]
    Rewritten { seen: u64 },
    #[error("this cluster's metadata has left ZooKeeper for a quorum of the voters {voters:?}")]
    Left { voters: Vec<i32> },
    #[error(
        "the cluster is running: stop every broker, and wait for the ZooKeeper session of any \
         that was killed to end"
    )]
    Running,
    #[error("cannot start the thread for ZooKeeper: {0}")]
    Thread(std::io::Error),
}

impl Error {
    /// Whether a new session may fare better.
    pub(crate) fn may_pass(&self) -> bool {
        use Error::*;
        matches!(self, Unreachable { .. } | Disconnected | Request(_) | Deposed)
    }
}

impl From<client::Error> for Error {
    fn from(error: client::Error) -> Self {
        match error {
            client::Error::ConnectionLoss | client::Error::SessionExpired => Self::Disconnected,
            client::Error::AuthFailed => Self::Login,
            client::Error::NoAuth => Self::Forbidden,
            client::Error::InvalidAcl => Self::Anonymous,
            error => Self::Request(error),
        }
    }
}
