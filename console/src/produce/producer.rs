//! An idempotent producer, with at most one batch under way for each partition.

use std::collections::{BTreeMap, VecDeque};

use bytes::Bytes;
use client::{Cluster, Partition, Retries, check, wall_clock_ms};
use protocol::messages::init_producer_id::InitProducerIdRequest;
use protocol::messages::produce::{
    PartitionProduceData, PartitionProduceResponse, ProduceRequest, TopicProduceData,
};
use protocol::records::BatchBuilder;
use protocol::{ApiKey, ErrorCode, PartitionIndex, ProducerEpoch, ProducerId, Records, Str};

use super::Options;
use super::input::Line;
use crate::Error;

const API: ApiKey = ApiKey::PRODUCE;
/// The last that names topics.
const VERSION_MAX: i16 = 12;
const ALL_REPLICAS: i16 = -1;
/// Half of what a topic takes by default.
const BATCH_BYTES_MAX: usize = 512 * 1024;

pub(super) struct Producer {
    cluster: Cluster,
    topic: Str,
    options: Options,
    id: ProducerId,
    epoch: ProducerEpoch,
    lanes: BTreeMap<PartitionIndex, Lane>,
    /// It shrinks when the topic refuses a batch for its size.
    batch_bytes_max: usize,
    has_unsent: bool,
}

/// What one partition has yet to acknowledge.
#[derive(Default)]
struct Lane {
    lines: VecDeque<Line>,
    /// That of the first line.
    sequence: i32,
    /// Of so many of the first lines. A retry must be the same batch, for the broker to know it.
    batch: Option<(usize, Bytes)>,
}

impl Producer {
    /// The cluster must follow the topic.
    pub(super) fn start(mut cluster: Cluster, topic: Str, options: Options) -> Result<Self, Error> {
        let request = InitProducerIdRequest { transactional_id: None, ..Default::default() };
        let (id, epoch) = cluster.retry(|cluster| {
            let granted = cluster.call_any(i16::MAX, &request)?;
            check(ApiKey::INIT_PRODUCER_ID, granted.error_code, None)?;
            Ok((granted.producer_id, granted.producer_epoch))
        })?;
        let (lanes, batch_bytes_max) = (BTreeMap::new(), BATCH_BYTES_MAX);
        Ok(Self { cluster, topic, options, id, epoch, lanes, batch_bytes_max, has_unsent: false })
    }

    pub(super) fn count_partitions(&mut self) -> usize {
        if !self.has_unsent {
            self.cluster.refresh_if_old();
        }
        self.cluster.count_partitions(&self.topic).max(1)
    }

    pub(super) fn push(&mut self, partition: usize, line: Line) {
        self.lanes.entry(PartitionIndex(partition as i32)).or_default().lines.push_back(line);
        self.has_unsent = true;
    }

    /// Returns once all lines are acknowledged.
    pub(super) fn flush(&mut self) -> Result<(), Error> {
        let mut retries = Retries::new(self.options.delivery_timeout);
        while self.first_unacknowledged().is_some() {
            if let Err(error) =
                self.send().or_else(|error| self.cluster.recover(&mut retries, error))
            {
                let number = self.first_unacknowledged().unwrap_or_default();
                Err(format!("{error}; line {number} is the first that was not acknowledged"))?;
            }
        }
        self.has_unsent = false;
        Ok(())
    }

    fn first_unacknowledged(&self) -> Option<usize> {
        self.lanes.values().filter_map(|lane| Some(lane.lines.front()?.number)).min()
    }

    /// Sends a batch to each partition that has lines. Of several errors, a lasting one is returned.
    fn send(&mut self) -> Result<(), client::Error> {
        let mut partitions = Vec::new();
        for (&index, lane) in self.lanes.iter_mut().filter(|(_, lane)| !lane.lines.is_empty()) {
            let builder = BatchBuilder::new(self.options.compression);
            lane.seal(builder.producer(self.id, self.epoch, lane.sequence), self.batch_bytes_max);
            partitions.push(Partition::new(&self.topic, index));
        }
        let timeout_ms = self.cluster.settings().broker_timeout_ms();
        let answers = self.cluster.ask_leaders(
            VERSION_MAX,
            &partitions,
            |&Partition { index, .. }, _| PartitionProduceData {
                index,
                records: self.lanes[&index].batch.clone().map(|(_, bytes)| Records::Bytes(bytes)),
            },
            |topics| ProduceRequest {
                transactional_id: None,
                acks: ALL_REPLICAS,
                timeout_ms,
                topic_data: Vec::from_iter(topics.into_iter().map(|(name, partition_data)| {
                    TopicProduceData { name, partition_data, ..Default::default() }
                })),
            },
        );

        let mut errors = Vec::new();
        for answer in answers {
            let Ok(response) = answer.map_err(|error| errors.push(error)) else { continue };
            let entries = response.responses.iter().flat_map(|topic| &topic.partition_responses);
            errors.extend(entries.filter_map(|entry| self.take_answer(entry).err()));
        }
        match errors.into_iter().min_by_key(client::Error::is_passing) {
            Some(error) => Err(error),
            None if self.lanes.values().any(|lane| lane.batch.is_some()) => {
                Err(client::Error::Mismatched(API))
            }
            None => Ok(()),
        }
    }

    fn take_answer(&mut self, entry: &PartitionProduceResponse) -> Result<(), client::Error> {
        let Some(lane @ &mut Lane { batch: Some((count, _)), .. }) =
            self.lanes.get_mut(&entry.index)
        else {
            return Err(client::Error::Mismatched(API));
        };
        match entry.error_code {
            ErrorCode::NONE | ErrorCode::DUPLICATE_SEQUENCE_NUMBER => {
                lane.lines.drain(..count);
                lane.sequence = lane.sequence.wrapping_add(count as i32) & i32::MAX;
            }
            ErrorCode::MESSAGE_TOO_LARGE | ErrorCode::RECORD_LIST_TOO_LARGE if count > 1 => {
                let refused_bytes: usize = lane.lines.range(..count).map(Line::size_bytes).sum();
                self.batch_bytes_max = self.batch_bytes_max.min(refused_bytes / 2);
            }
            code => return check(API, code, entry.error_message.as_deref()),
        }
        lane.batch = None;
        Ok(())
    }
}

impl Lane {
    /// Makes a batch of the first lines, and of at least one, unless it has a batch.
    fn seal(&mut self, mut builder: BatchBuilder, bytes_max: usize) {
        if self.batch.is_some() {
            return;
        }
        let (now_ms, mut count, mut bytes) = (wall_clock_ms(), 0, 0);
        for line in &self.lines {
            bytes += line.size_bytes();
            if count > 0 && bytes > bytes_max {
                break;
            }
            builder.push(now_ms, line.key.as_deref(), line.value.as_deref());
            count += 1;
        }
        self.batch = Some((count, builder.finish().to_bytes()));
    }
}
