//! SASL logins by PLAIN, SCRAM and OAUTHBEARER: both ends, as state machines.
//!
//! Their only I/O is for keys and tokens, on threads that each configuration's `start` makes.

mod client;
mod oauth;
mod options;
mod plain;
mod scram;
mod server;
#[cfg(test)]
mod tests;

use std::fmt;

pub use client::{Client, ClientConfig, ClientError, Progress};
pub use options::{Options, SettingError};
pub use scram::{Scram, ScramCredential, ScramUser};
pub use server::{Directory, Granted, Offer, Refusal, Server, ServerConfig, Step};

/// A way to log in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mechanism {
    Plain,
    Scram(Scram),
    OAuthBearer,
}

impl Mechanism {
    pub const ALL: [Self; 4] =
        [Self::Plain, Self::Scram(Scram::Sha256), Self::Scram(Scram::Sha512), Self::OAuthBearer];

    pub fn name(self) -> &'static str {
        match self {
            Self::Plain => "PLAIN",
            Self::Scram(Scram::Sha256) => "SCRAM-SHA-256",
            Self::Scram(Scram::Sha512) => "SCRAM-SHA-512",
            Self::OAuthBearer => "OAUTHBEARER",
        }
    }

    /// From a setting's value.
    pub fn parse(name: &str) -> Result<Self, String> {
        Self::ALL.into_iter().find(|it| it.name() == name).ok_or_else(|| {
            let names = Self::ALL.map(Self::name).join(", ");
            match name {
                "GSSAPI" => format!("GSSAPI (Kerberos) is not supported; choose among {names}"),
                _ => format!("{name:?} is not a mechanism; choose among {names}"),
            }
        })
    }

    /// The class that stands for it in a JAAS login.
    pub fn login_module(self) -> &'static str {
        match self {
            Self::Plain => "org.apache.kafka.common.security.plain.PlainLoginModule",
            Self::Scram(_) => "org.apache.kafka.common.security.scram.ScramLoginModule",
            Self::OAuthBearer => {
                "org.apache.kafka.common.security.oauthbearer.OAuthBearerLoginModule"
            }
        }
    }
}

impl fmt::Display for Mechanism {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

/// Splits `n,[a=<name>],<rest>`, with which SCRAM and OAUTHBEARER begin, into the name as which the
/// client wants to act, and the rest.
fn split_header(message: &str) -> Option<(Option<String>, &str)> {
    match message.strip_prefix("n,")?.split_once(',')? {
        ("", rest) => Some((None, rest)),
        (acts_as, rest) => Some((Some(unescape(acts_as.strip_prefix("a=")?)?), rest)),
    }
}

fn escape(name: &str) -> String {
    name.replace('=', "=3D").replace(',', "=2C")
}

fn unescape(text: &str) -> Option<String> {
    let name = text.replace("=2C", ",").replace("=3D", "=");
    (!name.is_empty() && escape(&name) == text).then_some(name)
}
