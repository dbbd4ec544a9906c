//! `shardlog consume`: records become lines of standard output.

pub(crate) mod assignment;
mod consumer;
mod member;
mod printer;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use clap::value_parser;
use client::{Bound, Cluster, Given, Isolation, Partition};
use protocol::{Offset, Str};
use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::flag;

use self::consumer::Consumer;
use self::printer::Style;
use crate::Error;
use crate::access::{Access, name};

/// The settings that it takes.
pub(crate) const KEYS: &[&str] = &[
    "auto.offset.reset",
    "enable.auto.commit",
    "group.id",
    "heartbeat.interval.ms",
    "isolation.level",
    "session.timeout.ms",
];
const RESETS: &[(&str, Option<Bound>)] =
    &[("earliest", Some(Bound::Start)), ("latest", Some(Bound::End)), ("none", None)];
const ISOLATIONS: &[(&str, Isolation)] =
    &[("read_uncommitted", Isolation::Uncommitted), ("read_committed", Isolation::Committed)];

/// For each partition, the offset of the next record.
type Positions = BTreeMap<Partition, Offset>;

#[derive(clap::Args)]
#[group(id = "consume")]
pub struct Args {
    #[arg(value_name = "TOPIC", required = true, value_parser = name)]
    topics: Vec<Str>,

    /// Share the partitions with this group's members, and commit what has been printed
    #[arg(long, value_parser = name)]
    group: Option<Str>,

    /// Where nothing is committed, begin with the oldest record instead of the next to come
    #[arg(long)]
    from_beginning: bool,

    /// Read this one only, outside any group
    #[arg(long, value_name = "N", conflicts_with = "group")]
    partition: Option<usize>,

    /// Begin at this offset of the partition
    #[arg(long, value_name = "N", requires = "partition", conflicts_with = "from_beginning")]
    #[arg(value_parser = value_parser!(i64).range(0..))]
    offset: Option<i64>,

    /// Stop where the partitions end now
    #[arg(long)]
    until_end: bool,

    /// Stop after so many records
    #[arg(long, value_name = "N", value_parser = value_parser!(u64).range(1..))]
    max_records: Option<u64>,

    /// Leave out the records of aborted transactions, and wait for open ones
    #[arg(long)]
    read_committed: bool,

    #[command(flatten)]
    style: Style,
    #[command(flatten)]
    access: Access,
}

struct Options {
    /// Where to go on in a partition that has no position, or has lost it. `None` fails instead.
    reset: Option<Bound>,
    isolation: Isolation,
    membership: Option<Membership>,
}

struct Membership {
    group: Str,
    commits: bool,
    heartbeat_interval: Duration,
    session_timeout: Duration,
}

impl Options {
    fn take_from(given: &mut Given) -> Result<Self, String> {
        let commits =
            given.take_choice("enable.auto.commit", &[("true", true), ("false", false)])?;
        let heartbeat_interval = given.take_ms("heartbeat.interval.ms", 3000)?;
        let session_timeout = given.take_ms("session.timeout.ms", 45_000)?;
        if heartbeat_interval >= session_timeout {
            return Err("heartbeat.interval.ms must be less than session.timeout.ms".into());
        }
        let group = given.take("group.id", "a name", |text| name(text).ok())?;
        let commits = commits.unwrap_or(true);
        Ok(Self {
            reset: given.take_choice("auto.offset.reset", RESETS)?.unwrap_or(Some(Bound::End)),
            isolation: (given.take_choice("isolation.level", ISOLATIONS)?)
                .unwrap_or(Isolation::Uncommitted),
            membership: group.map(|group| Membership {
                group,
                commits,
                heartbeat_interval,
                session_timeout,
            }),
        })
    }
}

pub(crate) fn run(args: Args) -> Result<(), Error> {
    let flags = [
        ("--group", "group.id", args.group.as_deref()),
        ("--from-beginning", "auto.offset.reset", args.from_beginning.then_some("earliest")),
        ("--offset", "auto.offset.reset", args.offset.map(|_| "none")),
        ("--read-committed", "isolation.level", args.read_committed.then_some("read_committed")),
    ];
    let (settings, mut options) = args.access.settings(&flags, Options::take_from)?;
    if args.partition.is_some() {
        options.membership = None;
    }
    let mut cluster = Cluster::connect(settings)?;
    for topic in &args.topics {
        let count =
            cluster.retry(|cluster| Ok(cluster.follow_existing(topic)?.partitions.len()))?;
        if count <= args.partition.unwrap_or(0) {
            Err(format!("{topic:?} has only {count} partitions, numbered from 0"))?;
        }
    }
    Consumer::new(cluster, &args, options, catch_signals()?).run()
}

/// The first signal sets the flag, so that the consumer can commit and leave. A second one kills.
fn catch_signals() -> Result<Arc<AtomicBool>, String> {
    let is_interrupted = Arc::<AtomicBool>::default();
    for signal in [SIGINT, SIGTERM] {
        flag::register_conditional_default(signal, is_interrupted.clone())
            .and_then(|_| flag::register(signal, is_interrupted.clone()))
            .map_err(|error| format!("cannot catch signals: {error}"))?;
    }
    Ok(is_interrupted)
}
