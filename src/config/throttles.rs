//! The settings that limit how fast replicas catch up.

use std::collections::BTreeSet;

use protocol::{BrokerId, PartitionIndex};

use super::layers::Layers;
use super::value::Value;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Rate {
    Leader,
    Follower,
    Balancer,
}

impl Layers<'_> {
    /// None is no limit.
    pub fn bytes_per_second(&self, rate: Rate) -> Option<u64> {
        let name = match rate {
            Rate::Leader => "leader.replication.throttled.rate",
            Rate::Follower => "follower.replication.throttled.rate",
            Rate::Balancer => "shard.balancer.bytes.per.second",
        };
        self.current(name).integer_if_fits()
    }
}

/// The replicas of a topic that a throttle applies to.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum ThrottledReplicas {
    All,
    Listed(BTreeSet<(PartitionIndex, BrokerId)>),
}

impl ThrottledReplicas {
    pub(super) fn read(value: Value<'_>) -> Self {
        let pair = |text: &&str| {
            let (index, broker) = text.split_once(':')?;
            Some((PartitionIndex(index.parse().ok()?), BrokerId(broker.parse().ok()?)))
        };
        match &value.list()[..] {
            ["*"] => Self::All,
            pairs => Self::Listed(pairs.iter().filter_map(pair).collect()),
        }
    }

    pub fn contains(&self, index: PartitionIndex, broker: BrokerId) -> bool {
        match self {
            Self::All => true,
            Self::Listed(replicas) => replicas.contains(&(index, broker)),
        }
    }
}
