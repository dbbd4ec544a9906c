//! How another thread wakes a shard's task: a queue, and an eventfd written only if it sleeps.

use std::cell::OnceCell;
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::sync::atomic::{AtomicBool, Ordering, fence};
use std::sync::{Arc, Weak};

use crossbeam_queue::SegQueue;
use io_uring::{opcode, types};
use rustix::event::{EventfdFlags, eventfd};

use crate::ring;
use crate::task::TaskWaker;

thread_local! {
    static DOORBELL: OnceCell<Arc<Doorbell>> = const { OnceCell::new() };
}

pub(crate) struct Doorbell {
    woken: SegQueue<Arc<TaskWaker>>,
    asleep: AtomicBool,
    event: OwnedFd,
}

impl Doorbell {
    pub(crate) fn ring(&self, task: Arc<TaskWaker>) {
        self.woken.push(task);
        // Pairs with the fence in `prepare_to_sleep`: one side always sees the other.
        fence(Ordering::SeqCst);
        if self.asleep.load(Ordering::Relaxed) && self.asleep.swap(false, Ordering::Relaxed) {
            // This fails only when the counter is full, and then the shard wakes anyway.
            _ = rustix::io::write(&self.event, &1u64.to_ne_bytes());
        }
    }
}

pub(crate) fn install() -> io::Result<()> {
    let event = eventfd(0, EventfdFlags::CLOEXEC)?;
    let doorbell = Arc::new(Doorbell { woken: SegQueue::new(), asleep: false.into(), event });
    DOORBELL.with(|cell| _ = cell.set(doorbell));
    Ok(())
}

/// Weak, or a wake that came after the shard's exit would keep itself and the eventfd for ever.
pub(crate) fn current() -> Weak<Doorbell> {
    with(Arc::downgrade)
}

pub(crate) fn is_current(doorbell: &Weak<Doorbell>) -> bool {
    // Wakers can fire while the thread's locals are being torn down.
    DOORBELL.try_with(|cell| cell.get().map(Arc::as_ptr)) == Ok(Some(doorbell.as_ptr()))
}

fn with<T>(act: impl FnOnce(&Arc<Doorbell>) -> T) -> T {
    DOORBELL.with(|cell| act(cell.get().expect("tasks run on a shard")))
}

/// Asks other threads to use the eventfd. Returns false if a wake has already arrived.
pub(crate) fn prepare_to_sleep() -> bool {
    with(|doorbell| {
        doorbell.asleep.store(true, Ordering::Relaxed);
        fence(Ordering::SeqCst);
        doorbell.woken.is_empty()
    })
}

/// Marks the shard awake, and schedules the tasks that other threads have woken.
pub(crate) fn answer() {
    with(|doorbell| {
        doorbell.asleep.store(false, Ordering::Relaxed);
        for _ in 0..doorbell.woken.len() {
            doorbell.woken.pop().inspect(|task| task.deliver());
        }
    });
}

/// Keeps a read of the eventfd in the ring, so that a write to it ends the shard's sleep.
pub(crate) async fn listen() {
    // Not a box: moving one claims that nothing else points into it, and the kernel writes here.
    let mut held = (with(Arc::clone), vec![0u8; 8]);
    loop {
        let fd = types::Fd(held.0.event.as_raw_fd());
        let entry = opcode::Read::new(fd, held.1.as_mut_ptr(), 8).build();
        // SAFETY: `held` owns the descriptor and the counter's allocation.
        held = unsafe { ring::submit(entry, held) }.await.1;
    }
}
