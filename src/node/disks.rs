//! What every thread may know of each log directory: whether it takes new data, or any at all.

use std::sync::atomic::{AtomicU8, Ordering};

use super::shard::Shard;
use crate::host::Host;

/// Ordered from best to worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Condition {
    Sound,
    /// Down to its reserve. It is read and deleted from, and takes no new records.
    Full,
    /// It has failed, and is not touched again before a restart.
    Offline,
}

/// By their places in `log.dirs`. Only the control thread changes them.
pub(crate) struct Disks(Vec<AtomicU8>);

impl Disks {
    pub(super) fn new(count: usize) -> Self {
        Self((0..count).map(|_| AtomicU8::new(Condition::Sound as u8)).collect())
    }

    pub(crate) fn condition(&self, directory: usize) -> Condition {
        const ALL: [Condition; 3] = [Condition::Sound, Condition::Full, Condition::Offline];
        ALL[usize::from(self.0[directory].load(Ordering::Relaxed))]
    }

    pub(super) fn set(&self, directory: usize, condition: Condition) {
        self.0[directory].store(condition as u8, Ordering::Relaxed);
    }
}

impl<H: Host> Shard<H> {
    pub(crate) fn disk_condition(&self, directory: usize) -> Condition {
        self.mailboxes.disks.condition(directory)
    }
}
