//! Every metric. The table in `docs/monitoring.md` is made from this file.

use std::borrow::Cow;

use crate::exposition::{Exposition, Value};
use crate::snapshot::*;

const COUNTER: &str = "counter";
const GAUGE: &str = "gauge";
const HISTOGRAM: &str = "histogram";

/// A client may choose a name of 32 KiB, which would be repeated in each of its series.
const LABEL_BYTES_MAX: usize = 255;

pub(crate) fn text(snapshot: &Snapshot, shows_partitions: bool) -> String {
    expose(snapshot, shows_partitions).text
}

fn expose(snapshot: &Snapshot, shows_partitions: bool) -> Exposition {
    let mut out = Exposition::default();
    node(&mut out, &snapshot.node);
    controller(&mut out, snapshot);
    replicas(&mut out, snapshot);
    topics(&mut out, &snapshot.topics);
    groups(&mut out, snapshot);
    requests(&mut out, &snapshot.requests);
    guards(&mut out, &snapshot.guards);
    shards(&mut out, &snapshot.shards);
    disks(&mut out, &snapshot.disks);
    if shows_partitions {
        partitions(&mut out, snapshot);
    }
    out
}

fn single(out: &mut Exposition, (kind, name): Name, value: impl Value, help: &'static str) {
    out.metric(kind, name, [], help).sample([], value);
}

/// A metric's type and its name.
type Name = (&'static str, &'static str);

#[rustfmt::skip]
fn node(out: &mut Exposition, node: &Node) {
    out.metric(GAUGE, "shardlog_node_info", ["node_id", "cluster_id", "version"], "Always 1.")
        .sample([&node.id, &node.cluster_id, &node.version], true);
    single(out, (GAUGE, "shardlog_healthy"), node.unhealthy.is_none(), "1 while /health succeeds.");
    single(out, (GAUGE, "shardlog_ready"), node.unready.is_none(), "1 while /ready succeeds.");
    single(out, (GAUGE, "process_start_time_seconds"), node.started_at, "When the process started, since 1970.");
    single(out, (COUNTER, "process_cpu_seconds_total"), node.cpu_time, "CPU time of all threads.");
    single(out, (GAUGE, "process_resident_memory_bytes"), node.resident_bytes, "Resident memory, without the page cache.");
    single(out, (GAUGE, "process_open_fds"), node.open_files, "Open file descriptors.");
    single(out, (GAUGE, "process_max_fds"), node.open_files_max, "The limit on them.");
}

#[rustfmt::skip]
fn controller(out: &mut Exposition, snapshot: &Snapshot) {
    let own = snapshot.controller;
    let is_active = own.is_some_and(|it| it.is_active);
    single(out, (GAUGE, "shardlog_controller_active"), is_active, "1 on the active controller.");
    let mut of_controller = |kind, name, value: fn(Controller) -> u64, help| {
        out.metric(kind, name, [], help).set(own.map(value));
    };
    of_controller(GAUGE, "shardlog_controller_epoch", |it| it.epoch.max(0) as u64, "Rises with each election of a controller.");
    of_controller(GAUGE, "shardlog_controller_metadata_offset", |it| it.metadata_offset, "How far this controller's metadata is committed.");
    of_controller(COUNTER, "shardlog_controller_leader_elections_total", |it| it.elections, "Partitions that this controller has given another leader.");
    of_controller(COUNTER, "shardlog_controller_unclean_leader_elections_total", |it| it.unclean_elections, "Of those, leaders that may lack committed records.");
    of_controller(COUNTER, "shardlog_controller_isr_shrinks_total", |it| it.isr_shrinks, "Changes by this controller that took replicas out of an in-sync set.");
    of_controller(COUNTER, "shardlog_controller_isr_expansions_total", |it| it.isr_expansions, "Changes that added some.");

    // Only one node speaks for the cluster, and it is the one whose metadata cannot be stale.
    let mut metric = out.metric(GAUGE, "shardlog_cluster_broker_active", ["broker", "standing"], "1 unless the broker is fenced or stopping.");
    for broker in snapshot.brokers.iter().filter(|_| is_active) {
        metric.sample([&broker.id, &broker.standing], broker.state == BrokerState::Active);
    }
    let mut of_cluster = |name, count: usize, help| out.metric(GAUGE, name, [], help).set(is_active.then_some(count));
    let all = || snapshot.topics.iter().flat_map(|topic| &topic.partitions);
    let is_unpreferred = |it: &&Partition| it.leader.is_some() && it.leader.as_ref() != it.replicas.first();
    let moves = snapshot.moves.iter().filter(|it| matches!(it.route, Route::Brokers { .. }));
    of_cluster("shardlog_cluster_topics", snapshot.topics.len(), "Topics.");
    of_cluster("shardlog_cluster_partitions", all().count(), "Partitions.");
    of_cluster("shardlog_cluster_offline_partitions", all().filter(|it| it.leader.is_none()).count(), "Partitions without a leader.");
    of_cluster("shardlog_cluster_unpreferred_leaders", all().filter(is_unpreferred).count(), "Partitions that their first replica does not lead.");
    of_cluster("shardlog_cluster_reassigning_partitions", moves.count(), "Partitions that are moving between brokers.");
}

#[rustfmt::skip]
fn replicas(out: &mut Exposition, snapshot: &Snapshot) {
    let id = snapshot.node.id;
    let all = || snapshot.topics.iter().flat_map(|topic| &topic.partitions);
    let led = || all().filter(|it| it.leader == Some(id));
    let mut count = |name, count: usize, help| single(out, (GAUGE, name), count, help);
    count("shardlog_replicas", all().filter(|it| it.replicas.contains(&id)).count(), "Replicas that are assigned to this broker.");
    count("shardlog_offline_replicas", all().filter(|it| it.offline.contains(&id)).count(), "Of those, the ones that are damaged or on a failed disk.");
    count("shardlog_leaders", led().count(), "Partitions that this broker leads.");
    count("shardlog_under_replicated_partitions", led().filter(|it| it.is_under_replicated).count(), "Of those, the ones with a replica out of sync.");
    count("shardlog_at_min_isr_partitions", led().filter(|it| it.isr.len() == it.min_isr).count(), "The ones with just min.insync.replicas in sync.");
    count("shardlog_under_min_isr_partitions", led().filter(|it| it.is_under_min_isr()).count(), "The ones with fewer, which refuse acks=all.");
    let mut moves = out.metric(COUNTER, "shardlog_replica_moves_total", ["between"], "Replicas that have moved between this broker's shards, or its disks.");
    moves.sample([&"shards"], snapshot.shard_moves);
    moves.sample([&"disks"], snapshot.disk_moves);
}

#[rustfmt::skip]
fn topics(out: &mut Exposition, topics: &[Topic]) {
    let local = |topic: &Topic| topic.partitions.iter().filter_map(|it| it.local).collect::<Vec<_>>();
    let is_here = |topic: &&Topic| topic.traffic != Traffic::default() || !local(topic).is_empty();
    let topics: Vec<_> = topics.iter().filter(is_here).collect();
    let mut each = |kind, name, value: &dyn Fn(&Topic) -> u64, help| {
        let mut metric = out.metric(kind, name, ["topic"], help);
        topics.iter().for_each(|topic| metric.sample([&topic.name], value(topic)));
    };
    each(COUNTER, "shardlog_topic_records_in_total", &|it| it.traffic.records_in, "Records appended as the leader, with transactions' markers.");
    each(COUNTER, "shardlog_topic_in_bytes_total", &|it| it.traffic.bytes_in, "Their bytes, as stored.");
    each(COUNTER, "shardlog_topic_out_bytes_total", &|it| it.traffic.bytes_out, "Bytes sent to consumers.");
    each(COUNTER, "shardlog_topic_replication_in_bytes_total", &|it| it.traffic.replication_bytes_in, "Bytes appended as a follower.");
    each(COUNTER, "shardlog_topic_replication_out_bytes_total", &|it| it.traffic.replication_bytes_out, "Bytes sent to followers.");
    each(GAUGE, "shardlog_topic_size_bytes", &|it| local(it).iter().map(|it| it.size_bytes).sum(), "The size of its replicas on this broker.");
}

#[rustfmt::skip]
fn groups(out: &mut Exposition, snapshot: &Snapshot) {
    let groups: Vec<_> = snapshot.groups.iter().map(|group| (shortened(&group.name), group)).collect();
    let mut members = out.metric(GAUGE, "shardlog_group_members", ["group"], "Members of a group that this broker coordinates.");
    groups.iter().for_each(|(name, group)| members.sample([name], group.members));
    let mut states = out.metric(GAUGE, "shardlog_group_state", ["group", "state"], "1 for its state, in Kafka's words.");
    groups.iter().for_each(|(name, group)| states.sample([name, &group.state], true));
    let mut lags = out.metric(GAUGE, "shardlog_group_lag_records", ["group", "topic"], "From its committed offsets to the high watermarks. Absent unless all are known.");
    let mut is_complete = snapshot.silent_brokers.is_empty();
    for (name, group) in &groups {
        for topic in &group.topics {
            match topic.lag() {
                Some(lag) => lags.sample([name, &topic.name], lag),
                None => is_complete = false,
            }
        }
    }
    single(out, (GAUGE, "shardlog_group_lag_complete"), is_complete, "0 if this scrape lacks some group or some lag.");
}

#[rustfmt::skip]
fn requests(out: &mut Exposition, requests: &[Requests]) {
    let mut durations = out.metric(HISTOGRAM, "shardlog_request_duration_seconds", ["api"], "From reading a request until its reply is ready. Its count is that of the requests.");
    requests.iter().for_each(|it| durations.sample([&it.api], it.duration));
    let mut stages = out.metric(HISTOGRAM, "shardlog_request_stage_seconds", ["api", "stage"], "The time in each stage.");
    for Requests { api, stages: all, .. } in requests {
        all.iter().for_each(|(stage, histogram)| stages.sample([api, stage], *histogram));
    }
    let mut errors = out.metric(COUNTER, "shardlog_request_errors_total", ["api", "error"], "Replies that had this error, for one partition or for many.");
    for Requests { api, errors: all, .. } in requests {
        all.iter().for_each(|(error, count)| errors.sample([api, error], *count));
    }
    let mut slow = out.metric(COUNTER, "shardlog_slow_requests_total", ["api"], "Requests, and sends of replies, that took longer than status.slow.ms.");
    requests.iter().for_each(|it| slow.sample([&it.api], it.slow));
}

#[rustfmt::skip]
fn guards(out: &mut Exposition, guards: &Guards) {
    single(out, (COUNTER, "shardlog_refused_connections_total"), guards.refused_connections, "Connections closed at the door, by a limit on their address or on those that have not logged in.");
    single(out, (COUNTER, "shardlog_shed_connections_total"), guards.shed_connections, "Connections closed because they held on to memory or files that others needed.");
    single(out, (COUNTER, "shardlog_failed_handshakes_total"), guards.failed_handshakes, "Connections to a client listener that ended in their TLS handshake.");
    single(out, (COUNTER, "shardlog_failed_logins_total"), guards.failed_logins, "SASL logins on one that have been refused.");
    single(out, (COUNTER, "shardlog_denied_requests_total"), guards.denials, "Requests that ACLs have refused, in whole or in part.");
    single(out, (COUNTER, "shardlog_throttled_requests_total"), guards.throttled_requests, "Requests after which a quota has held the client back.");
    single(out, (COUNTER, "shardlog_throttled_seconds_total"), guards.throttled_time, "For how long.");
}

#[rustfmt::skip]
fn shards(out: &mut Exposition, shards: &[Shard]) {
    fn each<V: Value>(out: &mut Exposition, shards: &[Shard], (kind, name): Name, value: fn(&Shard) -> V, help: &'static str) {
        let mut metric = out.metric(kind, name, ["shard"], help);
        shards.iter().enumerate().for_each(|(number, shard)| metric.sample([&number], value(shard)));
    }
    each(out, shards, (GAUGE, "shardlog_shard_responsive"), |it| !it.is_silent, "0 if it has not answered this scrape, which then repeats its last answer.");
    each(out, shards, (COUNTER, "shardlog_shard_busy_seconds_total"), |it| it.busy_time, "Its CPU time. The rate is its busy share.");
    each(out, shards, (COUNTER, "shardlog_shard_stalls_total"), |it| it.stalls, "Rounds of its loop that took over 50 ms.");
    each(out, shards, (COUNTER, "shardlog_shard_stalled_seconds_total"), |it| it.stalled_time, "Their time.");
    each(out, shards, (GAUGE, "shardlog_shard_mailbox_messages"), |it| it.mailbox_messages, "Messages that wait for it, of at most 1,024.");
    each(out, shards, (GAUGE, "shardlog_shard_connections"), |it| it.connections, "Its clients' and followers' connections.");
    each(out, shards, (GAUGE, "shardlog_shard_replicas"), |it| it.replicas, "The replicas that it owns.");
    each(out, shards, (COUNTER, "shardlog_shard_requests_total"), |it| it.requests, "Requests answered on its connections.");
    let mut pools = |name, value: fn(&Pool) -> u64, help| {
        let mut metric = out.metric(GAUGE, name, ["shard", "pool"], help);
        for (number, shard) in shards.iter().enumerate() {
            shard.memory.iter().for_each(|pool| metric.sample([&number, &pool.name], value(pool)));
        }
    };
    pools("shardlog_shard_memory_used_bytes", |it| it.used_bytes, "Its memory for requests, work, replies, tails and sessions.");
    pools("shardlog_shard_memory_limit_bytes", |it| it.limit_bytes, "Their shares of shard.memory.bytes.");
}

#[rustfmt::skip]
fn disks(out: &mut Exposition, disks: &[Disk]) {
    let mut each = |kind, name, value: fn(&Disk) -> Option<u64>, help| {
        let mut metric = out.metric(kind, name, ["path"], help);
        let known = disks.iter().filter_map(|disk| Some((disk, value(disk)?)));
        known.for_each(|(disk, value)| metric.sample([&disk.path], value));
    };
    each(GAUGE, "shardlog_disk_offline", |it| Some(it.failure.is_some().into()), "1 once the directory has failed.");
    each(GAUGE, "shardlog_disk_full", |it| Some(it.is_full.into()), "1 while it takes no new records.");
    each(GAUGE, "shardlog_disk_size_bytes", |it| (it.total_bytes > 0).then_some(it.total_bytes), "The size of its filesystem.");
    each(GAUGE, "shardlog_disk_free_bytes", |it| (it.total_bytes > 0).then_some(it.free_bytes), "What is free there.");
    each(GAUGE, "shardlog_disk_log_bytes", |it| Some(it.log_bytes), "The size of its logs.");
    each(COUNTER, "shardlog_disk_written_bytes_total", |it| Some(it.written_bytes), "Bytes appended to them.");
    each(COUNTER, "shardlog_disk_read_bytes_total", |it| Some(it.read_bytes), "Bytes fetched from them, from memory too.");
    let mut latency = out.metric(HISTOGRAM, "shardlog_disk_operation_seconds", ["path", "operation"], "How long a log's write, sync or read from files takes.");
    for Disk { path, writes, syncs, reads, .. } in disks {
        for (operation, histogram) in [("write", writes), ("sync", syncs), ("read", reads)] {
            latency.sample([path, &operation], *histogram);
        }
    }
}

#[rustfmt::skip]
fn partitions(out: &mut Exposition, snapshot: &Snapshot) {
    let mut each = |name, value: &dyn Fn(&Partition, Replica) -> Option<i64>, help| {
        let mut metric = out.metric(GAUGE, name, ["topic", "partition"], help);
        for Topic { name, partitions, .. } in &snapshot.topics {
            let known = partitions.iter().enumerate().filter_map(|(index, it)| Some((index, value(it, it.local?)?)));
            known.for_each(|(index, value)| metric.sample([name, &index], value));
        }
    };
    let in_sync = |it: &Partition, _| (it.leader == Some(snapshot.node.id)).then_some(it.isr.len() as i64);
    each("shardlog_partition_start_offset", &|_, it| Some(it.start_offset), "Where this broker's replica starts.");
    each("shardlog_partition_high_watermark", &|_, it| Some(it.high_watermark), "How far it is committed.");
    each("shardlog_partition_end_offset", &|_, it| Some(it.end_offset), "Where it ends.");
    each("shardlog_partition_size_bytes", &|_, it| Some(it.size_bytes as i64), "Its size.");
    each("shardlog_partition_in_sync_replicas", &in_sync, "On the leader, how many replicas are in sync.");

    let mut each = |name, value: fn(&Progress) -> Option<i64>, help| {
        let mut metric = out.metric(GAUGE, name, ["group", "topic", "partition"], help);
        for group in &snapshot.groups {
            let group_name = shortened(&group.name);
            for GroupTopic { name, partitions } in &group.topics {
                let known = partitions.iter().filter_map(|it| Some((it.index, value(it)?)));
                known.for_each(|(index, value)| metric.sample([&group_name, name, &index], value));
            }
        }
    };
    each("shardlog_partition_committed_offset", |it| Some(it.committed_offset), "A group's committed offset, on its coordinator.");
    each("shardlog_partition_lag_records", |it| Some(it.lag? as i64), "From there to the high watermark.");
}

/// A long name is cut, and ends in a hash (FNV-1a) that keeps it apart from others.
fn shortened(name: &str) -> Cow<'_, str> {
    if name.len() <= LABEL_BYTES_MAX {
        return name.into();
    }
    let mix = |hash: u64, byte| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3);
    let hash = name.bytes().fold(0xcbf2_9ce4_8422_2325, mix);
    format!("{}~{hash:016x}", &name[..name.floor_char_boundary(LABEL_BYTES_MAX)]).into()
}

#[cfg(test)]
mod tests;
