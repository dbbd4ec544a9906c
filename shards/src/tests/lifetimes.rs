//! What the kernel may still touch stays alive, whatever was dropped, and no longer than that.

use std::cell::Cell;
use std::future::pending;
use std::io::{ErrorKind, Write};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::{Pin, pin};
use std::sync::{Arc, Weak};
use std::task::{Context, Wake, Waker};

use super::allocations::live_bytes;
use super::*;
use crate::net::Piece;
use crate::{helper, spawn};

/// Bytes, and a way to see whether they have been freed.
fn watched(len: usize) -> (Bytes, Weak<[u8]>) {
    let owner = Arc::<[u8]>::from(&noise(len)[..]);
    let watch = Arc::downgrade(&owner);
    (Bytes::from_owner(owner), watch)
}

fn is_open(peer: &TcpStream) -> bool {
    peer.set_nonblocking(true).unwrap();
    let peeked = peer.peek(&mut [0]);
    peer.set_nonblocking(false).unwrap();
    peeked.is_err_and(|error| error.kind() == ErrorKind::WouldBlock)
}

#[test]
fn a_dropped_receive_keeps_its_buffer_and_socket_until_the_completion() {
    on_shard(async || {
        let (socket, peer) = connection().await;
        let before = live_bytes();
        let receive = begun(socket.receive_into(Vec::with_capacity(MIB))).await;
        turn().await;
        drop(receive);
        drop(socket);
        assert!(live_bytes() - before > MIB as isize / 2);
        assert!(is_open(&peer));

        until(|| operations() == 0).await;
        assert!(live_bytes() - before < MIB as isize / 2);
        assert_eq!(read_to_end(peer).await, b"");
    });
}

#[test]
fn dropped_receives_give_their_provided_buffers_back() {
    on_shard(async || {
        let (socket, mut peer) = connection().await;
        peer.write_all(&[0; 1000]).unwrap();
        for _ in 0..999 {
            drop(begun(socket.receive_small(1, false)).await);
        }
        assert_eq!(socket.receive_small(1, false).await.unwrap(), [0]);
    });
}

#[test]
fn a_dropped_send_keeps_its_bytes_and_socket_until_the_completion() {
    on_shard(async || {
        let (socket, peer) = connection().await;
        let (bytes, watch) = watched(KIB);
        drop(begun(socket.send(vec![Piece::Bytes(bytes)])).await);
        drop(socket);
        assert_eq!(watch.strong_count(), 1);
        assert!(is_open(&peer));

        assert_eq!(read_to_end(peer).await, noise(KIB));
        until(|| watch.strong_count() == 0).await;
    });
}

#[test]
fn a_dropped_write_keeps_its_bytes_and_file_until_the_completion() {
    on_shard(async || {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("file");
        let file = File::open(&path, Open::Empty).await.unwrap();
        let (bytes, watch) = watched(MIB);
        drop(begun(file.write_at(0, vec![bytes])).await);
        drop(file);
        assert_eq!((watch.strong_count(), descriptors_under(directory.path())), (1, 1));

        until(|| watch.strong_count() == 0 && descriptors_under(directory.path()) == 0).await;
        assert!(noise(MIB).starts_with(&std::fs::read(path).unwrap()));
    });
}

#[test]
fn a_dropped_accept_leaks_no_descriptor() {
    on_shard(async || {
        let listener = listener();
        for completed_first in [false, true] {
            let peer = TcpStream::connect(listener.address().unwrap()).unwrap();
            let accept = begun(listener.accept()).await;
            if completed_first {
                turn().await;
            }
            drop(accept);
            assert_eq!(read_to_end(peer).await, b"");
        }
    });
}

#[test]
fn a_dropped_open_leaks_no_descriptor() {
    on_shard(async || {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("file");
        std::fs::write(&path, "").unwrap();
        for turns in 0..20 {
            for open in [Open::Existing, Open::OrCreate] {
                let _open = begun(File::open(&path, open)).await;
                for _ in 0..turns {
                    turn().await;
                }
            }
        }
        until(|| operations() == 0).await;
        assert_eq!(descriptors_under(directory.path()), 0);
    });
}

/// Fits the socket's buffer and not the peer's, so the send ends while the network has the pages.
const LENT_BYTES: usize = 96 * KIB;

#[test]
fn a_zero_copy_send_keeps_its_bytes_until_the_second_completion() {
    for dropped in [false, true] {
        on_shard(async move || {
            let (mut socket, peer) = connection().await;
            socket.zero_copy = true;
            let (bytes, watch) = watched(LENT_BYTES);
            let send = begun(socket.send(vec![Piece::Bytes(bytes)])).await;
            if dropped {
                drop(send)
            } else {
                send.await.unwrap()
            }
            drop(socket);
            for _ in 0..10 {
                turn().await;
            }
            assert_eq!((watch.strong_count(), operations()), (1, 1));

            assert!(read_to_end(peer).await == noise(LENT_BYTES));
            until(|| watch.strong_count() == 0 && operations() == 0).await;
        });
    }
}

#[test]
fn lent_bytes_outlive_an_exit_which_does_not_wait_for_the_peer() {
    let (bytes, watch) = watched(LENT_BYTES);
    let peer = on_shard(async || {
        let (mut socket, peer) = connection().await;
        socket.zero_copy = true;
        socket.send(vec![Piece::Bytes(bytes)]).await.unwrap();
        peer
    });
    assert_eq!(watch.strong_count(), 1);
    assert!(futures_lite::future::block_on(read_to_end(peer)) == noise(LENT_BYTES));
}

#[test]
fn the_exit_waits_for_operations_and_then_frees_what_they_held() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("file");
    let (bytes, watch) = watched(4 * MIB);
    let peer = on_shard(async move || {
        let (socket, peer) = connection().await;
        let (receiver, to_send) = (socket.clone(), bytes.clone());
        spawn(async move { _ = receiver.receive_into(Vec::with_capacity(MIB)).await });
        spawn(async move { _ = socket.send(vec![Piece::Bytes(to_send)]).await });
        let mut files = Vec::new();
        for _ in 0..100 {
            files.push(File::open(&path, Open::OrCreate).await.unwrap());
        }
        spawn(async move { _ = files[0].write_at(0, vec![bytes]).await });
        turn().await;
        peer
    });
    assert_eq!((watch.strong_count(), descriptors_under(directory.path())), (0, 0));
    assert!(noise(4 * MIB).starts_with(&futures_lite::future::block_on(read_to_end(peer))));
}

#[test]
fn the_exit_finishes_the_closes_that_are_queued() {
    let directory = tempfile::tempdir().unwrap();
    for _ in 0..10 {
        let path = directory.path().join("file");
        on_shard(async move || {
            let opens = (0..100).map(|_| File::open(&path, Open::OrCreate));
            futures_util::future::try_join_all(opens).await.unwrap();
        });
        assert_eq!(descriptors_under(directory.path()), 0);
    }
}

#[test]
fn the_exit_finishes_a_truncation_whose_future_is_gone() {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, "contents").unwrap();
    let path = file.path().to_owned();
    on_shard(async move || {
        let file = File::open(&path, Open::Existing).await.unwrap();
        let slow_disk = || {
            std::thread::sleep(Duration::from_millis(100));
            Ok(())
        };
        _ = poll_once(helper::run(slow_disk)).await;
        _ = poll_once(file.truncate(3)).await;
    });
    assert_eq!(std::fs::read(&file).unwrap(), b"con");
}

#[test]
fn a_panic_in_any_task_ends_the_shard_as_an_exit_does() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("file");
    let (bytes, watch) = watched(4 * MIB);
    let (peers, peer) = mpsc::channel();
    let main = async move || {
        let (socket, peer) = connection().await;
        peers.send(peer).unwrap();
        let file = File::open(&path, Open::Empty).await.unwrap();
        let _receive = begun(socket.receive_into(Vec::with_capacity(MIB))).await;
        turn().await;
        spawn(async move {
            let _write = begun(file.write_at(0, vec![bytes])).await;
            panic!("planted");
        });
        pending::<()>().await;
    };
    let shard = start(anywhere(), main).unwrap();
    let panic = catch_unwind(AssertUnwindSafe(|| shard.join())).unwrap_err();
    assert_eq!(panic.downcast_ref::<&str>(), Some(&"planted"));
    assert_eq!((watch.strong_count(), descriptors_under(directory.path())), (0, 0));
    assert_eq!(futures_lite::future::block_on(read_to_end(peer.recv().unwrap())), b"");
}

#[test]
fn the_exit_cancels_the_operation_of_a_leaked_future() {
    let (socket, mut peer) = on_shard(async || {
        let (socket, peer) = connection().await;
        std::mem::forget(begun(socket.receive_into(Vec::with_capacity(KIB))).await);
        turn().await;
        (socket, peer)
    });
    peer.write_all(b"x").unwrap();
    assert_eq!(on_shard(async move || socket.receive_small(1, false).await.unwrap()), b"x");
}

#[test]
fn what_an_operation_holds_is_leaked_if_dropping_it_panics() {
    thread_local! {
        static VICTIM: Cell<Option<Pin<Box<dyn Future<Output = ()>>>>> = const { Cell::new(None) };
    }
    /// Runs while the ring is borrowed, where no operation can be handed over to it.
    struct Dropper;
    impl Wake for Dropper {
        fn wake(self: Arc<Self>) {
            drop(VICTIM.take());
        }
    }
    on_shard(async || {
        let (socket, peer) = connection().await;
        let (other, _) = connection().await;
        VICTIM.set(Some(begun(async move { socket.hung_up().await }).await));
        let (hang_up, waker) = (pin!(other.hung_up()), Waker::from(Arc::new(Dropper)));
        assert!(hang_up.poll(&mut Context::from_waker(&waker)).is_pending());
        while catch_unwind(|| ring::enter(None)).is_ok() {}
        turn().await;
        assert!(is_open(&peer));
    });
}
