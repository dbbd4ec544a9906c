//! What a log looks like to a fetch after each of several cleans.

use std::time::SystemTime;

use bytes::Buf;
use harness::eventually_some;
use protocol::messages::produce::ProduceRequest;
use protocol::records::{Batch, BatchBuilder, BatchHeader, Compression, Record};
use protocol::{ErrorCode, Offset, ProducerEpoch, ProducerId, Records, Str};

use crate::requests::{self, EARLIEST, LATEST, SET, TOPIC, Topic};
use crate::side::Side;
use crate::transactor::{ABORT, COMMIT, Transactor, V1, V2};

const SEGMENT_MS: i64 = 300_000;

pub fn records(side: &mut Side) {
    let mut log = Log::new(side, "cleaned");
    log.write(side, BatchBuilder::default(), "=no-key gone=1");
    for (number, codec) in Compression::ALL.into_iter().enumerate() {
        let records = format!("a=1 kept{number}=1 gone=1 deleted{number}= a=2");
        log.write(side, BatchBuilder::new(codec), &records);
        log.write(side, BatchBuilder::new(codec), &format!("a=3 other{number}=1 a=4"));
    }
    // Only the last is emptied: shardlog would keep an earlier one's header too, and Kafka not.
    for (sequence, record) in (0..).zip(["own=5", "a=5"]) {
        let builder = BatchBuilder::new(Compression::Lz4);
        log.write(side, builder.producer(ProducerId(4242), ProducerEpoch(0), sequence), record);
    }
    log.write(side, BatchBuilder::default(), "gone=");
    log.write(side, BatchBuilder::default(), "a=6");
    (0..2).for_each(|_| log.clean(side));
    for timestamp in [EARLIEST, LATEST, 0, log.then_ms + 3] {
        let answer = side.call(&log.topic.list_offsets(&[(0, timestamp)]));
        let label = format!("the offset at {}", timestamp.min(1));
        side.note(&label, answer.topics[0].partitions[0].offset);
    }
}

pub fn transactions(side: &mut Side) {
    for protocol in [V1, V2] {
        let mut log = Log::new(side, &format!("cleaned-{}", protocol.name));
        let mut producer = Transactor::start(side, &log.topic.name.clone());
        log.write(side, BatchBuilder::default(), "a=0");
        let steps = [("b=1", COMMIT), ("a=2", ABORT), ("b=3", COMMIT), ("c=4", ABORT)];
        for (sequence, (records, is_committed)) in (0..).zip(steps) {
            if protocol == V1 {
                side.client.call(3, &producer.add(&log.topic.name, &[0]));
            }
            let sequence = if protocol == V1 { sequence } else { 0 };
            let builder = BatchBuilder::default().producer(producer.id, producer.epoch, sequence);
            let request = log.produce(builder.transactional(), records, Some(&producer.name));
            let response = side.client.call(protocol.produce, &request);
            assert_eq!(response.responses[0].partition_responses[0].error_code, ErrorCode::NONE);
            producer.finish(side, protocol, is_committed);
        }
        (0..3).for_each(|_| log.clean(side));
    }
}

/// A partition that is cleaned only when a scenario says so.
struct Log {
    topic: Topic,
    /// The timestamps that are compared count from here.
    then_ms: i64,
    cleans: i64,
}

impl Log {
    fn new(side: &mut Side, name: &str) -> Self {
        let segment_ms = SEGMENT_MS.to_string();
        let settings = [
            ("segment.ms", segment_ms.as_str()),
            ("delete.retention.ms", "0"),
            ("min.cleanable.dirty.ratio", "0"),
        ];
        let then_ms = SystemTime::UNIX_EPOCH.elapsed().unwrap().as_millis() as i64;
        Self { topic: side.create(name, 1, &settings), then_ms, cleans: 0 }
    }

    /// `records` are `key=value`, a millisecond apart. What is empty is null.
    fn produce(
        &self,
        mut builder: BatchBuilder,
        records: &str,
        id: Option<&Str>,
    ) -> ProduceRequest {
        let first_ms = self.then_ms + self.cleans * (SEGMENT_MS + 1000);
        for (timestamp_ms, record) in (first_ms..).zip(records.split(' ')) {
            let (key, value) = record.split_once('=').unwrap();
            let [key, value] = [key, value].map(|it| (!it.is_empty()).then_some(it.as_bytes()));
            builder.push(timestamp_ms, key, value);
        }
        ProduceRequest { transactional_id: id.cloned(), ..self.topic.produce(0, &builder.finish()) }
    }

    fn write(&self, side: &mut Side, builder: BatchBuilder, records: &str) -> Offset {
        let response = side.call(&self.produce(builder, records, None));
        let answer = &response.responses[0].partition_responses[0];
        assert_eq!(answer.error_code, ErrorCode::NONE);
        answer.base_offset
    }

    /// Ends the segment with a record that the clean must remove, and one that it must keep.
    fn clean(&mut self, side: &mut Side) {
        let doomed = self.write(side, BatchBuilder::default(), "tick=1");
        self.write(side, BatchBuilder::default(), "tick=2");
        self.cleans += 1;
        let end = self.write(side, BatchBuilder::default(), "roll=1") + 1;
        let compact = ("cleanup.policy", SET, Some("compact"));
        side.call(&requests::edit(TOPIC, &self.topic.name, &[compact]));
        let label = format!("{} after clean {}", self.topic.name, self.cleans);
        let is_clean = |(batches, _): &(Vec<Batch>, _)| {
            batches.iter().all(|batch| batch.header.base_offset != doomed)
        };
        eventually_some("a clean", || self.read(side, end).filter(is_clean));
        // That read may have begun before the clean.
        let (batches, aborted) = eventually_some("a whole read", || self.read(side, end));
        side.note(&label, Vec::from_iter(batches.iter().map(|batch| self.show(batch))));
        side.note(&format!("{label}, aborted"), aborted);
    }

    /// All the batches, and where aborted transactions begin. None if a fetch has failed.
    fn read(&self, side: &mut Side, end: Offset) -> Option<(Vec<Batch>, Vec<Offset>)> {
        let (mut batches, mut aborted, mut next) = (Vec::new(), Vec::new(), Offset::ZERO);
        while next < end {
            let mut response = side.call(&self.topic.fetch_committed(next.0));
            let data = response.responses.remove(0).partitions.remove(0);
            aborted.extend(data.aborted_transactions.iter().flatten().map(|it| it.first_offset));
            let (ErrorCode::NONE, Some(Records::Bytes(mut bytes))) =
                (data.error_code, data.records)
            else {
                return None;
            };
            while let Some(batch) = Batch::parse(bytes.clone()) {
                assert!(batch.crc_is_valid());
                next = batch.header.next_offset();
                bytes.advance(batch.header.size_bytes());
                batches.push(batch);
            }
        }
        Some((batches, aborted))
    }

    /// All but what comes of the broker's clock, its choice of ids, and its codecs.
    fn show(&self, batch: &Batch) -> String {
        let mut header = BatchHeader { length: 0, crc: 0, ..batch.header };
        let relative = |ms: i64| {
            if ms < 0 || batch.header.is_control() { ms.min(0) } else { ms - self.then_ms }
        };
        header.producer_id = header.producer_id.min(ProducerId(0));
        header.max_timestamp_ms = relative(header.max_timestamp_ms);
        header.base_timestamp_ms =
            header.delete_horizon_ms().map_or(relative(header.base_timestamp_ms), |_| 0);
        let show = |it: Record| (it.offset, relative(it.timestamp_ms), it.key, it.value);
        format!(
            "{header:?} {:?}",
            Vec::from_iter(batch.to_records().unwrap().into_iter().map(show))
        )
    }
}
