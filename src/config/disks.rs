//! The settings for full and failing disks, checked and typed.

use std::time::Duration;

use super::sources::Given;

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct DiskSettings {
    /// For each directory. `None` goes by the size of its filesystem.
    pub reserve_bytes: Option<u64>,
    pub failure_timeout: Duration,
    /// For all the shards together. 0 is no scrubbing.
    pub scrub_bytes_per_second: u64,
    pub scrub_interval: Duration,
}

impl DiskSettings {
    pub(super) fn read(given: &Given) -> Self {
        let period = |name| Duration::from_millis(given.get(name).integer());
        Self {
            reserve_bytes: given.get("shard.disk.reserve.bytes").integer_if_fits(),
            failure_timeout: period("log.dir.failure.timeout.ms"),
            scrub_bytes_per_second: given.get("shard.scrub.bytes.per.second").integer(),
            scrub_interval: period("shard.scrub.interval.ms"),
        }
    }
}
