//! Kafka's tools against a cluster of three.

use std::collections::BTreeMap;
use std::process::Command;

use harness::{Cluster, Kafka, Metadata, Process, Run, Settings, Signal, eventually};
use serde_json::Value;

use crate::BINARY;

const TOPIC: &str = "events";

fn start_cluster(settings: Settings<'_>) -> Cluster {
    let mut cluster = Cluster::new(BINARY, 3, Metadata::OnBrokers, settings);
    for id in 1..=3 {
        cluster.node_mut(id).set("broker.rack", &format!("rack-{id}"));
    }
    cluster.start_all();
    cluster
}

/// `line` is the tool's name and then its arguments.
pub fn tool(cluster: &Cluster, line: &str) -> Command {
    let mut words = line.split_whitespace();
    let mut command = Kafka::tool(words.next().unwrap());
    command.args(["--bootstrap-server", &cluster.bootstrap_servers()]).args(words);
    command
}

/// What follows `name:` in a tool's output, up to the next tab or line.
#[track_caller]
fn field<'a>(text: &'a str, name: &str) -> &'a str {
    let Some((_, rest)) = text.split_once(&format!("{name}:")) else {
        panic!("no {name} in:\n{text}")
    };
    rest.trim_start_matches(' ').split(['\t', '\n']).next().unwrap()
}

/// The value that `verifiable-producer` was told is at each partition and offset.
fn acknowledged(producer: &Process) -> BTreeMap<(i64, i64), String> {
    let output = producer.stdout();
    let events = output.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
    let mut records = BTreeMap::new();
    for event in events {
        assert_ne!(event["name"], "producer_send_error", "{event}");
        if event["name"] == "producer_send_success" {
            let place = (event["partition"].as_i64().unwrap(), event["offset"].as_i64().unwrap());
            let earlier = records.insert(place, event["value"].as_str().unwrap().to_owned());
            assert_eq!(earlier, None, "two records were acknowledged at {place:?}");
        }
    }
    records
}

fn read_back(cluster: &Cluster) -> BTreeMap<(i64, i64), String> {
    let mut kcat = Command::new("kcat");
    kcat.args(["-C", "-b", &cluster.bootstrap_servers(), "-t", TOPIC, "-e", "-f", "%p %o %s\n"]);
    let parse = |line: &str| {
        let words: Vec<_> = line.split(' ').collect();
        ((words[0].parse().unwrap(), words[1].parse().unwrap()), words[2].to_owned())
    };
    kcat.run().lines().map(parse).collect()
}

#[test]
fn verifiable_producer_agrees_with_the_log_after_a_kill_and_a_rolling_restart() {
    let mut cluster = start_cluster(&[("auto.leader.rebalance.enable", "false")]);
    let create = "topics --create --topic events --replica-assignment 1:2:3,2:3:1,3:1:2
        --config min.insync.replicas=2";
    tool(&cluster, create).run();
    // The tool turns retries off, and with them idempotence, unless a file says otherwise.
    let file = cluster.node(1).home().join("producer.properties");
    std::fs::write(&file, "retries=2147483647\nenable.idempotence=true\n").unwrap();
    let line = "verifiable-producer --topic events --acks -1 --throughput 300 --repeating-keys 30
        --command-config";
    let mut producer = Process::spawn(tool(&cluster, line).arg(file));
    let advance = |producer: &Process| {
        let goal = producer.stdout().lines().count() + 100;
        eventually("more acknowledgements", || producer.stdout().lines().count() > goal);
    };

    advance(&producer);
    cluster.kill(&[cluster.controller()]);
    advance(&producer);
    cluster.start_all();
    for id in 1..=3 {
        cluster.wait_until_in_sync(TOPIC);
        cluster.stop(&[id]);
        advance(&producer);
        cluster.start(&[id]);
    }
    assert_ne!(cluster.wait_until_in_sync(TOPIC)[2].leader, Some(3));
    let elect = "leader-election --election-type preferred --all-topic-partitions";
    let elected = tool(&cluster, elect).run();
    assert!(elected.starts_with("Successfully completed") && elected.contains("events-2"));
    advance(&producer);
    producer.signal(Signal::TERM);
    producer.wait();

    let acknowledged = acknowledged(&producer);
    eventually("the log to hold just what was acknowledged", || {
        read_back(&cluster) == acknowledged
    });

    let described = tool(&cluster, "topics --describe --topic events").run();
    let partitions: Vec<_> = described.lines().filter(|line| line.contains("Leader:")).collect();
    assert_eq!(partitions.len(), 3, "{described}");
    for (line, replicas) in partitions.into_iter().zip(["1,2,3", "2,3,1", "3,1,2"]) {
        assert_eq!((field(line, "Leader"), field(line, "Replicas")), (&replicas[..1], replicas));
        assert_eq!((field(line, "Isr").split(',').count(), field(line, "Elr")), (3, ""));
    }
}

#[test]
fn metadata_quorum_describes_the_voters_and_an_observer() {
    let cluster = start_cluster(&[]);
    let mut observer = cluster.outsider(4);
    observer.restart();

    let status = tool(&cluster, "metadata-quorum describe --status").run();
    assert_eq!(field(&status, "LeaderId"), cluster.controller().to_string());
    let ids = |name| {
        let members: Vec<Value> = serde_json::from_str(field(&status, name)).unwrap();
        Vec::from_iter(members.iter().map(|member| member["id"].as_i64().unwrap()))
    };
    assert_eq!((ids("CurrentVoters"), ids("CurrentObservers")), (vec![1, 2, 3], vec![4]));

    let table = tool(&cluster, "metadata-quorum describe --replication").run();
    let roles = table.lines().skip(1).flat_map(|row| row.split_whitespace().last());
    assert_eq!(Vec::from_iter(roles), ["Leader", "Follower", "Follower", "Observer"], "{table}");
}

#[test]
fn files_of_kafka_on_zookeeper_start_a_cluster_whose_leaders_are_spread() {
    let mut cluster = Cluster::new(BINARY, 3, Metadata::InZooKeeper, &[]);
    for id in 1..=3 {
        let node = cluster.node_mut(id).unset("node.id").unset("zookeeper.session.timeout.ms");
        node.unset("shard.cores").set("broker.id", &id.to_string());
    }
    cluster.start_all();
    tool(&cluster, "topics --create --topic events --partitions 4").run();

    let described = tool(&cluster, "topics --describe --topic events").run();
    let partitions = described.lines().filter(|line| line.contains("Leader:"));
    let mut leaders = Vec::from_iter(partitions.map(|line| field(line, "Leader")));
    assert_eq!(leaders.len(), 4, "{described}");
    leaders.sort();
    leaders.dedup();
    assert_eq!(leaders, ["1", "2", "3"], "{described}");
}

#[test]
fn a_consumer_reads_from_the_follower_in_its_rack() {
    let selector = "org.apache.kafka.common.replica.RackAwareReplicaSelector";
    let cluster =
        start_cluster(&[("replica.selector.class", selector), ("default.replication.factor", "3")]);
    let kcat = |mode| {
        let mut command = Command::new("kcat");
        command.args([mode, "-b", &cluster.bootstrap_servers(), "-t", TOPIC]);
        command
    };
    kcat("-P").run_with_input("one\ntwo\n");
    let follower = cluster.wait_until_in_sync(TOPIC)[0].replicas[1];

    let rack = format!("client.rack=rack-{follower}");
    let output = kcat("-C").args(["-X", &rack, "-c", "2", "-J"]).run();

    let records = output.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
    let sources = records.map(|record| (record["payload"].clone(), record["broker"].clone()));
    assert_eq!(Vec::from_iter(sources), ["one", "two"].map(|text| (text.into(), follower.into())));
}
