//! Small buffers that the kernel picks from when bytes arrive, so that a waiting socket needs none.

use std::alloc::{Layout, alloc_zeroed, dealloc, handle_alloc_error};
use std::io;
use std::sync::atomic::{AtomicU16, Ordering};

use io_uring::IoUring;
use io_uring::types::BufRingEntry;

pub(crate) const BUFFER_BYTES: usize = 4096;
pub(super) const GROUP: u16 = 0;

/// A buffer is in use only from a completion to its reaping. A receive that finds none tries again.
const COUNT: u16 = 256;

#[repr(C, align(65536))] // The entries must start on a page, whatever its size.
struct Memory {
    entries: [BufRingEntry; COUNT as usize],
    buffers: [[u8; BUFFER_BYTES]; COUNT as usize],
}

pub(super) struct ProvidedBuffers {
    /// Raw, because the kernel writes to it.
    memory: *mut Memory,
    tail: u16,
}

impl ProvidedBuffers {
    /// # Safety
    /// The result must outlive every receive on `uring`.
    pub(super) unsafe fn register(uring: &IoUring) -> io::Result<Self> {
        // SAFETY: the layout is not empty, and all zeros is a valid `Memory`.
        let memory = unsafe { alloc_zeroed(Layout::new::<Memory>()) }.cast::<Memory>();
        if memory.is_null() {
            handle_alloc_error(Layout::new::<Memory>());
        }
        let mut provided = Self { memory, tail: 0 };
        (0..COUNT).for_each(|id| provided.offer(id));
        // SAFETY: the entries lead the allocation, which the caller keeps.
        unsafe { uring.submitter().register_buf_ring_with_flags(memory as u64, COUNT, GROUP, 0) }?;
        Ok(provided)
    }

    /// Copies out what a completion left in a buffer, and offers the buffer again.
    pub(super) fn take(&mut self, id: u16, len: usize) -> Vec<u8> {
        // SAFETY: the completion has handed this one buffer to us until `offer`.
        let buffer = unsafe { &(*self.memory).buffers[usize::from(id)] };
        let received = buffer[..len].to_vec();
        self.offer(id);
        received
    }

    fn offer(&mut self, id: u16) {
        // SAFETY: the entry at the tail is ours, since there are as many entries as buffers. The
        // kernel, on whichever thread, reads it only once the new tail is stored.
        unsafe {
            let entry = &mut (*self.memory).entries[usize::from(self.tail % COUNT)];
            entry.set_addr(&raw mut (*self.memory).buffers[usize::from(id)] as u64);
            entry.set_len(BUFFER_BYTES as u32);
            entry.set_bid(id);
            self.tail = self.tail.wrapping_add(1);
            let tail = BufRingEntry::tail(self.memory.cast()).cast_mut();
            AtomicU16::from_ptr(tail).store(self.tail, Ordering::Release);
        }
    }
}

impl Drop for ProvidedBuffers {
    fn drop(&mut self) {
        // SAFETY: allocated in `register` with this layout, and no receive is left.
        unsafe { dealloc(self.memory.cast(), Layout::new::<Memory>()) };
    }
}
