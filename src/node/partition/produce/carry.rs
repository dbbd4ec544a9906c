//! What becomes of unanswered produces when their partition moves. Each answer still ends up with
//! the shard that took its request in.

use std::cell::RefCell;
use std::rc::Rc;

use futures_channel::oneshot;
use protocol::records::Batch;
use protocol::{ErrorCode, Offset};

use super::{Acks, Answers, Arrival, Offer, Produced, Produces, Slot, Waiting, Writing};
use crate::host::Host;
use crate::metadata::PartitionId;
use crate::node::message::{Message, Part};
use crate::node::meters::Passage;
use crate::node::partition::Partition;
use crate::node::scatter::Refusable;

type Reply = oneshot::Sender<Vec<Produced>>;

/// A batch that is in the log, and waits for the followers.
pub(in crate::node::partition) struct Unanswered {
    base_offset: Offset,
    next_offset: Offset,
    append_time_ms: i64,
    acks: Acks,
    reply: Reply,
}

impl<H: Host> Partition<H> {
    /// Takes the batches that have their offsets, and the requests that have none yet, in order.
    pub(in crate::node::partition) fn pack_produces(
        &self,
    ) -> (Vec<Unanswered>, Vec<Message<H::File>>) {
        let Produces { held, writing, replicating } = self.produces.take();
        let pack = |Waiting { base_offset, next_offset, append_time_ms, acks, slot }| {
            let reply = slot.detach(&self.host);
            Unanswered { base_offset, next_offset, append_time_ms, acks, reply }
        };
        let request = |arrival| match arrival {
            Arrival::Call(call) => Message::Coordinate(self.id, call),
            Arrival::Batch(Offer { batch, acks, source, slot }) => {
                let writing = Writing { acks, buffer_capacity: batch.buffer_capacity(), source };
                slot.request(&self.host, writing, self.id, batch.batch)
            }
        };
        // Their coordinators are asked again.
        let unverified = self.verifications.borrow_mut().abandon();
        let unanswered = replicating.into_iter().chain(writing).map(pack).collect();
        (unanswered, unverified.chain(held).map(request).collect())
    }

    pub(in crate::node::partition) fn unpack_produces(&self, unanswered: Vec<Unanswered>) {
        let unpack = |Unanswered { base_offset, next_offset, append_time_ms, acks, reply }| {
            let slot = Slot::attach(reply, Passage::new(self.host.stamp()));
            Waiting { base_offset, next_offset, append_time_ms, acks, slot }
        };
        self.produces.borrow_mut().writing.extend(unanswered.into_iter().map(unpack));
    }
}

impl Slot {
    /// A request for one batch, whose answer comes here.
    pub(super) fn request<H: Host>(
        self,
        host: &H,
        writing: Writing,
        id: PartitionId,
        batch: Batch,
    ) -> Message<H::File> {
        Message::Produce(writing, Part { items: vec![(id, batch)], reply: self.detach(host) })
    }

    fn detach(self, host: &impl Host) -> Reply {
        let (reply, answers) = oneshot::channel::<Vec<_>>();
        host.spawn(async move {
            if let Some(answer) = answers.await.unwrap_or_default().pop() {
                self.answer(answer);
            }
        });
        reply
    }

    fn attach(reply: Reply, passage: Passage) -> Self {
        let answers = RefCell::new(vec![Produced::refused(ErrorCode::NOT_LEADER_OR_FOLLOWER)]);
        Self(Rc::new(Answers { answers, reply: Some(reply), passage }), 0)
    }
}
