//! Brokers that are killed, frozen or stopped under load.

use harness::Cluster;

use crate::load::Load;
use crate::topics::TOPIC;
use crate::{start_cluster, start_cluster_with_controller};

const SHORT_SESSION: &[(&str, &str)] =
    &[("broker.session.timeout.ms", "2000"), ("broker.heartbeat.interval.ms", "200")];

#[track_caller]
fn wait_until_out(cluster: &Cluster, id: i32) {
    cluster.wait_for(TOPIC, "a broker's removal", |state| !state.isr.contains(&id));
}

#[test]
fn each_killed_broker_is_replaced_without_a_timeout() {
    let mut cluster = start_cluster(&[]);
    let load = Load::start(&cluster);
    for id in 1..=3 {
        cluster.kill(&[id]);
        load.advance();
        wait_until_out(&cluster, id);
        cluster.start(&[id]);
        cluster.wait_until_in_sync(TOPIC);
    }
    load.verify(&cluster);
}

#[test]
fn a_killed_controller_is_replaced_again_and_again() {
    let mut cluster = start_cluster(&[]);
    let load = Load::start(&cluster);
    for _ in 0..3 {
        let controller = cluster.controller();
        cluster.kill(&[controller]);
        load.advance();
        assert_ne!(cluster.controller(), controller);
        cluster.start(&[controller]);
        cluster.wait_until_in_sync(TOPIC);
    }
    load.verify(&cluster);
}

#[test]
fn a_broker_may_return_before_it_is_missed() {
    let mut cluster = start_cluster(&[]);
    let load = Load::start(&cluster);
    for id in [1, 2, 3, 3, 2, 1] {
        cluster.kill(&[id]);
        cluster.start(&[id]);
    }
    load.verify(&cluster);
}

#[test]
fn a_frozen_leader_comes_back_as_a_follower() {
    let mut cluster = start_cluster(SHORT_SESSION);
    let load = Load::start(&cluster);
    let frozen = cluster.controller() % 3 + 1;
    cluster.freeze(frozen);
    load.advance();
    wait_until_out(&cluster, frozen);
    cluster.thaw(frozen);
    load.verify(&cluster);
}

#[test]
fn a_frozen_controller_comes_back_as_a_follower() {
    let mut cluster = start_cluster(SHORT_SESSION);
    let load = Load::start(&cluster);
    let frozen = cluster.controller();
    cluster.freeze(frozen);
    load.advance();
    wait_until_out(&cluster, frozen);
    cluster.thaw(frozen);
    load.verify(&cluster);
}

#[test]
fn all_brokers_killed_at_once_lose_nothing() {
    let mut cluster = start_cluster(&[]);
    let load = Load::start(&cluster);
    cluster.kill(&[1, 2, 3]);
    cluster.start_all();
    load.advance();

    cluster.wait_until_in_sync(TOPIC);
    cluster.kill(&[1, 2, 3]);
    cluster.start(&[2, 3]);
    load.advance();
    cluster.start_all();
    load.verify(&cluster);
}

#[test]
fn brokers_killed_one_after_another_wait_for_one_that_has_everything() {
    let mut cluster = start_cluster_with_controller(&[]);
    let load = Load::start(&cluster);
    cluster.kill(&[1]);
    load.advance();
    cluster.kill(&[2]);
    wait_until_out(&cluster, 2);
    cluster.kill(&[3]);

    cluster.start(&[1]);
    cluster
        .wait_for(TOPIC, "no leader", |state| state.leader.is_none() && state.eligible == [2, 3]);
    cluster.start(&[2]);
    load.advance();
    cluster.start(&[3]);
    load.verify(&cluster);
}

#[test]
fn a_rolling_restart_keeps_even_what_only_the_leader_acknowledged() {
    let mut cluster = start_cluster(&[]);
    let load = Load::start_with_acks(&cluster, 1);
    for id in [1, 2, 3, 1, 2, 3] {
        cluster.stop(&[id]);
        load.advance();
        cluster.start(&[id]);
        cluster.wait_until_in_sync(TOPIC);
    }
    load.verify(&cluster);
}

#[test]
fn all_brokers_stopped_at_once_exit_cleanly_and_lose_nothing() {
    let mut cluster = start_cluster(&[]);
    let load = Load::start(&cluster);
    for _ in 0..3 {
        cluster.stop(&[1, 2, 3]);
        cluster.start_all();
        load.advance();
    }
    load.verify(&cluster);
}
