//! The transactions that hold back the last stable offset: those that are open, and those whose
//! markers a failover could still erase.

use std::collections::BTreeMap;

use protocol::{Offset, ProducerId};

/// Past this many, neighbours are merged, which only makes the last stable offset move in steps.
const ENDINGS_MAX: usize = 1024;

protocol::message! {
    pub(super) struct Unstable {
        /// The open transactions, by their first offsets.
        open: BTreeMap<Offset, ProducerId>,
        /// The uncommitted markers, in order.
        endings: Vec<Ending>,
    }

    #[derive(Copy)]
    struct Ending {
        marker_offset: Offset,
        /// The first offset of any transaction that was open just before the marker.
        first_offset: Offset,
    }
}

impl Unstable {
    pub(super) fn first_offset(&self) -> Option<Offset> {
        let ending = self.endings.first().map(|ending| ending.first_offset);
        ending.into_iter().chain(self.first_open()).min()
    }

    pub(super) fn begin(&mut self, first_offset: Offset, id: ProducerId) {
        self.open.insert(first_offset, id);
    }

    /// Returns what the last stable offset can be once the marker is committed.
    pub(super) fn end(&mut self, first_offset: Offset, marker_offset: Offset) -> Offset {
        let is_full = self.endings.len() >= ENDINGS_MAX;
        let merged = self.endings.pop_if(|_| is_full).map(|ending| ending.first_offset);
        let earliest = merged.or(self.first_open()).unwrap_or(first_offset);
        self.endings.push(Ending { marker_offset, first_offset: earliest });
        self.open.remove(&first_offset);
        self.first_open().unwrap_or(marker_offset + 1)
    }

    pub(super) fn commit(&mut self, high_watermark: Offset) {
        let committed = self.endings.partition_point(|it| it.marker_offset < high_watermark);
        self.endings.drain(..committed);
    }

    pub(super) fn truncate(&mut self, end_offset: Offset, open: BTreeMap<Offset, ProducerId>) {
        self.open = open;
        let kept = self.endings.partition_point(|ending| ending.marker_offset < end_offset);
        // The first that is cut may have been merged with markers that stay.
        self.endings.truncate(kept + 1);
        if let Some(cut) = self.endings.get_mut(kept) {
            cut.marker_offset = end_offset + -1;
        }
    }

    fn first_open(&self) -> Option<Offset> {
        self.open.keys().next().copied()
    }
}
