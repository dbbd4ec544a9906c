//! Moving a log's end back to where it forked from its leader's, or giving it up to start elsewhere.

use std::rc::Rc;

use bytes::Bytes;
use protocol::Offset;

use super::Log;
use super::aborted::RecentAborts;
use super::cursor::Cursor;
use super::epochs::Epochs;
use super::segment::{Segment, Summary};
use super::unsettled::Unsettled;
use crate::host::{Host, Open, Urgency};
use crate::stored::{DiskError, During};

/// Replication waits for all of this.
const URGENCY: Urgency = Urgency::Foreground;

impl<H: Host> Log<H> {
    /// Durably drops the batch that holds `offset` and all after it. If the log does not reach
    /// from before `offset` to it, the log is emptied and starts there. Otherwise it ends with
    /// its last batch, so a gap before `offset` goes too.
    ///
    /// A crash on the way leaves the log as it was, or as it was to be.
    ///
    /// `rewind` is told the new end when it takes effect, and returns what is derived up to it.
    pub(crate) async fn truncate(
        &self,
        offset: Offset,
        rewind: impl FnOnce(Offset) -> Bytes,
    ) -> Result<(), DiskError> {
        let _durability = self.durability.lock().await;
        self.change(Unsettled::new(self.host(), &self.path).during(async {
            self.write_staged().await?;
            self.begin_generation();
            match self.segment_to_cut(offset) {
                Some(segment) => self.cut(&segment, offset, rewind).await,
                None => self.restart(offset, rewind).await,
            }
        }))
        .await
    }

    /// Reads what a truncation to `offset` would, so that damage there need not fail the log.
    pub(crate) async fn rehearse_truncation(&self, offset: Offset) -> Result<(), DiskError> {
        // No segment is replaced or removed meanwhile.
        let _durability = self.durability.lock().await;
        let Some(segment) = self.segment_to_cut(offset) else { return Ok(()) };
        let (summary, ..) = self.summarize_before(&segment, offset).await?;
        segment.aborted.pages_before(&self.storage, summary.next_offset).await.map(drop)
    }

    fn segment_to_cut(&self, offset: Offset) -> Option<Rc<Segment<H>>> {
        let state = self.state.borrow();
        if (state.segments[0].base_offset()..=self.end_offset()).contains(&offset) {
            return Some(Rc::clone(&state.segments[state.place_of(offset)]));
        }
        // A new segment among the retired ones would stand in the way of recovery through them.
        let holds =
            |summary: &Summary| (summary.base_offset..summary.next_offset).contains(&offset);
        state.retired.iter().find(|segment| holds(&segment.summary.borrow())).cloned()
    }

    async fn cut(
        &self,
        segment: &Segment<H>,
        offset: Offset,
        rewind: impl FnOnce(Offset) -> Bytes,
    ) -> Result<(), DiskError> {
        let (summary, offset_entries, time_entries) =
            self.summarize_before(segment, offset).await?;
        let (end_offset, size_bytes) = (summary.next_offset, summary.size_bytes);
        let aborted = segment.aborted.pages_before(&self.storage, end_offset).await?;

        self.invalidate_reads();
        segment.summary.replace(summary);
        segment.synced_bytes.update(|synced| synced.min(size_bytes));
        segment.offsets.rewind(offset_entries);
        segment.times.rewind(time_entries);
        segment.aborted.rewind(aborted);
        let dropped = {
            let mut state = self.state.borrow_mut();
            state.epochs.truncate(end_offset);
            state.start_offset = state.start_offset.min(end_offset);
            state.synced_offset = state.synced_offset.min(end_offset);
            state.sealed_offset = state.sealed_offset.min(segment.base_offset());
            state.cleaned_offset = state.cleaned_offset.min(end_offset);
            while let Some(last) =
                state.retired.pop_if(|s| s.base_offset() >= segment.base_offset())
            {
                state.segments.push_front(last);
            }
            let kept = state.segments.partition_point(|s| s.base_offset() <= segment.base_offset());
            let dropped = state.segments.split_off(kept);
            state.recent_aborts = RecentAborts::after(&state.segments);
            dropped
        };

        // The checkpoint goes first: it must never name bytes that are gone.
        let derived = rewind(end_offset);
        let mut point = self.capture(derived.clone());
        point.checkpoint.is_cut = true;
        self.save(point, URGENCY).await?;
        self.remove_durably(dropped.iter().rev()).await?;
        self.trim_active().await?;
        segment.offsets.trim(&self.storage).await?;
        segment.times.trim(&self.storage).await?;
        segment.aborted.trim(&self.storage).await?;
        self.save(self.capture(derived), URGENCY).await
    }

    /// The segment as it was before the batch that holds `offset`, and its indexes' lengths then.
    async fn summarize_before(
        &self,
        segment: &Segment<H>,
        offset: Offset,
    ) -> Result<(Summary, usize, usize), DiskError> {
        let mut summary = segment.summary.borrow().clone();
        let mut cursor = segment.seek(&self.storage, offset).await?;
        let end_offset = cursor.header().await?.map_or(summary.next_offset, |h| h.base_offset);
        let delta = summary.delta(end_offset);
        let indexed = segment.offsets.search(&self.storage, |e| e.offset_delta < delta).await?;
        let timed = segment.times.search(&self.storage, |e| e.offset_delta < delta).await?;

        // The time index has the greatest timestamp up to the last indexed batch; the rest is read.
        summary.indexed_position = indexed.map_or(0, |(_, entry)| entry.position.into());
        summary.indexed_timestamp_ms = timed.map_or(-1, |(_, entry)| entry.timestamp_ms);
        summary.max_timestamp_ms = summary.indexed_timestamp_ms;
        summary.offset_of_max =
            summary.base_offset + timed.map_or(0, |(_, e)| e.offset_delta.into());
        summary.size_bytes = summary.indexed_position;
        summary.next_offset = summary.base_offset;
        let unindexed = summary.indexed_position..cursor.position;
        let mut cursor = Cursor::open(&self.storage, &segment.data, unindexed).await?;
        while let Some(header) = cursor.header().await? {
            summary.extend(&header, summary.modified_ms);
            cursor.skip(&header);
        }
        summary.created_ms = segment.summary.borrow().created_ms;
        Ok((summary, indexed.map_or(0, |(count, _)| count), timed.map_or(0, |(count, _)| count)))
    }

    async fn restart(
        &self,
        offset: Offset,
        rewind: impl FnOnce(Offset) -> Bytes,
    ) -> Result<(), DiskError> {
        let segment = Rc::new(Segment::create(&self.storage, &self.path, offset).await?);
        self.invalidate_reads();
        let dropped = {
            let mut state = self.state.borrow_mut();
            state.epochs = Epochs::default();
            state.start_offset = offset;
            state.synced_offset = state.synced_offset.min(offset);
            (state.sealed_offset, state.cleaned_offset) = (offset, offset);
            let mut dropped = std::mem::take(&mut state.retired);
            dropped.extend(std::mem::replace(&mut state.segments, [segment].into()));
            state.recent_aborts = RecentAborts::after(&state.segments);
            dropped
        };
        self.save(self.capture(rewind(offset)), URGENCY).await?;
        self.remove_durably(dropped.iter()).await
    }

    /// A dropped segment that came back after a crash could seem to continue the log.
    pub(super) async fn remove_durably(
        &self,
        segments: impl Iterator<Item = &Rc<Segment<H>>>,
    ) -> Result<(), DiskError> {
        for segment in segments {
            segment.remove(self.host()).await?;
        }
        self.host().sync_dir(&self.path, URGENCY).await.during("sync", &self.path)
    }

    /// Durably cuts from the active segment's file whatever follows its batches.
    pub(super) async fn trim_active(&self) -> Result<(), DiskError> {
        let segment = self.active();
        let (host, path) = (self.host(), segment.data.path());
        let file = segment.data.get(&self.storage, Open::Existing).await?;
        host.truncate(&file, segment.size_bytes()).await.during("truncate", path)?;
        host.sync(&file, URGENCY).await.during("sync", path)
    }
}
