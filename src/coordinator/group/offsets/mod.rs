//! A group's committed offsets, and those that wait for a transaction to end.

mod commit;
mod delete;
mod fetch;
mod journal;

use std::ops::Deref;

pub(crate) use commit::CommitOffsets;
pub(crate) use delete::DeleteOffsets;
pub(crate) use fetch::{FetchOffsets, no_offset};
pub(super) use journal::{Journal, Origin};
use protocol::messages::group_log::OffsetCommitValue;
use protocol::records::Outcome;
use protocol::{Offset, PartitionIndex, ProducerId, Str};

use super::weighed::{Weigh, Weighed};

/// A topic's name and one of its partitions.
pub(super) type Key = (Str, PartitionIndex);

/// It dereferences to the slots, for reading.
#[derive(Debug, Default)]
pub(super) struct Offsets(Weighed<Key, Slot>);

/// Never empty.
#[derive(Debug, Default)]
pub(super) struct Slot {
    pub committed: Option<Commit>,
    pub pending: Vec<(ProducerId, Commit)>,
}

#[derive(Debug)]
pub(super) struct Commit {
    pub value: OffsetCommitValue,
    /// Where its record is in the coordinator's log. The later of two commits wins.
    pub logged_at: Offset,
}

impl Offsets {
    /// A tombstone removes pending offsets too.
    pub fn apply(&mut self, key: Key, value: Option<OffsetCommitValue>, origin: &mut Origin<'_>) {
        let Some(value) = value else {
            if let Some(Slot { committed: Some(replaced), .. }) = self.0.remove(&key) {
                origin.changed(key, Some(replaced));
            }
            return;
        };
        let commit = Commit { value, logged_at: origin.offset };
        let producer_id = origin.producer_id;
        if producer_id == ProducerId::NONE {
            let replaced = self.update(&key, |slot| slot.committed.replace(commit));
            origin.changed(key, replaced);
        } else {
            self.update(&key, |slot| {
                slot.pending.retain(|(id, _)| *id != producer_id);
                slot.pending.reserve_exact(1);
                slot.pending.push((producer_id, commit));
            });
            origin.pending(key);
        }
    }

    /// Takes in the marker that ends a pending offset's transaction.
    pub fn decide(&mut self, key: Key, outcome: Outcome, marker: &mut Origin<'_>) {
        self.update(&key, |slot| {
            let place = slot.pending.iter().position(|(id, _)| *id == marker.producer_id);
            let Some((_, commit)) = place.map(|place| slot.pending.remove(place)) else { return };
            slot.pending.shrink_to_fit();
            let is_latest =
                slot.committed.as_ref().is_none_or(|it| it.logged_at < commit.logged_at);
            if outcome == Outcome::Commit && is_latest {
                marker.changed(key.clone(), slot.committed.replace(commit));
            }
        });
    }

    /// How much more they would take with an offset that has this metadata.
    pub fn growth(&self, key: &Key, metadata: Option<&Str>, is_pending: bool) -> usize {
        let slot = self.0.get(key);
        let (committed, metadata_bytes) =
            (slot.and_then(|slot| slot.committed.as_ref()), metadata.map_or(0, Str::heap_bytes));
        match (slot, committed) {
            (None, _) => self.0.growth(key, &Slot::default()) + metadata_bytes,
            // The first to be pending is soon to replace what is committed.
            (Some(slot), Some(old)) if !is_pending || slot.pending.is_empty() => {
                metadata_bytes.saturating_sub(old.heap_bytes())
            }
            _ => size_of::<(ProducerId, Commit)>() + metadata_bytes,
        }
    }

    fn update<T>(&mut self, key: &Key, change: impl FnOnce(&mut Slot) -> T) -> T {
        if !self.0.contains_key(key) {
            self.0.insert(key.clone(), Slot::default());
        }
        let changed = self.0.update(key, |slot| (change(slot), slot.commits().next().is_none()));
        let (outcome, is_empty) = changed.expect("the slot has just been made");
        if is_empty {
            self.0.remove(key);
        }
        outcome
    }
}

impl Slot {
    pub fn commits(&self) -> impl Iterator<Item = &Commit> {
        self.committed.iter().chain(self.pending.iter().map(|(_, commit)| commit))
    }
}

impl Deref for Offsets {
    type Target = Weighed<Key, Slot>;

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

impl Weigh for Slot {
    fn heap_bytes(&self) -> usize {
        self.committed.heap_bytes() + self.pending.heap_bytes()
    }
}

impl Weigh for Commit {
    fn heap_bytes(&self) -> usize {
        self.value.metadata.heap_bytes()
    }
}
