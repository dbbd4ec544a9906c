//! The guards of producer ids and transactions.

use protocol::messages::add_offsets_to_txn::{AddOffsetsToTxnRequest, AddOffsetsToTxnResponse};
use protocol::messages::add_partitions_to_txn::*;
use protocol::messages::describe_transactions::{DescribeTransactionsRequest, TransactionState};
use protocol::messages::end_txn::EndTxnRequest;
use protocol::messages::init_producer_id::{InitProducerIdRequest, InitProducerIdResponse};
use protocol::messages::list_transactions::ListTransactionsRequest;
use protocol::messages::write_txn_markers::*;
use protocol::{ErrorCode, ProducerEpoch, Str};

use super::{Access, Guarded, Verdict, whole};
use crate::acl::Operation::{Alter, ClusterAction, Describe, IdempotentWrite, Read, Write};
use crate::acl::Resource::{Cluster, Group, Topic, TransactionalId};
use crate::coordinator::transaction::AddPartitions;

const BROKERS_ASK_FROM: i16 = 4;

whole! {
    EndTxnRequest: |it| Write on TransactionalId(&it.transactional_id) => {};
}

impl Guarded for InitProducerIdRequest {
    fn guard(self, access: &Access<'_>) -> Verdict<Self> {
        let checked = match &self.transactional_id {
            Some(id) => access.check(Write, TransactionalId(id)),
            None if access.may_write_some_topic() => Ok(()),
            None => access.check(IdempotentWrite, Cluster),
        };
        let Err(error_code) = checked else { return Verdict::serve(self) };
        let producer_epoch = ProducerEpoch::NONE;
        Verdict::refuse(InitProducerIdResponse { error_code, producer_epoch, ..Default::default() })
    }
}

impl Guarded for AddOffsetsToTxnRequest {
    fn guard(self, access: &Access<'_>) -> Verdict<Self> {
        let transaction = access.check(Write, TransactionalId(&self.transactional_id));
        match transaction.and_then(|()| access.check(Read, Group(&self.group_id))) {
            Ok(()) => Verdict::serve(self),
            Err(error_code) => {
                Verdict::refuse(AddOffsetsToTxnResponse { error_code, throttle_time_ms: 0 })
            }
        }
    }
}

impl Guarded for AddPartitionsToTxnRequest {
    fn guard(self, access: &Access<'_>) -> Verdict<Self> {
        if access.version < BROKERS_ASK_FROM {
            return from_producer(self, access);
        }
        let Err(error_code) = access.check(ClusterAction, Cluster) else {
            return Verdict::serve(self);
        };
        Verdict::refuse(AddPartitionsToTxnResponse { error_code, ..Default::default() })
    }
}

/// All of the partitions are added, or none.
fn from_producer(
    request: AddPartitionsToTxnRequest,
    access: &Access<'_>,
) -> Verdict<AddPartitionsToTxnRequest> {
    let transaction = access.check(Write, TransactionalId(&request.v3_and_below_transactional_id));
    let topics = request.v3_and_below_topics.iter();
    let check = |name: &str| transaction.and_then(|()| access.check(Write, Topic(name)));
    let checks = Vec::from_iter(topics.clone().map(|topic| check(&topic.name)));
    if transaction.is_ok() && checks.iter().all(Result::is_ok) {
        return Verdict::serve(request);
    }
    let results =
        topics.zip(checks).map(|(AddPartitionsToTxnTopic { name, partitions }, checked)| {
            let results = partitions.iter().map(|&partition_index| {
                let exists = || AddPartitions::check_exists(access.image(), name, partition_index);
                let error = checked.and_then(|()| exists()).err();
                let partition_error_code = error.unwrap_or(ErrorCode::OPERATION_NOT_ATTEMPTED);
                AddPartitionsToTxnPartitionResult { partition_index, partition_error_code }
            });
            AddPartitionsToTxnTopicResult {
                name: name.clone(),
                results_by_partition: results.collect(),
            }
        });
    let results_by_topic_v3_and_below = results.collect();
    Verdict::refuse(AddPartitionsToTxnResponse {
        results_by_topic_v3_and_below,
        ..Default::default()
    })
}

/// Brokers send it, and so does an operator who aborts a hanging transaction.
impl Guarded for WriteTxnMarkersRequest {
    fn guard(self, access: &Access<'_>) -> Verdict<Self> {
        if access.has(Alter, Cluster) {
            return Verdict::serve(self);
        }
        let Err(error_code) = access.check(ClusterAction, Cluster) else {
            return Verdict::serve(self);
        };
        let partition =
            |partition_index| WritableTxnMarkerPartitionResult { partition_index, error_code };
        let topic = |WritableTxnMarkerTopic { name, partition_indexes }| {
            let partitions = partition_indexes.into_iter().map(partition).collect();
            WritableTxnMarkerTopicResult { name, partitions }
        };
        let markers = self.markers.into_iter().map(|marker| WritableTxnMarkerResult {
            producer_id: marker.producer_id,
            topics: marker.topics.into_iter().map(topic).collect(),
        });
        Verdict::refuse(WriteTxnMarkersResponse { markers: markers.collect() })
    }
}

impl Guarded for DescribeTransactionsRequest {
    fn guard(self, access: &Access<'_>) -> Verdict<Self> {
        let refusal = |id: &Str| {
            let error_code = access.check(Describe, TransactionalId(id)).err()?;
            Some(TransactionState {
                error_code,
                transactional_id: id.clone(),
                ..Default::default()
            })
        };
        Verdict::each(
            self,
            |it| &mut it.transactional_ids,
            |it| &mut it.transaction_states,
            refusal,
        )
        .amend(|response, access| {
            for state in &mut response.transaction_states {
                state.topics.retain(|it| access.sees(&it.topic));
            }
        })
    }
}

impl Guarded for ListTransactionsRequest {
    fn guard(self, _: &Access<'_>) -> Verdict<Self> {
        Verdict::serve(self).amend(|response, access| {
            let states = &mut response.transaction_states;
            states.retain(|it| access.has(Describe, TransactionalId(&it.transactional_id)));
        })
    }
}
