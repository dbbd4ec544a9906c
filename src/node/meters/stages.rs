//! Where a request's time goes.

use std::cell::Cell;
use std::fmt;
use std::ops::{Index, IndexMut};

use crate::host::Stamp;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Stage {
    /// Behind the connection's earlier requests, or held while a partition is not ready for it.
    Queue,
    /// In its handler. For a produce, that is the checks.
    Work,
    /// To the shards that own its partitions, and back.
    Hop,
    Disk,
    Replication,
    /// For as long as the client has asked: for records, or for a group's other members.
    Wait,
    Send,
}

/// Microseconds in each stage.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Spent([u32; Stage::ALL.len()]);

/// The way of a produce through one shard. Of its several batches, the last to pass a point counts.
pub(in crate::node) struct Passage {
    arrived: Stamp,
    pub(in crate::node) admitted: Cell<Stamp>,
    pub(in crate::node) written: Cell<Stamp>,
}

impl Stage {
    pub(super) const ALL: [Self; 7] =
        [Self::Queue, Self::Work, Self::Hop, Self::Disk, Self::Replication, Self::Wait, Self::Send];

    pub(super) fn name(self) -> &'static str {
        ["queue", "work", "hop", "disk", "replication", "wait", "send"][self as usize]
    }
}

impl Spent {
    pub(crate) fn add(&mut self, stage: Stage, micros: u32) {
        self[stage] = self[stage].saturating_add(micros);
    }

    /// Takes one round of a fetch, and what each of its partitions spent on the disk.
    pub(crate) fn add_read(&mut self, micros: u32, disk_us: impl Iterator<Item = u32>) {
        let disk_us = disk_us.fold(0, u32::saturating_add).min(micros);
        self.add(Stage::Disk, disk_us);
        self.add(Stage::Hop, micros - disk_us);
    }

    pub(crate) fn total_us(&self) -> u32 {
        self.0.into_iter().fold(0, u32::saturating_add)
    }

    /// Of those that the broker answers for.
    pub(super) fn longest(&self) -> Stage {
        let stages = Stage::ALL.into_iter().filter(|&stage| stage != Stage::Wait);
        stages.max_by_key(|&stage| self[stage]).unwrap_or(Stage::Work)
    }
}

impl Index<Stage> for Spent {
    type Output = u32;

    fn index(&self, stage: Stage) -> &u32 {
        &self.0[stage as usize]
    }
}

impl IndexMut<Stage> for Spent {
    fn index_mut(&mut self, stage: Stage) -> &mut u32 {
        &mut self.0[stage as usize]
    }
}

/// Lists the stages that took a millisecond or more.
impl fmt::Display for Spent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let stages = Stage::ALL.into_iter().filter(|&stage| self[stage] >= 1000);
        let parts = stages.map(|stage| format!("{} {} ms", stage.name(), self[stage] / 1000));
        f.write_str(&parts.collect::<Vec<_>>().join(", "))
    }
}

impl Passage {
    pub(in crate::node) fn new(now: Stamp) -> Self {
        Self { arrived: now, admitted: Cell::new(now), written: Cell::new(now) }
    }

    /// The microseconds for which it was held, written and replicated.
    pub(in crate::node) fn until(&self, acknowledged: Stamp) -> [u32; 3] {
        let (admitted, written) = (self.admitted.get(), self.written.get());
        [
            admitted.micros_since(self.arrived),
            written.micros_since(admitted),
            acknowledged.micros_since(written),
        ]
    }
}
