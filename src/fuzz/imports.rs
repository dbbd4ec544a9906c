//! The files of a stopped Kafka node, as an import checks them. An input replaces one of them.

use std::fs;
use std::sync::LazyLock;

use bytes::BufMut;
use indicatif::ProgressBar;
use protocol::messages::kraft_log::*;
use protocol::records::{BatchBuilder, crc32c};
use protocol::{
    BrokerId, LeaderEpoch, Offset, PartitionIndex, ProducerEpoch, ProducerId, TopicId, Uuid, Wire,
};

use super::{Scratch, batches};
use crate::config::Settings;
use crate::import::{Error, Finding, Import};

const TOPIC_ID: TopicId = TopicId(Uuid([7; 16]));

static FILES: LazyLock<Vec<(&str, Vec<u8>)>> = LazyLock::new(|| {
    let identity = format!("version=1\ncluster.id={TOPIC_ID}\nnode.id=1\n");
    vec![
        ("meta.properties", identity.into()),
        (".kafka_cleanshutdown", br#"{"version":0,"brokerEpoch":5}"#.into()),
        ("log-start-offset-checkpoint", b"0\n1\nt 0 3\n".into()),
        ("recovery-point-offset-checkpoint", b"0\n1\nt 0 9\n".into()),
        ("replication-offset-checkpoint", b"0\n1\nt 0 9\n".into()),
        ("cleaner-offset-checkpoint", b"0\n1\nt 0 9\n".into()),
        ("__cluster_metadata-0/quorum-state", br#"{"currentVoters":[{"voterId":1}]}"#.into()),
        ("__cluster_metadata-0/00000000000000000000.log", metadata_log()),
        ("t-0/partition.metadata", format!("version: 0\ntopic_id: {TOPIC_ID}\n").into()),
        ("t-0/leader-epoch-checkpoint", b"0\n3\n0 2\n1 4\n2 6\n".into()),
        ("t-0/00000000000000000002.log", [batch(3, 0), batch(8, 2)].concat()),
        ("t-0/00000000000000000009.snapshot", producer_snapshot()),
    ]
});

pub(super) fn run(input: &[u8]) {
    let Some((&[place, flags], contents)) = input.split_first_chunk() else { return };
    let (name, mut contents) = (FILES[usize::from(place) % FILES.len()].0, contents.to_vec());
    if flags & 1 == 0 {
        mend(name, &mut contents);
    }
    _ = check(Some((name, contents)));
}

pub(super) fn seeds() -> Vec<Vec<u8>> {
    assert_eq!(check(None).expect("the files are sound as they are"), []);
    (0..).zip(&*FILES).map(|(place, (_, bytes))| [&[place, 0], &bytes[..]].concat()).collect()
}

fn check(replacement: Option<(&str, Vec<u8>)>) -> Result<Vec<Finding>, Error> {
    let home = Scratch::new();
    for (name, contents) in FILES.iter().chain(&replacement) {
        let path = home.0.join("kafka").join(name);
        fs::create_dir_all(path.parent().expect("it is in one")).expect("a temporary directory");
        fs::write(path, contents).expect("a temporary file");
    }
    let overrides = ["node.id=1".into(), format!("log.dirs={}", home.0.join("new").display())];
    let (settings, _) = Settings::load(None, &overrides, []).expect("they are sound");
    let (mut import, mut findings) = Import::examine(&[home.0.join("kafka")], settings)?;
    findings.extend(import.survey(&ProgressBar::hidden())?);
    Ok(findings)
}

fn mend(name: &str, contents: &mut [u8]) {
    if name.ends_with(".log") {
        batches::mend(contents);
    } else if let Some(([_, _, crc @ ..], covered)) = contents.split_first_chunk_mut::<6>()
        && name.ends_with(".snapshot")
    {
        *crc = crc32c(covered).to_be_bytes();
    }
}

fn metadata_log() -> Vec<u8> {
    fn framed(record_type: u8, record: impl Wire) -> Vec<u8> {
        [&[1, record_type, 0], &protocol::encode(&record, 0)[..]].concat()
    }
    let partition = PartitionRecord {
        partition_id: PartitionIndex(0),
        topic_id: TOPIC_ID,
        replicas: vec![BrokerId(1)],
        isr: vec![1],
        leader: BrokerId(1),
        leader_epoch: LeaderEpoch(2),
        ..Default::default()
    };
    let config = ConfigRecord {
        resource_type: 2,
        resource_name: "t".into(),
        name: "cleanup.policy".into(),
        value: Some("compact".into()),
    };
    let entity = vec![EntityData { entity_type: "user".into(), entity_name: None }];
    let quota =
        ClientQuotaRecord { entity, key: "producer_byte_rate".into(), value: 1e6, remove: false };
    let records = [
        framed(12, FeatureLevelRecord { name: "metadata.version".into(), feature_level: 27 }),
        framed(0, RegisterBrokerRecord { broker_id: BrokerId(1), ..Default::default() }),
        framed(2, TopicRecord { name: "t".into(), topic_id: TOPIC_ID }),
        framed(3, partition),
        framed(4, config),
        framed(14, quota),
        framed(15, ProducerIdsRecord { next_producer_id: ProducerId(1000), ..Default::default() }),
    ];
    let mut builder = BatchBuilder::default();
    records.iter().for_each(|record| builder.push(0, None, Some(record)));
    let mut batch = builder.finish();
    batch.header.leader_epoch = LeaderEpoch(1);
    batch.to_bytes().into()
}

fn batch(offset: i64, epoch: i32) -> Vec<u8> {
    let mut builder = BatchBuilder::default().producer(ProducerId(1), ProducerEpoch(0), 0);
    builder.push(0, Some(b"key"), Some(b"value"));
    let mut batch = builder.finish();
    (batch.header.base_offset, batch.header.leader_epoch) = (Offset(offset), LeaderEpoch(epoch));
    batch.to_bytes().into()
}

/// Of one producer, whose fields are all 0.
fn producer_snapshot() -> Vec<u8> {
    let mut bytes = vec![0, 1, 0, 0, 0, 0];
    bytes.put_u32(1);
    bytes.put_bytes(0, 46);
    mend(".snapshot", &mut bytes);
    bytes
}
