//! Connections between nodes, in shardlog's own versioned messages. They are made to the controller
//! listener, or on ZooKeeper to the inter-broker listener.
//!
//! After what the listener's [`protection`] asks for, each side opens with one frame, the caller first:
//!
//! | Bytes | Contents |
//! |---|---|
//! | 8 | `shardlog` |
//! | 2, 2 | the lowest and the highest version that it speaks |
//! | any | its [`Hello`], which grows only by tagged fields |
//!
//! All that follows is encoded in the highest version that both speak, and has only the messages and
//! variants of that version. A release adds a version together with a [`ClusterVersion`].

mod channel;
#[cfg(test)]
pub(crate) mod pinned;
mod protection;
#[cfg(test)]
mod tests;

use std::ops::RangeInclusive;
use std::time::Duration;
use std::{fmt, io};

use bytes::{BufMut, Bytes};
pub(crate) use channel::{Receiver, Sender};
pub(crate) use protection::{Credentials, Reception, is_knocking};
use protocol::{BrokerId, DecodeError, Str, Uuid};

use crate::host::{FrameError, Host, timeout};
use crate::login::LoginError;
use crate::metadata::ClusterVersion;

const MAGIC: &[u8] = b"shardlog";
const VERSIONS: RangeInclusive<i16> = 0..=ClusterVersion::MAX;
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(5);

/// A connection whose handshake is done. It closes when both halves have been dropped.
pub(crate) struct Channel<H: Host> {
    pub(crate) remote: Hello,
    pub(crate) sender: Sender<H>,
    pub(crate) receiver: Receiver<H>,
}

protocol::message! {
    /// Where other nodes reach a node.
    #[derive(Eq)]
    pub(crate) struct Address {
        pub(crate) host: Str,
        pub(crate) port: u16,
    }

    /// Who is at one end of a connection.
    pub(crate) struct Hello {
        pub(crate) purpose: Purpose,
        pub(crate) node_id: BrokerId,
        /// None until the node has learned it.
        pub(crate) cluster_id: Option<Str>,
        /// Of the process that answers.
        pub(crate) incarnation: Uuid,
        /// Of a controller that calls another.
        pub(crate) directory_id: Uuid,
        /// The latest that the node knows of.
        pub(crate) generation: Generation,
    }

    /// Tells a cluster's quorum from those that it has replaced by a rescue.
    #[derive(Copy, Eq, PartialOrd, Ord)]
    pub(crate) struct Generation {
        /// When it was rebuilt, or 0 for the first.
        pub(crate) since_ms: i64,
    }
}

protocol::variants! {
    /// What a connection will carry. The caller decides.
    #[derive(Copy, Default, Eq)]
    pub(crate) enum Purpose {
        /// One voter's messages to another.
        Quorum = 0,
        /// A broker's calls to the controller.
        #[default]
        Controller = 1,
        /// Nothing: the caller wants to know who is there.
        Probe = 2,
    }
}

/// Why a connection was not made, or is over.
#[derive(Debug, thiserror::Error)]
pub(crate) enum PeerError {
    #[error("cannot connect: {0}")]
    Connect(io::Error),
    #[error(transparent)]
    Tls(io::Error),
    #[error(transparent)]
    Login(#[from] LoginError),
    #[error("the other end has gone silent")]
    Silent,
    #[error(
        "the other end is not a shardlog node, or has another security protocol: the controller \
         listener carries only messages between nodes, and Kafka clients need a broker's listener"
    )]
    NotANode,
    #[error("the other node speaks versions {remote:?}, and this one {VERSIONS:?}")]
    NoCommonVersion { remote: RangeInclusive<i16> },
    #[error("node {node_id} belongs to cluster {remote:?}, and this node to cluster {own:?}")]
    OtherCluster { node_id: BrokerId, remote: Str, own: Str },
    #[error("node {0} knows of a later quorum, rebuilt by a rescue")]
    Superseded(BrokerId),
    #[error("another process listens there now")]
    OtherProcess,
    #[error("a message is larger than {} bytes", channel::MESSAGE_BYTES_MAX)]
    TooLarge,
    #[error("a message is malformed: {0}")]
    Malformed(#[from] DecodeError),
    #[error(transparent)]
    Frame(#[from] FrameError),
    #[error(transparent)]
    Send(io::Error),
}

impl PeerError {
    /// The host is there and the process is not.
    pub(crate) fn is_refused(&self) -> bool {
        matches!(self, Self::Connect(error) if error.kind() == io::ErrorKind::ConnectionRefused)
    }

    /// The process that [`connect_to`] was meant for is not at that address.
    pub(crate) fn is_gone(&self) -> bool {
        self.is_refused() || matches!(self, Self::OtherProcess | Self::OtherCluster { .. })
    }

    /// The two ends do not belong together, so trying again soon will not help.
    pub(crate) fn is_mismatch(&self) -> bool {
        matches!(self, Self::NotANode | Self::NoCommonVersion { .. } | Self::OtherCluster { .. })
    }
}

/// Calls another node.
pub(crate) async fn connect<H: Host>(
    host: &H,
    credentials: &Credentials,
    address: &Address,
    own: Hello,
) -> Result<Channel<H>, PeerError> {
    let handshake = async {
        let socket = credentials.call(host, address).await?;
        let (mut sender, mut receiver) = channel::halves(host, socket);
        sender.send_frame(Greeting::new(own.clone()).encode()).await?;
        let greeting = Greeting::receive(&mut receiver).await?;
        greeting.conclude(&own, sender, receiver)
    };
    timeout(host, HANDSHAKE_TIMEOUT, handshake).await.unwrap_or(Err(PeerError::Silent))
}

/// Calls one process of another node.
pub(crate) async fn connect_to<H: Host>(
    host: &H,
    credentials: &Credentials,
    address: &Address,
    own: Hello,
    incarnation: Uuid,
) -> Result<Channel<H>, PeerError> {
    let channel = connect(host, credentials, address, own).await?;
    (channel.remote.incarnation == incarnation).then_some(channel).ok_or(PeerError::OtherProcess)
}

/// Answers a call, taking on its purpose. Logs why, if the caller does not belong here.
pub(crate) async fn accept<H: Host>(
    host: &H,
    socket: H::Socket,
    own: Hello,
) -> Result<Channel<H>, PeerError> {
    let caller = host.peer(&socket);
    let handshake = async {
        let (mut sender, mut receiver) = channel::halves(host, socket);
        let greeting = Greeting::receive(&mut receiver).await?;
        let own = Hello { purpose: greeting.hello.purpose, ..own };
        // Even a node that will be refused gets an answer, so that it too can say why.
        sender.send_frame(Greeting::new(own.clone()).encode()).await?;
        greeting.conclude(&own, sender, receiver)
    };
    let channel = timeout(host, HANDSHAKE_TIMEOUT, handshake).await;
    channel.unwrap_or(Err(PeerError::Silent)).inspect_err(|error| {
        if error.is_mismatch() {
            tracing::warn!("Closed a connection from {caller}: {error}");
        }
    })
}

/// The first frame in each direction.
struct Greeting {
    versions: RangeInclusive<i16>,
    hello: Hello,
}

impl Greeting {
    fn new(hello: Hello) -> Self {
        Self { versions: VERSIONS, hello }
    }

    fn encode(&self) -> Bytes {
        let mut bytes = MAGIC.to_vec();
        bytes.put_i16(*self.versions.start());
        bytes.put_i16(*self.versions.end());
        bytes.put(protocol::encode(&self.hello, 0));
        bytes.into()
    }

    async fn receive<H: Host>(receiver: &mut Receiver<H>) -> Result<Self, PeerError> {
        let frame = match receiver.receive_frame().await {
            Err(FrameError::Size { .. }) => return Err(PeerError::NotANode),
            frame => frame?.bytes,
        };
        let rest = frame.strip_prefix(MAGIC).ok_or(PeerError::NotANode)?;
        let ((lowest, highest), hello) = protocol::decode(frame.slice_ref(rest), 0)?;
        Ok(Self { versions: lowest..=highest, hello })
    }

    fn conclude<H: Host>(
        self,
        own: &Hello,
        mut sender: Sender<H>,
        mut receiver: Receiver<H>,
    ) -> Result<Channel<H>, PeerError> {
        let Some(version) = VERSIONS.rev().find(|version| self.versions.contains(version)) else {
            return Err(PeerError::NoCommonVersion { remote: self.versions });
        };
        if let Some((remote, own)) = self.hello.cluster_id.clone().zip(own.cluster_id.clone())
            && remote != own
        {
            return Err(PeerError::OtherCluster { node_id: self.hello.node_id, remote, own });
        }
        (sender.version, receiver.version) = (version, version);
        Ok(Channel { remote: self.hello, sender, receiver })
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (host, port) = (self.host.escape_debug(), self.port);
        if self.host.contains(':') {
            write!(f, "[{host}]:{port}")
        } else {
            write!(f, "{host}:{port}")
        }
    }
}
