//! `shardlog layout`: one running broker's shards and disks, and moves between them.

use std::path::Path;

use clap::value_parser;
use client::{Cluster, Connection, Endpoint, Partition, check};
use protocol::layout::{
    DescribeLayoutRequest, DescribeLayoutResponse as Layout, DrainLogDirRequest, Load,
    MoveToLogDirRequest, MoveToShardRequest, Outcome,
};
use protocol::{BrokerId, PartitionIndex, Request, Str};

use crate::access::{Access, name};
use crate::report::{Cell, Format, Row, Table, row};
use crate::{Error, progress};

/// In place of a shard.
const RELEASE: i32 = -1;

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    verb: Option<Verb>,
    /// List each partition too
    #[arg(long)]
    partitions: bool,
    /// The broker to ask [default: the bootstrap server]
    #[arg(long, global = true, value_name = "ID", value_parser = value_parser!(i32).range(0..))]
    broker: Option<i32>,
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    access: Access,
}

#[derive(clap::Subcommand)]
enum Verb {
    /// Move a partition to another shard, or to another log directory
    #[command(group = clap::ArgGroup::new("destination").required(true))]
    Move {
        #[command(flatten)]
        replica: Replica,
        /// It stays there until it is released or the broker restarts
        #[arg(long, group = "destination", value_parser = value_parser!(i32).range(0..))]
        shard: Option<i32>,
        /// Its present one calls a move off
        #[arg(long, group = "destination", value_name = "PATH", value_parser = name)]
        dir: Option<Str>,
        /// Return once the copy has been accepted
        #[arg(long, conflicts_with = "shard")]
        no_wait: bool,
    },
    /// Let the broker choose a partition's shard again
    Release(Replica),
    /// Move every partition out of a log directory, and put no new one there
    Drain {
        #[arg(value_parser = name)]
        path: Str,
        /// Return once the drain has been accepted
        #[arg(long)]
        no_wait: bool,
    },
    /// Call a drain off, and use the directory again
    Undrain {
        #[arg(value_parser = name)]
        path: Str,
    },
}

#[derive(clap::Args)]
struct Replica {
    #[arg(value_parser = name)]
    topic: Str,
    #[arg(value_parser = value_parser!(i32).range(0..))]
    partition: i32,
}

pub(crate) fn run(args: Args) -> Result<(), Error> {
    let mut broker = Broker::connect(&args)?;
    match args.verb {
        None => args.format.print(&tables(&broker.describe(args.partitions)?)),
        Some(Verb::Move { replica, shard, dir, no_wait }) => {
            let partition = Partition::new(&replica.topic, PartitionIndex(replica.partition));
            let Some(path) = dir else {
                return broker.move_to_shard(&replica, shard.expect("one destination is required"));
            };
            let (place, path) = broker.find_dir(&path)?;
            let Partition { topic, index } = partition.clone();
            broker.order(&MoveToLogDirRequest { topic, index, path })?;
            if no_wait { Ok(()) } else { broker.await_move(&partition, place) }
        }
        Some(Verb::Release(replica)) => broker.move_to_shard(&replica, RELEASE),
        Some(Verb::Drain { path, no_wait }) => {
            let (place, path) = broker.find_dir(&path)?;
            broker.order(&DrainLogDirRequest { path, is_draining: true })?;
            if no_wait { Ok(()) } else { broker.await_drain(place) }
        }
        Some(Verb::Undrain { path }) => {
            let (_, path) = broker.find_dir(&path)?;
            broker.order(&DrainLogDirRequest { path, is_draining: false })
        }
    }
}

struct Broker(Connection);

impl Broker {
    fn connect(args: &Args) -> Result<Self, Error> {
        let (settings, ()) = args.access.settings(&[], |_| Ok(()))?;
        let endpoint = match (args.broker, &settings.bootstrap_servers[..]) {
            (Some(id), _) => Cluster::connect(settings.clone())?.endpoint(BrokerId(id))?,
            (None, [only]) => Endpoint { address: only.clone(), settings: settings.clone() },
            (None, _) => Err("with several bootstrap servers, choose one by --broker".to_owned())?,
        };
        let connection = Connection::open(&endpoint)?;
        if connection.versions.newest::<DescribeLayoutRequest>().is_err() {
            Err(format!("{:?} has no layout to show: is it shardlog?", endpoint.address))?;
        }
        Ok(Self(connection))
    }

    fn describe(&mut self, include_partitions: bool) -> Result<Layout, Error> {
        let layout = self.0.call(&DescribeLayoutRequest { include_partitions })?;
        check(DescribeLayoutRequest::KEY, layout.error_code, None)?;
        Ok(layout)
    }

    fn order<R: Request<Response = Outcome>>(&mut self, request: &R) -> Result<(), Error> {
        let outcome = self.0.call(request)?;
        Ok(check(R::KEY, outcome.error_code, outcome.error_message.as_deref())?)
    }

    fn move_to_shard(&mut self, replica: &Replica, shard: i32) -> Result<(), Error> {
        let (topic, index) = (replica.topic.clone(), PartitionIndex(replica.partition));
        self.order(&MoveToShardRequest { topic, index, shard })
    }

    /// Its place among the directories, and its path as the broker writes it.
    fn find_dir(&mut self, path: &str) -> Result<(usize, Str), Error> {
        let paths = Vec::from_iter(self.describe(false)?.log_dirs.into_iter().map(|dir| dir.path));
        match paths.iter().position(|known| Path::new(known) == Path::new(path)) {
            Some(place) => Ok((place, paths[place].clone())),
            None => Err(format!("the broker has no log directory {path:?}, only {paths:?}").into()),
        }
    }

    fn await_move(&mut self, partition: &Partition, place: usize) -> Result<(), Error> {
        progress::watch(|bar| {
            let layout = self.describe(true)?;
            let found = (layout.partitions.iter())
                .find(|it| it.topic == partition.topic && it.index == partition.index)
                .ok_or_else(|| format!("the broker no longer serves {partition}"))?;
            bar.set_length(found.size_bytes as u64);
            bar.set_position(found.future_size_bytes as u64);
            match place as i32 {
                place if found.log_dir == place => Ok(true),
                place if found.future_log_dir == place => Ok(false),
                _ => Err(format!("{partition} has stopped moving: see the broker's log").into()),
            }
        })
    }

    fn await_drain(&mut self, place: usize) -> Result<(), Error> {
        progress::watch(|bar| {
            let layout = self.describe(false)?;
            let dir = layout
                .log_dirs
                .get(place)
                .ok_or(client::Error::Mismatched(DescribeLayoutRequest::KEY))?;
            let left = dir.size_bytes as u64;
            let whole = bar.length().unwrap_or(0).max(left);
            bar.set_length(whole);
            bar.set_position(whole - left);
            bar.set_message(format!("{} partitions left", dir.partitions));
            match dir.state.as_str() {
                "drained" => Ok(true),
                "draining" => Ok(false),
                state => {
                    Err(format!("the drain has ended early: the directory is {state:?}").into())
                }
            }
        })
    }
}

fn tables(layout: &Layout) -> [Table; 4] {
    let summary = row! {
        balancing: layout.is_balancing,
        shard_moves: layout.shard_moves,
        directory_moves: layout.log_dir_moves,
    };
    let shards = layout.shards.iter().enumerate().map(|(number, shard)| {
        let row = row! {
            shard: number,
            core: shard.core,
            partitions: shard.partitions,
            leaders: shard.leaders,
            connections: shard.connections,
            busy: Cell::Share(shard.busy),
        };
        with_load(row, shard.load)
    });
    let directories = layout.log_dirs.iter().map(|dir| {
        let row = row! {
            directory: &dir.path,
            state: &dir.state,
            partitions: dir.partitions,
            size_bytes: Cell::bytes(dir.size_bytes),
            free_bytes: Cell::bytes(dir.usable_bytes),
            total_bytes: Cell::bytes(dir.total_bytes),
            moves_in: dir.moves_in,
            moves_out: dir.moves_out,
        };
        with_load(row, dir.load)
    });
    let path = |place: i32| Some(&layout.log_dirs.get(usize::try_from(place).ok()?)?.path);
    let partitions = layout.partitions.iter().map(|partition| {
        let row = row! {
            topic: &partition.topic,
            partition: partition.index,
            leader: partition.is_leader,
            shard: partition.shard,
            pinned: partition.is_pinned,
            directory: path(partition.log_dir),
            moving_to: path(partition.future_log_dir),
            size_bytes: Cell::bytes(partition.size_bytes),
        };
        with_load(row, partition.load)
    });
    [
        Table::single("broker", summary),
        Table::new("shards", shards),
        Table::new("directories", directories),
        Table::new("partitions", partitions),
    ]
}

fn with_load(mut row: Row, load: Load) -> Row {
    row.extend(row! {
        requests_per_second: load.requests_per_second,
        in_bytes_per_second: Cell::bytes(load.bytes_in_per_second),
        out_bytes_per_second: Cell::bytes(load.bytes_out_per_second),
    });
    row
}
