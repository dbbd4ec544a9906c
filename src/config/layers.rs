//! Resolves a topic's settings through the layers that can give them a value.

use std::collections::BTreeMap;
use std::path::Path;

use protocol::Str;
use protocol::records::{Compression, Rules, TimestampType};

use super::describe::Source;
use super::setting::Setting;
use super::settings::Settings;
use super::table::{BROKER, TOPIC};
use super::throttles::ThrottledReplicas;
use super::value::Value;

/// The values set on one topic, one broker or the cluster, as they were written.
pub(crate) type Overrides = BTreeMap<Str, Str>;

/// What lies beneath a topic's own overrides, weakest first.
#[derive(Clone, Copy)]
pub(crate) struct Layers<'a> {
    pub settings: &'a Settings,
    pub cluster: &'a Overrides,
    pub broker: &'a Overrides,
}

/// The value of a topic or group setting, and where it came from.
pub(super) struct Resolved<'a> {
    pub value: Value<'a>,
    /// As it was written, if that was in the setting's own unit.
    pub text: Option<&'a str>,
    pub source: Source,
}

impl<'a> Layers<'a> {
    pub fn topic_config(&self, overrides: &Overrides) -> TopicConfig {
        let mut config = TopicConfig::read(|name| self.resolve(&TOPIC[name], overrides).value);
        if self.is_held() {
            (config.retention_ms, config.retention_bytes) = (None, None);
            config.compaction_lag_min_ms = i64::MAX;
        }
        config
    }

    /// A topic's `min.insync.replicas`, unless that is left to what each broker started with.
    pub fn dynamic_min_insync_replicas(&self, overrides: &Overrides) -> Option<i32> {
        let Resolved { value, source, .. } = self.resolve(&TOPIC["min.insync.replicas"], overrides);
        matches!(source, Source::Topic | Source::Cluster).then(|| value.integer())
    }

    pub fn allows_unclean_election(&self, overrides: &Overrides) -> bool {
        self.resolve(&TOPIC["unclean.leader.election.enable"], overrides).value.boolean()
            && !self.is_held()
    }

    /// None is no limit.
    pub fn directory_move_bytes_per_second(&self) -> Option<u64> {
        self.current("replica.alter.log.dirs.io.max.bytes.per.second").integer_if_fits()
    }

    /// Whether this entry of `log.dirs` is to get no new replicas.
    pub fn is_cordoned(&self, directory: &Path) -> bool {
        self.current("cordoned.log.dirs").list().iter().any(|path| Path::new(path) == directory)
    }

    /// What a broker setting is now. This parses text, so a hot path keeps what it returns.
    pub(super) fn current(&self, name: &'static str) -> Value<'a> {
        let setting = &BROKER[name];
        let texts = [self.broker, self.cluster, &self.settings.given].map(|layer| layer.get(name));
        let mut values = texts.into_iter().flatten().filter_map(|text| setting.parse(text).ok());
        values.next().unwrap_or_else(|| setting.default_value())
    }

    pub(super) fn resolve<'b>(&self, setting: &'b Setting, own: &'b Overrides) -> Resolved<'b>
    where
        'a: 'b,
    {
        let own = own.get(setting.name).map(|text| (setting, text.as_str(), Source::Topic));
        for (giver, text, source) in own.into_iter().chain(self.given(setting.inherits)) {
            match giver.parse(text) {
                Ok(Value::Integer(count)) if giver.scale != 1 => {
                    let value = Value::Integer(count.saturating_mul(giver.scale).max(-1));
                    return Resolved { value, text: None, source };
                }
                Ok(value) => return Resolved { value, text: Some(text), source },
                // Stored by a release with other bounds.
                Err(_) => {}
            }
        }
        Resolved { value: setting.default_value(), text: None, source: Source::Default }
    }

    /// Every value that was given to one of these broker settings, strongest first.
    pub(super) fn given<'n>(
        &self,
        names: &'n [&'static str],
    ) -> impl Iterator<Item = (&'n Setting, &'n str, Source)> + use<'n>
    where
        'a: 'n,
    {
        let layers: [(&'n Overrides, Source); 3] = [
            (self.broker, Source::Broker),
            (self.cluster, Source::Cluster),
            (&self.settings.given, Source::Static),
        ];
        layers.into_iter().flat_map(move |(layer, source)| {
            names.iter().filter_map(move |&name| Some((&BROKER[name], &**layer.get(name)?, source)))
        })
    }
}

/// The settings that govern a topic's logs.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct TopicConfig {
    /// What a produced batch must satisfy, and how it is stored.
    pub rules: Rules,
    pub segment_bytes: u64,
    pub segment_ms: i64,
    pub segment_jitter_ms: i64,
    pub segment_index_bytes: u64,
    pub index_interval_bytes: u64,
    /// `None` is no limit.
    pub retention_ms: Option<i64>,
    pub retention_bytes: Option<u64>,
    /// Whether retention applies: `cleanup.policy` includes `delete`.
    pub deletes: bool,
    /// These apply if `rules.compacted`.
    pub delete_retention_ms: i64,
    pub compaction_lag_min_ms: i64,
    pub compaction_lag_max_ms: i64,
    pub dirty_ratio_min: f64,
    /// `None` is never.
    pub flush_messages: Option<u64>,
    pub flush_ms: Option<u64>,
    pub throttled_leaders: ThrottledReplicas,
    pub throttled_followers: ThrottledReplicas,
}

impl TopicConfig {
    pub fn syncs_every_write(&self) -> bool {
        self.flush_messages == Some(1) || self.flush_ms == Some(0)
    }

    fn read<'a>(get: impl Fn(&'static str) -> Value<'a>) -> Self {
        let policy = get("cleanup.policy").list();
        let unless_never = |name| Some(get(name).integer()).filter(|&n| n != i64::MAX as u64);
        let rules = Rules {
            max_message_bytes: get("max.message.bytes").integer(),
            max_decompressed_bytes: get("max.decompressed.message.bytes").integer(),
            compacted: policy.contains(&"compact"),
            timestamp_type: match get("message.timestamp.type").text() {
                Some("LogAppendTime") => TimestampType::LogAppendTime,
                _ => TimestampType::CreateTime,
            },
            timestamp_before_max_ms: get("message.timestamp.before.max.ms").integer(),
            timestamp_after_max_ms: get("message.timestamp.after.max.ms").integer(),
            compression: match get("compression.type").text() {
                Some("uncompressed") => Some(Compression::None),
                Some("gzip") => Some(Compression::Gzip),
                Some("snappy") => Some(Compression::Snappy),
                Some("lz4") => Some(Compression::Lz4),
                Some("zstd") => Some(Compression::Zstd),
                _ => None,
            },
            gzip_level: get("compression.gzip.level").integer(),
            zstd_level: get("compression.zstd.level").integer(),
        };
        Self {
            rules,
            segment_bytes: get("internal.segment.bytes")
                .integer_if_fits()
                .unwrap_or_else(|| get("segment.bytes").integer()),
            segment_ms: get("segment.ms").integer(),
            segment_jitter_ms: get("segment.jitter.ms").integer(),
            segment_index_bytes: get("segment.index.bytes").integer(),
            index_interval_bytes: get("index.interval.bytes").integer(),
            retention_ms: Some(get("retention.ms").integer()).filter(|&ms| ms >= 0),
            retention_bytes: get("retention.bytes").integer_if_fits(),
            deletes: policy.contains(&"delete"),
            delete_retention_ms: get("delete.retention.ms").integer(),
            compaction_lag_min_ms: get("min.compaction.lag.ms").integer(),
            compaction_lag_max_ms: get("max.compaction.lag.ms").integer(),
            dirty_ratio_min: get("min.cleanable.dirty.ratio").double(),
            flush_messages: unless_never("flush.messages"),
            flush_ms: unless_never("flush.ms"),
            throttled_leaders: ThrottledReplicas::read(get(
                "leader.replication.throttled.replicas",
            )),
            throttled_followers: ThrottledReplicas::read(get(
                "follower.replication.throttled.replicas",
            )),
        }
    }
}

impl Default for TopicConfig {
    fn default() -> Self {
        Self::read(|name| TOPIC[name].default_value())
    }
}
