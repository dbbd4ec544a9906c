//! DescribeProgress, by which another broker works out consumer lag.

use protocol::progress::{DescribeProgressRequest, DescribeProgressResponse};

use super::Context;
use crate::host::Host;

pub(super) async fn describe_progress<H: Host>(
    context: &Context<'_, H>,
    request: DescribeProgressRequest,
) -> DescribeProgressResponse {
    context.shard.describe_progress(request).await
}
