//! The settings of groups, checked and typed: the broker's, and those of one group.

use std::ops::RangeInclusive;
use std::time::Duration;

use protocol::Str;

use super::dynamic::Scope;
use super::layers::{Layers, Overrides};
use super::sources::{ConfigError, Given};
use super::value::quoted;

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct GroupSettings {
    pub initial_rebalance_delay: Duration,
    /// What a classic member may ask for.
    pub session_timeout_ms: RangeInclusive<i32>,
    pub classic_size_max: usize,
    pub consumer_size_max: usize,
    pub consumer_protocol_enabled: bool,
    /// Whether a group with members may change from the classic protocol, and back to it.
    pub allows_upgrade: bool,
    pub allows_downgrade: bool,
    /// Short names. There is at least one, and the first is the default.
    pub assignors: Vec<Str>,
    pub offset_metadata_bytes_max: usize,
    pub offsets_retention_ms: i64,
    pub retention_check_interval: Duration,
    /// For each partition of `__consumer_offsets`.
    pub memory_bytes: usize,
    session_timeout: Period,
    heartbeat_interval: Period,
    assignment_interval: Period,
}

/// The settings that govern one consumer group.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct GroupConfig {
    pub session_timeout: Duration,
    pub heartbeat_interval: Duration,
    pub assignment_interval: Duration,
}

/// A time that a group may set for itself, within the broker's bounds.
#[derive(Clone, Debug, PartialEq)]
struct Period {
    names: &'static Names,
    default_ms: u64,
    allowed_ms: RangeInclusive<u64>,
}

#[derive(Debug, PartialEq)]
struct Names {
    own: &'static str,
    default: &'static str,
    min: &'static str,
    max: &'static str,
}

macro_rules! names {
    ($period:literal) => {
        Names {
            own: concat!("consumer.", $period),
            default: concat!("group.consumer.", $period),
            min: concat!("group.consumer.min.", $period),
            max: concat!("group.consumer.max.", $period),
        }
    };
}

const SESSION_TIMEOUT: Names = names!("session.timeout.ms");
const HEARTBEAT_INTERVAL: Names = names!("heartbeat.interval.ms");
const ASSIGNMENT_INTERVAL: Names = names!("assignment.interval.ms");

impl GroupSettings {
    pub(super) fn read(given: &Given) -> Result<Self, ConfigError> {
        const PROTOCOLS: &str = "group.coordinator.rebalance.protocols";
        let get = |name| given.get(name);
        let protocols = get(PROTOCOLS).list();
        if !protocols.contains(&"classic") {
            return Err(given.error(PROTOCOLS, "must include classic"));
        }
        let session_timeout = Period::read(given, &SESSION_TIMEOUT)?;
        let heartbeat_interval = Period::read(given, &HEARTBEAT_INTERVAL)?;
        if session_timeout.default_ms <= heartbeat_interval.default_ms {
            let problem = format!("must be longer than {}", HEARTBEAT_INTERVAL.default);
            return Err(given.error(SESSION_TIMEOUT.default, problem));
        }
        let policy = get("group.consumer.migration.policy").to_string().to_ascii_lowercase();
        let initial_delay_ms = get("group.initial.rebalance.delay.ms").integer_if_fits();
        let check_interval_ms = get("offsets.retention.check.interval.ms").integer_if_fits();
        Ok(Self {
            initial_rebalance_delay: Duration::from_millis(initial_delay_ms.unwrap_or(0)),
            session_timeout_ms: get("group.min.session.timeout.ms").integer()
                ..=get("group.max.session.timeout.ms").integer(),
            classic_size_max: get("group.max.size").integer(),
            consumer_size_max: get("group.consumer.max.size").integer(),
            consumer_protocol_enabled: protocols.contains(&"consumer"),
            allows_upgrade: matches!(&*policy, "upgrade" | "bidirectional"),
            allows_downgrade: matches!(&*policy, "downgrade" | "bidirectional"),
            assignors: assignors(given)?,
            offset_metadata_bytes_max: get("offset.metadata.max.bytes")
                .integer_if_fits()
                .unwrap_or(0),
            offsets_retention_ms: get("offsets.retention.minutes").integer::<i64>() * 60_000,
            retention_check_interval: Duration::from_millis(
                check_interval_ms.unwrap_or(u32::MAX).into(),
            ),
            memory_bytes: get("group.coordinator.partition.memory.bytes").integer(),
            session_timeout,
            heartbeat_interval,
            assignment_interval: Period::read(given, &ASSIGNMENT_INTERVAL)?,
        })
    }

    /// Checks the whole of a group's overrides: each one, and that they agree.
    pub fn check_overrides(&self, overrides: &Overrides) -> Result<(), String> {
        overrides.iter().try_for_each(|(name, text)| Scope::Group.check(name, text))?;
        let session_ms = self.session_timeout.check(overrides)?;
        let heartbeat_ms = self.heartbeat_interval.check(overrides)?;
        self.assignment_interval.check(overrides)?;
        if session_ms <= heartbeat_ms {
            let (session, heartbeat) = (SESSION_TIMEOUT.own, HEARTBEAT_INTERVAL.own);
            return Err(format!(
                "{session} ({session_ms}) must be longer than {heartbeat} ({heartbeat_ms})."
            ));
        }
        Ok(())
    }
}

impl Layers<'_> {
    /// A value that was stored under other bounds is brought within this broker's.
    pub fn group_config(&self, overrides: &Overrides) -> GroupConfig {
        let resolve = |Period { names, default_ms, allowed_ms }: &Period| {
            let ms = milliseconds(overrides, names.own)
                .or_else(|| milliseconds(self.broker, names.default))
                .or_else(|| milliseconds(self.cluster, names.default))
                .unwrap_or(*default_ms);
            Duration::from_millis(ms.clamp(*allowed_ms.start(), *allowed_ms.end()))
        };
        let groups = &self.settings.groups;
        GroupConfig {
            session_timeout: resolve(&groups.session_timeout),
            heartbeat_interval: resolve(&groups.heartbeat_interval),
            assignment_interval: resolve(&groups.assignment_interval),
        }
    }
}

impl Period {
    fn read(given: &Given, names: &'static Names) -> Result<Self, ConfigError> {
        let [default_ms, min_ms, max_ms]: [u64; 3] =
            [names.default, names.min, names.max].map(|name| given.get(name).integer());
        let Names { min, max, .. } = names;
        if !(min_ms..=max_ms).contains(&default_ms) {
            let problem = format!("{default_ms} must be from {min} ({min_ms}) to {max} ({max_ms})");
            return Err(given.error(names.default, problem));
        }
        Ok(Self { names, default_ms, allowed_ms: min_ms..=max_ms })
    }

    /// Returns the value that the group would have.
    fn check(&self, overrides: &Overrides) -> Result<u64, String> {
        let Names { own, min, max, .. } = self.names;
        let ms = milliseconds(overrides, own).unwrap_or(self.default_ms);
        if !self.allowed_ms.contains(&ms) {
            let (min_ms, max_ms) = (self.allowed_ms.start(), self.allowed_ms.end());
            return Err(format!("{own}: {ms} must be from {min} ({min_ms}) to {max} ({max_ms})."));
        }
        Ok(ms)
    }
}

fn milliseconds(overrides: &Overrides, name: &str) -> Option<u64> {
    overrides.get(name)?.trim().parse().ok()
}

fn assignors(given: &Given) -> Result<Vec<Str>, ConfigError> {
    const KEY: &str = "group.consumer.assignors";
    let mut names = Vec::new();
    for item in given.get(KEY).list() {
        let class = item.strip_prefix("org.apache.kafka.coordinator.group.assignor.");
        let name = Str::new_static(match (item, class) {
            ("uniform", _) | (_, Some("UniformAssignor")) => "uniform",
            ("range", _) | (_, Some("RangeAssignor")) => "range",
            _ => {
                let problem =
                    "is unknown; there are uniform and range, and no Java class is loaded";
                return Err(given.error(KEY, format!("{} {problem}", quoted(item))));
            }
        });
        if names.contains(&name) {
            return Err(given.error(KEY, format!("names {name} twice")));
        }
        names.push(name);
    }
    if names.is_empty() { Err(given.error(KEY, "must name an assignor")) } else { Ok(names) }
}

#[cfg(test)]
mod tests {
    use crate::config::Settings;

    #[test]
    fn settings_that_cannot_work_stop_the_start() {
        for (setting, cause) in [
            ("group.consumer.session.timeout.ms=6000", "min.session.timeout.ms (45000)"),
            ("group.consumer.max.heartbeat.interval.ms=10", "max.heartbeat.interval.ms (10)"),
            ("group.consumer.assignment.interval.ms=15001", "max.assignment.interval.ms"),
            ("group.consumer.assignors=range,com.example.Mine", "'com.example.Mine' is unknown"),
            ("group.consumer.assignors=", "must name an assignor"),
            ("group.coordinator.rebalance.protocols=consumer", "must include classic"),
            ("transaction.two.phase.commit.enable=true", "not built yet"),
        ] {
            let error = Settings::load(None, &[setting.into()], []).unwrap_err().to_string();
            assert!(error.contains(cause), "{error}");
        }
    }

    #[test]
    fn names_are_read_as_kafka_reads_them() {
        let assignors = "org.apache.kafka.coordinator.group.assignor.RangeAssignor,uniform";
        let Settings { groups, .. } = Settings::for_tests(&[
            ("group.consumer.assignors", assignors),
            ("group.consumer.migration.policy", "UPGRADE"),
            ("group.coordinator.rebalance.protocols", "classic"),
        ]);
        assert_eq!(groups.assignors, ["range", "uniform"]);
        assert!(groups.allows_upgrade && !groups.allows_downgrade);
        assert!(!groups.consumer_protocol_enabled);
    }
}
