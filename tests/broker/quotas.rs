//! Quotas, and the limits on connections. The rates are so low that no debt is paid off in a test.

use std::io::{ErrorKind, Read};
use std::time::{Duration, Instant};

use harness::{Broker, Client, Metrics, eventually};
use protocol::messages::alter_client_quotas::{
    AlterClientQuotasRequest, EntityData, OpData, RequestEntryData,
};
use protocol::messages::api_versions::ApiVersionsRequest;
use protocol::messages::fetch::FetchRequest;
use protocol::messages::produce::ProduceRequest;
use protocol::{BrokerId, ErrorCode};

use crate::launch::start;
use crate::requests::{
    BY_NAME, EVERY_BROKER, Requests, THIS_BROKER, batch, create_topic, fetch, fetched, noise,
    produce, records, set_setting,
};

type Entity<'a> = (&'a str, Option<&'a str>);

const LIMITED: Entity = ("client-id", Some("limited"));

#[track_caller]
fn set_quota(admin: &mut Client, (of, name): Entity, key: &str, value: Option<f64>) {
    let entity = vec![EntityData { entity_type: of.into(), entity_name: name.map(Into::into) }];
    let ops =
        vec![OpData { key: key.into(), value: value.unwrap_or(0.0), remove: value.is_none() }];
    let entries = vec![RequestEntryData { entity, ops }];
    let response = admin.call_latest(&AlterClientQuotasRequest { entries, validate_only: false });
    assert_eq!(response.entries[0].error_code, ErrorCode::NONE, "{response:?}");
}

fn connect(broker: &Broker, client_id: &str) -> Client {
    let mut client = broker.connect();
    client.client_id = client_id.into();
    client
}

fn write(bytes: usize) -> ProduceRequest {
    produce("t", [(0, batch(noise(0, bytes)))])
}

/// In thousands of seconds, which at one byte a second are thousands of bytes.
fn debt(throttle_time_ms: i32) -> i32 {
    throttle_time_ms / 1_000_000
}

#[track_caller]
fn assert_unanswered(client: &Client) {
    client.stream().set_nonblocking(true).unwrap();
    assert_eq!(client.stream().read(&mut [0]).unwrap_err().kind(), ErrorKind::WouldBlock);
    client.stream().set_nonblocking(false).unwrap();
}

fn is_admitted(client: &mut Client) -> bool {
    client.try_call(0, &ApiVersionsRequest::default()).is_ok()
}

#[test]
fn a_producers_connections_share_one_quota_and_are_not_read_until_it_is_lifted() {
    let mut broker = start(&[]);
    let mut admin = broker.connect();
    admin.create_topic("t", 1, &[]);
    // One after another, they are dealt to both shards.
    let [mut first, mut second, mut silent] = [(); 3].map(|()| connect(&broker, "limited"));
    assert_eq!(first.call(BY_NAME, &write(10_400)).throttle_time_ms, 0);
    set_quota(&mut admin, LIMITED, "producer_byte_rate", Some(1.0));

    assert_eq!(debt(first.call(BY_NAME, &write(10_400)).throttle_time_ms), 10);
    assert_eq!(debt(second.call(BY_NAME, &write(10_000)).throttle_time_ms), 20);
    first.send(BY_NAME, &write(1));
    silent.send_one_way(BY_NAME, &ProduceRequest { acks: 0, ..write(1) });
    silent.send_one_way(BY_NAME, &ProduceRequest { acks: 0, ..write(1) });
    eventually("one write with acks=0", || admin.offsets(("t", 0)).1 >= 4);
    assert_eq!(admin.call(BY_NAME, &write(10_000)).throttle_time_ms, 0);
    admin.assert_served();
    assert_eq!(admin.offsets(("t", 0)).1, 5);
    assert_unanswered(&first);
    let throttled = || Metrics::of(&broker).sum("shardlog_throttled_requests_total");
    eventually("their count", || throttled() == 3.0);

    set_quota(&mut admin, LIMITED, "producer_byte_rate", None);
    assert_eq!(first.receive::<ProduceRequest>().throttle_time_ms, 0);
    eventually("the other write with acks=0", || admin.offsets(("t", 0)).1 == 7);

    set_quota(&mut admin, ("user", Some("ANONYMOUS")), "producer_byte_rate", Some(1.0));
    broker.kill();
    broker.restart();
    let debts = ["one", "another"].map(|id| connect(&broker, id).call(BY_NAME, &write(5_300)));
    assert_eq!(debts.map(|it| debt(it.throttle_time_ms)), [5, 10]);
}

#[test]
fn producers_that_leave_instead_of_waiting_keep_no_place_and_leave_a_bounded_debt() {
    let broker = start(&[("quota.producer.default", "1000"), ("max.connections", "30")]);
    broker.connect().create_topic("t", 1, &[]);
    for _ in 0..40 {
        connect(&broker, "limited").call(BY_NAME, &write(100_000));
    }
    assert_eq!(connect(&broker, "limited").call(BY_NAME, &write(1)).throttle_time_ms, 60_000);
}

#[test]
fn a_consumer_in_debt_gets_an_empty_fetch_and_keeps_its_session() {
    let broker = start(&[("quota.consumer.default", "1")]);
    let mut admin = broker.connect();
    admin.create_topic("t", 1, &[]);
    (0..3).for_each(|_| _ = admin.append(("t", 0), noise(0, 10_400)));
    let from = |offset, session_id, session_epoch| FetchRequest {
        session_id,
        session_epoch,
        ..fetch("t", [(0, offset)])
    };

    let mut consumer = connect(&broker, "limited");
    let first = consumer.call(BY_NAME, &from(0, 0, 0));
    let id = first.session_id;
    assert_eq!(first.throttle_time_ms, 0);
    assert_eq!(records(fetched(first).remove(0).unwrap()).len(), 1);
    for (client, request, session_id) in
        [(&mut consumer, from(1, id, 1), id), (&mut connect(&broker, "limited"), from(0, 0, 0), 0)]
    {
        let empty = client.call(BY_NAME, &request);
        assert_eq!((debt(empty.throttle_time_ms), empty.session_id), (10, session_id));
        assert_eq!(empty.responses, []);
    }
    assert_eq!(connect(&broker, "another").call(BY_NAME, &from(0, 0, 0)).throttle_time_ms, 0);

    set_quota(&mut admin, LIMITED, "consumer_byte_rate", Some(1e12));
    let rest = consumer.call(BY_NAME, &FetchRequest { topics: vec![], ..from(1, id, 2) });
    assert_eq!(records(fetched(rest).remove(0).unwrap()).len(), 2);
}

#[test]
fn request_time_is_charged_to_all_but_followers_on_the_brokers_listener() {
    let (clients, brokers) = (harness::free_address(), harness::free_address());
    let broker = start(&[
        ("quota.window.size.seconds", "1000"),
        ("listeners", &format!("PLAINTEXT://{clients},BROKERS://{brokers}")),
        ("listener.security.protocol.map", "PLAINTEXT:PLAINTEXT,BROKERS:PLAINTEXT"),
        ("inter.broker.listener.name", "BROKERS"),
    ]);
    let mut admin = connect(&broker, "admin");
    admin.create_topic("t", 1, &[]);
    set_quota(&mut admin, ("client-id", Some("harness")), "request_percentage", Some(1e-15));
    let longest_ms = 1_000_000;
    assert_eq!(broker.connect().call(BY_NAME, &write(1)).throttle_time_ms, longest_ms);
    assert_eq!(
        broker.connect().call(2, &ApiVersionsRequest::default()).throttle_time_ms,
        longest_ms
    );

    let follower = FetchRequest { replica_id: BrokerId(2), ..fetch("t", [(0, 0)]) };
    let throttle = |address, request: &FetchRequest| {
        Client::connect(address).call(BY_NAME, request).throttle_time_ms
    };
    assert_eq!(throttle(brokers, &follower), 0);
    assert_eq!(throttle(clients, &follower), longest_ms);
    assert_eq!(throttle(brokers, &fetch("t", [(0, 0)])), longest_ms);

    set_quota(&mut admin, ("client-id", Some("admin")), "controller_mutation_rate", Some(1e-3));
    admin.create_topic("all-that-was-saved-and-more", 3, &[]);
    let refused = admin.call(6, &create_topic("refused", 1, &[]));
    assert_eq!(refused.topics[0].error_code, ErrorCode::THROTTLING_QUOTA_EXCEEDED);
    assert_eq!(debt(refused.throttle_time_ms), 2);
}

#[test]
fn an_address_past_its_limits_is_refused() {
    let broker = start(&[("max.connections.per.ip", "2"), ("shard.log.level", "info")]);
    let admitted = || {
        harness::eventually_some("a place", || {
            Some(broker.connect()).and_then(|mut it| is_admitted(&mut it).then_some(it))
        })
    };
    let (mut admin, second) = (admitted(), admitted());
    assert!(!is_admitted(&mut broker.connect()));
    broker.wait_for_line("has reached its max.connections.per.ip");
    drop(second);
    let _second = admitted();

    let nobody = admin.call_latest(&set_setting(EVERY_BROKER, "max.connections.per.ip", "0"));
    assert_eq!(nobody.responses[0].error_code, ErrorCode::INVALID_REQUEST);
    let own = admin.stream().local_addr().unwrap().ip();
    admin.set_setting(THIS_BROKER, "max.connections.per.ip.overrides", &format!("{own}:1000"));
    assert!(is_admitted(&mut broker.connect()));

    set_quota(&mut admin, ("ip", Some(&own.to_string())), "connection_creation_rate", Some(1.0));
    let count = (0..1_000).take_while(|_| is_admitted(&mut broker.connect())).count();
    assert!((10..1_000).contains(&count), "{count}");
}

#[test]
fn a_listener_makes_connections_wait_for_its_rate_and_for_its_own_places() {
    let broker = start(&[("quota.window.num", "1")]);
    let mut admin = broker.connect();
    for name in
        ["max.connection.creation.rate", "listener.name.plaintext.max.connection.creation.rate"]
    {
        admin.set_setting(THIS_BROKER, name, "20");
        let start = Instant::now();
        assert!((0..24).all(|_| is_admitted(&mut broker.connect())));
        assert!(start.elapsed() >= Duration::from_millis(199), "{name}");
        admin.set_setting(THIS_BROKER, name, &i32::MAX.to_string());
    }

    admin.set_setting(THIS_BROKER, "listener.name.plaintext.max.connections", "1");
    let mut waiting = broker.connect();
    waiting.send(0, &ApiVersionsRequest::default());
    admin.assert_served();
    assert_unanswered(&waiting);
    drop(admin);
    assert!(!waiting.receive::<ApiVersionsRequest>().api_keys.is_empty());
}
