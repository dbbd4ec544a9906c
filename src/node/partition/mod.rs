//! A partition on its shard: its rules, its log, and whoever waits on either.
//!
//! Anything that changes the replica ends by calling [`Partition::settle`], which tells the
//! waiters. An idle partition has no task and no timer.

mod clean;
mod coordinate;
mod damage;
mod follow;
mod meter;
mod moving;
mod produce;
mod producers;
mod query;
mod read;
mod verify;
mod watch;
mod writer;

use std::cell::{Cell, RefCell};
use std::path::PathBuf;
use std::rc::{Rc, Weak};
use std::sync::Arc;
use std::time::Duration;

use coordinate::Coordination;
pub(super) use damage::Damage;
use damage::Doubts;
use event_listener::Event;
pub(super) use moving::{Belongings, Moving};
use produce::Produces;
pub(super) use produce::produce;
pub(crate) use produce::{Acks, Produced, Source, Writing};
use protocol::{BrokerId, LeaderEpoch, Str};
pub(crate) use query::{Answer, Position, Query, Question, Seek, Visibility};
pub(crate) use read::{Read, ReadItem, Reader};
pub(super) use read::{Reading, read};
use shards::mailbox::Sender;
pub(super) use verify::Ticket;
use verify::Verifications;
pub(crate) use watch::Watch;
use watch::Watchers;
use writer::Work;

use super::disks::Volume;
use super::load::Traffic;
use super::message::ControlMessage;
use super::meters::TopicMeter;
use super::shard::Shard;
use crate::config::{Settings, TopicConfig};
use crate::controller::{Change, Proposal};
use crate::host::{Host, Urgency};
use crate::log::Log;
use crate::metadata::{self, PartitionId};
use crate::replica::Replica;
use crate::stored::DiskError;

/// How closely timeouts are kept while anything waits for other brokers.
const TICK: Duration = Duration::from_millis(100);

pub(super) struct Partition<H: Host> {
    host: H,
    control: Sender<ControlMessage>,
    pub(super) shard: Weak<Shard<H>>,
    pub(super) id: PartitionId,
    pub(super) topic: Str,
    log: Rc<Log<H>>,
    pub(super) volume: Rc<Volume>,
    replica: RefCell<Replica>,
    config: RefCell<Arc<TopicConfig>>,
    work: RefCell<Work>,
    produces: RefCell<Produces>,
    verifications: RefCell<Verifications>,
    coordination: RefCell<Coordination>,
    watchers: RefCell<Watchers>,
    /// This partition's part of its shard's count of producers.
    producer_count: Cell<usize>,
    /// How many were left when the expired ones were last forgotten.
    producers_kept: Cell<usize>,
    /// Since the shard last took a sample.
    pub(super) traffic: Cell<Traffic>,
    meter: Rc<TopicMeter>,
    has_left: Cell<bool>,
    is_ticking: Cell<bool>,
    doubts: RefCell<Doubts>,
    /// For the rare waiters that have no queue of their own.
    progress: Event,
}

/// Who leads, for a client that has asked the wrong broker.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct LeaderHint {
    pub(crate) id: BrokerId,
    pub(crate) epoch: LeaderEpoch,
}

impl<H: Host> Drop for Partition<H> {
    fn drop(&mut self) {
        if let Some(shard) = self.shard.upgrade() {
            shard.producer_count.update(|total| total - self.producer_count.get());
        }
    }
}

impl<H: Host> Partition<H> {
    pub(super) fn new(
        shard: &Rc<Shard<H>>,
        id: PartitionId,
        topic: Str,
        log: Rc<Log<H>>,
        mut replica: Replica,
        config: Arc<TopicConfig>,
    ) -> Rc<Self> {
        replica.recovered(log.start_offset(), log.end_offset());
        Rc::new(Self {
            host: shard.host.clone(),
            control: shard.mailboxes.control.clone(),
            shard: Rc::downgrade(shard),
            id,
            meter: shard.meters.topic(&topic),
            topic,
            volume: Rc::clone(shard.volume(log.path())),
            log,
            watchers: RefCell::new(Watchers::new(replica.high_watermark())),
            replica: RefCell::new(replica),
            config: RefCell::new(config),
            work: RefCell::default(),
            produces: RefCell::default(),
            verifications: RefCell::default(),
            coordination: RefCell::default(),
            producer_count: Cell::new(0),
            producers_kept: Cell::new(0),
            traffic: Cell::default(),
            has_left: Cell::new(false),
            is_ticking: Cell::new(false),
            doubts: RefCell::default(),
            progress: Event::new(),
        })
    }

    pub(super) fn leader(&self) -> BrokerId {
        self.replica.borrow().state().leader
    }

    pub(super) fn is_compacted(&self) -> bool {
        self.config.borrow().rules.compacted
    }

    /// Takes in newer state. Returns whether the role has ended, so that [`Self::take_role`] is due.
    pub(super) fn update(
        self: &Rc<Self>,
        state: metadata::Partition,
        config: Arc<TopicConfig>,
    ) -> bool {
        let is_trusted = || self.is_compacted() && self.replica.borrow().has_been_in_sync();
        let (was_trusted, has_others) = (is_trusted(), state.replicas.len() > 1);
        self.config.replace(config);
        let role_ended = self.replica.borrow_mut().update(state, self.host.now());
        // Unless a checkpoint says so, a restart would have the whole log copied again.
        if has_others && is_trusted() && !was_trusted {
            self.request_checkpoint();
        }
        if role_ended {
            self.end_role();
        }
        self.watchers.borrow_mut().mark_all();
        self.sync_in_time();
        self.settle();
        role_ended
    }

    pub(super) async fn take_role(self: &Rc<Self>) {
        if self.written().await {
            self.replica.borrow_mut().take_role(self.host.now());
            if self.replica.borrow().is_leader() {
                self.begin_coordinating();
            } else if self.leader() != BrokerId::NONE {
                self.begin_following();
            }
            self.settle();
        }
    }

    /// Refuses everything from now on.
    pub(super) fn retire(self: &Rc<Self>) {
        self.replica.borrow_mut().retire();
        self.end_role();
        self.settle();
    }

    /// Leaves a retired partition's log so that the next start reads none of it.
    pub(super) async fn close(&self) -> Result<(), DiskError> {
        self.quiesce().await;
        if self.work.borrow().has_failed {
            return self.flush().await;
        }
        if self.log.checkpointed() != (self.log.start_offset(), self.log.end_offset()) {
            let point = self.log.capture(self.replica.borrow().derived());
            self.log.checkpoint(point, Urgency::Foreground).await?;
        }
        Ok(())
    }

    /// Puts a retired partition's log on the disk.
    pub(super) async fn flush(&self) -> Result<(), DiskError> {
        self.quiesce().await;
        self.log.sync(Urgency::Foreground).await
    }

    /// Stops using a retired partition's directory, and returns it.
    pub(super) async fn abandon(&self) -> PathBuf {
        self.quiesce().await;
        self.log.close().await;
        self.log.path().to_owned()
    }

    pub(super) fn drop_laggards(self: &Rc<Self>, settings: &Settings) {
        let change =
            self.replica.borrow_mut().drop_laggards(settings.replica_lag_max, self.host.now());
        self.propose(change);
        self.settle();
    }

    fn end_role(&self) {
        self.coordination.take();
        self.fail_produces();
        self.watchers.borrow_mut().wake_all();
    }

    /// Does what the replica's present state calls for.
    fn settle(self: &Rc<Self>) {
        if self.has_left() {
            return;
        }
        let (high_watermark, hand_off) = {
            let mut replica = self.replica.borrow_mut();
            (replica.high_watermark(), replica.conclude_hand_off(|| self.host.now()))
        };
        #[cfg(test)]
        super::inspection::show_replica(self.id, &self.replica.borrow(), &self.log);
        self.propose(hand_off);
        let last_stable_offset = self.visible_end(Visibility::LastStableOffset);
        self.watchers.borrow_mut().committed(high_watermark, last_stable_offset);
        self.settle_produces();
        self.settle_coordinator();
        self.count_producers();
        self.progress.notify_relaxed(usize::MAX);
        self.keep_ticking();
    }

    fn keep_ticking(self: &Rc<Self>) {
        if self.waits_for_others() && !self.is_ticking.replace(true) {
            self.host.spawn(Rc::clone(self).tick());
        }
    }

    fn waits_for_others(&self) -> bool {
        self.produces.borrow().wait_for_others()
            || self.coordination.borrow().has_replies_waiting()
            || self.replica.borrow().is_handing_off()
    }

    async fn tick(self: Rc<Self>) {
        while self.waits_for_others() {
            self.host.sleep(TICK).await;
            let now = self.host.now();
            self.replica.borrow_mut().advance_high_watermark(now);
            self.settle();
            self.expire_produces(now);
            self.expire_replies(now);
        }
        self.is_ticking.set(false);
    }

    async fn until(&self, condition: impl Fn() -> bool) {
        while !condition() {
            self.progress.listen().await;
        }
    }

    fn hint(&self) -> Option<LeaderHint> {
        let replica = self.replica.borrow();
        let state = replica.state();
        (state.leader != BrokerId::NONE)
            .then_some(LeaderHint { id: state.leader, epoch: state.leader_epoch })
    }

    fn propose(&self, change: Option<Change>) {
        if let Some(change) = change {
            let replica = self.replica.borrow();
            let &metadata::Partition { leader_epoch, partition_epoch, .. } = replica.state();
            let proposal = Proposal { partition: self.id, leader_epoch, partition_epoch, change };
            self.tell_control(ControlMessage::Propose(proposal));
        }
    }

    fn tell_control(&self, message: ControlMessage) {
        let control = self.control.clone();
        self.host.spawn(async move { control.send(message).await });
    }
}
