//! The stock clients, each behind the same few commands. The `driver` script runs them.

use std::fmt::Display;
use std::path::Path;
use std::process::Command;

use harness::{Broker, Cluster, Process, Run};
use protocol::records::Compression;

use crate::record::{Record, assert_same};
use crate::{PARTITIONS, stored};

const SCRIPT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/clients/driver");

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

/// With the values that requests give them.
#[derive(Clone, Copy)]
pub enum Isolation {
    Uncommitted = 0,
    Committed = 1,
}

impl Driver {
    const ALL: [Self; 7] = [
        Self::Java,
        Self::ConfluentKafka,
        Self::Kcat,
        Self::FranzGo,
        Self::Sarama,
        Self::KafkaPython,
        Self::KafkaJs,
    ];

    /// The codecs that the client knows.
    pub fn codecs(self) -> &'static [Compression] {
        match self {
            Self::KafkaJs => &[Compression::None, Compression::Gzip],
            _ => &Compression::ALL,
        }
    }

    pub fn create(self, broker: &Broker, topics: &[&str]) {
        self.command(broker.address(), "create").arg(PARTITIONS.to_string()).args(topics).run();
    }

    pub fn delete(self, broker: &Broker, topics: &[&str]) {
        self.command(broker.address(), "delete").args(topics).run();
    }

    /// A line for each topic, in order: its name and how many partitions it has.
    pub fn list(self, broker: &Broker) -> Vec<String> {
        let mut lines: Vec<_> =
            self.command(broker.address(), "list").run().lines().map(String::from).collect();
        lines.sort();
        lines
    }

    /// Produces the records, and requires that each is acknowledged with the offset that it names.
    pub fn produce(self, broker: &Broker, codec: Compression, records: &[Record]) {
        let input: String = records.iter().map(|record| record.to_line() + "\n").collect();
        let output =
            self.command(broker.address(), "produce").arg(codec_name(codec)).run_with_input(&input);
        let acknowledged: Vec<i64> = output.lines().map(|line| line.parse().unwrap()).collect();
        let expected: Vec<_> = records.iter().map(|record| record.offset).collect();
        assert_eq!(acknowledged, expected, "the offsets that {self:?} was given, with {codec:?}");
    }

    /// Every record of the topics, in the order of arrival.
    pub fn consume(self, broker: &Broker, topics: &[&str]) -> Vec<Record> {
        self.consume_with(broker, Isolation::Uncommitted, topics)
    }

    pub fn consume_with(
        self,
        broker: &Broker,
        isolation: Isolation,
        topics: &[&str],
    ) -> Vec<Record> {
        let isolation = match isolation {
            Isolation::Uncommitted => "read_uncommitted",
            Isolation::Committed => "read_committed",
        };
        let output = self.command(broker.address(), "consume").arg(isolation).args(topics).run();
        output.lines().map(Record::from_line).collect()
    }

    /// A process that runs members of groups as it is told to.
    pub fn members(self, cluster: &Cluster, journal: &Path) -> Process {
        Process::spawn_listening(self.command(cluster.bootstrap_servers(), "members").arg(journal))
    }

    pub fn command(self, bootstrap: impl Display, name: &str) -> Command {
        let client = match self {
            Self::Java => "java",
            Self::ConfluentKafka => "confluent-kafka",
            Self::Kcat => "kcat",
            Self::FranzGo => "franz-go",
            Self::Sarama => "sarama",
            Self::KafkaPython => "kafka-python",
            Self::KafkaJs => "kafkajs",
        };
        let mut command = Command::new(SCRIPT);
        command.args([client, &bootstrap.to_string(), name]);
        command
    }
}

/// Requires that every client finds exactly these records, in all the topics that it can decompress.
pub fn assert_all_consume(broker: &Broker, expected: &[Record]) {
    assert_all_consume_with(broker, Isolation::Uncommitted, expected);
}

pub fn assert_all_consume_with(broker: &Broker, isolation: Isolation, expected: &[Record]) {
    let mut topics: Vec<_> = expected.iter().map(|record| record.topic.as_str()).collect();
    topics.sort();
    topics.dedup();
    for consumer in Driver::ALL {
        let (mut topics, mut expected) = (topics.clone(), expected.to_vec());
        topics.retain(|topic| stored::is_all_in(broker, topic, consumer.codecs()));
        expected.retain(|record| topics.contains(&record.topic.as_str()));
        if !topics.is_empty() {
            let found = consumer.consume_with(broker, isolation, &topics);
            assert_same(&format!("{consumer:?}"), &found, &expected);
        }
    }
}

/// Runs a main class of the Java drivers or of Kafka's.
pub fn java_class(name: &str) -> Command {
    let mut command = Command::new(SCRIPT);
    command.args(["class", name]);
    command
}

/// Runs the one program that an old release of the Java client has.
pub fn old_java(release: &str, broker: &Broker) -> Command {
    let mut command = Command::new(SCRIPT);
    command.args(["old-java", release, &broker.address().to_string()]);
    command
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
