//! Finding damage in a segment, and telling it from a write that a crash has left unfinished.

use std::ops::Range;

use protocol::Offset;
use protocol::records::BatchHeader;

use super::Log;
use super::clean::Pace;
use super::cursor::Cursor;
use super::health::Health;
use super::scan::{Leftovers, Scan};
use super::segment::Segment;
use crate::host::Host;
use crate::stored::DiskError;

/// What recovery does about a bad batch that no checkpoint vouches for. A last batch that is merely
/// cut short always goes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum OnBadBatch {
    /// Writes may have been lost, and in any order: the log ends there.
    Cut,
    /// None has been lost, so it is damage: an error.
    Refuse,
    /// The same, with no better copy to be had. It stays if the log goes on right behind it, and is
    /// cut if nothing does.
    Salvage,
}

impl<H: Host> Log<H> {
    /// Reads back the batches that hold these offsets, and a few around them, beside all other work.
    /// What is cut, cleaned or deleted meanwhile is passed over.
    pub(crate) async fn verify(
        &self,
        offsets: Range<Offset>,
        bytes_per_second: f64,
    ) -> Result<(), DiskError> {
        let (mut from, mut pace) = (offsets.start, Pace::new(bytes_per_second));
        loop {
            from = from.max(self.start_offset());
            if from >= offsets.end.min(self.end_offset()) || self.health.get() != Health::Sound {
                return Ok(());
            }
            let (segment, generation) = (self.segment_at(from), self.generation.get());
            let next_offset = segment.next_offset();
            let is_current =
                || generation == self.generation.get() && next_offset > self.start_offset();
            let verified =
                self.verify_segment(&segment, from..offsets.end, &mut pace, is_current).await;
            if is_current() {
                verified?;
            }
            from = next_offset;
        }
    }

    async fn verify_segment(
        &self,
        segment: &Segment<H>,
        offsets: Range<Offset>,
        pace: &mut Pace,
        is_current: impl Fn() -> bool,
    ) -> Result<(), DiskError> {
        let summary = segment.summary.borrow().clone();
        let delta = summary.delta(offsets.start);
        let entry = segment.offsets.search(&self.storage, |it| it.offset_delta < delta).await?;
        let range = entry.map_or(0, |(_, entry)| entry.position.into())..summary.size_bytes;
        let mut cursor = Cursor::open(&self.storage, &segment.data, range).await?;
        let (mut next_offset, mut batches_beyond) = (summary.base_offset, 0);
        // An offset that is too high shows only in the batch after it.
        while next_offset < summary.next_offset && batches_beyond < 2 && is_current() {
            let header = cursor.verified_header().await?;
            // The CRC covers neither the offset nor the epoch.
            let is_in_place = |header: &BatchHeader| {
                let is_last = cursor.position + header.size_bytes() as u64 == summary.size_bytes;
                (next_offset..summary.next_offset).contains(&header.base_offset)
                    && is_last == (header.next_offset() >= summary.next_offset)
                    && (header.base_offset < self.start_offset()
                        || self.epoch_at(header.base_offset) == Some(header.leader_epoch))
            };
            let Some(header) = header.filter(is_in_place) else {
                let position = cursor.position;
                let problem =
                    format!("the batch at byte {position}, near offset {next_offset}, is bad");
                return Err(DiskError::damaged(segment.data.path(), problem));
            };
            cursor.skip(&header);
            next_offset = header.next_offset();
            batches_beyond += u8::from(header.base_offset >= offsets.end);
            pace.charge(header.size_bytes(), self.host());
            while !pace.rest(self.host()).await && is_current() {}
        }
        Ok(())
    }

    /// The header of the bad batch at which a scan has stopped, if all but its records look right:
    /// the next batch, or the segment that begins at `next_file`, goes on from it.
    pub(super) async fn lone_bad_batch(
        &self,
        len_bytes: u64,
        next_file: Option<Offset>,
        scan: Scan<'_>,
    ) -> Result<Option<BatchHeader>, DiskError> {
        let segment = self.active();
        let unread = segment.size_bytes()..len_bytes;
        let mut cursor = Cursor::open(&self.storage, &segment.data, unread).await?;
        let Some(header) = cursor.unverified_header().await?.filter(|header| {
            scan.may_follow(header, self.end_offset())
                && header.last_offset_delta >= 0
                && !header.is_control()
        }) else {
            return Ok(None);
        };
        cursor.skip(&header);
        let epochs = self.last_epoch()..=header.leader_epoch;
        let is_continued = match cursor.verified_header().await? {
            Some(next) => {
                next.base_offset == header.next_offset() && next.leader_epoch >= header.leader_epoch
            }
            None => {
                cursor.position == len_bytes
                    && next_file == Some(header.next_offset())
                    && epochs.start() == epochs.end()
            }
        };
        Ok((is_continued && !epochs.is_empty()).then_some(header))
    }

    /// Fails unless what lies past the last good batch may be cut off.
    pub(super) async fn check_leftovers(
        &self,
        leftovers: &Leftovers,
        scan: Scan<'_>,
    ) -> Result<(), DiskError> {
        let (segment, end_offset) = (self.active(), self.end_offset());
        let position = segment.size_bytes();
        let damage = |what| {
            let problem = format!("the batch at byte {position}, offset {end_offset}, {what}");
            DiskError::damaged(segment.data.path(), problem)
        };
        if leftovers.later_bytes() > 0 {
            return Err(damage("is bad or missing, and later segments follow"));
        } else if leftovers.torn_bytes < BatchHeader::BYTES as u64 {
            return Ok(());
        }
        let torn = position..position + leftovers.torn_bytes;
        let mut cursor = Cursor::open(&self.storage, &segment.data, torn).await?;
        let is_whole = cursor.unverified_header().await?.is_some() || cursor.is_one_batch().await?;
        let first = BatchHeader::parse(&cursor.read(BatchHeader::BYTES).await?);
        // The records of a batch that was cut short may hold anything, even batches.
        let is_later = |next: &BatchHeader| match &first {
            Some(first) if !is_whole && !scan.is_sparse && first.base_offset == end_offset => {
                next.base_offset == first.next_offset()
            }
            _ => next.base_offset > end_offset,
        };
        if cursor.finds_batch(is_later).await? {
            return Err(damage("is bad, and good ones follow"));
        }
        match (is_whole, scan.on_bad_batch) {
            (true, OnBadBatch::Refuse) => return Err(damage("is bad")),
            (true, _) => tracing::error!("{}; it is the last, and is lost", damage("is bad")),
            (false, _) => {}
        }
        Ok(())
    }
}
