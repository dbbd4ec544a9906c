//! The keys and the trust of each listener that uses TLS. They may be replaced while the node runs.

mod renewal;

use std::collections::BTreeMap;
use std::fmt;
use std::sync::{Arc, PoisonError, RwLock};
use std::time::Duration;

use protocol::Str;
use security::tls::rustls::ServerConfig;
use security::tls::rustls::pki_types::CertificateDer;
use security::tls::{
    CLIENT_SETTINGS, Changes, ClientAuth, Connector, PrincipalRules, Profile, SettingError,
};
use security::{Principal, Secret};

pub(crate) use self::renewal::is_tls_key;
use self::renewal::{Renewal, Source};
use super::Settings;
use super::per_listener::own_key;
use super::sources::{ConfigError, Given, Notice};
use super::table::{self, LISTENER_PREFIX};

const CLIENT_AUTH: &str = "ssl.client.auth";

/// Clones share what is replaced.
#[derive(Clone, Default)]
pub(crate) struct TlsSettings {
    listeners: BTreeMap<Str, Arc<ListenerTls>>,
    renewal: Arc<Renewal>,
}

/// A listener that this node has, or calls at other nodes, or both.
pub(crate) struct ListenerTls {
    pub name: Str,
    pub handshake_timeout: Duration,
    uses: Uses,
    /// None where a login names the caller.
    rules: Option<PrincipalRules>,
    changes: Changes,
    at_start: Values,
    current: RwLock<Arc<Loaded>>,
}

#[derive(Clone, Copy)]
struct Uses {
    is_answered: bool,
    is_called: bool,
    is_inter_broker: bool,
}

/// One listener's settings, by their plain names.
type Values = BTreeMap<&'static str, Secret>;

struct Loaded {
    source: Source,
    profile: Profile,
    client_auth: ClientAuth,
    server: Option<Arc<ServerConfig>>,
    connector: Option<Connector>,
}

impl TlsSettings {
    /// None for a listener without TLS.
    pub fn of(&self, listener: &str) -> Option<&Arc<ListenerTls>> {
        self.listeners.get(listener)
    }

    pub(super) fn read(
        given: &Given,
        settings: &Settings,
        notices: &mut Vec<Notice>,
    ) -> Result<Self, ConfigError> {
        let mut tls = Self::default();
        for (name, _) in settings.protocols.iter().filter(|(_, protocol)| protocol.uses_tls()) {
            let error = |SettingError { setting, problem }| match given.key_for(name, setting) {
                key if given.has(&key) => given.error(&key, format!("{problem} (listener {name})")),
                key => given.error("listeners", format!("{key}: {problem} (listener {name})")),
            };
            let listener = ListenerTls::read(given, settings, name).map_err(error)?;
            let profile = &listener.current().profile;
            let left_out = profile.left_out().iter().cloned().map(error);
            notices.extend(left_out.map(|line| Notice::Warning(line.to_string())));
            notices.extend(profile.describe().map(|it| Notice::Info(format!("{name} shows {it}"))));
            if given.get_for(name, CLIENT_AUTH).text() != Some("none")
                && !listener.at_start.contains_key(CLIENT_AUTH)
            {
                let problem =
                    format!("{name} uses SASL, so only {} counts", own_key(name, CLIENT_AUTH));
                notices.push(Notice::Warning(given.error(CLIENT_AUTH, problem).to_string()));
            }
            tls.listeners.insert(name.clone(), Arc::new(listener));
        }
        for key in given.keys().filter(|key| tls.is_for_no_listener(key)) {
            let line = given.error(key, "has no effect: no listener that it is for uses TLS");
            notices.push(Notice::Warning(line.to_string()));
        }
        Ok(tls)
    }

    fn is_for_no_listener(&self, key: &str) -> bool {
        let Some(name) = table::for_key(key).map(|setting| setting.name) else { return false };
        let is_for =
            |listener: &Str| !key.starts_with(LISTENER_PREFIX) || key == own_key(listener, name);
        name.starts_with("ssl.") && !self.listeners.keys().any(is_for)
    }
}

impl ListenerTls {
    /// None if this node only calls there.
    pub fn server(&self) -> Option<Arc<ServerConfig>> {
        self.current().server.clone()
    }

    /// None if only clients call there.
    pub fn connector(&self) -> Option<Connector> {
        self.current().connector.clone()
    }

    pub fn requires_certificate(&self) -> bool {
        self.current().client_auth == ClientAuth::Required
    }

    /// Whom a caller is taken for, or why for nobody.
    pub fn principal(&self, certificate: Option<&CertificateDer>) -> Result<Principal, String> {
        match self.rules.as_ref().zip(certificate) {
            Some((rules, certificate)) => rules.principal(certificate),
            None => Ok(Principal::anonymous()),
        }
    }

    fn read(given: &Given, settings: &Settings, name: &Str) -> Result<Self, SettingError> {
        let uses_sasl = settings.protocol(name).uses_sasl();
        let is_inter_broker = *name == settings.inter_broker_listener;
        let mut own = settings.listeners.iter().chain(&settings.controller_listener);
        let uses = Uses {
            is_answered: own.any(|listener| listener.name == *name),
            // A node without a listener for peers is alone.
            is_called: *name == settings.peer_listener
                || is_inter_broker && !settings.peer_listener.is_empty(),
            is_inter_broker,
        };
        let value = |setting: &'static str| {
            let key = match setting {
                // As in Kafka, whose users have the broker's value set beside such listeners.
                CLIENT_AUTH if uses_sasl => own_key(name, setting),
                _ => given.key_for(name, setting),
            };
            given
                .has(&key)
                .then(|| (setting, Secret::new(given.get_under(&key, setting).to_string())))
        };
        let at_start: Values = changeable_settings().filter_map(value).collect();
        let get = |setting| given.get_for(name, setting);
        let rules = PrincipalRules::parse(&get("ssl.principal.mapping.rules").to_string())?;
        Ok(Self {
            name: name.clone(),
            handshake_timeout: Duration::from_millis(get("ssl.handshake.timeout.ms").integer()),
            uses,
            rules: (!uses_sasl).then_some(rules),
            changes: Changes {
                of_subject: get("ssl.allow.dn.changes").boolean(),
                of_hosts: get("ssl.allow.san.changes").boolean(),
            },
            current: RwLock::new(Arc::new(Loaded::read(Source::new(at_start.clone()), uses)?)),
            at_start,
        })
    }

    fn current(&self) -> Arc<Loaded> {
        Arc::clone(&self.current.read().unwrap_or_else(PoisonError::into_inner))
    }
}

impl Loaded {
    fn read(source: Source, uses: Uses) -> Result<Self, SettingError> {
        let get = |name: &str| source.values.get(name).map(Secret::expose);
        let profile = Profile::read(get)?;
        let client_auth = match get(CLIENT_AUTH).map(str::trim) {
            Some("required") => ClientAuth::Required,
            Some("requested") => ClientAuth::Requested,
            _ => ClientAuth::None,
        };
        if uses.is_inter_broker && uses.is_called {
            profile.check_trusts_itself(client_auth)?;
        }
        let server = uses.is_answered.then(|| profile.server(client_auth)).transpose()?;
        let connector = uses.is_called.then(|| profile.connector()).transpose()?;
        Ok(Self { source, profile, client_auth, server, connector })
    }
}

fn changeable_settings() -> impl Iterator<Item = &'static str> {
    CLIENT_SETTINGS.iter().copied().chain([CLIENT_AUTH])
}

impl PartialEq for TlsSettings {
    fn eq(&self, other: &Self) -> bool {
        let [own, other] = [self, other].map(|tls| tls.listeners.iter());
        own.map(|(name, it)| (name, &it.at_start)).eq(other.map(|(name, it)| (name, &it.at_start)))
    }
}

impl fmt::Debug for TlsSettings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.listeners.values()).finish()
    }
}

impl fmt::Debug for ListenerTls {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "TLS on {}", self.name)
    }
}
