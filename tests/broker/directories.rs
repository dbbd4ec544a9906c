//! `log.dirs`: those that the broker refuses, and several at once.

use std::collections::BTreeMap;
use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use harness::Broker;
use protocol::records::crc32c;

use crate::launch::{as_ordinary_user, assert_refused, prepare, start};
use crate::requests::{Requests, batch};

#[test]
fn a_directory_in_use_is_refused() {
    let first = start(&[]);
    let path = first.log_dirs()[0].display().to_string();
    assert_refused(&mut prepare(&[("log.dirs", &path)]).command(), &[&path, "locked"]);
    first.connect().assert_served();
}

#[test]
fn an_unwritable_directory_is_refused() {
    for log_dir in ["fixed", "fixed/data"] {
        let broker = prepare(&[("log.dirs", log_dir)]);
        let fixed = broker.home().join("fixed");
        fs::create_dir(&fixed).unwrap();
        fs::set_permissions(&fixed, Permissions::from_mode(0o555)).unwrap();
        assert_refused(&mut as_ordinary_user(&broker, &[]), &[log_dir, "Permission denied"]);
    }
}

#[test]
fn a_file_in_place_of_the_directory_is_refused() {
    let broker = prepare(&[]);
    fs::write(&broker.log_dirs()[0], "notes").unwrap();
    assert_refused(&mut broker.command(), &["\"data\"", "not a directory"]);
}

#[test]
fn kafkas_directory_is_refused_untouched() {
    let broker = prepare(&[]);
    let data = &broker.log_dirs()[0];
    fs::create_dir_all(data.join("t-0")).unwrap();
    fs::write(data.join("meta.properties"), "version=1\nnode.id=1\n").unwrap();
    fs::write(data.join("t-0/00000000000000000000.log"), batch("a")).unwrap();
    assert_refused_untouched(&broker, &["\"data\"", "Kafka"]);
}

#[test]
fn another_nodes_or_clusters_directory_is_refused_untouched() {
    let mut broker = stopped_with_a_record();
    assert_refused_untouched(broker.set("node.id", "2"), &["\"data\"", "node 1", "node 2"]);
    broker.set("node.id", "1").set("cluster.id", "c2hhcmRsb2ctdGVzdHMtMQ");
    assert_refused_untouched(&broker, &["\"data\"", "c2hhcmRsb2ctdGVzdHMtMQ"]);
}

#[test]
fn a_directory_of_a_later_format_is_refused_untouched() {
    let broker = stopped_with_a_record();
    let path = broker.log_dirs()[0].join("shardlog.identity");
    let mut bytes = fs::read(&path).unwrap();
    bytes.truncate(bytes.len() - 4);
    bytes[4..6].copy_from_slice(&99_i16.to_be_bytes());
    bytes.extend(crc32c(&bytes).to_be_bytes());
    fs::write(&path, bytes).unwrap();
    assert_refused_untouched(&broker, &["shardlog.identity", "format version 99"]);
}

#[test]
fn the_metadata_may_have_a_directory_of_its_own() {
    let broker = start(&[("metadata.log.dir", "meta")]);
    broker.connect().assert_served();
    assert!(broker.home().join("meta/shardlog.metadata").is_dir());
}

#[test]
fn partitions_spread_over_the_directories_whose_order_may_change() {
    let mut broker = with_six_partitions("a,b,c");
    for directory in broker.log_dirs() {
        let held = (0..6).filter(|index| directory.join(format!("t-{index}")).is_dir());
        assert_eq!(held.count(), 2);
    }
    broker.kill();
    broker.set("log.dirs", "new,c,a,b").restart();
    assert_all_six_whole(&broker);
}

#[test]
fn the_partitions_of_a_missing_directory_are_offline_and_not_empty() {
    let mut broker = with_six_partitions("a,b");
    let (disk, elsewhere) = (broker.home().join("b"), broker.home().join("unmounted"));
    let is_away: Vec<_> = (0..6).map(|index| disk.join(format!("t-{index}")).is_dir()).collect();
    broker.stop();
    fs::rename(&disk, &elsewhere).unwrap();

    // First it is an empty mount point, and then it is not even listed.
    for log_dirs in ["a,b", "a"] {
        broker.set("log.dirs", log_dirs).restart();
        broker.wait_for_line("3 partitions are offline");
        let mut client = broker.connect();
        for (index, &is_away) in (0..).zip(&is_away) {
            assert_eq!(client.try_fetch(("t", index), 0).is_err(), is_away);
            assert!(!is_away || client.try_append(("t", index), batch("lost")).is_err());
        }
        broker.kill();
    }

    fs::remove_dir_all(&disk).unwrap();
    fs::rename(&elsewhere, &disk).unwrap();
    broker.set("log.dirs", "a,b").restart();
    assert_all_six_whole(&broker);
}

#[test]
fn a_start_without_the_directory_that_has_the_metadata_is_refused() {
    let mut broker = with_six_partitions("a,b");
    broker.stop();
    assert_refused_untouched(broker.set("log.dirs", "b"), &["shardlog.metadata"]);
}

fn stopped_with_a_record() -> Broker {
    let mut broker = start(&[]);
    broker.connect().create_topic("t", 1, &[]);
    broker.connect().append(("t", 0), "a");
    broker.stop();
    broker
}

fn with_six_partitions(log_dirs: &str) -> Broker {
    let broker = start(&[("log.dirs", log_dirs)]);
    broker.connect().create_topic("t", 6, &[]);
    (0..6).for_each(|index| _ = broker.connect().append(("t", index), index.to_string()));
    broker
}

#[track_caller]
fn assert_all_six_whole(broker: &Broker) {
    for index in 0..6 {
        assert_eq!(broker.connect().values(("t", index)), [index.to_string()]);
    }
}

#[track_caller]
fn assert_refused_untouched(broker: &Broker, words: &[&str]) {
    let before = contents(&broker.log_dirs()[0]);
    assert_refused(&mut broker.command(), words);
    assert_eq!(contents(&broker.log_dirs()[0]), before);
}

/// Everything under a directory. A directory itself has no bytes.
pub fn contents(directory: &Path) -> BTreeMap<PathBuf, Option<Vec<u8>>> {
    let mut found = BTreeMap::new();
    for entry in fs::read_dir(directory).unwrap() {
        let path = entry.unwrap().path();
        if path.is_dir() {
            found.extend(contents(&path));
        }
        found.insert(path.clone(), fs::read(path).ok());
    }
    found
}
