//! Record batches to produce, sound or not.

use bytes::Bytes;
use protocol::records::{Batch, BatchBuilder, BatchHeader, Checksum, Compression};
use protocol::{ProducerEpoch, ProducerId};

/// When records were made, unless their scenario says otherwise.
pub const THEN_MS: i64 = 1_700_000_000_000;

/// `count` records, a millisecond apart.
pub fn batch(compression: Compression, count: i64) -> Batch {
    timed(compression, &Vec::from_iter(0..count))
}

pub fn plain(count: i64) -> Batch {
    batch(Compression::None, count)
}

/// One record for each of these times after [`THEN_MS`].
pub fn timed(compression: Compression, times_ms: &[i64]) -> Batch {
    let mut builder = BatchBuilder::new(compression);
    times_ms.iter().for_each(|ms| builder.push(THEN_MS + ms, Some(b"key"), Some(b"value")));
    builder.finish()
}

/// One record, with a value of this size.
pub fn sized(compression: Compression, value_bytes: usize) -> Batch {
    let mut builder = BatchBuilder::new(compression);
    builder.push(THEN_MS, Some(b"key"), Some(&vec![b'v'; value_bytes]));
    builder.finish()
}

pub fn idempotent(id: i64, epoch: i16, sequence: i32, count: i64) -> Batch {
    edited(plain(count), |batch| {
        batch.header.producer_id = ProducerId(id);
        batch.header.producer_epoch = ProducerEpoch(epoch);
        batch.header.base_sequence = sequence;
    })
}

/// `batch` after `edit`, with a length and a CRC that are right again.
pub fn edited(mut batch: Batch, edit: impl FnOnce(&mut Batch)) -> Batch {
    edit(&mut batch);
    batch.header.length = (BatchHeader::BYTES - 12 + batch.records.len()) as i32;
    let mut checksum = Checksum::new(&batch.header);
    checksum.update(&batch.records);
    batch.header.crc = checksum.finish();
    batch
}

/// A batch that announces `count` records, and holds `encoded` whatever that is.
pub fn holding(compression: Compression, count: i32, encoded: &[u8]) -> Batch {
    edited(plain(1), |batch| {
        batch.header.attributes = compression as i16;
        batch.header.record_count = count;
        batch.header.last_offset_delta = count - 1;
        batch.records = Bytes::copy_from_slice(encoded);
    })
}

/// Up to 60 bytes as a bare snappy block, which is how librdkafka sends that codec.
pub fn raw_snappy(bytes: &[u8]) -> Vec<u8> {
    [&[bytes.len() as u8, (bytes.len() as u8 - 1) << 2], bytes].concat()
}
