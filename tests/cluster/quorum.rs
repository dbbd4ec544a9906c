//! The embedded metadata quorum.

use harness::{Cluster, Metadata, Run, eventually};
use protocol::ErrorCode;
use protocol::messages::describe_quorum::ReplicaState;
use protocol::messages::metadata::MetadataRequest;

use crate::load::Load;
use crate::topics::{TOPIC, assert_changes_time_out, counted, try_create};
use crate::{prepare, start_cluster, started};

fn ids(members: &[ReplicaState]) -> Vec<i32> {
    let mut ids: Vec<_> = members.iter().map(|member| member.replica_id.0).collect();
    ids.sort();
    ids
}

fn directory_of_voter(cluster: &Cluster, id: i32) -> Option<protocol::Uuid> {
    let voters = cluster.quorum().current_voters;
    let voter = voters.iter().find(|voter| voter.replica_id.0 == id && voters.len() == 3);
    voter.map(|voter| voter.replica_directory_id)
}

#[test]
fn every_voter_in_turn_may_lose_its_disk() {
    let mut cluster = start_cluster(&[]);
    let load = Load::start(&cluster);
    for id in 1..=3 {
        let old = directory_of_voter(&cluster, id);
        cluster.kill(&[id]);
        cluster.wipe(id);
        cluster.start(&[id]);
        eventually("the new disk's promotion to voter", || {
            directory_of_voter(&cluster, id).is_some_and(|new| Some(new) != old)
        });
        cluster.wait_until_in_sync(TOPIC);
        load.advance();
    }
    load.verify(&cluster);
}

#[test]
fn dedicated_controllers_are_hidden_from_clients_and_fail_over() {
    let mut cluster = started(prepare(3, Metadata::OnControllers(3), &[]));
    let quorum = cluster.quorum();
    assert_eq!(ids(&quorum.current_voters), [101, 102, 103]);
    eventually("the brokers to observe", || ids(&cluster.quorum().observers) == [1, 2, 3]);
    let brokers = cluster.connect().call_latest(&MetadataRequest::default()).brokers;
    assert_eq!(Vec::from_iter(brokers.iter().map(|broker| broker.node_id.0)), [1, 2, 3]);

    let load = Load::start(&cluster);
    cluster.kill(&[cluster.controller(), 1]);
    load.advance();
    cluster.start_all();
    cluster.wait_until_in_sync(TOPIC);
    cluster.stop(&[cluster.controller()]);
    cluster.kill(&[2]);
    load.advance();
    cluster.start_all();
    load.verify(&cluster);
}

#[test]
fn leaders_serve_while_the_quorum_is_down() {
    let mut cluster = started(prepare(3, Metadata::OnControllers(3), &[]));
    let load = Load::start(&cluster);
    cluster.kill(&[101, 102, 103]);
    load.advance();

    assert_changes_time_out(&cluster);
    load.advance();

    cluster.start_all();
    assert_eq!(try_create(&mut cluster.connect(), counted("after", 1, 3)), ErrorCode::NONE);
    load.verify(&cluster);
}

#[test]
fn a_voter_of_another_cluster_is_refused() {
    let (mut ours, mut theirs) = (start_cluster(&[]), start_cluster(&[]));
    let load = Load::start(&ours);
    theirs.stop(&[3]);
    ours.stop(&[3]);

    let mut command = ours.node(3).command();
    let foreign = format!("log.dirs={}", theirs.node(3).log_dirs()[0].display());
    let finished = command.args(["--override", &foreign]).finish("");
    assert!(!finished.status.success(), "{finished:?}");
    assert!(finished.stderr.contains("belongs to cluster"), "{finished:?}");

    ours.start_all();
    load.verify(&ours);
}
