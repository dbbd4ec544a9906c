//! The stock clients, each behind the same few commands. The `driver` script runs them.

use std::process::Command;

use harness::{Broker, Run};
use protocol::records::Compression;

use crate::PARTITIONS;
use crate::record::{Record, assert_same};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Driver {
    Java,
    ConfluentKafka,
    Kcat,
    FranzGo,
    Sarama,
    KafkaPython,
    KafkaJs,
}

impl Driver {
    /// kafkajs consumes only as a member of a group.
    pub const CONSUMERS: [Self; 6] = [
        Self::Java,
        Self::ConfluentKafka,
        Self::Kcat,
        Self::FranzGo,
        Self::Sarama,
        Self::KafkaPython,
    ];

    /// The codecs that the client can produce with.
    pub fn codecs(self) -> &'static [Compression] {
        match self {
            Self::KafkaJs => &[Compression::None, Compression::Gzip],
            // librdkafka uses lz4 only with a broker that serves FindCoordinator.
            Self::Kcat | Self::ConfluentKafka => {
                &[Compression::None, Compression::Gzip, Compression::Snappy, Compression::Zstd]
            }
            _ => &Compression::ALL,
        }
    }

    pub fn create(self, broker: &Broker, topics: &[&str]) {
        self.command(broker, "create").arg(PARTITIONS.to_string()).args(topics).run();
    }

    pub fn delete(self, broker: &Broker, topics: &[&str]) {
        self.command(broker, "delete").args(topics).run();
    }

    /// A line for each topic, in order: its name and how many partitions it has.
    pub fn list(self, broker: &Broker) -> Vec<String> {
        let mut lines: Vec<_> =
            self.command(broker, "list").run().lines().map(String::from).collect();
        lines.sort();
        lines
    }

    /// Produces the records, and requires that each is acknowledged with the offset that it names.
    pub fn produce(self, broker: &Broker, codec: Compression, records: &[Record]) {
        let input: String = records.iter().map(|record| record.to_line() + "\n").collect();
        let output = self.command(broker, "produce").arg(codec_name(codec)).run_with_input(&input);
        let acknowledged: Vec<i64> = output.lines().map(|line| line.parse().unwrap()).collect();
        let expected: Vec<_> = records.iter().map(|record| record.offset).collect();
        assert_eq!(acknowledged, expected, "the offsets that {self:?} was given, with {codec:?}");
    }

    /// Every record of the topics, in the order of arrival.
    pub fn consume(self, broker: &Broker, topics: &[&str]) -> Vec<Record> {
        self.command(broker, "consume").args(topics).run().lines().map(Record::from_line).collect()
    }

    fn command(self, broker: &Broker, name: &str) -> Command {
        let client = match self {
            Self::Java => "java",
            Self::ConfluentKafka => "confluent-kafka",
            Self::Kcat => "kcat",
            Self::FranzGo => "franz-go",
            Self::Sarama => "sarama",
            Self::KafkaPython => "kafka-python",
            Self::KafkaJs => "kafkajs",
        };
        let mut command =
            Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/clients/driver"));
        command.args([client, &broker.address().to_string(), name]);
        command
    }
}

/// Requires that every client finds exactly these records in their topics.
pub fn assert_all_consume(broker: &Broker, expected: &[Record]) {
    let mut topics: Vec<_> = expected.iter().map(|record| record.topic.as_str()).collect();
    topics.sort();
    topics.dedup();
    for consumer in Driver::CONSUMERS {
        assert_same(&format!("{consumer:?}"), &consumer.consume(broker, &topics), expected);
    }
}

/// What clients call a codec in their settings.
pub fn codec_name(codec: Compression) -> &'static str {
    match codec {
        Compression::None => "none",
        Compression::Gzip => "gzip",
        Compression::Snappy => "snappy",
        Compression::Lz4 => "lz4",
        Compression::Zstd => "zstd",
    }
}
