//! The transaction coordinator, for both of Kafka's protocols.
//!
//! ```text
//! init -> Empty -> add -> Ongoing -> end -> Prepared -> markers -> Complete -> add or init
//! ```
//!
//! A timeout, or a new producer with the same id, ends a transaction as an abort under v2 does: it
//! bumps the epoch, so the markers fence the old producer in every partition that it wrote to.

mod add;
mod end;
mod init;
mod inspect;
mod state;
mod store;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, VecDeque};
use std::fmt;
use std::time::{Duration, Instant};

pub(crate) use add::AddPartitions;
pub(crate) use end::EndTransaction;
pub(crate) use init::InitProducer;
pub(crate) use inspect::{DescribeTransaction, ListTransactions};
use protocol::records::Outcome;
use protocol::{DecodeError, ErrorCode, ProducerId, Str};
pub(crate) use state::Producer;
use state::{Phase, Transaction};
use store::Store;
use tracing::{info, warn};

use super::timers::Timers;
use super::{Coordinator, Entry, Markers, Turn};
use crate::pace::Seldom;

/// How many ids one turn looks at for expiry.
const SWEEP_IDS_MAX: usize = 200;
/// How soon an abort that lacked a producer id is tried again.
const ABORT_RETRY: Duration = Duration::from_millis(100);

#[derive(Default)]
pub(crate) struct Transactions {
    store: Store,
    /// By transactional id, oldest first. Only those in [`Phase::Prepared`] have any.
    parked: BTreeMap<Str, VecDeque<add::Parked>>,
    timers: Timers<Due>,
    warnings: Seldom<60>,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
enum Due {
    /// Set exactly while the transaction is [`Phase::Ongoing`].
    Timeout(Str),
    Parked(Str),
    /// The search for idle ids goes on from this one.
    Sweep(Str),
}

impl Coordinator for Transactions {
    fn replay(&mut self, entry: Entry) -> Result<(), DecodeError> {
        self.store.replay(entry)
    }

    fn start(&mut self, turn: &mut Turn<'_>) {
        let mut decided = Vec::new();
        for (id, it) in self.store.iter() {
            match it.phase {
                Phase::Ongoing => self.timers.set(Due::Timeout(id.clone()), timeout_of(it, turn)),
                Phase::Prepared(outcome) => decided.push((id.clone(), outcome)),
                Phase::Empty | Phase::Complete(_) => {}
            }
        }
        decided.into_iter().for_each(|(id, outcome)| self.send_markers(&id, outcome, turn));
        self.timers.set(Due::Sweep(Str::default()), turn.now);
    }

    fn deadline(&self) -> Option<Instant> {
        self.timers.next_deadline()
    }

    fn wake(&mut self, turn: &mut Turn<'_>) {
        match self.timers.pop_due(turn.now) {
            Some(Due::Timeout(id)) => self.time_out(id, turn),
            Some(Due::Parked(id)) => self.turn_away_parked(&id, turn),
            Some(Due::Sweep(first)) => self.sweep(first, turn),
            None => {}
        }
    }

    fn markers_written(&mut self, markers: Markers, turn: &mut Turn<'_>) {
        self.complete(&markers.transactional_id, markers.outcome, turn);
    }
}

impl Transactions {
    fn time_out(&mut self, id: Str, turn: &mut Turn<'_>) {
        match self.decide(&id, Outcome::Abort, true, turn) {
            Ok(_) => info!("aborting the transaction of {id:?}, which has timed out"),
            Err(_) => self.timers.set(Due::Timeout(id), turn.now + ABORT_RETRY),
        }
    }

    fn sweep(&mut self, first: Str, turn: &mut Turn<'_>) {
        let settings = &turn.settings.transactions;
        let cutoff_ms = turn.wall_ms - settings.id_expiry_ms;
        let mut rest = self.store.range(first..);
        let slice = rest.by_ref().take(SWEEP_IDS_MAX);
        let expired = slice.filter(|(_, it)| it.phase.is_idle() && it.update_ms <= cutoff_ms);
        let expired: Vec<_> = expired.map(|(id, _)| id.clone()).collect();
        let (next, pause) = match rest.next() {
            Some((id, _)) => (id.clone(), Duration::ZERO),
            None => (Str::default(), settings.expiry_check_interval),
        };
        self.timers.set(Due::Sweep(next), turn.now + pause);
        expired.iter().for_each(|id| self.store.write(id, None, turn));
    }

    /// For a limit of our own. The replies have no room for a message, so the log gives the cause.
    fn refuse(&mut self, turn: &Turn<'_>, what: fmt::Arguments<'_>) -> ErrorCode {
        if self.warnings.admits(turn.now) {
            warn!("a transaction coordinator refused {what}");
        }
        ErrorCode::POLICY_VIOLATION
    }
}

/// Another broker's clock may have timed the start, so no more than a whole timeout is left.
fn timeout_of(transaction: &Transaction, turn: &Turn<'_>) -> Instant {
    let elapsed_ms = turn.wall_ms.saturating_sub(transaction.start_ms).max(0);
    let left_ms = i64::from(transaction.timeout_ms).saturating_sub(elapsed_ms).max(0);
    turn.now + Duration::from_millis(left_ms as u64)
}

fn new_producer_id(turn: &mut Turn<'_>) -> Result<ProducerId, ErrorCode> {
    turn.new_producer_id().ok_or(ErrorCode::COORDINATOR_LOAD_IN_PROGRESS)
}
