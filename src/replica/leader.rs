//! What only a leader does: follow its followers, move the high watermark, and propose changes.
//!
//! A leader has at most one proposal out. It is settled, granted or not, by the next partition
//! epoch, and until then the leader acts as if either might be true.

use std::time::{Duration, Instant};

use protocol::{BrokerEpoch, BrokerId, ErrorCode, LeaderEpoch, Offset};

use super::{Replica, Role};
use crate::controller::Change;
use crate::log::EpochEnd;
use crate::metadata::Partition;

/// How long appends pause for a successor to catch up.
const HAND_OFF_PATIENCE: Duration = Duration::from_secs(1);

/// How long the high watermark waits for a follower that is about to join. Without this, one
/// could never catch up under load.
const JOINING_PATIENCE: Duration = Duration::from_secs(1);

pub(super) struct Leadership {
    /// The log's end when this epoch began.
    epoch_start: Offset,
    followers: Vec<Follower>,
    proposal: Option<Change>,
}

struct Follower {
    id: BrokerId,
    /// Its latest fetch, and the leader's end then. None until it fetches in this epoch.
    last: Option<(FollowerFetch, Instant, Offset)>,
    caught_up_at: Option<Instant>,
    /// What it must have synced before it joins, if a move awaits it.
    must_sync: Offset,
}

/// What a follower's fetch says about it.
#[derive(Clone, Copy, Debug)]
pub(crate) struct FollowerFetch {
    pub(crate) id: BrokerId,
    pub(crate) epoch: BrokerEpoch,
    pub(crate) start_offset: Offset,
    pub(crate) end_offset: Offset,
    /// What it would still have after a power cut.
    pub(crate) synced_offset: Offset,
    /// Whether the metadata shows it registered under that epoch, and active.
    pub(crate) is_eligible: bool,
}

impl Follower {
    fn fetch(&self) -> Option<&FollowerFetch> {
        self.last.as_ref().map(|(fetch, ..)| fetch)
    }

    fn end_offset(&self) -> Offset {
        self.fetch().map_or(Offset::NONE, |fetch| fetch.end_offset)
    }

    fn may_join(&self) -> bool {
        self.fetch().is_some_and(|fetch| fetch.is_eligible && fetch.synced_offset >= self.must_sync)
    }

    fn has_caught_up_within(&self, period: Duration, now: Instant) -> bool {
        self.caught_up_at.is_some_and(|at| now.saturating_duration_since(at) <= period)
    }
}

impl Leadership {
    pub(super) fn new(id: BrokerId, state: &Partition, epoch_start: Offset, now: Instant) -> Self {
        let mut leadership = Self { epoch_start, followers: Vec::new(), proposal: None };
        leadership.update(id, state, epoch_start, now);
        leadership
    }

    pub(super) fn update(
        &mut self,
        own_id: BrokerId,
        state: &Partition,
        committed: Offset,
        now: Instant,
    ) {
        self.proposal = None;
        // One that is out of the ISR starts afresh, so that nothing waits for a dead broker.
        self.followers.retain(|follower| state.isr.contains(&follower.id));
        for &id in state.replicas.iter().filter(|&&id| id != own_id) {
            if self.follower(id).is_none() {
                let caught_up_at = state.isr.contains(&id).then_some(now);
                let must_sync = if state.awaits(id) { committed } else { Offset::NONE };
                self.followers.push(Follower { id, last: None, caught_up_at, must_sync });
            }
        }
    }

    /// None if there are no followers.
    pub(super) fn least_synced_offset(&self) -> Option<Offset> {
        let synced = |fetch: &FollowerFetch| fetch.synced_offset.min(fetch.end_offset);
        self.followers.iter().map(|it| it.fetch().map_or(Offset::NONE, synced)).min()
    }

    pub(super) fn keeps_leading(&self) -> bool {
        self.proposal == Some(Change::KeepLeading)
    }

    pub(super) fn has_handed_off(&self) -> bool {
        self.proposal == Some(Change::HandOff)
    }

    #[cfg(test)]
    pub(super) fn joining(&self) -> Option<BrokerId> {
        if let Some(Change::Admit((id, _))) = self.proposal { Some(id) } else { None }
    }

    fn follower(&self, id: BrokerId) -> Option<&Follower> {
        self.followers.iter().find(|follower| follower.id == id)
    }

    /// In the ISR, or proposed for it: the controller might elect this one.
    fn may_be_in_sync(&self, state: &Partition, id: BrokerId) -> bool {
        state.isr.contains(&id)
            || matches!(self.proposal, Some(Change::Admit((admitted, _))) if admitted == id)
    }
}

impl Replica {
    /// Counts a fetch that does not diverge as the follower's progress, and returns a proposal to
    /// admit it if that is due.
    pub(crate) fn follower_fetched(
        &mut self,
        fetch: FollowerFetch,
        now: Instant,
    ) -> Result<Option<Change>, ErrorCode> {
        let Role::Leader(leadership) = &mut self.role else {
            return Err(ErrorCode::NOT_LEADER_OR_FOLLOWER);
        };
        let follower = leadership.followers.iter_mut().find(|follower| follower.id == fetch.id);
        // A fetch of an earlier process says nothing about what the present one holds.
        let follower = follower.filter(|f| f.fetch().is_none_or(|last| last.epoch <= fetch.epoch));
        let follower = follower.ok_or(ErrorCode::NOT_LEADER_OR_FOLLOWER)?;
        let reached = match follower.last.replace((fetch, now, self.end_offset)) {
            _ if fetch.end_offset >= self.end_offset => Some(now),
            Some((_, then, end_then)) if fetch.end_offset >= end_then => Some(then),
            _ => None,
        };
        follower.caught_up_at = follower.caught_up_at.max(reached);

        // A new leader's high watermark may be stale, so its epoch's start counts too.
        let joins = follower.may_join()
            && !self.state.isr.contains(&fetch.id)
            && fetch.end_offset >= self.high_watermark.max(leadership.epoch_start);
        let proposal = joins.then(|| self.propose(Change::Admit((fetch.id, fetch.epoch))));
        self.advance_high_watermark(now);
        Ok(proposal.flatten())
    }

    /// Where the latest fetch of that follower began.
    pub(crate) fn end_offset_of(&self, id: BrokerId) -> Offset {
        let follower = self.leadership().and_then(|leadership| leadership.follower(id));
        follower.map_or(Offset::NONE, Follower::end_offset)
    }

    /// A proposal to drop the followers that have been behind for longer than `lag_max`.
    pub(crate) fn drop_laggards(&mut self, lag_max: Duration, now: Instant) -> Option<Change> {
        let lags = |follower: &&Follower| {
            self.state.isr.contains(&follower.id)
                && follower.end_offset() != self.end_offset
                && !follower.has_caught_up_within(lag_max, now)
        };
        let laggards: Vec<_> =
            self.leadership()?.followers.iter().filter(lags).map(|f| f.id).collect();
        self.advance_high_watermark(now);
        if laggards.is_empty() { None } else { self.propose(Change::Drop(laggards)) }
    }

    pub(crate) fn is_handing_off(&self) -> bool {
        self.changing_since.is_some() && self.leadership().is_some_and(|l| l.proposal.is_none())
    }

    /// A proposal that ends a hand-off, once the successor has everything or has taken too long.
    pub(crate) fn conclude_hand_off(&mut self, now: impl FnOnce() -> Instant) -> Option<Change> {
        let since = self.changing_since?;
        let successor = self.leadership()?.follower(self.state.successor);
        // Waiting for the high watermark lets every waiting produce succeed first.
        let is_ready = successor.is_some_and(|follower| follower.end_offset() == self.next_offset)
            && (self.high_watermark == self.next_offset || self.is_under_min_isr());
        match is_ready {
            true => self.propose(Change::HandOff),
            false if now() >= since + HAND_OFF_PATIENCE => self.propose(Change::KeepLeading),
            false => None,
        }
    }

    /// Completes what the log says about `epoch` with this leader's own. None if it is unknown.
    pub(crate) fn end_of_epoch(
        &self,
        epoch: LeaderEpoch,
        (found, next_start): (LeaderEpoch, Option<Offset>),
    ) -> Option<EpochEnd> {
        let epoch_start = self.leadership()?.epoch_start;
        match epoch.cmp(&self.state.leader_epoch) {
            _ if epoch == LeaderEpoch::NONE => None,
            std::cmp::Ordering::Greater => None,
            std::cmp::Ordering::Equal => Some(EpochEnd { epoch, end_offset: self.end_offset }),
            std::cmp::Ordering::Less => {
                Some(EpochEnd { epoch: found, end_offset: next_start.unwrap_or(epoch_start) })
            }
        }
    }

    /// Where this leader's epoch starts. Below it, the high watermark may be older than one that
    /// the last leader has shown.
    pub(crate) fn epoch_start(&self) -> Option<Offset> {
        self.leadership().map(|leadership| leadership.epoch_start)
    }

    /// The latest fetch of each in-sync follower, or None for one that has not fetched yet.
    pub(crate) fn in_sync_fetches(&self) -> impl Iterator<Item = Option<&FollowerFetch>> {
        let followers = self.leadership().into_iter().flat_map(|leadership| &leadership.followers);
        followers.filter(|follower| self.state.isr.contains(&follower.id)).map(Follower::fetch)
    }

    /// Where the followers that are behind have last fetched from.
    pub(crate) fn lagging_offsets(&self) -> impl Iterator<Item = Offset> {
        let followers = self.leadership().into_iter().flat_map(|leadership| &leadership.followers);
        let offsets = followers.filter_map(Follower::fetch).map(|fetch| fetch.end_offset);
        offsets.filter(|&offset| offset < self.end_offset)
    }

    pub(crate) fn advance_high_watermark(&mut self, now: Instant) {
        // Frozen below the minimum, so that those who left the ISR hold all that is committed.
        let Some(leadership) = self.leadership().filter(|_| !self.is_under_min_isr()) else {
            return;
        };
        let counts = |follower: &&Follower| {
            leadership.may_be_in_sync(&self.state, follower.id)
                || follower.may_join() && follower.has_caught_up_within(JOINING_PATIENCE, now)
        };
        let ends = leadership.followers.iter().filter(counts).map(Follower::end_offset);
        self.commit(ends.fold(self.end_offset, Offset::min));
    }

    fn leadership(&self) -> Option<&Leadership> {
        if let Role::Leader(leadership) = &self.role { Some(leadership) } else { None }
    }

    fn propose(&mut self, change: Change) -> Option<Change> {
        match &mut self.role {
            Role::Leader(Leadership { proposal: none @ None, .. }) => {
                Some(none.insert(change).clone())
            }
            _ => None,
        }
    }
}
