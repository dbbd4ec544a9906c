//! The settings that a broker starts with, checked and typed.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use protocol::{BrokerId, Str};
use security::SecurityProtocol;
use tracing::Level;

use super::authorizer;
use super::cores;
use super::disks::DiskSettings;
use super::ensemble;
use super::groups::GroupSettings;
use super::internal_topics::InternalTopic;
use super::layers::Overrides;
use super::listeners::{Listener, Listeners};
use super::providers;
use super::quorum::{Membership, Voter};
use super::quotas::QuotaSettings;
use super::sasl::SaslSettings;
use super::sources::{ConfigError, Given, Notice};
use super::status::StatusSettings;
use super::tls::TlsSettings;
use super::transactions::TransactionSettings;
use super::value::quoted;
use crate::acl::Policy;

/// What is fixed from start to stop. What can change comes from [`super::Layers`].
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Settings {
    /// `NONE` for a broker that is to be given one: see [`Self::with_node_id`].
    pub node_id: BrokerId,
    pub is_broker: bool,
    /// Whether it may be elected, as on ZooKeeper every broker may.
    pub is_controller: bool,
    /// In order of id. Those that found the quorum: after that, its log says who votes.
    pub voters: Vec<Voter>,
    /// Where else the quorum may be found, but for this node itself.
    pub bootstrap_servers: Vec<(Str, u16)>,
    pub auto_join: bool,
    pub zookeeper: Option<zookeeper::Config>,
    /// `None` lets anyone do anything.
    pub authorizer: Option<Policy>,
    pub cluster_id: Option<Str>,
    pub rack: Option<Str>,
    /// The listeners for clients: at least one on a broker, and none elsewhere.
    pub listeners: Vec<Listener>,
    /// Every voter has one.
    pub controller_listener: Option<Listener>,
    /// The name of one of `listeners`, if there are any.
    pub inter_broker_listener: Str,
    /// The name of the listener where nodes call each other, whether or not this one has it.
    pub peer_listener: Str,
    /// Of every listener that this node has or calls.
    pub protocols: BTreeMap<Str, SecurityProtocol>,
    /// At least one.
    pub log_dirs: Vec<PathBuf>,
    pub metadata_log_dir: Option<PathBuf>,
    /// Ascending. `None` is every CPU that the process may use.
    pub cores: Option<Vec<usize>>,
    /// For the control thread, and for the kernel's workers. `None` is the shards' cores.
    pub control_cores: Option<Vec<usize>>,
    pub worker_cores: Option<Vec<usize>>,
    /// For each of `log_dirs`, the cores whose shards should own its partitions. Empty means any.
    pub near_cores: Vec<Vec<usize>>,
    /// The core of each shard, filled in at start. Empty in the simulation.
    pub shard_cores: Vec<usize>,
    /// Each shard's budget for requests, tails and replies.
    pub shard_memory_bytes: usize,
    /// For each shard. 0 is no journal.
    pub journal_bytes: u64,
    /// How busy a shard must be for partitions to leave it by themselves. `None` is never.
    pub balance_busy_min: Option<f64>,
    pub log_level: Level,
    pub auto_create_topics: bool,
    pub delete_topic_enable: bool,
    pub num_partitions: i32,
    pub default_replication_factor: i16,
    pub request_bytes_max: usize,
    pub fetch_bytes_max: usize,
    pub fetch_session_slots: usize,
    pub partitions_per_describe_max: usize,
    pub connection_idle_max: Option<Duration>,
    /// `None` leaves the size to the kernel, which tunes it.
    pub socket_send_buffer_bytes: Option<usize>,
    pub socket_receive_buffer_bytes: Option<usize>,
    pub listen_backlog: Option<u32>,
    pub retention_check_interval: Duration,
    pub checkpoint_interval: Duration,
    pub heartbeat_interval: Duration,
    pub session_timeout: Duration,
    pub election_timeout: Duration,
    pub registration_timeout: Duration,
    pub controlled_shutdown: bool,
    /// Generated ids lie above this one.
    pub reserved_broker_id_max: BrokerId,
    /// How often leadership returns to the preferred replicas. `None` is never.
    pub leader_rebalance_interval: Option<Duration>,
    pub replica_lag_max: Duration,
    pub replica_fetch_wait_max: Duration,
    pub replica_socket_timeout: Duration,
    /// For one partition.
    pub replica_fetch_bytes_max: usize,
    pub replica_fetch_response_bytes_max: usize,
    pub replica_fetch_bytes_min: usize,
    /// Whether a consumer is sent to a follower in its own rack.
    pub rack_aware_fetch: bool,
    /// For this broker's registration. A leader obeys its partition's `min_isr`.
    pub min_insync_replicas: i32,
    pub cleaner_enabled: bool,
    pub tls: TlsSettings,
    pub sasl: SaslSettings,
    pub disks: DiskSettings,
    pub status: StatusSettings,
    pub quotas: QuotaSettings,
    pub groups: GroupSettings,
    pub transactions: TransactionSettings,
    pub offsets_topic: InternalTopic,
    pub transactions_topic: InternalTopic,
    /// How long a coordinator's reply waits for its records to be committed.
    pub coordinator_write_timeout: Duration,
    /// Every setting that was given, as text.
    pub(super) given: Overrides,
}

impl Settings {
    /// Reads `file`, then the `KAFKA_*` variables of `env`, then `overrides`; the last value wins.
    pub fn load(
        file: Option<&Path>,
        overrides: &[String],
        env: impl IntoIterator<Item = (String, String)>,
    ) -> Result<(Self, Vec<Notice>), ConfigError> {
        let mut given = Given::default();
        if let Some(path) = file {
            given.add_file(path)?;
        }
        let env = Vec::from_iter(env);
        let java_options = env.iter().find(|(name, _)| name == ensemble::JAVA_OPTIONS).cloned();
        given.add_environment(env.clone());
        given.add_overrides(overrides)?;
        given.fold_listener_names();
        providers::fill_in(&mut given, &env)?;
        let mut notices = given.check()?;

        let listeners = Listeners::read(&mut given, if file.is_some() { "" } else { "127.0.0.1" })?;
        if file.is_none() && !given.has("log.dir") {
            given.fill("log.dirs", "./data");
        }
        if !ensemble::is_used(&given) {
            given.fill("process.roles", "broker,controller");
        }
        let membership = Membership::read(&given, &listeners)?;
        let mut settings = Self::read(&given, membership, listeners)?;
        let (_, java_options) = java_options.unwrap_or_default();
        settings.zookeeper = ensemble::read(&given, &java_options, &mut notices)?;
        settings.tls = TlsSettings::read(&given, &settings, &mut notices)?;
        settings.sasl = SaslSettings::read(&given, &settings, &java_options, &mut notices)?;
        settings.authorizer = authorizer::read(&given, &settings)?;
        settings.check_periods(&given)?;
        settings.check_cordons(&given)?;
        let node_id = settings.node_id;
        Ok((settings.with_node_id(node_id), notices))
    }

    pub fn with_node_id(mut self, node_id: BrokerId) -> Self {
        self.node_id = node_id;
        if node_id != BrokerId::NONE {
            let names = ["node.id", "broker.id"];
            self.given.extend(names.map(|name| (name.into(), node_id.to_string().into())));
        }
        self
    }

    pub fn protocol(&self, listener: &str) -> SecurityProtocol {
        self.protocols.get(listener).copied().unwrap_or_default()
    }

    /// Whether this node alone keeps the metadata.
    pub fn is_lone_voter(&self) -> bool {
        self.is_controller
            && self.voters.len() <= 1
            && self.bootstrap_servers.is_empty()
            && self.zookeeper.is_none()
    }

    /// As if started with no file and these overrides.
    #[cfg(test)]
    pub fn for_tests(pairs: &[(&str, &str)]) -> Self {
        let overrides: Vec<_> = pairs.iter().map(|(key, value)| format!("{key}={value}")).collect();
        Self::load(None, &overrides, []).unwrap().0
    }

    /// With an open listener, and then `SASL_PLAINTEXT`.
    #[cfg(test)]
    pub fn for_tests_of_logins() -> Self {
        let login = "org.apache.kafka.common.security.plain.PlainLoginModule required user_a=b;";
        Self::for_tests(&[
            ("listeners", "PLAINTEXT://:1,SASL_PLAINTEXT://:2"),
            ("sasl.enabled.mechanisms", "PLAIN"),
            ("listener.name.sasl_plaintext.plain.sasl.jaas.config", login),
        ])
    }

    fn read(
        given: &Given,
        membership: Membership,
        listeners: Listeners,
    ) -> Result<Self, ConfigError> {
        let get = |name| given.get(name);
        let explicit = |name| given.has(name).then(|| get(name));
        // A period of 0 would keep a shard spinning.
        let period = |name| Duration::from_millis(get(name).integer::<u64>().max(1));
        let log_dirs = explicit("log.dirs").unwrap_or_else(|| get("log.dir"));
        let log_dirs: Vec<_> = log_dirs.list().into_iter().map(PathBuf::from).collect();
        let Membership { node_id, is_broker, is_controller, voters, bootstrap_servers } =
            membership;
        let is_alone =
            voters.is_empty() && bootstrap_servers.is_empty() && !ensemble::is_used(given);
        let inter_broker_listener = listeners.inter_broker(given, is_alone)?;
        Ok(Self {
            node_id,
            is_broker,
            is_controller,
            voters,
            bootstrap_servers,
            auto_join: get("controller.quorum.auto.join.enable").boolean(),
            zookeeper: None,
            authorizer: None,
            cluster_id: cluster_id(given)?,
            rack: get("broker.rack").text().map(Str::from),
            listeners: listeners.clients,
            controller_listener: listeners.controllers.into_iter().next(),
            peer_listener: match ensemble::is_used(given) {
                true => inter_broker_listener.clone(),
                false => Listeners::of_controllers(given).unwrap_or_default(),
            },
            inter_broker_listener,
            protocols: listeners.protocols,
            near_cores: cores::near(given, &log_dirs)?,
            log_dirs,
            metadata_log_dir: get("metadata.log.dir").text().map(PathBuf::from),
            cores: cores::list(given, "shard.cores")?,
            control_cores: cores::list(given, "shard.control.cores")?,
            worker_cores: cores::list(given, "shard.worker.cores")?,
            shard_cores: Vec::new(),
            shard_memory_bytes: get("shard.memory.bytes").integer(),
            journal_bytes: get("shard.journal.bytes").integer(),
            balance_busy_min: get("shard.balance.enable")
                .boolean()
                .then(|| f64::from(get("shard.balance.busy.percent").integer::<u8>()) / 100.0),
            log_level: get("shard.log.level").to_string().parse().unwrap_or(Level::INFO),
            auto_create_topics: get("auto.create.topics.enable").boolean(),
            delete_topic_enable: get("delete.topic.enable").boolean(),
            num_partitions: get("num.partitions").integer(),
            default_replication_factor: get("default.replication.factor").integer(),
            request_bytes_max: get("socket.request.max.bytes").integer(),
            // A frame's size has 31 bits, and its records are not all of it.
            fetch_bytes_max: get("fetch.max.bytes").integer::<usize>().min(1 << 30),
            fetch_session_slots: get("max.incremental.fetch.session.cache.slots").integer(),
            partitions_per_describe_max: get("max.request.partition.size.limit").integer(),
            connection_idle_max: get("connections.max.idle.ms")
                .integer_if_fits()
                .map(Duration::from_millis),
            socket_send_buffer_bytes: explicit("socket.send.buffer.bytes")
                .and_then(|bytes| bytes.integer_if_fits()),
            socket_receive_buffer_bytes: explicit("socket.receive.buffer.bytes")
                .and_then(|bytes| bytes.integer_if_fits()),
            listen_backlog: explicit("socket.listen.backlog.size").map(|size| size.integer()),
            retention_check_interval: period("log.retention.check.interval.ms"),
            checkpoint_interval: period("log.flush.offset.checkpoint.interval.ms"),
            heartbeat_interval: period("broker.heartbeat.interval.ms"),
            session_timeout: period("broker.session.timeout.ms"),
            election_timeout: period("controller.quorum.election.timeout.ms"),
            registration_timeout: period("initial.broker.registration.timeout.ms"),
            controlled_shutdown: get("controlled.shutdown.enable").boolean(),
            reserved_broker_id_max: BrokerId(get("reserved.broker.max.id").integer()),
            leader_rebalance_interval: get("auto.leader.rebalance.enable").boolean().then(|| {
                let seconds = get("leader.imbalance.check.interval.seconds").integer_if_fits();
                Duration::from_secs(seconds.unwrap_or(u32::MAX).into())
            }),
            replica_lag_max: period("replica.lag.time.max.ms"),
            replica_fetch_wait_max: period("replica.fetch.wait.max.ms"),
            replica_socket_timeout: period("replica.socket.timeout.ms"),
            replica_fetch_bytes_max: get("replica.fetch.max.bytes").integer(),
            replica_fetch_response_bytes_max: get("replica.fetch.response.max.bytes").integer(),
            replica_fetch_bytes_min: get("replica.fetch.min.bytes").integer(),
            rack_aware_fetch: rack_aware_fetch(given)?,
            min_insync_replicas: get("min.insync.replicas").integer(),
            cleaner_enabled: get("log.cleaner.enable").boolean(),
            tls: TlsSettings::default(),
            sasl: SaslSettings::default(),
            disks: DiskSettings::read(given),
            quotas: QuotaSettings::read(given)?,
            status: StatusSettings::read(given)?,
            groups: GroupSettings::read(given)?,
            transactions: TransactionSettings::read(given)?,
            offsets_topic: InternalTopic::offsets(given),
            transactions_topic: InternalTopic::transactions(given),
            coordinator_write_timeout: period("offsets.commit.timeout.ms"),
            given: given.to_overrides(),
        })
    }

    /// Refuses periods with which a healthy broker would be fenced, or an idle follower dropped.
    fn check_cordons(&self, given: &Given) -> Result<(), ConfigError> {
        const KEY: &str = "cordoned.log.dirs";
        let is_unknown = |path: &&str| !self.log_dirs.iter().any(|known| known == Path::new(path));
        match given.get(KEY).list().into_iter().find(is_unknown) {
            Some(path) => Err(given.error(KEY, format!("{} is not in log.dirs", quoted(path)))),
            None => Ok(()),
        }
    }

    fn check_periods(&self, given: &Given) -> Result<(), ConfigError> {
        // The session timeout that counts is the controller's, which a mere broker cannot know.
        if self.is_broker && self.is_controller && self.session_timeout <= self.heartbeat_interval {
            let problem = "must be longer than broker.heartbeat.interval.ms";
            return Err(given.error("broker.session.timeout.ms", problem));
        }
        for (key, limit) in [
            ("replica.lag.time.max.ms", self.replica_lag_max),
            ("replica.socket.timeout.ms", self.replica_socket_timeout),
        ] {
            if limit < self.replica_fetch_wait_max {
                return Err(given.error(key, "must be at least replica.fetch.wait.max.ms"));
            }
        }
        Ok(())
    }
}

fn rack_aware_fetch(given: &Given) -> Result<bool, ConfigError> {
    const KEY: &str = "replica.selector.class";
    const RACK_AWARE: &str = "org.apache.kafka.common.replica.RackAwareReplicaSelector";
    match given.get(KEY).text() {
        None => Ok(false),
        Some(RACK_AWARE) => Ok(true),
        Some(class) => {
            Err(given
                .error(KEY, format!("{} is unknown; there is only {RACK_AWARE}", quoted(class))))
        }
    }
}

fn cluster_id(given: &Given) -> Result<Option<Str>, ConfigError> {
    match given.get("cluster.id").text() {
        Some(id) if id.len() > 255 || !id.bytes().all(|byte| byte.is_ascii_graphic()) => {
            Err(given.error("cluster.id", "must be up to 255 ASCII characters, without spaces"))
        }
        id => Ok(id.map(Str::from)),
    }
}
