//! A produced batch, from its offset to its acknowledgement.

mod carry;

use std::cell::{LazyCell, RefCell};
use std::collections::VecDeque;
use std::rc::Rc;
use std::time::Instant;

pub(super) use carry::Unanswered;
use futures_channel::oneshot;
use protocol::records::{Batch, Rejection, TimestampType};
use protocol::{ErrorCode, Offset, Str};

use super::{LeaderHint, Partition};
use crate::coordinator::{AnyCall, Transactional};
use crate::host::Host;
use crate::log::{Appended, Origin};
use crate::node::message::Part;
use crate::node::meters::Passage;
use crate::node::scatter::Refusable;
use crate::node::shard::Shard;
use crate::replica::{Accepted, Gate};

/// What holds for all the batches of a request.
#[derive(Clone, Debug)]
pub(crate) struct Writing {
    pub(crate) acks: Acks,
    /// That of the one buffer which they are slices of.
    pub(crate) buffer_capacity: usize,
    pub(crate) source: Source,
}

#[derive(Clone, Debug)]
pub(crate) enum Source {
    Producer,
    /// A producer that has named its transactional id.
    Transaction {
        id: Str,
        adds_partitions: bool,
    },
    /// The batches are markers.
    Coordinator {
        bumps_epoch: bool,
    },
}

/// What an acknowledgement waits for, beyond the leader's own write.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Acks {
    Leader,
    All { deadline: Instant },
}

pub(crate) enum Produced {
    Stored {
        base_offset: Offset,
        append_time_ms: i64,
        start_offset: Offset,
        /// See [`Passage::until`].
        passage_us: [u32; 3],
    },
    Refused(ErrorCode, Option<LeaderHint>),
    /// The batch itself is at fault.
    Rejected(Box<Rejection>),
}

impl Produced {
    pub(crate) fn error(&self) -> ErrorCode {
        match self {
            Self::Stored { .. } => ErrorCode::NONE,
            Self::Refused(error, _) => *error,
            Self::Rejected(rejection) => rejection.code,
        }
    }
}

impl Refusable for Produced {
    fn refused(error: ErrorCode) -> Self {
        Self::Refused(error, None)
    }
}

/// Takes in one shard's part of a Produce request. The reply leaves when every batch has its answer.
pub(in crate::node) fn produce<H: Host>(
    shard: &Rc<Shard<H>>,
    Writing { acks, buffer_capacity, source }: Writing,
    Part { items, reply }: Part<Batch, Produced>,
) {
    let unanswered = items.iter().map(|_| Produced::refused(ErrorCode::NOT_LEADER_OR_FOLLOWER));
    let (answers, passage) = (RefCell::new(unanswered.collect()), Passage::new(shard.host.stamp()));
    let answers = Rc::new(Answers { answers, reply: Some(reply), passage });
    let origin = LazyCell::new(|| Origin::new(buffer_capacity));
    for (place, (id, batch)) in items.into_iter().enumerate() {
        let (source, slot) = (source.clone(), Slot(Rc::clone(&answers), place));
        if let Ok(partition) = shard.partition(id) {
            let batch = Appended::new(batch, || Origin::clone(&origin));
            partition.arrive(Arrival::Batch(Offer { batch, acks, source, slot }));
        } else {
            let writing = Writing { acks, buffer_capacity, source };
            shard.forward(id, slot.request(&shard.host, writing, id, batch));
        }
    }
}

struct Answers {
    answers: RefCell<Vec<Produced>>,
    reply: Option<oneshot::Sender<Vec<Produced>>>,
    passage: Passage,
}

impl Drop for Answers {
    fn drop(&mut self) {
        _ = self.reply.take().map(|reply| reply.send(self.answers.take()));
    }
}

/// Where one batch's answer goes.
struct Slot(Rc<Answers>, usize);

impl Slot {
    fn answer(self, answer: Produced) {
        self.0.answers.borrow_mut()[self.1] = answer;
    }
}

/// Something that only a leader may take in.
pub(super) enum Arrival {
    Batch(Offer),
    Call(Box<dyn AnyCall>),
}

pub(super) struct Offer {
    batch: Appended,
    acks: Acks,
    source: Source,
    slot: Slot,
}

impl Arrival {
    pub(super) fn transaction(&self) -> Option<Transactional> {
        match self {
            Self::Batch(offer) => offer.transaction(),
            Self::Call(call) => call.transaction(),
        }
    }

    pub(super) fn base_sequence(&self) -> Option<i32> {
        let Self::Batch(offer) = self else { return None };
        Some(offer.batch.batch.header.base_sequence)
    }
}

impl Offer {
    fn transaction(&self) -> Option<Transactional> {
        let Source::Transaction { id, adds_partitions } = &self.source else { return None };
        let header = &self.batch.batch.header;
        header.is_transactional().then(|| Transactional {
            id: id.clone(),
            producer_id: header.producer_id,
            epoch: header.producer_epoch,
            adds_partitions: *adds_partitions,
        })
    }
}

struct Waiting {
    base_offset: Offset,
    next_offset: Offset,
    append_time_ms: i64,
    acks: Acks,
    slot: Slot,
}

/// A partition's unanswered produces, each queue in order of arrival. The budgets of their frames
/// bound them.
#[derive(Default)]
pub(super) struct Produces {
    /// Until a change of leader has settled.
    held: VecDeque<Arrival>,
    writing: VecDeque<Waiting>,
    replicating: VecDeque<Waiting>,
}

impl Produces {
    pub(super) fn wait_for_others(&self) -> bool {
        !self.held.is_empty() || !self.replicating.is_empty()
    }
}

impl<H: Host> Partition<H> {
    pub(in crate::node) fn call(self: &Rc<Self>, call: Box<dyn AnyCall>) {
        self.arrive(Arrival::Call(call));
    }

    fn arrive(self: &Rc<Self>, arrival: Arrival) {
        let gate = self.gate();
        if gate == Gate::Hold || !self.produces.borrow().held.is_empty() {
            self.produces.borrow_mut().held.push_back(arrival);
            self.settle();
        } else if self.admit(arrival, gate) {
            self.settle();
        }
    }

    /// Takes back what has waited elsewhere. It came before anything that is held.
    pub(super) fn readmit(self: &Rc<Self>, arrivals: Vec<Arrival>) {
        for arrival in arrivals.into_iter().rev() {
            self.produces.borrow_mut().held.push_front(arrival);
        }
        self.settle();
    }

    pub(super) fn gate(&self) -> Gate {
        self.replica.borrow().gate(|| self.host.now())
    }

    /// Returns whether the batch was a duplicate, for which no write will end the wait.
    fn admit(self: &Rc<Self>, arrival: Arrival, gate: Gate) -> bool {
        if gate != Gate::Open {
            self.refuse(arrival, ErrorCode::NOT_LEADER_OR_FOLLOWER);
            return false;
        }
        match self.verify(arrival) {
            Some(Arrival::Batch(offer)) => return self.admit_batch(offer),
            Some(Arrival::Call(call)) => self.admit_call(call),
            None => {}
        }
        false
    }

    fn admit_batch(self: &Rc<Self>, mut offer: Offer) -> bool {
        let accepted = self.accept(&mut offer);
        let Offer { batch, acks, slot, .. } = offer;
        let header = &batch.batch.header;
        let is_duplicate = matches!(accepted, Ok(Accepted::Duplicate { .. }));
        let (base_offset, next_offset, append_time_ms) = match accepted {
            Ok(Accepted::Duplicate { base_offset, next_offset, timestamp_ms }) => {
                (base_offset, next_offset, timestamp_ms)
            }
            Ok(Accepted::New) => {
                let is_stamped = header.timestamp_type() == TimestampType::LogAppendTime;
                let append_time_ms = if is_stamped { header.max_timestamp_ms } else { -1 };
                let place = (header.base_offset, header.next_offset(), append_time_ms);
                self.append_own(batch);
                place
            }
            Err(error) => {
                slot.answer(self.refusal(error));
                return false;
            }
        };
        slot.0.passage.admitted.set(self.host.stamp());
        let waiting = Waiting { base_offset, next_offset, append_time_ms, acks, slot };
        self.produces.borrow_mut().writing.push_back(waiting);
        is_duplicate
    }

    /// Appends a batch that this leader has placed.
    pub(super) fn append_own(self: &Rc<Self>, batch: Appended) {
        #[cfg(test)]
        crate::node::inspection::show_batch(self.id, &batch.batch);
        self.meter.appended(batch.batch.header.record_count, batch.batch.header.size_bytes());
        self.append(batch);
    }

    fn accept(&self, offer: &mut Offer) -> Result<Accepted, ErrorCode> {
        if let Acks::All { .. } = offer.acks {
            self.replica.borrow().check_min_isr()?;
        }
        if let Source::Coordinator { bumps_epoch } = offer.source {
            return self.accept_marker(&mut offer.batch, bumps_epoch).map(|()| Accepted::New);
        }
        if !self.has_room() {
            return Err(ErrorCode::KAFKA_STORAGE_ERROR);
        }
        let first_sequence =
            offer.transaction().and_then(|it| self.verifications.borrow().first_sequence(&it));
        let header = &mut offer.batch.batch.header;
        self.check_room_for(header.producer_id, 1)?;
        let accepted = self.replica.borrow_mut().accept(header, first_sequence)?;
        if first_sequence.is_some() {
            self.verifications.borrow_mut().accepted(header.producer_id);
        }
        self.count_producers();
        Ok(accepted)
    }

    fn accept_marker(&self, appended: &mut Appended, bumps_epoch: bool) -> Result<(), ErrorCode> {
        let Appended { batch, aborted, .. } = appended;
        let marker = batch.marker().ok_or(ErrorCode::INVALID_RECORD)?;
        self.replica.borrow().producers().check_marker(&batch.header, marker, bumps_epoch)?;
        // With room to spare, so that transactions can end while new producers are refused.
        self.check_room_for(batch.header.producer_id, 2)?;
        *aborted = self.replica.borrow_mut().place(&mut batch.header, Some(marker));
        let (id, epoch) = (batch.header.producer_id, batch.header.producer_epoch);
        self.verifications.borrow_mut().marker_came(id, epoch, bumps_epoch);
        self.show_marker(batch);
        self.count_producers();
        Ok(())
    }

    pub(super) fn refuse(&self, arrival: Arrival, error: ErrorCode) {
        match (arrival, error) {
            (Arrival::Batch(offer), _) => offer.slot.answer(self.refusal(error)),
            (Arrival::Call(call), ErrorCode::NOT_LEADER_OR_FOLLOWER) => {
                call.refuse(ErrorCode::NOT_COORDINATOR)
            }
            (Arrival::Call(call), _) => call.refuse(error),
        }
    }

    pub(super) fn settle_produces(self: &Rc<Self>) {
        while !self.produces.borrow().held.is_empty() {
            let gate = self.gate();
            let Some(arrival) =
                self.produces.borrow_mut().held.pop_front_if(|_| gate != Gate::Hold)
            else {
                break;
            };
            self.admit(arrival, gate);
        }

        let (replica, mut produces) = (self.replica.borrow(), self.produces.borrow_mut());
        let is_committed = |waiting: &Waiting| waiting.next_offset <= replica.high_watermark();
        while let Some(waiting) =
            produces.writing.pop_front_if(|w| w.next_offset <= replica.end_offset())
        {
            waiting.slot.0.passage.written.set(self.host.stamp());
            match waiting.acks {
                Acks::All { .. } if !is_committed(&waiting) => {
                    produces.replicating.push_back(waiting)
                }
                _ => self.acknowledge(waiting),
            }
        }
        while let Some(waiting) = produces.replicating.pop_front_if(|waiting| is_committed(waiting))
        {
            self.acknowledge(waiting);
        }
    }

    pub(super) fn expire_produces(&self, now: Instant) {
        let mut produces = self.produces.borrow_mut();
        let is_late =
            |waiting: &Waiting| matches!(waiting.acks, Acks::All { deadline } if deadline <= now);
        if produces.replicating.iter().any(is_late) {
            let late: VecDeque<_>;
            (late, produces.replicating) = produces.replicating.drain(..).partition(is_late);
            for waiting in late {
                waiting.slot.answer(Produced::refused(ErrorCode::REQUEST_TIMED_OUT));
            }
        }
    }

    /// Under another epoch, other records may come to stand at these offsets.
    pub(super) fn fail_produces(&self) {
        for arrival in self.verifications.borrow_mut().abandon() {
            self.refuse(arrival, ErrorCode::NOT_LEADER_OR_FOLLOWER);
        }
        let Produces { writing, replicating, .. } = &mut *self.produces.borrow_mut();
        for waiting in replicating.drain(..).chain(writing.drain(..)) {
            waiting.slot.answer(self.refusal(ErrorCode::NOT_LEADER_OR_FOLLOWER));
        }
    }

    fn acknowledge(&self, Waiting { base_offset, append_time_ms, slot, .. }: Waiting) {
        let start_offset = self.log.start_offset();
        let passage_us = slot.0.passage.until(self.host.stamp());
        slot.answer(Produced::Stored { base_offset, append_time_ms, start_offset, passage_us });
    }

    fn refusal(&self, error: ErrorCode) -> Produced {
        match error {
            ErrorCode::NOT_LEADER_OR_FOLLOWER if self.work.borrow().has_failed => {
                Produced::refused(ErrorCode::KAFKA_STORAGE_ERROR)
            }
            ErrorCode::NOT_LEADER_OR_FOLLOWER => Produced::Refused(error, self.hint()),
            _ => Produced::refused(error),
        }
    }
}
