//! The settings of transactions, checked and typed.

use std::time::Duration;

use super::sources::{ConfigError, Given};

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct TransactionSettings {
    pub timeout_ms_max: i32,
    pub id_expiry_ms: i64,
    pub expiry_check_interval: Duration,
    /// For each partition of `__transaction_state`.
    pub ids_max: usize,
    /// For each transaction.
    pub partitions_max: usize,
    /// The producer entries that the partitions of one shard may remember together.
    pub producers_max: usize,
    pub producer_check_interval: Duration,
}

impl TransactionSettings {
    pub(super) fn read(given: &Given) -> Result<Self, ConfigError> {
        Ok(Self {
            timeout_ms_max: given.get("transaction.max.timeout.ms").integer(),
            id_expiry_ms: given.get("transactional.id.expiration.ms").integer(),
            expiry_check_interval: Duration::from_millis(
                given.get("transaction.remove.expired.transaction.cleanup.interval.ms").integer(),
            ),
            ids_max: given.get("transaction.coordinator.partition.ids.max").integer(),
            partitions_max: given.get("transaction.partitions.max").integer(),
            producers_max: given.get("shard.producer.ids.max").integer(),
            producer_check_interval: Duration::from_millis(
                given.get("producer.id.expiration.check.interval.ms").integer(),
            ),
        })
    }
}
