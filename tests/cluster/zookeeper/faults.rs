//! Frozen controllers, lost answers, and ZooKeeper's own failures.

use harness::{Chroot, Cluster, Ensemble, Loss, Metadata, Proxy, eventually};
use protocol::ErrorCode;
use protocol::messages::create_topics::CreateTopicsRequest;

use super::{controller_epoch, lone_broker, start_in, wait_until_listed};
use crate::load::Load;
use crate::start_on;
use crate::topics::{TOPIC, assert_changes_time_out, counted, try_create};

#[track_caller]
fn assert_changes_work(cluster: &Cluster, topic: &str) {
    eventually("a topic to be created", || {
        let outcome = try_create(&mut cluster.connect(), counted(topic, 1, 1));
        outcome != ErrorCode::REQUEST_TIMED_OUT
    });
    cluster.wait_until_in_sync(topic);
}

#[test]
fn a_controller_frozen_past_its_session_is_replaced_and_registers_again() {
    let mut cluster = start_on(
        Metadata::InZooKeeper,
        &[
            ("zookeeper.session.timeout.ms", "2000"),
            ("zookeeper.connection.timeout.ms", "60000"),
            ("broker.session.timeout.ms", "2000"),
            ("broker.heartbeat.interval.ms", "200"),
        ],
    );
    let (load, chroot, frozen) =
        (Load::start(&cluster), cluster.chroot().clone(), cluster.controller());
    cluster.freeze(frozen);
    load.advance();
    assert_ne!(cluster.controller(), frozen);
    cluster.wait_for(TOPIC, "its removal", |state| !state.isr.contains(&frozen));
    eventually("its node to go", || chroot.text(&format!("/brokers/ids/{frozen}")).is_none());
    assert_changes_work(&cluster, "meanwhile");

    cluster.thaw(frozen);
    wait_until_listed(&chroot, &["1", "2", "3"]);
    cluster.wait_until_in_sync("meanwhile");
    load.verify(&cluster);
}

#[test]
fn a_write_whose_answer_or_request_is_lost_takes_effect_once() {
    let chroot = Ensemble::shared().new_chroot();
    let proxy = Proxy::start(chroot.servers[0]);
    let mut broker = lone_broker(&Chroot { servers: vec![proxy.address()], ..chroot.clone() });
    broker.set("zookeeper.session.timeout.ms", "3600000").restart();
    let create = |name: &str| {
        let topics = vec![counted(name, 1, 1)];
        let request = CreateTopicsRequest { topics, timeout_ms: 60_000, validate_only: false };
        broker.connect().call_latest(&request).topics[0].error_code
    };
    let batches_with = |name: &str| {
        let read = |node: &String| chroot.text(&format!("/shardlog/log/{node}"));
        chroot
            .children("/shardlog/log")
            .iter()
            .flat_map(read)
            .filter(|it| it.contains(name))
            .count()
    };

    proxy.lose(Loss::Answer, "unanswered");
    assert_eq!(create("unanswered"), ErrorCode::NONE);
    assert_eq!((proxy.lost_answers(), batches_with("unanswered")), (1, 1));

    proxy.lose(Loss::Request, "delayed");
    assert_eq!(create("delayed"), ErrorCode::NONE);
    proxy.deliver_late();
    assert_eq!(batches_with("delayed"), 1);
}

/// The write would fit onto the log, and only its epoch is out of date.
#[test]
fn a_deposed_controller_can_write_nothing() {
    let chroot = Ensemble::shared().new_chroot();
    let proxy = Proxy::start(chroot.servers[0]);
    let mut broker = lone_broker(&Chroot { servers: vec![proxy.address()], ..chroot.clone() });
    broker.set("zookeeper.session.timeout.ms", "3600000").restart();
    let (log, epoch) = (chroot.children("/shardlog/log"), controller_epoch(&chroot));

    proxy.refuse_connections();
    proxy.lose(Loss::Request, "deposed");
    let topics = vec![counted("deposed", 1, 1)];
    let mut client = broker.connect();
    client.send(7, &CreateTopicsRequest { topics, ..Default::default() });
    chroot.set("/controller_epoch", (epoch + 1).to_string().as_bytes()).unwrap();
    proxy.deliver_late();
    assert_eq!(chroot.children("/shardlog/log"), log);
}

#[test]
fn nothing_is_lost_with_zookeepers_leader_or_with_the_whole_ensemble() {
    let mut ensemble = Ensemble::start(3, &[], "");
    let chroot = ensemble.new_chroot();
    // The outage outlasts both kinds of session.
    let settings = [
        ("zookeeper.session.timeout.ms", "3000"),
        ("zookeeper.connection.timeout.ms", "60000"),
        ("broker.session.timeout.ms", "4000"),
        ("broker.heartbeat.interval.ms", "200"),
    ];
    let mut cluster = start_in(&chroot, &settings);
    let load = Load::start(&cluster);

    ensemble.kill(&[ensemble.leader()]);
    cluster.kill(&[1]);
    load.advance();
    assert_changes_work(&cluster, "after-the-leader");
    cluster.start_all();
    cluster.wait_until_in_sync(TOPIC);

    ensemble.kill(&[0, 1, 2]);
    load.advance();
    assert_changes_time_out(&cluster);
    load.advance();

    ensemble.start_all();
    assert_changes_work(&cluster, "after-the-outage");
    wait_until_listed(&chroot, &["1", "2", "3"]);
    cluster.kill(&[cluster.controller()]);
    load.advance();
    cluster.start_all();
    load.verify(&cluster);
}
