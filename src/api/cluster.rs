//! The cluster as clients see it: DescribeCluster and DescribeQuorum, and the facts about brokers
//! that other responses share.

use protocol::messages::describe_cluster::{
    DescribeClusterBroker, DescribeClusterRequest, DescribeClusterResponse,
};
use protocol::messages::describe_quorum::{
    DescribeQuorumRequest, DescribeQuorumResponse, Listener, Node, ReplicaState,
    ResponsePartitionData as PartitionData, ResponseTopicData as TopicData,
};
use protocol::{BrokerId, ErrorCode, LeaderEpoch, PartitionIndex, Str, TopicId};

use super::Context;
use crate::host::Host;
use crate::metadata::{Broker, BrokerStatus, Image, Partition, PartitionId};
use crate::node::{LeaderHint, View};
use crate::quorum::MemberDescription;

/// One bit for each of Kafka's operations that applies. The guard takes out those that are denied.
pub(super) const CLUSTER_OPERATIONS: i32 = 0b1_1111_1010_0000;
pub(super) const TOPIC_OPERATIONS: i32 = 0b1101_1111_1000;

const METADATA_TOPIC: &str = "__cluster_metadata";

/// The host, port and rack of a broker, for the clients of one listener.
pub(super) fn address(broker: &Broker, listener: &str) -> Option<(Str, i32, Option<Str>)> {
    broker
        .endpoint(listener)
        .map(|endpoint| (endpoint.host.clone(), endpoint.port.into(), broker.rack.clone()))
}

pub(super) fn is_unfenced(broker: &&Broker) -> bool {
    broker.status != BrokerStatus::Fenced
}

pub(super) fn current_leader(
    view: &View,
    name: &str,
    id: Option<TopicId>,
    index: PartitionIndex,
) -> Option<LeaderHint> {
    let topic_id = view.routes(name, id).ok()?.id;
    let partition = view.image.partition(PartitionId { topic_id, index })?;
    (partition.leader != BrokerId::NONE)
        .then_some(LeaderHint { id: partition.leader, epoch: partition.leader_epoch })
}

/// The replicas that a client of this listener cannot use.
pub(super) fn offline_replicas(
    image: &Image,
    partition: &Partition,
    listener: &str,
) -> Vec<BrokerId> {
    let is_offline = |id: &BrokerId| {
        partition.offline.contains(id)
            || image.broker(*id).filter(is_unfenced).is_none_or(|b| b.endpoint(listener).is_none())
    };
    partition.replicas.iter().copied().filter(is_offline).collect()
}

/// On ZooKeeper, the controller. Any broker forwards admin requests, so otherwise clients are sent
/// to the one that they have reached.
pub(super) fn controller_id<H: Host>(context: &Context<'_, H>, image: &Image) -> BrokerId {
    let choices = [context.shard.elected_controller(), context.shard.settings.node_id];
    let chosen = choices.into_iter().find_map(|id| image.broker(id).filter(is_unfenced));
    chosen.or_else(|| image.brokers().find(is_unfenced)).map_or(BrokerId::NONE, |broker| broker.id)
}

pub(super) async fn describe_cluster<H: Host>(
    context: &Context<'_, H>,
    request: DescribeClusterRequest,
) -> DescribeClusterResponse {
    let refusal = |error_code, message: &str| DescribeClusterResponse {
        error_code,
        error_message: Some(message.into()),
        ..Default::default()
    };
    match request.endpoint_type {
        1 => {}
        2 => {
            return refusal(
                ErrorCode::MISMATCHED_ENDPOINT_TYPE,
                "This is a broker's endpoint, not a controller's.",
            );
        }
        _ => {
            return refusal(
                ErrorCode::UNSUPPORTED_ENDPOINT_TYPE,
                "There is no endpoint of that type.",
            );
        }
    }
    let image = context.image();
    let brokers =
        image.brokers().filter(|broker| request.include_fenced_brokers || is_unfenced(broker));
    let describe = |broker: &Broker| {
        let (host, port, rack) = address(broker, context.listener)?;
        Some(DescribeClusterBroker {
            broker_id: broker.id,
            host,
            port,
            rack,
            is_fenced: !is_unfenced(&broker),
        })
    };
    DescribeClusterResponse {
        cluster_id: image.cluster_id().cloned().unwrap_or_default(),
        controller_id: controller_id(context, &image),
        brokers: brokers.filter_map(describe).collect(),
        cluster_authorized_operations: match request.include_cluster_authorized_operations {
            true => CLUSTER_OPERATIONS,
            false => i32::MIN,
        },
        ..Default::default()
    }
}

pub(super) async fn describe_quorum<H: Host>(
    context: &Context<'_, H>,
    request: DescribeQuorumRequest,
) -> DescribeQuorumResponse {
    if context.shard.settings.zookeeper.is_some() {
        return DescribeQuorumResponse {
            error_code: ErrorCode::UNSUPPORTED_VERSION,
            error_message: Some("This cluster's metadata is in ZooKeeper.".into()),
            ..Default::default()
        };
    }
    let names_the_log = matches!(&request.topics[..], [topic] if topic.topic_name == METADATA_TOPIC
        && matches!(&topic.partitions[..], [partition] if partition.partition_index == PartitionIndex(0)));
    if !names_the_log {
        let topics = request.topics.into_iter().map(|topic| {
            let unknown = topic.partitions.iter().map(|partition| PartitionData {
                partition_index: partition.partition_index,
                error_code: ErrorCode::UNKNOWN_TOPIC_OR_PARTITION,
                ..Default::default()
            });
            TopicData { partitions: unknown.collect(), topic_name: topic.topic_name }
        });
        return DescribeQuorumResponse { topics: topics.collect(), ..Default::default() };
    }
    let Some(quorum) = context.shard.describe_quorum().await else {
        let error_message = Some("No active controller answered in time.".into());
        return DescribeQuorumResponse {
            error_code: ErrorCode::REQUEST_TIMED_OUT,
            error_message,
            ..Default::default()
        };
    };
    let state = |member: &MemberDescription| ReplicaState {
        replica_id: member.node_id,
        replica_directory_id: member.directory_id,
        log_end_offset: member.log_end_offset,
        last_fetch_timestamp: member.last_fetch_ms,
        last_caught_up_timestamp: member.last_caught_up_ms,
    };
    let partition = PartitionData {
        leader_id: quorum.leader.unwrap_or(BrokerId::NONE),
        leader_epoch: LeaderEpoch(quorum.epoch.0),
        high_watermark: quorum.high_watermark,
        current_voters: quorum.voters.iter().map(state).collect(),
        observers: quorum.learners.iter().map(state).collect(),
        ..Default::default()
    };
    let name =
        context.shard.settings.controller_listener.as_ref().map_or("CONTROLLER", |l| &l.name);
    let node = |member: &MemberDescription| {
        let listener = member.endpoint.iter().map(|at| Listener {
            name: name.into(),
            host: at.host.clone(),
            port: at.port,
        });
        Node { node_id: member.node_id, listeners: listener.collect() }
    };
    let is_another = |it: &&MemberDescription| {
        it.endpoint.is_some() && quorum.voters.iter().all(|voter| voter.node_id != it.node_id)
    };
    DescribeQuorumResponse {
        topics: vec![TopicData { topic_name: METADATA_TOPIC.into(), partitions: vec![partition] }],
        nodes: quorum
            .voters
            .iter()
            .chain(quorum.learners.iter().filter(is_another))
            .map(node)
            .collect(),
        ..Default::default()
    }
}
