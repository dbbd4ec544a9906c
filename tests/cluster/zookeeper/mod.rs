//! What is particular to a cluster whose metadata is in ZooKeeper.

mod departure;
mod faults;
mod log;
mod security;

use std::io::Read;
use std::net::TcpStream;

use harness::{Broker, Chroot, Cluster, Ensemble, Metadata, Run, Settings, eventually};
use protocol::messages::api_versions::ApiVersionsRequest;
use protocol::messages::describe_cluster::DescribeClusterRequest;
use protocol::messages::metadata::MetadataRequest;
use protocol::{ApiKey, ErrorCode};
use serde_json::{Value, json};

use crate::load::Load;
use crate::topics::{counted, try_create};
use crate::{BINARY, NO_TIMEOUTS, prepare, start_on, started};

fn start_in(chroot: &Chroot, settings: Settings<'_>) -> Cluster {
    started(Cluster::in_zookeeper(BINARY, 3, chroot, &[NO_TIMEOUTS, settings].concat()))
}

/// Broker 1, not yet started.
fn lone_broker(chroot: &Chroot) -> Broker {
    Broker::new(BINARY, &[("broker.id", "1"), ("zookeeper.connect", &chroot.connect_string())])
}

/// Returns what it has logged.
#[track_caller]
fn assert_refused(broker: &Broker, reason: &str) -> String {
    let finished = broker.command().finish("");
    assert!(!finished.status.success() && finished.stderr.contains(reason), "{finished:?}");
    finished.stderr
}

#[track_caller]
fn wait_until_listed(chroot: &Chroot, ids: &[&str]) {
    eventually(&format!("{ids:?} in /brokers/ids"), || chroot.children("/brokers/ids") == ids);
}

/// Without its timestamp.
#[track_caller]
fn json_at(chroot: &Chroot, path: &str) -> Value {
    let mut json: Value = serde_json::from_str(&chroot.text(path).unwrap()).unwrap();
    if let Some(timestamp) = json.as_object_mut().unwrap().remove("timestamp") {
        assert!(timestamp.as_str().unwrap().parse::<u64>().is_ok(), "{timestamp}");
    }
    json
}

#[track_caller]
fn controller_epoch(chroot: &Chroot) -> i32 {
    chroot.text("/controller_epoch").unwrap().parse().unwrap()
}

#[test]
fn the_nodes_and_the_answers_are_kafkas() {
    let mut cluster = prepare(3, Metadata::InZooKeeper, &[]);
    cluster.node_mut(2).set("broker.rack", "east");
    let cluster = started(cluster);
    let (chroot, controller, address) =
        (cluster.chroot(), cluster.controller(), cluster.addresses()[&2]);

    assert_eq!(chroot.children("/brokers/ids"), ["1", "2", "3"]);
    let expected = json!({
        "version": 5,
        "host": address.ip().to_string(),
        "port": address.port(),
        "endpoints": [format!("PLAINTEXT://{address}")],
        "listener_security_protocol_map": { "PLAINTEXT": "PLAINTEXT" },
        "rack": "east",
        "features": {},
        "jmx_port": -1,
    });
    assert_eq!(json_at(chroot, "/brokers/ids/2"), expected);
    let expected = json!({ "version": 2, "brokerid": controller, "kraftControllerEpoch": -1 });
    assert_eq!((json_at(chroot, "/controller"), controller_epoch(chroot)), (expected, 1));

    for id in 1..=3 {
        let mut client = cluster.node(id).connect();
        eventually("the controller to be named", || {
            client.call_latest(&MetadataRequest::default()).controller_id.0 == controller
        });
        let described = client.call_latest(&DescribeClusterRequest::default());
        assert_eq!(described.controller_id.0, controller);
        let expected = json!({ "version": "1", "id": described.cluster_id.as_str() });
        assert_eq!(json_at(chroot, "/cluster/id"), expected);
        let served = client.call(2, &ApiVersionsRequest::default()).api_keys;
        assert!(
            !served.is_empty() && served.iter().all(|it| it.api_key != ApiKey::DESCRIBE_QUORUM)
        );
    }
}

#[test]
fn a_brokers_node_goes_and_returns_with_it_whatever_its_session() {
    let mut cluster = start_on(Metadata::InZooKeeper, &[]);
    let chroot = cluster.chroot().clone();
    cluster.kill(&[2]);
    wait_until_listed(&chroot, &["1", "3"]);
    cluster.stop(&[3]);
    assert_eq!(chroot.children("/brokers/ids"), ["1"]);
    cluster.start_all();
    assert_eq!(chroot.children("/brokers/ids"), ["1", "2", "3"]);

    chroot.delete("/brokers/ids/2").unwrap();
    wait_until_listed(&chroot, &["1", "2", "3"]);
}

#[test]
fn deleting_the_controllers_node_starts_an_election() {
    let cluster = start_on(Metadata::InZooKeeper, &[]);
    let (load, chroot) = (Load::start(&cluster), cluster.chroot());
    let epoch = controller_epoch(chroot);
    chroot.delete("/controller").unwrap();
    eventually("another epoch", || controller_epoch(chroot) > epoch);
    assert_eq!(try_create(&mut cluster.connect(), counted("after", 1, 3)), ErrorCode::NONE);
    load.verify(&cluster);
}

#[test]
fn clients_that_are_silent_or_too_many_do_not_keep_brokers_from_the_controller() {
    let chroot = Ensemble::shared().new_chroot();
    let mut controller = lone_broker(&chroot);
    controller.set("max.connections", "1").restart();
    let mut first = controller.connect();
    first.call_latest(&MetadataRequest::default());
    let silent = Vec::from_iter((0..20).map(|_| TcpStream::connect(controller.address()).unwrap()));

    let mut second = lone_broker(&chroot);
    second.set("broker.id", "2").restart();
    assert_eq!(try_create(&mut second.connect(), counted("events", 2, 1)), ErrorCode::NONE);

    drop((first, silent));
    eventually("room for a client", || {
        controller.connect().try_call(2, &ApiVersionsRequest::default()).is_ok()
    });
}

#[test]
fn a_path_with_kafkas_metadata_is_refused_untouched() {
    let chroot = Ensemble::shared().new_chroot();
    for path in ["/brokers/ids", "/brokers/topics/orders", "/cluster/id", "/config/topics"] {
        chroot.create(path);
    }
    let mut broker = lone_broker(&chroot);
    assert_refused(&broker, "holds Apache Kafka's metadata");
    assert_refused(broker.unset("broker.id"), "holds Apache Kafka's metadata");
    assert_eq!(chroot.children(""), ["brokers", "cluster", "config"]);
    assert_eq!(chroot.children("/brokers"), ["ids", "topics"]);
    assert_eq!(chroot.children("/brokers/ids"), [""; 0]);
}

#[test]
fn a_broker_with_data_founds_no_cluster_under_a_wrong_path() {
    let [chroot, wrong] = [(); 2].map(|()| Ensemble::shared().new_chroot());
    let mut broker = lone_broker(&chroot);
    broker.restart();
    broker.stop();
    assert_refused(broker.set("zookeeper.connect", &wrong.connect_string()), "holds no cluster");
    assert_eq!(wrong.text(""), None);
}

#[test]
fn a_start_without_zookeeper_serves_nobody_and_gives_up_in_time() {
    let nowhere = Chroot { servers: vec![harness::free_address()], path: String::new() };
    let (mut broker, address) = (lone_broker(&nowhere), harness::free_address());
    broker.set("zookeeper.connection.timeout.ms", "300");
    assert_refused(&broker, &format!("error: cannot reach ZooKeeper at {}", nowhere.servers[0]));

    broker.set("zookeeper.connection.timeout.ms", "3600000");
    broker.set("listeners", &format!("PLAINTEXT://{address}"));
    broker.spawn(&mut broker.command());
    broker.wait_for_line("cannot reach ZooKeeper");
    let read = TcpStream::connect(address).unwrap().read(&mut [0]);
    assert_eq!(read.unwrap(), 0);
    broker.stop();
}
