//! Who a connection belongs to.

use std::fmt;
use std::sync::Arc;

const USER: &str = "User:";

/// A user, as Kafka's default principal builder names one.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Principal(Arc<str>);

impl Principal {
    pub fn user(name: &str) -> Self {
        Self([USER, name].concat().into())
    }

    /// Whoever has shown neither a certificate nor a login.
    pub fn anonymous() -> Self {
        Self::user("ANONYMOUS")
    }

    /// As quotas name it: `alice`.
    pub fn name(&self) -> &str {
        &self.0[USER.len()..]
    }

    /// As ACLs name it: `User:alice`.
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

/// For log lines, so control characters are escaped.
impl fmt::Display for Principal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.escape_debug().fmt(f)
    }
}
