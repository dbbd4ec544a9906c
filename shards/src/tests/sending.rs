//! Buffers and file ranges on their way to peers that read, stall or vanish.

use std::io::ErrorKind;
use std::net::Shutdown;

use super::*;
use crate::net::{FileRange, PIPES_MAX, Piece};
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

/// Stalls more readers than there are workers or pipes, and then needs both a worker and a pipe.
async fn check_stalled_readers(half_closed: bool, piece: fn(&File, &Bytes) -> Piece) {
    let contents = noise(MIB / 2);
    let file = file_of(&contents).await;
    let mut peers = Vec::new();
    for _ in 0..PIPES_MAX + ring::WORKERS_MAX as usize + 1 {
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

#[test]
fn half_closed_stalled_readers_hold_no_worker() {
    on_shard(async || check_stalled_readers(true, |_, all| Piece::Bytes(all.clone())).await);
}

#[test]
fn a_splice_to_a_half_closed_stalled_reader_waits_instead_of_spinning() {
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
fn a_splice_that_ends_early_is_an_error_and_its_pipe_is_not_reused() {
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
