//! The first half of a rebalance: waiting for members to join, and starting their generation.

use std::time::Duration;

use protocol::messages::join_group::{JoinGroupResponse, JoinGroupResponseMember};
use protocol::{ErrorCode, Str};
use tracing::debug;

use super::{ClassicGroup, Phase, Timeout};
use crate::coordinator::group::Step;
use crate::coordinator::group::weighed::Tally;

/// A rebalance timeout of zero must not make a group of absent static members spin.
const RETRY_MS_MIN: i32 = 100;

/// A group that was empty waits for as long as members keep coming, to spare them rebalances.
pub(super) struct InitialDelay {
    pub has_newcomers: bool,
    /// What is left of the rebalance timeout.
    extension_max: Duration,
}

impl ClassicGroup {
    /// Starts a rebalance unless one is under way, and ends its first half if nobody is missing.
    pub(super) fn rebalance(&mut self, step: &mut Step<'_, '_>) {
        if self.phase != Phase::Joining {
            self.start_joining(step);
        }
        let is_complete = self.joining.len() == self.members.len() && self.invited.is_empty();
        if is_complete && self.initial_delay.is_none() {
            self.end_joining(step);
        }
    }

    /// Carries on after members or invitations have gone.
    pub(super) fn regroup(&mut self, step: &mut Step<'_, '_>) {
        if self.phase != Phase::Empty {
            self.rebalance(step);
        }
    }

    fn start_joining(&mut self, step: &Step<'_, '_>) {
        if self.phase == Phase::Assigning {
            self.abandon_assignment(ErrorCode::REBALANCE_IN_PROGRESS, step);
        }
        self.unsynced.clear();
        self.timeouts.cancel(&Timeout::Sync);
        let mut deadline = step.after(self.rebalance_timeout_ms());
        if self.phase == Phase::Empty {
            let delay = step.settings.groups.initial_rebalance_delay;
            let extension_max = (deadline - step.now).saturating_sub(delay);
            self.initial_delay = Some(InitialDelay { has_newcomers: false, extension_max });
            deadline = step.now + delay;
        }
        self.timeouts.set(Timeout::Join, deadline);
        self.enter(Phase::Joining, step);
    }

    pub(super) fn join_timed_out(&mut self, step: &mut Step<'_, '_>) {
        match self.initial_delay.take() {
            Some(InitialDelay { has_newcomers: true, extension_max })
                if !extension_max.is_zero() =>
            {
                let delay = step.settings.groups.initial_rebalance_delay.min(extension_max);
                let extension_max = extension_max - delay;
                self.initial_delay = Some(InitialDelay { has_newcomers: false, extension_max });
                self.timeouts.set(Timeout::Join, step.now + delay);
            }
            _ => self.end_joining(step),
        }
    }

    /// Dynamic members that have not rejoined are dropped. Static ones stay for their session.
    fn end_joining(&mut self, step: &mut Step<'_, '_>) {
        self.timeouts.cancel(&Timeout::Join);
        let absent = self.members.iter().filter(|(id, _)| !self.joining.contains_key(*id));
        let dropped = absent.filter(|(_, member)| member.instance_id.is_none());
        for id in dropped.map(|(id, _)| id.clone()).collect::<Vec<_>>() {
            self.remove(&id);
        }
        if self.joining.is_empty() && !self.members.is_empty() {
            let timeout_ms = self.rebalance_timeout_ms().max(RETRY_MS_MIN);
            return self.timeouts.set(Timeout::Join, step.after(timeout_ms));
        }

        let leader = self.leader.take().filter(|leader| self.joining.contains_key(leader));
        self.leader = leader.or_else(|| self.joining.keys().next().cloned());
        self.generation = self.generation.checked_add(1).unwrap_or(1);
        self.protocol = self.vote();
        let (generation, size) = (self.generation, self.members.len());
        debug!("group {:?} starts generation {generation} with {size} members", step.group_id);
        if self.members.is_empty() {
            self.enter(Phase::Empty, step);
            self.store(step);
            return;
        }

        self.enter(Phase::Assigning, step);
        for (id, responder) in std::mem::take(&mut self.joining) {
            step.reply(responder, self.welcome(&id));
            self.timeouts.cancel(&Timeout::FirstJoin(id));
        }
        self.unsynced = self.members.keys().cloned().collect();
        self.renew_sessions(step);
        self.timeouts.set(Timeout::Sync, step.after(self.rebalance_timeout_ms()));
    }

    /// The protocol that most members prefer, of those that all support. The leader breaks a tie.
    pub(super) fn vote(&self) -> Option<Str> {
        let mut votes = Tally::default();
        for member in self.members.values() {
            votes.add(member.protocol_names().find(|name| self.is_common(name)));
        }
        let most = votes.values().copied().max()?;
        let leader = self.leader.as_ref().and_then(|id| self.members.get(id));
        let umpire = leader.or_else(|| self.members.values().next())?;
        umpire.protocol_names().find(|name| votes.count(name) == most).cloned()
    }

    pub(super) fn is_common(&self, protocol: &Str) -> bool {
        self.protocols.count(protocol) == self.members.len()
    }

    /// Tells a member of the current generation. Only the leader learns of the others.
    pub(super) fn welcome(&self, id: &Str) -> JoinGroupResponse {
        let others = self.is_leader(id).then(|| self.members.iter()).into_iter().flatten();
        let members = others.map(|(id, member)| JoinGroupResponseMember {
            member_id: id.clone(),
            group_instance_id: member.instance_id.clone(),
            metadata: self.metadata_of(member),
        });
        JoinGroupResponse {
            generation_id: self.generation,
            protocol_type: Some(self.protocol_type.clone()),
            protocol_name: self.protocol.clone(),
            leader: self.leader.clone().unwrap_or_default(),
            member_id: id.clone(),
            members: members.collect(),
            ..Default::default()
        }
    }

    pub(super) fn enter(&mut self, phase: Phase, step: &Step<'_, '_>) {
        (self.phase, self.phase_since_ms) = (phase, step.wall_ms);
    }

    fn rebalance_timeout_ms(&self) -> i32 {
        self.members.values().map(|member| member.rebalance_timeout_ms).max().unwrap_or(0)
    }
}
