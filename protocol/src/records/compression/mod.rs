//! Kafka's four codecs, as streams that do a bounded amount of work per call.
//!
//! Whatever the settings, decompression has these ceilings. Passing one is `INVALID_RECORD`, the
//! code that Kafka gives to a record over `max.decompressed.message.bytes`.
//!
//! | What | Ceiling |
//! |---|---|
//! | A batch, decompressed | 256 MiB, of which only a window is held |
//! | A snappy block, which is held whole | 64 MiB; the format allows 22 times its compressed size |
//! | The used part of a zstd window | 16 MiB |
//!
//! The formats themselves bound the rest: an lz4 block to 4 MiB, and gzip's window to 32 KiB.

mod compressor;
mod decompressor;
mod gzip;
mod lz4;
mod snappy;
mod window;
mod zstd;

pub(super) use compressor::Compressor;
pub(super) use decompressor::Decompressor;

use super::{BatchHeader, Rejection};

const KIB: usize = 1024;
const MIB: usize = 1024 * KIB;

/// A codec, numbered as in a batch's attributes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Compression {
    None = 0,
    Gzip = 1,
    Snappy = 2,
    Lz4 = 3,
    Zstd = 4,
}

impl Compression {
    pub const ALL: [Self; 5] = [Self::None, Self::Gzip, Self::Snappy, Self::Lz4, Self::Zstd];

    #[inline]
    pub(super) fn of(header: &BatchHeader) -> Result<Self, Rejection> {
        header.compression().ok_or_else(|| Rejection::undecodable("the codec is unknown"))
    }

    /// How many bytes of records to decompress and walk over in one step.
    pub(super) fn read_step_bytes(self) -> usize {
        match self {
            Self::None => 128 * KIB,
            Self::Snappy | Self::Lz4 | Self::Zstd => 64 * KIB,
            Self::Gzip => 32 * KIB,
        }
    }

    /// How many bytes of records to compress in one step.
    pub(super) fn compress_step_bytes(self) -> usize {
        match self {
            Self::None => 128 * KIB,
            Self::Snappy | Self::Lz4 | Self::Zstd => 32 * KIB,
            Self::Gzip => 8 * KIB,
        }
    }
}
