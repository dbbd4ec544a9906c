//! Settings and log levels that change while the broker runs.

use std::io::{ErrorKind, Read};

use harness::eventually;
use protocol::messages::api_versions::ApiVersionsRequest;
use protocol::messages::describe_producers::{DescribeProducersRequest, TopicRequest};
use protocol::records::BatchBuilder;
use protocol::{ErrorCode, PartitionIndex, ProducerEpoch};

use crate::launch::start;
use crate::requests::{self, Requests, Resource, THIS_BROKER};

const LOGGERS: Resource = (8, "1");

#[test]
fn max_connections_falls_and_rises() {
    let broker = start(&[]);
    let [mut first, mut second] = [(); 2].map(|()| broker.connect());
    second.assert_served();
    first.set_setting(THIS_BROKER, "max.connections", "1");
    drop(second);

    let mut third = broker.connect();
    third.send(0, &ApiVersionsRequest::default());
    first.assert_served();
    third.stream().set_nonblocking(true).unwrap();
    assert_eq!(third.stream().read(&mut [0]).unwrap_err().kind(), ErrorKind::WouldBlock);
    third.stream().set_nonblocking(false).unwrap();
    first.set_setting(THIS_BROKER, "max.connections", "2");
    assert!(!third.receive::<ApiVersionsRequest>().api_keys.is_empty());
}

#[test]
fn the_cleaner_and_the_producers_obey_new_settings() {
    let broker = start(&[
        ("log.cleaner.backoff.ms", "86400000"),
        ("producer.id.expiration.check.interval.ms", "10"),
    ]);
    let mut client = broker.connect();
    client.create_topic(
        "table",
        1,
        &[("cleanup.policy", "compact"), ("max.compaction.lag.ms", "1")],
    );
    for value in ["old", "new"] {
        let mut batch = BatchBuilder::default();
        batch.push(requests::now_ms(), Some(b"key"), Some(value.as_bytes()));
        client.try_append(("table", 0), batch.finish().to_bytes()).unwrap();
    }
    client.set_setting(THIS_BROKER, "log.cleaner.backoff.ms", "10");
    eventually("a clean", || {
        requests::records(client.try_fetch(("table", 0), 0).unwrap()).len() == 1
    });

    client.create_topic("t", 1, &[]);
    let id = client.new_producer_id();
    client.try_append(("t", 0), requests::idempotent_batch(id, 0, "a")).unwrap();
    let topics =
        vec![TopicRequest { name: "t".into(), partition_indexes: vec![PartitionIndex(0)] }];
    let describe = DescribeProducersRequest { topics };
    let count =
        || broker.connect().call_latest(&describe).topics[0].partitions[0].active_producers.len();
    assert_eq!(count(), 1);
    client.set_setting(THIS_BROKER, "producer.id.expiration.ms", "1");
    eventually("the producer to be forgotten", || count() == 0);

    let mut write_unannounced = |verifies| {
        client.set_setting(THIS_BROKER, "transaction.partition.verification.enable", verifies);
        let builder = BatchBuilder::default().producer(id, ProducerEpoch(0), 0).transactional();
        let mut request =
            requests::produce("t", [(0, requests::finish(builder, requests::now_ms(), "b"))]);
        request.transactional_id = Some("x".into());
        client.call(11, &request).responses[0].partition_responses[0].error_code
    };
    assert_ne!(write_unannounced("true"), ErrorCode::NONE);
    assert_eq!(write_unannounced("false"), ErrorCode::NONE);
}

#[test]
fn a_log_level_changes_for_one_part_at_once() {
    let mut broker = start(&[("shard.log.level", "info")]);
    let mut client = broker.connect();
    client.set_setting(LOGGERS, "root", "ERROR");
    client.set_setting(LOGGERS, "shardlog.node.control", "INFO");
    assert_eq!(client.setting(LOGGERS, "shardlog.api"), "ERROR");
    broker.stop();
    let log = broker.log();
    assert!(log.contains(" stopping") && !log.contains(" stopped"), "{log}");
}
