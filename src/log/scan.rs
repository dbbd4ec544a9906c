//! Reading the batches that no checkpoint vouches for, to find where a log ends.

use std::collections::{BTreeMap, VecDeque};
use std::rc::Rc;

use protocol::records::{BatchHeader, Marker};
use protocol::{LeaderEpoch, Offset};

use super::cursor::Cursor;
use super::segment::Segment;
use super::{Aborted, Log, OnBadBatch, Replay, Storage};
use crate::config::TopicConfig;
use crate::host::{Host, Slice};
use crate::stored::DiskError;

/// The lengths of one segment's files.
#[derive(Clone, Copy, Default)]
pub(super) struct Lengths {
    pub(super) data: Option<u64>,
    pub(super) offsets: u64,
    pub(super) times: u64,
    pub(super) aborted: u64,
}

/// What lies past the last good batch.
pub(super) struct Leftovers {
    /// In its own segment.
    pub(super) torn_bytes: u64,
    pub(super) later_files: VecDeque<(Offset, Lengths)>,
}

impl Leftovers {
    /// All that follows what `segment` counts as its own, in `files` that start with it.
    pub(super) fn past<H: Host>(
        segment: &Segment<H>,
        mut files: BTreeMap<Offset, Lengths>,
    ) -> Self {
        let len_bytes = files.pop_first().and_then(|(_, lengths)| lengths.data).unwrap_or(0);
        Self {
            torn_bytes: len_bytes - segment.size_bytes(),
            later_files: files.into_iter().collect(),
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.torn_bytes == 0 && self.later_files.is_empty()
    }

    pub(super) fn later_bytes(&self) -> u64 {
        self.later_files.iter().filter_map(|(_, lengths)| lengths.data).sum()
    }
}

impl<H: Host> Log<H> {
    /// Extends the log over the good batches in `files`, which start with the active segment.
    pub(super) async fn scan(
        &self,
        files: BTreeMap<Offset, Lengths>,
        scan: Scan<'_>,
        derived: &mut impl Replay,
    ) -> Result<Leftovers, DiskError> {
        let (host, mut files) = (self.host(), VecDeque::from_iter(files));
        let mut torn_bytes = 0;
        while let Some(&(base_offset, lengths)) = files.front() {
            if base_offset != self.active().base_offset() {
                if torn_bytes > 0 || base_offset != self.end_offset() || lengths.data.is_none() {
                    break;
                }
                self.active().index_timestamp();
                let segment = Segment::empty(&self.path, base_offset, host.wall_ms());
                trim_indexes(&self.storage, &segment, lengths).await?;
                self.state.borrow_mut().segments.push_back(Rc::new(segment));
            }
            files.pop_front();
            let (segment, len_bytes) = (self.active(), lengths.data.unwrap_or(0));
            let mut replay = |header: &BatchHeader, marker| {
                let aborted = derived.replay(header, marker);
                self.state.borrow_mut().note(header, aborted);
                aborted
            };
            loop {
                let epoch = Some(self.last_epoch());
                scan.extend(&self.storage, &segment, len_bytes, epoch, &mut replay).await?;
                if scan.on_bad_batch != OnBadBatch::Salvage || segment.size_bytes() == len_bytes {
                    break;
                }
                let next_file = files.front().map(|&(base_offset, _)| base_offset);
                let Some(bad) = self.lone_bad_batch(len_bytes, next_file, scan).await? else {
                    break;
                };
                tracing::error!(
                    "{:?} is damaged: the batch at offset {} is bad. No other replica is known to \
                     be whole, so it is kept, and those after it are served",
                    segment.data.path(),
                    bad.base_offset
                );
                let interval_bytes = scan.config.index_interval_bytes;
                segment.extend(&bad, replay(&bad, None), interval_bytes, host.wall_ms());
            }
            torn_bytes = len_bytes - segment.size_bytes();
        }

        Ok(Leftovers { torn_bytes, later_files: files })
    }
}

/// Cuts off index entries that no checkpoint vouches for.
pub(super) async fn trim_indexes<H: Host>(
    storage: &Storage<H>,
    segment: &Segment<H>,
    lengths: Lengths,
) -> Result<(), DiskError> {
    if lengths.offsets > segment.offsets.len_bytes() {
        segment.offsets.trim(storage).await?;
    }
    if lengths.times > segment.times.len_bytes() {
        segment.times.trim(storage).await?;
    }
    if lengths.aborted > segment.aborted.entries.len_bytes() {
        segment.aborted.trim(storage).await?;
    }
    Ok(())
}

/// How the batches of one log are read back.
#[derive(Clone, Copy)]
pub(super) struct Scan<'a> {
    pub(super) config: &'a TopicConfig,
    pub(super) is_sparse: bool,
    pub(super) on_bad_batch: OnBadBatch,
}

impl Scan<'_> {
    /// Extends a segment over each whole batch before `len_bytes` that continues it. `replay`
    /// returns the transaction that a batch aborts. Epochs must not fall from `epoch`, if it is given.
    pub(super) async fn extend<H: Host>(
        self,
        storage: &Storage<H>,
        segment: &Segment<H>,
        len_bytes: u64,
        mut epoch: Option<LeaderEpoch>,
        mut replay: impl FnMut(&BatchHeader, Option<Marker>) -> Option<Aborted>,
    ) -> Result<(), DiskError> {
        let unread = segment.size_bytes()..len_bytes;
        if unread.is_empty() {
            return Ok(());
        }
        let (now_ms, mut slice) = (storage.host.wall_ms(), Slice::default());
        let mut cursor = Cursor::open(storage, &segment.data, unread).await?;
        // The CRC covers neither the offset nor the epoch.
        while let Some(header) = cursor.verified_header().await?
            && self.may_follow(&header, segment.next_offset())
            && Some(header.leader_epoch) >= epoch
        {
            epoch = epoch.and(Some(header.leader_epoch));
            let aborted = replay(&header, cursor.marker(&header).await?);
            segment.extend(&header, aborted, self.config.index_interval_bytes, now_ms);
            segment.write_full_index_pages(storage).await?;
            cursor.skip(&header);
            slice.pace(&storage.host).await;
        }
        Ok(())
    }

    pub(super) fn may_follow(self, header: &BatchHeader, end_offset: Offset) -> bool {
        header.base_offset == end_offset
            || self.is_sparse && (end_offset..header.next_offset()).contains(&header.base_offset)
    }
}
