//! The in-sync set, and what it takes to commit.

use protocol::{ErrorCode, Offset};

use crate::records::{
    ACKS_ALL, assert_serves, fetch, fetch_request, fetched, identical_replicas, numbers, try_write,
    write,
};
use crate::start_cluster_with_controller;
use crate::topics::{self, TOPIC};

#[test]
fn too_few_replicas_refuse_acks_all_and_hide_other_writes() {
    let mut cluster = start_cluster_with_controller(&[]);
    topics::create(&cluster, &[&[1, 2, 3]], &[("min.insync.replicas", "2")]);
    write(&cluster, 0..5);
    cluster.kill(&[2, 3]);
    cluster.wait_for(TOPIC, "a lone leader", |state| state.isr == [1]);

    let leader = cluster.node(1);
    assert_eq!(try_write(leader, ACKS_ALL, 99).error_code, ErrorCode::NOT_ENOUGH_REPLICAS);
    assert_eq!(try_write(leader, 1, 5).base_offset, Offset(5));
    let data = fetch(leader, &fetch_request(0, 0));
    assert_eq!((data.high_watermark, numbers(&fetched(&data))), (Offset(5), vec![0, 1, 2, 3, 4]));

    cluster.start(&[3]);
    cluster.wait_for(TOPIC, "a second replica", |state| state.isr == [1, 3]);
    write(&cluster, 6..10);
    assert_serves(cluster.node(1), 0..10);
}

#[test]
fn lowering_the_minimum_lets_a_lone_leader_commit() {
    let mut cluster = start_cluster_with_controller(&[]);
    topics::create(&cluster, &[&[1, 2]], &[("min.insync.replicas", "2")]);
    cluster.kill(&[2]);
    cluster.wait_for(TOPIC, "an eligible replica", |state| state.eligible == [2]);

    topics::set(&mut cluster.connect(), TOPIC, "min.insync.replicas", "1");
    cluster.wait_for(TOPIC, "no eligible replica", |state| state.eligible.is_empty());
    write(&cluster, 0..3);
}

#[test]
fn a_lagging_follower_leaves_and_rejoins() {
    let mut cluster = start_cluster_with_controller(&[("replica.lag.time.max.ms", "1500")]);
    topics::create(&cluster, &[&[1, 2, 3]], &[]);
    write(&cluster, 0..5);

    cluster.freeze(3);
    write(&cluster, 5..10);
    cluster.wait_for(TOPIC, "the follower's removal", |state| state.isr == [1, 2]);

    cluster.thaw(3);
    assert_eq!(numbers(&identical_replicas(&cluster, 0)), Vec::from_iter(0..10));
}

#[test]
fn a_former_leader_drops_what_it_alone_had() {
    let mut cluster = start_cluster_with_controller(&[]);
    topics::create(&cluster, &[&[1, 2, 3]], &[("min.insync.replicas", "2")]);
    write(&cluster, 0..5);
    cluster.kill(&[2, 3]);
    cluster.wait_for(TOPIC, "a lone leader", |state| state.isr == [1]);
    for number in 100..110 {
        assert_eq!(try_write(cluster.node(1), 1, number).error_code, ErrorCode::NONE);
    }
    cluster.kill(&[1]);

    cluster.start(&[2, 3]);
    cluster.wait_for(TOPIC, "new replicas in sync", |state| state.isr == [2, 3]);
    write(&cluster, 5..8);
    cluster.start(&[1]);
    assert_eq!(numbers(&identical_replicas(&cluster, 0)), Vec::from_iter(0..8));
}
