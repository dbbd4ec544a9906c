//! FindCoordinator, which creates the internal topics, and the way from a handler to a coordinator.

use protocol::messages::create_topics::{CreatableTopic, CreatableTopicConfig};
use protocol::messages::find_coordinator::{
    Coordinator, FindCoordinatorRequest, FindCoordinatorResponse,
};
use protocol::{BrokerId, ErrorCode, Str};

use super::cluster::{address, is_unfenced};
use super::{Context, metadata};
use crate::config::InternalTopic;
use crate::coordinator::Kind;
use crate::host::Host;

pub(super) const BATCHES_FROM: i16 = 4;

/// An error, and what to say of it.
type Refusal = (ErrorCode, Str);

pub(super) async fn find_coordinator<H: Host>(
    context: &Context<'_, H>,
    request: FindCoordinatorRequest,
) -> FindCoordinatorResponse {
    let keys =
        if context.version >= BATCHES_FROM { request.coordinator_keys } else { vec![request.key] };
    let kind = match request.key_type {
        _ if keys.is_empty() => return FindCoordinatorResponse::default(),
        0 => with_topic(context, Kind::Group).await,
        1 => with_topic(context, Kind::Transaction).await,
        _ => Err((ErrorCode::INVALID_REQUEST, "There is no coordinator of that type.".into())),
    };
    let view = context.shard.view();
    let find = |key: &Str| {
        let leader = view.coordinator(kind.clone()?, key).map(|(_, leader)| leader);
        let broker = leader.and_then(|leader| view.image.broker(leader)).filter(is_unfenced);
        let found = broker.and_then(|it| Some((it.id, address(it, context.listener)?)));
        found.ok_or((ErrorCode::COORDINATOR_NOT_AVAILABLE, "It has no leader just now.".into()))
    };
    let describe = |key: Str| match find(&key) {
        Ok((node_id, (host, port, _))) => {
            Coordinator { key, node_id, host, port, ..Default::default() }
        }
        Err((error_code, message)) => Coordinator {
            key,
            node_id: BrokerId::NONE,
            port: -1,
            error_code,
            error_message: Some(message),
            ..Default::default()
        },
    };
    let coordinators: Vec<_> = keys.into_iter().map(describe).collect();
    // Each version takes either these or the list.
    let Coordinator { node_id, host, port, error_code, error_message, .. } =
        coordinators[0].clone();
    let throttle_time_ms = 0;
    FindCoordinatorResponse {
        throttle_time_ms,
        error_code,
        error_message,
        node_id,
        host,
        port,
        coordinators,
    }
}

/// Creates the coordinators' topic if it is missing.
async fn with_topic<H: Host>(context: &Context<'_, H>, kind: Kind) -> Result<Kind, Refusal> {
    if context.shard.view().image.topic(kind.topic()).is_some() {
        return Ok(kind);
    }
    let created = metadata::create(context, vec![internal_topic(context, kind)]).await;
    let is_settled = |error| [ErrorCode::NONE, ErrorCode::TOPIC_ALREADY_EXISTS].contains(&error);
    match created.and_then(|mut response| response.topics.pop()) {
        Some(result) if !is_settled(result.error_code) => {
            let cause = result.error_message.unwrap_or_default();
            let (topic, setting) = (kind.topic(), settings_of(context, kind).factor_setting);
            let message = format!("{topic} cannot be created: {cause} See {setting}.");
            if !context.api.has_logged_creation[kind as usize].replace(true) {
                tracing::warn!("{message}");
            }
            Err((ErrorCode::COORDINATOR_NOT_AVAILABLE, message.into()))
        }
        _ => Ok(kind),
    }
}

pub(super) fn internal_topic<H: Host>(context: &Context<'_, H>, kind: Kind) -> CreatableTopic {
    let (settings, topic) = (&context.shard.settings, settings_of(context, kind));
    let is_lone = settings.is_lone_voter() && context.shard.view().image.brokers().count() == 1;
    let (replication_factor, configs) = topic.shape(is_lone);
    let config = |(name, value)| CreatableTopicConfig { name, value: Some(value) };
    CreatableTopic {
        name: kind.topic().into(),
        num_partitions: topic.partition_count,
        replication_factor,
        assignments: Vec::new(),
        configs: configs.into_iter().map(config).collect(),
    }
}

fn settings_of<'a, H: Host>(context: &Context<'a, H>, kind: Kind) -> &'a InternalTopic {
    match kind {
        Kind::Group => &context.shard.settings.offsets_topic,
        Kind::Transaction => &context.shard.settings.transactions_topic,
    }
}
