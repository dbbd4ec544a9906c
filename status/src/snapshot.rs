//! A node at one moment, as plain data. Counters and histograms run from the start of the process.
//!
//! Names of groups, racks, hosts and paths are raw text: whoever shows them must escape them.

use std::ops::AddAssign;
use std::time::Duration;

use crate::Histogram;

#[derive(Clone, Debug, Default)]
pub struct Snapshot {
    pub node: Node,
    /// None unless this node is a controller.
    pub controller: Option<Controller>,
    /// By id.
    pub brokers: Vec<Broker>,
    pub shards: Vec<Shard>,
    /// In the order of `log.dirs`, and then `metadata.log.dir` if it is not among them.
    pub disks: Vec<Disk>,
    /// All of the cluster's, by name.
    pub topics: Vec<Topic>,
    /// By name.
    pub groups: Vec<Group>,
    pub moves: Vec<Move>,
    /// How many of this broker's replicas have changed shards, and directories.
    pub shard_moves: u64,
    pub disk_moves: u64,
    /// The kinds that have been served.
    pub requests: Vec<Requests>,
    pub guards: Guards,
    /// The brokers that did not say in time what they know of groups and offsets.
    pub silent_brokers: Vec<i32>,
}

#[derive(Clone, Debug, Default)]
pub struct Node {
    /// -1 until it has one.
    pub id: i32,
    pub version: &'static str,
    /// Empty until it is known.
    pub cluster_id: String,
    pub is_broker: bool,
    /// The active controller, if it is known.
    pub controller_id: Option<i32>,
    /// Why `/health` fails, and why `/ready` does.
    pub unhealthy: Option<String>,
    pub unready: Option<String>,
    /// Since 1970.
    pub started_at: Duration,
    pub uptime: Duration,
    pub cpu_time: Duration,
    pub resident_bytes: u64,
    pub open_files: u64,
    pub open_files_max: u64,
}

/// The counters are of what this node has decided while it was active.
#[derive(Clone, Copy, Debug, Default)]
pub struct Controller {
    pub is_active: bool,
    pub epoch: i32,
    pub metadata_offset: u64,
    pub elections: u64,
    pub unclean_elections: u64,
    pub isr_shrinks: u64,
    pub isr_expansions: u64,
}

#[derive(Clone, Debug, Default)]
pub struct Broker {
    pub id: i32,
    pub rack: Option<String>,
    /// Each as `LISTENER://host:port`.
    pub endpoints: Vec<String>,
    pub state: BrokerState,
    /// `member`, `drained` or `leaving`.
    pub standing: &'static str,
    pub replicas: u64,
    pub leaders: u64,
    /// Only in [`Scope::Cluster`](crate::Scope), and once the controller has a report.
    pub load: Option<BrokerLoad>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum BrokerState {
    #[default]
    Active,
    Stopping,
    Fenced,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct BrokerLoad {
    pub used_bytes: u64,
    pub total_bytes: u64,
    pub bytes_in_per_second: u64,
    pub bytes_out_per_second: u64,
}

#[derive(Clone, Debug, Default)]
pub struct Shard {
    pub core: usize,
    /// It has not answered in time, so all that it counts is as of its last answer.
    pub is_silent: bool,
    /// The share of the last second in which it ran.
    pub busy: f64,
    pub busy_time: Duration,
    /// The rounds of its loop that took too long, and their time.
    pub stalls: u64,
    pub stalled_time: Duration,
    pub mailbox_messages: u64,
    pub connections: u64,
    pub replicas: u64,
    pub leaders: u64,
    pub requests: u64,
    /// To and from its replicas, replication included.
    pub written_bytes: u64,
    pub read_bytes: u64,
    pub memory: Vec<Pool>,
}

/// One share of `shard.memory.bytes`.
#[derive(Clone, Copy, Debug, Default)]
pub struct Pool {
    /// `requests`, `replies`, `tails` or `sessions`.
    pub name: &'static str,
    pub used_bytes: u64,
    pub limit_bytes: u64,
}

#[derive(Clone, Debug, Default)]
pub struct Disk {
    pub path: String,
    /// Why it is offline.
    pub failure: Option<String>,
    pub is_full: bool,
    pub is_draining: bool,
    /// Of its filesystem. Both are 0 until it has been measured.
    pub total_bytes: u64,
    pub free_bytes: u64,
    pub replicas: u64,
    pub log_bytes: u64,
    pub written_bytes: u64,
    /// Whether from memory or from the disk.
    pub read_bytes: u64,
    pub writes: Histogram,
    pub syncs: Histogram,
    pub reads: Histogram,
}

#[derive(Clone, Debug, Default)]
pub struct Topic {
    pub name: String,
    /// By index.
    pub partitions: Vec<Partition>,
    /// On this broker.
    pub traffic: Traffic,
}

#[derive(Clone, Debug, Default)]
pub struct Partition {
    pub leader: Option<i32>,
    /// The first is the preferred leader.
    pub replicas: Vec<i32>,
    pub isr: Vec<i32>,
    /// The replicas that their brokers cannot use.
    pub offline: Vec<i32>,
    /// Fewer are in sync than it should have, not counting those that a move adds.
    pub is_under_replicated: bool,
    pub min_isr: usize,
    /// This broker's replica.
    pub local: Option<Replica>,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Replica {
    /// Places in [`Snapshot::shards`] and [`Snapshot::disks`].
    pub shard: usize,
    pub disk: usize,
    pub start_offset: i64,
    pub high_watermark: i64,
    pub end_offset: i64,
    pub size_bytes: u64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Traffic {
    /// Appended as the leader.
    pub records_in: u64,
    pub bytes_in: u64,
    /// To consumers.
    pub bytes_out: u64,
    pub replication_bytes_in: u64,
    pub replication_bytes_out: u64,
}

#[derive(Clone, Debug, Default)]
pub struct Group {
    pub name: String,
    pub coordinator: i32,
    /// Kafka's word, such as `Stable` or `Empty`.
    pub state: String,
    pub members: u64,
    /// By name.
    pub topics: Vec<GroupTopic>,
}

#[derive(Clone, Debug, Default)]
pub struct GroupTopic {
    pub name: String,
    /// Those with a committed offset, by index.
    pub partitions: Vec<Progress>,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Progress {
    pub index: i32,
    pub committed_offset: i64,
    /// Up to the high watermark. None if no leader has said where that is.
    pub lag: Option<u64>,
}

/// One that is under way. A move between shards takes a moment, and is only counted.
#[derive(Clone, Debug)]
pub struct Move {
    pub topic: String,
    pub index: i32,
    pub route: Route,
    /// What has been copied, and what is to be in all, if that is known.
    pub progress_bytes: Option<(u64, u64)>,
}

#[derive(Clone, Debug)]
pub enum Route {
    Brokers {
        from: Vec<i32>,
        to: Vec<i32>,
        is_balancers: bool,
    },
    /// Places in [`Snapshot::disks`].
    Disks {
        from: usize,
        to: usize,
    },
}

/// The requests of one kind.
#[derive(Clone, Debug, Default)]
pub struct Requests {
    /// Such as `Produce`. Fetches are `FetchConsumer` and `FetchFollower`.
    pub api: String,
    /// Until the reply is ready to be sent.
    pub duration: Histogram,
    /// Those that it has.
    pub stages: Vec<(&'static str, Histogram)>,
    /// For each error's name, the replies that had it.
    pub errors: Vec<(String, u64)>,
    pub slow: u64,
}

/// What limits, logins, ACLs and quotas have held back.
#[derive(Clone, Copy, Debug, Default)]
pub struct Guards {
    pub refused_connections: u64,
    pub shed_connections: u64,
    pub failed_handshakes: u64,
    pub failed_logins: u64,
    pub denials: u64,
    pub throttled_requests: u64,
    pub throttled_time: Duration,
}

impl Partition {
    pub fn is_under_min_isr(&self) -> bool {
        self.leader.is_some() && self.isr.len() < self.min_isr
    }
}

impl GroupTopic {
    /// None unless every partition's is known, since a part of it would look like progress.
    pub fn lag(&self) -> Option<u64> {
        self.partitions.iter().try_fold(0u64, |sum, it| Some(sum.saturating_add(it.lag?)))
    }
}

impl AddAssign for Guards {
    fn add_assign(&mut self, other: Self) {
        self.refused_connections += other.refused_connections;
        self.shed_connections += other.shed_connections;
        self.failed_handshakes += other.failed_handshakes;
        self.failed_logins += other.failed_logins;
        self.denials += other.denials;
        self.throttled_requests += other.throttled_requests;
        self.throttled_time += other.throttled_time;
    }
}

impl AddAssign for Traffic {
    #[inline]
    fn add_assign(&mut self, other: Self) {
        self.records_in += other.records_in;
        self.bytes_in += other.bytes_in;
        self.bytes_out += other.bytes_out;
        self.replication_bytes_in += other.replication_bytes_in;
        self.replication_bytes_out += other.replication_bytes_out;
    }
}
