//! The real host: the calling shard's ring.

use std::io;
use std::net::SocketAddr;
use std::path::Path;
use std::time::{Duration, Instant};

use bytes::Bytes;
use rustix::io::Errno;
use shards::fs::{self, File};
use shards::net::{FrameReader, Listener, Socket};

use super::*;

#[derive(Clone, Copy)]
pub(crate) struct Ring;

impl Host for Ring {
    fn spawn(&self, task: impl Future<Output = ()> + 'static) {
        shards::spawn(task);
    }

    fn random(&self) -> u128 {
        let mut bytes = [0; 16];
        getrandom::fill(&mut bytes).expect("every kernel with io_uring has getrandom");
        u128::from_ne_bytes(bytes)
    }

    fn busy_time(&self) -> Duration {
        shards::busy_time()
    }

    fn round_time(&self) -> Duration {
        shards::round_time()
    }

    fn stamp(&self) -> Stamp {
        shards::stamp()
    }

    fn fresh_stamp(&self) -> Stamp {
        shards::fresh_stamp()
    }

    fn stalls(&self) -> Stalls {
        shards::stalls()
    }

    fn take_longest_stall(&self) -> Option<Stall> {
        shards::take_longest_stall()
    }
}

impl Clock for Ring {
    fn now(&self) -> Instant {
        Instant::now()
    }

    fn wall_ms(&self) -> i64 {
        shards::wall_ms()
    }

    fn recently(&self) -> (Instant, i64) {
        shards::recent_time()
    }

    fn sleep_until(&self, deadline: Instant) -> impl Future<Output = ()> {
        shards::sleep_until(deadline)
    }

    fn background_turn(&self) -> impl Future<Output = ()> {
        shards::background_turn()
    }
}

impl Disk for Ring {
    type File = File;

    async fn open(&self, path: &Path, open: Open) -> io::Result<File> {
        with_descriptor(|| File::open(path, open)).await
    }

    async fn read_at(&self, file: &File, position: u64, len: usize) -> io::Result<Bytes> {
        file.read_at(position, len).await
    }

    async fn write_at(&self, file: &File, position: u64, data: Vec<Bytes>) -> io::Result<()> {
        file.write_at(position, data).await
    }

    async fn allocate(&self, file: &File, len_bytes: u64) -> io::Result<()> {
        file.allocate(len_bytes).await
    }

    async fn truncate(&self, file: &File, len_bytes: u64) -> io::Result<()> {
        file.truncate(len_bytes).await
    }

    async fn sync(&self, file: &File, urgency: Urgency) -> io::Result<()> {
        file.sync(urgency).await
    }

    async fn create_dir(&self, path: &Path) -> io::Result<()> {
        fs::create_dir(path).await
    }

    async fn sync_dir(&self, path: &Path, urgency: Urgency) -> io::Result<()> {
        with_descriptor(|| fs::sync_dir(path, urgency)).await
    }

    async fn list(&self, path: &Path) -> io::Result<Vec<Entry>> {
        with_descriptor(|| fs::list(path)).await
    }

    async fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        fs::rename(from, to).await
    }

    async fn remove_file(&self, path: &Path) -> io::Result<()> {
        fs::remove_file(path).await
    }

    async fn remove_dir(&self, path: &Path) -> io::Result<()> {
        fs::remove_dir(path).await
    }

    async fn space(&self, path: &Path) -> io::Result<Space> {
        fs::space(path).await
    }
}

/// Waits out a shortage of descriptors, which says nothing about the disk and must not fail it.
async fn with_descriptor<T, F>(attempt: impl Fn() -> F) -> io::Result<T>
where
    F: Future<Output = io::Result<T>>,
{
    let mut warned = false;
    loop {
        match attempt().await {
            Err(e) if matches!(Errno::from_io_error(&e), Some(Errno::MFILE | Errno::NFILE)) => {
                if !std::mem::replace(&mut warned, true) {
                    tracing::warn!("waiting to open a file: {e}; raise `ulimit -n`");
                }
                shards::sleep(Duration::from_millis(100)).await;
            }
            result => return result,
        }
    }
}

impl Network for Ring {
    type Listener = Listener;
    type Socket = Socket;
    type Reader = FrameReader;

    async fn connect(&self, host: &str, port: u16) -> io::Result<Socket> {
        Socket::connect(host, port).await
    }

    async fn accept(&self, listener: &Listener) -> io::Result<Socket> {
        listener.accept().await
    }

    fn peer(&self, socket: &Socket) -> SocketAddr {
        socket.peer()
    }

    async fn accept_tls(
        &self,
        socket: Socket,
        config: Arc<ServerConfig>,
        handshakes: &Handshakes,
    ) -> io::Result<(Socket, Option<CertificateDer<'static>>)> {
        socket.accept_tls(config, handshakes).await
    }

    async fn connect_tls(
        &self,
        socket: Socket,
        config: Arc<ClientConfig>,
        name: ServerName<'static>,
    ) -> io::Result<Socket> {
        socket.connect_tls(config, name).await
    }

    fn reader(&self, socket: &Socket, limits: FrameLimits) -> FrameReader {
        FrameReader::new(socket.clone(), limits)
    }

    fn set_limits(&self, reader: &mut FrameReader, limits: FrameLimits) {
        reader.set_limits(limits);
    }

    async fn receive(&self, reader: &mut FrameReader) -> Result<Frame, FrameError> {
        reader.next().await
    }

    async fn send(&self, socket: &Socket, pieces: Vec<Piece>) -> io::Result<()> {
        socket.send(pieces).await
    }

    async fn peek(&self, socket: &Socket, len: usize) -> io::Result<Vec<u8>> {
        socket.peek(len).await
    }

    async fn hung_up(&self, socket: &Socket) {
        socket.hung_up().await;
    }

    fn shut_down(&self, socket: &Socket) {
        socket.shut_down();
    }
}
