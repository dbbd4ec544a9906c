//! What one client produces, every client consumes.

use protocol::records::Compression;

use crate::driver::{Driver, assert_all_consume, codec_name};
use crate::record::{Record, assert_same, now_ms, sample};
use crate::{create_topic, start_broker, stored};

/// Fills a topic for each of the producer's codecs, and has every consumer read them all.
fn check(producer: Driver) {
    let broker = start_broker(&[]);
    let mut expected = Vec::new();
    for &codec in producer.codecs() {
        let topic = codec_name(codec);
        let mut records = sample(topic, 0..100);
        // These two refuse to send a null header.
        if !matches!(producer, Driver::KafkaPython | Driver::KafkaJs) {
            let all_null = &mut records[50];
            (all_null.key, all_null.value) = (None, None);
            all_null.headers.push(("null".into(), None));
        }
        create_topic(&broker, topic, &[]);

        producer.produce(&broker, codec, &records);
        expected.extend(records);
    }

    for &codec in producer.codecs() {
        let topic = codec_name(codec);
        stored::assert_produced_with(&broker, topic, codec);
        for batch in stored::batches(&broker, topic) {
            assert!(batch.producer_id.0 >= 0, "{producer:?} was not idempotent: {batch:?}");
        }
    }
    assert_all_consume(&broker, &expected);
}

#[test]
fn from_java() {
    check(Driver::Java);
}

#[test]
fn from_confluent_kafka() {
    check(Driver::ConfluentKafka);
}

#[test]
fn from_franz_go() {
    check(Driver::FranzGo);
}

#[test]
fn from_sarama() {
    check(Driver::Sarama);
}

#[test]
fn from_kafka_python() {
    check(Driver::KafkaPython);
}

#[test]
fn from_kafkajs() {
    check(Driver::KafkaJs);
}

#[test]
fn a_topic_converts_every_codec_to_its_own() {
    let broker = start_broker(&[]);
    let topics = ["uncompressed", "gzip", "snappy", "lz4", "zstd"];
    for topic in topics {
        create_topic(&broker, topic, &[("compression.type", topic)]);
    }

    let mut expected = Vec::new();
    for (start, codec) in (0..).step_by(25).zip(Compression::ALL) {
        let records = topics.map(|topic| sample(topic, start..start + 25)).concat();
        Driver::FranzGo.produce(&broker, codec, &records);
        expected.extend(records);
    }

    for (topic, codec) in topics.into_iter().zip(Compression::ALL) {
        for batch in stored::batches(&broker, topic) {
            assert_eq!(batch.compression(), Some(codec), "in {topic}");
        }
    }
    assert_all_consume(&broker, &expected);
}

#[test]
fn log_append_time_replaces_the_producers_timestamps() {
    let broker = start_broker(&[]);
    create_topic(&broker, "stamped", &[("message.timestamp.type", "LogAppendTime")]);
    let (plain, compressed) = (sample("stamped", 0..30), sample("stamped", 30..60));

    let start_ms = now_ms();
    Driver::ConfluentKafka.produce(&broker, Compression::None, &plain);
    Driver::Sarama.produce(&broker, Compression::Zstd, &compressed);
    let appending_ms = start_ms..=now_ms();

    let found = Driver::FranzGo.consume(&broker, &["stamped"]);
    for record in &found {
        assert!(
            appending_ms.contains(&record.timestamp_ms),
            "{record:?} is outside {appending_ms:?}"
        );
    }
    let untimed = |records: Vec<Record>| -> Vec<_> {
        records.into_iter().map(|record| Record { timestamp_ms: 0, ..record }).collect()
    };
    assert_same("FranzGo", &untimed(found.clone()), &untimed([plain, compressed].concat()));
    assert_all_consume(&broker, &found);
}

#[test]
fn records_from_before_and_after_a_kill_read_as_one_log() {
    let mut broker = start_broker(&[]);
    create_topic(&broker, "events", &[("segment.bytes", "1048576")]);
    let (before, after) = (sample("events", 0..2_500), sample("events", 2_500..2_600));

    Driver::Sarama.produce(&broker, Compression::None, &before);
    assert!(broker.segment_files("events", 0, "log").len() > 1, "the log has not rolled");
    broker.kill();
    broker.restart();
    Driver::KafkaPython.produce(&broker, Compression::Snappy, &after);

    assert_all_consume(&broker, &[before, after].concat());
}
