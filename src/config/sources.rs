//! Gathers settings from the file, the environment and the command line, and remembers where
//! each came from, so that a message can point at it.

use std::collections::BTreeMap;
use std::fmt::{self, Display};
use std::path::Path;

use client::properties::{self, Property};

use super::layers::Overrides;
use super::setting::Effect;
use super::table::{self, BROKER};
use super::value::{Kind, Value, quoted};

/// Why the broker cannot start with these settings, in one line.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub(crate) struct ConfigError(String);

impl ConfigError {
    pub(super) fn of_variable(name: &str, problem: String) -> Self {
        Self(format!("${name}: {problem}"))
    }
}

/// A line for the log about a setting that does not stop the start.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Notice {
    Info(String),
    Warning(String),
}

/// The last value given for each key.
#[derive(Default)]
pub(super) struct Given {
    entries: BTreeMap<String, (Origin, String)>,
    notices: Vec<Notice>,
}

/// Where a value came from, weakest first.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
enum Origin {
    BuiltIn,
    File { path: String, line: usize },
    Variable(String),
    Override,
}

impl Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::BuiltIn => f.write_str("default"),
            Self::File { path, line } => write!(f, "{path}:{line}"),
            Self::Variable(name) => write!(f, "${}", name.escape_debug()),
            Self::Override => f.write_str("--override"),
        }
    }
}

impl Given {
    pub fn add_file(&mut self, path: &Path) -> Result<(), ConfigError> {
        let shown = path.to_string_lossy().escape_debug().to_string();
        for Property { line, key, value } in properties::read(path).map_err(ConfigError)? {
            let origin = Origin::File { path: shown.clone(), line };
            if let Some((earlier, _)) = self.entries.get(&key)
                && BROKER.get(&key).is_some()
            {
                let text = format!("{origin}: {key} is set again, which replaces {earlier}");
                self.notices.push(Notice::Warning(text));
            }
            self.entries.insert(key, (origin, value));
        }
        Ok(())
    }

    pub fn add_environment(&mut self, variables: impl IntoIterator<Item = (String, String)>) {
        let mut variables: Vec<_> = variables
            .into_iter()
            .filter_map(|(name, value)| Some((key_of_variable(&name, &value)?, name, value)))
            .collect();
        // Where two variables name one setting, the more specific prefix wins.
        variables.sort_by_key(|(_, name, _)| (name.starts_with("KAFKA_CFG_"), name.clone()));
        for (key, name, value) in variables {
            self.entries.insert(key, (Origin::Variable(name), value));
        }
    }

    pub fn add_overrides(&mut self, overrides: &[String]) -> Result<(), ConfigError> {
        for (number, text) in (1..).zip(overrides) {
            let (key, value) = text.split_once('=').ok_or_else(|| {
                ConfigError(format!("--override number {number} is not of the form key=value"))
            })?;
            self.entries.insert(key.trim().into(), (Origin::Override, value.into()));
        }
        Ok(())
    }

    /// Kafka passes over `listener.name.INSIDE.…`, and a listener would be left less safe than was
    /// meant.
    pub fn fold_listener_names(&mut self) {
        let is_mixed = |key: &String, _: &mut _| {
            key.starts_with(table::LISTENER_PREFIX) && key.bytes().any(|b| b.is_ascii_uppercase())
        };
        let mixed: Vec<_> = self.entries.extract_if(.., is_mixed).collect();
        for (key, entry) in mixed {
            self.entries.entry(key.to_ascii_lowercase()).or_insert(entry);
        }
    }

    /// Gives `name` a value, unless it has one.
    pub fn fill(&mut self, name: &str, value: impl Display) {
        self.entries.entry(name.into()).or_insert_with(|| (Origin::BuiltIn, value.to_string()));
    }

    /// Checks each entry against the table, in the order given, and says which will do nothing.
    pub fn check(&mut self) -> Result<Vec<Notice>, ConfigError> {
        let mut notices = std::mem::take(&mut self.notices);
        let mut entries: Vec<_> = self.entries.iter().collect();
        entries.sort_by_key(|(_, (origin, _))| origin);
        for (key, (origin, value)) in entries {
            let Some(setting) = table::for_key(key) else {
                notices.push(Notice::Warning(format!("{origin}: {}", unknown(key, value))));
                continue;
            };
            setting.admit(value).map_err(|problem| self.error(key, problem))?;
            if setting.effect == Effect::Ignored {
                let (key, reason) = (key.escape_debug(), setting.help);
                notices.push(Notice::Info(format!("{origin}: {key} has no effect: {reason}")));
            }
        }
        Ok(notices)
    }

    /// Replaces every value by what `change` makes of it.
    pub fn rewrite(
        &mut self,
        change: impl Fn(&str) -> Result<String, String>,
    ) -> Result<(), ConfigError> {
        let mut entries = self.entries.clone();
        for (key, (_, value)) in &mut entries {
            *value = change(value).map_err(|problem| self.error(key, problem))?;
        }
        self.entries = entries;
        Ok(())
    }

    pub fn remove(&mut self, key: &str) -> Option<String> {
        self.entries.remove(key).map(|(_, value)| value)
    }

    pub fn keys(&self) -> impl Iterator<Item = &str> {
        self.entries.keys().map(String::as_str)
    }

    pub fn has(&self, name: &str) -> bool {
        self.entries.contains_key(name)
    }

    /// The value of a broker setting, given or default.
    pub fn get(&self, name: &'static str) -> Value<'_> {
        self.get_under(name, name)
    }

    /// The same, as given under a listener's `key`.
    pub fn get_under(&self, key: &str, name: &'static str) -> Value<'_> {
        let setting = &BROKER[name];
        let given = self.entries.get(key).and_then(|(_, text)| setting.parse(text).ok());
        given.unwrap_or_else(|| setting.default_value())
    }

    pub fn error(&self, key: &str, problem: impl Display) -> ConfigError {
        let origin = self.entries.get(key).map_or(&Origin::BuiltIn, |(origin, _)| origin);
        ConfigError(format!("{origin}: {}: {problem}", key.escape_debug()))
    }

    /// The known settings that have a value. Of a secret, only the name is kept.
    pub fn to_overrides(&self) -> Overrides {
        let known = self.entries.iter().filter_map(|(key, (_, value))| {
            let secret = table::for_key(key)?.kind == Kind::Password;
            Some((key.into(), if secret { "" } else { value.trim() }.into()))
        });
        known.collect()
    }
}

fn unknown(key: &str, value: &str) -> String {
    let (nearest, is_close) = BROKER.nearest(key);
    // The loose second line of a private key or a password also reads as a key.
    let is_name = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || "._-".contains(c);
    if is_close || !value.is_empty() && key.chars().all(is_name) {
        format!("unknown setting {} is ignored; the nearest is {nearest}", quoted(key))
    } else {
        "this names no setting and is ignored".into()
    }
}

/// What container images and Kafka's scripts use for other things, after `KAFKA_`.
const OTHER_VARIABLES: &[&str] = &[
    "BASE_DIR",
    "CONF_DIR",
    "CONF_FILE",
    "DATA_DIR",
    "DEBUG",
    "ENABLE_KRAFT",
    "HOME",
    "LOG",
    "LOG_LEVEL",
    "VERSION",
    "VOLUME_DIR",
];
const OTHER_VARIABLE_PREFIXES: &[&str] =
    &["DAEMON_", "JMX_", "LOG4J_", "PORT_", "SERVICE_", "TOOLS_"];

/// The setting that a variable names: `_` stands for `.`, `__` for `_`, and `___` for `-`.
fn key_of_variable(name: &str, value: &str) -> Option<String> {
    if matches!(name, "CLUSTER_ID" | "KAFKA_KRAFT_CLUSTER_ID") {
        return Some("cluster.id".into());
    }
    let rest = name.strip_prefix("KAFKA_")?;
    let is_other = OTHER_VARIABLES.contains(&rest)
        || OTHER_VARIABLE_PREFIXES.iter().any(|prefix| rest.starts_with(prefix))
        || name.ends_with("_OPTS")
        // Kubernetes sets this for a service named kafka.
        || name.ends_with("_PORT") && value.starts_with("tcp://");
    let key = rest.strip_prefix("CFG_").unwrap_or(rest).to_lowercase();
    (!is_other).then(|| key.replace('_', ".").replace("...", "-").replace("..", "_"))
}
