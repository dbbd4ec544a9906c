//! The embedded quorum: Raft among the controller nodes.
//!
//! [`Voter`] holds all the rules and does no I/O. One task, the [`Driver`], feeds it events and
//! keeps its [`log`]; a pair of tasks for each other controller, its [`links`], carries the messages.
//! Only [`consensus`] knows the `raft` crate.

mod config;
mod consensus;
mod driver;
mod dump;
mod founding;
mod hurry;
mod links;
mod log;
mod membership;
mod messages;
mod offline;
mod seed;
#[cfg(test)]
mod tests;
mod voter;

use std::cell::RefCell;
use std::future::poll_fn;
use std::rc::Rc;
use std::time::Duration;

pub(crate) use config::RaftConfig;
use driver::{Driver, Event};
pub(crate) use dump::dump_for;
use futures_channel::{mpsc, oneshot};
use links::Links;
use log::{Checkpoint, Log};
use membership::Identity;
pub(crate) use offline::{MetadataCopy, Rescue, found};
use protocol::{Str, Uuid};
pub(crate) use seed::{Rank, Seed};
use voter::{Verdict, Voter};

use super::{
    ControllerEpoch, MetadataOffset, NotLeader, Quorum, QuorumDescription, QuorumView, Refusal,
    Roll, VoterChange,
};
use crate::host::{Host, timeout};
use crate::metadata::Record;
use crate::peer::{Channel, Hello, PeerError};
use crate::stored::DiskError;

/// Besides these, each task that is sending has room for one.
const EVENTS_MAX: usize = 16;

/// A handle on this node's part in the quorum, which runs for as long as the process.
#[derive(Clone)]
pub(crate) struct Raft<H: Host>(Rc<Shared<H>>);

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
            links: Links::new(),
            watchers: RefCell::default(),
            failure: RefCell::default(),
        });
        let mut driver = Driver::new(Rc::clone(&shared), log);
        driver.settle().await?;
        links::search(&shared);
        shared.host.spawn(driver.run(inbox));
        Ok(Self(shared))
    }

    /// Takes over a connection that another controller has made.
    pub(crate) fn accept(&self, channel: Channel<H>) {
        links::accept(&self.0, channel);
    }

    /// The cluster id for this node's [`Hello`](crate::peer::Hello)s.
    pub(crate) fn cluster_id(&self) -> Option<Str> {
        self.0.cluster_id()
    }

    /// The directory's id, by which an operator names this voter.
    pub(crate) fn directory_id(&self) -> Uuid {
        self.0.voter.borrow().identity.directory_id
    }

    /// Ends this node's part if the other knows that a rescue has replaced its quorum.
    pub(crate) async fn check_generation(&self, remote: &Hello) -> Result<(), PeerError> {
        self.0.check_generation(remote).await
    }

    /// Ends, for one caller, if the metadata log cannot be written or has been replaced. The node
    /// then takes no further part.
    pub(crate) async fn failed(&self) -> DiskError {
        loop {
            if let Some(error) = self.0.failure.take() {
                return error;
            }
            self.changed().await;
        }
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
        let Shared { host, voter, .. } = &*self.0;
        voter.borrow().describe(host.now(), host.wall_ms())
    }

    async fn resign(&self) {
        let Shared { host, config, .. } = &*self.0;
        let own = Some(config.node_id);
        if self.roll().voters.len() == 1 || self.view().leader != own {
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

    fn roll(&self) -> Roll {
        self.0.voter.borrow().roll()
    }

    async fn change_voters(
        &self,
        change: VoterChange,
        patience: Duration,
    ) -> Result<Result<(), Refusal>, NotLeader> {
        let Shared { host, config, .. } = &*self.0;
        let began = host.now();
        let (epoch, offset) = loop {
            let (reply, verdict) = oneshot::channel();
            self.0.tell(Event::Request(change, reply)).await;
            match verdict.await.unwrap_or(Verdict::NotLeader) {
                Verdict::Proposed(epoch, offset) => break (epoch, offset),
                Verdict::NotYet(_) if host.now() - began < patience => {
                    host.sleep(config.tick()).await
                }
                Verdict::NotYet(refusal) | Verdict::Refused(refusal) => return Ok(Err(refusal)),
                Verdict::NotLeader => return Err(NotLeader),
            }
        };
        loop {
            match self.view() {
                view if view.epoch == epoch && view.offset >= offset => return Ok(Ok(())),
                view if view.epoch == epoch && view.leader == Some(config.node_id) => {}
                _ => return Err(NotLeader),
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

    fn hello(&self) -> Hello {
        let (node_id, generation) = (self.config.node_id, self.voter.borrow().generation);
        let directory_id = self.voter.borrow().identity.directory_id;
        Hello {
            node_id,
            cluster_id: self.cluster_id(),
            directory_id,
            generation,
            ..Hello::default()
        }
    }

    async fn check_generation(&self, remote: &Hello) -> Result<(), PeerError> {
        let is_kin = remote.cluster_id.is_some() && remote.cluster_id == self.cluster_id();
        if is_kin && self.voter.borrow().is_older_than(remote.generation) {
            self.tell(Event::Superseded(remote.node_id)).await;
            return Err(PeerError::Superseded(remote.node_id));
        }
        Ok(())
    }

    /// Hands an event to the driver, or drops it if that has failed.
    async fn tell(&self, event: Event) {
        let mut events = self.events.clone();
        if events.try_send(event).is_ok() {
            poll_fn(|context| events.poll_ready(context)).await.ok();
        }
    }
}
