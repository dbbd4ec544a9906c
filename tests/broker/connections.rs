//! A connection's order of requests, and its beginning and end.

use std::io::{ErrorKind, Read, Write};
use std::net::Shutdown;
use std::time::{Duration, Instant};

use harness::{Client, eventually};
use protocol::messages::api_versions::ApiVersionsRequest;
use protocol::messages::fetch::FetchRequest;
use protocol::messages::list_offsets::ListOffsetsRequest;
use protocol::messages::produce::ProduceRequest;
use protocol::records::{BatchBuilder, Compression};

use crate::bad_input::SMALL_MEMORY;
use crate::launch::start;
use crate::requests::{
    BY_NAME, MIB, Requests, batch, fetch, fetched, finish, list_offset, noise, now_ms, outcomes,
    produce, records,
};

#[test]
fn pipelined_requests_across_shards_take_effect_and_are_answered_in_order() {
    const REQUESTS: i64 = 300;
    let broker = start(&[]);
    let mut client = broker.connect();
    client.create_topic("t", 2, &[]);
    // A large or compressed batch takes longer to check than those behind it.
    let value = |step: i64| noise(step as u64, if step % 13 == 0 { 100_000 } else { 10 });
    let has_reply = |step| step % 5 != 1;

    let mut bytes = Vec::new();
    let mut encoder = broker.connect();
    for step in 0..REQUESTS {
        let codec = Compression::ALL[step as usize % Compression::ALL.len()];
        let batch = finish(BatchBuilder::new(codec), now_ms(), value(step));
        let request =
            produce("t", [(step as i32 % 2, batch.clone()), (1 - step as i32 % 2, batch)]);
        bytes.extend(match has_reply(step) {
            true => client
                .frame(BY_NAME, &ProduceRequest { acks: [1, -1][step as usize % 2], ..request }),
            false => encoder.frame(BY_NAME, &ProduceRequest { acks: 0, ..request }),
        });
        match step % 37 {
            0 => bytes.extend(client.frame(7, &list_offset(("t", 1), -1))),
            1 => bytes.extend(client.frame(BY_NAME, &fetch("t", [(0, step)]))),
            _ => {}
        }
    }
    let mut stream = client.stream().try_clone().unwrap();
    let sender = std::thread::spawn(move || stream.write_all(&bytes).unwrap());

    for step in 0..REQUESTS {
        if has_reply(step) {
            assert_eq!(outcomes(client.receive::<ProduceRequest>()), [Ok(step); 2]);
        }
        if step % 37 == 0 {
            let response = client.receive::<ListOffsetsRequest>();
            assert_eq!(response.topics[0].partitions[0].offset.0, step + 1);
        } else if step % 37 == 1 {
            let seen = records(fetched(client.receive::<FetchRequest>()).remove(0).unwrap());
            assert_eq!(seen.iter().map(|record| record.offset.0).collect::<Vec<_>>(), [step]);
        }
    }
    sender.join().unwrap();
    let expected: Vec<_> = (0..REQUESTS).map(value).collect();
    assert!((0..2).all(|index| client.values(("t", index)) == expected));
}

#[test]
fn a_request_may_arrive_a_byte_at_a_time() {
    let broker = start(&[]);
    let mut client = broker.connect();
    client.create_topic("t", 1, &[]);
    for byte in client.frame(BY_NAME, &produce("t", [(0, batch("a"))])) {
        client.send_bytes(&[byte]);
    }
    assert_eq!(outcomes(client.receive::<ProduceRequest>()), [Ok(0)]);
}

#[test]
fn a_client_that_half_closes_still_gets_its_answers() {
    let broker = start(&[]);
    let mut client = broker.connect();
    client.create_topic("t", 1, &[]);
    client.send(BY_NAME, &produce("t", [(0, batch(noise(0, MIB / 2)))]));
    client.send(BY_NAME, &fetch("t", [(0, 0)]));
    client.stream().shutdown(Shutdown::Write).unwrap();
    assert_eq!(outcomes(client.receive::<ProduceRequest>()), [Ok(0)]);
    assert_eq!(records(fetched(client.receive::<FetchRequest>()).remove(0).unwrap()).len(), 1);
    client.expect_close();
}

#[test]
fn what_was_sent_with_acks_0_before_a_close_is_stored() {
    let broker = start(&[]);
    broker.connect().create_topic("t", 1, &[]);
    let mut client = broker.connect();
    let request = ProduceRequest { acks: 0, ..produce("t", [(0, batch("a"))]) };
    (0..1000).for_each(|_| client.send_one_way(BY_NAME, &request));
    drop(client);
    let mut client = broker.connect();
    eventually("every record", || client.offsets(("t", 0)) == (0, 1000));
}

#[test]
fn a_failure_with_acks_0_closes_the_connection_after_the_earlier_replies() {
    let broker = start(&[]);
    let mut client = broker.connect();
    client.create_topic("t", 1, &[]);
    let good = client.frame(BY_NAME, &produce("t", [(0, batch("a"))]));
    let bad = client.frame(BY_NAME, &ProduceRequest { acks: 0, ..produce("t", [(9, batch("b"))]) });
    client.send_bytes(&[good, bad].concat());
    assert_eq!(outcomes(client.receive::<ProduceRequest>()), [Ok(0)]);
    client.expect_close();
    broker.wait_for_line("acks=0");
}

#[test]
fn producers_that_do_not_read_their_acks_hold_up_nobody() {
    let broker = start(&[SMALL_MEMORY]);
    broker.connect().create_topic("t", 2, &[]);
    // Each answer is long, since it has an error for each of many partitions.
    let batches = (0..2).map(|index| (index, batch("a")));
    let request = produce("t", batches.chain((2..500).map(|index| (index, Default::default()))));
    let mut deaf = [broker.connect(), broker.connect()].map(|mut client| {
        let sent = send_until_blocked(&mut client, &request);
        (client, sent)
    });
    broker.connect().assert_served();

    let mut offsets = Vec::new();
    for (client, sent) in &mut deaf {
        offsets
            .extend((0..*sent).map(|_| outcomes(client.receive::<ProduceRequest>())[0].unwrap()));
    }
    offsets.sort();
    assert_eq!(offsets, (0..offsets.len() as i64).collect::<Vec<_>>());
}

/// Returns how many were sent whole.
fn send_until_blocked(client: &mut Client, request: &ProduceRequest) -> usize {
    rustix::net::sockopt::set_socket_send_buffer_size(client.stream(), 16 * 1024).unwrap();
    client.stream().set_write_timeout(Some(Duration::from_millis(500))).unwrap();
    let sent = (0..100_000).position(|_| client.try_send(BY_NAME, request).is_err());
    sent.expect("the broker reads on without bound")
}

#[test]
fn an_idle_connection_is_closed_and_no_sooner_than_its_time() {
    const IDLE_MAX: Duration = Duration::from_millis(1000);
    let broker = start(&[("connections.max.idle.ms", &IDLE_MAX.as_millis().to_string())]);
    let (mut silent, mut half_way, mut client) =
        (broker.connect(), broker.connect(), broker.connect());
    half_way.send_bytes(&[0, 0, 0, 20, 0]);
    let before_last_request = Instant::now();
    client.call(0, &ApiVersionsRequest::default());
    client.expect_close();
    assert!(before_last_request.elapsed() >= IDLE_MAX);
    silent.expect_close();
    half_way.expect_close();
}

#[test]
fn clients_cannot_fill_a_listener_that_is_there_for_replication() {
    let (clients, brokers) = (harness::free_address(), harness::free_address());
    let broker = start(&[
        ("max.connections", "1"),
        ("listeners", &format!("PLAINTEXT://{clients},BROKERS://{brokers}")),
        ("listener.security.protocol.map", "PLAINTEXT:PLAINTEXT,BROKERS:PLAINTEXT"),
        ("inter.broker.listener.name", "BROKERS"),
    ]);
    let mut client = broker.connect();
    client.assert_served();
    Client::connect(brokers).assert_served();
}

#[test]
fn a_client_past_max_connections_waits_for_a_place() {
    let broker = start(&[("max.connections", "2")]);
    let [first, mut second, mut third] = [(); 3].map(|()| broker.connect());
    third.send(0, &ApiVersionsRequest::default());
    second.assert_served();

    third.stream().set_nonblocking(true).unwrap();
    assert_eq!(third.stream().read(&mut [0]).unwrap_err().kind(), ErrorKind::WouldBlock);
    third.stream().set_nonblocking(false).unwrap();
    drop(first);
    assert!(!third.receive::<ApiVersionsRequest>().api_keys.is_empty());
}
