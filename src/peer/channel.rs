//! The two halves of a connection between nodes.
//!
//! A message travels as a run of small frames, each led by a byte that says whether more follow.
//! So one small limit on frames serves the handshake too, and a large message that is slow to
//! arrive can be told from a connection that has gone silent.

use std::rc::Rc;
use std::time::Duration;

use bytes::{BufMut, Bytes};
use protocol::{DecodeError, Wire};
use shards::{Budget, Priority};

use super::PeerError;
use crate::host::{Frame, FrameError, FrameLimits, Host, Piece, timeout};

pub(super) const MESSAGE_BYTES_MAX: usize = 1 << 30;
const PART_BYTES_MAX: usize = 64 << 10;
/// How long a message that has begun may stall.
const PATIENCE: Duration = Duration::from_secs(30);

pub(crate) struct Sender<H: Host> {
    connection: Rc<Connection<H>>,
    pub(super) version: i16,
}

pub(crate) struct Receiver<H: Host> {
    connection: Rc<Connection<H>>,
    reader: H::Reader,
    pub(super) version: i16,
}

struct Connection<H: Host> {
    host: H,
    socket: H::Socket,
}

impl<H: Host> Drop for Connection<H> {
    fn drop(&mut self) {
        self.host.shut_down(&self.socket);
    }
}

pub(super) fn reader<H: Host>(host: &H, socket: &H::Socket) -> H::Reader {
    reader_up_to(host, socket, usize::MAX)
}

pub(super) fn reader_up_to<H: Host>(host: &H, socket: &H::Socket, size_max: usize) -> H::Reader {
    // A connection holds one frame at a time, so it never waits for these budgets.
    let limits = FrameLimits {
        size_max: size_max.min(1 + PART_BYTES_MAX),
        memory: Budget::new(8 * PART_BYTES_MAX),
        credit: Budget::new(8 * PART_BYTES_MAX),
        priority: |_| Priority::Control,
        patience: PATIENCE,
        patience_when_contended: PATIENCE,
    };
    host.reader(socket, limits)
}

pub(super) fn halves<H: Host>(host: &H, socket: H::Socket) -> (Sender<H>, Receiver<H>) {
    let reader = reader(host, &socket);
    let connection = Rc::new(Connection { host: host.clone(), socket });
    let sender = Sender { connection: Rc::clone(&connection), version: 0 };
    (sender, Receiver { connection, reader, version: 0 })
}

impl<H: Host> Sender<H> {
    /// After an error or a dropped future, the channel must be dropped.
    pub(crate) async fn send(&mut self, message: &impl Wire) -> Result<(), PeerError> {
        let mut rest = protocol::encode(message, self.version);
        if rest.len() > MESSAGE_BYTES_MAX {
            return Err(PeerError::TooLarge);
        }
        let mut pieces = Vec::new();
        loop {
            let part = rest.split_to(rest.len().min(PART_BYTES_MAX));
            let mut head = size_bytes(1 + part.len());
            head.put_u8((!rest.is_empty()).into());
            pieces.extend([Piece::Bytes(head.into()), Piece::Bytes(part)]);
            if rest.is_empty() {
                return self.send_pieces(pieces).await;
            }
        }
    }

    pub(super) async fn send_frame(&mut self, contents: Bytes) -> Result<(), PeerError> {
        let head = size_bytes(contents.len());
        self.send_pieces(vec![Piece::Bytes(head.into()), Piece::Bytes(contents)]).await
    }

    async fn send_pieces(&mut self, pieces: Vec<Piece<H::File>>) -> Result<(), PeerError> {
        let Connection { host, socket } = &*self.connection;
        host.send(socket, pieces).await.map_err(PeerError::Send)
    }
}

fn size_bytes(size: usize) -> Vec<u8> {
    (size as u32).to_be_bytes().to_vec()
}

impl<H: Host> Receiver<H> {
    /// Fails once nothing has arrived for `patience`. After an error or a dropped future, the
    /// channel must be dropped.
    pub(crate) async fn receive<T: Wire>(&mut self, patience: Duration) -> Result<T, PeerError> {
        let first = self.receive_frame_within(patience).await?;
        self.receive_rest(first, patience).await
    }

    async fn receive_rest<T: Wire>(
        &mut self,
        mut frame: Frame,
        patience: Duration,
    ) -> Result<T, PeerError> {
        let mut message = Vec::new();
        loop {
            let (&has_more, part) = frame.bytes.split_first().ok_or(DecodeError::Truncated)?;
            if message.len() + part.len() > MESSAGE_BYTES_MAX {
                return Err(PeerError::TooLarge);
            }
            message.extend_from_slice(part);
            if has_more == 0 {
                return Ok(protocol::decode(message.into(), self.version)?);
            }
            drop(frame);
            frame = self.receive_frame_within(patience).await?;
        }
    }

    async fn receive_frame_within(&mut self, patience: Duration) -> Result<Frame, PeerError> {
        let host = &self.connection.host;
        let frame = timeout(host, patience, host.receive(&mut self.reader)).await;
        Ok(frame.ok_or(PeerError::Silent)??)
    }

    pub(super) async fn receive_frame(&mut self) -> Result<Frame, FrameError> {
        self.connection.host.receive(&mut self.reader).await
    }
}
