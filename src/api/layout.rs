//! shardlog's own requests about a broker's shards and directories.

use protocol::ErrorCode;
use protocol::layout::{
    DescribeLayoutRequest, DescribeLayoutResponse, DrainLogDirRequest, Load, LogDirLayout,
    MoveToLogDirRequest, MoveToShardRequest, Outcome, PartitionLayout, ShardLayout,
};

use super::Context;
use super::log_dirs::{self, Replica, signed};
use crate::host::Host;
use crate::node::{Condition, ShardLoad, Traffic, View, Wish};

pub(super) async fn describe_layout<H: Host>(
    context: &Context<'_, H>,
    request: DescribeLayoutRequest,
) -> DescribeLayoutResponse {
    let (settings, view) = (&context.shard.settings, context.shard.view());
    let loads = context.shard.loads().await;
    let replicas = log_dirs::replicas(context, &view, log_dirs::all_partitions(&view)).await;
    let mut partitions: Vec<_> = replicas
        .iter()
        .map(|replica| describe_partition(context, &view, &loads, replica))
        .collect();

    let describe_shard = |(shard, load): (usize, &ShardLoad)| {
        let own = || partitions.iter().filter(|partition| partition.shard == shard as i32);
        ShardLayout {
            core: settings.shard_cores.get(shard).map_or(-1, |&core| core as i32),
            partitions: own().count() as i32,
            leaders: own().filter(|partition| partition.is_leader).count() as i32,
            connections: load.connections as i32,
            busy: load.busy,
            load: describe_load(load.traffic.values().copied().sum()),
        }
    };
    let shards = loads.iter().enumerate().map(describe_shard).collect();
    let mut log_dirs = Vec::new();
    for directory in 0..settings.log_dirs.len() {
        log_dirs.push(describe_directory(context, &view, directory, &partitions).await);
    }
    partitions.retain(|_| request.include_partitions);
    DescribeLayoutResponse {
        error_code: ErrorCode::NONE,
        is_balancing: settings.balance_busy_min.is_some(),
        shard_moves: signed(view.moves.shard_moves),
        log_dir_moves: signed(view.moves.directory_moves),
        shards,
        log_dirs,
        partitions,
    }
}

fn describe_partition<H: Host>(
    context: &Context<'_, H>,
    view: &View,
    loads: &[ShardLoad],
    &Replica { topic, target, extent }: &Replica<'_>,
) -> PartitionLayout {
    let id = target.partition;
    let future = view.moves.futures.get(&id);
    let leader = view.image.partition(id).map(|partition| partition.leader);
    PartitionLayout {
        topic: topic.clone(),
        index: id.index,
        shard: target.shard_number() as i32,
        is_pinned: view.moves.pinned.contains(&id),
        is_leader: leader == Some(context.shard.settings.node_id),
        log_dir: target.directory as i32,
        size_bytes: extent.size_bytes,
        // It may have been on several shards in the last second.
        load: describe_load(loads.iter().filter_map(|load| load.traffic.get(&id).copied()).sum()),
        future_log_dir: future.map_or(-1, |future| future.directory as i32),
        future_size_bytes: future.map_or(0, |future| signed(future.size_bytes())),
    }
}

async fn describe_directory<H: Host>(
    context: &Context<'_, H>,
    view: &View,
    directory: usize,
    partitions: &[PartitionLayout],
) -> LogDirLayout {
    let own = || partitions.iter().filter(|it| it.log_dir == directory as i32);
    let is_draining = view.moves.draining.contains(&directory);
    let state = match context.shard.disk_condition(directory) {
        Condition::Offline => "offline",
        _ if is_draining && own().next().is_none() => "drained",
        _ if is_draining => "draining",
        Condition::Full => "full",
        Condition::Sound if log_dirs::is_cordoned(context, directory) => "cordoned",
        Condition::Sound => "online",
    };
    let space = log_dirs::space(context, directory).await;
    let total = |count: fn(&Load) -> i64| own().map(|it| count(&it.load)).sum();
    LogDirLayout {
        path: context.api.log_dirs[directory].to_string_lossy().into(),
        state: state.into(),
        partitions: own().count() as i32,
        size_bytes: own().map(|it| it.size_bytes).sum(),
        total_bytes: space.as_ref().map_or(-1, |space| signed(space.total_bytes)),
        usable_bytes: space.as_ref().map_or(-1, |space| signed(space.usable_bytes)),
        load: Load {
            requests_per_second: total(|load| load.requests_per_second),
            bytes_in_per_second: total(|load| load.bytes_in_per_second),
            bytes_out_per_second: total(|load| load.bytes_out_per_second),
        },
        moves_in: partitions.iter().filter(|it| it.future_log_dir == directory as i32).count()
            as i32,
        moves_out: own().filter(|it| is_draining || it.future_log_dir >= 0).count() as i32,
    }
}

fn describe_load(traffic: Traffic) -> Load {
    Load {
        requests_per_second: signed(traffic.requests),
        bytes_in_per_second: signed(traffic.bytes_in),
        bytes_out_per_second: signed(traffic.bytes_out),
    }
}

pub(super) async fn move_to_shard<H: Host>(
    context: &Context<'_, H>,
    MoveToShardRequest { topic, index, shard }: MoveToShardRequest,
) -> Outcome {
    let shard = (shard != -1).then(|| usize::try_from(shard).unwrap_or(usize::MAX));
    let target = log_dirs::find_replica(context, &topic, index);
    grant(context, target.map(|target| Wish::Shard(target.partition, shard))).await
}

pub(super) async fn move_to_log_dir<H: Host>(
    context: &Context<'_, H>,
    MoveToLogDirRequest { topic, index, path }: MoveToLogDirRequest,
) -> Outcome {
    grant(context, log_dirs::wish_for_directory(context, &topic, index, &path)).await
}

pub(super) async fn drain_log_dir<H: Host>(
    context: &Context<'_, H>,
    DrainLogDirRequest { path, is_draining }: DrainLogDirRequest,
) -> Outcome {
    let directory = log_dirs::find_directory(context, &path);
    grant(context, directory.map(|directory| Wish::Drain(directory, is_draining))).await
}

async fn grant<H: Host>(context: &Context<'_, H>, wish: Result<Wish, ErrorCode>) -> Outcome {
    let (error_code, message) = match wish {
        Ok(wish) => match context.shard.wish(wish).await {
            Ok(()) => return Outcome::default(),
            Err(error) => (error.code(), error.to_string().into()),
        },
        Err(error) => (error, explain(error).into()),
    };
    Outcome { error_code, error_message: Some(message) }
}

fn explain(error: ErrorCode) -> &'static str {
    match error {
        ErrorCode::LOG_DIR_NOT_FOUND => "That is not the absolute path of one of log.dirs.",
        ErrorCode::UNKNOWN_TOPIC_OR_PARTITION => "There is no such partition.",
        ErrorCode::KAFKA_STORAGE_ERROR => "The replica or the directory is offline.",
        _ => "This broker has no replica of the partition.",
    }
}
