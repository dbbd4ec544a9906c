//! Stock Kafka clients and tools against the real binary. `tests/run` installs them.

mod acls;
mod admin;
mod cluster;
mod commands;
mod compaction;
mod connect;
mod controllers;
mod coordinators;
mod driver;
mod dump_log;
mod group;
mod group_tools;
mod groups;
mod import;
mod kcat;
mod logins;
mod old_java;
mod reassign;
mod record;
mod rig;
mod round_trip;
mod stored;
mod streams;
mod tools;
mod transaction_tools;
mod transactions;
mod transactor;

use harness::{Broker, Settings};
use protocol::messages::create_topics;
use protocol::messages::list_offsets::{
    ListOffsetsPartition, ListOffsetsRequest, ListOffsetsTopic,
};
use protocol::{BrokerId, ErrorCode, PartitionIndex};

use crate::driver::Isolation;

const BINARY: &str = env!("CARGO_BIN_EXE_shardlog");

/// Enough that each of the two shards owns several.
const PARTITIONS: i32 = 4;

/// Spares the tests the waits of groups, and most partitions of the internal topics.
const QUICK: Settings<'_> = &[
    ("group.initial.rebalance.delay.ms", "0"),
    ("group.consumer.assignment.interval.ms", "100"),
    ("group.consumer.heartbeat.interval.ms", "200"),
    ("group.consumer.min.heartbeat.interval.ms", "200"),
    ("offsets.topic.num.partitions", "1"),
    ("transaction.state.log.num.partitions", "1"),
];

fn start_broker(settings: Settings<'_>) -> Broker {
    Broker::start(BINARY, &[QUICK, settings].concat())
}

/// Creates a topic without the cost of starting a client.
fn create_topic(broker: &Broker, name: &str, settings: Settings<'_>) {
    let configs = settings.iter().map(|&(name, value)| create_topics::CreatableTopicConfig {
        name: name.into(),
        value: Some(value.into()),
    });
    let topic = create_topics::CreatableTopic {
        name: name.into(),
        num_partitions: PARTITIONS,
        replication_factor: -1,
        configs: configs.collect(),
        ..Default::default()
    };
    let request = create_topics::CreateTopicsRequest { topics: vec![topic], ..Default::default() };
    let response = broker.connect().call_latest(&request);
    assert_eq!(response.topics[0].error_code, ErrorCode::NONE, "{response:?}");
}

/// Where a consumer of this isolation finds that a partition ends. The broker must lead it.
fn end_offset(broker: &Broker, topic: &str, index: i32, isolation: Isolation) -> i64 {
    let partition = ListOffsetsPartition {
        partition_index: PartitionIndex(index),
        timestamp: -1,
        ..Default::default()
    };
    let request = ListOffsetsRequest {
        replica_id: BrokerId::NONE,
        isolation_level: isolation as i8,
        topics: vec![ListOffsetsTopic { name: topic.into(), partitions: vec![partition] }],
        ..Default::default()
    };
    let answer = broker.connect().call_latest(&request).topics.remove(0).partitions.remove(0);
    assert_eq!(answer.error_code, ErrorCode::NONE);
    answer.offset.0
}
