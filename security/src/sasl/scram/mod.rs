//! SCRAM (RFC 5802), as Kafka has it: no channel binding, and no normalising of names or passwords.

mod prover;
mod user;
mod verifier;

use std::fmt;
use std::ops::RangeInclusive;

use aws_lc_rs::{digest, hmac};
use bytes::Bytes;
pub(super) use prover::Prover;
pub use user::ScramUser;
pub(super) use verifier::{Challenged, challenge};

/// The hash function of a SCRAM mechanism, by Kafka's number for it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Scram {
    Sha256 = 1,
    Sha512 = 2,
}

/// What a server keeps of a password.
#[derive(Clone, PartialEq, Eq)]
pub struct ScramCredential {
    pub iterations: i32,
    pub salt: Bytes,
    pub stored_key: Bytes,
    pub server_key: Bytes,
}

impl Scram {
    /// What Kafka allows a credential.
    pub const ITERATIONS: RangeInclusive<i32> = 4096..=16_384;

    pub fn from_code(code: i8) -> Option<Self> {
        [Self::Sha256, Self::Sha512].into_iter().find(|&scram| scram as i8 == code)
    }

    fn key(self, bytes: &[u8]) -> hmac::Key {
        let algorithm = match self {
            Self::Sha256 => hmac::HMAC_SHA256,
            Self::Sha512 => hmac::HMAC_SHA512,
        };
        hmac::Key::new(algorithm, bytes)
    }

    fn sign(self, key: &[u8], message: &str) -> Vec<u8> {
        hmac::sign(&self.key(key), message.as_bytes()).as_ref().into()
    }

    fn hash(self, bytes: &[u8]) -> Vec<u8> {
        let algorithm = match self {
            Self::Sha256 => &digest::SHA256,
            Self::Sha512 => &digest::SHA512,
        };
        digest::digest(algorithm, bytes).as_ref().into()
    }

    fn client_key(self, salted_password: &[u8]) -> Vec<u8> {
        self.sign(salted_password, "Client Key")
    }
}

impl ScramCredential {
    pub fn new(scram: Scram, iterations: i32, salt: &[u8], salted_password: &[u8]) -> Self {
        Self {
            iterations,
            salt: Bytes::copy_from_slice(salt),
            stored_key: scram.hash(&scram.client_key(salted_password)).into(),
            server_key: scram.sign(salted_password, "Server Key").into(),
        }
    }
}

impl fmt::Debug for ScramCredential {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("[hidden]")
    }
}

/// PBKDF2 in steps, since the whole of it would stall a shard for milliseconds.
struct Salting {
    key: hmac::Key,
    last: hmac::Tag,
    sum: Vec<u8>,
    iterations_left: i32,
}

impl Salting {
    const STEP_ITERATIONS: i32 = 32;

    fn new(scram: Scram, password: &str, salt: &[u8], iterations: i32) -> Self {
        let key = scram.key(password.as_bytes());
        let last = hmac::sign(&key, &[salt, &1_u32.to_be_bytes()].concat());
        Self { key, sum: last.as_ref().into(), last, iterations_left: iterations - 1 }
    }

    /// Returns the salted password, once it is ready.
    fn step(&mut self) -> Option<&[u8]> {
        for _ in 0..self.iterations_left.min(Self::STEP_ITERATIONS) {
            self.last = hmac::sign(&self.key, self.last.as_ref());
            mix(&mut self.sum, self.last.as_ref());
            self.iterations_left -= 1;
        }
        (self.iterations_left == 0).then_some(&self.sum)
    }
}

fn mix(bytes: &mut [u8], other: &[u8]) {
    bytes.iter_mut().zip(other).for_each(|(byte, other)| *byte ^= other);
}

/// The values of the attributes with which `message` must begin. Extensions may follow them.
fn attributes<'a, const N: usize>(message: &'a str, names: [&str; N]) -> Option<[&'a str; N]> {
    let values = message.split(',').zip(names).map(|(part, name)| part.strip_prefix(name));
    values.collect::<Option<Vec<_>>>()?.try_into().ok()
}
