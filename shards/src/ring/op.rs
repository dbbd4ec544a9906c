//! The future of one ring operation.

use std::any::Any;
use std::io;
use std::marker::PhantomData;
use std::mem::ManuallyDrop;
use std::os::fd::OwnedFd;
use std::pin::Pin;
use std::task::{Context, Poll};

use io_uring::{opcode, squeue, types};

use super::{Outcome, Slot, Stage, provided, try_with, with};

/// `IORING_RECVSEND_POLL_FIRST`.
const POLL_FIRST: u16 = 1;

/// Submits `entry`, and gives `held` back with the result.
///
/// # Safety
/// Every descriptor and address in the entry must be owned by `held`, and stay valid when `held`
/// is moved: so on the heap.
pub(crate) async unsafe fn submit<T: 'static>(
    entry: squeue::Entry,
    held: T,
) -> (io::Result<usize>, T) {
    // SAFETY: the caller's promise.
    let (outcome, held) = unsafe { Op::new(entry, held, Slot::default()) }.await;
    (outcome.count(), held)
}

/// Submits an entry whose result is a new descriptor.
///
/// # Safety
/// As for [`submit`].
pub(crate) async unsafe fn submit_for_descriptor<T: 'static>(
    entry: squeue::Entry,
    held: T,
) -> io::Result<OwnedFd> {
    let slot = Slot { returns_descriptor: true, ..Slot::default() };
    // SAFETY: the caller's promise.
    let (outcome, _) = unsafe { Op::new(entry, held, slot) }.await;
    outcome.descriptor.ok_or_else(|| io::Error::from_raw_os_error(-outcome.result))
}

/// Receives up to `len` bytes, tying up no buffer until they arrive. If none are `expected` yet,
/// it waits before its first try.
///
/// # Safety
/// `held` must own `socket`.
pub(crate) async unsafe fn submit_provided<T: 'static>(
    socket: types::Fd,
    len: usize,
    expected: bool,
    held: T,
) -> io::Result<Vec<u8>> {
    let len = len.min(provided::BUFFER_BYTES) as u32;
    let entry = opcode::Recv::new(socket, std::ptr::null_mut(), len).buf_group(provided::GROUP);
    let entry = entry.ioprio(if expected { 0 } else { POLL_FIRST });
    let entry = entry.build().flags(squeue::Flags::BUFFER_SELECT);
    // SAFETY: the caller's promise; the buffer is the ring's own.
    let (outcome, _) = unsafe { Op::new(entry, held, Slot::default()) }.await;
    outcome.count().map(|_| outcome.received)
}

/// Submits a zero-copy send. The ring keeps `lent` until the second completion, which comes
/// when the network is done with the pages, long after the result. It does not keep `held` so
/// long: a peer that never reads would keep its socket open.
///
/// # Safety
/// As for [`submit`], with the bytes to send owned by `lent`.
pub(crate) async unsafe fn submit_zero_copy<T: 'static>(
    entry: squeue::Entry,
    held: T,
    lent: impl Any,
) -> io::Result<usize> {
    let slot = Slot { lent: Some(Box::new(lent)), ..Slot::default() };
    // SAFETY: the caller's promise.
    unsafe { Op::new(entry, held, slot) }.await.0.count()
}

impl Outcome {
    fn count(&self) -> io::Result<usize> {
        usize::try_from(self.result).map_err(|_| io::Error::from_raw_os_error(-self.result))
    }
}

/// Dropping this before it ends cancels the operation, and leaves `held` with the ring.
struct Op<T: 'static> {
    key: usize,
    /// None once the future has ended.
    held: Option<T>,
    on_this_shard: PhantomData<*const ()>,
}

// `held` is never pinned: what the kernel points to is on the heap.
impl<T> Unpin for Op<T> {}

impl<T> Op<T> {
    /// # Safety
    /// `held` or the slot must own what the entry points to.
    unsafe fn new(entry: squeue::Entry, held: T, slot: Slot) -> Self {
        #[cfg(test)]
        let slot = Slot { witness: Some(crate::tests::Witness::of(&entry)), ..slot };
        let key = with(|ring| {
            let key = ring.slots.insert(slot);
            // SAFETY: `poll` and `drop` release neither owner before its completion, even in a
            // panic. A future that is leaked leaks `held` too.
            unsafe { ring.push(&entry.user_data(key as u64)) };
            key
        });
        Self { key, held: Some(held), on_this_shard: PhantomData }
    }
}

impl<T> Future for Op<T> {
    type Output = (Outcome, T);

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        assert!(self.held.is_some(), "an operation is not polled after its end");
        let ended = with(|ring| {
            let slot = &mut ring.slots[self.key];
            let Some(outcome) = slot.outcome.take() else {
                if !slot.waker.as_ref().is_some_and(|waker| waker.will_wake(context.waker())) {
                    slot.waker = Some(context.waker().clone());
                }
                return None;
            };
            slot.future_gone = true;
            if slot.stage == Stage::Done {
                ring.slots.remove(self.key);
            }
            Some(outcome)
        });
        match ended.and_then(|outcome| Some((outcome, self.held.take()?))) {
            Some(output) => Poll::Ready(output),
            None => Poll::Pending,
        }
    }
}

impl<T> Drop for Op<T> {
    fn drop(&mut self) {
        if self.held.is_none() {
            return;
        }
        // A panic below must leak this, since the kernel may still be using it.
        let mut held = ManuallyDrop::new(self.held.take());
        // With the ring gone the kernel has let go too.
        try_with(|ring| {
            let slot = &mut ring.slots[self.key];
            slot.future_gone = true;
            slot.waker = None;
            match slot.stage {
                Stage::Running => {
                    slot.held = Some(Box::new(held.take()));
                    ring.cancel(self.key);
                }
                Stage::Lending => {}
                Stage::Done => drop(ring.slots.remove(self.key)),
            }
        });
        drop(ManuallyDrop::into_inner(held));
    }
}
