//! A shard's cleaner: it compacts one log at a time, the dirtiest first.

use std::rc::Rc;

use super::partition::Partition;
use super::shard::Shard;
use crate::host::{Host, Slice};
use crate::log::Quota;

impl<H: Host> Shard<H> {
    pub(super) async fn run_cleaner(self: Rc<Self>) {
        let (settings, shards) = (&self.settings.cleaner, self.mailboxes.shards.len());
        if !settings.is_enabled {
            return;
        }
        let quota = Quota {
            key_map_bytes: settings.key_map_bytes / shards,
            bytes_per_second: settings.bytes_per_second / shards as f64,
        };
        loop {
            self.host.sleep(settings.backoff).await;
            while let Some(partition) = self.dirtiest().await
                && Box::pin(partition.clean(quota)).await
            {}
        }
    }

    async fn dirtiest(&self) -> Option<Rc<Partition<H>>> {
        let partitions: Vec<_> = self.partitions.borrow().values().cloned().collect();
        let (mut dirtiest, mut slice) = (None, Slice::default());
        for partition in partitions {
            if let Some(ratio) = partition.dirty_ratio()
                && dirtiest.as_ref().is_none_or(|&(highest, _)| ratio > highest)
            {
                dirtiest = Some((ratio, partition));
            }
            slice.pace(&self.host).await;
        }
        dirtiest.map(|(_, partition)| partition)
    }
}
