//! The calls of classic members, which a group of either protocol answers.

use std::collections::BTreeSet;

use bytes::Bytes;
use protocol::messages::group_log::ClassicProtocol;
use protocol::messages::heartbeat::HeartbeatRequest;
use protocol::messages::join_group::{JoinGroupRequest, JoinGroupResponse};
use protocol::messages::leave_group::MemberIdentity;
use protocol::messages::sync_group::{SyncGroupRequest, SyncGroupResponse};
use protocol::{ErrorCode, Str};

use super::classic::{ClassicGroup, Member};
use super::state::Membership;
use super::{Client, Group, Groups, Record, Step};
use crate::coordinator::{Call, Kind, Responder, Turn};

pub(crate) struct JoinGroup {
    pub(super) group_id: Str,
    /// Empty if the member has none yet.
    pub(super) member_id: Str,
    pub(super) protocol_type: Str,
    pub(super) member: Member,
    version: i16,
}

pub(crate) struct SyncGroup(pub SyncGroupRequest);

pub(crate) struct Heartbeat(pub HeartbeatRequest);

/// Answers with an error code for each member.
pub(crate) struct LeaveGroup {
    pub group_id: Str,
    pub members: Vec<MemberIdentity>,
}

impl JoinGroup {
    pub(crate) fn new(request: JoinGroupRequest, version: i16, client: Client) -> Self {
        let mut names = BTreeSet::new();
        let distinct = request.protocols.into_iter().filter(|it| names.insert(it.name.clone()));
        let protocols = distinct.map(|it| ClassicProtocol {
            name: it.name,
            metadata: Bytes::copy_from_slice(&it.metadata),
        });
        let mut protocols: Vec<_> = protocols.collect();
        protocols.shrink_to_fit();
        let member = Member {
            instance_id: request.group_instance_id,
            client,
            session_timeout_ms: request.session_timeout_ms,
            rebalance_timeout_ms: match version {
                0 => request.session_timeout_ms,
                _ => request.rebalance_timeout_ms,
            },
            protocols,
            assignment: Bytes::new(),
        };
        let JoinGroupRequest { group_id, member_id, protocol_type, .. } = request;
        Self { group_id, member_id, protocol_type, member, version }
    }

    /// Whether the member must come back with an id, so that a lost answer leaves no ghost.
    pub(super) fn needs_invitation(&self) -> bool {
        self.version >= 4 && self.member_id.is_empty() && self.member.instance_id.is_none()
    }

    pub(super) fn can_skip_assignment(&self) -> bool {
        self.version >= 9
    }

    pub(crate) fn refusal(error_code: ErrorCode, member_id: Str) -> JoinGroupResponse {
        JoinGroupResponse { error_code, member_id, protocol_name: None, ..Default::default() }
    }

    /// Founds a classic group in place of none, or of an empty one of the consumer protocol.
    fn found(&self, group: &mut Group, step: &mut Step<'_, '_>) -> Result<(), ErrorCode> {
        if !self.member_id.is_empty() {
            return Err(ErrorCode::UNKNOWN_MEMBER_ID);
        }
        if group.exists() {
            group.dissolve(step);
        } else if !step.has_room(group.founding_bytes(step.group_id)) {
            return Err(ErrorCode::GROUP_MAX_SIZE_REACHED);
        }
        group.record(Record::Classic(Some(ClassicGroup::blank(step.wall_ms))), step);
        Ok(())
    }
}

impl Call for JoinGroup {
    type Coordinator = Groups;
    type Answer = JoinGroupResponse;
    const KIND: Kind = Kind::Group;

    fn is_write(&self) -> bool {
        true
    }

    fn run(self, groups: &mut Groups, responder: Responder<Self::Answer>, turn: &mut Turn<'_>) {
        groups.visit(&self.group_id.clone(), turn, |group, step| {
            let is_vacant = match &group.membership {
                Membership::Classic(_) => !group.exists(),
                Membership::Consumer(_) => !group.has_members(),
            };
            if is_vacant && let Err(error) = self.found(group, step) {
                return responder.reply_now(Self::refusal(error, self.member_id));
            }
            match &mut group.membership {
                Membership::Classic(classic) => classic.join(self, responder, step),
                Membership::Consumer(_) => match group.join_consumers(self, step) {
                    Ok(response) => step.reply(responder, response),
                    Err(error) => responder.refuse(error),
                },
            }
        });
    }
}

impl Call for SyncGroup {
    type Coordinator = Groups;
    type Answer = SyncGroupResponse;
    const KIND: Kind = Kind::Group;

    fn is_write(&self) -> bool {
        true
    }

    fn run(self, groups: &mut Groups, responder: Responder<Self::Answer>, turn: &mut Turn<'_>) {
        let request = self.0;
        groups.visit(&request.group_id, turn, |group, step| match &mut group.membership {
            Membership::Classic(group) => group.sync(&request, responder, step),
            Membership::Consumer(group) => match group.sync_classic(&request, step) {
                Ok(response) => step.reply(responder, response),
                Err(error) => responder.refuse(error),
            },
        });
    }
}

impl Call for Heartbeat {
    type Coordinator = Groups;
    type Answer = ErrorCode;
    const KIND: Kind = Kind::Group;

    fn is_write(&self) -> bool {
        false
    }

    fn run(self, groups: &mut Groups, responder: Responder<ErrorCode>, turn: &mut Turn<'_>) {
        let request = self.0;
        let outcome =
            groups.visit(&request.group_id, turn, |group, step| match &mut group.membership {
                Membership::Classic(group) => group.heartbeat(&request, step),
                Membership::Consumer(group) => group.heartbeat_classic(&request, step),
            });
        responder.reply_now(outcome.err().unwrap_or(ErrorCode::NONE));
    }
}

impl Call for LeaveGroup {
    type Coordinator = Groups;
    type Answer = Vec<ErrorCode>;
    const KIND: Kind = Kind::Group;

    fn is_write(&self) -> bool {
        true
    }

    fn run(self, groups: &mut Groups, responder: Responder<Self::Answer>, turn: &mut Turn<'_>) {
        groups.visit(&self.group_id, turn, |group, step| {
            let outcomes: Vec<_> = match &mut group.membership {
                Membership::Classic(group) => group.leave(&self.members, step),
                Membership::Consumer(consumers) => {
                    let leaver = |it: &MemberIdentity| {
                        consumers.members.leaver(&it.member_id, it.group_instance_id.as_ref())
                    };
                    let outcomes: Vec<_> = self.members.iter().map(leaver).collect();
                    group.remove_consumers(&outcomes.iter().flatten().cloned().collect(), step);
                    outcomes
                }
            };
            let code = |outcome: Result<_, _>| outcome.err().unwrap_or(ErrorCode::NONE);
            step.reply(responder, outcomes.into_iter().map(code).collect());
        });
    }
}
