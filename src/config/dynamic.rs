//! Which values a topic, a group, a broker or the cluster may be given while the broker runs.

use super::layers::Overrides;
use super::setting::{Effect, Setting};
use super::table::{self, BROKER, GROUP, TOPIC, Table};
use super::tls::is_tls_key;
use super::value::{Kind, TEXT_BYTES_MAX, Value, quoted};

/// Whose settings are changed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Scope {
    Topic,
    Group,
    /// One broker, or the defaults of all.
    Broker,
}

impl Scope {
    /// Says why `name` cannot be set to `text`, if it cannot.
    pub fn check(self, name: &str, text: &str) -> Result<(), String> {
        let setting = match self {
            Self::Topic | Self::Group => self.table().get(name).ok_or_else(|| {
                let owner = if self == Self::Topic { "topic" } else { "group" };
                let (nearest, _) = self.table().nearest(name);
                format!("Unknown {owner} config name: {}. The nearest is {nearest}.", quoted(name))
            })?,
            Self::Broker if name.len() > 255 || text.len() > TEXT_BYTES_MAX => {
                return Err(format!("The name or the value of {} is too long.", quoted(name)));
            }
            Self::Broker => match changeable(name)? {
                Some(setting) => setting,
                None => return Ok(()),
            },
        };
        let limits = |()| super::quotas::check_change(setting.name, &setting.parse(text)?);
        setting.admit(text).and_then(limits).map_err(|problem| format!("{name}: {problem}."))
    }

    /// The default of `name`, if it is a list that can be edited. In Kafka a group's cannot.
    pub fn list_default(self, name: &str) -> Option<&'static str> {
        if self == Self::Group {
            return None;
        }
        let setting = self.table().get(name).filter(|setting| setting.kind == Kind::List)?;
        Some(setting.default.unwrap_or_default())
    }

    fn table(self) -> &'static Table {
        match self {
            Self::Topic => &TOPIC,
            Self::Group => &GROUP,
            Self::Broker => &BROKER,
        }
    }
}

/// Checks the whole of a topic's overrides: each one, and that they agree.
pub(crate) fn check_topic_overrides(overrides: &Overrides) -> Result<(), String> {
    overrides.iter().try_for_each(|(name, text)| Scope::Topic.check(name, text))?;
    let lag = |name| TOPIC[name].parse(overrides.get(name)?).ok();
    match (lag("min.compaction.lag.ms"), lag("max.compaction.lag.ms")) {
        (Some(Value::Integer(min)), Some(Value::Integer(max))) if min > max => {
            Err(format!("min.compaction.lag.ms ({min}) is above max.compaction.lag.ms ({max})."))
        }
        _ => Ok(()),
    }
}

/// None for a name that the table lacks. Kafka stores those, for plugins to read, and tools that
/// copy settings rely on that.
fn changeable(key: &str) -> Result<Option<&'static Setting>, String> {
    let is_for_listener = key.starts_with(table::LISTENER_PREFIX);
    let setting = table::for_key(key).map(|setting| &BROKER[setting.name]);
    let is_live = |setting: &Setting| match setting.effect {
        Effect::Honoured => table::is_live(setting),
        Effect::Ignored | Effect::Refused => setting.dynamic,
    };
    let problem = match setting {
        Some(setting) if !is_live(setting) => "it is read only at start",
        _ if !is_for_listener && is_tls_key(key) => "put listener.name.<listener>. before it",
        _ if !is_for_listener => return Ok(setting),
        _ if key.bytes().any(|byte| byte.is_ascii_uppercase()) => "write it in lower case",
        Some(setting) if setting.per_listener => return Ok(Some(setting)),
        _ => "a listener cannot have a value of its own",
    };
    Err(format!("Cannot update {} dynamically: {problem}.", key.escape_debug()))
}
