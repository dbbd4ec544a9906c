//! CreateTopics, DeleteTopics and CreatePartitions.

use protocol::messages::create_partitions::*;
use protocol::messages::create_topics::*;
use protocol::messages::delete_topics::{DeleteTopicState, DeleteTopicsRequest};
use protocol::{BrokerId, ErrorCode, PartitionIndex, Request, TopicId};

use crate::batches::plain;
use crate::requests::{TIMEOUT_MS, TOPIC, Topic, delete_topics, describe, metadata, new_topic};
use crate::side::Side;

fn creation(topics: Vec<CreatableTopic>, validate_only: bool) -> CreateTopicsRequest {
    CreateTopicsRequest { topics, validate_only, timeout_ms: TIMEOUT_MS }
}

fn brokers(ids: &[i32]) -> Vec<BrokerId> {
    ids.iter().copied().map(BrokerId).collect()
}

fn assigned(partitions: &[(i32, &[i32])]) -> CreatableTopic {
    let assignments = partitions.iter().map(|&(index, ids)| CreatableReplicaAssignment {
        partition_index: PartitionIndex(index),
        broker_ids: brokers(ids),
    });
    CreatableTopic { assignments: assignments.collect(), ..new_topic("new", -1, &[]) }
}

pub fn create(side: &mut Side) {
    for version in CreateTopicsRequest::VERSIONS {
        let name = format!("created-{version}");
        let topic = new_topic(&name, 3, &[("retention.ms", "5"), ("segment.bytes", "1073741824")]);
        side.ask("created", version, &creation(vec![topic, new_topic("a b", 1, &[])], false));
        side.settle();
        side.ask_latest(&name, &metadata(&[&name]));
    }
    side.create("dot.ted", 1, &[]);
    let named = |name: &str| new_topic(name, 1, &[]);
    let factor = |replication_factor| CreatableTopic { replication_factor, ..named("new") };
    let null = vec![CreatableTopicConfig { name: "retention.ms".into(), value: None }];
    let streams = [
        ("cleanup.policy", "compact,delete"),
        ("segment.bytes", "52428800"),
        ("retention.ms", "-1"),
        ("min.compaction.lag.ms", "100"),
        ("message.timestamp.type", "CreateTime"),
    ];
    let sound = [
        ("defaults", new_topic("new", -1, &[])),
        ("the longest name", named(&"x".repeat(249))),
        ("an internal name", named("__consumer_offsets")),
        ("assigned", assigned(&[(1, &[1]), (0, &[1])])),
        ("the settings of Streams", new_topic("new", 1, &streams)),
        ("a setting twice", new_topic("new", 1, &[("flush.ms", "1"), ("flush.ms", "2")])),
    ];
    for (label, topic) in sound {
        side.ask_all(label, &creation(vec![topic], true));
    }
    for (label, topics) in [
        ("nothing", vec![]),
        ("exists", vec![named("dot.ted")]),
        ("collides", vec![named("dot_ted")]),
        ("twice", vec![named("new"), named("new")]),
        ("illegal names", ["", ".", "..", "a/b", &"x".repeat(250)].map(named).into()),
        ("the metadata log", vec![named("__cluster_metadata")]),
        ("no partitions", vec![new_topic("new", 0, &[]), new_topic("newer", -2, &[])]),
        ("factor 0", vec![factor(0)]),
        ("factor -2", vec![factor(-2)]),
        ("factor 2", vec![factor(2)]),
        (
            "assigned and counted",
            vec![CreatableTopic { num_partitions: 1, ..assigned(&[(0, &[1])]) }],
        ),
        ("assigned with a gap", vec![assigned(&[(0, &[1]), (2, &[1])])]),
        ("assigned twice", vec![assigned(&[(0, &[1]), (0, &[1])])]),
        ("assigned to nobody", vec![assigned(&[(0, &[])])]),
        ("assigned to a stranger", vec![assigned(&[(0, &[2])])]),
        ("assigned to one broker twice", vec![assigned(&[(0, &[1, 1])])]),
        ("an unknown setting", vec![new_topic("new", 1, &[("nothing", "1")])]),
        ("a bad setting, and no partitions", vec![new_topic("new", 0, &[("retention.ms", "x")])]),
        ("a null setting", vec![CreatableTopic { configs: null, ..named("new") }]),
    ] {
        side.ask_all(label, &creation(topics.clone(), false));
        side.ask_latest(&format!("{label}, validated"), &creation(topics, true));
    }
    side.settle();
    side.ask_latest("none of those was created", &metadata(&["new", "newer"]));
}

pub fn delete(side: &mut Side) {
    for version in DeleteTopicsRequest::VERSIONS {
        side.create("doomed", 1, &[]);
        side.ask("by name", version, &delete_topics(&["doomed", "missing"]));
        side.ask("again", version, &delete_topics(&["doomed"]));
    }
    let (id, unknown) = (side.create("doomed", 1, &[]).id, Topic::missing("").id);
    side.ask_all("nothing", &delete_topics(&[]));
    side.ask_all("twice", &delete_topics(&["doomed", "doomed"]));
    side.ask_all("illegal", &delete_topics(&["", "a b", "__cluster_metadata"]));
    for (label, references) in [
        ("neither name nor id", vec![(None, TopicId::ZERO)]),
        ("both name and id", vec![(Some("doomed"), id)]),
        ("an unknown id", vec![(None, unknown)]),
        ("an id twice", vec![(None, id), (None, id)]),
        ("by name and by id", vec![(Some("doomed"), TopicId::ZERO), (None, id)]),
        ("by id", vec![(None, id)]),
    ] {
        let topics = references
            .into_iter()
            .map(|(name, topic_id)| DeleteTopicState { name: name.map(Into::into), topic_id });
        side.ask_latest(
            label,
            &DeleteTopicsRequest { topics: topics.collect(), ..delete_topics(&[]) },
        );
    }
    side.settle();
    side.ask_latest("gone", &metadata(&["doomed"]));
}

fn growth(name: &str, count: i32, assignments: Option<&[&[i32]]>) -> CreatePartitionsRequest {
    let assign = |ids: &&[i32]| CreatePartitionsAssignment { broker_ids: brokers(ids) };
    let assignments = assignments.map(|all| all.iter().map(assign).collect());
    let topics = vec![CreatePartitionsTopic { name: name.into(), count, assignments }];
    CreatePartitionsRequest { topics, timeout_ms: TIMEOUT_MS, validate_only: false }
}

pub fn grow(side: &mut Side) {
    let topic = side.create("grown", 2, &[]);
    let mut twice = growth("grown", 3, None);
    twice.topics.push(twice.topics[0].clone());
    for (label, request) in [
        ("validated", CreatePartitionsRequest { validate_only: true, ..growth("grown", 9, None) }),
        ("as many", growth("grown", 2, None)),
        ("fewer", growth("grown", 1, None)),
        ("negative", growth("grown", -1, None)),
        ("missing", growth("missing", 3, None)),
        ("illegal", growth("a b", 3, None)),
        ("twice", twice),
        ("an empty assignment", growth("grown", 3, Some(&[]))),
        ("too long an assignment", growth("grown", 3, Some(&[&[1], &[1]]))),
        ("assigned to nobody", growth("grown", 3, Some(&[&[]]))),
        ("assigned to a stranger", growth("grown", 3, Some(&[&[2]]))),
        ("assigned to one broker twice", growth("grown", 3, Some(&[&[1, 1]]))),
    ] {
        side.ask_all(label, &request);
    }
    for version in CreatePartitionsRequest::VERSIONS {
        side.ask("grown", version, &growth("grown", 3 + i32::from(version), None));
    }
    side.ask_latest("assigned", &growth("grown", 8, Some(&[&[1], &[1]])));
    side.settle();
    side.ask_latest("afterwards", &metadata(&["grown"]));
    side.ask_latest("the last partition works", &topic.produce(7, &plain(1)));
}

pub fn recreate(side: &mut Side) {
    let old = side.create("reborn", 1, &[("retention.bytes", "1000000")]);
    side.call(&old.produce(0, &plain(3)));
    side.call(&delete_topics(&["reborn"]));
    side.settle();
    side.ask_all("produce when gone", &old.produce(0, &plain(1)));
    side.ask_all("fetch when gone", &old.fetch(&[(0, 0)]));
    let new = side.create("reborn", 1, &[]);
    side.ask_latest("a new id", &metadata(&["reborn"]));
    side.ask_latest("no old settings", &describe(TOPIC, "reborn", &["retention.bytes"]));
    side.ask_latest("produce by the old id", &old.produce(0, &plain(1)));
    side.ask_latest("fetch by the old id", &old.fetch(&[(0, 0)]));
    side.ask_latest("no old records", &new.fetch(&[(0, 0)]));
}

pub fn bounds(side: &mut Side) {
    use ErrorCode as E;

    side.ask_latest("10,001 partitions", &creation(vec![new_topic("new", 10_001, &[])], true));
    side.create("bounded", 1, &[]);
    let request =
        CreatePartitionsRequest { validate_only: true, ..growth("bounded", 10_002, None) };
    side.ask_latest("10,001 more partitions", &request);

    let names: Vec<_> = (0..10_001).map(|number| format!("missing-{number}")).collect();
    let request = delete_topics(&names.iter().map(String::as_str).collect::<Vec<_>>());
    let code = side.call(&request).responses[0].error_code;
    side.differs("10,001 topics", code, [E::UNKNOWN_TOPIC_OR_PARTITION, E::POLICY_VIOLATION]);
}
