//! Members of groups, in either protocol: they join, commit, leave and die.

use std::time::{Duration, Instant};

use protocol::messages::consumer_group_heartbeat::{
    ConsumerGroupHeartbeatRequest, TopicPartitions,
};
use protocol::messages::consumer_protocol_assignment::{self, ConsumerProtocolAssignment};
use protocol::messages::consumer_protocol_subscription::ConsumerProtocolSubscription;
use protocol::messages::heartbeat::HeartbeatRequest;
use protocol::messages::join_group::{
    JoinGroupRequest, JoinGroupRequestProtocol, JoinGroupResponse,
};
use protocol::messages::leave_group::{LeaveGroupRequest, MemberIdentity};
use protocol::messages::offset_commit::{
    OffsetCommitRequest, OffsetCommitRequestPartition, OffsetCommitRequestTopic,
};
use protocol::messages::sync_group::{SyncGroupRequest, SyncGroupRequestAssignment};
use protocol::{ErrorCode, PartitionIndex, Str, TopicId};

use super::client::{Client, Connection};
use super::groups::{Grant, Seat, TOPIC, check_offsets, is_passing};
use super::some_time;
use crate::coordinator::Kind;
use crate::host::Clock;

const SESSION_TIMEOUT_MS: i32 = 3000;
const REBALANCE_TIMEOUT_MS: i32 = 2000;

/// The groups, by the protocols that their members speak.
pub(super) const GROUPS: [&str; 3] = ["classic", "consumer", "mixed"];

/// One life of a member.
struct Member<'a> {
    client: &'a mut Client,
    group: &'static str,
    seat: Seat,
    topic_id: TopicId,
    partition_count: usize,
    is_classic: bool,
    instance_id: Option<Str>,
    id: Str,
    /// Its generation or its epoch. 0 until it has joined.
    epoch: i32,
    owned: Vec<PartitionIndex>,
}

pub(super) async fn take_part(client: &mut Client, group: &'static str, seat: Seat) {
    let topic = client.shared.monitor.borrow().image().topic(TOPIC).expect("it is created").clone();
    client.shared.monitor.borrow_mut().group(group);
    let instance_id = (client.rng.u8(..3) == 0).then(|| format!("seat-{seat}").into());
    while !client.is_ending() {
        let is_classic = group == "classic" || group == "mixed" && client.rng.bool();
        let id = if is_classic { "".into() } else { client.rng.u64(..).to_string().into() };
        let (topic_id, partition_count) = (topic.id, topic.partitions.len());
        let (instance_id, epoch, owned) = (instance_id.clone(), 0, Vec::new());
        let mut member = Member {
            client,
            group,
            seat,
            topic_id,
            partition_count,
            is_classic,
            instance_id,
            id,
            epoch,
            owned,
        };
        member.live().await;
        client.rest().await;
    }
}

impl Member<'_> {
    async fn live(&mut self) {
        let end = self.now() + some_time(&mut self.client.rng, Duration::from_secs(5)) * 8;
        let mut connection = None;
        while !self.client.is_ending() && (self.now() < end || self.client.shared.is_healed.get()) {
            connection = self.step(connection).await;
            let rest = some_time(&mut self.client.rng, Duration::from_millis(100)) * 6;
            self.client.host.sleep(rest).await;
        }
        self.own(Vec::new(), None);
        if let Some(connection) = connection.as_mut().filter(|_| self.client.rng.bool()) {
            self.leave(connection).await;
        }
    }

    async fn step(&mut self, connection: Option<Connection>) -> Option<Connection> {
        let mut connection = match connection {
            Some(connection) => connection,
            None => self.client.visit_coordinator(Kind::Group, self.group).await?,
        };
        // Committing first lets a member that has been away do so as a zombie.
        self.commit(&mut connection).await?;
        let error = match (self.is_classic, self.epoch) {
            (true, 0) => self.join(&mut connection).await?,
            (true, _) => self.beat_classic(&mut connection).await?,
            (false, _) => self.beat(&mut connection).await?,
        };
        let Self { group, seat, id, instance_id, is_classic, epoch, owned, .. } = &self;
        tracing::debug!(
            target: "simulation",
            "{group}: seat {seat} ({id:?}, {instance_id:?}, classic: {is_classic}) has {owned:?} \
             in epoch {epoch}, and is told {error}"
        );
        match error {
            ErrorCode::NONE => {}
            _ if is_passing(error) => return None,
            ErrorCode::MEMBER_ID_REQUIRED
            | ErrorCode::REBALANCE_IN_PROGRESS
            | ErrorCode::ILLEGAL_GENERATION
            | ErrorCode::FENCED_MEMBER_EPOCH
            | ErrorCode::UNRELEASED_INSTANCE_ID => self.reset(),
            // A join of its last life may have arrived late.
            ErrorCode::UNKNOWN_MEMBER_ID | ErrorCode::FENCED_INSTANCE_ID => {
                self.reset();
                if self.is_classic {
                    self.id = "".into();
                }
            }
            // The group has gone back to the classic protocol without it.
            ErrorCode::GROUP_ID_NOT_FOUND if !self.is_classic => self.reset(),
            error => panic!("{}: seat {} has been told {error}", self.group, self.seat),
        }
        if self.client.rng.u8(..10) == 0 {
            check_offsets(self.client, self.group).await;
        }
        Some(connection)
    }

    async fn beat(&mut self, connection: &mut Connection) -> Option<ErrorCode> {
        let owned = TopicPartitions { topic_id: self.topic_id, partitions: self.owned.clone() };
        let request = ConsumerGroupHeartbeatRequest {
            rebalance_timeout_ms: REBALANCE_TIMEOUT_MS,
            subscribed_topic_names: Some(vec![TOPIC.into()]),
            topic_partitions: Some(Vec::from_iter((!self.owned.is_empty()).then_some(owned))),
            ..self.heartbeat(self.epoch)
        };
        let asked_at = self.now_if_current(connection);
        let response = connection.call(&request).await?;
        if !response.error_code.is_error() {
            self.epoch = response.member_epoch;
            if let Some(assignment) = response.assignment {
                let topics = assignment.topic_partitions.into_iter();
                self.own(topics.flat_map(|topic| topic.partitions).collect(), asked_at);
            }
        }
        Some(response.error_code)
    }

    async fn beat_classic(&mut self, connection: &mut Connection) -> Option<ErrorCode> {
        let request = HeartbeatRequest {
            group_id: self.group.into(),
            generation_id: self.epoch,
            member_id: self.id.clone(),
            group_instance_id: self.instance_id.clone(),
        };
        Some(connection.call(&request).await?.error_code)
    }

    async fn join(&mut self, connection: &mut Connection) -> Option<ErrorCode> {
        let subscription =
            ConsumerProtocolSubscription { topics: vec![TOPIC.into()], ..Default::default() };
        let metadata = protocol::encode_versioned(&subscription, 3, i16::MAX);
        let request = JoinGroupRequest {
            group_id: self.group.into(),
            session_timeout_ms: SESSION_TIMEOUT_MS,
            rebalance_timeout_ms: REBALANCE_TIMEOUT_MS,
            member_id: self.id.clone(),
            group_instance_id: self.instance_id.clone(),
            protocol_type: "consumer".into(),
            protocols: vec![JoinGroupRequestProtocol { name: "shuffle".into(), metadata }],
            reason: None,
        };
        connection.patience = Duration::from_millis(2 * REBALANCE_TIMEOUT_MS as u64);
        let joined = connection.call(&request).await?;
        if let ErrorCode::NONE | ErrorCode::MEMBER_ID_REQUIRED = joined.error_code {
            self.id = joined.member_id.clone();
        }
        if joined.error_code.is_error() {
            return Some(joined.error_code);
        }
        let request = SyncGroupRequest {
            group_id: self.group.into(),
            generation_id: joined.generation_id,
            member_id: self.id.clone(),
            group_instance_id: self.instance_id.clone(),
            assignments: self.assign(&joined),
            protocol_type: joined.protocol_type,
            protocol_name: joined.protocol_name,
        };
        let asked_at = self.now_if_current(connection);
        let synced = connection.call(&request).await?;
        if !synced.error_code.is_error() {
            let decoded = protocol::decode_versioned(&synced.assignment, 3, i16::MAX);
            let (_, assignment): (_, ConsumerProtocolAssignment) = decoded.unwrap_or_default();
            let topics = assignment.assigned_partitions.into_iter();
            self.epoch = joined.generation_id;
            self.own(topics.flat_map(|topic| topic.partitions).collect(), asked_at);
        }
        Some(synced.error_code)
    }

    /// At random, so that two assignments for one generation would differ.
    fn assign(&mut self, joined: &JoinGroupResponse) -> Vec<SyncGroupRequestAssignment> {
        let mut shares = vec![Vec::new(); joined.members.len()];
        if shares.is_empty() || joined.skip_assignment {
            return Vec::new();
        }
        for index in 0..self.partition_count as i32 {
            shares[self.client.rng.usize(..joined.members.len())].push(PartitionIndex(index));
        }
        let assignment = |partitions| {
            let topic =
                consumer_protocol_assignment::TopicPartition { topic: TOPIC.into(), partitions };
            let whole =
                ConsumerProtocolAssignment { assigned_partitions: vec![topic], user_data: None };
            protocol::encode_versioned(&whole, 3, i16::MAX)
        };
        let ids = joined.members.iter().map(|member| member.member_id.clone());
        ids.zip(shares.into_iter().map(assignment))
            .map(|(member_id, assignment)| SyncGroupRequestAssignment { member_id, assignment })
            .collect()
    }

    async fn commit(&mut self, connection: &mut Connection) -> Option<()> {
        let Some(&partition_index) = self.client.rng.choice(&self.owned) else { return Some(()) };
        let monitor = &self.client.shared.monitor;
        let offset = monitor.borrow_mut().begin_commit(self.group, partition_index, self.now());
        let partitions = vec![OffsetCommitRequestPartition {
            partition_index,
            committed_offset: offset,
            ..Default::default()
        }];
        let topic =
            OffsetCommitRequestTopic { topic_id: self.topic_id, partitions, name: "".into() };
        let request = OffsetCommitRequest {
            group_id: self.group.into(),
            generation_id_or_member_epoch: self.epoch,
            member_id: self.id.clone(),
            group_instance_id: self.instance_id.clone(),
            topics: vec![topic],
            ..Default::default()
        };
        let error = connection.call(&request).await?.topics[0].partitions[0].error_code;
        monitor.borrow_mut().end_commit((self.group, self.seat), offset, error, self.now());
        Some(())
    }

    async fn leave(&mut self, connection: &mut Connection) {
        if self.is_classic {
            let members = vec![MemberIdentity { member_id: self.id.clone(), ..Default::default() }];
            let group_id = self.group.into();
            connection.call(&LeaveGroupRequest { group_id, members, ..Default::default() }).await;
        } else {
            connection
                .call(&self.heartbeat(if self.instance_id.is_some() { -2 } else { -1 }))
                .await;
        }
    }

    fn heartbeat(&self, member_epoch: i32) -> ConsumerGroupHeartbeatRequest {
        ConsumerGroupHeartbeatRequest {
            group_id: self.group.into(),
            member_id: self.id.clone(),
            member_epoch,
            instance_id: self.instance_id.clone(),
            ..Default::default()
        }
    }

    fn reset(&mut self) {
        self.epoch = 0;
        self.own(Vec::new(), None);
    }

    fn own(&mut self, partitions: Vec<PartitionIndex>, asked_at: Option<Instant>) {
        let epoch = (self.group != "mixed").then_some(self.epoch);
        let grant =
            Grant { seat: self.seat, partitions: &partitions, epoch, asked_at, now: self.now() };
        self.client.shared.monitor.borrow_mut().granted(self.group, grant);
        self.owned = partitions;
    }

    fn now(&self) -> Instant {
        self.client.host.now()
    }

    fn now_if_current(&self, connection: &Connection) -> Option<Instant> {
        connection.coordinates(Kind::Group, self.group).then(|| self.now())
    }
}
