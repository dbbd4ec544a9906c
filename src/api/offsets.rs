//! ListOffsets, OffsetForLeaderEpoch and DeleteRecords: one question for each partition's owner.

use std::collections::BTreeMap;

use protocol::messages::delete_records::{
    DeleteRecordsPartitionResult, DeleteRecordsRequest, DeleteRecordsResponse,
    DeleteRecordsTopicResult,
};
use protocol::messages::list_offsets::{
    ListOffsetsPartitionResponse, ListOffsetsRequest, ListOffsetsResponse, ListOffsetsTopicResponse,
};
use protocol::messages::offset_for_leader_epoch::{
    EpochEndOffset, OffsetForLeaderEpochRequest, OffsetForLeaderEpochResponse,
    OffsetForLeaderTopicResult,
};
use protocol::{BrokerId, ErrorCode, LeaderEpoch, PartitionIndex, Str};

use super::{Context, duration, visibility};
use crate::host::Host;
use crate::node::{Position, Query, Question, Seek, Visibility};

const OFFSET_NOT_AVAILABLE_FROM: i16 = 5;
const DEBUGGING_CONSUMER: BrokerId = BrokerId(-2);

type Asked = (PartitionIndex, Result<Query, ErrorCode>);
type Answered = (PartitionIndex, ErrorCode, Position);

pub(super) async fn list_offsets<H: Host>(
    context: &Context<'_, H>,
    request: ListOffsetsRequest,
) -> ListOffsetsResponse {
    let mut mentions = BTreeMap::<_, usize>::new();
    for topic in &request.topics {
        topic
            .partitions
            .iter()
            .for_each(|p| *mentions.entry((&topic.name, p.partition_index)).or_default() += 1);
    }
    let visibility = match request.replica_id {
        BrokerId::NONE => visibility(request.isolation_level),
        _ => Visibility::LogEnd,
    };
    let needs_leader = request.replica_id != DEBUGGING_CONSUMER;
    let topics = request.topics.iter().map(|topic| {
        let asked = topic.partitions.iter().map(|partition| {
            let seek = match mentions[&(&topic.name, partition.partition_index)] {
                1 => seek(partition.timestamp, context.version),
                _ => Err(ErrorCode::INVALID_REQUEST),
            };
            let question = seek.map(|seek| Question::Offset { seek, visibility, needs_leader });
            let leader_epoch = partition.current_leader_epoch;
            (partition.partition_index, question.map(|question| Query { leader_epoch, question }))
        });
        (topic.name.clone(), asked.collect())
    });
    let describe = |(partition_index, error, position): Answered| ListOffsetsPartitionResponse {
        partition_index,
        error_code: match error {
            ErrorCode::OFFSET_NOT_AVAILABLE if context.version < OFFSET_NOT_AVAILABLE_FROM => {
                ErrorCode::LEADER_NOT_AVAILABLE
            }
            error => error,
        },
        timestamp: position.timestamp_ms,
        offset: position.offset,
        leader_epoch: position.leader_epoch,
    };
    let topics = ask(context, distinct(topics), describe).await;
    let topics = topics.map(|(name, partitions)| ListOffsetsTopicResponse { name, partitions });
    ListOffsetsResponse { topics: topics.collect(), ..Default::default() }
}

/// Each negative timestamp has its meaning from some version on.
fn seek(timestamp: i64, version: i16) -> Result<Seek, ErrorCode> {
    match (timestamp, version) {
        (0.., _) => Ok(Seek::Timestamp(timestamp)),
        (-1, _) => Ok(Seek::Latest),
        (-2, _) | (-4, 8..) => Ok(Seek::Earliest),
        (-3, 7..) => Ok(Seek::MaxTimestamp),
        (-5, 9..) | (-6, 11..) => Ok(Seek::Tiered),
        _ => Err(ErrorCode::UNSUPPORTED_VERSION),
    }
}

pub(super) async fn offset_for_leader_epoch<H: Host>(
    context: &Context<'_, H>,
    request: OffsetForLeaderEpochRequest,
) -> OffsetForLeaderEpochResponse {
    let topics = request.topics.into_iter().map(|topic| {
        let asked = topic.partitions.iter().map(|partition| {
            let question = Question::EndOfEpoch(partition.leader_epoch);
            (
                partition.partition,
                Ok(Query { leader_epoch: partition.current_leader_epoch, question }),
            )
        });
        (topic.topic, asked.collect())
    });
    let describe = |(partition, error_code, Position { leader_epoch, offset: end_offset, .. })| {
        EpochEndOffset { error_code, partition, leader_epoch, end_offset }
    };
    let topics = ask(context, topics.collect(), describe).await;
    let topics = topics.map(|(topic, partitions)| OffsetForLeaderTopicResult { topic, partitions });
    OffsetForLeaderEpochResponse { topics: topics.collect(), ..Default::default() }
}

pub(super) async fn delete_records<H: Host>(
    context: &Context<'_, H>,
    request: DeleteRecordsRequest,
) -> DeleteRecordsResponse {
    let patience = duration(request.timeout_ms);
    let topics = request.topics.into_iter().map(|topic| {
        let asked = topic.partitions.iter().map(|partition| {
            let question = Question::DeleteBefore { offset: partition.offset, patience };
            let query = match super::is_internal(&topic.name) {
                true => Err(ErrorCode::INVALID_TOPIC_EXCEPTION),
                false => Ok(Query { leader_epoch: LeaderEpoch::NONE, question }),
            };
            (partition.partition_index, query)
        });
        let asked = asked.collect();
        (topic.name, asked)
    });
    let describe = |(partition_index, error_code, position): Answered| {
        DeleteRecordsPartitionResult { partition_index, low_watermark: position.offset, error_code }
    };
    let topics = ask(context, distinct(topics), describe).await;
    let topics = topics.map(|(name, partitions)| DeleteRecordsTopicResult { name, partitions });
    DeleteRecordsResponse { topics: topics.collect(), ..Default::default() }
}

/// Keeps the last question about each partition, and no topic that has none.
fn distinct(topics: impl Iterator<Item = (Str, Vec<Asked>)>) -> Vec<(Str, Vec<Asked>)> {
    let mut merged = BTreeMap::<Str, BTreeMap<_, _>>::new();
    for (name, asked) in topics.filter(|(_, asked)| !asked.is_empty()) {
        merged.entry(name).or_default().extend(asked);
    }
    merged.into_iter().map(|(name, asked)| (name, asked.into_iter().collect())).collect()
}

/// Puts the questions to their owners, and returns the answers in the shape of the request.
async fn ask<H: Host, T>(
    context: &Context<'_, H>,
    topics: Vec<(Str, Vec<Asked>)>,
    describe: impl Fn(Answered) -> T,
) -> impl Iterator<Item = (Str, Vec<T>)> {
    let view = context.shard.view();
    let route = |name, &(index, query): &Asked| {
        query.and_then(|query| Ok((view.target(name, index)?, query)))
    };
    let queries =
        topics.iter().flat_map(|(name, asked)| asked.iter().map(|asked| route(name, asked)));
    let mut answers = context.shard.query(queries).await.into_iter();
    topics.into_iter().map(move |(name, asked)| {
        let answered =
            asked.into_iter().zip(&mut answers).map(|((index, _), answer)| match answer {
                Ok(position) => describe((index, ErrorCode::NONE, position)),
                Err(error) => describe((index, error, Position::NONE)),
            });
        (name, answered.collect())
    })
}
