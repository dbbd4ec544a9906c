//! Replay, snapshots and the stored form of records.

use std::sync::Arc;

use bytes::Bytes;
use proptest::prelude::*;
use protocol::{BrokerEpoch, BrokerId, DecodeError, LeaderEpoch, PartitionIndex, TopicId, Uuid};

use super::*;
use crate::config::Settings;

fn id(number: u8) -> TopicId {
    TopicId(Uuid([number; 16]))
}

fn topic(number: u8, name: &str) -> Record {
    Record::Topic(TopicRecord { id: id(number), name: name.into() })
}

fn partition(topic: u8, index: i32, epoch: i32) -> Record {
    let partition = Partition {
        replicas: vec![BrokerId(1), BrokerId(2)],
        isr: vec![BrokerId(2)],
        eligible: vec![BrokerId(1)],
        offline: vec![],
        leader: BrokerId(2),
        successor: BrokerId::NONE,
        min_isr: 2,
        leader_epoch: LeaderEpoch(epoch),
        partition_epoch: 4,
        ..Partition::default()
    };
    Record::Partition(PartitionRecord {
        topic_id: id(topic),
        index: PartitionIndex(index),
        partition,
    })
}

fn broker(id: i32) -> Record {
    Record::Broker(Broker {
        id: BrokerId(id),
        epoch: BrokerEpoch(2),
        incarnation: Uuid([4; 16]),
        status: BrokerStatus::ShuttingDown,
        standing: protocol::balance::Standing::Drained,
        rack: Some("r".into()),
        endpoints: vec![Endpoint { listener: "L".into(), host: "h".into(), port: 9 }],
        inter_broker_listener: "L".into(),
        directories: vec![Uuid([3; 16])],
        min_insync_replicas: 6,
        retired: true,
        served_epoch: BrokerEpoch(2),
        predecessor: Uuid([5; 16]),
        version_max: 0,
    })
}

fn config(target: ConfigTarget, name: &str, value: Option<&str>) -> Record {
    Record::Config(ConfigRecord { target, name: name.into(), value: value.map(Into::into) })
}

fn remove(number: u8) -> Record {
    Record::RemoveTopic(RemoveTopicRecord { id: id(number) })
}

fn replay(records: &[Record]) -> Image {
    let mut image = Image::default();
    records.iter().for_each(|record| image.apply(record));
    image
}

#[test]
fn a_recreated_topic_keeps_nothing_of_the_old_one() {
    let setting = config(ConfigTarget::Topic(id(1)), "retention.ms", Some("1"));
    let image = replay(&[topic(1, "a"), setting, partition(1, 0, 0), remove(1), topic(2, "a")]);
    assert_eq!(image.topic_by_id(id(1)), None);
    assert_eq!(
        **image.topic("a").unwrap(),
        Topic { id: id(2), name: "a".into(), ..Topic::default() }
    );
}

#[test]
fn a_clone_stays_as_it_was_and_shares_untouched_topics() {
    let old = replay(&[topic(1, "b"), partition(1, 0, 0), topic(2, "a")]);
    let mut new = old.clone();
    new.apply(&partition(1, 0, 7));
    let epoch = |image: &Image| image.topic("b").unwrap().partitions[0].leader_epoch;
    assert_eq!((epoch(&old), epoch(&new)), (LeaderEpoch(0), LeaderEpoch(7)));
    assert!(Arc::ptr_eq(old.topic("a").unwrap(), new.topic("a").unwrap()));
    assert_eq!(new.topics().map(|topic| topic.name.as_str()).collect::<Vec<_>>(), ["a", "b"]);
}

#[test]
fn records_that_make_no_sense_change_nothing() {
    let before = replay(&[topic(1, "a"), partition(1, 0, 0)]);
    let missing = config(ConfigTarget::Topic(id(2)), "a", Some("b"));
    let gaps = [partition(1, -1, 0), partition(1, 2, 0), partition(2, 0, 0)];
    for record in [topic(1, "b"), topic(2, "a"), remove(2), missing].iter().chain(&gaps) {
        let mut after = before.clone();
        after.apply(record);
        assert_eq!(after, before, "{record:?}");
    }
}

#[test]
fn a_broker_sees_its_own_overrides_and_the_clusters() {
    let image = replay(&[
        config(ConfigTarget::Cluster, "log.roll.ms", Some("1")),
        config(ConfigTarget::Broker(BrokerId(2)), "log.roll.ms", Some("2")),
    ]);
    for (node, segment_ms) in [("1", 1), ("2", 2)] {
        let settings = Settings::for_tests(&[("node.id", node)]);
        assert_eq!(image.layers(&settings).topic_config(&[].into()).segment_ms, segment_ms);
    }
}

#[test]
fn a_group_has_its_own_periods_or_the_brokers_and_always_within_bounds() {
    let group = |id: &str| ConfigTarget::Group(id.into());
    let image = replay(&[
        config(ConfigTarget::Cluster, "group.consumer.assignment.interval.ms", Some("7")),
        config(group("a"), "consumer.session.timeout.ms", Some(" 50000 ")),
        config(group("a"), "consumer.assignment.interval.ms", Some("0")),
        config(group("b"), "consumer.heartbeat.interval.ms", Some("99999")),
    ]);
    let settings = Settings::for_tests(&[("group.consumer.session.timeout.ms", "46000")]);
    for (id, expected) in
        [("a", [50_000, 5000, 0]), ("b", [46_000, 15_000, 7]), ("c", [46_000, 5000, 7])]
    {
        let it = image.group_config(&settings, id);
        let periods = [it.session_timeout, it.heartbeat_interval, it.assignment_interval];
        assert_eq!(periods.map(|period| period.as_millis()), expected, "{id}");
    }
}

#[test]
fn the_stored_form_does_not_change() {
    let topic_id = "01".repeat(16);
    let [directory, incarnation, predecessor] = ["03", "04", "05"].map(|byte| byte.repeat(16));
    let epoch = "0000000000000002";
    let broker_body = format!(
        "00000001{epoch}{incarnation}0201027202024c0268000900024c02{directory}0000000601{epoch}\
         {predecessor}00"
    );
    let replicas = "03000000010000000201010100020000000202000000010100000002ffffffff00000002";
    for (record, hex) in [
        (broker(1), format!("00005a{broker_body}")),
        (topic(1, "a"), format!("010014{topic_id}026100")),
        (partition(1, 5, 3), format!("020043{topic_id}00000005{replicas}00000003000000040000")),
        (remove(1), format!("030012{topic_id}00")),
        (config(ConfigTarget::Topic(id(1)), "a", None), format!("04001602{topic_id}02610000")),
        (config(ConfigTarget::Group("g".into()), "a", None), "04000803026702610000".into()),
        (Record::ProducerIds(ProducerIdsRecord { next: 9 }), "05000a000000000000000900".into()),
        (Record::BrokerIds(BrokerIdsRecord { last: BrokerId(9) }), "0700060000000900".into()),
        (Record::Cluster(ClusterRecord { id: "a".into() }), "060004026100".into()),
    ] {
        let bytes = protocol::encode(&record, 0);
        assert_eq!(format!("{bytes:x}"), hex, "{record:?}");
    }
}

#[test]
fn records_from_a_newer_release_are_refused() {
    for (position, byte) in [(0, 99), (1, 1)] {
        let mut bytes = protocol::encode(&remove(1), 0).to_vec();
        bytes[position] = byte;
        let error = protocol::decode::<Record>(Bytes::from(bytes), 0).unwrap_err();
        assert!(
            matches!(error, DecodeError::UnknownVariant { variant, .. } if variant == i32::from(byte))
        );
    }
}

fn any_record() -> impl Strategy<Value = Record> {
    let target = prop_oneof![
        Just(ConfigTarget::Cluster),
        (0..2).prop_map(|id| ConfigTarget::Broker(BrokerId(id))),
        (0..3u8).prop_map(|number| ConfigTarget::Topic(id(number))),
        "[ab]".prop_map(|id| ConfigTarget::Group(id.into())),
    ];
    prop_oneof![
        "[ab]".prop_map(|id| Record::Cluster(ClusterRecord { id: id.into() })),
        (0..2).prop_map(broker),
        (0..3u8, "[abc]").prop_map(|(number, name)| topic(number, &name)),
        (0..3u8, -1..3, any::<i32>())
            .prop_map(|(topic, index, epoch)| partition(topic, index, epoch)),
        (0..3u8).prop_map(remove),
        (target, "[ab]", proptest::option::of(".?")).prop_map(|(target, name, value)| config(
            target,
            &name,
            value.as_deref()
        )),
        any::<i64>().prop_map(|next| Record::ProducerIds(ProducerIdsRecord { next })),
        any::<i32>().prop_map(|id| Record::BrokerIds(BrokerIdsRecord { last: BrokerId(id) })),
    ]
}

proptest! {
    #[test]
    fn records_and_snapshots_read_back(records in prop::collection::vec(any_record(), 0..60)) {
        let image = replay(&records);
        prop_assert_eq!(replay(&image.records()), image);
        prop_assert_eq!(protocol::decode(protocol::encode(&records, 0), 0), Ok(records));
    }
}
