//! Reading frames that a big-endian 32-bit size leads, in memory that follows what has arrived.
//!
//! Small frames come several at a time through the ring's shared buffers. A large one is received
//! straight into the buffer that it keeps, so its bytes are never copied here.

use std::io;
use std::pin::pin;
use std::time::{Duration, Instant};

use bytes::{Buf, Bytes};
use futures_lite::future::or;

use super::Socket;
use crate::ring::PROVIDED_BUFFER_BYTES as SMALL_BYTES_MAX;
use crate::{Budget, Charge, Priority, sleep};

const SIZE_BYTES: usize = 4;
/// The size, and enough of the frame to tell its priority.
const HEAD_BYTES: usize = SIZE_BYTES + 2;
/// A buffer that is not on credit may be this many times what has arrived.
const GROWTH: usize = 8;
/// A large frame must keep up this many bytes per period of patience.
const PROGRESS_BYTES_MIN: usize = 16 * 1024;

/// What all of a shard's readers share.
#[derive(Clone)]
pub struct FrameLimits {
    /// The largest frame.
    pub size_max: usize,
    /// Pays for frames, by the capacity of their buffers, until they are dropped.
    pub memory: Budget,
    /// Lets a frame have its whole buffer before the bytes have come. When stalled frames have
    /// used this up, the others grow theirs by copying.
    pub credit: Budget,
    /// Tells a frame's priority from its first two bytes, or from all of a shorter one.
    pub priority: fn(&[u8]) -> Priority,
    /// How long a half-received large frame may stall.
    pub patience: Duration,
    /// The same, while other frames wait for memory.
    pub patience_when_contended: Duration,
}

/// One frame, without its size.
pub struct Frame {
    /// The contents.
    pub bytes: Bytes,
    /// The size of the buffer that any slice of `bytes` keeps alive.
    pub capacity: usize,
    /// To be kept for as long as the contents are.
    pub charge: Charge,
}

/// Why no more frames will come.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs, reason = "the messages say it")]
pub enum FrameError {
    #[error("the peer closed the connection")]
    Closed,
    #[error("a frame claims {size} bytes, and the limit is {limit}")]
    Size { size: i32, limit: usize },
    #[error("a frame stalled after {received} of its {size} bytes")]
    Stalled { received: usize, size: usize },
    #[error(transparent)]
    Io(#[from] io::Error),
}

/// The receiving half of a connection.
pub struct FrameReader {
    socket: Socket,
    limits: FrameLimits,
    /// Received, and not yet part of a frame.
    pending: Bytes,
    last_was_large: bool,
}

impl FrameReader {
    /// Reads from `socket`, which nothing else may read.
    pub fn new(socket: Socket, limits: FrameLimits) -> Self {
        Self { socket, limits, pending: Bytes::new(), last_was_large: false }
    }

    /// Holds the frames to come to other limits, those that have begun to arrive included.
    pub fn set_limits(&mut self, limits: FrameLimits) {
        self.limits = limits;
    }

    /// Waits for the next frame. Dropping the future loses bytes: the connection must then end.
    pub async fn next(&mut self) -> Result<Frame, FrameError> {
        loop {
            let wanted = match self.claimed_size()? {
                Some(size) if self.pending.len() >= SIZE_BYTES + size => {
                    return Ok(self.split_small(size).await);
                }
                Some(size) if size <= SMALL_BYTES_MAX => SMALL_BYTES_MAX,
                Some(size) if self.pending.len() >= HEAD_BYTES => {
                    return Box::pin(self.receive_large(size)).await;
                }
                // Large frames come in runs. Taking only the head leaves nothing to copy.
                _ if self.last_was_large => HEAD_BYTES - self.pending.len(),
                _ => SMALL_BYTES_MAX,
            };
            // A fresh copy of the few bytes left lets go of the frames before them.
            self.pending = Bytes::copy_from_slice(&self.pending);
            // A peer that has sent whole frames is most likely waiting for their answers.
            let expected = !self.pending.is_empty();
            let received = match &self.socket.tls {
                None => self.socket.receive_small(wanted, expected).await?,
                Some(tls) => tls.receive_small(&self.socket, wanted, expected).await?,
            };
            self.pending = match (self.pending.is_empty(), received.is_empty()) {
                (_, true) => return Err(FrameError::Closed),
                (true, false) => received.into(),
                (false, false) => [&self.pending[..], &received].concat().into(),
            };
        }
    }

    fn claimed_size(&self) -> Result<Option<usize>, FrameError> {
        let Some(size) = self.pending.first_chunk().copied().map(i32::from_be_bytes) else {
            return Ok(None);
        };
        let limit = self.limits.size_max;
        let valid = usize::try_from(size).ok().filter(|&size| size <= limit);
        valid.map(Some).ok_or(FrameError::Size { size, limit })
    }

    async fn split_small(&mut self, size: usize) -> Frame {
        /// A tiny frame still has a request's bookkeeping behind it.
        const CHARGE_BYTES_MIN: usize = 512;
        self.last_was_large = false;
        self.pending.advance(SIZE_BYTES);
        let bytes = self.pending.split_to(size);
        let mut charge = self.limits.memory.open((self.limits.priority)(&bytes));
        charge.grow(size.max(CHARGE_BYTES_MIN)).await;
        Frame { bytes, capacity: 2 * SMALL_BYTES_MAX, charge }
    }

    async fn receive_large(&mut self, size: usize) -> Result<Frame, FrameError> {
        self.last_was_large = true;
        let mut buffer = std::mem::take(&mut self.pending)[SIZE_BYTES..].to_vec();
        let mut charge = self.limits.memory.open((self.limits.priority)(&buffer));
        let mut charged = 0;
        // No frame may use up the credit alone.
        let credit = &self.limits.credit;
        let credit = (size <= credit.limit_bytes() / 4).then(|| credit.try_take(size)).flatten();
        let mut progress = (Instant::now(), 0);
        while buffer.len() < size {
            if buffer.len() >= charged {
                let earned = (buffer.len() * GROWTH).max(SMALL_BYTES_MAX);
                // The room past the end takes the next frame's head in the same call.
                let capacity =
                    if credit.is_some() || earned >= size { size + HEAD_BYTES } else { earned };
                charge.grow(capacity - charged).await;
                buffer.reserve_exact(capacity - buffer.len());
                charged = capacity;
                // Waiting for memory is not the peer's stall.
                progress.0 = Instant::now();
            }
            let received = buffer.len();
            let mut receive = pin!(async {
                match &self.socket.tls {
                    None => self.socket.receive_into(buffer).await,
                    Some(tls) => tls.receive_into(&self.socket, buffer).await,
                }
            });
            let stalled = async {
                self.outlast_patience(progress.0).await;
                Err(FrameError::Stalled { received, size })
            };
            buffer = or(async { Ok(receive.as_mut().await?) }, stalled).await?;
            if buffer.len() >= progress.1 + PROGRESS_BYTES_MIN {
                progress = (Instant::now(), buffer.len());
            }
        }
        self.pending = Bytes::copy_from_slice(&buffer[size..]);
        buffer.truncate(size);
        Ok(Frame { capacity: buffer.capacity(), bytes: buffer.into(), charge })
    }

    async fn outlast_patience(&self, since: Instant) {
        let FrameLimits { memory, patience, patience_when_contended, .. } = &self.limits;
        let period = *patience.min(patience_when_contended);
        sleep(period.saturating_sub(since.elapsed())).await;
        while !memory.is_contended() && since.elapsed() < *patience {
            sleep(period).await;
        }
    }
}
