//! DeleteRecords and retention, on followers.

use harness::{Broker, Cluster, eventually};
use protocol::messages::delete_records::{
    DeleteRecordsPartition, DeleteRecordsRequest, DeleteRecordsTopic,
};
use protocol::{ErrorCode, Offset};

use crate::records::{
    VERSION, assert_serves, batches, fetch, fetch_request, numbers, produce_request, stored, write,
};
use crate::topics::{self, TOPIC};
use crate::{start_cluster, start_cluster_with_controller};

/// A few records to a segment.
const SMALL_SEGMENTS: (&str, &str) = ("internal.segment.bytes", "1000");

#[track_caller]
fn delete_before(leader: &Broker, offset: i64) {
    let partitions = vec![DeleteRecordsPartition { offset: Offset(offset), ..Default::default() }];
    let topics = vec![DeleteRecordsTopic { name: TOPIC.into(), partitions }];
    let response =
        leader.connect().call_latest(&DeleteRecordsRequest { topics, timeout_ms: 60_000 });
    let result = &response.topics[0].partitions[0];
    assert_eq!((result.error_code, result.low_watermark), (ErrorCode::NONE, Offset(offset)));
}

fn first_stored(broker: &Broker) -> Option<i64> {
    numbers(&batches(stored(broker, 0))).first().copied()
}

/// Has broker 2 take over, and requires that its log is just `start..end`.
#[track_caller]
fn assert_successor_has(cluster: &mut Cluster, start: i64, end: i64) {
    cluster.kill(&[1]);
    cluster.wait_for(TOPIC, "the next leader", |state| state.leader == Some(2));
    assert_serves(cluster.node(2), start..end);
    let before = fetch(cluster.node(2), &fetch_request(0, start - 1));
    assert_eq!(before.error_code, ErrorCode::OFFSET_OUT_OF_RANGE);
}

#[test]
fn deleted_records_stay_deleted_under_the_next_leader() {
    let mut cluster = start_cluster(&[("log.retention.check.interval.ms", "100")]);
    topics::create(&cluster, &[&[1, 2, 3]], &[SMALL_SEGMENTS]);
    write(&cluster, 0..30);

    delete_before(cluster.node(1), 22);
    assert_successor_has(&mut cluster, 22, 30);
    eventually("the follower's segments to go", || first_stored(cluster.node(3)) > Some(15));
}

#[test]
fn retention_frees_every_replica() {
    let cluster = start_cluster(&[("log.retention.check.interval.ms", "100")]);
    topics::create(&cluster, &[&[1, 2, 3]], &[SMALL_SEGMENTS, ("retention.bytes", "2000")]);
    write(&cluster, 0..50);
    for id in 1..=3 {
        eventually("old segments to go", || first_stored(cluster.node(id)) > Some(30));
    }
}

#[test]
fn a_follower_behind_the_leaders_start_begins_again_there() {
    let mut cluster = start_cluster(&[]);
    topics::create(&cluster, &[&[1, 2]], &[SMALL_SEGMENTS]);
    write(&cluster, 0..5);
    cluster.stop(&[2]);
    write(&cluster, 5..30);
    delete_before(cluster.node(1), 22);

    cluster.start(&[2]);
    cluster.wait_until_in_sync(TOPIC);
    write(&cluster, 30..35);
    assert!(stored(cluster.node(1), 0).ends_with(&stored(cluster.node(2), 0)));
    assert_successor_has(&mut cluster, 22, 35);
}

#[test]
fn a_follower_may_begin_again_inside_a_batch() {
    let mut cluster = start_cluster(&[]);
    topics::create(&cluster, &[&[1, 2]], &[]);
    cluster.stop(&[2]);
    let request = produce_request(0, 1, Default::default(), 0..10);
    cluster.node(1).connect().call(VERSION, &request);
    write(&cluster, 10..12);
    delete_before(cluster.node(1), 4);

    cluster.start(&[2]);
    cluster.wait_until_in_sync(TOPIC);
    assert_eq!(stored(cluster.node(2), 0), stored(cluster.node(1), 0));
    cluster.kill(&[1]);
    cluster.wait_for(TOPIC, "the next leader", |state| state.leader == Some(2));
    assert_eq!(fetch(cluster.node(2), &fetch_request(0, 4)).log_start_offset, Offset(4));
}

#[test]
fn a_follower_that_forked_before_the_leaders_start_gives_up_those_records_before_it_joins() {
    let mut cluster = start_cluster_with_controller(&[]);
    let settings = [("min.insync.replicas", "1"), ("unclean.leader.election.enable", "true")];
    topics::create(&cluster, &[&[1, 2]], &settings);
    write(&cluster, 0..5);
    cluster.stop(&[2]);
    write(&cluster, 5..8);
    cluster.kill(&[1]);
    cluster.start(&[2]);
    cluster.wait_for(TOPIC, "an unclean election", |state| state.leader == Some(2));
    write(&cluster, 5..12);
    delete_before(cluster.node(2), 8);

    cluster.start(&[1]);
    cluster.node(1).wait_for_line("from offset 8 to 8");
    cluster.wait_until_in_sync(TOPIC);
    assert_eq!(first_stored(cluster.node(1)), Some(8));
}
