//! The file or the URL that keys or tokens come from.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use rustls_pki_types::CertificateDer;
use ureq::http::{Response, Uri};
use ureq::tls::{Certificate, RootCerts, TlsConfig};
use ureq::{Agent, Body};

use crate::sasl::options::JAAS;
use crate::sasl::{Options, SettingError};
use crate::{Secret, TrustStore};

const BYTES_MAX: u64 = 1 << 20;
const TIMEOUT_MS: u32 = 10_000;
/// A file may change at any time, and costs nothing to read.
pub(super) const FILE_PERIOD: Duration = Duration::from_secs(5);

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Endpoint {
    File(PathBuf),
    Web(Web),
}

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Web {
    /// It may have a password in it.
    url: Secret,
    /// For HTTPS.
    trusted: Vec<CertificateDer<'static>>,
    timeout: Duration,
}

impl Endpoint {
    pub fn read(options: &Options, name: &'static str) -> Result<Self, SettingError> {
        let invalid = || SettingError::new(name, "OAUTHBEARER needs a file:, http: or https: URL");
        let url = options.text(name).ok_or_else(invalid)?;
        if let Some(path) = url.strip_prefix("file:") {
            return Ok(Self::File(path.strip_prefix("//").unwrap_or(path).into()));
        }
        let trusted = match url.parse::<Uri>().map_err(|_| invalid())?.scheme_str() {
            Some("http") => Vec::new(),
            Some("https") => trusted(options)?,
            _ => return Err(invalid()),
        };
        let ms = |name| Ok(u64::from(options.number(name)?.unwrap_or(TIMEOUT_MS)));
        let timeout_ms = ms("sasl.login.connect.timeout.ms")? + ms("sasl.login.read.timeout.ms")?;
        let timeout = Duration::from_millis(timeout_ms);
        Ok(Self::Web(Web { url: Secret::new(url), trusted, timeout }))
    }

    pub fn get(&self) -> Result<String, String> {
        match self {
            Self::File(path) => read(path).map_err(|error| format!("{path:?}: {error}")),
            Self::Web(web) => text(web.agent().get(web.url.expose()).call()),
        }
    }
}

impl Web {
    pub fn post(&self, authorization: &str, form: &[(&str, &str)]) -> Result<String, String> {
        let request = self.agent().post(self.url.expose()).header("Accept", "application/json");
        text(request.header("Authorization", authorization).send_form(form.iter().copied()))
    }

    /// It goes nowhere but to the URL.
    fn agent(&self) -> Agent {
        let roots =
            Vec::from_iter(self.trusted.iter().map(|it| Certificate::from_der(it).to_owned()));
        let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
        let tls = TlsConfig::builder()
            .unversioned_rustls_crypto_provider(provider)
            .root_certs(RootCerts::new_with_certs(&roots));
        Agent::config_builder()
            .tls_config(tls.build())
            .proxy(None)
            .max_redirects(0)
            .timeout_global(Some(self.timeout))
            .build()
            .into()
    }
}

/// As in Kafka, the login's options name the store. Without one, it is the system's.
fn trusted(options: &Options) -> Result<Vec<CertificateDer<'static>>, SettingError> {
    const LOCATION: &str = "ssl.truststore.location";
    let option = |name| options.own_login()?.options.get(name);
    match option(LOCATION) {
        Some(path) => TrustStore::read(Path::new(path.expose()), option("ssl.truststore.password"))
            .map(|store| store.0)
            .map_err(|error| SettingError::new(JAAS, format!("its {LOCATION} {error}"))),
        None => Ok(rustls_native_certs::load_native_certs().certs),
    }
}

fn read(path: &Path) -> std::io::Result<String> {
    std::io::read_to_string(File::open(path)?.take(BYTES_MAX))
}

fn text(response: Result<Response<Body>, ureq::Error>) -> Result<String, String> {
    let text = response.and_then(|mut response| match response.status() {
        status if !status.is_success() => Err(ureq::Error::StatusCode(status.as_u16())),
        _ => response.body_mut().with_config().limit(BYTES_MAX).read_to_string(),
    });
    text.map_err(|error| format!("the request has failed: {error}"))
}
