//! Handing an open log to another shard, with all that it knows and no look at its files.
//!
//! The log leaves its journal first, while appends go on. Its entries stay in that journal's files
//! for a while, beside newer ones in the next shard's. That is harmless: entries may be replayed in
//! any order.

use std::path::{Path, PathBuf};
use std::rc::Rc;

use protocol::Offset;

use super::aborted::RecentAborts;
use super::checkpoint::Checkpoint;
use super::health::Health;
use super::index::{OffsetEntry, PackedIndex, TimeEntry};
use super::segment::{Segment, SyncedSegment};
use super::{Aborted, Log, State, Storage};
use crate::host::{Host, Urgency};
use crate::stored::DiskError;

/// A log between two shards.
pub(crate) struct PackedLog {
    path: PathBuf,
    /// Without its segments.
    checkpoint: Checkpoint,
    segments: Vec<PackedSegment>,
    retired: Vec<PackedSegment>,
    recent_aborts: RecentAborts,
    synced_offset: Offset,
    checkpointed: (Offset, Offset),
    sealed_offset: Offset,
    is_marked_sparse: bool,
}

struct PackedSegment {
    described: SyncedSegment,
    offsets: PackedIndex<OffsetEntry>,
    times: PackedIndex<TimeEntry>,
    aborted: PackedIndex<Aborted>,
    synced_bytes: u64,
    is_named: bool,
}

impl<H: Host> Log<H> {
    /// Has the appends that begin from now on go straight to their segments, or no longer.
    pub(crate) fn avoid_journal(&self, is_avoided: bool) {
        self.avoids_journal.set(is_avoided);
    }

    /// Keeps, in the segments, every promise that the journal has made for this log. No append that
    /// went to the journal may be under way.
    pub(crate) async fn leave_journal(&self) -> Result<(), DiskError> {
        if self.is_synced_by_journal.get() {
            self.sync(Urgency::Foreground).await?;
        }
        self.change(self.write_staged()).await
    }

    /// Waits for any sync or checkpoint that is under way.
    pub(crate) async fn until_syncs_end(&self) {
        drop(self.durability.lock().await);
    }

    /// Closes this log, which has left the journal and is not being changed or synced.
    pub(crate) fn pack(&self) -> PackedLog {
        self.health.set(Health::Closed);
        self.drop_captured_points();
        self.invalidate_reads();
        let State {
            segments,
            retired,
            epochs,
            recent_aborts,
            start_offset,
            synced_offset,
            checkpointed,
            sealed_offset,
            cleaned_offset,
        } = &*self.state.borrow();
        PackedLog {
            path: self.path.clone(),
            checkpoint: Checkpoint {
                topic_id: self.topic_id,
                start_offset: *start_offset,
                epochs: epochs.clone(),
                cleaned_offset: *cleaned_offset,
                journal_generation: self.journal_generation.get(),
                ..Checkpoint::default()
            },
            segments: segments.iter().map(|segment| segment.pack()).collect(),
            retired: retired.iter().map(|segment| segment.pack()).collect(),
            recent_aborts: recent_aborts.clone(),
            synced_offset: *synced_offset,
            checkpointed: *checkpointed,
            sealed_offset: *sealed_offset,
            is_marked_sparse: self.is_marked_sparse.get(),
        }
    }

    pub(crate) fn unpack(storage: &Rc<Storage<H>>, packed: PackedLog) -> Rc<Self> {
        let unpack = |segment| Rc::new(Segment::unpack(&packed.path, segment));
        let segments = packed.segments.into_iter().map(unpack).collect();
        let retired = packed.retired.into_iter().map(unpack).collect();
        let log = Self::new(storage, packed.path, &packed.checkpoint, segments);
        log.is_marked_sparse.set(packed.is_marked_sparse);
        let mut state = log.state.borrow_mut();
        state.retired = retired;
        state.recent_aborts = packed.recent_aborts;
        state.synced_offset = packed.synced_offset;
        state.checkpointed = packed.checkpointed;
        state.sealed_offset = packed.sealed_offset;
        drop(state);
        log
    }
}

impl<H: Host> Segment<H> {
    fn pack(&self) -> PackedSegment {
        assert!(!self.data.has_staged(), "{:?} has left the journal", self.data.path());
        PackedSegment {
            described: self.describe(),
            offsets: self.offsets.pack(),
            times: self.times.pack(),
            aborted: self.aborted.entries.pack(),
            synced_bytes: self.synced_bytes.get(),
            is_named: self.named.get(),
        }
    }

    fn unpack(directory: &Path, packed: PackedSegment) -> Self {
        let segment = Self::new(directory, packed.described);
        segment.offsets.unpack(packed.offsets);
        segment.times.unpack(packed.times);
        segment.aborted.entries.unpack(packed.aborted);
        segment.synced_bytes.set(packed.synced_bytes);
        segment.named.set(packed.is_named);
        segment
    }
}
