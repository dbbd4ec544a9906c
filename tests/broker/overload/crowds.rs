//! Many clients at once: idle, deaf, hasty or unknown.

use std::net::{SocketAddr, TcpStream};
use std::thread;

use harness::{Client, eventually, plain_users};
use protocol::messages::api_versions::ApiVersionsRequest;
use protocol::messages::produce::ProduceRequest;
use rustix::net::{AddressFamily, SocketType, bind, connect, socket};
use rustix::process::{Resource, getrlimit};

use super::Capped;
use crate::requests::{BY_NAME, Requests, batch, fetch, long_poll, noise, outcomes, produce};

/// What docs/limits.md allows for a connection, and for one whose reader has stalled.
const CONNECTION_BYTES: usize = 12 * 1024;
const STALLED_BYTES: usize = 32 * 1024;

#[test]
fn ten_thousand_connections_wait_or_never_read_and_others_are_served() {
    const CONNECTIONS: usize = 10_000;
    const STALLED: usize = 2_000;
    let capped = Capped::start(&[]);
    let descriptors = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
    assert!(descriptors >= 2 * CONNECTIONS as u64, "this test needs `ulimit -Hn 20000`");
    let mut bystander = capped.broker.connect();
    // Each is too short for `sendfile`, so it is read into memory.
    bystander.create_topic("t", 4, &[]);
    (0..4).for_each(|index| _ = bystander.append(("t", index), noise(0, 60_000)));
    bystander.create_topic("quiet", 1, &[]);

    let waiting = Vec::from_iter((1 + STALLED..CONNECTIONS).map(|_| {
        let mut client = capped.broker.connect();
        client.send(0, &ApiVersionsRequest::default());
        client.send(BY_NAME, &long_poll("quiet", [(0, 0)]));
        client
    }));
    let backlog = capped.deaf(&[]).frame(BY_NAME, &fetch("t", (0..4).map(|index| (index, 0))));
    let stalled = Vec::from_iter((0..STALLED).map(|_| capped.deaf(&backlog)));
    for client in waiting.iter().chain(&stalled) {
        assert_eq!(client.stream().peek(&mut [0]).unwrap(), 1);
    }
    bystander.assert_served();

    // One record wakes them all.
    bystander.append(("quiet", 0), "a");
    for mut client in waiting {
        client.receive::<ApiVersionsRequest>();
        assert!(client.try_receive_frame().unwrap().ends_with(b"a\0\0\0\0"));
    }
    drop((bystander, stalled));
    capped.assert_recovers(CONNECTIONS * CONNECTION_BYTES + STALLED * STALLED_BYTES);
}

#[test]
fn producers_that_outrun_the_disk_are_slowed_down_and_lose_nothing() {
    const PRODUCERS: usize = 32;
    const REQUESTS: usize = 12;
    let capped = Capped::start(&[]);
    // A sync for each write, of one partition.
    capped.broker.connect().create_topic("t", 1, &[("flush.messages", "1")]);
    let request = produce("t", [(0, batch(noise(0, 1_000_000)))]);
    let flood = |mut client: Client| {
        (0..REQUESTS).for_each(|_| client.send(BY_NAME, &request));
        Vec::from_iter((0..REQUESTS).flat_map(|_| outcomes(client.receive::<ProduceRequest>())))
    };
    let mut offsets: Vec<_> = thread::scope(|scope| {
        let clients = (0..PRODUCERS).map(|_| capped.broker.connect());
        let floods = Vec::from_iter(clients.map(|client| scope.spawn(|| flood(client))));
        capped.assert_served();
        floods.into_iter().flat_map(|it| it.join().unwrap()).map(Result::unwrap).collect()
    });
    offsets.sort_unstable();
    assert_eq!(offsets, Vec::from_iter(0..(PRODUCERS * REQUESTS) as i64));
    capped.assert_recovers(0);
}

#[test]
fn callers_that_never_log_in_take_a_quarter_of_the_places_and_keep_nobody_out() {
    let mut broker = Capped::prepare(&[
        ("listener.security.protocol.map", "PLAINTEXT:SASL_PLAINTEXT"),
        ("sasl.enabled.mechanisms", "PLAIN"),
        ("listener.name.plaintext.plain.sasl.jaas.config", &plain_users(&["alice"])),
        ("sasl.server.login.timeout.ms", "3600000"),
        ("max.connections", "100"),
    ]);
    broker.restart();
    let capped = Capped { broker, idle_bytes: 0 };
    let address = capped.broker.address();
    // They call from the broker's own address, and Alice does not.
    let silent = Vec::from_iter((0..300).map(|_| {
        let socket = socket(AddressFamily::INET, SocketType::STREAM, None).unwrap();
        bind(&socket, &SocketAddr::new(address.ip(), 0)).unwrap();
        connect(&socket, &address).unwrap();
        TcpStream::from(socket)
    }));
    let refused = || capped.metric("shardlog_refused_connections_total");
    eventually("all but a quarter to be refused", || refused() == silent.len() - 25);

    // The first takes a stranger's place, and leaves it to the next.
    let mut users = Vec::from_iter((0..50).map(|_| capped.broker.connect().log_in("alice")));
    users[0].assert_served();
    assert!(refused() > silent.len() - 25);
    capped.broker.wait_for_line("connections that have not logged in");
}
