//! Requests that change nothing, each about one thing.

use harness::Client;
use protocol::messages::*;
use protocol::{BrokerId, ErrorCode, LeaderEpoch, PartitionIndex};

/// An error may only mean that something is still loading.
pub type Outcome<T = ()> = Result<T, ErrorCode>;

pub fn check(code: ErrorCode) -> Outcome {
    if code.is_error() { Err(code) } else { Ok(()) }
}

pub fn offset_at(
    client: &mut Client,
    topic: &str,
    index: PartitionIndex,
    timestamp: i64,
) -> Outcome<i64> {
    use list_offsets::*;
    let partition =
        ListOffsetsPartition { partition_index: index, timestamp, ..Default::default() };
    let topics = vec![ListOffsetsTopic { name: topic.into(), partitions: vec![partition] }];
    let request = ListOffsetsRequest { replica_id: BrokerId::NONE, topics, ..Default::default() };
    let answer = client.call(7, &request).topics.remove(0).partitions.remove(0);
    check(answer.error_code).map(|()| answer.offset.0)
}

pub fn epoch_end(
    client: &mut Client,
    topic: &str,
    partition: PartitionIndex,
    leader_epoch: LeaderEpoch,
) -> Outcome<(i32, i64)> {
    use offset_for_leader_epoch::*;
    let partitions =
        vec![OffsetForLeaderPartition { partition, leader_epoch, ..Default::default() }];
    let topics = vec![OffsetForLeaderTopic { topic: topic.into(), partitions }];
    let request = OffsetForLeaderEpochRequest { topics, ..Default::default() };
    let answer = client.call(4, &request).topics.remove(0).partitions.remove(0);
    check(answer.error_code).map(|()| (answer.leader_epoch.0, answer.end_offset.0))
}

pub fn producers(
    client: &mut Client,
    topic: &str,
    index: PartitionIndex,
) -> Outcome<Vec<describe_producers::ProducerState>> {
    use describe_producers::*;
    let topics = vec![TopicRequest { name: topic.into(), partition_indexes: vec![index] }];
    let answer =
        client.call(0, &DescribeProducersRequest { topics }).topics.remove(0).partitions.remove(0);
    check(answer.error_code).map(|()| answer.active_producers)
}

pub fn transaction(
    client: &mut Client,
    id: &str,
) -> Outcome<describe_transactions::TransactionState> {
    let request =
        describe_transactions::DescribeTransactionsRequest { transactional_ids: vec![id.into()] };
    let answer = client.call(0, &request).transaction_states.remove(0);
    check(answer.error_code).map(|()| answer)
}

pub fn classic_group(client: &mut Client, id: &str) -> Outcome<describe_groups::DescribedGroup> {
    let request =
        describe_groups::DescribeGroupsRequest { groups: vec![id.into()], ..Default::default() };
    let answer = client.call(5, &request).groups.remove(0);
    check(answer.error_code).map(|()| answer)
}

pub fn consumer_group(
    client: &mut Client,
    id: &str,
) -> Outcome<consumer_group_describe::DescribedGroup> {
    let group_ids = vec![id.into()];
    let request =
        consumer_group_describe::ConsumerGroupDescribeRequest { group_ids, ..Default::default() };
    let answer = client.call(1, &request).groups.remove(0);
    check(answer.error_code).map(|()| answer)
}

/// Each partition's name, offset and note, in order.
pub fn commits(client: &mut Client, group: &str) -> Outcome<Vec<(String, i64, String)>> {
    let request = offset_fetch::OffsetFetchRequest {
        group_id: group.into(),
        topics: None,
        ..Default::default()
    };
    let answer = client.call(7, &request);
    let mut commits = Vec::new();
    for topic in answer.topics {
        for it in topic.partitions.into_iter().filter(|it| it.committed_offset.0 >= 0) {
            let name = format!("{}-{}", topic.name, it.partition_index);
            commits.push((name, it.committed_offset.0, it.metadata.unwrap_or_default().into()));
        }
    }
    commits.sort();
    check(answer.error_code).map(|()| commits)
}
