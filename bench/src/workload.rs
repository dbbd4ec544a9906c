//! The table of workloads.

use serde::Serialize;

const KIB: usize = 1024;
const MIB: usize = 1024 * KIB;

/// A load on one topic. All use acks=all, no compression, no keys and random values.
#[derive(Debug, Serialize)]
pub(crate) struct Workload {
    pub(crate) name: &'static str,
    #[serde(skip)]
    pub(crate) stands_for: &'static str,
    pub(crate) partitions: usize,
    pub(crate) replication_factor: i16,
    pub(crate) topic_configs: &'static [(&'static str, &'static str)],
    /// Dealt out among the partitions' leaders, each of which gets at least one.
    pub(crate) producer_connections: usize,
    pub(crate) requests_in_flight: usize,
    /// A request holds a batch for each; fewer if its broker leads fewer.
    pub(crate) partitions_per_request: usize,
    pub(crate) records_per_batch: usize,
    pub(crate) value_bytes: usize,
    /// `None` is flat out.
    pub(crate) target_records_per_second: Option<u32>,
    /// Each tails every partition, and checks what it reads.
    pub(crate) readers: usize,
    pub(crate) fetch_min_bytes: usize,
    pub(crate) fetch_max_wait_ms: i32,
    pub(crate) fetch_partition_max_bytes: usize,
}

pub(crate) static WORKLOADS: [Workload; 3] = [SMALL, BULK, REPLICATED];

const SMALL: Workload = Workload {
    name: "small",
    stands_for: "many services that send one event at a time",
    partitions: 100,
    replication_factor: 1,
    topic_configs: &[],
    producer_connections: 64,
    requests_in_flight: 5,
    partitions_per_request: 1,
    records_per_batch: 1,
    value_bytes: 100,
    target_records_per_second: None,
    readers: 0,
    fetch_min_bytes: 1,
    fetch_max_wait_ms: 500,
    fetch_partition_max_bytes: MIB,
};

const BULK: Workload = Workload {
    name: "bulk",
    stands_for: "log shipping: large batches at a steady rate, with a reader",
    partitions: 16,
    // So that a long run does not fill the disk.
    topic_configs: &[("segment.bytes", "67108864"), ("retention.bytes", "67108864")],
    producer_connections: 4,
    records_per_batch: 128,
    value_bytes: KIB,
    target_records_per_second: Some(200_000),
    readers: 1,
    ..SMALL
};

const REPLICATED: Workload = Workload {
    name: "replicated",
    stands_for: "three copies of each record, on three brokers or more",
    partitions: 24,
    replication_factor: 3,
    topic_configs: &[
        ("min.insync.replicas", "2"),
        // One or two segments for each of 72 replicas: under 5 GB in all, however long the run.
        ("segment.bytes", "33554432"),
        ("retention.bytes", "33554432"),
    ],
    producer_connections: 24,
    partitions_per_request: 4,
    records_per_batch: 4,
    value_bytes: KIB,
    ..SMALL
};

impl Workload {
    pub(crate) fn named(name: &str) -> Option<&'static Self> {
        WORKLOADS.iter().find(|workload| workload.name == name)
    }
}
