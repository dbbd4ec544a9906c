//! Deadlines by name, for a coordinator's members, groups and transactions.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Instant;

/// Each key has at most one deadline.
pub(super) struct Timers<K> {
    by_key: BTreeMap<K, Instant>,
    by_deadline: BTreeSet<(Instant, K)>,
}

impl<K> Default for Timers<K> {
    fn default() -> Self {
        Self { by_key: BTreeMap::new(), by_deadline: BTreeSet::new() }
    }
}

impl<K: Ord + Clone> Timers<K> {
    pub(super) fn set(&mut self, key: K, deadline: Instant) {
        self.cancel(&key);
        self.by_key.insert(key.clone(), deadline);
        self.by_deadline.insert((deadline, key));
    }

    pub(super) fn cancel(&mut self, key: &K) {
        if let Some((key, deadline)) = self.by_key.remove_entry(key) {
            self.by_deadline.remove(&(deadline, key));
        }
    }

    pub(super) fn contains(&self, key: &K) -> bool {
        self.by_key.contains_key(key)
    }

    pub(super) fn next_deadline(&self) -> Option<Instant> {
        self.by_deadline.first().map(|(deadline, _)| *deadline)
    }

    /// Removes and returns the key that is most overdue.
    pub(super) fn pop_due(&mut self, now: Instant) -> Option<K> {
        self.next_deadline().filter(|deadline| *deadline <= now)?;
        let (_, key) = self.by_deadline.pop_first()?;
        self.by_key.remove(&key);
        Some(key)
    }
}
