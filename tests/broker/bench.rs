//! `shardlog bench` against a real broker: every kind of workload, its reports, and its failures.

use std::fs;
use std::process::Command;

use harness::{Broker, Process, Run, Signal, eventually_some};
use protocol::messages::metadata::MetadataRequest;

use crate::launch::{BINARY, assert_refused, start};
use crate::requests::{Requests, delete_records};

const PRODUCE_P99: &str = "produce p99, ms";
const END_TO_END_P99: &str = "end-to-end p99, ms";

/// One round with no warm-up. `flags` are separated by spaces.
fn bench(broker: &Broker, flags: &str) -> Command {
    let mut command = Command::new(BINARY);
    command.current_dir(broker.home()).args(["bench", "--rounds=1", "--warm-up-seconds=0"]);
    command.arg(format!("--bootstrap-server={}", broker.address())).args(flags.split(' '));
    command
}

/// The table of each workload. That the run succeeds means that all its checks held.
#[track_caller]
fn tables(broker: &Broker, flags: &str) -> Vec<String> {
    let output = bench(broker, &format!("--no-ceilings --seconds=0.2 {flags}")).run();
    assert_eq!(own_topics(broker), [""; 0]);
    output.split("\n\n").map(String::from).collect()
}

fn figure(table: &str, title: &str) -> Option<f64> {
    let mut rows = table.lines().map(|line| Vec::from_iter(line.split('|').map(str::trim)));
    rows.find(|cells| cells.get(1) == Some(&title))?[2].replace(',', "").parse().ok()
}

#[track_caller]
fn assert_measured(table: &str, titles: &[&str]) {
    for title in titles {
        assert!(figure(table, title) > Some(0.0), "no {title:?} in\n{table}");
    }
}

fn own_topics(broker: &Broker) -> Vec<String> {
    let request = MetadataRequest { topics: None, ..Default::default() };
    let topics = broker.connect().call_latest(&request).topics.into_iter();
    topics.filter(|topic| !topic.is_internal).map(|topic| topic.name.unwrap().into()).collect()
}

/// Starts a run that will not end by itself, and returns once its round has begun.
fn start_endless(broker: &Broker) -> (Process, String) {
    let flags = "--no-ceilings --seconds=9999 --partitions=1 --rate=50 --fetch-partition-bytes=1";
    let process = Process::spawn(&mut bench(broker, flags));
    let topic = eventually_some("the bench produces", || {
        let topic = own_topics(broker).pop()?;
        // The first record comes before the round.
        let found = broker.connect().try_fetch((&topic, 0), 1);
        found.is_ok_and(|batches| !batches.is_empty()).then_some(topic)
    });
    (process, topic)
}

#[test]
fn the_named_workloads_that_produce_run_and_check_out() {
    let flags = "small keyed bulk fanout durable latency --partitions=4 --producers=2";
    let tables = tables(&start(&[]), flags);
    tables.iter().for_each(|table| assert_measured(table, &["records per second", PRODUCE_P99]));
    let tailed = Vec::from_iter(tables.iter().map(|table| figure(table, END_TO_END_P99).is_some()));
    assert_eq!(tailed, [false, true, true, true, false, true]);
}

#[test]
fn a_file_describes_other_workloads() {
    let broker = start(&[]);
    let file = "[unanswered]\nacks = 0\nrate = 500\n\
                [recoded]\nvalues = text\ncompression = zstd\nbatch-records = 10\nacks = 1\n\
                consumers = 0\ntopic-config = compression.type=lz4\n\
                [behind]\nlike = latency\nbacklog = 300\n";
    fs::write(broker.home().join("own.ini"), file).unwrap();
    let tables = tables(&broker, "--file=own.ini --partitions=3 --threads=2");
    assert_measured(&tables[0], &["records per second"]);
    assert_eq!(figure(&tables[0], PRODUCE_P99), None);
    assert_measured(&tables[1], &["records per second", PRODUCE_P99]);
    assert_measured(&tables[2], &["backlog, MB of values per second", END_TO_END_P99]);
}

#[test]
fn commits_groups_and_transactions_run_and_check_out() {
    let broker = start(&[
        ("offsets.topic.num.partitions", "2"),
        ("transaction.state.log.num.partitions", "2"),
        ("group.initial.rebalance.delay.ms", "0"),
        ("group.consumer.min.heartbeat.interval.ms", "50"),
        ("group.consumer.heartbeat.interval.ms", "50"),
        ("group.consumer.assignment.interval.ms", "0"),
    ]);
    let commits = tables(&broker, "commits --groups=3 --partitions-per-request=2 --threads=2");
    assert_measured(&commits[0], &["commits per second", "offset commit p99, ms"]);

    let settle = tables(&broker, "settle --members=5 --partitions=13 --heartbeat-ms=50");
    for protocol in ["classic", "KIP-848"] {
        let times =
            ["to form", "after a join", "after a leave"].map(|s| format!("{protocol}: {s}, ms"));
        assert_measured(&settle[0], &times.each_ref().map(String::as_str));
    }
    assert!(settle[0].contains("group.consumer.heartbeat.interval.ms=50"), "{}", settle[0]);

    for version in [1, 2] {
        let flags = format!("transactions --producers=3 --transaction-version={version}");
        let table = &tables(&broker, &flags)[0];
        assert_measured(table, &["transactions per second", "commit p99, ms"]);
        assert!(table.contains(&format!("Transactions of version {version}.")), "{table}");
    }
}

#[test]
fn a_compaction_is_seen_from_outside() {
    let broker = start(&[("log.cleaner.backoff.ms", "100")]);
    let tables = tables(&broker, "compaction --stale-records=40000 --partitions=2 --rate=800");
    assert_measured(&tables[0], &["compaction freed, MB", "produce while compacting p99, ms"]);
}

#[test]
fn runs_are_shown_side_by_side_with_the_hosts_ceilings() {
    let broker = start(&[]);
    let host = format!("--broker-pid={} --data-dir=data --ceilings=host.json", broker.pid());
    for (label, file) in [("<i>one", "1.json"), ("two", "2.json")] {
        let flags = format!("--seconds=0.3 --partitions=2 --json --label={label} {host}");
        fs::write(broker.home().join(file), bench(&broker, &flags).run()).unwrap();
    }
    let tables = bench(&broker, "--html=report.html --combine 1.json 2.json").run();
    for words in ["<i>one", "two", "ratio", "brokers, cores", "% of the disk's", "bottleneck"] {
        assert!(tables.contains(words), "no {words:?} in {tables}");
    }
    let page = fs::read_to_string(broker.home().join("report.html")).unwrap();
    assert!(page.contains("&lt;i&gt;one") && !page.contains("<i>") && page.contains("<polyline"));
}

#[test]
fn records_that_vanish_before_a_consumer_gets_them_fail_the_run() {
    let broker = start(&[]);
    let (mut process, topic) = start_endless(&broker);
    process.signal(Signal::STOP);
    // A fetch that is already waiting can take the first.
    let [_, last] = ["a", "b"].map(|value| broker.connect().append((&topic, 0), value));
    broker.connect().call_latest(&delete_records((&topic, 0), last + 1));
    process.signal(Signal::CONT);
    assert_eq!(process.wait().code(), Some(1));
    assert!(process.stderr().contains("partition 0"), "{}", process.stderr());
    assert_eq!((process.stdout(), own_topics(&broker)), (String::new(), Vec::new()));
}

#[test]
fn an_interrupted_run_deletes_its_topic() {
    let broker = start(&[]);
    let (mut process, _) = start_endless(&broker);
    process.signal(Signal::INT);
    assert_eq!(process.wait().code(), Some(1));
    assert_eq!(process.stderr(), "error: workload custom: interrupted\n");
    assert_eq!(own_topics(&broker), [""; 0]);
}

#[test]
fn what_cannot_be_run_is_refused_with_the_cause() {
    let broker = start(&[]);
    for (flags, words) in [
        ("huge", &["workload huge", "small, keyed"][..]),
        ("commits --rate=5", &["workload commits", "--rate does not apply"]),
        ("commits --sweep-p99-ms=5", &["a sweep needs"]),
        ("--file=missing", &["\"missing\"", "No such file"]),
        ("small --data-dir=missing", &["\"missing\"", "No such file"]),
        ("replicated", &["workload replicated", "INVALID_REPLICATION_FACTOR"]),
        ("--record-bytes=2000000", &["MESSAGE_TOO_LARGE"]),
    ] {
        assert_refused(bench(&broker, flags).arg("--no-ceilings"), words);
    }
}
