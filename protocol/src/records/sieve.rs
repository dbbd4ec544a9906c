//! Rewrites a batch with only some of its records, as a stream: neither batch is held decompressed.
//!
//! The batch keeps its offsets, its producer's fields and its codec.

use super::compression::{Compressor, Decompressor};
use super::header::DELETE_HORIZON;
use super::rejection::Malformed;
use super::{Batch, BatchHeader, Checksum, Compression, NO_TIMESTAMP, Rejection, Rules, varint};

const STEP_BYTES: usize = 16 * 1024;
/// A record's length, attributes and timestamp delta.
const HEAD_BYTES_MAX: usize = varint::INT_BYTES + 1 + varint::LONG_BYTES;

/// Which records of a batch are to stay.
#[derive(Default)]
pub struct Selection {
    /// A bit for each record.
    words: Vec<u64>,
    seen: usize,
    kept: usize,
    /// The first and the greatest of the records that stay.
    timestamps_ms: Option<(i64, i64)>,
}

impl Selection {
    /// Decides on the next record.
    pub fn push(&mut self, timestamp_ms: i64, stays: bool) {
        if stays {
            self.words.resize(self.seen / 64 + 1, 0);
            self.words[self.seen / 64] |= 1 << (self.seen % 64);
            self.kept += 1;
            let (_, max_ms) = self.timestamps_ms.get_or_insert((timestamp_ms, NO_TIMESTAMP));
            *max_ms = timestamp_ms.max(*max_ms);
        }
        self.seen += 1;
    }

    pub fn keeps_none(&self) -> bool {
        self.kept == 0
    }

    pub fn keeps_all(&self) -> bool {
        self.kept == self.seen
    }

    fn keeps(&self, index: usize) -> bool {
        self.words.get(index / 64).is_some_and(|word| word >> (index % 64) & 1 == 1)
    }
}

/// A batch part of the way through being rewritten.
pub struct Sieve {
    header: BatchHeader,
    decompressor: Decompressor,
    filter: Filter,
    compression: Compression,
    compressor: Option<Compressor>,
    checksum: Checksum,
    output_bytes: usize,
}

/// The next of the bytes that follow the new header, and with the last of them, that header.
pub struct Sifted {
    pub records: Vec<u8>,
    pub header: Option<BatchHeader>,
}

impl Sieve {
    /// A batch that has a delete horizon keeps it. The levels of compression come from `rules`.
    pub fn new(
        batch: &Batch,
        selection: Selection,
        delete_horizon_ms: Option<i64>,
        rules: &Rules,
    ) -> Result<Self, Rejection> {
        let (old, compression) = (&batch.header, Compression::of(&batch.header)?);
        let (first_ms, max_ms) = selection.timestamps_ms.unwrap_or((NO_TIMESTAMP, NO_TIMESTAMP));
        let delete_horizon_ms = old.delete_horizon_ms().or(delete_horizon_ms);
        let header = BatchHeader {
            attributes: old.attributes | delete_horizon_ms.map_or(0, |_| DELETE_HORIZON),
            base_timestamp_ms: delete_horizon_ms.unwrap_or(first_ms),
            max_timestamp_ms: max_ms,
            record_count: selection.kept as i32,
            ..*old
        };
        let shift_ms = old.base_timestamp_ms.wrapping_sub(header.base_timestamp_ms);
        Ok(Self {
            header,
            decompressor: Decompressor::new(batch)?,
            filter: Filter { selection, shift_ms, ..Filter::default() },
            compression,
            compressor: Some(Compressor::new(compression, rules)),
            checksum: Checksum::new(&header),
            output_bytes: 0,
        })
    }

    /// Does about 100 µs of work. Call it again until the header comes.
    pub fn step(&mut self) -> Result<Sifted, Rejection> {
        let step_bytes = self.compression.compress_step_bytes();
        let piece = self.decompressor.next_piece(step_bytes.min(STEP_BYTES))?;
        self.filter.feed(piece.unwrap_or_default())?;
        let is_last = self.decompressor.is_finished();
        if is_last {
            self.filter.finish()?;
        }
        let mut records = Vec::new();
        if let Some(compressor) = &mut self.compressor
            && (is_last || self.filter.output.len() >= step_bytes)
        {
            compressor.write(&self.filter.output);
            self.filter.output.clear();
            records = compressor.take_output();
        }
        if let Some(compressor) = self.compressor.take_if(|_| is_last) {
            records.extend(compressor.finish().1);
        }
        self.checksum.update(&records);
        self.output_bytes += records.len();
        let header = is_last.then(|| self.seal()).transpose()?;
        Ok(Sifted { records, header })
    }

    fn seal(&self) -> Result<BatchHeader, Rejection> {
        let length = BatchHeader::checked_length_for(self.output_bytes)
            .ok_or_else(|| Rejection::too_large(i32::MAX as usize))?;
        Ok(BatchHeader { length, crc: self.checksum.finish(), ..self.header })
    }
}

/// Copies the chosen records, with their timestamp deltas moved to the new base.
#[derive(Default)]
struct Filter {
    selection: Selection,
    shift_ms: i64,
    /// How many records have been begun.
    count: usize,
    /// What there is so far of the next record's head.
    head: Vec<u8>,
    /// What is left of the current record.
    rest_bytes: usize,
    output: Vec<u8>,
}

impl Filter {
    fn feed(&mut self, mut piece: &[u8]) -> Result<(), Malformed> {
        while !piece.is_empty() {
            if self.rest_bytes == 0 {
                self.begin_record(&mut piece)?;
                continue;
            }
            let part;
            (part, piece) = piece.split_at(self.rest_bytes.min(piece.len()));
            self.rest_bytes -= part.len();
            if self.selection.keeps(self.count - 1) {
                self.output.extend_from_slice(part);
            }
        }
        Ok(())
    }

    fn begin_record(&mut self, piece: &mut &[u8]) -> Result<(), Malformed> {
        let held_bytes = self.head.len();
        self.head.extend_from_slice(&piece[..piece.len().min(HEAD_BYTES_MAX - held_bytes)]);
        let mut unread = &self.head[..];
        let Some((attributes, delta_ms, rest_bytes)) = take_head(&mut unread) else {
            *piece = &[];
            return if self.head.len() < HEAD_BYTES_MAX { Ok(()) } else { Err(Malformed::Fields) };
        };
        *piece = &piece[self.head.len() - unread.len() - held_bytes..];
        self.head.clear();
        if self.selection.keeps(self.count) {
            self.head.push(attributes);
            varint::put(&mut self.head, delta_ms.wrapping_add(self.shift_ms));
            varint::put(&mut self.output, (self.head.len() + rest_bytes) as i64);
            self.output.append(&mut self.head);
        }
        (self.count, self.rest_bytes) = (self.count + 1, rest_bytes);
        Ok(())
    }

    fn finish(&self) -> Result<(), Malformed> {
        if self.count > self.selection.seen || !self.head.is_empty() {
            Err(Malformed::TooManyRecords)
        } else if self.count < self.selection.seen || self.rest_bytes > 0 {
            Err(Malformed::TooFewRecords)
        } else {
            Ok(())
        }
    }
}

/// A record's attributes and timestamp delta, and how many of its bytes follow them.
fn take_head(bytes: &mut &[u8]) -> Option<(u8, i64, usize)> {
    let length = usize::try_from(varint::take_int(bytes)?).ok()?;
    let before = bytes.len();
    let (attributes, delta_ms) = (*bytes.split_off_first()?, varint::take_long(bytes)?);
    Some((attributes, delta_ms, length.checked_sub(before - bytes.len())?))
}
