//! The hazards of the ring and of memory, on real rings, sockets and files; and what the tests share.

mod allocations;
mod budget;
mod clock;
mod files;
mod frames;
mod lifetimes;
mod mailbox;
mod placement;
mod rounds;
mod scheduling;
mod sending;
mod witness;

use std::io::Read;
use std::net::{Ipv4Addr, TcpStream};
use std::path::Path;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use bytes::Bytes;
use futures_channel::oneshot;
use futures_lite::future::poll_once;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use socket2::{Domain, Type};
pub(crate) use witness::Witness;

use crate::fs::{File, Open};
use crate::net::{ListenOptions, Listener, Socket};
use crate::{Placement, allowed_cores, ring, sleep, start};

const KIB: usize = 1024;
const MIB: usize = 1024 * KIB;

fn anywhere() -> Placement {
    Placement { name: "test".into(), core: None, worker_cores: allowed_cores().unwrap() }
}

fn on_shard<T: Send + 'static>(main: impl AsyncFnOnce() -> T + Send + 'static) -> T {
    on_shard_at(anywhere(), main)
}

/// Runs `main` on a new shard, to the shard's exit. A hang is a failure.
fn on_shard_at<T: Send + 'static>(
    placement: Placement,
    main: impl AsyncFnOnce() -> T + Send + 'static,
) -> T {
    let files = getrlimit(Resource::Nofile);
    setrlimit(Resource::Nofile, Rlimit { current: files.maximum, ..files }).unwrap();
    let shard = start(placement, move || main()).unwrap();
    let (exited, exit) = mpsc::channel();
    std::thread::spawn(move || exited.send(shard.join()));
    match exit.recv_timeout(Duration::from_secs(60)) {
        Ok(result) => result,
        Err(RecvTimeoutError::Timeout) => panic!("the shard hangs"),
        Err(RecvTimeoutError::Disconnected) => panic!("the shard panicked"),
    }
}

/// Starts a blocking call on a plain thread.
fn off_shard<T: Send + 'static>(
    call: impl FnOnce() -> T + Send + 'static,
) -> impl Future<Output = T> {
    let (done, result) = oneshot::channel();
    std::thread::spawn(move || _ = done.send(call()));
    async { result.await.unwrap() }
}

async fn until(mut condition: impl FnMut() -> bool) {
    while !condition() {
        sleep(Duration::from_millis(1)).await;
    }
}

/// Lets the ring have a turn.
async fn turn() {
    sleep(Duration::ZERO).await;
}

/// Polls a future once, which queues its first operation, and gives it back unfinished.
async fn begun<F: Future>(future: F) -> std::pin::Pin<Box<F>> {
    let mut future = Box::pin(future);
    assert!(poll_once(&mut future).await.is_none(), "it was expected to wait");
    future
}

/// Operations in flight, less the doorbell's.
fn operations() -> usize {
    ring::operations_in_flight() - 1
}

/// Its connections can have at most 256 KiB on their way out.
fn listener() -> Listener {
    let options = ListenOptions { send_buffer_bytes: Some(128 * KIB), ..ListenOptions::default() };
    Listener::bind((Ipv4Addr::LOCALHOST, 0).into(), options).unwrap()
}

/// Both ends of a connection whose peer takes in little until it reads.
async fn connection() -> (Socket, TcpStream) {
    let listener = listener();
    let peer = socket2::Socket::new(Domain::IPV4, Type::STREAM, None).unwrap();
    peer.set_recv_buffer_size(16 * KIB).unwrap();
    peer.set_tcp_nodelay(true).unwrap();
    peer.connect(&listener.address().unwrap().into()).unwrap();
    (listener.accept().await.unwrap(), peer.into())
}

fn read_to_end(mut peer: TcpStream) -> impl Future<Output = Vec<u8>> {
    off_shard(move || {
        let mut bytes = Vec::new();
        peer.read_to_end(&mut bytes).unwrap();
        bytes
    })
}

/// Bytes in which any loss or reordering shows.
fn noise(len: usize) -> Bytes {
    let mut bytes = vec![0; len];
    fastrand::Rng::with_seed(len as u64).fill(&mut bytes);
    bytes.into()
}

/// A file that is already deleted.
async fn file_of(contents: &[u8]) -> File {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, contents).unwrap();
    File::open(file.path(), Open::Existing).await.unwrap()
}

/// How many of the process's descriptors refer to something under `directory`.
fn descriptors_under(directory: &Path) -> usize {
    let directory = directory.canonicalize().unwrap();
    let links = std::fs::read_dir("/proc/self/fd").unwrap().flatten();
    let targets = links.filter_map(|link| std::fs::read_link(link.path()).ok());
    targets.filter(|target| target.starts_with(&directory)).count()
}
