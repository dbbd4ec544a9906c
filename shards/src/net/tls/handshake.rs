//! Opening a TLS session, in such a way that a storm of callers cannot take over the shard.

use std::io;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use futures_lite::future::or;
use rustls::client::UnbufferedClientConnection;
use rustls::pki_types::{CertificateDer, ServerName};
use rustls::server::UnbufferedServerConnection;
use rustls::{ClientConfig, ServerConfig};

use super::session::{Connection, Session, invalid};
use super::{Tls, decrypt};
use crate::net::{Piece, Socket};
use crate::ring::PROVIDED_BUFFER_BYTES;
use crate::{Budget, SLICE, background_turn, sleep};

/// Most handshakes never hold more than this, so those that stall cannot keep them out.
const UNCHARGED_BYTES_MAX: usize = 8 * 1024;
const MEMORY_BYTES: usize = 4 << 20;
/// The clock also runs while the thread is preempted.
const OWED_TURNS_MAX: u128 = 32;

/// The handshakes of one listener on one shard. Their work is done in the low-share queue, where
/// they hold two places at most, so that other long work does not wait behind all of them.
pub struct Handshakes {
    /// For the first answer, which takes a signature.
    openings: Line,
    /// Apart from those, so that a handshake that has begun does not wait behind all the new ones.
    endings: Line,
    memory: Budget,
    patience: Duration,
}

#[derive(Default)]
struct Line(async_lock::Mutex<()>);

impl Handshakes {
    /// A caller has `patience` to get its first answer, and as much again for the rest.
    pub fn new(patience: Duration) -> Self {
        let (openings, endings) = Default::default();
        Self { openings, endings, memory: Budget::new(MEMORY_BYTES), patience }
    }

    /// Receives once, and works on that in `line`.
    async fn hear(&self, line: &Line, socket: &Socket, session: &mut Session) -> io::Result<()> {
        let charged_bytes = session.held_bytes().saturating_sub(UNCHARGED_BYTES_MAX);
        let charge = self.memory.try_take(charged_bytes);
        let _charge = charge.ok_or_else(|| invalid("too many large handshakes are under way"))?;
        let arrived = socket.receive_handshake().await?;
        let _place = line.0.lock().await;
        background_turn().await;
        let began = Instant::now();
        let heard = decrypt(session, socket, &arrived, 0, &mut Vec::new());
        // A signature cannot be cut into slices, so they are paid for afterwards.
        for _ in 0..(began.elapsed().as_micros() / SLICE.as_micros()).min(OWED_TURNS_MAX) {
            background_turn().await;
        }
        heard
    }

    async fn in_time(&self, work: impl Future<Output = io::Result<()>>) -> io::Result<()> {
        let expiry = async {
            sleep(self.patience).await;
            Err(io::ErrorKind::TimedOut.into())
        };
        or(work, expiry).await
    }
}

impl Socket {
    /// Answers a handshake. Returns the secured socket, and the caller's certificate if it has
    /// shown one. An error of the kind `InvalidData` may hold one of rustls's.
    pub async fn accept_tls(
        self,
        config: Arc<ServerConfig>,
        handshakes: &Handshakes,
    ) -> io::Result<(Self, Option<CertificateDer<'static>>)> {
        let connection = UnbufferedServerConnection::new(config).map_err(invalid)?;
        let mut session = Session::new(Connection::Server(connection));
        let opening = async {
            while !session.has_unsent() {
                handshakes.hear(&handshakes.openings, &self, &mut session).await?;
            }
            Ok(())
        };
        let mut outcome = handshakes.in_time(opening).await;
        if outcome.is_ok() {
            let hear =
                async |session: &mut _| handshakes.hear(&handshakes.endings, &self, session).await;
            outcome = handshakes.in_time(self.shake(&mut session, hear)).await;
        }
        let certificate = session.state().peer_certificates().and_then(<[_]>::first).cloned();
        Ok((self.conclude(session, outcome)?, certificate))
    }

    /// Opens a handshake. Towards a silent host it may never end.
    pub async fn connect_tls(
        self,
        config: Arc<ClientConfig>,
        name: ServerName<'static>,
    ) -> io::Result<Self> {
        let connection = UnbufferedClientConnection::new(config, name).map_err(invalid)?;
        let mut session = Session::new(Connection::Client(connection));
        session.decrypt(&mut [], &mut Vec::new())?;
        let hear = async |session: &mut _| {
            let arrived = self.receive_handshake().await?;
            decrypt(session, &self, &arrived, 0, &mut Vec::new())
        };
        let outcome = self.shake(&mut session, hear).await;
        self.conclude(session, outcome)
    }

    async fn shake(
        &self,
        session: &mut Session,
        hear: impl AsyncFn(&mut Session) -> io::Result<()>,
    ) -> io::Result<()> {
        loop {
            if session.has_unsent() {
                self.send(vec![Piece::Bytes(session.take_unsent().into())]).await?;
            }
            if !session.state().is_handshaking() {
                return Ok(());
            }
            hear(session).await?;
        }
    }

    async fn receive_handshake(&self) -> io::Result<Vec<u8>> {
        let arrived = self.receive_small(PROVIDED_BUFFER_BYTES, false).await?;
        if arrived.is_empty() { Err(io::ErrorKind::UnexpectedEof.into()) } else { Ok(arrived) }
    }

    fn conclude(self, mut session: Session, outcome: io::Result<()>) -> io::Result<Self> {
        // The alert tells the other end why.
        outcome.inspect_err(|_| self.send_last(&session.take_unsent()))?;
        // What has just been encrypted is in the cache, where a copy costs less than pinning.
        Ok(Self { tls: Some(Tls(Arc::new(Mutex::new(session)))), zero_copy: false, ..self })
    }
}
