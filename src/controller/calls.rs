//! What a broker tells the controller about itself and the partitions that it leads.

use protocol::{BrokerEpoch, BrokerId, LeaderEpoch, Offset};

use crate::metadata::{Broker, PartitionId};

protocol::message! {
    /// A process introduces itself. Repeating this gives the same answer.
    pub(crate) struct Registration {
        /// The controller sets the epoch and the status.
        pub broker: Broker,
        /// The epoch under which the process before this one last wrote to these directories.
        pub previous_epoch: BrokerEpoch = BrokerEpoch::NONE,
        /// The replicas that have lost nothing since then. It counts only if the broker has
        /// not been active under a later epoch. Every other replica may have lost anything.
        pub whole: Vec<PartitionId>,
        /// The replicas that this process cannot use at all.
        pub offline: Vec<PartitionId>,
        /// The replicas that may be in a directory which is no longer there.
        pub missing: Vec<PartitionId> [tag 0],
    }

    /// Sent only once the broker has applied its own registration, so the first one unfences it.
    pub(crate) struct Heartbeat {
        pub id: BrokerId,
        pub epoch: BrokerEpoch,
        pub intent: Intent,
        /// Replicas that cannot be used, and that the metadata does not yet show as such.
        pub offline: Vec<PartitionId>,
        /// Replicas that are to be marked offline if another is in sync. This list and the next name
        /// the leader epoch that the broker has applied, and count in no other.
        pub damaged: Vec<(PartitionId, LeaderEpoch)>,
        /// Replicas that are marked offline, and can be used again.
        pub restored: Vec<(PartitionId, LeaderEpoch)>,
        /// Of each partition here that has no leader.
        pub logs: Vec<LogEnd>,
    }

    /// How much a replica holds, once it has stopped writing.
    pub(crate) struct LogEnd {
        pub partition: PartitionId,
        /// The leaderless epoch that the broker has applied. A report of any other is stale.
        pub leader_epoch: LeaderEpoch,
        pub last_epoch: LeaderEpoch,
        pub end_offset: Offset,
    }

    /// A leader's proposals. It hears the outcome of each from the metadata alone: every proposal
    /// whose epochs match raises the partition epoch, granted or not, so that no copy of it that
    /// is still on its way can take effect later.
    pub(crate) struct Proposals {
        pub id: BrokerId,
        pub epoch: BrokerEpoch,
        pub proposals: Vec<Proposal>,
    }

    pub(crate) struct Proposal {
        pub partition: PartitionId,
        pub leader_epoch: LeaderEpoch,
        pub partition_epoch: i32,
        pub change: Change,
    }
}

protocol::variants! {
    #[derive(Copy, Default)]
    pub(crate) enum Intent {
        #[default]
        Serve = 0,
        /// Name a successor wherever it leads, and take it out of the other in-sync sets.
        HandOver = 1,
        /// Fence it now, and end its session.
        Stop = 2,
    }

    #[derive(Default)]
    pub(crate) enum Change {
        /// Add a follower that has caught up, as it fetched under this broker epoch.
        Admit((BrokerId, BrokerEpoch)) = 0,
        /// Remove followers that lag.
        Drop(Vec<BrokerId>) = 1,
        /// Appends are paused and the successor has everything: make it the leader.
        HandOff = 2,
        /// The successor did not catch up in time: forget it.
        #[default]
        KeepLeading = 3,
    }
}
