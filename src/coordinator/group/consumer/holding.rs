//! The partitions that a member holds, and how it moves toward its target.
//!
//! It first gives up what it is to lose, and only then enters the target's epoch. It gains a
//! partition only once no other member holds it.

use std::collections::{BTreeMap, BTreeSet};

use protocol::messages::consumer_group_heartbeat::TopicPartitions as Owned;
use protocol::messages::group_log::{ConsumerGroupCurrentMemberAssignmentValue, TopicPartitions};
use protocol::{ErrorCode, PartitionIndex, Str, TopicId};

use super::ConsumerGroup;
use crate::coordinator::group::assignor::Assignment;
use crate::coordinator::group::record::ConsumerRecord;
use crate::coordinator::group::weighed::{Weigh, tree_bytes};
use crate::coordinator::group::{CommitOffsets, Step};

pub(super) type Partition = (TopicId, PartitionIndex);
/// Each with the epoch in which it was assigned.
type Partitions = BTreeMap<Partition, i32>;

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Holding {
    pub epoch: i32,
    pub previous_epoch: i32,
    pub progress: Progress,
    pub assigned: Partitions,
    pub revoking: Partitions,
}

/// Numbered as in the record.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Progress {
    /// It has all of its epoch's target.
    Stable = 0,
    Revoking = 1,
    /// Others still hold some of its target.
    Waiting = 2,
}

impl ConsumerGroup {
    /// Takes the member's next step, and returns whether that changed what it is assigned. `owned`
    /// is what it says that it has, if it says.
    pub(super) fn reconcile(
        &mut self,
        id: &Str,
        owned: Option<&[Owned]>,
        has_resubscribed: bool,
        step: &mut Step<'_, '_>,
    ) -> bool {
        let old = self.holding(id);
        let is_subscribed = |topic_id| {
            let topic = step.image.topic_by_id(topic_id);
            topic.is_some_and(|topic| self.is_subscribed(&self.members[id], &topic.name))
        };
        let stays = match old.progress {
            Progress::Revoking => may_own(owned, &old.revoking),
            _ => old.has_reached(self.target_epoch),
        };
        let new = match stays {
            true if !has_resubscribed => return false,
            true => old.without_topics(is_subscribed, owned),
            false => self.advance(old, self.target(id), is_subscribed, owned),
        };
        let is_reassigned = new.assigned != old.assigned;
        if new != *old {
            self.record(new.record(id), step);
            self.time_revocation(id, step);
        }
        is_reassigned
    }

    fn advance(
        &self,
        old: &Holding,
        target: &Assignment,
        is_subscribed: impl Fn(TopicId) -> bool,
        owned: Option<&[Owned]>,
    ) -> Holding {
        let wanted = target.iter().filter(|(topic_id, _)| is_subscribed(**topic_id));
        let wanted = wanted.flat_map(|(id, indexes)| indexes.iter().map(|index| (*id, *index)));
        let (mut assigned, mut revoking) = (Partitions::new(), old.assigned.clone());
        let mut missing = Vec::new();
        for partition in wanted {
            match revoking.remove(&partition) {
                Some(epoch) => _ = assigned.insert(partition, epoch),
                None => missing.push(partition),
            }
        }
        let (epoch, previous_epoch) = (self.target_epoch, old.epoch);
        if !revoking.is_empty() && may_own(owned, &revoking) {
            let progress = Progress::Revoking;
            return Holding { epoch: old.epoch, previous_epoch, progress, assigned, revoking };
        }
        let mut progress = Progress::Stable;
        for partition in missing {
            if self.is_held_by_another(&partition, old) {
                progress = Progress::Waiting;
            } else {
                assigned.insert(partition, epoch);
            }
        }
        Holding { epoch, previous_epoch, progress, assigned, revoking: Partitions::new() }
    }

    pub(super) fn is_held_by_another(&self, partition: &Partition, own: &Holding) -> bool {
        self.counts.held.count(partition) > usize::from(own.epoch_of(partition).is_some())
    }

    /// A commit from an earlier epoch counts for partitions that the member has held since then.
    pub fn admit_commit(&self, commit: &CommitOffsets) -> Result<(), ErrorCode> {
        let (request, is_transactional) = (&commit.request, commit.transaction.is_some());
        let (id, epoch) = (&request.member_id, request.generation_id_or_member_epoch);
        if is_transactional && commit.is_anonymous() && epoch == -1 {
            return Ok(());
        }
        let is_classic = self.members.identify(id, None)?.classic.is_some();
        if !is_classic && !is_transactional && !commit.knows_member_epochs {
            return Err(ErrorCode::UNSUPPORTED_VERSION);
        }
        let holding = self.holding(id);
        let mut partitions = request.topics.iter().flat_map(|topic| {
            topic.partitions.iter().map(|partition| (topic.topic_id, partition.partition_index))
        });
        let has_kept = |partition| holding.epoch_of(&partition).is_some_and(|since| since <= epoch);
        let is_valid = epoch == holding.epoch || epoch < holding.epoch && partitions.all(has_kept);
        is_valid.then_some(()).ok_or(wrong_epoch(is_classic))
    }

    /// Anyone who does not claim to be a member may read offsets.
    pub fn admit_fetch(&self, id: Option<&Str>, epoch: i32) -> Result<(), ErrorCode> {
        let Some(id) = id else {
            return (epoch < 0).then_some(()).ok_or(ErrorCode::UNKNOWN_MEMBER_ID);
        };
        let is_classic = self.members.identify(id, None)?.classic.is_some();
        (epoch == self.holding(id).epoch).then_some(()).ok_or(wrong_epoch(is_classic))
    }
}

impl Holding {
    pub const NOTHING: Self = Self {
        epoch: 0,
        previous_epoch: -1,
        progress: Progress::Stable,
        assigned: Partitions::new(),
        revoking: Partitions::new(),
    };

    pub fn settled(assignment: &Assignment, epoch: i32) -> Self {
        let assigned = assignment
            .iter()
            .flat_map(|(id, indexes)| indexes.iter().map(move |index| ((*id, *index), epoch)));
        Self { epoch, previous_epoch: epoch, assigned: assigned.collect(), ..Self::NOTHING }
    }

    pub fn has_reached(&self, target_epoch: i32) -> bool {
        self.progress == Progress::Stable && self.epoch == target_epoch
    }

    /// The previous epoch will do if the answer that ended it was lost, and did no harm by that.
    pub fn accepts(&self, epoch: i32, owned: Option<&[Owned]>) -> bool {
        let is_assigned = |partition| self.assigned.contains_key(&partition);
        let has_missed_answer = epoch < self.epoch && epoch == self.previous_epoch;
        epoch == self.epoch
            || has_missed_answer && owned.is_some_and(|owned| flatten(owned).all(is_assigned))
    }

    pub fn partitions(&self) -> impl Iterator<Item = &Partition> {
        self.assigned.keys().chain(self.revoking.keys())
    }

    fn epoch_of(&self, partition: &Partition) -> Option<i32> {
        self.assigned.get(partition).or_else(|| self.revoking.get(partition)).copied()
    }

    /// Gives up topics that the member has stopped reading, without waiting for a new target.
    fn without_topics(&self, is_kept: impl Fn(TopicId) -> bool, owned: Option<&[Owned]>) -> Self {
        let (assigned, mut revoking): (Partitions, Partitions) =
            self.assigned.iter().partition(|((topic_id, _), _)| is_kept(*topic_id));
        if revoking.is_empty() {
            return self.clone();
        }
        revoking.extend(&self.revoking);
        let (progress, revoking) = match may_own(owned, &revoking) {
            true => (Progress::Revoking, revoking),
            false => (self.progress, self.revoking.clone()),
        };
        Self { epoch: self.epoch, previous_epoch: self.epoch, progress, assigned, revoking }
    }

    pub fn record(&self, id: &Str) -> ConsumerRecord {
        let write = |partitions: &Partitions| {
            let topic = |(topic_id, indexes): (TopicId, BTreeSet<_>)| {
                let epochs = indexes.iter().map(|index| partitions[&(topic_id, *index)]).collect();
                let partitions = indexes.into_iter().collect();
                TopicPartitions { topic_id, partitions, assignment_epochs: Some(epochs) }
            };
            by_topic(partitions.keys()).into_iter().map(topic).collect()
        };
        let value = ConsumerGroupCurrentMemberAssignmentValue {
            member_epoch: self.epoch,
            previous_member_epoch: self.previous_epoch,
            state: self.progress as i8,
            assigned_partitions: write(&self.assigned),
            partitions_pending_revocation: write(&self.revoking),
        };
        ConsumerRecord::Holding(id.clone(), Some(value))
    }
}

impl From<ConsumerGroupCurrentMemberAssignmentValue> for Holding {
    fn from(value: ConsumerGroupCurrentMemberAssignmentValue) -> Self {
        let epoch = value.member_epoch;
        let read = |topics: Vec<TopicPartitions>| {
            let partitions = topics.into_iter().flat_map(|topic| {
                let epochs = topic.assignment_epochs.into_iter().flatten();
                let partitions = topic.partitions.into_iter().map(move |it| (topic.topic_id, it));
                partitions.zip(epochs.chain(std::iter::repeat(epoch.max(0))))
            });
            partitions.collect()
        };
        Self {
            epoch,
            previous_epoch: value.previous_member_epoch,
            progress: match value.state {
                0 => Progress::Stable,
                2 => Progress::Waiting,
                _ => Progress::Revoking,
            },
            assigned: read(value.assigned_partitions),
            revoking: read(value.partitions_pending_revocation),
        }
    }
}

impl Weigh for Holding {
    fn heap_bytes(&self) -> usize {
        [&self.assigned, &self.revoking]
            .map(|it| tree_bytes::<(Partition, i32)>(it.len()))
            .iter()
            .sum()
    }
}

pub(super) fn by_topic<'a>(partitions: impl Iterator<Item = &'a Partition>) -> Assignment {
    let mut topics = Assignment::new();
    for (topic_id, index) in partitions {
        topics.entry(*topic_id).or_default().insert(*index);
    }
    topics
}

/// A member that does not say what it owns has given up nothing.
fn may_own(owned: Option<&[Owned]>, partitions: &Partitions) -> bool {
    owned.is_none_or(|owned| flatten(owned).any(|partition| partitions.contains_key(&partition)))
}

fn flatten(owned: &[Owned]) -> impl Iterator<Item = Partition> {
    owned.iter().flat_map(|topic| topic.partitions.iter().map(|index| (topic.topic_id, *index)))
}

fn wrong_epoch(is_classic: bool) -> ErrorCode {
    if is_classic { ErrorCode::ILLEGAL_GENERATION } else { ErrorCode::STALE_MEMBER_EPOCH }
}
