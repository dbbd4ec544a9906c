//! The settings for metrics, health and log lines, checked and typed.

use std::time::Duration;

use protocol::Str;

use super::listeners::host_and_port;
use super::sources::{ConfigError, Given};
use super::value::quoted;

const LISTENER: &str = "status.listener";

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct StatusSettings {
    /// `None` is off.
    pub listener: Option<(Str, u16)>,
    /// If the user has not chosen the address, the node goes on without it.
    pub is_listener_given: bool,
    pub shows_partitions: bool,
    pub slow: Duration,
    pub logs_json: bool,
}

impl StatusSettings {
    pub(super) fn read(given: &Given) -> Result<Self, ConfigError> {
        let parse = |text| match host_and_port(text) {
            Some((host, port)) => Ok((host.into(), port)),
            None => Err(given.error(LISTENER, format!("{} is not host:port or off", quoted(text)))),
        };
        let listener = given.get(LISTENER).text().filter(|text| !text.eq_ignore_ascii_case("off"));
        Ok(Self {
            listener: listener.map(parse).transpose()?,
            is_listener_given: given.has(LISTENER),
            shows_partitions: given.get("status.partition.metrics.enable").boolean(),
            slow: Duration::from_millis(given.get("status.slow.ms").integer()),
            logs_json: given.get("shard.log.format").to_string().eq_ignore_ascii_case("json"),
        })
    }
}
