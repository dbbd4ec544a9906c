//! snappy in both of its framings: one raw block (librdkafka), or xerial's stream of blocks (Java).

use std::io;

use super::decompressor::{Stream, over_ceiling, take, take_array};
use super::window::Window;
use super::{KIB, MIB};
use crate::records::Rejection;

/// The magic, the version and the oldest compatible version. Readers go by the magic alone.
const XERIAL_HEADER: &[u8; 16] = b"\x82SNAPPY\0\0\0\0\x01\0\0\0\x01";
const XERIAL_MAGIC_BYTES: usize = 8;
const XERIAL_BLOCK_BYTES: usize = 32 * KIB;

const MAX_BLOCK_BYTES: usize = 64 * MIB;
/// The densest element copies 64 bytes and takes 3.
const MAX_EXPANSION: usize = 22;

pub(super) enum Decoder {
    Raw,
    Xerial,
}

impl Decoder {
    pub(super) fn open(input: &mut &[u8]) -> Self {
        if take_xerial_header(input) { Self::Xerial } else { Self::Raw }
    }

    /// Decodes one block.
    pub(super) fn decode(
        &self,
        input: &mut &[u8],
        window: &mut Window,
    ) -> Result<Stream, Rejection> {
        let block = match self {
            Self::Raw => std::mem::take(input),
            // Streams may be joined end to end.
            Self::Xerial if input.is_empty() || take_xerial_header(input) => {
                return Ok(Stream::open_if(!input.is_empty()));
            }
            Self::Xerial => {
                let block_bytes = u32::from_be_bytes(take_array(input)?);
                take(input, block_bytes as usize)?
            }
        };
        let claimed_bytes = snap::raw::decompress_len(block).map_err(Rejection::undecodable)?;
        if claimed_bytes > MAX_BLOCK_BYTES {
            return Err(over_ceiling("A snappy block", MAX_BLOCK_BYTES));
        }
        if claimed_bytes > block.len() * MAX_EXPANSION {
            return Err(Rejection::undecodable("a snappy block claims more than it can hold"));
        }
        window
            .refill(claimed_bytes, |room| snap::raw::Decoder::new().decompress(block, room))
            .map_err(Rejection::undecodable)?;
        Ok(Stream::open_if(!input.is_empty()))
    }
}

fn take_xerial_header(input: &mut &[u8]) -> bool {
    input.starts_with(&XERIAL_HEADER[..XERIAL_MAGIC_BYTES])
        && input.split_off(..XERIAL_HEADER.len()).is_some()
}

/// Writes xerial's framing, a block for each write.
pub(in crate::records) struct Encoder {
    blocks: Box<snap::raw::Encoder>,
    output: Vec<u8>,
}

impl Encoder {
    pub(super) fn new() -> Self {
        Self { blocks: Box::new(snap::raw::Encoder::new()), output: XERIAL_HEADER.to_vec() }
    }

    pub(super) fn write_all(&mut self, records: &[u8]) -> io::Result<()> {
        for piece in records.chunks(XERIAL_BLOCK_BYTES) {
            let block = self.blocks.compress_vec(piece)?;
            self.output.extend_from_slice(&(block.len() as u32).to_be_bytes());
            self.output.extend_from_slice(&block);
        }
        Ok(())
    }

    pub(super) fn output_bytes(&self) -> usize {
        self.output.len()
    }

    pub(super) fn output_mut(&mut self) -> &mut Vec<u8> {
        &mut self.output
    }

    pub(super) fn finish(self) -> Vec<u8> {
        self.output
    }
}
