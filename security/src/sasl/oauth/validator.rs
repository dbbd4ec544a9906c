//! Checking a token: its signature, its times, its issuer and its audience.

use std::time::Duration;

use serde_json::Value;

use super::endpoint::{Endpoint, FILE_PERIOD};
use super::fresh::Fresh;
use super::keys::KeySet;
use super::{decode, decode_json, time_ms};
use crate::sasl::{Options, Refusal, SettingError};

const KEYS: &str = "sasl.oauthbearer.jwks.endpoint.url";
const ISSUER: &str = "sasl.oauthbearer.expected.issuer";
const AUDIENCE: &str = "sasl.oauthbearer.expected.audience";

/// The header is parsed before anything is known of its author.
const HEADER_BYTES_MAX: usize = 16 * 1024;

#[derive(Clone, Debug, PartialEq)]
pub(in crate::sasl) struct Validator {
    endpoint: Endpoint,
    refresh_period: Duration,
    keys: Fresh<KeySet>,
    issuer: Option<String>,
    /// Empty if any will do.
    audiences: Vec<String>,
    subject_claim: String,
    skew_ms: i64,
}

impl Validator {
    pub fn read(options: &Options) -> Result<Self, SettingError> {
        let endpoint = Endpoint::read(options, KEYS)?;
        let issuer = options.text(ISSUER).map(String::from);
        let audiences = options.text(AUDIENCE).unwrap_or_default().split(',').map(str::trim);
        let audiences = Vec::from_iter(audiences.filter(|it| !it.is_empty()).map(String::from));
        for (name, is_missing, waiver) in [
            (ISSUER, issuer.is_none(), "sasl.oauthbearer.allow.unverified.issuer"),
            (AUDIENCE, audiences.is_empty(), "sasl.oauthbearer.allow.unverified.audience"),
        ] {
            if is_missing && !options.is_on(waiver) {
                return Err(SettingError::new(name, format!("set this, or {waiver}=true")));
            }
        }
        let refresh_ms = options.number::<u64>("sasl.oauthbearer.jwks.endpoint.refresh.ms")?;
        let mut refresh_period = Duration::from_millis(refresh_ms.unwrap_or(3_600_000).max(100));
        if matches!(endpoint, Endpoint::File(_)) {
            refresh_period = refresh_period.min(FILE_PERIOD);
        }
        let skew_seconds = options.number::<u32>("sasl.oauthbearer.clock.skew.seconds")?;
        Ok(Self {
            endpoint,
            refresh_period,
            keys: Fresh::new(),
            issuer,
            audiences,
            subject_claim: options.text("sasl.oauthbearer.sub.claim.name").unwrap_or("sub").into(),
            skew_ms: i64::from(skew_seconds.unwrap_or(30)) * 1000,
        })
    }

    pub fn start(&self) -> Result<(), SettingError> {
        let (endpoint, period) = (self.endpoint.clone(), self.refresh_period);
        let fetch = move || Ok((KeySet::parse(&endpoint.get()?)?, period));
        self.keys.start("jwks", fetch).map_err(|problem| SettingError::new(KEYS, problem))?;
        if self.keys.get().is_none_or(|keys| keys.is_empty()) {
            return Err(SettingError::new(KEYS, "it has no public key for signatures"));
        }
        Ok(())
    }

    /// Returns the token's user, and how much longer it holds.
    pub fn check(&self, token: &str, wall_ms: i64) -> Result<(String, Duration), Refusal> {
        let claims = self.open(token).map_err(Refusal::because)?;
        let user = claims[&self.subject_claim].as_str().map(str::trim).filter(|it| !it.is_empty());
        let user = user.ok_or(Refusal::because("the token names no user"))?;
        let left = self.check_claims(&claims, wall_ms).map_err(|why| Refusal::of(user, why))?;
        Ok((user.into(), left))
    }

    /// The claims of a token that one of the keys has signed.
    fn open(&self, token: &str) -> Result<Value, &'static str> {
        const MALFORMED: &str = "the token is not a signed JSON web token";
        let (signed, signature) = token.rsplit_once('.').ok_or(MALFORMED)?;
        let (header, claims) = signed.split_once('.').ok_or(MALFORMED)?;
        let header = Some(header).filter(|it| it.len() <= HEADER_BYTES_MAX).and_then(decode_json);
        let header = header.filter(|header| header["crit"].is_null()).ok_or(MALFORMED)?;
        let signature = decode(signature).ok_or(MALFORMED)?;
        match self.keys.get().and_then(|keys| keys.verify(&header, signed, &signature)) {
            Some(true) => decode_json(claims).ok_or(MALFORMED),
            Some(false) => Err("the token's signature is wrong"),
            None => {
                self.keys.hurry();
                Err("the token's key is unknown")
            }
        }
    }

    fn check_claims(&self, claims: &Value, wall_ms: i64) -> Result<Duration, &'static str> {
        let expires_ms = time_ms(&claims["exp"]).ok_or("the token has no expiry")?;
        if expires_ms <= wall_ms - self.skew_ms {
            return Err("the token has expired");
        }
        let not_before = &claims["nbf"];
        if !not_before.is_null() && time_ms(not_before).is_none_or(|ms| ms > wall_ms + self.skew_ms)
        {
            return Err("the token is not valid yet");
        }
        if self.issuer.as_ref().is_some_and(|issuer| claims["iss"] != *issuer) {
            return Err("the token is from another issuer");
        }
        let audiences = match &claims["aud"] {
            Value::Array(several) => several,
            one => std::slice::from_ref(one),
        };
        let is_named = |expected: &String| audiences.iter().any(|it| it == expected);
        if !self.audiences.is_empty() && !self.audiences.iter().any(is_named) {
            return Err("the token is for another audience");
        }
        // A lifetime of 0 would tell the client that its session never ends.
        Ok(Duration::from_millis((expires_ms - wall_ms).max(1) as u64))
    }
}
