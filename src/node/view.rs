//! What every shard knows: the metadata, and which shard owns each partition of this broker.

use std::sync::Arc;

use foldhash::HashMap;
use protocol::{BrokerId, ErrorCode, PartitionIndex, Str, TopicId};

use super::moves::Moves;
use crate::config::TopicConfig;
use crate::coordinator::{Kind, partition_of};
use crate::metadata::{Image, PartitionId};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct ShardId(pub(super) usize);

/// A snapshot. Its routes are a hint: the owner checks again.
#[derive(Clone, Default)]
pub(crate) struct View {
    pub(crate) image: Image,
    pub(crate) moves: Arc<Moves>,
    by_name: Arc<HashMap<Str, Arc<TopicRoutes>>>,
    by_id: Arc<HashMap<TopicId, Arc<TopicRoutes>>>,
}

pub(crate) struct TopicRoutes {
    pub(crate) id: TopicId,
    pub(crate) name: Str,
    pub(crate) config: Arc<TopicConfig>,
    /// By index.
    pub(super) homes: Vec<Home>,
}

/// Where a partition's replica is on this broker.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Home {
    Shard {
        shard: ShardId,
        directory: usize,
    },
    /// It should be here, and its log cannot be used.
    Offline,
    /// This broker has no replica of it.
    Elsewhere,
}

/// A partition, and the shard to ask about it.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Target {
    pub(crate) partition: PartitionId,
    /// Its place in `log.dirs`.
    pub(crate) directory: usize,
    pub(super) shard: ShardId,
}

impl View {
    /// Finds a topic as a request names it: by id from some version on, and by name before.
    pub(crate) fn routes(
        &self,
        name: &str,
        id: Option<TopicId>,
    ) -> Result<&TopicRoutes, ErrorCode> {
        let routes = match id {
            Some(id) => self.by_id.get(&id).ok_or(ErrorCode::UNKNOWN_TOPIC_ID),
            None => self.by_name.get(name).ok_or(ErrorCode::UNKNOWN_TOPIC_OR_PARTITION),
        };
        routes.map(Arc::as_ref)
    }

    pub(crate) fn target(&self, name: &str, index: PartitionIndex) -> Result<Target, ErrorCode> {
        self.routes(name, None)?.target(index)
    }

    pub(super) fn target_of(&self, id: PartitionId) -> Option<Target> {
        self.by_id.get(&id.topic_id)?.target(id.index).ok()
    }

    /// None if there is no such partition.
    pub(super) fn leader(&self, name: &str, index: PartitionIndex) -> Option<BrokerId> {
        let partitions = &self.image.topic(name)?.partitions;
        Some(partitions.get(usize::try_from(index.0).ok()?)?.leader)
    }

    /// The partition that coordinates `key`, and its leader. None until the topic exists.
    pub(crate) fn coordinator(&self, kind: Kind, key: &str) -> Option<(PartitionIndex, BrokerId)> {
        let partitions = &self.image.topic(kind.topic())?.partitions;
        let index = partition_of(key, partitions.len());
        Some((index, partitions.get(index.0 as usize)?.leader))
    }

    pub(super) fn insert(&mut self, routes: TopicRoutes) {
        let routes = Arc::new(routes);
        Arc::make_mut(&mut self.by_id).insert(routes.id, Arc::clone(&routes));
        Arc::make_mut(&mut self.by_name).insert(routes.name.clone(), routes);
    }

    pub(super) fn remove(&mut self, name: &str, id: TopicId) {
        Arc::make_mut(&mut self.by_id).remove(&id);
        Arc::make_mut(&mut self.by_name).remove(name);
    }
}

impl TopicRoutes {
    pub(crate) fn partition_count(&self) -> usize {
        self.homes.len()
    }

    pub(crate) fn target(&self, index: PartitionIndex) -> Result<Target, ErrorCode> {
        match usize::try_from(index.0).ok().and_then(|index| self.homes.get(index)) {
            Some(Home::Offline) => Err(ErrorCode::KAFKA_STORAGE_ERROR),
            Some(home) => {
                let target = home.target(PartitionId { topic_id: self.id, index });
                target.ok_or(ErrorCode::NOT_LEADER_OR_FOLLOWER)
            }
            None => Err(ErrorCode::UNKNOWN_TOPIC_OR_PARTITION),
        }
    }
}

impl Target {
    pub(crate) fn shard_number(&self) -> usize {
        self.shard.0
    }
}

impl Home {
    pub(super) fn target(self, partition: PartitionId) -> Option<Target> {
        let Self::Shard { shard, directory } = self else { return None };
        Some(Target { partition, directory, shard })
    }
}

impl From<Target> for Home {
    fn from(Target { shard, directory, .. }: Target) -> Self {
        Self::Shard { shard, directory }
    }
}
