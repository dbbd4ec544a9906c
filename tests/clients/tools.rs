//! Kafka's command-line tools.

use std::fs;
use std::process::Command;

use harness::{Broker, Kafka, Process, Run, eventually};
use protocol::records::Compression;
use serde_json::{Value, json};

use crate::driver::{Driver, assert_all_consume};
use crate::record::{Record, sample};
use crate::{PARTITIONS, create_topic, start_broker};

/// `line` is the tool's name and then its arguments.
pub fn tool(broker: &Broker, line: &str) -> Command {
    let mut words = line.split_whitespace();
    let mut command = Kafka::tool(words.next().unwrap());
    command.args(["--bootstrap-server", &broker.address().to_string()]).args(words);
    command
}

#[track_caller]
pub fn assert_contains(output: &str, expected: &str) {
    assert!(output.contains(expected), "{expected:?} is not in:\n{output}");
}

/// These columns of every row of the tables in a tool's output, joined by spaces and sorted.
#[track_caller]
pub fn columns(output: &str, names: &[&str]) -> Vec<String> {
    let (mut places, mut rows) = (None, Vec::new());
    for line in output.lines() {
        let cells: Vec<_> = line.split_whitespace().collect();
        let find = |name| cells.iter().position(|cell| cell == name);
        match &places {
            None => places = names.iter().map(find).collect::<Option<Vec<_>>>(),
            Some(_) if cells.is_empty() => places = None,
            Some(places) => rows.push(Vec::from_iter(places.iter().map(|&at| cells[at])).join(" ")),
        }
    }
    assert!(output.contains(names[0]), "there is no table in:\n{output}");
    rows.sort();
    rows
}

#[track_caller]
fn assert_fails(broker: &Broker, line: &str, reason: &str) {
    let finished = tool(broker, line).finish("");
    assert!(!finished.status.success(), "{line} succeeded: {finished:?}");
    assert_contains(&(finished.stdout + &finished.stderr), reason);
}

/// What `get-offsets` finds in each partition of a topic.
fn offsets(broker: &Broker, topic: &str, time: &str) -> Vec<i64> {
    let output = tool(broker, &format!("get-offsets --topic {topic} --time {time}")).run();
    output.lines().map(|line| line.rsplit(':').next().unwrap().parse().unwrap()).collect()
}

fn log_bytes(broker: &Broker, topic: &str, partition: i32) -> u64 {
    let files = broker.segment_files(topic, partition, "log");
    files.iter().map(|file| fs::metadata(file).unwrap().len()).sum()
}

#[test]
fn topics_creates_grows_describes_and_deletes() {
    let broker = start_broker(&[("node.id", "1")]);
    create_topic(&broker, "other", &[]);
    let create = "topics --create --topic orders --partitions 2 --config retention.ms=60000";

    assert_eq!(tool(&broker, create).run(), "Created topic orders.\n");
    assert_fails(&broker, create, "TopicExistsException");
    tool(&broker, "topics --alter --topic orders --partitions 3").run();

    let described = tool(&broker, "topics --describe --topic orders").run();
    assert_contains(&described, "PartitionCount: 3\tReplicationFactor: 1");
    assert_contains(&described, "retention.ms=60000");
    for partition in 0..3 {
        assert_contains(
            &described,
            &format!("Partition: {partition}\tLeader: 1\tReplicas: 1\tIsr: 1"),
        );
    }

    tool(&broker, "topics --delete --topic orders").run();
    assert_eq!(tool(&broker, "topics --list").run(), "other\n");
}

#[test]
fn the_console_consumer_prints_what_the_console_producer_read() {
    let broker = start_broker(&[]);
    let lines = "trace:1\tfirst\tone\ntrace:2,by:me\tnull\tzwölf\ntrace:3\tthird\tnull\n";

    let producer = "console-producer --topic new --reader-property parse.key=true
        --reader-property parse.headers=true --reader-property null.marker=null";
    tool(&broker, producer).run_with_input(lines);

    let consumer = "console-consumer --topic new --partition 0 --offset earliest --max-messages 3
        --formatter-property print.key=true --formatter-property print.headers=true";
    assert_eq!(tool(&broker, consumer).run(), lines);
}

#[test]
fn producer_perf_test_loses_and_doubles_nothing_across_a_kill() {
    let mut broker = start_broker(&[]);
    create_topic(&broker, "load", &[]);
    let line =
        "producer-perf-test --topic load --num-records 40000 --record-size 100 --throughput 10000";
    let mut producer = Process::spawn(&mut tool(&broker, line));

    eventually("the first records", || !Driver::FranzGo.consume(&broker, &["load"]).is_empty());
    broker.kill();
    broker.restart();

    assert!(producer.wait().success());
    assert_contains(&producer.stdout(), "40000 records sent");
    assert_eq!(offsets(&broker, "load", "latest").iter().sum::<i64>(), 40_000);
}

#[test]
fn get_offsets_searches_by_time() {
    let broker = start_broker(&[]);
    create_topic(&broker, "events", &[]);
    let records = sample("events", 0..100);
    Driver::FranzGo.produce(&broker, Compression::Lz4, &records);
    let of = |partition| records.iter().filter(move |record| record.partition == partition);
    let first_from = |partition, time_ms| {
        of(partition).find(|record| record.timestamp_ms >= time_ms).unwrap().offset
    };

    let middle_ms = records[records.len() / 2].timestamp_ms;
    let expected: Vec<_> = (0..PARTITIONS).map(|index| first_from(index, middle_ms)).collect();
    assert_eq!(offsets(&broker, "events", &middle_ms.to_string()), expected);

    let latest_ms = |partition| of(partition).map(|record| record.timestamp_ms).max().unwrap();
    let expected: Vec<_> =
        (0..PARTITIONS).map(|index| first_from(index, latest_ms(index))).collect();
    assert_eq!(offsets(&broker, "events", "max-timestamp"), expected);
}

#[test]
fn delete_records_hides_the_start_of_a_batch_from_every_client() {
    let broker = start_broker(&[]);
    create_topic(&broker, "events", &[]);
    let mut records = sample("events", 0..50);
    Driver::FranzGo.produce(&broker, Compression::Gzip, &records);
    let plan = json!({"version": 1, "partitions": [
        {"topic": "events", "partition": 0, "offset": 17},
        {"topic": "events", "partition": 3, "offset": -1},
    ]});
    let file = broker.home().join("plan.json");
    fs::write(&file, plan.to_string()).unwrap();

    let output = tool(&broker, "delete-records --offset-json-file").arg(file).run();

    assert_contains(&output, "partition: events-0\tlow_watermark: 17");
    assert_contains(&output, "partition: events-3\tlow_watermark: 50");
    let starts = [17, 0, 0, 50];
    assert_eq!(offsets(&broker, "events", "earliest"), starts);
    records.retain(|&Record { partition, offset, .. }| offset >= starts[partition as usize]);
    assert_all_consume(&broker, &records);
}

#[test]
fn configs_changes_a_topic() {
    let broker = start_broker(&[]);
    create_topic(&broker, "events", &[("retention.ms", "86400000")]);
    let configs = "configs --entity-type topics --entity-name events";

    let change = "--alter --add-config compression.type=zstd --delete-config retention.ms";
    tool(&broker, &format!("{configs} {change}")).run();
    let bad_change = "--alter --add-config segment.bytes=many";
    assert_fails(&broker, &format!("{configs} {bad_change}"), "InvalidConfigurationException");

    let described = tool(&broker, &format!("{configs} --describe")).run();
    let names: Vec<_> =
        described.lines().skip(1).flat_map(|line| line.split_whitespace().next()).collect();
    assert_eq!(names, ["compression.type=zstd"]);
    assert_contains(&described, "DYNAMIC_TOPIC_CONFIG:compression.type=zstd");
}

#[test]
fn configs_changes_and_describes_a_broker() {
    let broker = start_broker(&[("node.id", "1"), ("num.partitions", "7")]);
    let configs = "configs --entity-type brokers";

    tool(
        &broker,
        &format!("{configs} --entity-default --alter --add-config log.retention.ms=5000000"),
    )
    .run();

    let described = tool(&broker, &format!("{configs} --entity-name 1 --describe --all")).run();
    assert_contains(&described, "DYNAMIC_DEFAULT_BROKER_CONFIG:log.retention.ms=5000000");
    assert_contains(&described, "STATIC_BROKER_CONFIG:num.partitions=7");
}

#[test]
fn configs_manages_quotas() {
    let broker = start_broker(&[]);
    let configs = |rest: &str| tool(&broker, &format!("configs {rest}")).run();
    configs(
        "--user ann --client-defaults --alter --add-config producer_byte_rate=1024,request_percentage=50",
    );
    configs("--user ann --client-defaults --alter --delete-config request_percentage");
    assert_eq!(
        configs("--entity-type users --entity-type clients --describe"),
        "Quota configs for user-principal 'ann', the default client-id are producer_byte_rate=1024.0\n"
    );
}

#[test]
fn broker_api_versions_bears_with_shardlogs_own_requests() {
    let output = tool(&start_broker(&[]), "broker-api-versions").run();
    assert_contains(&output, "AlterReplicaLogDirs(34): 1 to 2 [usable: 2]");
    assert_contains(&output, "UNKNOWN(21000): 0");
}

#[test]
fn reassign_partitions_moves_a_replica_to_another_directory_at_a_throttled_rate() {
    let broker = start_broker(&[("log.dirs", "first,second")]);
    create_topic(&broker, "events", &[]);
    Driver::FranzGo.produce(&broker, Compression::None, &sample("events", 0..30));
    let size_bytes = log_bytes(&broker, "events", 0);
    let old = broker.partition_dir("events", 0);
    let other = broker.log_dirs().into_iter().find(|dir| !old.starts_with(dir)).unwrap();
    let wanted = json!({
        "topic": "events",
        "partition": 0,
        "replicas": [1],
        "log_dirs": [other.canonicalize().unwrap()],
    });
    let plan = broker.home().join("plan.json");
    fs::write(&plan, json!({ "version": 1, "partitions": [wanted] }).to_string()).unwrap();
    let reassign = |options: &str| {
        let line = format!("reassign-partitions {options} --reassignment-json-file");
        tool(&broker, &line).arg(&plan).run()
    };

    let output = reassign("--execute --replica-alter-log-dirs-throttle 1");
    assert_contains(&output, "Successfully started moving log directory");
    assert_contains(&reassign("--verify"), "still in progress");
    reassign("--execute --additional --replica-alter-log-dirs-throttle 100000000");
    eventually("the move", || !old.exists());
    assert_contains(&reassign("--verify"), "completed successfully");
    assert_eq!(log_bytes(&broker, "events", 0), size_bytes);
}

#[test]
fn log_dirs_gives_the_place_and_size_of_each_partition() {
    let broker = start_broker(&[("log.dirs", "first,second")]);
    create_topic(&broker, "events", &[]);
    Driver::FranzGo.produce(&broker, Compression::None, &sample("events", 0..30));

    let output = tool(&broker, "log-dirs --describe --topic-list events").run();

    let report: Value = serde_json::from_str(output.lines().last().unwrap()).unwrap();
    let mut found = Vec::new();
    for dir in report["brokers"][0]["logDirs"].as_array().unwrap() {
        let partitions = dir["partitions"].as_array().unwrap();
        assert_eq!(partitions.len(), 2, "the partitions are not spread evenly: {report}");
        for partition in partitions {
            let path = [&dir["logDir"], &partition["partition"]].map(|part| part.as_str().unwrap());
            found.push((
                fs::canonicalize(path.join("/")).unwrap(),
                partition["size"].as_u64().unwrap(),
            ));
        }
    }
    let mut expected: Vec<_> = (0..PARTITIONS)
        .map(|index| {
            let dir = broker.partition_dir("events", index).canonicalize().unwrap();
            (dir, log_bytes(&broker, "events", index))
        })
        .collect();
    found.sort();
    expected.sort();
    assert_eq!(found, expected);
}
