//! The requests that a transaction coordinator answers, and InitProducerId without one.

use std::collections::BTreeSet;

use futures_util::{StreamExt, stream};
use protocol::messages::add_offsets_to_txn::{AddOffsetsToTxnRequest, AddOffsetsToTxnResponse};
use protocol::messages::add_partitions_to_txn::{
    AddPartitionsToTxnPartitionResult, AddPartitionsToTxnRequest, AddPartitionsToTxnResponse,
    AddPartitionsToTxnResult, AddPartitionsToTxnTopicResult, AddPartitionsToTxnTransaction,
};
use protocol::messages::describe_transactions::{
    DescribeTransactionsRequest, DescribeTransactionsResponse, TransactionState,
};
use protocol::messages::end_txn::{EndTxnRequest, EndTxnResponse};
use protocol::messages::init_producer_id::{InitProducerIdRequest, InitProducerIdResponse};
use protocol::messages::list_transactions::{ListTransactionsRequest, ListTransactionsResponse};
use protocol::records::Outcome;
use protocol::{ErrorCode, ProducerEpoch, ProducerId};

use super::work::Tally;
use super::{Context, is_internal};
use crate::coordinator::group::pattern::Pattern;
use crate::coordinator::transaction::{
    AddPartitions, DescribeTransaction, EndTransaction, InitProducer, ListTransactions, Producer,
};
use crate::coordinator::{Call, Kind, partition_of};
use crate::host::{Host, Slice};

/// How many transactions of one broker's request are with their coordinators at once.
const ADDS_IN_FLIGHT_MAX: usize = 1024;
/// A request can name a large transaction many times. Past this many partitions, it is refused.
const DESCRIBED_PARTITIONS_MAX: usize = 1_000_000;

const NO_PRODUCER: Producer = Producer { id: ProducerId::NONE, epoch: ProducerEpoch::NONE };

pub(super) async fn init_producer_id<H: Host>(
    context: &Context<'_, H>,
    request: InitProducerIdRequest,
) -> InitProducerIdResponse {
    let (error_code, Producer { id, epoch }) = match init(context, request).await {
        Ok(producer) => (ErrorCode::NONE, producer),
        Err(error) => (for_client(error, context.version >= 4), NO_PRODUCER),
    };
    InitProducerIdResponse {
        error_code,
        producer_id: id,
        producer_epoch: epoch,
        throttle_time_ms: 0,
    }
}

async fn init<H: Host>(
    context: &Context<'_, H>,
    request: InitProducerIdRequest,
) -> Result<Producer, ErrorCode> {
    let expected = match (request.producer_id, request.producer_epoch) {
        (ProducerId::NONE, ProducerEpoch::NONE) => None,
        (ProducerId::NONE, _) | (_, ProducerEpoch::NONE) => return Err(ErrorCode::INVALID_REQUEST),
        (id, epoch) => Some(Producer { id, epoch }),
    };
    let Some(id) = request.transactional_id else {
        let id = context.shard.new_producer_id().await;
        return id.map(Producer::first).ok_or(ErrorCode::COORDINATOR_LOAD_IN_PROGRESS);
    };
    let timeout_ms = request.transaction_timeout_ms;
    let timeout_ms_max = context.shard.settings.transactions.timeout_ms_max;
    if !id.is_empty() && !(1..=timeout_ms_max).contains(&timeout_ms) {
        return Err(ErrorCode::INVALID_TRANSACTION_TIMEOUT);
    }
    ask(context, &id, InitProducer { transactional_id: id.clone(), timeout_ms, expected }).await?
}

/// Clients ask up to version 3. Brokers ask from version 4, for several producers at once.
pub(super) async fn add_partitions_to_txn<H: Host>(
    context: &Context<'_, H>,
    request: AddPartitionsToTxnRequest,
) -> AddPartitionsToTxnResponse {
    let mut response = AddPartitionsToTxnResponse::default();
    if context.version >= 4 {
        let results = stream::iter(request.transactions).map(|it| add_partitions(context, it));
        response.results_by_transaction = results.buffered(ADDS_IN_FLIGHT_MAX).collect().await;
    } else {
        let transaction = AddPartitionsToTxnTransaction {
            transactional_id: request.v3_and_below_transactional_id,
            producer_id: request.v3_and_below_producer_id,
            producer_epoch: request.v3_and_below_producer_epoch,
            topics: request.v3_and_below_topics,
            ..Default::default()
        };
        let result = add_partitions(context, transaction).await;
        response.results_by_topic_v3_and_below = result.topic_results;
    }
    response
}

async fn add_partitions<H: Host>(
    context: &Context<'_, H>,
    transaction: AddPartitionsToTxnTransaction,
) -> AddPartitionsToTxnResult {
    let AddPartitionsToTxnTransaction { transactional_id, topics, verify_only, .. } = transaction;
    let is_from_broker = context.version >= 4;
    let partitions = topics
        .iter()
        .flat_map(|topic| topic.partitions.iter().map(|&index| (topic.name.clone(), index)));
    let call = AddPartitions {
        transactional_id: transactional_id.clone(),
        producer_id: transaction.producer_id,
        epoch: transaction.producer_epoch,
        partitions: partitions.collect(),
        topic_ids: transaction.topic_ids,
        verify_only,
        is_v2: is_from_broker && !verify_only,
    };
    let refusal = call.refusal(|topic, index| match is_internal(topic) {
        true if !is_from_broker => Err(ErrorCode::TOPIC_AUTHORIZATION_FAILED),
        _ => AddPartitions::check_exists(&context.shard.view().image, topic, index),
    });
    let count = call.partitions.len();
    let codes = match refusal {
        Some(codes) => codes,
        None => ask(context, &transactional_id, call).await.unwrap_or_else(|it| vec![it; count]),
    };
    let mut codes = codes.into_iter().map(|code| for_client(code, context.version >= 2));
    let topic_results = topics.into_iter().map(|topic| {
        let results = topic.partitions.into_iter().zip(&mut codes);
        let results = results.map(|(partition_index, partition_error_code)| {
            AddPartitionsToTxnPartitionResult { partition_index, partition_error_code }
        });
        AddPartitionsToTxnTopicResult { name: topic.name, results_by_partition: results.collect() }
    });
    AddPartitionsToTxnResult { transactional_id, topic_results: topic_results.collect() }
}

pub(super) async fn add_offsets_to_txn<H: Host>(
    context: &Context<'_, H>,
    request: AddOffsetsToTxnRequest,
) -> AddOffsetsToTxnResponse {
    let topic = Kind::Group.topic();
    let count_to_be = context.shard.settings.offsets_topic.partition_count as usize;
    let count = context.image().topic(topic).map_or(count_to_be, |it| it.partitions.len());
    let call = AddPartitions {
        transactional_id: request.transactional_id.clone(),
        producer_id: request.producer_id,
        epoch: request.producer_epoch,
        partitions: vec![(topic.into(), partition_of(&request.group_id, count))],
        topic_ids: Vec::new(),
        verify_only: false,
        is_v2: false,
    };
    let codes = ask(context, &request.transactional_id, call).await;
    let code = codes.map_or_else(|error| error, |codes| codes[0]);
    AddOffsetsToTxnResponse {
        error_code: for_client(code, context.version >= 2),
        throttle_time_ms: 0,
    }
}

pub(super) async fn end_txn<H: Host>(
    context: &Context<'_, H>,
    request: EndTxnRequest,
) -> EndTxnResponse {
    let call = EndTransaction {
        transactional_id: request.transactional_id.clone(),
        producer: Producer { id: request.producer_id, epoch: request.producer_epoch },
        outcome: Outcome::of(request.committed),
        is_v2: context.version >= 5,
    };
    let (error_code, next) = match ask(context, &request.transactional_id, call).await.flatten() {
        Ok(producer) => (ErrorCode::NONE, producer),
        Err(error) => (for_client(error, context.version >= 2), NO_PRODUCER),
    };
    EndTxnResponse {
        error_code,
        producer_id: next.id,
        producer_epoch: next.epoch,
        throttle_time_ms: 0,
    }
}

pub(super) async fn describe_transactions<H: Host>(
    context: &Context<'_, H>,
    request: DescribeTransactionsRequest,
) -> DescribeTransactionsResponse {
    let mut response = DescribeTransactionsResponse::default();
    let (mut partition_count, mut tally) = (0, Tally::default());
    for transactional_id in request.transactional_ids {
        let has_room = tally.admit(context, response.transaction_states.last()).await.is_ok();
        let found = if !has_room || partition_count > DESCRIBED_PARTITIONS_MAX {
            Err(ErrorCode::POLICY_VIOLATION)
        } else {
            let call = DescribeTransaction { transactional_id: transactional_id.clone() };
            let found = ask(context, &transactional_id, call).await;
            found.and_then(|state| state.ok_or(ErrorCode::TRANSACTIONAL_ID_NOT_FOUND))
        };
        let state = found.unwrap_or_else(|error_code| TransactionState {
            error_code,
            transactional_id,
            ..Default::default()
        });
        partition_count += state.topics.iter().map(|it| it.partitions.len()).sum::<usize>();
        response.transaction_states.push(state);
    }
    response
}

pub(super) async fn list_transactions<H: Host>(
    context: &Context<'_, H>,
    request: ListTransactionsRequest,
) -> ListTransactionsResponse {
    let refused = |error_code| ListTransactionsResponse { error_code, ..Default::default() };
    let pattern = request.transactional_id_pattern.as_deref().filter(|text| !text.is_empty());
    let Ok(pattern) = pattern.map(Pattern::new).transpose() else {
        return refused(ErrorCode::INVALID_REGULAR_EXPRESSION);
    };
    let (mut response, mut slice) = (ListTransactionsResponse::default(), Slice::default());
    let listing = ListTransactions::new(&request);
    let states = match context.shard.list(|from| listing.page(from)).await {
        Ok(states) => states,
        Err(error) => return refused(error),
    };
    for state in states {
        slice.pace(&context.shard.host).await;
        if pattern.as_ref().is_none_or(|it| it.matches(&state.transactional_id)) {
            response.transaction_states.push(state);
        }
    }
    let unknown = request.state_filters.into_iter().filter(|it| !ListTransactions::is_state(it));
    response.unknown_state_filters.extend(BTreeSet::from_iter(unknown));
    response
}

async fn ask<H: Host, C: Call>(
    context: &Context<'_, H>,
    transactional_id: &str,
    call: C,
) -> Result<C::Answer, ErrorCode> {
    if transactional_id.is_empty() {
        return Err(ErrorCode::INVALID_REQUEST);
    }
    context.shard.coordinate(transactional_id, call).await
}

/// Older versions have another code for a fenced producer.
fn for_client(code: ErrorCode, knows_fenced: bool) -> ErrorCode {
    match code {
        ErrorCode::PRODUCER_FENCED if !knows_fenced => ErrorCode::INVALID_PRODUCER_EPOCH,
        code => code,
    }
}
