//! shardlog's own commands beside stock clients, and against Kafka.

use std::collections::BTreeSet;
use std::fmt::Display;
use std::fs;
use std::process::Command;

use harness::{Broker, Kafka, Process, Run, Signal, eventually};
use serde_json::Value;

use crate::driver::Driver;
use crate::record::Record;
use crate::tools::tool;
use crate::transactor::Transactor;
use crate::{BINARY, QUICK, create_topic, start_broker};

fn command(address: impl Display, line: &str) -> Command {
    let mut command = Command::new(BINARY);
    command.args(line.split(' ')).arg(format!("--bootstrap-server={address}"));
    command
}

#[test]
fn keys_go_where_the_java_producer_puts_them() {
    let broker = start_broker(&[]);
    let run = |line: &str, input: &str| command(broker.address(), line).run_with_input(input);
    // Every length of a last word, with bytes that Java takes for negative.
    let input = String::from_iter((0..200).map(|n| format!("{}{n}:\n", "é€".repeat(n % 5))));
    let input = input + ":an empty key\n";
    run("topic create java --partitions 13", "");
    run("topic create ours --partitions 13", "");
    let keyed = "--reader-property parse.key=true --reader-property key.separator=:";
    tool(&broker, &format!("console-producer --topic java {keyed}")).run_with_input(&input);
    run("produce ours --key-separator :", &input);

    let [theirs, ours] = ["java", "ours"].map(|topic| {
        let records = Driver::FranzGo.consume(&broker, &[topic]).into_iter();
        BTreeSet::from_iter(records.map(|record| (record.key, record.partition, record.offset)))
    });
    assert_eq!((ours.len(), &ours), (201, &theirs));
}

#[test]
fn a_group_of_either_protocol_is_shared_with_java() {
    let broker = start_broker(&[]);
    let journal = broker.home().join("journal");
    let mut members = Driver::Java.command(broker.address(), "members");
    let mut java = Process::spawn_listening(members.arg(&journal));
    // Whoever joins a classic group first is its leader.
    for (group, protocol, is_java_first) in
        [("led", "eager", true), ("leading", "eager", false), ("modern", "consumer", true)]
    {
        create_topic(&broker, group, &[]);
        let mut join =
            || java.send(&format!("join {group} {group} {group} {protocol} 45000 dynamic\n"));
        let quick = "--command-property heartbeat.interval.ms=100";
        let line = format!("consume {group} --group {group} --from-beginning {quick}");
        let consume = || Process::spawn(&mut command(broker.address(), &line));
        let mut ours = if is_java_first {
            join();
            await_shares(&broker, group, &[4]);
            consume()
        } else {
            let ours = consume();
            await_shares(&broker, group, &[4]);
            join();
            ours
        };
        let described = await_shares(&broker, group, &[2, 2]);
        assert_eq!(described["group"]["protocol"], protocol.replace("eager", "classic"));

        command(broker.address(), &format!("produce {group}")).run_with_input(&"x\n".repeat(8));
        let read_by_java =
            || fs::read_to_string(&journal).unwrap().matches(&format!("{group} read ")).count();
        eventually("both halves", || (ours.stdout().lines().count(), read_by_java()) == (4, 4));
        ours.signal(Signal::TERM);
        assert!(ours.wait().success());
        await_shares(&broker, group, &[4]);
        eventually("no lag", || describe(&broker, group)["group"]["lag"] == 0);
        assert_eq!(ours.stdout().lines().count(), 4);
    }
}

/// Null until the group exists.
fn describe(broker: &Broker, group: &str) -> Value {
    let finished = command(broker.address(), &format!("group describe {group} --json")).finish("");
    serde_json::from_str(&finished.stdout).unwrap_or_default()
}

#[track_caller]
fn await_shares(broker: &Broker, group: &str, shares: &[u64]) -> Value {
    harness::eventually_some(&format!("shares of {shares:?} in {group}"), || {
        let described = describe(broker, group);
        let found = described["members"].as_array()?.iter().map(|member| &member["partitions"]);
        (found.eq(shares) && described["group"]["state"] == "Stable").then_some(described)
    })
}

#[test]
fn read_committed_leaves_out_what_is_aborted_or_open() {
    let broker = start_broker(&[]);
    create_topic(&broker, "t", &[]);
    let mut client = Transactor::start(Driver::FranzGo, &broker);
    client.run(&["open p p"]);
    for (value, ending) in
        [("a", &["commit p"][..]), ("b", &["abort p"]), ("c", &["commit p"]), ("d", &[])]
    {
        client.run(&["begin p"]);
        client.write("p", &[Record::text("t", 0, 0, "", value)]);
        client.run(ending);
    }
    let consume = || command(broker.address(), "consume t --from-beginning --until-end");
    assert_eq!(consume().run(), "a\nb\nc\nd\n");
    assert_eq!(consume().arg("--read-committed").run(), "a\nc\n");
}

#[test]
fn the_commands_work_against_kafka() {
    let kafka = Kafka::start(&[QUICK, &[("offsets.topic.replication.factor", "1")]].concat());
    let run = |line: &str, input: &str| command(kafka.address(), line).run_with_input(input);
    let report = |line: &str| serde_json::from_str::<Value>(&run(line, "")).unwrap();
    run("topic create t --config retention.ms=90000000", "");
    run("produce t --compression zstd", "a\nb\nc\n");
    run("topic alter t --partitions 2", "");
    assert_eq!(run("consume t --partition 0 --offset 1 --until-end", ""), "b\nc\n");
    assert_eq!(run("consume t --group g --from-beginning --max-records 1", ""), "a\n");

    assert_eq!(report("group list --json")["groups"][0]["group"], "g");
    assert_eq!(report("group describe g --json")["group"]["lag"], 2);
    assert_eq!(report("topic describe t --json")["settings"][0]["value"], "90000000");
    assert!(command(kafka.address(), "layout").finish("").stderr.contains("is it shardlog?"));
    run("topic delete t", "");
    eventually("no topic", || run("topic list", "").is_empty());
}
