//! How a fetch that waits on one shard hears of new bytes on others, without a message.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::sync::atomic::{AtomicI64, Ordering};
use std::sync::{Arc, Weak};
use std::task::Poll;

use futures_util::task::AtomicWaker;
use protocol::Offset;

/// Writes that are waiting to be committed are counted singly up to this many.
const UNCOMMITTED_MAX: usize = 64;

/// One waiting fetch.
pub(in crate::node) struct Watch {
    missing_bytes: AtomicI64,
    waker: AtomicWaker,
}

impl Watch {
    pub(in crate::node) fn new(bytes_min: usize) -> Arc<Self> {
        Arc::new(Self {
            missing_bytes: AtomicI64::new(bytes_min as i64),
            waker: AtomicWaker::new(),
        })
    }

    /// Counts bytes that the fetch could have. Returns whether it still lacks some.
    pub(in crate::node) fn count(&self, bytes: usize) -> bool {
        let bytes = bytes.min(i32::MAX as usize) as i64;
        let lacks = self.missing_bytes.fetch_sub(bytes, Ordering::AcqRel) > bytes;
        if !lacks {
            self.waker.wake();
        }
        lacks
    }

    pub(in crate::node) async fn satisfied(&self) {
        poll_fn(|context| {
            self.waker.register(context.waker());
            if self.missing_bytes.load(Ordering::Acquire) <= 0 {
                Poll::Ready(())
            } else {
                Poll::Pending
            }
        })
        .await;
    }
}

/// The fetches that wait on one partition. Those that have ended are dropped as they are met.
pub(super) struct Watchers {
    consumers: Vec<Weak<Watch>>,
    /// Consumers that read no further than the last stable offset.
    stable_consumers: Vec<Weak<Watch>>,
    followers: Vec<Weak<Watch>>,
    /// Followers that serve consumers, and so want to hear of the high watermark at once.
    serving_followers: Vec<Weak<Watch>>,
    high_watermark: Offset,
    last_stable_offset: Offset,
    /// The end and the size of each write above the high watermark.
    uncommitted: VecDeque<(Offset, usize)>,
}

impl Watchers {
    pub(super) fn new(high_watermark: Offset) -> Self {
        let (consumers, stable_consumers, followers, serving_followers) = Default::default();
        Self {
            consumers,
            stable_consumers,
            followers,
            serving_followers,
            high_watermark,
            last_stable_offset: Offset::NONE,
            uncommitted: VecDeque::new(),
        }
    }

    pub(super) fn add_consumer(&mut self, watch: &Arc<Watch>, reads_committed: bool) {
        add(if reads_committed { &mut self.stable_consumers } else { &mut self.consumers }, watch);
    }

    pub(super) fn add_follower(&mut self, watch: &Arc<Watch>, serves_consumers: bool) {
        add(&mut self.followers, watch);
        if serves_consumers {
            add(&mut self.serving_followers, watch);
        }
    }

    pub(super) fn appended(&mut self, end_offset: Offset, bytes: usize) {
        count(&mut self.followers, bytes);
        let is_full = self.uncommitted.len() >= UNCOMMITTED_MAX;
        let merged = self.uncommitted.pop_back_if(|_| is_full).map_or(0, |(_, bytes)| bytes);
        self.uncommitted.push_back((end_offset, merged + bytes));
    }

    pub(super) fn committed(&mut self, high_watermark: Offset, last_stable_offset: Offset) {
        let (was_stable, mut bytes) = (self.last_stable_offset == self.high_watermark, 0);
        if std::mem::replace(&mut self.high_watermark, high_watermark) < high_watermark {
            while let Some(write) = self.uncommitted.pop_front_if(|(end, _)| *end <= high_watermark)
            {
                bytes += write.1;
            }
            count(&mut self.consumers, bytes.max(1));
            count(&mut self.serving_followers, usize::MAX);
        }
        if std::mem::replace(&mut self.last_stable_offset, last_stable_offset) < last_stable_offset
        {
            // Nothing has counted the bytes that a transaction held back.
            count(&mut self.stable_consumers, if was_stable { bytes.max(1) } else { usize::MAX });
        }
    }

    pub(super) fn truncated(&mut self, high_watermark: Offset) {
        self.wake_all();
        *self = Self::new(high_watermark);
    }

    pub(super) fn wake_followers(&mut self) {
        count(&mut self.followers, usize::MAX);
    }

    pub(super) fn wake_all(&mut self) {
        count(&mut self.consumers, usize::MAX);
        count(&mut self.stable_consumers, usize::MAX);
        self.wake_followers();
    }
}

fn add(watches: &mut Vec<Weak<Watch>>, watch: &Arc<Watch>) {
    if watches.len() == watches.capacity() {
        watches.retain(|watch| watch.strong_count() > 0);
        // Room to spare keeps this rare however many stay.
        watches.reserve(watches.len());
    }
    watches.push(Arc::downgrade(watch));
}

fn count(watches: &mut Vec<Weak<Watch>>, bytes: usize) {
    watches.retain(|watch| watch.upgrade().is_some_and(|watch| watch.count(bytes)));
}
