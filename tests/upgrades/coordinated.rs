//! The groups and transactions of a fixture.

use harness::{Client, eventually, eventually_some};
use protocol::messages::*;
use protocol::records::BatchBuilder;
use protocol::{ErrorCode, Offset, PartitionIndex, ProducerEpoch, ProducerId};

use crate::contents::{CODECS, PARTITIONS, TRANSACTIONS};
use crate::questions::consumer_group;
use crate::records::{await_markers, numbered, ok, produce_request, send};
use crate::site::Site;

/// What the open transaction would commit for the group `copiers`.
pub const PENDING_OFFSET: i64 = 7;

pub fn group_coordinator(site: &Site) -> Client {
    site.leader("__consumer_offsets", 0)
}

pub fn transaction_coordinator(site: &Site) -> Client {
    site.leader("__transaction_state", 0)
}

pub fn create_coordinators(site: &Site) {
    for key_type in [0, 1] {
        let request = find_coordinator::FindCoordinatorRequest {
            key: "any".into(),
            key_type,
            ..Default::default()
        };
        eventually("a coordinator", || !site.connect().call(3, &request).error_code.is_error());
    }
}

/// A classic group with a static member, a group of the consumer protocol, and one with only offsets.
pub fn form_groups(site: &Site) {
    commit(site, "simple", "", -1);
    let client = &mut group_coordinator(site);
    let protocol =
        join_group::JoinGroupRequestProtocol { name: "own".into(), metadata: "wish".into() };
    let joined = client.call(
        9,
        &join_group::JoinGroupRequest {
            group_id: "classic".into(),
            session_timeout_ms: 1_800_000,
            rebalance_timeout_ms: 60_000,
            group_instance_id: Some("static".into()),
            protocol_type: "workers".into(),
            protocols: vec![protocol],
            ..Default::default()
        },
    );
    ok(joined.error_code);
    let (member_id, generation_id) = (joined.member_id, joined.generation_id);
    let share = sync_group::SyncGroupRequestAssignment {
        member_id: member_id.clone(),
        assignment: "share".into(),
    };
    let sync = sync_group::SyncGroupRequest {
        group_id: "classic".into(),
        generation_id,
        member_id: member_id.clone(),
        assignments: vec![share],
        ..Default::default()
    };
    ok(client.call(4, &sync).error_code);
    commit(site, "classic", &member_id, generation_id);

    let mut heartbeat = consumer_group_heartbeat::ConsumerGroupHeartbeatRequest {
        group_id: "modern".into(),
        member_id: "member".into(),
        rebalance_timeout_ms: 60_000,
        subscribed_topic_names: Some(vec![CODECS.into()]),
        subscribed_topic_regex: Some("compact.*".into()),
        topic_partitions: Some(Vec::new()),
        ..Default::default()
    };
    eventually("the member to hold both topics", || {
        let answer = client.call(1, &heartbeat);
        ok(answer.error_code);
        heartbeat.member_epoch = answer.member_epoch;
        let group = consumer_group(client, "modern").unwrap();
        group.group_state == "Stable" && group.members[0].assignment.topic_partitions.len() == 2
    });
    commit(site, "modern", "member", heartbeat.member_epoch);
}

fn commit(site: &Site, group: &str, member: &str, generation_id_or_member_epoch: i32) {
    use offset_commit::*;
    let partition = |index| OffsetCommitRequestPartition {
        partition_index: PartitionIndex(index),
        committed_offset: Offset(i64::from(index) + 3),
        committed_metadata: Some(group.into()),
        ..Default::default()
    };
    let partitions = (0..PARTITIONS).map(partition).collect();
    let request = OffsetCommitRequest {
        group_id: group.into(),
        member_id: member.into(),
        generation_id_or_member_epoch,
        topics: vec![OffsetCommitRequestTopic {
            name: CODECS.into(),
            partitions,
            ..Default::default()
        }],
        ..Default::default()
    };
    eventually("a commit", || {
        !group_coordinator(site).call(9, &request).topics[0].partitions[0].error_code.is_error()
    });
}

pub fn new_producer(site: &Site, transactional_id: Option<&str>) -> (ProducerId, ProducerEpoch) {
    let request = init_producer_id::InitProducerIdRequest {
        transactional_id: transactional_id.map(Into::into),
        transaction_timeout_ms: 900_000,
        ..Default::default()
    };
    eventually_some("a producer id", || {
        let answer = transaction_coordinator(site).call(4, &request);
        (!answer.error_code.is_error()).then_some((answer.producer_id, answer.producer_epoch))
    })
}

/// A transaction that has written to every partition.
pub struct Transaction<'a> {
    pub site: &'a Site,
    pub id: &'a str,
    pub producer: (ProducerId, ProducerEpoch),
    pub is_original_protocol: bool,
}

impl<'a> Transaction<'a> {
    pub fn begin(site: &'a Site, id: &'a str, is_original_protocol: bool) -> Self {
        use add_partitions_to_txn::*;
        let producer @ (producer_id, epoch) = new_producer(site, Some(id));
        if is_original_protocol {
            let partitions = (0..PARTITIONS).map(PartitionIndex).collect();
            let request = AddPartitionsToTxnRequest {
                v3_and_below_transactional_id: id.into(),
                v3_and_below_producer_id: producer_id,
                v3_and_below_producer_epoch: epoch,
                v3_and_below_topics: vec![AddPartitionsToTxnTopic {
                    name: TRANSACTIONS.into(),
                    partitions,
                }],
                ..Default::default()
            };
            let answer = transaction_coordinator(site).call(3, &request);
            ok(answer.results_by_topic_v3_and_below[0].results_by_partition[0]
                .partition_error_code);
        }
        let batch =
            numbered(BatchBuilder::default().producer(producer_id, epoch, 0).transactional(), 0);
        for index in 0..PARTITIONS {
            let mut request = produce_request(TRANSACTIONS, index, &batch);
            request.transactional_id = Some(id.into());
            send(
                || site.leader(TRANSACTIONS, index),
                if is_original_protocol { 11 } else { 12 },
                &request,
            );
        }
        Self { site, id, producer, is_original_protocol }
    }

    pub fn commit_offset(&self, offset: i64) {
        use txn_offset_commit::*;
        let committed_offset = Offset(offset);
        let partitions =
            vec![TxnOffsetCommitRequestPartition { committed_offset, ..Default::default() }];
        let request = TxnOffsetCommitRequest {
            transactional_id: self.id.into(),
            group_id: "copiers".into(),
            producer_id: self.producer.0,
            producer_epoch: self.producer.1,
            topics: vec![TxnOffsetCommitRequestTopic {
                name: CODECS.into(),
                partitions,
                ..Default::default()
            }],
            ..Default::default()
        };
        eventually("a commit in a transaction", || {
            let answer = group_coordinator(self.site).call(5, &request);
            answer.topics[0].partitions[0].error_code == ErrorCode::NONE
        });
    }

    pub fn end(self, committed: bool) {
        let (transactional_id, (producer_id, producer_epoch)) = (self.id.into(), self.producer);
        let request =
            end_txn::EndTxnRequest { transactional_id, producer_id, producer_epoch, committed };
        let version = if self.is_original_protocol { 4 } else { 5 };
        ok(transaction_coordinator(self.site).call(version, &request).error_code);
        await_markers(self.site, TRANSACTIONS, PARTITIONS);
    }
}
