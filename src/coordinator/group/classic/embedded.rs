//! The subscriptions and assignments that consumers embed in the classic protocol's opaque bytes.

use bytes::Bytes;
use protocol::messages::consumer_protocol_assignment::{
    ConsumerProtocolAssignment, TopicPartition,
};
use protocol::messages::consumer_protocol_subscription::ConsumerProtocolSubscription;
use protocol::{Str, Wire, decode_versioned, encode_versioned, leading_number};

use crate::coordinator::group::assignor::Assignment;
use crate::metadata::Image;

pub(crate) const CONSUMER_PROTOCOL_TYPE: &str = "consumer";
const VERSION_MAX: i16 = *ConsumerProtocolSubscription::VERSIONS.end();

pub(crate) fn read_subscription(metadata: &Bytes) -> Option<ConsumerProtocolSubscription> {
    read(metadata, VERSION_MAX)
}

/// Reads no further than every version goes.
pub(super) fn read_topics(metadata: &Bytes) -> Option<Vec<Str>> {
    read::<ConsumerProtocolSubscription>(metadata, 0).map(|subscription| subscription.topics)
}

/// Those that it subscribes to, owns or is assigned, as far as they can be read.
pub(crate) fn topics_of_member(
    protocol_type: &str,
    metadata: &Bytes,
    assignment: &Bytes,
) -> Vec<Str> {
    if protocol_type != CONSUMER_PROTOCOL_TYPE {
        return Vec::new();
    }
    let subscription = read_subscription(metadata).unwrap_or_default();
    let assignment: ConsumerProtocolAssignment = read(assignment, VERSION_MAX).unwrap_or_default();
    let owned = subscription.owned_partitions.into_iter().map(|it| it.topic);
    let assigned = assignment.assigned_partitions.into_iter().map(|it| it.topic);
    subscription.topics.into_iter().chain(owned).chain(assigned).collect()
}

/// None if it is unreadable, or has data that only the members' own assignor understands.
pub(crate) fn read_assignment(bytes: &Bytes, image: &Image) -> Option<Assignment> {
    let assignment: ConsumerProtocolAssignment =
        if bytes.is_empty() { Default::default() } else { read(bytes, VERSION_MAX)? };
    if assignment.user_data.is_some_and(|data| !data.is_empty()) {
        return None;
    }
    let topics = assignment.assigned_partitions.into_iter().filter(|it| !it.partitions.is_empty());
    let by_id = |it: TopicPartition| {
        Some((image.topic(&it.topic)?.id, it.partitions.into_iter().collect()))
    };
    Some(topics.filter_map(by_id).collect())
}

/// Writes it in the version of the member's subscription.
pub(crate) fn write_assignment(assignment: &Assignment, metadata: &Bytes, image: &Image) -> Bytes {
    let topics = assignment.iter().filter_map(|(id, partitions)| {
        let topic = image.topic_by_id(*id)?.name.clone();
        Some(TopicPartition { topic, partitions: partitions.iter().copied().collect() })
    });
    let assignment =
        ConsumerProtocolAssignment { assigned_partitions: topics.collect(), user_data: None };
    let version = leading_number(metadata).unwrap_or(0).clamp(0, VERSION_MAX);
    encode_versioned(&assignment, version, ConsumerProtocolAssignment::FLEXIBLE_FROM)
}

fn read<T: Wire>(bytes: &Bytes, version_max: i16) -> Option<T> {
    let flexible_from = ConsumerProtocolSubscription::FLEXIBLE_FROM;
    let (version, value) = decode_versioned(bytes, version_max, flexible_from).ok()?;
    (version >= 0).then_some(value)
}
