//! The clock, disk and network as the broker sees them.
//!
//! Everything with I/O is written against [`Host`], so that the simulation runs the shipped code.
//! [`Ring`] is the real one.

mod ring;
mod time;

use std::io;
use std::net::SocketAddr;
use std::path::Path;
use std::time::{Duration, Instant};

use bytes::Bytes;
pub(crate) use ring::Ring;
pub(crate) use shards::fs::{Entry, Open, Space, Urgency};
pub(crate) use shards::net::{FileRange, Frame, FrameError, FrameLimits, Piece};
pub(crate) use time::{Slice, timeout};

/// One thread of one broker process.
pub(crate) trait Host: Clock + Disk + Network + Clone + 'static {
    /// Runs a task on this thread, beginning after the caller has yielded.
    fn spawn(&self, task: impl Future<Output = ()> + 'static);

    fn random(&self) -> u128;

    /// How long this thread has not been asleep.
    fn busy_time(&self) -> Duration;
}

pub(crate) trait Clock {
    fn now(&self) -> Instant;

    /// Milliseconds since 1970, for timestamps. It may jump.
    fn wall_ms(&self) -> i64;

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

    fn reader(&self, socket: &Self::Socket, limits: FrameLimits) -> Self::Reader;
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
