//! What is known of one transactional id, and its record in Kafka's format.

use std::collections::{BTreeMap, BTreeSet};

use protocol::messages::transaction_log::{PartitionsSchema, TransactionLogValue};
use protocol::records::Outcome;
use protocol::{DecodeError, PartitionIndex, ProducerEpoch, ProducerId, Str};

/// The last epoch that a producer is given. The one above is kept for the marker that fences it.
pub(super) const LAST_EPOCH: ProducerEpoch = ProducerEpoch(i16::MAX - 1);

/// A transactional id's latest transaction. All of it is in the record, so a new coordinator
/// answers exactly as the old one would have.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Transaction {
    pub(super) producer: Producer,
    /// The id before the last bump, for as long as the producer may not have heard of that bump.
    pub(super) previous_id: Option<ProducerId>,
    /// Takes over once the markers are written, since the epochs are used up.
    pub(super) next_id: Option<ProducerId>,
    pub(super) phase: Phase,
    pub(super) is_v2: bool,
    pub(super) partitions: BTreeMap<Str, BTreeSet<PartitionIndex>>,
    pub(super) timeout_ms: i32,
    /// -1 before the producer's first transaction.
    pub(super) start_ms: i64,
    pub(super) update_ms: i64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Producer {
    pub(crate) id: ProducerId,
    pub(crate) epoch: ProducerEpoch,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Phase {
    Empty,
    Ongoing,
    /// Decided, and its markers are being written.
    Prepared(Outcome),
    Complete(Outcome),
}

/// With Kafka's names. A phase's place here is its number in a record.
pub(super) const PHASES: [(Phase, &str); 6] = [
    (Phase::Empty, "Empty"),
    (Phase::Ongoing, "Ongoing"),
    (Phase::Prepared(Outcome::Commit), "PrepareCommit"),
    (Phase::Prepared(Outcome::Abort), "PrepareAbort"),
    (Phase::Complete(Outcome::Commit), "CompleteCommit"),
    (Phase::Complete(Outcome::Abort), "CompleteAbort"),
];

impl Transaction {
    /// Who may repeat the request that caused the last bump, or recover from a timeout.
    pub(super) fn predecessor(&self) -> Option<Producer> {
        let epoch = match self.producer.epoch {
            ProducerEpoch(..=0) => LAST_EPOCH,
            ProducerEpoch(epoch) => ProducerEpoch(epoch - 1),
        };
        Some(Producer { id: self.previous_id?, epoch })
    }

    pub(super) fn contains(&self, topic: &str, index: PartitionIndex) -> bool {
        self.partitions.get(topic).is_some_and(|indexes| indexes.contains(&index))
    }

    pub(super) fn partition_count(&self) -> usize {
        self.partitions.values().map(BTreeSet::len).sum()
    }

    pub(super) fn version(&self) -> i8 {
        if self.is_v2 { 2 } else { 0 }
    }

    pub(super) fn to_record(&self) -> TransactionLogValue {
        let partitions = self.partitions.iter().map(|(topic, indexes)| PartitionsSchema {
            topic: topic.clone(),
            partition_ids: indexes.iter().copied().collect(),
        });
        TransactionLogValue {
            producer_id: self.producer.id,
            producer_epoch: self.producer.epoch,
            previous_producer_id: self.previous_id.unwrap_or(ProducerId::NONE),
            next_producer_id: self.next_id.unwrap_or(ProducerId::NONE),
            next_producer_epoch: ProducerEpoch::NONE,
            client_transaction_version: self.version().into(),
            transaction_timeout_ms: self.timeout_ms,
            transaction_status: self.phase.number() as i8,
            transaction_partitions: (self.phase != Phase::Empty).then(|| partitions.collect()),
            transaction_last_update_timestamp_ms: self.update_ms,
            transaction_start_timestamp_ms: self.start_ms,
        }
    }

    pub(super) fn from_record(record: TransactionLogValue) -> Result<Self, DecodeError> {
        let status = record.transaction_status;
        let &(phase, _) = PHASES.get(status as usize).ok_or(DecodeError::UnknownVariant {
            of: "a transaction's state",
            variant: status.into(),
        })?;
        let partitions = record.transaction_partitions.into_iter().flatten();
        let known = |id| Some(id).filter(|&id| id != ProducerId::NONE);
        let is_v2 = record.client_transaction_version >= 2;
        // Kafka's records name a previous id even where no request can have bumped the epoch.
        let follows_bump = phase == Phase::Empty || is_v2 && phase != Phase::Ongoing;
        Ok(Self {
            producer: Producer { id: record.producer_id, epoch: record.producer_epoch },
            previous_id: known(record.previous_producer_id).filter(|_| follows_bump),
            next_id: known(record.next_producer_id),
            phase,
            is_v2,
            partitions: partitions
                .map(|it| (it.topic, it.partition_ids.into_iter().collect()))
                .collect(),
            timeout_ms: record.transaction_timeout_ms,
            start_ms: record.transaction_start_timestamp_ms,
            update_ms: record.transaction_last_update_timestamp_ms,
        })
    }
}

impl Producer {
    pub(crate) fn first(id: ProducerId) -> Self {
        Self { id, epoch: ProducerEpoch(0) }
    }

    pub(super) fn is_exhausted(self) -> bool {
        self.epoch >= LAST_EPOCH
    }

    pub(super) fn bumped(self) -> Self {
        Self { epoch: ProducerEpoch(self.epoch.0.saturating_add(1)), ..self }
    }
}

impl Phase {
    pub(super) fn is_idle(self) -> bool {
        matches!(self, Self::Empty | Self::Complete(_))
    }

    pub(super) fn name(self) -> Str {
        Str::new_static(PHASES[self.number()].1)
    }

    fn number(self) -> usize {
        PHASES.iter().position(|&(phase, _)| phase == self).expect("every phase is listed")
    }
}
