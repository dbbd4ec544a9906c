//! The settings that choose among protocols, ciphers and Java's implementations.

use std::sync::Arc;

use rustls::crypto::{CryptoProvider, aws_lc_rs};
use rustls::version::{TLS12, TLS13};
use rustls::{SupportedCipherSuite, SupportedProtocolVersion};

use super::SettingError;

/// Every setting that a [`Connector`](super::Connector) honours or refuses.
pub const CLIENT_SETTINGS: &[&str] = &[
    "security.providers",
    SUITES,
    PROTOCOLS,
    HOST_CHECK,
    "ssl.engine.factory.class",
    "ssl.key.password",
    "ssl.keymanager.algorithm",
    "ssl.keystore.certificate.chain",
    "ssl.keystore.key",
    "ssl.keystore.location",
    "ssl.keystore.password",
    "ssl.keystore.type",
    "ssl.protocol",
    "ssl.provider",
    "ssl.trustmanager.algorithm",
    "ssl.truststore.certificates",
    "ssl.truststore.location",
    "ssl.truststore.password",
    "ssl.truststore.type",
];

const SUITES: &str = "ssl.cipher.suites";
const PROTOCOLS: &str = "ssl.enabled.protocols";
const HOST_CHECK: &str = "ssl.endpoint.identification.algorithm";
const STORE_TYPES: &[&str] = &["JKS", "PKCS12", "PEM"];

/// The values that ask for what is done here. Any other is refused.
const WORDS: &[(&str, &[&str])] = &[
    ("security.providers", &[]),
    (HOST_CHECK, &["https"]),
    ("ssl.engine.factory.class", &["org.apache.kafka.common.security.ssl.DefaultSslEngineFactory"]),
    ("ssl.keymanager.algorithm", &["SunX509", "PKIX"]),
    ("ssl.keystore.type", STORE_TYPES),
    ("ssl.protocol", &["TLSv1.3", "TLSv1.2", "TLS", "SSL"]),
    ("ssl.provider", &["SunJSSE"]),
    ("ssl.trustmanager.algorithm", &["PKIX", "SunX509"]),
    ("ssl.truststore.type", STORE_TYPES),
];

pub(super) struct Choices {
    pub(super) provider: Arc<CryptoProvider>,
    pub(super) versions: Vec<&'static SupportedProtocolVersion>,
    /// Whether the suites are in an order that somebody chose.
    pub(super) has_order: bool,
    pub(super) checks_host: bool,
    /// What was listed and is not offered. Offering less is safe.
    pub(super) left_out: Vec<SettingError>,
}

impl Choices {
    pub(super) fn read<'a>(get: &impl Fn(&str) -> Option<&'a str>) -> Result<Self, SettingError> {
        let text = |name| get(name).unwrap_or_default().trim();
        WORDS.iter().try_for_each(|&(name, words)| check_word(name, text(name), words))?;
        let mut left_out = Vec::new();
        let mut versions = vec![("TLSv1.3".to_owned(), &TLS13), ("TLSv1.2".to_owned(), &TLS12)];
        if text(PROTOCOLS).is_empty() && text("ssl.protocol").eq_ignore_ascii_case("TLSv1.2") {
            versions.remove(0);
        }
        let versions = choose(PROTOCOLS, text(PROTOCOLS), &versions, &mut left_out)?;

        let mut provider = aws_lc_rs::default_provider();
        let suites = provider.cipher_suites.iter().map(|&suite| (standard_name(suite), suite));
        provider.cipher_suites =
            choose(SUITES, text(SUITES), &Vec::from_iter(suites), &mut left_out)?;
        // A version without a suite would be agreed on, and then fail.
        let has_suite = |version: &&SupportedProtocolVersion| {
            provider.cipher_suites.iter().any(|suite| suite.version() == *version)
        };
        let versions: Vec<_> = versions.into_iter().filter(has_suite).collect();
        if versions.is_empty() {
            return Err(SettingError::new(SUITES, format!("none is for any of {PROTOCOLS}")));
        }
        Ok(Self {
            provider: Arc::new(provider),
            versions,
            has_order: !text(SUITES).is_empty(),
            checks_host: get(HOST_CHECK).is_none_or(|algorithm| !algorithm.trim().is_empty()),
            left_out,
        })
    }
}

fn check_word(setting: &'static str, text: &str, words: &[&str]) -> Result<(), SettingError> {
    if text.is_empty() || words.iter().any(|word| word.eq_ignore_ascii_case(text)) {
        return Ok(());
    }
    Err(match words {
        [] => SettingError::new(setting, "cannot be used: Java's classes cannot be loaded"),
        _ => SettingError::new(setting, format!("must be empty or among {}", words.join(", "))),
    })
}

/// Those of `known` that `list` names, in its order. An empty list is all of them.
fn choose<T: Copy>(
    setting: &'static str,
    list: &str,
    known: &[(String, T)],
    left_out: &mut Vec<SettingError>,
) -> Result<Vec<T>, SettingError> {
    if list.is_empty() {
        return Ok(known.iter().map(|(_, item)| *item).collect());
    }
    let (mut chosen, mut unknown) = (Vec::new(), Vec::new());
    for name in list.split(',').map(str::trim) {
        match known.iter().find(|(known, _)| known == name) {
            Some((_, item)) => chosen.push(*item),
            None => unknown.push(super::profile::quoted(name)),
        }
    }
    if chosen.is_empty() {
        let names: Vec<_> = known.iter().map(|(name, _)| name.as_str()).collect();
        return Err(SettingError::new(setting, format!("must have one of {}", names.join(", "))));
    }
    if !unknown.is_empty() {
        let problem = format!("not supported, and so not offered: {}", unknown.join(", "));
        left_out.push(SettingError::new(setting, problem));
    }
    Ok(chosen)
}

/// As IANA and Java have it.
fn standard_name(suite: SupportedCipherSuite) -> String {
    suite.suite().as_str().unwrap_or_default().replace("TLS13_", "TLS_")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(pairs: &[(&str, &'static str)]) -> Result<Choices, SettingError> {
        Choices::read(&|name: &str| pairs.iter().find(|it| it.0 == name).map(|it| it.1))
    }

    #[test]
    fn what_is_not_supported_is_left_out_of_a_list() {
        let suites = "TLS_RSA_WITH_AES_128_CBC_SHA, TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256";
        let choices = read(&[(PROTOCOLS, "TLSv1.3,TLSv1.2,TLSv1"), (SUITES, suites)]).unwrap();
        assert_eq!((choices.versions, choices.provider.cipher_suites.len()), (vec![&TLS12], 1));
        let left_out = choices.left_out.iter().map(ToString::to_string).collect::<String>();
        assert!(left_out.contains("'TLSv1'") && left_out.contains("CBC_SHA'"), "{left_out}");
    }

    #[test]
    fn what_cannot_be_honoured_is_refused() {
        for pairs in [
            &[(PROTOCOLS, "TLSv1.1")][..],
            &[(SUITES, "TLS_RSA_WITH_AES_128_CBC_SHA")],
            &[(SUITES, "TLS_AES_128_GCM_SHA256"), (PROTOCOLS, "TLSv1.2")],
            &[(HOST_CHECK, "ldaps")],
            &[("ssl.keystore.type", "PKCS11")],
            &[("ssl.provider", "BCJSSE")],
            &[("security.providers", "a.Provider")],
        ] {
            assert_eq!(read(pairs).err().map(|error| error.setting), Some(pairs[0].0));
        }
    }

    #[test]
    fn only_an_empty_algorithm_turns_the_host_check_off() {
        let checks = |pairs| read(pairs).unwrap().checks_host;
        assert!(checks(&[]) && checks(&[(HOST_CHECK, "HTTPS")]) && !checks(&[(HOST_CHECK, "")]));
    }
}
