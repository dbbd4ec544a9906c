//! Short ways to write the requests that many scenarios send.

use bytes::Bytes;
use harness::Settings;
use protocol::messages::create_topics::{CreatableTopic, CreatableTopicConfig};
use protocol::messages::delete_records::*;
use protocol::messages::delete_topics::{DeleteTopicState, DeleteTopicsRequest};
use protocol::messages::describe_configs::{DescribeConfigsRequest, DescribeConfigsResource};
use protocol::messages::fetch::{FetchPartition, FetchRequest, FetchTopic};
use protocol::messages::incremental_alter_configs::*;
use protocol::messages::list_offsets::*;
use protocol::messages::metadata::{MetadataRequest, MetadataRequestTopic};
use protocol::messages::offset_for_leader_epoch::*;
use protocol::messages::produce::{PartitionProduceData, ProduceRequest, TopicProduceData};
use protocol::records::Batch;
use protocol::{BrokerId, LeaderEpoch, Offset, PartitionIndex, Records, Str, TopicId, Uuid};

pub const TOPIC: i8 = 2;
pub const BROKER: i8 = 4;
pub const LOGGER: i8 = 8;
pub const CLIENT_METRICS: i8 = 16;
pub const GROUP: i8 = 32;

pub const SET: i8 = 0;
pub const DELETE: i8 = 1;
pub const APPEND: i8 = 2;
pub const SUBTRACT: i8 = 3;

pub const LATEST: i64 = -1;
pub const EARLIEST: i64 = -2;
pub const MAX_TIMESTAMP: i64 = -3;

pub const TIMEOUT_MS: i32 = 60_000;

/// A setting's name, an operation and a value.
pub type Edit<'a> = (&'a str, i8, Option<&'a str>);

/// Requests carry both the name and the id; their version decides which is sent.
#[derive(Clone)]
pub struct Topic {
    pub name: Str,
    pub id: TopicId,
}

impl Topic {
    pub fn missing(name: &str) -> Self {
        Self { name: name.into(), id: TopicId(Uuid([7; 16])) }
    }

    pub fn produce(&self, partition: i32, batch: &Batch) -> ProduceRequest {
        self.produce_bytes(&[(partition, Some(batch.to_bytes()))])
    }

    pub fn produce_bytes(&self, partitions: &[(i32, Option<Bytes>)]) -> ProduceRequest {
        let partitions = partitions.iter().cloned().map(|(index, bytes)| PartitionProduceData {
            index: PartitionIndex(index),
            records: bytes.map(Records::Bytes),
        });
        let (name, topic_id) = (self.name.clone(), self.id);
        let topic = TopicProduceData { name, topic_id, partition_data: partitions.collect() };
        let topic_data = vec![topic];
        ProduceRequest { transactional_id: None, acks: -1, timeout_ms: TIMEOUT_MS, topic_data }
    }

    /// A fetch that does not wait, from these partitions and offsets.
    pub fn fetch(&self, positions: &[(i32, i64)]) -> FetchRequest {
        self.fetch_with(positions, |_| {})
    }

    pub fn fetch_with(
        &self,
        positions: &[(i32, i64)],
        edit: impl Fn(&mut FetchPartition),
    ) -> FetchRequest {
        let partitions = positions.iter().map(|&(index, offset)| FetchPartition {
            partition: PartitionIndex(index),
            fetch_offset: Offset(offset),
            partition_max_bytes: 1 << 20,
            ..Default::default()
        });
        let mut partitions: Vec<_> = partitions.collect();
        partitions.iter_mut().for_each(edit);
        let topic = FetchTopic { topic: self.name.clone(), topic_id: self.id, partitions };
        let topics = if positions.is_empty() { Vec::new() } else { vec![topic] };
        FetchRequest { topics, ..Default::default() }
    }

    /// Asks for the offsets of these partitions and timestamps.
    pub fn list_offsets(&self, wanted: &[(i32, i64)]) -> ListOffsetsRequest {
        let partitions = wanted.iter().map(|&(index, timestamp)| ListOffsetsPartition {
            partition_index: PartitionIndex(index),
            timestamp,
            ..Default::default()
        });
        let topics =
            vec![ListOffsetsTopic { name: self.name.clone(), partitions: partitions.collect() }];
        let replica_id = BrokerId::NONE;
        ListOffsetsRequest { replica_id, isolation_level: 0, topics, timeout_ms: TIMEOUT_MS }
    }

    pub fn epoch_end(&self, index: i32, current: i32, wanted: i32) -> OffsetForLeaderEpochRequest {
        let partitions = vec![OffsetForLeaderPartition {
            partition: PartitionIndex(index),
            current_leader_epoch: LeaderEpoch(current),
            leader_epoch: LeaderEpoch(wanted),
        }];
        let topics = vec![OffsetForLeaderTopic { topic: self.name.clone(), partitions }];
        OffsetForLeaderEpochRequest { replica_id: BrokerId::NONE, topics }
    }

    pub fn delete_records(&self, positions: &[(i32, i64)]) -> DeleteRecordsRequest {
        let partitions = positions.iter().map(|&(index, offset)| DeleteRecordsPartition {
            partition_index: PartitionIndex(index),
            offset: Offset(offset),
        });
        let topic =
            DeleteRecordsTopic { name: self.name.clone(), partitions: partitions.collect() };
        DeleteRecordsRequest { topics: vec![topic], timeout_ms: TIMEOUT_MS }
    }
}

pub fn new_topic(name: &str, num_partitions: i32, settings: Settings<'_>) -> CreatableTopic {
    let configs = settings.iter().map(|&(name, value)| CreatableTopicConfig {
        name: name.into(),
        value: Some(value.into()),
    });
    CreatableTopic {
        name: name.into(),
        num_partitions,
        replication_factor: -1,
        assignments: Vec::new(),
        configs: configs.collect(),
    }
}

pub fn delete_topics(names: &[&str]) -> DeleteTopicsRequest {
    let topic_names: Vec<Str> = names.iter().map(|&name| name.into()).collect();
    let topics = topic_names
        .iter()
        .map(|name| DeleteTopicState { name: Some(name.clone()), topic_id: TopicId::ZERO });
    DeleteTopicsRequest { topics: topics.collect(), topic_names, timeout_ms: TIMEOUT_MS }
}

/// Creates nothing, at the versions that can say so.
pub fn metadata(names: &[&str]) -> MetadataRequest {
    let topics = names
        .iter()
        .map(|&name| MetadataRequestTopic { name: Some(name.into()), topic_id: TopicId::ZERO });
    let topics = Some(topics.collect());
    MetadataRequest { topics, allow_auto_topic_creation: false, ..Default::default() }
}

pub fn describe(resource_type: i8, name: &str, keys: &[&str]) -> DescribeConfigsRequest {
    let resources = vec![DescribeConfigsResource {
        resource_type,
        resource_name: name.into(),
        configuration_keys: Some(keys.iter().map(|&key| key.into()).collect()),
    }];
    DescribeConfigsRequest { resources, include_synonyms: true, include_documentation: false }
}

pub fn edit(resource_type: i8, name: &str, edits: &[Edit<'_>]) -> IncrementalAlterConfigsRequest {
    let configs = edits.iter().map(|&(name, config_operation, value)| AlterableConfig {
        name: name.into(),
        config_operation,
        value: value.map(Into::into),
    });
    let (resource_name, configs) = (name.into(), configs.collect());
    let resources = vec![AlterConfigsResource { resource_type, resource_name, configs }];
    IncrementalAlterConfigsRequest { resources, validate_only: false }
}
