//! How a fetch on one shard hears of changes on others, without a message.
//!
//! A partition that has been read marks its place in the reader's [`Watch`] at its next change. So
//! a fetch that waits, and each later one of its session, reads only what may have news.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::sync::atomic::{AtomicI64, AtomicU64, Ordering};
use std::sync::{Arc, Weak};
use std::task::Poll;

use futures_util::task::AtomicWaker;
use protocol::Offset;

/// Writes that are waiting to be committed are counted singly up to this many.
const UNCOMMITTED_MAX: usize = 64;

const WORD_BITS: usize = u64::BITS as usize;

/// One fetch, or one session of them. Each of its partitions has a place.
pub(crate) struct Watch {
    missing_bytes: AtomicI64,
    waker: AtomicWaker,
    /// A bit for each place that is to be read in the next round.
    due: Box<[AtomicU64]>,
}

impl Watch {
    pub(crate) fn new(places_min: usize) -> Arc<Self> {
        Arc::new(Self {
            missing_bytes: AtomicI64::new(0),
            waker: AtomicWaker::new(),
            due: (0..places_min.div_ceil(WORD_BITS)).map(|_| AtomicU64::new(0)).collect(),
        })
    }

    pub(crate) fn places(&self) -> usize {
        self.due.len() * WORD_BITS
    }

    pub(crate) fn mark(&self, place: usize) {
        self.due[place / WORD_BITS].fetch_or(1 << (place % WORD_BITS), Ordering::AcqRel);
    }

    /// Starts to count bytes afresh, and takes the places that are due, in rising order.
    pub(crate) fn begin_round(&self, bytes_min: usize) -> Vec<usize> {
        // A partition marks before it counts. If it found the last round satisfied, and so has
        // stopped counting, this swap shows its mark.
        self.missing_bytes.swap(bytes_min as i64, Ordering::AcqRel);
        let mut places = Vec::new();
        for (index, word) in self.due.iter().enumerate() {
            let is_clear = word.load(Ordering::Relaxed) == 0;
            let mut bits = if is_clear { 0 } else { word.swap(0, Ordering::AcqRel) };
            places.reserve(bits.count_ones() as usize);
            while bits != 0 {
                places.push(index * WORD_BITS + bits.trailing_zeros() as usize);
                bits &= bits - 1;
            }
        }
        places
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

/// Which of a partition's bytes a reader waits for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Interest {
    Appended,
    /// A follower that serves consumers wants to hear of the high watermark at once, too.
    AppendedAndHighWatermark,
    Committed,
    /// Up to the last stable offset.
    Stable,
}

/// The fetches that have read one partition. Those that have ended are dropped as they are met.
pub(super) struct Watchers {
    watchers: Vec<Watcher>,
    high_watermark: Offset,
    last_stable_offset: Offset,
    /// The end and the size of each write above the high watermark.
    uncommitted: VecDeque<(Offset, usize)>,
}

struct Watcher {
    watch: Weak<Watch>,
    place: usize,
    interest: Interest,
}

impl Watchers {
    pub(super) fn new(high_watermark: Offset) -> Self {
        let (watchers, uncommitted) = Default::default();
        Self { watchers, high_watermark, last_stable_offset: Offset::NONE, uncommitted }
    }

    pub(super) fn add(&mut self, watch: &Arc<Watch>, place: usize, interest: Interest) {
        let watchers = &mut self.watchers;
        if let Some(known) = watchers.iter_mut().find(|it| it.watch.as_ptr() == Arc::as_ptr(watch))
        {
            return (known.place, known.interest) = (place, interest);
        }
        if watchers.len() == watchers.capacity() {
            watchers.retain(|it| it.watch.strong_count() > 0);
            // Room to spare keeps this rare however many stay.
            watchers.reserve(watchers.len());
        }
        watchers.push(Watcher { watch: Arc::downgrade(watch), place, interest });
    }

    pub(super) fn appended(&mut self, end_offset: Offset, bytes: usize) {
        self.tell(|interest| interest.is_followers().then_some(bytes));
        let is_full = self.uncommitted.len() >= UNCOMMITTED_MAX;
        let merged = self.uncommitted.pop_back_if(|_| is_full).map_or(0, |(_, bytes)| bytes);
        self.uncommitted.push_back((end_offset, merged + bytes));
    }

    pub(super) fn committed(&mut self, high_watermark: Offset, last_stable_offset: Offset) {
        let was_stable = self.last_stable_offset == self.high_watermark;
        let has_risen =
            std::mem::replace(&mut self.high_watermark, high_watermark) < high_watermark;
        let has_settled = std::mem::replace(&mut self.last_stable_offset, last_stable_offset)
            < last_stable_offset;
        if !has_risen && !has_settled {
            return;
        }
        let mut bytes = 0;
        while let Some(write) = self.uncommitted.pop_front_if(|(end, _)| *end <= high_watermark) {
            bytes += write.1;
        }
        self.tell(|interest| {
            Some(match interest {
                Interest::AppendedAndHighWatermark if has_risen => usize::MAX,
                Interest::Committed if has_risen => bytes.max(1),
                Interest::Stable if has_settled && was_stable => bytes.max(1),
                // Nothing has counted the bytes that a transaction held back.
                Interest::Stable if has_settled => usize::MAX,
                _ => 0,
            })
        });
    }

    pub(super) fn truncated(&mut self, high_watermark: Offset) {
        self.wake_all();
        *self = Self::new(high_watermark);
    }

    /// The others hear the news with their next answer.
    pub(super) fn wake_followers(&mut self) {
        self.tell(|interest| Some(if interest.is_followers() { usize::MAX } else { 0 }));
    }

    pub(super) fn wake_all(&mut self) {
        self.tell(|_| Some(usize::MAX));
    }

    /// Has every reader look again before its next answer, and hurries none.
    pub(super) fn mark_all(&mut self) {
        self.tell(|_| Some(0));
    }

    /// `bytes_for` says how many bytes have come for a reader, or None if nothing has changed for
    /// it. One that has enough is forgotten, until it reads again.
    fn tell(&mut self, bytes_for: impl Fn(Interest) -> Option<usize>) {
        self.watchers.retain(|watcher| {
            let Some(bytes) = bytes_for(watcher.interest) else { return true };
            let Some(watch) = watcher.watch.upgrade() else { return false };
            watch.mark(watcher.place);
            bytes == 0 || watch.count(bytes)
        });
    }
}

impl Interest {
    fn is_followers(self) -> bool {
        matches!(self, Self::Appended | Self::AppendedAndHighWatermark)
    }
}

#[cfg(test)]
mod tests {
    use futures_lite::future::{block_on, poll_once};

    use super::*;

    const NOTHING: [usize; 0] = [];

    fn watching(place: usize, interest: Interest, bytes_min: usize) -> (Arc<Watch>, Watchers) {
        let (watch, mut watchers) = (Watch::new(200), Watchers::new(Offset(0)));
        watchers.committed(Offset(0), Offset(0));
        assert_eq!(watch.begin_round(bytes_min), NOTHING);
        watchers.add(&watch, place, interest);
        (watch, watchers)
    }

    fn is_satisfied(watch: &Watch) -> bool {
        block_on(poll_once(watch.satisfied())).is_some()
    }

    #[test]
    fn a_consumer_hears_only_of_what_is_committed() {
        let (watch, mut watchers) = watching(130, Interest::Committed, 1);
        watchers.appended(Offset(5), 100);
        assert!(!is_satisfied(&watch));
        assert_eq!(watch.begin_round(1), NOTHING);
        watchers.committed(Offset(5), Offset(5));
        assert!(is_satisfied(&watch));
        assert_eq!(watch.begin_round(1), [130]);
        assert_eq!(watch.begin_round(1), NOTHING);
    }

    #[test]
    fn a_follower_goes_on_waiting_when_only_the_high_watermark_has_moved() {
        let (watch, mut watchers) = watching(3, Interest::Appended, 1);
        watchers.committed(Offset(5), Offset(5));
        assert!(!is_satisfied(&watch));
        assert_eq!(watch.begin_round(1), [3]);
        watchers.appended(Offset(6), 100);
        assert!(is_satisfied(&watch));
    }

    #[test]
    fn reading_again_does_not_count_bytes_twice() {
        let (watch, mut watchers) = watching(3, Interest::Appended, 150);
        watchers.add(&watch, 64, Interest::Appended);
        watchers.appended(Offset(1), 100);
        assert!(!is_satisfied(&watch));
        watchers.appended(Offset(2), 100);
        assert!(is_satisfied(&watch));
        assert_eq!(watch.begin_round(150), [64]);
    }

    #[test]
    fn a_change_between_two_fetches_is_due_in_the_second() {
        let (watch, mut watchers) = watching(7, Interest::Stable, 0);
        watchers.committed(Offset(5), Offset(5));
        assert_eq!(watch.begin_round(1), [7]);
    }
}
