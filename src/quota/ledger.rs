//! The buckets of clients and addresses. Clients choose their own names, so it is bounded.

use std::collections::BTreeMap;
use std::hash::{BuildHasher, Hash, RandomState};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use super::{Bucket, Limit};

/// Each page has its own lock, and is short enough to sweep on a shard.
const PAGES: usize = 64;
const BUCKETS_PER_PAGE_MAX: usize = 1024;
const SWEEP_INTERVAL: Duration = Duration::from_secs(10);

/// Whoever opens a bucket keeps it, and needs the ledger no more. Those that are held never go.
pub(crate) struct Ledger {
    /// A key may be 32 KiB long, so only its hash is kept. The secret keeps collisions to chance.
    secret: RandomState,
    pages: Box<[Mutex<Page>; PAGES]>,
}

#[derive(Default)]
struct Page {
    buckets: BTreeMap<u64, Arc<Bucket>>,
    swept_at: Option<Instant>,
}

/// A bucket, and the limit that holds for it.
pub(crate) struct Account {
    pub bucket: Arc<Bucket>,
    pub limit: Limit,
}

impl Ledger {
    pub fn open(&self, key: impl Hash, now: Instant) -> Arc<Bucket> {
        let hash = self.secret.hash_one(key);
        let page = &self.pages[hash as usize % PAGES];
        let mut page = page.lock().unwrap_or_else(PoisonError::into_inner);
        if !page.buckets.contains_key(&hash) {
            page.make_room(now);
        }
        Arc::clone(page.buckets.entry(hash).or_default())
    }
}

impl Default for Ledger {
    fn default() -> Self {
        let pages = Box::new(std::array::from_fn(|_| Mutex::default()));
        Self { secret: RandomState::new(), pages }
    }
}

impl Page {
    fn make_room(&mut self, now: Instant) {
        let is_held = |bucket: &Arc<Bucket>| Arc::strong_count(bucket) > 1;
        if self.swept_at.is_none_or(|at| now >= at + SWEEP_INTERVAL) {
            // A full bucket is as good as a new one.
            self.buckets.retain(|_, it| is_held(it) || !it.time_to_fill(now).is_zero());
            self.swept_at = Some(now);
        }
        if self.buckets.len() >= BUCKETS_PER_PAGE_MAX {
            let idle = self.buckets.iter().filter(|(_, bucket)| !is_held(bucket));
            if let Some((&fullest, _)) = idle.min_by_key(|(_, bucket)| bucket.time_to_fill(now)) {
                self.buckets.remove(&fullest);
            }
        }
    }
}

impl Account {
    /// Returns how long its holder must now wait.
    pub fn spend(&self, amount: f64, now: Instant) -> Duration {
        self.bucket.spend(self.limit, amount, now)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const LIMIT: Limit = Limit { per_second: 1.0, burst: Duration::ZERO };

    fn count(ledger: &Ledger) -> usize {
        ledger.pages.iter().map(|page| page.lock().unwrap().buckets.len()).sum()
    }

    #[test]
    fn invented_names_push_out_neither_a_debt_nor_a_bucket_that_is_held() {
        let (ledger, now) = (Ledger::default(), Instant::now());
        let held = ledger.open("held", now);
        ledger.open("debtor", now).spend(LIMIT, 100.0, now);
        let page = |name| ledger.secret.hash_one(name) as usize % PAGES;
        let pages = [page("held"), page("debtor")];
        let is_beside =
            |name: &u32| pages.contains(&(ledger.secret.hash_one(name) as usize % PAGES));
        for name in (0..).filter(is_beside).take(2 * BUCKETS_PER_PAGE_MAX + 300) {
            ledger.open(name, now).spend(LIMIT, 1.0, now);
        }
        assert!(count(&ledger) <= 2 * BUCKETS_PER_PAGE_MAX);
        assert!(Arc::ptr_eq(&held, &ledger.open("held", now)));
        assert_eq!(ledger.open("debtor", now).debt(LIMIT, now).as_secs(), 100);
    }

    #[test]
    fn buckets_that_have_filled_up_are_forgotten() {
        let (ledger, start) = (Ledger::default(), Instant::now());
        for round in 0..3 {
            let now = start + SWEEP_INTERVAL * round;
            (0..3_000).for_each(|name| _ = ledger.open((round, name), now).spend(LIMIT, 1.0, now));
            assert_eq!(count(&ledger), 3_000);
        }
    }
}
