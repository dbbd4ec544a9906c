//! OffsetCommit and TxnOffsetCommit.

use protocol::messages::group_log::OffsetCommitValue;
use protocol::messages::offset_commit::OffsetCommitRequest;
use protocol::{ErrorCode, ProducerId, TopicId};

use crate::coordinator::group::state::Membership;
use crate::coordinator::group::{Group, Groups, Record, Step};
use crate::coordinator::{Call, Kind, Responder, Transactional, Turn};

/// Commits all of the request's offsets or none. Each topic must have both its name and its id.
pub(crate) struct CommitOffsets {
    pub request: OffsetCommitRequest,
    /// Whether the request's version knows the errors of the consumer protocol.
    pub knows_member_epochs: bool,
    pub transaction: Option<Transactional>,
}

impl Call for CommitOffsets {
    type Coordinator = Groups;
    type Answer = ();
    const KIND: Kind = Kind::Group;

    fn is_write(&self) -> bool {
        true
    }

    fn transaction(&self) -> Option<Transactional> {
        self.transaction.clone()
    }

    fn run(mut self, groups: &mut Groups, responder: Responder<()>, turn: &mut Turn<'_>) {
        let group_id = std::mem::take(&mut self.request.group_id);
        groups.visit(&group_id, turn, |group, step| {
            match self.check_member(group, step).and_then(|()| self.check_offsets(group, step)) {
                Ok(()) => {
                    self.record(group, step);
                    step.reply(responder, ());
                }
                Err(ErrorCode::GROUP_ID_NOT_FOUND | ErrorCode::STALE_MEMBER_EPOCH)
                    if !self.knows_member_epochs =>
                {
                    responder.refuse(ErrorCode::ILLEGAL_GENERATION);
                }
                Err(error) => responder.refuse(error),
            }
        });
    }
}

impl CommitOffsets {
    fn check_member(&self, group: &mut Group, step: &Step<'_, '_>) -> Result<(), ErrorCode> {
        let epoch = self.request.generation_id_or_member_epoch;
        if epoch < 0 && !group.has_members() {
            return Ok(());
        }
        if !group.exists() {
            return Err(ErrorCode::GROUP_ID_NOT_FOUND);
        }
        match &mut group.membership {
            Membership::Classic(group) => group.admit_commit(self, step),
            Membership::Consumer(group) => group.admit_commit(self),
        }
    }

    /// Whether the request names no member, as those of old transactional producers cannot.
    pub(crate) fn is_anonymous(&self) -> bool {
        let request = &self.request;
        request.generation_id_or_member_epoch < 0
            && request.member_id.is_empty()
            && request.group_instance_id.is_none()
    }

    fn check_offsets(&self, group: &Group, step: &mut Step<'_, '_>) -> Result<(), ErrorCode> {
        let (mut count, mut content_bytes, mut growth) = (0, 0, 0);
        for topic in &self.request.topics {
            // The handler's metadata may be older, and no sweep would follow for a deleted topic.
            if step.image.topic_by_id(topic.topic_id).is_none() {
                return Err(ErrorCode::UNKNOWN_TOPIC_OR_PARTITION);
            }
            for partition in &topic.partitions {
                let key = (topic.name.clone(), partition.partition_index);
                let metadata = partition.committed_metadata.as_ref();
                count += 1;
                content_bytes += topic.name.len() + metadata.map_or(0, |it| it.len());
                growth += group.offsets.growth(&key, metadata, self.transaction.is_some());
            }
        }
        if !step.fits_batch(count, content_bytes) {
            return Err(ErrorCode::UNKNOWN_SERVER_ERROR);
        }
        if !step.has_room(growth + group.founding_bytes(step.group_id)) {
            return Err(ErrorCode::INVALID_COMMIT_OFFSET_SIZE);
        }
        Ok(())
    }

    fn record(self, group: &mut Group, step: &mut Step<'_, '_>) {
        let producer_id = self.transaction.map_or(ProducerId::NONE, |it| it.producer_id);
        let expiry = match self.request.retention_time_ms {
            -1 => None,
            retention_ms => Some(step.wall_ms.saturating_add(retention_ms).max(0)),
        };
        for topic in self.request.topics {
            for partition in topic.partitions {
                let value = OffsetCommitValue {
                    offset: partition.committed_offset,
                    leader_epoch: partition.committed_leader_epoch,
                    metadata: partition.committed_metadata.unwrap_or_default(),
                    commit_timestamp: step.wall_ms,
                    expire_timestamp: expiry.unwrap_or(-1),
                    // No version of the record has room for both.
                    topic_id: if expiry.is_some() { TopicId::ZERO } else { topic.topic_id },
                };
                let key = (topic.name.clone(), partition.partition_index);
                group.record_in(producer_id, Record::Offset(key, Some(value)), step);
            }
        }
    }
}
