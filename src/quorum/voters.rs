//! Who the voters are, as brokers hear it, and what an operator may ask to change about that.

use protocol::{BrokerId, ErrorCode, Str, Uuid};

use crate::peer::{Address, Generation};

protocol::message! {
    /// The voters, as one node knows them. Empty where the metadata is in ZooKeeper.
    pub(crate) struct Roll {
        pub(crate) generation: Generation,
        /// The directory of the quorum's first founder. Two foundings may share a `cluster.id`.
        pub(crate) founder: Option<Uuid>,
        /// Rises with each change.
        pub(crate) revision: u64,
        /// An address is missing until the log has it, and always in a quorum that cannot grow.
        pub(crate) voters: Vec<(BrokerId, Option<Address>)>,
    }

    /// A node, with one of the metadata directories that it has had.
    #[derive(Copy, Eq, PartialOrd, Ord)]
    pub(crate) struct Identity {
        pub(crate) node_id: BrokerId,
        pub(crate) directory_id: Uuid,
    }

    /// Why a change was not made, in Kafka's codes.
    pub(crate) struct Refusal {
        pub(crate) code: ErrorCode,
        pub(crate) message: Str,
    }
}

protocol::variants! {
    #[derive(Copy)]
    pub(crate) enum VoterChange {
        /// Gives a vote to a controller that runs and has caught up.
        Add(Identity) = 0,
        /// Takes a vote away. The controller goes on following the log.
        Remove(Identity) = 1,
        /// Forgets a controller that has no vote.
        Unregister(BrokerId) = 2,
    }
}

impl Roll {
    pub(crate) fn is_newer_than(&self, other: &Self) -> bool {
        (self.generation, self.revision) > (other.generation, other.revision)
    }

    /// Whether this is of a quorum that `known` has replaced, or that was founded apart from it.
    pub(crate) fn is_foreign_to(&self, known: &Self) -> bool {
        self.founder.zip(known.founder).is_some_and(|(own, other)| own != other)
            && self.generation <= known.generation
    }

    pub(crate) fn addresses(&self) -> impl Iterator<Item = (BrokerId, &Address)> {
        self.voters.iter().filter_map(|(id, address)| Some((*id, address.as_ref()?)))
    }
}

impl Refusal {
    pub(crate) fn new(code: ErrorCode, message: impl Into<Str>) -> Self {
        Self { code, message: message.into() }
    }
}
