//! The settings of a broker itself that may change while it runs.

use std::time::Duration;

use super::layers::Layers;

/// While it is true, nothing is deleted that a lost change to the settings might have saved.
pub(crate) const RESCUE_HOLD: &str = "shard.rescue.hold";

/// With less, a clean would rewrite a whole log for a handful of keys.
const KEY_MAP_BYTES_MIN: usize = 64 * 1024;
/// Each round visits every partition.
const BACKOFF_MS_MIN: u64 = 10;

/// The amounts are for all the shards together.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct LiveSettings {
    pub producer_expiry_ms: i64,
    /// Whether a transaction's write of the original protocol must be to a partition that was added.
    pub verifies_partitions: bool,
    pub cleaner_backoff: Duration,
    pub cleaner_key_map_bytes: usize,
    pub cleaner_bytes_per_second: f64,
}

impl Layers<'_> {
    pub fn live(&self) -> LiveSettings {
        let backoff_ms: u64 = self.current("log.cleaner.backoff.ms").integer();
        let key_map_bytes = self.current("log.cleaner.dedupe.buffer.size").integer_if_fits();
        LiveSettings {
            producer_expiry_ms: self.current("producer.id.expiration.ms").integer(),
            verifies_partitions: self
                .current("transaction.partition.verification.enable")
                .boolean(),
            cleaner_backoff: Duration::from_millis(backoff_ms.max(BACKOFF_MS_MIN)),
            cleaner_key_map_bytes: key_map_bytes.unwrap_or(0).max(KEY_MAP_BYTES_MIN),
            cleaner_bytes_per_second: self.current("log.cleaner.io.max.bytes.per.second").double(),
        }
    }

    pub fn is_held(&self) -> bool {
        self.current(RESCUE_HOLD).boolean()
    }
}
