//! Coordinators while a partition that they write to has too few replicas.

use harness::{Client, Metadata, eventually, eventually_some};
use protocol::layout::{DescribeLayoutRequest, MoveToLogDirRequest};
use protocol::messages::add_partitions_to_txn::{
    AddPartitionsToTxnRequest, AddPartitionsToTxnTopic,
};
use protocol::messages::find_coordinator::FindCoordinatorRequest;
use protocol::messages::init_producer_id::InitProducerIdRequest;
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
const TRANSACTIONS: &str = "__transaction_state";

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

#[test]
fn a_coordinator_moves_while_its_marker_waits_for_an_offline_partition() {
    let settings = [("transaction.state.log.num.partitions", "1"), ("log.dirs", "a,b")];
    let mut cluster = start_on(Metadata::OnBrokers.apart_from_brokers(), &settings);
    let find = FindCoordinatorRequest { key: "t".into(), key_type: 1, ..Default::default() };
    eventually("a coordinator", || cluster.connect().call(3, &find).error_code == ErrorCode::NONE);
    let coordinator = cluster.wait_until_in_sync(TRANSACTIONS)[0].leader.unwrap();
    let other = coordinator % 3 + 1;
    topics::create(&cluster, &[&[other]], &[]);

    let mut client = cluster.node(coordinator).connect();
    let init = InitProducerIdRequest {
        transactional_id: Some("t".into()),
        transaction_timeout_ms: 600_000,
        ..Default::default()
    };
    let try_init = |client: &mut Client| {
        Some(client.call(4, &init)).filter(|it| it.error_code == ErrorCode::NONE)
    };
    let producer = eventually_some("a producer id", || try_init(&mut client));
    let topic = AddPartitionsToTxnTopic { name: TOPIC.into(), partitions: vec![PartitionIndex(0)] };
    let add = AddPartitionsToTxnRequest {
        v3_and_below_transactional_id: "t".into(),
        v3_and_below_producer_id: producer.producer_id,
        v3_and_below_producer_epoch: producer.producer_epoch,
        v3_and_below_topics: vec![topic],
        ..Default::default()
    };
    eventually("an open transaction", || {
        let topic = client.call(3, &add).results_by_topic_v3_and_below.remove(0);
        topic.results_by_partition[0].partition_error_code == ErrorCode::NONE
    });
    cluster.kill(&[other]);
    // This aborts the transaction.
    eventually("the abort", || {
        client.call(4, &init).error_code == ErrorCode::CONCURRENT_TRANSACTIONS
    });

    let describe = DescribeLayoutRequest { include_partitions: true };
    for place in [0, 1, 0] {
        let path = client.call_latest(&describe).log_dirs.swap_remove(place as usize).path;
        let topic = TRANSACTIONS.into();
        let request = MoveToLogDirRequest { topic, index: PartitionIndex(0), path };
        assert_eq!(client.call_latest(&request).error_code, ErrorCode::NONE);
        eventually("the move", || {
            let partitions = client.call_latest(&describe).partitions;
            partitions.iter().any(|it| it.topic == TRANSACTIONS && it.log_dir == place)
        });
    }
    assert_eq!(client.call(4, &init).error_code, ErrorCode::CONCURRENT_TRANSACTIONS);
    cluster.start(&[other]);
    eventually_some("the transaction's end", || try_init(&mut client));
}
