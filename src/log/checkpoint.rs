//! Syncing a log, and the checkpoint that says how much of it recovery need not read.

use std::path::Path;
use std::rc::Rc;

use bytes::Bytes;
use protocol::{Offset, TopicId};

use super::epochs::Epochs;
use super::segment::{Segment, SyncedSegment};
use super::unsettled::Unsettled;
use super::{Log, State};
use crate::host::{Host, Open, Urgency};
use crate::stored::{self, DiskError, During, Stored};

pub(super) const FILE_NAME: &str = "checkpoint";

protocol::message! {
    /// Everything that it names was on the disk before it was.
    pub(super) struct Checkpoint {
        pub(super) topic_id: TopicId,
        pub(super) start_offset: Offset,
        pub(super) segments: Vec<SyncedSegment>,
        pub(super) epochs: Epochs,
        /// What the owner has derived from the batches up to the end of the last segment.
        pub(super) derived: Bytes,
        /// A truncation is under way: whatever the files hold past this point is to go.
        pub(super) is_cut: bool,
        pub(super) cleaned_offset: Offset,
        /// The segment whose files may still have the names of a clean's draft, if there is one.
        pub(super) swapping: Offset = Offset::NONE,
        /// Only the journal's entries of this generation belong to the log.
        pub(super) journal_generation: u64,
    }
}

impl Stored for Checkpoint {
    const KIND: [u8; 4] = *b"SLCP";
    const VERSION: i16 = 0;
}

impl Checkpoint {
    /// Where its last segment begins.
    pub(super) fn sealed_offset(&self) -> Offset {
        self.segments.last().map_or(self.start_offset, |last| last.summary.base_offset)
    }

    /// Whether its offsets are in order, which all that reads it relies on.
    pub(super) fn is_coherent(&self) -> bool {
        let bounds =
            self.segments.iter().flat_map(|it| [it.summary.base_offset, it.summary.next_offset]);
        let end_offset = self.segments.last().map(|last| last.summary.next_offset);
        [Offset::ZERO].into_iter().chain(bounds).is_sorted()
            && Some(self.start_offset) <= end_offset
    }

    pub(super) async fn save(
        &self,
        host: &impl Host,
        directory: &Path,
        urgency: Urgency,
    ) -> Result<(), DiskError> {
        stored::save(host, &directory.join(FILE_NAME), self, urgency).await
    }
}

/// A log as it was at one moment, to be made a checkpoint while appends go on.
pub(crate) struct RecoveryPoint {
    number: u64,
    end_offset: Offset,
    pub(super) checkpoint: Checkpoint,
}

impl<H: Host> Log<H> {
    /// Puts all that has been appended on the disk.
    pub(crate) async fn sync(&self, urgency: Urgency) -> Result<(), DiskError> {
        let _durability = self.durability.lock().await;
        self.change(self.sync_segments(urgency)).await
    }

    /// `derived` must describe exactly the batches appended so far.
    pub(crate) fn capture(&self, derived: Bytes) -> RecoveryPoint {
        let state = self.state.borrow();
        let checkpoint = Checkpoint {
            topic_id: self.topic_id,
            start_offset: state.start_offset,
            segments: state.segments.iter().map(|segment| segment.describe()).collect(),
            epochs: state.epochs.clone(),
            derived,
            journal_generation: self.journal_generation.get(),
            ..Checkpoint::default()
        };
        let mut points = self.points.borrow_mut();
        points.end += 1;
        RecoveryPoint { number: points.end - 1, end_offset: self.end_offset(), checkpoint }
    }

    pub(super) fn drop_captured_points(&self) {
        self.points.replace_with(|points| points.end..points.end);
    }

    /// Syncs the log, records the point, and removes the segments that had left the log by then.
    /// A point is dropped if a later one, a truncation or the log's closing has overtaken it.
    pub(crate) async fn checkpoint(
        &self,
        point: RecoveryPoint,
        urgency: Urgency,
    ) -> Result<(), DiskError> {
        let _durability = self.durability.lock().await;
        if !self.points.borrow().contains(&point.number) {
            return self.check_not_failed();
        }
        self.change(Unsettled::new(self.host(), &self.path).during(self.save(point, urgency))).await
    }

    /// The caller holds `durability`.
    pub(super) async fn save(
        &self,
        point: RecoveryPoint,
        urgency: Urgency,
    ) -> Result<(), DiskError> {
        let RecoveryPoint { number, end_offset, mut checkpoint } = point;
        self.refresh(&mut checkpoint);
        self.points.borrow_mut().start = number + 1;
        self.sync_segments(urgency).await?;
        for segment in self.segments_where(|_| true) {
            segment.sync_indexes(&self.storage, urgency).await?;
        }
        checkpoint.save(self.host(), &self.path, urgency).await?;

        // Segments that were begun after the capture stay, retired or not: recovery needs them.
        let first_offset = checkpoint.segments[0].summary.base_offset;
        let passed: Vec<_> = {
            let mut state = self.state.borrow_mut();
            state.checkpointed = (checkpoint.start_offset, end_offset);
            state.sealed_offset = checkpoint.sealed_offset();
            state.retired.extract_if(.., |segment| segment.base_offset() < first_offset).collect()
        };
        for segment in passed {
            segment.remove(self.host()).await?;
        }
        Ok(())
    }

    /// Brings into a checkpoint what cleaning has made of its full segments since it was captured.
    pub(super) fn refresh(&self, checkpoint: &mut Checkpoint) {
        let full = checkpoint.segments[0].summary.base_offset..checkpoint.sealed_offset();
        let segments = self.segments_where(|segment| full.contains(&segment.base_offset()));
        let last = checkpoint.segments.pop();
        checkpoint.segments = segments.iter().map(|it| it.describe()).chain(last).collect();
        let State { start_offset, cleaned_offset, .. } = *self.state.borrow();
        checkpoint.cleaned_offset = cleaned_offset;
        // Segments that had left were not cleaned, and their keys' tombstones may be gone.
        checkpoint.start_offset = checkpoint.start_offset.max(start_offset.min(cleaned_offset));
    }

    async fn sync_segments(&self, urgency: Urgency) -> Result<(), DiskError> {
        let end_offset = self.end_offset();
        let unsynced =
            self.segments_where(|s| s.synced_bytes.get() < s.size_bytes() || !s.named.get());
        for segment in &unsynced {
            let size_bytes = segment.size_bytes();
            if segment.synced_bytes.get() < size_bytes {
                segment.data.write_staged(&self.storage).await?;
                let file = segment.data.get(&self.storage, Open::Existing).await?;
                self.host().sync(&file, urgency).await.during("sync", segment.data.path())?;
                segment.synced_bytes.set(size_bytes);
            }
        }
        if unsynced.iter().any(|segment| !segment.named.get()) {
            self.host().sync_dir(&self.path, urgency).await.during("sync", &self.path)?;
            unsynced.iter().for_each(|segment| segment.named.set(true));
        }
        // The journal may have synced more meanwhile.
        let synced_offset = &mut self.state.borrow_mut().synced_offset;
        *synced_offset = end_offset.max(*synced_offset);
        Ok(())
    }

    /// Retired segments count: a point captured before they left still names them, and until a
    /// later one is saved, recovery passes through them.
    pub(super) fn segments_where(
        &self,
        wanted: impl Fn(&Segment<H>) -> bool,
    ) -> Vec<Rc<Segment<H>>> {
        let state = self.state.borrow();
        state.retired.iter().chain(&state.segments).filter(|s| wanted(s)).cloned().collect()
    }
}
