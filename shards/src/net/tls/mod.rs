//! TLS over a socket: receiving through it. A secured socket is used like any other.
//!
//! A connection waits in the ring with no buffer. When bytes come, the rest of what has arrived is
//! read into one buffer that the whole shard shares, which stays in the cache, and decrypted from
//! there into the frame. So a connection keeps only the part of a record that has come so far.

mod handshake;
mod session;

use std::cell::RefCell;
use std::io;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

pub use handshake::Handshakes;
pub(super) use session::RECORD_BYTES;
use session::Session;

use super::Socket;
use crate::ring::PROVIDED_BUFFER_BYTES;

/// Reading and decrypting this much takes about one slice.
const RECEIVE_BYTES_MAX: usize = 256 * 1024;

thread_local! {
    static RECEIVED: RefCell<Vec<u8>> = const { RefCell::new(Vec::new()) };
}

/// What a secured socket's clones share. Nobody ever waits for the lock: it is there because a
/// socket may change shards.
#[derive(Clone)]
pub(super) struct Tls(Arc<Mutex<Session>>);

impl Tls {
    pub(super) fn session(&self) -> MutexGuard<'_, Session> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Receives up to `len` bytes. Empty means the end.
    pub(super) async fn receive_small(
        &self,
        socket: &Socket,
        len: usize,
        expected: bool,
    ) -> io::Result<Vec<u8>> {
        loop {
            let Some(arrived) = self.arrival(socket, expected).await? else {
                return Ok(Vec::new());
            };
            let mut session = self.session();
            let more = if is_full(&arrived) { RECORD_BYTES } else { 0 };
            let mut plain =
                Vec::with_capacity(len.min(session.held_bytes() + arrived.len() + more));
            decrypt(&mut session, socket, &arrived, more, &mut plain)?;
            if !plain.is_empty() {
                return Ok(plain);
            }
        }
    }

    /// Receives at least one byte into the spare capacity of `buffer`.
    pub(super) async fn receive_into(
        &self,
        socket: &Socket,
        mut buffer: Vec<u8>,
    ) -> io::Result<Vec<u8>> {
        let len_before = buffer.len();
        while buffer.len() == len_before {
            let arrived = self.arrival(socket, true).await?.ok_or(io::ErrorKind::UnexpectedEof)?;
            // The last byte that is wanted may be the first of its record.
            let wanted = (buffer.capacity() - buffer.len() + RECORD_BYTES).min(RECEIVE_BYTES_MAX);
            let more = if is_full(&arrived) { wanted } else { 0 };
            decrypt(&mut self.session(), socket, &arrived, more, &mut buffer)?;
        }
        Ok(buffer)
    }

    /// Waits for a few bytes, unless some are decrypted already. None is the end.
    async fn arrival(&self, socket: &Socket, expected: bool) -> io::Result<Option<Vec<u8>>> {
        let is_within_record = match &*self.session() {
            session if session.has_unread() => return Ok(Some(Vec::new())),
            session if session.has_ended() => return Ok(None),
            session => session.held_bytes() > 0,
        };
        let arrived = socket.receive_small(PROVIDED_BUFFER_BYTES, expected || is_within_record);
        Ok(Some(arrived.await?).filter(|arrived| !arrived.is_empty()))
    }
}

/// If so, more has probably come.
fn is_full(arrived: &[u8]) -> bool {
    arrived.len() == PROVIDED_BUFFER_BYTES
}

/// Decrypts `arrived`, and up to `more` bytes that wait in the socket, into the spare capacity of
/// `plain`. The session keeps what does not fit.
fn decrypt(
    session: &mut Session,
    socket: &Socket,
    arrived: &[u8],
    more: usize,
    plain: &mut Vec<u8>,
) -> io::Result<()> {
    if session.has_unread() && arrived.is_empty() {
        session.read(plain);
        return Ok(());
    }
    RECEIVED.with_borrow_mut(|received| {
        let earlier = session.take_undecrypted();
        let mut len = earlier.len() + arrived.len();
        received.resize(received.len().max(len + more), 0);
        received[..earlier.len()].copy_from_slice(&earlier);
        received[earlier.len()..len].copy_from_slice(arrived);
        if more > 0 {
            len += socket.receive_now(&mut received[len..len + more]);
        }
        session.decrypt(&mut received[..len], plain)
    })
}

impl std::fmt::Debug for Tls {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Tls")
    }
}
