//! The list of topics, and the partitions of the one that is open. The worst come first.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::listing::listing;
use super::query::Query;
use crate::Snapshot;
use crate::snapshot::{Partition, Topic, Traffic};

/// A topic's row names the brokers that lead most of it.
const LEADERS_SHOWN_MAX: usize = 5;

/// The worst that is true of a partition.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Condition {
    Leaderless,
    UnderMinIsr,
    UnderReplicated,
    InSync,
}

impl Condition {
    pub(super) fn of(partition: &Partition) -> Self {
        if partition.leader.is_none() {
            Self::Leaderless
        } else if partition.is_under_min_isr() {
            Self::UnderMinIsr
        } else if partition.is_under_replicated {
            Self::UnderReplicated
        } else {
            Self::InSync
        }
    }

    pub(super) fn count_in(self, topic: &Topic) -> usize {
        topic.partitions.iter().filter(|partition| Self::of(partition) == self).count()
    }

    fn worst_in(topic: &Topic) -> Self {
        topic.partitions.iter().map(Self::of).min().unwrap_or(Self::InSync)
    }

    fn name(self) -> &'static str {
        match self {
            Self::Leaderless => "leaderless",
            Self::UnderMinIsr => "under min ISR",
            Self::UnderReplicated => "under-replicated",
            Self::InSync => "in sync",
        }
    }
}

pub(super) fn list(snapshot: &Snapshot, query: &Query) -> Value {
    let filter = query.filter("topics");
    let mut topics = Vec::from_iter(snapshot.topics.iter().filter(|it| filter.matches(&it.name)));
    topics.sort_by_cached_key(|topic| (Condition::worst_in(topic), is_internal(topic)));
    listing(&topics, query.page("topics"), |topic| row(topic))
}

pub(super) fn opened(snapshot: &Snapshot, query: &Query) -> Option<Value> {
    let name = query.get("topic")?;
    let topic = snapshot.topics.iter().find(|topic| topic.name == name)?;
    let mut partitions = Vec::from_iter(topic.partitions.iter().enumerate());
    partitions.sort_by_key(|(_, partition)| Condition::of(partition));
    let row = |&(index, partition): &_| partition_row(index, partition, snapshot);
    Some(json!({ "name": name, "partitions": listing(&partitions, query.page("partitions"), row) }))
}

pub(super) fn traffic(traffic: &Traffic) -> Value {
    json!({
        "recordsIn": traffic.records_in,
        "bytesIn": traffic.bytes_in,
        "bytesOut": traffic.bytes_out,
        "replicationBytes": traffic.replication_bytes_in + traffic.replication_bytes_out,
    })
}

pub(super) fn is_internal(topic: &Topic) -> bool {
    topic.name.starts_with("__")
}

fn row(topic: &Topic) -> Value {
    let mut led = BTreeMap::<i32, usize>::new();
    for leader in topic.partitions.iter().filter_map(|partition| partition.leader) {
        *led.entry(leader).or_default() += 1;
    }
    let mut leaders = Vec::from_iter(led);
    let more_leaders = leaders.len().saturating_sub(LEADERS_SHOWN_MAX);
    leaders.sort_by_key(|&(_, count)| Reverse(count));
    leaders.truncate(LEADERS_SHOWN_MAX);
    leaders.sort_unstable();

    let condition = Condition::worst_in(topic);
    let local = topic.partitions.iter().filter_map(|partition| partition.local);
    json!({
        "name": topic.name,
        "partitions": topic.partitions.len(),
        "replicationFactor": topic.partitions.iter().map(|it| it.replicas.len()).min().unwrap_or(0),
        "condition": condition.name(),
        "inCondition": condition.count_in(topic),
        "leaders": leaders,
        "moreLeaders": more_leaders,
        "sizeBytes": local.map(|replica| replica.size_bytes).sum::<u64>(),
        "traffic": traffic(&topic.traffic),
    })
}

fn partition_row(index: usize, partition: &Partition, snapshot: &Snapshot) -> Value {
    let local = partition.local.map(|replica| {
        json!({
            "core": snapshot.shards.get(replica.shard).map(|shard| shard.core),
            "directory": snapshot.disks.get(replica.disk).map(|disk| &disk.path),
            "startOffset": replica.start_offset,
            "highWatermark": replica.high_watermark,
            "sizeBytes": replica.size_bytes,
        })
    });
    json!({
        "index": index,
        "condition": Condition::of(partition).name(),
        "leader": partition.leader,
        "replicas": partition.replicas,
        "isr": partition.isr,
        "minIsr": partition.min_isr,
        "local": local,
    })
}
