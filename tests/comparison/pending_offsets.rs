//! Offsets that are committed within a transaction.

use harness::eventually;
use protocol::messages::offset_fetch::*;
use protocol::messages::txn_offset_commit::*;
use protocol::{ErrorCode as E, Offset, PartitionIndex, Request};

use crate::requests::Topic;
use crate::side::Side;
use crate::transactor::{ABORT, COMMIT, Transactor, V1, V2, find_coordinator};

/// From here on, the commit adds its group to the transaction.
const V2_FROM: i16 = 5;

fn commit(
    it: &Transactor,
    group: &str,
    topic: &Topic,
    index: i32,
    offset: i64,
) -> TxnOffsetCommitRequest {
    let partitions = vec![TxnOffsetCommitRequestPartition {
        partition_index: PartitionIndex(index),
        committed_offset: Offset(offset),
        committed_metadata: Some("note".into()),
        ..Default::default()
    }];
    TxnOffsetCommitRequest {
        transactional_id: it.name.clone(),
        group_id: group.into(),
        producer_id: it.id,
        producer_epoch: it.epoch,
        topics: vec![TxnOffsetCommitRequestTopic {
            name: topic.name.clone(),
            topic_id: topic.id,
            partitions,
        }],
        ..Default::default()
    }
}

fn fetch(group: &str, topic: &Topic, require_stable: bool) -> OffsetFetchRequest {
    let (name, partition_indexes) =
        (topic.name.clone(), vec![PartitionIndex(0), PartitionIndex(1)]);
    let old = OffsetFetchRequestTopic {
        name: name.clone(),
        partition_indexes: partition_indexes.clone(),
    };
    let topics =
        Some(vec![OffsetFetchRequestTopics { name, topic_id: topic.id, partition_indexes }]);
    let groups =
        vec![OffsetFetchRequestGroup { group_id: group.into(), topics, ..Default::default() }];
    OffsetFetchRequest { group_id: group.into(), topics: Some(vec![old]), groups, require_stable }
}

fn await_group(side: &mut Side, group: &str, topic: &Topic) {
    eventually("the group's coordinator", || {
        side.call(&find_coordinator(0, &[group]));
        side.call(&fetch(group, topic, false)).groups[0].error_code == E::NONE
    });
}

pub fn outcomes(side: &mut Side) {
    let topic = side.create("consumed", 2, &[]);
    for version in TxnOffsetCommitRequest::VERSIONS {
        let name = format!("pending-{version}");
        let protocol = if version >= V2_FROM { V2 } else { V1 };
        await_group(side, &name, &topic);
        let mut it = Transactor::start(side, &name);
        for (offset, committed) in [(10, COMMIT), (20, ABORT)] {
            let label = format!("{name} at {offset}");
            let request = commit(&it, &name, &topic, 0, offset);
            if protocol == V1 {
                side.ask(&format!("{label}, before the add"), version, &request);
                side.call(&it.add_offsets(&name));
            }
            it.step(side, &label, version, &request);
            side.ask_all(&format!("{label}, stable"), &fetch(&name, &topic, true));
            side.ask_latest(&format!("{label}, unstable"), &fetch(&name, &topic, false));
            let mut everything = fetch(&name, &topic, true);
            everything.groups[0].topics = None;
            side.ask_latest(&format!("{label}, all topics"), &everything);
            it.finish(side, protocol, committed);
            side.ask_latest(&format!("{label}, ended"), &fetch(&name, &topic, true));
            side.ask(&format!("{label}, late"), version, &request);
        }
    }
}

pub fn refusals(side: &mut Side) {
    let (topic, group) = (side.create("misconsumed", 2, &[]), "pending-refused");
    await_group(side, group, &topic);
    Transactor::start(side, group);
    Transactor::start(side, group);
    let it = Transactor::start(side, group);
    side.call(&it.add_offsets(group));
    for (label, impostor) in it.impostors() {
        side.ask_all(label, &commit(&impostor, group, &topic, 0, 1));
    }
    let sound = commit(&it, group, &topic, 0, 1);
    let mut wordy = sound.clone();
    wordy.topics[0].partitions[0].committed_metadata = Some("x".repeat(4097).into());
    for (label, request) in [
        ("a missing topic", commit(&it, group, &Topic::missing("missing"), 0, 1)),
        ("a missing partition", commit(&it, group, &topic, 2, 1)),
        ("long metadata", wordy),
        ("no topics", TxnOffsetCommitRequest { topics: Vec::new(), ..sound.clone() }),
        (
            "a generation",
            TxnOffsetCommitRequest { generation_id_or_member_epoch: 3, ..sound.clone() },
        ),
        ("a member", TxnOffsetCommitRequest { member_id: "nobody".into(), ..sound.clone() }),
        (
            "an instance",
            TxnOffsetCommitRequest { group_instance_id: Some("nobody".into()), ..sound },
        ),
    ] {
        side.ask_all(label, &request);
    }
    Transactor::start(side, group);
    side.ask_latest("after fencing", &fetch(group, &topic, true));
}
