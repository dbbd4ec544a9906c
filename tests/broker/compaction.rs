//! Compacted topics on a lone broker: each codec, kills, damage, deletion and the settings.

use std::collections::BTreeMap;
use std::fs;

use bytes::{Buf, Bytes};
use harness::{Broker, Client, Settings, eventually};
use protocol::records::{Batch, BatchBuilder, Compression, Record};

use crate::launch::start;
use crate::requests::{Partition, Requests, TOPIC, noise, now_ms};

const EAGER: (&str, &str) = ("log.cleaner.backoff.ms", "10");
const COMPACT: (&str, &str) = ("cleanup.policy", "compact");
const ANY_DIRT: (&str, &str) = ("min.cleanable.dirty.ratio", "0");
/// Has every record cleaned soon, even the last.
const NO_LAG: (&str, &str) = ("max.compaction.lag.ms", "1");

/// Each key's value, as a reader of everything ends up with it.
type Table = BTreeMap<Bytes, Bytes>;

/// Writes random keys and tombstones, and knows what they come to.
struct Writer {
    random: fastrand::Rng,
    keys: u32,
    table: Table,
}

impl Writer {
    fn new(keys: u32) -> Self {
        Self { random: fastrand::Rng::with_seed(keys.into()), keys, table: Table::new() }
    }

    fn write(
        &mut self,
        client: &mut Client,
        partition: Partition,
        codec: Compression,
        count: usize,
    ) {
        let mut builder = BatchBuilder::new(codec);
        for _ in 0..count {
            let key = Bytes::from(format!("key-{}", self.random.u32(..self.keys)));
            let value = (self.random.u8(..5) > 0).then(|| noise(self.random.u64(..), 20));
            builder.push(now_ms(), Some(&key), value.as_deref());
            match value {
                Some(value) => self.table.insert(key, value.into()),
                None => self.table.remove(&key),
            };
        }
        client.try_append(partition, builder.finish().to_bytes()).unwrap();
    }
}

fn read(client: &mut Client, partition: Partition) -> Vec<Batch> {
    let ((mut next, end), mut batches) = (client.offsets(partition), Vec::new());
    while next < end {
        let mut bytes = client.try_fetch(partition, next).unwrap();
        while let Some(batch) = Batch::parse(bytes.clone()) {
            assert!(batch.crc_is_valid() && batch.header.base_offset.0 >= next);
            next = batch.header.next_offset().0;
            bytes.advance(batch.header.size_bytes());
            batches.push(batch);
        }
    }
    batches
}

fn records(batches: &[Batch]) -> impl Iterator<Item = Record> {
    batches.iter().flat_map(|batch| batch.to_records().unwrap())
}

fn fold(batches: &[Batch]) -> Table {
    let latest: BTreeMap<_, _> = records(batches).map(|it| (it.key.unwrap(), it.value)).collect();
    latest.into_iter().filter_map(|(key, value)| Some((key, value?))).collect()
}

/// Waits until no key has two records, and returns what is left.
#[track_caller]
fn cleaned(client: &mut Client, partition: Partition) -> Vec<Batch> {
    harness::eventually_some("one record of each key", || {
        let batches = read(client, partition);
        let mut keys: Vec<_> = records(&batches).map(|record| record.key).collect();
        keys.sort();
        keys.is_sorted_by(|a, b| a < b).then_some(batches)
    })
}

fn with_topic(broker_settings: Settings<'_>, topic_settings: Settings<'_>) -> Broker {
    let broker = start(&[&[EAGER], broker_settings].concat());
    broker.connect().create_topic("t", 5, topic_settings);
    broker
}

fn is_cleaning(broker: &Broker) -> bool {
    !broker.segment_files("t", 0, "cleaned").is_empty()
}

#[test]
fn each_codec_is_cleaned_to_the_latest_values_and_tombstones_go_in_time() {
    let broker = with_topic(&[], &[COMPACT, NO_LAG, ("delete.retention.ms", "0")]);
    let mut client = broker.connect();
    for (index, codec) in (0..).zip(Compression::ALL) {
        let (partition, mut writer) = (("t", index), Writer::new(100));
        (0..10).for_each(|_| writer.write(&mut client, partition, codec, 50));
        let batches = cleaned(&mut client, partition);
        assert_eq!((fold(&batches), client.offsets(partition)), (writer.table.clone(), (0, 500)));
        let has_codec = |it: &Batch| it.header.compression() == Some(codec);
        assert!(batches.iter().all(|it| has_codec(it) || it.header.record_count == 0));

        eventually("the tombstones to go", || {
            writer.write(&mut client, partition, codec, 1);
            let batches = cleaned(&mut client, partition);
            assert_eq!(fold(&batches), writer.table);
            records(&batches).all(|record| record.value.is_some())
        });
    }
}

#[test]
fn kills_during_cleaning_lose_nothing_even_with_more_keys_than_fit() {
    let mut broker = with_topic(
        &[("log.cleaner.dedupe.buffer.size", "0"), ("log.cleaner.io.max.bytes.per.second", "2e6")],
        &[COMPACT, ANY_DIRT, ("internal.segment.bytes", "50000"), ("delete.retention.ms", "0")],
    );
    let mut writer = Writer::new(2000);
    for _ in 0..6 {
        let mut client = broker.connect();
        eventually("a clean to begin", || {
            writer.write(&mut client, ("t", 0), Compression::None, 500);
            is_cleaning(&broker)
        });
        (0..writer.random.u8(..4))
            .for_each(|_| writer.write(&mut client, ("t", 0), Compression::Lz4, 500));
        broker.kill();
        broker.restart();
        assert!(fold(&read(&mut broker.connect(), ("t", 0))) == writer.table);
    }
    broker.connect().set_setting((TOPIC, "t"), NO_LAG.0, NO_LAG.1);
    assert!(fold(&cleaned(&mut broker.connect(), ("t", 0))) == writer.table);
}

#[test]
fn a_slow_clean_holds_up_neither_a_stop_nor_a_deletion() {
    let mut broker = with_topic(&[], &[COMPACT, NO_LAG]);
    let mut writer = Writer::new(1_000_000);
    writer.write(&mut broker.connect(), ("t", 0), Compression::None, 5000);
    broker.wait_for_line("up to offset 5000");
    broker.stop();
    // At this rate a new record is mapped in a second, and the rewrite takes an hour.
    broker.set("log.cleaner.io.max.bytes.per.second", "200").restart();
    writer.write(&mut broker.connect(), ("t", 0), Compression::None, 1);
    eventually("a clean to begin", || is_cleaning(&broker));
    broker.stop();
    assert!(!is_cleaning(&broker));

    broker.restart();
    eventually("the clean to begin again", || is_cleaning(&broker));
    assert!(fold(&read(&mut broker.connect(), ("t", 0))) == writer.table);
    broker.connect().delete_topic("t");
    broker.connect().create_topic("t", 1, &[COMPACT]);
    writer.write(&mut broker.connect(), ("t", 0), Compression::None, 1);
    assert!(!is_cleaning(&broker) && broker.connect().offsets(("t", 0)) == (0, 1));
}

#[test]
fn a_disabled_cleaner_leaves_logs_alone_and_damage_stops_only_its_own_partition() {
    let mut broker = with_topic(&[("log.cleaner.enable", "false")], &[COMPACT, NO_LAG]);
    let mut writers = [Writer::new(5), Writer::new(5), Writer::new(5)];
    for (index, writer) in (0..).zip(&mut writers) {
        writer.write(&mut broker.connect(), ("t", index), Compression::None, 50);
    }
    broker.stop();
    assert!(!broker.log().contains("cleaned "));
    let segment = broker.segment_files("t", 0, "log").remove(0);
    let mut bytes = fs::read(&segment).unwrap();
    bytes[100] ^= 1;
    fs::write(&segment, &bytes).unwrap();

    broker.unset("log.cleaner.enable").restart();
    assert!(broker.wait_for_line("is not cleaned again").contains("t-0"));
    for index in [1, 2] {
        assert_eq!(
            fold(&cleaned(&mut broker.connect(), ("t", index))),
            writers[index as usize].table
        );
    }
    assert_eq!(fs::read(&segment).unwrap(), bytes);
    writers[0].write(&mut broker.connect(), ("t", 0), Compression::None, 1);
}

#[test]
fn with_both_policies_old_keys_go_too() {
    let broker = with_topic(
        &[("log.retention.check.interval.ms", "10")],
        &[("cleanup.policy", "compact,delete"), NO_LAG],
    );
    let (mut client, mut writer) = (broker.connect(), Writer::new(5));
    writer.write(&mut client, ("t", 0), Compression::None, 50);
    assert_eq!(fold(&cleaned(&mut client, ("t", 0))), writer.table);
    client.set_setting((TOPIC, "t"), "retention.ms", "1");
    eventually("retention to take the rest", || client.offsets(("t", 0)) == (50, 50));
}
