//! Which of a fetch's batches a consumer is shown.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use protocol::ProducerId;
use protocol::messages::fetch::AbortedTransaction;
use protocol::records::{Batch, Outcome};

/// For one partition of one answer.
pub struct Visibility {
    /// The next to begin is the last.
    to_come: Vec<AbortedTransaction>,
    aborting: BTreeSet<ProducerId>,
}

impl Visibility {
    /// A broker names aborted transactions only to `read_committed`.
    pub fn new(aborted: Option<Vec<AbortedTransaction>>) -> Self {
        let mut to_come = aborted.unwrap_or_default();
        to_come.sort_unstable_by_key(|aborted| Reverse(aborted.first_offset));
        Self { to_come, aborting: BTreeSet::new() }
    }

    /// All but markers and what was aborted. It must be asked about every batch, in order.
    pub fn shows(&mut self, batch: &Batch) -> bool {
        let header = &batch.header;
        let has_begun = |next: &mut AbortedTransaction| next.first_offset <= header.last_offset();
        while let Some(aborted) = self.to_come.pop_if(has_begun) {
            self.aborting.insert(aborted.producer_id);
        }
        if batch.marker().is_some_and(|marker| marker.outcome == Outcome::Abort) {
            self.aborting.remove(&header.producer_id);
        }
        let is_aborted = header.is_transactional() && self.aborting.contains(&header.producer_id);
        !header.is_control() && !is_aborted
    }
}
