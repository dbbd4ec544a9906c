//! The document that the page polls. Counters go out as they are, and the page makes rates of them.

use serde_json::{Value, json};

use super::listing::listing;
use super::problems::problems;
use super::query::Query;
use super::{groups, topics};
use crate::snapshot::{Broker, BrokerState, Disk, Move, Requests, Route, Shard, Traffic};
use crate::{Histogram, Snapshot};

pub(super) fn report(snapshot: &Snapshot, query: &Query) -> Value {
    let mut brokers = Vec::from_iter(&snapshot.brokers);
    brokers.sort_by_key(|broker| broker.state == BrokerState::Active);
    let mut traffic = Traffic::default();
    snapshot.topics.iter().for_each(|topic| traffic += topic.traffic);
    json!({
        "node": node(snapshot),
        "problems": problems(snapshot),
        "totals": totals(snapshot),
        "traffic": topics::traffic(&traffic),
        "requests": requests(&snapshot.requests),
        "boundsUs": Histogram::BOUNDS_US,
        "shards": Value::from_iter(snapshot.shards.iter().map(shard)),
        "disks": Value::from_iter(snapshot.disks.iter().map(disk)),
        "brokers": listing(&brokers, query.page("brokers"), |it| broker(it)),
        "moves": listing(&snapshot.moves, query.page("moves"), |it| movement(it, &snapshot.disks)),
        "topics": topics::list(snapshot, query),
        "topic": topics::opened(snapshot, query),
        "groups": groups::list(snapshot, query),
        "group": groups::opened(snapshot, query),
    })
}

fn node(Snapshot { node, .. }: &Snapshot) -> Value {
    json!({
        "id": (node.id >= 0).then_some(node.id),
        "isBroker": node.is_broker,
        "isReady": node.unready.is_none(),
        "version": node.version,
        "clusterId": node.cluster_id,
        "controllerId": node.controller_id,
        "startedAtMs": node.started_at.as_millis() as u64,
        "uptimeMs": node.uptime.as_millis() as u64,
        "residentBytes": node.resident_bytes,
    })
}

fn totals(snapshot: &Snapshot) -> Value {
    let Snapshot { brokers, topics, groups, .. } = snapshot;
    json!({
        "activeBrokers": brokers.iter().filter(|it| it.state == BrokerState::Active).count(),
        "topics": topics.len(),
        "partitions": topics.iter().map(|topic| topic.partitions.len()).sum::<usize>(),
        "groups": groups.len(),
    })
}

fn requests(kinds: &[Requests]) -> Value {
    let count = |is_wanted: fn(&str) -> bool| -> u64 {
        kinds.iter().filter(|kind| is_wanted(&kind.api)).map(|kind| kind.duration.count()).sum()
    };
    let none = Requests::default();
    let produce = kinds.iter().find(|kind| kind.api == "Produce").unwrap_or(&none);
    let stage = |(name, time): &(&str, Histogram)| json!({ "name": name, "sumUs": time.sum_us });
    json!({
        "all": count(|_| true),
        "produces": produce.duration.count(),
        "fetches": count(|api| api.starts_with("Fetch")),
        "produceTimes": produce.duration.counts,
        "produceStages": Value::from_iter(produce.stages.iter().map(stage)),
    })
}

fn shard(shard: &Shard) -> Value {
    json!({
        "core": shard.core,
        "isSilent": shard.is_silent,
        "busy": shard.busy,
        "requests": shard.requests,
        "replicas": shard.replicas,
        "connections": shard.connections,
        "stalls": shard.stalls,
        "memoryBytes": shard.memory.iter().map(|pool| pool.used_bytes).sum::<u64>(),
    })
}

fn disk(disk: &Disk) -> Value {
    let state = match disk {
        Disk { failure: Some(_), .. } => "offline",
        Disk { is_full: true, .. } => "full",
        Disk { is_draining: true, .. } => "draining",
        _ => "online",
    };
    json!({
        "path": disk.path,
        "state": state,
        "totalBytes": disk.total_bytes,
        "freeBytes": disk.free_bytes,
        "writtenBytes": disk.written_bytes,
        "readBytes": disk.read_bytes,
        "writeTimes": disk.writes.counts,
        "syncTimes": disk.syncs.counts,
    })
}

fn broker(broker: &Broker) -> Value {
    let state = match broker.state {
        BrokerState::Active => "active",
        BrokerState::Stopping => "stopping",
        BrokerState::Fenced => "fenced",
    };
    // A fenced broker's last report says nothing of the present.
    let load = broker.load.filter(|_| broker.state != BrokerState::Fenced).map(|load| {
        json!({
            "usedBytes": load.used_bytes,
            "totalBytes": load.total_bytes,
            "bytesInPerSecond": load.bytes_in_per_second,
            "bytesOutPerSecond": load.bytes_out_per_second,
        })
    });
    json!({
        "id": broker.id,
        "state": state,
        "standing": broker.standing,
        "rack": broker.rack,
        "endpoints": broker.endpoints,
        "leaders": broker.leaders,
        "replicas": broker.replicas,
        "load": load,
    })
}

fn movement(movement: &Move, disks: &[Disk]) -> Value {
    let path = |place: usize| disks.get(place).map(|disk| &disk.path);
    let (kind, from, to) = match &movement.route {
        Route::Brokers { from, to, is_balancers: true } => ("balancer", json!(from), json!(to)),
        Route::Brokers { from, to, .. } => ("reassignment", json!(from), json!(to)),
        &Route::Disks { from, to } => ("directory", json!([path(from)]), json!([path(to)])),
    };
    json!({
        "topic": movement.topic,
        "index": movement.index,
        "kind": kind,
        "from": from,
        "to": to,
        "progressBytes": movement.progress_bytes,
    })
}
