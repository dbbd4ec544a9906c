//! One end's key, trust and choices, read and checked, and rustls's configurations made from them.

use std::path::Path;
use std::sync::Arc;

use rustls::client::Resumption;
use rustls::crypto::CryptoProvider;
use rustls::pki_types::UnixTime;
use rustls::server::NoServerSessionStorage;
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{ClientConfig, ServerConfig};

use super::certificate::Certificate;
use super::choices::Choices;
use super::trust::{ClientCheck, ServerCheck, Trust};
use super::{Connector, SettingError, flaw};
use crate::store::{Contents, Identity, Passwords, StoreError, TrustStore};

const KEY_STORE: &str = "ssl.keystore.location";
const KEY: &str = "ssl.keystore.key";
const CHAIN: &str = "ssl.keystore.certificate.chain";
const KEY_PASSWORD: &str = "ssl.key.password";
const TRUST_STORE: &str = "ssl.truststore.location";
const TRUSTED: &str = "ssl.truststore.certificates";

/// What a listener or a client has been given for TLS.
pub struct Profile {
    choices: Choices,
    own: Option<Own>,
    /// None is the system's.
    trust: Option<Arc<Trust>>,
}

/// A key and its certificates, which fit it and are valid now.
struct Own {
    key: Arc<CertifiedKey>,
    /// The one that gave the certificates.
    setting: &'static str,
}

/// What a listener asks of its callers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ClientAuth {
    None,
    Requested,
    Required,
}

/// How a certificate may differ from the one that it replaces.
#[derive(Clone, Copy, Debug)]
pub struct Changes {
    pub of_subject: bool,
    pub of_hosts: bool,
}

impl Profile {
    /// Reads the settings, and the stores that they name. It blocks.
    pub fn read<'a>(get: impl Fn(&str) -> Option<&'a str>) -> Result<Self, SettingError> {
        let choices = Choices::read(&get)?;
        let get = |name: &str| get(name).map(str::trim).filter(|text| !text.is_empty());
        let own = Own::read(&get, &choices.provider)?;
        let trust = read_trust(&get)?.map(|(setting, store)| {
            let trust = Trust::new(store.0, &choices.provider).map(Arc::new);
            trust.ok_or_else(|| SettingError::new(setting, "has no certificate that can be used"))
        });
        Ok(Self { trust: trust.transpose()?, choices, own })
    }

    /// The protocols and suites that were listed, and are not offered.
    pub fn left_out(&self) -> &[SettingError] {
        &self.choices.left_out
    }

    /// The own certificate's subject and end, for the log.
    pub fn describe(&self) -> Option<String> {
        self.own.as_ref().and_then(Own::certificate).map(|certificate| certificate.to_string())
    }

    pub fn connector(&self) -> Result<Connector, SettingError> {
        let check = ServerCheck { trust: self.trust()?, checks_host: self.choices.checks_host };
        let builder = ClientConfig::builder_with_provider(Arc::clone(&self.choices.provider))
            .with_protocol_versions(&self.choices.versions)
            .map_err(unusable)?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(check));
        let mut config = match &self.own {
            Some(own) => builder.with_client_cert_resolver(own.resolver()),
            None => builder.with_no_client_auth(),
        };
        config.resumption = Resumption::disabled();
        Ok(Connector(Arc::new(config)))
    }

    pub fn server(&self, client_auth: ClientAuth) -> Result<Arc<ServerConfig>, SettingError> {
        let missing = || SettingError::new(KEY_STORE, format!("TLS needs this, or {KEY}"));
        let own = self.own.as_ref().ok_or_else(missing)?;
        let builder = ServerConfig::builder_with_provider(Arc::clone(&self.choices.provider))
            .with_protocol_versions(&self.choices.versions)
            .map_err(unusable)?;
        let builder = match client_auth {
            ClientAuth::None => builder.with_no_client_auth(),
            _ => builder.with_client_cert_verifier(Arc::new(ClientCheck {
                trust: self.trust()?,
                is_required: client_auth == ClientAuth::Required,
            })),
        };
        let mut config = builder.with_cert_resolver(own.resolver());
        config.ignore_client_order = self.choices.has_order;
        // Connections last long, and a resumed session would outlive its certificate.
        config.session_storage = Arc::new(NoServerSessionStorage {});
        config.send_tls13_tickets = 0;
        Ok(Arc::new(config))
    }

    /// Whether brokers that are all set up like this one can call each other, host names apart.
    pub fn check_trusts_itself(&self, client_auth: ClientAuth) -> Result<(), SettingError> {
        let (Some(own), Some(trust)) = (&self.own, &self.trust) else { return Ok(()) };
        let Some((leaf, rest)) = own.key.cert.split_first() else { return Ok(()) };
        let mut outcome = trust.verify_server(leaf, rest, UnixTime::now());
        if client_auth != ClientAuth::None {
            outcome = outcome.and_then(|()| trust.verify_client(leaf, rest, UnixTime::now()));
        }
        outcome.map_err(|error| {
            let flaw = match error {
                rustls::Error::InvalidCertificate(problem) => flaw(&problem),
                error => format!("is not valid: {error}"),
            };
            SettingError::new(
                own.setting,
                format!("brokers would refuse it: its certificate {flaw}"),
            )
        })
    }

    /// Whether ACLs and callers that knew the certificate of `old` will still know this one.
    pub fn check_replaces(&self, old: &Self, allowed: Changes) -> Result<(), SettingError> {
        let Some(old) = old.own.as_ref().and_then(Own::certificate) else { return Ok(()) };
        let Some((own, new)) = self.own.as_ref().and_then(|own| Some((own, own.certificate()?)))
        else {
            return Err(SettingError::new(KEY_STORE, "cannot be taken away while it is in use"));
        };
        let problem = if !allowed.of_subject && new.subject() != old.subject() {
            "the new certificate has another subject, and ssl.allow.dn.changes is false"
        } else if !allowed.of_hosts && !new.has_alternative_names_of(&old) {
            "the new certificate lacks a name of the old one, and ssl.allow.san.changes is false"
        } else {
            return Ok(());
        };
        Err(SettingError::new(own.setting, problem))
    }

    fn trust(&self) -> Result<Arc<Trust>, SettingError> {
        let of_system = || {
            let roots = rustls_native_certs::load_native_certs().certs;
            Trust::new(roots, &self.choices.provider).map(Arc::new)
        };
        let missing = || SettingError::new(TRUST_STORE, "is needed: the system trusts nobody");
        self.trust.clone().or_else(of_system).ok_or_else(missing)
    }
}

impl Own {
    fn read<'a>(
        get: &impl Fn(&str) -> Option<&'a str>,
        provider: &CryptoProvider,
    ) -> Result<Option<Self>, SettingError> {
        const PASSWORD: &str = "ssl.keystore.password";
        let passwords = Passwords { store: get(PASSWORD), key: get(KEY_PASSWORD) };
        let (setting, path, contents) = match (get(KEY_STORE), get(KEY), get(CHAIN)) {
            (None, None, None) => return Ok(None),
            (Some(path), None, None) => {
                (KEY_STORE, path, Contents::read(Path::new(path), passwords))
            }
            (None, Some(key), Some(chain)) => {
                (KEY, "", Contents::from_pem(&[key, chain].join("\n"), passwords))
            }
            (Some(_), ..) => {
                return Err(SettingError::new(KEY_STORE, format!("{KEY} or {CHAIN} is set too")));
            }
            (None, Some(_), None) => return Err(SettingError::new(KEY, format!("needs {CHAIN}"))),
            (None, None, Some(_)) => return Err(SettingError::new(CHAIN, format!("needs {KEY}"))),
        };
        let fail = |problem: &str| of_store(setting, path, problem);
        let Identity { chain, key } = contents
            .and_then(Contents::into_identity)
            .map_err(|error| fail(&word(error, PASSWORD)))?;
        let key = provider.key_provider.load_private_key(key).map_err(|_| {
            fail("holds a key that is not RSA of at least 2048 bits, ECDSA or Ed25519")
        })?;
        let certificate = chain.first().and_then(|der| Certificate::parse(der).ok());
        let certificate = certificate.ok_or_else(|| fail("holds a malformed certificate"))?;
        if key.public_key().is_some_and(|public| public != certificate.public_key()) {
            return Err(fail("holds a key that does not fit its certificate"));
        }
        certificate.check_dates(UnixTime::now()).map_err(|problem| {
            fail(&format!("holds a certificate that {}: {certificate}", flaw(&problem)))
        })?;
        Ok(Some(Self { key: Arc::new(CertifiedKey::new(chain, key)), setting }))
    }

    fn certificate(&self) -> Option<Certificate<'_>> {
        Certificate::parse(self.key.cert.first()?).ok()
    }

    fn resolver(&self) -> Arc<SingleCertAndKey> {
        Arc::new(Arc::clone(&self.key).into())
    }
}

fn read_trust<'a>(
    get: &impl Fn(&str) -> Option<&'a str>,
) -> Result<Option<(&'static str, TrustStore)>, SettingError> {
    const PASSWORD: &str = "ssl.truststore.password";
    let passwords = Passwords { store: get(PASSWORD), key: None };
    let (setting, path, contents) = match (get(TRUST_STORE), get(TRUSTED)) {
        (None, None) => return Ok(None),
        (Some(path), None) => (TRUST_STORE, path, Contents::read(Path::new(path), passwords)),
        (None, Some(text)) => (TRUSTED, "", Contents::from_pem(text, passwords)),
        (Some(_), Some(_)) => {
            return Err(SettingError::new(TRUST_STORE, format!("{TRUSTED} is set too")));
        }
    };
    match contents.and_then(Contents::into_trust) {
        Ok(store) => Ok(Some((setting, store))),
        Err(error) => Err(of_store(setting, path, &word(error, PASSWORD))),
    }
}

fn word(error: StoreError, password: &str) -> String {
    match error {
        StoreError::Undecipherable => format!("is damaged, or {password} is wrong"),
        StoreError::NoKey => format!("holds no private key, or {KEY_PASSWORD} is wrong"),
        error => error.to_string(),
    }
}

/// `path` is empty where the setting's value is the store.
fn of_store(setting: &'static str, path: &str, problem: &str) -> SettingError {
    match path {
        "" => SettingError::new(setting, problem),
        path => SettingError::new(setting, format!("{} {problem}", quoted(path))),
    }
}

/// Cut short, since a key may have been put where its path belongs, and a stray backslash joins
/// the next line to a value.
pub(super) fn quoted(text: &str) -> String {
    let end = [text.find("-----"), text.find('=')].into_iter().flatten().min();
    let ellipsis = if end.is_some() { "..." } else { "" };
    format!("'{}{ellipsis}'", text[..end.unwrap_or(text.len())].escape_debug())
}

fn unusable(error: rustls::Error) -> SettingError {
    SettingError::new("ssl.cipher.suites", error.to_string())
}
