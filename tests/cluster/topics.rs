//! Making and changing topics.

use harness::{Client, Cluster, Settings};
use protocol::messages::create_topics::{
    CreatableReplicaAssignment, CreatableTopic, CreatableTopicConfig, CreateTopicsRequest,
};
use protocol::messages::delete_topics::DeleteTopicsRequest;
use protocol::messages::elect_leaders::{ElectLeadersRequest, TopicPartitions};
use protocol::messages::incremental_alter_configs::{
    AlterConfigsResource, AlterableConfig, IncrementalAlterConfigsRequest,
};
use protocol::{BrokerId, ErrorCode, PartitionIndex};

pub const TOPIC: &str = "events";
pub const TOPIC_RESOURCE: i8 = 2;
const BROKER_RESOURCE: i8 = 4;

/// Creates [`TOPIC`] with these replicas for each partition.
#[track_caller]
pub fn create(cluster: &Cluster, replicas: &[&[i32]], settings: Settings<'_>) {
    assert_eq!(try_create(&mut cluster.connect(), assigned(replicas, settings)), ErrorCode::NONE);
    cluster.wait_until_in_sync(TOPIC);
}

pub fn assigned(replicas: &[&[i32]], settings: Settings<'_>) -> CreatableTopic {
    let assignments = (0..).zip(replicas).map(|(index, ids)| CreatableReplicaAssignment {
        partition_index: PartitionIndex(index),
        broker_ids: ids.iter().copied().map(BrokerId).collect(),
    });
    let configs = settings.iter().map(|&(name, value)| CreatableTopicConfig {
        name: name.into(),
        value: Some(value.into()),
    });
    CreatableTopic {
        assignments: assignments.collect(),
        configs: configs.collect(),
        ..counted(TOPIC, -1, -1)
    }
}

pub fn counted(name: &str, num_partitions: i32, replication_factor: i16) -> CreatableTopic {
    CreatableTopic { name: name.into(), num_partitions, replication_factor, ..Default::default() }
}

pub fn try_create(client: &mut Client, topic: CreatableTopic) -> ErrorCode {
    let request = CreateTopicsRequest { topics: vec![topic], ..Default::default() };
    client.call_latest(&request).topics[0].error_code
}

/// For while no controller can be active.
#[track_caller]
pub fn assert_changes_time_out(cluster: &Cluster) {
    let topics = vec![counted("during", 1, 3)];
    let request = CreateTopicsRequest { topics, timeout_ms: 1, validate_only: false };
    let refusal = cluster.connect().call_latest(&request).topics[0].error_code;
    assert_eq!(refusal, ErrorCode::REQUEST_TIMED_OUT);
}

#[track_caller]
pub fn delete(client: &mut Client, topic: &str) {
    let request = DeleteTopicsRequest {
        topic_names: vec![topic.into()],
        timeout_ms: 60_000,
        ..Default::default()
    };
    assert_eq!(client.call(5, &request).responses[0].error_code, ErrorCode::NONE);
}

#[track_caller]
pub fn set(client: &mut Client, topic: &str, name: &str, value: &str) {
    configure(client, (TOPIC_RESOURCE, topic), name, value);
}

#[track_caller]
pub fn set_for_cluster(client: &mut Client, name: &str, value: &str) {
    configure(client, (BROKER_RESOURCE, ""), name, value);
}

#[track_caller]
fn configure(client: &mut Client, (resource_type, owner): (i8, &str), name: &str, value: &str) {
    let config =
        AlterableConfig { name: name.into(), value: Some(value.into()), ..Default::default() };
    let resource =
        AlterConfigsResource { resource_type, resource_name: owner.into(), configs: vec![config] };
    let request =
        IncrementalAlterConfigsRequest { resources: vec![resource], validate_only: false };
    assert_eq!(client.call_latest(&request).responses[0].error_code, ErrorCode::NONE);
}

pub enum Election {
    Preferred = 0,
    Unclean = 1,
}

pub fn elect(cluster: &Cluster, election: Election, partition: i32) -> ErrorCode {
    let named =
        TopicPartitions { topic: TOPIC.into(), partitions: vec![PartitionIndex(partition)] };
    let request = ElectLeadersRequest {
        election_type: election as i8,
        topic_partitions: Some(vec![named]),
        ..Default::default()
    };
    let response = cluster.connect().call_latest(&request);
    response.replica_election_results[0].partition_result[0].error_code
}
