//! `shardlog cluster`: how the brokers stand, the balancer, and taking a broker out of service.

use std::collections::BTreeMap;

use clap::value_parser;
use client::{Cluster, Target, check, only};
use indicatif::{ProgressBar, ProgressStyle};
use protocol::balance::{
    Balance, BrokerBalance, DescribeBalanceRequest, Move, RebalanceRequest,
    ReleasePartitionsRequest, SetStandingRequest, Standing,
};
use protocol::layout::Outcome;
use protocol::messages::incremental_alter_configs::{
    AlterConfigsResource, AlterableConfig, IncrementalAlterConfigsRequest,
};
use protocol::{ApiKey, BrokerId, PartitionIndex, Request, Str};

use crate::access::{Access, name};
use crate::report::{Cell, Format, Row, Table, row};
use crate::{Error, progress};

const BROKER_RESOURCE: i8 = 4;
const STATUS: DescribeBalanceRequest = DescribeBalanceRequest { include_plan: false };
const PLAN: DescribeBalanceRequest = DescribeBalanceRequest { include_plan: true };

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
    /// Show the brokers and their load, under-replicated partitions, and the moves under way
    Status,
    /// Balance the cluster now, and wait until no move is left
    Balance {
        /// Only show the next moves
        #[arg(long)]
        dry_run: bool,
    },
    /// Move a broker's leaderships away for maintenance. Its replicas stay, however long it is down
    Drain(Departure),
    /// Call a drain or a decommission off
    Undrain {
        #[arg(value_parser = value_parser!(i32).range(0..))]
        id: i32,
    },
    /// Move a broker's replicas away, and then unregister it, which stops it
    Decommission(Departure),
    /// Have the balancer start no more moves
    Pause,
    /// Have the balancer start only the moves that are asked for
    Advise,
    /// Have the balancer work by itself again
    Resume,
    /// Let the balancer move partitions that were placed by hand
    Release {
        #[arg(value_parser = name, required_unless_present = "all")]
        topic: Option<Str>,
        /// [default: all of the topic's]
        #[arg(value_parser = value_parser!(i32).range(0..))]
        partitions: Vec<i32>,
        /// Those of every topic
        #[arg(long, conflicts_with = "topic")]
        all: bool,
    },
}

#[derive(clap::Args)]
struct Departure {
    #[arg(value_parser = value_parser!(i32).range(0..))]
    id: i32,
    /// Return once it has been accepted
    #[arg(long)]
    no_wait: bool,
}

pub(crate) fn run(Args { verb, format, access }: Args) -> Result<(), Error> {
    let cluster = &mut access.connect()?;
    match verb {
        Verb::Status => format.print(&status(&ask(cluster, &STATUS)?)),
        Verb::Balance { dry_run: true } => {
            let balance = ask(cluster, &PLAN)?;
            format.print(&[summary(&balance), Table::new("plan", balance.plan.iter().map(planned))])
        }
        Verb::Balance { dry_run: false } => format.print(&status(&balance(cluster)?)),
        Verb::Drain(Departure { id, no_wait }) => {
            set_standing(cluster, id, Standing::Drained)?;
            if no_wait { Ok(()) } else { await_drain(cluster, BrokerId(id)) }
        }
        Verb::Undrain { id } => set_standing(cluster, id, Standing::Member),
        Verb::Decommission(Departure { id, no_wait }) => {
            set_standing(cluster, id, Standing::Leaving)?;
            if no_wait { Ok(()) } else { await_decommission(cluster, BrokerId(id)) }
        }
        Verb::Pause => set_mode(cluster, "paused"),
        Verb::Advise => set_mode(cluster, "advise"),
        Verb::Resume => set_mode(cluster, "on"),
        Verb::Release { topic, partitions, .. } => {
            let indexes = Some(Vec::from_iter(partitions.into_iter().map(PartitionIndex)));
            let indexes = indexes.filter(|indexes| !indexes.is_empty());
            order(cluster, &ReleasePartitionsRequest { topic, indexes })
        }
    }
}

fn balance(cluster: &mut Cluster) -> Result<Balance, Error> {
    let (mut copies, mut balance) = (Copies::default(), Balance::default());
    progress::watch(|bar| {
        balance = ask(cluster, &RebalanceRequest {})?;
        copies.show(&balance, bar);
        let moving = balance.moves.iter().filter(|it| it.reason == "balancer").count();
        bar.set_message(format!("{moving} partitions moving"));
        if let Some(broker) = find(&balance, balance.awaited_broker)
            && (broker.state != "up" || broker.standing == Standing::Drained)
        {
            let why = if broker.state == "up" { "drained" } else { &broker.state };
            Err(format!("nothing is evened out while broker {} is {why}", broker.id))?;
        }
        Ok(balance.is_settled && balance.plan.is_empty())
    })?;
    Ok(balance)
}

fn await_drain(cluster: &mut Cluster, id: BrokerId) -> Result<(), Error> {
    let style = ProgressStyle::with_template("{wide_bar} {pos} of {len} leaderships");
    let (style, mut leaders) = (style.expect("the template is valid"), 0);
    progress::watch(|bar| {
        let balance = ask(cluster, &STATUS)?;
        let broker = find(&balance, id).filter(|broker| broker.standing == Standing::Drained);
        let broker = broker.ok_or_else(|| "the drain was called off".to_owned())?;
        leaders = broker.leaders;
        let all = bar.length().unwrap_or(0).max(leaders as u64);
        bar.set_style(style.clone());
        bar.set_length(all);
        bar.set_position(all - leaders as u64);
        Ok(broker.yieldable_leaders == 0)
    })?;
    if leaders > 0 {
        Err(format!(
            "broker {id} is drained, but still leads {leaders} partition(s) that no other broker \
             can take over: they go offline if it stops"
        ))?;
    }
    Ok(())
}

fn await_decommission(cluster: &mut Cluster, id: BrokerId) -> Result<(), Error> {
    let mut copies = Copies::default();
    progress::watch(|bar| {
        let balance = ask(cluster, &STATUS)?;
        let Some(broker) = find(&balance, id) else { return Ok(true) };
        copies.show(&balance, bar);
        bar.set_message(format!("{} replicas left", broker.replicas));
        match (broker.standing, &broker.obstacle) {
            (Standing::Leaving, None) => Ok(false),
            (Standing::Leaving, Some(why)) => Err(format!(
                "broker {id} is still leaving, but is held up: {}",
                why.escape_debug()
            ))?,
            _ => Err("the decommission was called off".to_owned())?,
        }
    })
}

/// The size of every move that has been seen, so that a bar does not start again with each.
#[derive(Default)]
struct Copies(BTreeMap<(Str, PartitionIndex, Vec<BrokerId>), i64>);

impl Copies {
    fn show(&mut self, balance: &Balance, bar: &ProgressBar) {
        let mut left_bytes = 0;
        for it in balance.moves.iter().filter(|it| it.reason == "balancer") {
            self.0.insert((it.topic.clone(), it.index, it.to.clone()), it.size_bytes.max(0));
            left_bytes += (it.size_bytes - it.copied_bytes).max(0);
        }
        let all_bytes: i64 = self.0.values().sum();
        bar.set_length(all_bytes as u64);
        bar.set_position((all_bytes - left_bytes) as u64);
    }
}

fn ask<R: Request<Response = Balance>>(
    cluster: &mut Cluster,
    request: &R,
) -> Result<Balance, Error> {
    Ok(cluster.retry(|cluster| {
        let balance = cluster.call_any(i16::MAX, request)?;
        check(R::KEY, balance.error_code, balance.error_message.as_deref()).map(|()| balance)
    })?)
}

fn order<R: Request<Response = Outcome>>(cluster: &mut Cluster, request: &R) -> Result<(), Error> {
    Ok(cluster.retry(|cluster| {
        let outcome = cluster.call_any(i16::MAX, request)?;
        check(R::KEY, outcome.error_code, outcome.error_message.as_deref())
    })?)
}

fn set_standing(cluster: &mut Cluster, id: i32, standing: Standing) -> Result<(), Error> {
    order(cluster, &SetStandingRequest { broker_id: BrokerId(id), standing })
}

fn set_mode(cluster: &mut Cluster, mode: &str) -> Result<(), Error> {
    const API: ApiKey = ApiKey::INCREMENTAL_ALTER_CONFIGS;
    // Kafka would store the setting without a word.
    ask(cluster, &STATUS)?;
    let (name, value) = ("shard.balancer.mode".into(), Some(mode.into()));
    let configs = vec![AlterableConfig { name, value, ..Default::default() }];
    let every_broker =
        AlterConfigsResource { resource_type: BROKER_RESOURCE, resource_name: "".into(), configs };
    let request =
        IncrementalAlterConfigsRequest { resources: vec![every_broker], validate_only: false };
    Ok(cluster.retry(|cluster| {
        let result = only(API, cluster.call(Target::Controller, &request)?.responses)?;
        check(API, result.error_code, result.error_message.as_deref())
    })?)
}

fn find(balance: &Balance, id: BrokerId) -> Option<&BrokerBalance> {
    balance.brokers.iter().find(|broker| broker.id == id)
}

fn status(balance: &Balance) -> [Table; 4] {
    let under_replicated = balance.under_replicated.iter().map(|it| {
        row! {
            under_replicated: &it.topic,
            partition: it.index,
            leader: it.leader,
            replicas: &it.replicas[..],
            in_sync: &it.isr[..],
        }
    });
    let moves = balance.moves.iter().map(|it| {
        row! {
            moving: &it.topic,
            partition: it.index,
            from: &it.from[..],
            to: &it.to[..],
            by: &it.reason,
            size_bytes: Cell::bytes(it.size_bytes),
            copied_bytes: Cell::bytes(it.copied_bytes),
        }
    });
    [
        summary(balance),
        Table::new("brokers", balance.brokers.iter().map(broker)),
        Table::new("under_replicated", under_replicated),
        Table::new("moves", moves),
    ]
}

fn summary(balance: &Balance) -> Table {
    let row = row! {
        controller: balance.controller_id,
        balancer: &balance.mode,
        waits_for: balance.awaited_broker,
        partitions: balance.partition_count,
        pinned: balance.pinned_count,
        leaderless: balance.leaderless_count,
        under_replicated: balance.under_replicated_count,
        moving: balance.move_count,
    };
    Table::single("cluster", row)
}

fn broker(broker: &BrokerBalance) -> Row {
    let standing = match broker.standing {
        Standing::Member => "member",
        Standing::Drained => "drained",
        Standing::Leaving => "leaving",
        Standing::Unregistered => "unregistered",
    };
    let disk =
        (broker.total_bytes > 0).then(|| broker.used_bytes as f64 / broker.total_bytes as f64);
    row! {
        broker: broker.id,
        rack: broker.rack.as_ref(),
        state: &broker.state,
        standing: standing,
        replicas: broker.replicas,
        leaders: broker.leaders,
        disk: disk.map(Cell::Share),
        in_bytes_per_second: Cell::bytes(broker.bytes_in_per_second),
        out_bytes_per_second: Cell::bytes(broker.bytes_out_per_second),
        held_up: broker.obstacle.as_ref(),
    }
}

fn planned(step: &Move) -> Row {
    row! {
        topic: &step.topic,
        partition: step.index,
        from: &step.from[..],
        to: &step.to[..],
        aim: &step.reason,
        copy_bytes: Cell::bytes(step.size_bytes),
    }
}
