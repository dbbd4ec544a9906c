//! The everyday requests, in few words.

use std::time::{SystemTime, UNIX_EPOCH};

use bytes::{Buf, Bytes};
use harness::{Client, Settings};
use protocol::messages::create_topics::{
    CreatableTopic, CreatableTopicConfig, CreateTopicsRequest,
};
use protocol::messages::delete_records::{
    DeleteRecordsPartition, DeleteRecordsRequest, DeleteRecordsTopic,
};
use protocol::messages::delete_topics::DeleteTopicsRequest;
use protocol::messages::describe_configs::{DescribeConfigsRequest, DescribeConfigsResource};
use protocol::messages::fetch::{
    FetchPartition, FetchRequest, FetchResponse, FetchTopic, PartitionData,
};
use protocol::messages::incremental_alter_configs::{
    AlterConfigsResource, AlterableConfig, IncrementalAlterConfigsRequest,
};
use protocol::messages::init_producer_id::InitProducerIdRequest;
use protocol::messages::list_offsets::{
    ListOffsetsPartition, ListOffsetsRequest, ListOffsetsTopic,
};
use protocol::messages::produce::{
    PartitionProduceData, PartitionProduceResponse, ProduceRequest, ProduceResponse,
    TopicProduceData,
};
use protocol::records::{Batch, BatchBuilder, Record};
use protocol::{BrokerId, ErrorCode, Offset, PartitionIndex, ProducerEpoch, ProducerId, Records};

/// The last version in which Produce and Fetch name their topics.
pub const BY_NAME: i16 = 12;
pub const MIB: usize = 1 << 20;

/// A kind of resource that has settings, and its name.
pub type Resource<'a> = (i8, &'a str);
pub const TOPIC: i8 = 2;
pub const THIS_BROKER: Resource = (4, "1");
pub const EVERY_BROKER: Resource = (4, "");

/// A partition is a topic's name and an index.
pub type Partition<'a> = (&'a str, i32);

pub fn now_ms() -> i64 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_millis() as i64
}

/// Bytes that do not compress, and that differ from one seed to the next.
pub fn noise(seed: u64, len: usize) -> Vec<u8> {
    let mut bytes = vec![0; len];
    fastrand::Rng::with_seed(seed).fill(&mut bytes);
    bytes
}

pub fn batch(value: impl AsRef<[u8]>) -> Bytes {
    batch_at(now_ms(), value)
}

pub fn batch_at(timestamp_ms: i64, value: impl AsRef<[u8]>) -> Bytes {
    finish(BatchBuilder::default(), timestamp_ms, value)
}

pub fn idempotent_batch(id: ProducerId, sequence: i32, value: impl AsRef<[u8]>) -> Bytes {
    finish(BatchBuilder::default().producer(id, ProducerEpoch(0), sequence), now_ms(), value)
}

pub fn finish(mut builder: BatchBuilder, timestamp_ms: i64, value: impl AsRef<[u8]>) -> Bytes {
    builder.push(timestamp_ms, None, Some(value.as_ref()));
    builder.finish().to_bytes()
}

/// With acks=all.
pub fn produce(topic: &str, batches: impl IntoIterator<Item = (i32, Bytes)>) -> ProduceRequest {
    let data = |(index, batch)| PartitionProduceData {
        index: PartitionIndex(index),
        records: Some(Records::Bytes(batch)),
    };
    let partition_data = batches.into_iter().map(data).collect();
    let topic = TopicProduceData { name: topic.into(), partition_data, ..Default::default() };
    ProduceRequest { acks: -1, timeout_ms: 60_000, topic_data: vec![topic], transactional_id: None }
}

/// Each batch's offset, or its error.
pub fn outcomes(response: ProduceResponse) -> Vec<Result<i64, ErrorCode>> {
    let partitions = response.responses.into_iter().flat_map(|topic| topic.partition_responses);
    let outcome = |PartitionProduceResponse { error_code, base_offset, .. }| match error_code {
        ErrorCode::NONE => Ok(base_offset.0),
        error => Err(error),
    };
    partitions.map(outcome).collect()
}

/// Of all that there is from these offsets, without waiting.
pub fn fetch(topic: &str, offsets: impl IntoIterator<Item = (i32, i64)>) -> FetchRequest {
    let partition = |(index, offset)| FetchPartition {
        partition: PartitionIndex(index),
        fetch_offset: Offset(offset),
        partition_max_bytes: i32::MAX,
        ..Default::default()
    };
    let partitions = offsets.into_iter().map(partition).collect();
    let topic = FetchTopic { topic: topic.into(), partitions, ..Default::default() };
    FetchRequest { topics: vec![topic], ..Default::default() }
}

/// A fetch that outwaits any test.
pub fn long_poll(topic: &str, offsets: impl IntoIterator<Item = (i32, i64)>) -> FetchRequest {
    FetchRequest { max_wait_ms: i32::MAX, min_bytes: 1, ..fetch(topic, offsets) }
}

/// Each partition's bytes, or its error.
pub fn fetched(response: FetchResponse) -> Vec<Result<Bytes, ErrorCode>> {
    let bytes = |data: PartitionData| match (data.error_code, data.records) {
        (ErrorCode::NONE, Some(Records::Bytes(bytes))) => Ok(bytes),
        (error, _) => Err(error),
    };
    response.responses.into_iter().flat_map(|topic| topic.partitions).map(bytes).collect()
}

/// The records of the whole batches in `bytes`.
pub fn records(mut bytes: Bytes) -> Vec<Record> {
    let mut records = Vec::new();
    while let Some(batch) = Batch::parse(bytes.clone()) {
        assert!(batch.crc_is_valid(), "the batch at {} is damaged", batch.header.base_offset);
        records.extend(batch.to_records().unwrap());
        bytes.advance(batch.header.size_bytes());
    }
    records
}

pub fn create_topic(name: &str, partitions: i32, settings: Settings<'_>) -> CreateTopicsRequest {
    let config = |&(name, value): &(&str, &str)| CreatableTopicConfig {
        name: name.into(),
        value: Some(value.into()),
    };
    let topic = CreatableTopic {
        name: name.into(),
        num_partitions: partitions,
        replication_factor: 1,
        configs: settings.iter().map(config).collect(),
        ..Default::default()
    };
    CreateTopicsRequest { topics: vec![topic], ..Default::default() }
}

pub fn delete_topic(name: &str) -> DeleteTopicsRequest {
    DeleteTopicsRequest { topic_names: vec![name.into()], timeout_ms: 60_000, topics: Vec::new() }
}

pub fn delete_records((topic, index): Partition, before: i64) -> DeleteRecordsRequest {
    let partition =
        DeleteRecordsPartition { partition_index: PartitionIndex(index), offset: Offset(before) };
    let topic = DeleteRecordsTopic { name: topic.into(), partitions: vec![partition] };
    DeleteRecordsRequest { topics: vec![topic], timeout_ms: 60_000 }
}

pub fn list_offset((topic, index): Partition, timestamp: i64) -> ListOffsetsRequest {
    let partition_index = PartitionIndex(index);
    let partition = ListOffsetsPartition { partition_index, timestamp, ..Default::default() };
    let topic = ListOffsetsTopic { name: topic.into(), partitions: vec![partition] };
    ListOffsetsRequest { replica_id: BrokerId::NONE, topics: vec![topic], ..Default::default() }
}

pub fn set_setting(resource: Resource, name: &str, value: &str) -> IncrementalAlterConfigsRequest {
    let config =
        AlterableConfig { name: name.into(), config_operation: 0, value: Some(value.into()) };
    let (resource_type, resource_name) = (resource.0, resource.1.into());
    let resource = AlterConfigsResource { resource_type, resource_name, configs: vec![config] };
    IncrementalAlterConfigsRequest { resources: vec![resource], validate_only: false }
}

pub fn describe_setting(resource: Resource, name: &str) -> DescribeConfigsRequest {
    let resource = DescribeConfigsResource {
        resource_type: resource.0,
        resource_name: resource.1.into(),
        configuration_keys: Some(vec![name.into()]),
    };
    DescribeConfigsRequest { resources: vec![resource], ..Default::default() }
}

/// Those that return no error require success.
pub trait Requests {
    fn client(&mut self) -> &mut Client;

    #[track_caller]
    fn create_topic(&mut self, name: &str, partitions: i32, settings: Settings<'_>) {
        let response = self.client().call_latest(&create_topic(name, partitions, settings));
        assert_eq!(response.topics[0].error_code, ErrorCode::NONE, "{response:?}");
    }

    #[track_caller]
    fn delete_topic(&mut self, name: &str) {
        let response = self.client().call(5, &delete_topic(name));
        assert_eq!(response.responses[0].error_code, ErrorCode::NONE);
    }

    #[track_caller]
    fn set_setting(&mut self, resource: Resource, name: &str, value: &str) {
        let response = self.client().call_latest(&set_setting(resource, name, value));
        assert_eq!(response.responses[0].error_code, ErrorCode::NONE, "{response:?}");
    }

    #[track_caller]
    fn setting(&mut self, resource: Resource, name: &str) -> String {
        let response = self.client().call_latest(&describe_setting(resource, name));
        response.results[0].configs[0].value.as_deref().unwrap().into()
    }

    #[track_caller]
    fn new_producer_id(&mut self) -> ProducerId {
        let request = InitProducerIdRequest { transactional_id: None, ..Default::default() };
        let response = self.client().call_latest(&request);
        assert_eq!(response.error_code, ErrorCode::NONE);
        response.producer_id
    }

    #[track_caller]
    fn try_append(&mut self, (topic, index): Partition, batch: Bytes) -> Result<i64, ErrorCode> {
        outcomes(self.client().call(BY_NAME, &produce(topic, [(index, batch)])))[0]
    }

    #[track_caller]
    fn append(&mut self, partition: Partition, value: impl AsRef<[u8]>) -> i64 {
        self.try_append(partition, batch(value)).unwrap()
    }

    #[track_caller]
    fn try_fetch(&mut self, (topic, index): Partition, offset: i64) -> Result<Bytes, ErrorCode> {
        fetched(self.client().call(BY_NAME, &fetch(topic, [(index, offset)]))).remove(0)
    }

    #[track_caller]
    fn offset_at(&mut self, partition: Partition, timestamp: i64) -> i64 {
        let response = self.client().call_latest(&list_offset(partition, timestamp));
        let answer = &response.topics[0].partitions[0];
        assert_eq!(answer.error_code, ErrorCode::NONE);
        answer.offset.0
    }

    /// The log's start and end.
    #[track_caller]
    fn offsets(&mut self, partition: Partition) -> (i64, i64) {
        (self.offset_at(partition, -2), self.offset_at(partition, -1))
    }

    /// Every value in the log, whose offsets must have no gap.
    #[track_caller]
    fn values(&mut self, partition: Partition) -> Vec<Bytes> {
        let ((mut next, end), mut values) = (self.offsets(partition), Vec::new());
        while next < end {
            let records = records(self.try_fetch(partition, next).unwrap());
            assert!(!records.is_empty(), "nothing at {next}, and the end is {end}");
            for record in records {
                assert_eq!(record.offset.0, next);
                values.push(record.value.unwrap());
                next += 1;
            }
        }
        values
    }

    /// Requires that a new topic on both shards can be written and read.
    #[track_caller]
    fn assert_served(&mut self) {
        let topic = format!("probe-{}", fastrand::u64(..));
        self.create_topic(&topic, 2, &[]);
        for (index, value) in [(0, noise(0, 10)), (1, noise(1, MIB / 2))] {
            self.append((&topic, index), &value);
            assert!(self.values((&topic, index)) == [value]);
        }
    }
}

impl Requests for Client {
    fn client(&mut self) -> &mut Client {
        self
    }
}
