//! The embedded quorum: Raft among the controller nodes.
//!
//! [`Voter`] holds all the rules and does no I/O. One task, the [`Driver`], feeds it events and
//! keeps its [`log`]; a pair of tasks for each other voter, its [`links`], carries the messages.
//! Only [`consensus`] knows the `raft` crate.

mod consensus;
mod driver;
mod founding;
mod hurry;
mod links;
mod log;
mod membership;
mod messages;
#[cfg(test)]
mod tests;
mod voter;

use std::cell::RefCell;
use std::future::poll_fn;
use std::path::PathBuf;
use std::rc::Rc;
use std::time::Duration;

use driver::{Driver, Event};
use futures_channel::{mpsc, oneshot};
use links::Links;
use log::{Checkpoint, Log};
use membership::Identity;
use protocol::{BrokerId, Str, Uuid};
use voter::Voter;

use super::{ControllerEpoch, MetadataOffset, NotLeader, Quorum, QuorumDescription, QuorumView};
use crate::host::{Host, timeout};
use crate::metadata::Record;
use crate::peer::{Address, Channel};
use crate::stored::DiskError;

/// Besides these, each task that is sending has room for one.
const EVENTS_MAX: usize = 16;

/// A handle on this node's part in the quorum, which runs for as long as the process.
#[derive(Clone)]
pub(crate) struct Raft<H: Host>(Rc<Shared<H>>);

#[derive(Clone, Debug)]
pub(crate) struct RaftConfig {
    pub(crate) node_id: BrokerId,
    /// The quorum's alone. It is made if it is missing, inside a directory that exists.
    pub(crate) directory: PathBuf,
    /// Just this node, or none, is a quorum of one, which needs no network.
    pub(crate) voters: Vec<(BrokerId, Address)>,
    /// What this node's other directories say.
    pub(crate) cluster_id: Option<Str>,
    /// A silent leader is replaced after one to two of these, and a silent connection after one.
    pub(crate) election_timeout: Duration,
    /// A snapshot replaces the log once that has grown by this much, and by the last one's size.
    pub(crate) snapshot_interval_bytes: u64,
}

/// What the handles and the tasks have in common.
struct Shared<H: Host> {
    host: H,
    config: RaftConfig,
    /// Changed by the driver alone.
    voter: RefCell<Voter>,
    events: mpsc::Sender<Event>,
    links: Links,
    /// Dropped when the view changes.
    watchers: RefCell<Vec<oneshot::Sender<()>>>,
    failure: RefCell<Option<DiskError>>,
}

impl<H: Host> Raft<H> {
    /// Replays the log and starts taking part. A quorum of one is active when this returns.
    pub(crate) async fn open(host: H, config: RaftConfig) -> Result<Self, DiskError> {
        let identity =
            Identity { node_id: config.node_id, directory_id: Uuid::from_random(host.random()) };
        let founders = if config.is_alone() { vec![identity] } else { Vec::new() };
        let (log, checkpoint) =
            Log::open(&host, &config.directory, || Checkpoint::new(identity, founders)).await?;
        let foreign = |problem| DiskError::Foreign { path: log.path().to_owned(), problem };
        config.check(&checkpoint).map_err(foreign)?;
        let voter = Voter::new(&config, checkpoint, host.random() as u64, host.now())
            .map_err(|error| DiskError::damaged(log.path(), error))?;

        let (events, inbox) = mpsc::channel(EVENTS_MAX);
        let shared = Rc::new(Shared {
            host,
            config,
            voter: RefCell::new(voter),
            events,
            links: Links::default(),
            watchers: RefCell::default(),
            failure: RefCell::default(),
        });
        let mut driver = Driver::new(Rc::clone(&shared), log);
        driver.settle().await?;
        links::start(&shared);
        shared.host.spawn(driver.run(inbox));
        Ok(Self(shared))
    }

    /// Takes over a connection that another voter has made.
    pub(crate) fn accept(&self, channel: Channel<H>) {
        links::accept(&self.0, channel);
    }

    /// The cluster id for this node's [`Hello`](crate::peer::Hello)s.
    pub(crate) fn cluster_id(&self) -> Option<Str> {
        self.0.cluster_id()
    }
}

impl<H: Host> Quorum for Raft<H> {
    fn view(&self) -> QuorumView {
        self.0.voter.borrow().view()
    }

    fn changed(&self) -> impl Future<Output = ()> + 'static + use<H> {
        let (watcher, change) = oneshot::channel();
        let mut watchers = self.0.watchers.borrow_mut();
        watchers.retain(|watcher| !watcher.is_canceled());
        watchers.push(watcher);
        async { change.await.unwrap_or_default() }
    }

    async fn commit(&self, epoch: ControllerEpoch, records: Vec<Record>) -> Result<(), NotLeader> {
        let (done, outcome) = oneshot::channel();
        let batch = messages::encode_records(&records);
        drop(records);
        self.0.tell(Event::Commit { epoch, batch, done }).await;
        outcome.await.map_err(|_| NotLeader)
    }

    fn records_after(
        &self,
        offset: MetadataOffset,
        bytes_max: usize,
    ) -> Option<(Vec<Record>, MetadataOffset)> {
        self.0.voter.borrow().records_after(offset, bytes_max)
    }

    fn describe(&self) -> QuorumDescription {
        let Shared { host, config, voter, .. } = &*self.0;
        voter.borrow().describe(config, host.now(), host.wall_ms())
    }

    async fn resign(&self) {
        let Shared { host, config, .. } = &*self.0;
        let own = Some(config.node_id);
        if config.is_alone() || self.view().leader != own {
            return;
        }
        let succession = async {
            self.0.tell(Event::Resign).await;
            while self.view().leader.is_none() || self.view().leader == own {
                self.changed().await;
            }
        };
        timeout(host, config.election_timeout / 2, succession).await;
    }

    async fn failed(&self) -> DiskError {
        loop {
            if let Some(error) = self.0.failure.take() {
                return error;
            }
            self.changed().await;
        }
    }
}

impl<H: Host> Shared<H> {
    fn cluster_id(&self) -> Option<Str> {
        let of_image = || self.voter.borrow().view().image.cluster_id().cloned();
        self.config.cluster_id.clone().or_else(of_image)
    }

    /// Hands an event to the driver, or drops it if that has failed.
    async fn tell(&self, event: Event) {
        let mut events = self.events.clone();
        if events.try_send(event).is_ok() {
            poll_fn(|context| events.poll_ready(context)).await.ok();
        }
    }
}

impl RaftConfig {
    /// Replaying this much takes a few tens of milliseconds.
    pub(crate) const SNAPSHOT_INTERVAL_BYTES: u64 = 2 << 20;

    fn is_alone(&self) -> bool {
        self.voters.iter().all(|&(id, _)| id == self.node_id)
    }

    /// In order.
    fn voter_ids(&self) -> Vec<BrokerId> {
        let mut ids: Vec<_> = self.voters.iter().map(|&(id, _)| id).collect();
        ids.sort();
        if ids.is_empty() { vec![self.node_id] } else { ids }
    }

    /// The time between heartbeats.
    fn tick(&self) -> Duration {
        (self.election_timeout / consensus::ELECTION_TICKS).max(Duration::from_millis(1))
    }

    fn check(&self, checkpoint: &Checkpoint) -> Result<(), String> {
        let numbers = |ids: &[BrokerId]| ids.iter().map(|id| id.0).collect::<Vec<_>>();
        let (own, owner) = (self.node_id, checkpoint.identity.node_id);
        let founders: Vec<_> = checkpoint.founders.iter().map(|founder| founder.node_id).collect();
        let (founders, voters) = (numbers(&founders), numbers(&self.voter_ids()));
        if owner != own {
            Err(format!("it is node {owner}'s, and this is node {own}"))
        } else if !voters.contains(&own.0) {
            Err(format!("node {own} is not one of the voters {voters:?}"))
        } else if !founders.is_empty() && founders != voters {
            Err(format!("its quorum has the voters {founders:?}, and the settings name {voters:?}"))
        } else if let Some(own) = &self.cluster_id
            && let Some(found) = checkpoint.cluster_id().filter(|found| found != own)
        {
            Err(format!("it is of cluster {found:?}, and this node of cluster {own:?}"))
        } else {
            Ok(())
        }
    }
}
