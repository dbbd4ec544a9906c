//! One segment: its batches in a `.log` file, and the indexes over them.

use std::cell::{Cell, RefCell};
use std::path::{Path, PathBuf};

use protocol::Offset;
use protocol::records::BatchHeader;

use super::aborted::{AbortedIndex, Page};
use super::cursor::Cursor;
use super::index::{Index, OffsetEntry, TimeEntry};
use super::staged::DataFile;
use super::{Aborted, Storage};
use crate::host::{Host, Open, Urgency};
use crate::stored::DiskError;

protocol::message! {
    /// All that is known of a segment without reading it.
    pub(super) struct Summary {
        pub(super) base_offset: Offset,
        pub(super) next_offset: Offset,
        pub(super) size_bytes: u64,
        /// When the first and the last batch were written, for batches that have no timestamp.
        pub(super) created_ms: i64,
        pub(super) modified_ms: i64,
        pub(super) first_timestamp_ms: i64 = -1,
        pub(super) max_timestamp_ms: i64 = -1,
        /// The last offset of the first batch with the greatest timestamp.
        pub(super) offset_of_max: Offset,
        /// What the last entry of each index says.
        pub(super) indexed_position: u64,
        pub(super) indexed_timestamp_ms: i64 = -1,
    }
}

impl Summary {
    pub(super) fn empty(base_offset: Offset, now_ms: i64) -> Self {
        let (created_ms, modified_ms) = (now_ms, now_ms);
        Self { base_offset, next_offset: base_offset, created_ms, modified_ms, ..Self::default() }
    }

    /// Counts in the batch that follows the last one.
    pub(super) fn extend(&mut self, header: &BatchHeader, now_ms: i64) {
        if self.size_bytes == 0 {
            self.first_timestamp_ms = header.max_timestamp_ms;
            self.created_ms = now_ms;
        }
        if header.max_timestamp_ms > self.max_timestamp_ms {
            self.max_timestamp_ms = header.max_timestamp_ms;
            self.offset_of_max = header.last_offset();
        }
        self.size_bytes += header.size_bytes() as u64;
        self.next_offset = header.next_offset();
        self.modified_ms = now_ms;
    }

    /// The time by which the segment ages.
    pub(super) fn newest_ms(&self) -> i64 {
        if self.max_timestamp_ms < 0 { self.modified_ms } else { self.max_timestamp_ms }
    }

    /// An offset of this segment as its indexes hold it.
    pub(super) fn delta(&self, offset: Offset) -> u32 {
        (offset - self.base_offset).clamp(0, u32::MAX.into()) as u32
    }
}

pub(super) struct Segment<H: Host> {
    pub(super) summary: RefCell<Summary>,
    pub(super) data: DataFile<H>,
    pub(super) offsets: Index<H, OffsetEntry>,
    pub(super) times: Index<H, TimeEntry>,
    pub(super) aborted: AbortedIndex<H>,
    pub(super) synced_bytes: Cell<u64>,
    /// Whether the directory has been synced since the file was made.
    pub(super) named: Cell<bool>,
}

protocol::message! {
    /// A segment as far as it is synced, with its indexes.
    pub(super) struct SyncedSegment {
        pub(super) summary: Summary,
        pub(super) offset_entries: u32,
        pub(super) time_entries: u32,
        pub(super) aborted: Vec<Page>,
    }
}

impl SyncedSegment {
    pub(super) fn empty(base_offset: Offset, now_ms: i64) -> Self {
        Self { summary: Summary::empty(base_offset, now_ms), ..Self::default() }
    }
}

pub(super) fn file_path(directory: &Path, base_offset: Offset, extension: &str) -> PathBuf {
    directory.join(format!("{:020}.{extension}", base_offset.0))
}

/// The base offset and the extension in the name of a segment's file.
pub(super) fn parse_name(name: &str) -> Option<(Offset, &str)> {
    let (digits, extension) = name.split_once('.')?;
    let is_base = digits.len() == 20 && digits.bytes().all(|byte| byte.is_ascii_digit());
    Some((Offset(digits.parse().ok().filter(|_| is_base)?), extension))
}

impl<H: Host> Segment<H> {
    /// Takes up the files of a segment without touching them.
    pub(super) fn new(directory: &Path, synced: SyncedSegment) -> Self {
        Self::with_suffix(directory, "", synced)
    }

    pub(super) fn with_suffix(directory: &Path, suffix: &str, synced: SyncedSegment) -> Self {
        let SyncedSegment { summary, offset_entries, time_entries, aborted } = synced;
        let path =
            |extension| file_path(directory, summary.base_offset, &format!("{extension}{suffix}"));
        Self {
            data: DataFile::new(path("log")),
            offsets: Index::new(path("index"), offset_entries as usize),
            times: Index::new(path("timeindex"), time_entries as usize),
            aborted: AbortedIndex::new(path("txnindex"), aborted),
            synced_bytes: Cell::new(summary.size_bytes),
            named: Cell::new(summary.size_bytes > 0),
            summary: RefCell::new(summary),
        }
    }

    pub(super) fn empty(directory: &Path, base_offset: Offset, now_ms: i64) -> Self {
        Self::new(directory, SyncedSegment::empty(base_offset, now_ms))
    }

    pub(super) async fn create(
        storage: &Storage<H>,
        directory: &Path,
        base_offset: Offset,
    ) -> Result<Self, DiskError> {
        let segment = Self::empty(directory, base_offset, storage.host.wall_ms());
        segment.data.get(storage, Open::Empty).await?;
        Ok(segment)
    }

    pub(super) fn base_offset(&self) -> Offset {
        self.summary.borrow().base_offset
    }

    pub(super) fn next_offset(&self) -> Offset {
        self.summary.borrow().next_offset
    }

    pub(super) fn size_bytes(&self) -> u64 {
        self.summary.borrow().size_bytes
    }

    /// What a checkpoint may say of this segment once it has synced what is there now.
    pub(super) fn describe(&self) -> SyncedSegment {
        SyncedSegment {
            summary: self.summary.borrow().clone(),
            offset_entries: self.offsets.len() as u32,
            time_entries: self.times.len() as u32,
            aborted: self.aborted.pages.borrow().clone(),
        }
    }

    /// Counts in a batch that has been written, and indexes it when Kafka would.
    pub(super) fn extend(
        &self,
        header: &BatchHeader,
        aborted: Option<Aborted>,
        index_interval_bytes: u64,
        now_ms: i64,
    ) {
        if let Some(aborted) = aborted {
            self.aborted.push(aborted);
        }
        let mut summary = self.summary.borrow_mut();
        let position = summary.size_bytes;
        summary.extend(header, now_ms);
        if position - summary.indexed_position > index_interval_bytes {
            summary.indexed_position = position;
            let offset_delta = summary.delta(header.last_offset());
            self.offsets.push(OffsetEntry { offset_delta, position: position as u32 });
            drop(summary);
            self.index_timestamp();
        }
    }

    /// Puts the greatest timestamp in the time index. Kafka's tools expect it last in a full segment.
    pub(super) fn index_timestamp(&self) {
        let mut summary = self.summary.borrow_mut();
        if summary.max_timestamp_ms > summary.indexed_timestamp_ms {
            summary.indexed_timestamp_ms = summary.max_timestamp_ms;
            let offset_delta = summary.delta(summary.offset_of_max);
            self.times.push(TimeEntry { timestamp_ms: summary.max_timestamp_ms, offset_delta });
        }
    }

    /// Keeps the indexes' memory bounded.
    pub(super) async fn write_full_index_pages(
        &self,
        storage: &Storage<H>,
    ) -> Result<(), DiskError> {
        if self.offsets.has_full_page() {
            Box::pin(self.offsets.write(storage)).await?;
        }
        if self.times.has_full_page() {
            Box::pin(self.times.write(storage)).await?;
        }
        if self.aborted.entries.has_full_page() {
            Box::pin(self.aborted.entries.write(storage)).await?;
        }
        Ok(())
    }

    pub(super) async fn sync_indexes(
        &self,
        storage: &Storage<H>,
        urgency: Urgency,
    ) -> Result<(), DiskError> {
        self.offsets.sync(storage, urgency).await?;
        self.times.sync(storage, urgency).await?;
        self.aborted.sync(storage, urgency).await
    }

    /// A cursor on the batch that holds `offset`, or on the next one, or else at the end.
    pub(super) async fn seek<'a>(
        &'a self,
        storage: &'a Storage<H>,
        offset: Offset,
    ) -> Result<Cursor<'a, H>, DiskError> {
        let delta = self.summary.borrow().delta(offset);
        let entry = self.offsets.search(storage, |entry| entry.offset_delta <= delta).await?;
        let position = entry.map_or(0, |(_, entry)| entry.position.into());
        let mut cursor = Cursor::open(storage, &self.data, position..self.size_bytes()).await?;
        while let Some(header) = cursor.header().await?
            && header.last_offset() < offset
        {
            cursor.skip(&header);
        }
        Ok(cursor)
    }

    pub(super) async fn remove(&self, host: &H) -> Result<(), DiskError> {
        // The indexes go first, so that a crash leaves none without a segment.
        self.offsets.file.remove(host).await?;
        self.times.file.remove(host).await?;
        self.aborted.entries.file.remove(host).await?;
        self.data.remove(host).await
    }
}
