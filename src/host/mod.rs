//! The clock, disk and network as the broker sees them.
//!
//! Everything with I/O is written against [`Host`], so that the simulation runs the shipped code.
//! [`Ring`] is the real one.

mod ring;
mod time;

use std::io;
use std::net::SocketAddr;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
pub(crate) use ring::Ring;
use security::tls::rustls::pki_types::{CertificateDer, ServerName};
use security::tls::rustls::{ClientConfig, ServerConfig};
pub(crate) use shards::fs::{Entry, Open, Space, Urgency};
pub(crate) use shards::net::{FileRange, Frame, FrameError, FrameLimits, Handshakes, Piece};
pub(crate) use shards::{Stall, Stalls, Stamp};
pub(crate) use time::{Slice, timeout};

/// One thread of one broker process.
pub(crate) trait Host: Clock + Disk + Network + Clone + 'static {
    /// Runs a task on this thread, beginning after the caller has yielded.
    fn spawn(&self, task: impl Future<Output = ()> + 'static);

    fn random(&self) -> u128;

    /// How long this thread has not been asleep.
    fn busy_time(&self) -> Duration;

    /// How long this thread has been computing since it last looked for I/O.
    fn round_time(&self) -> Duration {
        Duration::ZERO
    }

    /// The time at which this thread last looked, so it costs nothing. It is only for the metrics,
    /// and stands still without them. So do the next three.
    fn stamp(&self) -> Stamp {
        Stamp::default()
    }

    /// Looks again.
    fn fresh_stamp(&self) -> Stamp {
        Stamp::default()
    }

    fn stalls(&self) -> Stalls {
        Stalls::default()
    }

    fn take_longest_stall(&self) -> Option<Stall> {
        None
    }
}

pub(crate) trait Clock {
    fn now(&self) -> Instant;

    /// Milliseconds since 1970, for timestamps. It may jump.
    fn wall_ms(&self) -> i64;

    /// `now` and `wall_ms`, at some point since this thread last received anything. All that came
    /// together shares one reading.
    fn recently(&self) -> (Instant, i64) {
        (self.now(), self.wall_ms())
    }

    fn sleep_until(&self, deadline: Instant) -> impl Future<Output = ()>;

    fn sleep(&self, duration: Duration) -> impl Future<Output = ()> {
        const FOREVER: Duration = Duration::from_secs(100 * 365 * 86_400);
        self.sleep_until(self.now() + duration.min(FOREVER))
    }

    /// Waits for a turn in the low-share queue.
    fn background_turn(&self) -> impl Future<Output = ()>;
}

/// What a call has done survives the process. It survives the machine only once synced: a file's
/// contents by `sync`, and a name by `sync_dir` of its directory.
pub(crate) trait Disk {
    /// Stays readable after its name is gone, and may cross to other threads.
    type File: Clone + 'static;

    async fn open(&self, path: &Path, open: Open) -> io::Result<Self::File>;
    /// Returns fewer than `len` bytes only where the file ends.
    async fn read_at(&self, file: &Self::File, position: u64, len: usize) -> io::Result<Bytes>;
    async fn write_at(&self, file: &Self::File, position: u64, data: Vec<Bytes>) -> io::Result<()>;
    /// Takes the disk's space for the first `len_bytes`, without writing them.
    async fn allocate(&self, file: &Self::File, len_bytes: u64) -> io::Result<()>;
    async fn truncate(&self, file: &Self::File, len_bytes: u64) -> io::Result<()>;
    async fn sync(&self, file: &Self::File, urgency: Urgency) -> io::Result<()>;

    async fn create_dir(&self, path: &Path) -> io::Result<()>;
    async fn sync_dir(&self, path: &Path, urgency: Urgency) -> io::Result<()>;
    /// In the order of the names.
    async fn list(&self, path: &Path) -> io::Result<Vec<Entry>>;
    async fn rename(&self, from: &Path, to: &Path) -> io::Result<()>;
    async fn remove_file(&self, path: &Path) -> io::Result<()>;
    async fn remove_dir(&self, path: &Path) -> io::Result<()>;
    async fn space(&self, path: &Path) -> io::Result<Space>;
}

/// Connections that carry frames, each led by its size as a big-endian 32-bit number.
pub(crate) trait Network: Disk {
    type Listener: 'static;
    /// Clones share the connection, which ends when they and its reader are all gone.
    type Socket: Clone + 'static;
    type Reader: 'static;

    /// Fails with `ConnectionRefused` when the host is there and the process is not. Towards a
    /// silent host it may never end.
    async fn connect(&self, host: &str, port: u16) -> io::Result<Self::Socket>;
    async fn accept(&self, listener: &Self::Listener) -> io::Result<Self::Socket>;
    fn peer(&self, socket: &Self::Socket) -> SocketAddr;

    /// Answers a TLS handshake, on a socket that has no clone and no reader. Returns one that is used
    /// like any other, but for `peek`, and the caller's certificate.
    async fn accept_tls(
        &self,
        socket: Self::Socket,
        config: Arc<ServerConfig>,
        handshakes: &Handshakes,
    ) -> io::Result<(Self::Socket, Option<CertificateDer<'static>>)>;
    /// The calling end of the same. Towards a silent host it may never end.
    async fn connect_tls(
        &self,
        socket: Self::Socket,
        config: Arc<ClientConfig>,
        name: ServerName<'static>,
    ) -> io::Result<Self::Socket>;

    fn reader(&self, socket: &Self::Socket, limits: FrameLimits) -> Self::Reader;
    /// From the next frame on.
    fn set_limits(&self, reader: &mut Self::Reader, limits: FrameLimits);
    /// Dropping the future loses bytes: the connection must then end.
    async fn receive(&self, reader: &mut Self::Reader) -> Result<Frame, FrameError>;
    /// The pieces make up whole frames, sizes included. One send at a time; after an error or a
    /// dropped future, the connection must end.
    async fn send(&self, socket: &Self::Socket, pieces: Vec<Piece<Self::File>>) -> io::Result<()>;

    /// Waits for bytes, and returns up to `len` of them, leaving them to be received. Empty means
    /// the end.
    async fn peek(&self, socket: &Self::Socket, len: usize) -> io::Result<Vec<u8>>;
    /// Waits until the other end has closed.
    async fn hung_up(&self, socket: &Self::Socket);
    fn shut_down(&self, socket: &Self::Socket);
}
