//! Settings as DescribeConfigs and CreateTopics report them: each value with its sources.

use std::collections::BTreeSet;

use protocol::Str;

use super::layers::{Layers, Overrides};
use super::setting::Setting;
use super::table::{self, BROKER, CLIENT_METRICS, GROUP, TOPIC, Table};
use super::value::{Kind, Value};

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Entry {
    pub name: Str,
    pub value: Option<Str>,
    pub source: Source,
    /// Every value that the setting has, strongest first.
    pub synonyms: Vec<Synonym>,
    /// `None` for a name that the table lacks.
    pub kind: Option<Kind>,
    pub read_only: bool,
    pub sensitive: bool,
    pub documentation: Option<Str>,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Synonym {
    pub name: Str,
    pub value: Option<Str>,
    pub source: Source,
}

/// Where a value comes from, numbered as on the wire.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Source {
    Topic = 1,
    Broker = 2,
    Cluster = 3,
    Static = 4,
    Default = 5,
    Logger = 6,
    Group = 8,
}

/// What the config APIs can name, numbered as on the wire.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum ResourceType {
    Topic = 2,
    Broker = 4,
    BrokerLogger = 8,
    ClientMetrics = 16,
    Group = 32,
}

impl ResourceType {
    pub const ALL: [Self; 5] =
        [Self::Group, Self::ClientMetrics, Self::BrokerLogger, Self::Broker, Self::Topic];

    pub fn from_wire(number: i8) -> Option<Self> {
        Self::ALL.into_iter().find(|&resource_type| resource_type as i8 == number)
    }
}

impl Layers<'_> {
    pub fn describe_topic(&self, overrides: &Overrides) -> Vec<Entry> {
        let entries = shown(&TOPIC, overrides).map(|setting| {
            let value = print(&self.resolve(setting, overrides).value);
            let own = overrides.contains_key(setting.name).then(|| Synonym {
                name: Str::new_static(setting.name),
                value: value.clone(),
                source: Source::Topic,
            });
            Entry::new(setting, value, own.into_iter().chain(self.inherited(setting)).collect())
        });
        entries.collect()
    }

    /// For CreateTopics, which echoes values as they were written, and has no synonyms.
    pub fn describe_new_topic(&self, overrides: &Overrides) -> Vec<Entry> {
        let entries = shown(&TOPIC, overrides).map(|setting| {
            let resolved = self.resolve(setting, overrides);
            let value = resolved.text.map(Str::from).or_else(|| print(&resolved.value));
            Entry { source: resolved.source, ..Entry::new(setting, value, Vec::new()) }
        });
        entries.collect()
    }

    pub fn describe_broker(&self) -> Vec<Entry> {
        let known = BROKER.iter().filter_map(|setting| {
            let name = [setting.name];
            let given = self.given(&name).find_map(|(_, text, _)| setting.parse(text).ok());
            let value = given.or_else(|| setting.listed.then(|| setting.default_value()))?;
            let entry = Entry::new(setting, print(&value), self.synonyms(setting));
            Some(Entry { read_only: !setting.dynamic, ..entry })
        });
        let layers = [
            (self.broker, Source::Broker),
            (self.cluster, Source::Cluster),
            (&self.settings.given, Source::Static),
        ];
        let keys = BTreeSet::from_iter(layers.iter().flat_map(|(layer, _)| layer.keys()));
        let others = keys.into_iter().filter(|key| BROKER.get(key).is_none());
        known.chain(others.map(|key| Entry::of_key(key, &layers))).collect()
    }

    /// The defaults that were set for every broker.
    pub fn describe_cluster(&self) -> Vec<Entry> {
        let layers = [(self.cluster, Source::Cluster)];
        self.cluster.keys().map(|key| Entry::of_key(key, &layers)).collect()
    }

    pub fn describe_group(&self, overrides: &Overrides) -> Vec<Entry> {
        let entries = shown(&GROUP, overrides).map(|setting| {
            let value = print(&self.resolve(setting, overrides).value);
            let mut synonyms = self.inherited(setting);
            if synonyms.is_empty() {
                synonyms.extend(default_synonym(setting));
            }
            if overrides.contains_key(setting.name) {
                let (name, value) = (Str::new_static(setting.name), value.clone());
                synonyms.insert(0, Synonym { name, value, source: Source::Group });
            }
            Entry::new(setting, value, synonyms)
        });
        entries.collect()
    }

    /// The same for every subscription, since none can be made.
    pub fn describe_client_metrics(&self) -> Vec<Entry> {
        let entry = |setting| Entry::new(setting, print(&setting.default_value()), Vec::new());
        CLIENT_METRICS.iter().map(entry).collect()
    }

    pub fn describe_loggers(&self) -> Vec<Entry> {
        let entry = |(name, level)| Entry {
            name: Str::new_static(name),
            value: Some(Str::new_static(level)),
            source: Source::Logger,
            synonyms: Vec::new(),
            kind: None,
            read_only: false,
            sensitive: false,
            documentation: Some(Str::default()),
        };
        super::LOGGERS.levels().map(entry).into()
    }

    fn inherited(&self, setting: &Setting) -> Vec<Synonym> {
        setting.inherits.first().map_or_else(Vec::new, |&name| self.synonyms(&BROKER[name]))
    }

    /// Kafka starts the list at the setting's own name. So with only `log.retention.hours` set,
    /// `log.retention.ms` has no synonyms, and `retention.ms` passes for a default.
    fn synonyms(&self, setting: &'static Setting) -> Vec<Synonym> {
        let names = table::topic_heir(setting.name)
            .map_or(std::slice::from_ref(&setting.name), |heir| heir.inherits);
        let given = self.given(names).map(|(giver, text, source)| Synonym {
            name: Str::new_static(giver.name),
            value: Some(text.into()),
            source,
        });
        let defaults = names.iter().filter_map(|&name| default_synonym(&BROKER[name]));
        given.chain(defaults).skip_while(|synonym| synonym.name != setting.name).collect()
    }
}

impl Entry {
    fn new(setting: &Setting, value: Option<Str>, mut synonyms: Vec<Synonym>) -> Self {
        let sensitive = setting.kind == Kind::Password;
        if sensitive {
            synonyms.iter_mut().for_each(|synonym| synonym.value = None);
        }
        Self {
            name: Str::new_static(setting.name),
            value: value.filter(|_| !sensitive),
            source: synonyms.first().map_or(Source::Default, |synonym| synonym.source),
            synonyms,
            kind: Some(setting.kind),
            read_only: false,
            sensitive,
            documentation: Some(setting.documentation()),
        }
    }

    /// A key as it was written in `layers`, which may be a listener's own, or unknown.
    fn of_key(key: &Str, layers: &[(&Overrides, Source)]) -> Self {
        let given = layers.iter().filter_map(|&(layer, source)| {
            Some(Synonym { name: key.clone(), value: Some(layer.get(key)?.clone()), source })
        });
        let Some(setting) = table::for_key(key) else {
            return Self::unknown(key, given.map(|synonym| synonym.source));
        };
        let synonyms: Vec<_> = given.collect();
        let value = synonyms.first().and_then(|synonym| synonym.value.clone());
        Self { name: key.clone(), ..Self::new(&setting, value, synonyms) }
    }

    /// Nothing says that its value is not a secret, so it is treated as one.
    fn unknown(name: &Str, sources: impl IntoIterator<Item = Source>) -> Self {
        let synonym = |source| Synonym { name: name.clone(), value: None, source };
        let synonyms: Vec<_> = sources.into_iter().map(synonym).collect();
        Self {
            name: name.clone(),
            value: None,
            source: synonyms.first().map_or(Source::Default, |synonym| synonym.source),
            synonyms,
            kind: None,
            read_only: true,
            sensitive: true,
            documentation: None,
        }
    }
}

fn shown(table: &'static Table, overrides: &Overrides) -> impl Iterator<Item = &'static Setting> {
    table.iter().filter(|setting| setting.listed || overrides.contains_key(setting.name))
}

fn default_synonym(setting: &Setting) -> Option<Synonym> {
    let value = Some(Str::new_static(setting.default?));
    Some(Synonym { name: Str::new_static(setting.name), value, source: Source::Default })
}

fn print(value: &Value) -> Option<Str> {
    (*value != Value::Null).then(|| value.to_string().into())
}
