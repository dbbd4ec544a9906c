//! The changes of offsets that are not final: those above the high watermark, and those in open
//! transactions.

use std::collections::{BTreeMap, VecDeque};

use protocol::{Offset, PartitionIndex, ProducerId, Str};

use super::{Commit, Key};
use crate::coordinator::group::weighed::Weighed;

#[derive(Default)]
pub(crate) struct Journal {
    /// None while loading.
    high_watermark: Option<Offset>,
    /// In order of offset. Commits are refused while the high watermark cannot move.
    uncommitted: VecDeque<Change>,
    /// Where each producer has offsets pending: the group's id, and the key.
    transactions: Weighed<(ProducerId, (Str, Key)), ()>,
}

pub(super) struct Change {
    offset: Offset,
    group_id: Str,
    key: Key,
    pub replaced: Option<Commit>,
    pub is_by_marker: bool,
}

/// Where a record or a marker is in the log. What it does to offsets is noted in the journal.
pub(crate) struct Origin<'a> {
    pub(super) offset: Offset,
    pub(super) producer_id: ProducerId,
    group_id: &'a Str,
    journal: &'a mut Journal,
}

/// A burst of changes leaves room for no more than this behind.
const CHANGES_RESERVED_MAX: usize = 256;

impl Journal {
    pub fn start(&mut self, high_watermark: Offset) {
        self.high_watermark = Some(high_watermark);
    }

    pub fn at<'a>(
        &'a mut self,
        group_id: &'a Str,
        offset: Offset,
        producer_id: ProducerId,
    ) -> Origin<'a> {
        Origin { offset, producer_id, group_id, journal: self }
    }

    pub fn commit(&mut self, high_watermark: Offset) {
        self.high_watermark = self.high_watermark.map(|old| old.max(high_watermark));
        while self.uncommitted.pop_front_if(|change| change.offset < high_watermark).is_some() {}
        if self.uncommitted.is_empty() {
            self.uncommitted.shrink_to(CHANGES_RESERVED_MAX);
        }
    }

    pub fn is_committed(&self, offset: Offset) -> bool {
        self.high_watermark.is_some_and(|high_watermark| offset < high_watermark)
    }

    /// Returns the groups and keys that the producer had offsets pending for.
    pub fn end_transaction(&mut self, producer_id: ProducerId) -> Vec<(Str, Key)> {
        let first = (producer_id, (Str::default(), (Str::default(), PartitionIndex(i32::MIN))));
        let from_first = self.transactions.range(first..).map(|(entry, ())| entry);
        let own: Vec<_> = from_first.take_while(|(id, _)| *id == producer_id).cloned().collect();
        own.iter().for_each(|entry| _ = self.transactions.remove(entry));
        own.into_iter().map(|(_, place)| place).collect()
    }

    pub fn bytes(&self) -> usize {
        self.transactions.bytes()
    }

    /// A group's changes above the high watermark, in order for each key.
    pub(super) fn uncommitted(&self, group_id: &Str) -> BTreeMap<&Key, Vec<&Change>> {
        let mut changes = BTreeMap::<_, Vec<_>>::new();
        for change in self.uncommitted.iter().filter(|change| change.group_id == *group_id) {
            changes.entry(&change.key).or_default().push(change);
        }
        changes
    }
}

impl Origin<'_> {
    pub(super) fn changed(&mut self, key: Key, replaced: Option<Commit>) {
        let (offset, journal) = (self.offset, &mut *self.journal);
        if journal.high_watermark.is_some_and(|high_watermark| offset >= high_watermark) {
            let (group_id, is_by_marker) =
                (self.group_id.clone(), self.producer_id != ProducerId::NONE);
            journal.uncommitted.push_back(Change { offset, group_id, key, replaced, is_by_marker });
        }
    }

    pub(super) fn pending(&mut self, key: Key) {
        self.journal.transactions.insert((self.producer_id, (self.group_id.clone(), key)), ());
    }
}
