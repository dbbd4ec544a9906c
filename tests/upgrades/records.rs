//! Topics, and the records that go into them and come out.

use bytes::Buf;
use harness::{Client, Settings, eventually, eventually_some};
use protocol::messages::create_topics::{
    CreatableReplicaAssignment, CreatableTopic, CreatableTopicConfig, CreateTopicsRequest,
};
use protocol::messages::fetch::{FetchPartition, FetchRequest, FetchTopic, PartitionData};
use protocol::messages::produce::{PartitionProduceData, ProduceRequest, TopicProduceData};
use protocol::records::{Batch, BatchBuilder};
use protocol::{BrokerId, ErrorCode, Offset, PartitionIndex, Records};

use crate::site::Site;

/// The last version of both Produce and Fetch that names topics.
pub const VERSION: i16 = 12;
/// A record's time is so many milliseconds later as its number.
pub const FIRST_TIME_MS: i64 = 1_700_000_000_000;

#[track_caller]
pub fn ok(code: ErrorCode) {
    assert_eq!(code, ErrorCode::NONE);
}

#[track_caller]
pub fn create(client: &mut Client, name: &str, replicas: &[&[i32]], settings: Settings<'_>) {
    let assignments = (0..).zip(replicas).map(|(index, ids)| CreatableReplicaAssignment {
        partition_index: PartitionIndex(index),
        broker_ids: ids.iter().copied().map(BrokerId).collect(),
    });
    let config = |&(name, value): &(&str, &str)| CreatableTopicConfig {
        name: name.into(),
        value: Some(value.into()),
    };
    let topic = CreatableTopic {
        name: name.into(),
        num_partitions: -1,
        replication_factor: -1,
        assignments: assignments.collect(),
        configs: settings.iter().map(config).collect(),
    };
    let request = CreateTopicsRequest { topics: vec![topic], ..Default::default() };
    ok(client.call_latest(&request).topics[0].error_code);
}

/// Three records, with three keys.
pub fn numbered(mut batch: BatchBuilder, first: i64) -> Batch {
    for number in first..first + 3 {
        let (key, value) = (format!("k{}", number % 3), format!("v{number}"));
        batch.push(FIRST_TIME_MS + number, Some(key.as_bytes()), Some(value.as_bytes()));
    }
    batch.finish()
}

pub fn produce_request(topic: &str, index: i32, batch: &Batch) -> ProduceRequest {
    let records = Some(Records::Bytes(batch.to_bytes()));
    let partition_data = vec![PartitionProduceData { index: PartitionIndex(index), records }];
    let topic = TopicProduceData { name: topic.into(), partition_data, ..Default::default() };
    ProduceRequest { acks: -1, timeout_ms: 60_000, topic_data: vec![topic], transactional_id: None }
}

/// Sends it until it is taken, and returns its offset.
#[track_caller]
pub fn send(connect: impl Fn() -> Client, version: i16, request: &ProduceRequest) -> i64 {
    eventually_some("a batch to be taken", || {
        let answer =
            connect().call(version, request).responses.remove(0).partition_responses.remove(0);
        (!answer.error_code.is_error()).then_some(answer.base_offset.0)
    })
}

#[track_caller]
pub fn write(site: &Site, topic: &str, index: i32, batch: &Batch) -> i64 {
    send(|| site.leader(topic, index), VERSION, &produce_request(topic, index, batch))
}

pub fn fetch(
    client: &mut Client,
    topic: &str,
    index: i32,
    offset: Offset,
    is_committed: bool,
) -> PartitionData {
    let partition = FetchPartition {
        partition: PartitionIndex(index),
        fetch_offset: offset,
        partition_max_bytes: 1 << 20,
        ..Default::default()
    };
    let topics =
        vec![FetchTopic { topic: topic.into(), partitions: vec![partition], ..Default::default() }];
    let request =
        FetchRequest { topics, isolation_level: is_committed.into(), ..Default::default() };
    client.call(VERSION, &request).responses.remove(0).partitions.remove(0)
}

pub fn batches(data: &PartitionData) -> Vec<Batch> {
    let Some(Records::Bytes(mut bytes)) = data.records.clone() else { return Vec::new() };
    let mut batches = Vec::new();
    while let Some(batch) = Batch::parse(bytes.clone()) {
        assert!(batch.crc_is_valid(), "a damaged batch: {:?}", batch.header);
        bytes.advance(batch.header.size_bytes());
        batches.push(batch);
    }
    batches
}

/// Waits until no transaction holds a partition of the topic back.
#[track_caller]
pub fn await_markers(site: &Site, topic: &str, partitions: i32) {
    eventually("the markers", || {
        (0..partitions).all(|index| {
            let data = fetch(&mut site.leader(topic, index), topic, index, Offset(0), true);
            !data.error_code.is_error() && data.last_stable_offset == data.high_watermark
        })
    });
}
