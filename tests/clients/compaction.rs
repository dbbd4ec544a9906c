//! Stock clients and tools on compacted logs.

use std::collections::BTreeMap;
use std::ops::Range;

use harness::{Broker, Run, eventually};
use protocol::records::Compression;

use crate::driver::{Driver, assert_all_consume};
use crate::record::{Record, now_ms};
use crate::tools::{assert_contains, tool};
use crate::{PARTITIONS, create_topic, start_broker, stored};

const TOPIC: &str = "table";
const EAGER_CLEANER: [(&str, &str); 2] =
    [("log.cleaner.backoff.ms", "100"), ("log.cleaner.min.cleanable.ratio", "0")];

#[test]
fn every_client_reads_sparse_and_empty_batches_to_the_end() {
    let mut broker = start_broker(&EAGER_CLEANER);
    create_topic(&broker, TOPIC, &[("cleanup.policy", "compact"), ("segment.ms", "1")]);
    let mut log = Log { broker: &broker, records: Vec::new() };

    // Each of these is a producer of its own, whose last batch stays even if it is emptied.
    log.write(Compression::None, keys(0..10), Some("replaced"));
    log.write(Compression::Gzip, keys(0..30), Some("some stay"));
    log.write(Compression::Gzip, keys(40..50), Some("replaced"));
    log.write(Compression::None, keys(25..60), Some("some stay"));
    log.write(Compression::Gzip, keys(0..50).step_by(3), None);
    // The segment that is being written is never compacted.
    log.write(Compression::None, keys(99..100), Some("last"));
    let expected = log.compacted();

    eventually("compaction", || Driver::FranzGo.consume(&broker, &[TOPIC]).len() == expected.len());
    broker.stop();
    let batches = stored::batches(&broker, TOPIC);
    let counts = || batches.iter().map(|batch| (batch.record_count, batch.last_offset_delta + 1));
    assert!(counts().any(|(left, _)| left == 0), "no batch is empty: {batches:?}");
    assert!(counts().any(|(left, span)| 0 < left && left < span), "none is sparse: {batches:?}");
    broker.restart();

    assert_all_consume(&broker, &expected);
}

#[test]
fn log_compaction_tester_finds_the_last_value_of_every_key() {
    let broker = start_broker(&[&EAGER_CLEANER[..], &[("log.roll.ms", "20")]].concat());
    // The tool waits for no condition, so the broker may have compacted any part of the log.
    let line = "log-compaction-tester --messages 40000 --duplicates 20 --percent-deletes 10
        --compression-type lz4 --sleep 2";
    let temporary = format!("-Djava.io.tmpdir={}", broker.home().display());

    let output = tool(&broker, line).env("KAFKA_OPTS", temporary).run();

    assert_contains(&output, " 0 mismatches");
    assert_contains(&output, "Data verification is completed");
    let topic = output.split_whitespace().find(|it| it.starts_with("log-cleaner-test-")).unwrap();
    eventually("compaction", || Driver::FranzGo.consume(&broker, &[topic]).len() < 40_000);
}

fn keys(numbers: Range<u32>) -> impl Iterator<Item = String> {
    numbers.map(|number| format!("key {number}"))
}

/// All that has been written, which is alike in every partition.
struct Log<'a> {
    broker: &'a Broker,
    records: Vec<Record>,
}

impl Log<'_> {
    /// Writes in a new segment, since these records are younger than `segment.ms` allows.
    fn write(
        &mut self,
        codec: Compression,
        keys: impl Iterator<Item = String>,
        value: Option<&str>,
    ) {
        let start = self.records.len();
        let (first_offset, start_ms) = match self.records.last() {
            Some(last) => (last.offset + 1, last.timestamp_ms + 100),
            None => (0, now_ms() - 60_000),
        };
        for (index, key) in (0..).zip(keys) {
            self.records.extend((0..PARTITIONS).map(|partition| Record {
                timestamp_ms: start_ms + index,
                value: value.map(|text| text.repeat(10).into()),
                ..Record::text(TOPIC, partition, first_offset + index, &key, "")
            }));
        }
        Driver::FranzGo.produce(self.broker, codec, &self.records[start..]);
    }

    fn compacted(self) -> Vec<Record> {
        let by_key = self.records.into_iter().map(|it| ((it.partition, it.key.clone()), it));
        let mut last: Vec<_> = by_key.collect::<BTreeMap<_, _>>().into_values().collect();
        last.sort_by_key(|record| record.offset);
        last
    }
}
