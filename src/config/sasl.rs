//! How each listener checks logins, and how this node logs in to others.

use std::collections::BTreeMap;
use std::time::Duration;

use protocol::Str;
use regex_lite::Regex;
use security::Login;
use security::sasl::{
    ClientConfig, Mechanism, Offer, Options, ScramUser, ServerConfig, SettingError,
};

use super::Settings;
use super::per_listener::own_key;
use super::sources::{ConfigError, Given, Notice};

const MECHANISMS: &str = "sasl.enabled.mechanisms";
const JAAS: &str = "sasl.jaas.config";
const FIRST_USERS: &str = "sasl.scram.bootstrap.users";

/// Only a token is larger.
const PASSWORD_FRAME_BYTES_MAX: usize = 16 * 1024;

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct SaslSettings {
    gates: BTreeMap<Str, Gate>,
    /// This node's logins, where the listener that it calls asks for one.
    pub inter_broker: Option<ClientConfig>,
    pub peer: Option<ClientConfig>,
    /// They are in a new cluster's metadata from its birth.
    pub first_users: Vec<ScramUser>,
}

/// How one listener checks logins.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Gate {
    pub listener: Str,
    pub config: ServerConfig,
    /// Of a frame before the login has ended.
    pub frame_bytes_max: usize,
    /// For the whole of a login.
    pub patience: Duration,
    pub failure_delay: Duration,
    /// Voters must admit each other before they can agree on metadata. So their listener knows
    /// this node's own login, and the first users until there is any metadata.
    pub own_user: Option<ScramUser>,
    pub first_users: Vec<ScramUser>,
}

impl SaslSettings {
    /// None for a listener without SASL.
    pub fn server(&self, listener: &str) -> Option<&Gate> {
        self.gates.get(listener)
    }

    /// Fetches the keys and tokens of OAUTHBEARER, and keeps them fresh from then on. It blocks.
    pub fn start(&self) -> Result<(), SettingError> {
        self.gates.values().try_for_each(|gate| gate.config.start())?;
        self.inter_broker.iter().chain(&self.peer).try_for_each(ClientConfig::start)
    }

    pub(super) fn read(
        given: &Given,
        settings: &Settings,
        java_options: &str,
        notices: &mut Vec<Notice>,
    ) -> Result<Self, ConfigError> {
        let first_users = given.get(FIRST_USERS).text().unwrap_or_default();
        check_filled_in(given, FIRST_USERS, first_users)?;
        let first_users = ScramUser::parse_list(first_users)
            .map_err(|problem| given.error(FIRST_USERS, problem))?;
        let mut sasl = Self { first_users, ..Self::default() };
        let source = |listener| Source { given, listener, java_options };
        let uses_sasl = |name: &Str| settings.protocol(name).uses_sasl();
        let listeners = settings.listeners.iter().chain(&settings.controller_listener);
        for name in listeners.map(|listener| &listener.name).filter(|name| uses_sasl(name)) {
            sasl.gates.insert(name.clone(), source(name).gate()?);
        }

        // A node that no other can join calls nobody.
        let (inter_broker, peer) = (&settings.inter_broker_listener, &settings.peer_listener);
        if uses_sasl(inter_broker) && !peer.is_empty() {
            let key = "sasl.mechanism.inter.broker.protocol";
            sasl.inter_broker = Some(source(inter_broker).login(key, sasl.server(inter_broker))?);
        }
        if peer == inter_broker {
            sasl.peer = sasl.inter_broker.clone();
        } else if uses_sasl(peer) {
            let key = "sasl.mechanism.controller.protocol";
            let login = source(peer).login(key, sasl.server(peer))?;
            if let Some(gate) = sasl.gates.get_mut(peer) {
                (gate.own_user, gate.first_users) = (login.scram_user(), sasl.first_users.clone());
            }
            sasl.peer = Some(login);
        }

        if given.has(JAAS) {
            let problem = "has no effect without listener.name.<listener>.<mechanism>. before it";
            notices.push(Notice::Warning(given.error(JAAS, problem).to_string()));
        }
        Ok(sasl)
    }
}

/// Kafka would take a placeholder that nothing has filled in as a password, which anybody can guess.
fn check_filled_in(given: &Given, key: &str, text: &str) -> Result<(), ConfigError> {
    let placeholder = Regex::new(r"\$\{[\w.-]+(:[^}]*)?\}").expect("the pattern is valid");
    match placeholder.is_match(text) {
        true => Err(given.error(key, "a ${...} is not filled in by any of config.providers")),
        false => Ok(()),
    }
}

/// The settings as one listener sees them.
struct Source<'a> {
    given: &'a Given,
    listener: &'a Str,
    java_options: &'a str,
}

impl Source<'_> {
    fn gate(&self) -> Result<Gate, ConfigError> {
        let Self { given, listener, .. } = *self;
        let error = |problem| given.error(&given.key_for(listener, MECHANISMS), problem);
        let offer = |name| self.read(Mechanism::parse(name).map_err(error)?, Offer::read);
        let offers = given.get_for(listener, MECHANISMS).list().into_iter().map(offer);
        let config = ServerConfig { offers: offers.collect::<Result<_, _>>()? };
        if config.offers.is_empty() {
            return Err(error(format!("{listener} needs at least one")));
        }
        let mut frame_bytes_max: usize =
            given.get_for(listener, "sasl.server.max.receive.size").integer();
        if config.offer(Mechanism::OAuthBearer.name()).is_none() {
            frame_bytes_max = frame_bytes_max.min(PASSWORD_FRAME_BYTES_MAX);
        }
        let period = |name| Duration::from_millis(given.get(name).integer());
        Ok(Gate {
            listener: listener.clone(),
            config,
            frame_bytes_max,
            patience: period("sasl.server.login.timeout.ms"),
            failure_delay: period("connection.failed.authentication.delay.ms"),
            own_user: None,
            first_users: Vec::new(),
        })
    }

    /// `key` names the mechanism. `gate` is this node's own end of the listener.
    fn login(&self, key: &'static str, gate: Option<&Gate>) -> Result<ClientConfig, ConfigError> {
        let name = self.given.get(key).text().unwrap_or_default();
        let mechanism = Mechanism::parse(name).map_err(|problem| self.given.error(key, problem))?;
        if gate.is_some_and(|gate| gate.config.offer(name).is_none()) {
            let problem = format!("{name} is not among the {MECHANISMS} of {}", self.listener);
            return Err(self.given.error(key, problem));
        }
        self.read(mechanism, ClientConfig::read)
    }

    fn read<T>(
        &self,
        mechanism: Mechanism,
        read: fn(&Options) -> Result<T, SettingError>,
    ) -> Result<T, ConfigError> {
        let Self { given, listener, java_options } = *self;
        let key = |name| {
            let own = own_key(listener, &format!("{mechanism}.{name}"));
            if name == JAAS || given.has(&own) { own } else { given.key_for(listener, name) }
        };
        let get =
            |name| given.has(&key(name)).then(|| given.get_under(&key(name), name).to_string());
        check_filled_in(given, &key(JAAS), &get(JAAS).unwrap_or_default())?;
        let own_section = format!("{}.KafkaServer", listener.to_ascii_lowercase());
        let section = || Login::from_file(java_options, &[&own_section, "KafkaServer"]);
        let config = Options::gather(mechanism, get, section).and_then(|options| read(&options));
        config.map_err(|SettingError { name, problem }| given.error(&key(name), problem))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const PLAIN: &str = "listener.name.sasl_plaintext.plain.sasl.jaas.config";
    const LOGIN: &str = "org.apache.kafka.common.security.plain.PlainLoginModule required \
                         username=a password=hunter2 user_a=hunter2;";

    fn load(lines: &[&str], java_options: &str) -> Result<Settings, String> {
        let lines = [&["listeners=SASL_PLAINTEXT://localhost:0"], lines].concat();
        let overrides = Vec::from_iter(lines.into_iter().map(String::from));
        let loaded = Settings::load(None, &overrides, [("KAFKA_OPTS".into(), java_options.into())]);
        loaded.map(|(settings, _)| settings).map_err(|error| error.to_string())
    }

    #[test]
    fn what_cannot_be_checked_stops_the_start_and_names_its_setting() {
        let (plain, users) = ("sasl.enabled.mechanisms=PLAIN", &*format!("{PLAIN}={LOGIN}"));
        let (oauth, zookeeper) = ("sasl.enabled.mechanisms=OAUTHBEARER", "zookeeper.connect=a");
        let handler = "listener.name.sasl_plaintext.plain.sasl.server.callback.handler.class";
        for (lines, cause) in [
            (&[][..], "sasl.enabled.mechanisms: GSSAPI (Kerberos) is not supported"),
            (&["sasl.enabled.mechanisms="], "at least one"),
            (&[plain], PLAIN),
            (&[plain, &format!("{JAAS}={LOGIN}")], PLAIN),
            (&[plain, &format!("{PLAIN}=a.LdapModule required user_a=hunter2;")], PLAIN),
            (&[plain, &format!("{PLAIN}=a.B required user_a=hunter2")], "';'"),
            (&[plain, users, &format!("{handler}=a.Ldap")], handler),
            (&[plain, users, zookeeper], "sasl.mechanism.inter.broker.protocol: GSSAPI"),
            (
                &[plain, users, zookeeper, "sasl.mechanism.inter.broker.protocol=OAUTHBEARER"],
                "among",
            ),
            (&[oauth], "sasl.oauthbearer.jwks.endpoint.url"),
            (&["sasl.scram.bootstrap.users=SCRAM-SHA-1=[name=a,password=hunter2]"], FIRST_USERS),
        ] {
            let error = load(lines, "").unwrap_err();
            assert!(error.contains(cause) && !error.contains("hunter2"), "{lines:?}: {error}");
        }
        let own = "org.apache.kafka.common.security.plain.internals.PlainServerCallbackHandler";
        load(&[plain, users, &format!("{handler}={own}")], "").unwrap();
    }

    #[test]
    fn a_placeholder_that_no_provider_fills_in_is_no_password() {
        for (password, is_refused) in
            [("${env:SECRET}", true), ("${SECRET}", true), ("a${b", false)]
        {
            let users = format!("{PLAIN}={}", LOGIN.replace("hunter2", &format!("{password:?}")));
            let first = format!("{FIRST_USERS}=SCRAM-SHA-256=[name=a,password={password}]");
            for lines in [
                &["sasl.enabled.mechanisms=PLAIN", &*users],
                &["sasl.enabled.mechanisms=SCRAM-SHA-256", &*first],
            ] {
                let refusal = load(lines, "").err().map(|error| error.contains("not filled in"));
                assert_eq!(refusal, is_refused.then_some(true), "{lines:?}");
            }
        }
    }

    #[test]
    fn a_listeners_own_section_of_the_jaas_file_serves_as_its_setting_would() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let named = format!("-Djava.security.auth.login.config={}", file.path().display());
        let lines = [
            "sasl.enabled.mechanisms=PLAIN",
            "sasl.mechanism.inter.broker.protocol=PLAIN",
            "zookeeper.connect=a",
        ];
        let inline = load(&[&lines[..], &[&format!("{PLAIN}={LOGIN}")]].concat(), "").unwrap();
        assert!(inline.sasl.peer.is_some() && !format!("{inline:?}").contains("hunter2"));
        for text in [
            format!("KafkaServer {{ a.Other required; {LOGIN} }};"),
            format!(
                "KafkaServer {{ a.Other required; }}; sasl_plaintext.KafkaServer {{ {LOGIN} }};"
            ),
        ] {
            std::fs::write(&file, text).unwrap();
            assert_eq!(load(&lines, &named).unwrap().sasl, inline.sasl);
        }
        let unfilled = format!("KafkaServer {{ {} }};", LOGIN.replace("hunter2", "\"${secret}\""));
        std::fs::write(&file, unfilled).unwrap();
        assert!(load(&lines, &named).unwrap_err().contains("not filled in"));
    }
}
