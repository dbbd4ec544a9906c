//! Drives the controller as a quorum would, and compares its replies and its exact records.

mod configs;
mod topics;

use protocol::messages::create_topics::CreatableTopic;
use protocol::{BrokerId, ErrorCode, TopicId};

use super::*;

struct Cluster {
    controller: Controller,
    image: Image,
}

impl Cluster {
    /// With brokers 1 to `brokers`.
    fn new(brokers: i32, settings: &[(&str, &str)]) -> Self {
        let controller = Controller::new(Arc::new(Settings::for_tests(settings)), 7);
        let mut cluster = Self { controller, image: Image::default() };
        for id in 1..=brokers {
            cluster.register(id);
        }
        cluster
    }

    fn commit<T>(&mut self, decision: Decision<T>) -> Decision<T> {
        decision.records.iter().for_each(|record| self.image.apply(record));
        decision
    }

    fn register(&mut self, id: i32) -> Decision<BrokerEpoch> {
        let broker = Broker { id: BrokerId(id), epoch: BrokerEpoch(99), ..Broker::default() };
        let decision = self.controller.register_broker(&self.image, broker);
        self.commit(decision)
    }

    fn handle(&mut self, request: AdminRequest) -> Decision<AdminResponse> {
        let decision = self.controller.handle(&self.image, request);
        self.commit(decision)
    }

    /// The error code of each entry of the reply, and the records.
    fn ask(&mut self, request: AdminRequest) -> (Vec<ErrorCode>, Vec<Record>) {
        macro_rules! codes {
            ($entries:expr) => {
                $entries.iter().map(|entry| entry.error_code).collect()
            };
        }
        let Decision { records, reply } = self.handle(request);
        let codes = match reply {
            AdminResponse::CreateTopics(reply) => codes!(reply.topics),
            AdminResponse::DeleteTopics(reply) => codes!(reply.responses),
            AdminResponse::CreatePartitions(reply) => codes!(reply.results),
            AdminResponse::AlterConfigs(reply) => codes!(reply.responses),
            AdminResponse::IncrementalAlterConfigs(reply) => codes!(reply.responses),
        };
        (codes, records)
    }

    #[track_caller]
    fn refuses(&mut self, request: AdminRequest, codes: &[ErrorCode]) {
        assert_eq!(self.ask(request.clone()), (codes.to_vec(), vec![]), "{request:?}");
    }

    fn add(&mut self, topic: CreatableTopic) -> TopicId {
        let name = topic.name.clone();
        self.handle(create([topic]));
        self.image.topic(&name).unwrap().id
    }
}

fn topic(name: &str, num_partitions: i32, replication_factor: i16) -> CreatableTopic {
    CreatableTopic { name: name.into(), num_partitions, replication_factor, ..Default::default() }
}

fn create(topics: impl Into<Vec<CreatableTopic>>) -> AdminRequest {
    AdminRequest::CreateTopics(CreateTopicsRequest { topics: topics.into(), ..Default::default() })
}

fn ids(brokers: &[i32]) -> Vec<BrokerId> {
    brokers.iter().copied().map(BrokerId).collect()
}

/// A partition that its first replica leads, with both of its epochs at `epoch`.
fn partition(topic_id: TopicId, index: i32, replicas: &[i32], epoch: i32) -> Record {
    let partition = Partition {
        replicas: ids(replicas),
        isr: ids(replicas),
        leader: BrokerId(replicas[0]),
        leader_epoch: LeaderEpoch(epoch),
        partition_epoch: epoch,
        ..Partition::default()
    };
    let index = protocol::PartitionIndex(index);
    Record::Partition(crate::metadata::PartitionRecord { topic_id, index, partition })
}

#[test]
fn a_restart_raises_the_epochs_of_the_broker_and_of_what_it_leads() {
    let mut cluster = Cluster::new(2, &[]);
    let id = cluster.add(topic("a", 3, 1));
    let broker = Broker { id: BrokerId(1), epoch: BrokerEpoch(3), ..Broker::default() };
    let records =
        vec![Record::Broker(broker), partition(id, 0, &[1], 1), partition(id, 2, &[1], 1)];
    assert_eq!(cluster.register(1), Decision { records, reply: BrokerEpoch(3) });
}

#[test]
fn producer_ids_are_not_reused_after_a_restart_from_a_snapshot() {
    let mut before = Cluster::new(1, &[]);
    let decision = before.controller.allocate_producer_ids(&before.image);
    assert_eq!(before.commit(decision).reply, 0..1000);

    let mut after = Cluster::new(0, &[]);
    after.commit(Decision { records: before.image.records(), reply: () });
    let records = vec![Record::ProducerIds(ProducerIdsRecord { next: 2000 })];
    let decision = after.controller.allocate_producer_ids(&after.image);
    assert_eq!(decision, Decision { records, reply: 1000..2000 });
}
