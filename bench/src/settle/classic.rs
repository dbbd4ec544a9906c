//! A member under the classic protocol. Like Java's by default, it gives up all its partitions at
//! each rebalance, and as the leader deals out ranges.

use std::time::Duration;

use bytes::Bytes;
use client::{Connection, only};
use protocol::messages::consumer_protocol_assignment::{
    ConsumerProtocolAssignment, TopicPartition,
};
use protocol::messages::consumer_protocol_subscription::ConsumerProtocolSubscription;
use protocol::messages::describe_groups::DescribeGroupsRequest;
use protocol::messages::heartbeat::HeartbeatRequest;
use protocol::messages::join_group::{
    JoinGroupRequest, JoinGroupRequestProtocol, JoinGroupResponse,
};
use protocol::messages::leave_group::{LeaveGroupRequest, MemberIdentity};
use protocol::messages::sync_group::{SyncGroupRequest, SyncGroupRequestAssignment};
use protocol::{ApiKey, ErrorCode, PartitionIndex, Str, decode_versioned, encode_versioned};

use super::board::Seat;
use super::{Group, Protocol, Standing};
use crate::error::{Failure, check};
use crate::report::Figure;
use crate::wire::{TIMEOUT_MS, index_of};

pub(super) const PROTOCOL: Protocol = Protocol {
    attend,
    describe,
    settings: &["group.initial.rebalance.delay.ms"],
    times: [Figure::ClassicFormMs, Figure::ClassicJoinMs, Figure::ClassicLeaveMs],
    cpu: Figure::ClassicCpuMs,
};

const SESSION_TIMEOUT_MS: i32 = 45_000;
const PROTOCOL_TYPE: &str = "consumer";
const ASSIGNOR: &str = "range";
/// Of subscriptions and assignments, which are never flexible.
const PAYLOAD_VERSION: i16 = 3;

fn attend(group: &Group, connection: &mut Connection, seat: &Seat) -> Result<(), Failure> {
    let mut member = Member { group, connection, id: Str::default() };
    while seat.stay_for(Duration::ZERO) {
        let Some(joined) = member.join()? else { continue };
        let Some(partitions) = member.sync(&joined)? else { continue };
        seat.hold(joined.generation_id, &partitions)?;
        while seat.stay_for(group.heartbeat_interval) && member.heartbeat(joined.generation_id)? {}
        seat.release()?;
    }
    member.leave()
}

fn describe(group: &Group, connection: &mut Connection) -> Result<Option<Standing>, Failure> {
    const API: ApiKey = ApiKey::DESCRIBE_GROUPS;
    let request = DescribeGroupsRequest { groups: vec![group.id.clone()], ..Default::default() };
    let described = only(API, connection.call(&request)?.groups)?;
    if described.error_code == ErrorCode::GROUP_ID_NOT_FOUND {
        return Ok(None);
    }
    check(API, described.error_code, described.error_message.as_deref())?;
    Ok(Some((described.group_state, described.members.len())))
}

struct Member<'a> {
    group: &'a Group<'a>,
    connection: &'a mut Connection,
    id: Str,
}

impl Member<'_> {
    /// `None` if it must join again, as with the next two.
    fn join(&mut self) -> Result<Option<JoinGroupResponse>, Failure> {
        let topics = vec![self.group.topic.name.clone()];
        let subscription = ConsumerProtocolSubscription { topics, ..Default::default() };
        let metadata = encode_versioned(&subscription, PAYLOAD_VERSION, i16::MAX);
        let joined = self.connection.call(&JoinGroupRequest {
            group_id: self.group.id.clone(),
            session_timeout_ms: SESSION_TIMEOUT_MS,
            rebalance_timeout_ms: TIMEOUT_MS,
            member_id: self.id.clone(),
            protocol_type: PROTOCOL_TYPE.into(),
            protocols: vec![JoinGroupRequestProtocol { name: ASSIGNOR.into(), metadata }],
            ..Default::default()
        })?;
        if self.id.is_empty() {
            self.id = joined.member_id.clone();
            if joined.error_code == ErrorCode::MEMBER_ID_REQUIRED && !self.id.is_empty() {
                return Ok(None);
            }
        }
        Ok(goes_on(ApiKey::JOIN_GROUP, joined.error_code)?.then_some(joined))
    }

    fn sync(&mut self, joined: &JoinGroupResponse) -> Result<Option<Vec<PartitionIndex>>, Failure> {
        const API: ApiKey = ApiKey::SYNC_GROUP;
        let mut members: Vec<_> = joined.members.iter().map(|member| &member.member_id).collect();
        members.sort_unstable();
        let assign = |(rank, member_id): (usize, &&Str)| SyncGroupRequestAssignment {
            member_id: (*member_id).clone(),
            assignment: self.range(rank, members.len()),
        };
        let assignments = members.iter().enumerate().map(assign).collect();
        let synced = self.connection.call(&SyncGroupRequest {
            group_id: self.group.id.clone(),
            generation_id: joined.generation_id,
            member_id: self.id.clone(),
            group_instance_id: None,
            protocol_type: Some(PROTOCOL_TYPE.into()),
            protocol_name: Some(ASSIGNOR.into()),
            assignments,
        })?;
        if !goes_on(API, synced.error_code)? {
            return Ok(None);
        }
        let (_, assignment): (_, ConsumerProtocolAssignment) =
            decode_versioned(&synced.assignment, PAYLOAD_VERSION, i16::MAX)
                .map_err(|cause| client::Error::Undecodable(API, cause))?;
        Ok(Some(only(API, assignment.assigned_partitions)?.partitions))
    }

    fn heartbeat(&mut self, generation_id: i32) -> Result<bool, Failure> {
        let (group_id, member_id) = (self.group.id.clone(), self.id.clone());
        let request = HeartbeatRequest { group_id, generation_id, member_id, ..Default::default() };
        goes_on(ApiKey::HEARTBEAT, self.connection.call(&request)?.error_code)
    }

    fn leave(self) -> Result<(), Failure> {
        const API: ApiKey = ApiKey::LEAVE_GROUP;
        let left = self.connection.call(&LeaveGroupRequest {
            group_id: self.group.id.clone(),
            members: vec![MemberIdentity { member_id: self.id.clone(), ..Default::default() }],
            member_id: self.id,
        })?;
        check(API, left.error_code, None)?;
        left.members.iter().try_for_each(|member| check(API, member.error_code, None))
    }

    fn range(&self, rank: usize, members: usize) -> Bytes {
        let topic = self.group.topic;
        let start_of = |rank| rank * topic.partitions / members;
        let partitions = (start_of(rank)..start_of(rank + 1)).map(index_of).collect();
        let assigned_partitions = vec![TopicPartition { topic: topic.name.clone(), partitions }];
        let assignment = ConsumerProtocolAssignment { assigned_partitions, user_data: None };
        encode_versioned(&assignment, PAYLOAD_VERSION, i16::MAX)
    }
}

/// Whether the generation still stands. A slow member's may be over before it syncs.
fn goes_on(api: ApiKey, code: ErrorCode) -> Result<bool, Failure> {
    match code {
        ErrorCode::REBALANCE_IN_PROGRESS | ErrorCode::ILLEGAL_GENERATION => Ok(false),
        _ => check(api, code, None).map(|()| true),
    }
}
