//! OffsetFetch, which sees the offsets as they were at the high watermark.

use std::collections::{BTreeMap, BTreeSet};

use protocol::messages::offset_fetch::{
    OffsetFetchRequestGroup, OffsetFetchRequestTopics, OffsetFetchResponsePartitions,
    OffsetFetchResponseTopics,
};
use protocol::{ErrorCode, Offset, PartitionIndex, TopicId};

use super::journal::Change;
use super::{Commit, Key, Offsets};
use crate::coordinator::group::Groups;
use crate::coordinator::group::state::Membership;
use crate::coordinator::{Call, Kind, Responder, Turn};

/// Each topic must have its name. If it has an id too, offsets of its namesakes are not shown.
pub(crate) struct FetchOffsets {
    pub request: OffsetFetchRequestGroup,
    pub requires_stable: bool,
}

impl Call for FetchOffsets {
    type Coordinator = Groups;
    type Answer = Vec<OffsetFetchResponseTopics>;
    const KIND: Kind = Kind::Group;

    fn is_write(&self) -> bool {
        false
    }

    fn run(self, groups: &mut Groups, responder: Responder<Self::Answer>, _: &mut Turn<'_>) {
        let Self { request, requires_stable } = self;
        let group = groups.table.get(&request.group_id);
        if let Some(Membership::Consumer(group)) = group.map(|group| &group.membership)
            && let Err(error) = group.admit_fetch(request.member_id.as_ref(), request.member_epoch)
        {
            return responder.refuse(error);
        }
        let none = Offsets::default();
        let view = View {
            offsets: group.map_or(&none, |group| &group.offsets),
            uncommitted: groups.shared.journal.uncommitted(&request.group_id),
            requires_stable,
        };
        responder.reply_now(match request.topics {
            Some(topics) => topics.into_iter().map(|topic| view.topic(topic)).collect(),
            None => view.all(),
        });
    }
}

/// The answer for a partition that has no offset to show.
pub(crate) fn no_offset(index: PartitionIndex, error: ErrorCode) -> OffsetFetchResponsePartitions {
    OffsetFetchResponsePartitions {
        partition_index: index,
        committed_offset: Offset::NONE,
        error_code: error,
        ..Default::default()
    }
}

struct View<'a> {
    offsets: &'a Offsets,
    uncommitted: BTreeMap<&'a Key, Vec<&'a Change>>,
    requires_stable: bool,
}

impl View<'_> {
    fn topic(&self, topic: OffsetFetchRequestTopics) -> OffsetFetchResponseTopics {
        let OffsetFetchRequestTopics { name, topic_id, partition_indexes } = topic;
        let partition = |index| self.partition(&(name.clone(), index), topic_id);
        let partitions = partition_indexes.into_iter().map(partition).collect();
        OffsetFetchResponseTopics { name, topic_id, partitions }
    }

    fn all(&self) -> Vec<OffsetFetchResponseTopics> {
        let keys: BTreeSet<_> =
            self.offsets.keys().chain(self.uncommitted.keys().copied()).collect();
        let keys: Vec<_> = keys.into_iter().filter(|key| self.committed(key).is_some()).collect();
        let topic = |keys: &[&Key]| OffsetFetchResponseTopics {
            name: keys[0].0.clone(),
            topic_id: TopicId::ZERO,
            partitions: keys.iter().map(|key| self.partition(key, TopicId::ZERO)).collect(),
        };
        keys.chunk_by(|a, b| a.0 == b.0).map(topic).collect()
    }

    fn partition(&self, key: &Key, topic_id: TopicId) -> OffsetFetchResponsePartitions {
        if self.requires_stable && self.is_unstable(key) {
            return no_offset(key.1, ErrorCode::UNSTABLE_OFFSET_COMMIT);
        }
        let is_of_topic = |id| id == topic_id || [id, topic_id].contains(&TopicId::ZERO);
        match self.committed(key).filter(|commit| is_of_topic(commit.value.topic_id)) {
            Some(Commit { value, .. }) => OffsetFetchResponsePartitions {
                partition_index: key.1,
                committed_offset: value.offset,
                committed_leader_epoch: value.leader_epoch,
                metadata: Some(value.metadata.clone()),
                error_code: ErrorCode::NONE,
            },
            None => no_offset(key.1, ErrorCode::NONE),
        }
    }

    fn committed(&self, key: &Key) -> Option<&Commit> {
        match self.uncommitted.get(key) {
            Some(changes) => changes[0].replaced.as_ref(),
            None => self.offsets.get(key)?.committed.as_ref(),
        }
    }

    /// A transaction's offset is pending until its marker is committed.
    fn is_unstable(&self, key: &Key) -> bool {
        self.offsets.get(key).is_some_and(|slot| !slot.pending.is_empty())
            || self.uncommitted.get(key).into_iter().flatten().any(|change| change.is_by_marker)
    }
}
