//! A transactional producer that sends the requests of Kafka's Java client, and retries as it does.

use std::thread;
use std::time::{Duration, Instant};

use bytes::{Buf, BufMut, Bytes};
use client::{Connection, Coordinated, only, wall_clock_ms};
use protocol::messages::add_partitions_to_txn::{
    AddPartitionsToTxnRequest, AddPartitionsToTxnTopic,
};
use protocol::messages::end_txn::EndTxnRequest;
use protocol::messages::init_producer_id::InitProducerIdRequest;
use protocol::messages::produce::{PartitionProduceData, ProduceRequest};
use protocol::records::{BatchBuilder, Outcome};
use protocol::{ApiKey, ErrorCode, ProducerEpoch, ProducerId, Records, Str};

use crate::error::{Failure, check, check_partition};
use crate::rig::Rig;
use crate::wire::{TIMEOUT_MS, Topic, index_of, once_ready};
use crate::workload::Acks;
use crate::{PATIENCE, interrupt};

/// The defaults of `retry.backoff.ms` and `retry.backoff.max.ms`.
const BACKOFF: Duration = Duration::from_millis(100);
const BACKOFF_MAX: Duration = Duration::from_secs(1);
/// The shorter wait when a transaction's first partitions meet the last one's markers.
const ADD_PARTITIONS_BACKOFF: Duration = Duration::from_millis(20);

/// The last versions of each request that belong to transactions of version 1.
const FIRST_PRODUCE_MAX: i16 = 11;
const FIRST_ADD_PARTITIONS_MAX: i16 = 3;
const FIRST_END_TXN_MAX: i16 = 4;

/// In the second, a write adds its partition, and each transaction has a new epoch.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Version {
    First = 1,
    Second = 2,
}

/// What a record's value begins with.
#[derive(Clone, Copy)]
pub(super) struct Stamp {
    pub(super) producer: u32,
    pub(super) transaction: u32,
}

impl Stamp {
    pub(super) fn parse(mut value: &[u8]) -> Option<Self> {
        Some(Self { producer: value.try_get_u32().ok()?, transaction: value.try_get_u32().ok()? })
    }

    fn put(self, mut value: &mut [u8]) {
        value.put_u32(self.producer);
        value.put_u32(self.transaction);
    }
}

pub(super) struct Producer<'a> {
    pub(super) retries: u32,
    number: u32,
    topic: &'a Topic,
    version: Version,
    transactional_id: Str,
    id: ProducerId,
    epoch: ProducerEpoch,
    /// The same in all its partitions.
    next_sequence: i32,
    coordinator: Connection,
    routes: Vec<Route>,
    /// One for each record of a batch.
    values: Vec<Vec<u8>>,
}

/// A leader of some of the producer's partitions.
struct Route {
    connection: Connection,
    produce_version: i16,
    partitions: Vec<usize>,
    /// Those that have yet to acknowledge the current transaction's batch.
    pending: Vec<usize>,
}

impl<'a> Producer<'a> {
    pub(super) fn connect(
        rig: &Rig,
        topic: &'a Topic,
        version: Version,
        number: usize,
    ) -> Result<Self, Failure> {
        let parameters = &rig.workload.parameters;
        let transactional_id = Str::from(rig.fresh_name());
        let (coordinator, granted) = once_ready(|| {
            let (_, endpoint) =
                rig.admin()?.find_coordinator(Coordinated::Transaction, &transactional_id)?;
            let mut coordinator = Connection::open(&endpoint)?;
            let granted = coordinator.call(&InitProducerIdRequest {
                transactional_id: Some(transactional_id.clone()),
                transaction_timeout_ms: TIMEOUT_MS,
                ..Default::default()
            })?;
            check(ApiKey::INIT_PRODUCER_ID, granted.error_code, None)?;
            Ok((coordinator, granted))
        })?;

        let count = parameters.partitions_per_request;
        let first = number * count % topic.partitions;
        let is_own = |p: &usize| (p + topic.partitions - first) % topic.partitions < count;
        let mut routes = Vec::new();
        for leader in topic.leaders.iter().filter(|leader| leader.partitions.iter().any(is_own)) {
            let connection = Connection::open(&leader.endpoint)?;
            let newest = connection.versions.newest::<ProduceRequest>()?;
            routes.push(Route {
                connection,
                produce_version: newest.min(version.limit(FIRST_PRODUCE_MAX)),
                partitions: leader.partitions.iter().copied().filter(is_own).collect(),
                pending: Vec::new(),
            });
        }
        let value = |_| (0..parameters.record_bytes).map(|_| fastrand::u8(..)).collect();
        Ok(Self {
            retries: 0,
            number: number as u32,
            topic,
            version,
            transactional_id,
            id: granted.producer_id,
            epoch: granted.producer_epoch,
            next_sequence: 0,
            coordinator,
            routes,
            values: (0..parameters.batch_records).map(value).collect(),
        })
    }

    pub(super) fn partitions(&self) -> impl Iterator<Item = usize> {
        self.routes.iter().flat_map(|route| route.partitions.iter().copied())
    }

    /// Begins a transaction, and has a batch acknowledged by each partition.
    pub(super) fn write(&mut self, transaction: u32) -> Result<(), Failure> {
        if self.version == Version::First {
            self.retrying(|_| ADD_PARTITIONS_BACKOFF, Self::add_partitions)?;
        }
        let builder = BatchBuilder::default().producer(self.id, self.epoch, self.next_sequence);
        let (mut builder, now_ms) = (builder.transactional(), wall_clock_ms());
        for value in &mut self.values {
            Stamp { producer: self.number, transaction }.put(value);
            builder.push(now_ms, None, Some(value));
        }
        let batch = builder.finish().to_bytes();
        self.next_sequence = self.next_sequence.wrapping_add(self.values.len() as i32) & i32::MAX;
        self.routes.iter_mut().for_each(|route| route.pending.clone_from(&route.partitions));
        self.retrying(growing_backoff, |producer| producer.produce(&batch))
    }

    pub(super) fn end(&mut self, outcome: Outcome) -> Result<(), Failure> {
        let request = EndTxnRequest {
            transactional_id: self.transactional_id.clone(),
            producer_id: self.id,
            producer_epoch: self.epoch,
            committed: outcome == Outcome::Commit,
        };
        let version_max = self.version.limit(FIRST_END_TXN_MAX);
        self.retrying(
            |_| BACKOFF,
            |producer| {
                let response = producer.coordinator.call_up_to(version_max, &request)?;
                check(ApiKey::END_TXN, response.error_code, None)?;
                if response.producer_id != ProducerId::NONE {
                    (producer.id, producer.epoch) = (response.producer_id, response.producer_epoch);
                    producer.next_sequence = 0;
                }
                Ok(())
            },
        )
    }

    fn add_partitions(&mut self) -> Result<(), Failure> {
        const API: ApiKey = ApiKey::ADD_PARTITIONS_TO_TXN;
        let (name, partitions) =
            (self.topic.name.clone(), self.partitions().map(index_of).collect());
        let request = AddPartitionsToTxnRequest {
            v3_and_below_transactional_id: self.transactional_id.clone(),
            v3_and_below_producer_id: self.id,
            v3_and_below_producer_epoch: self.epoch,
            v3_and_below_topics: vec![AddPartitionsToTxnTopic { name, partitions }],
            ..Default::default()
        };
        let response = self.coordinator.call_up_to(FIRST_ADD_PARTITIONS_MAX, &request)?;
        let results = only(API, response.results_by_topic_v3_and_below)?.results_by_partition;
        results.iter().try_for_each(|result| {
            check_partition(API, result.partition_index.0 as usize, result.partition_error_code)
        })
    }

    /// Sends the batch to the pending partitions, on all their leaders at once.
    fn produce(&mut self, batch: &Bytes) -> Result<(), Failure> {
        const API: ApiKey = ApiKey::PRODUCE;
        for route in self.routes.iter_mut().filter(|route| !route.pending.is_empty()) {
            let data = route.pending.iter().map(|&partition| PartitionProduceData {
                index: index_of(partition),
                records: Some(Records::Bytes(batch.clone())),
            });
            let mut request = self.topic.produce_request(Acks::All, data.collect());
            request.transactional_id = Some(self.transactional_id.clone());
            route.connection.send(route.produce_version, &request)?;
        }
        let mut outcome = Ok(());
        for route in self.routes.iter_mut().filter(|route| !route.pending.is_empty()) {
            let response = route.connection.receive::<ProduceRequest>(route.produce_version)?;
            let entries = only(API, response.responses)?.partition_responses;
            for partition in std::mem::take(&mut route.pending) {
                let entry = entries.iter().find(|entry| entry.index == index_of(partition));
                let code = entry.ok_or(Failure::mismatched(API))?.error_code;
                match check_partition(API, partition, code) {
                    Err(failure) if is_retriable(&failure) => {
                        route.pending.push(partition);
                        outcome = Err(failure);
                    }
                    other => other?,
                }
            }
        }
        outcome
    }

    /// `backoff` is given the number of retries so far.
    fn retrying(
        &mut self,
        backoff: fn(u32) -> Duration,
        mut attempt: impl FnMut(&mut Self) -> Result<(), Failure>,
    ) -> Result<(), Failure> {
        let (start, retries_before) = (Instant::now(), self.retries);
        loop {
            match attempt(self) {
                Err(failure) if is_retriable(&failure) && start.elapsed() < PATIENCE => {
                    interrupt::check()?;
                    thread::sleep(backoff(self.retries - retries_before));
                    self.retries += 1;
                }
                outcome => return outcome,
            }
        }
    }
}

impl Version {
    /// The newest version of a request that may be sent.
    fn limit(self, first_max: i16) -> i16 {
        if self == Self::First { first_max } else { i16::MAX }
    }
}

/// Doubles each time, give or take a fifth.
fn growing_backoff(retries: u32) -> Duration {
    let doubled = BACKOFF.saturating_mul(2u32.saturating_pow(retries)).min(BACKOFF_MAX);
    doubled.mul_f64(0.8 + 0.4 * fastrand::f64()).min(BACKOFF_MAX)
}

/// The second is how an older Produce is told of the first.
fn is_retriable(failure: &Failure) -> bool {
    matches!(
        failure.code(),
        Some(
            ErrorCode::CONCURRENT_TRANSACTIONS
                | ErrorCode::NOT_ENOUGH_REPLICAS
                | ErrorCode::COORDINATOR_LOAD_IN_PROGRESS
        )
    )
}
