//! Who gets memory when there is too little.

use futures_lite::future::yield_now;

use super::*;
use crate::{Budget, Charge, Priority, spawn};

/// Asks for `bytes` from a task of its own, so that only a wake can finish it.
fn ask(mut charge: Charge, bytes: usize) -> oneshot::Receiver<Charge> {
    let (done, granted) = oneshot::channel();
    spawn(async move {
        charge.grow(bytes).await;
        _ = done.send(charge);
    });
    granted
}

#[test]
fn the_oldest_waiter_is_the_next_to_go_past_the_limit() {
    on_shard(async || {
        let budget = Budget::new(800);
        let [old, young, overdrawn] = [(); 3].map(|()| budget.open(Priority::Bulk));
        let overdrawn = ask(overdrawn, 1000).await.unwrap();
        let (mut young, old) = (ask(young, 1000), ask(old, 1000));
        turn().await;
        drop(overdrawn);
        let old = old.await.unwrap();
        turn().await;
        assert!(young.try_recv().unwrap().is_none());
        drop(old);
        young.await.unwrap();
        assert!(!budget.is_contended());
    });
}

#[test]
fn a_waiter_that_loses_its_room_passes_the_wake_on() {
    on_shard(async || {
        let budget = Budget::new(800);
        let all = budget.try_take(800).unwrap();
        let _overdrawn = ask(budget.open(Priority::Bulk), 1).await.unwrap();
        let _large = ask(budget.open(Priority::Bulk), 700);
        let small = ask(budget.open(Priority::Control), 100);
        yield_now().await;
        drop(all);
        let _newcomer = budget.try_take(100).unwrap();
        small.await.unwrap();
        assert_eq!(budget.used_bytes(), 100);
    });
}

#[test]
fn a_waiter_that_gives_up_passes_the_wake_on() {
    on_shard(async || {
        let budget = Budget::new(800);
        let overdrawn = ask(budget.open(Priority::Bulk), 1000).await.unwrap();
        let mut first = budget.open(Priority::Bulk);
        let first = begun(first.grow(1000)).await;
        let second = ask(budget.open(Priority::Bulk), 1000);
        turn().await;
        drop(overdrawn);
        drop(first);
        second.await.unwrap();
        assert!(!budget.is_contended());
    });
}
