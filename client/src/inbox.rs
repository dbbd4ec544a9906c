//! Cuts the bytes that arrive on a connection into frames.

use std::io::{self, Read};

use bytes::{Buf, Bytes};

const SIZE_BYTES: usize = 4;
const FIRST_CAPACITY_BYTES: usize = 16 * 1024;
/// Well above the largest answer that is asked for.
const MAX_FRAME_BYTES: usize = 128 << 20;

pub struct Inbox {
    buffer: Vec<u8>,
    filled: usize,
    /// Whole frames, each still behind its size.
    frames: Bytes,
}

impl Inbox {
    pub(crate) fn new() -> Self {
        Self { buffer: vec![0; FIRST_CAPACITY_BYTES], filled: 0, frames: Bytes::new() }
    }

    /// Reads once, and returns whether that took all there was. Take the frames before the next read.
    pub fn read(&mut self, mut socket: impl Read) -> io::Result<bool> {
        assert!(self.frames.is_empty(), "a frame was left untaken");
        if self.filled == self.buffer.len() {
            self.buffer.resize(self.filled * 2, 0);
        }
        match socket.read(&mut self.buffer[self.filled..])? {
            0 => return Err(io::Error::other("the broker closed the connection")),
            read_bytes => self.filled += read_bytes,
        }
        let drained = self.filled < self.buffer.len();

        let whole_bytes = whole_frames_bytes(&self.buffer[..self.filled])?;
        if whole_bytes > 0 {
            self.frames = Bytes::copy_from_slice(&self.buffer[..whole_bytes]);
            self.buffer.copy_within(whole_bytes..self.filled, 0);
            self.filled -= whole_bytes;
        }
        Ok(drained)
    }

    /// The next frame, without its size.
    pub fn take_frame(&mut self) -> Option<Bytes> {
        let frame_bytes = self.frames.try_get_u32().ok()?;
        Some(self.frames.split_to(frame_bytes as usize))
    }
}

fn whole_frames_bytes(bytes: &[u8]) -> io::Result<usize> {
    let mut end = 0;
    while let Some(&size) = bytes[end..].first_chunk() {
        let frame_bytes = u32::from_be_bytes(size) as usize;
        if frame_bytes > MAX_FRAME_BYTES {
            return Err(io::Error::other("the answer is not in Kafka's protocol; is it TLS?"));
        }
        if end + SIZE_BYTES + frame_bytes > bytes.len() {
            break;
        }
        end += SIZE_BYTES + frame_bytes;
    }
    Ok(end)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn frames_come_out_whole_however_they_arrive() {
        let frames = [vec![1; 3], vec![], vec![2; 100_000], vec![3; 9]];
        let sized = |frame: &Vec<u8>| [&(frame.len() as u32).to_be_bytes()[..], frame].concat();
        let stream: Vec<u8> = frames.iter().flat_map(sized).collect();
        for piece_bytes in [1, 5, 70_000, stream.len()] {
            let (mut inbox, mut taken) = (Inbox::new(), Vec::new());
            for mut piece in stream.chunks(piece_bytes) {
                while !piece.is_empty() {
                    inbox.read(&mut piece).unwrap();
                    taken.extend(std::iter::from_fn(|| inbox.take_frame()));
                }
            }
            assert_eq!(taken, frames);
        }
    }

    #[test]
    fn another_protocol_or_a_close_is_an_error() {
        assert!(Inbox::new().read(&b"HTTP/1.1 400"[..]).is_err());
        assert!(Inbox::new().read(io::empty()).is_err());
    }
}
