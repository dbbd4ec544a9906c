//! Electing a leader at once, when there is known to be none, without waiting for a timeout.
//!
//! The voters take turns, in order of node id. A turn is a pre-vote, so it costs nothing if the
//! others still trust the old leader or have a longer log: the next voter's turn soon follows.
//! After one election timeout of this, Raft's own random timers are left to it.

use std::time::{Duration, Instant};

const TURN_MIN: Duration = Duration::from_millis(1);
const TURN_MAX: Duration = Duration::from_millis(20);

pub(super) struct Hurry {
    election_timeout: Duration,
    turn: Duration,
    /// This node's place among the voters.
    rank: u32,
    voters: u32,
    plan: Option<Plan>,
}

struct Plan {
    next_turn: Instant,
    ends: Instant,
}

impl Hurry {
    pub(super) fn new(election_timeout: Duration) -> Self {
        let turn = (election_timeout / 64).clamp(TURN_MIN, TURN_MAX);
        Self { election_timeout, turn, rank: 0, voters: 1, plan: None }
    }

    pub(super) fn take_place(&mut self, rank: usize, voters: usize) {
        (self.rank, self.voters) = (rank as u32, voters.max(1) as u32);
    }

    pub(super) fn start(&mut self, now: Instant) {
        // Even the first waits a moment, for the others to notice what it has.
        let next_turn = now + self.turn / 4 + self.turn * self.rank;
        self.plan.get_or_insert(Plan { next_turn, ends: now + self.election_timeout });
    }

    pub(super) fn stop(&mut self) {
        self.plan = None;
    }

    /// Leaves an election that has begun the time to sync its votes.
    pub(super) fn hold_back(&mut self, now: Instant) {
        if let Some(plan) = &mut self.plan {
            plan.next_turn = now + self.turn * (2 * self.voters + self.rank);
        }
    }

    pub(super) fn deadline(&self) -> Option<Instant> {
        self.plan.as_ref().map(|plan| plan.next_turn)
    }

    /// Whether this node should stand now.
    pub(super) fn take_turn(&mut self, now: Instant) -> bool {
        let Some(plan) = self.plan.take_if(|plan| plan.next_turn <= now) else { return false };
        let next_turn = now + self.turn * self.voters;
        self.plan = (next_turn < plan.ends).then_some(Plan { next_turn, ..plan });
        true
    }
}
