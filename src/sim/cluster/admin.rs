//! An operator's calls: creating and deleting topics, deleting records, and elections.

use std::time::Duration;

use protocol::messages::create_topics::{
    CreatableTopic, CreatableTopicConfig, CreateTopicsRequest,
};
use protocol::messages::delete_records::{
    DeleteRecordsPartition, DeleteRecordsRequest, DeleteRecordsTopic,
};
use protocol::messages::delete_topics::{DeleteTopicState, DeleteTopicsRequest};
use protocol::messages::elect_leaders::{ElectLeadersRequest, TopicPartitions};
use protocol::{ErrorCode, Offset};

use super::client::Client;
use super::pick;
use super::shape::{Fate, TopicShape};
use crate::host::Clock;

const UNCLEAN: i8 = 1;

pub(super) async fn create_topics(client: &mut Client) {
    for topic in client.shared.shape.topics.clone() {
        create(client, topic).await;
    }
}

pub(super) async fn administer(client: &mut Client) {
    while !client.is_ending() {
        give_up_wiped_disks(client).await;
        let topic = pick(&mut client.rng, &client.shared.shape.topics);
        match topic.fate {
            Fate::DeleteRecords => _ = delete_records(client, topic).await,
            Fate::Recreated if client.rng.u8(..3) == 0 => recreate(client, topic).await,
            _ => {
                let request = ElectLeadersRequest { topic_partitions: None, ..Default::default() };
                client.call_any(&request).await;
            }
        }
        client.host.sleep(Duration::from_millis(client.rng.u64(..1500))).await;
    }
}

async fn give_up_wiped_disks(client: &mut Client) {
    let waiting = {
        let monitor = client.shared.monitor.borrow();
        let waiting = monitor.ledgers.iter().filter(|(_, ledger)| ledger.awaits_wiped_disk());
        Vec::from_iter(waiting.map(|(id, ledger)| TopicPartitions {
            topic: ledger.topic.clone(),
            partitions: vec![id.index],
        }))
    };
    if !waiting.is_empty() {
        let (election_type, topic_partitions) = (UNCLEAN, Some(waiting));
        client
            .call_any(&ElectLeadersRequest {
                election_type,
                topic_partitions,
                ..Default::default()
            })
            .await;
    }
}

async fn create(client: &mut Client, topic: TopicShape) {
    let config = |(name, value): (&str, String)| CreatableTopicConfig {
        name: name.into(),
        value: Some(value.into()),
    };
    let topics = vec![CreatableTopic {
        name: topic.name.into(),
        num_partitions: topic.partitions,
        replication_factor: topic.factor,
        assignments: Vec::new(),
        configs: topic.configs().into_iter().map(config).collect(),
    }];
    let request = CreateTopicsRequest { topics, ..Default::default() };
    loop {
        match client.call_any(&request).await.map(|response| response.topics[0].error_code) {
            Some(ErrorCode::NONE | ErrorCode::TOPIC_ALREADY_EXISTS) => return,
            None | Some(ErrorCode::REQUEST_TIMED_OUT | ErrorCode::INVALID_REPLICATION_FACTOR) => {}
            Some(error) => panic!("creating {topic:?} has failed with {error}"),
        }
        client.rest().await;
    }
}

async fn recreate(client: &mut Client, topic: TopicShape) {
    let topic_id = client.shared.monitor.borrow().image().topic(topic.name).map(|topic| topic.id);
    let topics = Vec::from_iter(topic_id.map(|topic_id| DeleteTopicState { name: None, topic_id }));
    client.call_any(&DeleteTopicsRequest { topics, ..Default::default() }).await;
    create(client, topic).await;
}

async fn delete_records(client: &mut Client, topic: TopicShape) -> Option<()> {
    let (mut connection, routes) = client.visit_leader(topic.name).await?;
    let kept = pick(&mut client.rng, &[0, 0, 3, 20]);
    let partitions = routes.iter().map(|route| {
        let mut ledger = client.ledger(route.partition);
        let offset = (ledger.committed + -kept).max(Offset::ZERO);
        ledger.history.removable_below = ledger.history.removable_below.max(offset);
        DeleteRecordsPartition { partition_index: route.partition.index, offset }
    });
    let topics =
        vec![DeleteRecordsTopic { name: topic.name.into(), partitions: partitions.collect() }];
    connection.call(&DeleteRecordsRequest { topics, timeout_ms: 1000 }).await.map(drop)
}
