//! Putting the threads' answers together into one snapshot. No I/O.

use std::collections::BTreeMap;

use protocol::BrokerId;
use protocol::balance::{Balance, Standing};
use status::Snapshot;
use status::snapshot::{Broker, BrokerLoad, BrokerState, Disk, Move, Partition, Route, Topic};

use crate::metadata::{self, BrokerStatus, Endpoint, Image, PartitionId};
use crate::node::{Census, Outlook, add_up};

/// Fills in all that the metadata says.
pub(super) fn cluster(snapshot: &mut Snapshot, outlook: &Outlook) {
    let Outlook { image, controller_id, controller } = outlook;
    snapshot.node.cluster_id = image.cluster_id().map(ToString::to_string).unwrap_or_default();
    (snapshot.node.controller_id, snapshot.controller) =
        (controller_id.map(|id| id.0), *controller);
    let mut brokers: BTreeMap<_, _> =
        image.brokers().map(|it| (it.id, describe_broker(it))).collect();
    for topic in image.topics() {
        for (index, partition) in (0..).zip(&topic.partitions) {
            for id in &partition.replicas {
                if let Some(broker) = brokers.get_mut(id) {
                    broker.replicas += 1;
                    broker.leaders += u64::from(partition.leader == *id);
                }
            }
            if partition.is_moving() {
                let (from, to) = (numbers(partition.origin()), numbers(partition.target()));
                let route =
                    Route::Brokers { from, to, is_balancers: partition.is_balancers_move() };
                let topic = topic.name.to_string();
                snapshot.moves.push(Move { topic, index, route, progress_bytes: None });
            }
        }
        let partitions = topic.partitions.iter().map(describe_partition).collect();
        snapshot.topics.push(Topic {
            name: topic.name.to_string(),
            partitions,
            ..Topic::default()
        });
    }
    snapshot.brokers = brokers.into_values().collect();
}

/// Adds what the shards have counted. The snapshot's topics are those of `image`.
pub(super) fn broker(
    snapshot: &mut Snapshot,
    image: &Image,
    censuses: &[&Census],
    disks: Vec<Disk>,
) {
    let places: foldhash::HashMap<_, _> =
        image.topics().map(|topic| topic.id).zip(0usize..).collect();
    let place = |id: PartitionId| Some((*places.get(&id.topic_id)?, id.index.0 as usize));
    let mut requests = BTreeMap::new();
    snapshot.disks = disks;
    for census in censuses {
        let mut shard = census.shard.clone();
        for &(id, replica) in &census.replicas {
            let disk = &mut snapshot.disks[replica.disk];
            (disk.replicas, disk.log_bytes) =
                (disk.replicas + 1, disk.log_bytes + replica.size_bytes);
            if let Some((topic, index)) = place(id)
                && let Some(partition) = snapshot.topics[topic].partitions.get_mut(index)
            {
                partition.local = Some(replica);
                shard.leaders += u64::from(partition.leader == Some(snapshot.node.id));
            }
        }
        snapshot.shards.push(shard);
        for (name, traffic) in &census.topics {
            if let Some(&topic) = image.topic_ids().get(name).and_then(|id| places.get(id)) {
                snapshot.topics[topic].traffic += *traffic;
            }
        }
        for (sum, more) in snapshot.disks.iter_mut().zip(&census.disks) {
            sum.written_bytes += more.written_bytes;
            sum.read_bytes += more.read_bytes;
            sum.writes += more.writes;
            sum.syncs += more.syncs;
            sum.reads += more.reads;
        }
        for (kind, more) in &census.requests {
            requests
                .entry(kind)
                .and_modify(|sum| add_up(sum, more))
                .or_insert_with(|| more.clone());
        }
        snapshot.guards += census.guards;
    }
    snapshot.requests = requests.into_values().collect();
    moves_within(snapshot, image, censuses);
}

/// Adds what the controller knows of the brokers' load, and of how far moves have come.
pub(super) fn balance(snapshot: &mut Snapshot, balance: &Balance) {
    for broker in &mut snapshot.brokers {
        let report = balance.brokers.iter().find(|it| it.id.0 == broker.id && it.total_bytes >= 0);
        broker.load = report.map(|it| BrokerLoad {
            used_bytes: it.used_bytes as u64,
            total_bytes: it.total_bytes as u64,
            bytes_in_per_second: it.bytes_in_per_second as u64,
            bytes_out_per_second: it.bytes_out_per_second as u64,
        });
    }
    let sized = balance.moves.iter().filter(|it| it.size_bytes >= 0);
    let sized: BTreeMap<_, _> = sized.map(|it| ((it.topic.as_str(), it.index.0), it)).collect();
    for moving in snapshot.moves.iter_mut().filter(|it| matches!(it.route, Route::Brokers { .. })) {
        let known = sized.get(&(&moving.topic, moving.index));
        moving.progress_bytes =
            known.map(|it| (it.copied_bytes.max(0) as u64, it.size_bytes as u64));
    }
}

fn moves_within(snapshot: &mut Snapshot, image: &Image, censuses: &[&Census]) {
    let views = censuses.iter().map(|census| &census.moves);
    let Some(moves) = views.max_by_key(|it| it.shard_moves + it.directory_moves) else { return };
    (snapshot.shard_moves, snapshot.disk_moves) = (moves.shard_moves, moves.directory_moves);
    moves.draining.iter().for_each(|&disk| snapshot.disks[disk].is_draining = true);
    let replicas = censuses.iter().flat_map(|census| &census.replicas);
    snapshot.moves.extend(replicas.filter_map(|(id, replica)| {
        let future = moves.futures.get(id)?;
        Some(Move {
            topic: image.topic_by_id(id.topic_id)?.name.to_string(),
            index: id.index.0,
            route: Route::Disks { from: replica.disk, to: future.directory },
            progress_bytes: Some((future.size_bytes(), replica.size_bytes)),
        })
    }));
}

fn describe_broker(broker: &metadata::Broker) -> Broker {
    let show = |Endpoint { listener, host, port }: &Endpoint| match host.contains(':') {
        true => format!("{listener}://[{host}]:{port}"),
        false => format!("{listener}://{host}:{port}"),
    };
    Broker {
        id: broker.id.0,
        rack: broker.rack.as_ref().map(ToString::to_string),
        endpoints: broker.endpoints.iter().map(show).collect(),
        state: match broker.status {
            BrokerStatus::Active => BrokerState::Active,
            BrokerStatus::ShuttingDown => BrokerState::Stopping,
            BrokerStatus::Fenced => BrokerState::Fenced,
        },
        standing: match broker.standing {
            Standing::Member => "member",
            Standing::Drained => "drained",
            Standing::Leaving | Standing::Unregistered => "leaving",
        },
        ..Broker::default()
    }
}

fn describe_partition(partition: &metadata::Partition) -> Partition {
    Partition {
        leader: (partition.leader != BrokerId::NONE).then_some(partition.leader.0),
        replicas: numbers(partition.replicas.iter().copied()),
        isr: numbers(partition.isr.iter().copied()),
        offline: numbers(partition.offline.iter().copied()),
        is_under_replicated: partition.isr.len() < partition.origin().count(),
        min_isr: partition.min_isr as usize,
        local: None,
    }
}

fn numbers(ids: impl Iterator<Item = BrokerId>) -> Vec<i32> {
    ids.map(|id| id.0).collect()
}
