//! Driving the coordinator of a partition of an internal topic, for as long as this broker leads it.

use std::collections::{BTreeMap, VecDeque};
use std::rc::Rc;
use std::time::{Duration, Instant};

use event_listener::Event as Signal;
use futures_lite::future::{or, pending};
use protocol::records::Batch;
use protocol::{ErrorCode, LeaderEpoch, Str};

use super::Partition;
use crate::coordinator::{AnyCall, Event, Kind, Markers, Moment, Runtime};
use crate::host::{Host, Slice};
use crate::log::{Appended, Origin};
use crate::node::shard::Shard;
use crate::pace::BackOff;
use crate::replica::Gate;
use crate::stored::DiskError;

/// How much of the log is read at a time while loading.
const LOAD_BYTES: usize = 256 * 1024;

/// After a load has failed: on an I/O error, which may pass, and on damage.
const RETRY_SOON: Duration = Duration::from_secs(1);
const RETRY_LATER: Duration = Duration::from_secs(300);

const MARKERS_BACK_OFF: BackOff =
    BackOff::new(Duration::from_millis(5), Duration::from_millis(500));

#[derive(Default)]
pub(in crate::node) enum Coordination {
    /// This broker does not lead the partition.
    #[default]
    Absent,
    Loading(LeaderEpoch),
    Serving(Box<Serving>),
}

pub(in crate::node) struct Serving {
    epoch: LeaderEpoch,
    runtime: Runtime,
    /// For the task: one for each transaction that is ending, and one for the metadata.
    events: VecDeque<Event>,
    /// When the task will next look by itself.
    alarm: Option<Instant>,
    /// Makes it look sooner. So does being dropped.
    signal: Signal,
    /// How many transactions' markers are on their way.
    sendings: usize,
    /// Those that some partition has not taken, by when they are tried again. They are kept here,
    /// and not by a task, so that a move need not wait for a partition that is offline.
    unsent: BTreeMap<(Instant, Str), (Markers, BackOff)>,
}

impl Drop for Serving {
    fn drop(&mut self) {
        self.signal.notify(1);
    }
}

impl Coordination {
    pub(super) fn has_replies_waiting(&self) -> bool {
        matches!(self, Self::Serving(serving) if serving.runtime.has_replies_waiting())
    }

    pub(super) fn is_loading(&self) -> bool {
        matches!(self, Self::Loading(_))
    }

    /// Sending them again could end a later transaction, so a move waits for them.
    pub(super) fn is_sending_markers(&self) -> bool {
        matches!(self, Self::Serving(serving) if serving.sendings > 0)
    }

    fn epoch(&self) -> Option<LeaderEpoch> {
        match self {
            Self::Absent => None,
            Self::Loading(epoch) => Some(*epoch),
            Self::Serving(serving) => Some(serving.epoch),
        }
    }
}

impl<H: Host> Partition<H> {
    /// To be called when this replica has begun to lead.
    pub(super) fn begin_coordinating(self: &Rc<Self>) {
        let (Some(kind), Some(shard)) = (Kind::of_topic(&self.topic), self.shard.upgrade()) else {
            return;
        };
        let (partition, epoch) = (Rc::clone(self), self.replica.borrow().state().leader_epoch);
        self.coordination.replace(Coordination::Loading(epoch));
        self.host.spawn(async move {
            if kind == Kind::Transaction {
                shard.stock_producer_ids();
            }
            while let Err(problem) = Box::pin(partition.load(&shard, kind, epoch)).await {
                tracing::error!("cannot coordinate from {:?}: {problem}", partition.log.path());
                problem.downcast_ref().inspect(|error| _ = partition.unreadable(error));
                let may_pass = matches!(problem.downcast_ref(), Some(DiskError::Io { .. }));
                partition.host.sleep(if may_pass { RETRY_SOON } else { RETRY_LATER }).await;
            }
            partition.keep_time(epoch).await;
        });
    }

    pub(in crate::node) fn is_coordinating(&self) -> bool {
        self.coordination.borrow().epoch().is_some()
    }

    /// Takes the coordinator out of a partition that has left, and ends the tasks that drove it.
    pub(in crate::node) fn pack_coordinator(&self) -> Coordination {
        self.if_serving(|serving| std::mem::take(&mut serving.signal).notify(1));
        self.coordination.take()
    }

    pub(in crate::node) fn unpack_coordinator(self: &Rc<Self>, coordination: Coordination) {
        if coordination.is_loading() {
            self.begin_coordinating();
        } else if let Some(epoch) = coordination.epoch() {
            self.coordination.replace(coordination);
            let partition = Rc::clone(self);
            self.host.spawn(async move { partition.keep_time(epoch).await });
            self.settle();
        }
    }

    /// The gate is open.
    pub(super) fn admit_call(self: &Rc<Self>, call: Box<dyn AnyCall>) {
        let error = match *self.coordination.borrow() {
            Coordination::Absent => Some(ErrorCode::NOT_COORDINATOR),
            Coordination::Loading(_) => Some(ErrorCode::COORDINATOR_LOAD_IN_PROGRESS),
            Coordination::Serving(_) => (call.is_write()
                && (self.replica.borrow().check_min_isr().is_err() || !self.has_room()))
            .then_some(ErrorCode::COORDINATOR_NOT_AVAILABLE),
        };
        match error {
            Some(error) => call.refuse(error),
            None => self.turn(Event::Call(call)),
        }
    }

    /// A coordinator that is loading will find the marker in the log.
    pub(super) fn show_marker(&self, batch: &Batch) {
        self.if_serving(|serving| _ = serving.runtime.replay(batch));
    }

    pub(in crate::node) fn metadata_changed(&self) {
        self.progress.notify_relaxed(usize::MAX);
        self.if_serving(|serving| {
            if !serving.events.iter().any(|event| matches!(event, Event::MetadataChanged)) {
                serving.push(Event::MetadataChanged);
            }
        });
    }

    /// Sends the replies and the markers whose records are now committed.
    pub(super) fn settle_coordinator(self: &Rc<Self>) {
        self.if_serving(|serving| {
            for markers in serving.runtime.commit(self.replica.borrow().high_watermark()) {
                self.send_markers(serving, markers, MARKERS_BACK_OFF);
            }
        });
    }

    pub(super) fn expire_replies(&self, now: Instant) {
        self.if_serving(|serving| serving.runtime.expire(now));
    }

    /// Replays the log to its end: the last leader may have acknowledged more than this one knows
    /// to be committed. It also waits for metadata that is as new as the role, since the last
    /// leader may have acted on any before that.
    async fn load(
        self: &Rc<Self>,
        shard: &Shard<H>,
        kind: Kind,
        epoch: LeaderEpoch,
    ) -> Result<(), Box<dyn std::error::Error>> {
        let afresh = || (Runtime::new(kind.coordinator()), self.log.start_offset());
        let ((mut runtime, mut from), mut slice) = (afresh(), Slice::default());
        let is_ready = || {
            let (replica, view) = (self.replica.borrow(), shard.view());
            replica.high_watermark() == replica.next_offset()
                && view.image.partition(self.id).is_some_and(|it| it.leader_epoch >= epoch)
                && self.gate() == Gate::Open
        };
        let mut generation = self.log.generation();
        while self.coordinates_in(epoch) {
            let end_offset = self.log.end_offset();
            if from < end_offset {
                let batches = self.log.read_batches(from, LOAD_BYTES).await?;
                from = batches.last().map_or(end_offset, |batch| batch.header.next_offset());
                // A clean may have removed the tombstone of a record that has been replayed.
                if std::mem::replace(&mut generation, self.log.generation()) != generation {
                    (runtime, from) = afresh();
                    continue;
                }
                for batch in batches {
                    runtime.replay(&batch)?;
                    slice.pace(&self.host).await;
                }
            } else if is_ready() {
                runtime.commit(self.replica.borrow().high_watermark());
                let (events, alarm, signal, sendings, unsent) = Default::default();
                let serving = Serving { epoch, runtime, events, alarm, signal, sendings, unsent };
                self.coordination.replace(Coordination::Serving(Box::new(serving)));
                self.turn(Event::Start);
                break;
            } else {
                self.progress.listen().await;
            }
        }
        Ok(())
    }

    /// Gives the coordinator the turns that no call does.
    async fn keep_time(self: &Rc<Self>, epoch: LeaderEpoch) {
        let mut slice = Slice::default();
        loop {
            self.until(|| !self.coordinates_in(epoch) || self.gate() == Gate::Open).await;
            if !self.coordinates_in(epoch) {
                return;
            }
            let next = self.if_serving(|serving| {
                let deadline = serving.runtime.deadline();
                serving.alarm = deadline.into_iter().chain(self.resend_markers(serving)).min();
                let is_due = deadline.is_some_and(|deadline| deadline <= self.host.now());
                let event = serving.events.pop_front().or(is_due.then_some(Event::Wake));
                event.ok_or_else(|| (serving.alarm, serving.signal.listen()))
            });
            match next {
                None => return,
                Some(Ok(event)) => {
                    self.turn(event);
                    slice.pace(&self.host).await;
                }
                Some(Err((alarm, signal))) => {
                    let alarm = async {
                        match alarm {
                            Some(alarm) => self.host.sleep_until(alarm).await,
                            None => pending().await,
                        }
                    };
                    or(signal, alarm).await;
                    slice = Slice::default();
                }
            }
        }
    }

    /// The gate is open.
    fn turn(self: &Rc<Self>, event: Event) {
        let Some(shard) = self.shard.upgrade() else { return };
        self.if_serving(|serving| {
            let (view, mut producer_ids) = (shard.view(), shard.producer_ids.borrow_mut());
            let moment = Moment {
                now: self.host.now(),
                wall_ms: self.host.wall_ms(),
                image: &view.image,
                settings: &shard.settings,
                next_offset: self.replica.borrow().next_offset(),
                batch_bytes_max: self.config.borrow().rules.max_message_bytes,
                random: &|| self.host.random(),
                producer_ids: &mut producer_ids,
            };
            for mut batch in serving.runtime.turn(event, moment) {
                self.replica.borrow_mut().place(&mut batch.header, None);
                let capacity = batch.records.len();
                self.append_own(Appended::new(batch, || Origin::new(capacity)));
            }
            let deadline = serving.runtime.deadline();
            if deadline.is_some_and(|deadline| serving.alarm.is_none_or(|alarm| deadline < alarm)) {
                serving.alarm = deadline;
                serving.signal.notify(1);
            }
        });
        self.keep_ticking();
        if self.topic == Kind::Transaction.topic() {
            shard.stock_producer_ids();
            self.settle_coordinator();
        }
    }

    /// Sends those that are due, and returns when the next are.
    fn resend_markers(self: &Rc<Self>, serving: &mut Serving) -> Option<Instant> {
        loop {
            let first = serving.unsent.first_entry()?;
            if first.key().0 > self.host.now() {
                return Some(first.key().0);
            }
            let (markers, back_off) = first.remove();
            self.send_markers(serving, markers, back_off);
        }
    }

    fn send_markers(
        self: &Rc<Self>,
        serving: &mut Serving,
        mut markers: Markers,
        back_off: BackOff,
    ) {
        serving.sendings += 1;
        let (partition, epoch) = (Rc::clone(self), serving.epoch);
        self.host.spawn(async move {
            let Some(shard) = partition.shard.upgrade().filter(|_| partition.coordinates_in(epoch))
            else {
                return;
            };
            let sent = shard.send_markers(&mut markers, epoch).await;
            if partition.coordinates_in(epoch) {
                let now = partition.host.now();
                partition.if_serving(|serving| serving.end_sending(markers, sent, back_off, now));
                partition.progress.notify_relaxed(usize::MAX);
            }
        });
    }

    fn coordinates_in(&self, epoch: LeaderEpoch) -> bool {
        self.coordination.borrow().epoch() == Some(epoch)
    }

    fn if_serving<T>(&self, action: impl FnOnce(&mut Serving) -> T) -> Option<T> {
        match &mut *self.coordination.borrow_mut() {
            Coordination::Serving(serving) => Some(action(serving)),
            _ => None,
        }
    }
}

impl Serving {
    fn end_sending(
        &mut self,
        markers: Markers,
        sent: Result<(), ErrorCode>,
        mut back_off: BackOff,
        now: Instant,
    ) {
        self.sendings -= 1;
        let Some((why, (topic, index))) = sent.err().zip(markers.partitions.first()) else {
            return self.push(Event::MarkersWritten(markers));
        };
        let id = markers.transactional_id.clone();
        if back_off.is_last_short() {
            tracing::warn!("cannot end the transaction of {id:?} in {topic}-{index} yet: {why}");
        }
        self.unsent.insert((now + back_off.take(), id), (markers, back_off));
        self.signal.notify(1);
    }

    fn push(&mut self, event: Event) {
        self.events.push_back(event);
        self.signal.notify(1);
    }
}
