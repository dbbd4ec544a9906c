//! lz4's frame format, as Java reads it: one frame of independent blocks, closed by an end mark.
//!
//! The frame is read here since `lz4_flex` accepts frames on which Java's consumers would fail.

use lz4_flex::frame::{BlockMode, BlockSize, FrameEncoder, FrameInfo};
use twox_hash::XxHash32;

use super::decompressor::{Stream, take, take_array};
use super::window::Window;
use crate::records::Rejection;

const MAGIC: [u8; 4] = [0x04, 0x22, 0x4d, 0x18];

// The bits of the descriptor's first byte.
const VERSION_1: u8 = 1 << 6;
const INDEPENDENT_BLOCKS: u8 = 1 << 5;
const BLOCK_CHECKSUMS: u8 = 1 << 4;
const CONTENT_SIZE: u8 = 1 << 3;
const CONTENT_CHECKSUM: u8 = 1 << 2;

/// Set in the length of a block that is not compressed.
const STORED: u32 = 1 << 31;
/// Each further byte of a match's length adds 255 to it.
const MAX_EXPANSION: usize = 255;

pub(super) struct Decoder {
    flags: u8,
    max_block_bytes: usize,
}

impl Decoder {
    pub(super) fn open(input: &mut &[u8]) -> Result<Self, Rejection> {
        require(take_array(input)? == MAGIC, "this is not an lz4 frame")?;
        let start = *input;
        let [flags, block_size] = take_array(input)?;
        require(flags & INDEPENDENT_BLOCKS != 0, "lz4 blocks must be independent")?;
        let optional = BLOCK_CHECKSUMS | CONTENT_SIZE | CONTENT_CHECKSUM;
        require(
            flags & !optional == VERSION_1 | INDEPENDENT_BLOCKS
                && matches!(block_size, 0x40 | 0x50 | 0x60 | 0x70),
            "the lz4 frame's descriptor is not valid",
        )?;
        if flags & CONTENT_SIZE != 0 {
            take(input, 8)?;
        }
        let descriptor = &start[..start.len() - input.len()];
        let checksum = (XxHash32::oneshot(0, descriptor) >> 8) as u8;
        require(take_array(input)? == [checksum], "the lz4 frame's descriptor fails its checksum")?;
        Ok(Self { flags, max_block_bytes: 256 << (2 * (block_size >> 4)) })
    }

    /// Decodes one block.
    pub(super) fn decode(
        &self,
        input: &mut &[u8],
        window: &mut Window,
    ) -> Result<Stream, Rejection> {
        let length = u32::from_le_bytes(take_array(input)?);
        let block_bytes = (length & !STORED) as usize;
        if block_bytes == 0 {
            // Java passes over the content's checksum: the batch's CRC covers the same ground.
            if self.flags & CONTENT_CHECKSUM != 0 {
                take(input, 4)?;
            }
            return Ok(Stream::Ended);
        }
        require(block_bytes <= self.max_block_bytes, "an lz4 block is larger than its frame says")?;
        let block = take(input, block_bytes)?;
        if self.flags & BLOCK_CHECKSUMS != 0 {
            let checksum = XxHash32::oneshot(0, block).to_le_bytes();
            require(take_array(input)? == checksum, "an lz4 block fails its checksum")?;
        }
        if length & STORED != 0 {
            window.refill(block_bytes, |room| {
                room.copy_from_slice(block);
                Ok(block_bytes)
            })
        } else {
            let room_bytes = self.max_block_bytes.min(block_bytes * MAX_EXPANSION);
            window.refill(room_bytes, |room| lz4_flex::block::decompress_into(block, room))
        }
        .map_err(Rejection::undecodable)?;
        Ok(Stream::Open)
    }
}

fn require(holds: bool, otherwise: &str) -> Result<(), Rejection> {
    if holds { Ok(()) } else { Err(Rejection::undecodable(otherwise)) }
}

pub(super) type Encoder = FrameEncoder<Vec<u8>>;

pub(super) fn encoder() -> Encoder {
    let frame = FrameInfo::new().block_size(BlockSize::Max64KB).block_mode(BlockMode::Independent);
    Encoder::with_frame_info(frame, Vec::new())
}
