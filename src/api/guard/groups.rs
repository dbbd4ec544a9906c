//! The guards of a group's members, and of the requests that find, list, describe and delete groups.

use protocol::messages::consumer_group_describe::{self, ConsumerGroupDescribeRequest};
use protocol::messages::consumer_group_heartbeat::{
    ConsumerGroupHeartbeatRequest, ConsumerGroupHeartbeatResponse,
};
use protocol::messages::delete_groups::{DeletableGroupResult, DeleteGroupsRequest};
use protocol::messages::describe_groups::{self, DescribeGroupsRequest};
use protocol::messages::find_coordinator::{
    Coordinator, FindCoordinatorRequest, FindCoordinatorResponse,
};
use protocol::messages::heartbeat::HeartbeatRequest;
use protocol::messages::join_group::JoinGroupRequest;
use protocol::messages::leave_group::LeaveGroupRequest;
use protocol::messages::list_groups::ListGroupsRequest;
use protocol::messages::sync_group::SyncGroupRequest;
use protocol::{BrokerId, ErrorCode, Str};

use super::{Access, DENIED, Guarded, Verdict, whole};
use crate::acl::Operation::{Delete, Describe, Read};
use crate::acl::Resource::{Cluster, Group, Topic, TransactionalId};
use crate::api::coordinators::BATCHES_FROM;
use crate::coordinator::group::topics_of_member;

whole! {
    JoinGroupRequest: |it| Read on Group(&it.group_id) => { protocol_name: None };
    SyncGroupRequest: |it| Read on Group(&it.group_id) => {};
    HeartbeatRequest: |it| Read on Group(&it.group_id) => {};
    LeaveGroupRequest: |it| Read on Group(&it.group_id) => {};
}

/// The coordinator keeps a regex to the topics that its member may describe.
impl Guarded for ConsumerGroupHeartbeatRequest {
    fn guard(self, access: &Access<'_>) -> Verdict<Self> {
        let mut topics = self.subscribed_topic_names.iter().flatten();
        let checked = access.check(Read, Group(&self.group_id));
        match checked.and_then(|()| topics.try_for_each(|it| access.check(Describe, Topic(it)))) {
            Ok(()) => Verdict::serve(self),
            Err(error_code) => Verdict::refuse(ConsumerGroupHeartbeatResponse {
                error_code,
                error_message: DENIED,
                ..Default::default()
            }),
        }
    }
}

impl Guarded for FindCoordinatorRequest {
    fn guard(self, access: &Access<'_>) -> Verdict<Self> {
        let key_type = self.key_type;
        let check = |key: &Str| match key_type {
            0 => access.check(Describe, Group(key)),
            1 => access.check(Describe, TransactionalId(key)),
            // The handler refuses any other type.
            _ => Ok(()),
        };
        let (node_id, port, error_message) = (BrokerId::NONE, -1, DENIED);
        if access.version >= BATCHES_FROM {
            let refusal = |key: &Str| {
                let (error_code, error_message) = (check(key).err()?, error_message.clone());
                let (key, host) = (key.clone(), Str::default());
                Some(Coordinator { key, node_id, host, port, error_code, error_message })
            };
            Verdict::each(self, |it| &mut it.coordinator_keys, |it| &mut it.coordinators, refusal)
        } else if let Err(error_code) = check(&self.key) {
            let blank = Default::default();
            Verdict::refuse(FindCoordinatorResponse {
                error_code,
                error_message,
                node_id,
                port,
                ..blank
            })
        } else {
            Verdict::serve(self)
        }
    }
}

impl Guarded for ListGroupsRequest {
    fn guard(self, _: &Access<'_>) -> Verdict<Self> {
        Verdict::serve(self).amend(|response, access| {
            if !access.has(Describe, Cluster) {
                response.groups.retain(|group| access.has(Describe, Group(&group.group_id)));
            }
        })
    }
}

impl Guarded for DescribeGroupsRequest {
    fn guard(self, access: &Access<'_>) -> Verdict<Self> {
        let refusal = |id: &Str| {
            let (error_code, group_id) = (access.check(Describe, Group(id)).err()?, id.clone());
            Some(describe_groups::DescribedGroup { error_code, group_id, ..Default::default() })
        };
        let verdict = Verdict::each(self, |it| &mut it.groups, |it| &mut it.groups, refusal);
        verdict.amend(|response, access| {
            for group in &mut response.groups {
                access.narrow(&mut group.authorized_operations, Group(&group.group_id));
                for member in &mut group.members {
                    let (metadata, assignment) =
                        (&member.member_metadata, &member.member_assignment);
                    let topics = topics_of_member(&group.protocol_type, metadata, assignment);
                    if !topics.iter().all(|topic| access.sees(topic)) {
                        (member.member_metadata, member.member_assignment) = Default::default();
                    }
                }
            }
        })
    }
}

impl Guarded for ConsumerGroupDescribeRequest {
    fn guard(self, access: &Access<'_>) -> Verdict<Self> {
        let refusal = |id: &Str| Some(undescribed(id, access.check(Describe, Group(id)).err()?));
        let verdict = Verdict::each(self, |it| &mut it.group_ids, |it| &mut it.groups, refusal);
        verdict.amend(|response, access| {
            for group in &mut response.groups {
                access.narrow(&mut group.authorized_operations, Group(&group.group_id));
                let members = group.members.iter();
                let assignments = members.flat_map(|it| [&it.assignment, &it.target_assignment]);
                let checked = assignments
                    .flat_map(|it| &it.topic_partitions)
                    .try_for_each(|it| access.check(Describe, Topic(&it.topic_name)));
                if let Err(error) = checked {
                    *group = undescribed(&group.group_id, error);
                }
                for member in &mut group.members {
                    member.subscribed_topic_names.retain(|topic| access.sees(topic));
                }
            }
        })
    }
}

fn undescribed(id: &Str, error_code: ErrorCode) -> consumer_group_describe::DescribedGroup {
    let (group_id, blank) = (id.clone(), Default::default());
    consumer_group_describe::DescribedGroup { error_code, error_message: DENIED, group_id, ..blank }
}

impl Guarded for DeleteGroupsRequest {
    fn guard(self, access: &Access<'_>) -> Verdict<Self> {
        let refusal = |id: &Str| {
            let error_code = access.check(Delete, Group(id)).err()?;
            Some(DeletableGroupResult { group_id: id.clone(), error_code, error_message: DENIED })
        };
        Verdict::each(self, |it| &mut it.groups_names, |it| &mut it.results, refusal)
    }
}
