//! Transactional producers of both protocols, which commit, abort, walk away and fence each other.

use std::collections::BTreeMap;
use std::time::Duration;

use protocol::messages::add_offsets_to_txn::AddOffsetsToTxnRequest;
use protocol::messages::add_partitions_to_txn::{
    AddPartitionsToTxnRequest, AddPartitionsToTxnTopic,
};
use protocol::messages::end_txn::EndTxnRequest;
use protocol::messages::init_producer_id::InitProducerIdRequest;
use protocol::messages::produce::{PartitionProduceData, ProduceRequest, TopicProduceData};
use protocol::messages::txn_offset_commit::{
    TxnOffsetCommitRequest, TxnOffsetCommitRequestPartition, TxnOffsetCommitRequestTopic,
};
use protocol::records::{BatchBuilder, Outcome};
use protocol::{ErrorCode, Offset, ProducerEpoch, ProducerId, Records, Request};

use super::client::{Client, Route};
use super::groups::{TOPIC, is_passing};
use super::history::{RecordId, SENDER_SHIFT};
use super::shape::{Fate, TopicShape};
use super::transactions::{Transaction, check_offset};
use super::{pick, producer, some_time};
use crate::coordinator::Kind;
use crate::host::Clock;
use crate::metadata::PartitionId;

/// The group of each transactor's offsets.
pub(super) const GROUPS: [&str; 3] = ["first", "second", "third"];

const TIMEOUT_MS: i32 = 4000;
const TRIES_MAX: usize = 8;

/// A producer from its InitProducerId until it meets an error that it cannot retry.
struct Session<'a> {
    client: &'a mut Client,
    transactional_id: &'static str,
    group: &'static str,
    is_v2: bool,
    id: ProducerId,
    epoch: ProducerEpoch,
    sequences: BTreeMap<PartitionId, i32>,
    next_record: &'a mut RecordId,
    /// The place of its present transaction in the monitor's list.
    number: usize,
}

pub(super) async fn transact(client: &mut Client, group: &'static str) {
    // Those that share an id fence each other.
    let transactional_id = pick(&mut client.rng, &[group, group, GROUPS[0]]);
    let mut next_record = client.rng.u64(..) << SENDER_SHIFT;
    while !client.is_ending() {
        let mut session = Session {
            is_v2: client.rng.bool(),
            client,
            transactional_id,
            group,
            id: ProducerId::NONE,
            epoch: ProducerEpoch::NONE,
            sequences: BTreeMap::new(),
            next_record: &mut next_record,
            number: 0,
        };
        session.run().await;
        client.rest().await;
    }
}

impl Session<'_> {
    async fn run(&mut self) -> Option<()> {
        let request = InitProducerIdRequest {
            transactional_id: Some(self.transactional_id.into()),
            transaction_timeout_ms: TIMEOUT_MS,
            ..Default::default()
        };
        let response = self.ask(Kind::Transaction, &request, 5, |it| it.error_code).await?;
        (self.id, self.epoch) = (response.producer_id, response.producer_epoch);
        while !self.client.is_ending() {
            if self.client.rng.u8(..4) == 0 {
                check_offset(self.client, self.group).await;
            }
            self.run_transaction().await?;
            if self.client.rng.bool() {
                self.client.rest().await;
            }
        }
        Some(())
    }

    async fn run_transaction(&mut self) -> Option<()> {
        self.number = self.client.shared.monitor.borrow().transactions.len();
        self.client.shared.monitor.borrow_mut().transactions.push(Transaction::default());
        for _ in 0..self.client.rng.usize(1..=4) {
            let topics = self.client.shared.shape.topics.iter();
            let lasting = Vec::from_iter(topics.filter(|it| it.fate != Fate::Recreated).copied());
            let topic = pick(&mut self.client.rng, &lasting);
            let routes = self.client.routes(topic.name).await?;
            let route = self.client.rng.choice(routes)?;
            self.produce(topic, route).await?;
        }
        if self.client.rng.bool() {
            self.commit_offset().await?;
        }
        if self.client.rng.u8(..12) == 0 {
            let away = Duration::from_millis(self.client.rng.u64(..2 * TIMEOUT_MS as u64));
            self.client.host.sleep(away).await;
        }
        let committed = self.client.rng.u8(..3) > 0;
        self.note(|transaction| transaction.asked_to_commit = committed);
        let request = EndTxnRequest {
            transactional_id: self.transactional_id.into(),
            producer_id: self.id,
            producer_epoch: self.epoch,
            committed,
        };
        let version = if self.is_v2 { 5 } else { 4 };
        let response = self.ask(Kind::Transaction, &request, version, |it| it.error_code).await?;
        self.note(|transaction| transaction.told = Some(Outcome::of(committed)));
        if self.is_v2 {
            (self.id, self.epoch) = (response.producer_id, response.producer_epoch);
            self.sequences.clear();
        }
        Some(())
    }

    async fn produce(&mut self, topic: TopicShape, route: Route) -> Option<()> {
        let partition = route.partition;
        // A write without its partition stands for one that comes after its transaction's end.
        // Before that one's marker it would join it: as in Kafka, only v2 can tell the two apart.
        let is_stray = !self.is_v2
            && self.client.rng.u8(..30) == 0
            && !self.client.ledger(partition).truth.committed.is_open(self.id);
        if !self.is_v2 && !is_stray {
            self.add_partition(topic, partition).await?;
        }
        let sequence = self.sequences.entry(partition).or_default();
        let mut builder =
            BatchBuilder::default().producer(self.id, self.epoch, *sequence).transactional();
        let record = *self.next_record;
        (*sequence, *self.next_record) = (*sequence + 1, record + 1);
        let key = producer::key(&mut self.client.rng, topic);
        let key = key.as_ref().map(|key| &key[..]);
        builder.push(self.client.host.wall_ms(), key, Some(&record.to_be_bytes()));
        self.client.ledger(partition).sent(record, self.id);
        self.note(|transaction| transaction.records.push((partition, record)));

        let records = Some(Records::Bytes(builder.finish().to_bytes()));
        let partition_data = vec![PartitionProduceData { index: partition.index, records }];
        let (name, topic_id) = (topic.name.into(), partition.topic_id);
        let request = ProduceRequest {
            transactional_id: Some(self.transactional_id.into()),
            acks: -1,
            timeout_ms: 1000,
            topic_data: vec![TopicProduceData { name, topic_id, partition_data }],
        };
        for _ in 0..TRIES_MAX {
            match self.try_to_produce(topic, partition, &request).await {
                Some((ErrorCode::NONE, offset)) => {
                    // Otherwise it may have been taken for a retry of another session's batch.
                    if !self.client.shared.monitor.borrow().may_have_lost_transactions() {
                        self.client.ledger(partition).acknowledged(record, offset, true);
                    }
                    return Some(());
                }
                Some((error, _)) if !is_worth_retrying(error) => return None,
                _ => self.back_off().await,
            }
        }
        None
    }

    async fn try_to_produce(
        &mut self,
        topic: TopicShape,
        partition: PartitionId,
        request: &ProduceRequest,
    ) -> Option<(ErrorCode, Offset)> {
        let routes = self.client.routes(topic.name).await?;
        let leader = routes.iter().find(|route| route.partition == partition)?.leader;
        let mut connection = self.client.connect(leader).await?;
        connection.version_max = if self.is_v2 { 13 } else { 11 };
        let answer = &connection.call(request).await?.responses[0].partition_responses[0];
        Some((answer.error_code, answer.base_offset))
    }

    async fn add_partition(&mut self, topic: TopicShape, partition: PartitionId) -> Option<()> {
        let (name, partitions) = (topic.name.into(), vec![partition.index]);
        let request = AddPartitionsToTxnRequest {
            v3_and_below_transactional_id: self.transactional_id.into(),
            v3_and_below_producer_id: self.id,
            v3_and_below_producer_epoch: self.epoch,
            v3_and_below_topics: vec![AddPartitionsToTxnTopic { name, partitions }],
            transactions: Vec::new(),
        };
        let added = self.ask(Kind::Transaction, &request, 3, |it| {
            it.results_by_topic_v3_and_below[0].results_by_partition[0].partition_error_code
        });
        added.await.map(drop)
    }

    async fn commit_offset(&mut self) -> Option<()> {
        let (transactional_id, group_id) = (self.transactional_id.into(), self.group.into());
        let (producer_id, producer_epoch) = (self.id, self.epoch);
        let add =
            AddOffsetsToTxnRequest { transactional_id, producer_id, producer_epoch, group_id };
        if !self.is_v2 {
            self.ask(Kind::Transaction, &add, 4, |it| it.error_code).await?;
        }
        self.note(|transaction| transaction.group = Some(self.group));
        let committed_offset = Offset(self.number as i64);
        let partitions =
            vec![TxnOffsetCommitRequestPartition { committed_offset, ..Default::default() }];
        let topic =
            TxnOffsetCommitRequestTopic { name: TOPIC.into(), partitions, ..Default::default() };
        let request = TxnOffsetCommitRequest {
            transactional_id: add.transactional_id,
            group_id: add.group_id,
            producer_id,
            producer_epoch,
            topics: vec![topic],
            ..Default::default()
        };
        let version = if self.is_v2 { 5 } else { 4 };
        let committed =
            self.ask(Kind::Group, &request, version, |it| it.topics[0].partitions[0].error_code);
        committed.await.map(drop)
    }

    /// Retries for a while. Under the original protocol, the lost copy of a request could act on
    /// the next transaction, so after one the session ends.
    async fn ask<R: Request>(
        &mut self,
        kind: Kind,
        request: &R,
        version: i16,
        error_of: impl Fn(&R::Response) -> ErrorCode,
    ) -> Option<R::Response> {
        let key = if kind == Kind::Group { self.group } else { self.transactional_id };
        for _ in 0..TRIES_MAX {
            if let Some(mut connection) = self.client.visit_coordinator(kind, key).await {
                connection.version_max = version;
                match connection.call(request).await.map(|it| (error_of(&it), it)) {
                    Some((ErrorCode::NONE, response)) => return Some(response),
                    Some((error, _)) if !is_worth_retrying(error) => return None,
                    None if !self.is_v2 => return None,
                    _ => {}
                }
            }
            self.back_off().await;
        }
        None
    }

    async fn back_off(&mut self) {
        let rest = some_time(&mut self.client.rng, Duration::from_millis(500));
        self.client.host.sleep(rest).await;
    }

    fn note(&self, change: impl FnOnce(&mut Transaction)) {
        change(&mut self.client.shared.monitor.borrow_mut().transactions[self.number]);
    }
}

/// Panics on an error that a producer should never meet.
fn is_worth_retrying(error: ErrorCode) -> bool {
    match error {
        ErrorCode::CONCURRENT_TRANSACTIONS
        | ErrorCode::NOT_LEADER_OR_FOLLOWER
        | ErrorCode::NOT_ENOUGH_REPLICAS
        | ErrorCode::REQUEST_TIMED_OUT
        | ErrorCode::KAFKA_STORAGE_ERROR => true,
        ErrorCode::PRODUCER_FENCED
        | ErrorCode::INVALID_PRODUCER_EPOCH
        | ErrorCode::INVALID_PRODUCER_ID_MAPPING
        | ErrorCode::INVALID_TXN_STATE
        | ErrorCode::TRANSACTION_ABORTABLE
        | ErrorCode::OUT_OF_ORDER_SEQUENCE_NUMBER => false,
        _ if is_passing(error) => true,
        _ => panic!("a transactional producer has been told {error}"),
    }
}
