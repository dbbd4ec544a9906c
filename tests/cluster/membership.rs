//! Which brokers may join, under which ids, and at which addresses.

use harness::{Broker, Client, Cluster, Metadata, Run, eventually};
use protocol::messages::metadata::MetadataRequest;

use crate::load::Load;
use crate::records::write;
use crate::topics::{self, TOPIC};
use crate::{BINARY, prepare, start_on};

harness::on_each_store! {
    a_duplicate_id_is_refused,
    a_broker_of_another_cluster_is_refused,
    a_generated_id_is_kept,
    each_listener_gives_its_own_addresses_and_replication_uses_the_named_one,
    a_broker_may_return_at_another_address,
}

/// Each broker's id and address, as this client is told them.
fn brokers(mut client: Client) -> Vec<(i32, String)> {
    let brokers = client.call_latest(&MetadataRequest::default()).brokers;
    brokers.iter().map(|it| (it.node_id.0, format!("{}:{}", it.host, it.port))).collect()
}

fn ids(cluster: &Cluster) -> Vec<i32> {
    brokers(cluster.connect()).into_iter().map(|(id, _)| id).collect()
}

#[track_caller]
fn assert_refused(broker: &Broker, reason: &str) {
    let finished = broker.command().finish("");
    assert!(!finished.status.success() && finished.stderr.contains(reason), "{finished:?}");
}

fn a_duplicate_id_is_refused(store: Metadata) {
    let cluster = start_on(store, &[]);
    let mut first = cluster.outsider(4);
    first.restart();

    let mut second = cluster.outsider(4);
    second.set("initial.broker.registration.timeout.ms", "500");
    assert_refused(&second, "another running broker has the id 4");

    assert!(first.is_running());
    assert_eq!(brokers(first.connect())[3], (4, first.address().to_string()));
}

fn a_broker_of_another_cluster_is_refused(store: Metadata) {
    let cluster = start_on(store, &[]);
    let mut lone = Broker::start(BINARY, &[("node.id", "4")]);
    lone.stop();

    let mut stranger = cluster.outsider(4);
    stranger.set("log.dirs", lone.log_dirs()[0].to_str().unwrap());
    assert_refused(&stranger, "belongs to cluster");
    assert_eq!(ids(&cluster), [1, 2, 3]);
}

fn a_generated_id_is_kept(store: Metadata) {
    let cluster = start_on(store, &[]);
    let [mut first, mut second] = [4, 5].map(|id| {
        let mut broker = cluster.outsider(id);
        broker.unset("node.id").restart();
        broker
    });
    let id_of = |broker: &Broker| {
        let address = broker.address().to_string();
        brokers(broker.connect()).iter().find(|(_, at)| *at == address).unwrap().0
    };
    assert_eq!([id_of(&first), id_of(&second)], [1001, 1002]);

    first.kill();
    second.stop();
    eventually("the brokers' removal", || ids(&cluster) == [1, 2, 3]);
    second.restart();
    first.restart();
    assert_eq!([id_of(&first), id_of(&second)], [1001, 1002]);
}

fn each_listener_gives_its_own_addresses_and_replication_uses_the_named_one(store: Metadata) {
    let protocols = "PLAINTEXT:PLAINTEXT,INSIDE:PLAINTEXT,CONTROLLER:PLAINTEXT";
    let settings =
        [("listener.security.protocol.map", protocols), ("inter.broker.listener.name", "INSIDE")];
    let mut cluster = prepare(3, store, &settings);
    let inside = [1, 2, 3].map(|id| (id, cluster.add_listener(id, "INSIDE")));
    // Nothing listens at these, so a follower that used one would never catch up.
    let outside = [1, 2, 3].map(|id| (id, harness::free_address()));
    for (id, address) in outside {
        cluster.node_mut(id).set("advertised.listeners", &format!("PLAINTEXT://{address}"));
    }
    cluster.start_all();

    let load = Load::start(&cluster);
    let text = |(id, address): (i32, std::net::SocketAddr)| (id, address.to_string());
    assert_eq!(brokers(Client::connect(inside[1].1)), inside.map(text));
    assert_eq!(brokers(cluster.connect()), outside.map(text));
    cluster.kill(&[1]);
    load.advance();
    cluster.start_all();
    load.verify(&cluster);
}

fn a_broker_may_return_at_another_address(store: Metadata) {
    let cluster = start_on(store, &[]);
    let mut moving = cluster.outsider(4);
    moving.restart();
    topics::create(&cluster, &[&[1, 4]], &[]);
    write(&cluster, 0..5);

    moving.kill();
    moving.set("listeners", &format!("PLAINTEXT://{}", harness::free_address())).restart();
    assert_eq!(brokers(moving.connect())[3], (4, moving.address().to_string()));
    write(&cluster, 5..10);
    cluster.wait_until_in_sync(TOPIC);
}
