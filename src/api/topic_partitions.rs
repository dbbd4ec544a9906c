//! DescribeTopicPartitions: topics in order of name, a page of partitions at a time.

use std::collections::BTreeSet;

use protocol::messages::describe_topic_partitions::{
    Cursor, DescribeTopicPartitionsRequest, DescribeTopicPartitionsResponse,
    DescribeTopicPartitionsResponsePartition as DescribedPartition,
    DescribeTopicPartitionsResponseTopic as DescribedTopic,
};
use protocol::{BrokerId, ErrorCode, PartitionIndex, Str};

use super::cluster::{TOPIC_OPERATIONS, offline_replicas};
use super::{Context, is_internal};
use crate::host::Host;
use crate::metadata::{Image, Partition, check_topic_name};

pub(super) async fn describe_topic_partitions<H: Host>(
    context: &Context<'_, H>,
    request: DescribeTopicPartitionsRequest,
) -> DescribeTopicPartitionsResponse {
    let image = context.image();
    let names: BTreeSet<&Str> = match &request.topics[..] {
        [] => image.topics().map(|topic| &topic.name).collect(),
        topics => topics.iter().map(|topic| &topic.name).collect(),
    };
    let is_lost = |cursor: &Cursor| {
        cursor.partition_index.0 < 0
            || !request.topics.is_empty() && !names.contains(&cursor.topic_name)
    };
    if request.cursor.as_ref().is_some_and(is_lost) {
        let topics = request.topics.iter().map(|topic| DescribedTopic {
            error_code: ErrorCode::INVALID_REQUEST,
            name: Some(topic.name.clone()),
            ..Default::default()
        });
        return DescribeTopicPartitionsResponse { topics: topics.collect(), ..Default::default() };
    }

    let cursor = request.cursor.clone().unwrap_or_default();
    let mut room = (request.response_partition_limit.max(1) as usize)
        .min(context.shard.settings.partitions_per_describe_max);
    let mut response = DescribeTopicPartitionsResponse::default();
    for name in names.into_iter().skip_while(|&name| *name < cursor.topic_name) {
        let resume_at = |index: usize| {
            Some(Cursor { topic_name: name.clone(), partition_index: PartitionIndex(index as i32) })
        };
        if room == 0 {
            response.next_cursor = resume_at(0);
            break;
        }
        let mut described = DescribedTopic {
            name: Some(name.clone()),
            is_internal: is_internal(name),
            topic_authorized_operations: TOPIC_OPERATIONS,
            ..Default::default()
        };
        match image.topic(name) {
            None if check_topic_name(name).is_err() => {
                described.error_code = ErrorCode::INVALID_TOPIC_EXCEPTION
            }
            None => described.error_code = ErrorCode::UNKNOWN_TOPIC_OR_PARTITION,
            Some(topic) => {
                let first =
                    if *name == cursor.topic_name { cursor.partition_index.0 as usize } else { 0 };
                let page = (0..).zip(&topic.partitions).skip(first).take(room);
                described.topic_id = topic.id;
                described.partitions = page
                    .map(|(index, state)| describe(&image, context.listener, index, state))
                    .collect();
                if first + room < topic.partitions.len() {
                    response.next_cursor = resume_at(first + room);
                }
                room -= described.partitions.len();
            }
        }
        response.topics.push(described);
        if response.next_cursor.is_some() {
            break;
        }
    }
    response
}

fn describe(
    image: &Image,
    listener: &str,
    index: i32,
    partition: &Partition,
) -> DescribedPartition {
    let is_reachable =
        image.broker(partition.leader).is_some_and(|leader| leader.endpoint(listener).is_some());
    DescribedPartition {
        error_code: ErrorCode::NONE,
        partition_index: PartitionIndex(index),
        leader_id: if is_reachable { partition.leader } else { BrokerId::NONE },
        leader_epoch: partition.leader_epoch,
        replica_nodes: partition.replicas.clone(),
        isr_nodes: partition.isr.clone(),
        eligible_leader_replicas: Some(partition.eligible.clone()),
        // No election goes by who led last.
        last_known_elr: Some(Vec::new()),
        offline_replicas: offline_replicas(image, partition, listener),
    }
}
