//! `shardlog topic`.

use std::collections::BTreeMap;

use clap::value_parser;
use client::{Bound, Cluster, Isolation, Partition};
use protocol::messages::metadata::MetadataResponseTopic;
use protocol::{BrokerId, ErrorCode, Offset, Str};

use crate::Error;
use crate::access::{Access, name, name_and_value};
use crate::report::{Format, Row, Table, row};

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    verb: Verb,
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    access: Access,
}

#[derive(clap::Subcommand)]
enum Verb {
    /// Create a topic
    Create(Create),
    /// List the topics
    List {
        /// Those of the brokers themselves too
        #[arg(long)]
        internal: bool,
    },
    /// Show a topic's own settings, and its partitions
    Describe {
        #[arg(value_parser = name)]
        topic: Str,
    },
    /// Change a topic's settings, or add partitions to it
    Alter(Alter),
    /// Delete a topic with all its records
    Delete {
        #[arg(value_parser = name)]
        topic: Str,
    },
}

#[derive(clap::Args)]
struct Create {
    #[arg(value_parser = name)]
    topic: Str,
    /// [default: the broker's num.partitions]
    #[arg(long, value_name = "N", value_parser = value_parser!(i32).range(1..))]
    partitions: Option<i32>,
    /// [default: the broker's default.replication.factor]
    #[arg(long, value_name = "N", value_parser = value_parser!(i16).range(1..))]
    replication_factor: Option<i16>,
    /// A setting of the topic; repeat it for more
    #[arg(long, value_name = "NAME=VALUE", value_parser = name_and_value)]
    config: Vec<(Str, Str)>,
    /// Succeed, and change nothing, if there is a topic of this name
    #[arg(long)]
    if_not_exists: bool,
}

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("change").required(true).multiple(true))]
struct Alter {
    #[arg(value_parser = name)]
    topic: Str,
    /// Raise the count to this, which moves most keys to other partitions
    #[arg(long, group = "change", value_name = "N", value_parser = value_parser!(i32).range(1..))]
    partitions: Option<i32>,
    /// Set a setting; repeat it for more
    #[arg(long, group = "change", value_name = "NAME=VALUE", value_parser = name_and_value)]
    config: Vec<(Str, Str)>,
    /// Put a setting back to its default; repeat it for more
    #[arg(long, group = "change", value_name = "NAME", value_parser = name)]
    delete_config: Vec<Str>,
}

pub(crate) fn run(Args { verb, format, access }: Args) -> Result<(), Error> {
    let cluster = &mut access.connect()?;
    match verb {
        Verb::Create(args) => create(cluster, &args),
        Verb::List { internal } => format.print(&[list(cluster, internal)?]),
        Verb::Describe { topic } => format.print(&describe(cluster, &topic)?),
        Verb::Alter(args) => alter(cluster, &args),
        Verb::Delete { topic } => Ok(cluster.retry(|cluster| cluster.delete_topic(&topic))?),
    }
}

fn create(cluster: &mut Cluster, args: &Create) -> Result<(), Error> {
    let configs = || args.config.iter().map(|(name, value)| (name.as_str(), value.as_str()));
    match cluster.retry(|cluster| {
        cluster.create_topic(&args.topic, args.partitions, args.replication_factor, configs())
    }) {
        Err(error)
            if args.if_not_exists && error.code() == Some(ErrorCode::TOPIC_ALREADY_EXISTS) => {}
        outcome => outcome?,
    }
    await_known(cluster, &args.topic, 1)
}

fn alter(cluster: &mut Cluster, args: &Alter) -> Result<(), Error> {
    let Alter { topic, partitions, config, delete_config } = args;
    cluster.retry(|cluster| cluster.follow_existing(topic).map(drop))?;
    let set = config.iter().map(|(name, value)| (name.as_str(), Some(value.as_str())));
    let changes = Vec::from_iter(set.chain(delete_config.iter().map(|name| (name.as_str(), None))));
    // First, because only they can be undone.
    if !changes.is_empty() {
        cluster.retry(|cluster| cluster.configure_topic(topic, changes.clone()))?;
    }
    let Some(count) = *partitions else { return Ok(()) };
    if count as usize != cluster.count_partitions(topic) {
        cluster.retry(|cluster| cluster.grow_topic(topic, count))?;
    }
    await_known(cluster, topic, count as usize)
}

/// So that the next command finds the partitions, whichever running broker it asks.
fn await_known(cluster: &mut Cluster, topic: &Str, partitions: usize) -> Result<(), Error> {
    for id in cluster.brokers() {
        cluster.retry(|cluster| match cluster.count_partitions_at(id, topic) {
            Ok(count) if count < partitions => {
                Err(client::Error::NoRoute(format!("broker {id} has not heard of the change")))
            }
            _ => Ok(()),
        })?;
    }
    Ok(())
}

fn list(cluster: &mut Cluster, with_internal: bool) -> Result<Table, Error> {
    let mut topics = cluster.retry(|cluster| cluster.metadata(None))?.topics;
    topics.retain(|topic| with_internal || !topic.is_internal);
    topics.sort_unstable_by(|a, b| a.name.cmp(&b.name));
    Ok(Table::new("topics", topics.iter().map(summary)))
}

fn summary(topic: &MetadataResponseTopic) -> Row {
    let partitions = || topic.partitions.iter();
    row! {
        topic: topic.name.as_ref(),
        id: topic.topic_id.to_string().as_str(),
        partitions: partitions().len(),
        replication_factor: partitions().map(|it| it.replica_nodes.len()).min(),
        under_replicated: partitions().filter(|it| it.isr_nodes.len() < it.replica_nodes.len()).count(),
        leaderless: partitions().filter(|it| it.leader_id == BrokerId::NONE).count(),
    }
}

fn describe(cluster: &mut Cluster, name: &Str) -> Result<[Table; 3], Error> {
    let topic = cluster.retry(|cluster| cluster.follow_existing(name).cloned())?;
    let configs = cluster.retry(|cluster| cluster.topic_configs(name))?;
    let partitions = cluster.partitions(name);
    let [starts, ends] = [Bound::Start, Bound::End].map(|at| bounds(cluster, &partitions, at));
    let rows = partitions.iter().zip(&topic.partitions).map(|(partition, state)| {
        row! {
            partition: partition.index,
            leader: state.leader_id,
            replicas: &state.replica_nodes[..],
            in_sync: &state.isr_nodes[..],
            start: starts.get(partition).copied(),
            end: ends.get(partition).copied(),
        }
    });
    let settings =
        configs.iter().map(|(name, value)| row! { setting: name, value: value.as_ref() });
    Ok([
        Table::single("topic", summary(&topic)),
        Table::new("settings", settings),
        Table::new("partitions", rows),
    ])
}

/// Leaves out those whose leaders do not answer: a description is needed most when some are down.
pub(crate) fn bounds(
    cluster: &mut Cluster,
    partitions: &[Partition],
    bound: Bound,
) -> BTreeMap<Partition, Offset> {
    let mut found = BTreeMap::new();
    if let Err(error) = cluster.list_offsets(partitions, bound, Isolation::Uncommitted, &mut found)
    {
        eprintln!("warning: some offsets are not shown: {error}");
    }
    found
}
