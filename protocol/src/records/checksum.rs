//! CRC-32C, over any bytes or over a batch.

use crc_fast::{CrcAlgorithm, Digest};

use super::BatchHeader;
use super::header::CHECKSUMMED_FROM;

/// The CRC that belongs in a batch's header, taken over its records piece by piece.
#[derive(Clone)]
pub struct Checksum(Digest);

impl Checksum {
    pub fn new(header: &BatchHeader) -> Self {
        let mut digest = Digest::new(CrcAlgorithm::Crc32Iscsi);
        digest.update(&header.to_bytes()[CHECKSUMMED_FROM..]);
        Self(digest)
    }

    /// Takes in the next of the bytes that follow the header.
    pub fn update(&mut self, records: &[u8]) {
        self.0.update(records);
    }

    pub fn finish(&self) -> u32 {
        self.0.finalize() as u32
    }
}

#[inline]
pub fn crc32c(bytes: &[u8]) -> u32 {
    crc_fast::crc32_iscsi(bytes)
}
