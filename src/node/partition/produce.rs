//! A produced batch, from its offset to its acknowledgement.

use std::cell::{LazyCell, RefCell};
use std::collections::VecDeque;
use std::rc::Rc;
use std::time::Instant;

use futures_channel::oneshot;
use protocol::records::{Batch, Rejection, TimestampType};
use protocol::{ErrorCode, Offset};

use super::{LeaderHint, Partition};
use crate::host::Host;
use crate::log::{Appended, Origin};
use crate::node::message::Part;
use crate::node::scatter::Refusable;
use crate::node::shard::Shard;
use crate::replica::{Accepted, Gate};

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
    },
    Refused(ErrorCode, Option<LeaderHint>),
    /// The batch itself is at fault.
    Rejected(Box<Rejection>),
}

impl Refusable for Produced {
    fn refused(error: ErrorCode) -> Self {
        Self::Refused(error, None)
    }
}

/// Takes in one shard's part of a Produce request. The reply leaves when every batch has its answer.
pub(in crate::node) fn produce<H: Host>(
    shard: &Shard<H>,
    acks: Acks,
    buffer_capacity: usize,
    Part { items, reply }: Part<Batch, Produced>,
) {
    let unanswered = items.iter().map(|_| Produced::refused(ErrorCode::NOT_LEADER_OR_FOLLOWER));
    let answers =
        Rc::new(Answers { answers: RefCell::new(unanswered.collect()), reply: Some(reply) });
    let origin = LazyCell::new(|| Origin::new(buffer_capacity));
    for (place, (id, batch)) in items.into_iter().enumerate() {
        if let Ok(partition) = shard.partition(id) {
            let batch = Appended::new(batch, || Origin::clone(&origin));
            partition.produce(Arrival { batch, acks, slot: Slot(Rc::clone(&answers), place) });
        }
    }
}

struct Answers {
    answers: RefCell<Vec<Produced>>,
    reply: Option<oneshot::Sender<Vec<Produced>>>,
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

struct Arrival {
    batch: Appended,
    acks: Acks,
    slot: Slot,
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
    fn produce(self: &Rc<Self>, arrival: Arrival) {
        let gate = self.gate();
        if gate == Gate::Hold || !self.produces.borrow().held.is_empty() {
            self.produces.borrow_mut().held.push_back(arrival);
            self.settle();
        } else if self.admit(arrival, gate) {
            self.settle();
        }
    }

    fn gate(&self) -> Gate {
        self.replica.borrow().gate(|| self.host.now())
    }

    /// Returns whether the batch was a duplicate, for which no write will end the wait.
    fn admit(self: &Rc<Self>, Arrival { mut batch, acks, slot }: Arrival, gate: Gate) -> bool {
        let header = &mut batch.batch.header;
        let accepted = match gate {
            Gate::Open => {
                self.replica.borrow_mut().accept(header, matches!(acks, Acks::All { .. }))
            }
            Gate::Hold | Gate::Closed => Err(ErrorCode::NOT_LEADER_OR_FOLLOWER),
        };
        let (base_offset, next_offset, append_time_ms) = match accepted {
            Ok(Accepted::Duplicate { base_offset, next_offset, timestamp_ms }) => {
                (base_offset, next_offset, timestamp_ms)
            }
            Ok(Accepted::New) => {
                let is_stamped = header.timestamp_type() == TimestampType::LogAppendTime;
                let append_time_ms = if is_stamped { header.max_timestamp_ms } else { -1 };
                let place = (header.base_offset, header.next_offset(), append_time_ms);
                self.append(batch);
                place
            }
            Err(error) => {
                slot.answer(self.refusal(error));
                return false;
            }
        };
        let waiting = Waiting { base_offset, next_offset, append_time_ms, acks, slot };
        self.produces.borrow_mut().writing.push_back(waiting);
        accepted != Ok(Accepted::New)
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
        let Produces { writing, replicating, .. } = &mut *self.produces.borrow_mut();
        for waiting in replicating.drain(..).chain(writing.drain(..)) {
            waiting.slot.answer(self.refusal(ErrorCode::NOT_LEADER_OR_FOLLOWER));
        }
    }

    fn acknowledge(&self, Waiting { base_offset, append_time_ms, slot, .. }: Waiting) {
        let start_offset = self.log.start_offset();
        slot.answer(Produced::Stored { base_offset, append_time_ms, start_offset });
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
