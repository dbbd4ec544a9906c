//! Who is in the quorum, and how a node with a new disk takes the place of its old self.
//!
//! A member is a directory, not a node. Every controller that shows up becomes a learner. If its
//! node has a seat, the old directory is removed once the new one has caught up, and it is promoted.
//! Each step is one entry in the log.

use std::collections::BTreeMap;

use protocol::{BrokerId, DecodeError, Reader, Wire, Writer};

use crate::peer::Address;
pub(super) use crate::quorum::Identity;

protocol::message! {
    pub(super) struct Membership {
        pub(super) voters: Vec<Identity>,
        pub(super) learners: Vec<Identity>,
        /// Those that have a member or a seat.
        pub(super) nodes: BTreeMap<BrokerId, Node>,
        /// How many changes there have been.
        pub(super) revision: u64,
    }

    pub(super) struct Node {
        /// As the node itself gives it.
        pub(super) address: Option<Address>,
        /// Whether it is meant to vote, with whatever directory it has.
        pub(super) has_seat: bool,
    }

    pub(super) struct Change {
        pub(super) step: Step,
        pub(super) member: Identity,
        /// What the member's node is from now on.
        pub(super) node: Node,
    }
}

protocol::variants! {
    /// What a member becomes. It may be that already.
    #[derive(Copy, Default, Eq)]
    pub(super) enum Step {
        #[default]
        Learn = 0,
        Vote = 1,
        Leave = 2,
    }
}

/// The node id, so that a message can always be routed, above 32 random bits of the directory id.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct RaftId(pub(super) u64);

impl Identity {
    pub(super) fn raft_id(self) -> RaftId {
        let [.., a, b, c, d] = self.directory_id.0;
        // To Raft, 0 is nobody.
        let random = u32::from_be_bytes([a, b, c, d]).max(1);
        RaftId(u64::from(self.node_id.0.cast_unsigned()) << 32 | u64::from(random))
    }
}

impl Step {
    pub(super) fn outcome(self) -> &'static str {
        match self {
            Self::Learn => "an observer",
            Self::Vote => "a voter",
            Self::Leave => "no longer in the quorum",
        }
    }
}

impl RaftId {
    pub(super) fn node_id(self) -> BrokerId {
        BrokerId((self.0 >> 32) as i32)
    }
}

impl Membership {
    /// Far above any real quorum.
    pub(super) const MEMBERS_MAX: usize = 256;

    pub(super) fn of(founders: &[Identity]) -> Self {
        let seated = |founder: &Identity| (founder.node_id, Node { address: None, has_seat: true });
        let nodes = founders.iter().map(seated).collect();
        Self { voters: founders.to_vec(), nodes, ..Self::default() }
    }

    fn members(&self) -> impl Iterator<Item = Identity> {
        self.voters.iter().chain(&self.learners).copied()
    }

    /// In order.
    pub(super) fn seats(&self) -> Vec<BrokerId> {
        self.nodes.iter().filter(|(_, node)| node.has_seat).map(|(&id, _)| id).collect()
    }

    pub(super) fn address(&self, node_id: BrokerId) -> Option<&Address> {
        self.nodes.get(&node_id)?.address.as_ref()
    }

    pub(super) fn is_valid(&self) -> bool {
        let mut ids: Vec<_> = self.members().map(Identity::raft_id).collect();
        ids.sort();
        !self.voters.is_empty()
            && ids.len().max(self.nodes.len()) <= Self::MEMBERS_MAX
            && ids.is_sorted_by(|a, b| a < b)
    }

    /// None if the change makes no sense here. Every node then skips it alike.
    pub(super) fn after(&self, &Change { step, member, ref node }: &Change) -> Option<Self> {
        let namesake = self.members().find(|other| other.raft_id() == member.raft_id());
        if namesake != Some(member) && (namesake.is_some() || step == Step::Vote) {
            return None;
        }
        let mut next = self.clone();
        next.voters.retain(|&voter| voter != member);
        next.learners.retain(|&learner| learner != member);
        match step {
            Step::Learn => next.learners.push(member),
            Step::Vote => next.voters.push(member),
            Step::Leave => {}
        }
        next.voters.sort();
        if node.has_seat || next.members().any(|other| other.node_id == member.node_id) {
            next.nodes.insert(member.node_id, node.clone());
        } else {
            next.nodes.remove(&member.node_id);
        }
        next.revision = self.revision.saturating_add(1);
        next.is_valid().then_some(next)
    }

    /// The next step towards `present` being its node's member, at the address of `claim`. The seat
    /// that is claimed is given only to a node that the quorum does not know.
    pub(super) fn next_change(
        &self,
        present: Identity,
        claim: Node,
        is_caught_up: bool,
    ) -> Option<Change> {
        let former = |members: &[Identity]| {
            members.iter().copied().find(|&old| old.node_id == present.node_id && old != present)
        };
        let known = self.nodes.get(&present.node_id);
        let node = Node { has_seat: known.unwrap_or(&claim).has_seat, ..claim };
        let is_recorded = known == Some(&node);
        let (step, member) = if let Some(learner) = former(&self.learners) {
            (Step::Leave, learner)
        } else if self.voters.contains(&present) {
            (!is_recorded).then_some((Step::Vote, present))?
        } else if !self.learners.contains(&present) || !is_recorded {
            (Step::Learn, present)
        } else if is_caught_up && node.has_seat {
            former(&self.voters).map_or((Step::Vote, present), |voter| (Step::Leave, voter))
        } else {
            return None;
        };
        Some(Change { step, member, node }).filter(|change| self.after(change).is_some())
    }
}

impl Wire for RaftId {
    fn write(&self, writer: &mut Writer<'_>) {
        writer.write(&self.0);
    }

    fn read(reader: &mut Reader<'_>) -> Result<Self, DecodeError> {
        reader.read().map(Self)
    }
}
