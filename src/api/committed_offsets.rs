//! OffsetCommit, TxnOffsetCommit, OffsetFetch and OffsetDelete. Topics are checked here, and all
//! else by the group's coordinator.

use std::collections::BTreeSet;

use protocol::messages::offset_commit::*;
use protocol::messages::offset_delete::*;
use protocol::messages::offset_fetch::*;
use protocol::messages::txn_offset_commit::*;
use protocol::{ErrorCode, PartitionIndex, Str, TopicId};

use super::Context;
use super::work::Tally;
use crate::coordinator::Transactional;
use crate::coordinator::group::{CommitOffsets, DeleteOffsets, FetchOffsets, no_offset};
use crate::host::Host;
use crate::metadata::{Image, Topic};

pub(super) async fn offset_commit<H: Host>(
    context: &Context<'_, H>,
    request: OffsetCommitRequest,
) -> OffsetCommitResponse {
    let knows_member_epochs = context.version >= 9;
    let call = CommitOffsets { request, knows_member_epochs, transaction: None };
    let topics = commit(context, call, context.version >= 10).await;
    OffsetCommitResponse { topics, ..Default::default() }
}

pub(super) async fn txn_offset_commit<H: Host>(
    context: &Context<'_, H>,
    request: TxnOffsetCommitRequest,
) -> TxnOffsetCommitResponse {
    let version = context.version;
    let transaction = Some(Transactional {
        id: request.transactional_id,
        producer_id: request.producer_id,
        epoch: request.producer_epoch,
        adds_partitions: version >= 5,
    });
    let topics = request.topics.into_iter().map(|topic| {
        let partitions = topic.partitions.into_iter().map(|it| OffsetCommitRequestPartition {
            partition_index: it.partition_index,
            committed_offset: it.committed_offset,
            committed_leader_epoch: it.committed_leader_epoch,
            committed_metadata: it.committed_metadata,
        });
        let (name, topic_id) = (topic.name, topic.topic_id);
        OffsetCommitRequestTopic { name, topic_id, partitions: partitions.collect() }
    });
    let request = OffsetCommitRequest {
        group_id: request.group_id,
        generation_id_or_member_epoch: request.generation_id_or_member_epoch,
        member_id: request.member_id,
        group_instance_id: request.group_instance_id,
        topics: topics.collect(),
        ..Default::default()
    };
    let call = CommitOffsets { request, knows_member_epochs: version >= 6, transaction };

    let topics = commit(context, call, version >= 6).await.into_iter().map(|topic| {
        let partitions = topic.partitions.into_iter().map(|it| TxnOffsetCommitResponsePartition {
            partition_index: it.partition_index,
            error_code: match it.error_code {
                ErrorCode::COORDINATOR_LOAD_IN_PROGRESS if version < 2 => {
                    ErrorCode::COORDINATOR_NOT_AVAILABLE
                }
                ErrorCode::TRANSACTION_ABORTABLE if version < 4 => ErrorCode::INVALID_TXN_STATE,
                code => code,
            },
        });
        let (name, topic_id) = (topic.name, topic.topic_id);
        TxnOffsetCommitResponseTopic { name, topic_id, partitions: partitions.collect() }
    });
    TxnOffsetCommitResponse { topics: topics.collect(), ..Default::default() }
}

async fn commit<H: Host>(
    context: &Context<'_, H>,
    mut call: CommitOffsets,
    is_by_id: bool,
) -> Vec<OffsetCommitResponseTopic> {
    let metadata_max = context.shard.settings.groups.offset_metadata_bytes_max;
    let mut answers = {
        let image = &context.shard.view().image;
        let topics = call.request.topics.iter_mut();
        topics.filter_map(|topic| sift(topic, is_by_id, metadata_max, image)).collect::<Vec<_>>()
    };
    call.request.topics.retain(|topic| !topic.partitions.is_empty());

    let is_known = |it: &OffsetCommitResponsePartition| {
        matches!(it.error_code, ErrorCode::NONE | ErrorCode::OFFSET_METADATA_TOO_LARGE)
    };
    if answers.iter().flat_map(|topic| &topic.partitions).any(is_known) {
        let group_id = call.request.group_id.clone();
        let outcome = match call.transaction {
            Some(_) => context.coordinate_named(&group_id, call).await,
            None => context.shard.coordinate(&group_id, call).await,
        };
        if let Err(error) = outcome {
            let partitions = answers.iter_mut().flat_map(|topic| &mut topic.partitions);
            partitions.filter(|it| is_known(it)).for_each(|it| it.error_code = error);
        }
    }
    answers
}

/// Leaves the partitions that may be committed, and gives the topic both its name and its id.
/// Returns the answer for the topic, supposing that the coordinator agrees.
fn sift(
    topic: &mut OffsetCommitRequestTopic,
    is_by_id: bool,
    metadata_max: usize,
    image: &Image,
) -> Option<OffsetCommitResponseTopic> {
    let known = if is_by_id { image.topic_by_id(topic.topic_id) } else { image.topic(&topic.name) };
    if let Some(known) = known {
        (topic.name, topic.topic_id) = (known.name.clone(), known.id);
    }
    // Kafka counts UTF-16 units, of which there are never more than bytes.
    let is_too_long =
        |text: &Str| text.len() > metadata_max && text.encode_utf16().count() > metadata_max;
    let mut partitions = Vec::with_capacity(topic.partitions.len());
    topic.partitions.retain(|partition| {
        let partition_index = partition.partition_index;
        let error_code = match known {
            None if is_by_id => ErrorCode::UNKNOWN_TOPIC_ID,
            _ if !known.is_some_and(|known| has_partition(known, partition_index)) => {
                ErrorCode::UNKNOWN_TOPIC_OR_PARTITION
            }
            _ if partition.committed_metadata.as_ref().is_some_and(is_too_long) => {
                ErrorCode::OFFSET_METADATA_TOO_LARGE
            }
            _ => ErrorCode::NONE,
        };
        partitions.push(OffsetCommitResponsePartition { partition_index, error_code });
        !error_code.is_error()
    });
    let (name, topic_id) = (topic.name.clone(), topic.topic_id);
    let is_answered = known.is_none() || !partitions.is_empty();
    is_answered.then_some(OffsetCommitResponseTopic { name, topic_id, partitions })
}

pub(super) async fn offset_fetch<H: Host>(
    context: &Context<'_, H>,
    request: OffsetFetchRequest,
) -> OffsetFetchResponse {
    if context.version < 8 {
        return fetch_one_group(context, request).await;
    }
    let (mut groups, mut seen, mut tally) = (Vec::new(), BTreeSet::new(), Tally::default());
    for group in request.groups.into_iter().filter(|group| seen.insert(group.group_id.clone())) {
        let group_id = group.group_id.clone();
        let answer = match tally.admit(context, groups.last()).await {
            Ok(()) => fetch(context, group, request.require_stable).await,
            Err(error) => Err(error),
        };
        let (topics, error_code) = match answer {
            Ok(topics) => (topics, ErrorCode::NONE),
            Err(error) => (Vec::new(), error),
        };
        groups.push(OffsetFetchResponseGroup { group_id, topics, error_code });
    }
    OffsetFetchResponse { groups, ..Default::default() }
}

/// The versions before groups came in batches.
async fn fetch_one_group<H: Host>(
    context: &Context<'_, H>,
    request: OffsetFetchRequest,
) -> OffsetFetchResponse {
    let topics: Option<Vec<_>> = request.topics.map(|topics| {
        let topic = |OffsetFetchRequestTopic { name, partition_indexes }| {
            OffsetFetchRequestTopics { name, topic_id: TopicId::ZERO, partition_indexes }
        };
        topics.into_iter().map(topic).collect()
    });
    // Version 1 has no error but those of its partitions.
    let echoed = topics.clone().filter(|_| context.version < 2).unwrap_or_default();
    let group =
        OffsetFetchRequestGroup { group_id: request.group_id, topics, ..Default::default() };
    let (topics, error_code) = match fetch(context, group, request.require_stable).await {
        Ok(topics) => (topics, ErrorCode::NONE),
        Err(error) => (echoed.into_iter().map(|topic| refuse_topic(topic, error)).collect(), error),
    };
    let topics = topics.into_iter().map(|topic| {
        let partitions = topic.partitions.into_iter().map(|it| OffsetFetchResponsePartition {
            partition_index: it.partition_index,
            committed_offset: it.committed_offset,
            committed_leader_epoch: it.committed_leader_epoch,
            metadata: it.metadata,
            error_code: it.error_code,
        });
        OffsetFetchResponseTopic { name: topic.name, partitions: partitions.collect() }
    });
    OffsetFetchResponse { topics: topics.collect(), error_code, ..Default::default() }
}

async fn fetch<H: Host>(
    context: &Context<'_, H>,
    mut request: OffsetFetchRequestGroup,
    requires_stable: bool,
) -> Result<Vec<OffsetFetchResponseTopics>, ErrorCode> {
    let (image, is_by_id) = (context.image(), context.version >= 10);
    let mut unknown = Vec::new();
    if let Some(topics) = &mut request.topics {
        if is_by_id {
            unknown.extend(topics.extract_if(.., |topic| {
                let known = image.topic_by_id(topic.topic_id);
                known.map(|known| topic.name = known.name.clone()).is_none()
            }));
        }
        // A partition that is named twice is answered once, since its metadata may be long.
        let mut seen = BTreeSet::new();
        for OffsetFetchRequestTopics { name, partition_indexes, .. } in topics {
            partition_indexes.retain(|index| seen.insert((*index, name.clone())));
        }
    }
    let (group_id, needs_ids) = (request.group_id.clone(), is_by_id && request.topics.is_none());
    let mut topics =
        context.shard.coordinate(&group_id, FetchOffsets { request, requires_stable }).await?;
    if needs_ids {
        topics.retain_mut(|it| image.topic(&it.name).map(|known| it.topic_id = known.id).is_some());
    }
    topics.extend(unknown.into_iter().map(|it| refuse_topic(it, ErrorCode::UNKNOWN_TOPIC_ID)));
    Ok(topics)
}

fn refuse_topic(topic: OffsetFetchRequestTopics, error: ErrorCode) -> OffsetFetchResponseTopics {
    let partitions = topic.partition_indexes.into_iter().map(|it| no_offset(it, error)).collect();
    OffsetFetchResponseTopics { name: topic.name, topic_id: topic.topic_id, partitions }
}

pub(super) async fn offset_delete<H: Host>(
    context: &Context<'_, H>,
    mut request: OffsetDeleteRequest,
) -> OffsetDeleteResponse {
    let (image, mut topics) = (context.image(), Vec::new());
    for topic in &mut request.topics {
        let (known, mut partitions) = (image.topic(&topic.name), Vec::new());
        topic.partitions.retain(|&OffsetDeleteRequestPartition { partition_index }| {
            let exists = known.is_some_and(|known| has_partition(known, partition_index));
            let error_code =
                if exists { ErrorCode::NONE } else { ErrorCode::UNKNOWN_TOPIC_OR_PARTITION };
            partitions.push(OffsetDeleteResponsePartition { partition_index, error_code });
            exists
        });
        if known.is_none() || !partitions.is_empty() {
            topics.push(OffsetDeleteResponseTopic { name: topic.name.clone(), partitions });
        }
    }
    match context.coordinate_named(&request.group_id.clone(), DeleteOffsets(request)).await {
        Ok(subscribed) => {
            let kept = topics.iter_mut().filter(|topic| subscribed.contains(&topic.name));
            let kept =
                kept.flat_map(|it| &mut it.partitions).filter(|it| !it.error_code.is_error());
            kept.for_each(|it| it.error_code = ErrorCode::GROUP_SUBSCRIBED_TO_TOPIC);
            OffsetDeleteResponse { topics, ..Default::default() }
        }
        Err(error_code) => OffsetDeleteResponse { error_code, ..Default::default() },
    }
}

fn has_partition(topic: &Topic, index: PartitionIndex) -> bool {
    usize::try_from(index.0).is_ok_and(|index| index < topic.partitions.len())
}
