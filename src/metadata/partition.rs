//! Where a partition's replicas are, and which of them leads or may lead.

use protocol::{BrokerId, LeaderEpoch, PartitionIndex, TopicId};

protocol::message! {
    #[derive(Copy, Eq, PartialOrd, Ord, Hash)]
    pub(crate) struct PartitionId {
        pub topic_id: TopicId,
        pub index: PartitionIndex,
    }

    pub(crate) struct Partition {
        /// The first is the preferred leader. During a move: the target's, and then `removing`.
        pub replicas: Vec<BrokerId>,
        /// The replicas that it did not have before the move that is under way.
        pub adding: Vec<BrokerId>,
        /// The replicas that it will not have after it. One in both lists is no longer wanted.
        pub removing: Vec<BrokerId>,
        /// The brokers whose replica a move has removed, each with the leader epoch of that time.
        pub former: Vec<(BrokerId, LeaderEpoch)>,
        /// An operator chose its replicas, so the balancer leaves it alone.
        pub is_pinned: bool,
        /// Includes the leader, and is empty without one.
        pub isr: Vec<BrokerId>,
        /// The eligible leader replicas. They left the in-sync set as it fell below `min_isr`,
        /// where the high watermark stands still, so they hold every committed record.
        pub eligible: Vec<BrokerId>,
        /// The replicas that their broker cannot use.
        pub offline: Vec<BrokerId>,
        pub leader: BrokerId,
        /// The in-sync replica that the leader is asked to hand over to, if any.
        pub successor: BrokerId = BrokerId::NONE,
        /// The effective `min.insync.replicas`. The leader obeys this and not its own settings,
        /// because `eligible` is only true if both count alike.
        pub min_isr: i32 = 1,
        /// Rises whenever the leader changes, to or from none as well, and when a replica that was
        /// offline or removed returns, so that no fetch of its old log counts for the new.
        pub leader_epoch: LeaderEpoch,
        /// Rises with every change to the partition.
        pub partition_epoch: i32,
    }
}

impl Partition {
    pub fn is_moving(&self) -> bool {
        !(self.adding.is_empty() && self.removing.is_empty())
    }

    pub fn is_balancers_move(&self) -> bool {
        self.is_moving() && !self.is_pinned
    }

    /// Its replicas once the move is over.
    pub fn target(&self) -> impl Iterator<Item = BrokerId> {
        self.replicas.iter().copied().filter(|id| !self.removing.contains(id))
    }

    /// Its replicas if the move is cancelled.
    pub fn origin(&self) -> impl Iterator<Item = BrokerId> {
        self.replicas.iter().copied().filter(|id| !self.adding.contains(id))
    }

    /// Whether the replica is known to hold every committed record.
    pub fn is_whole(&self, id: BrokerId) -> bool {
        self.isr.contains(&id) || self.eligible.contains(&id)
    }

    /// Whether another replica holds every committed record.
    pub fn is_replaceable(&self, id: BrokerId) -> bool {
        self.isr.iter().chain(&self.eligible).any(|&other| other != id)
    }

    /// Whether this replica's catching up may let a move delete another. It must then sync its copy
    /// first, or old records could be left in its memory alone.
    pub fn awaits(&self, id: BrokerId) -> bool {
        self.is_moving() && !self.removing.contains(&id) && !self.isr.contains(&id)
    }

    pub fn has_removed(&self, id: BrokerId) -> bool {
        self.former.iter().any(|&(former, _)| former == id)
    }
}
