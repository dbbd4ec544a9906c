//! Record batches, through the crate's public interface. The expected error codes are Kafka 4.4's.

mod admission;
mod bounds;
mod codecs;
mod compaction;
mod properties;

use bytes::Bytes;
use protocol::ErrorCode;
use protocol::records::{
    Admission, Batch, BatchBuilder, BatchHeader, Checksum, Compression, Progress, Rejection, Rules,
};

const NOW_MS: i64 = 1_700_000_000_000;
const PRODUCE_VERSION: i16 = 13;

/// Runs an admission to its end, and counts the steps.
fn admit_counting(bytes: Bytes, rules: &Rules) -> (Result<Batch, Rejection>, usize) {
    let mut progress = Admission::begin(bytes, rules, PRODUCE_VERSION, NOW_MS);
    let mut steps = 0;
    loop {
        match progress {
            Ok(Progress::More(admission)) => progress = admission.step(),
            Ok(Progress::Done(batch)) => return (Ok(batch), steps),
            Err(rejection) => return (Err(rejection), steps),
        }
        steps += 1;
    }
}

fn admit(batch: &Batch, rules: &Rules) -> Result<Batch, Rejection> {
    admit_counting(batch.to_bytes(), rules).0
}

/// The code that a producer would get.
fn answer(batch: &Batch, rules: &Rules) -> ErrorCode {
    admit(batch, rules).map_or_else(|rejection| rejection.code, |_| ErrorCode::NONE)
}

fn batch_of(compression: Compression, count: usize, value: &[u8]) -> Batch {
    let mut builder = BatchBuilder::new(compression);
    for _ in 0..count {
        builder.push(NOW_MS, Some(b"k"), Some(value));
    }
    builder.finish()
}

/// `batch` after `edit`, with a length and a CRC that are right again.
fn edited(batch: &Batch, edit: impl FnOnce(&mut Batch)) -> Batch {
    let mut batch = batch.clone();
    edit(&mut batch);
    batch.header.length = (BatchHeader::BYTES - 12 + batch.records.len()) as i32;
    let mut checksum = Checksum::new(&batch.header);
    batch.records.chunks(1000).for_each(|piece| checksum.update(piece));
    batch.header.crc = checksum.finish();
    batch
}

/// A batch that announces `count` records, and holds `encoded` whatever that is.
fn holding(compression: Compression, count: i32, encoded: &[u8]) -> Batch {
    edited(&batch_of(compression, 1, b""), |batch| {
        batch.header.record_count = count;
        batch.header.last_offset_delta = count - 1;
        batch.records = Bytes::copy_from_slice(encoded);
    })
}
