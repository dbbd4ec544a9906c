//! The settings that a broker starts with, checked and typed.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::time::Duration;

use protocol::{BrokerId, Str};
use tracing::Level;

use super::layers::Overrides;
use super::listeners::{Listener, Listeners};
use super::quorum;
use super::sources::{ConfigError, Given, Notice};
use super::value::quoted;

/// What is fixed from start to stop. Topic defaults can change, and come from [`super::Layers`].
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Settings {
    pub node_id: BrokerId,
    pub cluster_id: Option<Str>,
    pub rack: Option<Str>,
    /// The listeners for clients: at least one.
    pub listeners: Vec<Listener>,
    /// At least one.
    pub log_dirs: Vec<PathBuf>,
    pub metadata_log_dir: Option<PathBuf>,
    /// Ascending. `None` is every CPU that the process may use.
    pub cores: Option<Vec<usize>>,
    /// Each shard's budget for requests, tails and replies.
    pub shard_memory_bytes: usize,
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
    pub connections_max: usize,
    /// `None` leaves the size to the kernel, which tunes it.
    pub socket_send_buffer_bytes: Option<usize>,
    pub socket_receive_buffer_bytes: Option<usize>,
    pub listen_backlog: Option<u32>,
    pub retention_check_interval: Duration,
    pub checkpoint_interval: Duration,
    pub producer_expiry_ms: i64,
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
        given.add_environment(env);
        given.add_overrides(overrides)?;
        let notices = given.check()?;

        let listeners = Listeners::read(&mut given, if file.is_some() { "" } else { "127.0.0.1" })?;
        if file.is_none() && !given.has("log.dir") {
            given.fill("log.dirs", "./data");
        }
        let node_id = node_id(&given)?;
        given.fill("node.id", node_id);
        given.fill("broker.id", node_id);
        given.fill("process.roles", "broker,controller");
        quorum::check_alone(&given, node_id, &listeners)?;
        Ok((Self::read(&given, node_id, listeners.clients)?, notices))
    }

    /// As if started with no file and these overrides.
    #[cfg(test)]
    pub fn for_tests(pairs: &[(&str, &str)]) -> Self {
        let overrides: Vec<_> = pairs.iter().map(|(key, value)| format!("{key}={value}")).collect();
        Self::load(None, &overrides, []).unwrap().0
    }

    fn read(
        given: &Given,
        node_id: BrokerId,
        listeners: Vec<Listener>,
    ) -> Result<Self, ConfigError> {
        let get = |name| given.get(name);
        let explicit = |name| given.has(name).then(|| get(name));
        // A period of 0 would keep a shard spinning.
        let period = |name| Duration::from_millis(get(name).integer::<u64>().max(1));
        let log_dirs = explicit("log.dirs").unwrap_or_else(|| get("log.dir"));
        Ok(Self {
            node_id,
            cluster_id: cluster_id(given)?,
            rack: get("broker.rack").text().map(Str::from),
            listeners,
            log_dirs: log_dirs.list().into_iter().map(PathBuf::from).collect(),
            metadata_log_dir: get("metadata.log.dir").text().map(PathBuf::from),
            cores: cores(given)?,
            shard_memory_bytes: get("shard.memory.bytes").integer(),
            log_level: get("shard.log.level").to_string().parse().unwrap_or(Level::INFO),
            auto_create_topics: get("auto.create.topics.enable").boolean(),
            delete_topic_enable: get("delete.topic.enable").boolean(),
            num_partitions: get("num.partitions").integer(),
            default_replication_factor: get("default.replication.factor").integer(),
            request_bytes_max: get("socket.request.max.bytes").integer(),
            fetch_bytes_max: get("fetch.max.bytes").integer(),
            fetch_session_slots: get("max.incremental.fetch.session.cache.slots").integer(),
            partitions_per_describe_max: get("max.request.partition.size.limit").integer(),
            connection_idle_max: get("connections.max.idle.ms")
                .integer_if_fits()
                .map(Duration::from_millis),
            connections_max: get("max.connections").integer(),
            socket_send_buffer_bytes: explicit("socket.send.buffer.bytes")
                .and_then(|bytes| bytes.integer_if_fits()),
            socket_receive_buffer_bytes: explicit("socket.receive.buffer.bytes")
                .and_then(|bytes| bytes.integer_if_fits()),
            listen_backlog: explicit("socket.listen.backlog.size").map(|size| size.integer()),
            retention_check_interval: period("log.retention.check.interval.ms"),
            checkpoint_interval: period("log.flush.offset.checkpoint.interval.ms"),
            producer_expiry_ms: get("producer.id.expiration.ms").integer(),
            given: given.to_overrides(),
        })
    }
}

fn node_id(given: &Given) -> Result<BrokerId, ConfigError> {
    let id = |name| given.get(name).integer_if_fits().filter(|&id: &i32| id >= 0);
    match (id("node.id"), id("broker.id")) {
        (Some(node), Some(broker)) if node != broker => {
            Err(given.error("broker.id", format!("{broker} differs from node.id, which is {node}")))
        }
        (node, broker) => Ok(BrokerId(node.or(broker).unwrap_or(1))),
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

fn cores(given: &Given) -> Result<Option<Vec<usize>>, ConfigError> {
    /// The most CPUs that Linux can be built for.
    const CPUS_MAX: usize = 8192;
    let mut cores = BTreeSet::<usize>::new();
    for item in given.get("shard.cores").list() {
        let (first, last) = item.split_once('-').unwrap_or((item, item));
        match (first.trim().parse::<usize>(), last.trim().parse()) {
            (Ok(first), Ok(last)) if first <= last && last < CPUS_MAX => cores.extend(first..=last),
            _ => {
                let problem = format!("{} is not a CPU number or a range like 0-3", quoted(item));
                return Err(given.error("shard.cores", problem));
            }
        }
    }
    Ok((!cores.is_empty()).then(|| cores.into_iter().collect()))
}
