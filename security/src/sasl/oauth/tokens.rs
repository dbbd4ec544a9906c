//! A client's token: from a file, or from a token endpoint by client credentials (RFC 6749).

use std::time::{Duration, SystemTime};

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::Value;

use super::endpoint::{Endpoint, FILE_PERIOD, Web};
use super::fresh::{Fetched, Fresh};
use super::{SEPARATOR, decode_json, time_ms};
use crate::Secret;
use crate::sasl::{Options, SettingError};

const URL: &str = "sasl.oauthbearer.token.endpoint.url";
const CLIENT_ID: &str = "sasl.oauthbearer.client.credentials.client.id";
const CLIENT_SECRET: &str = "sasl.oauthbearer.client.credentials.client.secret";

const RENEWAL_MIN: Duration = Duration::from_secs(1);
/// For a token that does not say when it expires.
const RENEWAL_DEFAULT: Duration = Duration::from_secs(60);

#[derive(Clone, Debug, PartialEq)]
pub(in crate::sasl) struct Tokens {
    source: Source,
    /// As they go into the message.
    extensions: Secret,
    token: Fresh<Secret>,
}

#[derive(Clone, Debug, PartialEq)]
enum Source {
    File(Endpoint),
    Provider { web: Web, authorization: Secret, scope: Option<String> },
}

impl Tokens {
    pub fn read(options: &Options) -> Result<Self, SettingError> {
        for name in
            ["sasl.oauthbearer.assertion.file", "sasl.oauthbearer.assertion.private.key.file"]
        {
            if options.text(name).is_some() {
                let problem = "assertions are not supported; use a client secret or a token's file";
                return Err(SettingError::new(name, problem));
            }
        }
        let source = match Endpoint::read(options, URL)? {
            Endpoint::Web(web) => Source::provider(web, options)?,
            file => Source::File(file),
        };
        let all = options.own_login().into_iter().flat_map(|login| &login.options);
        let extensions = all.filter_map(|(name, value)| {
            Some(format!("{}={}{SEPARATOR}", name.strip_prefix("extension_")?, value.expose()))
        });
        Ok(Self {
            source,
            extensions: Secret::new(String::from_iter(extensions)),
            token: Fresh::new(),
        })
    }

    pub fn start(&self) -> Result<(), SettingError> {
        let source = self.source.clone();
        self.token.start("token", move || source.fetch()).map_err(|it| SettingError::new(URL, it))
    }

    pub fn message(&self) -> Option<String> {
        let (token, extensions) = (self.token.get()?, self.extensions.expose());
        let token = token.expose();
        Some(format!("n,,{SEPARATOR}auth=Bearer {token}{SEPARATOR}{extensions}{SEPARATOR}"))
    }
}

impl Source {
    fn provider(web: Web, options: &Options) -> Result<Self, SettingError> {
        let either = |name, option| {
            options.text(name).or_else(|| Some(options.own_login()?.options.get(option)?.expose()))
        };
        let part = |name, option| match either(name, option) {
            Some(text) if options.is_on("sasl.oauthbearer.header.urlencode") => {
                Ok(url_encode(text))
            }
            Some(text) => Ok(text.into()),
            None => Err(SettingError::new(name, "a token endpoint needs it")),
        };
        let pair = [part(CLIENT_ID, "clientId")?, part(CLIENT_SECRET, "clientSecret")?].join(":");
        let authorization = Secret::new(format!("Basic {}", BASE64_STANDARD.encode(pair)));
        let scope = either("sasl.oauthbearer.scope", "scope").map(String::from);
        Ok(Self::Provider { web, authorization, scope })
    }

    /// A token is renewed halfway through its life.
    fn fetch(&self) -> Fetched<Secret> {
        let (token, renewal) = match self {
            Self::File(file) => (file.get()?.trim().to_owned(), FILE_PERIOD),
            Self::Provider { web, authorization, scope } => {
                let mut form = vec![("grant_type", "client_credentials")];
                form.extend(scope.as_deref().map(|scope| ("scope", scope)));
                let reply = web.post(authorization.expose(), &form)?;
                let reply = serde_json::from_str::<Value>(&reply).unwrap_or_default();
                let token = reply["access_token"].as_str().or(reply["id_token"].as_str());
                let token = token.unwrap_or_default();
                (token.into(), time_left(token).map_or(RENEWAL_DEFAULT, |left| left / 2))
            }
        };
        if token.is_empty() || !token.bytes().all(|byte| byte.is_ascii_graphic()) {
            return Err("it gives no token".into());
        }
        Ok((Secret::new(token), renewal.max(RENEWAL_MIN)))
    }
}

fn time_left(token: &str) -> Option<Duration> {
    let expires_ms = time_ms(&decode_json(token.split('.').nth(1)?)?["exp"])?;
    let expires = Duration::from_millis(expires_ms.try_into().ok()?);
    Some(expires.saturating_sub(SystemTime::UNIX_EPOCH.elapsed().ok()?))
}

fn url_encode(text: &str) -> String {
    let encode = |byte: u8| match byte.is_ascii_alphanumeric() || b"-._".contains(&byte) {
        true => char::from(byte).to_string(),
        false => format!("%{byte:02X}"),
    };
    text.bytes().map(encode).collect()
}
