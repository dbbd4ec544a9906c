//! Buffers and file ranges on their way to peers that read, stall or vanish.

use std::io::ErrorKind;
use std::net::Shutdown;

use super::*;
use crate::helper::{self, SENDERS_MAX};
use crate::net::{FileRange, KEPT_BYTES, Piece};
use crate::spawn;

fn range(file: &File, position: usize, len: usize) -> Piece {
    Piece::File(FileRange { file: file.clone(), position: position as u64, len })
}

/// What a peer that reads gets, and how the send ended.
async fn deliver(pieces: Vec<Piece>, zero_copy: bool) -> (Vec<u8>, std::io::Result<()>) {
    let (mut socket, peer) = connection().await;
    socket.zero_copy = zero_copy;
    let received = read_to_end(peer);
    let sent = socket.send(pieces).await;
    drop(socket);
    (received.await, sent)
}

#[test]
fn any_mix_of_buffers_and_ranges_arrives_in_order() {
    on_shard(async || {
        let contents = noise(2 * MIB);
        let file = file_of(&contents).await;
        for seed in 0..20 {
            let mut random = fastrand::Rng::with_seed(seed);
            let (mut pieces, mut expected) = (Vec::new(), Vec::new());
            let (count, len_max) =
                [(3000, 100), (30, 100 * KIB), (3, 3 * MIB / 2)][seed as usize % 3];
            for _ in 0..count {
                let (position, len) = (random.usize(..MIB / 2), random.usize(..len_max));
                let bytes = contents.slice(position..position + len);
                expected.extend_from_slice(&bytes);
                pieces.push(if random.bool() {
                    Piece::Bytes(bytes)
                } else {
                    range(&file, position, len)
                });
            }
            let (received, sent) = deliver(pieces, seed % 2 == 0).await;
            assert!(sent.is_ok() && received == expected, "seed {seed}: {sent:?}");
        }
    });
}

/// Stalls more readers than there are workers or senders, and then needs one of each.
async fn check_stalled_readers(half_closed: bool, piece: fn(&File, &Bytes) -> Piece) {
    let contents = noise(MIB / 2);
    let file = file_of(&contents).await;
    let mut peers = Vec::new();
    for _ in 0..SENDERS_MAX + ring::WORKERS_MAX as usize + 1 {
        let (socket, peer) = connection().await;
        if half_closed {
            peer.shutdown(Shutdown::Write).unwrap();
        }
        let piece = piece(&file, &contents);
        spawn(async move { socket.send(vec![piece]).await.unwrap() });
        peers.push(off_shard(move || peer.peek(&mut [0]).map(|_| peer)).await.unwrap());
    }

    file_of(b"").await.write_at(0, vec![contents.clone()]).await.unwrap();
    assert!(deliver(vec![range(&file, 0, contents.len())], false).await.0 == contents);
    // The last first: it would queue behind the others, if they held workers.
    while let Some(peer) = peers.pop() {
        assert!(read_to_end(peer).await == contents);
    }
}

#[test]
fn stalled_readers_of_ranges_hold_up_neither_a_write_nor_another_reader() {
    on_shard(async || check_stalled_readers(false, |file, all| range(file, 0, all.len())).await);
}

/// Sends the start of a file until the socket is full. Returns both ends, and how the send will end.
async fn stall(
    file: &File,
    len: usize,
) -> (Socket, TcpStream, oneshot::Receiver<std::io::Result<()>>) {
    let (socket, peer) = connection().await;
    let (sender, piece, (done, sent)) = (socket.clone(), range(file, 0, len), oneshot::channel());
    spawn(async move { _ = done.send(sender.send(vec![piece]).await) });
    until(|| operations() == 1).await;
    (socket, peer, sent)
}

#[test]
fn ranges_are_sent_while_every_sender_hangs_even_those_that_had_begun() {
    on_shard(async || {
        let file = file_of(&noise(MIB)).await;
        let (_, peer, sent) = stall(&file, MIB).await;
        let mut releases = Vec::new();
        for _ in 0..SENDERS_MAX {
            let (release, hang) = std::sync::mpsc::channel::<()>();
            releases.push(release);
            spawn(async { _ = helper::run_on_sender(move || Ok(hang.recv())).await });
        }
        until(|| !helper::has_free_sender()).await;
        assert!(deliver(vec![range(&file, 0, MIB)], false).await.0 == noise(MIB));
        assert!(read_to_end(peer).await == noise(MIB));
        sent.await.unwrap().unwrap();
    });
}

#[test]
fn a_file_that_is_cut_under_a_send_arrives_up_to_the_cut_and_fails_it() {
    on_shard(async || {
        let file = file_of(&noise(2 * MIB)).await;
        let (_, peer, sent) = stall(&file, 2 * MIB).await;
        file.truncate(MIB as u64 + 1).await.unwrap();
        assert!(read_to_end(peer).await == noise(2 * MIB)[..=MIB]);
        assert_eq!(sent.await.unwrap().unwrap_err().kind(), ErrorKind::UnexpectedEof);
    });
}

#[test]
fn a_file_that_is_replaced_under_a_send_arrives_as_it_was_and_is_then_closed() {
    on_shard(async || {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("file");
        std::fs::write(&path, noise(MIB)).unwrap();
        let (_, peer, _) = stall(&File::open(&path, Open::Existing).await.unwrap(), MIB).await;
        crate::fs::remove_file(&path).await.unwrap();
        std::fs::write(&path, vec![0; MIB]).unwrap();
        assert!(read_to_end(peer).await == noise(MIB));
        until(|| descriptors_under(directory.path()) == 0).await;
    });
}

#[test]
fn a_shut_down_or_the_exit_ends_a_stalled_range() {
    for is_shut_down in [true, false] {
        let peer = on_shard(async move || {
            let (socket, peer, sent) = stall(&file_of(&noise(MIB)).await, MIB).await;
            if is_shut_down {
                socket.shut_down();
                assert_eq!(sent.await.unwrap().unwrap_err().kind(), ErrorKind::BrokenPipe);
            }
            peer
        });
        let received = futures_lite::future::block_on(read_to_end(peer));
        assert!(received.len() < MIB && noise(MIB).starts_with(&received));
    }
}

#[test]
fn half_closed_stalled_readers_hold_no_worker() {
    on_shard(async || check_stalled_readers(true, |_, all| Piece::Bytes(all.clone())).await);
}

#[test]
fn a_range_to_a_half_closed_stalled_reader_waits_instead_of_spinning() {
    on_shard(async || {
        let (socket, peer) = connection().await;
        peer.shutdown(Shutdown::Write).unwrap();
        let file = file_of(&noise(MIB)).await;
        spawn(async move { socket.send(vec![range(&file, 0, MIB)]).await.unwrap() });
        turn().await;
        until(|| operations() == 0).await;
        assert!(read_to_end(peer).await == noise(MIB));
    });
}

#[test]
fn a_range_past_the_end_of_its_file_is_an_error() {
    on_shard(async || {
        for len in [KIB, MIB] {
            let file = file_of(&noise(len)).await;
            let (received, sent) = deliver(vec![range(&file, 0, len + 1)], false).await;
            assert_eq!(sent.unwrap_err().kind(), ErrorKind::UnexpectedEof);
            assert!(noise(len).starts_with(&received));
        }
    });
}

#[test]
fn a_range_that_ends_early_is_an_error_and_reaches_no_other_connection() {
    on_shard(async || {
        let (secret, public) = (file_of(&vec![b's'; MIB]).await, file_of(&noise(MIB)).await);
        for dropped in [false, true] {
            let (socket, peer) = connection().await;
            let send = socket.send(vec![range(&secret, 0, MIB)]);
            // Closing with unread bytes resets the connection.
            let reset = off_shard(move || peer.peek(&mut [0]).map(drop));
            if dropped {
                _ = futures_lite::future::or(reset, send).await;
            } else {
                send.await.unwrap_err();
            }
            assert!(deliver(vec![range(&public, 0, MIB)], false).await.0 == noise(MIB));
        }
    });
}

#[test]
fn sending_a_backlog_leaves_the_cache_as_it_was_but_for_the_last_stretches() {
    // The usual place for temporary files may be in memory.
    let directory = tempfile::tempdir_in(std::env::current_exe().unwrap().parent().unwrap());
    let path = directory.as_ref().unwrap().path().join("backlog");
    let len = 4 * KEPT_BYTES as usize;
    std::fs::write(&path, vec![1; len]).unwrap();
    let file = std::fs::File::open(&path).unwrap();
    file.sync_all().unwrap();
    let send = |path: std::path::PathBuf| {
        on_shard(async move || {
            let file = File::open(&path, Open::Existing).await.unwrap();
            let ranges = (0..len).step_by(MIB).map(|position| range(&file, position, MIB));
            assert_eq!(deliver(ranges.collect(), false).await.0.len(), len);
        });
    };

    send(path.clone());
    assert!(cached_bytes(&file, len) > len / 8 * 7, "what was in the cache stays there");
    rustix::fs::fadvise(&file, 0, None, rustix::fs::Advice::DontNeed).unwrap();
    send(path);
    assert!(cached_bytes(&file, len) < len / 2);
}

fn page_bytes() -> usize {
    // SAFETY: the call has no pointer.
    unsafe { libc::sysconf(libc::_SC_PAGESIZE) as usize }
}

fn cached_bytes(file: &std::fs::File, len: usize) -> usize {
    let page_bytes = page_bytes();
    let (mut pages, fd) = (vec![0u8; len / page_bytes], std::os::fd::AsRawFd::as_raw_fd(file));
    // SAFETY: the mapping is never read, and `pages` has a byte for each of its pages.
    unsafe {
        let map = libc::mmap(std::ptr::null_mut(), len, libc::PROT_READ, libc::MAP_SHARED, fd, 0);
        assert_eq!(libc::mincore(map, len, pages.as_mut_ptr()), 0);
        libc::munmap(map, len);
    }
    pages.iter().filter(|&page| page & 1 == 1).count() * page_bytes
}

#[test]
fn a_range_keeps_a_deleted_file_readable_on_another_shard() {
    let pieces = on_shard(async || {
        let file = file_of(&noise(MIB)).await;
        vec![range(&file, 0, KIB), range(&file, KIB, MIB - KIB)]
    });
    assert!(on_shard(async || deliver(pieces, false).await.0) == noise(MIB));
}

#[test]
fn a_shut_down_ends_a_stalled_send() {
    on_shard(async || {
        let (socket, _peer) = connection().await;
        let send = begun(socket.send(vec![Piece::Bytes(noise(MIB))])).await;
        turn().await;
        socket.shut_down();
        assert_eq!(send.await.unwrap_err().kind(), ErrorKind::BrokenPipe);
    });
}

#[test]
fn a_connection_reset_in_the_backlog_does_not_fail_the_accept() {
    on_shard(async || {
        let listener = listener();
        let reset = TcpStream::connect(listener.address().unwrap()).unwrap();
        socket2::SockRef::from(&reset).set_linger(Some(Duration::ZERO)).unwrap();
        drop(reset);
        let peer = TcpStream::connect(listener.address().unwrap()).unwrap();
        assert_eq!(listener.accept().await.unwrap().peer(), peer.local_addr().unwrap());
    });
}
