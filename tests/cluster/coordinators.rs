//! Committed offsets while their partition has too few replicas.

use harness::{Client, Metadata, eventually};
use protocol::messages::find_coordinator::FindCoordinatorRequest;
use protocol::messages::offset_commit::{
    OffsetCommitRequest, OffsetCommitRequestPartition, OffsetCommitRequestTopic,
};
use protocol::messages::offset_fetch::{OffsetFetchRequest, OffsetFetchRequestTopic};
use protocol::{ErrorCode, Offset, PartitionIndex};

use crate::start_on;
use crate::topics::{self, TOPIC};

harness::on_each_store! {
    a_commit_that_is_not_replicated_is_neither_acknowledged_nor_shown,
}

const OFFSETS: &str = "__consumer_offsets";

fn commit(client: &mut Client, offset: i64) -> ErrorCode {
    let committed_offset = Offset(offset);
    let partitions = vec![OffsetCommitRequestPartition { committed_offset, ..Default::default() }];
    let topic = OffsetCommitRequestTopic { name: TOPIC.into(), partitions, ..Default::default() };
    let request =
        OffsetCommitRequest { group_id: "g".into(), topics: vec![topic], ..Default::default() };
    client.call(9, &request).topics[0].partitions[0].error_code
}

fn committed(client: &mut Client) -> i64 {
    let topic =
        OffsetFetchRequestTopic { name: TOPIC.into(), partition_indexes: vec![PartitionIndex(0)] };
    let request = OffsetFetchRequest {
        group_id: "g".into(),
        topics: Some(vec![topic]),
        ..Default::default()
    };
    let response = client.call(7, &request);
    assert_eq!(response.error_code, ErrorCode::NONE);
    response.topics[0].partitions[0].committed_offset.0
}

fn a_commit_that_is_not_replicated_is_neither_acknowledged_nor_shown(store: Metadata) {
    let mut cluster = start_on(
        store.apart_from_brokers(),
        &[
            ("min.insync.replicas", "2"),
            ("offsets.topic.num.partitions", "1"),
            ("offsets.commit.timeout.ms", "500"),
        ],
    );
    topics::create(&cluster, &[&[1, 2, 3]], &[]);
    let find = FindCoordinatorRequest { key: "g".into(), ..Default::default() };
    eventually("a coordinator", || cluster.connect().call(3, &find).error_code == ErrorCode::NONE);
    let leader = cluster.wait_until_in_sync(OFFSETS)[0].leader.unwrap();
    let followers = Vec::from_iter([1, 2, 3].into_iter().filter(|&id| id != leader));
    let mut client = cluster.node(leader).connect();
    eventually("a commit", || commit(&mut client, 1) == ErrorCode::NONE);

    followers.iter().for_each(|&id| cluster.freeze(id));
    assert_eq!(commit(&mut client, 2), ErrorCode::COORDINATOR_NOT_AVAILABLE);
    assert_eq!(committed(&mut client), 1);

    cluster.kill(&followers);
    cluster.wait_for(OFFSETS, "a lone leader", |state| state.isr == [leader]);
    assert_eq!(commit(&mut client, 3), ErrorCode::COORDINATOR_NOT_AVAILABLE);
    assert_eq!(committed(&mut client), 1);

    cluster.start(&followers);
    eventually("the commit that had been written", || committed(&mut client) == 2);
}
