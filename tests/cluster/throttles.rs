//! Kafka's limits on replicas that are catching up.

use std::time::{Duration, Instant};

use harness::{Metrics, eventually};
use protocol::ErrorCode;
use protocol::records::BatchBuilder;

use crate::records::{ACKS_ALL, identical_replicas, produce_request, stored};
use crate::start_cluster_with_controller;
use crate::topics::{self, TOPIC};

const BATCHES: i64 = 12;
const BATCH_RECORDS: i64 = 1_000;

#[test]
fn a_follower_is_held_to_its_own_throttle_until_that_is_lifted() {
    check_throttle("follower", "0:2");
}

#[test]
fn a_follower_is_held_to_its_leaders_throttle_until_that_is_lifted() {
    check_throttle("leader", "0:1");
}

/// Partition 0 is throttled, and partition 1 shows how far it would have come otherwise.
fn check_throttle(side: &str, replica: &str) {
    let (rate, replicas) =
        ["rate", "replicas"].map(|it| format!("{side}.replication.throttled.{it}")).into();
    let settings = [
        (&*rate, "1"),
        ("replica.fetch.max.bytes", "150000"),
        // A follower then wants to hear of each new high watermark at once.
        ("replica.selector.class", "org.apache.kafka.common.replica.RackAwareReplicaSelector"),
    ];
    let mut cluster = start_cluster_with_controller(&settings);
    topics::create(&cluster, &[&[1, 2], &[1, 2]], &[(&replicas, replica)]);
    let write = |cluster: &harness::Cluster, partition, batches| {
        for _ in 0..batches {
            let records = 0..BATCH_RECORDS;
            let request = produce_request(partition, ACKS_ALL, BatchBuilder::default(), records);
            let response = cluster.node(1).connect().call(12, &request);
            assert_eq!(response.responses[0].partition_responses[0].error_code, ErrorCode::NONE);
        }
    };
    // A replica that is in sync is never held back.
    write(&cluster, 0, 3);
    let in_sync_bytes = stored(cluster.node(1), 0).len();

    cluster.kill(&[2]);
    cluster.wait_for(TOPIC, "a lone leader", |state| state.isr == [1]);
    (0..2).for_each(|partition| write(&cluster, partition, BATCHES));
    cluster.start(&[2]);
    eventually("the free partition has caught up", || cluster.partitions(TOPIC)[1].isr == [1, 2]);
    assert_eq!(cluster.partitions(TOPIC)[0].isr, [1]);
    assert!(stored(cluster.node(2), 0).len() < 2 * in_sync_bytes);

    // Meanwhile its fetches wait, for 500 ms each.
    let series = r#"shardlog_request_duration_seconds_count{api="FetchFollower"}"#;
    let fetches = || Metrics::of(cluster.node(1)).get(series).unwrap();
    let (began, before) = (Instant::now(), fetches());
    eventually("more fetches", || fetches() >= before + 12.0);
    assert!(began.elapsed() > Duration::from_millis(500));

    topics::set(&mut cluster.connect(), TOPIC, &replicas, "");
    assert_eq!(identical_replicas(&cluster, 0).len() as i64, 3 + BATCHES);
}
