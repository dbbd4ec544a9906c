//! A real Prometheus, with the shipped rules and dashboard, watching a cluster under load.

use std::collections::BTreeSet;
use std::fs;
use std::net::SocketAddr;
use std::process::Command;

use harness::{Cluster, Process, Run, eventually, free_address, http_get};
use serde_json::Value;
use tempfile::TempDir;

use crate::load::Load;
use crate::metrics::commit;
use crate::{records, start_cluster};

const PROGRAMS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/target/prometheus/usr/bin");
const DEPLOY: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/deploy");

const HOSTILE_GROUPS: [&str; 3] =
    ["a\"} 1\nshardlog_ready{x=\"", "back\\slash\\", "<script>\r\t\u{1b}[0m 🦀"];

/// They depend on the machine that the test runs on: on a fast one, the groups soon fall far behind.
const OF_THE_MACHINE: [&str; 5] = [
    "ShardlogDiskFilling",
    "ShardlogGroupFallingBehind",
    "ShardlogNodeStuck",
    "ShardlogShardSaturated",
    "ShardlogShardStalling",
];

struct Prometheus {
    address: SocketAddr,
    _process: Process,
    _home: TempDir,
}

impl Prometheus {
    /// With the shipped files, but quick, and with alerts that fire without delay.
    fn watch(cluster: &Cluster) -> Self {
        let (home, address) = (TempDir::new().unwrap(), free_address());
        let targets = [1, 2, 3].map(|id| cluster.node(id).status_address().to_string());
        let config = deployed("prometheus/prometheus.yml")
            .replace(r#"["127.0.0.1:9644"]"#, &format!("{targets:?}"))
            .replace("15s", "1s");
        assert!(config.contains(&targets[0]), "{config}");
        fs::write(home.path().join("prometheus.yml"), config).unwrap();
        let rules = deployed("prometheus/alerts.yml");
        let rules = rules.split_inclusive('\n').filter(|line| !line.trim().starts_with("for:"));
        fs::write(home.path().join("alerts.yml"), String::from_iter(rules)).unwrap();

        let mut command = program("prometheus");
        command.args(["--config.file=prometheus.yml", "--storage.tsdb.path=data"]);
        command.arg(format!("--web.listen-address={address}")).current_dir(&home);
        let process = Process::spawn(&mut command);
        process.wait_for_line("Server is ready");
        Self { address, _process: process, _home: home }
    }

    fn query(&self, query: &str) -> Vec<Value> {
        let escaped = String::from_iter(query.bytes().map(|byte| format!("%{byte:02x}")));
        let (code, body) = http_get(self.address, &format!("/api/v1/query?query={escaped}"));
        assert_eq!(code, 200, "{query}: {body}");
        let response: Value = serde_json::from_str(&body).unwrap();
        response["data"]["result"].as_array().unwrap().clone()
    }

    fn labels(&self, query: &str, label: &str) -> BTreeSet<String> {
        self.query(query).iter().map(|it| it["metric"][label].as_str().unwrap().into()).collect()
    }

    #[track_caller]
    fn await_alerts(&self, expected: &[&str]) {
        eventually(&format!("the alerts {expected:?}"), || {
            let mut firing = self.labels(r#"ALERTS{alertstate="firing"}"#, "alertname");
            firing.retain(|name| !OF_THE_MACHINE.contains(&name.as_str()));
            // Shown only if the test fails.
            eprintln!("firing: {firing:?}");
            firing.iter().eq(expected)
        });
    }
}

fn program(name: &str) -> Command {
    Command::new(format!("{PROGRAMS}/{name}"))
}

fn deployed(path: &str) -> String {
    fs::read_to_string(format!("{DEPLOY}/{path}")).unwrap()
}

/// With the values that Grafana would fill in.
fn dashboard_queries() -> Vec<String> {
    let dashboard: Value = serde_json::from_str(&deployed("grafana/shardlog.json")).unwrap();
    let panels = dashboard["panels"].as_array().unwrap().iter();
    let targets = panels.filter(|it| it["type"] != "row").flat_map(|it| it["targets"].as_array());
    let fill = |target: &Value| {
        let query = target["expr"].as_str().unwrap();
        query
            .replace("$job", "shardlog")
            .replace("$instance", ".*")
            .replace("$__rate_interval", "1m")
    };
    targets.flatten().map(fill).collect()
}

#[test]
fn it_reads_every_metric_fills_the_dashboard_and_tells_of_a_dead_broker() {
    let mut cluster = start_cluster(&[
        ("offsets.topic.num.partitions", "3"),
        ("status.partition.metrics.enable", "true"),
    ]);
    let prometheus = Prometheus::watch(&cluster);
    let load = Load::start(&cluster);
    for group in HOSTILE_GROUPS {
        commit(&cluster, group, &[1, 1, 1]);
    }
    assert!(records::fetch(cluster.node(1), &records::fetch_request(9, 0)).error_code.is_error());

    program("promtool")
        .args(["check", "config", &format!("{DEPLOY}/prometheus/prometheus.yml")])
        .run();
    for id in 1..=3 {
        let (_, text) = http_get(cluster.node(id).status_address(), "/metrics");
        let checked = program("promtool").args(["check", "metrics"]).finish(&text);
        assert!(checked.status.success(), "{checked:?}");
    }

    let queries = dashboard_queries();
    assert!(queries.len() > 30, "{queries:?}");
    for query in queries {
        eventually(&query, || prometheus.query(&query).iter().any(|it| it["value"][1] != "NaN"));
    }
    eventually("the groups by their own names", || {
        prometheus.labels("shardlog_group_lag_records > 0", "group")
            == HOSTILE_GROUPS.map(String::from).into()
    });
    prometheus.await_alerts(&[]);

    let victim = cluster.controller() % 3 + 1;
    cluster.kill(&[victim]);
    prometheus.await_alerts(&[
        "ShardlogBrokerDown",
        "ShardlogNodeUnreachable",
        "ShardlogUnderReplicated",
    ]);
    let down = prometheus.labels(r#"ALERTS{alertname="ShardlogBrokerDown"}"#, "broker");
    assert_eq!(down, [victim.to_string()].into());
    for counted in ["leader_elections", "isr_shrinks"] {
        let query = format!("shardlog_controller_{counted}_total > 0");
        eventually(&query, || !prometheus.query(&query).is_empty());
    }
    load.advance();
}
