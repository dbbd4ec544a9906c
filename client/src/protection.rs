//! TLS and SASL, from Kafka's client settings.

use std::collections::BTreeMap;

use security::sasl::{ClientConfig, Mechanism, Options};
use security::tls::{CLIENT_SETTINGS, Connector};
use security::{Login, SecurityProtocol};

use crate::Given;

/// What `security.protocol` asks for.
#[derive(Debug, Default)]
pub struct Protection {
    pub(crate) tls: Option<Connector>,
    pub(crate) sasl: Option<ClientConfig>,
}

impl Protection {
    /// It reads the stores, and fetches a token if one is needed.
    pub(crate) fn take_from(given: &mut Given) -> Result<Self, String> {
        let expected = format!("one of {}", SecurityProtocol::NAMES.join(", "));
        let parse = |text: &str| SecurityProtocol::parse(&text.to_ascii_uppercase());
        let protocol = given.take("security.protocol", &expected, parse)?.unwrap_or_default();
        let tls = protocol.uses_tls().then(|| tls(given)).transpose()?;
        Ok(Self { tls, sasl: protocol.uses_sasl().then(|| sasl(given)).transpose()? })
    }
}

fn tls(given: &mut Given) -> Result<Connector, String> {
    let taken = Taken::from(given, CLIENT_SETTINGS);
    Connector::new(|name| taken.get(name)).map_err(|it| taken.error(it.setting, &it.problem))
}

fn sasl(given: &mut Given) -> Result<ClientConfig, String> {
    const MECHANISM: &str = "sasl.mechanism";
    let taken = Taken::from(given, &[Options::NAMES, &[MECHANISM]].concat());
    let mechanism = Mechanism::parse(taken.get(MECHANISM).unwrap_or("GSSAPI"));
    let mechanism = mechanism.map_err(|problem| taken.error(MECHANISM, &problem))?;
    let java_options = std::env::var("KAFKA_OPTS").unwrap_or_default();
    let section = || Login::from_file(&java_options, &["KafkaClient"]);
    Options::gather(mechanism, |name| taken.get(name), section)
        .and_then(|options| ClientConfig::read(&options))
        .and_then(|config| config.start().map(|()| config))
        .map_err(|error| taken.error(error.name, &error.problem))
}

/// Values that may be secrets, each with where it was given.
struct Taken(BTreeMap<&'static str, (String, String)>);

impl Taken {
    fn from(given: &mut Given, names: &[&'static str]) -> Self {
        Self(names.iter().filter_map(|&name| Some((name, given.take_raw(name)?))).collect())
    }

    fn get(&self, name: &str) -> Option<&str> {
        self.0.get(name).map(|(_, value)| value.trim())
    }

    fn error(&self, name: &str, problem: &str) -> String {
        let origin = self.0.get(name).map(|(origin, _)| format!("{origin}: "));
        format!("{}{name}: {problem}", origin.unwrap_or_default())
    }
}
