//! Every setting that the broker knows: Kafka 4.4's, the common ones of older releases, and its own.

// These are laid out as tables, a row to a line.
#[rustfmt::skip] mod acls;
#[rustfmt::skip] mod balancer;
#[rustfmt::skip] mod compaction;
#[rustfmt::skip] mod disks;
#[rustfmt::skip] mod groups;
#[rustfmt::skip] mod honoured;
#[rustfmt::skip] mod ignored;
#[rustfmt::skip] mod moves;
#[rustfmt::skip] mod quotas;
#[rustfmt::skip] mod refused;
#[rustfmt::skip] mod resources;
#[rustfmt::skip] mod status;
#[rustfmt::skip] mod sasl;
#[rustfmt::skip] mod throttles;
#[rustfmt::skip] mod tls;
#[rustfmt::skip] mod transactions;
#[rustfmt::skip] mod zookeeper;

use std::collections::BTreeMap;
use std::ops::Index;
use std::sync::LazyLock;

use super::setting::{Effect, Section, Setting};
use super::value::Kind;

pub(super) const BROKER_SECTIONS: &[&[Section]] = &[
    honoured::SECTIONS,
    disks::SECTIONS,
    compaction::SECTIONS,
    moves::SECTIONS,
    balancer::SECTIONS,
    throttles::SECTIONS,
    quotas::SECTIONS,
    groups::SECTIONS,
    transactions::SECTIONS,
    acls::SECTIONS,
    status::SECTIONS,
    tls::SECTIONS,
    sasl::SECTIONS,
    zookeeper::SECTIONS,
    refused::SECTIONS,
    ignored::SECTIONS,
];
pub(super) const TOPIC_SECTIONS: &[&[Section]] = &[resources::TOPIC];
pub(super) const GROUP_SECTIONS: &[&[Section]] = &[groups::GROUP];

pub(super) static BROKER: LazyLock<Table> = LazyLock::new(|| Table::new(BROKER_SECTIONS));
pub(super) static TOPIC: LazyLock<Table> = LazyLock::new(|| Table::new(TOPIC_SECTIONS));
pub(super) static GROUP: LazyLock<Table> = LazyLock::new(|| Table::new(GROUP_SECTIONS));
pub(super) static CLIENT_METRICS: LazyLock<Table> =
    LazyLock::new(|| Table::new(&[resources::CLIENT_METRICS]));

pub(super) const LISTENER_PREFIX: &str = "listener.name.";

const HOUR_MS: i64 = 3_600_000;
const INT_MAX: &str = "2147483647";
const LONG_MAX: &str = "9223372036854775807";
const CLEANUP_POLICIES: &[&str] = &["compact", "delete"];
const COMPRESSION_TYPES: &[&str] = &["producer", "uncompressed", "gzip", "snappy", "lz4", "zstd"];
const TIMESTAMP_TYPES: &[&str] = &["CreateTime", "LogAppendTime"];

/// The settings of one kind of resource, by name.
pub(super) struct Table(BTreeMap<&'static str, Setting>);

impl Table {
    fn new(sections: &[&[Section]]) -> Self {
        let settings = sections.iter().copied().flatten().flat_map(Section::settings);
        Self(settings.map(|setting| (setting.name, setting)).collect())
    }

    pub fn get(&self, name: &str) -> Option<&Setting> {
        self.0.get(name)
    }

    pub fn iter(&self) -> impl Iterator<Item = &Setting> {
        self.0.values()
    }

    /// The name most like `key`, and whether it is like enough for `key` to be a slip.
    pub fn nearest(&self, key: &str) -> (&'static str, bool) {
        // Comparing takes time in proportion to the length, and no name is longer than this.
        let key = key.chars().take(64).collect::<String>().to_lowercase();
        let distances = self.0.keys().map(|&name| (strsim::osa_distance(&key, name), name));
        let (distance, name) = distances.min().unwrap_or_default();
        (name, distance <= name.len() / 3)
    }
}

/// For names written in the code, which the table is sure to have.
impl Index<&'static str> for Table {
    type Output = Setting;

    fn index(&self, name: &'static str) -> &Setting {
        &self.0[name]
    }
}

/// The topic setting that takes its default from this broker setting.
pub(super) fn topic_heir(name: &str) -> Option<&'static Setting> {
    TOPIC.iter().find(|setting| setting.inherits.contains(&name))
}

/// Whether a change to this honoured broker setting takes effect without a restart. Whatever uses
/// one that is `dynamic` must read it from the [`Layers`](super::Layers).
pub(super) fn is_live(setting: &Setting) -> bool {
    setting.dynamic
        && !setting.name.starts_with("sasl.")
        && !["listeners", "listener.security.protocol.map", "config.providers"]
            .contains(&setting.name)
}

/// The broker setting that `key` gives a value, for the whole broker or for one listener.
pub(super) fn for_key(key: &str) -> Option<Setting> {
    BROKER.get(key).copied().or_else(|| for_listener(key))
}

/// Nothing says that the value of an unknown broker setting is not one.
pub(crate) fn is_secret(key: &str) -> bool {
    for_key(key).is_none_or(|setting| setting.kind == Kind::Password)
}

/// The setting meant by a key like `listener.name.<listener>.[<mechanism>.]<setting>`.
fn for_listener(key: &str) -> Option<Setting> {
    let rest = key.strip_prefix(LISTENER_PREFIX)?;
    let setting = *rest.match_indices('.').find_map(|(dot, _)| BROKER.get(&rest[dot + 1..]))?;
    let help = "a listener cannot have a value of its own";
    Some(match setting.effect {
        Effect::Honoured if !setting.per_listener => {
            Setting { effect: Effect::Refused, help, ..setting }
        }
        _ => setting,
    })
}
