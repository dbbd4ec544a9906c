//! Where settings come from, and what the broker says about them.

use std::fs;

use harness::{Broker, free_address};
use protocol::ErrorCode;

use crate::launch::{assert_refused, prepare, start, without_file};
use crate::requests::{EVERY_BROKER, Requests, THIS_BROKER, TOPIC, batch, noise};

/// The keys of the file that Kafka 4 ships, with values of the same kind.
const STOCK: &str = "\
process.roles=broker,controller
node.id=1
controller.quorum.bootstrap.servers=localhost:9093
listeners=PLAINTEXT://:9092,CONTROLLER://:9093
inter.broker.listener.name=PLAINTEXT
advertised.listeners=PLAINTEXT://localhost:9092,CONTROLLER://localhost:9093
controller.listener.names=CONTROLLER
listener.security.protocol.map=CONTROLLER:PLAINTEXT,PLAINTEXT:PLAINTEXT,SSL:SSL,\
SASL_PLAINTEXT:SASL_PLAINTEXT,SASL_SSL:SASL_SSL
num.network.threads=3
num.io.threads=8
socket.send.buffer.bytes=102400
socket.receive.buffer.bytes=102400
socket.request.max.bytes=104857600
log.dirs=/tmp/kraft-combined-logs
num.partitions=1
num.recovery.threads.per.data.dir=1
offsets.topic.replication.factor=1
share.coordinator.state.topic.replication.factor=1
share.coordinator.state.topic.min.isr=1
transaction.state.log.replication.factor=1
transaction.state.log.min.isr=1
log.retention.hours=168
log.segment.bytes=1073741824
log.retention.check.interval.ms=300000
";

#[test]
fn a_kraft_file_works_with_no_format_step() {
    let (clients, controller) = (free_address(), free_address());
    let mut broker = start_from(
        include_str!("../kafka/server.properties"),
        &[
            format!("listeners=PLAINTEXT://{clients},CONTROLLER://{controller}"),
            format!("controller.quorum.voters=1@{controller}"),
        ],
    );
    broker.connect().assert_served();
    broker.stop();
    assert!(!broker.log().contains("WARN"), "{}", broker.log());
    assert!(broker.home().join("reference-kafka-data").is_dir());
}

#[test]
fn the_stock_file_of_kafka_4_works() {
    let (clients, controller) = (free_address(), free_address());
    let listeners = format!("PLAINTEXT://{clients},CONTROLLER://{controller}");
    let mut broker = start_from(
        STOCK,
        &[
            format!("listeners={listeners}"),
            format!("advertised.listeners={listeners}"),
            format!("controller.quorum.bootstrap.servers={controller}"),
            "log.dirs=data".into(),
        ],
    );
    broker.connect().assert_served();
    broker.stop();
    assert!(!broker.log().contains("WARN"), "{}", broker.log());
    assert_eq!(broker.log().matches("num.io.threads has no effect").count(), 1);
}

#[test]
fn a_file_from_windows_reads_the_same() {
    let text = "\u{feff}num.partitions: 3  \r\n# note\r\nlog.dirs = one,\\\r\n   two \r\n\
                log.retention.hours 5";
    let broker = start_from(text, &[format!("listeners=PLAINTEXT://{}", free_address())]);
    assert_eq!(broker.connect().setting(THIS_BROKER, "num.partitions"), "3");
    assert_eq!(broker.connect().setting(THIS_BROKER, "log.retention.hours"), "5");
    assert!(["one", "two"].iter().all(|dir| broker.home().join(dir).is_dir()));
}

#[test]
fn an_override_beats_a_variable_which_beats_the_file() {
    let names = ["num.partitions", "log.retention.hours", "log.roll.hours"];
    let mut broker = prepare(&names.map(|name| (name, "2")));
    let mut command = broker.command();
    command.envs([("KAFKA_LOG_RETENTION_HOURS", "3"), ("KAFKA_CFG_LOG_ROLL_HOURS", "3")]);
    command.env("KAFKA_HEAP_OPTS", "-Xmx1G").args(["--override", "log.roll.hours=4"]);
    broker.spawn(&mut command);
    broker.wait_until_serving();
    assert_eq!(names.map(|name| broker.connect().setting(THIS_BROKER, name)), ["2", "3", "4"]);
    assert!(!broker.log().contains("WARN"), "{}", broker.log());
}

#[test]
fn variables_alone_configure_it_as_in_a_container() {
    let (clients, controller) = (free_address(), free_address());
    let mut broker = prepare(&[]);
    broker.spawn(without_file(&broker).envs([
        ("KAFKA_NODE_ID", "7"),
        ("KAFKA_PROCESS_ROLES", "broker,controller"),
        ("KAFKA_LISTENERS", &format!("PLAINTEXT://{clients},CONTROLLER://{controller}")),
        ("KAFKA_ADVERTISED_LISTENERS", &format!("PLAINTEXT://{clients}")),
        ("KAFKA_CONTROLLER_LISTENER_NAMES", "CONTROLLER"),
        ("KAFKA_CONTROLLER_QUORUM_VOTERS", &format!("7@{controller}")),
        ("KAFKA_LOG_DIRS", "volume"),
        ("CLUSTER_ID", "c2hhcmRsb2ctdGVzdHMtMQ"),
    ]));
    broker.wait_until_serving();
    broker.wait_for_line("broker 7 of cluster \"c2hhcmRsb2ctdGVzdHMtMQ\"");
    broker.connect().assert_served();
    assert!(broker.home().join("volume").is_dir());
}

#[test]
fn an_unknown_key_gets_a_warning_with_the_nearest_name() {
    let line = start(&[("num.partitons", "3")]).wait_for_line("num.partitons");
    assert!(line.contains("WARN") && line.contains("the nearest is num.partitions"), "{line}");
}

#[test]
fn a_bad_value_names_where_it_came_from() {
    let broker = prepare(&[]);
    fs::write(broker.home().join("bad.properties"), "# one\n\nnum.partitions=many\n").unwrap();
    let command = || without_file(&broker);
    assert_refused(
        command().arg("bad.properties"),
        &["bad.properties:3", "num.partitions", "many"],
    );
    assert_refused(command().env("KAFKA_NUM_PARTITIONS", "0"), &["$KAFKA_NUM_PARTITIONS"]);
    assert_refused(command().args(["--override", "node.id=x"]), &["--override", "node.id"]);
    assert_refused(command().arg("absent.properties"), &["absent.properties", "No such file"]);
    assert!(!broker.log_dirs()[0].exists());
}

#[test]
fn security_that_cannot_work_stops_the_start() {
    for (name, value, cause) in [
        ("listeners", format!("SSL://{}", free_address()), "ssl.keystore.location"),
        ("listeners", format!("SASL_PLAINTEXT://{}", free_address()), "sasl.enabled.mechanisms"),
        ("authorizer.class.name", "com.example.Authorizer".into(), "authorizer.class.name"),
    ] {
        assert_refused(&mut prepare(&[(name, &value)]).command(), &[cause]);
    }
}

#[test]
fn changed_settings_apply_at_once_and_outlast_restarts() {
    let mut broker = start(&[]);
    let mut client = broker.connect();
    client.create_topic("plain", 2, &[]);
    client.create_topic("own", 2, &[]);
    client.append(("plain", 0), noise(0, 5000));
    client.set_setting(EVERY_BROKER, "message.max.bytes", "1000");
    client.set_setting((TOPIC, "own"), "max.message.bytes", "3000");

    let check = |broker: &Broker| {
        let mut client = broker.connect();
        for (topic, fits, too_large) in [("plain", 500, 2000), ("own", 2000, 4000)] {
            for index in 0..2 {
                client.append((topic, index), noise(0, fits));
                let refused = client.try_append((topic, index), batch(noise(0, too_large)));
                assert_eq!(refused, Err(ErrorCode::MESSAGE_TOO_LARGE));
            }
        }
    };
    check(&broker);
    for end in [Broker::kill, Broker::stop] {
        end(&mut broker);
        broker.restart();
        check(&broker);
    }
}

#[track_caller]
fn start_from(text: &str, overrides: &[String]) -> Broker {
    let mut broker = prepare(&[]);
    fs::write(broker.home().join("given.properties"), text).unwrap();
    let overrides = overrides.iter().flat_map(|setting| ["--override", setting]);
    broker.spawn(without_file(&broker).arg("given.properties").args(overrides));
    broker.wait_until_serving();
    broker
}
