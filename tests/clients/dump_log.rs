//! Kafka's `dump-log` reads and verifies shardlog's segments and indexes.

use std::path::PathBuf;

use harness::{Kafka, Run};
use protocol::records::Compression;
use serde_json::Value;

use crate::driver::Driver;
use crate::record::sample;
use crate::{create_topic, start_broker};

#[test]
fn reads_rolled_segments_and_their_indexes_after_a_clean_stop() {
    let mut broker = start_broker(&[]);
    create_topic(&broker, "events", &[("segment.bytes", "1048576")]);
    let mut records = sample("events", 0..6_000);
    records.retain(|record| record.partition == 1);
    // kafkajs sends what it is given at once, which makes many batches and so many index entries.
    let (plain, compressed) = records.split_at(5_000);
    Driver::KafkaJs.produce(&broker, Compression::None, plain);
    for (part, codec) in compressed.chunks(200).zip(Compression::ALL) {
        Driver::FranzGo.produce(&broker, codec, part);
    }
    broker.stop();
    let [logs, indexes, time_indexes] =
        ["log", "index", "timeindex"].map(|extension| broker.segment_files("events", 1, extension));
    assert!(logs.len() >= 3, "the log has rolled too little: {logs:?}");
    assert_eq!([indexes.len(), time_indexes.len()], [logs.len(); 2]);

    let dump = dump_log(&logs, "--deep-iteration");
    let batches: Vec<_> = dump.lines().filter(|line| line.starts_with("baseOffset: ")).collect();
    assert!(batches.iter().all(|batch| batch.ends_with("isvalid: true")), "{batches:#?}");
    let found: Vec<_> = dump.lines().filter(|line| line.starts_with("| offset: ")).collect();
    assert_eq!(found.len(), records.len());
    for (line, record) in found.into_iter().zip(&records) {
        let [key_size, value_size] = [&record.key, &record.value]
            .map(|bytes| bytes.as_ref().map_or(-1, |bytes| bytes.len().cast_signed()));
        let expected = format!(
            "| offset: {} CreateTime: {} keySize: {key_size} valueSize: {value_size} ",
            record.offset, record.timestamp_ms
        );
        assert!(line.starts_with(&expected), "{line:?} should start with {expected:?}");
    }

    // This also checks each entry against the batch that it points to.
    let all_indexes = [indexes, time_indexes].concat();
    let dump = dump_log(&all_indexes, "--max-message-size=1048576");
    for entry in ["offset: ", "timestamp: "] {
        let count = dump.lines().filter(|line| line.starts_with(entry)).count();
        assert!(count >= 40, "there are only {count} entries with {entry:?} in:\n{dump}");
    }

    let dump = dump_log(&all_indexes, "--index-sanity-check");
    assert_eq!(dump.matches("passed sanity check").count(), all_indexes.len(), "{dump}");
    dump_log(&all_indexes, "--verify-index-only");
}

/// The tool exits with success whatever it finds, and complains on standard error.
pub fn dump_log(files: &[PathBuf], option: &str) -> String {
    let files: Vec<_> = files.iter().map(|file| file.to_str().unwrap()).collect();
    let dump = Kafka::tool("dump-log").args([option, "--files", &files.join(",")]).finish("");
    // It also says of every segment but the first, Kafka's own too, that it does not follow -1.
    let is_spurious =
        |line: &str| line.starts_with("Non-consecutive") || line.starts_with("  -1 is followed");
    assert!(
        dump.status.success() && dump.stderr.lines().all(is_spurious),
        "{option}: {}",
        dump.stderr
    );
    assert!(!dump.stdout.contains("invalid bytes"), "a segment ends in part of a batch");
    dump.stdout
}

/// The key and the value of each record that a decoder has shown. A tombstone's value is null.
pub fn decoded(dump: &str) -> Vec<(Value, Value)> {
    let data = |text: &str| match text {
        "<DELETE>" => Value::Null,
        _ => match serde_json::from_str::<Value>(text) {
            Ok(mut decoded) if decoded["data"].is_object() => decoded["data"].take(),
            _ => panic!("the decoder could not read {text}"),
        },
    };
    let records = dump.lines().filter(|it| it.starts_with("| ") && !it.contains("endTxnMarker"));
    let records = records.map(|line| {
        let parts = line.split_once(" key: ").and_then(|(_, rest)| rest.split_once(" payload: "));
        let Some((key, value)) = parts else { panic!("the decoder could not read {line}") };
        (data(key), data(value))
    });
    records.collect()
}
