//! Makes a batch out of keys and values, as a producer does.

use bytes::Bytes;

use super::compression::Compressor;
use super::header::{CONTROL, MAGIC, TRANSACTIONAL};
use super::{Batch, BatchHeader, Compression, NO_TIMESTAMP, Rules, varint};
use crate::ids::{LeaderEpoch, Offset, ProducerEpoch, ProducerId};

/// A batch under construction, with base offset 0. The default is uncompressed.
pub struct BatchBuilder {
    header: BatchHeader,
    compression: Compression,
    records: Vec<u8>,
    /// The record being pushed, which its length must precede.
    body: Vec<u8>,
}

impl BatchBuilder {
    pub fn new(compression: Compression) -> Self {
        let header = BatchHeader {
            base_offset: Offset(0),
            length: 0,
            leader_epoch: LeaderEpoch::NONE,
            magic: MAGIC,
            crc: 0,
            attributes: 0,
            last_offset_delta: -1,
            base_timestamp_ms: NO_TIMESTAMP,
            max_timestamp_ms: NO_TIMESTAMP,
            producer_id: ProducerId::NONE,
            producer_epoch: ProducerEpoch::NONE,
            base_sequence: -1,
            record_count: 0,
        };
        Self { header, compression, records: Vec::new(), body: Vec::new() }
    }

    /// Makes the batch an idempotent producer's.
    pub fn producer(mut self, id: ProducerId, epoch: ProducerEpoch, base_sequence: i32) -> Self {
        self.header.producer_id = id;
        self.header.producer_epoch = epoch;
        self.header.base_sequence = base_sequence;
        self
    }

    /// Makes the batch part of its producer's transaction.
    pub fn transactional(mut self) -> Self {
        self.header.attributes |= TRANSACTIONAL;
        self
    }

    pub(super) fn control(mut self) -> Self {
        self.header.attributes |= CONTROL;
        self
    }

    pub fn push(&mut self, timestamp_ms: i64, key: Option<&[u8]>, value: Option<&[u8]>) {
        let Self { header, records, body, .. } = self;
        if header.record_count == 0 {
            header.base_timestamp_ms = timestamp_ms;
        }
        header.max_timestamp_ms = header.max_timestamp_ms.max(timestamp_ms);
        header.last_offset_delta = header.record_count;
        header.record_count += 1;

        let (attributes, header_count) = (0, 0);
        body.clear();
        body.push(attributes);
        varint::put(body, timestamp_ms.wrapping_sub(header.base_timestamp_ms));
        varint::put(body, header.last_offset_delta.into());
        put_nullable(body, key);
        put_nullable(body, value);
        varint::put(body, header_count);
        put_nullable(records, Some(body));
    }

    /// # Panics
    /// If the batch comes to 2 GiB, which the format cannot express.
    pub fn finish(self) -> Batch {
        let mut batch = Batch { header: self.header, records: Bytes::new() };
        let mut compressor = Compressor::new(self.compression, &Rules::default());
        compressor.write(&self.records);
        compressor.finish_into(&mut batch);
        batch.header.crc = batch.checksum();
        batch
    }
}

impl Default for BatchBuilder {
    fn default() -> Self {
        Self::new(Compression::None)
    }
}

fn put_nullable(out: &mut Vec<u8>, bytes: Option<&[u8]>) {
    varint::put(out, bytes.map_or(-1, |bytes| bytes.len() as i64));
    out.extend_from_slice(bytes.unwrap_or_default());
}
