//! A connection under load, which never blocks.

use std::collections::VecDeque;
use std::io::{self, IoSlice, Write};

use bytes::{Buf, Bytes};
use mio::event::Event;
use mio::net::TcpStream;
use mio::{Interest, Registry, Token};

use crate::connection::{Connection, Versions};
use crate::error::Failure;
use crate::inbox::Inbox;

const MAX_FRAMES_PER_WRITE: usize = 16;

pub(super) struct Link {
    pub(super) versions: Versions,
    address: String,
    stream: TcpStream,
    inbox: Inbox,
    /// Bounded by the requests in flight.
    unsent: VecDeque<Bytes>,
}

impl Link {
    pub(super) fn new(
        connection: Connection,
        registry: &Registry,
        token: Token,
    ) -> Result<Self, Failure> {
        let Connection { address, versions, stream, inbox } = connection;
        stream.set_nonblocking(true).map_err(Failure::Host)?;
        let mut stream = TcpStream::from_std(stream);
        let interests = Interest::READABLE | Interest::WRITABLE;
        registry.register(&mut stream, token, interests).map_err(Failure::Host)?;
        Ok(Self { versions, address, stream, inbox, unsent: VecDeque::new() })
    }

    pub(super) fn queue(&mut self, frame: Bytes) {
        self.unsent.push_back(frame);
    }

    /// Writes as much as the socket takes. The frames share a write.
    pub(super) fn flush(&mut self) -> Result<(), Failure> {
        while !self.unsent.is_empty() {
            let mut slices = [IoSlice::new(&[]); MAX_FRAMES_PER_WRITE];
            for (slice, frame) in slices.iter_mut().zip(&self.unsent) {
                *slice = IoSlice::new(frame);
            }
            let count = self.unsent.len().min(MAX_FRAMES_PER_WRITE);
            let mut written = match self.stream.write_vectored(&slices[..count]) {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => return Ok(()),
                outcome => outcome.map_err(Failure::network(&self.address))?,
            };
            while let Some(frame) = self.unsent.pop_front_if(|frame| frame.len() <= written) {
                written -= frame.len();
            }
            if let Some(frame) = self.unsent.front_mut() {
                frame.advance(written);
            }
        }
        Ok(())
    }

    /// Goes on writing, and hands over the frames that have arrived.
    pub(super) fn on_ready(
        &mut self,
        event: &Event,
        mut on_frame: impl FnMut(Bytes) -> Result<(), Failure>,
    ) -> Result<(), Failure> {
        self.flush()?;
        loop {
            let drained = match self.inbox.read(&self.stream) {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => return Ok(()),
                outcome => outcome.map_err(Failure::network(&self.address))?,
            };
            while let Some(frame) = self.inbox.take_frame() {
                on_frame(frame)?;
            }
            // More data would raise another event, but a close that came with this one would not.
            if drained && !event.is_read_closed() {
                return Ok(());
            }
        }
    }
}
