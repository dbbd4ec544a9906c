//! The guards of the requests about a group's committed offsets.

use std::collections::BTreeMap;

use protocol::messages::offset_commit::*;
use protocol::messages::offset_delete::*;
use protocol::messages::offset_fetch::*;
use protocol::messages::txn_offset_commit::*;
use protocol::{ErrorCode, Offset, PartitionIndex};

use super::{Access, Guarded, Verdict};
use crate::acl::Operation::{Delete, Describe, Read, Write};
use crate::acl::Resource::{Group, Topic, TransactionalId};
use crate::coordinator::group::no_offset;

const GROUP_ERRORS_FROM: i16 = 2;
const BATCHES_FROM: i16 = 8;
const TOPIC_IDS_FROM: i16 = 10;
const TRANSACTIONAL_TOPIC_IDS_FROM: i16 = 6;

impl Guarded for OffsetCommitRequest {
    fn guard(self, access: &Access<'_>) -> Verdict<Self> {
        let group = access.check(Read, Group(&self.group_id));
        let refusal = |OffsetCommitRequestTopic { name, topic_id, partitions }: &_| {
            let id = (access.version >= TOPIC_IDS_FROM).then_some(*topic_id);
            let error_code = group.and_then(|()| access.check_topic(Read, name, id)).err()?;
            let partitions = partitions.iter().map(|it| OffsetCommitResponsePartition {
                partition_index: it.partition_index,
                error_code,
            });
            let (name, topic_id) = (name.clone(), *topic_id);
            Some(OffsetCommitResponseTopic { name, topic_id, partitions: partitions.collect() })
        };
        Verdict::each(self, |it| &mut it.topics, |it| &mut it.topics, refusal)
    }
}

impl Guarded for TxnOffsetCommitRequest {
    fn guard(self, access: &Access<'_>) -> Verdict<Self> {
        let transaction = access.check(Write, TransactionalId(&self.transactional_id));
        let group = transaction.and_then(|()| access.check(Read, Group(&self.group_id)));
        let refusal = |TxnOffsetCommitRequestTopic { name, topic_id, partitions }: &_| {
            let id = (access.version >= TRANSACTIONAL_TOPIC_IDS_FROM).then_some(*topic_id);
            let error_code = group.and_then(|()| access.check_topic(Read, name, id)).err()?;
            let partitions = partitions.iter().map(|it| TxnOffsetCommitResponsePartition {
                partition_index: it.partition_index,
                error_code,
            });
            let (name, topic_id) = (name.clone(), *topic_id);
            Some(TxnOffsetCommitResponseTopic { name, topic_id, partitions: partitions.collect() })
        };
        Verdict::each(self, |it| &mut it.topics, |it| &mut it.topics, refusal)
    }
}

impl Guarded for OffsetDeleteRequest {
    fn guard(self, access: &Access<'_>) -> Verdict<Self> {
        if let Err(error_code) = access.check(Delete, Group(&self.group_id)) {
            return Verdict::refuse(OffsetDeleteResponse { error_code, ..Default::default() });
        }
        let refusal = |OffsetDeleteRequestTopic { name, partitions }: &_| {
            let error_code = access.check(Read, Topic(name)).err()?;
            let partitions = partitions.iter().map(|it| OffsetDeleteResponsePartition {
                partition_index: it.partition_index,
                error_code,
            });
            Some(OffsetDeleteResponseTopic { name: name.clone(), partitions: partitions.collect() })
        };
        let emptied = Self { group_id: self.group_id.clone(), topics: Vec::new() };
        Verdict::each(self, |it| &mut it.topics, |it| &mut it.topics, refusal)
            .or_serve(emptied)
            .amend(|response, _| response.topics.retain(|_| !response.error_code.is_error()))
    }
}

/// Reading offsets changes nothing, so topics are checked in the response.
impl Guarded for OffsetFetchRequest {
    fn guard(self, access: &Access<'_>) -> Verdict<Self> {
        if access.version < BATCHES_FROM { one_group(self, access) } else { groups(self, access) }
    }
}

fn groups(request: OffsetFetchRequest, access: &Access<'_>) -> Verdict<OffsetFetchRequest> {
    // Of a group that is named twice, the handler answers the first.
    let last_first = request.groups.iter().rev();
    let is_listing: BTreeMap<_, _> =
        last_first.map(|it| (it.group_id.clone(), it.topics.is_none())).collect();
    let refusal = |OffsetFetchRequestGroup { group_id, .. }: &_| {
        let error_code = access.check(Describe, Group(group_id)).err()?;
        Some(OffsetFetchResponseGroup {
            group_id: group_id.clone(),
            topics: Vec::new(),
            error_code,
        })
    };
    let verdict = Verdict::each(request, |it| &mut it.groups, |it| &mut it.groups, refusal);
    verdict.amend(move |response, access| {
        for group in &mut response.groups {
            if is_listing.get(&group.group_id) == Some(&true) {
                group.topics.retain(|topic| access.sees(&topic.name));
                continue;
            }
            for topic in &mut group.topics {
                let id = (access.version >= TOPIC_IDS_FROM).then_some(topic.topic_id);
                if let Err(error) = access.check_topic(Describe, &topic.name, id) {
                    topic
                        .partitions
                        .iter_mut()
                        .for_each(|it| *it = no_offset(it.partition_index, error));
                }
            }
        }
    })
}

fn one_group(request: OffsetFetchRequest, access: &Access<'_>) -> Verdict<OffsetFetchRequest> {
    if let Err(error_code) = access.check(Describe, Group(&request.group_id)) {
        let echoed = request.topics.filter(|_| access.version < GROUP_ERRORS_FROM);
        let topics = echoed.into_iter().flatten().map(|topic| {
            let partitions = topic.partition_indexes.into_iter().map(|it| refused(it, error_code));
            OffsetFetchResponseTopic { name: topic.name, partitions: partitions.collect() }
        });
        let topics = topics.collect();
        return Verdict::refuse(OffsetFetchResponse { topics, error_code, ..Default::default() });
    }
    let is_listing = request.topics.is_none();
    Verdict::serve(request).amend(move |response, access| {
        response.topics.retain(|topic| !is_listing || access.sees(&topic.name));
        for topic in &mut response.topics {
            if let Err(error) = access.check(Describe, Topic(&topic.name)) {
                topic.partitions.iter_mut().for_each(|it| *it = refused(it.partition_index, error));
            }
        }
    })
}

fn refused(partition_index: PartitionIndex, error_code: ErrorCode) -> OffsetFetchResponsePartition {
    let (committed_offset, blank) = (Offset::NONE, Default::default());
    OffsetFetchResponsePartition { partition_index, committed_offset, error_code, ..blank }
}
