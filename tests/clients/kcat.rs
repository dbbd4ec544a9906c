//! kcat's producer and queries, which cannot take the drivers' lines: it sets no timestamps.

use std::process::Command;

use harness::{Broker, Run};
use protocol::records::Compression;
use serde_json::{Value, json};

use crate::driver::{Driver, assert_all_consume, codec_name};
use crate::record::{Record, now_ms, sample};
use crate::{PARTITIONS, create_topic, start_broker, stored};

fn kcat(broker: &Broker, arguments: &str) -> Command {
    let mut command = Command::new("kcat");
    command.args(["-b", &broker.address().to_string()]).args(arguments.split(' '));
    command
}

#[test]
fn every_client_consumes_what_it_produces() {
    let broker = start_broker(&[]);
    let mut all = Vec::new();
    for &codec in Driver::Kcat.codecs() {
        let topic = codec_name(codec);
        create_topic(&broker, topic, &[]);
        let value = |index: usize| (index % 10 != 3).then(|| format!("value {index} ").repeat(20));
        let lines: Vec<_> =
            (0..200).map(|i| format!("{i}:{}\n", value(i).unwrap_or_default())).collect();

        let start_ms = now_ms();
        kcat(
            &broker,
            &format!("-P -t {topic} -z {topic} -K: -Z -H from=kcat -X enable.idempotence=true"),
        )
        .run_with_input(&lines.concat());
        let producing_ms = start_ms..=now_ms();

        let found = Driver::FranzGo.consume(&broker, &[topic]);
        let index_of = |record: &Record| -> usize {
            str::from_utf8(record.key.as_ref().unwrap()).unwrap().parse().unwrap()
        };
        let mut indexes = Vec::new();
        for partition in 0..PARTITIONS {
            let own: Vec<_> =
                found.iter().filter(|r| r.partition == partition).map(index_of).collect();
            assert!(!own.is_empty() && own.is_sorted(), "partition {partition} holds {own:?}");
            indexes.extend(own);
        }
        indexes.sort();
        assert_eq!(indexes, Vec::from_iter(0..lines.len()));
        for record in &found {
            assert_eq!(record.value, value(index_of(record)).map(Vec::from));
            assert_eq!(record.headers, [("from".into(), Some("kcat".into()))]);
            assert!(producing_ms.contains(&record.timestamp_ms), "{record:?}");
        }
        all.extend(found);
    }
    for &codec in Driver::Kcat.codecs() {
        stored::assert_produced_with(&broker, codec_name(codec), codec);
    }
    assert_all_consume(&broker, &all);
}

#[test]
fn produces_without_acknowledgement_to_a_new_topic() {
    let broker = start_broker(&[]);
    kcat(&broker, "-P -t new -X acks=0").run_with_input("one\ntwo\nthree\n");
    assert_eq!(kcat(&broker, "-C -t new -o beginning -c 3").run(), "one\ntwo\nthree\n");
}

#[test]
fn lists_the_broker_and_its_partitions() {
    let broker = start_broker(&[("node.id", "1")]);
    create_topic(&broker, "events", &[]);

    let found: Value = serde_json::from_str(&kcat(&broker, "-L -J").run()).unwrap();

    let partitions: Vec<_> = (0..PARTITIONS)
        .map(|index| json!({"partition": index, "leader": 1, "replicas": [{"id": 1}], "isrs": [{"id": 1}]}))
        .collect();
    assert_eq!(found["controllerid"], 1);
    assert_eq!(found["brokers"], json!([{"id": 1, "name": broker.address().to_string()}]));
    assert_eq!(found["topics"], json!([{"topic": "events", "partitions": partitions}]));
}

#[test]
fn finds_offsets_by_time_inside_compressed_batches() {
    let broker = start_broker(&[]);
    create_topic(&broker, "events", &[]);
    let records = sample("events", 0..100);
    // sarama has left the greatest timestamp of its batches for the broker to work out.
    Driver::Sarama.produce(&broker, Compression::Gzip, &records);

    let records: Vec<_> = records.iter().filter(|record| record.partition == 2).collect();
    let times_ms = records.iter().step_by(9).map(|record| record.timestamp_ms);
    for time_ms in times_ms.chain([1, now_ms()]) {
        let first = records.iter().find(|record| record.timestamp_ms >= time_ms);
        let expected = format!("events [2] offset {}\n", first.map_or(-1, |record| record.offset));
        assert_eq!(kcat(&broker, &format!("-Q -t events:2:{time_ms}")).run(), expected);
    }
}
