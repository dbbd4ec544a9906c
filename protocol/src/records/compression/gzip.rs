//! gzip, as Java reads it: members one after another, and then anything that is not a member.

use flate2::{Decompress, FlushDecompress, Status};

use super::Compression;
use super::decompressor::{Stream, cut_short};
use super::window::Window;
use crate::records::Rejection;

const MAGIC: [u8; 2] = [0x1f, 0x8b];
const WINDOW_BITS: u8 = 15;

pub(super) struct Decoder(Decompress);

impl Decoder {
    pub(super) fn new() -> Self {
        Self(Decompress::new_gzip(WINDOW_BITS))
    }

    pub(super) fn decode(
        &mut self,
        input: &mut &[u8],
        window: &mut Window,
    ) -> Result<Stream, Rejection> {
        // The input is rationed too, since empty blocks cost time and yield nothing.
        let step_bytes = Compression::Gzip.read_step_bytes();
        let ration = &input[..input.len().min(step_bytes)];
        let (read_before, written_before) = (self.0.total_in(), self.0.total_out());
        let mut status = Status::Ok;
        window
            .refill(step_bytes, |room| {
                status = self.0.decompress(ration, room, FlushDecompress::None)?;
                Ok((self.0.total_out() - written_before) as usize)
            })
            .map_err(|error: flate2::DecompressError| Rejection::undecodable(error))?;
        let read_bytes = (self.0.total_in() - read_before) as usize;
        *input = &input[read_bytes..];

        match status {
            Status::StreamEnd if input.starts_with(&MAGIC) => {
                *self = Self::new();
                Ok(Stream::Open)
            }
            Status::StreamEnd => Ok(Stream::Ended),
            _ if read_bytes == 0 && window.unread_bytes() == 0 => Err(cut_short()),
            _ => Ok(Stream::Open),
        }
    }
}

pub(super) type Encoder = flate2::write::GzEncoder<Vec<u8>>;

pub(super) fn encoder(level: i32) -> Encoder {
    let level = u32::try_from(level).map(|level| flate2::Compression::new(level.min(9)));
    Encoder::new(Vec::new(), level.unwrap_or_default())
}
