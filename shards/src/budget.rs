//! A shard's allowance of memory for one purpose.
//!
//! Two rules keep a full budget from being a deadlock. The last eighth is kept for the requests
//! that free the rest. And one charge at a time, the oldest that waits, may go past the limit,
//! so that frames which are each half received cannot hold each other up for ever.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::future::poll_fn;
use std::rc::Rc;
use std::task::{Poll, Waker};

/// Whether a charge may use the reserve.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Priority {
    /// Data, of which there can always be more.
    Bulk,
    /// What must get through for the data to drain.
    Control,
}

/// A number of bytes to share out. Clones are handles on the same budget.
#[derive(Clone)]
pub struct Budget(Rc<Account>);

struct Account {
    limit_bytes: usize,
    /// Leaves out what the overdrawn charge holds past the limit.
    used_bytes: Cell<usize>,
    overdrawn: Cell<bool>,
    next_age: Cell<u64>,
    waiting: RefCell<BTreeMap<u64, Waiter>>,
}

struct Waiter {
    bytes: usize,
    priority: Priority,
    waker: Waker,
}

/// Bytes taken from a budget, and returned when this is dropped.
pub struct Charge {
    account: Rc<Account>,
    age: u64,
    priority: Priority,
    bytes: usize,
    overdrawn: bool,
}

impl Budget {
    /// A budget of `limit_bytes`, the reserve included.
    pub fn new(limit_bytes: usize) -> Self {
        Self(Rc::new(Account {
            limit_bytes,
            used_bytes: Cell::new(0),
            overdrawn: Cell::new(false),
            next_age: Cell::new(0),
            waiting: RefCell::default(),
        }))
    }

    /// A charge of nothing yet. Its age counts from now.
    pub fn open(&self, priority: Priority) -> Charge {
        let age = self.0.next_age.replace(self.0.next_age.get() + 1);
        Charge { account: Rc::clone(&self.0), age, priority, bytes: 0, overdrawn: false }
    }

    /// Takes `bytes` if they fit under the limit now.
    pub fn try_take(&self, bytes: usize) -> Option<Charge> {
        let mut charge = self.open(Priority::Control);
        charge.try_grow(bytes).then_some(charge)
    }

    /// The size of the budget.
    pub fn limit_bytes(&self) -> usize {
        self.0.limit_bytes
    }

    /// What is charged within the limit.
    pub fn used_bytes(&self) -> usize {
        self.0.used_bytes.get()
    }

    /// Whether any charge waits for bytes.
    pub fn is_contended(&self) -> bool {
        !self.0.waiting.borrow().is_empty()
    }
}

impl Charge {
    /// Takes `bytes` more, waiting for them.
    pub async fn grow(&mut self, bytes: usize) {
        if self.try_grow(bytes) {
            return;
        }
        let place = Place { account: Rc::clone(&self.account), age: self.age };
        poll_fn(|context| {
            let mut waiting = place.account.waiting.borrow_mut();
            if self.try_grow(bytes) {
                return Poll::Ready(());
            }
            let oldest = waiting.keys().next().is_none_or(|&oldest| self.age <= oldest);
            if oldest && !self.account.overdrawn.replace(true) {
                self.overdrawn = true;
                return Poll::Ready(());
            }
            let waker = context.waker().clone();
            waiting.insert(self.age, Waiter { bytes, priority: self.priority, waker });
            drop(waiting);
            // If a newcomer took the room that this was woken for, what is left may suit another.
            self.account.wake();
            Poll::Pending
        })
        .await;
    }

    /// For what it takes from now on.
    pub fn set_priority(&mut self, priority: Priority) {
        self.priority = priority;
    }

    /// Takes `bytes` more if that needs no wait.
    pub fn try_grow(&mut self, bytes: usize) -> bool {
        let used_bytes = self.account.used_bytes.get().saturating_add(bytes);
        let fits = !self.overdrawn && used_bytes <= self.account.ceiling(self.priority);
        if fits {
            self.account.used_bytes.set(used_bytes);
            self.bytes += bytes;
        }
        fits || self.overdrawn
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.account.used_bytes.update(|used| used - self.bytes);
        if self.overdrawn {
            self.account.overdrawn.set(false);
        }
        self.account.wake();
    }
}

/// A place among the waiters, given up on drop.
struct Place {
    account: Rc<Account>,
    age: u64,
}

impl Drop for Place {
    fn drop(&mut self) {
        self.account.waiting.borrow_mut().remove(&self.age);
        self.account.wake();
    }
}

impl Account {
    fn ceiling(&self, priority: Priority) -> usize {
        match priority {
            Priority::Bulk => self.limit_bytes - self.limit_bytes / 8,
            Priority::Control => self.limit_bytes,
        }
    }

    /// Wakes the oldest waiter that can go on. When it leaves its place, it wakes the next.
    fn wake(&self) {
        let waiting = self.waiting.borrow();
        let next = waiting.values().find(|waiter| {
            !self.overdrawn.get()
                || self.used_bytes.get().saturating_add(waiter.bytes)
                    <= self.ceiling(waiter.priority)
        });
        next.inspect(|waiter| waiter.waker.wake_by_ref());
    }
}
