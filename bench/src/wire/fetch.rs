//! Fetching: the request, the batches of an answer, and a read of a whole topic.

use std::collections::BTreeMap;
use std::time::Instant;

use bytes::Buf;
use client::{Connection, Isolation, Visibility};
use protocol::messages::fetch::{
    FetchPartition, FetchRequest, FetchResponse, FetchTopic, PartitionData,
};
use protocol::records::Batch;
use protocol::{ApiKey, ErrorCode, Offset, Records};

use super::{Topic, index_of};
use crate::error::{Failure, check, check_partition};
use crate::{PATIENCE, interrupt};

const API: ApiKey = ApiKey::FETCH;
/// These three are the defaults of Kafka's consumer.
const RESPONSE_BYTES_MAX: i32 = 50 << 20;
const PARTITION_BYTES_MAX: usize = 1 << 20;
const WAIT_MS: i32 = 500;

/// A full fetch, outside any session, that waits for one byte.
pub(crate) fn request(
    topic: &Topic,
    positions: impl Iterator<Item = (usize, Offset)>,
    partition_bytes_max: usize,
) -> FetchRequest {
    let partitions = positions.map(|(partition, fetch_offset)| FetchPartition {
        partition: index_of(partition),
        fetch_offset,
        partition_max_bytes: partition_bytes_max as i32,
        ..Default::default()
    });
    let topic = FetchTopic {
        topic: topic.name.clone(),
        topic_id: topic.id,
        partitions: partitions.collect(),
    };
    FetchRequest {
        max_wait_ms: WAIT_MS,
        min_bytes: 1,
        max_bytes: RESPONSE_BYTES_MAX,
        topics: vec![topic],
        ..Default::default()
    }
}

pub(crate) fn partitions(
    response: FetchResponse,
) -> Result<impl Iterator<Item = (usize, PartitionData)>, Failure> {
    check(API, response.error_code, None)?;
    let entries = response.responses.into_iter().flat_map(|topic| topic.partitions);
    Ok(entries.map(|entry| (entry.partition_index.0 as usize, entry)))
}

/// Hands over the whole batches, once their checksums are checked. The last may be cut short.
pub(crate) fn for_each_batch(
    partition: usize,
    entry: PartitionData,
    mut on_batch: impl FnMut(&Batch) -> Result<(), Failure>,
) -> Result<(), Failure> {
    check_partition(API, partition, entry.error_code)?;
    let Some(Records::Bytes(mut bytes)) = entry.records else { return Ok(()) };
    while let Some(batch) = Batch::parse(bytes.clone()) {
        if !batch.crc_is_valid() {
            return Err(Failure::DamagedBatch { partition, offset: batch.header.base_offset });
        }
        on_batch(&batch)?;
        bytes.advance(batch.header.size_bytes());
    }
    Ok(())
}

/// Hands over the batches that a consumer would see, up to where the topic ends now.
pub(crate) fn read_all(
    topic: &Topic,
    isolation: Isolation,
    mut on_batch: impl FnMut(usize, &Batch) -> Result<(), Failure>,
) -> Result<(), Failure> {
    let ends = topic.end_offsets()?;
    for leader in &topic.leaders {
        let mut connection = Connection::open(&leader.endpoint)?;
        let mut positions =
            BTreeMap::from_iter(leader.partitions.iter().map(|&p| (p, Offset::ZERO)));
        let mut last_moved = Instant::now();
        loop {
            positions.retain(|partition, position| *position < ends[partition]);
            if positions.is_empty() {
                break;
            }
            interrupt::check()?;
            if last_moved.elapsed() > PATIENCE {
                return Err(Failure::Stalled("the rest of the topic's records"));
            }
            let asked = positions.clone();
            let mut request = request(topic, asked.clone().into_iter(), PARTITION_BYTES_MAX);
            request.isolation_level = isolation as i8;
            let mut starts = BTreeMap::new();
            for (partition, entry) in partitions(connection.call(&request)?)? {
                let position = positions.get_mut(&partition).ok_or(Failure::mismatched(API))?;
                // Retention may be ahead of the read.
                if entry.error_code == ErrorCode::OFFSET_OUT_OF_RANGE {
                    if starts.is_empty() {
                        starts = topic.start_offsets()?;
                    }
                    if starts[&partition] > *position {
                        *position = starts[&partition];
                        continue;
                    }
                }
                take_in(partition, entry, position, |batch| on_batch(partition, batch))?;
            }
            if positions != asked {
                last_moved = Instant::now();
            }
        }
    }
    Ok(())
}

/// Moves past an answer's batches, and hands over all but markers and what was aborted.
fn take_in(
    partition: usize,
    mut entry: PartitionData,
    position: &mut Offset,
    mut on_batch: impl FnMut(&Batch) -> Result<(), Failure>,
) -> Result<(), Failure> {
    let mut visibility = Visibility::new(entry.aborted_transactions.take());
    for_each_batch(partition, entry, |batch| {
        let header = &batch.header;
        if header.last_offset() < *position {
            let (expected, found) = (*position, header.base_offset);
            return Err(Failure::WrongOffset { partition, expected, found });
        }
        *position = header.next_offset();
        if visibility.shows(batch) { on_batch(batch) } else { Ok(()) }
    })
}

#[cfg(test)]
mod tests {
    use protocol::messages::fetch::AbortedTransaction;
    use protocol::records::{BatchBuilder, Marker, Outcome};
    use protocol::{ProducerEpoch, ProducerId};

    use super::*;

    fn data(producer: i64) -> Batch {
        let builder = BatchBuilder::default().producer(ProducerId(producer), ProducerEpoch(0), 0);
        let mut builder = builder.transactional();
        builder.push(0, None, Some(b"value"));
        builder.finish()
    }

    fn encode(batches: Vec<Batch>) -> Vec<u8> {
        let at = |(offset, mut batch): (i64, Batch)| {
            batch.header.base_offset = Offset(offset);
            batch.to_bytes()
        };
        (0..).zip(batches).flat_map(at).collect()
    }

    /// The offsets handed over, where producer 7 aborted what it began at 1.
    fn read(bytes: Vec<u8>, position: &mut Offset) -> Result<Vec<i64>, Failure> {
        let aborted = AbortedTransaction { producer_id: ProducerId(7), first_offset: Offset(1) };
        let entry = PartitionData {
            records: Some(Records::Bytes(bytes.into())),
            aborted_transactions: Some(vec![aborted]),
            ..Default::default()
        };
        let mut seen = Vec::new();
        take_in(0, entry, position, |batch| {
            seen.push(batch.header.base_offset.0);
            Ok(())
        })?;
        Ok(seen)
    }

    #[test]
    fn markers_aborted_batches_and_a_cut_one_are_left_out() {
        let abort = Marker { outcome: Outcome::Abort, coordinator_epoch: 0 };
        let abort = abort.to_batch(ProducerId(7), ProducerEpoch(0), 0);
        let mut bytes = encode(vec![data(7), data(7), data(8), abort, data(7), data(7)]);
        bytes.pop();
        let mut position = Offset(0);
        assert_eq!(read(bytes, &mut position).unwrap(), [0, 2, 4]);
        assert_eq!(position, Offset(5));
    }

    #[test]
    fn a_repeat_or_damage_fails_the_run() {
        let mut bytes = encode(vec![data(8)]);
        assert!(matches!(read(bytes.clone(), &mut Offset(1)), Err(Failure::WrongOffset { .. })));
        *bytes.last_mut().unwrap() ^= 1;
        assert!(matches!(read(bytes, &mut Offset(0)), Err(Failure::DamagedBatch { .. })));
    }
}
