//! The leader's changes to the membership: those that an operator asks for, and those that follow
//! from who is present. Raft takes one at a time.

use std::time::Instant;

use protocol::{BrokerId, ErrorCode};

use super::Voter;
use crate::quorum::embedded::membership::{Change, Identity, Node, Step};
use crate::quorum::{ControllerEpoch, MetadataOffset, Refusal, VoterChange};

pub(in crate::quorum::embedded) enum Verdict {
    /// The change is made once this entry is committed.
    Proposed(ControllerEpoch, MetadataOffset),
    /// With what to say if it stays so.
    NotYet(Refusal),
    Refused(Refusal),
    NotLeader,
}

impl Voter {
    pub(in crate::quorum::embedded) fn request(
        &mut self,
        request: VoterChange,
        now: Instant,
    ) -> Verdict {
        if !self.consensus.is_active() {
            return Verdict::NotLeader;
        }
        let change = match request {
            VoterChange::Add(member) => self.addition(member, now),
            VoterChange::Remove(member) => self.removal(member),
            VoterChange::Unregister(node_id) => self.unregistration(node_id),
        };
        match change.and_then(|change| self.check_majority(change, now)) {
            Err(verdict) => verdict,
            // Its successor removes it, so the quorum is never without a leader for long.
            Ok(change) if change.member == self.identity => {
                self.resign(now);
                Verdict::NotLeader
            }
            Ok(change) if self.consensus.propose_change(&change) => {
                Verdict::Proposed(self.consensus.epoch(), self.consensus.last_offset())
            }
            Ok(_) => not_yet("Another change of the voters is still under way.".into()),
        }
    }

    fn addition(&self, member: Identity, now: Instant) -> Result<Change, Verdict> {
        let (membership, Identity { node_id, directory_id }) =
            (self.consensus.membership(), member);
        if membership.voters.iter().any(|voter| voter.node_id == node_id) {
            return refused(
                ErrorCode::DUPLICATE_VOTER,
                format!("Node {node_id} is a voter already."),
            );
        }
        if self.config.is_alone() {
            let message = format!(
                "Node {} is set up as the only voter, and would found a new cluster if it lost its \
                 disk. First restart it without controller.quorum.voters, and with the other \
                 controllers in controller.quorum.bootstrap.servers.",
                self.identity.node_id
            );
            return refused(ErrorCode::UNSUPPORTED_VERSION, message);
        }
        let problem = match self.present(now).find(|peer| peer.node_id == node_id) {
            None => "is not in touch with the quorum: start it first".into(),
            Some(peer) if peer != member => {
                let found = peer.directory_id;
                let message =
                    format!("Node {node_id} has the directory {found}, not {directory_id}.");
                return refused(ErrorCode::INVALID_REQUEST, message);
            }
            Some(_) if self.is_caught_up(member) => {
                return Ok(self.change(Step::Vote, member, true));
            }
            Some(_) => format!("has not caught up to offset {}", self.consensus.offset()),
        };
        Err(not_yet(format!("Node {node_id} {problem}.")))
    }

    fn removal(&self, member: Identity) -> Result<Change, Verdict> {
        let (voters, Identity { node_id, directory_id }) =
            (&self.consensus.membership().voters, member);
        if !voters.contains(&member) {
            let message = format!("No voter is node {node_id} with the directory {directory_id}.");
            return refused(ErrorCode::VOTER_NOT_FOUND, message);
        }
        if voters.len() == 1 {
            return refused(ErrorCode::VOTER_NOT_FOUND, "The last voter cannot be removed.".into());
        }
        Ok(self.change(Step::Learn, member, false))
    }

    fn unregistration(&self, node_id: BrokerId) -> Result<Change, Verdict> {
        let membership = self.consensus.membership();
        let of_node =
            |members: &[Identity]| members.iter().copied().find(|it| it.node_id == node_id);
        if !membership.nodes.contains_key(&node_id) {
            let message = format!("No controller has the id {node_id}.");
            return refused(ErrorCode::CONTROLLER_ID_NOT_REGISTERED, message);
        }
        if of_node(&membership.voters).is_some() {
            let message = format!("Node {node_id} is a voter: remove it from the voters first.");
            return refused(ErrorCode::INVALID_REQUEST, message);
        }
        let nobody = Identity { node_id, ..Identity::default() };
        Ok(self.change(Step::Leave, of_node(&membership.learners).unwrap_or(nobody), false))
    }

    fn change(&self, step: Step, member: Identity, has_seat: bool) -> Change {
        let address = self.consensus.membership().address(member.node_id).cloned();
        Change { step, member, node: Node { address, has_seat } }
    }

    fn check_majority(&self, change: Change, now: Instant) -> Result<Change, Verdict> {
        let Some(after) = self.consensus.membership().after(&change) else {
            return refused(
                ErrorCode::INVALID_REQUEST,
                "The quorum cannot take this change.".into(),
            );
        };
        let present = self.present(now).chain([self.identity]);
        let (running, all) =
            (present.filter(|it| after.voters.contains(it)).count(), after.voters.len());
        if running * 2 > all {
            return Ok(change);
        }
        let message = format!(
            "Only {running} of the {all} voters would be running, which is no majority. \
             Start or remove those that are down first."
        );
        refused(ErrorCode::INVALID_REQUEST, message)
    }

    /// Brings the membership one step nearer to the directories and addresses that are present.
    pub(super) fn propose_change(&mut self, now: Instant) -> bool {
        if self.config.is_alone() || !self.consensus.is_active() {
            return false;
        }
        let own = (self.identity, Node { address: self.config.own_address(), has_seat: true });
        let claims = self.present(now).map(|member| {
            let status = &self.peers[&member.node_id].status;
            (member, Node { address: status.address.clone(), has_seat: status.wants_seat })
        });
        let change = [own].into_iter().chain(claims).find_map(|(member, claim)| {
            self.consensus.membership().next_change(member, claim, self.is_caught_up(member))
        });
        change.is_some_and(|change| self.consensus.propose_change(&change))
    }

    fn is_caught_up(&self, member: Identity) -> bool {
        self.consensus.matched(member.raft_id()) >= Some(self.consensus.offset())
    }
}

fn refused(code: ErrorCode, message: String) -> Result<Change, Verdict> {
    Err(Verdict::Refused(Refusal::new(code, message)))
}

fn not_yet(message: String) -> Verdict {
    Verdict::NotYet(Refusal::new(ErrorCode::REQUEST_TIMED_OUT, message))
}
