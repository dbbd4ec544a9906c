//! Giving back the pages that a backlog was read into, soon after they have been sent.
//!
//! Left alone, they would push the newest records of every log out of the page cache.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::num::NonZeroU64;
use std::ops::Range;

use rustix::fs::{Advice, fadvise};

use crate::fs::{File, WeakFile};

/// More than sockets hold as a rule, since a page that one still refers to is not given back.
pub(crate) const KEPT_BYTES: u64 = 16 << 20;
/// Seldom more.
const READ_AHEAD_BYTES: u64 = 4 << 20;

thread_local! {
    /// Oldest first, with the sum of what they read.
    static RECENT: RefCell<(VecDeque<Stretch>, u64)> = const { RefCell::new((VecDeque::new(), 0)) };
}

/// A part of a file that had to be read from the disk.
pub(super) struct Stretch {
    file: WeakFile,
    sent: Range<u64>,
    read_bytes: u64,
}

impl Stretch {
    /// None if it was all in the cache.
    pub(super) fn new(file: &File, sent: Range<u64>, read_bytes: u64) -> Option<Self> {
        (read_bytes > 0).then(|| Self { file: file.downgrade(), sent, read_bytes })
    }

    /// Blocks.
    pub(super) fn evict(self) {
        if let Some(file) = self.file.upgrade() {
            // What was sent just before may have been read ahead, and so have no stretch.
            let start = self.sent.start.saturating_sub(READ_AHEAD_BYTES);
            let len = NonZeroU64::new(self.sent.end.max(start + 1) - start);
            _ = fadvise(file.descriptor(), start, len, Advice::DontNeed);
        }
    }
}

pub(super) fn remember(stretch: Stretch) {
    RECENT.with_borrow_mut(|(stretches, read_bytes)| {
        *read_bytes += stretch.read_bytes;
        stretches.push_back(stretch);
    });
}

pub(super) fn take_stale() -> Vec<Stretch> {
    RECENT.with_borrow_mut(|(stretches, read_bytes)| {
        let stale = std::iter::from_fn(|| {
            let stretch = stretches.pop_front_if(|_| *read_bytes > KEPT_BYTES)?;
            *read_bytes -= stretch.read_bytes;
            Some(stretch)
        });
        stale.collect()
    })
}

/// By the calling thread, so far. It stays 0 where the kernel does not count them.
pub(super) fn bytes_read_from_disk() -> u64 {
    const BLOCK_BYTES: u64 = 512;
    // SAFETY: all zeros is a valid `rusage`.
    let mut usage: libc::rusage = unsafe { std::mem::zeroed() };
    // SAFETY: the call writes only to `usage`, which outlives it.
    unsafe { libc::getrusage(libc::RUSAGE_THREAD, &mut usage) };
    usage.ru_inblock as u64 * BLOCK_BYTES
}
