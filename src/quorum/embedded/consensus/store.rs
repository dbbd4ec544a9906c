//! The log in memory, where Raft reads it, and what its applied part adds up to.

use std::collections::VecDeque;
use std::sync::Arc;

use protocol::DecodeError;
use raft::{GetEntriesContext, RaftState, StorageError, eraftpb};

use super::translate;
use crate::metadata::Image;
use crate::quorum::embedded::log::Update;
use crate::quorum::embedded::membership::{Change, Membership};
use crate::quorum::embedded::messages::{Snapshot, decode_records, encode_records};

#[derive(Default)]
pub(super) struct Store {
    pub(super) image: Arc<Image>,
    pub(super) membership: Membership,
    pub(super) applied: Position,
    /// That of the entry before the first.
    trimmed: Position,
    entries: VecDeque<eraftpb::Entry>,
    at_start: eraftpb::HardState,
}

#[derive(Clone, Copy, Default)]
pub(super) struct Position {
    pub(super) index: u64,
    pub(super) term: u64,
}

impl Store {
    pub(super) fn new(snapshot: Snapshot, tail: Update) -> Result<Self, DecodeError> {
        let Update { term, vote, commit, first_index, entries } = tail;
        let at_start = eraftpb::HardState { term, vote: vote.0, commit, ..Default::default() };
        let mut store = Self { at_start, ..Self::default() };
        store.install(snapshot)?;
        store.append(translate::raft_entries(first_index, entries));
        Ok(store)
    }

    /// Replaces the log, the image and the membership.
    pub(super) fn install(&mut self, snapshot: Snapshot) -> Result<(), DecodeError> {
        let mut image = Image::default();
        decode_records(&snapshot.records)?.iter().for_each(|record| image.apply(record));
        (self.image, self.membership) = (Arc::new(image), snapshot.membership);
        self.applied = Position { index: snapshot.index, term: snapshot.term };
        self.trimmed = self.applied;
        self.entries.clear();
        Ok(())
    }

    /// Replaces any entries from the first one's index on.
    pub(super) fn append(&mut self, entries: Vec<eraftpb::Entry>) {
        if let Some(first) = entries.first() {
            self.entries.truncate(self.slot(first.index));
            self.entries.extend(entries);
        }
    }

    /// Returns the change, if the entry has changed the membership.
    pub(super) fn apply(&mut self, entry: &eraftpb::Entry) -> Result<Option<Change>, DecodeError> {
        let contents = translate::entry(entry);
        for record in decode_records(&contents.records)? {
            Arc::make_mut(&mut self.image).apply(&record);
        }
        self.applied = Position { index: entry.index, term: entry.term };
        let changed = contents.change.as_ref().and_then(|change| self.membership.after(change));
        Ok(changed.and_then(|membership| {
            self.membership = membership;
            contents.change
        }))
    }

    pub(super) fn trim(&mut self, kept_bytes: u64) {
        let mut bytes = 0;
        let applied = self.entries.range(..self.slot(self.applied.index + 1));
        let newest_dropped = applied.rev().find(|entry| {
            bytes += size_bytes(entry);
            bytes > kept_bytes
        });
        if let Some(&eraftpb::Entry { index, term, .. }) = newest_dropped {
            self.entries.drain(..=self.slot(index));
            self.trimmed = Position { index, term };
        }
    }

    pub(super) fn snapshot_now(&self) -> Snapshot {
        let Position { index, term } = self.applied;
        let records = encode_records(&self.image.records());
        Snapshot { index, term, membership: self.membership.clone(), records }
    }

    pub(super) fn entries_from(&self, index: u64) -> impl Iterator<Item = &eraftpb::Entry> {
        self.entries.range(self.slot(index)..)
    }

    pub(super) fn applied_after(
        &self,
        index: u64,
    ) -> Option<impl Iterator<Item = &eraftpb::Entry>> {
        let is_held = (self.trimmed.index..=self.applied.index).contains(&index);
        is_held.then(|| self.entries_from(index + 1).take((self.applied.index - index) as usize))
    }

    fn slot(&self, index: u64) -> usize {
        (index - self.trimmed.index - 1) as usize
    }
}

fn size_bytes(entry: &eraftpb::Entry) -> u64 {
    (size_of_val(entry) + entry.data.len()) as u64
}

impl raft::Storage for Store {
    fn initial_state(&self) -> raft::Result<RaftState> {
        Ok(RaftState::new(self.at_start.clone(), translate::conf_state(&self.membership)))
    }

    fn entries(
        &self,
        low: u64,
        high: u64,
        bytes_max: impl Into<Option<u64>>,
        _: GetEntriesContext,
    ) -> raft::Result<Vec<eraftpb::Entry>> {
        if low <= self.trimmed.index {
            return Err(StorageError::Compacted.into());
        }
        let (mut bytes, bytes_max) = (0, bytes_max.into().unwrap_or(u64::MAX));
        let fitting = self.entries_from(low).take_while(|entry| {
            bytes += size_bytes(entry);
            entry.index < high && (entry.index == low || bytes <= bytes_max)
        });
        Ok(fitting.cloned().collect())
    }

    fn term(&self, index: u64) -> raft::Result<u64> {
        if index < self.trimmed.index {
            Err(StorageError::Compacted.into())
        } else if index == self.trimmed.index {
            Ok(self.trimmed.term)
        } else {
            Ok(self.entries.get(self.slot(index)).ok_or(StorageError::Unavailable)?.term)
        }
    }

    fn first_index(&self) -> raft::Result<u64> {
        Ok(self.trimmed.index + 1)
    }

    fn last_index(&self) -> raft::Result<u64> {
        Ok(self.trimmed.index + self.entries.len() as u64)
    }

    /// Made afresh, since a learner takes only a snapshot in which it is already a member.
    fn snapshot(&self, _: u64, _: u64) -> raft::Result<eraftpb::Snapshot> {
        Ok(translate::raft_snapshot(&self.snapshot_now()))
    }
}
