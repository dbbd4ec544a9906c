//! Creating, growing and deleting topics.

use protocol::ErrorCode as E;
use protocol::messages::create_partitions::{
    CreatePartitionsAssignment, CreatePartitionsRequest, CreatePartitionsTopic,
};
use protocol::messages::create_topics::CreateTopicsResponse;
use protocol::messages::delete_topics::{DeleteTopicState, DeleteTopicsRequest};

use super::*;
use crate::controller::placement::CLUSTER_PARTITIONS_MAX;
use crate::metadata::{ConfigTarget, RemoveTopicRecord, Topic, TopicRecord};

fn assigned(assignments: &[(i32, &[i32])]) -> CreatableTopic {
    let assignments = assignments.iter().map(|&(index, brokers)| CreatableReplicaAssignment {
        partition_index: PartitionIndex(index),
        broker_ids: ids(brokers),
    });
    CreatableTopic { assignments: assignments.collect(), ..topic("new", -1, -1) }
}

fn configured(name: &str, value: Option<&str>) -> CreatableTopic {
    let config = CreatableTopicConfig { name: name.into(), value: value.map(Into::into) };
    CreatableTopic { configs: vec![config], ..topic("new", -1, -1) }
}

pub(super) fn growth(
    name: &str,
    count: i32,
    assignments: Option<&[&[i32]]>,
) -> CreatePartitionsTopic {
    let assignment = |brokers: &&[i32]| CreatePartitionsAssignment { broker_ids: ids(brokers) };
    let assignments = assignments.map(|all| all.iter().map(assignment).collect());
    CreatePartitionsTopic { name: name.into(), count, assignments }
}

pub(super) fn grow(topics: impl Into<Vec<CreatePartitionsTopic>>) -> AdminRequest {
    let request = CreatePartitionsRequest { topics: topics.into(), ..Default::default() };
    AdminRequest::CreatePartitions(request)
}

pub(super) fn delete(topics: &[(Option<&str>, TopicId)]) -> AdminRequest {
    let state = |&(name, topic_id): &(Option<&str>, _)| DeleteTopicState {
        name: name.map(Into::into),
        topic_id,
    };
    let topics = topics.iter().map(state).collect();
    AdminRequest::DeleteTopics(DeleteTopicsRequest { topics, ..Default::default() }, 6)
}

#[test]
fn a_new_topic_gets_the_defaults_and_reports_them() {
    let mut cluster = Cluster::new(1, &[("num.partitions", "2"), ("log.roll.hours", "1")]);
    let Decision { records, reply } = cluster.handle(create([configured("flush.ms", Some("5"))]));
    let AdminResponse::CreateTopics(CreateTopicsResponse { topics, .. }) = reply else { panic!() };
    let [result] = &topics[..] else { panic!("{topics:?}") };
    let id = result.topic_id;
    let expected = [
        Record::Topic(TopicRecord { id, name: "new".into() }),
        ConfigTarget::Topic(id).record(&"flush.ms".into(), Some(&"5".into())),
        partition(id, 0, &[1], 0),
        partition(id, 1, &[1], 0),
    ];
    assert_eq!(records, expected);
    assert_eq!((result.error_code, &result.error_message), (E::NONE, &None));
    assert_eq!((result.num_partitions, result.replication_factor), (2, 1));
    let configs = result.configs.as_ref().unwrap();
    let given = configs.iter().filter(|config| config.config_source != 5);
    let given: Vec<_> =
        given.map(|it| (&*it.name, it.value.as_deref(), it.config_source)).collect();
    assert_eq!(given, [("flush.ms", Some("5"), 1), ("segment.ms", Some("3600000"), 4)]);
    assert_eq!(configs.len(), 37);
}

#[test]
fn a_bad_topic_gets_kafkas_error() {
    let mut cluster = Cluster::new(2, &[]);
    cluster.add(topic("a.b", 1, 1));
    for (wanted, code) in [
        (topic("a.b", 0, 0), E::TOPIC_ALREADY_EXISTS),
        (topic("a_b", 1, 1), E::INVALID_TOPIC_EXCEPTION),
        (topic("../a", 1, 1), E::INVALID_TOPIC_EXCEPTION),
        (topic("__cluster_metadata", 1, 1), E::INVALID_REQUEST),
        (topic("new", 0, 1), E::INVALID_PARTITIONS),
        (topic("new", i32::MIN, 3), E::INVALID_PARTITIONS),
        (topic("new", i32::MAX, 1), E::POLICY_VIOLATION),
        (topic("new", 0, 0), E::INVALID_REPLICATION_FACTOR),
        (topic("new", 1, 3), E::INVALID_REPLICATION_FACTOR),
        (configured("nothing", Some("1")), E::INVALID_CONFIG),
        (configured("retention.ms", Some("x")), E::INVALID_CONFIG),
        (configured("retention.ms", None), E::INVALID_CONFIG),
        (CreatableTopic { num_partitions: 1, ..assigned(&[(0, &[1])]) }, E::INVALID_REQUEST),
        (assigned(&[(1, &[1])]), E::INVALID_REPLICA_ASSIGNMENT),
        (assigned(&[(0, &[1]), (0, &[2])]), E::INVALID_REPLICA_ASSIGNMENT),
        (assigned(&[(0, &[])]), E::INVALID_REPLICA_ASSIGNMENT),
        (assigned(&[(0, &[1, 1])]), E::INVALID_REPLICA_ASSIGNMENT),
        (assigned(&[(0, &[3])]), E::INVALID_REPLICA_ASSIGNMENT),
        (assigned(&[(0, &[1]), (1, &[1, 2])]), E::INVALID_REPLICA_ASSIGNMENT),
    ] {
        cluster.refuses(create([wanted]), &[code]);
    }
}

#[test]
fn a_repeated_name_fails_once_and_spares_the_others() {
    let mut cluster = Cluster::new(1, &[]);
    let (codes, _) = cluster.ask(create([topic("a", 1, 1), topic("b", 1, 1), topic("a", 2, 1)]));
    assert_eq!(codes, [E::NONE, E::INVALID_REQUEST]);
    assert_eq!(cluster.image.topics().map(|topic| &*topic.name).collect::<Vec<_>>(), ["b"]);
    cluster.refuses(grow([growth("b", 2, None), growth("b", 3, None)]), &[E::INVALID_REQUEST]);
}

#[test]
fn validate_only_checks_everything_and_changes_nothing() {
    let mut cluster = Cluster::new(1, &[]);
    cluster.add(topic("a", 1, 1));
    let topics = vec![topic("a", 1, 1), topic("b", 1, 1)];
    let request = CreateTopicsRequest { topics, validate_only: true, timeout_ms: 0 };
    cluster.refuses(AdminRequest::CreateTopics(request), &[E::TOPIC_ALREADY_EXISTS, E::NONE]);
    let topics = vec![growth("a", 2, None)];
    let request = CreatePartitionsRequest { topics, validate_only: true, timeout_ms: 0 };
    cluster.refuses(AdminRequest::CreatePartitions(request), &[E::NONE]);
}

#[test]
fn partitions_are_bounded_per_request_and_in_total() {
    let mut cluster = Cluster::new(1, &[]);
    let too_many = [E::POLICY_VIOLATION; 2];
    cluster.refuses(create([topic("a", 6000, 1), topic("b", 6000, 1)]), &too_many);
    cluster.handle(create([topic("a", 1, 1), topic("b", 1, 1)]));
    cluster.refuses(grow([growth("a", 6000, None), growth("b", 6000, None)]), &too_many);

    let partitions = vec![Partition::default(); CLUSTER_PARTITIONS_MAX - 3];
    let large = Topic { name: "large".into(), partitions, ..Topic::default() };
    large.records().for_each(|record| cluster.image.apply(&record));
    let (codes, _) = cluster.ask(create([topic("c", 1, 1), topic("d", 1, 1)]));
    assert_eq!(codes, [E::NONE, E::POLICY_VIOLATION]);
}

#[test]
fn the_coordinators_topics_cannot_grow() {
    let mut cluster = Cluster::new(1, &[]);
    for name in ["__consumer_offsets", "__transaction_state"] {
        cluster.add(topic(name, 1, 1));
        cluster.refuses(grow([growth(name, 2, None)]), &[E::INVALID_TOPIC_EXCEPTION]);
    }
}

#[test]
fn assignments_are_followed_and_pinned() {
    let mut cluster = Cluster::new(3, &[]);
    let (_, records) = cluster.ask(create([assigned(&[(1, &[1, 2]), (0, &[3, 1])])]));
    let id = cluster.image.topic("new").unwrap().id;
    let pinned = |index, replicas| {
        let Record::Partition(mut record) = partition(id, index, replicas, 0) else {
            unreachable!()
        };
        record.partition.is_pinned = true;
        Record::Partition(record)
    };
    assert_eq!(records[1..], [pinned(0, &[3, 1]), pinned(1, &[1, 2])]);
    let grown = cluster.ask(grow([growth("new", 3, Some(&[&[1, 3]]))]));
    assert_eq!(grown, (vec![E::NONE], vec![pinned(2, &[1, 3])]));
}

#[test]
fn replicas_and_leaders_are_spread_evenly() {
    let count = |cluster: &Cluster, holds: fn(&Partition, BrokerId) -> bool| {
        let partitions = || cluster.image.topics().flat_map(|topic| &topic.partitions);
        let counts =
            cluster.image.brokers().map(|it| partitions().filter(|p| holds(p, it.id)).count());
        counts.collect::<Vec<_>>()
    };
    for brokers in 1..=6 {
        for factor in 1..=brokers {
            let mut one_topic = Cluster::new(brokers, &[]);
            one_topic.add(topic("a", 1, factor as i16));
            one_topic.handle(grow([growth("a", 4 * brokers, None)]));
            let mut many_topics = Cluster::new(brokers, &[]);
            for number in 0..4 * brokers {
                many_topics.add(topic(&number.to_string(), 1, factor as i16));
            }
            for cluster in [one_topic, many_topics] {
                assert_eq!(count(&cluster, |p, id| p.leader == id), vec![4; brokers as usize]);
                let replicas = count(&cluster, |p, id| p.replicas.contains(&id));
                let is_even = |count: &usize| count.abs_diff(4 * factor as usize) <= 1;
                assert!(replicas.iter().all(is_even), "factor {factor}: {replicas:?}");
            }
        }
    }
}

#[test]
fn a_new_broker_is_preferred_but_does_not_get_a_whole_topic() {
    let mut cluster = Cluster::new(1, &[]);
    cluster.add(topic("a", 10, 1));
    cluster.join(2, None);
    cluster.add(topic("b", 3, 1));
    let leaders = cluster.image.topic("b").unwrap().partitions.iter().map(|it| it.leader);
    assert_eq!(leaders.collect::<Vec<_>>(), ids(&[2, 1, 2]));
}

#[test]
fn bad_growth_gets_kafkas_error() {
    let mut cluster = Cluster::new(2, &[]);
    cluster.add(topic("a", 2, 1));
    for (wanted, code) in [
        (growth("a b", 3, None), E::UNKNOWN_TOPIC_OR_PARTITION),
        (growth("a", 2, None), E::INVALID_PARTITIONS),
        (growth("a", -1, None), E::INVALID_PARTITIONS),
        (growth("a", 3, Some(&[])), E::INVALID_REPLICA_ASSIGNMENT),
        (growth("a", 3, Some(&[&[3]])), E::INVALID_REPLICA_ASSIGNMENT),
        (growth("a", 3, Some(&[&[1, 2]])), E::INVALID_REPLICA_ASSIGNMENT),
    ] {
        cluster.refuses(grow([wanted]), &[code]);
    }
}

#[test]
fn a_topic_is_deleted_by_name_or_id_and_returns_with_a_new_id() {
    let mut cluster = Cluster::new(1, &[]);
    let (a, b) = (cluster.add(topic("a", 1, 1)), cluster.add(topic("b", 1, 1)));
    let Decision { records, reply } =
        cluster.handle(delete(&[(Some("a"), TopicId::ZERO), (None, b)]));
    assert_eq!(records, [a, b].map(|id| Record::RemoveTopic(RemoveTopicRecord { id })));
    let AdminResponse::DeleteTopics(reply) = reply else { panic!() };
    let results = reply.responses.iter().map(|it| (it.name.as_deref(), it.topic_id, it.error_code));
    assert_eq!(results.collect::<Vec<_>>(), [(Some("a"), a, E::NONE), (Some("b"), b, E::NONE)]);
    assert_ne!(cluster.add(topic("a", 1, 1)), a);
}

#[test]
fn an_unclear_deletion_deletes_nothing() {
    let mut cluster = Cluster::new(1, &[]);
    let id = cluster.add(topic("a", 1, 1));
    let (by_name, by_id) = ((Some("a"), TopicId::ZERO), (None, id));
    for (topics, codes) in [
        (&[(Some("b"), TopicId::ZERO)][..], &[E::UNKNOWN_TOPIC_OR_PARTITION][..]),
        (&[(None, TopicId(Uuid([1; 16])))], &[E::UNKNOWN_TOPIC_ID]),
        (&[(None, TopicId::ZERO)], &[E::INVALID_REQUEST]),
        (&[(Some("a"), id)], &[E::INVALID_REQUEST]),
        (&[by_name, by_name], &[E::INVALID_REQUEST]),
        (&[by_id, by_id], &[E::INVALID_REQUEST]),
        (&[by_name, by_id], &[E::INVALID_REQUEST]),
        (&[by_name, by_id, by_id], &[E::INVALID_REQUEST; 2]),
    ] {
        cluster.refuses(delete(topics), codes);
    }
}

#[test]
fn deletion_can_be_turned_off() {
    let mut cluster = Cluster::new(1, &[("delete.topic.enable", "false")]);
    cluster.add(topic("a", 1, 1));
    for (version, code) in [(2, E::INVALID_REQUEST), (3, E::TOPIC_DELETION_DISABLED)] {
        let request = DeleteTopicsRequest { topic_names: vec!["a".into()], ..Default::default() };
        cluster.refuses(AdminRequest::DeleteTopics(request, version), &[code]);
    }
}
