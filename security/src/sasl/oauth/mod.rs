//! OAUTHBEARER (RFC 7628), with signed JSON web tokens.

mod endpoint;
mod fresh;
mod keys;
mod tokens;
mod validator;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use serde_json::Value;
pub(super) use tokens::Tokens;
pub(super) use validator::Validator;

use super::split_header;

const SEPARATOR: char = '\x01';

/// All that a client is told of a token that has failed.
pub(super) const INVALID_TOKEN: &str = r#"{"status":"invalid_token"}"#;

/// The name as which the client wants to act, and its token. Extensions are passed over.
pub(super) fn parse(message: &str) -> Option<(Option<String>, &str)> {
    let (acts_as, rest) = split_header(message)?;
    let mut pairs = rest.strip_prefix(SEPARATOR)?.strip_suffix("\x01\x01")?.split(SEPARATOR);
    let (scheme, token) = pairs.find_map(|pair| pair.strip_prefix("auth="))?.split_once(' ')?;
    scheme.eq_ignore_ascii_case("Bearer").then(|| (acts_as, token.trim_start()))
}

fn decode(base64: &str) -> Option<Vec<u8>> {
    BASE64_URL_SAFE_NO_PAD.decode(base64.trim_end_matches('=')).ok()
}

fn decode_json(base64: &str) -> Option<Value> {
    serde_json::from_slice(&decode(base64)?).ok().filter(Value::is_object)
}

/// A claim that counts seconds since 1970, in milliseconds.
fn time_ms(claim: &Value) -> Option<i64> {
    claim.as_f64().map(|seconds| (seconds * 1000.0) as i64)
}
