//! Where a partition's replicas are, and which of them leads or may lead.

use protocol::{BrokerId, LeaderEpoch, PartitionIndex, TopicId};

protocol::message! {
    #[derive(Copy, Eq, PartialOrd, Ord, Hash)]
    pub(crate) struct PartitionId {
        pub topic_id: TopicId,
        pub index: PartitionIndex,
    }

    pub(crate) struct Partition {
        /// The first is the preferred leader.
        pub replicas: Vec<BrokerId>,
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
        /// Rises whenever the leader changes, to or from none as well.
        pub leader_epoch: LeaderEpoch,
        /// Rises with every change to the partition.
        pub partition_epoch: i32,
    }
}
