//! The task that turns a shard's loop: run the other tasks, enter the ring, wake whoever is due.
//!
//! The shard sleeps here, in its own ring, and never in glommio's: that takes one system call
//! where glommio takes eight, one of them a barrier that interrupts every other shard.

use std::cell::RefCell;
use std::rc::Rc;
use std::time::{Duration, Instant};

use futures_lite::future::yield_now;

use crate::{background, doorbell, ring, rounds, task, timer};

/// How often tasks may wake each other before the ring gets a turn. More than one, so that a
/// request's steps reach the kernel in one submission.
const ROUNDS_MAX: usize = 4;

pub(crate) async fn run<T: 'static>(
    main: impl Future<Output = T> + 'static,
) -> std::thread::Result<T> {
    let result = Rc::new(RefCell::new(None));
    task::spawn(doorbell::listen());
    task::spawn({
        let result = Rc::clone(&result);
        async move { _ = result.replace(Some(main.await)) }
    });
    let result = loop {
        let idle = run_tasks().await;
        match result.take() {
            Some(result) => break Some(result),
            None if task::is_stopping() => break None,
            None => turn(idle),
        }
    };
    while task::drop_all() {
        yield_now().await;
    }
    match task::take_panic() {
        Some(panic) => Err(panic),
        None => Ok(result.expect("only a panic stops a shard before its main task")),
    }
}

/// How long this shard has not been asleep.
///
/// It is the thread's CPU time: a shard submits and sleeps in one system call, so a clock around
/// that call would count the kernel's part of every send as sleep.
pub fn busy_time() -> Duration {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: the call writes only to `time`, which outlives it.
    unsafe { libc::clock_gettime(libc::CLOCK_THREAD_CPUTIME_ID, &mut time) };
    Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
}

/// Lets the woken tasks run, and returns whether that left none to run.
async fn run_tasks() -> bool {
    task::take_woken();
    for _ in 0..ROUNDS_MAX {
        // The executor's queue is first in, first out: every task woken so far is ahead of this one.
        yield_now().await;
        if !task::take_woken() {
            return true;
        }
    }
    false
}

fn turn(idle: bool) {
    let may_sleep = idle && !background::is_waiting() && doorbell::prepare_to_sleep();
    let nap = may_sleep.then(|| (Instant::now(), timer::next_deadline()));
    ring::enter(match nap {
        Some((from, until)) => until.map(|until| until.saturating_duration_since(from)),
        None => Some(Duration::ZERO),
    });
    doorbell::answer();
    let now = Instant::now();
    rounds::begin(now, || {
        nap.map_or(Duration::ZERO, |(from, until)| now.min(until.unwrap_or(now)) - from)
    });
    timer::fire(now);
    background::grant(now, idle && !task::take_woken());
}
