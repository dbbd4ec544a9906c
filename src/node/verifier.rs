//! Asking a transaction's coordinator whether it may write to partitions of this shard.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use protocol::messages::add_partitions_to_txn::{
    AddPartitionsToTxnRequest, AddPartitionsToTxnResponse, AddPartitionsToTxnResult,
    AddPartitionsToTxnTopic, AddPartitionsToTxnTopicResult, AddPartitionsToTxnTransaction,
};
use protocol::{BrokerId, ErrorCode, PartitionIndex, Str, TopicId};

use super::couriers::{Parcel, Receipt, by_topic};
use super::partition::{Partition, Ticket};
use super::shard::Shard;
use crate::coordinator::transaction::AddPartitions;
use crate::coordinator::{Kind, Transactional};
use crate::host::Host;

/// The questions of this moment, so that all the partitions of one request share a call.
pub(super) type Questions<H> = BTreeMap<Transactional, Vec<(Rc<Partition<H>>, Ticket)>>;

impl<H: Host> Shard<H> {
    /// The answer comes through [`Partition::verified`].
    pub(super) fn verify(
        self: &Rc<Self>,
        transaction: Transactional,
        partition: Rc<Partition<H>>,
        ticket: Ticket,
    ) {
        let mut questions = self.questions.borrow_mut();
        let askers = questions.entry(transaction.clone()).or_default();
        if askers.is_empty() {
            self.host.spawn(Rc::clone(self).answer_askers(transaction));
        }
        askers.push((partition, ticket));
    }

    async fn answer_askers(self: Rc<Self>, transaction: Transactional) {
        let askers = self.questions.borrow_mut().remove(&transaction).unwrap_or_default();
        let partitions: Vec<_> =
            askers.iter().map(|(it, _)| (it.topic.clone(), it.id.index)).collect();
        let topic_ids = BTreeSet::from_iter(askers.iter().map(|(it, _)| it.id.topic_id));
        let receipt =
            self.ask_coordinator(&transaction, &partitions, Vec::from_iter(topic_ids)).await;
        for ((partition, ticket), name) in askers.into_iter().zip(&partitions) {
            let verdict = match receipt.get(name).copied() {
                Some(ErrorCode::NONE) => Ok(()),
                Some(ErrorCode::PRODUCER_FENCED) => Err(ErrorCode::INVALID_PRODUCER_EPOCH),
                // The coordinator may not have heard of a new topic yet.
                None
                | Some(
                    ErrorCode::NOT_COORDINATOR
                    | ErrorCode::COORDINATOR_NOT_AVAILABLE
                    | ErrorCode::UNKNOWN_TOPIC_OR_PARTITION
                    | ErrorCode::OPERATION_NOT_ATTEMPTED,
                ) => Err(ErrorCode::COORDINATOR_LOAD_IN_PROGRESS),
                Some(error) => Err(error),
            };
            partition.verified(&transaction, ticket, verdict);
        }
    }

    async fn ask_coordinator(
        self: &Rc<Self>,
        transaction: &Transactional,
        partitions: &[(Str, PartitionIndex)],
        topic_ids: Vec<TopicId>,
    ) -> Receipt {
        let Transactional { id, producer_id, epoch, adds_partitions } = transaction.clone();
        let coordinator = self.view().coordinator(Kind::Transaction, &id);
        match coordinator.map_or(BrokerId::NONE, |(_, leader)| leader) {
            BrokerId::NONE => Receipt::new(),
            leader if leader == self.settings.node_id => {
                let call = AddPartitions {
                    transactional_id: id.clone(),
                    producer_id,
                    epoch,
                    partitions: partitions.to_vec(),
                    topic_ids,
                    verify_only: !adds_partitions,
                    is_v2: adds_partitions,
                };
                let errors = self.coordinate(&id, call).await.unwrap_or_default();
                partitions.iter().cloned().zip(errors).collect()
            }
            leader => {
                let topic = |(name, partitions)| AddPartitionsToTxnTopic { name, partitions };
                let parcel = AddPartitionsToTxnTransaction {
                    transactional_id: id,
                    producer_id,
                    producer_epoch: epoch,
                    verify_only: !adds_partitions,
                    topics: by_topic(partitions).map(topic).collect(),
                    topic_ids,
                };
                self.question_couriers.send(self, leader, parcel).await
            }
        }
    }
}

impl Parcel for AddPartitionsToTxnTransaction {
    type Request = AddPartitionsToTxnRequest;

    fn partition_count(&self) -> usize {
        self.topics.iter().map(|topic| topic.partitions.len()).sum()
    }

    fn request(transactions: Vec<Self>) -> AddPartitionsToTxnRequest {
        AddPartitionsToTxnRequest { transactions, ..Default::default() }
    }

    fn receipts(response: AddPartitionsToTxnResponse) -> Vec<Receipt> {
        let errors = |AddPartitionsToTxnTopicResult { name, results_by_partition }| {
            let results = results_by_partition.into_iter();
            results.map(move |it| ((name.clone(), it.partition_index), it.partition_error_code))
        };
        let receipt = |result: AddPartitionsToTxnResult| {
            result.topic_results.into_iter().flat_map(errors).collect()
        };
        response.results_by_transaction.into_iter().map(receipt).collect()
    }
}
