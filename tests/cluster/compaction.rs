//! Compacted topics on replicas that are away, or begin afresh.

use std::collections::BTreeMap;
use std::time::SystemTime;

use harness::{Broker, Cluster, eventually};
use protocol::messages::produce::ProduceRequest;
use protocol::records::{BatchBuilder, Record};
use protocol::{ErrorCode, Records};

use crate::records::{ACKS_ALL, VERSION, batches, produce_request, stored};
use crate::start_cluster_with_controller;
use crate::topics::{self, TOPIC};

fn put(leader: &Broker, key: &str, value: Option<&str>) {
    let mut builder = BatchBuilder::default();
    let now_ms = SystemTime::UNIX_EPOCH.elapsed().unwrap().as_millis() as i64;
    builder.push(now_ms, Some(key.as_bytes()), value.map(str::as_bytes));
    let mut request: ProduceRequest = produce_request(0, ACKS_ALL, BatchBuilder::default(), 0..0);
    let records = Records::Bytes(builder.finish().to_bytes());
    request.topic_data[0].partition_data[0].records = Some(records);
    let response = leader.connect().call(VERSION, &request);
    assert_eq!(response.responses[0].partition_responses[0].error_code, ErrorCode::NONE);
}

/// What a replica's files hold of each key but the filler. A swap may show a record twice.
fn held(broker: &Broker) -> Vec<String> {
    let records = batches(stored(broker, 0)).into_iter().flat_map(|it| it.to_records().unwrap());
    let show = |Record { offset, key, value, .. }| {
        let [key, value] = [key, value].map(|it| String::from_utf8(it.unwrap_or_default().into()));
        (offset, format!("{}={}", key.unwrap(), value.unwrap()))
    };
    let by_offset: BTreeMap<_, _> = records.map(show).collect();
    by_offset.into_values().filter(|shown| !shown.starts_with("filler")).collect()
}

/// Keeps giving the cleaners something to do until these replicas hold just `expected`.
#[track_caller]
fn clean_until(cluster: &Cluster, leader: i32, ids: &[i32], expected: &[&str]) {
    eventually(&format!("{ids:?} to hold {expected:?}"), || {
        put(cluster.node(leader), "filler", Some("1"));
        ids.iter().all(|&id| held(cluster.node(id)) == expected)
    });
}

#[test]
fn a_tombstone_waits_for_a_replica_that_is_away_and_every_replica_folds_alike() {
    // Without a journal, the files can be read at once.
    let mut cluster = start_cluster_with_controller(&[
        ("log.cleaner.backoff.ms", "20"),
        ("shard.journal.bytes", "0"),
    ]);
    let settings = [
        ("cleanup.policy", "compact"),
        ("max.compaction.lag.ms", "1"),
        ("delete.retention.ms", "0"),
    ];
    topics::create(&cluster, &[&[1, 2, 3]], &settings);
    for key in ["deleted", "changed", "kept"] {
        put(cluster.node(1), key, Some("1"));
    }
    cluster.stop(&[3]);
    put(cluster.node(1), "deleted", None);
    for round in 2..6 {
        // Each round takes a clean of its own, long after the tombstone's horizon.
        put(cluster.node(1), "changed", Some(&round.to_string()));
        clean_until(&cluster, 1, &[1, 2], &["kept=1", "deleted=", &format!("changed={round}")]);
    }
    assert_eq!(held(cluster.node(3)), ["deleted=1", "changed=1", "kept=1"]);

    cluster.start(&[3]);
    cluster.wait_until_in_sync(TOPIC);
    clean_until(&cluster, 1, &[1, 2, 3], &["kept=1", "changed=5"]);

    // A new copy is mostly gaps. It must survive a kill, and then be fit to lead.
    cluster.kill(&[2]);
    cluster.wipe(2);
    cluster.start(&[2]);
    put(cluster.node(1), "new", Some("1"));
    clean_until(&cluster, 1, &[2], &["kept=1", "changed=5", "new=1"]);
    cluster.kill(&[2]);
    cluster.start(&[2]);
    cluster.wait_until_in_sync(TOPIC);
    cluster.kill(&[1]);
    cluster.wait_for(TOPIC, "the next leader", |state| state.leader == Some(2));
    cluster.start(&[1]);
    put(cluster.node(2), "kept", None);
    clean_until(&cluster, 2, &[1, 2, 3], &["changed=5", "new=1"]);
}
