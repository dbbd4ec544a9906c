//! One reader connection, which tails its broker's partitions and checks what comes back.

use std::collections::BTreeMap;
use std::time::Instant;

use bytes::{Buf, Bytes};
use mio::event::Event;
use protocol::messages::fetch::{FetchPartition, FetchRequest, FetchResponse, FetchTopic};
use protocol::records::Batch;
use protocol::{ApiKey, Offset, Records};

use super::link::Link;
use crate::connection::{decode, encode};
use crate::error::{Failure, check, check_partition};
use crate::topic::{Leader, Topic, index_of};
use crate::workload::Workload;

const API: ApiKey = ApiKey::FETCH;
/// The default of Kafka's consumer.
const FETCH_MAX_BYTES: i32 = 50 << 20;

pub(super) struct Reader<'a> {
    /// When records last arrived.
    pub(super) last_read: Instant,
    link: Link,
    version: i16,
    workload: &'a Workload,
    topic: &'a Topic,
    /// The next offset of each partition.
    positions: BTreeMap<usize, Offset>,
}

impl<'a> Reader<'a> {
    pub(super) fn new(
        link: Link,
        workload: &'a Workload,
        topic: &'a Topic,
        leader: &Leader,
    ) -> Result<Self, Failure> {
        Ok(Self {
            last_read: Instant::now(),
            version: link.versions.newest::<FetchRequest>()?,
            link,
            workload,
            topic,
            positions: leader.partitions.iter().map(|&p| (p, Offset::ZERO)).collect(),
        })
    }

    pub(super) fn positions(&self) -> impl Iterator<Item = (usize, Offset)> {
        self.positions.iter().map(|(&partition, &offset)| (partition, offset))
    }

    /// Sends a full fetch, outside any session.
    pub(super) fn fetch(&mut self) -> Result<(), Failure> {
        let partitions = self.positions().map(|(partition, fetch_offset)| FetchPartition {
            partition: index_of(partition),
            fetch_offset,
            partition_max_bytes: self.workload.fetch_partition_max_bytes as i32,
            ..Default::default()
        });
        let topic = FetchTopic {
            topic: self.topic.name.clone(),
            topic_id: self.topic.id,
            partitions: partitions.collect(),
        };
        let request = FetchRequest {
            max_wait_ms: self.workload.fetch_max_wait_ms,
            min_bytes: self.workload.fetch_min_bytes as i32,
            max_bytes: FETCH_MAX_BYTES,
            topics: vec![topic],
            ..Default::default()
        };
        self.link.queue(encode(self.version, 0, &request));
        self.link.flush()
    }

    /// Takes in the answer, if it has arrived, and fetches again.
    pub(super) fn on_ready(&mut self, event: &Event) -> Result<(), Failure> {
        let mut answer = None;
        self.link.on_ready(event, |frame| match answer.replace(frame) {
            None => Ok(()),
            Some(_) => Err(Failure::Mismatched(API)),
        })?;
        let Some(frame) = answer else { return Ok(()) };
        self.take_in(decode::<FetchRequest>(self.version, 0, &frame)?)?;
        self.fetch()
    }

    fn take_in(&mut self, response: FetchResponse) -> Result<(), Failure> {
        check(API, response.error_code, None)?;
        for entry in response.responses.into_iter().flat_map(|topic| topic.partitions) {
            let partition = entry.partition_index.0 as usize;
            let position = self.positions.get_mut(&partition).ok_or(Failure::Mismatched(API))?;
            check_partition(API, partition, entry.error_code)?;
            let Some(Records::Bytes(batches)) = entry.records else { continue };
            let next = read_batches(batches, partition, *position)?;
            if std::mem::replace(position, next) != next {
                self.last_read = Instant::now();
            }
        }
        Ok(())
    }
}

/// Checks that the batches are intact and follow on from `expected`, and returns the next offset.
/// A batch that is cut short may come last.
fn read_batches(
    mut bytes: Bytes,
    partition: usize,
    mut expected: Offset,
) -> Result<Offset, Failure> {
    while let Some(batch) = Batch::parse(bytes.clone()) {
        let header = batch.header;
        if header.base_offset != expected {
            return Err(Failure::WrongOffset { partition, expected, found: header.base_offset });
        }
        if !batch.crc_is_valid() || header.next_offset() != expected + header.record_count.into() {
            return Err(Failure::DamagedBatch { partition, offset: expected });
        }
        expected = header.next_offset();
        bytes.advance(header.size_bytes());
    }
    Ok(expected)
}

#[cfg(test)]
mod tests {
    use protocol::records::BatchBuilder;

    use super::*;

    /// Batches of two records each.
    fn batches(base_offsets: &[i64]) -> Vec<u8> {
        let encode = |&base_offset| {
            let mut builder = BatchBuilder::default();
            (0..2).for_each(|_| builder.push(0, None, Some(b"value")));
            let mut batch = builder.finish();
            batch.header.base_offset = Offset(base_offset);
            batch.to_bytes()
        };
        base_offsets.iter().flat_map(encode).collect()
    }

    fn read(bytes: Vec<u8>) -> Result<Offset, Failure> {
        read_batches(bytes.into(), 0, Offset(10))
    }

    #[test]
    fn the_position_moves_past_whole_batches_only() {
        let mut bytes = batches(&[10, 12, 14]);
        bytes.pop();
        assert_eq!(read(bytes).unwrap(), Offset(14));
    }

    #[test]
    fn a_gap_a_repeat_or_damage_fails_the_run() {
        for base_offsets in [[10, 13], [10, 10], [8, 10]] {
            assert!(matches!(read(batches(&base_offsets)), Err(Failure::WrongOffset { .. })));
        }
        let mut bytes = batches(&[10]);
        *bytes.last_mut().unwrap() ^= 1;
        assert!(matches!(read(bytes), Err(Failure::DamagedBatch { .. })));
    }
}
