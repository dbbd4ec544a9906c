//! ListPartitionReassignments, and shardlog's own requests that the balancer answers.

use protocol::balance::{Balance, DescribeBalanceRequest, RebalanceRequest};
use protocol::messages::list_partition_reassignments::{
    ListPartitionReassignmentsRequest, ListPartitionReassignmentsResponse,
    OngoingPartitionReassignment, OngoingTopicReassignment,
};
use protocol::{ErrorCode, PartitionIndex};

use super::Context;
use crate::host::Host;
use crate::metadata::Topic;
use crate::node::Errand;

pub(super) async fn list_partition_reassignments<H: Host>(
    context: &Context<'_, H>,
    request: ListPartitionReassignmentsRequest,
) -> ListPartitionReassignmentsResponse {
    let image = context.image();
    let topics = match request.topics {
        Some(wanted) => wanted
            .into_iter()
            .filter_map(|it| ongoing(image.topic(&it.name)?, it.partition_indexes))
            .collect(),
        None => image
            .topics()
            .filter_map(|topic| {
                ongoing(topic, (0..topic.partitions.len() as i32).map(PartitionIndex))
            })
            .collect(),
    };
    ListPartitionReassignmentsResponse { topics, error_message: None, ..Default::default() }
}

pub(super) async fn describe_balance<H: Host>(
    context: &Context<'_, H>,
    request: DescribeBalanceRequest,
) -> Balance {
    ask(context, if request.include_plan { Errand::Plan } else { Errand::Describe }).await
}

pub(super) async fn rebalance<H: Host>(context: &Context<'_, H>, _: RebalanceRequest) -> Balance {
    ask(context, Errand::CarryOut).await
}

fn ongoing(
    topic: &Topic,
    indexes: impl IntoIterator<Item = PartitionIndex>,
) -> Option<OngoingTopicReassignment> {
    let describe = |partition_index: PartitionIndex| {
        let partition = topic.partitions.get(usize::try_from(partition_index.0).ok()?)?;
        partition.is_moving().then(|| OngoingPartitionReassignment {
            partition_index,
            replicas: partition.replicas.clone(),
            adding_replicas: partition.adding.clone(),
            removing_replicas: partition.removing.clone(),
        })
    };
    let partitions = Vec::from_iter(indexes.into_iter().filter_map(describe));
    (!partitions.is_empty())
        .then(|| OngoingTopicReassignment { name: topic.name.clone(), partitions })
}

async fn ask<H: Host>(context: &Context<'_, H>, errand: Errand) -> Balance {
    context.shard.ask_balancer(errand).await.unwrap_or_else(|| Balance {
        error_code: ErrorCode::REQUEST_TIMED_OUT,
        error_message: Some("No active controller answered in time.".into()),
        ..Balance::default()
    })
}
