//! A shard's timers. The nearest one bounds its sleep in the ring.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::marker::PhantomData;
use std::pin::Pin;
use std::task::{Context, Poll, Waker};
use std::time::{Duration, Instant};

thread_local! {
    static TIMERS: RefCell<BTreeMap<(Instant, u64), Waker>> = const { RefCell::new(BTreeMap::new()) };
    static NEXT_ID: Cell<u64> = const { Cell::new(0) };
    /// The time at which timers were last fired.
    static FIRED_UNTIL: Cell<Option<Instant>> = const { Cell::new(None) };
}

/// Longer than any process lives, and short enough for any clock to add.
const FOREVER: Duration = Duration::from_secs(100 * 365 * 86_400);

/// Ends once `duration` has passed.
pub fn sleep(duration: Duration) -> impl Future<Output = ()> + Unpin {
    sleep_until(Instant::now() + duration.min(FOREVER))
}

/// Ends at `deadline`, and never before the ring has had a turn.
pub fn sleep_until(deadline: Instant) -> impl Future<Output = ()> + Unpin {
    Sleep { deadline, id: None, waker: None, on_this_shard: PhantomData }
}

struct Sleep {
    deadline: Instant,
    id: Option<u64>,
    /// The one that the timer has.
    waker: Option<Waker>,
    on_this_shard: PhantomData<*const ()>,
}

impl Future for Sleep {
    type Output = ();

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<()> {
        // Most polls are for the sake of something that the timer only bounds.
        if FIRED_UNTIL.get() < Some(self.deadline)
            && self.waker.as_ref().is_some_and(|waker| waker.will_wake(context.waker()))
        {
            return Poll::Pending;
        }
        self.waker = Some(context.waker().clone());
        TIMERS.with_borrow_mut(|timers| {
            match self.id.map(|id| timers.get_mut(&(self.deadline, id))) {
                Some(None) => return Poll::Ready(()),
                Some(Some(waker)) => waker.clone_from(context.waker()),
                None => {
                    let id = NEXT_ID.replace(NEXT_ID.get() + 1);
                    self.id = Some(id);
                    timers.insert((self.deadline, id), context.waker().clone());
                }
            }
            Poll::Pending
        })
    }
}

impl Drop for Sleep {
    fn drop(&mut self) {
        if let Some(id) = self.id {
            _ = TIMERS.try_with(|timers| timers.borrow_mut().remove(&(self.deadline, id)));
        }
    }
}

pub(crate) fn next_deadline() -> Option<Instant> {
    TIMERS.with_borrow(|timers| timers.first_key_value().map(|((deadline, _), _)| *deadline))
}

pub(crate) fn fire(now: Instant) {
    FIRED_UNTIL.set(Some(now));
    TIMERS.with_borrow_mut(|timers| {
        while let Some(timer) = timers.first_entry().filter(|timer| timer.key().0 <= now) {
            timer.remove().wake();
        }
    });
}
