//! `kafka-reassign-partitions` and `kafka-cluster unregister`.

use std::fs;
use std::process::Command;

use harness::{Cluster, Kafka, Metadata, Run};

use crate::BINARY;

const TOPIC: &str = "events";

#[test]
fn a_plan_is_generated_throttled_cancelled_executed_and_verified() {
    let settings = [("replica.fetch.max.bytes", "20000"), ("shard.balancer.mode", "paused")];
    let mut cluster = Cluster::new(BINARY, 3, Metadata::OnControllers(1), &settings);
    cluster.start(&[101, 1]);
    let (server, home) = (cluster.node(1).address().to_string(), cluster.node(1).home().to_owned());
    let kcat = |mode| {
        let mut command = Command::new("kcat");
        command.args([mode, "-b", &server, "-t", TOPIC, "-X", "batch.size=10000"]);
        command
    };
    let lines = String::from_iter((0..2000).map(|number| format!("{number:0200}\n")));
    kcat("-P").run_with_input(&lines);
    cluster.start(&[2, 3]);
    let tool = |name: &str, line: &str| {
        let mut command = Kafka::tool(name);
        command.current_dir(&home).args(line.split(' ')).args(["--bootstrap-server", &server]).run()
    };
    let reassign = |line: &str, expected: &str| {
        let output =
            tool("reassign-partitions", &format!("{line} --reassignment-json-file plan.json"));
        assert!(output.contains(expected), "{line}:\n{output}");
    };

    fs::write(home.join("topics.json"), r#"{"version":1,"topics":[{"topic":"events"}]}"#).unwrap();
    let line = "--generate --topics-to-move-json-file topics.json --broker-list 2";
    let generated = tool("reassign-partitions", line);
    fs::write(home.join("plan.json"), generated.trim_end().lines().last().unwrap()).unwrap();

    reassign("--execute --throttle 1", "Successfully started");
    reassign("--verify", "still in progress");
    assert_eq!(cluster.partitions(TOPIC)[0].replicas, [2, 1]);
    reassign("--cancel", "Successfully cancelled");
    assert_eq!(cluster.partitions(TOPIC)[0].replicas, [1]);

    reassign("--execute --throttle 100000000", "Successfully started");
    cluster.wait_for(TOPIC, "the move", |state| state.replicas == [2]);
    reassign("--verify", "Clearing broker-level throttles");
    assert_eq!(kcat("-C").arg("-e").run(), lines);

    assert!(tool("cluster", "unregister --id 3").contains("no longer registered"));
    assert!(cluster.await_exit(3).success());
}
