//! Kafka's tools for groups.

use std::ops::Range;

use harness::{Broker, Process, Run, Signal, eventually};
use protocol::records::Compression;
use serde_json::Value;

use crate::coordinators::committed_offsets;
use crate::driver::Driver;
use crate::dump_log::{decoded, dump_log};
use crate::record::Record;
use crate::tools::{assert_contains, columns, tool};
use crate::{BINARY, PARTITIONS, create_topic, start_broker};

#[test]
fn the_console_consumer_works_with_its_defaults_and_the_brokers() {
    let broker = Broker::start(BINARY, &[]);
    create_topic(&broker, "events", &[]);
    let mut consumer = Process::spawn(&mut tool(&broker, "console-consumer --topic events"));

    // It starts at the end, wherever that is once it has joined.
    let mut end = 0;
    eventually("the first line", || {
        assert!(consumer.is_running());
        let record = Record::text("events", 0, end, "", &end.to_string());
        Driver::FranzGo.produce(&broker, Compression::None, &[record]);
        end += 1;
        !consumer.stdout().is_empty()
    });
    eventually("the last line", || consumer.stdout().ends_with(&format!("{}\n", end - 1)));

    let numbers: Vec<i64> = consumer.stdout().lines().map(|line| line.parse().unwrap()).collect();
    assert_eq!(numbers, Vec::from_iter(numbers[0]..end));
}

#[test]
fn groups_are_consumed_described_reset_dumped_and_deleted() {
    let mut broker = start_broker(&[]);
    create_topic(&broker, "events", &[]);
    produce(&broker, 0..10);
    let mut consumers = [("old", "classic"), ("new", "consumer")].map(|(group, protocol)| {
        let line = format!(
            "verifiable-consumer --topic events --group-id {group} --group-protocol {protocol}"
        );
        Process::spawn(&mut tool(&broker, &line))
    });
    consumers.iter_mut().for_each(|consumer| wait_until_all_is_committed(consumer, 10));

    assert_live_groups_are_described(&broker);
    let refused = tool(&broker, "consumer-groups --delete --group old --group new").finish("");
    assert_eq!(refused.stdout.matches("GroupNotEmptyException").count(), 2, "{refused:?}");

    for consumer in &mut consumers {
        consumer.signal(Signal::TERM);
        consumer.wait();
    }
    assert_offsets_are_reset(&broker);

    let deleted = tool(&broker, "consumer-groups --delete --group new").run();
    assert_contains(&deleted, "was successful");
    broker.stop();
    assert_log_is_decoded(&broker);
    broker.restart();
    assert_eq!(committed_offsets(&broker, "new").len(), 0);
    assert_eq!(tool(&broker, "consumer-groups --list").run(), "old\n");
}

#[test]
fn configs_changes_a_group() {
    let broker = start_broker(&[]);
    let configs = "configs --entity-type groups --entity-name readers";

    let change = "--alter --add-config consumer.session.timeout.ms=50000";
    tool(&broker, &format!("{configs} {change}")).run();

    let described = tool(&broker, &format!("{configs} --describe")).run();
    let names = described.lines().skip(1).flat_map(|line| line.split_whitespace().next());
    assert_eq!(Vec::from_iter(names), ["consumer.session.timeout.ms=50000"], "{described}");
    assert_contains(&described, "DYNAMIC_GROUP_CONFIG:consumer.session.timeout.ms=50000");
}

fn produce(broker: &Broker, offsets: Range<i64>) {
    let records = offsets.flat_map(|offset| {
        (0..PARTITIONS).map(move |index| Record::text("events", index, offset, "key", "value"))
    });
    Driver::FranzGo.produce(broker, Compression::None, &Vec::from_iter(records));
}

/// Goes by what `verifiable-consumer` says of itself.
fn wait_until_all_is_committed(consumer: &mut Process, end: i64) {
    let events = |consumer: &Process, name: &str| -> Vec<Value> {
        let output = consumer.stdout();
        let events = output.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
        events.filter(|event| event["name"] == name).collect()
    };
    eventually("the last commit", || {
        assert!(consumer.is_running());
        let commits = events(consumer, "offsets_committed");
        assert!(commits.iter().all(|commit| commit["success"] == true), "{commits:?}");
        let offsets = commits.iter().flat_map(|commit| commit["offsets"].as_array().unwrap());
        offsets.filter(|it| it["offset"] == end).count() == PARTITIONS as usize
    });
    let polls = events(consumer, "records_consumed");
    let count: i64 = polls.iter().map(|poll| poll["count"].as_i64().unwrap()).sum();
    assert_eq!(count, end * i64::from(PARTITIONS));
}

fn assert_live_groups_are_described(broker: &Broker) {
    let listed = tool(broker, "groups --list").run();
    let kinds = columns(&listed, &["GROUP", "TYPE", "PROTOCOL"]);
    assert_eq!(kinds, ["new Consumer consumer", "old Classic consumer"]);

    let states = tool(broker, "consumer-groups --list --state --type").run();
    let states = columns(&states, &["GROUP", "TYPE", "STATE"]);
    assert_eq!(states, ["new Consumer Stable", "old Classic Stable"]);

    let members = tool(broker, "consumer-groups --describe --all-groups --members --verbose").run();
    let members = columns(&members, &["GROUP", "#PARTITIONS"]);
    assert_eq!(members, ["new 4", "old 4"]);
}

fn assert_offsets_are_reset(broker: &Broker) {
    produce(broker, 10..15);
    let reset = "consumer-groups --reset-offsets --group old --group new --topic events:1,2
        --shift-by -7 --execute";
    tool(broker, reset).run();

    let described = tool(broker, "consumer-groups --describe --all-groups").run();
    let names = ["GROUP", "PARTITION", "CURRENT-OFFSET", "LOG-END-OFFSET", "LAG"];
    let expected = ["new", "old"].map(|group| {
        ["0 10 15 5", "1 3 15 12", "2 3 15 12", "3 10 15 5"].map(|row| format!("{group} {row}"))
    });
    assert_eq!(columns(&described, &names), expected.concat());
}

fn assert_log_is_decoded(broker: &Broker) {
    let dump = dump_log(&broker.segment_files("__consumer_offsets", 0, "log"), "--offsets-decoder");
    let records = decoded(&dump);

    let offsets_of = |group: &str| -> Vec<_> {
        let own = records.iter().filter(|(key, _)| key["group"] == group && key["partition"] == 1);
        own.map(|(_, value)| value["offset"].as_i64()).collect()
    };
    assert!(offsets_of("old").ends_with(&[Some(10), Some(3)]), "{dump}");
    assert!(offsets_of("new").ends_with(&[Some(10), Some(3), None]), "{dump}");

    let of_old = records.iter().filter(|(key, _)| key["group"] == "old");
    let mut members = of_old.map(|(_, value)| &value["members"][0]);
    let has_events = |assignment: &Value| assignment["assignedPartitions"][0]["topic"] == "events";
    assert!(members.any(|member| has_events(&member["assignment"])), "{dump}");
    let mut of_new = records.iter().filter(|(key, _)| key["groupId"] == "new");
    assert!(of_new.any(|(_, value)| value["subscribedTopicNames"][0] == "events"), "{dump}");
}
