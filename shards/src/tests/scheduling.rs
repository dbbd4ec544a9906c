//! Tasks, wakes, timers and background turns.

use std::cell::{Cell, RefCell};
use std::future::{pending, poll_fn};
use std::io::Write;
use std::rc::Rc;
use std::task::Poll;
use std::time::Instant;

use futures_lite::future::{or, yield_now};
use futures_util::future::join_all;
use io_uring::opcode;

use super::*;
use crate::{background_turn, doorbell, sleep_until, spawn, timer};

async fn nothing_through_the_ring() {
    // SAFETY: the entry has no pointer.
    unsafe { ring::submit(opcode::Nop::new().build(), ()) }.await.0.unwrap();
}

#[test]
fn completions_are_reaped_between_background_slices() {
    on_shard(async || {
        let (socket, mut peer) = connection().await;
        let received = Rc::new(Cell::new(0));
        spawn({
            let received = Rc::clone(&received);
            async move {
                while let Ok([_]) = socket.receive_small(1, false).await.as_deref() {
                    received.update(|count| count + 1);
                }
            }
        });
        for sent in 1..=100 {
            peer.write_all(b"x").unwrap();
            until_in_background(|| received.get() == sent).await;
        }

        // An operation that ends at once is seen before the very next slice.
        for _ in 0..100 {
            let operation = begun(nothing_through_the_ring()).await;
            background_turn().await;
            assert!(poll_once(operation).await.is_some());
        }
    });
}

async fn until_in_background(condition: impl Fn() -> bool) {
    while !condition() {
        background_turn().await;
    }
}

#[test]
fn a_busy_shard_starves_neither_background_work_nor_timers_nor_the_ring() {
    on_shard(async || {
        spawn(async {
            loop {
                yield_now().await;
            }
        });
        let order = RefCell::new(Vec::new());
        let work = async |worker| {
            for _ in 0..5 {
                background_turn().await;
                order.borrow_mut().push(worker);
            }
        };
        join_all([work(0), work(1)]).await;
        assert_eq!(order.take(), [0, 1].repeat(5));
        sleep(Duration::from_millis(1)).await;
        nothing_through_the_ring().await;
    });
}

#[test]
fn more_operations_than_both_queues_hold_all_end() {
    on_shard(async || {
        join_all((0..5000).map(|_| nothing_through_the_ring())).await;
        // These all complete at one moment.
        let (socket, peer) = connection().await;
        let mut waits = Vec::new();
        for _ in 0..3000 {
            waits.push(begun(socket.hung_up()).await);
        }
        turn().await;
        drop(peer);
        join_all(waits).await;
        assert_eq!(operations(), 0);
    });
}

#[test]
fn what_a_full_queue_released_early_is_dropped_before_the_shard_sleeps() {
    on_shard(async || {
        let (socket, _peer) = connection().await;
        let (held, dropped) = oneshot::channel::<()>();
        // SAFETY: the entry has no pointer.
        drop(begun(unsafe { ring::submit(opcode::Nop::new().build(), held) }).await);
        let mut endless = Vec::new();
        for _ in 0..300 {
            endless.push(begun(socket.hung_up()).await);
        }
        dropped.await.unwrap_err();
    });
}

#[test]
fn no_wake_from_a_plain_thread_is_lost() {
    let (requests, queue) = mpsc::channel::<(u32, oneshot::Sender<u32>)>();
    std::thread::spawn(move || queue.iter().try_for_each(|(number, reply)| reply.send(number)));
    on_shard(async move || {
        for number in 0..20_000 {
            let (reply, replied) = oneshot::channel();
            requests.send((number, reply)).unwrap();
            assert_eq!(replied.await, Ok(number));
        }
    });
}

#[test]
fn a_wake_after_the_exit_keeps_nothing_alive() {
    let (waker, doorbell) = on_shard(async || {
        (poll_fn(|context| Poll::Ready(context.waker().clone())).await, doorbell::current())
    });
    waker.wake();
    assert_eq!(doorbell.strong_count(), 0);
}

#[test]
fn the_exit_drops_tasks_that_wait_and_tasks_that_never_ran() {
    let token = std::sync::Arc::new(());
    let (waiting, unstarted) = (token.clone(), token.clone());
    on_shard(async || {
        let keep = async |_token| pending().await;
        spawn(async move { keep(waiting).await });
        turn().await;
        spawn(async move { keep(unstarted).await });
    });
    assert_eq!(std::sync::Arc::strong_count(&token), 1);
}

#[test]
fn timers_fire_in_the_order_of_their_deadlines() {
    on_shard(async || {
        let (order, start) = (Rc::new(RefCell::new(Vec::new())), Instant::now());
        for millis in [30, 10, 20, 10, 0] {
            let order = Rc::clone(&order);
            spawn(async move {
                sleep_until(start + Duration::from_millis(millis)).await;
                order.borrow_mut().push(millis);
            });
        }
        sleep_until(start + Duration::from_millis(40)).await;
        assert_eq!(order.take(), [0, 10, 10, 20, 30]);
    });
}

#[test]
fn a_distant_timer_waits_and_leaves_nothing_when_dropped() {
    on_shard(async || {
        let distant = async {
            sleep(Duration::MAX).await;
            "timer"
        };
        assert_eq!(
            or(distant, async {
                turn().await;
                off_shard(|| "thread").await
            })
            .await,
            "thread"
        );
        assert_eq!(timer::next_deadline(), None);
    });
}
