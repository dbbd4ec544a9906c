//! A shard's cleaner: it compacts one log at a time, the dirtiest first.

use std::rc::Rc;

use super::partition::Partition;
use super::shard::Shard;
use crate::host::{Host, Slice, timeout};
use crate::log::Quota;

impl<H: Host> Shard<H> {
    pub(super) async fn run_cleaner(self: Rc<Self>) {
        if !self.settings.cleaner_enabled {
            return;
        }
        loop {
            self.back_off().await;
            while let Some(partition) = self.dirtiest().await
                && Box::pin(partition.clean(self.quota())).await
            {}
        }
    }

    pub(super) async fn prepare_for_cleaning(self: Rc<Self>) {
        loop {
            self.back_off().await;
            self.visit(Partition::prepare_for_cleaning).await;
        }
    }

    /// A change of the settings cuts the wait short, since it may have been a long one.
    async fn back_off(&self) {
        timeout(&self.host, self.live.get().cleaner_backoff, self.live_changed.listen()).await;
    }

    fn quota(&self) -> Quota {
        let (live, shards) = (self.live.get(), self.mailboxes.shards.len());
        Quota {
            key_map_bytes: live.cleaner_key_map_bytes / shards,
            bytes_per_second: live.cleaner_bytes_per_second / shards as f64,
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
