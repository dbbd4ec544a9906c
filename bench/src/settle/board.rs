//! Where a group's members, each on a thread, say what they own; and whether that is settled.

use std::ops::Range;
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use protocol::PartitionIndex;

use crate::PATIENCE;
use crate::crew::Shift;
use crate::error::Failure;

/// How often the lead looks up from its wait. The time of settling does not depend on it.
const LEAD_WAIT: Duration = Duration::from_millis(10);

pub(super) struct Board {
    state: Mutex<State>,
    /// One for each member, so that calling one does not wake the rest.
    bells: Vec<Condvar>,
}

/// One member's access to the board.
pub(super) struct Seat<'a> {
    board: &'a Board,
    number: usize,
}

struct State {
    /// The members that should be in the group.
    called: Range<usize>,
    is_closed: bool,
    /// The threads that have started.
    attendees: usize,
    holdings: Vec<Holding>,
    owners: Vec<Option<usize>>,
    owned: usize,
    last_changed: Instant,
}

#[derive(Clone, Default, PartialEq)]
struct Holding {
    /// Its generation or epoch; `None` while it rebalances or is outside the group.
    epoch: Option<i32>,
    partitions: Vec<PartitionIndex>,
}

impl Board {
    pub(super) fn new(members: usize, partitions: usize) -> Self {
        let state = State {
            called: 0..0,
            is_closed: false,
            attendees: 0,
            holdings: vec![Holding::default(); members],
            owners: vec![None; partitions],
            owned: 0,
            last_changed: Instant::now(),
        };
        Self { state: state.into(), bells: (0..members).map(|_| Condvar::new()).collect() }
    }

    pub(super) fn seat(&self, number: usize) -> Seat<'_> {
        Seat { board: self, number }
    }

    /// Has these members join, and the others leave.
    pub(super) fn call(&self, members: Range<usize>) {
        let mut state = self.lock();
        state.last_changed = Instant::now();
        let before = std::mem::replace(&mut state.called, members.clone());
        drop(state);
        let changed =
            |(number, _): &(usize, _)| before.contains(number) != members.contains(number);
        self.bells.iter().enumerate().filter(changed).for_each(|(_, bell)| bell.notify_one());
    }

    pub(super) fn close(&self) {
        self.lock().is_closed = true;
        self.bells.iter().for_each(Condvar::notify_one);
    }

    /// So that the start of the threads is not measured.
    pub(super) fn await_attendees(&self, shift: &Shift) -> Result<(), Failure> {
        self.await_state(shift, |state| state.attendees == state.holdings.len()).map(drop)
    }

    /// Returns when it happened.
    pub(super) fn await_settled(&self, shift: &Shift) -> Result<Instant, Failure> {
        self.await_state(shift, State::is_settled)
    }

    fn await_state(&self, shift: &Shift, is_met: fn(&State) -> bool) -> Result<Instant, Failure> {
        let start = Instant::now();
        while start.elapsed() < PATIENCE {
            shift.check()?;
            if let Some(state) = Some(self.lock()).filter(|state| is_met(state)) {
                return Ok(state.last_changed);
            }
            std::thread::sleep(LEAD_WAIT);
        }
        Err(Failure::Stalled("the group to settle"))
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Seat<'_> {
    /// Returns whether the member is wanted before the end.
    pub(super) fn await_call(&self, shift: &Shift) -> bool {
        self.board.lock().attendees += 1;
        // A shift can end without its lead, if not all its threads start.
        while shift.end().is_none() {
            let state =
                self.wait_while(PATIENCE, |state| !state.is_closed && !self.is_wanted(state));
            if state.is_closed || self.is_wanted(&state) {
                return !state.is_closed;
            }
        }
        false
    }

    /// Waits so long, or until the member is to leave, and returns whether it is to stay.
    pub(super) fn stay_for(&self, time: Duration) -> bool {
        self.is_wanted(&self.wait_while(time, |state| self.is_wanted(state)))
    }

    /// Says all that the member now owns. Fails if another owns any of it.
    pub(super) fn hold(&self, epoch: i32, partitions: &[PartitionIndex]) -> Result<(), Failure> {
        let holding = Holding { epoch: Some(epoch), partitions: partitions.into() };
        self.board.lock().change(self.number, holding)
    }

    pub(super) fn release(&self) -> Result<(), Failure> {
        self.board.lock().change(self.number, Holding::default())
    }

    fn is_wanted(&self, state: &State) -> bool {
        !state.is_closed && state.called.contains(&self.number)
    }

    fn wait_while(&self, time: Duration, waits: impl Fn(&State) -> bool) -> MutexGuard<'_, State> {
        let bell = &self.board.bells[self.number];
        let waited = bell.wait_timeout_while(self.board.lock(), time, |state| waits(state));
        waited.unwrap_or_else(PoisonError::into_inner).0
    }
}

impl State {
    fn change(&mut self, member: usize, holding: Holding) -> Result<(), Failure> {
        if self.holdings[member] == holding {
            return Ok(());
        }
        for given_up in std::mem::take(&mut self.holdings[member]).partitions {
            self.owners[given_up.0 as usize] = None;
            self.owned -= 1;
        }
        for partition in &holding.partitions {
            let wrong = |what| Failure::Wrong(format!("partition {partition} {what}"));
            let owner = self.owners.get_mut(partition.0 as usize);
            let owner = owner.ok_or_else(|| wrong("was assigned, but does not exist"))?;
            if owner.replace(member).is_some() {
                return Err(wrong("was assigned to one member while another owned it"));
            }
            self.owned += 1;
        }
        self.holdings[member] = holding;
        self.last_changed = Instant::now();
        Ok(())
    }

    /// The shares must be even too: a newcomer may be given the others' epoch, and nothing else,
    /// until the coordinator gets round to a new assignment.
    fn is_settled(&self) -> bool {
        let present = &self.holdings[self.called.clone()];
        let (epoch, partitions) = (present[0].epoch, self.owners.len());
        let fair = partitions / present.len()..=partitions.div_ceil(present.len());
        self.owned == partitions
            && epoch.is_some()
            && present.iter().all(|h| h.epoch == epoch && fair.contains(&h.partitions.len()))
            && self.holdings.iter().filter(|h| h.epoch.is_some()).count() == present.len()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Members 0 and 1 are called to four partitions. Each entry is a member, an epoch and its share.
    fn is_settled(holdings: &[(usize, i32, &[i32])]) -> Result<bool, String> {
        let board = Board::new(3, 4);
        board.call(0..2);
        for &(member, epoch, partitions) in holdings {
            let partitions: Vec<_> = partitions.iter().copied().map(PartitionIndex).collect();
            board.seat(member).hold(epoch, &partitions).map_err(|failure| failure.to_string())?;
        }
        Ok(board.lock().is_settled())
    }

    #[test]
    fn a_group_is_settled_when_just_its_members_share_everything_evenly_in_one_epoch() {
        assert_eq!(is_settled(&[(0, 1, &[0, 1, 2]), (0, 2, &[0, 1]), (1, 2, &[2, 3])]), Ok(true));
        assert_eq!(is_settled(&[(0, 1, &[0, 1]), (1, 2, &[2, 3])]), Ok(false));
        assert_eq!(is_settled(&[(0, 2, &[0, 1]), (1, 2, &[2])]), Ok(false));
        assert_eq!(is_settled(&[(0, 2, &[0, 1, 2, 3]), (1, 2, &[])]), Ok(false));
        assert_eq!(is_settled(&[(0, 2, &[0, 1]), (1, 2, &[2, 3]), (2, 1, &[])]), Ok(false));
    }

    #[test]
    fn a_second_owner_or_an_unknown_partition_fails_the_run() {
        assert!(
            is_settled(&[(0, 1, &[0, 1]), (1, 2, &[1])]).unwrap_err().contains("another owned")
        );
        assert!(is_settled(&[(0, 1, &[-1])]).unwrap_err().contains("does not exist"));
    }
}
