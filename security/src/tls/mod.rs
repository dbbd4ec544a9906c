//! TLS from Kafka's `ssl.*` settings, for both ends. The connections themselves are the caller's.

mod certificate;
mod choices;
mod profile;
mod rules;
mod trust;

use std::io;
use std::sync::Arc;

pub use choices::CLIENT_SETTINGS;
pub use profile::{Changes, ClientAuth, Profile};
pub use rules::PrincipalRules;
pub use rustls;
use rustls::pki_types::ServerName;
use rustls::{AlertDescription, CertificateError, ClientConfig, ClientConnection, InvalidMessage};

/// The calling end.
#[derive(Clone, Debug)]
pub struct Connector(Arc<ClientConfig>);

/// What is wrong with a setting. It shows no secret.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{setting}: {problem}")]
pub struct SettingError {
    pub setting: &'static str,
    pub problem: String,
}

impl Connector {
    /// Reads the [`CLIENT_SETTINGS`], and the stores that they name.
    pub fn new<'a>(get: impl Fn(&str) -> Option<&'a str>) -> Result<Self, SettingError> {
        Profile::read(get)?.connector()
    }

    /// A session with `host`, which its certificate must name.
    pub fn session(&self, host: &str) -> io::Result<ClientConnection> {
        ClientConnection::new(self.config(), server_name(host)?).map_err(io::Error::other)
    }

    pub fn config(&self) -> Arc<ClientConfig> {
        Arc::clone(&self.0)
    }
}

pub fn server_name(host: &str) -> io::Result<ServerName<'static>> {
    let invalid = |_| io::Error::other(format!("no certificate can name {host:?}"));
    ServerName::try_from(host.to_owned()).map_err(invalid)
}

/// Why a handshake or a session has failed, in words that point to the cure.
pub fn explain(error: &io::Error) -> String {
    use rustls::Error::{AlertReceived, InvalidCertificate, NoCertificatesPresented};
    let Some(cause) = error.get_ref().and_then(|cause| cause.downcast_ref()) else {
        return match error.kind() {
            io::ErrorKind::UnexpectedEof => "the other end hung up; does it speak TLS?".into(),
            _ => error.to_string(),
        };
    };
    match cause {
        rustls::Error::InvalidMessage(
            InvalidMessage::InvalidContentType | InvalidMessage::UnknownProtocolVersion,
        ) => "the other end does not speak TLS".into(),
        NoCertificatesPresented => "the other end has shown no certificate".into(),
        InvalidCertificate(problem) => format!("the other end's certificate {}", flaw(problem)),
        AlertReceived(AlertDescription::CertificateRequired) => {
            "the other end requires a certificate: set ssl.keystore.location".into()
        }
        AlertReceived(alert) => format!("the other end has refused the handshake: {alert:?}"),
        cause => cause.to_string().escape_debug().to_string(),
    }
}

/// Completes a sentence that begins with a certificate.
fn flaw(problem: &CertificateError) -> String {
    use CertificateError::*;
    match problem {
        UnknownIssuer | BadSignature => "is signed by nobody in the trust store".into(),
        Expired | ExpiredContext { .. } => "has expired".into(),
        NotValidYet | NotValidYetContext { .. } => "is not valid yet".into(),
        NotValidForName | NotValidForNameContext { .. } => {
            "does not name its host (see ssl.endpoint.identification.algorithm)".into()
        }
        InvalidPurpose | InvalidPurposeContext { .. } => {
            "has an extended key usage that forbids this use".into()
        }
        problem => format!("is not valid: {}", problem.to_string().escape_debug()),
    }
}

impl SettingError {
    fn new(setting: &'static str, problem: impl Into<String>) -> Self {
        Self { setting, problem: problem.into() }
    }
}
