//! What a broker asks of the active controller, and the answers. A connection carries one call at
//! a time. Any call may be repeated when its answer is lost.

#[cfg(test)]
mod tests;

use protocol::balance::Balance;
use protocol::{BrokerEpoch, BrokerId, ErrorCode, Str};

use crate::controller::balancer::LoadReport;
use crate::controller::{AdminRequest, AdminResponse, Heartbeat, Payer, Proposals, Registration};
use crate::metadata::Record;
use crate::quorum::{MetadataOffset, QuorumDescription, Refusal, VoterChange};

protocol::variants! {
    pub(super) enum Call {
        /// Commits nothing, which proves that the answer's offset is past all earlier commits.
        Barrier = 0,
        /// Waits up to so many milliseconds for records after that offset, and so has them pushed.
        FetchMetadata((MetadataOffset, u32)) = 1,
        Register(Registration) = 2,
        Heartbeat(Heartbeat) = 3,
        Propose(Proposals) = 4,
        Admin((AdminRequest, Option<Payer>)) = 5,
        AllocateProducerIds = 6,
        AllocateBrokerId = 7,
        DescribeQuorum = 8,
        /// Waits up to so many milliseconds for the change to become possible.
        ChangeVoters((VoterChange, u32)) = 9,
        Report(LoadReport) = 20,
        Balance(Errand) = 21,
    }

    /// What an operator asks of the balancer.
    #[derive(Copy)]
    pub(crate) enum Errand {
        Describe = 0,
        Plan = 1,
        CarryOut = 2,
    }

    /// It travels with the [`Roll`](crate::quorum::Roll) of the node that gives it.
    pub(super) enum Reply {
        /// With the offset of the metadata that shows the outcome.
        Answered((MetadataOffset, Answer)) = 0,
        /// With the voter that leads, if this one knows.
        NotActive(Option<BrokerId>) = 1,
    }

    pub(super) enum Answer {
        Done = 0,
        Refused(ErrorCode) = 1,
        Cluster(Str) = 2,
        /// To be applied to the caller's image.
        Records(Vec<Record>) = 3,
        /// To be applied to an empty image.
        Snapshot(Vec<Record>) = 4,
        Registered(BrokerEpoch) = 5,
        Admin(AdminResponse) = 6,
        /// The first, and the one after the last.
        ProducerIds((i64, i64)) = 7,
        BrokerId(BrokerId) = 8,
        Quorum(QuorumDescription) = 9,
        VotersKept(Refusal) = 10,
        Balance(Balance) = 20,
    }
}
