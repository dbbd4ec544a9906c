//! Frames, and the memory that they take while they arrive.

use std::io::Write;

use futures_lite::future::{or, zip};
use futures_util::future::join_all;

use super::allocations::{live_bytes, total_bytes};
use super::*;
use crate::net::{FrameError, FrameLimits, FrameReader};
use crate::{Budget, Priority};

const CONTROL: &[u8] = b"control";

fn limits(memory_bytes: usize, credit_bytes: usize) -> FrameLimits {
    FrameLimits {
        size_max: 100 * MIB,
        memory: Budget::new(memory_bytes),
        credit: Budget::new(credit_bytes),
        priority: |head| match head.starts_with(&CONTROL[..2]) {
            true => Priority::Control,
            false => Priority::Bulk,
        },
        patience: Duration::MAX,
        patience_when_contended: Duration::MAX,
    }
}

async fn reader(limits: &FrameLimits) -> (FrameReader, TcpStream) {
    let (socket, peer) = connection().await;
    (FrameReader::new(socket, limits.clone()), peer)
}

fn framed(contents: &[u8]) -> Vec<u8> {
    [&(contents.len() as i32).to_be_bytes(), contents].concat()
}

/// The size of a frame, and its first 100 bytes.
fn beginning(size: usize) -> Vec<u8> {
    [&(size as i32).to_be_bytes()[..], &[0; 100]].concat()
}

fn write(mut peer: TcpStream, bytes: Vec<u8>) -> impl Future<Output = TcpStream> {
    off_shard(move || peer.write_all(&bytes).map(|()| peer).unwrap())
}

/// Runs a reader, which must not end, until `condition` holds.
async fn read_until(next: impl Future, condition: impl FnMut() -> bool) {
    let ended = async {
        next.await;
        panic!("the reader ended");
    };
    or(until(condition), ended).await;
}

#[test]
fn any_segmentation_of_a_stream_reads_the_same() {
    on_shard(async || {
        for seed in 0..60 {
            let mut random = fastrand::Rng::with_seed(seed);
            let sizes = [0..8, 0..300, 4085..4105, 8185..8205, 32_760..32_776, 0..100_000];
            let frames: Vec<Bytes> = (0..20)
                .map(|_| {
                    let sizes = random.choice(&sizes).unwrap().clone();
                    noise(random.usize(sizes))
                })
                .collect();
            let stream = frames.iter().map(|frame| framed(frame)).collect::<Vec<_>>().concat();
            let limits = limits(MIB, if random.bool() { MIB } else { 0 });
            let (mut reader, mut peer) = reader(&limits).await;
            let send = async move {
                peer.set_nonblocking(true).unwrap();
                let mut rest = &stream[..];
                while !rest.is_empty() {
                    let len_max = random.choice([2, 8, 5000, 20_000]).unwrap();
                    let len = random.usize(1..=len_max).min(rest.len());
                    rest = &rest[peer.write(&rest[..len]).unwrap_or(0)..];
                    turn().await;
                }
            };
            let receive = async {
                for expected in &frames {
                    assert!(reader.next().await.unwrap().bytes == expected, "seed {seed}");
                }
                assert!(matches!(reader.next().await, Err(FrameError::Closed)), "seed {seed}");
            };
            zip(send, receive).await;
            assert_eq!((limits.memory.used_bytes(), limits.credit.used_bytes()), (0, 0));
        }
    });
}

#[test]
fn a_size_out_of_bounds_is_refused() {
    on_shard(async || {
        for claimed in [-1, i32::MIN, 100 * MIB as i32 + 1] {
            let (mut reader, mut peer) = reader(&limits(MIB, MIB)).await;
            peer.write_all(&claimed.to_be_bytes()).unwrap();
            let refusal = reader.next().await;
            assert!(matches!(refusal, Err(FrameError::Size { size, .. }) if size == claimed));
        }
    });
}

#[test]
fn half_received_frames_that_fill_the_budget_do_not_deadlock() {
    on_shard(async || {
        let (limits, contents) = (limits(256 * KIB, 0), noise(MIB));
        let stream = framed(&contents);
        let (first, rest) = stream.split_at(8 * KIB);
        let mut connections = Vec::new();
        for _ in 0..16 {
            let (mut reader, peer) = reader(&limits).await;
            let (contents, (done, finished)) = (contents.clone(), oneshot::channel());
            crate::spawn(
                async move { _ = done.send(reader.next().await.unwrap().bytes == contents) },
            );
            connections.push((write(peer, first.to_vec()).await, finished));
        }
        until(|| limits.memory.is_contended()).await;
        assert!(limits.memory.used_bytes() <= 256 * KIB);

        let finish = |(peer, finished)| zip(write(peer, rest.to_vec()), finished);
        for (_, intact) in join_all(connections.into_iter().map(finish)).await {
            assert_eq!(intact, Ok(true));
        }
        assert_eq!(limits.memory.used_bytes(), 0);
    });
}

#[test]
fn the_reserve_lets_control_frames_through() {
    on_shard(async || {
        let limits = limits(64 * KIB, 0);
        let mut waiting_produce = limits.memory.open(Priority::Bulk);
        waiting_produce.grow(56 * KIB).await;
        waiting_produce.grow(MIB).await;
        let (mut bulk, mut producer) = reader(&limits).await;
        producer.write_all(&framed(b"bulk")).unwrap();
        let mut bulk = Box::pin(bulk.next());
        read_until(&mut bulk, || limits.memory.is_contended()).await;

        let (mut control, mut follower) = reader(&limits).await;
        for contents in [CONTROL.to_vec(), CONTROL.repeat(700)] {
            follower.write_all(&framed(&contents)).unwrap();
            assert_eq!(control.next().await.unwrap().bytes, contents);
        }
        assert!(poll_once(&mut bulk).await.is_none());
        drop(waiting_produce);
        assert_eq!(bulk.await.unwrap().bytes, "bulk");
    });
}

#[test]
fn a_charge_follows_the_bytes_received_and_not_the_size_claimed() {
    on_shard(async || {
        let limits = limits(200 * MIB, 4 * MIB);
        let (mut reader, mut peer) = reader(&limits).await;
        let before = live_bytes();
        peer.write_all(&beginning(100 * MIB)).unwrap();
        let mut next = Box::pin(reader.next());
        read_until(&mut next, || limits.memory.used_bytes() > 0).await;
        assert_eq!(limits.memory.used_bytes(), 4 * KIB);

        let _sent = write(peer, vec![0; 40 * KIB]);
        read_until(&mut next, || limits.memory.used_bytes() > 40 * KIB).await;
        assert!(limits.memory.used_bytes() <= 8 * 40 * KIB);
        assert!(live_bytes() - before < MIB as isize);
    });
}

#[test]
fn claims_take_no_more_than_the_credit() {
    on_shard(async || {
        let limits = limits(200 * MIB, 4 * MIB);
        let mut peers = Vec::new();
        for _ in 0..20 {
            let (mut reader, mut peer) = reader(&limits).await;
            let before = limits.memory.used_bytes();
            peer.write_all(&beginning(MIB)).unwrap();
            crate::spawn(async move { _ = reader.next().await });
            until(|| limits.memory.used_bytes() > before).await;
            peers.push(peer);
        }
        assert!(limits.memory.used_bytes() < 4 * MIB + 20 * 4 * KIB);
    });
}

#[test]
fn a_stalled_frame_ends_and_returns_its_charge() {
    on_shard(async || {
        let limits = FrameLimits { patience: Duration::from_millis(20), ..limits(MIB, MIB) };
        let (mut reader, mut peer) = reader(&limits).await;
        peer.write_all(&beginning(50_000)).unwrap();
        let end = reader.next().await;
        assert!(matches!(end, Err(FrameError::Stalled { received: 100, size: 50_000 })));
        assert_eq!((limits.memory.used_bytes(), limits.credit.used_bytes()), (0, 0));
    });
}

#[test]
fn a_stalled_frame_gives_way_to_one_that_waits_for_memory() {
    on_shard(async || {
        let patience_when_contended = Duration::from_millis(5);
        let limits = FrameLimits { patience_when_contended, ..limits(KIB / 2, MIB) };
        let (mut stalled, mut staller) = reader(&limits).await;
        let (mut waiting, mut peer) = reader(&limits).await;
        staller.write_all(&beginning(50_000)).unwrap();
        let mut stalled = Box::pin(stalled.next());
        read_until(&mut stalled, || limits.credit.used_bytes() > 0).await;

        peer.write_all(&framed(b"bulk")).unwrap();
        let (stalled, waiting) = zip(stalled, waiting.next()).await;
        assert!(matches!(stalled, Err(FrameError::Stalled { .. })));
        assert_eq!(waiting.unwrap().bytes, "bulk");
    });
}

#[test]
fn an_idle_connection_holds_no_buffer_and_no_charge() {
    on_shard(async || {
        let limits = limits(MIB, MIB);
        for size in [4000, 20_000] {
            let (mut reader, mut peer) = reader(&limits).await;
            peer.write_all(&framed(&noise(size))).unwrap();
            let before = live_bytes();
            drop(reader.next().await.unwrap());
            let _idle = begun(reader.next()).await;
            turn().await;
            assert!(live_bytes() - before < 2000, "{} bytes", live_bytes() - before);
            assert_eq!((limits.memory.used_bytes(), limits.credit.used_bytes()), (0, 0));
        }
    });
}

#[test]
fn a_large_frame_is_received_into_the_one_buffer_that_it_keeps() {
    on_shard(async || {
        let (limits, contents) = (limits(16 * MIB, 16 * MIB), noise(MIB));
        let (mut reader, peer) = reader(&limits).await;
        let _sent = write(peer, framed(&contents).repeat(3));
        for _ in 0..3 {
            let before = total_bytes();
            let frame = reader.next().await.unwrap();
            assert!(total_bytes() - before < MIB + 32 * KIB, "{}", total_bytes() - before);
            assert!(frame.bytes == contents);
            assert_eq!(limits.memory.used_bytes(), frame.capacity);
        }
    });
}

#[test]
fn more_ready_sockets_than_provided_buffers_are_all_read() {
    on_shard(async || {
        let (mut sockets, mut peers) = (Vec::new(), Vec::new());
        for _ in 0..400 {
            let (socket, peer) = connection().await;
            sockets.push(socket);
            peers.push(peer);
        }
        // Some receives wait for their bytes, and more than fill a submission find theirs ready.
        let mut receives = Vec::new();
        for socket in &sockets[..100] {
            receives.push(begun(socket.receive_small(KIB, false)).await);
        }
        turn().await;
        for (number, peer) in peers.iter_mut().enumerate() {
            peer.write_all(&number.to_be_bytes()).unwrap();
        }
        for socket in &sockets[100..] {
            receives.push(begun(socket.receive_small(KIB, false)).await);
        }
        for (number, received) in join_all(receives).await.into_iter().enumerate() {
            assert_eq!(received.unwrap(), number.to_be_bytes());
        }
    });
}
