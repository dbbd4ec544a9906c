//! DescribeLogDirs and AlterReplicaLogDirs.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use protocol::messages::alter_replica_log_dirs::{
    AlterReplicaLogDirPartitionResult, AlterReplicaLogDirTopicResult, AlterReplicaLogDirsRequest,
    AlterReplicaLogDirsResponse,
};
use protocol::messages::describe_log_dirs::{
    DescribeLogDirsPartition, DescribeLogDirsRequest, DescribeLogDirsResponse,
    DescribeLogDirsResult, DescribeLogDirsTopic,
};
use protocol::{ErrorCode, LeaderEpoch, PartitionIndex, Str};

use super::Context;
use crate::host::{Host, Space};
use crate::node::{Condition, Position, Query, Question, Target, View, Wish};

/// A replica on this broker, with the end and the size of its log.
pub(super) struct Replica<'a> {
    pub(super) topic: &'a Str,
    pub(super) target: Target,
    pub(super) extent: Position,
}

pub(super) async fn describe_log_dirs<H: Host>(
    context: &Context<'_, H>,
    request: DescribeLogDirsRequest,
) -> DescribeLogDirsResponse {
    let view = context.shard.view();
    let wanted = match &request.topics {
        Some(topics) => topics
            .iter()
            .flat_map(|t| t.partitions.iter().map(|&index| (&t.topic, index)))
            .collect(),
        None => all_partitions(&view),
    };
    let mut contents = vec![BTreeMap::<&Str, Vec<_>>::new(); context.api.log_dirs.len()];
    for Replica { topic, target, extent } in replicas(context, &view, wanted).await {
        let current = DescribeLogDirsPartition {
            partition_index: target.partition.index,
            partition_size: extent.size_bytes,
            ..Default::default()
        };
        if let Some(future) = view.moves.futures.get(&target.partition) {
            contents[future.directory].entry(topic).or_default().push(DescribeLogDirsPartition {
                partition_size: signed(future.size_bytes()),
                offset_lag: (extent.offset - future.end_offset()).max(0),
                is_future_key: true,
                ..current
            });
        }
        contents[target.directory].entry(topic).or_default().push(current);
    }
    let mut response = DescribeLogDirsResponse::default();
    for (directory, topics) in contents.into_iter().enumerate() {
        let log_dir = context.api.log_dirs[directory].to_string_lossy().into();
        let mut result = DescribeLogDirsResult { log_dir, ..Default::default() };
        match space(context, directory).await {
            Some(space) => {
                let describe = |(name, partitions): (&Str, _)| DescribeLogDirsTopic {
                    name: name.clone(),
                    partitions,
                };
                result.topics = topics.into_iter().map(describe).collect();
                result.total_bytes = signed(space.total_bytes);
                result.usable_bytes = signed(space.usable_bytes);
                result.is_cordoned =
                    view.moves.draining.contains(&directory) || is_cordoned(context, directory);
            }
            None => result.error_code = ErrorCode::KAFKA_STORAGE_ERROR,
        }
        response.results.push(result);
    }
    response
}

pub(super) async fn alter_replica_log_dirs<H: Host>(
    context: &Context<'_, H>,
    request: AlterReplicaLogDirsRequest,
) -> AlterReplicaLogDirsResponse {
    // The last word on a partition counts.
    let mut wanted = BTreeMap::<&Str, BTreeMap<PartitionIndex, &Str>>::new();
    for directory in &request.dirs {
        for topic in directory.topics.iter().filter(|topic| !topic.partitions.is_empty()) {
            let partitions = topic.partitions.iter().map(|&index| (index, &directory.path));
            wanted.entry(&topic.name).or_default().extend(partitions);
        }
    }
    let mut response = AlterReplicaLogDirsResponse::default();
    for (topic, indexes) in wanted {
        let mut partitions = Vec::new();
        for (partition_index, path) in indexes {
            let error_code = match wish_for_directory(context, topic, partition_index, path) {
                Ok(wish) => context.shard.wish(wish).await.map_err(|error| error.code()),
                Err(error) => Err(error),
            };
            let error_code = error_code.err().unwrap_or(ErrorCode::NONE);
            partitions.push(AlterReplicaLogDirPartitionResult { partition_index, error_code });
        }
        let topic_name = topic.clone();
        response.results.push(AlterReplicaLogDirTopicResult { topic_name, partitions });
    }
    response
}

pub(super) fn wish_for_directory<H: Host>(
    context: &Context<'_, H>,
    topic: &str,
    index: PartitionIndex,
    path: &str,
) -> Result<Wish, ErrorCode> {
    let directory = find_directory(context, path)?;
    if context.shard.disk_condition(directory) == Condition::Offline {
        return Err(ErrorCode::KAFKA_STORAGE_ERROR);
    }
    Ok(Wish::Directory(find_replica(context, topic, index)?.partition, directory))
}

/// Its place in `log.dirs`.
pub(super) fn find_directory<H: Host>(
    context: &Context<'_, H>,
    path: &str,
) -> Result<usize, ErrorCode> {
    let place = context.api.log_dirs.iter().position(|known| known == Path::new(path));
    place.ok_or(ErrorCode::LOG_DIR_NOT_FOUND)
}

pub(super) fn find_replica<H: Host>(
    context: &Context<'_, H>,
    topic: &str,
    index: PartitionIndex,
) -> Result<Target, ErrorCode> {
    context.shard.view().target(topic, index).map_err(|error| match error {
        ErrorCode::NOT_LEADER_OR_FOLLOWER => ErrorCode::REPLICA_NOT_AVAILABLE,
        error => error,
    })
}

pub(super) fn all_partitions(view: &View) -> BTreeSet<(&Str, PartitionIndex)> {
    let topics = view.image.topics();
    topics
        .flat_map(|it| {
            (0..it.partitions.len() as i32).map(|index| (&it.name, PartitionIndex(index)))
        })
        .collect()
}

/// Those of the partitions that this broker has.
pub(super) async fn replicas<'a, H: Host>(
    context: &Context<'_, H>,
    view: &View,
    wanted: BTreeSet<(&'a Str, PartitionIndex)>,
) -> Vec<Replica<'a>> {
    let here: Vec<_> = wanted
        .into_iter()
        .filter_map(|(name, index)| Some((name, view.target(name, index).ok()?)))
        .collect();
    let query = Query { leader_epoch: LeaderEpoch::NONE, question: Question::Extent };
    let extents = context.shard.query(here.iter().map(|&(_, target)| Ok((target, query)))).await;
    let replica = |((topic, target), extent): (_, Result<_, _>)| {
        Some(Replica { topic, target, extent: extent.ok()? })
    };
    here.into_iter().zip(extents).filter_map(replica).collect()
}

/// None if the directory is offline, or does not answer.
pub(super) async fn space<H: Host>(context: &Context<'_, H>, directory: usize) -> Option<Space> {
    let shard = context.shard;
    if shard.disk_condition(directory) == Condition::Offline {
        return None;
    }
    shard.host.space(&shard.settings.log_dirs[directory]).await.ok()
}

pub(super) fn is_cordoned<H: Host>(context: &Context<'_, H>, directory: usize) -> bool {
    let settings = &context.shard.settings;
    context.shard.view().image.layers(settings).is_cordoned(&settings.log_dirs[directory])
}

pub(super) fn signed(count: u64) -> i64 {
    count.try_into().unwrap_or(i64::MAX)
}
