//! A whole batch: its header, and its records still encoded.

use bytes::{Buf, Bytes};

use super::compression::Decompressor;
use super::{BatchHeader, Checksum, Record, Rejection};

/// A batch whose header can be patched without touching, or copying, its records.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Batch {
    pub header: BatchHeader,
    /// The bytes after the header.
    pub records: Bytes,
}

impl Batch {
    /// The first batch in `bytes`, if all of it is there. Only the framing is checked.
    #[inline]
    pub fn parse(bytes: Bytes) -> Option<Self> {
        let header = BatchHeader::parse(&bytes).filter(|h| h.size_bytes() <= bytes.len())?;
        Some(Self::from_front(header, bytes))
    }

    pub fn crc_is_valid(&self) -> bool {
        self.checksum() == self.header.crc
    }

    /// Copies the header and the records into one buffer.
    pub fn to_bytes(&self) -> Bytes {
        [&self.header.to_bytes()[..], &self.records].concat().into()
    }

    /// What compaction leaves of a batch whose header must stay.
    pub fn emptied(&self) -> Self {
        let mut batch = Self { header: self.header.emptied(), records: Bytes::new() };
        batch.header.crc = batch.checksum();
        batch
    }

    /// Decompresses and decodes every record at once, so it is not for the data path.
    pub fn to_records(&self) -> Result<Vec<Record>, Rejection> {
        if self.header.record_count == 0 {
            return Ok(Vec::new());
        }
        let mut decompressor = Decompressor::new(self)?;
        let mut encoded = Vec::new();
        while let Some(piece) = decompressor.next_piece(usize::MAX)? {
            encoded.extend_from_slice(piece);
        }
        Ok(Record::decode_all(&self.header, &encoded.into())?)
    }

    /// Cuts out the batch that opens `bytes`, whose header is already parsed.
    #[inline]
    pub(super) fn from_front(header: BatchHeader, mut bytes: Bytes) -> Self {
        bytes.truncate(header.size_bytes());
        bytes.advance(BatchHeader::BYTES);
        Self { header, records: bytes }
    }

    pub(super) fn checksum(&self) -> u32 {
        let mut checksum = Checksum::new(&self.header);
        checksum.update(&self.records);
        checksum.finish()
    }
}
