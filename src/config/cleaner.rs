//! The settings of the log cleaner, checked and typed.

use std::time::Duration;

use super::sources::{ConfigError, Given};

/// With less, a clean would rewrite a whole log for a handful of keys.
const KEY_MAP_BYTES_MIN: usize = 64 * 1024;
/// Each round visits every partition.
const BACKOFF_MS_MIN: u64 = 10;

/// The amounts are for all the shards together.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct CleanerSettings {
    pub is_enabled: bool,
    pub backoff: Duration,
    pub key_map_bytes: usize,
    pub bytes_per_second: f64,
}

impl CleanerSettings {
    pub(super) fn read(given: &Given) -> Result<Self, ConfigError> {
        const RATE: &str = "log.cleaner.io.max.bytes.per.second";
        let bytes_per_second = given.get(RATE).double();
        if bytes_per_second <= 0.0 {
            return Err(given.error(RATE, "must be above 0"));
        }
        let backoff_ms: u64 = given.get("log.cleaner.backoff.ms").integer();
        let key_map_bytes = given.get("log.cleaner.dedupe.buffer.size").integer_if_fits();
        Ok(Self {
            is_enabled: given.get("log.cleaner.enable").boolean(),
            backoff: Duration::from_millis(backoff_ms.max(BACKOFF_MS_MIN)),
            key_map_bytes: key_map_bytes.unwrap_or(0).max(KEY_MAP_BYTES_MIN),
            bytes_per_second,
        })
    }
}
