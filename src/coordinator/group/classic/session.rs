//! How members stay and go: heartbeats, commits, leaving and timeouts.

use std::time::Instant;

use protocol::messages::heartbeat::HeartbeatRequest;
use protocol::messages::leave_group::MemberIdentity;
use protocol::{ErrorCode, Str};
use tracing::info;

use super::{ClassicGroup, Phase, Timeout};
use crate::coordinator::group::{CommitOffsets, JoinGroup, Step};

impl ClassicGroup {
    pub fn heartbeat(
        &mut self,
        request: &HeartbeatRequest,
        step: &Step<'_, '_>,
    ) -> Result<(), ErrorCode> {
        let id = &request.member_id;
        self.check_member(id, request.group_instance_id.as_ref(), request.generation_id)?;
        self.renew_session(id, step);
        match self.phase {
            Phase::Joining => Err(ErrorCode::REBALANCE_IN_PROGRESS),
            _ => Ok(()),
        }
    }

    /// Members commit as they give up partitions, and so while the group waits for them to rejoin.
    pub fn admit_commit(
        &mut self,
        commit: &CommitOffsets,
        step: &Step<'_, '_>,
    ) -> Result<(), ErrorCode> {
        let is_transactional = commit.transaction.is_some();
        if is_transactional && commit.is_anonymous() {
            return Ok(());
        }
        let request = &commit.request;
        let (id, instance_id) = (&request.member_id, request.group_instance_id.as_ref());
        self.check_member(id, instance_id, request.generation_id_or_member_epoch)?;
        match self.phase {
            _ if is_transactional => {}
            Phase::Assigning => return Err(ErrorCode::REBALANCE_IN_PROGRESS),
            _ => self.renew_session(id, step),
        }
        Ok(())
    }

    /// Returns the id of each that has left.
    pub fn leave(
        &mut self,
        leavers: &[MemberIdentity],
        step: &mut Step<'_, '_>,
    ) -> Vec<Result<Str, ErrorCode>> {
        let leave = |MemberIdentity { member_id, group_instance_id, .. }: &MemberIdentity| {
            let id = match self.invited.contains_key(member_id) {
                true => member_id.clone(),
                false => self.members.leaver(member_id, group_instance_id.as_ref())?,
            };
            self.remove(&id);
            Ok(id)
        };
        let outcomes: Vec<_> = leavers.iter().map(leave).collect();
        if outcomes.iter().any(Result::is_ok) {
            self.regroup(step);
        }
        outcomes
    }

    /// Starts the sessions of a group that was made from a record.
    pub fn resume(&mut self, step: &mut Step<'_, '_>) {
        self.renew_sessions(step);
        if self.leader.is_none() || self.members.len() > step.settings.groups.classic_size_max {
            self.regroup(step);
        }
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.timeouts.next_deadline()
    }

    pub fn time_out(&mut self, step: &mut Step<'_, '_>) {
        let Some(timeout) = self.timeouts.pop_due(step.now) else { return };
        let (overdue, lapse) = match timeout {
            Timeout::Join => return self.join_timed_out(step),
            Timeout::Invitation(id) => {
                self.remove(&id);
                if self.phase == Phase::Joining {
                    self.rebalance(step);
                }
                return;
            }
            // It cannot send a heartbeat while it waits. The answer will renew its session.
            Timeout::Session(id)
                if self.joining.contains_key(&id) || self.syncing.contains_key(&id) =>
            {
                return;
            }
            Timeout::Session(id) => (vec![id], "its session has expired"),
            Timeout::FirstJoin(id) => (vec![id], "its first rebalance has taken too long"),
            Timeout::Sync => (self.unsynced.iter().cloned().collect(), "it has not synced"),
        };
        for id in &overdue {
            info!("removing member {id:?} from group {:?}: {lapse}", step.group_id);
            self.remove(id);
        }
        if !overdue.is_empty() {
            self.rebalance(step);
        }
    }

    /// Answers every request that waits, before the group takes up the other protocol.
    pub fn dismiss(&mut self) {
        for id in self.members.keys().cloned().collect::<Vec<_>>() {
            self.turn_away(&id, ErrorCode::REBALANCE_IN_PROGRESS, id.clone());
        }
    }

    pub(super) fn check_member(
        &self,
        id: &Str,
        instance_id: Option<&Str>,
        generation: i32,
    ) -> Result<(), ErrorCode> {
        self.members.identify(id, instance_id)?;
        (generation == self.generation).then_some(()).ok_or(ErrorCode::ILLEGAL_GENERATION)
    }

    pub(super) fn renew_session(&mut self, id: &Str, step: &Step<'_, '_>) {
        let deadline = step.after(self.members[id].session_timeout_ms);
        self.timeouts.set(Timeout::Session(id.clone()), deadline);
    }

    pub(super) fn renew_sessions(&mut self, step: &Step<'_, '_>) {
        for (id, member) in self.members.iter() {
            self.timeouts.set(Timeout::Session(id.clone()), step.after(member.session_timeout_ms));
        }
    }

    /// Forgets a member or an invitation, and returns whether there was one.
    pub(super) fn remove(&mut self, id: &Str) -> bool {
        self.turn_away(id, ErrorCode::UNKNOWN_MEMBER_ID, Str::default());
        for timeout in [Timeout::Session, Timeout::FirstJoin, Timeout::Invitation] {
            self.timeouts.cancel(&timeout(id.clone()));
        }
        self.unsynced.remove(id);
        let was_member = self.set_member(id, None).is_some();
        if self.is_leader(id) {
            self.leader = self.members.keys().next().cloned();
        }
        was_member || self.invited.remove(id).is_some()
    }

    /// Answers the member's waiting request with an error, and the id that it is to go on with.
    pub(super) fn turn_away(&mut self, id: &Str, error: ErrorCode, next_id: Str) {
        if let Some(responder) = self.joining.remove(id) {
            responder.reply_now(JoinGroup::refusal(error, next_id));
        }
        if let Some(responder) = self.syncing.remove(id) {
            responder.refuse(error);
        }
    }
}
