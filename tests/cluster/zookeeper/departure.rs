//! `shardlog leave-zookeeper`.

use std::fs;
use std::path::Path;
use std::process::Command;

use harness::{Broker, Finished, Metadata, Run};
use protocol::messages::describe_configs::{DescribeConfigsRequest, DescribeConfigsResource};
use protocol::messages::init_producer_id::InitProducerIdRequest;
use protocol::messages::metadata::MetadataRequest;
use protocol::{ErrorCode, Str};

use crate::load::Load;
use crate::topics::{self, TOPIC, TOPIC_RESOURCE, counted, try_create};
use crate::{BINARY, start_on};

fn leave(voter: &Broker, old_file: &Path) -> Finished {
    // Writes the new file.
    voter.command();
    let mut command = Command::new(BINARY);
    command.args(["leave-zookeeper", "server.properties", "--from"]).arg(old_file);
    command.current_dir(voter.home()).finish("")
}

#[track_caller]
fn assert_says(finished: Finished, is_success: bool, text: &str) {
    let output = if is_success { &finished.stdout } else { &finished.stderr };
    assert!(finished.status.success() == is_success && output.contains(text), "{finished:?}");
}

/// The ids of the cluster and the topic, and the topic's settings.
fn facts(broker: &Broker) -> (Option<Str>, String) {
    let mut client = broker.connect();
    let all = client.call_latest(&MetadataRequest { topics: None, ..Default::default() });
    let resource = DescribeConfigsResource {
        resource_type: TOPIC_RESOURCE,
        resource_name: TOPIC.into(),
        configuration_keys: None,
    };
    let request = DescribeConfigsRequest { resources: vec![resource], ..Default::default() };
    let settings = client.call_latest(&request).results.remove(0).configs;
    (all.cluster_id, format!("{:?} {settings:?}", all.topics[0].topic_id))
}

#[test]
fn a_stopped_cluster_moves_to_the_embedded_quorum_with_all_that_it_has() {
    let mut cluster = start_on(Metadata::InZooKeeper, &[]);
    let load = Load::start(&cluster);
    topics::set(&mut cluster.connect(), TOPIC, "retention.ms", "123456789");
    let producer_id = |broker: &Broker| {
        let request = InitProducerIdRequest { transactional_id: None, ..Default::default() };
        broker.connect().call_latest(&request).producer_id
    };
    let (before, last_producer) = (facts(cluster.node(1)), producer_id(cluster.node(3)));
    let old_file = cluster.node(1).home().join("old.properties");
    fs::copy(old_file.with_file_name("server.properties"), &old_file).unwrap();

    cluster.stop(&[1, 2]);
    cluster.switch_to_voters();
    assert_says(leave(cluster.node(1), &old_file), false, "the cluster is running");
    cluster.stop(&[3]);
    for id in 1..=3 {
        assert_says(leave(cluster.node(id), &old_file), true, "now has the metadata");
    }
    assert_says(leave(cluster.node(2), &old_file), true, "already");
    let mut as_before = Command::new(BINARY);
    as_before.arg("start").arg(&old_file).current_dir(cluster.node(1).home());
    assert_says(as_before.finish(""), false, "has left ZooKeeper");

    cluster.start_all();
    assert_eq!(cluster.quorum().current_voters.len(), 3);
    assert_eq!(facts(cluster.node(2)), before);
    assert!(producer_id(cluster.node(1)) > last_producer);
    assert_eq!(try_create(&mut cluster.connect(), counted("later", 1, 3)), ErrorCode::NONE);
    load.advance();

    // A second copy would be a voter that has forgotten its votes.
    cluster.stop(&[3]);
    assert_says(leave(cluster.node(3), &old_file), true, "already");
    fs::remove_dir_all(cluster.node(3).log_dirs()[0].join("shardlog.metadata")).unwrap();
    assert_says(leave(cluster.node(3), &old_file), false, "has had its copy");
    cluster.start_all();
    load.verify(&cluster);
}

#[test]
fn a_lone_broker_moves_too() {
    let mut broker = super::lone_broker(&harness::Ensemble::shared().new_chroot());
    broker.restart();
    assert_eq!(try_create(&mut broker.connect(), counted(TOPIC, 2, 1)), ErrorCode::NONE);
    let (before, old_file) = (facts(&broker), broker.home().join("old.properties"));
    broker.stop();
    fs::copy(old_file.with_file_name("server.properties"), &old_file).unwrap();

    assert_says(leave(broker.unset("zookeeper.connect"), &old_file), true, "now has the metadata");
    broker.restart();
    assert_eq!(facts(&broker), before);
}
