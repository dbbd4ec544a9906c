//! The members of groups, as scenarios play them, and the requests that look at a group.

use bytes::Bytes;
use harness::{Client, eventually};
use protocol::messages::consumer_group_describe::ConsumerGroupDescribeRequest;
use protocol::messages::consumer_group_heartbeat::*;
use protocol::messages::consumer_protocol_subscription::{
    ConsumerProtocolSubscription, TopicPartition,
};
use protocol::messages::describe_groups::DescribeGroupsRequest;
use protocol::messages::heartbeat::HeartbeatRequest;
use protocol::messages::join_group::*;
use protocol::messages::leave_group::{LeaveGroupRequest, MemberIdentity};
use protocol::messages::list_groups::ListGroupsRequest;
use protocol::messages::offset_commit::*;
use protocol::messages::sync_group::*;
use protocol::{ErrorCode, LeaderEpoch, Offset, PartitionIndex, Request, Str, encode_versioned};

use crate::normal::Normal;
use crate::requests::{TIMEOUT_MS, Topic};
use crate::side::Side;
use crate::transactor::find_coordinator;

/// A label, and what it does to a sound request.
pub type Change<'a, T> = (&'a str, &'a dyn Fn(&mut T));

/// A member that speaks the classic protocol, on a connection of its own.
pub struct Classic {
    pub join: JoinGroupRequest,
    pub generation: i32,
    protocol: Option<Str>,
    client: Client,
}

/// A member that speaks the consumer protocol.
pub struct Consumer {
    /// What it joins with.
    pub join: ConsumerGroupHeartbeatRequest,
    pub epoch: i32,
    pub owned: Vec<TopicPartitions>,
}

impl Classic {
    pub fn new(side: &Side, group: &str, metadata: Bytes) -> Self {
        let join = JoinGroupRequest {
            group_id: group.into(),
            session_timeout_ms: TIMEOUT_MS,
            rebalance_timeout_ms: TIMEOUT_MS,
            protocol_type: "consumer".into(),
            protocols: vec![JoinGroupRequestProtocol { name: "range".into(), metadata }],
            ..Default::default()
        };
        Self { join, generation: -1, protocol: None, client: side.connect() }
    }

    pub fn fixed(mut self, instance_id: &str) -> Self {
        self.join.group_instance_id = Some(instance_id.into());
        self
    }

    /// Sends a JoinGroup, first getting an id if this version needs one.
    pub fn knock(&mut self, side: &mut Side, label: &str, version: i16) {
        let is_unknown = self.join.member_id.is_empty() && self.join.group_instance_id.is_none();
        if version >= 4 && is_unknown {
            self.join.member_id = side.ask(&format!("{label}: id"), version, &self.join).member_id;
        }
        self.client.send(version, &self.join);
    }

    /// Hears the answer to [`Self::knock`].
    pub fn enter(&mut self, side: &mut Side, label: &str, version: i16) {
        let response = self.hear::<JoinGroupRequest>(side, label, version);
        if !response.error_code.is_error() {
            (self.join.member_id, self.generation) = (response.member_id, response.generation_id);
            self.protocol = response.protocol_name;
        }
    }

    pub fn join(&mut self, side: &mut Side, label: &str, version: i16) {
        self.knock(side, label, version);
        self.enter(side, label, version);
    }

    pub fn send<R: Request>(&mut self, version: i16, request: &R) {
        self.client.send(version, request);
    }

    pub fn hear<R>(&mut self, side: &mut Side, label: &str, version: i16) -> R::Response
    where
        R: Request<Response: Normal>,
    {
        std::mem::swap(&mut self.client, &mut side.client);
        let response = side.hear::<R>(label, version);
        std::mem::swap(&mut self.client, &mut side.client);
        response
    }

    pub fn sync(&self, shares: &[(&Self, &[u8])]) -> SyncGroupRequest {
        let share = |(member, share): &(&Self, &[u8])| SyncGroupRequestAssignment {
            member_id: member.join.member_id.clone(),
            assignment: Bytes::copy_from_slice(share),
        };
        SyncGroupRequest {
            group_id: self.join.group_id.clone(),
            generation_id: self.generation,
            member_id: self.join.member_id.clone(),
            group_instance_id: self.join.group_instance_id.clone(),
            protocol_type: Some(self.join.protocol_type.clone()),
            protocol_name: self.protocol.clone(),
            assignments: shares.iter().map(share).collect(),
        }
    }

    pub fn heartbeat(&self) -> HeartbeatRequest {
        let SyncGroupRequest { group_id, generation_id, member_id, group_instance_id, .. } =
            self.sync(&[]);
        HeartbeatRequest { group_id, generation_id, member_id, group_instance_id }
    }

    pub fn leave(&self) -> LeaveGroupRequest {
        let HeartbeatRequest { group_id, member_id, group_instance_id, .. } = self.heartbeat();
        let member =
            MemberIdentity { member_id: member_id.clone(), group_instance_id, reason: None };
        LeaveGroupRequest { group_id, member_id, members: vec![member] }
    }

    pub fn commit(&self, topic: &Topic, offset: i64) -> OffsetCommitRequest {
        OffsetCommitRequest {
            generation_id_or_member_epoch: self.generation,
            member_id: self.join.member_id.clone(),
            group_instance_id: self.join.group_instance_id.clone(),
            ..commit(&self.join.group_id, topic, &[(0, offset)])
        }
    }

    /// Waits until its heartbeat gets this answer.
    pub fn await_heartbeat(&self, side: &mut Side, code: ErrorCode) {
        eventually("a heartbeat's answer", || side.call(&self.heartbeat()).error_code == code);
    }
}

impl Consumer {
    pub fn new(group: &str, id: &str, topics: &[&Topic]) -> Self {
        let join = ConsumerGroupHeartbeatRequest {
            group_id: group.into(),
            member_id: id.into(),
            rebalance_timeout_ms: TIMEOUT_MS,
            subscribed_topic_names: Some(topics.iter().map(|it| it.name.clone()).collect()),
            topic_partitions: Some(Vec::new()),
            ..Default::default()
        };
        Self { join, epoch: 0, owned: Vec::new() }
    }

    pub fn fixed(mut self, instance_id: &str) -> Self {
        self.join.instance_id = Some(instance_id.into());
        self
    }

    /// A heartbeat that says nothing new.
    pub fn bare(&self, member_epoch: i32) -> ConsumerGroupHeartbeatRequest {
        let ConsumerGroupHeartbeatRequest { group_id, member_id, instance_id, .. } =
            self.join.clone();
        let blank = Default::default();
        ConsumerGroupHeartbeatRequest { group_id, member_id, instance_id, member_epoch, ..blank }
    }

    /// A join, or a heartbeat that confirms the last assignment.
    pub fn next(&self) -> ConsumerGroupHeartbeatRequest {
        let topic_partitions = Some(self.owned.clone());
        match self.epoch {
            0 => self.join.clone(),
            _ => ConsumerGroupHeartbeatRequest { topic_partitions, ..self.bare(self.epoch) },
        }
    }

    pub fn beat(&mut self, side: &mut Side, label: &str) {
        self.send(side, label, &self.next());
    }

    pub fn send(&mut self, side: &mut Side, label: &str, request: &ConsumerGroupHeartbeatRequest) {
        let response = side.ask_latest(label, request);
        if !response.error_code.is_error() {
            self.epoch = response.member_epoch;
            response.assignment.into_iter().for_each(|it| self.owned = it.topic_partitions);
        }
    }

    pub fn commit(&self, topic: &Topic, epoch: i32) -> OffsetCommitRequest {
        OffsetCommitRequest {
            generation_id_or_member_epoch: epoch,
            member_id: self.join.member_id.clone(),
            ..commit(&self.join.group_id, topic, &[(0, 5)])
        }
    }
}

/// What a classic consumer joins with. It owns the first partition of each of `owned`.
pub fn subscription(topics: &[&Topic], owned: &[&Topic]) -> Bytes {
    let first = |topic: &&Topic| TopicPartition {
        topic: topic.name.clone(),
        partitions: vec![PartitionIndex(0)],
    };
    let subscription = ConsumerProtocolSubscription {
        topics: topics.iter().map(|topic| topic.name.clone()).collect(),
        owned_partitions: owned.iter().map(first).collect(),
        rack_id: Some("north".into()),
        ..Default::default()
    };
    encode_versioned(&subscription, 3, i16::MAX)
}

/// A commit from outside the group, of partitions and their offsets.
pub fn commit(group: &str, topic: &Topic, offsets: &[(i32, i64)]) -> OffsetCommitRequest {
    let partitions = offsets.iter().map(|&(index, offset)| OffsetCommitRequestPartition {
        partition_index: PartitionIndex(index),
        committed_offset: Offset(offset),
        committed_leader_epoch: LeaderEpoch(7),
        committed_metadata: Some("note".into()),
    });
    let (name, topic_id) = (topic.name.clone(), topic.id);
    let topics =
        vec![OffsetCommitRequestTopic { name, topic_id, partitions: partitions.collect() }];
    OffsetCommitRequest { group_id: group.into(), topics, ..Default::default() }
}

pub fn describe_classic(group: &str) -> DescribeGroupsRequest {
    DescribeGroupsRequest { groups: vec![group.into()], include_authorized_operations: true }
}

pub fn describe_consumers(group: &str) -> ConsumerGroupDescribeRequest {
    let group_ids = vec![group.into()];
    ConsumerGroupDescribeRequest { group_ids, include_authorized_operations: true }
}

/// Waits until a classic group is in this state, with this many members.
pub fn await_state(side: &mut Side, group: &str, state: &str, size: usize) {
    eventually(&format!("{group} to be {state} with {size} members"), || {
        let group = &side.call(&describe_classic(group)).groups[0];
        group.group_state == state && group.members.len() == size
    });
}

/// Waits until every group's coordinator serves.
pub fn await_coordinators(side: &mut Side) {
    eventually("the coordinators", || {
        // These two ids have different partitions.
        side.call(&find_coordinator(0, &["a"]));
        let groups = vec!["a".into(), "b".into()];
        let described = side.call(&DescribeGroupsRequest { groups, ..Default::default() });
        described.groups.iter().all(|group| group.group_state == "Dead")
            && !side.call(&ListGroupsRequest::default()).error_code.is_error()
    });
}
