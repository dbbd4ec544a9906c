//! Kafka's client settings: as they were given, and those that every connection needs.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::Duration;

use protocol::Str;

use crate::Protection;
use crate::properties::{self, Property};

const DEFAULT_BOOTSTRAP_SERVER: &str = "127.0.0.1:9092";
const CLIENT_ID_BYTES_MAX: usize = 1000;

/// How to reach a cluster.
#[derive(Debug)]
pub struct Settings {
    /// As `host:port`. Never empty.
    pub bootstrap_servers: Vec<String>,
    pub client_id: Str,
    /// How long to wait for one answer.
    pub request_timeout: Duration,
    /// How long to go on retrying.
    pub patience: Duration,
    pub protection: Protection,
}

impl Settings {
    pub fn take_from(given: &mut Given) -> Result<Self, String> {
        let servers = given.take("bootstrap.servers", "a list of host:port", parse_servers)?;
        let client_id = given.take("client.id", "a shorter name", |text| {
            (text.len() <= CLIENT_ID_BYTES_MAX).then(|| text.into())
        })?;
        Ok(Self {
            bootstrap_servers: servers.unwrap_or_else(|| vec![DEFAULT_BOOTSTRAP_SERVER.into()]),
            client_id: client_id.unwrap_or_else(|| "shardlog".into()),
            request_timeout: given.take_ms("request.timeout.ms", 30_000)?,
            patience: given.take_ms("default.api.timeout.ms", 60_000)?,
            protection: Protection::take_from(given)?,
        })
    }

    /// For a request's own timeout: a little less than ours, so that the broker can say why.
    pub fn broker_timeout_ms(&self) -> i32 {
        (self.request_timeout.as_millis() * 9 / 10) as i32
    }
}

/// Like Kafka's clients, it lets a listener's name stand before an address.
fn parse_servers(text: &str) -> Option<Vec<String>> {
    let parse = |server: &str| {
        let address = server.rsplit("://").next()?;
        let (host, port) = address.rsplit_once(':')?;
        (!host.is_empty() && port.parse::<u16>().is_ok()).then(|| address.into())
    };
    let servers = text.split(',').map(str::trim).filter(|server| !server.is_empty());
    servers.map(parse).collect::<Option<Vec<_>>>().filter(|servers| !servers.is_empty())
}

/// The last value given for each key, with where it was given. Errors are one line that says so.
#[derive(Default)]
pub struct Given(BTreeMap<String, (String, String)>);

impl Given {
    pub fn add_file(&mut self, path: &Path) -> Result<(), String> {
        let shown = path.to_string_lossy().escape_debug().to_string();
        for Property { line, key, value } in properties::read(path)? {
            self.add(&format!("{shown}:{line}"), &key, &value);
        }
        Ok(())
    }

    pub fn add(&mut self, origin: &str, key: &str, value: &str) {
        self.0.insert(key.into(), (origin.into(), value.into()));
    }

    /// `expected` completes "it must be …". It shows a bad value, so it is not for secrets.
    pub fn take<T>(
        &mut self,
        key: &str,
        expected: &str,
        parse: impl FnOnce(&str) -> Option<T>,
    ) -> Result<Option<T>, String> {
        let Some((origin, value)) = self.take_raw(key) else { return Ok(None) };
        let refusal = || format!("{origin}: {key} is {value:?}, but must be {expected}");
        parse(value.trim()).map(Some).ok_or_else(refusal)
    }

    /// Where it was given, and its value.
    pub(crate) fn take_raw(&mut self, key: &str) -> Option<(String, String)> {
        self.0.remove(key)
    }

    pub fn take_choice<T: Copy>(
        &mut self,
        key: &str,
        choices: &[(&str, T)],
    ) -> Result<Option<T>, String> {
        let names = Vec::from_iter(choices.iter().map(|(name, _)| *name));
        self.take(key, &format!("one of {}", names.join(", ")), |text| {
            let chosen = choices.iter().find(|(name, _)| name.eq_ignore_ascii_case(text));
            chosen.map(|(_, value)| *value)
        })
    }

    /// One that fits Kafka's `int`.
    pub fn take_positive(&mut self, key: &str, default: usize) -> Result<usize, String> {
        let parse = |text: &str| text.parse::<i32>().ok().filter(|number| *number > 0);
        let number = self.take(key, "a whole number from 1 to 2147483647", parse)?;
        Ok(number.map_or(default, |number| number as usize))
    }

    pub fn take_ms(&mut self, key: &str, default: usize) -> Result<Duration, String> {
        self.take_positive(key, default).map(|ms| Duration::from_millis(ms as u64))
    }

    /// Names the keys that nothing has taken, but for those that are expected to be left.
    pub fn warn_of_the_rest(&self, is_expected: impl Fn(&str) -> bool) {
        let idle =
            Vec::from_iter(self.0.keys().map(String::as_str).filter(|key| !is_expected(key)));
        if !idle.is_empty() {
            eprintln!("warning: these settings have no effect: {}", idle.join(", ").escape_debug());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn settings(key: &str, value: &str) -> Result<Settings, String> {
        let mut given = Given::default();
        given.add("file:3", key, value);
        Settings::take_from(&mut given)
    }

    #[test]
    fn servers_may_have_blanks_and_the_names_of_listeners() {
        let settings = settings("bootstrap.servers", " a:1, PLAINTEXT://b:2,[::1]:3, ").unwrap();
        assert_eq!(settings.bootstrap_servers, ["a:1", "b:2", "[::1]:3"]);
    }

    #[test]
    fn a_bad_value_is_named_with_its_place() {
        for (key, value) in [
            ("bootstrap.servers", ""),
            ("bootstrap.servers", "a:1,b"),
            ("security.protocol", "TLS"),
            ("security.protocol", ""),
            ("request.timeout.ms", "0"),
            ("request.timeout.ms", "30,000"),
        ] {
            let error = settings(key, value).unwrap_err();
            assert!(error.starts_with(&format!("file:3: {key} is {value:?}, but must")), "{error}");
        }
        settings("security.protocol", "plaintext ").unwrap();
    }
}
