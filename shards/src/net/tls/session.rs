//! One connection's TLS state, with no I/O: records in, bytes out, and the other way round.

use std::io;
use std::ops::ControlFlow::{self, Break, Continue};

use bytes::{Buf, Bytes, BytesMut};
use rustls::CommonState;
use rustls::client::UnbufferedClientConnection;
use rustls::server::UnbufferedServerConnection;
use rustls::unbuffered::{ConnectionState, EncodeError, EncryptError, UnbufferedStatus};
use rustls::unbuffered::{EncodeTlsData, WriteTraffic};

/// The most that one record carries.
pub(in crate::net) const RECORD_BYTES: usize = 16 * 1024;
/// The most that any of the ciphers adds to a record.
const OVERHEAD_BYTES: usize = 29;
/// A message of the handshake is kept whole until its last record has come.
const UNDECRYPTED_BYTES_MAX: usize = 64 * 1024;

pub(super) enum Connection {
    Client(UnbufferedClientConnection),
    Server(UnbufferedServerConnection),
}

pub(in crate::net) struct Session {
    connection: Connection,
    /// Received, and not yet a whole record or message. rustls must see it again at every call.
    undecrypted: Vec<u8>,
    output: Output,
    /// After an error or the farewell, rustls is not called again.
    is_over: bool,
    /// Whether a part of a record may be all that has left.
    pub(in crate::net) is_sending: bool,
}

/// What has come out of rustls. While idle, it holds no memory.
#[derive(Default)]
struct Output {
    unread: BytesMut,
    unsent: Vec<u8>,
    has_ended: bool,
}

enum Job<'a> {
    /// Into the spare capacity.
    Decrypt(&'a mut Vec<u8>),
    Encrypt(&'a [Bytes]),
    SayFarewell,
}

impl Session {
    pub(super) fn new(connection: Connection) -> Self {
        let (undecrypted, output) = Default::default();
        Self { connection, undecrypted, output, is_over: false, is_sending: false }
    }

    pub(super) fn state(&self) -> &CommonState {
        match &self.connection {
            Connection::Client(connection) => connection,
            Connection::Server(connection) => connection,
        }
    }

    /// What has been received and not handed on, decrypted or not.
    pub(super) fn held_bytes(&self) -> usize {
        self.undecrypted.len() + self.output.unread.len()
    }

    pub(super) fn has_unread(&self) -> bool {
        !self.output.unread.is_empty()
    }

    pub(super) fn has_unsent(&self) -> bool {
        !self.output.unsent.is_empty()
    }

    /// Whether the other end has said that it sends no more.
    pub(super) fn has_ended(&self) -> bool {
        self.output.has_ended
    }

    /// Moves decrypted bytes into the spare capacity of `plain`.
    pub(super) fn read(&mut self, plain: &mut Vec<u8>) {
        let unread = &mut self.output.unread;
        unread.advance(fill(plain, unread));
        if unread.is_empty() {
            *unread = BytesMut::new();
        }
    }

    /// What the next call of [`Self::decrypt`] must begin with.
    pub(super) fn take_undecrypted(&mut self) -> Vec<u8> {
        std::mem::take(&mut self.undecrypted)
    }

    pub(super) fn take_unsent(&mut self) -> Vec<u8> {
        std::mem::take(&mut self.output.unsent)
    }

    /// Decrypts every whole record into the spare capacity of `plain`, and keeps the rest.
    pub(super) fn decrypt(&mut self, received: &mut [u8], plain: &mut Vec<u8>) -> io::Result<()> {
        let used = self.run(received, Job::Decrypt(plain))?;
        if received.len() - used > UNDECRYPTED_BYTES_MAX {
            self.is_over = true;
            return Err(invalid("a message of the TLS handshake is too large"));
        }
        self.undecrypted = received[used..].to_vec();
        Ok(())
    }

    /// Returns the records for `pieces`, after any that TLS itself has to send.
    pub(in crate::net) fn encrypt(&mut self, pieces: &[Bytes]) -> io::Result<Vec<u8>> {
        self.is_sending = true;
        self.write(Job::Encrypt(pieces))
    }

    /// Ends the session. Returns the record that says so, if it can be sent.
    pub(in crate::net) fn farewell(&mut self) -> Option<Vec<u8>> {
        let records = (!self.is_sending).then(|| self.write(Job::SayFarewell).ok()).flatten();
        self.is_over = true;
        records
    }

    fn write(&mut self, job: Job) -> io::Result<Vec<u8>> {
        let mut undecrypted = self.take_undecrypted();
        let used = self.run(&mut undecrypted, job)?;
        undecrypted.drain(..used);
        self.undecrypted = undecrypted;
        Ok(self.take_unsent())
    }

    /// Returns how many bytes of `received` are done with. After an error, an alert may be unsent.
    fn run(&mut self, received: &mut [u8], mut job: Job) -> io::Result<usize> {
        if self.is_over {
            return Err(io::ErrorKind::BrokenPipe.into());
        }
        let mut used = 0;
        loop {
            match self.step(received, &mut used, &mut job) {
                Ok(Continue(())) => {}
                Ok(Break(())) => return Ok(used),
                Err(error) => {
                    self.is_over = true;
                    while self.state().wants_write()
                        && self.step(received, &mut used, &mut job).is_ok()
                    {}
                    return Err(error);
                }
            }
        }
    }

    fn step(
        &mut self,
        received: &mut [u8],
        used: &mut usize,
        job: &mut Job,
    ) -> io::Result<ControlFlow<()>> {
        let rest = &mut received[*used..];
        match &mut self.connection {
            Connection::Client(it) => self.output.follow(it.process_tls_records(rest), used, job),
            Connection::Server(it) => self.output.follow(it.process_tls_records(rest), used, job),
        }
    }
}

impl Output {
    /// Does what rustls asks for. Breaks once it needs more records.
    fn follow<D>(
        &mut self,
        status: UnbufferedStatus<D>,
        used: &mut usize,
        job: &mut Job,
    ) -> io::Result<ControlFlow<()>> {
        *used += status.discard;
        match (status.state.map_err(invalid)?, job) {
            (ConnectionState::ReadTraffic(mut traffic), Job::Decrypt(plain)) => {
                while let Some(record) = traffic.next_record() {
                    let record = record.map_err(invalid)?;
                    *used += record.discard;
                    let taken =
                        if self.unread.is_empty() { fill(plain, record.payload) } else { 0 };
                    self.unread.extend_from_slice(&record.payload[taken..]);
                }
            }
            (ConnectionState::EncodeTlsData(message), _) => self.encode(message)?,
            // It leaves before whatever is encrypted next, which is all that rustls needs.
            (ConnectionState::TransmitTlsData(message), _) => message.done(),
            (ConnectionState::PeerClosed, _) => self.has_ended = true,
            (ConnectionState::WriteTraffic(mut traffic), Job::Encrypt(pieces)) => {
                return self.encrypt(&mut traffic, pieces).map(Break);
            }
            (ConnectionState::WriteTraffic(mut traffic), Job::SayFarewell) => {
                return self.append(0, |room| traffic.queue_close_notify(room)).map(Break);
            }
            (
                ConnectionState::WriteTraffic(_)
                | ConnectionState::BlockedHandshake
                | ConnectionState::Closed,
                Job::Decrypt(_),
            ) => return Ok(Break(())),
            _ => return Err(io::ErrorKind::BrokenPipe.into()),
        }
        Ok(Continue(()))
    }

    fn encode<D>(&mut self, mut message: EncodeTlsData<D>) -> io::Result<()> {
        self.append(0, |room| {
            message.encode(room).map_err(|error| match error {
                EncodeError::InsufficientSize(error) => error.into(),
                EncodeError::AlreadyEncoded => EncryptError::EncryptExhausted,
            })
        })
    }

    /// Makes full records, whatever the pieces' sizes. Only one that spans pieces is gathered.
    fn encrypt<D>(&mut self, traffic: &mut WriteTraffic<D>, pieces: &[Bytes]) -> io::Result<()> {
        let mut left: usize = pieces.iter().map(Bytes::len).sum();
        self.unsent.reserve(left + left.div_ceil(RECORD_BYTES) * OVERHEAD_BYTES);
        let mut gathered = Vec::new();
        for mut rest in pieces.iter().map(|piece| &piece[..]) {
            while !rest.is_empty() {
                let record_bytes = RECORD_BYTES.min(gathered.len() + left);
                let mut record;
                (record, rest) = rest.split_at(rest.len().min(record_bytes - gathered.len()));
                left -= record.len();
                if record.len() < record_bytes {
                    gathered.reserve_exact(record_bytes - gathered.len());
                    gathered.extend_from_slice(record);
                    record = &gathered;
                }
                if record.len() == record_bytes {
                    let room_bytes = record_bytes + OVERHEAD_BYTES;
                    self.append(room_bytes, |room| traffic.encrypt(record, room))?;
                    gathered.clear();
                }
            }
        }
        Ok(())
    }

    /// Lets `write` add to what is unsent, with more room if it asks for that.
    fn append(
        &mut self,
        mut room_bytes: usize,
        mut write: impl FnMut(&mut [u8]) -> Result<usize, EncryptError>,
    ) -> io::Result<()> {
        let start = self.unsent.len();
        loop {
            self.unsent.resize(start + room_bytes, 0);
            let written = write(&mut self.unsent[start..]);
            self.unsent.truncate(start + written.as_ref().unwrap_or(&0));
            match written {
                Err(EncryptError::InsufficientSize(error)) => room_bytes = error.required_size,
                written => return written.map(drop).map_err(invalid),
            }
        }
    }
}

/// Copies what fits into the spare capacity of `plain`, and returns how much that was.
fn fill(plain: &mut Vec<u8>, bytes: &[u8]) -> usize {
    let len = bytes.len().min(plain.capacity() - plain.len());
    plain.extend_from_slice(&bytes[..len]);
    len
}

pub(super) fn invalid(error: impl Into<Box<dyn std::error::Error + Send + Sync>>) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, error)
}
