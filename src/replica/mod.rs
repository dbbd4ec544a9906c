//! One partition's rules on one broker: its role, its offsets, and what it accepts. No I/O.
//!
//! Three offsets chase each other. `next_offset` moves when a batch is accepted, `end_offset` when
//! its write would survive, and the high watermark when every in-sync replica has it.

mod leader;
mod producers;
#[cfg(test)]
mod report;
#[cfg(test)]
mod tests;
mod unstable;

use std::time::{Duration, Instant};

use bytes::{BufMut, Bytes};
pub(crate) use leader::FollowerFetch;
use leader::Leadership;
use producers::Producers;
use protocol::records::{BatchHeader, Marker};
use protocol::{BrokerId, DecodeError, ErrorCode, LeaderEpoch, Offset};
#[cfg(test)]
pub(crate) use report::{RecentBatches, ReplicaReport};

use crate::log::{Aborted, Replay};
use crate::metadata::Partition;

/// How long produces wait for a change of leader to finish, before they are refused.
const HOLD_MAX: Duration = Duration::from_secs(2);

const DERIVED_VERSION: u8 = 0;

pub(crate) struct Replica {
    id: BrokerId,
    /// As the controller last had it.
    state: Partition,
    role: Role,
    next_offset: Offset,
    end_offset: Offset,
    high_watermark: Offset,
    /// As a follower last heard it.
    leaders_settled_offset: Offset,
    /// Until the log has been in sync once: the leader epoch in which it has been copied, or NONE.
    copied_in: Option<LeaderEpoch>,
    producers: Producers,
    /// The truncation that is under way ends what is known of the producers.
    has_skipped: bool,
    /// When the hand-off or the change of role that is under way began.
    changing_since: Option<Instant>,
}

enum Role {
    /// Waits for the writes of the last role to end, or for metadata, or for the process to stop.
    Between,
    Leader(Leadership),
    /// Of `state.leader`, if there is one.
    Follower,
}

/// What to do with a produce.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Gate {
    Open,
    /// Keep it until leadership has settled, which spares the client a retry and its back-off.
    Hold,
    Closed,
}

/// Where a produced batch is in the log.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Accepted {
    /// At the offset now in its header. It is yet to be written.
    New,
    /// Where its first try went.
    Duplicate { base_offset: Offset, next_offset: Offset, timestamp_ms: i64 },
}

impl Replica {
    /// A replica to be recovered through [`Replay`] and [`Self::recovered`].
    pub(crate) fn new(id: BrokerId) -> Self {
        let (leader, leader_epoch) = (BrokerId::NONE, LeaderEpoch::NONE);
        Self {
            id,
            state: Partition { leader, leader_epoch, partition_epoch: -1, ..Partition::default() },
            role: Role::Between,
            next_offset: Offset::ZERO,
            end_offset: Offset::ZERO,
            high_watermark: Offset::ZERO,
            leaders_settled_offset: Offset::NONE,
            copied_in: Some(LeaderEpoch::NONE),
            producers: Producers::default(),
            has_skipped: false,
            changing_since: None,
        }
    }

    pub(crate) fn recovered(&mut self, start_offset: Offset, end_offset: Offset) {
        (self.next_offset, self.end_offset) = (end_offset, end_offset);
        self.high_watermark = self.high_watermark.clamp(start_offset, end_offset);
        self.producers.commit(self.high_watermark);
    }

    /// Ends the replay of a log that Kafka has kept. It is no half-made first copy.
    pub(crate) fn imported(&mut self, offsets: std::ops::Range<Offset>, high_watermark: Offset) {
        (self.high_watermark, self.copied_in) = (high_watermark, None);
        self.recovered(offsets.start, offsets.end);
    }

    pub(crate) fn id(&self) -> BrokerId {
        self.id
    }

    pub(crate) fn state(&self) -> &Partition {
        &self.state
    }

    pub(crate) fn next_offset(&self) -> Offset {
        self.next_offset
    }

    pub(crate) fn end_offset(&self) -> Offset {
        self.end_offset
    }

    pub(crate) fn high_watermark(&self) -> Offset {
        self.high_watermark
    }

    /// Every transaction that has a record before this is decided, whatever fails.
    pub(crate) fn last_stable_offset(&self) -> Offset {
        let first_unstable = self.producers.first_unstable_offset();
        first_unstable.map_or(self.high_watermark, |offset| offset.min(self.high_watermark))
    }

    /// Every assigned replica has synced all before this, in sync or not. It may fall.
    pub(crate) fn settled_offset(&self, synced_offset: Offset) -> Offset {
        let others = match &self.role {
            Role::Leader(leadership) => leadership.least_synced_offset(),
            Role::Follower => Some(self.leaders_settled_offset),
            Role::Between => Some(Offset::NONE),
        };
        others.into_iter().fold(self.high_watermark.min(synced_offset), Offset::min)
    }

    pub(crate) fn producers(&self) -> &Producers {
        &self.producers
    }

    /// Whether compaction must keep this batch's header.
    pub(crate) fn is_needed_by_producer(&self, header: &BatchHeader) -> bool {
        self.producers.needs(header)
    }

    pub(crate) fn is_leader(&self) -> bool {
        matches!(self.role, Role::Leader(_))
    }

    pub(crate) fn is_follower(&self) -> bool {
        matches!(self.role, Role::Follower)
    }

    pub(crate) fn is_awaited_by_move(&self) -> bool {
        self.state.awaits(self.id)
    }

    /// Takes in newer state. Returns whether the role has ended, so that [`Self::take_role`] is due.
    pub(crate) fn update(&mut self, state: Partition, now: Instant) -> bool {
        if state.partition_epoch <= self.state.partition_epoch {
            return false;
        }
        let old = std::mem::replace(&mut self.state, state);
        if self.state.is_whole(self.id) {
            self.copied_in = None;
        }
        if self.state.leader_epoch != old.leader_epoch {
            // It may have been removed and added again unawares. No cleaner has waited for it since.
            if self.state.adding.contains(&self.id) && !self.state.is_whole(self.id) {
                self.copied_in.get_or_insert(LeaderEpoch::NONE);
            }
            (self.role, self.leaders_settled_offset) = (Role::Between, Offset::NONE);
            self.changing_since = Some(now);
            return true;
        }
        if self.state.successor != old.successor {
            self.changing_since = (self.state.successor != BrokerId::NONE).then_some(now);
        }
        if let Role::Leader(leadership) = &mut self.role {
            leadership.update(self.id, &self.state, self.high_watermark, now);
            self.advance_high_watermark(now);
        }
        false
    }

    /// Begins the role that the state gives this replica. No write may be in flight.
    pub(crate) fn take_role(&mut self, now: Instant) {
        assert_eq!(self.next_offset, self.end_offset, "the last role's writes have ended");
        self.changing_since = (self.state.successor != BrokerId::NONE).then_some(now);
        self.role = match self.state.leader == self.id {
            true => Role::Leader(Leadership::new(self.id, &self.state, self.end_offset, now)),
            false if self.state.has_removed(self.id) => Role::Between,
            false => Role::Follower,
        };
        self.advance_high_watermark(now);
    }

    /// Ends the role for good.
    pub(crate) fn retire(&mut self) {
        (self.role, self.changing_since) = (Role::Between, None);
        self.state.partition_epoch = i32::MAX;
    }

    /// Checks the leader epoch that a request names, if it names one.
    pub(crate) fn check_epoch(&self, epoch: LeaderEpoch) -> Result<(), ErrorCode> {
        match epoch.cmp(&self.state.leader_epoch) {
            _ if epoch == LeaderEpoch::NONE => Ok(()),
            std::cmp::Ordering::Less => Err(ErrorCode::FENCED_LEADER_EPOCH),
            std::cmp::Ordering::Greater => Err(ErrorCode::UNKNOWN_LEADER_EPOCH),
            std::cmp::Ordering::Equal => Ok(()),
        }
    }

    pub(crate) fn gate(&self, now: impl FnOnce() -> Instant) -> Gate {
        let Some(since) = self.changing_since else {
            return if self.is_leader() { Gate::Open } else { Gate::Closed };
        };
        match &self.role {
            Role::Leader(leadership) if leadership.keeps_leading() => Gate::Open,
            _ if ![self.state.leader, self.state.successor].contains(&self.id) => Gate::Closed,
            _ if now() < since + HOLD_MAX => Gate::Hold,
            // A hand-off that has been proposed may yet happen, and would lose what came after it.
            Role::Leader(leadership) if !leadership.has_handed_off() => Gate::Open,
            _ => Gate::Closed,
        }
    }

    /// Comes before any append that will wait for the high watermark.
    pub(crate) fn check_min_isr(&self) -> Result<(), ErrorCode> {
        if self.is_under_min_isr() { Err(ErrorCode::NOT_ENOUGH_REPLICAS) } else { Ok(()) }
    }

    /// Checks a produced batch and gives it its offset and epoch, in one step. The gate is open.
    /// `first_sequence` is where the producer must start if it is unknown.
    pub(crate) fn accept(
        &mut self,
        header: &mut BatchHeader,
        first_sequence: Option<i32>,
    ) -> Result<Accepted, ErrorCode> {
        // Its first batch may have been refused while the partition was being created.
        let first_sequence = (self.next_offset == Offset::ZERO).then_some(0).or(first_sequence);
        let accepted = self.producers.check(header, first_sequence)?;
        if accepted == Accepted::New {
            self.place(header, None);
        }
        Ok(accepted)
    }

    /// Gives a batch that has been checked its offset and epoch. Returns what it aborts.
    pub(crate) fn place(
        &mut self,
        header: &mut BatchHeader,
        marker: Option<Marker>,
    ) -> Option<Aborted> {
        (header.base_offset, header.leader_epoch) = (self.next_offset, self.state.leader_epoch);
        self.replay(header, marker)
    }

    pub(crate) fn has_been_in_sync(&self) -> bool {
        self.copied_in.is_none()
    }

    /// Notes that the present leader's records are about to be copied. Returns whether a first copy
    /// was begun under another. Replicas are cleaned apart: that one may have given a record whose
    /// tombstone or marker this one has dropped, when the log that was lost here still had it.
    pub(crate) fn changes_source(&mut self) -> bool {
        let epoch = self.state.leader_epoch;
        self.copied_in.as_mut().is_some_and(|before| std::mem::replace(before, epoch) != epoch)
    }

    /// Whether a follower may take in this batch: it comes after the log's end, perhaps across a
    /// compacted gap, and its epoch is known. `last_epoch` is that of the batch before it.
    pub(crate) fn is_continued_by(&self, header: &BatchHeader, last_epoch: LeaderEpoch) -> bool {
        self.is_follower()
            && header.base_offset >= self.next_offset
            && header.last_offset_delta >= 0
            && header.base_offset < header.next_offset()
            && (last_epoch..=self.state.leader_epoch).contains(&header.leader_epoch)
    }

    /// The log has been written up to `end_offset`, and synced if the topic asks for that.
    pub(crate) fn survived(&mut self, end_offset: Offset, now: Instant) {
        self.end_offset = end_offset;
        self.advance_high_watermark(now);
    }

    /// A follower's high watermark is its leader's, as far as its own log reaches.
    pub(crate) fn follow_high_watermark(&mut self, leaders: Offset) {
        self.commit(leaders.min(self.end_offset));
    }

    pub(crate) fn follow_settled_offset(&mut self, leaders: Offset) {
        self.leaders_settled_offset = leaders;
    }

    /// Whether [`Self::truncated`] can find the producers as they were at `end_offset`. If not, they
    /// must be replayed into a [`Self::blank`] and adopted.
    pub(crate) fn can_rewind(&self, end_offset: Offset) -> bool {
        self.has_skipped || self.producers.can_rewind(end_offset)
    }

    pub(crate) fn blank(&self) -> Self {
        Self::new(self.id)
    }

    pub(crate) fn adopt_producers(&mut self, rebuilt: Self) {
        self.producers = rebuilt.producers;
        self.producers.commit(self.high_watermark);
    }

    /// The log now ends at `end_offset`. If it was emptied to start there, that is committed.
    pub(crate) fn truncated(&mut self, end_offset: Offset) {
        if end_offset > self.end_offset {
            self.skip_to(end_offset);
        }
        if std::mem::take(&mut self.has_skipped) {
            self.producers = Producers::default();
        }
        self.high_watermark = self.high_watermark.min(end_offset);
        self.producers.truncate(end_offset);
        self.producers.commit(self.high_watermark);
        (self.next_offset, self.end_offset) = (end_offset, end_offset);
    }

    /// The log is about to be emptied to start at `offset`, where its leader's does. What that has
    /// had since this replica's high watermark cannot be known, and so neither can the producers.
    pub(crate) fn skip_to(&mut self, offset: Offset) {
        if offset > self.high_watermark {
            (self.high_watermark, self.has_skipped) = (offset, true);
        }
    }

    pub(crate) fn expire_producers(&mut self, before_ms: i64) {
        self.producers.expire(before_ms);
    }

    /// What a checkpoint at `next_offset` must hold.
    pub(crate) fn derived(&self) -> Bytes {
        let mut bytes = vec![DERIVED_VERSION];
        bytes.put(protocol::encode(&(self.high_watermark, self.copied_in), DERIVED_VERSION.into()));
        bytes.put(protocol::encode(&self.producers, DERIVED_VERSION.into()));
        bytes.into()
    }

    fn is_under_min_isr(&self) -> bool {
        (self.state.isr.len() as i32) < self.state.min_isr
    }

    fn commit(&mut self, offset: Offset) {
        if offset > self.high_watermark {
            self.high_watermark = offset;
            self.producers.commit(offset);
        }
    }
}

impl Replay for Replica {
    fn restore(&mut self, derived: Bytes) -> Result<(), DecodeError> {
        let (&[version], rest) = derived.split_first_chunk().ok_or(DecodeError::Truncated)?;
        if version != DERIVED_VERSION {
            return Err(DecodeError::UnknownVariant {
                of: "the version of a replica's state",
                variant: version.into(),
            });
        }
        ((self.high_watermark, self.copied_in), self.producers) =
            protocol::decode(derived.slice_ref(rest), version.into())?;
        Ok(())
    }

    fn replay(&mut self, header: &BatchHeader, marker: Option<Marker>) -> Option<Aborted> {
        self.next_offset = header.next_offset();
        self.producers.append(header, marker)
    }
}
