//! Admin requests in a cluster.

use std::collections::BTreeSet;
use std::fs;

use harness::{Broker, Metadata, eventually};
use protocol::ErrorCode;
use protocol::messages::create_partitions::{CreatePartitionsRequest, CreatePartitionsTopic};
use protocol::messages::describe_configs::{DescribeConfigsRequest, DescribeConfigsResource};
use protocol::messages::init_producer_id::InitProducerIdRequest;

use crate::records::{identical_replicas, numbers, write};
use crate::start_on;
use crate::topics::{self, TOPIC, TOPIC_RESOURCE, counted, try_create};

harness::on_each_store! {
    any_broker_takes_admin_requests_and_shows_their_outcome_at_once,
    producer_ids_differ_between_brokers_and_their_runs,
    a_broker_that_was_down_sets_a_deleted_topic_aside,
    a_broker_that_was_down_keeps_old_records_out_of_a_namesake,
}

fn retention(broker: &Broker, topic: &str) -> Option<String> {
    let resource = DescribeConfigsResource {
        resource_type: TOPIC_RESOURCE,
        resource_name: topic.into(),
        configuration_keys: Some(vec!["retention.ms".into()]),
    };
    let request = DescribeConfigsRequest { resources: vec![resource], ..Default::default() };
    let result = broker.connect().call_latest(&request).results.remove(0);
    Some(result.configs.first()?.value.as_ref()?.to_string())
}

/// How the names of the topic's directories end: in a partition, `delete` or `stray`.
fn directories(broker: &Broker) -> Vec<String> {
    let entries = fs::read_dir(&broker.log_dirs()[0]).unwrap().flatten();
    let names = entries.map(|entry| entry.file_name().into_string().unwrap());
    let ends = names.filter_map(|name| Some(name.strip_prefix(TOPIC)?.rsplit('-').next()?.into()));
    BTreeSet::from_iter(ends).into_iter().collect()
}

fn any_broker_takes_admin_requests_and_shows_their_outcome_at_once(store: Metadata) {
    let cluster = start_on(store, &[]);
    for id in 1..=3 {
        let (broker, name) = (cluster.node(id), format!("through-{id}"));
        let mut client = broker.connect();
        assert_eq!(try_create(&mut client, counted(&name, 2, 3)), ErrorCode::NONE);
        assert_eq!(try_create(&mut client, counted(&name, 2, 3)), ErrorCode::TOPIC_ALREADY_EXISTS);

        let grown =
            CreatePartitionsTopic { name: name.as_str().into(), count: 5, assignments: None };
        let request = CreatePartitionsRequest { topics: vec![grown], ..Default::default() };
        assert_eq!(client.call_latest(&request).results[0].error_code, ErrorCode::NONE);
        assert_eq!(cluster.wait_until_in_sync(&name).len(), 5);

        topics::set(&mut client, &name, "retention.ms", "12345");
        assert_eq!(retention(broker, &name).as_deref(), Some("12345"));
        topics::delete(&mut client, &name);
        assert_eq!(retention(broker, &name), None);
    }
}

fn producer_ids_differ_between_brokers_and_their_runs(store: Metadata) {
    let mut cluster = start_on(store, &[]);
    let request = InitProducerIdRequest { transactional_id: None, ..Default::default() };
    let mut ids = BTreeSet::new();
    for _ in 0..2 {
        for id in 1..=3 {
            let response = cluster.node(id).connect().call_latest(&request);
            assert_eq!(response.error_code, ErrorCode::NONE);
            assert!(ids.insert(response.producer_id), "{response:?} repeats one of {ids:?}");
        }
        cluster.kill(&[1, 2, 3]);
        cluster.start_all();
    }
}

fn a_broker_that_was_down_sets_a_deleted_topic_aside(store: Metadata) {
    let mut cluster = start_on(store, &[]);
    topics::create(&cluster, &[&[1, 2, 3]], &[]);
    write(&cluster, 0..10);
    cluster.kill(&[3]);
    topics::delete(&mut cluster.connect(), TOPIC);

    cluster.start(&[3]);
    assert_eq!(directories(cluster.node(3)), ["stray"]);
    for id in [1, 2] {
        eventually("the directory's removal", || directories(cluster.node(id)).is_empty());
    }
}

fn a_broker_that_was_down_keeps_old_records_out_of_a_namesake(store: Metadata) {
    let mut cluster = start_on(store, &[]);
    topics::create(&cluster, &[&[1, 2, 3]], &[]);
    write(&cluster, 0..10);
    cluster.kill(&[3]);
    topics::delete(&mut cluster.connect(), TOPIC);
    let namesake = topics::assigned(&[&[1, 2, 3]], &[]);
    assert_eq!(try_create(&mut cluster.connect(), namesake), ErrorCode::NONE);
    write(&cluster, 0..12);

    cluster.start(&[3]);
    assert_eq!(numbers(&identical_replicas(&cluster, 0)), Vec::from_iter(0..12));
    assert_eq!(directories(cluster.node(3)), ["0", "stray"]);
}
