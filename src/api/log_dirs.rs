//! DescribeLogDirs.

use std::collections::{BTreeMap, BTreeSet};

use protocol::messages::describe_log_dirs::{
    DescribeLogDirsPartition, DescribeLogDirsRequest, DescribeLogDirsResponse,
    DescribeLogDirsResult, DescribeLogDirsTopic,
};
use protocol::{ErrorCode, LeaderEpoch, PartitionIndex, Str};

use super::Context;
use crate::host::Host;
use crate::node::{Query, Question};

pub(super) async fn describe_log_dirs<H: Host>(
    context: &Context<'_, H>,
    request: DescribeLogDirsRequest,
) -> DescribeLogDirsResponse {
    let view = context.shard.view();
    let mut wanted = BTreeSet::<(&Str, PartitionIndex)>::new();
    match &request.topics {
        Some(topics) => topics
            .iter()
            .for_each(|t| wanted.extend(t.partitions.iter().map(|&index| (&t.topic, index)))),
        None => view.image.topics().for_each(|topic| {
            wanted.extend(
                (0..topic.partitions.len() as i32)
                    .map(|index| (&topic.name, PartitionIndex(index))),
            );
        }),
    }
    let here: Vec<_> = wanted
        .into_iter()
        .filter_map(|(name, index)| Some((name, view.target(name, index).ok()?)))
        .collect();
    let query = Query { leader_epoch: LeaderEpoch::NONE, question: Question::Extent };
    let extents = context.shard.query(here.iter().map(|&(_, target)| Ok((target, query)))).await;

    let mut contents = vec![BTreeMap::<&Str, Vec<_>>::new(); context.api.log_dirs.len()];
    for ((name, target), extent) in here.into_iter().zip(extents) {
        contents[target.directory].entry(name).or_default().extend(extent.map(|extent| {
            DescribeLogDirsPartition {
                partition_index: target.partition.index,
                partition_size: extent.size_bytes,
                ..Default::default()
            }
        }));
    }
    let mut response = DescribeLogDirsResponse::default();
    for ((shown, path), topics) in
        context.api.log_dirs.iter().zip(&context.shard.settings.log_dirs).zip(contents)
    {
        let mut result =
            DescribeLogDirsResult { log_dir: shown.to_string_lossy().into(), ..Default::default() };
        match context.shard.host.space(path).await {
            Ok(space) => {
                let describe = |(name, partitions): (&Str, _)| DescribeLogDirsTopic {
                    name: name.clone(),
                    partitions,
                };
                result.topics = topics.into_iter().map(describe).collect();
                result.total_bytes = space.total_bytes.try_into().unwrap_or(i64::MAX);
                result.usable_bytes = space.usable_bytes.try_into().unwrap_or(i64::MAX);
            }
            Err(_) => result.error_code = ErrorCode::KAFKA_STORAGE_ERROR,
        }
        response.results.push(result);
    }
    response
}
