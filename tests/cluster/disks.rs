//! Brokers whose disks fail, change what they hold, or return with less than they had.

use std::fs;
use std::os::unix::fs::FileExt;

use harness::{Cluster, Settings};
use protocol::ErrorCode;
use rustix::process::{Pid, Resource, Rlimit, prlimit};

use crate::load::Load;
use crate::records::{
    ACKS_ALL, assert_serves, cut, fetch, fetch_request, identical_replicas, numbers, try_write,
    write,
};
use crate::topics::{self, Election, TOPIC};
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
        // A kill leaves a journal in each, and the old one must not reach the fresh copies.
        cluster.kill(&[2]);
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

#[test]
fn a_failed_directory_loses_its_leaderships_and_its_replacement_refills() {
    let mut cluster = start_cluster_with_controller(&[("shard.journal.bytes", "0")]);
    topics::create(&cluster, &[&[1, 2]], &[]);
    write(&cluster, 0..10);
    cluster.stop(&[1]);
    cluster.node_mut(1).set("log.dirs", "data,second");
    cluster.start(&[1]);
    cluster.wait_until_in_sync(TOPIC);
    cluster.stop(&[2]);
    cluster.start(&[2]);
    assert_eq!(cluster.wait_until_in_sync(TOPIC)[0].leader, Some(1));

    // The segment is longer than this already.
    let limit = Rlimit { current: Some(1000), maximum: Some(1000) };
    prlimit(Pid::from_raw(cluster.node(1).pid() as i32), Resource::Fsize, limit).unwrap();
    assert!(try_write(cluster.node(1), ACKS_ALL, 10).error_code.is_error());
    cluster.wait_for(TOPIC, "a new leader", |state| state.leader == Some(2) && state.isr == [2]);
    write(&cluster, 10..20);

    cluster.stop(&[1]);
    fs::remove_dir_all(&cluster.node(1).log_dirs()[0]).unwrap();
    cluster.start(&[1]);
    assert_eq!(numbers(&identical_replicas(&cluster, 0)), Vec::from_iter(0..20));
}

/// Changes a byte of the fifth of the leader's ten batches, and has `reveal` bring that to light.
fn is_repaired_live(settings: Settings<'_>, position: usize, reveal: fn(&mut Cluster)) {
    let mut cluster =
        start_cluster_with_controller(&[&[("shard.journal.bytes", "0")], settings].concat());
    topics::create(&cluster, &[&[2, 1, 3]], &[]);
    cluster.stop(&[3]);
    write(&cluster, 0..10);
    // The first leader would serve them from memory.
    cluster.stop(&[2]);
    cluster.start(&[2]);
    cluster.wait_for(TOPIC, "a new leader", |state| state.leader == Some(1) && state.isr == [1, 2]);
    let segment = cluster.node(1).segment_files(TOPIC, 0, "log").remove(0);
    let bytes = fs::read(&segment).unwrap();
    let position = bytes.len() / 10 * 4 + position;
    let file = fs::OpenOptions::new().write(true).open(&segment).unwrap();
    file.write_all_at(&[!bytes[position]], position as u64).unwrap();

    reveal(&mut cluster);
    let line = cluster.node(1).wait_for_line("moved the damaged");
    assert!(line.contains("-stray"), "{line}");
    cluster.start_all();
    assert_eq!(cluster.wait_until_in_sync(TOPIC)[0].leader, Some(2));
    write(&cluster, 10..20);
    assert_eq!(numbers(&identical_replicas(&cluster, 0)), Vec::from_iter(0..20));
}

#[test]
fn damage_that_a_read_meets_is_repaired_from_a_peer() {
    const MAGIC_AT: usize = 16;
    is_repaired_live(&[], MAGIC_AT, |cluster| {
        let error = fetch(cluster.node(1), &fetch_request(0, 4)).error_code;
        assert_eq!(error, ErrorCode::KAFKA_STORAGE_ERROR);
    });
}

#[test]
fn damage_that_the_scrubber_meets_is_repaired_from_a_peer() {
    is_repaired_live(&[("shard.scrub.interval.ms", "50")], 100, |_| {});
}

#[test]
fn damage_that_holds_a_follower_up_is_repaired_from_another() {
    is_repaired_live(&[], 100, |cluster| cluster.start(&[3]));
}

/// Swaps a broker's disk with what lies under its mount point.
fn toggle_mount(cluster: &Cluster, id: i32) {
    let path = cluster.node(id).log_dirs().remove(0);
    let [hidden, passing] = ["hidden", "passing"].map(|it| path.with_extension(it));
    fs::create_dir_all(&hidden).unwrap();
    for (from, to) in [(&path, &passing), (&hidden, &path), (&passing, &hidden)] {
        fs::rename(from, to).unwrap();
    }
}

#[test]
fn brokers_that_all_start_with_their_disks_unmounted_lose_nothing() {
    let mut cluster = start_cluster_with_controller(&[]);
    topics::create(&cluster, &[&[1, 2]], &[("min.insync.replicas", "2")]);
    write(&cluster, 0..10);
    // The second time, the last to start finds the empty log that it made the first time.
    for order in [[1, 2], [2, 1]] {
        cluster.kill(&order);
        cluster.wait_for(TOPIC, "two eligible replicas", |state| state.eligible.len() == 2);
        for id in order {
            toggle_mount(&cluster, id);
            cluster.start(&[id]);
        }
        cluster.stop(&order[1..]);
        cluster.start(&order[1..]);
        cluster.node(order[1]).wait_for_line("1 partitions are offline");
        assert_eq!(cluster.partitions(TOPIC)[0].leader, None);

        for id in order {
            cluster.stop(&[id]);
            toggle_mount(&cluster, id);
            cluster.start(&[id]);
        }
        assert_eq!(numbers(&identical_replicas(&cluster, 0)), Vec::from_iter(0..10));
    }
}

#[test]
fn an_unclean_election_gives_up_the_last_whole_replicas_disk() {
    let mut cluster = start_cluster_with_controller(&[]);
    topics::create(&cluster, &[&[1, 2]], &[("min.insync.replicas", "1")]);
    write(&cluster, 0..5);
    cluster.stop(&[2]);
    write(&cluster, 5..10);
    cluster.stop(&[1]);
    cluster.wipe(1);
    cluster.start(&[1, 2]);
    assert_eq!(cluster.partitions(TOPIC)[0].leader, None);

    assert_eq!(topics::elect(&cluster, Election::Unclean, 0), ErrorCode::NONE);
    assert_eq!(numbers(&identical_replicas(&cluster, 0)), Vec::from_iter(0..5));
}
