//! One step of a coordinator: what it may know, and what it leaves to be done.

use std::ops::Range;
use std::time::Instant;

use protocol::records::{Batch, BatchBuilder, Outcome};
use protocol::{ErrorCode, Offset, PartitionIndex, ProducerEpoch, ProducerId, RecordKey, Str};
use smallvec::SmallVec;

use super::{Responder, Transactional};
use crate::config::Settings;
use crate::metadata::Image;

/// The world as a turn finds it.
pub(crate) struct Moment<'a> {
    pub(crate) now: Instant,
    pub(crate) wall_ms: i64,
    pub(crate) image: &'a Image,
    pub(crate) settings: &'a Settings,
    /// The offset that the next record gets.
    pub(crate) next_offset: Offset,
    /// The topic's `max.message.bytes`. It is for the rules to keep: no batch is refused later.
    pub(crate) batch_bytes_max: usize,
    pub(crate) random: &'a dyn Fn() -> u128,
    /// Ids that no producer has had. They are replenished between turns.
    pub(crate) producer_ids: &'a mut Range<i64>,
}

/// Gathers records and replies. It dereferences to its [`Moment`].
pub(crate) struct Turn<'a> {
    moment: Moment<'a>,
    transaction: Option<Transactional>,
    open: Option<BatchBuilder>,
    effects: Effects,
}

#[derive(Default)]
pub(super) struct Effects {
    pub(super) batches: SmallVec<[Batch; 1]>,
    pub(super) replies: SmallVec<[Box<dyn Reply>; 1]>,
    pub(super) markers: Vec<Markers>,
}

/// The end of a transaction, to be written to each of its partitions.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Markers {
    pub(crate) transactional_id: Str,
    pub(crate) producer_id: ProducerId,
    pub(crate) epoch: ProducerEpoch,
    pub(crate) outcome: Outcome,
    /// From 2, the epoch is above that of the transaction's records.
    pub(crate) transaction_version: i8,
    pub(crate) partitions: Vec<(Str, PartitionIndex)>,
}

impl<'a> Turn<'a> {
    pub(super) fn new(moment: Moment<'a>, transaction: Option<Transactional>) -> Self {
        Self { moment, transaction, open: None, effects: Effects::default() }
    }

    /// Returns the record's offset. The records of one batch are committed all or none.
    pub(crate) fn write<K: RecordKey>(
        &mut self,
        key: &K,
        value: &K::Value,
        version: i16,
    ) -> Offset {
        self.push(&key.encode(), Some(&K::encode_value(value, version)))
    }

    /// Writes a tombstone.
    pub(crate) fn delete(&mut self, key: &impl RecordKey) -> Offset {
        self.push(&key.encode(), None)
    }

    /// Lets the records that follow go in another batch.
    pub(crate) fn end_batch(&mut self) {
        self.effects.batches.extend(self.open.take().map(BatchBuilder::finish));
    }

    /// Answers once all that has been written, up to the end of this turn, is committed.
    pub(crate) fn reply<T: 'static>(&mut self, responder: Responder<T>, answer: T) {
        self.effects.replies.push(Box::new((responder, answer)));
    }

    /// Has the markers written once this turn's records are committed, however long that takes.
    pub(crate) fn send(&mut self, markers: Markers) {
        self.effects.markers.push(markers);
    }

    pub(crate) fn random(&self) -> u128 {
        (self.moment.random)()
    }

    /// None while the controller has not handed out more.
    pub(crate) fn new_producer_id(&mut self) -> Option<ProducerId> {
        self.moment.producer_ids.next().map(ProducerId)
    }

    /// Returns the offset after the turn's records too.
    pub(super) fn finish(mut self) -> (Effects, Offset) {
        self.end_batch();
        (self.effects, self.moment.next_offset)
    }

    fn push(&mut self, key: &[u8], value: Option<&[u8]>) -> Offset {
        let batch = self.open.get_or_insert_with(|| match &self.transaction {
            Some(it) => {
                BatchBuilder::default().producer(it.producer_id, it.epoch, 0).transactional()
            }
            None => BatchBuilder::default(),
        });
        batch.push(self.moment.wall_ms, Some(key), value);
        let offset = self.moment.next_offset;
        self.moment.next_offset = offset + 1;
        offset
    }
}

impl<'a> std::ops::Deref for Turn<'a> {
    type Target = Moment<'a>;

    fn deref(&self) -> &Moment<'a> {
        &self.moment
    }
}

/// An answer that waits for a commit.
pub(super) trait Reply {
    fn send(self: Box<Self>, committed: Result<(), ErrorCode>);
}

impl<T> Reply for (Responder<T>, T) {
    fn send(self: Box<Self>, committed: Result<(), ErrorCode>) {
        match committed {
            Ok(()) => self.0.reply_now(self.1),
            Err(error) => self.0.refuse(error),
        }
    }
}
