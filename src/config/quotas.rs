//! The settings that limit clients: their connections, and how quotas are measured.

use std::collections::BTreeMap;
use std::net::{IpAddr, ToSocketAddrs};
use std::time::Duration;

use super::layers::Layers;
use super::sources::{ConfigError, Given};
use super::value::{Value, quoted};

const CONNECTIONS: &str = "max.connections";
const RATE: &str = "max.connection.creation.rate";
const PER_IP: &str = "max.connections.per.ip";
const OVERRIDES: &str = "max.connections.per.ip.overrides";
const SHUTS_ALL_OUT: &str = "can be 0 only if max.connections.per.ip.overrides admits some address";

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct QuotaSettings {
    pub window: Duration,
    /// How much idle time a client saves up.
    pub burst: Duration,
    pub mutation_burst: Duration,
    /// In bytes per second, for each client id that has no quota.
    pub produce_default: Option<f64>,
    pub fetch_default: Option<f64>,
    /// What the host names among the overrides stood for at start.
    hosts: BTreeMap<String, Vec<IpAddr>>,
}

/// Of the whole broker, or of one listener.
pub(crate) struct ConnectionLimits {
    pub count_max: usize,
    pub per_second: Option<f64>,
}

impl QuotaSettings {
    pub(super) fn read(given: &Given) -> Result<Self, ConfigError> {
        let count = |name| given.get(name).integer::<u32>();
        let seconds = |name| Duration::from_secs(count(name).into());
        let rate = |name| Some(given.get(name).integer::<i64>()).filter(|&rate| rate < i64::MAX);
        let mut hosts = BTreeMap::new();
        for pair in overrides(&given.get(OVERRIDES)) {
            let (host, _) = pair.map_err(|problem| given.error(OVERRIDES, problem))?;
            let found = (host, 0).to_socket_addrs().map_err(|error| {
                given.error(OVERRIDES, format!("cannot resolve {}: {error}", quoted(host)))
            })?;
            hosts.insert(host.into(), found.map(|address| address.ip()).collect());
        }
        if count(PER_IP) == 0 && hosts.is_empty() {
            return Err(given.error(PER_IP, SHUTS_ALL_OUT));
        }
        let window = seconds("quota.window.size.seconds");
        Ok(Self {
            window,
            burst: window * (count("quota.window.num") - 1).max(1),
            mutation_burst: seconds("controller.quota.window.size.seconds")
                * count("controller.quota.window.num"),
            produce_default: rate("quota.producer.default").map(|rate| rate as f64),
            fetch_default: rate("quota.consumer.default").map(|rate| rate as f64),
            hosts,
        })
    }
}

impl Layers<'_> {
    pub fn connection_limits(&self) -> ConnectionLimits {
        ConnectionLimits::read(|name| Some(self.current(name)))
    }

    /// They hold beside the broker's.
    pub fn listener_limits(&self, listener: &str) -> ConnectionLimits {
        ConnectionLimits::read(|name| self.own_value(listener, name))
    }

    pub fn connections_max_from(&self, address: IpAddr) -> usize {
        let is_it = |other: &IpAddr| other.to_canonical() == address.to_canonical();
        let stands_for_it = |host: &str| match host.parse() {
            Ok(other) => is_it(&other),
            Err(_) => self.settings.quotas.hosts.get(host).is_some_and(|all| all.iter().any(is_it)),
        };
        let own = overrides(&self.current(OVERRIDES)).flatten().find(|it| stands_for_it(it.0));
        own.map_or_else(|| self.current(PER_IP).integer(), |(_, count)| count)
    }

    /// Refuses settings with which nobody could connect to undo them.
    pub fn check_some_address_is_admitted(&self) -> Result<(), String> {
        let has_overrides = overrides(&self.current(OVERRIDES)).next().is_some();
        match self.current(PER_IP) == Value::Integer(0) && !has_overrides {
            true => Err(format!("{PER_IP} {SHUTS_ALL_OUT}.")),
            false => Ok(()),
        }
    }
}

impl ConnectionLimits {
    fn read<'a>(get: impl Fn(&'static str) -> Option<Value<'a>>) -> Self {
        let limit = |name| get(name).map(|it| it.integer::<i32>()).filter(|&it| it < i32::MAX);
        Self {
            count_max: limit(CONNECTIONS).map_or(usize::MAX, |count| count as usize),
            per_second: limit(RATE).map(f64::from),
        }
    }
}

/// What a change at run time must satisfy beyond the table's checks.
pub(super) fn check_change(name: &str, value: &Value) -> Result<(), String> {
    match name {
        CONNECTIONS | RATE if *value == Value::Integer(0) => {
            Err("it cannot be 0, since nobody could connect to undo that".into())
        }
        OVERRIDES => overrides(value).try_for_each(|pair| {
            let (host, _) = pair?;
            let address = host.parse::<IpAddr>();
            address.map(drop).map_err(|_| format!("{} is not an IP address", quoted(host)))
        }),
        _ => Ok(()),
    }
}

fn overrides<'a>(
    value: &Value<'a>,
) -> impl Iterator<Item = Result<(&'a str, usize), String>> + use<'a> {
    value.text().into_iter().flat_map(|text| text.split_terminator(',')).map(|pair| {
        let parsed = pair.rsplit_once(':').and_then(|(host, count)| {
            Some((host.trim().trim_matches(['[', ']']), count.trim().parse().ok()?))
        });
        parsed.ok_or_else(|| format!("{} is not of the form address:count", quoted(pair)))
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::{Overrides, Scope, Settings};

    #[test]
    fn an_override_is_found_by_address_or_by_host_name() {
        let settings = Settings::for_tests(&[
            (PER_IP, "0"),
            (OVERRIDES, "192.0.2.1:5, [2001:db8::1]:6,2001:db8::2:7,localhost:8"),
        ]);
        let layers =
            Layers { settings: &settings, cluster: &Overrides::new(), broker: &Overrides::new() };
        let addresses =
            ["::ffff:192.0.2.1", "2001:db8::1", "2001:db8::2", "127.0.0.1", "192.0.2.2"];
        let limits = addresses.map(|it| layers.connections_max_from(it.parse().unwrap()));
        assert_eq!(limits, [5, 6, 7, 8, 0]);
    }

    #[test]
    fn bad_limits_are_refused_at_start_and_at_run_time() {
        let start =
            |text: &str| Settings::load(None, &[text.into()], []).err().unwrap().to_string();
        assert!(start("max.connections.per.ip=0").contains("admits some address"));
        assert!(start("max.connections.per.ip.overrides=192.0.2.1").contains("address:count"));
        let change = |name, text| Scope::Broker.check(name, text).unwrap_err();
        assert!(change(OVERRIDES, "localhost:1").contains("not an IP address"));
        assert!(change(OVERRIDES, "192.0.2.1:-1").contains("address:count"));
        assert!(change(RATE, "0").contains("undo"));
    }
}
