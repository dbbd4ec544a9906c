//! A cleaned segment while it is being written, beside the ones that it is to replace.

use std::rc::Rc;

use bytes::Bytes;
use protocol::records::{Batch, BatchHeader};

use super::URGENCY;
use crate::config::TopicConfig;
use crate::host::{Host, Open};
use crate::log::segment::{Segment, SyncedSegment};
use crate::log::{Aborted, Log};
use crate::stored::{DiskError, During};

/// What follows the names of its files.
pub(super) const SUFFIX: &str = ".cleaned";

const WRITE_BYTES: usize = 128 * 1024;
/// Small and often, so that no burst of writeback holds up the appends.
const SYNC_BYTES: u64 = 8 << 20;

pub(super) struct Draft<'a, H: Host> {
    log: &'a Log<H>,
    index_interval_bytes: u64,
    /// It counts only whole batches.
    pub(super) segment: Segment<H>,
    /// When the run's first and last batches were written.
    times_ms: (i64, i64),
    written_bytes: u64,
    /// What follows the written bytes. It never begins inside a header.
    buffer: Vec<u8>,
}

impl<'a, H: Host> Draft<'a, H> {
    /// Touches no file. `run` is not empty.
    pub(super) fn new(log: &'a Log<H>, run: &[Rc<Segment<H>>], config: &TopicConfig) -> Self {
        let (first, last) = (run[0].summary.borrow(), run[run.len() - 1].summary.borrow());
        let empty = SyncedSegment::empty(first.base_offset, first.created_ms);
        Self {
            log,
            index_interval_bytes: config.index_interval_bytes,
            segment: Segment::with_suffix(&log.path, SUFFIX, empty),
            times_ms: (first.created_ms, last.modified_ms),
            written_bytes: 0,
            buffer: Vec::new(),
        }
    }

    pub(super) async fn create(&self) -> Result<(), DiskError> {
        // A draft that failed may have been left.
        self.remove().await?;
        self.segment.data.get(&self.log.storage, Open::Empty).await.map(drop)
    }

    pub(super) async fn remove(&self) -> Result<(), DiskError> {
        self.segment.remove(self.log.host()).await
    }

    /// `aborted` is the transaction that the batch aborts.
    pub(super) async fn add(
        &mut self,
        batch: &Batch,
        aborted: Option<Aborted>,
    ) -> Result<(), DiskError> {
        self.write(&batch.header.to_bytes()).await?;
        self.write(&batch.records).await?;
        self.count(&batch.header, aborted).await
    }

    /// Leaves room for a header that is known only once the records have been written.
    pub(super) async fn begin_batch(&mut self) -> Result<(), DiskError> {
        self.write(&[0; BatchHeader::BYTES]).await
    }

    pub(super) async fn write(&mut self, bytes: &[u8]) -> Result<(), DiskError> {
        for part in bytes.chunks(WRITE_BYTES) {
            self.buffer.extend_from_slice(part);
            if self.buffer.len() >= WRITE_BYTES {
                self.flush(SYNC_BYTES).await?;
            }
        }
        Ok(())
    }

    pub(super) async fn end_batch(
        &mut self,
        header: &BatchHeader,
        aborted: Option<Aborted>,
    ) -> Result<(), DiskError> {
        let (position, bytes) = (self.segment.size_bytes(), header.to_bytes());
        match position.checked_sub(self.written_bytes) {
            Some(start) => self.buffer[start as usize..][..bytes.len()].copy_from_slice(&bytes),
            None => _ = self.write_at(position, Bytes::copy_from_slice(&bytes)).await?,
        }
        self.count(header, aborted).await
    }

    /// Puts the contents of all its files on the disk.
    pub(super) async fn finish(&mut self) -> Result<(), DiskError> {
        self.flush(0).await?;
        self.segment.index_timestamp();
        self.segment.sync_indexes(&self.log.storage, URGENCY).await?;
        let mut summary = self.segment.summary.borrow_mut();
        (summary.created_ms, summary.modified_ms) = self.times_ms;
        Ok(())
    }

    async fn count(&self, header: &BatchHeader, aborted: Option<Aborted>) -> Result<(), DiskError> {
        // Delete horizons and another pass of a codec can make batches larger.
        if self.segment.size_bytes() > u32::MAX.into() {
            return Err(DiskError::damaged(self.segment.data.path(), "it has outgrown its index"));
        }
        self.segment.extend(header, aborted, self.index_interval_bytes, self.times_ms.1);
        self.segment.write_full_index_pages(&self.log.storage).await
    }

    /// Writes the buffer, and syncs the file if this much of it is unsynced.
    async fn flush(&mut self, unsynced_bytes_min: u64) -> Result<(), DiskError> {
        let bytes = Bytes::from(std::mem::take(&mut self.buffer));
        let position = self.written_bytes;
        self.written_bytes += bytes.len() as u64;
        let file = self.write_at(position, bytes).await?;
        if self.written_bytes - self.segment.synced_bytes.get() >= unsynced_bytes_min {
            self.log.host().sync(&file, URGENCY).await.during("sync", self.segment.data.path())?;
            self.segment.synced_bytes.set(self.written_bytes);
        }
        Ok(())
    }

    async fn write_at(&self, position: u64, bytes: Bytes) -> Result<H::File, DiskError> {
        let data = &self.segment.data;
        let file = data.get(&self.log.storage, Open::Existing).await?;
        if !bytes.is_empty() {
            self.log
                .host()
                .write_at(&file, position, vec![bytes])
                .await
                .during("write", data.path())?;
        }
        Ok(file)
    }
}
