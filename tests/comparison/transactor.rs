//! A transactional producer, as the requests that it sends.

use harness::{eventually, eventually_some};
use protocol::messages::add_offsets_to_txn::AddOffsetsToTxnRequest;
use protocol::messages::add_partitions_to_txn::*;
use protocol::messages::describe_producers::{DescribeProducersRequest, TopicRequest};
use protocol::messages::describe_transactions::{DescribeTransactionsRequest, TransactionState};
use protocol::messages::end_txn::EndTxnRequest;
use protocol::messages::fetch::FetchRequest;
use protocol::messages::find_coordinator::FindCoordinatorRequest;
use protocol::messages::init_producer_id::InitProducerIdRequest;
use protocol::messages::list_offsets::ListOffsetsRequest;
use protocol::messages::list_transactions::ListTransactionsRequest;
use protocol::messages::produce::ProduceRequest;
use protocol::{ErrorCode as E, PartitionIndex, ProducerEpoch, ProducerId, Request, Str};

use crate::batches::{edited, idempotent};
use crate::normal::Normal;
use crate::requests::{LATEST, Topic};
use crate::side::Side;

pub const COMMIT: bool = true;
pub const ABORT: bool = false;

/// A transaction protocol, as the newest versions of requests that speak it.
#[derive(Clone, Copy, PartialEq)]
pub struct Protocol {
    pub name: &'static str,
    pub produce: i16,
    pub end: i16,
}

pub const V1: Protocol = Protocol { name: "v1", produce: 11, end: 4 };
pub const V2: Protocol = Protocol { name: "v2", produce: 13, end: 5 };

#[derive(Clone)]
pub struct Transactor {
    pub name: Str,
    pub id: ProducerId,
    pub epoch: ProducerEpoch,
}

impl Transactor {
    /// One that has no producer id yet.
    pub fn unborn(name: &str) -> Self {
        Self { name: name.into(), id: ProducerId::NONE, epoch: ProducerEpoch::NONE }
    }

    /// Takes over the transactional id.
    pub fn start(side: &mut Side, name: &str) -> Self {
        Self::start_with(side, Self::unborn(name).init())
    }

    pub fn start_with(side: &mut Side, request: InitProducerIdRequest) -> Self {
        await_coordinators(side);
        let response = eventually_some("a producer id", || {
            let response = side.call(&request);
            let may_pass = [E::CONCURRENT_TRANSACTIONS, E::COORDINATOR_LOAD_IN_PROGRESS];
            (!may_pass.contains(&response.error_code)).then_some(response)
        });
        assert_eq!(response.error_code, E::NONE);
        side.alias_producer(response.producer_id);
        let name = request.transactional_id.unwrap();
        Self { name, id: response.producer_id, epoch: response.producer_epoch }
    }

    /// The same, but for its epoch.
    pub fn shifted(&self, epochs: i16) -> Self {
        Self { epoch: ProducerEpoch(self.epoch.0 + epochs), ..self.clone() }
    }

    /// Those who are mistaken about this one's transactional id.
    pub fn impostors(&self) -> [(&'static str, Self); 5] {
        [
            ("an older epoch", self.shifted(-2)),
            ("a newer epoch", self.shifted(1)),
            ("another producer id", Self { id: ProducerId(987_654), ..self.clone() }),
            ("an unknown transactional id", Self { name: "unknown".into(), ..self.clone() }),
            ("an empty transactional id", Self { name: "".into(), ..self.clone() }),
        ]
    }

    pub fn init(&self) -> InitProducerIdRequest {
        InitProducerIdRequest {
            transactional_id: Some(self.name.clone()),
            transaction_timeout_ms: 900_000,
            producer_id: self.id,
            producer_epoch: self.epoch,
        }
    }

    /// Fit for a client's versions and for a broker's.
    pub fn add(&self, topic: &str, indexes: &[i32]) -> AddPartitionsToTxnRequest {
        let partitions = indexes.iter().copied().map(PartitionIndex).collect();
        let topics = vec![AddPartitionsToTxnTopic { name: topic.into(), partitions }];
        AddPartitionsToTxnRequest {
            v3_and_below_transactional_id: self.name.clone(),
            v3_and_below_producer_id: self.id,
            v3_and_below_producer_epoch: self.epoch,
            v3_and_below_topics: topics.clone(),
            transactions: vec![AddPartitionsToTxnTransaction {
                transactional_id: self.name.clone(),
                producer_id: self.id,
                producer_epoch: self.epoch,
                topics,
                ..Default::default()
            }],
        }
    }

    pub fn verify(&self, topic: &str, indexes: &[i32]) -> AddPartitionsToTxnRequest {
        let mut request = self.add(topic, indexes);
        request.transactions[0].verify_only = true;
        request
    }

    pub fn add_offsets(&self, group: &str) -> AddOffsetsToTxnRequest {
        let Self { name: transactional_id, id: producer_id, epoch: producer_epoch } = self.clone();
        AddOffsetsToTxnRequest {
            transactional_id,
            producer_id,
            producer_epoch,
            group_id: group.into(),
        }
    }

    /// One record.
    pub fn produce(&self, topic: &Topic, index: i32, sequence: i32) -> ProduceRequest {
        let batch = idempotent(self.id.0, self.epoch.0, sequence, 1);
        let batch = edited(batch, |batch| batch.header.attributes |= 1 << 4);
        ProduceRequest { transactional_id: Some(self.name.clone()), ..topic.produce(index, &batch) }
    }

    pub fn end(&self, committed: bool) -> EndTxnRequest {
        let Self { name: transactional_id, id: producer_id, epoch: producer_epoch } = self.clone();
        EndTxnRequest { transactional_id, producer_id, producer_epoch, committed }
    }

    pub fn describe(&self) -> DescribeTransactionsRequest {
        DescribeTransactionsRequest { transactional_ids: vec![self.name.clone()] }
    }

    /// Writes one record to partition 0, as a client of the protocol would.
    #[track_caller]
    pub fn write(&self, side: &mut Side, protocol: Protocol, topic: &Topic, sequence: i32) {
        if protocol == V1 {
            side.client.call(3, &self.add(&topic.name, &[0]));
        }
        let response = side.client.call(protocol.produce, &self.produce(topic, 0, sequence));
        assert_eq!(response.responses[0].partition_responses[0].error_code, E::NONE);
    }

    /// Ends the transaction, and waits for its markers.
    #[track_caller]
    pub fn finish(&mut self, side: &mut Side, protocol: Protocol, committed: bool) {
        assert_eq!(side.client.call(protocol.end, &self.end(committed)).error_code, E::NONE);
        self.epoch = self.await_markers(side).producer_epoch;
    }

    pub fn await_markers(&self, side: &mut Side) -> TransactionState {
        eventually_some("a transaction to complete", || {
            let state = side.call(&self.describe()).transaction_states.remove(0);
            state.transaction_state.starts_with("Complete").then_some(state)
        })
    }

    /// Records the answer, and what has become of the transaction once any markers are written.
    #[track_caller]
    pub fn step<R>(&self, side: &mut Side, label: &str, version: i16, request: &R)
    where
        R: Request<Response: Normal>,
    {
        let label = format!("{}: {label}", self.name);
        side.ask(&label, version, request);
        eventually("any markers", || {
            let state = side.call(&self.describe()).transaction_states.remove(0);
            !state.transaction_state.starts_with("Prepare")
        });
        side.ask_latest(&format!("{label}, after version {version}"), &self.describe());
    }
}

pub fn find_coordinator(key_type: i8, keys: &[&str]) -> FindCoordinatorRequest {
    let coordinator_keys: Vec<Str> = keys.iter().map(|&key| key.into()).collect();
    let key = coordinator_keys.first().cloned().unwrap_or_default();
    FindCoordinatorRequest { key, key_type, coordinator_keys }
}

/// Has `__transaction_state` created, and waits until all of it is loaded.
pub fn await_coordinators(side: &mut Side) {
    // One for each partition.
    let probes = ["probe-0", "probe-1"];
    let describe = DescribeTransactionsRequest { transactional_ids: probes.map(Str::from).into() };
    eventually("the transaction coordinators", || {
        side.call(&find_coordinator(1, &probes));
        let states = side.call(&describe).transaction_states;
        states.iter().all(|state| state.error_code == E::TRANSACTIONAL_ID_NOT_FOUND)
            && side.call(&ListTransactionsRequest::default()).error_code == E::NONE
    });
}

impl Topic {
    pub fn fetch_committed(&self, offset: i64) -> FetchRequest {
        FetchRequest { isolation_level: 1, ..self.fetch(&[(0, offset)]) }
    }

    pub fn list_committed(&self, timestamp: i64) -> ListOffsetsRequest {
        ListOffsetsRequest { isolation_level: 1, ..self.list_offsets(&[(0, timestamp)]) }
    }

    pub fn describe_producers(&self, indexes: &[i32]) -> DescribeProducersRequest {
        let partition_indexes = indexes.iter().copied().map(PartitionIndex).collect();
        let topics = vec![TopicRequest { name: self.name.clone(), partition_indexes }];
        DescribeProducersRequest { topics }
    }

    /// Records all that partition 0 tells of transactions.
    #[track_caller]
    pub fn inspect(&self, side: &mut Side, label: &str) {
        let label = format!("{}: {label}", self.name);
        side.ask_latest(&format!("{label}, committed"), &self.fetch_committed(0));
        side.ask_latest(&format!("{label}, uncommitted"), &self.fetch(&[(0, 0)]));
        side.ask_latest(&format!("{label}, stable offset"), &self.list_committed(LATEST));
        side.ask_latest(&format!("{label}, producers"), &self.describe_producers(&[0]));
    }
}
