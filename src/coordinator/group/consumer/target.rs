//! The group's epoch, and the target assignment that is computed for it.

use std::collections::{BTreeMap, BTreeSet};

use protocol::messages::group_log::{
    ConsumerGroupMetadataValue, ConsumerGroupTargetAssignmentMemberValue,
    ConsumerGroupTargetAssignmentMetadataValue, TopicPartition,
};
use protocol::{PartitionIndex, Str, TopicId};

use super::{ConsumerGroup, Member};
use crate::config::Settings;
use crate::coordinator::group::Step;
use crate::coordinator::group::assignor::{Assignment, Assignor, Subscriber};
use crate::coordinator::group::record::ConsumerRecord;
use crate::coordinator::group::weighed::{Weigh, tree_bytes};
use crate::metadata::Image;

/// What a partition takes in a target, in a holding, and in the count of those that are held.
const PARTITION_BYTES: usize = 128;

impl ConsumerGroup {
    pub fn raise_epoch(&mut self, step: &mut Step<'_, '_>) {
        self.record(self.epoch_record(self.epoch.saturating_add(1), step.image), step);
        self.hashed_at = step.shared.topics.version;
    }

    pub(super) fn epoch_record(&self, epoch: i32, image: &Image) -> ConsumerRecord {
        let metadata_hash = self.hash_topics(image);
        ConsumerRecord::Epoch(Some(ConsumerGroupMetadataValue { epoch, metadata_hash }))
    }

    /// Whether a subscribed topic has come, gone or grown since the epoch began.
    pub(super) fn have_topics_changed(&mut self, step: &Step<'_, '_>) -> bool {
        let version = step.shared.topics.version;
        if self.hashed_at != version && self.hash_topics(step.image) == self.topics_hash {
            self.hashed_at = version;
        }
        self.hashed_at != version
    }

    /// FNV-1a, which is the same on every broker.
    fn hash_topics(&self, image: &Image) -> i64 {
        let topics = self.counts.topics.keys().filter_map(|name| image.topic(name));
        let bytes = topics
            .flat_map(|it| it.id.0.0.into_iter().chain((it.partitions.len() as u32).to_be_bytes()));
        let mix = |hash: u64, byte| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3);
        bytes.fold(0, mix) as i64
    }

    /// Computes the epoch's target, unless the last is too recent. Members that join in a crowd
    /// thus share one computation.
    pub(super) fn retarget(&mut self, step: &mut Step<'_, '_>) {
        if self.target_epoch >= self.epoch {
            return;
        }
        let interval = step.image.group_config(step.settings, step.group_id).assignment_interval;
        // Another coordinator's clock may have been ahead.
        if u128::from(step.wall_ms.abs_diff(self.target_wall_ms)) < interval.as_millis() {
            return;
        }
        let topics = self.counts.topics.keys().filter_map(|name| step.image.topic(name));
        let sizes: BTreeMap<_, _> = topics.map(|it| (it.id, it.partitions.len() as i32)).collect();
        let wanted: usize = sizes.values().map(|count| *count as usize).sum();
        let growth = wanted.saturating_sub(self.targeted_count()) * PARTITION_BYTES;
        if !step.has_room(growth + self.working_bytes()) {
            return;
        }
        let Some(records) = self.assign(&sizes, step) else { return };
        for record in records {
            step.spread(record.content_bytes());
            self.record(record, step);
        }
        self.record(epoch_record(self.epoch, step.wall_ms), step);
    }

    pub(super) fn targeted_count(&self) -> usize {
        self.targets.values().flat_map(Assignment::values).map(BTreeSet::len).sum()
    }

    /// What an assignment takes for the copies of regexes' matches, one for each kind of member.
    fn working_bytes(&self) -> usize {
        let kinds = self.members.values().filter_map(|it| Some((&it.topics, it.regex.as_ref()?)));
        let matches = |(_, regex)| self.matches.get(regex).map_or(0, Vec::len);
        let count: usize = BTreeSet::from_iter(kinds).into_iter().map(matches).sum();
        count * 4 * size_of::<TopicId>()
    }

    /// Returns the records of the targets that change, if there is room to compute them.
    fn assign(
        &self,
        sizes: &BTreeMap<TopicId, i32>,
        step: &mut Step<'_, '_>,
    ) -> Option<Vec<ConsumerRecord>> {
        // Most members subscribe alike.
        let mut topic_ids = BTreeMap::<_, BTreeSet<_>>::new();
        for member in self.members.values() {
            topic_ids.entry((&member.topics, &member.regex)).or_insert_with(|| {
                let names = self.subscription(member).into_iter().flatten();
                names.filter_map(|name| Some(step.image.topic(name)?.id)).collect()
            });
        }
        let subscribers = self.members.iter().map(|(id, member)| Subscriber {
            member_id: id,
            instance_id: member.instance_id.as_ref(),
            topics: &topic_ids[&(&member.topics, &member.regex)],
            current: self.target(id),
        });
        let (assignor, subscribers) = (self.assignor(step.settings), Vec::from_iter(subscribers));
        let assignments = assignor.assign(&subscribers, sizes, |bytes| step.has_room(bytes))?;
        let changed =
            self.members.keys().zip(assignments).filter(|(id, new)| self.target(id) != new);
        Some(changed.map(|(id, assignment)| record(id, &assignment)).collect())
    }

    /// The one that most members ask for. The order of the setting breaks a tie.
    pub(super) fn assignor(&self, settings: &Settings) -> Assignor {
        let names = settings.groups.assignors.iter().rev();
        let favourite = names.max_by_key(|name| self.counts.assignors.count(name));
        favourite.and_then(|name| Assignor::from_name(name)).unwrap_or(Assignor::Uniform)
    }

    pub(super) fn is_subscribed(&self, member: &Member, topic: &Str) -> bool {
        self.subscription(member).iter().any(|names| names.binary_search(topic).is_ok())
    }

    /// The topics that the member names, and those that its regex matches.
    fn subscription<'a>(&'a self, member: &'a Member) -> [&'a [Str]; 2] {
        let matches = member.regex.as_ref().and_then(|regex| self.matches.get(regex));
        [&member.topics, matches.map_or(&[], Vec::as_slice)]
    }
}

pub(super) fn epoch_record(assignment_epoch: i32, assignment_timestamp: i64) -> ConsumerRecord {
    let value =
        ConsumerGroupTargetAssignmentMetadataValue { assignment_epoch, assignment_timestamp };
    ConsumerRecord::TargetEpoch(Some(value))
}

pub(super) fn record(id: &Str, target: &Assignment) -> ConsumerRecord {
    let topics = target.iter().map(|(topic_id, partitions)| TopicPartition {
        topic_id: *topic_id,
        partitions: partitions.iter().copied().collect(),
    });
    let value = ConsumerGroupTargetAssignmentMemberValue { topic_partitions: topics.collect() };
    ConsumerRecord::Target(id.clone(), Some(value))
}

pub(super) fn read(value: ConsumerGroupTargetAssignmentMemberValue) -> Assignment {
    let topics = value.topic_partitions.into_iter();
    topics.map(|topic| (topic.topic_id, topic.partitions.into_iter().collect())).collect()
}

impl Weigh for Assignment {
    fn heap_bytes(&self) -> usize {
        let partitions = self.values().map(|it| tree_bytes::<PartitionIndex>(it.len()));
        tree_bytes::<(TopicId, BTreeSet<PartitionIndex>)>(self.len()) + partitions.sum::<usize>()
    }
}
