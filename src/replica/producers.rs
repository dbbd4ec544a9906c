//! What a partition remembers of idempotent and transactional producers: enough to tell a retry
//! from a new batch, to fence a zombie, and to know which transactions are open.

use std::collections::BTreeMap;

use protocol::messages::describe_producers::ProducerState;
use protocol::records::{BatchHeader, Marker, Outcome};
use protocol::{ErrorCode, Offset, ProducerEpoch, ProducerId};

use super::Accepted;
use super::unstable::Unstable;
use crate::log::Aborted;

/// As many as a producer may have in flight.
const RECENT_BATCHES: usize = 5;
/// A truncation that reaches back further keeps less than five batches of some producers.
const UNDO_MAX: usize = 1024;

protocol::message! {
    pub(crate) struct Producers {
        by_id: BTreeMap<ProducerId, Producer>,
        unstable: Unstable,
        /// For each batch that is not known to be committed, its producer before it.
        undo: Vec<Undo>,
        /// Every producer's batch from here on is in `undo`.
        undo_from: Offset,
        /// No batch of a transaction lies from here on.
        transactions_end: Offset,
    }

    struct Producer {
        epoch: ProducerEpoch,
        /// Those of this epoch, oldest first.
        recent: Vec<Recent>,
        timestamp_ms: i64,
        /// Of the last marker.
        coordinator_epoch: i32 = -1,
        /// Where its open transaction begins.
        first_offset: Option<Offset>,
    }

    #[derive(Copy)]
    struct Recent {
        base_sequence: i32,
        last_sequence: i32,
        base_offset: Offset,
        next_offset: Offset,
        timestamp_ms: i64,
    }

    struct Undo {
        offset: Offset,
        id: ProducerId,
        before: Option<Producer>,
    }
}

impl Producers {
    /// Checks a client's batch. `first_sequence` is where an unknown producer must start, if
    /// anywhere: it may have been forgotten.
    pub(super) fn check(
        &self,
        header: &BatchHeader,
        first_sequence: Option<i32>,
    ) -> Result<Accepted, ErrorCode> {
        if header.producer_id.0 < 0 {
            return Ok(Accepted::New);
        }
        self.check_epoch(header.producer_id, header.producer_epoch)?;
        let known = self.by_id.get(&header.producer_id);
        let expected = match known {
            None => first_sequence.unwrap_or(header.base_sequence),
            Some(known) if header.producer_epoch > known.epoch => 0,
            Some(known) => {
                let sequences = (header.base_sequence, header.last_sequence());
                let first_try =
                    known.recent.iter().find(|r| (r.base_sequence, r.last_sequence) == sequences);
                if let Some(&Recent { base_offset, next_offset, timestamp_ms, .. }) = first_try {
                    return Ok(Accepted::Duplicate { base_offset, next_offset, timestamp_ms });
                }
                known.recent.last().map_or(0, |last| last.last_sequence.checked_add(1).unwrap_or(0))
            }
        };
        if header.base_sequence != expected {
            return Err(ErrorCode::OUT_OF_ORDER_SEQUENCE_NUMBER);
        }
        if !header.is_transactional() && known.is_some_and(|known| known.first_offset.is_some()) {
            return Err(ErrorCode::INVALID_TXN_STATE);
        }
        Ok(Accepted::New)
    }

    pub(crate) fn check_epoch(
        &self,
        id: ProducerId,
        epoch: ProducerEpoch,
    ) -> Result<(), ErrorCode> {
        match self.by_id.get(&id) {
            Some(known) if epoch < known.epoch => Err(ErrorCode::INVALID_PRODUCER_EPOCH),
            _ => Ok(()),
        }
    }

    /// Refuses a marker that has come too late, and would end another transaction than its own.
    pub(crate) fn check_marker(
        &self,
        header: &BatchHeader,
        marker: Marker,
        bumps_epoch: bool,
    ) -> Result<(), ErrorCode> {
        let (id, epoch) = (header.producer_id, header.producer_epoch);
        self.check_epoch(id, epoch)?;
        if bumps_epoch && epoch.0 != i16::MAX && self.is_in_transaction(id, epoch) {
            return Err(ErrorCode::INVALID_PRODUCER_EPOCH);
        }
        match self.by_id.get(&id) {
            Some(known) if marker.coordinator_epoch < known.coordinator_epoch => {
                Err(ErrorCode::TRANSACTION_COORDINATOR_FENCED)
            }
            _ => Ok(()),
        }
    }

    pub(crate) fn is_in_transaction(&self, id: ProducerId, epoch: ProducerEpoch) -> bool {
        self.by_id.get(&id).is_some_and(|it| it.epoch == epoch && it.first_offset.is_some())
    }

    pub(crate) fn knows(&self, id: ProducerId) -> bool {
        self.by_id.contains_key(&id)
    }

    pub(crate) fn count(&self) -> usize {
        self.by_id.len()
    }

    pub(crate) fn describe(&self) -> Vec<ProducerState> {
        let describe = |(&producer_id, producer): (_, &Producer)| ProducerState {
            producer_id,
            producer_epoch: producer.epoch.0.into(),
            last_sequence: producer.recent.last().map_or(-1, |last| last.last_sequence),
            last_timestamp: producer.timestamp_ms,
            coordinator_epoch: producer.coordinator_epoch,
            current_txn_start_offset: producer.first_offset.unwrap_or(Offset::NONE),
        };
        self.by_id.iter().map(describe).collect()
    }

    /// Whether a replica that copies the log needs this batch's header to know its producer, or to
    /// tell a retry of it. A transaction has ended before it is cleaned, so none of it is retried.
    pub(super) fn needs(&self, header: &BatchHeader) -> bool {
        let id = header.producer_id;
        // What is not committed may never reach that replica.
        let committed = self.undo.iter().find(|it| it.id == id).and_then(|it| it.before.as_ref());
        self.by_id.get(&id).into_iter().chain(committed).any(|producer| {
            match producer.recent.last() {
                Some(last) if header.is_transactional() => last.base_offset == header.base_offset,
                Some(_) => producer.recent.iter().any(|it| it.base_offset == header.base_offset),
                None => header.is_control() && header.producer_epoch == producer.epoch,
            }
        })
    }

    pub(super) fn first_unstable_offset(&self) -> Option<Offset> {
        self.unstable.first_offset()
    }

    /// Returns the transaction that the batch aborts.
    pub(super) fn append(
        &mut self,
        header: &BatchHeader,
        marker: Option<Marker>,
    ) -> Option<Aborted> {
        let (id, offset) = (header.producer_id, header.base_offset);
        if id.0 < 0 {
            return None;
        }
        if self.undo.len() >= UNDO_MAX {
            self.forget_undo(UNDO_MAX / 2);
        }
        self.undo.push(Undo { offset, id, before: self.by_id.get(&id).cloned() });
        let producer = self.by_id.entry(id).or_default();
        producer.timestamp_ms = header.max_timestamp_ms;
        if std::mem::replace(&mut producer.epoch, header.producer_epoch) != header.producer_epoch {
            producer.recent.clear();
        }
        if header.is_transactional() {
            self.transactions_end = header.next_offset();
        }
        if !header.is_control() {
            producer.remember(header);
            if header.is_transactional() && producer.first_offset.is_none() {
                producer.first_offset = Some(offset);
                self.unstable.begin(offset, id);
            }
            return None;
        }
        if let Some(marker) = marker {
            producer.coordinator_epoch = marker.coordinator_epoch;
        }
        let first_offset = producer.first_offset.take()?;
        let last_stable_offset = self.unstable.end(first_offset, offset);
        (marker?.outcome == Outcome::Abort).then_some(Aborted {
            producer_id: id,
            first_offset,
            last_offset: offset,
            last_stable_offset,
        })
    }

    pub(super) fn commit(&mut self, high_watermark: Offset) {
        self.forget_undo(self.undo.partition_point(|undo| undo.offset < high_watermark));
        self.unstable.commit(high_watermark);
    }

    /// Whether [`Self::truncate`] would leave every transaction exactly as it was.
    pub(super) fn can_rewind(&self, end_offset: Offset) -> bool {
        end_offset >= self.undo_from.min(self.transactions_end)
    }

    /// Goes back to how things were before the batch at `end_offset`.
    pub(super) fn truncate(&mut self, end_offset: Offset) {
        while let Some(Undo { id, before, .. }) = self.undo.pop_if(|undo| undo.offset >= end_offset)
        {
            match before {
                Some(before) => self.by_id.insert(id, before),
                None => self.by_id.remove(&id),
            };
        }
        // An unclean election can cut what had counted as committed.
        self.by_id.retain(|_, producer| {
            let had_batches = !producer.recent.is_empty();
            producer.recent.retain(|recent| recent.base_offset < end_offset);
            !(had_batches && producer.recent.is_empty())
        });
        let open = self.by_id.iter().filter_map(|(&id, it)| Some((it.first_offset?, id)));
        self.unstable.truncate(end_offset, open.collect());
        self.undo_from = self.undo_from.min(end_offset);
        self.transactions_end = self.transactions_end.min(end_offset);
    }

    #[cfg(test)]
    pub(super) fn recent_batches(&self) -> super::RecentBatches {
        let batch = |recent: &Recent| (recent.last_sequence, recent.base_offset);
        self.by_id.iter().map(|(&id, it)| (id, it.recent.iter().map(batch).collect())).collect()
    }

    /// Forgets the producers that have written nothing since `before_ms`, and have nothing open.
    pub(super) fn expire(&mut self, before_ms: i64) {
        self.by_id.retain(|_, it| it.timestamp_ms >= before_ms || it.first_offset.is_some());
    }

    fn forget_undo(&mut self, count: usize) {
        if let Some(last) = self.undo.drain(..count).next_back() {
            self.undo_from = last.offset + 1;
        }
    }
}

impl Producer {
    fn remember(&mut self, header: &BatchHeader) {
        if self.recent.len() >= RECENT_BATCHES {
            self.recent.remove(0);
        }
        self.recent.push(Recent {
            base_sequence: header.base_sequence,
            last_sequence: header.last_sequence(),
            base_offset: header.base_offset,
            next_offset: header.next_offset(),
            timestamp_ms: header.max_timestamp_ms,
        });
    }
}
