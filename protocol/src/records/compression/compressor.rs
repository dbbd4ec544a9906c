//! Compresses records into memory, in the framing that Java's producer writes.

use std::io::{self, Write};

use super::{Compression, gzip, lz4, snappy, zstd};
use crate::records::{Batch, Rules};

const ONLY_MEMORY_CAN_FAIL: &str = "compressing into memory fails only when there is none";

pub(in crate::records) enum Compressor {
    None(Vec<u8>),
    Gzip(gzip::Encoder),
    Snappy(snappy::Encoder),
    Lz4(lz4::Encoder),
    Zstd(zstd::Encoder),
}

impl Compressor {
    /// The levels come from `rules`.
    pub(in crate::records) fn new(compression: Compression, rules: &Rules) -> Self {
        match compression {
            Compression::None => Self::None(Vec::new()),
            Compression::Gzip => Self::Gzip(gzip::encoder(rules.gzip_level)),
            Compression::Snappy => Self::Snappy(snappy::Encoder::new()),
            Compression::Lz4 => Self::Lz4(lz4::encoder()),
            Compression::Zstd => {
                Self::Zstd(zstd::encoder(rules.zstd_level).expect(ONLY_MEMORY_CAN_FAIL))
            }
        }
    }

    pub(in crate::records) fn write(&mut self, records: &[u8]) {
        match self {
            Self::None(output) => output.write_all(records),
            Self::Gzip(encoder) => encoder.write_all(records),
            Self::Snappy(encoder) => encoder.write_all(records),
            Self::Lz4(encoder) => encoder.write_all(records),
            Self::Zstd(encoder) => encoder.write_all(records),
        }
        .expect(ONLY_MEMORY_CAN_FAIL);
    }

    /// The output so far, which lags the input by up to a block.
    pub(in crate::records) fn output_bytes(&self) -> usize {
        match self {
            Self::None(output) => output.len(),
            Self::Gzip(encoder) => encoder.get_ref().len(),
            Self::Snappy(encoder) => encoder.output_bytes(),
            Self::Lz4(encoder) => encoder.get_ref().len(),
            Self::Zstd(encoder) => encoder.get_ref().len(),
        }
    }

    /// Takes the output so far. What comes later follows it.
    pub(in crate::records) fn take_output(&mut self) -> Vec<u8> {
        std::mem::take(match self {
            Self::None(output) => output,
            Self::Gzip(encoder) => encoder.get_mut(),
            Self::Snappy(encoder) => encoder.output_mut(),
            Self::Lz4(encoder) => encoder.get_mut(),
            Self::Zstd(encoder) => encoder.get_mut(),
        })
    }

    pub(in crate::records) fn finish(self) -> (Compression, Vec<u8>) {
        let (compression, output) = match self {
            Self::None(output) => (Compression::None, Ok(output)),
            Self::Gzip(encoder) => (Compression::Gzip, encoder.finish()),
            Self::Snappy(encoder) => (Compression::Snappy, Ok(encoder.finish())),
            Self::Lz4(encoder) => (Compression::Lz4, encoder.finish().map_err(io::Error::from)),
            Self::Zstd(encoder) => (Compression::Zstd, encoder.finish()),
        };
        (compression, output.expect(ONLY_MEMORY_CAN_FAIL))
    }

    /// Makes the output the records of `batch`, whose CRC is then out of date.
    pub(in crate::records) fn finish_into(self, batch: &mut Batch) {
        let (compression, output) = self.finish();
        // Without its spare capacity, so that the batch holds no more memory than its length says.
        batch.records = output.into_boxed_slice().into();
        batch.header.set_encoding(compression, batch.records.len());
    }
}
