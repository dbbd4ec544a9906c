//! A replica's state, laid open for the simulation's checks.

use std::collections::BTreeMap;

use protocol::{BrokerId, Offset, ProducerId};

use super::{Replica, Role};
use crate::metadata::Partition;

#[derive(Debug)]
pub(crate) struct ReplicaReport {
    pub(crate) id: BrokerId,
    pub(crate) state: Partition,
    pub(crate) end_offset: Offset,
    pub(crate) high_watermark: Offset,
    pub(crate) last_stable_offset: Offset,
    /// Only a leader has one.
    pub(crate) epoch_start: Option<Offset>,
    /// The follower that a leader has proposed for the ISR.
    pub(crate) joining: Option<BrokerId>,
    /// The state at `end_offset`. None while a write is in flight, when it is ahead of that.
    pub(crate) producers: Option<RecentBatches>,
}

/// The last sequence and the offset of each batch that is remembered, oldest first.
pub(crate) type RecentBatches = BTreeMap<ProducerId, Vec<(i32, Offset)>>;

impl Replica {
    pub(crate) fn report(&self) -> ReplicaReport {
        ReplicaReport {
            id: self.id,
            state: self.state.clone(),
            end_offset: self.end_offset,
            high_watermark: self.high_watermark,
            last_stable_offset: self.last_stable_offset(),
            epoch_start: self.epoch_start(),
            joining: if let Role::Leader(leadership) = &self.role {
                leadership.joining()
            } else {
                None
            },
            producers: (self.next_offset == self.end_offset)
                .then(|| self.producers.recent_batches()),
        }
    }
}
