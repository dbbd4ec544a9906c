//! Who is in the quorum, and how a node with a new disk takes the place of its old self.
//!
//! A member is a directory, not a node. The new directory joins as a learner; once it has caught
//! up, the old one is removed and it is promoted. Each step is one entry in the log.

use protocol::{BrokerId, DecodeError, Reader, Uuid, Wire, Writer};

protocol::message! {
    /// A node, with one of the metadata directories that it has had.
    #[derive(Copy, Eq, PartialOrd, Ord)]
    pub(super) struct Identity {
        pub(super) node_id: BrokerId,
        pub(super) directory_id: Uuid,
    }

    pub(super) struct Membership {
        pub(super) voters: Vec<Identity>,
        pub(super) learners: Vec<Identity>,
    }

    #[derive(Copy)]
    pub(super) struct Change {
        pub(super) step: Step,
        pub(super) member: Identity,
    }
}

protocol::variants! {
    #[derive(Copy, Default, Eq)]
    pub(super) enum Step {
        #[default]
        AddLearner = 0,
        Promote = 1,
        Remove = 2,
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

impl RaftId {
    pub(super) fn node_id(self) -> BrokerId {
        BrokerId((self.0 >> 32) as i32)
    }
}

impl Membership {
    /// Far above any real quorum.
    const MEMBERS_MAX: usize = 256;

    fn members(&self) -> impl Iterator<Item = Identity> {
        self.voters.iter().chain(&self.learners).copied()
    }

    pub(super) fn is_valid(&self) -> bool {
        let mut ids: Vec<_> = self.members().map(Identity::raft_id).collect();
        ids.sort();
        !self.voters.is_empty() && ids.len() <= Self::MEMBERS_MAX && ids.is_sorted_by(|a, b| a < b)
    }

    /// None if the change makes no sense here. Every node then skips it alike.
    pub(super) fn after(&self, Change { step, member }: Change) -> Option<Self> {
        let mut next = self.clone();
        match step {
            Step::AddLearner => next.learners.push(member),
            Step::Promote if self.learners.contains(&member) => {
                next.learners.retain(|&learner| learner != member);
                next.voters.push(member);
            }
            Step::Remove if self.members().any(|other| other == member) => {
                next.learners.retain(|&learner| learner != member);
                next.voters.retain(|&voter| voter != member);
            }
            Step::Promote | Step::Remove => return None,
        }
        next.is_valid().then_some(next)
    }

    /// The next step towards `present` being its node's voter.
    pub(super) fn next_change(&self, present: Identity, is_caught_up: bool) -> Option<Change> {
        let former = |members: &[Identity]| {
            members.iter().copied().find(|&old| old.node_id == present.node_id && old != present)
        };
        let (step, member) = if let Some(learner) = former(&self.learners) {
            (Step::Remove, learner)
        } else if self.voters.contains(&present) {
            return None;
        } else if !self.learners.contains(&present) {
            (Step::AddLearner, present)
        } else if !is_caught_up {
            return None;
        } else {
            former(&self.voters).map_or((Step::Promote, present), |voter| (Step::Remove, voter))
        };
        Some(Change { step, member }).filter(|&change| self.after(change).is_some())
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
