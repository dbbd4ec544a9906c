//! SyncGroup, the second half of a rebalance: the leader's assignment reaches each member.

use std::collections::BTreeMap;

use bytes::Bytes;
use protocol::messages::sync_group::{SyncGroupRequest, SyncGroupResponse};
use protocol::{ErrorCode, Str};

use super::{ClassicGroup, Phase, Timeout};
use crate::coordinator::Responder;
use crate::coordinator::group::Step;

impl ClassicGroup {
    pub fn sync(
        &mut self,
        request: &SyncGroupRequest,
        responder: Responder<SyncGroupResponse>,
        step: &mut Step<'_, '_>,
    ) {
        if let Err(error) = self.check_sync(request) {
            return responder.refuse(error);
        }
        let id = &request.member_id;
        self.unsynced.remove(id);
        if self.unsynced.is_empty() {
            self.timeouts.cancel(&Timeout::Sync);
        }
        if self.phase == Phase::Stable {
            return step.reply(responder, self.share_of(id));
        }
        if let Some(earlier) = self.syncing.insert(id.clone(), responder) {
            earlier.refuse(ErrorCode::REBALANCE_IN_PROGRESS);
        }
        if self.is_leader(id)
            && let Err(error) = self.assign(request, step)
        {
            self.abandon_assignment(error, step);
            self.rebalance(step);
        }
    }

    fn check_sync(&self, request: &SyncGroupRequest) -> Result<(), ErrorCode> {
        let instance_id = request.group_instance_id.as_ref();
        self.check_member(&request.member_id, instance_id, request.generation_id)?;
        let differs =
            |theirs: &Option<Str>, ours| theirs.as_ref().zip(ours).is_some_and(|(a, b)| a != b);
        if differs(&request.protocol_type, Some(&self.protocol_type))
            || differs(&request.protocol_name, self.protocol.as_ref())
        {
            return Err(ErrorCode::INCONSISTENT_GROUP_PROTOCOL);
        }
        match self.phase {
            Phase::Joining => Err(ErrorCode::REBALANCE_IN_PROGRESS),
            _ => Ok(()),
        }
    }

    /// A member that the leader leaves out gets nothing.
    fn assign(
        &mut self,
        request: &SyncGroupRequest,
        step: &mut Step<'_, '_>,
    ) -> Result<(), ErrorCode> {
        let shares =
            request.assignments.iter().filter(|it| self.members.contains_key(&it.member_id));
        let shares: BTreeMap<_, _> = shares.map(|it| (&it.member_id, &it.assignment[..])).collect();
        let old_bytes: usize = self.members.values().map(|member| member.assignment.len()).sum();
        let new_bytes: usize = shares.values().map(|share| share.len()).sum();
        if !step.has_room(new_bytes.saturating_sub(old_bytes)) {
            return Err(ErrorCode::GROUP_MAX_SIZE_REACHED);
        }
        self.set_assignments(&shares);
        self.phase_since_ms = step.wall_ms;
        if !self.store(step) {
            return Err(ErrorCode::UNKNOWN_SERVER_ERROR);
        }
        self.enter(Phase::Stable, step);
        for (id, responder) in std::mem::take(&mut self.syncing) {
            step.reply(responder, self.share_of(&id));
            self.renew_session(&id, step);
        }
        Ok(())
    }

    pub(super) fn abandon_assignment(&mut self, error: ErrorCode, step: &Step<'_, '_>) {
        self.set_assignments(&BTreeMap::new());
        for (id, responder) in std::mem::take(&mut self.syncing) {
            responder.refuse(error);
            self.renew_session(&id, step);
        }
    }

    fn set_assignments(&mut self, shares: &BTreeMap<&Str, &[u8]>) {
        for id in self.members.keys().cloned().collect::<Vec<_>>() {
            let share = Bytes::copy_from_slice(shares.get(&id).copied().unwrap_or_default());
            self.members.update(&id, |member| member.assignment = share);
        }
    }

    fn share_of(&self, id: &Str) -> SyncGroupResponse {
        SyncGroupResponse {
            protocol_type: Some(self.protocol_type.clone()),
            protocol_name: self.protocol.clone(),
            assignment: self.members[id].assignment.clone(),
            ..Default::default()
        }
    }
}
