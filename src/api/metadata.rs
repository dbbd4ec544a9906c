//! Metadata, and creating the topics that it asks for.

use std::collections::BTreeSet;
use std::time::Duration;

use protocol::messages::create_topics::{
    CreatableTopic, CreateTopicsRequest, CreateTopicsResponse,
};
use protocol::messages::metadata::{
    MetadataRequest, MetadataRequestTopic, MetadataResponse, MetadataResponseBroker,
    MetadataResponsePartition, MetadataResponseTopic,
};
use protocol::{BrokerId, ErrorCode, PartitionIndex, Str, TopicId};

use super::cluster::{
    CLUSTER_OPERATIONS, TOPIC_OPERATIONS, address, controller_id, is_unfenced, offline_replicas,
};
use super::coordinators::internal_topic;
use super::{Context, is_internal};
use crate::controller::{AdminRequest, AdminResponse};
use crate::coordinator::Kind;
use crate::host::{Host, timeout};
use crate::metadata::{Image, Partition, Topic, check_topic_name};

const LISTENER_NOT_FOUND_FROM: i16 = 6;
const TOPIC_IDS_FROM: i16 = 12;

/// Waiting for the topics to exist lets the client's next try succeed. The answer is the same.
const CREATION_PATIENCE: Duration = Duration::from_millis(500);

pub(super) async fn metadata<H: Host>(
    context: &Context<'_, H>,
    request: MetadataRequest,
) -> MetadataResponse {
    let image = context.image();
    let asked = request.topics.filter(|topics| context.version > 0 || !topics.is_empty());
    let mut topics = match asked {
        None => image.topics().map(|topic| describe(context, &image, topic)).collect(),
        Some(asked)
            if context.version < TOPIC_IDS_FROM
                && asked.iter().any(|t| t.name.is_none() || t.topic_id != TopicId::ZERO) =>
        {
            let topics = asked.into_iter().map(|topic| {
                failed(ErrorCode::INVALID_REQUEST, topic.name.or(Some("".into())), topic.topic_id)
            });
            return MetadataResponse { topics: topics.collect(), ..Default::default() };
        }
        Some(asked) => {
            // First, so that no answer is held meanwhile.
            if request.allow_auto_topic_creation && context.shard.settings.auto_create_topics {
                create_missing(context, &image, &asked).await;
            }
            look_up(context, &image, &asked)
        }
    };
    if request.include_topic_authorized_operations {
        let is_named = |topic: &&mut MetadataResponseTopic| topic.name.is_some();
        topics
            .iter_mut()
            .filter(is_named)
            .for_each(|topic| topic.topic_authorized_operations = TOPIC_OPERATIONS);
    }
    let brokers = image.brokers().filter(is_unfenced).filter_map(|broker| {
        let (host, port, rack) = address(broker, context.listener)?;
        Some(MetadataResponseBroker { node_id: broker.id, host, port, rack })
    });
    MetadataResponse {
        brokers: brokers.collect(),
        cluster_id: image.cluster_id().cloned(),
        controller_id: controller_id(context, &image),
        topics,
        cluster_authorized_operations: match request.include_cluster_authorized_operations {
            true => CLUSTER_OPERATIONS,
            false => i32::MIN,
        },
        ..Default::default()
    }
}

/// Answers each topic once. As in Kafka, a request that has any id is taken to have no names.
fn look_up<H: Host>(
    context: &Context<'_, H>,
    image: &Image,
    asked: &[MetadataRequestTopic],
) -> Vec<MetadataResponseTopic> {
    let ids: BTreeSet<_> =
        asked.iter().map(|topic| topic.topic_id).filter(|&id| id != TopicId::ZERO).collect();
    let by_id = |&id: &TopicId| match image.topic_by_id(id) {
        Some(topic) => describe(context, image, topic),
        None => failed(ErrorCode::UNKNOWN_TOPIC_ID, None, id),
    };
    let by_name = |name: &Str| match image.topic(name) {
        Some(topic) => describe(context, image, topic),
        None if check_topic_name(name).is_err() => {
            failed(ErrorCode::INVALID_TOPIC_EXCEPTION, Some(name.clone()), TopicId::ZERO)
        }
        None => failed(ErrorCode::UNKNOWN_TOPIC_OR_PARTITION, Some(name.clone()), TopicId::ZERO),
    };
    if !ids.is_empty() {
        return ids.iter().map(by_id).collect();
    }
    let mut seen = BTreeSet::new();
    asked
        .iter()
        .filter_map(|topic| topic.name.as_ref())
        .filter(|&name| seen.insert(name))
        .map(by_name)
        .collect()
}

async fn create_missing<H: Host>(
    context: &Context<'_, H>,
    image: &Image,
    asked: &[MetadataRequestTopic],
) {
    if asked.iter().any(|topic| topic.topic_id != TopicId::ZERO) {
        return;
    }
    let mut seen = BTreeSet::new();
    let missing = asked.iter().filter_map(|topic| topic.name.as_ref()).filter(|&name| {
        image.topic(name).is_none() && check_topic_name(name).is_ok() && seen.insert(name)
    });
    let creatable = |name: &Str| match Kind::of_topic(name) {
        Some(kind) => Some(internal_topic(context, kind)),
        None if is_internal(name) => None,
        None => Some(CreatableTopic {
            name: name.clone(),
            num_partitions: -1,
            replication_factor: -1,
            ..Default::default()
        }),
    };
    let topics: Vec<_> = missing.filter_map(creatable).collect();
    if !topics.is_empty() {
        create(context, topics).await;
        context.give_way().await;
    }
}

/// Waits a moment for the topics to exist. Returns the controller's answer, if it came.
pub(super) async fn create<H: Host>(
    context: &Context<'_, H>,
    topics: Vec<CreatableTopic>,
) -> Option<CreateTopicsResponse> {
    let payer = topics.iter().any(|it| !is_internal(&it.name)).then(|| context.payer(true));
    let request = CreateTopicsRequest { topics, timeout_ms: 0, validate_only: false };
    let creation = context.shard.administer(AdminRequest::CreateTopics(request), payer);
    match timeout(&context.shard.host, CREATION_PATIENCE, creation).await?? {
        AdminResponse::CreateTopics(response) => Some(response),
        _ => None,
    }
}

fn failed(error_code: ErrorCode, name: Option<Str>, topic_id: TopicId) -> MetadataResponseTopic {
    let is_internal = name.as_deref().is_some_and(is_internal);
    MetadataResponseTopic { error_code, name, topic_id, is_internal, ..Default::default() }
}

fn describe<H: Host>(
    context: &Context<'_, H>,
    image: &Image,
    topic: &Topic,
) -> MetadataResponseTopic {
    let describe = |(index, partition): (i32, &Partition)| {
        let offline_replicas = offline_replicas(image, partition, context.listener);
        let leader = image.broker(partition.leader);
        // Version 0 cannot say that a replica is offline, other than by leaving it out.
        let shown = |ids: &[BrokerId]| -> Vec<_> {
            ids.iter()
                .copied()
                .filter(|id| context.version > 0 || !offline_replicas.contains(id))
                .collect()
        };
        let (replica_nodes, isr_nodes) = (shown(&partition.replicas), shown(&partition.isr));
        let (error_code, leader_id) = match leader.map(|leader| leader.endpoint(context.listener)) {
            Some(Some(_)) if replica_nodes.len() < partition.replicas.len() => {
                (ErrorCode::REPLICA_NOT_AVAILABLE, partition.leader)
            }
            Some(Some(_)) => (ErrorCode::NONE, partition.leader),
            Some(None) if context.version >= LISTENER_NOT_FOUND_FROM => {
                (ErrorCode::LISTENER_NOT_FOUND, BrokerId::NONE)
            }
            _ => (ErrorCode::LEADER_NOT_AVAILABLE, BrokerId::NONE),
        };
        MetadataResponsePartition {
            error_code,
            partition_index: PartitionIndex(index),
            leader_id,
            leader_epoch: partition.leader_epoch,
            replica_nodes,
            isr_nodes,
            offline_replicas,
        }
    };
    let partitions = (0..).zip(&topic.partitions).map(describe).collect();
    MetadataResponseTopic {
        partitions,
        ..failed(ErrorCode::NONE, Some(topic.name.clone()), topic.id)
    }
}
