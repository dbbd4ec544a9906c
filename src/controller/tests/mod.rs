//! Drives the controller as a quorum would, and compares its replies and its exact records.

mod balancing;
mod brokers;
mod configs;
mod elections;
mod forwarding;
mod hand_offs;
mod histories;
mod mutations;
mod placement;
mod reassignments;
mod topics;

use std::time::Duration;

use protocol::messages::create_topics::{
    CreatableReplicaAssignment, CreatableTopic, CreatableTopicConfig, CreateTopicsRequest,
};
use protocol::messages::elect_leaders::{ElectLeadersRequest, TopicPartitions};
use protocol::{BrokerEpoch, ErrorCode, LeaderEpoch, Offset, PartitionIndex, TopicId};

use super::elect_leaders::{PREFERRED, UNCLEAN};
use super::*;
use crate::metadata::{Broker, Partition, PartitionId, PartitionRecord};

const MIN_ISR: &str = "min.insync.replicas";
const UNCLEAN_ELECTION: &str = "unclean.leader.election.enable";

struct Cluster {
    controller: Controller,
    image: Image,
    now: Instant,
    starts: u128,
}

impl Cluster {
    /// With brokers 1 to `brokers`, all active.
    fn new(brokers: i32, settings: &[(&str, &str)]) -> Self {
        let controller = Controller::new(Arc::new(Settings::for_tests(settings)), 7);
        let mut cluster =
            Self { controller, image: Image::default(), now: Instant::now(), starts: 0 };
        cluster.fail_over();
        (1..=brokers).for_each(|id| cluster.join(id, None));
        cluster
    }

    fn apply(&mut self, records: Vec<Record>) -> Vec<Record> {
        records.iter().for_each(|record| self.image.apply(record));
        records
    }

    fn commit<T>(&mut self, decision: Decision<T>) -> Decision<T> {
        Decision { records: self.apply(decision.records), reply: decision.reply }
    }

    /// Another controller takes over.
    fn fail_over(&mut self) -> Vec<Record> {
        let seed = self.controller.random.u64(..);
        self.controller = Controller::new(self.controller.settings.clone(), seed);
        let records = self.controller.activate(&self.image, self.now);
        self.apply(records)
    }

    fn epoch(&self, id: i32) -> BrokerEpoch {
        self.image.broker(BrokerId(id)).map_or(BrokerEpoch::NONE, |broker| broker.epoch)
    }

    /// Of a new process that has lost nothing.
    fn registration(&mut self, id: i32) -> Registration {
        self.starts += 1;
        let broker = Broker {
            id: BrokerId(id),
            incarnation: Uuid(self.starts.to_be_bytes()),
            directories: vec![Uuid([id as u8; 16])],
            ..Broker::default()
        };
        let whole = self.image.partitions().map(|(id, _)| id).collect();
        Registration { broker, previous_epoch: self.epoch(id), whole, ..Default::default() }
    }

    fn register(&mut self, registration: Registration) -> Decision<Result<BrokerEpoch, ErrorCode>> {
        let decision = self.controller.register(&self.image, registration, self.now);
        self.commit(decision)
    }

    fn join(&mut self, id: i32, rack: Option<&str>) {
        let mut registration = self.registration(id);
        registration.broker.rack = rack.map(Into::into);
        self.register(registration).reply.unwrap();
        self.beat(id, Intent::Serve);
    }

    fn heartbeat(&self, id: i32, intent: Intent) -> Heartbeat {
        Heartbeat { id: BrokerId(id), epoch: self.epoch(id), intent, ..Heartbeat::default() }
    }

    fn send(&mut self, heartbeat: Heartbeat) -> Decision<Result<(), ErrorCode>> {
        let decision = self.controller.heartbeat(&self.image, heartbeat, self.now);
        self.commit(decision)
    }

    fn beat(&mut self, id: i32, intent: Intent) -> Vec<Record> {
        let Decision { records, reply } = self.send(self.heartbeat(id, intent));
        assert_eq!(reply, Ok(()));
        records
    }

    fn kill(&mut self, id: i32) -> Vec<Record> {
        let records = self.controller.process_gone(&self.image, BrokerId(id), self.epoch(id));
        self.apply(records)
    }

    fn wait(&mut self, seconds: u64) -> Vec<Record> {
        self.now += Duration::from_secs(seconds);
        let records = self.controller.tick(&self.image, self.now);
        self.apply(records)
    }

    /// As the partition's present leader would send it.
    fn proposal(&self, id: PartitionId, change: Change) -> Proposals {
        let &Partition { leader, leader_epoch, partition_epoch, .. } =
            self.image.partition(id).unwrap();
        let proposals = vec![Proposal { partition: id, leader_epoch, partition_epoch, change }];
        Proposals { id: leader, epoch: self.epoch(leader.0), proposals }
    }

    fn propose(&mut self, proposals: Proposals) -> Vec<Record> {
        let records = self.controller.propose(&self.image, proposals, self.now);
        self.apply(records)
    }

    fn change(&mut self, id: PartitionId, change: Change) -> Vec<String> {
        show(&self.propose(self.proposal(id, change)))
    }

    fn handle(&mut self, request: AdminRequest) -> Decision<AdminResponse> {
        let decision = self.controller.handle(&self.image, request);
        self.commit(decision)
    }

    /// The error code of each entry of the reply, and the records.
    fn ask(&mut self, request: AdminRequest) -> (Vec<ErrorCode>, Vec<Record>) {
        let Decision { records, reply } = self.handle(request);
        (codes(&reply), records)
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

/// The error code of each entry.
fn codes(reply: &AdminResponse) -> Vec<ErrorCode> {
    macro_rules! codes {
        ($entries:expr) => {
            $entries.map(|entry| entry.error_code).collect()
        };
    }
    match reply {
        AdminResponse::CreateTopics(reply) => codes!(reply.topics.iter()),
        AdminResponse::DeleteTopics(reply) => codes!(reply.responses.iter()),
        AdminResponse::CreatePartitions(reply) => codes!(reply.results.iter()),
        AdminResponse::AlterConfigs(reply) => codes!(reply.responses.iter()),
        AdminResponse::IncrementalAlterConfigs(reply) => codes!(reply.responses.iter()),
        AdminResponse::AlterQuotas(reply) => codes!(reply.entries.iter()),
        AdminResponse::AlterScram(reply) => codes!(reply.results.iter()),
        AdminResponse::CreateAcls(reply) => codes!(reply.results.iter()),
        AdminResponse::DeleteAcls(reply) => codes!(reply.filter_results.iter()),
        AdminResponse::ElectLeaders(reply) => {
            codes!(reply.replica_election_results.iter().flat_map(|it| &it.partition_result))
        }
        AdminResponse::Reassign(reply) => {
            codes!(reply.responses.iter().flat_map(|it| &it.partitions))
        }
        AdminResponse::ReleasePartitions(reply) | AdminResponse::SetStanding(reply) => {
            vec![reply.error_code]
        }
        AdminResponse::UpdateFeatures(reply) => vec![reply.error_code],
        AdminResponse::UnregisterBroker(reply) => vec![reply.error_code],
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
    let index = PartitionIndex(index);
    Record::Partition(PartitionRecord { topic_id, index, partition })
}

/// Records in a few words each. Of a partition, every field that can change is there, but empty
/// lists and an absent successor are left out. It ends with the leader and partition epochs.
fn show(records: &[Record]) -> Vec<String> {
    let list = |name: &str, ids: &[BrokerId]| {
        let ids: Vec<_> = ids.iter().map(ToString::to_string).collect();
        if ids.is_empty() { String::new() } else { format!(" {name} {}", ids.join(",")) }
    };
    let show = |record: &Record| match record {
        Record::Broker(it) => format!("broker {} {:?} at {}", it.id, it.status, it.epoch),
        Record::Config(it) => format!("{}={}", it.name, it.value.as_deref().unwrap_or_default()),
        Record::Partition(PartitionRecord { index, partition: it, .. }) => {
            let successor = Some(it.successor).filter(|&id| id != BrokerId::NONE);
            let lists = [
                list("to", successor.as_slice()),
                list("isr", &it.isr),
                list("eligible", &it.eligible),
                list("offline", &it.offline),
                list("adding", &it.adding),
                list("removing", &it.removing),
            ];
            let Partition { leader, min_isr, leader_epoch, partition_epoch, .. } = it;
            let lists = lists.concat();
            format!(
                "{index}: leader {leader}{lists} min {min_isr} at {leader_epoch}/{partition_epoch}"
            )
        }
        other => format!("{other:?}"),
    };
    records.iter().map(show).collect()
}

/// A topic `a` with these replicas and this `min.insync.replicas`.
fn laid_out(replicas: &[&[i32]], min_isr: Option<&str>) -> CreatableTopic {
    let assignments = (0..).zip(replicas).map(|(index, brokers)| CreatableReplicaAssignment {
        partition_index: PartitionIndex(index),
        broker_ids: ids(brokers),
    });
    let config = min_isr
        .map(|count| CreatableTopicConfig { name: MIN_ISR.into(), value: Some(count.into()) });
    CreatableTopic {
        assignments: assignments.collect(),
        configs: Vec::from_iter(config),
        ..topic("a", -1, -1)
    }
}

/// Three brokers, and one partition on all of them that broker 1 leads.
fn replicated(min_isr: &str) -> (Cluster, PartitionId) {
    let mut cluster = Cluster::new(3, &[]);
    let topic_id = cluster.add(laid_out(&[&[1, 2, 3]], Some(min_isr)));
    (cluster, PartitionId { topic_id, index: PartitionIndex(0) })
}

/// Sets or removes a setting of a topic, or without a name of the cluster.
fn configure(topic: &str, name: &str, value: Option<&str>) -> AdminRequest {
    let operation = if value.is_some() { alter_configs::SET } else { alter_configs::DELETE };
    let resource_type = if topic.is_empty() { configs::BROKER } else { configs::TOPIC };
    configs::edit(resource_type, topic, &[(name, operation, value)])
}

fn elect(election_type: i8, partitions: Option<&[i32]>) -> AdminRequest {
    let topic_partitions = partitions.map(|indexes| {
        let partitions = indexes.iter().copied().map(PartitionIndex).collect();
        vec![TopicPartitions { topic: "a".into(), partitions }]
    });
    AdminRequest::ElectLeaders(ElectLeadersRequest {
        election_type,
        topic_partitions,
        timeout_ms: 5,
    })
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
