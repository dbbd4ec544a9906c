//! What a seed makes of the cluster: its nodes, their settings, its topics and its load.

use std::time::Duration;

use fastrand::Rng;
use protocol::BrokerId;

use super::{member, pick, transactor};
use crate::config::Settings;
use crate::sim::Conditions;
pub(super) use crate::sim::process::{CLIENT_PORT, CONTROLLER_PORT};

#[derive(Debug)]
pub(super) struct Shape {
    /// The brokers have the ids from 1, and dedicated controllers those after them.
    pub(super) broker_count: usize,
    pub(super) voters: Vec<BrokerId>,
    pub(super) topics: Vec<TopicShape>,
    pub(super) groups: Vec<&'static str>,
    /// Each by the group to which it commits offsets.
    pub(super) transactors: &'static [&'static str],
    /// The only faults are those of a careful rolling restart, so not even acks=1 may lose a write.
    pub(super) is_calm: bool,
    pub(super) conditions: Conditions,
    pub(super) session_timeout: Duration,
    /// The longest that a client rests between two rounds.
    pub(super) rest_max: Duration,
    log_dirs: &'static str,
    settings: Vec<(&'static str, &'static str)>,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct TopicShape {
    pub(super) name: &'static str,
    pub(super) partitions: i32,
    pub(super) factor: i16,
    pub(super) fate: Fate,
    pub(super) segment_bytes: usize,
    min_isr: i16,
    flush_messages: Option<u32>,
    allows_unclean_election: bool,
}

/// What may remove a topic's records.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Fate {
    Kept,
    Retention,
    Compaction,
    DeleteRecords,
    /// It is deleted and created again under the same name.
    Recreated,
}

impl Shape {
    pub(super) fn draw(rng: &mut Rng) -> Self {
        let broker_count = pick(rng, &[1, 3, 3, 3, 3, 3, 5, 5]);
        let first_voter = if rng.u8(..3) == 0 { broker_count + 1 } else { 1 };
        let voter_count = match (first_voter, broker_count) {
            (1, 1) => 1,
            (1, all) => pick(rng, &[1, 3, 3, all]),
            _ => pick(rng, &[1, 3]),
        };
        let is_calm = rng.u8(..8) == 0;
        let is_hasty = !is_calm && rng.u8(..4) > 0;
        let names = &["a", "b", "c"][..rng.usize(1..=3)];
        Self {
            broker_count,
            voters: (first_voter as i32..).take(voter_count).map(BrokerId).collect(),
            topics: names.iter().map(|name| TopicShape::draw(rng, name, broker_count)).collect(),
            groups: member::GROUPS.into_iter().filter(|_| rng.u8(..4) == 0).collect(),
            transactors: &transactor::GROUPS[..pick(rng, &[0, 0, 0, 1, 2, 3])],
            is_calm,
            conditions: Conditions {
                disk_delay_max: Duration::from_micros(pick(rng, &[50, 200, 3000])),
                sync_delay_max: Duration::from_millis(pick(rng, &[1, 3, 20])),
                network_delay_max: Duration::from_micros(pick(rng, &[100, 500, 5000])),
                socket_buffer_bytes: pick(rng, &[4 << 10, 256 << 10]),
                ..Conditions::default()
            },
            session_timeout: Duration::from_millis(if is_hasty { 1500 } else { 9000 }),
            rest_max: Duration::from_millis(if is_hasty { pick(rng, &[300, 1500]) } else { 3000 }),
            log_dirs: pick(rng, &["/one", "/one,/two"]),
            settings: [draw_settings(rng, is_hasty), draw_coordinators(rng, broker_count)].concat(),
        }
    }

    pub(super) fn node_ids(&self) -> impl Iterator<Item = BrokerId> + use<> {
        let last_voter = self.voters.last().map_or(0, |id| id.0);
        (1..=last_voter.max(self.broker_count as i32)).map(BrokerId)
    }

    pub(super) fn settings(&self, id: BrokerId) -> Settings {
        let (mut roles, mut listeners, name) = (Vec::new(), Vec::new(), host_name(id));
        if id.0 as usize <= self.broker_count {
            roles.push("broker");
            listeners.push(format!("PLAINTEXT://{name}:{CLIENT_PORT}"));
        }
        if self.voters.contains(&id) {
            roles.push("controller");
            listeners.push(format!("CONTROLLER://{name}:{CONTROLLER_PORT}"));
        }
        let voter = |&id: &BrokerId| format!("{id}@{}:{CONTROLLER_PORT}", host_name(id));
        let own = [
            ("node.id", id.to_string()),
            ("broker.rack", name),
            ("process.roles", roles.join(",")),
            ("listeners", listeners.join(",")),
            ("controller.listener.names", "CONTROLLER".into()),
            ("controller.quorum.voters", Vec::from_iter(self.voters.iter().map(voter)).join(",")),
            ("broker.session.timeout.ms", self.session_timeout.as_millis().to_string()),
            ("log.dirs", self.log_dirs.into()),
        ];
        let own = own.iter().map(|(key, value)| (*key, value.as_str()));
        Settings::for_tests(&Vec::from_iter(own.chain(self.settings.iter().copied())))
    }
}

pub(super) fn host_name(id: BrokerId) -> String {
    format!("node-{id}")
}

fn draw_settings(rng: &mut Rng, is_hasty: bool) -> Vec<(&'static str, &'static str)> {
    const SELECTOR: &str = "org.apache.kafka.common.replica.RackAwareReplicaSelector";
    let mut settings = vec![
        ("leader.imbalance.check.interval.seconds", "2"),
        ("log.flush.offset.checkpoint.interval.ms", "700"),
        ("replica.fetch.max.bytes", "600"),
        ("replica.fetch.response.max.bytes", "2000"),
        ("replica.selector.class", SELECTOR),
        ("log.index.interval.bytes", "200"),
        ("log.flush.interval.ms", "300"),
    ];
    settings.retain(|_| rng.u8(..3) == 0);
    settings.push(("shard.journal.bytes", pick(rng, &["0", "8000", "100000", "67108864"])));
    settings.push(("log.retention.check.interval.ms", "500"));
    settings.push(("shard.disk.reserve.bytes", "40000"));
    settings.push(("shard.scrub.interval.ms", "5000"));
    if is_hasty {
        settings.extend([
            ("broker.heartbeat.interval.ms", "300"),
            ("controller.quorum.election.timeout.ms", pick(rng, &["400", "1000"])),
            ("replica.lag.time.max.ms", pick(rng, &["600", "3000"])),
            ("replica.fetch.wait.max.ms", "250"),
            ("replica.socket.timeout.ms", "2000"),
        ]);
    }
    settings
}

fn draw_coordinators(rng: &mut Rng, broker_count: usize) -> Vec<(&'static str, &'static str)> {
    let factor = if broker_count == 1 { "1" } else { pick(rng, &["2", "3", "3"]) };
    vec![
        ("min.insync.replicas", pick(rng, &["1", "2", "2"])),
        ("offsets.topic.num.partitions", "2"),
        ("offsets.topic.replication.factor", factor),
        ("offsets.commit.timeout.ms", "1000"),
        ("transaction.state.log.num.partitions", "2"),
        ("transaction.state.log.replication.factor", factor),
        // Segments of the internal topics are never small, but they may be young.
        ("log.roll.ms", pick(rng, &["1500", "604800000"])),
        ("log.cleaner.backoff.ms", "400"),
        ("log.cleaner.delete.retention.ms", pick(rng, &["0", "1000"])),
        ("log.cleaner.min.cleanable.ratio", pick(rng, &["0.01", "0.5"])),
        ("group.initial.rebalance.delay.ms", pick(rng, &["0", "300"])),
        ("group.min.session.timeout.ms", "1000"),
        ("group.consumer.min.heartbeat.interval.ms", "300"),
        ("group.consumer.heartbeat.interval.ms", "300"),
        ("group.consumer.min.session.timeout.ms", "3000"),
        ("group.consumer.session.timeout.ms", "3000"),
    ]
}

impl TopicShape {
    fn draw(rng: &mut Rng, name: &'static str, broker_count: usize) -> Self {
        let factor = pick(rng, &[1, 2, 2, 3, 3, 3, 3, 3]).min(broker_count as i16);
        let fates = [
            Fate::Retention,
            Fate::Compaction,
            Fate::Compaction,
            Fate::DeleteRecords,
            Fate::Recreated,
        ];
        Self {
            name,
            partitions: rng.i32(1..=3),
            factor,
            fate: if name == "a" || rng.u8(..4) == 0 { Fate::Kept } else { pick(rng, &fates) },
            min_isr: pick(rng, &[1, 2, 2, 2, 3]),
            segment_bytes: pick(rng, &[1000, 20_000, 1 << 20]),
            flush_messages: pick(rng, &[None, None, None, Some(1), Some(20)]),
            allows_unclean_election: rng.u8(..12) == 0,
        }
    }

    pub(super) fn configs(&self) -> Vec<(&'static str, String)> {
        let mut configs = vec![
            ("min.insync.replicas", self.min_isr.to_string()),
            ("internal.segment.bytes", self.segment_bytes.to_string()),
            ("unclean.leader.election.enable", self.allows_unclean_election.to_string()),
        ];
        configs.extend(self.flush_messages.map(|count| ("flush.messages", count.to_string())));
        if self.fate == Fate::Retention {
            configs.extend([("retention.bytes", "3000".into()), ("retention.ms", "3000".into())]);
        }
        if self.fate == Fate::Compaction {
            configs.push(("cleanup.policy", "compact".into()));
        }
        configs
    }
}
