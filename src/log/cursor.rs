//! Walking over the batches of a segment file.

use std::ops::Range;
use std::path::Path;

use bytes::Bytes;
use protocol::records::{Batch, BatchHeader, Checksum, Marker};

use super::Storage;
use super::staged::DataFile;
use crate::host::{Host, Open, Slice};
use crate::stored::{DiskError, During};

/// Enough to reach, in one read, every header between two entries of a default index.
const SEEK_WINDOW_BYTES: usize = 4096 + 2 * BatchHeader::BYTES;
/// Small enough that the kernel copies it within a slice.
const WALK_WINDOW_BYTES: usize = 128 * 1024;
const SCAN_WINDOW_BYTES: usize = 512 * 1024;

pub(super) struct Cursor<'a, H: Host> {
    host: &'a H,
    path: &'a Path,
    pub(super) file: H::File,
    /// Where the current batch starts.
    pub(super) position: u64,
    end: u64,
    /// The bytes last read, and where they start.
    window: (u64, Bytes),
}

impl<'a, H: Host> Cursor<'a, H> {
    pub(super) async fn open(
        storage: &'a Storage<H>,
        data: &'a DataFile<H>,
        range: Range<u64>,
    ) -> Result<Self, DiskError> {
        data.write_staged(storage).await?;
        let file = data.get(storage, Open::Existing).await?;
        let (host, path) = (&storage.host, data.path());
        Ok(Self {
            host,
            path,
            file,
            position: range.start,
            end: range.end,
            window: (0, Bytes::new()),
        })
    }

    /// The current batch's header, or None at the end.
    pub(super) async fn header(&mut self) -> Result<Option<BatchHeader>, DiskError> {
        self.expect_header(SEEK_WINDOW_BYTES).await
    }

    /// The same, for a walk over much of the file.
    pub(super) async fn header_in_scan(&mut self) -> Result<Option<BatchHeader>, DiskError> {
        self.expect_header(WALK_WINDOW_BYTES).await
    }

    async fn expect_header(
        &mut self,
        window_bytes: usize,
    ) -> Result<Option<BatchHeader>, DiskError> {
        if self.position == self.end {
            return Ok(None);
        }
        match self.parse(window_bytes).await? {
            None => {
                Err(DiskError::damaged(self.path, format!("no batch at byte {}", self.position)))
            }
            header => Ok(header),
        }
    }

    /// The current batch's header, if the batch is whole and its CRC is right.
    pub(super) async fn verified_header(&mut self) -> Result<Option<BatchHeader>, DiskError> {
        let Some(header) = self.parse(SCAN_WINDOW_BYTES).await? else { return Ok(None) };
        Ok(self.matches_crc(&header).await?.then_some(header))
    }

    /// The current batch's header, if the batch is whole.
    pub(super) async fn unverified_header(&mut self) -> Result<Option<BatchHeader>, DiskError> {
        self.parse(SCAN_WINDOW_BYTES).await
    }

    /// Whether all that is left is one batch, whatever its length and its format's number say.
    pub(super) async fn is_one_batch(&mut self) -> Result<bool, DiskError> {
        const LENGTH: Range<usize> = 8..12;
        const MAGIC_AT: usize = 16;
        let length = (self.end - self.position).saturating_sub(LENGTH.end as u64);
        let mut front = self.read(BatchHeader::BYTES).await?.to_vec();
        front[LENGTH].copy_from_slice(&i32::try_from(length).unwrap_or(0).to_be_bytes());
        front[MAGIC_AT] = 2;
        match BatchHeader::parse(&front) {
            Some(header) => self.matches_crc(&header).await,
            None => Ok(false),
        }
    }

    /// Tries every byte after the current one for the start of a good batch that `is_wanted`.
    pub(super) async fn finds_batch(
        &mut self,
        is_wanted: impl Fn(&BatchHeader) -> bool,
    ) -> Result<bool, DiskError> {
        /// Records could be made to look like any number of long batches.
        const CANDIDATES_MAX: usize = 64;
        let (host, mut candidates, mut slice) = (self.host, 0, Slice::default());
        while self.end - self.position > BatchHeader::BYTES as u64 && candidates < CANDIDATES_MAX {
            let bytes = self.peek(self.position + 1, BatchHeader::BYTES, WALK_WINDOW_BYTES).await?;
            let mut fronts = bytes.windows(BatchHeader::BYTES);
            let count = fronts.len();
            let found = fronts.position(|it| BatchHeader::parse(it).is_some_and(|h| is_wanted(&h)));
            self.position += found.map_or(count, |skipped| skipped + 1) as u64;
            if found.is_some() && self.verified_header().await?.is_some() {
                return Ok(true);
            }
            candidates += usize::from(found.is_some());
            slice.pace(host).await;
        }
        Ok(false)
    }

    async fn matches_crc(&mut self, header: &BatchHeader) -> Result<bool, DiskError> {
        let mut checksum = Checksum::new(header);
        let mut at = self.position + BatchHeader::BYTES as u64;
        let end = self.position + header.size_bytes() as u64;
        while at < end {
            let piece = self.peek(at, 1, SCAN_WINDOW_BYTES).await?;
            let piece = &piece[..piece.len().min((end - at) as usize)];
            checksum.update(piece);
            at += piece.len() as u64;
        }
        Ok(checksum.finish() == header.crc)
    }

    /// The current batch, which must match its CRC.
    pub(super) async fn batch(&mut self, header: &BatchHeader) -> Result<Batch, DiskError> {
        let batch = Batch::parse(self.read(header.size_bytes()).await?);
        batch.filter(Batch::crc_is_valid).ok_or_else(|| {
            DiskError::damaged(self.path, format!("the batch at byte {} is bad", self.position))
        })
    }

    pub(super) async fn marker(
        &mut self,
        header: &BatchHeader,
    ) -> Result<Option<Marker>, DiskError> {
        Ok(if header.is_control() { self.batch(header).await?.marker() } else { None })
    }

    /// Gets the next `len` bytes, and the header after them, in one read.
    pub(super) async fn read_ahead(&mut self, len: usize) -> Result<(), DiskError> {
        let left = self.end.saturating_sub(self.position) as usize;
        let len = len.saturating_add(BatchHeader::BYTES).min(left);
        self.peek(self.position, len, len).await.map(drop)
    }

    pub(super) fn skip(&mut self, header: &BatchHeader) {
        self.position += header.size_bytes() as u64;
    }

    /// Reads exactly `len` bytes from the current batch on.
    pub(super) async fn read(&mut self, len: usize) -> Result<Bytes, DiskError> {
        self.peek(self.position, len, len).await?;
        let start = (self.position - self.window.0) as usize;
        Ok(self.window.1.slice(start..start + len))
    }

    async fn parse(&mut self, window_bytes: usize) -> Result<Option<BatchHeader>, DiskError> {
        let left = self.end.saturating_sub(self.position);
        if left < BatchHeader::BYTES as u64 {
            return Ok(None);
        }
        let bytes = self.peek(self.position, BatchHeader::BYTES, window_bytes).await?;
        Ok(BatchHeader::parse(bytes).filter(|header| header.size_bytes() as u64 <= left))
    }

    /// At least `len_min` bytes from `at` on.
    async fn peek(
        &mut self,
        at: u64,
        len_min: usize,
        window_bytes: usize,
    ) -> Result<&[u8], DiskError> {
        let (start, bytes) = &self.window;
        if at < *start || at + len_min as u64 > start + bytes.len() as u64 {
            let len = self.end.saturating_sub(at).min(window_bytes as u64) as usize;
            let bytes = self.host.read_at(&self.file, at, len).await.during("read", self.path)?;
            if bytes.len() < len_min {
                return Err(DiskError::damaged(self.path, "it is shorter than it was"));
            }
            self.window = (at, bytes);
        }
        Ok(&self.window.1[(at - self.window.0) as usize..])
    }
}
