//! Reading credentials as Kafka's users keep them: key stores in JKS, PKCS12 or PEM, and JAAS logins.
//!
//! No error and no `Debug` output of this crate shows a secret.

mod jaas;
mod jks;
mod pbe;
mod principal;
mod protocol;
pub mod sasl;
mod store;
pub mod tls;

use std::fmt;

pub use self::protocol::SecurityProtocol;
pub use jaas::{JaasError, Login};
pub use principal::Principal;
pub use store::{Identity, StoreError, TrustStore};

/// A password, or the text of a private key.
#[derive(Clone, PartialEq, Eq)]
pub struct Secret(String);

impl Secret {
    pub fn new(text: impl Into<String>) -> Self {
        Self(text.into())
    }

    pub fn expose(&self) -> &str {
        &self.0
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("[hidden]")
    }
}
