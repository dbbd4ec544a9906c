//! Numbered records on the wire and on disk. Each is meant for the offset that is its number.

use std::fs::{self, OpenOptions};
use std::ops::Range;
use std::time::{SystemTime, UNIX_EPOCH};

use bytes::{Buf, Bytes};
use harness::{Broker, Cluster, eventually};
use protocol::messages::fetch::{FetchPartition, FetchRequest, FetchTopic, PartitionData};
use protocol::messages::produce::{
    PartitionProduceData, PartitionProduceResponse, ProduceRequest, TopicProduceData,
};
use protocol::records::{Batch, BatchBuilder};
use protocol::{ErrorCode, Offset, PartitionIndex, Records};

use crate::topics::TOPIC;

/// The last version of both Produce and Fetch that names topics.
pub const VERSION: i16 = 12;
pub const ACKS_ALL: i16 = -1;

/// Writes each record in a batch of its own to partition 0, with acks=all.
#[track_caller]
pub fn write(cluster: &Cluster, numbers: Range<i64>) {
    let leader = cluster.wait_for(TOPIC, "a leader", |state| state.leader.is_some())[0].leader;
    for number in numbers {
        let answer = try_write(cluster.node(leader.unwrap()), ACKS_ALL, number);
        assert_eq!((answer.error_code, answer.base_offset), (ErrorCode::NONE, Offset(number)));
    }
}

pub fn try_write(broker: &Broker, acks: i16, number: i64) -> PartitionProduceResponse {
    let request = produce_request(0, acks, BatchBuilder::default(), number..number + 1);
    broker.connect().call(VERSION, &request).responses.remove(0).partition_responses.remove(0)
}

pub fn produce_request(
    partition: i32,
    acks: i16,
    mut batch: BatchBuilder,
    numbers: Range<i64>,
) -> ProduceRequest {
    let now_ms = SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_millis() as i64;
    for number in numbers {
        batch.push(now_ms, None, Some(format!("{number:0100}").as_bytes()));
    }
    let records = Some(Records::Bytes(batch.finish().to_bytes()));
    let partition_data = vec![PartitionProduceData { index: PartitionIndex(partition), records }];
    let topic = TopicProduceData { name: TOPIC.into(), partition_data, ..Default::default() };
    ProduceRequest { acks, timeout_ms: 60_000, topic_data: vec![topic], transactional_id: None }
}

pub fn fetch_request(partition: i32, offset: i64) -> FetchRequest {
    let partition = FetchPartition {
        partition: PartitionIndex(partition),
        fetch_offset: Offset(offset),
        partition_max_bytes: 1 << 20,
        ..Default::default()
    };
    let topic =
        FetchTopic { topic: TOPIC.into(), partitions: vec![partition], ..Default::default() };
    FetchRequest { topics: vec![topic], ..Default::default() }
}

pub fn fetch(broker: &Broker, request: &FetchRequest) -> PartitionData {
    broker.connect().call(VERSION, request).responses.remove(0).partitions.remove(0)
}

pub fn fetched(data: &PartitionData) -> Vec<Batch> {
    match &data.records {
        Some(Records::Bytes(bytes)) => batches(bytes.clone()),
        _ => Vec::new(),
    }
}

/// Waits until a consumer of partition 0 at this broker finds just these records.
#[track_caller]
pub fn assert_serves(broker: &Broker, expected: Range<i64>) {
    eventually(&format!("records {expected:?} to be served"), || {
        let mut found = Vec::new();
        loop {
            let request = fetch_request(0, expected.start + found.len() as i64);
            match fetched(&fetch(broker, &request)) {
                batches if batches.is_empty() => return found.into_iter().eq(expected.clone()),
                batches => found.extend(numbers(&batches)),
            }
        }
    });
}

pub fn numbers(batches: &[Batch]) -> Vec<i64> {
    let records = batches.iter().flat_map(|batch| batch.to_records().unwrap());
    records.map(|record| str::from_utf8(&record.value.unwrap()).unwrap().parse().unwrap()).collect()
}

/// Waits until all of a partition's replicas hold the same bytes, and returns their batches.
#[track_caller]
pub fn identical_replicas(cluster: &Cluster, partition: i32) -> Vec<Batch> {
    let replicas = &cluster.wait_until_in_sync(TOPIC)[partition as usize].replicas;
    let log = |id: &i32| stored(cluster.node(*id), partition);
    eventually(&format!("the same bytes in all replicas of partition {partition}"), || {
        replicas.iter().all(|id| log(id) == log(&replicas[0]))
    });
    batches(log(&replicas[0]))
}

/// A replica's segments, end to end. The broker may be deleting some.
pub fn stored(broker: &Broker, partition: i32) -> Bytes {
    let files = broker.segment_files(TOPIC, partition, "log");
    files.iter().flat_map(fs::read).collect::<Vec<_>>().concat().into()
}

pub fn batches(mut bytes: Bytes) -> Vec<Batch> {
    let mut batches = Vec::new();
    while let Some(batch) = Batch::parse(bytes.clone()) {
        assert!(batch.crc_is_valid(), "a damaged batch: {:?}", batch.header);
        bytes.advance(batch.header.size_bytes());
        batches.push(batch);
    }
    batches
}

/// Cuts a stopped replica's only segment after this many batches.
pub fn cut(broker: &Broker, partition: i32, kept: usize) {
    assert!(broker.journal_files().is_empty(), "the journal would bring it back");
    let batches = batches(stored(broker, partition));
    assert!(kept < batches.len(), "there is nothing to cut");
    let len_bytes: usize = batches[..kept].iter().map(|batch| batch.header.size_bytes()).sum();
    let [segment] = &broker.segment_files(TOPIC, partition, "log")[..] else {
        panic!("there are several segments")
    };
    OpenOptions::new().write(true).open(segment).unwrap().set_len(len_bytes as u64).unwrap();
}

/// Leaves a killed broker as a reboot would: unable to tell whether it has lost anything.
pub fn lose_power(broker: &Broker) {
    for dir in broker.log_dirs() {
        fs::remove_file(dir.join("shardlog.voucher")).unwrap();
    }
}
