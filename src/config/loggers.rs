//! How much each part of the broker logs. As in Kafka, a change lasts until the process ends.

use std::sync::atomic::AtomicU8;
use std::sync::atomic::Ordering::Relaxed;

use tracing::level_filters::LevelFilter;
use tracing::subscriber::Interest;
use tracing::{Level, Metadata, Subscriber};
use tracing_subscriber::layer::{Context, Layer};

/// The process's own.
pub(crate) static LOGGERS: Loggers = Loggers::new();

/// The target `audit` goes by the name that Kafka's users know. Tools take only a listed name.
const AUDIT: &str = "kafka.authorizer.logger";

/// Each but the first two is a module's path.
const NAMES: [&str; 10] = [
    "root",
    AUDIT,
    "shardlog.api",
    "shardlog.controller",
    "shardlog.coordinator",
    "shardlog.log",
    "shardlog.node",
    "shardlog.node.control",
    "shardlog.peer",
    "shardlog.quorum",
];

/// Kafka's words. What is fatal is printed as the process exits, whatever the level.
const LEVELS: [(&str, LevelFilter); 6] = [
    ("FATAL", LevelFilter::OFF),
    ("ERROR", LevelFilter::ERROR),
    ("WARN", LevelFilter::WARN),
    ("INFO", LevelFilter::INFO),
    ("DEBUG", LevelFilter::DEBUG),
    ("TRACE", LevelFilter::TRACE),
];
const INFO: u8 = 3;
const INHERITED: u8 = u8::MAX;

/// For each of [`NAMES`], a place in [`LEVELS`].
pub(crate) struct Loggers([AtomicU8; NAMES.len()]);

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Logger(usize);

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct LogLevel(u8);

impl Logger {
    pub const ROOT: Self = Self(0);

    pub fn named(name: &str) -> Result<Self, String> {
        let name = if name == "audit" { AUDIT } else { name };
        let place = NAMES.iter().position(|&known| known == name);
        place.map(Self).ok_or_else(|| format!("the loggers are {}", NAMES.join(", ")))
    }
}

impl LogLevel {
    pub fn named(name: &str) -> Result<Self, String> {
        let names = LEVELS.map(|(name, _)| name);
        let place = names.iter().position(|&known| known == name);
        place
            .map(|place| Self(place as u8))
            .ok_or_else(|| format!("the levels are {}", names.join(", ")))
    }
}

impl From<Level> for LogLevel {
    fn from(level: Level) -> Self {
        Self::named(level.as_str()).unwrap_or(Self(INFO))
    }
}

impl Loggers {
    const fn new() -> Self {
        let mut levels = [const { AtomicU8::new(INHERITED) }; NAMES.len()];
        levels[0] = AtomicU8::new(INFO);
        Self(levels)
    }

    /// Without a level, the logger follows the one above it.
    pub fn set(&self, logger: Logger, level: Option<LogLevel>) {
        self.0[logger.0].store(level.map_or(INHERITED, |level| level.0), Relaxed);
        tracing::callsite::rebuild_interest_cache();
    }

    /// Each logger's name and the level that it has or inherits.
    pub fn levels(&self) -> [(&'static str, &'static str); NAMES.len()] {
        NAMES.map(|name| (name, self.level(name.split('.')).0))
    }

    fn level<'a>(
        &self,
        path: impl Iterator<Item = &'a str> + Clone,
    ) -> (&'static str, LevelFilter) {
        let covers = |name: &str| {
            name == NAMES[0] || name.split('.').eq(path.clone().take(name.split('.').count()))
        };
        let covering = NAMES.iter().zip(&self.0).rev().filter(|(name, _)| covers(name));
        let mut levels =
            covering.filter_map(|(_, level)| LEVELS.get(usize::from(level.load(Relaxed))));
        *levels.next().unwrap_or(&LEVELS[usize::from(INFO)])
    }

    fn admits(&self, line: &Metadata<'_>) -> bool {
        let (_, level) = match line.target() {
            "audit" => self.level(AUDIT.split('.')),
            module => self.level(module.split("::")),
        };
        *line.level() <= level
    }
}

/// Each place that logs is judged once for each change, so a line that is off costs a load.
impl<S: Subscriber> Layer<S> for &'static Loggers {
    fn register_callsite(&self, line: &'static Metadata<'static>) -> Interest {
        if self.admits(line) { Interest::always() } else { Interest::never() }
    }

    fn enabled(&self, line: &Metadata<'_>, _: Context<'_, S>) -> bool {
        self.admits(line)
    }

    fn max_level_hint(&self) -> Option<LevelFilter> {
        NAMES.iter().map(|name| self.level(name.split('.')).1).max()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_module_has_the_level_of_the_nearest_logger_that_has_one() {
        let loggers = Loggers::new();
        let set = |name, level: Option<&str>| {
            loggers.set(Logger::named(name).unwrap(), level.map(|it| LogLevel::named(it).unwrap()));
        };
        let levels = || {
            ["shardlog::node::control::link", "shardlog::node::shard", "shardlog::nodes", "raft"]
                .map(|target| loggers.level(target.split("::")).0)
        };
        set("root", Some("WARN"));
        set("shardlog.node", Some("DEBUG"));
        assert_eq!(levels(), ["DEBUG", "DEBUG", "WARN", "WARN"]);
        set("shardlog.node.control", Some("FATAL"));
        set("shardlog.node", None);
        assert_eq!(levels(), ["FATAL", "WARN", "WARN", "WARN"]);
    }
}
