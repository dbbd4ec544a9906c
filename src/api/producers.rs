//! WriteTxnMarkers and DescribeProducers: what a partition knows of transactions.

use std::collections::BTreeSet;

use futures_util::future::join_all;
use protocol::ErrorCode;
use protocol::messages::describe_producers::{
    DescribeProducersRequest, DescribeProducersResponse, PartitionResponse, TopicRequest,
    TopicResponse,
};
use protocol::messages::write_txn_markers::{
    WritableTxnMarker, WritableTxnMarkerPartitionResult, WritableTxnMarkerResult,
    WritableTxnMarkerTopic, WritableTxnMarkerTopicResult, WriteTxnMarkersRequest,
    WriteTxnMarkersResponse,
};

use super::Context;
use crate::host::Host;
use crate::metadata::check_topic_name;

/// A marker's batch takes a hundred times the bytes that name its partition in a request.
const BATCHES_IN_FLIGHT: usize = 4096;

pub(super) async fn write_txn_markers<H: Host>(
    context: &Context<'_, H>,
    request: WriteTxnMarkersRequest,
) -> WriteTxnMarkersResponse {
    let write = async |marker: WritableTxnMarker| {
        let mut errors = context.shard.write_marker(&marker).await.into_iter();
        let topic = |WritableTxnMarkerTopic { name, partition_indexes }| {
            let results = partition_indexes.into_iter().zip(&mut errors);
            let result = |(partition_index, error_code)| WritableTxnMarkerPartitionResult {
                partition_index,
                error_code,
            };
            WritableTxnMarkerTopicResult { name, partitions: results.map(result).collect() }
        };
        let topics = marker.topics.into_iter().map(topic).collect();
        WritableTxnMarkerResult { producer_id: marker.producer_id, topics }
    };
    let (mut asked, mut markers) = (request.markers.into_iter().peekable(), Vec::new());
    while asked.peek().is_some() {
        let mut count = 0;
        let mut fits = |marker: &WritableTxnMarker| {
            let own = marker.topics.iter().map(|it| it.partition_indexes.len()).sum::<usize>();
            count += own.max(1);
            count - own.max(1) < BATCHES_IN_FLIGHT
        };
        let some = std::iter::from_fn(|| asked.next_if(&mut fits));
        markers.extend(join_all(some.map(write)).await);
    }
    WriteTxnMarkersResponse { markers }
}

pub(super) async fn describe_producers<H: Host>(
    context: &Context<'_, H>,
    request: DescribeProducersRequest,
) -> DescribeProducersResponse {
    let view = context.shard.view();
    // Each answer may be long, so a partition is described only the first time that it is named.
    let mut seen = BTreeSet::new();
    let mut targets = Vec::new();
    for TopicRequest { name, partition_indexes } in &request.topics {
        targets.extend(partition_indexes.iter().map(|&index| match check_topic_name(name) {
            Err(_) => Err(ErrorCode::INVALID_TOPIC_EXCEPTION),
            Ok(()) if !seen.insert((name, index)) => Err(ErrorCode::INVALID_REQUEST),
            Ok(()) => view.target(name, index),
        }));
    }
    let mut answers = context.shard.describe_producers(targets).await.into_iter();
    let topic = |TopicRequest { name, partition_indexes }| {
        let describe = |(partition_index, answer): (_, Result<_, _>)| PartitionResponse {
            partition_index,
            error_code: answer.as_ref().err().copied().unwrap_or_default(),
            error_message: None,
            active_producers: answer.unwrap_or_default(),
        };
        let partitions = partition_indexes.into_iter().zip(&mut answers).map(describe).collect();
        TopicResponse { name, partitions }
    };
    DescribeProducersResponse {
        topics: request.topics.into_iter().map(topic).collect(),
        ..Default::default()
    }
}
