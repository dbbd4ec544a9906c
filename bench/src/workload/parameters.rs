//! What can be said of a workload. Each field is a flag, and a line in a file of workloads.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use clap::builder::RangedU64ValueParser;
use clap::{ArgAction, ValueEnum};
use protocol::records::Compression;
use serde::{Deserialize, Serialize};

const MIB: usize = 1 << 20;
const REQUEST_MIB_MAX: usize = 64;
/// A record is built ahead for each key.
const KEYED_RECORDS_MIB_MAX: usize = 256;
/// About what a record and its share of a batch take beyond its value.
const RECORD_OVERHEAD_BYTES: usize = 100;
/// Brokers remember so many batches of a producer.
const IDEMPOTENT_IN_FLIGHT_MAX: usize = 5;

#[derive(Clone, Debug, PartialEq, clap::Args, Serialize, Deserialize)]
#[command(next_help_heading = "Workload (a default holds where the workload says nothing)")]
pub(crate) struct Parameters {
    /// What is measured
    #[arg(long, default_value = "produce")]
    pub(crate) kind: Kind,

    /// What the workload stands for, for the report
    #[arg(long, value_name = "TEXT")]
    pub(crate) about: Option<String>,

    /// Partitions of the topic
    #[arg(long, value_name = "N", default_value_t = 16, value_parser = within(1..=1_000_000))]
    pub(crate) partitions: usize,

    /// Copies of each partition
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = within(1..=100))]
    pub(crate) replication_factor: usize,

    /// A setting of the topic; repeat it for more
    #[arg(long, value_name = "NAME=VALUE", value_parser = name_and_value)]
    topic_config: Vec<(String, String)>,

    /// Producers; each leader of a partition gets at least one
    #[arg(long, value_name = "N", default_value_t = 4, value_parser = within(1..=10_000))]
    pub(crate) producers: usize,

    /// Unanswered requests on a connection
    #[arg(long, value_name = "N", default_value_t = 5, value_parser = within(1..=1000))]
    pub(crate) in_flight: usize,

    /// Partitions in a request, a commit or a transaction
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = within(1..=10_000))]
    pub(crate) partitions_per_request: usize,

    /// Records for each partition of a request
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = within(1..=1_000_000))]
    pub(crate) batch_records: usize,

    /// The size of a record's value
    #[arg(long, value_name = "BYTES", default_value_t = 1024)]
    #[arg(value_parser = within(0..=64 << 20))]
    pub(crate) record_bytes: usize,

    /// What values are made of
    #[arg(long, default_value = "random")]
    pub(crate) values: Values,

    /// Distinct keys; 0 for records without one
    #[arg(long, value_name = "N", default_value_t = 0, value_parser = within(0..=10_000_000))]
    pub(crate) keys: usize,

    /// The producers' codec
    #[arg(long, default_value = "none")]
    compression: Codec,

    /// Whom an acknowledgement waits for
    #[arg(long, default_value = "all")]
    pub(crate) acks: Acks,

    /// Number the batches, as an idempotent producer does
    #[arg(long, value_name = "BOOL", default_value_t = false, action = ArgAction::Set)]
    #[arg(num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    pub(crate) idempotent: bool,

    /// Records per second of all producers together; 0 for flat out
    #[arg(long, value_name = "N", default_value_t = 0, value_parser = within(0..=1_000_000_000))]
    pub(crate) rate: usize,

    /// Let overdue batches share a request, as they do in a producer with no linger
    #[arg(long, value_name = "BOOL", default_value_t = false, action = ArgAction::Set)]
    #[arg(num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    pub(crate) coalesce: bool,

    /// Consumers, each of which tails every partition
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = within(0..=1000))]
    pub(crate) consumers: usize,

    /// What a consumer's fetch waits for
    #[arg(long, value_name = "BYTES", default_value_t = 1, value_parser = within(1..=50 << 20))]
    pub(crate) fetch_min_bytes: usize,

    /// How long a consumer's fetch waits
    #[arg(long, value_name = "MS", default_value_t = 500, value_parser = within(0..=10_000))]
    pub(crate) fetch_wait_ms: usize,

    /// The most that a fetch takes from a partition
    #[arg(long, value_name = "BYTES", default_value_t = MIB, value_parser = within(1..=50 << 20))]
    pub(crate) fetch_partition_bytes: usize,

    /// Records to write before a round, which one more consumer drains during it
    #[arg(long, value_name = "RECORDS", default_value_t = 0, value_parser = within(0..=1 << 40))]
    pub(crate) backlog: usize,

    /// compaction: records in the topic that is compacted
    #[arg(long, value_name = "N", default_value_t = 2_000_000)]
    #[arg(value_parser = within(20_000..=1_000_000_000))]
    pub(crate) stale_records: usize,

    /// commits: groups, each on a connection of its own
    #[arg(long, value_name = "N", default_value_t = 64, value_parser = within(1..=10_000))]
    pub(crate) groups: usize,

    /// transactions: the newest version to use, if the broker announces it
    #[arg(long, value_name = "N", default_value_t = 2, value_parser = within(1..=2))]
    pub(crate) transaction_version: usize,

    /// settle: members of the group
    #[arg(long, value_name = "N", default_value_t = 500, value_parser = within(1..=10_000))]
    pub(crate) members: usize,

    /// settle: whose members they are
    #[arg(long, default_value = "both")]
    pub(crate) group_protocol: GroupProtocol,

    /// settle: the time between a classic member's heartbeats
    #[arg(long, value_name = "MS", default_value_t = 3000, value_parser = within(1..=15_000))]
    pub(crate) heartbeat_ms: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Kind {
    Produce,
    Compaction,
    Commits,
    Settle,
    Transactions,
}

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Values {
    Random,
    Text,
}

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Codec {
    None,
    Gzip,
    Snappy,
    Lz4,
    Zstd,
}

/// Numbered as on the wire.
#[derive(Clone, Copy, Debug, PartialEq, ValueEnum, Serialize, Deserialize)]
pub(crate) enum Acks {
    #[value(alias = "-1")]
    #[serde(rename = "all")]
    All = -1,
    #[value(name = "1")]
    #[serde(rename = "1")]
    Leader = 1,
    #[value(name = "0")]
    #[serde(rename = "0")]
    None = 0,
}

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum GroupProtocol {
    Classic,
    Consumer,
    Both,
}

impl Kind {
    /// Whether the flag of this name has an effect.
    pub(crate) fn takes(self, name: &str) -> bool {
        use Kind::*;
        match name {
            "kind" | "about" | "partitions" | "replication-factor" | "topic-config" => true,
            "partitions-per-request" => self != Settle,
            "in-flight" => matches!(self, Produce | Compaction | Commits),
            "producers" | "batch-records" | "record-bytes" => !matches!(self, Commits | Settle),
            "backlog" => self == Produce,
            "stale-records" => self == Compaction,
            "transaction-version" => self == Transactions,
            "groups" => self == Commits,
            "members" | "group-protocol" | "heartbeat-ms" => self == Settle,
            _ => matches!(self, Produce | Compaction),
        }
    }
}

impl Parameters {
    pub(crate) fn topic_configs(&self) -> BTreeMap<&str, &str> {
        self.topic_config.iter().map(|(name, value)| (&**name, &**value)).collect()
    }

    pub(crate) fn compression(&self) -> Compression {
        match self.compression {
            Codec::None => Compression::None,
            Codec::Gzip => Compression::Gzip,
            Codec::Snappy => Compression::Snappy,
            Codec::Lz4 => Compression::Lz4,
            Codec::Zstd => Compression::Zstd,
        }
    }

    /// An estimate, before compression.
    pub(crate) fn batch_bytes(&self) -> usize {
        self.batch_records * (self.record_bytes + RECORD_OVERHEAD_BYTES)
    }

    /// Refuses what cannot go together.
    pub(super) fn check(&self) -> Result<(), String> {
        let batches = if self.coalesce { usize::MAX } else { self.partitions_per_request };
        if self.batch_bytes().saturating_mul(batches.min(self.partitions)) > REQUEST_MIB_MAX * MIB {
            return Err(format!("a request would hold more than {REQUEST_MIB_MAX} MiB"));
        }
        if self.keys * (self.record_bytes + RECORD_OVERHEAD_BYTES) > KEYED_RECORDS_MIB_MAX * MIB {
            return Err(format!(
                "a record for each of the --keys would take more than {KEYED_RECORDS_MIB_MAX} MiB"
            ));
        }
        if self.idempotent && (self.acks != Acks::All || self.in_flight > IDEMPOTENT_IN_FLIGHT_MAX)
        {
            return Err(format!(
                "--idempotent needs --acks all, and at most {IDEMPOTENT_IN_FLIGHT_MAX} --in-flight"
            ));
        }
        match self.kind {
            Kind::Compaction if self.rate == 0 || self.acks == Acks::None => {
                Err("it needs a --rate, and acknowledgements".into())
            }
            Kind::Transactions if self.record_bytes < size_of::<u64>() => {
                Err("--record-bytes must be at least 8, to hold a transaction's number".into())
            }
            _ => Ok(()),
        }
    }
}

fn within(range: RangeInclusive<u64>) -> RangedU64ValueParser<usize> {
    range.into()
}

fn name_and_value(text: &str) -> Result<(String, String), &'static str> {
    let (name, value) = text.split_once('=').ok_or("expected NAME=VALUE")?;
    Ok((name.trim().into(), value.trim().into()))
}
