//! The requests of a group's members, and those that list, describe and delete groups.

use std::collections::BTreeSet;

use protocol::messages::consumer_group_describe::{
    self, ConsumerGroupDescribeRequest, ConsumerGroupDescribeResponse,
};
use protocol::messages::consumer_group_heartbeat::{
    ConsumerGroupHeartbeatRequest, ConsumerGroupHeartbeatResponse,
};
use protocol::messages::delete_groups::{
    DeletableGroupResult, DeleteGroupsRequest, DeleteGroupsResponse,
};
use protocol::messages::describe_groups::{self, DescribeGroupsRequest, DescribeGroupsResponse};
use protocol::messages::heartbeat::{HeartbeatRequest, HeartbeatResponse};
use protocol::messages::join_group::{JoinGroupRequest, JoinGroupResponse};
use protocol::messages::leave_group::{
    LeaveGroupRequest, LeaveGroupResponse, MemberIdentity, MemberResponse,
};
use protocol::messages::list_groups::{ListGroupsRequest, ListGroupsResponse};
use protocol::messages::sync_group::{SyncGroupRequest, SyncGroupResponse};
use protocol::{ErrorCode, Str};

use super::Context;
use super::work::Tally;
use crate::config::quoted;
use crate::coordinator::Call;
use crate::coordinator::group::{
    Client, ConsumerHeartbeat, DeleteGroup, DescribeClassicGroup, DescribeConsumerGroup, Heartbeat,
    JoinGroup, LeaveGroup, ListGroups, Refusal, SyncGroup,
};
use crate::host::{Host, Slice};

/// All that apply, before the guard narrows them: read, delete, describe, and those of configs.
const GROUP_OPERATIONS: i32 = 1 << 3 | 1 << 6 | 1 << 8 | 1 << 10 | 1 << 11;

impl<H: Host> Context<'_, H> {
    /// For the calls that refuse the empty group id, which old clients may commit offsets under.
    pub(super) async fn coordinate_named<C: Call>(
        &self,
        group_id: &str,
        call: C,
    ) -> Result<C::Answer, ErrorCode> {
        match group_id {
            "" => Err(ErrorCode::INVALID_GROUP_ID),
            _ => self.shard.coordinate(group_id, call).await,
        }
    }

    fn client(&self) -> Client {
        Client { id: self.client_id(), host: self.client_host() }
    }
}

pub(super) async fn join_group<H: Host>(
    context: &Context<'_, H>,
    request: JoinGroupRequest,
) -> JoinGroupResponse {
    let group_id = request.group_id.clone();
    if group_id.is_empty() {
        return JoinGroup::refusal(ErrorCode::INVALID_GROUP_ID, request.member_id);
    }
    if !context.shard.settings.groups.session_timeout_ms.contains(&request.session_timeout_ms) {
        return JoinGroup::refusal(ErrorCode::INVALID_SESSION_TIMEOUT, request.member_id);
    }
    let join = JoinGroup::new(request, context.version, context.client());
    let answer = context.shard.coordinate(&group_id, join).await;
    answer.unwrap_or_else(|error| JoinGroup::refusal(error, Str::default()))
}

pub(super) async fn sync_group<H: Host>(
    context: &Context<'_, H>,
    request: SyncGroupRequest,
) -> SyncGroupResponse {
    let is_named = request.protocol_type.is_some() && request.protocol_name.is_some();
    let answer = match context.version >= 5 && !is_named {
        true => Err(ErrorCode::INCONSISTENT_GROUP_PROTOCOL),
        false => context.coordinate_named(&request.group_id.clone(), SyncGroup(request)).await,
    };
    answer.unwrap_or_else(|error_code| SyncGroupResponse { error_code, ..Default::default() })
}

pub(super) async fn heartbeat<H: Host>(
    context: &Context<'_, H>,
    request: HeartbeatRequest,
) -> HeartbeatResponse {
    let answer = context.coordinate_named(&request.group_id.clone(), Heartbeat(request)).await;
    let error_code = match answer {
        // The member's session starts anew once the group is loaded.
        Err(ErrorCode::COORDINATOR_LOAD_IN_PROGRESS) => ErrorCode::NONE,
        Ok(code) | Err(code) => code,
    };
    HeartbeatResponse { error_code, ..Default::default() }
}

pub(super) async fn leave_group<H: Host>(
    context: &Context<'_, H>,
    request: LeaveGroupRequest,
) -> LeaveGroupResponse {
    let LeaveGroupRequest { group_id, member_id, mut members } = request;
    let is_batched = context.version >= 3;
    if !is_batched {
        members.push(MemberIdentity { member_id, ..Default::default() });
    }
    let leave = LeaveGroup { group_id: group_id.clone(), members: members.clone() };
    match context.coordinate_named(&group_id, leave).await {
        Ok(codes) if is_batched => {
            let members = members.into_iter().zip(codes).map(|(member, error_code)| {
                let MemberIdentity { member_id, group_instance_id, .. } = member;
                MemberResponse { member_id, group_instance_id, error_code }
            });
            LeaveGroupResponse { members: members.collect(), ..Default::default() }
        }
        Ok(codes) => LeaveGroupResponse { error_code: codes[0], ..Default::default() },
        Err(error_code) => LeaveGroupResponse { error_code, ..Default::default() },
    }
}

pub(super) async fn consumer_group_heartbeat<H: Host>(
    context: &Context<'_, H>,
    request: ConsumerGroupHeartbeatRequest,
) -> ConsumerGroupHeartbeatResponse {
    let settings = &context.shard.settings;
    if !has_consumer_protocol(context) {
        return Refusal::from(ErrorCode::UNSUPPORTED_VERSION).into();
    }
    let group_id = request.group_id.clone();
    let subject = context.access().map(|access| access.subject().clone());
    let heartbeat = ConsumerHeartbeat { request, client: context.client(), subject };
    if let Err(refusal) = heartbeat.check(context.version, settings) {
        return refusal.into();
    }
    let answer = context.shard.coordinate(&group_id, heartbeat).await;
    answer.unwrap_or_else(|error| Refusal::from(error).into())
}

fn has_consumer_protocol<H: Host>(context: &Context<'_, H>) -> bool {
    let shard = &context.shard;
    shard.settings.groups.consumer_protocol_enabled && shard.view().image.features().group > 0
}

pub(super) async fn list_groups<H: Host>(
    context: &Context<'_, H>,
    request: ListGroupsRequest,
) -> ListGroupsResponse {
    let listing = ListGroups::new(&request);
    match context.shard.list(|from| listing.page(from)).await {
        Ok(groups) => ListGroupsResponse { groups, ..Default::default() },
        Err(error_code) => ListGroupsResponse { error_code, ..Default::default() },
    }
}

pub(super) async fn describe_groups<H: Host>(
    context: &Context<'_, H>,
    request: DescribeGroupsRequest,
) -> DescribeGroupsResponse {
    let (mut groups, mut tally) = (Vec::new(), Tally::default());
    for group_id in distinct(request.groups) {
        let describe = DescribeClassicGroup(group_id.clone());
        let answer = match tally.admit(context, groups.last()).await {
            Ok(()) => context.shard.coordinate(&group_id, describe).await,
            Err(error) => Err(error),
        };
        let mut group = answer.unwrap_or_else(|error_code| {
            let blank = describe_groups::DescribedGroup { group_id, ..Default::default() };
            match error_code {
                ErrorCode::GROUP_ID_NOT_FOUND => dead(blank, context.version),
                _ => describe_groups::DescribedGroup { error_code, ..blank },
            }
        });
        if request.include_authorized_operations && !group.error_code.is_error() {
            group.authorized_operations = GROUP_OPERATIONS;
        }
        groups.push(group);
    }
    DescribeGroupsResponse { groups, ..Default::default() }
}

/// Before version 6, a group that is not found is no error.
fn dead(
    mut group: describe_groups::DescribedGroup,
    version: i16,
) -> describe_groups::DescribedGroup {
    group.group_state = "Dead".into();
    if version >= 6 {
        group.error_code = ErrorCode::GROUP_ID_NOT_FOUND;
        group.error_message =
            Some(format!("There is no classic group {}.", quoted(&group.group_id)).into());
    }
    group
}

pub(super) async fn consumer_group_describe<H: Host>(
    context: &Context<'_, H>,
    request: ConsumerGroupDescribeRequest,
) -> ConsumerGroupDescribeResponse {
    let (mut groups, mut tally) = (Vec::new(), Tally::default());
    for group_id in distinct(request.group_ids) {
        let describe = DescribeConsumerGroup(group_id.clone());
        let answer = match tally.admit(context, groups.last()).await {
            _ if !has_consumer_protocol(context) => Err(ErrorCode::UNSUPPORTED_VERSION),
            Ok(()) => context.coordinate_named(&group_id, describe).await,
            Err(error) => Err(error),
        };
        let mut group = answer.unwrap_or_else(|error_code| {
            let error_message = (error_code == ErrorCode::GROUP_ID_NOT_FOUND).then(|| {
                format!("There is no group {} of the consumer protocol.", quoted(&group_id)).into()
            });
            let blank = Default::default();
            consumer_group_describe::DescribedGroup { error_code, error_message, group_id, ..blank }
        });
        if request.include_authorized_operations && !group.error_code.is_error() {
            group.authorized_operations = GROUP_OPERATIONS;
        }
        groups.push(group);
    }
    ConsumerGroupDescribeResponse { groups, ..Default::default() }
}

pub(super) async fn delete_groups<H: Host>(
    context: &Context<'_, H>,
    request: DeleteGroupsRequest,
) -> DeleteGroupsResponse {
    let (mut results, mut slice) = (Vec::new(), Slice::default());
    for group_id in distinct(request.groups_names) {
        let mut answer = Ok(false);
        while answer == Ok(false) {
            slice.pace(&context.shard.host).await;
            answer = context.shard.coordinate(&group_id, DeleteGroup(group_id.clone())).await;
        }
        let error_code = answer.err().unwrap_or(ErrorCode::NONE);
        results.push(DeletableGroupResult { group_id, error_code, error_message: None });
    }
    DeleteGroupsResponse { results, ..Default::default() }
}

/// A group that is named twice is answered once, or a small request could ask for gigabytes.
fn distinct(group_ids: Vec<Str>) -> impl Iterator<Item = Str> {
    let mut seen = BTreeSet::new();
    group_ids.into_iter().filter(move |id| seen.insert(id.clone()))
}
