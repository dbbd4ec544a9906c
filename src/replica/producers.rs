//! What a partition remembers of idempotent producers, to tell a retry from a new batch.

use std::collections::BTreeMap;

use protocol::records::BatchHeader;
use protocol::{ErrorCode, Offset, ProducerEpoch, ProducerId};

use super::Accepted;

/// As many as a producer may have in flight.
const RECENT_BATCHES: usize = 5;
/// A truncation that reaches back further keeps less than five batches of some producers.
const UNDO_MAX: usize = 1024;

protocol::message! {
    pub(super) struct Producers {
        by_id: BTreeMap<ProducerId, Producer>,
        /// For each batch that is not known to be committed, its producer before it.
        undo: Vec<Undo>,
    }

    struct Producer {
        epoch: ProducerEpoch,
        /// Oldest first, and never empty.
        recent: Vec<Recent>,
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
    pub(super) fn check(
        &self,
        header: &BatchHeader,
        is_first_ever: bool,
    ) -> Result<Accepted, ErrorCode> {
        if header.producer_id.0 < 0 {
            return Ok(Accepted::New);
        }
        let expected = match self.by_id.get(&header.producer_id) {
            // Its first batch may have been refused while the partition was being created.
            None if is_first_ever => 0,
            // It may have been forgotten.
            None => header.base_sequence,
            Some(known) if header.producer_epoch < known.epoch => {
                return Err(ErrorCode::INVALID_PRODUCER_EPOCH);
            }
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
        match header.base_sequence == expected {
            true => Ok(Accepted::New),
            false => Err(ErrorCode::OUT_OF_ORDER_SEQUENCE_NUMBER),
        }
    }

    pub(super) fn append(&mut self, header: &BatchHeader) {
        let id = header.producer_id;
        if id.0 < 0 {
            return;
        }
        if self.undo.len() >= UNDO_MAX {
            self.undo.drain(..UNDO_MAX / 2);
        }
        let before = self.by_id.get(&id).cloned();
        self.undo.push(Undo { offset: header.base_offset, id, before });
        let producer = self.by_id.entry(id).or_default();
        if std::mem::replace(&mut producer.epoch, header.producer_epoch) != header.producer_epoch {
            producer.recent.clear();
        } else if producer.recent.len() >= RECENT_BATCHES {
            producer.recent.remove(0);
        }
        producer.recent.push(Recent {
            base_sequence: header.base_sequence,
            last_sequence: header.last_sequence(),
            base_offset: header.base_offset,
            next_offset: header.next_offset(),
            timestamp_ms: header.max_timestamp_ms,
        });
    }

    pub(super) fn commit(&mut self, high_watermark: Offset) {
        self.undo.drain(..self.undo.partition_point(|undo| undo.offset < high_watermark));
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
            producer.recent.retain(|recent| recent.base_offset < end_offset);
            !producer.recent.is_empty()
        });
    }

    #[cfg(test)]
    pub(super) fn recent_batches(&self) -> super::RecentBatches {
        let batch = |recent: &Recent| (recent.last_sequence, recent.base_offset);
        self.by_id.iter().map(|(&id, it)| (id, it.recent.iter().map(batch).collect())).collect()
    }

    /// Forgets the producers whose last batch is older than `before_ms`.
    pub(super) fn expire(&mut self, before_ms: i64) {
        let is_live = |producer: &Producer| {
            producer.recent.last().is_some_and(|r| r.timestamp_ms >= before_ms)
        };
        self.by_id.retain(|_, producer| is_live(producer));
    }
}
