//! Brokers that are killed, frozen or stopped under load.

use harness::{Cluster, Metadata};

use crate::load::Load;
use crate::start_on;
use crate::topics::TOPIC;

harness::on_each_store! {
    each_killed_broker_is_replaced_without_a_timeout,
    a_killed_controller_is_replaced_again_and_again,
    a_broker_may_return_before_it_is_missed,
    a_frozen_leader_comes_back_as_a_follower,
    a_frozen_controller_comes_back_as_a_follower,
    all_brokers_killed_at_once_lose_nothing,
    brokers_killed_one_after_another_wait_for_one_that_has_everything,
    a_rolling_restart_keeps_even_what_only_the_leader_acknowledged,
    all_brokers_stopped_at_once_exit_cleanly_and_lose_nothing,
}

const SHORT_SESSION: &[(&str, &str)] = &[
    ("broker.session.timeout.ms", "2000"),
    ("broker.heartbeat.interval.ms", "200"),
    ("zookeeper.session.timeout.ms", "2000"),
    ("zookeeper.connection.timeout.ms", "60000"),
];

#[track_caller]
fn wait_until_out(cluster: &Cluster, id: i32) {
    cluster.wait_for(TOPIC, "a broker's removal", |state| !state.isr.contains(&id));
}

fn each_killed_broker_is_replaced_without_a_timeout(store: Metadata) {
    kill_each_broker(start_on(store, &[]));
}

pub fn kill_each_broker(mut cluster: Cluster) {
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

fn a_killed_controller_is_replaced_again_and_again(store: Metadata) {
    let mut cluster = start_on(store, &[]);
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

fn a_broker_may_return_before_it_is_missed(store: Metadata) {
    let mut cluster = start_on(store, &[]);
    let load = Load::start(&cluster);
    for id in [1, 2, 3, 3, 2, 1] {
        cluster.kill(&[id]);
        cluster.start(&[id]);
    }
    load.verify(&cluster);
}

fn a_frozen_leader_comes_back_as_a_follower(store: Metadata) {
    let mut cluster = start_on(store, SHORT_SESSION);
    let load = Load::start(&cluster);
    let frozen = cluster.controller() % 3 + 1;
    cluster.freeze(frozen);
    load.advance();
    wait_until_out(&cluster, frozen);
    cluster.thaw(frozen);
    load.verify(&cluster);
}

fn a_frozen_controller_comes_back_as_a_follower(store: Metadata) {
    let mut cluster = start_on(store, SHORT_SESSION);
    let load = Load::start(&cluster);
    let frozen = cluster.controller();
    cluster.freeze(frozen);
    load.advance();
    wait_until_out(&cluster, frozen);
    cluster.thaw(frozen);
    load.verify(&cluster);
}

fn all_brokers_killed_at_once_lose_nothing(store: Metadata) {
    let mut cluster = start_on(store, &[]);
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

fn brokers_killed_one_after_another_wait_for_one_that_has_everything(store: Metadata) {
    let mut cluster = start_on(store.apart_from_brokers(), &[]);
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

fn a_rolling_restart_keeps_even_what_only_the_leader_acknowledged(store: Metadata) {
    let mut cluster = start_on(store, &[]);
    let load = Load::start_with_acks(&cluster, 1);
    for id in [1, 2, 3, 1, 2, 3] {
        cluster.stop(&[id]);
        load.advance();
        cluster.start(&[id]);
        cluster.wait_until_in_sync(TOPIC);
    }
    load.verify(&cluster);
}

fn all_brokers_stopped_at_once_exit_cleanly_and_lose_nothing(store: Metadata) {
    let mut cluster = start_on(store, &[]);
    let load = Load::start(&cluster);
    for _ in 0..3 {
        cluster.stop(&[1, 2, 3]);
        cluster.start_all();
        load.advance();
    }
    load.verify(&cluster);
}
