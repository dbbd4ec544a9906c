//! One producer connection, whose requests go round its broker's partitions.

use std::collections::VecDeque;
use std::time::Instant;

use client::{Connection, only};
use mio::event::Event;
use protocol::messages::init_producer_id::InitProducerIdRequest;
use protocol::messages::produce::{PartitionProduceData, ProduceRequest, ProduceResponse};
use protocol::{ApiKey, Offset, ProducerEpoch, ProducerId, Records};

use super::batches::Fingerprint;
use super::load::Books;
use super::schedule::Schedule;
use crate::error::{Failure, check, check_partition};
use crate::wire::{Leader, Link, Poller, Topic, index_of, once_ready};
use crate::workload::{Acks, Parameters};

const API: ApiKey = ApiKey::PRODUCE;

pub(super) struct Producer<'a> {
    pub(super) schedule: Schedule,
    pub(super) link: Link<ProduceRequest>,
    parameters: &'a Parameters,
    identity: Option<(ProducerId, ProducerEpoch)>,
    /// Kept for its allocations.
    request: ProduceRequest,
    next_lane: usize,
    outstanding: Outstanding,
}

/// The batches in flight, and what earlier ones have left behind.
struct Outstanding {
    lanes: Vec<Lane>,
    batches: VecDeque<Sent>,
    /// How many batches each request has.
    requests: VecDeque<usize>,
}

/// The producer's dealings with one partition.
struct Lane {
    partition: usize,
    next_sequence: i32,
    last_offset: Offset,
}

struct Sent {
    lane: usize,
    due: Instant,
    fingerprint: Fingerprint,
    bytes: usize,
}

impl<'a> Producer<'a> {
    /// `turn`, from 0 to 1, says how far round the partitions it starts.
    pub(super) fn connect(
        poller: &mut Poller,
        parameters: &'a Parameters,
        topic: &Topic,
        leader: &Leader,
        turn: f64,
    ) -> Result<Self, Failure> {
        let mut connection = Connection::open(&leader.endpoint)?;
        let identify = || once_ready(|| obtain_identity(&mut connection));
        let identity = parameters.idempotent.then(identify).transpose()?;
        Ok(Self {
            schedule: Schedule::NOTHING,
            link: poller.link(connection)?,
            parameters,
            identity,
            request: topic.produce_request(parameters.acks, Vec::new()),
            next_lane: (leader.partitions.len() as f64 * turn) as usize,
            outstanding: Outstanding::new(&leader.partitions),
        })
    }

    pub(super) fn partitions(&self) -> usize {
        self.outstanding.lanes.len()
    }

    pub(super) fn batches_per_request(&self) -> usize {
        self.parameters.partitions_per_request.min(self.partitions())
    }

    /// When there is next something to send; `None` while there is no room for it.
    pub(super) fn next_send(&self, now: Instant) -> Option<Instant> {
        self.schedule.next_due(now).filter(|_| self.room() > 0)
    }

    pub(super) fn is_done(&self, now: Instant) -> bool {
        self.schedule.next_due(now).is_none() && self.link.is_idle()
    }

    /// Sends, in one write, the requests that are due and have room in flight.
    pub(super) fn send_due(&mut self, books: &mut Books, now: Instant) -> Result<(), Failure> {
        let coalesces = self.parameters.coalesce && matches!(self.schedule, Schedule::Paced { .. });
        let each = self.batches_per_request();
        let batches_max = if coalesces { self.partitions() } else { each };
        let mut has_queued = false;
        for _ in 0..self.room() {
            let mut batches = 0;
            while batches + each <= batches_max
                && let Some(due) = self.schedule.take_due(now)
            {
                (0..each).for_each(|_| self.add_batch(books, due, now));
                batches += each;
            }
            if batches == 0 {
                break;
            }
            self.link.queue(&self.request)?;
            self.request.topic_data[0].partition_data.clear();
            match self.parameters.acks {
                Acks::None => self.link.expect_no_answer(),
                Acks::Leader | Acks::All => self.outstanding.requests.push_back(batches),
            }
            has_queued = true;
        }
        if has_queued { self.link.flush() } else { Ok(()) }
    }

    /// Enters the acknowledgements that have arrived.
    pub(super) fn on_ready(&mut self, event: &Event, books: &mut Books) -> Result<(), Failure> {
        let records = self.parameters.batch_records;
        self.link.on_ready(event, |response, now| {
            self.outstanding.acknowledge(response, |partition, offset, sent| {
                books.written[partition].add(Some(offset), sent.fingerprint, records);
                books.tally.count(sent.bytes, now);
                books.tally.time_acknowledgement((partition, offset), (sent.due, now))
            })
        })
    }

    /// In requests. Without acknowledgements, only the socket holds a producer back.
    fn room(&self) -> usize {
        let is_blocked = self.parameters.acks == Acks::None && !self.link.is_flushed();
        if is_blocked { 0 } else { self.parameters.in_flight - self.link.in_flight() }
    }

    fn add_batch(&mut self, books: &mut Books, due: Instant, now: Instant) {
        let lane = self.next_lane;
        self.next_lane = (lane + 1) % self.partitions();
        let Lane { partition, next_sequence, .. } = &mut self.outstanding.lanes[lane];
        let records = self.parameters.batch_records;
        let numbering = self.identity.map(|(id, epoch)| (id, epoch, *next_sequence));
        *next_sequence = next_sequence.wrapping_add(records as i32) & i32::MAX;

        let (batch, fingerprint) = books.batches.take(numbering, now);
        let (index, bytes) = (index_of(*partition), batch.len());
        if self.parameters.acks == Acks::None {
            books.written[*partition].add(None, fingerprint, records);
            books.tally.count(bytes, now);
        } else {
            self.outstanding.batches.push_back(Sent { lane, due, fingerprint, bytes });
        }
        let data = PartitionProduceData { index, records: Some(Records::Bytes(batch)) };
        self.request.topic_data[0].partition_data.push(data);
    }
}

impl Outstanding {
    fn new(partitions: &[usize]) -> Self {
        let lane = |&partition| Lane { partition, next_sequence: 0, last_offset: Offset::NONE };
        let lanes = partitions.iter().map(lane).collect();
        Self { lanes, batches: VecDeque::new(), requests: VecDeque::new() }
    }

    /// Checks the answer to the oldest request, and hands over each batch's partition and offset.
    fn acknowledge(
        &mut self,
        response: ProduceResponse,
        mut on_batch: impl FnMut(usize, Offset, Sent) -> Result<(), Failure>,
    ) -> Result<(), Failure> {
        let mut entries = only(API, response.responses)?.partition_responses;
        if self.requests.pop_front() != Some(entries.len()) {
            return Err(Failure::mismatched(API));
        }
        // Kafka answers for the partitions in no particular order.
        entries.sort_unstable_by_key(|entry| entry.index);
        self.batches.drain(..entries.len()).try_for_each(|sent| {
            let Lane { partition, last_offset, .. } = &mut self.lanes[sent.lane];
            let found = entries.binary_search_by_key(&index_of(*partition), |entry| entry.index);
            let entry = &entries[found.map_err(|_| Failure::mismatched(API))?];
            check_partition(API, *partition, entry.error_code)?;
            if std::mem::replace(last_offset, entry.base_offset) >= entry.base_offset {
                return Err(Failure::Wrong(format!(
                    "partition {partition} put a batch at offset {last_offset}, which is not after \
                     its producer's last"
                )));
            }
            on_batch(*partition, entry.base_offset, sent)
        })
    }
}

fn obtain_identity(connection: &mut Connection) -> Result<(ProducerId, ProducerEpoch), Failure> {
    let request = InitProducerIdRequest { transactional_id: None, ..Default::default() };
    let response = connection.call(&request)?;
    check(ApiKey::INIT_PRODUCER_ID, response.error_code, None)?;
    Ok((response.producer_id, response.producer_epoch))
}

#[cfg(test)]
mod tests {
    use protocol::ErrorCode;
    use protocol::messages::produce::{PartitionProduceResponse, TopicProduceResponse};

    use super::*;

    const OK: ErrorCode = ErrorCode::NONE;

    /// Takes an answer to a request for partitions 3 and 5, whose last batches went to offset 10.
    fn acknowledge(entries: &[(usize, i64, ErrorCode)]) -> Result<(), String> {
        let mut outstanding = Outstanding::new(&[3, 5]);
        outstanding.requests.push_back(2);
        for lane in 0..2 {
            outstanding.lanes[lane].last_offset = Offset(10);
            let sent = Sent { lane, due: Instant::now(), fingerprint: 0, bytes: 0 };
            outstanding.batches.push_back(sent);
        }
        let entry = |&(partition, offset, error_code)| PartitionProduceResponse {
            index: index_of(partition),
            base_offset: Offset(offset),
            error_code,
            ..Default::default()
        };
        let partition_responses = entries.iter().map(entry).collect();
        let responses = vec![TopicProduceResponse { partition_responses, ..Default::default() }];
        let response = ProduceResponse { responses, ..Default::default() };
        outstanding.acknowledge(response, |_, _, _| Ok(())).map_err(|failure| failure.to_string())
    }

    #[test]
    fn every_partition_must_be_acknowledged_after_its_last_batch() {
        assert_eq!(acknowledge(&[(5, 11, OK), (3, 20, OK)]), Ok(()));
        for (entries, words) in [
            (&[(3, 11, OK)][..], "does not match"),
            (&[(3, 11, OK), (3, 12, OK)], "does not match"),
            (&[(3, 11, OK), (5, 10, OK)], "partition 5 put a batch at offset 10"),
            (&[(3, 11, OK), (5, -1, ErrorCode::NOT_ENOUGH_REPLICAS)], "NOT_ENOUGH_REPLICAS"),
        ] {
            assert!(acknowledge(entries).unwrap_err().contains(words), "{entries:?}");
        }
    }
}
