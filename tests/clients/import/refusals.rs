//! What an import refuses, each before it has written anything.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use harness::{Broker, Run};

use super::{Site, children, import, on_own_disk};

const FIRST_SEGMENT: &str = "00000000000000000000.log";

#[track_caller]
fn check(node: &Broker, from: &[PathBuf], words: &str) {
    let existed = Vec::from_iter(node.log_dirs().iter().map(|directory| directory.exists()));
    let finished = import(node, from).finish("");
    let output = finished.stdout + &finished.stderr;
    assert!(finished.status.code() == Some(1) && output.contains(words), "{output}");
    assert!(node.log_dirs().iter().map(|directory| directory.exists()).eq(existed));
}

pub(super) fn of_a_running_kafka(site: &Site) {
    for id in [3, 4] {
        check(&site.node(id), &site.kafka_dirs(id), "Kafka is running");
    }
}

pub(super) fn of_wrong_settings(site: &Site) {
    let (node, from) = (|| site.node(2), site.kafka_dirs(2));
    check(&node(), &from, "left behind: group \"sharers\": it is a share group");
    check(&node(), &site.kafka_dirs(3), "set node.id=3");
    check(&node(), &[from[0].clone(), site.kafka_dirs(3).remove(0)], "several nodes");
    check(&node(), &[site.home.path().into()], "no meta.properties");
    check(&site.node(1), &site.kafka_dirs(1)[..1], "has another directory");
    check(node().set("cluster.id", "other"), &from, "cluster.id is \"other\"");
    check(node().unset("authorizer.class.name").unset("super.users"), &from, "1 ACL(s)");
    let alone = format!("2@{}", site.addresses[&2][1]);
    check(node().set("controller.quorum.voters", &alone), &from, "Kafka's voters, [1, 2, 4]");
    for overlapping in [from[0].join("new/data"), site.home.path().into()] {
        check(node().set("log.dirs", overlapping.to_str().unwrap()), &from, "overlaps Kafka's");
    }
    let ensemble = harness::free_address().to_string();
    let on_zookeeper =
        Broker::new(super::BINARY, &[("broker.id", "2"), ("zookeeper.connect", &ensemble)]);
    check(&on_zookeeper, &from, "needs the embedded quorum");

    let used = node();
    fs::create_dir_all(used.log_dirs()[0].join("orders-0")).unwrap();
    check(&used, &from, "is not empty");
}

pub(super) fn of_spoilt_data(site: &Site) {
    let copy = |node: &Broker| {
        let copy = node.home().join("kafka");
        Command::new("cp").arg("-a").args(site.kafka_dirs(2)).arg(&copy).run();
        [copy]
    };
    let spoilt = |spoil: fn(&Path), words| {
        let node = site.node(2);
        let from = copy(&node);
        spoil(&from[0]);
        check(&node, &from, words);
    };
    spoilt(|it| fs::remove_file(it.join(".kafka_cleanshutdown")).unwrap(), "not stopped cleanly");
    spoilt(
        |it| edit(&it.join("packed-0").join(FIRST_SEGMENT), |bytes| bytes[70] ^= 1),
        "wrong checksum",
    );
    spoilt(
        |it| edit(&it.join("packed-0").join(FIRST_SEGMENT), |bytes| _ = bytes.pop()),
        "no whole batch",
    );
    spoilt(|it| edit(&it.join("late-0").join(FIRST_SEGMENT), Vec::clear), "ends at offset 0");
    spoilt(|it| fs::remove_dir_all(it.join("packed-0")).unwrap(), "had records here, and is gone");
    spoilt(
        |it| fs::rename(it.join("late-0"), it.join("late-0.1f-future")).unwrap(),
        "only a -future",
    );
    spoilt(
        |it| fs::write(it.join("compacted-0/0.log.swap"), "").unwrap(),
        "middle of a compaction",
    );
    let spoil_metadata = |kafka: &Path| {
        edit(&kafka.join("__cluster_metadata-0").join(FIRST_SEGMENT), |bytes| _ = bytes.pop());
    };
    spoilt(spoil_metadata, "no whole batch");

    // As if Kafka had run again after the import.
    let node = site.node(2);
    let from = copy(&node);
    import(&node, &from).arg("--leave-behind").run();
    children(&from[0].join("late-0")).iter().for_each(|file| edit(file, |_| {}));
    check(&node, &from, "holds another import");
}

pub(super) fn of_a_small_disk(site: &Site) {
    let (mount, script) = ("mount -t tmpfs -o size=64k tmpfs disk", "\"$@\"; echo $? $(ls disk)");
    if let Some(finished) = on_own_disk(site.node(2), mount, script, &site.kafka_dirs(2)) {
        assert!(finished.stdout.ends_with("more room\n1\n"), "{finished:?}");
    }
}

fn edit(file: &Path, change: impl FnOnce(&mut Vec<u8>)) {
    let mut bytes = fs::read(file).unwrap();
    change(&mut bytes);
    fs::write(file, bytes).unwrap();
}
