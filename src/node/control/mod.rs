//! The control thread: a node's voter and controller, and its broker's life from start to stop.
//! None of it queues behind data.

mod admission;
mod broker;
mod calls;
mod containment;
mod controllers;
mod departure;
mod directories;
mod exclusive;
mod gauge;
mod heartbeat;
mod heritage;
mod inbox;
mod keepsakes;
mod layout;
mod link;
mod listing;
mod liveness;
mod mover;
mod name_tag;
mod offline;
mod peers;
mod reporter;
mod service;
mod steward;
mod vitals;
mod vouchers;

use std::io;
use std::path::PathBuf;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use broker::Broker;
pub(crate) use calls::Errand;
pub(crate) use departure::leave_zookeeper;
pub(crate) use directories::{Directories, Mount};
use futures_lite::future::{or, pending};
pub(crate) use heritage::{Heritage, RECEIPT, Receipt, inherit};
use link::Link;
pub(crate) use offline::{found_quorum, plan_rescue};
pub(crate) use peers::{Diversion, PeerListener};
use protocol::{BrokerId, Str, Uuid};
use service::Service;
use status::Phase;
use zookeeper::{Belonging, Candidate};

use super::message::{ControlInbox, ControlMessage, Mailboxes, Message};
use crate::config::Settings;
use crate::host::Host;
use crate::metadata::Endpoint;
use crate::peer::{Address, Credentials, PeerError};
use crate::quorum::{self, Ensemble, Quorum, Raft, RaftConfig, Store};
use crate::stored::DiskError;

/// Why a node does not start, or cannot go on.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Fatal {
    #[error(transparent)]
    Disk(#[from] DiskError),
    #[error("stopping, since {0}")]
    Write(String),
    #[error("{path:?} {problem}")]
    Directory { path: PathBuf, problem: String },
    #[error(transparent)]
    ZooKeeper(#[from] zookeeper::Error),
    #[error("ZooKeeper has no broker id left above reserved.broker.max.id")]
    NoIdLeft,
    #[error("another running broker has the id {0}: give each its own node.id")]
    DuplicateId(BrokerId),
    #[error("another process has registered as broker {0}, so this one stops")]
    Replaced(BrokerId),
    #[error(
        "the metadata quorum has been rebuilt, and may not know what this broker does: start it again"
    )]
    Rescued,
    #[error("the controllers refuse this node: {0}")]
    Refused(PeerError),
    #[error("the cluster has {variant} as {of}, which only a later shardlog reads")]
    Outdated { of: &'static str, variant: i32 },
    #[error("this node belongs to cluster {own:?}, and its controllers to cluster {theirs:?}")]
    OtherCluster { own: Str, theirs: Str },
    #[error("a dynamic setting cannot be used: {0} Mend that, or delete it through another broker")]
    DynamicTls(String),
    #[error("cannot listen for clients: {0}")]
    Listen(io::Error),
    #[error("some logs could not be synced for lack of room; the next start will check them")]
    UncleanStop,
}

/// A broker's client listeners. They refuse connections until it has registered, which is how a
/// controller knows that the process before it is gone. On ZooKeeper, the inter-broker listener
/// is open to other nodes from the start, and closes clients' connections until then.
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
        peers: Option<PeerListener<H>>,
        ports: impl Ports,
    ) -> Result<(), Fatal> {
        let (host, mailboxes) = (self.host.clone(), Arc::clone(&self.mailboxes));
        let directories = self.directories.clone();
        host.spawn(vitals::keep_pulse(host.clone(), mailboxes.health.clone()));
        mailboxes.health.enter(Phase::AwaitingController);
        let result = Box::pin(self.run_roles(inbox, peers, ports)).await;
        mailboxes.health.enter(Phase::Stopping);
        directories.withdraw(&host).await;
        for shard in &mailboxes.shards {
            shard.send(Message::Exit).await;
        }
        result
    }

    async fn run_roles(
        self,
        ControlInbox(mut inbox): ControlInbox,
        peers: Option<PeerListener<H>>,
        ports: impl Ports,
    ) -> Result<(), Fatal> {
        let service = match self.settings.is_controller {
            true => Some(self.start_controller(peers, &ports.endpoints()).await?),
            false => None,
        };
        let quorum = service.as_ref().map(|service| service.quorum.clone());
        let quorum_failure = async {
            match &quorum {
                Some(Store::Embedded(raft)) => Err(raft.failed().await.into()),
                Some(Store::ZooKeeper(ensemble)) => Err(ensemble.failed().await.into()),
                None => pending().await,
            }
        };
        let ensemble = match &quorum {
            Some(Store::ZooKeeper(ensemble)) => Some(ensemble.clone()),
            _ => None,
        };
        let Self { host, settings, directories, mailboxes } = self;
        let cluster_id = directories.cluster_id();
        if let Some(ensemble) = &ensemble {
            host.spawn(publish_controller(ensemble.clone(), Arc::clone(&mailboxes)));
        }
        let link = Link::new(host.clone(), Arc::clone(&settings), cluster_id, service, ensemble);
        let roles = async {
            if settings.is_broker {
                let broker = Broker::new(host, settings, link, mailboxes);
                return broker.run(directories, inbox, ports).await;
            }
            let stop = async {
                loop {
                    match inbox.receive().await {
                        ControlMessage::Outlook(reply) => _ = reply.send(link.outlook(None)),
                        ControlMessage::Stop => return Ok(()),
                        _ => {}
                    }
                }
            };
            let serve = async {
                let cluster_id = link.learn_cluster_id().await?;
                directories.clone().claim(&host, &settings, &cluster_id).await?;
                tracing::info!(
                    "controller {} of cluster {cluster_id:?} is running",
                    settings.node_id
                );
                let measure = async {
                    loop {
                        host.sleep(directories.measure(&host, &settings).await).await;
                        directories.check()?;
                    }
                };
                or(link.watch_quorum(&mailboxes.health), measure).await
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
        peers: Option<PeerListener<H>>,
        endpoints: &[Endpoint],
    ) -> Result<Rc<Service<H, Store<H>>>, Fatal> {
        let Self { host, settings, directories, .. } = self;
        let incarnation = Uuid::from_random(host.random());
        let store = if let Some(config) = &settings.zookeeper {
            let own = endpoints.iter().find(|at| at.listener == settings.inter_broker_listener);
            let Endpoint { host: name, port, .. } = own.cloned().unwrap_or_default();
            let own = Candidate { id: settings.node_id, incarnation, host: name, port };
            Store::ZooKeeper(Ensemble::start(
                host.clone(),
                config,
                belonging(host, settings, directories),
                own,
            )?)
        } else {
            let config = RaftConfig {
                node_id: settings.node_id,
                directory: directories.quorum_path().to_owned(),
                voters: voters(settings),
                bootstrap: bootstrap_servers(settings),
                address: settings.controller_listener.as_ref().map(|listener| Address {
                    host: listener.advertised_host.clone(),
                    port: listener.advertised_port,
                }),
                credentials: Credentials::of(settings),
                auto_join: settings.auto_join,
                is_used: directories.node_id().is_some(),
                cluster_id: directories.cluster_id(),
                election_timeout: settings.election_timeout,
                snapshot_interval_bytes: RaftConfig::SNAPSHOT_INTERVAL_BYTES,
            };
            let raft = Raft::open(host.clone(), config).await?;
            if !settings.bootstrap_servers.is_empty()
                && let Err(error) = name_tag::write(host, settings, raft.directory_id()).await
            {
                tracing::warn!("{error}");
            }
            Store::Embedded(raft)
        };
        #[cfg(test)]
        super::inspection::show_voter(host, &store);
        let service = Service::start(host.clone(), Arc::clone(settings), store, incarnation);
        if let Some(peers) = peers {
            host.spawn(Rc::clone(&service).accept_peers(peers));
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
    let (cluster_id, id) = if let Some(config) = &settings.zookeeper {
        // This blocks a thread that has nothing else to do.
        let (cluster_id, number) =
            zookeeper::draw_number(config, &belonging(host, &settings, &directories))?;
        let id = settings.reserved_broker_id_max.0.checked_add(number).filter(|_| number > 0);
        (cluster_id, BrokerId(id.ok_or(Fatal::NoIdLeft)?))
    } else {
        let (shared, cluster_id) = (Arc::new(settings.clone()), directories.cluster_id());
        let link = Link::<H, Store<H>>::new(host.clone(), shared, cluster_id, None, None);
        (link.learn_cluster_id().await?, link.allocate_broker_id().await?)
    };
    let settings = settings.with_node_id(id);
    directories.claim(host, &settings, &cluster_id).await?;
    tracing::info!("this broker has been given the id {id}");
    Ok((settings, directories))
}

/// Keeps the shards told, for the sake of their clients.
async fn publish_controller<H: Host>(ensemble: Ensemble<H>, mailboxes: Arc<Mailboxes<H::File>>) {
    loop {
        mailboxes.elected.store(ensemble.view().leader.unwrap_or(BrokerId::NONE).0, Relaxed);
        ensemble.changed().await;
    }
}

/// Only a node whose directories are new may found a cluster in ZooKeeper.
fn belonging(host: &impl Host, settings: &Settings, directories: &Directories) -> Belonging {
    let cluster_id = directories.cluster_id();
    let random = || Uuid::from_random(host.random()).to_string().into();
    let users = &settings.sasl.first_users;
    let founding = || quorum::founding(cluster_id.clone().unwrap_or_else(random), users);
    Belonging { founding: directories.node_id().is_none().then(founding), cluster_id }
}

fn bootstrap_servers(settings: &Settings) -> Vec<Address> {
    settings.bootstrap_servers.iter().cloned().map(|(host, port)| Address { host, port }).collect()
}

fn voters(settings: &Settings) -> Vec<(BrokerId, Address)> {
    let address =
        |voter: &crate::config::Voter| Address { host: voter.host.clone(), port: voter.port };
    settings.voters.iter().map(|voter| (voter.id, address(voter))).collect()
}
