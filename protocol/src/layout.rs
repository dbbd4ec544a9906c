//! Requests of shardlog's own, about the shards and disks of the one broker that is asked.

use crate::frame::own_requests;
use crate::{ErrorCode, PartitionIndex, Str};

own_requests! {
    DESCRIBE_LAYOUT: DescribeLayoutRequest => DescribeLayoutResponse,
    MOVE_TO_SHARD: MoveToShardRequest => Outcome,
    MOVE_TO_LOG_DIR: MoveToLogDirRequest => Outcome,
    DRAIN_LOG_DIR: DrainLogDirRequest => Outcome,
}

crate::message! {
    pub struct DescribeLayoutRequest {
        /// Whether to list each partition too.
        pub include_partitions: bool,
    }

    /// Rates are those of the last second or so.
    pub struct DescribeLayoutResponse {
        pub error_code: ErrorCode,
        /// Whether the broker moves partitions between shards by itself.
        pub is_balancing: bool,
        /// Completed since the broker started.
        pub shard_moves: i64,
        pub log_dir_moves: i64,
        /// By their number, from 0.
        pub shards: Vec<ShardLayout>,
        /// In the order of `log.dirs`.
        pub log_dirs: Vec<LogDirLayout>,
        /// By topic and index.
        pub partitions: Vec<PartitionLayout>,
    }

    pub struct ShardLayout {
        /// -1 if it is not pinned.
        pub core: i32 = -1,
        pub partitions: i32,
        pub leaders: i32,
        pub connections: i32,
        /// The share of the time that its thread ran, from 0 to 1.
        pub busy: f64,
        pub load: Load,
    }

    pub struct LogDirLayout {
        pub path: Str,
        /// `online`, `full`, `offline`, `cordoned`, `draining` or `drained`.
        pub state: Str,
        pub partitions: i32,
        /// Of its partitions' segments.
        pub size_bytes: i64,
        /// Of its filesystem, or -1 if that does not answer.
        pub total_bytes: i64 = -1,
        pub usable_bytes: i64 = -1,
        pub load: Load,
        /// Moves to and from it that are under way or wait for their turn.
        pub moves_in: i32,
        pub moves_out: i32,
    }

    pub struct PartitionLayout {
        pub topic: Str,
        pub index: PartitionIndex,
        pub shard: i32,
        /// An operator chose its shard, so the broker leaves it there.
        pub is_pinned: bool,
        pub is_leader: bool,
        /// A place in `log_dirs`.
        pub log_dir: i32,
        pub size_bytes: i64,
        pub load: Load,
        /// The place in `log_dirs` that it is moving to, or -1.
        pub future_log_dir: i32 = -1,
        /// How much has been copied there.
        pub future_size_bytes: i64,
    }

    #[derive(Copy)]
    pub struct Load {
        /// Appends and reads. A request counts once for each partition that it touches.
        pub requests_per_second: i64,
        pub bytes_in_per_second: i64,
        pub bytes_out_per_second: i64,
    }

    /// Answered once the partition is there. It stays until it is released or the broker restarts.
    pub struct MoveToShardRequest {
        pub topic: Str,
        pub index: PartitionIndex,
        /// -1 moves nothing, and releases the partition to the broker's own balancing.
        pub shard: i32,
    }

    /// Answered once the move is accepted. Naming the present directory calls a move off.
    pub struct MoveToLogDirRequest {
        pub topic: Str,
        pub index: PartitionIndex,
        pub path: Str,
    }

    /// Answered once the drain is accepted. It goes on across restarts, until it is called off.
    pub struct DrainLogDirRequest {
        pub path: Str,
        /// False calls it off.
        pub is_draining: bool,
    }

    pub struct Outcome {
        pub error_code: ErrorCode,
        pub error_message: Option<Str>,
    }
}
