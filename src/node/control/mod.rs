//! The control thread: a node's voter and controller, and its broker's life from start to stop.
//! None of it queues behind data.

mod broker;
mod calls;
mod directories;
mod heartbeat;
mod layout;
mod link;
mod listing;
mod liveness;
mod service;

use std::io;
use std::path::PathBuf;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use broker::Broker;
pub(crate) use directories::{Directories, Mount};
use futures_lite::future::{or, pending};
use link::Link;
use protocol::{BrokerId, Str};
use service::Service;

use super::message::{ControlInbox, ControlMessage, Mailboxes, Message};
use crate::config::Settings;
use crate::host::Host;
use crate::metadata::Endpoint;
use crate::peer::{self, Address, Hello, PeerError, Purpose};
use crate::quorum::{Quorum, Raft, RaftConfig};
use crate::stored::DiskError;

/// Why a node does not start, or cannot go on.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Fatal {
    #[error(transparent)]
    Disk(#[from] DiskError),
    #[error("stopping, since the disk can no longer be trusted: {0}")]
    Write(DiskError),
    #[error("{path:?} {problem}")]
    Directory { path: PathBuf, problem: String },
    #[error("another running broker has the id {0}: give each its own node.id")]
    DuplicateId(BrokerId),
    #[error("another process has registered as broker {0}, so this one stops")]
    Replaced(BrokerId),
    #[error("the controllers refuse this node: {0}")]
    Refused(PeerError),
    #[error("this node belongs to cluster {own:?}, and its controllers to cluster {theirs:?}")]
    OtherCluster { own: Str, theirs: Str },
    #[error("cannot listen for clients: {0}")]
    Listen(io::Error),
    #[error("some logs could not be synced; the next start will check them")]
    UncleanStop,
}

/// A broker's client listeners. They refuse connections until it has registered, which is how a
/// controller knows that the process before it is gone.
pub(crate) trait Ports {
    fn endpoints(&self) -> Vec<Endpoint>;
    /// Lets connections queue.
    fn listen(&mut self) -> io::Result<()>;
    /// Hands connections to the shards from now on.
    fn serve(self);
}

pub(crate) struct Control<H: Host> {
    pub(crate) host: H,
    pub(crate) settings: Arc<Settings>,
    pub(crate) directories: Directories,
    pub(crate) mailboxes: Arc<Mailboxes<H::File>>,
}

impl<H: Host> Control<H> {
    /// Runs the node until it is asked to stop or fails, and then tells the shards to exit.
    pub(crate) async fn run(
        self,
        inbox: ControlInbox,
        controller_listener: Option<H::Listener>,
        ports: impl Ports,
    ) -> Result<(), Fatal> {
        let (host, mailboxes) = (self.host.clone(), Arc::clone(&self.mailboxes));
        let directories = self.directories.clone();
        let result = Box::pin(self.run_roles(inbox, controller_listener, ports)).await;
        if let Err(Fatal::Write(_) | Fatal::UncleanStop) = result {
            directories.withdraw(&host).await;
        }
        for shard in &mailboxes.shards {
            shard.send(Message::Exit).await;
        }
        result
    }

    async fn run_roles(
        self,
        ControlInbox(mut inbox): ControlInbox,
        controller_listener: Option<H::Listener>,
        ports: impl Ports,
    ) -> Result<(), Fatal> {
        let service = match self.settings.is_controller {
            true => Some(self.start_controller(controller_listener).await?),
            false => None,
        };
        let quorum = service.as_ref().map(|service| service.quorum.clone());
        let quorum_failure = async {
            let Some(quorum) = &quorum else { return pending().await };
            Err(Fatal::Disk(quorum.failed().await))
        };
        let Self { host, settings, directories, mailboxes } = self;
        let link =
            Link::new(host.clone(), Arc::clone(&settings), directories.cluster_id(), service);
        let roles = async {
            if settings.is_broker {
                let broker = Broker::new(host, settings, link, mailboxes);
                return broker.run(directories, inbox, ports).await;
            }
            let stop = async {
                while !matches!(inbox.receive().await, ControlMessage::Stop) {}
                Ok(())
            };
            let serve = async {
                let cluster_id = link.learn_cluster_id().await?;
                directories.clone().claim(&host, &settings, &cluster_id).await?;
                tracing::info!(
                    "controller {} of cluster {cluster_id:?} is running",
                    settings.node_id
                );
                pending().await
            };
            or(stop, serve).await
        };
        or(roles, quorum_failure).await?;
        if let Some(quorum) = quorum {
            quorum.resign().await;
        }
        Ok(())
    }

    async fn start_controller(
        &self,
        listener: Option<H::Listener>,
    ) -> Result<Rc<Service<H, Raft<H>>>, Fatal> {
        let Self { host, settings, directories, .. } = self;
        let config = RaftConfig {
            node_id: settings.node_id,
            directory: directories.quorum_path().to_owned(),
            voters: voters(settings),
            cluster_id: directories.cluster_id(),
            election_timeout: settings.election_timeout,
            snapshot_interval_bytes: RaftConfig::SNAPSHOT_INTERVAL_BYTES,
        };
        let quorum = Raft::open(host.clone(), config).await?;
        #[cfg(test)]
        super::inspection::show_voter(host, &quorum);
        let service = Service::start(host.clone(), Arc::clone(settings), quorum);
        if let Some(listener) = listener {
            host.spawn(accept_peers(host.clone(), listener, Rc::clone(&service), settings.node_id));
        }
        Ok(service)
    }
}

/// Opens a node's directories, and gives a broker that has no id the one that they have, or a new one.
pub(crate) async fn identify<H: Host>(
    host: &H,
    settings: Settings,
    mounts: Vec<Mount>,
) -> Result<(Settings, Directories), Fatal> {
    let mut directories = Directories::inspect(host, &settings, mounts).await?;
    if settings.node_id != BrokerId::NONE {
        return Ok((settings, directories));
    }
    if let Some(id) = directories.node_id() {
        return Ok((settings.with_node_id(id), directories));
    }
    let shared = Arc::new(settings);
    let link =
        Link::<H, Raft<H>>::new(host.clone(), Arc::clone(&shared), directories.cluster_id(), None);
    let (cluster_id, id) = (link.learn_cluster_id().await?, link.allocate_broker_id().await?);
    drop(link);
    let settings = Arc::into_inner(shared).expect("the link is gone").with_node_id(id);
    directories.claim(host, &settings, &cluster_id).await?;
    tracing::info!("the controller gave this broker the id {id}");
    Ok((settings, directories))
}

fn voters(settings: &Settings) -> Vec<(BrokerId, Address)> {
    let address =
        |voter: &crate::config::Voter| Address { host: voter.host.clone(), port: voter.port };
    settings.voters.iter().map(|voter| (voter.id, address(voter))).collect()
}

async fn accept_peers<H: Host>(
    host: H,
    listener: H::Listener,
    service: Rc<Service<H, Raft<H>>>,
    node_id: BrokerId,
) {
    const PEERS_MAX: usize = 4096;
    let room = Arc::new(async_lock::Semaphore::new(PEERS_MAX));
    loop {
        let place = room.acquire_arc().await;
        let Ok(socket) = host.accept(&listener).await else {
            host.sleep(Duration::from_millis(100)).await;
            continue;
        };
        let (host, service) = (host.clone(), Rc::clone(&service));
        host.clone().spawn(async move {
            let own =
                Hello { node_id, cluster_id: service.quorum.cluster_id(), ..Hello::default() };
            match peer::accept(&host, socket, own).await {
                Ok(channel) if channel.remote.purpose == Purpose::Quorum => {
                    service.quorum.accept(channel)
                }
                Ok(channel) => service.serve(channel).await,
                Err(_) => {}
            }
            drop(place);
        });
    }
}
