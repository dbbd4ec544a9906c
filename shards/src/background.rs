//! The low-share queue. Long work takes turns from it, and the ring is reaped between any two.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::time::{Duration, Instant};

use futures_channel::oneshot;

/// How long background work may run, by the clock, before it asks for another turn.
pub const SLICE: Duration = Duration::from_micros(200);

/// A busy shard gives background work one slice in this many. An idle one gives it all.
const SLICES_PER_TURN: u32 = 5;

thread_local! {
    /// At most one entry for each task.
    static WAITING: RefCell<VecDeque<oneshot::Sender<()>>> = const { RefCell::new(VecDeque::new()) };
    static LAST_GRANT: Cell<Option<Instant>> = const { Cell::new(None) };
}

/// Waits until the caller may use the shard for one [`SLICE`].
pub async fn background_turn() {
    let (grant, granted) = oneshot::channel();
    WAITING.with_borrow_mut(|waiting| waiting.push_back(grant));
    _ = granted.await;
}

pub(crate) fn is_waiting() -> bool {
    WAITING.with_borrow(|waiting| !waiting.is_empty())
}

pub(crate) fn grant(now: Instant, idle: bool) {
    let due = LAST_GRANT.get().is_none_or(|last| now >= last + SLICE * SLICES_PER_TURN);
    if (idle || due)
        && let Some(next) = WAITING.with_borrow_mut(VecDeque::pop_front)
    {
        LAST_GRANT.set(Some(now));
        _ = next.send(());
    }
}
