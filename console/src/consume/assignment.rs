//! What consumers tell each other through the classic protocol, and the `range` assignor.

use std::collections::{BTreeMap, BTreeSet};

use bytes::Bytes;
use client::Partition;
use protocol::messages::consumer_protocol_assignment::{
    ConsumerProtocolAssignment, TopicPartition,
};
use protocol::messages::consumer_protocol_subscription::ConsumerProtocolSubscription;
use protocol::{DecodeError, PartitionIndex, Str, decode_versioned, encode_versioned};

pub(crate) const PROTOCOL_TYPE: &str = "consumer";
/// The first choice of the Java client and of librdkafka.
pub(super) const ASSIGNOR: &str = "range";
const VERSION: i16 = 3;
const NEVER_FLEXIBLE: i16 = i16::MAX;

pub(super) fn encode_subscription(topics: &[Str]) -> Bytes {
    let subscription = ConsumerProtocolSubscription { topics: topics.into(), ..Default::default() };
    encode_versioned(&subscription, VERSION, NEVER_FLEXIBLE)
}

pub(super) fn decode_subscription(bytes: &Bytes) -> Result<Vec<Str>, DecodeError> {
    decode_versioned(bytes, VERSION, NEVER_FLEXIBLE)
        .map(|(_, subscription): (_, ConsumerProtocolSubscription)| subscription.topics)
}

/// A member that was left out gets no bytes at all.
pub(crate) fn decode(bytes: &Bytes) -> Result<Vec<Partition>, DecodeError> {
    if bytes.is_empty() {
        return Ok(Vec::new());
    }
    let (_, assignment): (_, ConsumerProtocolAssignment) =
        decode_versioned(bytes, VERSION, NEVER_FLEXIBLE)?;
    let topics = assignment.assigned_partitions.iter();
    Ok(topics.flat_map(|it| it.partitions.iter().map(|&i| Partition::new(&it.topic, i))).collect())
}

/// Deals each topic's partitions out in runs, among the members that subscribe to it.
pub(super) fn assign(
    subscriptions: &BTreeMap<Str, BTreeSet<Str>>,
    partition_counts: &BTreeMap<Str, usize>,
) -> BTreeMap<Str, Bytes> {
    let mut shares = BTreeMap::from_iter(subscriptions.keys().map(|id| (id, Vec::new())));
    for (topic, &count) in partition_counts {
        let mut readers = Vec::from_iter(shares.iter_mut());
        readers.retain(|(id, _)| subscriptions[**id].contains(topic));
        let reader_count = readers.len();
        let start = |rank: usize| rank * (count / reader_count) + rank.min(count % reader_count);
        for (rank, (_, share)) in readers.into_iter().enumerate() {
            let run = start(rank)..start(rank + 1);
            if !run.is_empty() {
                let partitions = run.map(|index| PartitionIndex(index as i32)).collect();
                share.push(TopicPartition { topic: topic.clone(), partitions });
            }
        }
    }
    let encode = |assigned_partitions| {
        let assignment = ConsumerProtocolAssignment { assigned_partitions, user_data: None };
        encode_versioned(&assignment, VERSION, NEVER_FLEXIBLE)
    };
    shares.into_iter().map(|(id, share)| (id.clone(), encode(share))).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_topic_is_shared_among_its_own_subscribers() {
        let subscriptions = [("m1", "a b gone"), ("m2", "a"), ("m3", "a b"), ("m4", "gone")]
            .map(|(id, topics)| (id.into(), topics.split(' ').map(Str::from).collect()));
        let counts = [("a", 5), ("b", 1), ("gone", 0)].map(|(topic, count)| (topic.into(), count));
        let shares = assign(&subscriptions.into(), &counts.into()).into_values().map(|bytes| {
            Vec::from_iter(decode(&bytes).unwrap().iter().map(Partition::to_string)).join(" ")
        });
        assert_eq!(Vec::from_iter(shares), ["a-0 a-1 b-0", "a-2 a-3", "a-4", ""]);
    }
}
