//! SCRAM users that come from the settings, in the syntax of `kafka-storage format --add-scram`.

use std::collections::BTreeMap;

use base64::prelude::{BASE64_STANDARD, Engine};

use super::{Salting, Scram, ScramCredential};
use crate::Secret;
use crate::sasl::Mechanism;

pub(super) const SALT_BYTES: usize = 25;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ScramUser {
    pub name: String,
    pub scram: Scram,
    pub credential: ScramCredential,
}

impl ScramUser {
    /// Reads `SCRAM-SHA-256=[name=a,password=b];SCRAM-SHA-512=[...]`. An error quotes nothing.
    pub fn parse_list(text: &str) -> Result<Vec<Self>, String> {
        let is_between = |c: char| c == ';' || c == ',' || c.is_whitespace();
        let (mut users, mut rest) = (Vec::new(), text.trim_start_matches(is_between));
        while !rest.is_empty() {
            let user = Self::parse(&mut rest);
            users.push(user.map_err(|problem| format!("user {}: {problem}", users.len() + 1))?);
            rest = rest.trim_start_matches(is_between);
        }
        Ok(users)
    }

    pub(in crate::sasl) fn new(scram: Scram, name: &str, password: &Secret) -> Self {
        let (salt, iterations) = (random_salt(), *Scram::ITERATIONS.start());
        let salted_password = salted(scram, password.expose(), &salt, iterations);
        let credential = ScramCredential::new(scram, iterations, &salt, &salted_password);
        Self { name: name.into(), scram, credential }
    }

    fn parse(rest: &mut &str) -> Result<Self, &'static str> {
        const FORM: &str = "it is not of the form SCRAM-SHA-256=[name=...,password=...]";
        let (mechanism, after) = rest.split_once("=[").ok_or(FORM)?;
        let Ok(Mechanism::Scram(scram)) = Mechanism::parse(mechanism) else { return Err(FORM) };
        let mut fields;
        (fields, *rest) = bracketed(after).ok_or(FORM)?;

        let decode = |text| BASE64_STANDARD.decode(text).map_err(|_| "a value is not in base64");
        let name = fields.remove("name").filter(|name| !name.is_empty()).ok_or("it has no name")?;
        let iterations = (fields.remove("iterations").unwrap_or("4096").parse().ok())
            .filter(|iterations| Scram::ITERATIONS.contains(iterations))
            .ok_or("its iterations must be from 4096 to 16384")?;
        let given_salt = fields.remove("salt").map(decode).transpose()?;
        let salt = given_salt.clone().unwrap_or_else(random_salt);
        let salted_password = match (fields.remove("password"), fields.remove("saltedpassword")) {
            (Some(text), None) if !text.is_empty() => salted(scram, text, &salt, iterations),
            (None, Some(text)) if given_salt.is_some() => decode(text)?,
            _ => return Err("it needs a password, or a salt and a saltedpassword"),
        };
        if !fields.is_empty() {
            return Err("only name, password, salt, saltedpassword and iterations are known");
        }
        let credential = ScramCredential::new(scram, iterations, &salt, &salted_password);
        Ok(Self { name: name.into(), scram, credential })
    }
}

/// Reads `a=b,c="d"]`, and returns what follows too.
fn bracketed(mut rest: &str) -> Option<(BTreeMap<&str, &str>, &str)> {
    let mut fields = BTreeMap::new();
    loop {
        let (name, after) = rest.split_once('=')?;
        let (value, after) = match after.strip_prefix('"') {
            Some(quoted) => quoted.split_once('"')?,
            None => after.split_at(after.find([',', ']'])?),
        };
        fields.insert(name.trim(), value);
        match after.strip_prefix(']') {
            Some(after) => return Some((fields, after)),
            None => rest = after.strip_prefix(',')?,
        }
    }
}

fn salted(scram: Scram, password: &str, salt: &[u8], iterations: i32) -> Vec<u8> {
    let mut salting = Salting::new(scram, password, salt, iterations);
    while salting.step().is_none() {}
    salting.sum
}

fn random_salt() -> Vec<u8> {
    let mut noise = [0; SALT_BYTES];
    aws_lc_rs::rand::fill(&mut noise).expect("Linux has getrandom");
    salt_like_kafkas(&noise)
}

/// Kafka's tools write a random number in base 36.
pub(super) fn salt_like_kafkas(noise: &[u8]) -> Vec<u8> {
    const DIGITS: &[u8] = b"0123456789abcdefghijklmnopqrstuvwxyz";
    noise.iter().map(|&byte| DIGITS[usize::from(byte) % DIGITS.len()]).collect()
}
