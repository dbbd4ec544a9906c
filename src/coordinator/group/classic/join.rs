//! JoinGroup: who may join, and whether that takes a rebalance.

use protocol::messages::join_group::JoinGroupResponse;
use protocol::{ErrorCode, Str, Uuid};

use super::{ClassicGroup, INVITATION_BYTES, Member, Phase, Timeout};
use crate::coordinator::Responder;
use crate::coordinator::group::{JoinGroup, Step};

const FIRST_JOIN_TIMEOUT_MS: i32 = 300_000;
/// Leaves room for the random part within the longest string.
const ID_PREFIX_BYTES_MAX: usize = i16::MAX as usize - 37;

type Joiner = Responder<JoinGroupResponse>;

impl ClassicGroup {
    pub fn join(&mut self, join: JoinGroup, responder: Joiner, step: &mut Step<'_, '_>) {
        if self.is_full_for(&join.member_id, step) {
            if self.remove(&join.member_id) {
                self.regroup(step);
            }
            return responder.refuse(ErrorCode::GROUP_MAX_SIZE_REACHED);
        }
        let is_new = join.member_id.is_empty();
        let id = if is_new { new_member_id(&join.member, step) } else { join.member_id.clone() };
        if let Err(error) = self.check_join(&id, &join, step) {
            return responder.reply_now(JoinGroup::refusal(error, join.member_id));
        }
        match self.members.holder(join.member.instance_id.as_ref()).cloned() {
            Some(holder) if is_new => self.replace(&holder, id, join, responder, step),
            _ if join.needs_invitation() => self.invite(id, &join.member, responder, step),
            _ if self.members.contains_key(&id) => self.rejoin(id, join.member, responder, step),
            _ => self.add(id, join, responder, step),
        }
    }

    /// During a rebalance only those that have rejoined count, so that a group can shrink to fit.
    fn is_full_for(&self, id: &Str, step: &Step<'_, '_>) -> bool {
        let size_max = step.settings.groups.classic_size_max;
        match self.phase {
            Phase::Empty => false,
            Phase::Joining => self.joining.len() >= size_max && !self.joining.contains_key(id),
            _ => self.members.len() >= size_max && !self.members.contains_key(id),
        }
    }

    fn check_join(
        &self,
        id: &Str,
        join: &JoinGroup,
        step: &mut Step<'_, '_>,
    ) -> Result<(), ErrorCode> {
        let member = &join.member;
        let (is_of_type, type_bytes) = match self.phase {
            Phase::Empty => (!join.protocol_type.is_empty(), join.protocol_type.len()),
            _ => (join.protocol_type == self.protocol_type, 0),
        };
        if !is_of_type || !member.protocol_names().any(|name| self.is_common(name)) {
            return Err(ErrorCode::INCONSISTENT_GROUP_PROTOCOL);
        }
        let sizes = member.protocols.iter().map(|it| it.name.len() + it.metadata.len());
        if !step.fits_batch(member.protocols.len(), sizes.sum()) {
            return Err(ErrorCode::UNKNOWN_SERVER_ERROR);
        }
        let is_invited = self.invited.contains_key(id) && member.instance_id.is_none();
        if !join.member_id.is_empty() && !is_invited {
            self.members.identify(id, member.instance_id.as_ref())?;
        }
        let known =
            self.members.get(self.members.holder(member.instance_id.as_ref()).unwrap_or(id));
        let growth = match known {
            _ if join.needs_invitation() => self.invited.growth(id, &()) + INVITATION_BYTES,
            Some(known) => self.members.growth(id, &known.updated(member.clone())),
            None => self.members.growth(id, member) + type_bytes,
        };
        step.has_room(growth).then_some(()).ok_or(ErrorCode::GROUP_MAX_SIZE_REACHED)
    }

    fn invite(&mut self, id: Str, member: &Member, responder: Joiner, step: &Step<'_, '_>) {
        self.invited.insert(id.clone(), ());
        self.timeouts.set(Timeout::Invitation(id.clone()), step.after(member.session_timeout_ms));
        responder.reply_now(JoinGroup::refusal(ErrorCode::MEMBER_ID_REQUIRED, id));
    }

    fn add(&mut self, id: Str, join: JoinGroup, responder: Joiner, step: &mut Step<'_, '_>) {
        self.invited.remove(&id);
        self.timeouts.cancel(&Timeout::Invitation(id.clone()));
        self.protocol_type = join.protocol_type;
        self.leader.get_or_insert_with(|| id.clone());
        self.set_member(&id, Some(join.member));
        self.timeouts.set(Timeout::FirstJoin(id.clone()), step.after(FIRST_JOIN_TIMEOUT_MS));
        if let Some(delay) = &mut self.initial_delay {
            delay.has_newcomers = true;
        }
        self.await_others(id, responder, step);
    }

    fn rejoin(&mut self, id: Str, wish: Member, responder: Joiner, step: &mut Step<'_, '_>) {
        let known = &self.members[&id];
        let is_repeat = known.protocols == wish.protocols;
        match self.phase {
            Phase::Assigning if is_repeat => step.reply(responder, self.welcome(&id)),
            // A leader rejoins when it sees that topics have changed.
            Phase::Stable if is_repeat && !self.is_leader(&id) => {
                step.reply(responder, self.welcome(&id));
            }
            _ => {
                self.set_member(&id, Some(known.updated(wish)));
                self.await_others(id, responder, step);
            }
        }
    }

    /// A static member is back from a restart, and takes over from its former self.
    fn replace(
        &mut self,
        old_id: &Str,
        id: Str,
        join: JoinGroup,
        responder: Joiner,
        step: &mut Step<'_, '_>,
    ) {
        let (old_leader, can_skip_assignment) = (self.leader.clone(), join.can_skip_assignment());
        let member = self.members[old_id].updated(join.member);
        self.turn_away(old_id, ErrorCode::FENCED_INSTANCE_ID, old_id.clone());
        if self.is_leader(old_id) {
            self.leader = Some(id.clone());
        }
        self.remove(old_id);
        self.set_member(&id, Some(member));
        self.renew_session(&id, step);

        let keeps_generation = self.phase == Phase::Stable && self.vote() == self.protocol;
        if !keeps_generation || !self.store(step) {
            return self.await_others(id, responder, step);
        }
        let mut response = self.welcome(&id);
        if can_skip_assignment {
            response.skip_assignment = self.is_leader(&id);
        } else {
            // An older client would assign if it knew that it leads.
            (response.leader, response.members) = (old_leader.unwrap_or_default(), Vec::new());
        }
        step.reply(responder, response);
    }

    fn await_others(&mut self, id: Str, responder: Joiner, step: &mut Step<'_, '_>) {
        if let Some(earlier) = self.joining.insert(id.clone(), responder) {
            earlier.reply_now(JoinGroup::refusal(ErrorCode::REBALANCE_IN_PROGRESS, id));
        }
        self.rebalance(step);
    }
}

impl Member {
    /// A member keeps who it is and what it was assigned.
    fn updated(&self, wish: Self) -> Self {
        let Self { instance_id, client, assignment, .. } = self;
        Self {
            instance_id: instance_id.clone(),
            client: client.clone(),
            assignment: assignment.clone(),
            ..wish
        }
    }
}

/// The client's own name, and a UUID in its usual form.
fn new_member_id(member: &Member, step: &Step<'_, '_>) -> Str {
    let name = member.instance_id.as_ref().unwrap_or(&member.client.id);
    let name = &name[..name.floor_char_boundary(ID_PREFIX_BYTES_MAX)];
    let hex = format!("{:032x}", u128::from_be_bytes(Uuid::from_random(step.random()).0));
    [name, &hex[..8], &hex[8..12], &hex[12..16], &hex[16..20], &hex[20..]].join("-").into()
}
