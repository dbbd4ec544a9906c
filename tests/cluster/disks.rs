//! Brokers that return with less than they had.

use std::fs;

use harness::Cluster;

use crate::load::Load;
use crate::records::{assert_serves, cut, identical_replicas, numbers, write};
use crate::topics::{self, TOPIC};
use crate::{start_cluster, start_cluster_with_controller};

/// Damages broker 2 while it is down, and then makes it lead from what it has copied back.
fn recovers_from(end: fn(&mut Cluster, &[i32]), damage: impl Fn(&Cluster)) {
    let mut cluster = start_cluster(&[]);
    let load = Load::start(&cluster);
    end(&mut cluster, &[2]);
    damage(&cluster);
    cluster.start(&[2]);
    cluster.wait_until_in_sync(TOPIC);
    cluster.kill(&[1]);
    load.advance();
    cluster.start(&[1]);
    load.verify(&cluster);
}

fn delete_partition(cluster: &Cluster) {
    fs::remove_dir_all(cluster.node(2).partition_dir(TOPIC, 0)).unwrap();
}

#[test]
fn a_deleted_partition_directory_is_copied_back() {
    recovers_from(Cluster::kill, delete_partition);
}

#[test]
fn a_shortened_segment_is_copied_back() {
    recovers_from(Cluster::stop, |cluster| (0..3).for_each(|index| cut(cluster.node(2), index, 2)));
}

/// Broker 2 is eligible and the first to return, so only its own report keeps it from leading.
fn does_not_lead_after(damage: impl Fn(&Cluster)) {
    let mut cluster = start_cluster_with_controller(&[]);
    topics::create(&cluster, &[&[1, 2]], &[("min.insync.replicas", "2")]);
    write(&cluster, 0..10);
    cluster.stop(&[2]);
    cluster.stop(&[1]);
    cluster.wait_for(TOPIC, "two eligible replicas", |state| state.eligible == [1, 2]);

    damage(&cluster);
    cluster.start(&[2]);
    let state = cluster.partitions(TOPIC).remove(0);
    assert_eq!((state.leader, state.eligible), (None, vec![1]));

    cluster.start(&[1]);
    assert_eq!(numbers(&identical_replicas(&cluster, 0)), Vec::from_iter(0..10));
    assert_serves(cluster.node(1), 0..10);
}

#[test]
fn a_replica_without_its_directory_does_not_lead() {
    does_not_lead_after(delete_partition);
}

#[test]
fn a_replica_with_a_shortened_segment_does_not_lead() {
    does_not_lead_after(|cluster| cut(cluster.node(2), 0, 4));
}

#[test]
fn a_replica_on_a_wiped_disk_does_not_lead() {
    does_not_lead_after(|cluster| cluster.wipe(2));
}

#[test]
fn a_directory_that_returns_gives_way_to_the_fresh_copies() {
    let mut cluster = start_cluster_with_controller(&[]);
    topics::create(&cluster, &[&[1, 2]], &[]);
    write(&cluster, 0..10);
    let (old, new) = (cluster.node(2).log_dirs().remove(0), cluster.node(2).home().join("new"));
    let mut restart_with = |log_dirs: String, numbers| {
        cluster.stop(&[2]);
        cluster.node_mut(2).set("log.dirs", &log_dirs);
        cluster.start(&[2]);
        cluster.wait_until_in_sync(TOPIC);
        write(&cluster, numbers);
    };
    restart_with(new.display().to_string(), 10..20);
    restart_with(format!("{},{}", old.display(), new.display()), 20..30);

    cluster.node(2).wait_for_line("older than its copy in another directory");
    assert!(cluster.node(2).partition_dir(TOPIC, 0).starts_with(&new));
    assert_eq!(numbers(&identical_replicas(&cluster, 0)), Vec::from_iter(0..30));
}
