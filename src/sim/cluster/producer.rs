//! Producers: idempotent ones that pipeline and retry under acks=all, and ones that send each
//! batch once under acks=1.

use std::collections::{BTreeMap, VecDeque};

use bytes::Bytes;
use fastrand::Rng;
use protocol::messages::init_producer_id::InitProducerIdRequest;
use protocol::messages::produce::{
    PartitionProduceData, PartitionProduceResponse, ProduceRequest, TopicProduceData,
};
use protocol::records::{BatchBuilder, Compression};
use protocol::{ErrorCode, ProducerEpoch, ProducerId, Records};

use super::client::{Client, Connection};
use super::history::{RecordId, SENDER_SHIFT};
use super::pick;
use super::shape::{Fate, TopicShape};
use crate::host::Clock;
use crate::metadata::PartitionId;

const IN_FLIGHT_MAX: usize = 5;

struct Producer<'a> {
    client: &'a mut Client,
    /// NONE for acks=1.
    id: ProducerId,
    next_record: RecordId,
    streams: BTreeMap<PartitionId, Stream>,
}

/// A producer's batches to one partition.
#[derive(Default)]
struct Stream {
    epoch: ProducerEpoch,
    next_sequence: i32,
    /// From the oldest that has no acknowledgement.
    pending: VecDeque<Pending>,
    /// A partition takes any sequence from a producer that it does not know, so the first batch
    /// has to go alone.
    is_known: bool,
}

struct Pending {
    records: Vec<RecordId>,
    bytes: Bytes,
    is_acknowledged: bool,
}

/// Returns once the run is ending and every batch that can be has been acknowledged.
pub(super) async fn produce(client: &mut Client, topic: TopicShape, is_idempotent: bool) {
    let mut id = ProducerId::NONE;
    while is_idempotent && id == ProducerId::NONE {
        client.rest().await;
        let request = InitProducerIdRequest { transactional_id: None, ..Default::default() };
        id = client.call_any(&request).await.map_or(id, |response| response.producer_id);
    }
    let next_record = client.rng.u64(..) << SENDER_SHIFT;
    let mut producer = Producer { client, id, next_record, streams: BTreeMap::new() };
    while !producer.is_done() {
        producer.visit(topic).await;
        producer.client.rest().await;
    }
}

/// Some keys are written often, and some so seldom that their tombstones are their last records.
pub(super) fn key(rng: &mut Rng, topic: TopicShape) -> Option<[u8; 1]> {
    let count = pick(rng, &[4, 60]);
    (topic.fate == Fate::Compaction).then(|| [rng.u8(..count)])
}

impl Producer<'_> {
    fn is_done(&self) -> bool {
        let is_done = |(&id, stream): (&PartitionId, &Stream)| {
            stream.pending.is_empty() || self.client.ledger(id).is_gone()
        };
        self.client.is_ending() && self.streams.iter().all(is_done)
    }

    async fn visit(&mut self, topic: TopicShape) -> Option<()> {
        let (mut connection, routes) = self.client.visit_leader(topic.name).await?;
        let partitions: Vec<_> = routes.iter().map(|route| route.partition).collect();
        for _ in 0..self.client.rng.usize(1..12) {
            partitions.iter().for_each(|&partition| self.fill(topic, partition));
            let outcome = self.send_pending(&mut connection, &partitions).await;
            for stream in self.streams.values_mut() {
                let is_done = |it: &mut Pending| it.is_acknowledged || self.id == ProducerId::NONE;
                while stream.pending.pop_front_if(is_done).is_some() {}
            }
            outcome?;
            self.client.rest().await;
        }
        Some(())
    }

    fn fill(&mut self, topic: TopicShape, partition: PartitionId) {
        let (client, stream) = (&mut *self.client, self.streams.entry(partition).or_default());
        let wanted =
            if stream.is_known { pick(&mut client.rng, &[1, 1, 2, IN_FLIGHT_MAX]) } else { 1 };
        // The log treats a batch of some kilobytes differently. None may be larger than a segment.
        let large = topic.segment_bytes.min(20_000) / 4;
        while stream.pending.len() < wanted && !client.is_ending() {
            let compression = pick(&mut client.rng, &[Compression::None, Compression::Snappy]);
            let mut builder = BatchBuilder::new(compression);
            if self.id != ProducerId::NONE {
                builder = builder.producer(self.id, stream.epoch, stream.next_sequence);
            }
            let records = Vec::from_iter((self.next_record..).take(client.rng.usize(1..=3)));
            for &record in &records {
                let mut value = record.to_be_bytes().to_vec();
                value.resize(
                    if client.rng.u8(..40) == 0 { large } else { client.rng.usize(8..80) },
                    7,
                );
                let key = key(&mut client.rng, topic);
                let value = (key.is_none() || client.rng.u8(..4) > 0).then_some(&value[..]);
                builder.push(client.host.wall_ms(), key.as_ref().map(|key| &key[..]), value);
                client.ledger(partition).sent(record, self.id);
            }
            self.next_record += records.len() as u64;
            stream.next_sequence += records.len() as i32;
            let bytes = builder.finish().to_bytes();
            stream.pending.push_back(Pending { records, bytes, is_acknowledged: false });
        }
    }

    /// Sends every pending batch before it reads an answer. None if any has failed.
    async fn send_pending(
        &mut self,
        connection: &mut Connection,
        partitions: &[PartitionId],
    ) -> Option<()> {
        let count = partitions.iter().map(|id| self.streams[id].pending.len()).max()?;
        let topic_id = partitions[0].topic_id;
        for place in 0..count {
            let data = |id: &PartitionId| {
                let records =
                    Some(Records::Bytes(self.streams[id].pending.get(place)?.bytes.clone()));
                Some(PartitionProduceData { index: id.index, records })
            };
            let partition_data = partitions.iter().filter_map(data).collect();
            let request = ProduceRequest {
                acks: if self.id == ProducerId::NONE { 1 } else { -1 },
                timeout_ms: pick(&mut self.client.rng, &[200, 30_000]),
                topic_data: vec![TopicProduceData {
                    topic_id,
                    partition_data,
                    ..Default::default()
                }],
                ..Default::default()
            };
            connection.send(&request).await?;
        }
        let mut all_succeeded = true;
        for place in 0..count {
            let response = connection.receive::<ProduceRequest>().await?;
            for answer in response.responses.iter().flat_map(|topic| &topic.partition_responses) {
                self.take_answer(PartitionId { topic_id, index: answer.index }, place, answer);
                self.client.count_error(answer.error_code);
                all_succeeded &= !answer.error_code.is_error();
            }
        }
        all_succeeded.then_some(())
    }

    fn take_answer(
        &mut self,
        partition: PartitionId,
        place: usize,
        answer: &PartitionProduceResponse,
    ) {
        let stream = self.streams.get_mut(&partition).expect("only what was sent is answered");
        let Some(batch) = stream.pending.get_mut(place) else { return };
        let (mut ledger, acks_all) = (self.client.ledger(partition), self.id != ProducerId::NONE);
        match answer.error_code {
            ErrorCode::NONE => {
                (batch.is_acknowledged, stream.is_known) = (true, true);
                for (delta, &record) in (0..).zip(&batch.records) {
                    ledger.acknowledged(record, answer.base_offset + delta, acks_all);
                }
            }
            ErrorCode::OUT_OF_ORDER_SEQUENCE_NUMBER if place == 0 => {
                let is_expected = ledger.has_forgotten_producers;
                ledger
                    .require(is_expected, format_args!("a producer's next batch is out of order"));
                *stream = Stream { epoch: ProducerEpoch(stream.epoch.0 + 1), ..Stream::default() };
            }
            ErrorCode::UNKNOWN_TOPIC_ID | ErrorCode::UNKNOWN_TOPIC_OR_PARTITION if !acks_all => {
                batch.records.iter().for_each(|&record| ledger.refused(record));
            }
            ErrorCode::OUT_OF_ORDER_SEQUENCE_NUMBER
            | ErrorCode::UNKNOWN_TOPIC_ID
            | ErrorCode::UNKNOWN_TOPIC_OR_PARTITION
            | ErrorCode::NOT_LEADER_OR_FOLLOWER
            | ErrorCode::NOT_ENOUGH_REPLICAS
            | ErrorCode::REQUEST_TIMED_OUT
            | ErrorCode::KAFKA_STORAGE_ERROR => {}
            error => panic!("{}: a produce has failed with {error}", ledger.name),
        }
    }
}
