//! A shard's scrubber: it slowly reads all its logs back, to find damage while a good copy exists.

use std::rc::Rc;
use std::time::Duration;

use super::shard::Shard;
use crate::host::{Host, Slice};

/// So that a broker that is often restarted still scrubs.
const FIRST_REST_MAX: Duration = Duration::from_secs(600);

impl<H: Host> Shard<H> {
    pub(super) async fn run_scrubber(self: Rc<Self>) {
        let (settings, shards) = (&self.settings.disks, self.mailboxes.shards.len());
        if settings.scrub_bytes_per_second == 0 {
            return;
        }
        let bytes_per_second = settings.scrub_bytes_per_second as f64 / shards as f64;
        self.host.sleep(settings.scrub_interval.min(FIRST_REST_MAX)).await;
        loop {
            let mut ids = Vec::from_iter(self.partitions.borrow().keys().copied());
            // A pass may take longer than the process lives.
            let first = (self.host.random() as usize).checked_rem(ids.len()).unwrap_or(0);
            ids.rotate_left(first);
            let mut slice = Slice::default();
            for partition in ids.into_iter().filter_map(|id| self.partition(id).ok()) {
                Box::pin(partition.scrub(bytes_per_second)).await;
                slice.pace(&self.host).await;
            }
            self.host.sleep(settings.scrub_interval).await;
        }
    }
}
