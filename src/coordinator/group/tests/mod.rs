//! The rules that need a clock, a failover or a limit. tests/comparison checks the others.

mod classic;
mod consumers;
mod histories;
mod limits;
mod migration;
mod offsets;
mod replay;

use std::time::Duration;

use bytes::Bytes;
use protocol::messages::consumer_group_describe::DescribedGroup;
use protocol::messages::consumer_group_heartbeat::{
    ConsumerGroupHeartbeatRequest, ConsumerGroupHeartbeatResponse, TopicPartitions,
};
use protocol::messages::consumer_protocol_subscription::ConsumerProtocolSubscription;
use protocol::messages::heartbeat::HeartbeatRequest;
use protocol::messages::join_group::{
    JoinGroupRequest, JoinGroupRequestProtocol, JoinGroupResponse,
};
use protocol::messages::leave_group::MemberIdentity;
use protocol::messages::offset_commit::*;
use protocol::messages::offset_fetch::{OffsetFetchRequestGroup, OffsetFetchRequestTopics};
use protocol::messages::sync_group::{SyncGroupRequest, SyncGroupRequestAssignment};
use protocol::{ErrorCode as E, PartitionIndex, ProducerEpoch, TopicId, encode_versioned};

use super::*;
use crate::coordinator::Transactional;
use crate::coordinator::rig::Pending;
use crate::metadata;

type Rig = crate::coordinator::rig::Rig<Groups>;

const GROUP: Str = Str::new_static("group");
const TOPIC: Str = Str::new_static("topic");
const SESSION: Duration = Duration::from_secs(45);
const REBALANCE: Duration = Duration::from_secs(60);
const MOMENT: Duration = Duration::from_millis(1);

/// No rebalance or assignment is put off, unless the settings say so. The topic has 4 partitions.
fn rig(settings: &[(&str, &str)]) -> Rig {
    let prompt = ["group.initial.rebalance.delay.ms", "group.consumer.assignment.interval.ms"];
    let unset = prompt.into_iter().filter(|name| settings.iter().all(|(set, _)| set != name));
    let mut rig = Rig::new(
        &unset.map(|name| (name, "0")).chain(settings.iter().copied()).collect::<Vec<_>>(),
    );
    rig.set_topic(&TOPIC, 4);
    rig
}

fn subscription() -> Bytes {
    let subscription = ConsumerProtocolSubscription { topics: vec![TOPIC], ..Default::default() };
    encode_versioned(&subscription, 3, i16::MAX)
}

fn join_request(member_id: &Str) -> JoinGroupRequest {
    JoinGroupRequest {
        group_id: GROUP,
        session_timeout_ms: SESSION.as_millis() as i32,
        rebalance_timeout_ms: REBALANCE.as_millis() as i32,
        member_id: member_id.clone(),
        protocol_type: "consumer".into(),
        protocols: vec![JoinGroupRequestProtocol {
            name: "range".into(),
            metadata: subscription(),
        }],
        ..Default::default()
    }
}

/// In a version that needs no invitation.
fn join(member_id: &Str) -> JoinGroup {
    JoinGroup::new(join_request(member_id), 3, Client::default())
}

fn newcomer() -> JoinGroup {
    join(&Str::default())
}

fn static_newcomer(instance_id: &str) -> JoinGroup {
    let mut join = newcomer();
    join.member.instance_id = Some(instance_id.into());
    join
}

fn sync(member: &JoinGroupResponse, shares: &[(&Str, Bytes)]) -> SyncGroup {
    let shares = shares.iter().map(|(id, share)| SyncGroupRequestAssignment {
        member_id: (*id).clone(),
        assignment: share.clone(),
    });
    SyncGroup(SyncGroupRequest {
        group_id: GROUP,
        generation_id: member.generation_id,
        member_id: member.member_id.clone(),
        assignments: shares.collect(),
        ..Default::default()
    })
}

fn heartbeat(member: &JoinGroupResponse) -> Heartbeat {
    let (member_id, generation_id) = (member.member_id.clone(), member.generation_id);
    Heartbeat(HeartbeatRequest {
        group_id: GROUP,
        generation_id,
        member_id,
        group_instance_id: None,
    })
}

fn leave(member_id: &Str) -> LeaveGroup {
    let member = MemberIdentity { member_id: member_id.clone(), ..Default::default() };
    LeaveGroup { group_id: GROUP, members: vec![member] }
}

/// A member of the consumer protocol, which gives up partitions as soon as it is told to.
struct Consumer {
    request: ConsumerGroupHeartbeatRequest,
}

impl Consumer {
    fn new(id: &str) -> Self {
        let request = ConsumerGroupHeartbeatRequest {
            group_id: GROUP,
            member_id: id.into(),
            rebalance_timeout_ms: REBALANCE.as_millis() as i32,
            subscribed_topic_names: Some(vec![TOPIC]),
            topic_partitions: Some(Vec::new()),
            ..Default::default()
        };
        Self { request }
    }

    fn by_regex(id: &str, regex: &str) -> Self {
        let mut it = Self::new(id);
        it.request.subscribed_topic_names = Some(Vec::new());
        it.request.subscribed_topic_regex = Some(regex.into());
        it
    }

    fn call(&self) -> ConsumerHeartbeat {
        let request = self.request.clone();
        ConsumerHeartbeat { request, client: Client::default(), subject: None }
    }

    fn beat(&mut self, rig: &mut Rig) -> E {
        let ConsumerGroupHeartbeatResponse { error_code, member_epoch, assignment, .. } =
            rig.call(self.call());
        self.request.member_epoch = member_epoch.max(0);
        if error_code.is_error() || member_epoch < 0 {
            self.request.topic_partitions = Some(Vec::new());
        } else if let Some(assignment) = assignment {
            self.request.topic_partitions = Some(assignment.topic_partitions);
        }
        error_code
    }

    fn leave(&mut self, rig: &mut Rig, epoch: i32) -> E {
        self.request.member_epoch = epoch;
        self.beat(rig)
    }

    fn owned(&self) -> Vec<(TopicId, PartitionIndex)> {
        let partitions = |it: &TopicPartitions| {
            it.partitions.iter().map(|index| (it.topic_id, *index)).collect::<Vec<_>>()
        };
        self.request.topic_partitions.iter().flatten().flat_map(partitions).collect()
    }
}

impl Rig {
    /// Makes the members join together, and returns their answers with the leader's first.
    fn form<const N: usize>(&mut self, joins: [JoinGroup; N]) -> [JoinGroupResponse; N] {
        let pending = joins.map(|join| self.send(join));
        self.pass(Duration::ZERO);
        let members = pending.map(Pending::answer);
        members.iter().for_each(|member| _ = self.call(sync(member, &[])));
        members
    }

    /// Beats for each in turn, as often as a hand-over takes.
    fn settle(&mut self, members: &mut [Consumer]) {
        for _ in 0..3 {
            members.iter_mut().for_each(|member| assert_eq!(member.beat(self), E::NONE));
            self.pass(Duration::ZERO);
        }
    }

    /// The group's type and state.
    fn listed(&mut self) -> Option<String> {
        let listed = self.call(ListGroups::default().page(GROUP)).items;
        let group = listed.into_iter().find(|it| it.group_id == GROUP)?;
        Some(format!("{} {}", group.group_type, group.group_state))
    }

    #[track_caller]
    fn expect(&mut self, listed: &str) {
        assert_eq!(self.listed().as_deref(), Some(listed));
    }

    fn consumers(&mut self) -> DescribedGroup {
        self.call(DescribeConsumerGroup(GROUP))
    }

    /// From outside the group.
    fn commit_of(&self, topic: &str, offsets: &[(i32, i64)]) -> CommitOffsets {
        let partitions = offsets.iter().map(|&(index, offset)| OffsetCommitRequestPartition {
            partition_index: PartitionIndex(index),
            committed_offset: Offset(offset),
            ..Default::default()
        });
        let (name, topic_id) = (topic.into(), self.image.topic(topic).unwrap().id);
        let topics =
            vec![OffsetCommitRequestTopic { name, topic_id, partitions: partitions.collect() }];
        let request = OffsetCommitRequest { group_id: GROUP, topics, ..Default::default() };
        CommitOffsets { request, knows_member_epochs: true, transaction: None }
    }

    fn commit_in(&self, producer: i64, offsets: &[(i32, i64)]) -> CommitOffsets {
        let (id, producer_id, epoch) = ("id".into(), ProducerId(producer), ProducerEpoch(0));
        let transaction = Some(Transactional { id, producer_id, epoch, adds_partitions: true });
        CommitOffsets { transaction, ..self.commit_of(&TOPIC, offsets) }
    }

    fn store(&mut self, topic: &str, offsets: &[(i32, i64)]) {
        self.call(self.commit_of(topic, offsets));
    }

    fn fetch(&mut self, index: i32, requires_stable: bool) -> Result<i64, E> {
        let partition_indexes = vec![PartitionIndex(index)];
        let topic =
            OffsetFetchRequestTopics { name: TOPIC, partition_indexes, ..Default::default() };
        let request = OffsetFetchRequestGroup {
            group_id: GROUP,
            topics: Some(vec![topic]),
            ..Default::default()
        };
        let answer = &self.call(FetchOffsets { request, requires_stable })[0].partitions[0];
        if answer.error_code.is_error() {
            Err(answer.error_code)
        } else {
            Ok(answer.committed_offset.0)
        }
    }

    /// The topics that have offsets, and how many.
    fn stored(&mut self) -> Vec<(Str, usize)> {
        let request =
            OffsetFetchRequestGroup { group_id: GROUP, topics: None, ..Default::default() };
        let topics = self.call(FetchOffsets { request, requires_stable: false });
        topics.into_iter().map(|topic| (topic.name, topic.partitions.len())).collect()
    }

    fn delete_topic(&mut self, name: &str) {
        let id = self.image.topic(name).unwrap().id;
        self.apply([metadata::Record::RemoveTopic(metadata::RemoveTopicRecord { id })]);
    }
}
