//! Yields a batch's records, decompressed, a piece at a time.

use bytes::Bytes;

use super::window::Window;
use super::{Compression, MIB, gzip, lz4, snappy, zstd};
use crate::records::{Batch, Rejection};

const MAX_BATCH_BYTES: usize = 256 * MIB;

pub(in crate::records) struct Decompressor {
    input: Bytes,
    /// How much of `input` has been taken.
    position: usize,
    /// `None` for records that are not compressed, which are handed out where they lie.
    decoder: Option<Decoder>,
    window: Window,
    output_bytes: usize,
    stream: Stream,
}

/// Whether a codec has more to give.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Stream {
    Open,
    Ended,
}

enum Decoder {
    Gzip(gzip::Decoder),
    Snappy(snappy::Decoder),
    Lz4(lz4::Decoder),
    Zstd(zstd::Decoder),
}

impl Decompressor {
    pub(in crate::records) fn new(batch: &Batch) -> Result<Self, Rejection> {
        let mut rest = &batch.records[..];
        let decoder = match Compression::of(&batch.header)? {
            Compression::None => None,
            Compression::Gzip => Some(Decoder::Gzip(gzip::Decoder::new())),
            Compression::Snappy => Some(Decoder::Snappy(snappy::Decoder::open(&mut rest))),
            Compression::Lz4 => Some(Decoder::Lz4(lz4::Decoder::open(&mut rest)?)),
            Compression::Zstd => Some(Decoder::Zstd(zstd::Decoder::new())),
        };
        Ok(Self {
            input: batch.records.clone(),
            position: batch.records.len() - rest.len(),
            decoder,
            window: Window::default(),
            output_bytes: 0,
            stream: Stream::Open,
        })
    }

    /// The next bytes, or `None` after the last. A piece is empty if a step's work yielded nothing.
    pub(in crate::records) fn next_piece(
        &mut self,
        max_bytes: usize,
    ) -> Result<Option<&[u8]>, Rejection> {
        if self.is_finished() {
            return Ok(None);
        }
        let mut rest = &self.input[self.position..];
        let Some(decoder) = &mut self.decoder else {
            let piece = &rest[..max_bytes.min(rest.len())];
            self.position += piece.len();
            self.stream = Stream::open_if(piece.len() < rest.len());
            return Ok(Some(piece));
        };
        if self.window.unread_bytes() == 0 {
            self.stream = match decoder {
                Decoder::Gzip(decoder) => decoder.decode(&mut rest, &mut self.window),
                Decoder::Snappy(decoder) => decoder.decode(&mut rest, &mut self.window),
                Decoder::Lz4(decoder) => decoder.decode(&mut rest, &mut self.window),
                Decoder::Zstd(decoder) => decoder.decode(&mut rest, &mut self.window),
            }?;
            self.position = self.input.len() - rest.len();
            self.output_bytes += self.window.unread_bytes();
            if self.output_bytes > MAX_BATCH_BYTES {
                return Err(over_ceiling("The batch", MAX_BATCH_BYTES));
            }
        }
        Ok(Some(self.window.read(max_bytes)))
    }

    pub(in crate::records) fn is_finished(&self) -> bool {
        self.stream == Stream::Ended && self.window.unread_bytes() == 0
    }
}

impl Stream {
    pub(super) fn open_if(more: bool) -> Self {
        if more { Self::Open } else { Self::Ended }
    }
}

pub(super) fn over_ceiling(what: &str, ceiling_bytes: usize) -> Rejection {
    Rejection::invalid(format!("{what} decompresses to more than {} MiB.", ceiling_bytes / MIB))
}

pub(super) fn cut_short() -> Rejection {
    Rejection::undecodable("the stream is cut short")
}

pub(super) fn take<'a>(input: &mut &'a [u8], bytes: usize) -> Result<&'a [u8], Rejection> {
    input.split_off(..bytes).ok_or_else(cut_short)
}

pub(super) fn take_array<const N: usize>(input: &mut &[u8]) -> Result<[u8; N], Rejection> {
    let (array, rest) = input.split_first_chunk().ok_or_else(cut_short)?;
    *input = rest;
    Ok(*array)
}
