//! Tasks on the glommio executor, with wakers that work from any thread.
//!
//! glommio's own wakers stay on their shard: a wake from elsewhere would signal a ring in which
//! the shard does not sleep.

use std::any::Any;
use std::cell::{Cell, RefCell};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::Pin;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak};
use std::task::{Context, Poll, Wake, Waker, ready};

use slab::Slab;

use crate::doorbell::{self, Doorbell};

thread_local! {
    /// glommio's waker for each live task.
    static TASKS: RefCell<Slab<Waker>> = const { RefCell::new(Slab::new()) };
    /// By key: the wakers of tasks that have ended, for the next ones.
    static SPARE_WAKERS: RefCell<Vec<Option<Waker>>> = const { RefCell::new(Vec::new()) };
    static WOKEN: Cell<bool> = const { Cell::new(false) };
    static STOPPING: Cell<bool> = const { Cell::new(false) };
    static PANIC: Cell<Option<Box<dyn Any + Send>>> = const { Cell::new(None) };
}

/// Runs `future` on this shard, beginning after the current task has yielded.
pub fn spawn(future: impl Future<Output = ()> + 'static) {
    let task = Task { future, started: None };
    WOKEN.set(true);
    glommio::spawn_local_into(task, glommio::TaskQueueHandle::default())
        .expect("the default queue exists")
        .detach();
}

pin_project_lite::pin_project! {
    /// Not an `async` block, which would have room for the future twice, and copy it.
    struct Task<F> {
        #[pin]
        future: F,
        // Its key in `TASKS`, and its waker.
        started: Option<(usize, Waker)>,
    }
}

impl<F: Future<Output = ()>> Future for Task<F> {
    type Output = ();

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<()> {
        let task = self.project();
        let (_, waker) = task.started.get_or_insert_with(|| start(context.waker().clone()));
        if !STOPPING.get() {
            let (future, mut context) = (task.future, Context::from_waker(waker));
            // Unwinding through the executor would leave the ring open, and all that it holds.
            match catch_unwind(AssertUnwindSafe(|| future.poll(&mut context))) {
                Ok(poll) => ready!(poll),
                Err(panic) => {
                    STOPPING.set(true);
                    PANIC.set(Some(panic));
                }
            }
        }
        if let Some((key, waker)) = task.started.take() {
            TASKS.with_borrow_mut(|tasks| tasks.remove(key));
            SPARE_WAKERS.with_borrow_mut(|spare| spare[key] = Some(waker));
        }
        Poll::Ready(())
    }
}

fn start(scheduler: Waker) -> (usize, Waker) {
    let key = TASKS.with_borrow_mut(|tasks| tasks.insert(scheduler));
    let spare = SPARE_WAKERS.with_borrow_mut(|spare| {
        spare.resize(spare.len().max(key + 1), None);
        spare[key].take()
    });
    let new = || TaskWaker { home: doorbell::current(), key, queued: AtomicBool::new(false) };
    (key, spare.unwrap_or_else(|| Arc::new(new()).into()))
}

/// Whether any task has been woken since the last call.
pub(crate) fn take_woken() -> bool {
    WOKEN.take()
}

/// Whether tasks have ceased to run, as they do once one has panicked.
pub(crate) fn is_stopping() -> bool {
    STOPPING.get()
}

pub(crate) fn take_panic() -> Option<Box<dyn Any + Send>> {
    PANIC.take()
}

/// Makes every task drop its future when it next runs. Returns whether any is left to do so.
pub(crate) fn drop_all() -> bool {
    STOPPING.set(true);
    TASKS.with_borrow(|tasks| {
        tasks.iter().for_each(|(_, scheduler)| scheduler.wake_by_ref());
        take_woken() || !tasks.is_empty()
    })
}

pub(crate) struct TaskWaker {
    home: Weak<Doorbell>,
    /// A stale key wakes some other task for nothing, which is harmless.
    key: usize,
    /// Set while in the doorbell's queue, which bounds that queue by the number of tasks.
    queued: AtomicBool,
}

impl TaskWaker {
    /// Delivers a wake that came through the doorbell.
    pub(crate) fn deliver(&self) {
        // A swap, so that this thread sees the writes of a waker that found the flag still set.
        self.queued.swap(false, Ordering::AcqRel);
        self.schedule();
    }

    fn schedule(&self) {
        WOKEN.set(true);
        // Wakers can fire while the thread's locals are being torn down.
        _ = TASKS.try_with(|tasks| tasks.borrow().get(self.key).map(Waker::wake_by_ref));
    }
}

impl Wake for TaskWaker {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        if doorbell::is_current(&self.home) {
            self.schedule();
        } else if !self.queued.swap(true, Ordering::AcqRel)
            && let Some(home) = self.home.upgrade()
        {
            home.ring(Arc::clone(self));
        }
    }
}
