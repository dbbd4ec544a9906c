//! The shard's ring, and the rule that keeps it sound: whatever an operation points to stays
//! owned, by its future or else by the ring, until the kernel's last completion for it.

mod gather;
mod op;
mod provided;

use std::any::Any;
use std::cell::RefCell;
use std::io;
use std::mem::ManuallyDrop;
use std::os::fd::{FromRawFd, IntoRawFd, OwnedFd};
use std::task::Waker;
use std::time::Duration;

use io_uring::{EnterFlags, IoUring, cqueue, opcode, squeue, types};
use slab::Slab;

pub(crate) use gather::Gather;
pub(crate) use op::{submit, submit_for_descriptor, submit_provided, submit_zero_copy};
pub(crate) use provided::BUFFER_BYTES as PROVIDED_BUFFER_BYTES;
use provided::ProvidedBuffers;

/// Small, because rings count against the memlock limit. A full queue is submitted early, and
/// the kernel keeps completions that overflow.
const SUBMISSIONS: u32 = 256;
const COMPLETIONS: u32 = 1024;

/// The cap on kernel workers for file operations.
pub(crate) const WORKERS_MAX: u32 = 16;

/// Marks an entry whose completion nobody waits for.
const UNHEARD: u64 = u64::MAX;
/// Marks a close, which has no slot because it must never be cancelled.
const CLOSING: u64 = u64::MAX - 1;

thread_local! {
    // Never dropped with the thread: only `close` knows when the kernel has let go.
    static RING: ManuallyDrop<RefCell<Option<Ring>>> = const { ManuallyDrop::new(RefCell::new(None)) };
}

struct Ring {
    uring: IoUring,
    provided: ProvidedBuffers,
    slots: Slab<Slot>,
    closing: usize,
    /// What ended operations held. Dropping it may submit a close, so that waits for the borrow to end.
    released: Vec<Box<dyn Any>>,
}

/// One operation, from its submission until both its future and the kernel are done with it.
#[derive(Default)]
struct Slot {
    waker: Option<Waker>,
    outcome: Option<Outcome>,
    /// What the kernel may touch until the result, when the future does not hold it.
    held: Option<Box<dyn Any>>,
    /// What the network may read until the second completion of a zero-copy send.
    lent: Option<Box<dyn Any>>,
    returns_descriptor: bool,
    future_gone: bool,
    stage: Stage,
    #[cfg(test)]
    witness: Option<crate::tests::Witness>,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Stage {
    #[default]
    Running,
    /// The result has come, and a second completion will.
    Lending,
    Done,
}

struct Outcome {
    result: i32,
    /// The new descriptor, owned from here on so that nothing can leak it.
    descriptor: Option<OwnedFd>,
    /// What arrived in a provided buffer.
    received: Vec<u8>,
}

pub(crate) fn open(worker_cores: &[usize]) -> io::Result<()> {
    let uring = IoUring::builder()
        .setup_single_issuer()
        .setup_defer_taskrun()
        .setup_submit_all()
        .setup_cqsize(COMPLETIONS)
        .build(SUBMISSIONS)?;
    uring.submitter().register_iowq_max_workers(&mut [WORKERS_MAX; 2])?;
    // SAFETY: all zeros is the empty set.
    let mut cores: libc::cpu_set_t = unsafe { std::mem::zeroed() };
    for &core in worker_cores {
        // SAFETY: `CPU_SET` checks the index.
        unsafe { libc::CPU_SET(core, &mut cores) };
    }
    uring.submitter().register_iowq_aff(&cores)?;
    // SAFETY: only `close` drops the buffers, and it first waits for every receive's completion.
    let provided = unsafe { ProvidedBuffers::register(&uring) }?;
    let ring = Ring { uring, provided, slots: Slab::new(), closing: 0, released: Vec::new() };
    RING.with(|cell| cell.replace(Some(ring)));
    Ok(())
}

/// Cancels what is in flight, waits until the kernel has let go of it, and frees the ring. Closing
/// the ring's descriptor would not do: the kernel cleans up after that call has returned.
pub(crate) fn close() {
    while with(|ring| {
        let pending = ring.slots.iter().filter(|(_, slot)| slot.stage == Stage::Running);
        let pending: Vec<usize> = pending.map(|(key, _)| key).collect();
        pending.iter().for_each(|&key| ring.cancel(key));
        !pending.is_empty() || ring.closing > 0
    }) {
        enter(Some(Duration::from_millis(1)));
    }
    if let Some(mut ring) = RING.with(|cell| cell.take()) {
        // A peer that never reads keeps lent pages for ever, and no cancel takes them back.
        ring.slots.drain().for_each(|slot| std::mem::forget(slot.lent));
    }
}

/// Submits what is queued, waits up to `patience` for a completion, and wakes the operations' tasks.
pub(crate) fn enter(patience: Option<Duration>) {
    drop(with(|ring| {
        // What a full queue's early reaping released may be what some task waits for.
        ring.enter(if ring.released.is_empty() { patience } else { Some(Duration::ZERO) });
        std::mem::take(&mut ring.released)
    }));
}

/// Closes a file on a kernel worker: the last close of a deleted file frees all of its blocks.
pub(crate) fn close_file(file: OwnedFd) {
    try_with(move |ring| {
        let entry = opcode::Close::new(types::Fd(file.into_raw_fd())).build();
        ring.closing += 1;
        // SAFETY: the entry has no pointer, and the descriptor is given up to it.
        unsafe { ring.push(&entry.flags(squeue::Flags::ASYNC).user_data(CLOSING)) };
    });
}

#[cfg(test)]
pub(crate) fn operations_in_flight() -> usize {
    with(|ring| ring.slots.len())
}

fn with<T>(act: impl FnOnce(&mut Ring) -> T) -> T {
    try_with(act).expect("I/O runs on a shard")
}

fn try_with<T>(act: impl FnOnce(&mut Ring) -> T) -> Option<T> {
    RING.with(|cell| cell.borrow_mut().as_mut().map(act))
}

impl Ring {
    /// # Safety
    /// What the entry points to must stay valid until its last completion. Its descriptor must stay
    /// open until its result, since the kernel may look the number up as late as on a worker.
    unsafe fn push(&mut self, entry: &squeue::Entry) {
        // SAFETY: the caller's promise.
        while unsafe { self.uring.submission().push(entry) }.is_err() {
            self.enter(Some(Duration::ZERO));
        }
    }

    fn cancel(&mut self, key: usize) {
        // Entries are issued in order, so this cannot hit a later user of the same key.
        let entry = opcode::AsyncCancel::new(key as u64).build().user_data(UNHEARD);
        // SAFETY: the entry has no pointer.
        unsafe { self.push(&entry) };
    }

    fn enter(&mut self, patience: Option<Duration>) {
        let queued = self.uring.submission().len() as u32;
        let submitter = self.uring.submitter();
        let entered = match patience {
            None => submitter.submit_and_wait(1),
            // SAFETY: there is no argument to point to. GETEVENTS runs the deferred completions.
            Some(Duration::ZERO) => unsafe {
                submitter.enter::<libc::sigset_t>(queued, 0, EnterFlags::GETEVENTS.bits(), None)
            },
            Some(patience) => {
                submitter.submit_with_args(1, &types::SubmitArgs::new().timespec(&patience.into()))
            }
        };
        if let Err(error) = entered {
            let passing = [libc::ETIME, libc::EINTR, libc::EBUSY, libc::EAGAIN, libc::ENOMEM];
            assert!(passing.map(Some).contains(&error.raw_os_error()), "io_uring_enter: {error}");
        }
        self.reap();
    }

    fn reap(&mut self) {
        crate::clock::forget();
        for completion in self.uring.completion().filter(|entry| entry.user_data() != UNHEARD) {
            if completion.user_data() == CLOSING {
                self.closing -= 1;
                continue;
            }
            let (result, flags) = (completion.result(), completion.flags());
            let key = completion.user_data() as usize;
            let slot = &mut self.slots[key];
            slot.stage = if cqueue::more(flags) { Stage::Lending } else { Stage::Done };
            #[cfg(test)]
            slot.witness.iter().for_each(|witness| witness.check(cqueue::notif(flags)));
            if !cqueue::notif(flags) {
                let received = cqueue::buffer_select(flags)
                    .map(|id| self.provided.take(id, result.max(0) as usize))
                    .unwrap_or_default();
                let descriptor = (slot.returns_descriptor && result >= 0)
                    // SAFETY: the kernel has just made this descriptor for us alone.
                    .then(|| unsafe { OwnedFd::from_raw_fd(result) });
                slot.outcome = Some(Outcome { result, descriptor, received });
                if let Some(waker) = slot.waker.take() {
                    waker.wake();
                }
            }
            self.released.extend(slot.held.take());
            if slot.stage == Stage::Done {
                self.released.extend(slot.lent.take());
                if slot.future_gone {
                    self.slots.remove(key);
                }
            }
        }
    }
}
