//! The compose files, as Docker's client reads them. Real brokers start from what it makes of them,
//! under the seccomp profile, with a loopback address for each container's port.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::process::Command;

use harness::{Ensemble, Process, Run, Signal, eventually, free_address};
use serde_json::Value;

use super::filters::Filter;
use super::{Lone, assert_serves, client, file};
use crate::BINARY;

const BROKERS: [&str; 3] = ["broker-1", "broker-2", "broker-3"];
const IMAGE_SETTINGS: &str = "deploy/docker/server.properties";

#[test]
fn the_images_settings_serve_under_the_seccomp_profile() {
    let home = tempfile::tempdir().unwrap();
    let mut command = Command::new(BINARY);
    command.current_dir(&home);
    let broker = Filter::of_docker().apply(|| Lone::spawn(command, &file(IMAGE_SETTINGS)));
    broker.assert_serves_and_stops();
}

#[test]
fn three_brokers_serve_on_the_embedded_quorum() {
    run(Project::read("compose.yaml"), None);
}

#[test]
fn three_brokers_serve_on_zookeeper() {
    let chroot = Ensemble::shared().new_chroot();
    run(Project::read("compose.zookeeper.yaml"), Some(&chroot.connect_string()));
}

fn run(mut project: Project, zookeeper: Option<&str>) {
    let (home, filter) = (tempfile::tempdir().unwrap(), Filter::of_docker());
    let environments = BROKERS.map(|name| {
        let mut environment = project.environment(name, zookeeper);
        environment.insert("KAFKA_LOG_DIRS".into(), name.into());
        environment.insert("KAFKA_GROUP_INITIAL_REBALANCE_DELAY_MS".into(), "0".into());
        environment.insert("KAFKA_OFFSETS_TOPIC_NUM_PARTITIONS".into(), "1".into());
        environment
    });
    let start = |place: usize| {
        let mut command = Command::new(BINARY);
        command.arg("start").arg(file(IMAGE_SETTINGS)).current_dir(&home);
        filter.apply(|| Process::spawn(command.env_clear().envs(&environments[place])))
    };
    let check_health = |place: usize| {
        let mut command = Command::new(file("deploy/docker/ready"));
        filter.apply(|| command.envs(&environments[place]).finish(""))
    };

    let first = start(0);
    if zookeeper.is_none() {
        let is_waiting = |it: harness::Finished| !it.status.success() && it.stdout.contains("wait");
        eventually("the health check to say why it fails", || is_waiting(check_health(0)));
    }
    let mut brokers = [first, start(1), start(2)];
    for (place, broker) in brokers.iter().enumerate() {
        broker.wait_for_line("serving clients on");
        eventually("the health check to pass", || check_health(place).status.success());
    }

    let bootstrap = project.address("127.0.0.1:9092").to_string();
    assert_serves(&bootstrap, project.address("127.0.0.1:9646"));
    client(&bootstrap, "topic create replicated").run();
    eventually("three replicas in sync", || {
        let text = client(&bootstrap, "topic describe replicated --json").finish("").stdout;
        let topic: Value = serde_json::from_str(&text).unwrap_or_default();
        topic["partitions"][0]["in_sync"].as_array().is_some_and(|isr| isr.len() == 3)
    });
    brokers[0].signal(Signal::TERM);
    assert!(brokers[0].wait().success());
}

struct Project {
    services: Value,
    /// By `service:port`.
    addresses: BTreeMap<String, SocketAddr>,
}

impl Project {
    fn read(name: &str) -> Self {
        let installed = file("target/compose/bin/docker-compose");
        let mut compose = Command::new(&installed);
        if !installed.exists() {
            compose = Command::new("docker");
            compose.arg("compose");
        }
        compose.arg("--file").arg(file("deploy/docker").join(name));
        let text = compose.args(["config", "--format", "json"]).run();
        let services = serde_json::from_str::<Value>(&text).unwrap()["services"].take();
        for broker in BROKERS.map(|name| &services[name]) {
            assert!(file(broker["build"]["dockerfile"].as_str().unwrap()).exists());
            assert_eq!(broker["security_opt"][1], "seccomp=./seccomp.json");
        }
        Self { services, addresses: BTreeMap::new() }
    }

    /// The service's variables, with each address replaced by the one that stands for it.
    fn environment(&mut self, service: &str, zookeeper: Option<&str>) -> BTreeMap<String, String> {
        let given = self.services[service]["environment"].clone();
        let mut variables: BTreeMap<String, String> = serde_json::from_value(given).unwrap();
        for (name, value) in &mut variables {
            if name == "KAFKA_ZOOKEEPER_CONNECT" {
                assert!(self.services.get(value.split(':').next().unwrap()).is_some());
                *value = zookeeper.unwrap().into();
                continue;
            }
            let items = value.split(',').map(|item| {
                let Some(end) = item.rfind(['/', '@']) else { return item.to_owned() };
                let (label, address) = item.split_at(end + 1);
                let own = if address.starts_with(':') { service } else { "" };
                format!("{label}{}", self.address(&format!("{own}{address}")))
            });
            *value = Vec::from_iter(items).join(",");
        }
        let status = self.address(&format!("{service}:9644"));
        variables.insert("KAFKA_STATUS_LISTENER".into(), status.to_string());
        variables
    }

    /// What stands for a service's port, or for a port that is published on the host.
    fn address(&mut self, address: &str) -> SocketAddr {
        let inside = match address.split_once(':').unwrap() {
            ("127.0.0.1", port) => BROKERS.iter().find_map(|name| {
                let ports = self.services[name]["ports"].as_array()?;
                let published = ports.iter().find(|it| it["published"] == port)?;
                Some(format!("{name}:{}", published["target"]))
            }),
            (service, _) => BROKERS.contains(&service).then(|| address.to_owned()),
        };
        let inside = inside.unwrap_or_else(|| panic!("no container is at {address}"));
        *self.addresses.entry(inside).or_insert_with(free_address)
    }
}
