//! A pipelined idempotent producer and a consumer for each partition, which check all that they see.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicI64};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use harness::{Client, Cluster, eventually, eventually_some};
use protocol::messages::init_producer_id::InitProducerIdRequest;
use protocol::messages::metadata::MetadataRequest;
use protocol::messages::produce::ProduceRequest;
use protocol::records::{Batch, BatchBuilder};
use protocol::{ErrorCode, LeaderEpoch, Offset, ProducerEpoch, ProducerId};

use crate::records::{self, ACKS_ALL, VERSION};
use crate::topics::{self, TOPIC};

/// Each of three brokers leads one partition, and follows the others.
const REPLICAS: &[&[i32]] = &[&[1, 2, 3], &[2, 3, 1], &[3, 1, 2]];
const BATCH_RECORDS: i64 = 4;
/// The most that idempotence allows in flight.
const WINDOW_RECORDS: i64 = 5 * BATCH_RECORDS;
/// Leaves the cores to the brokers.
const PAUSE: Duration = Duration::from_millis(5);
/// After this much silence a client tries again, which must be safe at any time.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(1);

const RETRIABLE: [ErrorCode; 6] = [
    ErrorCode::NOT_LEADER_OR_FOLLOWER,
    ErrorCode::FENCED_LEADER_EPOCH,
    ErrorCode::UNKNOWN_LEADER_EPOCH,
    ErrorCode::NOT_ENOUGH_REPLICAS,
    ErrorCode::NOT_ENOUGH_REPLICAS_AFTER_APPEND,
    ErrorCode::REQUEST_TIMED_OUT,
];

pub struct Load(Vec<Lane>);

/// The clients of one partition.
struct Lane {
    progress: Arc<Progress>,
    producer: JoinHandle<()>,
    consumer: JoinHandle<Vec<Batch>>,
}

#[derive(Default)]
struct Progress {
    acknowledged: AtomicI64,
    consumed: AtomicI64,
    /// The producer ends once all that it has sent is acknowledged.
    is_finishing: AtomicBool,
    is_over: AtomicBool,
}

impl Load {
    /// Creates [`TOPIC`] on brokers 1 to 3, with two replicas to acknowledge, and starts on it.
    pub fn start(cluster: &Cluster) -> Self {
        Self::start_with_acks(cluster, ACKS_ALL)
    }

    pub fn start_with_acks(cluster: &Cluster, acks: i16) -> Self {
        topics::create(cluster, REPLICAS, &[("min.insync.replicas", "2")]);
        let request = InitProducerIdRequest { transactional_id: None, ..Default::default() };
        let id = eventually_some("a producer id", || {
            let response = cluster.connect().call_latest(&request);
            (!response.error_code.is_error()).then_some(response.producer_id)
        });
        let lane = |partition| {
            let progress = Arc::<Progress>::default();
            let route = || Route {
                brokers: cluster.addresses().clone(),
                partition,
                epoch: LeaderEpoch(0),
                progress: Arc::clone(&progress),
            };
            let (writing, reading) = (route(), route());
            let producer = thread::spawn(move || produce(writing, id, acks));
            Lane { producer, consumer: thread::spawn(move || consume(reading)), progress }
        };
        let load = Self((0..REPLICAS.len() as i32).map(lane).collect());
        load.advance();
        load
    }

    /// Waits until every partition has taken and served records that are yet to be sent.
    #[track_caller]
    pub fn advance(&self) {
        let goal = |lane: &Lane| lane.progress.acknowledged.load(SeqCst) + 3 * WINDOW_RECORDS;
        let goals: Vec<_> = self.0.iter().map(goal).collect();
        for (partition, (lane, goal)) in self.0.iter().zip(goals).enumerate() {
            eventually(&format!("progress in partition {partition}"), || {
                let has_failed = self.0.iter().any(Lane::has_failed);
                assert!(!has_failed, "a client has failed");
                lane.progress.consumed.load(SeqCst) >= goal
            });
        }
    }

    /// Requires that the consumers have seen, and every replica holds, just what was acknowledged.
    #[track_caller]
    pub fn verify(mut self, cluster: &Cluster) {
        cluster.wait_until_in_sync(TOPIC);
        self.advance();
        self.0.iter().for_each(|lane| lane.progress.is_finishing.store(true, SeqCst));
        while let Some(Lane { progress, producer, consumer }) = self.0.pop() {
            let partition = self.0.len() as i32;
            eventually("the last acknowledgement", || producer.is_finished());
            producer.join().expect("the producer has failed");
            let end = progress.acknowledged.load(SeqCst);
            eventually("the last record", || {
                consumer.is_finished() || progress.consumed.load(SeqCst) >= end
            });
            progress.is_over.store(true, SeqCst);
            let seen = consumer.join().expect("the consumer has failed");

            let stored = records::identical_replicas(cluster, partition);
            assert!(records::numbers(&stored).into_iter().eq(0..end), "{partition} is not whole");
            assert!(seen == stored, "the consumer of {partition} saw batches that did not last");
        }
    }
}

impl Drop for Load {
    fn drop(&mut self) {
        self.0.iter().for_each(|lane| lane.progress.is_over.store(true, SeqCst));
    }
}

impl Lane {
    fn has_failed(&self) -> bool {
        self.producer.is_finished() || self.consumer.is_finished()
    }
}

/// As the partition's only writer, it knows the offset that each record must get.
fn produce(mut route: Route, id: ProducerId, acks: i16) {
    let (partition, progress) = (route.partition, Arc::clone(&route.progress));
    let mut end = 0;
    while let Some(mut leader) = route.connect() {
        'connected: while !progress.is_over.load(SeqCst) {
            let start = progress.acknowledged.load(SeqCst);
            if !progress.is_finishing.load(SeqCst) {
                end = start + WINDOW_RECORDS;
            } else if start == end {
                return;
            }
            let window = (start..end).step_by(BATCH_RECORDS as usize);
            for first in window.clone() {
                let batch = BatchBuilder::default().producer(id, ProducerEpoch(0), first as i32);
                let numbers = first..first + BATCH_RECORDS;
                let request = records::produce_request(partition, acks, batch, numbers);
                let Ok(()) = leader.try_send(VERSION, &request) else { break 'connected };
            }
            for first in window {
                let Ok(response) = leader.try_receive::<ProduceRequest>() else { break 'connected };
                let answer = &response.responses[0].partition_responses[0];
                if RETRIABLE.contains(&answer.error_code) {
                    break 'connected;
                }
                let outcome = (answer.error_code, answer.base_offset);
                assert_eq!(outcome, (ErrorCode::NONE, Offset(first)), "in partition {partition}");
                progress.acknowledged.store(first + BATCH_RECORDS, SeqCst);
            }
            thread::sleep(PAUSE);
        }
    }
}

fn consume(mut route: Route) -> Vec<Batch> {
    let (partition, progress) = (route.partition, Arc::clone(&route.progress));
    let mut seen = Vec::new();
    while let Some(mut leader) = route.connect() {
        while !progress.is_over.load(SeqCst) {
            let offset = progress.consumed.load(SeqCst);
            let mut request = records::fetch_request(partition, offset);
            (request.min_bytes, request.max_wait_ms) = (1, 50);
            request.topics[0].partitions[0].current_leader_epoch = route.epoch;
            let Ok(response) = leader.try_call(VERSION, &request) else { break };
            let data = &response.responses[0].partitions[0];
            if RETRIABLE.contains(&data.error_code) {
                break;
            }
            assert_eq!(data.error_code, ErrorCode::NONE, "at {offset} in partition {partition}");
            let batches = records::fetched(data);
            let numbers = records::numbers(&batches);
            let end = offset + numbers.len() as i64;
            assert_eq!(numbers, Vec::from_iter(offset..end), "in partition {partition}");
            seen.extend(batches);
            progress.consumed.store(end, SeqCst);
        }
    }
    seen
}

/// A client's way to a partition's leader.
struct Route {
    brokers: BTreeMap<i32, SocketAddr>,
    partition: i32,
    /// The latest heard of. Older metadata is passed over, as stock clients do.
    epoch: LeaderEpoch,
    progress: Arc<Progress>,
}

impl Route {
    /// Tries until the load is over.
    fn connect(&mut self) -> Option<Client> {
        while !self.progress.is_over.load(SeqCst) {
            thread::sleep(PAUSE);
            if let Some(client) = self.find_leader().and_then(connect) {
                return Some(client);
            }
        }
        None
    }

    fn find_leader(&mut self) -> Option<SocketAddr> {
        let request = MetadataRequest { topics: None, ..Default::default() };
        let mut any = connect(*fastrand::choice(self.brokers.values())?)?;
        let response = any.try_call(VERSION, &request).ok()?;
        let topic = response.topics.iter().find(|topic| topic.name.as_deref() == Some(TOPIC))?;
        let state = &topic.partitions[self.partition as usize];
        self.epoch = self.epoch.max(state.leader_epoch);
        self.brokers.get(&state.leader_id.0).copied().filter(|_| state.leader_epoch == self.epoch)
    }
}

fn connect(address: SocketAddr) -> Option<Client> {
    let client = Client::try_connect(address).ok()?;
    client.stream().set_read_timeout(Some(REQUEST_TIMEOUT)).ok()?;
    Some(client)
}
