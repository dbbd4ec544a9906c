//! A partition's share of the producers that its shard may remember.

use std::rc::Rc;

use protocol::{BrokerEpoch, ErrorCode, ProducerId};

use super::Partition;
use crate::host::Host;
use crate::node::shard::Shard;

/// A producer whose timestamps are old counts as expired, so it must not go with each batch.
const GROWTH_BEFORE_EXPIRY_MIN: usize = 16;

impl<H: Host> Partition<H> {
    pub(in crate::node) fn expire_producers(&self) {
        let Some(shard) = self.informed_shard().filter(|_| !self.has_left()) else { return };
        let mut replica = self.replica.borrow_mut();
        replica.expire_producers(
            self.host.wall_ms().saturating_sub(shard.live.get().producer_expiry_ms),
        );
        self.producers_kept.set(replica.producers().count());
        self.set_producer_count(&shard, replica.producers().count());
    }

    pub(super) fn count_producers(&self) {
        let count = self.replica.borrow().producers().count();
        let has_changed = count != self.producer_count.get();
        let Some(shard) = has_changed.then(|| self.informed_shard()).flatten() else { return };
        self.set_producer_count(&shard, count);
        // A log that is copied or recovered brings back all its producers, however long ago they
        // expired. Those must not crowd out the living.
        let kept = self.producers_kept.get();
        if shard.producer_count.get() > shard.settings.transactions.producers_max / 2
            && count >= kept + (kept / 8).max(GROWTH_BEFORE_EXPIRY_MIN)
        {
            self.expire_producers();
        }
    }

    pub(super) fn check_room_for(&self, id: ProducerId, limits: usize) -> Result<(), ErrorCode> {
        let is_full = |shard: Rc<Shard<H>>| {
            shard.producer_count.get() >= limits * shard.settings.transactions.producers_max
        };
        let is_refused = id.0 >= 0
            && self.shard.upgrade().is_some_and(is_full)
            && !self.replica.borrow().producers().knows(id);
        if is_refused { Err(ErrorCode::POLICY_VIOLATION) } else { Ok(()) }
    }

    /// None until the shard has the metadata, whose expiry may be later than the file's.
    fn informed_shard(&self) -> Option<Rc<Shard<H>>> {
        self.shard.upgrade().filter(|shard| shard.broker_epoch.get() != BrokerEpoch::NONE)
    }

    fn set_producer_count(&self, shard: &Shard<H>, count: usize) {
        let before = self.producer_count.replace(count);
        shard.producer_count.update(|total| total + count - before);
    }
}
