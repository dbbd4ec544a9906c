//! Turns one partition's bytes of a Produce request into a batch fit for the log, or refuses them.
//!
//! The checks run in Kafka's order, so that a batch with several faults gets the same error code.

use bytes::Bytes;

use super::compression::{Compressor, Decompressor};
use super::header::{CHECKSUMMED_FROM, MAGIC, MAGIC_POSITION, PREFIX_BYTES};
use super::rules::Inspection;
use super::{Batch, BatchHeader, Checksum, Compression, Rejection, Rules, crc32c};
use crate::ErrorCode;

/// An uncompressed batch within both of these bounds takes no longer than a step.
const AT_ONCE_BYTES: usize = 256 * 1024;
const AT_ONCE_RECORDS: i32 = 8 * 1024;
const CHECKSUM_STEP_BYTES: usize = 512 * 1024;
const FIRST_PRODUCE_VERSION_WITH_ZSTD: i16 = 7;

/// A batch part of the way through its checks. It holds no codec's memory until its first step.
pub struct Admission {
    batch: Batch,
    rules: Rules,
    now_ms: i64,
    stage: Stage,
}

pub enum Progress {
    /// The batch is fit for the log, once it has been given its offset and leader epoch.
    Done(Batch),
    More(Box<Admission>),
}

enum Stage {
    /// Checking the producer's CRC.
    Verify(Summing),
    Read(Box<Reading>),
    /// Computing the CRC of a batch that has changed.
    Seal(Summing),
}

impl Admission {
    /// Starts on `bytes`. An ordinary uncompressed batch is done at once, with no allocation.
    pub fn begin(
        bytes: Bytes,
        rules: &Rules,
        produce_version: i16,
        now_ms: i64,
    ) -> Result<Progress, Rejection> {
        let (header, compression) = check_envelope(&bytes, rules, produce_version)?;
        let at_once = compression == Compression::None
            && rules.compression.is_none_or(|target| target == Compression::None)
            && header.size_bytes() <= AT_ONCE_BYTES
            && header.record_count <= AT_ONCE_RECORDS;
        if !at_once {
            let stage = Stage::Verify(Summing::new(&header));
            let batch = Batch::from_front(header, bytes);
            return Ok(Progress::More(Box::new(Self { batch, rules: *rules, now_ms, stage })));
        }

        check_header(&header, crc32c(&bytes[CHECKSUMMED_FROM..header.size_bytes()]))?;
        let mut batch = Batch::from_front(header, bytes);
        let mut inspection = Inspection::new(&header, rules, now_ms);
        inspection.feed(&batch.records)?;
        inspection.finish(&mut batch.header)?;
        if batch.header != header {
            batch.header.crc = batch.checksum();
        }
        Ok(Progress::Done(batch))
    }

    /// Whether it is halfway through a codec, which may have taken megabytes for a tiny batch.
    pub fn holds_codec(&self) -> bool {
        let is_compressed = self.batch.header.compression() != Some(Compression::None);
        matches!(&self.stage, Stage::Read(reading) if is_compressed || reading.compressor.is_some())
    }

    /// Gives up what [`Self::holds_codec`] tells of, and the work that has been done with it.
    pub fn rewind(&mut self) {
        if matches!(self.stage, Stage::Read(_)) {
            self.stage = Stage::Verify(Summing::new(&self.batch.header));
        }
    }

    /// Does about 100 µs of work. A codec's block cannot be split, so a large one takes longer.
    pub fn step(mut self: Box<Self>) -> Result<Progress, Rejection> {
        let Self { batch, rules, now_ms, stage } = &mut *self;
        if let Stage::Verify(summing) = stage
            && let Some(crc) = summing.step(&batch.records)
        {
            check_header(&batch.header, crc)?;
            *stage = Stage::Read(Box::new(Reading::new(batch, rules, *now_ms)?));
        }
        if let Stage::Read(reading) = stage
            && reading.step(rules)?
        {
            let as_sent = batch.header;
            reading.finish(batch, rules)?;
            if batch.header == as_sent {
                return Ok(Progress::Done(self.batch));
            }
            *stage = Stage::Seal(Summing::new(&batch.header));
        }
        if let Stage::Seal(summing) = stage
            && let Some(crc) = summing.step(&batch.records)
        {
            batch.header.crc = crc;
            return Ok(Progress::Done(self.batch));
        }
        Ok(Progress::More(self))
    }
}

/// The checks that come before the CRC. On success, `bytes` holds the whole batch.
#[inline]
fn check_envelope(
    bytes: &[u8],
    rules: &Rules,
    produce_version: i16,
) -> Result<(BatchHeader, Compression), Rejection> {
    let size_bytes = whole_batch_bytes(bytes)?
        .ok_or_else(|| Rejection::invalid("The partition's records hold no whole batch."))?;
    if bytes[MAGIC_POSITION] as i8 != MAGIC {
        return Err(Rejection::invalid("Only batches of format (magic) 2 are accepted."));
    }
    let header = BatchHeader::parse(bytes)
        .ok_or_else(|| Rejection::corrupt("The batch is shorter than a batch header."))?;
    let compression = Compression::of(&header)?;
    if compression == Compression::Zstd && produce_version < FIRST_PRODUCE_VERSION_WITH_ZSTD {
        let message = "zstd needs version 7 or later of Produce.";
        return Err(Rejection::new(ErrorCode::UNSUPPORTED_COMPRESSION_TYPE, message));
    }
    // Less than a batch may trail, and is dropped.
    if whole_batch_bytes(&bytes[size_bytes..])?.is_some() {
        return Err(Rejection::invalid("A request may carry only one batch for each partition."));
    }
    if header.base_offset.0 != 0 {
        return Err(Rejection::invalid("A produced batch must have base offset 0."));
    }
    if size_bytes > rules.max_message_bytes {
        return Err(Rejection::too_large(rules.max_message_bytes));
    }
    Ok((header, compression))
}

/// The size of the batch, in any of Kafka's three formats, that opens `bytes`, if it is all there.
#[inline]
fn whole_batch_bytes(bytes: &[u8]) -> Result<Option<usize>, Rejection> {
    /// That of an empty message in format 0.
    const MIN_LENGTH: i32 = 14;

    let Some(&[.., a, b, c, d]) = bytes.first_chunk::<PREFIX_BYTES>() else { return Ok(None) };
    let length = i32::from_be_bytes([a, b, c, d]);
    if length < MIN_LENGTH {
        return Err(Rejection::corrupt(format!("No batch has a length of {length}.")));
    }
    if let Some(&magic) = bytes.get(MAGIC_POSITION)
        && magic > MAGIC as u8
    {
        return Err(Rejection::corrupt(format!("No batch has a magic of {}.", magic as i8)));
    }
    let size_bytes = PREFIX_BYTES + length as usize;
    Ok((size_bytes <= bytes.len()).then_some(size_bytes))
}

/// Checks the CRC, and then the fields that it vouches for.
#[inline]
fn check_header(header: &BatchHeader, computed_crc: u32) -> Result<(), Rejection> {
    if header.crc != computed_crc {
        Err(Rejection::corrupt("The batch does not match its CRC."))
    } else if header.record_count <= 0 {
        Err(Rejection::invalid("A produced batch must hold at least one record."))
    } else if header.last_offset_delta != header.record_count - 1 {
        Err(Rejection::invalid("The batch's last offset delta does not match its record count."))
    } else if header.is_control() {
        Err(Rejection::invalid("Only a broker may write a control batch."))
    } else if header.producer_id.0 >= 0 && header.base_sequence < 0 {
        Err(Rejection::invalid("A batch with a producer id needs a sequence of 0 or more."))
    } else {
        Ok(())
    }
}

/// A batch's CRC in the making.
struct Summing {
    checksum: Checksum,
    position: usize,
}

impl Summing {
    fn new(header: &BatchHeader) -> Self {
        Self { checksum: Checksum::new(header), position: 0 }
    }

    fn step(&mut self, records: &[u8]) -> Option<u32> {
        let end = records.len().min(self.position + CHECKSUM_STEP_BYTES);
        self.checksum.update(&records[self.position..end]);
        self.position = end;
        (end == records.len()).then(|| self.checksum.finish())
    }
}

/// The one pass over the records, which inspects them and, if the topic asks, recompresses them.
struct Reading {
    decompressor: Decompressor,
    inspection: Inspection,
    compressor: Option<Compressor>,
    step_bytes: usize,
}

impl Reading {
    fn new(batch: &Batch, rules: &Rules, now_ms: i64) -> Result<Self, Rejection> {
        let source = Compression::of(&batch.header)?;
        let target = rules.compression.filter(|&target| target != source);
        let compress_bytes = target.map_or(usize::MAX, Compression::compress_step_bytes);
        Ok(Self {
            decompressor: Decompressor::new(batch)?,
            inspection: Inspection::new(&batch.header, rules, now_ms),
            compressor: target.map(|target| Compressor::new(target, rules)),
            step_bytes: source.read_step_bytes().min(compress_bytes),
        })
    }

    /// Returns whether all the records have been read.
    fn step(&mut self, rules: &Rules) -> Result<bool, Rejection> {
        if let Some(piece) = self.decompressor.next_piece(self.step_bytes)? {
            self.inspection.feed(piece)?;
            if let Some(compressor) = &mut self.compressor {
                compressor.write(piece);
                check_size(compressor.output_bytes(), rules)?;
            }
        }
        Ok(self.decompressor.is_finished())
    }

    fn finish(&mut self, batch: &mut Batch, rules: &Rules) -> Result<(), Rejection> {
        self.inspection.finish(&mut batch.header)?;
        if let Some(compressor) = self.compressor.take() {
            compressor.finish_into(batch);
            check_size(batch.records.len(), rules)?;
        }
        Ok(())
    }
}

fn check_size(records_bytes: usize, rules: &Rules) -> Result<(), Rejection> {
    // Half of what a length field can say, so that closing the stream cannot overflow it.
    let limit = rules.max_message_bytes.min(1 << 30);
    if BatchHeader::BYTES + records_bytes > limit {
        return Err(Rejection::too_large(limit));
    }
    Ok(())
}
