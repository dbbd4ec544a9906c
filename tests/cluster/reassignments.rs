//! Partitions that an operator moves between brokers.

use std::fs;

use harness::{Broker, Cluster, Metadata, eventually};
use protocol::messages::alter_partition_reassignments::{
    AlterPartitionReassignmentsRequest, ReassignablePartition, ReassignableTopic,
};
use protocol::{BrokerId, ErrorCode, PartitionIndex};

use crate::load::Load;
use crate::records::{ACKS_ALL, identical_replicas, numbers, try_write, write};
use crate::topics::{self, TOPIC};
use crate::{prepare, start_cluster_with_controller, started};

harness::on_each_store! {
    partitions_change_brokers_and_factors_under_load_and_across_controllers,
}

#[track_caller]
pub fn reassign(cluster: &Cluster, partition: i32, replicas: &[i32]) {
    let replicas = Some(replicas.iter().copied().map(BrokerId).collect());
    let partitions =
        vec![ReassignablePartition { partition_index: PartitionIndex(partition), replicas }];
    let topics = vec![ReassignableTopic { name: TOPIC.into(), partitions }];
    let request = AlterPartitionReassignmentsRequest { topics, ..Default::default() };
    let response = cluster.connect().call_latest(&request);
    assert_eq!(response.responses[0].partitions[0].error_code, ErrorCode::NONE, "{response:?}");
}

#[track_caller]
fn await_replicas(cluster: &Cluster, partition: usize, replicas: &[i32]) {
    eventually(&format!("partition {partition} to be on {replicas:?}"), || {
        let state = &cluster.partitions(TOPIC)[partition];
        state.replicas == replicas && state.isr.len() == replicas.len()
    });
}

/// The names of a broker's directories of the topic, in whatever state.
pub fn directories(broker: &Broker) -> Vec<String> {
    let entries = fs::read_dir(&broker.log_dirs()[0]).unwrap().flatten();
    let names = entries.map(|entry| entry.file_name().into_string().unwrap());
    let mut names = Vec::from_iter(names.filter(|name| name.starts_with(TOPIC)));
    names.sort();
    names
}

fn partitions_change_brokers_and_factors_under_load_and_across_controllers(store: Metadata) {
    let mut cluster = started(prepare(4, store, &[]));
    let load = Load::start(&cluster);
    // The leader, a follower, and two replicas for one.
    let targets: [&[i32]; 3] = [&[4, 2, 3], &[2, 4, 1], &[4, 3]];
    cluster.kill(&[4]);
    (0..).zip(targets).for_each(|(partition, target)| reassign(&cluster, partition, target));
    let controller = cluster.controller();
    cluster.stop(&[controller]);
    load.advance();
    cluster.start_all();
    (0..).zip(targets).for_each(|(partition, target)| await_replicas(&cluster, partition, target));
    eventually("the deletions", || directories(cluster.node(1)) == ["events-1"]);

    load.advance();
    reassign(&cluster, 2, &[1, 2, 3, 4]);
    await_replicas(&cluster, 2, &[1, 2, 3, 4]);
    load.verify(&cluster);
}

#[test]
fn no_produce_fails_while_a_follower_is_replaced() {
    let cluster = start_cluster_with_controller(&[]);
    topics::create(&cluster, &[&[1, 2]], &[("min.insync.replicas", "2")]);
    let mut count = 0;
    std::thread::scope(|scope| {
        let mover = scope.spawn(|| {
            reassign(&cluster, 0, &[1, 3]);
            await_replicas(&cluster, 0, &[1, 3]);
        });
        while !mover.is_finished() {
            assert_eq!(try_write(cluster.node(1), ACKS_ALL, count).error_code, ErrorCode::NONE);
            count += 1;
        }
    });
    assert_eq!(numbers(&identical_replicas(&cluster, 0)), Vec::from_iter(0..count));
}

#[test]
fn a_broker_that_was_down_deletes_only_what_the_metadata_says_has_moved() {
    let mut cluster = start_cluster_with_controller(&[]);
    topics::create(&cluster, &[&[1, 3], &[1, 2]], &[]);
    write(&cluster, 0..10);
    cluster.stop(&[2, 3]);
    // Broker 3 has never had this one.
    let (theirs, own) = (cluster.node(2).partition_dir(TOPIC, 1), &cluster.node(3).log_dirs()[0]);
    fs::rename(theirs, own.join("events-1")).unwrap();
    reassign(&cluster, 0, &[1]);

    cluster.start(&[3]);
    eventually("one deletion", || directories(cluster.node(3)).len() == 1);
    let left = directories(cluster.node(3)).remove(0);
    assert!(left.starts_with("events-1.") && left.ends_with("-stray"), "{left}");
}
