//! The page's document, from made-up snapshots.

use serde_json::{Value, json};

use super::listing::PAGE_ROWS;
use super::*;
use crate::Snapshot;
use crate::snapshot::{
    Broker, BrokerState, Disk, Group, GroupTopic, Node, Partition, Progress, Topic,
};

impl Source for Snapshot {
    fn snapshot(&mut self, _: Scope) -> Snapshot {
        self.clone()
    }
}

fn cluster(topics: usize, partitions: usize) -> Snapshot {
    let partition = Partition {
        leader: Some(1),
        replicas: vec![1, 2, 3],
        isr: vec![1, 2, 3],
        min_isr: 2,
        ..Partition::default()
    };
    let topic = |number| Topic {
        name: format!("topic-{number:05}"),
        partitions: vec![partition.clone(); partitions],
        ..Topic::default()
    };
    Snapshot {
        node: Node { controller_id: Some(1), ..Node::default() },
        brokers: (1..=3).map(|id| Broker { id, ..Broker::default() }).collect(),
        topics: (0..topics).map(topic).collect(),
        ..Snapshot::default()
    }
}

fn group(name: &str, lags: impl IntoIterator<Item = Option<u64>>) -> Group {
    let progress = |(lag, index)| Progress { index, committed_offset: 0, lag };
    let partitions = lags.into_iter().zip(0..).map(progress).collect();
    let topics = vec![GroupTopic { name: "topic-00000".into(), partitions }];
    Group { name: name.into(), topics, ..Group::default() }
}

fn ask(snapshot: &mut Snapshot, query: &str) -> Value {
    serde_json::from_slice(&respond("/page/report", query, snapshot).unwrap().body).unwrap()
}

fn column(rows: &Value, name: &str) -> Value {
    rows.as_array().unwrap().iter().map(|row| row[name].clone()).collect()
}

#[test]
fn the_document_stays_small_however_large_the_cluster() {
    for (topics, partitions) in [(10_000, 1), (1, 10_000)] {
        let mut snapshot = cluster(topics, partitions);
        let all = snapshot.topics.iter_mut().flat_map(|topic| &mut topic.partitions);
        all.zip(0..).for_each(|(partition, id)| partition.leader = (id % 2 == 0).then_some(id));
        snapshot.groups = (0..100).map(|n| group(&format!("{n:é<30000}"), [Some(1)])).collect();
        snapshot.groups[0] = group("wide", vec![None; 10_000]);
        let key = ask(&mut snapshot, "")["groups"]["rows"][0]["key"].take();

        let query = format!("topic=topic-00000&group={}", key.as_str().unwrap());
        let report = ask(&mut snapshot, &query);
        assert_eq!(report["totals"]["partitions"], 10_000);
        assert_eq!(report["topic"]["partitions"]["count"], partitions);
        assert_eq!(report["group"]["offsets"]["count"], 10_000);
        assert!(report.to_string().len() < 24 << 10, "{report}");
    }
}

#[test]
fn the_pages_of_a_filtered_list_hold_each_match_once() {
    let mut snapshot = cluster(200, 1);
    let mut names = Vec::new();
    for page in 1..=100usize.div_ceil(PAGE_ROWS) {
        let report = ask(&mut snapshot, &format!("topics.filter=+C%2D001&topics.page={page}"));
        names.extend_from_slice(column(&report["topics"]["rows"], "name").as_array().unwrap());
    }
    assert_eq!(names, Vec::from_iter((100..200).map(|number| format!("topic-{number:05}"))));
}

#[test]
fn a_query_that_makes_no_sense_gets_the_nearest_answer() {
    let mut snapshot = cluster(PAGE_ROWS + 1, 1);
    for (page, nearest) in [("0", 1), ("-1", 1), ("%ff%", 1), (&usize::MAX.to_string(), 2)] {
        let report = ask(&mut snapshot, &format!("topics.page={page}&topic=gone&group=gone&=&"));
        assert_eq!(report["topics"]["page"], nearest);
        assert_eq!([&report["topic"], &report["group"]], [&Value::Null; 2]);
    }
}

#[test]
fn the_worst_comes_first_in_every_list() {
    let mut snapshot = cluster(4, 3);
    snapshot.brokers[2].state = BrokerState::Fenced;
    snapshot.topics[1].partitions[0].is_under_replicated = true;
    snapshot.topics[2].partitions[1].isr = vec![1];
    snapshot.topics[3].partitions[1].isr = vec![1];
    snapshot.topics[3].partitions[2].leader = None;
    let lags = [("a", Some(0)), ("b", Some(9_999)), ("c", Some(10_000)), ("d", None)];
    snapshot.groups = lags.map(|(name, lag)| group(name, [Some(0), lag])).into();

    let report = ask(&mut snapshot, "topic=topic-00003");
    assert_eq!(
        column(&report["topics"]["rows"], "condition"),
        json!(["leaderless", "under min ISR", "under-replicated", "in sync"])
    );
    assert_eq!(column(&report["topic"]["partitions"]["rows"], "index"), json!([2, 1, 0]));
    assert_eq!(column(&report["brokers"]["rows"], "id"), json!([3, 1, 2]));
    assert_eq!(column(&report["groups"]["rows"], "name"), json!(["d", "c", "a", "b"]));
    assert_eq!(
        column(&report["problems"], "text"),
        json!([
            "1 partition has no leader, so reads and writes fail.",
            "2 partitions have too few replicas in sync to take writes with acks=all.",
            "Broker 3 is fenced: down, starting or cut off.",
            "1 partition has a replica out of sync.",
        ])
    );
    assert_eq!(report["problems"][1]["topics"], json!(["topic-00002", "topic-00003"]));
}

#[test]
fn each_fault_is_named() {
    let check = |spoil: fn(&mut Snapshot), expected: &[&str]| {
        let mut snapshot = cluster(1, 1);
        let (total_bytes, free_bytes) = (1_000, 100);
        snapshot.disks =
            vec![Disk { path: "/a".into(), total_bytes, free_bytes, ..<_>::default() }];
        spoil(&mut snapshot);
        assert_eq!(column(&ask(&mut snapshot, "")["problems"], "text"), json!(expected));
    };
    check(|_| {}, &[]);
    check(|it| it.disks[0] = Disk::default(), &[]);
    check(|it| it.disks[0].free_bytes = 99, &["The disk of /a has 9% free."]);
    check(|it| it.disks[0].is_full = true, &["The disk of /a is full."]);
    check(|it| it.disks[0].failure = Some("EIO".into()), &["The directory /a is offline: EIO"]);
    check(|it| it.node.unhealthy = Some("why".into()), &["This node is stuck: why."]);
    check(|it| it.node.unready = Some("why".into()), &["This node is not ready: why."]);
    check(
        |it| it.node.controller_id = None,
        &["No controller answers, so no leader can be elected, and this page may be out of date."],
    );
    check(
        |it| it.silent_brokers = vec![2, 3],
        &[
            "Brokers 2 and 3 are not answering this one, so groups or their lag may be missing below.",
        ],
    );
    check(
        |it| it.topics[0].partitions[0].offline = vec![2],
        &["1 partition has a replica that is damaged or on a failed disk."],
    );
}

#[test]
fn only_the_built_in_files_are_served_and_all_under_the_policy() {
    let mut snapshot = Snapshot::default();
    for path in ["/", "/page/main.js", "/page/report"] {
        let response = respond(path, "", &mut snapshot).unwrap();
        assert!(response.headers.contains(&("Content-Security-Policy", POLICY)), "{path}");
    }
    for path in ["/page/", "/page/../page.rs", "/main.js", "/page/main.js/"] {
        assert!(respond(path, "", &mut snapshot).is_none(), "{path}");
    }
}
