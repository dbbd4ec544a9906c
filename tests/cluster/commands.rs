//! `shardlog produce` and `consume` while leaders and the coordinator change.

use std::process::Command;

use harness::{Cluster, Process, Run, Signal, eventually};
use serde_json::Value;

use crate::topics::{TOPIC, create};
use crate::{BINARY, start_cluster};

/// So many fit a pipe, which `Process::send` needs.
const BURST_LINES: usize = 3000;

fn command(cluster: &Cluster, line: &str) -> Command {
    let mut command = Command::new(BINARY);
    command.args(line.split(' ')).args(["--bootstrap-server", &cluster.bootstrap_servers()]);
    command
}

#[test]
fn lines_arrive_once_and_in_order_while_each_broker_is_killed() {
    let mut cluster = start_cluster(&[
        ("group.initial.rebalance.delay.ms", "0"),
        ("offsets.topic.num.partitions", "1"),
        ("offsets.topic.replication.factor", "3"),
    ]);
    create(&cluster, &[&[1, 2, 3], &[2, 3, 1], &[3, 1, 2]], &[]);
    let mut producer = Process::spawn_listening(&mut command(&cluster, "produce events"));
    let line = "consume events --group g --from-beginning --json";
    let mut consumer = Process::spawn(&mut command(&cluster, line));
    let mut sent = 0;
    let mut send = || {
        producer.send(&String::from_iter((sent..sent + BURST_LINES).map(|n| format!("{n}\n"))));
        sent += BURST_LINES;
        sent
    };
    let await_lines =
        |count| eventually("the lines", || consumer.stdout().lines().count() >= count);
    await_lines(send());

    for id in 1..=3 {
        // The other leaders then write batches that they cannot yet acknowledge.
        cluster.freeze(id);
        send();
        cluster.kill(&[id]);
        await_lines(send());
        cluster.start(&[id]);
        for topic in [TOPIC, "__consumer_offsets"] {
            cluster.wait_until_in_sync(topic);
        }
    }
    consumer.signal(Signal::TERM);
    assert!(consumer.wait().success() && producer.is_running());

    let (mut last, mut numbers) = ([None; 3], Vec::new());
    for line in consumer.stdout().lines() {
        let record: Value = serde_json::from_str(line).unwrap();
        let number: usize = record["value"].as_str().unwrap().parse().unwrap();
        let earlier = last[record["partition"].as_u64().unwrap() as usize].replace(number);
        assert!(earlier < Some(number), "{number} came after {earlier:?}");
        numbers.push(number);
    }
    numbers.sort_unstable();
    assert!(numbers.into_iter().eq(0..sent));
    let group = command(&cluster, "group describe g --json").run();
    assert_eq!(serde_json::from_str::<Value>(&group).unwrap()["group"]["lag"], 0);
}
