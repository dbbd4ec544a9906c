//! The internal topics of a lone broker, and the limit on producers.

use harness::{Client, eventually, eventually_some};
use protocol::messages::find_coordinator::{Coordinator, FindCoordinatorRequest};
use protocol::messages::init_producer_id::InitProducerIdRequest;
use protocol::records::BatchBuilder;
use protocol::{ErrorCode, ProducerEpoch, ProducerId};

use crate::launch::start;
use crate::requests::{
    BY_NAME, Requests, THIS_BROKER, delete_topic, finish, idempotent_batch, now_ms, outcomes,
    produce,
};

fn find(client: &mut Client, key_type: i8) -> Coordinator {
    let coordinator_keys = vec!["any".into()];
    let request = FindCoordinatorRequest { key_type, coordinator_keys, ..Default::default() };
    client.call_latest(&request).coordinators.remove(0)
}

#[test]
fn a_lone_broker_coordinates_without_settings_and_after_a_kill() {
    let mut broker = start(&[]);
    let init = |client: &mut Client| {
        eventually("a coordinator", || find(client, 1).error_code == ErrorCode::NONE);
        let request = InitProducerIdRequest {
            transactional_id: Some("any".into()),
            transaction_timeout_ms: 1000,
            ..Default::default()
        };
        eventually_some("a producer id", || {
            let response = client.call_latest(&request);
            (response.error_code == ErrorCode::NONE)
                .then_some((response.producer_id, response.producer_epoch.0))
        })
    };
    let (id, epoch) = init(&mut broker.connect());
    broker.kill();
    broker.restart();
    assert_eq!(init(&mut broker.connect()), (id, epoch + 1));
}

#[test]
fn a_replication_factor_that_was_set_is_not_lowered() {
    let broker = start(&[("offsets.topic.replication.factor", "3")]);
    let mut client = broker.connect();
    let refusal = eventually_some("the cause", || {
        let found = find(&mut client, 0);
        assert_eq!(found.error_code, ErrorCode::COORDINATOR_NOT_AVAILABLE);
        found.error_message.filter(|message| message.contains("cannot be created"))
    });
    assert!(refusal.contains("offsets.topic.replication.factor"), "{refusal}");
    broker.wait_for_line("__consumer_offsets cannot be created");
}

#[test]
fn past_the_limit_only_new_producers_are_refused_until_there_is_room() {
    let broker = start(&[("shard.producer.ids.max", "3")]);
    let mut client = broker.connect();
    client.create_topic("t", 1, &[]);
    let request =
        |id, sequence| produce("t", [(0, idempotent_batch(ProducerId(id), sequence, "a"))]);
    for id in 0..3 {
        assert_eq!(outcomes(client.call(BY_NAME, &request(id, 0))), [Ok(id)]);
    }
    let response = client.call(BY_NAME, &request(3, 0));
    let message = response.responses[0].partition_responses[0].error_message.clone();
    assert!(message.unwrap().contains("shard.producer.ids.max"));
    assert_eq!(outcomes(response), [Err(ErrorCode::POLICY_VIOLATION)]);
    assert_eq!(outcomes(client.call(BY_NAME, &request(0, 1))), [Ok(3)]);
    assert_eq!(client.append(("t", 0), "not idempotent"), 4);

    client.call(5, &delete_topic("t"));
    client.create_topic("t", 1, &[]);
    eventually("room", || outcomes(client.call(BY_NAME, &request(3, 0))) == [Ok(0)]);
}

#[test]
fn expired_producers_that_a_start_finds_in_the_log_leave_room_for_new_ones() {
    let mut broker = start(&[]);
    let mut client = broker.connect();
    client.create_topic("t", 1, &[]);
    for id in 0..100 {
        let builder = BatchBuilder::default().producer(ProducerId(id), ProducerEpoch(0), 0);
        client.try_append(("t", 0), finish(builder, now_ms() - 2 * 86_400_000, "old")).unwrap();
    }
    broker.kill();
    broker.set("shard.producer.ids.max", "50").restart();
    let mut client = broker.connect();
    assert_eq!(client.append(("t", 0), "not idempotent"), 100);
    assert_eq!(client.try_append(("t", 0), idempotent_batch(ProducerId(100), 0, "a")), Ok(101));
}

#[test]
fn a_start_forgets_no_producer_that_a_dynamic_setting_keeps() {
    let mut broker = start(&[]);
    let mut client = broker.connect();
    client.create_topic("t", 20, &[]);
    client.set_setting(THIS_BROKER, "producer.id.expiration.ms", "86400000");
    let batch = idempotent_batch(ProducerId(0), 0, "a");
    let request = produce("t", (0..20).map(|index| (index, batch.clone())));
    assert_eq!(outcomes(client.call(BY_NAME, &request)), [Ok(0); 20]);
    broker.stop();
    broker.set("producer.id.expiration.ms", "1");
    broker.set("producer.id.expiration.check.interval.ms", "1").restart();
    assert_eq!(outcomes(broker.connect().call(BY_NAME, &request)), [Ok(0); 20]);
}
