//! How to reach an ensemble, and where in it a cluster lives.

use std::fmt;
use std::time::Duration;

use security::{Identity, Secret, TrustStore};

#[derive(Clone, Debug, PartialEq)]
pub struct Config {
    /// At least one.
    pub servers: Vec<Server>,
    /// Such as `/kafka`, or empty for the root.
    pub chroot: String,
    pub session_timeout: Duration,
    /// How long a start, or an errand, tries to reach the ensemble.
    pub connection_timeout: Duration,
    /// At least 1.
    pub requests_in_flight_max: usize,
    pub tls: Option<Tls>,
    pub digest: Option<Digest>,
    /// Whether only those who log in as this broker does may change the nodes, or read the log.
    pub set_acl: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Server {
    /// An IPv6 address has no brackets.
    pub host: String,
    pub port: u16,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Tls {
    pub trust: TrustStore,
    pub identity: Option<Identity>,
}

/// A login by SASL DIGEST-MD5.
#[derive(Clone, Debug, PartialEq)]
pub struct Digest {
    pub username: String,
    pub password: Secret,
}

impl fmt::Display for Server {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { host, port } = self;
        if host.contains(':') { write!(f, "[{host}]:{port}") } else { write!(f, "{host}:{port}") }
    }
}
