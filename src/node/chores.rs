//! What a shard does by the clock.

use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use super::partition::Partition;
use super::shard::Shard;
use crate::config::Settings;
use crate::host::{Host, Slice};

/// After one to two of these, an idle log holds no descriptor and no tail, and after one its
/// segments have all that the journal had.
const SWEEP_INTERVAL: Duration = Duration::from_secs(5);

impl<H: Host> Shard<H> {
    pub(super) fn start_chores(self: &Rc<Self>) {
        let (settings, shard) = (&self.settings, Rc::clone(self));
        self.host.spawn(async move {
            loop {
                shard.fail_directory(&shard.storage.reclaim_journal().await);
            }
        });
        let disks = Arc::clone(&self.mailboxes.disks);
        self.storage.when_full(move |error| _ = disks.report(error));
        self.every(SWEEP_INTERVAL, async |shard| {
            shard.storage.sweep();
            shard.forget_deleted_topics();
            shard.question_couriers.sweep();
            shard.marker_couriers.sweep();
        });
        self.visit_every(settings.retention_check_interval, |partition, _| {
            partition.apply_retention()
        });
        self.visit_every(settings.transactions.producer_check_interval, |partition, _| {
            partition.expire_producers()
        });
        self.visit_every(settings.checkpoint_interval, |partition, _| partition.record_syncs());
        self.visit_every(settings.replica_lag_max / 2, Partition::drop_laggards);
        let stall = (settings.replica_lag_max / 6).clamp(SWEEP_INTERVAL / 10, SWEEP_INTERVAL);
        self.visit_every(stall, Partition::check_stalled_followers);
        self.host.spawn(Rc::clone(self).prepare_for_cleaning());
        self.host.spawn(Rc::clone(self).run_cleaner());
        self.host.spawn(Rc::clone(self).measure_load());
        self.host.spawn(Rc::clone(self).run_scrubber());
    }

    fn every(self: &Rc<Self>, interval: Duration, chore: impl AsyncFn(&Self) + 'static) {
        let shard = Rc::clone(self);
        self.host.spawn(async move {
            loop {
                shard.host.sleep(interval.max(Duration::from_millis(1))).await;
                chore(&shard).await;
            }
        });
    }

    /// One timer serves all the partitions, so that an idle one has none.
    fn visit_every(self: &Rc<Self>, interval: Duration, visit: fn(&Rc<Partition<H>>, &Settings)) {
        self.every(interval, async move |shard| shard.visit(visit).await);
    }

    pub(super) async fn visit(&self, visit: fn(&Rc<Partition<H>>, &Settings)) {
        let partitions: Vec<_> = self.partitions.borrow().values().cloned().collect();
        let mut slice = Slice::default();
        for partition in partitions {
            visit(&partition, &self.settings);
            slice.pace(&self.host).await;
        }
    }
}
