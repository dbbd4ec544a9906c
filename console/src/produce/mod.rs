//! `shardlog produce`: lines of standard input become records.

mod input;
mod placement;
mod producer;

use std::io;
use std::time::Duration;

use client::{Cluster, Given};
use protocol::Str;
use protocol::records::Compression;

use self::input::{Input, Syntax};
use self::producer::Producer;
use crate::Error;
use crate::access::{Access, name};

/// The settings that it takes. What the last two can ask for, it always does or exceeds.
pub(crate) const KEYS: &[&str] = &[
    "compression.type",
    "delivery.timeout.ms",
    "max.request.size",
    "transactional.id",
    "acks",
    "enable.idempotence",
];
const CODECS: &[(&str, Compression)] = &[
    ("none", Compression::None),
    ("gzip", Compression::Gzip),
    ("snappy", Compression::Snappy),
    ("lz4", Compression::Lz4),
    ("zstd", Compression::Zstd),
];
/// Well within what a batch can express.
const LINE_BYTES_MAX: usize = 1 << 30;

#[derive(clap::Args)]
#[group(id = "produce")]
pub struct Args {
    #[arg(value_parser = name)]
    topic: Str,

    /// Write to this one only [default: by the key, or else to each in turn]
    #[arg(long, value_name = "N")]
    partition: Option<usize>,

    /// none, gzip, snappy, lz4 or zstd
    #[arg(long, value_name = "CODEC")]
    compression: Option<String>,

    #[command(flatten)]
    syntax: Syntax,
    #[command(flatten)]
    access: Access,
}

struct Options {
    compression: Compression,
    delivery_timeout: Duration,
    line_bytes_max: usize,
}

impl Options {
    fn take_from(given: &mut Given) -> Result<Self, String> {
        given.take(
            "transactional.id",
            "left out, as this makes no transactions",
            |_| None::<()>,
        )?;
        Ok(Self {
            compression: given
                .take_choice("compression.type", CODECS)?
                .unwrap_or(Compression::None),
            delivery_timeout: given.take_ms("delivery.timeout.ms", 120_000)?,
            line_bytes_max: given.take_positive("max.request.size", 1 << 20)?.min(LINE_BYTES_MAX),
        })
    }
}

pub(crate) fn run(args: Args) -> Result<(), Error> {
    let flags = [("--compression", "compression.type", args.compression.as_deref())];
    let (settings, options) = args.access.settings(&flags, Options::take_from)?;
    let mut cluster = Cluster::connect(settings)?;
    let count = cluster.retry(|it| Ok(it.follow_existing(&args.topic)?.partitions.len()))?;
    if count <= args.partition.unwrap_or(0) {
        Err(format!("{:?} has only {count} partitions, numbered from 0", args.topic))?;
    }

    let mut input = Input::new(io::stdin(), args.syntax, options.line_bytes_max);
    let mut producer = Producer::start(cluster, args.topic, options)?;
    let mut turn = fastrand::usize(..count);
    // What is at hand goes out before any wait for more, which bounds it by the input's buffer.
    loop {
        if !input.has_line() {
            producer.flush()?;
        }
        let line = match input.read_line() {
            Ok(Some(line)) => line,
            Ok(None) => return producer.flush(),
            Err(why) => {
                producer.flush()?;
                return Err(format!("{why}; all before it were acknowledged").into());
            }
        };
        let count = producer.count_partitions();
        let partition = args.partition.unwrap_or_else(|| match &line.key {
            Some(key) => placement::partition_of(key, count),
            None => {
                turn = (turn + 1) % count;
                turn
            }
        });
        producer.push(partition, line);
    }
}
