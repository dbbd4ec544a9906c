//! Requests of shardlog's own, about how the whole cluster is balanced. Any broker passes them on to
//! the active controller.

use crate::frame::own_requests;
use crate::layout::Outcome;
use crate::{BrokerId, ErrorCode, PartitionIndex, Str};

own_requests! {
    DESCRIBE_BALANCE: DescribeBalanceRequest => Balance,
    REBALANCE: RebalanceRequest => Balance,
    SET_STANDING: SetStandingRequest => Outcome,
    RELEASE_PARTITIONS: ReleasePartitionsRequest => Outcome,
}

crate::variants! {
    /// What an operator wants of a broker. It outlasts restarts.
    #[derive(Copy, Default, Eq)]
    pub enum Standing {
        #[default]
        Member = 0,
        /// For maintenance: it leads only what no other can, and keeps its replicas even when down.
        Drained = 1,
        /// Its replicas move away, and then it is unregistered.
        Leaving = 2,
        Unregistered = 3,
    }
}

crate::message! {
    pub struct DescribeBalanceRequest {
        /// Whether to work out the balancer's next moves too.
        pub include_plan: bool,
    }

    /// Starts the balancer's next moves now, even if it is set only to advise.
    pub struct RebalanceRequest {}

    /// Each list of partitions or moves is cut off at 1,000.
    pub struct Balance {
        pub error_code: ErrorCode,
        pub error_message: Option<Str>,
        pub controller_id: BrokerId,
        /// `on`, `advise` or `paused`.
        pub mode: Str,
        /// A broker that is away or drained. Nothing is evened out until it is back.
        pub awaited_broker: BrokerId = BrokerId::NONE,
        /// Whether all has been still for long enough that an empty plan is the last word.
        pub is_settled: bool,
        pub brokers: Vec<BrokerBalance>,
        pub partition_count: i32,
        pub pinned_count: i32,
        pub leaderless_count: i32,
        pub under_replicated_count: i32,
        pub move_count: i32,
        pub under_replicated: Vec<UnderReplicated>,
        pub moves: Vec<Move>,
        pub plan: Vec<Move>,
    }

    pub struct BrokerBalance {
        pub id: BrokerId,
        pub rack: Option<Str>,
        /// `up`, `stopping`, `down`, or `dead` once its grace period is over.
        pub state: Str,
        pub standing: Standing,
        pub replicas: i32,
        pub leaders: i32,
        /// Its leaderships that another broker could take over now.
        pub yieldable_leaders: i32,
        /// These four are -1 while the controller has no report from it.
        pub used_bytes: i64 = -1,
        pub total_bytes: i64 = -1,
        pub bytes_in_per_second: i64 = -1,
        pub bytes_out_per_second: i64 = -1,
        /// Why a broker that is leaving cannot be emptied.
        pub obstacle: Option<Str>,
    }

    pub struct UnderReplicated {
        pub topic: Str,
        pub index: PartitionIndex,
        pub leader: BrokerId,
        pub replicas: Vec<BrokerId>,
        pub isr: Vec<BrokerId>,
    }

    pub struct Move {
        pub topic: Str,
        pub index: PartitionIndex,
        /// The replicas before and after. The same ones in another order mean a hand-off.
        pub from: Vec<BrokerId>,
        pub to: Vec<BrokerId>,
        /// In a plan, the aim that it serves. Under way, `balancer` or `operator`.
        pub reason: Str,
        /// What is to be copied in all, or -1 if that is not known.
        pub size_bytes: i64,
        pub copied_bytes: i64,
    }

    /// Answered once it is accepted. UnregisterBroker is the way to `Unregistered`.
    pub struct SetStandingRequest {
        pub broker_id: BrokerId,
        pub standing: Standing,
    }

    /// Lets the balancer move partitions that an operator has placed.
    pub struct ReleasePartitionsRequest {
        /// Null is every topic.
        pub topic: Option<Str>,
        /// Null is every partition.
        pub indexes: Option<Vec<PartitionIndex>>,
    }
}
