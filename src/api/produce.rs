//! Produce.

use std::cell::RefCell;

use bytes::Bytes;
use futures_lite::future::yield_now;
use protocol::messages::produce::{
    BatchIndexAndErrorMessage, LeaderIdAndEpoch, NodeEndpoint, PartitionProduceData,
    PartitionProduceResponse, ProduceRequest, ProduceResponse, TopicProduceData,
    TopicProduceResponse,
};
use protocol::records::{Admission, Batch, Progress, Rejection};
use protocol::{
    DecodeError, ErrorCode, Offset, Output, PartitionIndex, Records, RequestHeader, decode_weighed,
    encode_response,
};
use shards::Charge;

use super::cluster::{address, current_leader};
use super::timing::ProduceTimes;
use super::work::{ELEMENT_BYTES, LIGHT_ELEMENTS_MAX};
use super::{Context, duration, guard, is_internal};
use crate::host::{Host, Slice};
use crate::node::{Acks, Joined, Produced, Served, Shard, Source, Target, TopicRoutes, Writing};

const TOPIC_IDS_FROM: i16 = 13;
const LEADER_HINTS_FROM: i16 = 10;
const STORAGE_ERRORS_FROM: i16 = 4;
const ABORTABLE_FROM: i16 = 11;
const TRANSACTIONS_V2_FROM: i16 = 12;

/// Room for the replies to a client's usual five requests in flight.
const REPLIES_BYTES: usize = 512;

/// A topic and a few partitions cost nothing beyond their frame.
const UNCHARGED_ELEMENTS_MAX: usize = 4;
/// A request of more batches than this lets other work in between.
const STREAK_MAX: usize = 256;
/// Of all a request's batches. Each takes some thirty times the bytes of the record that it is about.
const RECORD_ERRORS_MAX: usize = 200;
/// How many of a shard's batches may be halfway through a codec while they wait for a slice.
pub(super) const CODECS_MAX: usize = 4;

/// A request whose batches are with their owners.
pub(super) struct Pending {
    header: RequestHeader,
    wants_reply: bool,
    throttle_time_ms: i32,
    /// Without their records.
    topics: Vec<TopicProduceData>,
    produced: Joined<Produced>,
    times: ProduceTimes,
    _charge: Charge,
}

/// Checks the batches here, on the connection's shard, and hands the good ones over.
pub(super) async fn begin<H: Host>(
    context: &Context<'_, H>,
    header: RequestHeader,
    buffer_capacity: usize,
    mut charge: Charge,
) -> Result<Pending, DecodeError> {
    let mut paid_bytes = context.frame.len().max(UNCHARGED_ELEMENTS_MAX * ELEMENT_BYTES);
    let ProduceRequest { transactional_id, acks, timeout_ms, topic_data: mut topics } = loop {
        let (request, elements) = decode_weighed(context.frame)?;
        let lacking_bytes = (elements * ELEMENT_BYTES).saturating_sub(paid_bytes);
        if lacking_bytes == 0 || charge.try_grow(lacking_bytes) {
            if elements > LIGHT_ELEMENTS_MAX {
                Box::pin(context.give_way()).await;
            }
            break request;
        }
        // While it waits, it holds only its frame.
        drop(request);
        Box::pin(charge.grow(lacking_bytes)).await;
        paid_bytes += lacking_bytes;
    };
    topics.retain(|topic| !topic.partition_data.is_empty());
    let (shard, view) = (context.shard, context.shard.view());
    let received = shard.host.stamp();
    let (now, now_ms) = shard.host.recently();
    let mut checks =
        Checks { context, now_ms, slice: Slice::default(), record_errors_left: RECORD_ERRORS_MAX };
    let mut batches = smallvec::SmallVec::<[_; 1]>::new();
    for topic in &mut topics {
        let id = (context.version >= TOPIC_IDS_FROM).then_some(topic.topic_id);
        let routes = guard::writable(context, &view, transactional_id.as_deref(), &topic.name, id);
        for data in &mut topic.partition_data {
            if batches.len() % STREAK_MAX == STREAK_MAX - 1 {
                yield_now().await;
            }
            let records = match data.records.take() {
                Some(Records::Bytes(records)) => records,
                _ => Bytes::new(),
            };
            let batch = match routes {
                Ok(routes) if !(-1..=1).contains(&acks) => {
                    Err(refused(match routes.target(data.index) {
                        Err(unknown @ ErrorCode::UNKNOWN_TOPIC_OR_PARTITION) => unknown,
                        _ => ErrorCode::INVALID_REQUIRED_ACKS,
                    }))
                }
                Ok(routes) => checks.admit(routes, data.index, records).await,
                Err(error) => Err(refused(error)),
            };
            batches.push(batch.and_then(|(target, batch)| match transactional_id {
                None if batch.header.is_transactional() => {
                    Err(refused(ErrorCode::TRANSACTIONAL_ID_AUTHORIZATION_FAILED))
                }
                _ => Ok((target, batch)),
            }));
        }
    }
    let waits_for = match acks {
        -1 => Acks::All { deadline: now + duration(timeout_ms) },
        _ => Acks::Leader,
    };
    let adds_partitions = context.version >= TRANSACTIONS_V2_FROM;
    let source =
        transactional_id.map_or(Source::Producer, |id| Source::Transaction { id, adds_partitions });
    let writing = Writing { acks: waits_for, buffer_capacity, source };
    let (client, checked) = (context.caller.address, shard.host.stamp());
    let times = ProduceTimes { client, received, checked };
    let produced = shard.produce(writing, batches).await;
    let throttle_time_ms = context.charge_produce(acks != 0);
    Ok(Pending {
        header,
        wants_reply: acks != 0,
        throttle_time_ms,
        topics,
        produced,
        times,
        _charge: charge,
    })
}

struct Checks<'a, H: Host> {
    context: &'a Context<'a, H>,
    now_ms: i64,
    slice: Slice,
    record_errors_left: usize,
}

impl<H: Host> Checks<'_, H> {
    async fn admit(
        &mut self,
        routes: &TopicRoutes,
        index: PartitionIndex,
        records: Bytes,
    ) -> Result<(Target, Batch), Produced> {
        let target = routes.target(index).map_err(refused)?;
        if is_internal(&routes.name) {
            return Err(refused(ErrorCode::INVALID_TOPIC_EXCEPTION));
        }
        let rules = &routes.config.rules;
        let batch = match Admission::begin(records, rules, self.context.version, self.now_ms) {
            Ok(Progress::Done(batch)) => Ok(batch),
            Ok(Progress::More(admission)) => self.go_on(admission).await,
            Err(rejection) => Err(rejection),
        };
        let batch = batch.map_err(|rejection| self.reject(rejection))?;
        if batch.header.size_bytes() as u64 > routes.config.segment_bytes {
            return Err(refused(ErrorCode::RECORD_LIST_TOO_LARGE));
        }
        Ok((target, batch))
    }

    async fn go_on(&mut self, mut admission: Box<Admission>) -> Result<Batch, Rejection> {
        let (host, codecs, mut place) = (&self.context.shard.host, &self.context.api.codecs, None);
        loop {
            if place.is_none() && admission.holds_codec() && self.slice.is_used_up(host) {
                place = codecs.try_acquire();
                if place.is_none() {
                    admission.rewind();
                    place = Some(Box::pin(codecs.acquire()).await);
                }
            }
            self.slice.pace(host).await;
            match admission.step()? {
                Progress::Done(batch) => return Ok(batch),
                Progress::More(more) => admission = more,
            }
        }
    }

    #[cold]
    fn reject(&mut self, mut rejection: Rejection) -> Produced {
        rejection.record_errors.truncate(self.record_errors_left);
        rejection.record_errors.shrink_to_fit();
        self.record_errors_left -= rejection.record_errors.len();
        Produced::Rejected(Box::new(rejection))
    }
}

fn refused(error: ErrorCode) -> Produced {
    Produced::Refused(error, None)
}

impl Pending {
    /// Appends the reply to `output`. Returns false if there is a failure and no reply to tell of it.
    pub(super) async fn finish<H: Host>(
        self,
        shard: &Shard<H>,
        listener: &str,
        output: &RefCell<Output>,
    ) -> bool {
        let in_turn = shard.host.stamp();
        let produced = self.produced.answers().await;
        self.times.count(shard, in_turn, &produced);
        let mut produced = produced.into_iter();
        if !self.wants_reply {
            let error = produced.map(|produced| produced.error()).find(|error| error.is_error());
            return error.inspect(|&error| shard.count_errors(Served::Produce, &[error])).is_none();
        }
        let responses = Vec::with_capacity(self.topics.len());
        let throttle_time_ms = self.throttle_time_ms;
        let mut response = ProduceResponse { responses, throttle_time_ms, ..Default::default() };
        let mut leaders = Vec::new();
        for TopicProduceData { name, topic_id, partition_data } in self.topics {
            let describe = |(data, produced): (&PartitionProduceData, _)| {
                let mut described = describe(data.index, produced, self.header.api_version);
                if described.error_code == ErrorCode::NOT_LEADER_OR_FOLLOWER
                    && self.header.api_version >= LEADER_HINTS_FROM
                {
                    let LeaderIdAndEpoch { leader_id, leader_epoch } =
                        &mut described.current_leader;
                    let by_id = (self.header.api_version >= TOPIC_IDS_FROM).then_some(topic_id);
                    let known = current_leader(&shard.view(), &name, by_id, data.index);
                    if let Some(known) = known.filter(|known| known.epoch > *leader_epoch) {
                        (*leader_id, *leader_epoch) = (known.id, known.epoch);
                    }
                    if let Err(place) = leaders.binary_search(leader_id) {
                        leaders.insert(place, *leader_id);
                    }
                }
                described
            };
            let partition_responses =
                partition_data.iter().zip(&mut produced).map(describe).collect();
            response.responses.push(TopicProduceResponse { name, topic_id, partition_responses });
        }
        for node_id in leaders {
            let found =
                shard.view().image.broker(node_id).and_then(|broker| address(broker, listener));
            response.node_endpoints.extend(found.map(|(host, port, rack)| NodeEndpoint {
                node_id,
                host,
                port,
                rack,
            }));
        }
        let mut output = output.borrow_mut();
        if output.bytes.is_empty() {
            output.bytes.reserve(REPLIES_BYTES);
        }
        encode_response::<ProduceRequest>(&mut output, self.header, &response);
        if !output.errors.is_empty() {
            shard.count_errors(Served::Produce, &std::mem::take(&mut output.errors));
        }
        true
    }
}

/// What to tell a producer of this version. Older ones take a coordinator's codes to be fatal.
fn explain(error: ErrorCode, version: i16) -> (ErrorCode, Option<&'static str>) {
    const OUTSIDE: &str = "The batch does not belong to an open transaction of this partition.";
    const UNVERIFIED: &str = "The transaction's coordinator cannot vouch for the batch just now.";
    const CROWDED: &str = "The broker remembers too many producers: see shard.producer.ids.max.";
    const NO_DISK: &str = "The partition's log directory is full or has failed.";
    match error {
        ErrorCode::KAFKA_STORAGE_ERROR if version < STORAGE_ERRORS_FROM => {
            (ErrorCode::NOT_LEADER_OR_FOLLOWER, None)
        }
        ErrorCode::KAFKA_STORAGE_ERROR => (error, Some(NO_DISK)),
        ErrorCode::INVALID_TXN_STATE => (error, Some(OUTSIDE)),
        ErrorCode::TRANSACTION_ABORTABLE if version < ABORTABLE_FROM => {
            (ErrorCode::INVALID_TXN_STATE, Some(OUTSIDE))
        }
        ErrorCode::CONCURRENT_TRANSACTIONS if version >= TRANSACTIONS_V2_FROM => (error, None),
        ErrorCode::CONCURRENT_TRANSACTIONS | ErrorCode::COORDINATOR_LOAD_IN_PROGRESS => {
            (ErrorCode::NOT_ENOUGH_REPLICAS, Some(UNVERIFIED))
        }
        ErrorCode::POLICY_VIOLATION => (error, Some(CROWDED)),
        _ => (error, None),
    }
}

fn describe(index: PartitionIndex, produced: Produced, version: i16) -> PartitionProduceResponse {
    let failed =
        PartitionProduceResponse { index, base_offset: Offset::NONE, ..Default::default() };
    match produced {
        Produced::Stored { base_offset, append_time_ms, start_offset, .. } => {
            PartitionProduceResponse {
                base_offset,
                log_append_time_ms: append_time_ms,
                log_start_offset: start_offset,
                ..failed
            }
        }
        Produced::Refused(error, hint) => {
            let (error_code, message) = explain(error, version);
            let hint =
                hint.map(|hint| LeaderIdAndEpoch { leader_id: hint.id, leader_epoch: hint.epoch });
            PartitionProduceResponse {
                error_code,
                error_message: message.map(Into::into),
                current_leader: hint.unwrap_or_default(),
                ..failed
            }
        }
        Produced::Rejected(rejection) => {
            let Rejection { code, message, record_errors } = *rejection;
            let record_errors =
                record_errors.into_iter().map(|(batch_index, message)| BatchIndexAndErrorMessage {
                    batch_index,
                    batch_index_error_message: Some(message.into()),
                });
            PartitionProduceResponse {
                error_code: code,
                error_message: message.map(Into::into),
                record_errors: record_errors.collect(),
                ..failed
            }
        }
    }
}
