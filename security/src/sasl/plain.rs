//! PLAIN (RFC 4616): a name and a password in one message.

use std::collections::BTreeMap;
use std::fmt;

use aws_lc_rs::constant_time::verify_slices_are_equal;
use aws_lc_rs::digest::{SHA256, digest};

use super::{Options, Refusal, SettingError};
use crate::Secret;

/// Each with a digest of its password, so that a comparison does not show the length either.
#[derive(Clone, PartialEq, Eq)]
pub(super) struct Users(BTreeMap<String, Vec<u8>>);

impl Users {
    pub fn read(options: &Options) -> Result<Self, SettingError> {
        let all = options.own_login().into_iter().flat_map(|login| &login.options);
        let users = BTreeMap::from_iter(all.filter_map(|(option, password)| {
            Some((option.strip_prefix("user_")?.into(), fingerprint(password.expose())))
        }));
        if users.is_empty() {
            return Err(options.lacks("user_<name>=\"<password>\" ..."));
        }
        Ok(Self(users))
    }

    /// Returns the user's name.
    pub fn check<'a>(&self, message: &'a str) -> Result<&'a str, Refusal> {
        let [acts_as, name, password] = Vec::from_iter(message.splitn(4, '\0'))[..] else {
            return Err(Refusal::MALFORMED);
        };
        if name.is_empty() || password.is_empty() {
            return Err(Refusal::MALFORMED);
        }
        let expected = self.0.get(name).map_or(&[0; 32][..], Vec::as_slice);
        if verify_slices_are_equal(expected, &fingerprint(password)).is_err() {
            return Err(Refusal::wrong_password(name));
        }
        if !acts_as.is_empty() && acts_as != name {
            return Err(Refusal::impersonation(name));
        }
        Ok(name)
    }
}

impl fmt::Debug for Users {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.0.keys()).finish()
    }
}

pub(super) fn message(name: &str, password: &Secret) -> String {
    format!("\0{name}\0{}", password.expose())
}

fn fingerprint(password: &str) -> Vec<u8> {
    digest(&SHA256, password.as_bytes()).as_ref().into()
}
