//! The settings and the JAAS login that one mechanism is configured from.

use std::collections::BTreeMap;
use std::str::FromStr;

use super::Mechanism;
use crate::{Login, Secret};

pub(super) const JAAS: &str = "sasl.jaas.config";

const PACKAGE: &str = "org.apache.kafka.common.security.";
/// Those of Kafka's classes in that package whose work is built in. None takes unsigned tokens.
const BUILT_IN_CLASSES: &[&str] = &[
    "authenticator.AbstractLogin$DefaultLoginCallbackHandler",
    "authenticator.DefaultLogin",
    "authenticator.SaslClientCallbackHandler",
    "oauthbearer.BrokerJwtValidator",
    "oauthbearer.ClientCredentialsJwtRetriever",
    "oauthbearer.ClientJwtValidator",
    "oauthbearer.DefaultJwtRetriever",
    "oauthbearer.DefaultJwtValidator",
    "oauthbearer.FileJwtRetriever",
    "oauthbearer.OAuthBearerLoginCallbackHandler",
    "oauthbearer.OAuthBearerValidatorCallbackHandler",
    "oauthbearer.internals.OAuthBearerRefreshingLogin",
    "oauthbearer.internals.OAuthBearerSaslClientCallbackHandler",
    "oauthbearer.secured.OAuthBearerLoginCallbackHandler",
    "oauthbearer.secured.OAuthBearerValidatorCallbackHandler",
    "plain.internals.PlainServerCallbackHandler",
    "scram.internals.ScramServerCallbackHandler",
];

/// Kafka's settings for one mechanism, at either end.
pub struct Options {
    pub(super) mechanism: Mechanism,
    values: BTreeMap<&'static str, Secret>,
    login: Option<Login>,
}

/// It quotes no secret.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("{name}: {problem}")]
pub struct SettingError {
    pub name: &'static str,
    pub problem: String,
}

impl SettingError {
    pub(super) fn new(name: &'static str, problem: impl ToString) -> Self {
        Self { name, problem: problem.to_string() }
    }
}

impl Options {
    /// All that is read.
    pub const NAMES: &[&str] = &[
        "connections.max.reauth.ms",
        "sasl.client.callback.handler.class",
        JAAS,
        "sasl.login.callback.handler.class",
        "sasl.login.class",
        "sasl.login.connect.timeout.ms",
        "sasl.login.read.timeout.ms",
        "sasl.oauthbearer.allow.unverified.audience",
        "sasl.oauthbearer.allow.unverified.issuer",
        "sasl.oauthbearer.assertion.file",
        "sasl.oauthbearer.assertion.private.key.file",
        "sasl.oauthbearer.client.credentials.client.id",
        "sasl.oauthbearer.client.credentials.client.secret",
        "sasl.oauthbearer.clock.skew.seconds",
        "sasl.oauthbearer.expected.audience",
        "sasl.oauthbearer.expected.issuer",
        "sasl.oauthbearer.header.urlencode",
        "sasl.oauthbearer.jwks.endpoint.refresh.ms",
        "sasl.oauthbearer.jwks.endpoint.url",
        "sasl.oauthbearer.jwt.retriever.class",
        "sasl.oauthbearer.jwt.validator.class",
        "sasl.oauthbearer.scope",
        "sasl.oauthbearer.sub.claim.name",
        "sasl.oauthbearer.token.endpoint.url",
        "sasl.server.callback.handler.class",
    ];

    /// `section` has the logins of a JAAS file, which count unless `sasl.jaas.config` is set.
    pub fn gather<T: AsRef<str>>(
        mechanism: Mechanism,
        get: impl Fn(&'static str) -> Option<T>,
        section: impl FnOnce() -> Result<Vec<Login>, String>,
    ) -> Result<Self, SettingError> {
        let value = |&name| Some((name, Secret::new(get(name)?.as_ref().trim())));
        let mut values = BTreeMap::from_iter(Self::NAMES.iter().filter_map(value));
        values.retain(|_, value| !value.expose().is_empty());
        let mut classes = values.iter().filter(|(name, _)| name.ends_with(".class"));
        classes.try_for_each(|(name, class)| check_class(name, class.expose()))?;
        let logins = match values.get(JAAS) {
            Some(text) => {
                Login::parse(text.expose()).map(|it| vec![it]).map_err(|it| it.to_string())
            }
            None => section(),
        };
        let logins = logins.map_err(|problem| SettingError::new(JAAS, problem))?;
        let own = logins.iter().find(|login| login.module == mechanism.login_module());
        let login = own.or(logins.first()).cloned();
        Ok(Self { mechanism, values, login })
    }

    pub(super) fn text(&self, name: &'static str) -> Option<&str> {
        debug_assert!(Self::NAMES.contains(&name));
        self.values.get(name).map(Secret::expose)
    }

    pub(super) fn number<T: FromStr>(&self, name: &'static str) -> Result<Option<T>, SettingError> {
        let invalid = |_| SettingError::new(name, "it is not a number in the allowed range");
        self.text(name).map(|text| text.parse().map_err(invalid)).transpose()
    }

    pub(super) fn is_on(&self, name: &'static str) -> bool {
        self.text(name).is_some_and(|text| text.eq_ignore_ascii_case("true"))
    }

    /// The login, if it is of the mechanism's own module.
    pub(super) fn own_login(&self) -> Option<&Login> {
        self.login.as_ref().filter(|login| login.module == self.mechanism.login_module())
    }

    /// As in Java, the modules of PLAIN and SCRAM may stand in for each other here.
    pub(super) fn name_and_password(&self) -> Result<(String, Secret), SettingError> {
        let is_known =
            |login: &&Login| Mechanism::ALL.iter().any(|it| it.login_module() == login.module);
        let option = |name| self.login.as_ref().filter(is_known)?.options.get(name);
        match (option("username"), option("password")) {
            (Some(name), Some(password)) => Ok((name.expose().into(), password.clone())),
            _ => Err(self.lacks("username=\"...\" password=\"...\"")),
        }
    }

    pub(super) fn lacks(&self, options: &str) -> SettingError {
        let (mechanism, module) = (self.mechanism, self.mechanism.login_module());
        SettingError::new(JAAS, format!("{mechanism} needs `{module} required {options};`"))
    }
}

fn check_class(name: &'static str, class: &str) -> Result<(), SettingError> {
    if class.strip_prefix(PACKAGE).is_some_and(|own| BUILT_IN_CLASSES.contains(&own)) {
        return Ok(());
    }
    let problem = format!("{class:?} is not built in, and Java classes cannot be loaded");
    Err(SettingError::new(name, problem))
}
