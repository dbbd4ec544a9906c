//! Fetches that wait, that are large, or that nobody reads.

use std::fs;

use harness::{Broker, Client, eventually};
use protocol::ErrorCode;
use protocol::messages::fetch::FetchRequest;

use crate::bad_input::{SMALL_MEMORY, padded};
use crate::launch::{descriptors, start};
use crate::requests::{BY_NAME, MIB, Requests, fetch, fetched, long_poll, noise, records};

#[test]
fn a_parked_fetch_wakes_for_a_record_on_either_shard() {
    let broker = start(&[]);
    let mut producer = broker.connect();
    producer.create_topic("t", 2, &[]);
    let mut consumers = [broker.connect(), broker.connect()];
    for (index, offsets) in [(0, [(0, 0), (1, 0)]), (1, [(0, 1), (1, 0)])] {
        consumers.iter_mut().for_each(|client| client.send(BY_NAME, &long_poll("t", offsets)));
        let_fetches_park(&broker);
        producer.append(("t", index), "a");
        for consumer in &mut consumers {
            assert_eq!(record_counts(consumer), [1 - index as usize, index as usize]);
        }
    }
}

#[test]
fn min_bytes_adds_up_over_the_shards() {
    let broker = start(&[]);
    let (mut producer, mut consumer) = (broker.connect(), broker.connect());
    producer.create_topic("t", 2, &[]);
    consumer.send(BY_NAME, &FetchRequest { min_bytes: 2500, ..long_poll("t", [(0, 0), (1, 0)]) });
    for index in [0, 1, 0] {
        let_fetches_park(&broker);
        producer.append(("t", index), noise(0, 1000));
    }
    assert_eq!(record_counts(&mut consumer), [2, 1]);

    consumer.send(BY_NAME, &FetchRequest { max_wait_ms: 20, ..long_poll("t", [(0, 2), (1, 1)]) });
    assert_eq!(record_counts(&mut consumer), [0, 0]);
}

#[test]
fn a_parked_fetch_ends_with_its_topic() {
    let broker = start(&[]);
    broker.connect().create_topic("t", 1, &[]);
    let mut consumers = [broker.connect(), broker.connect()];
    consumers.iter_mut().for_each(|client| client.send(BY_NAME, &long_poll("t", [(0, 0)])));
    let_fetches_park(&broker);
    broker.connect().delete_topic("t");
    for consumer in &mut consumers {
        let error = fetched(consumer.receive::<FetchRequest>()).remove(0).unwrap_err();
        let gone = [ErrorCode::NOT_LEADER_OR_FOLLOWER, ErrorCode::UNKNOWN_TOPIC_OR_PARTITION];
        assert!(gone.contains(&error), "{error:?}");
    }
}

#[test]
fn a_parked_fetch_ends_when_its_client_leaves_and_does_not_delay_a_stop() {
    let mut broker = start(&[]);
    let mut staying = broker.connect();
    staying.create_topic("t", 2, &[]);
    staying.send(BY_NAME, &long_poll("t", [(0, 0), (1, 0)]));
    let sockets = || descriptors(&broker).iter().filter(|fd| fd.starts_with("socket:")).count();
    let before = sockets();
    let mut leaving: Vec<_> = (0..20).map(|_| broker.connect()).collect();
    leaving.iter_mut().for_each(|client| client.send(BY_NAME, &long_poll("t", [(0, 0), (1, 0)])));
    eventually("their connections", || sockets() == before + leaving.len());
    drop(leaving);
    eventually("their connections' end", || sockets() == before);
    broker.stop();
}

#[test]
fn parked_fetches_do_not_keep_the_memory_that_others_need() {
    let broker = start(&[SMALL_MEMORY]);
    broker.connect().create_topic("t", 1, &[]);
    for (count, frame_bytes) in [(400, 12_000), (2, 3 * MIB)] {
        let mut parked: Vec<_> = (0..count).map(|_| broker.connect()).collect();
        for client in &mut parked {
            let frame = client.frame(BY_NAME, &long_poll("t", [(0, 0)]));
            client.send_bytes(&padded(frame, frame_bytes));
        }
        [broker.connect(), broker.connect()].iter_mut().for_each(Client::assert_served);
    }
}

#[test]
fn fetches_of_every_size_return_exactly_the_stored_bytes() {
    let mut broker = start(&[]);
    let mut client = broker.connect();
    client.create_topic("t", 2, &[]);
    let sizes = [1, 100, 5000, MIB - 100, 70_000, 3, MIB / 2, MIB / 2, 20_000, 9];
    for (seed, size) in (0..).zip(sizes) {
        (0..2).for_each(|index| _ = client.append(("t", index), noise(seed + index as u64, size)));
    }
    let stored = [0, 1].map(|i| fs::read(&broker.segment_files("t", i, "log")[0]).unwrap());

    // From the tail that is still in memory, and then from the files.
    for _ in 0..2 {
        let (mut client, mut position) = (broker.connect(), 0);
        for offset in 0..sizes.len() as i64 {
            let size = i32::from_be_bytes(*stored[0][position + 8..].first_chunk().unwrap());
            let next_position = position + 12 + size as usize;
            let mut request = fetch("t", [(0, offset), (1, offset)]);
            for (bytes, stored) in fetched(client.call(BY_NAME, &request)).iter().zip(&stored) {
                assert!(bytes.as_deref() == Ok(&stored[position..]), "from offset {offset}");
            }
            request.max_bytes = 1;
            let first_only = fetched(client.call(BY_NAME, &request));
            assert!(first_only[0].as_deref() == Ok(&stored[0][position..next_position]));
            assert_eq!(first_only[1].as_deref(), Ok(&[][..]));
            position = next_position;
        }
        broker.kill();
        broker.restart();
    }
}

#[test]
fn consumers_that_stop_reading_hold_up_nobody_and_lose_nothing() {
    let broker = start(&[SMALL_MEMORY, ("socket.send.buffer.bytes", "65536")]);
    let mut client = broker.connect();
    client.create_topic("t", 1, &[]);
    (0..4).for_each(|seed| _ = client.append(("t", 0), noise(seed, MIB / 2)));
    let stored = fs::read(&broker.segment_files("t", 0, "log")[0]).unwrap();

    let mut stalled: Vec<_> = (0..80).map(|_| broker.connect()).collect();
    for consumer in &mut stalled {
        (0..2).for_each(|_| consumer.send(BY_NAME, &fetch("t", [(0, 0)])));
        consumer.stream().peek(&mut [0]).unwrap();
    }
    assert!(client.try_fetch(("t", 0), 0).unwrap() == stored);
    [broker.connect(), broker.connect()].iter_mut().for_each(Client::assert_served);

    for consumer in stalled.iter_mut().step_by(7) {
        for _ in 0..2 {
            assert!(fetched(consumer.receive::<FetchRequest>())[0].as_deref() == Ok(&stored[..]));
        }
    }
}

/// A round trip through each shard, behind the fetches that were sent before it.
fn let_fetches_park(broker: &Broker) {
    for mut client in [broker.connect(), broker.connect()] {
        client.offsets(("t", 0));
    }
}

#[track_caller]
fn record_counts(consumer: &mut Client) -> Vec<usize> {
    let partitions = fetched(consumer.receive::<FetchRequest>());
    partitions.into_iter().map(|bytes| records(bytes.unwrap()).len()).collect()
}
