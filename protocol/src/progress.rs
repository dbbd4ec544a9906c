//! A request of shardlog's own, by which one broker asks another for what makes up consumer lag.

use crate::frame::own_requests;
use crate::{ErrorCode, Offset, PartitionIndex, Str};

own_requests! {
    DESCRIBE_PROGRESS: DescribeProgressRequest => DescribeProgressResponse,
}

crate::message! {
    pub struct DescribeProgressRequest {
        pub include_groups: bool,
        /// Those whose high watermarks are wanted.
        pub topics: Vec<Str>,
    }

    pub struct DescribeProgressResponse {
        pub error_code: ErrorCode,
        /// Those that the broker coordinates.
        pub groups: Vec<GroupProgress>,
        /// A coordinator is loading, or there are too many groups.
        pub lacks_groups: bool,
        /// Of the partitions that the broker leads.
        pub high_watermarks: Vec<TopicOffsets>,
    }

    pub struct GroupProgress {
        pub id: Str,
        pub state: Str,
        pub members: u32,
        /// In order of name.
        pub committed: Vec<TopicOffsets>,
    }

    pub struct TopicOffsets {
        pub topic: Str,
        pub offsets: Vec<(PartitionIndex, Offset)>,
    }
}
