//! The metadata log: large batches, snapshots, trimming and damage.

use harness::{Cluster, Ensemble, Metadata, eventually};
use protocol::ErrorCode;
use protocol::messages::create_topics::CreateTopicsRequest;
use protocol::messages::describe_configs::{DescribeConfigsRequest, DescribeConfigsResource};
use protocol::messages::incremental_alter_configs::{
    AlterConfigsResource, AlterableConfig, IncrementalAlterConfigsRequest,
};
use protocol::messages::metadata::MetadataRequest;

use super::{assert_refused, lone_broker};
use crate::start_on;
use crate::topics::{TOPIC, TOPIC_RESOURCE, counted};

/// A setting whose value may be long.
const LONG: &str = "leader.replication.throttled.replicas";

#[track_caller]
fn create(cluster: &Cluster, names: &[String], partitions: i32) {
    let topics = names.iter().map(|name| counted(name, partitions, 1)).collect();
    let request = CreateTopicsRequest { topics, timeout_ms: 60_000, validate_only: false };
    let created = cluster.connect().call_latest(&request).topics;
    assert!(created.iter().all(|topic| topic.error_code == ErrorCode::NONE), "{created:?}");
}

/// Each partition's replica, and whether that leads.
fn placement(cluster: &Cluster) -> Vec<(i32, bool)> {
    let all =
        cluster.connect().call_latest(&MetadataRequest { topics: None, ..Default::default() });
    let partitions = all.topics.iter().flat_map(|topic| &topic.partitions);
    partitions.map(|it| (it.replica_nodes[0].0, it.leader_id == it.replica_nodes[0])).collect()
}

#[test]
fn ten_thousand_partitions_survive_a_change_of_controller() {
    let mut cluster = start_on(Metadata::InZooKeeper, &[("shard.balancer.mode", "paused")]);
    create(&cluster, &[TOPIC.into()], 10_000);
    eventually("all the partitions", || placement(&cluster).len() == 10_000);
    let (before, old) = (placement(&cluster), cluster.controller());
    assert!(before.iter().all(|&(_, leads)| leads));

    cluster.kill(&[old]);
    let without = Vec::from_iter(before.iter().map(|&(replica, _)| (replica, replica != old)));
    eventually("the next controller to fence the last", || placement(&cluster) == without);
    cluster.start_all();
    eventually("every partition to be led again", || placement(&cluster) == before);
}

#[test]
fn batches_and_snapshots_above_a_nodes_limit_are_kept_and_the_log_is_trimmed() {
    let mut cluster = start_on(Metadata::InZooKeeper, &[]);
    let (chroot, names) =
        (cluster.chroot().clone(), Vec::from_iter((0..40).map(|n| format!("t{n}"))));
    create(&cluster, &names, 1);
    let value = |round: i32| Vec::from_iter((0..3000).map(|n| format!("{n:07}:{round}"))).join(",");
    let sleeper = cluster.controller() % 3 + 1;
    cluster.freeze(sleeper);
    for round in 1..=7 {
        let (name, value) = (LONG.into(), Some(value(round).into()));
        let config = AlterableConfig { name, value, ..Default::default() };
        let resource = |name: &String| AlterConfigsResource {
            resource_type: TOPIC_RESOURCE,
            resource_name: name.into(),
            configs: vec![config.clone()],
        };
        let resources = names.iter().map(resource).collect();
        let request = IncrementalAlterConfigsRequest { resources, validate_only: false };
        eventually("the settings to be changed", || {
            let responses = cluster.connect().call_latest(&request).responses;
            responses.iter().all(|response| response.error_code == ErrorCode::NONE)
        });
    }

    let offsets = |parent| {
        let names = chroot.children(parent);
        Vec::from_iter(names.iter().map(|name| name[..20].parse::<u64>().unwrap()))
    };
    eventually("one snapshot, in three pieces", || offsets("/shardlog/snapshots").len() == 3);
    let (snapshot, log) = (offsets("/shardlog/snapshots")[0], offsets("/shardlog/log"));
    assert!(log[0] > 1 && log.len() <= 4 * 3, "{log:?} beside {snapshot}");

    let assert_whole = |cluster: &Cluster| {
        let resource = DescribeConfigsResource {
            resource_type: TOPIC_RESOURCE,
            resource_name: "t39".into(),
            configuration_keys: Some(vec![LONG.into()]),
        };
        let request = DescribeConfigsRequest { resources: vec![resource], ..Default::default() };
        eventually("the last value", || {
            let result = cluster.connect().call_latest(&request).results.remove(0);
            result.configs[0].value.as_deref() == Some(&value(7))
        });
        assert_eq!(cluster.topics().len(), names.len());
    };
    // The one that has missed what was trimmed takes over, and then one that starts afresh.
    cluster.kill(&Vec::from_iter((1..=3).filter(|&id| id != sleeper)));
    cluster.thaw(sleeper);
    assert_whole(&cluster);
    cluster.kill(&[sleeper]);
    cluster.start_all();
    assert_whole(&cluster);
}

#[test]
fn a_damaged_or_missing_batch_keeps_a_broker_from_starting() {
    const BATCH: &str = "/shardlog/log/00000000000000000002";
    let chroot = Ensemble::shared().new_chroot();
    let mut broker = lone_broker(&chroot);
    broker.restart();
    broker.stop();
    let sound = chroot.get(BATCH).unwrap();

    chroot.set(BATCH, &sound[1..]).unwrap();
    assert_refused(&broker, &format!("{BATCH}\" in ZooKeeper is damaged: its checksum is wrong"));
    chroot.delete(BATCH).unwrap();
    assert_refused(&broker, &format!("{BATCH}\" in ZooKeeper is damaged: it is missing"));

    chroot.create(BATCH);
    chroot.set(BATCH, &sound).unwrap();
    broker.restart();
}

#[test]
fn a_running_broker_does_not_follow_a_log_that_has_been_rolled_back_and_has_grown_again() {
    const HEAD: &str = "/shardlog/head";
    let chroot = Ensemble::shared().new_chroot();
    let mut broker = lone_broker(&chroot);
    broker.restart();
    let create = |name| {
        let topics = vec![counted(name, 1, 1)];
        let request = CreateTopicsRequest { topics, timeout_ms: 60_000, validate_only: false };
        broker.connect().call_latest(&request).topics[0].error_code
    };
    let old_head = chroot.get(HEAD).unwrap();
    assert_eq!(create("lost"), ErrorCode::NONE);
    let head = chroot.get(HEAD).unwrap();
    let mut batches = chroot.children("/shardlog/log");
    batches.sort();
    let [.., other, last] = &batches[..] else { panic!("{batches:?}") };
    let [other, last] = [other, last].map(|name| format!("/shardlog/log/{name}"));
    let sound = chroot.get(&last).unwrap();

    chroot.set(HEAD, &old_head).unwrap();
    chroot.delete("/controller").unwrap();
    broker.wait_for_line("and this broker has seen");
    chroot.set(&last, &chroot.get(&other).unwrap()).unwrap();
    chroot.set(HEAD, &head).unwrap();
    broker.wait_for_line("was rolled back");
    assert_eq!(chroot.text("/controller"), None);

    chroot.set(&last, &sound).unwrap();
    eventually("its election", || chroot.text("/controller").is_some());
    assert_eq!(create("later"), ErrorCode::NONE);
}
