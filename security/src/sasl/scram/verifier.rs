//! The server's half of SCRAM.

use aws_lc_rs::constant_time::verify_slices_are_equal;
use base64::prelude::{BASE64_STANDARD, Engine};

use super::user::{SALT_BYTES, salt_like_kafkas};
use super::{Scram, ScramCredential, attributes, mix};
use crate::sasl::{Directory, Refusal, split_header, unescape};

/// A stranger's first message is kept until its second. The longest name fits, escaped and twice.
const FIRST_MESSAGE_BYTES_MAX: usize = 8 << 10;

/// A login whose proof is awaited.
pub(in crate::sasl) struct Challenged {
    scram: Scram,
    user: String,
    credential: ScramCredential,
    /// The start of the first message, which the last one must repeat.
    header: String,
    nonce: String,
    /// The messages so far, as the proof covers them.
    transcript: String,
}

/// Answers the client's first message. An unknown user gets as far as one with a wrong password.
pub(in crate::sasl) fn challenge(
    scram: Scram,
    message: &str,
    users: &impl Directory,
    random: u128,
) -> Result<(Challenged, String), Refusal> {
    if message.len() > FIRST_MESSAGE_BYTES_MAX {
        return Err(Refusal::MALFORMED);
    }
    let (acts_as, bare) = split_header(message).ok_or(Refusal::MALFORMED)?;
    let [user, client_nonce] = attributes(bare, ["n=", "r="]).ok_or(Refusal::MALFORMED)?;
    let user = unescape(user).ok_or(Refusal::MALFORMED)?;
    if client_nonce.is_empty() || !client_nonce.bytes().all(|byte| byte.is_ascii_graphic()) {
        return Err(Refusal::MALFORMED);
    }
    if bare.split(',').any(|part| part.eq_ignore_ascii_case("tokenauth=true")) {
        return Err(Refusal::of(&user, "there are no delegation tokens"));
    }
    if acts_as.is_some_and(|other| other != user) {
        return Err(Refusal::impersonation(&user));
    }
    // Made for known users too, who then take as long.
    let decoy = decoy(scram, &user, users);
    let credential = users.credential(&user, scram).cloned().unwrap_or(decoy);
    let nonce = format!("{client_nonce}{random:032x}");
    let salt = BASE64_STANDARD.encode(&credential.salt);
    let reply = format!("r={nonce},s={salt},i={}", credential.iterations);
    let header = message[..message.len() - bare.len()].into();
    let transcript = format!("{bare},{reply}");
    Ok((Challenged { scram, user, credential, header, nonce, transcript }, reply))
}

impl Challenged {
    /// Returns the user's name, and the last message.
    pub fn verify(self, message: &str) -> Result<(String, String), Refusal> {
        let Self { scram, user, credential, header, nonce, transcript } = self;
        let (unproven, proof) = message.rsplit_once(",p=").ok_or(Refusal::MALFORMED)?;
        let [binding, echo] = attributes(unproven, ["c=", "r="]).ok_or(Refusal::MALFORMED)?;
        // Before 2.6.1, librdkafka put its own nonce in front once more.
        if binding != BASE64_STANDARD.encode(header) || !echo.ends_with(&nonce) {
            return Err(Refusal::of(&user, "its proof is for another exchange"));
        }
        let transcript = format!("{transcript},{unproven}");
        let mut client_key = BASE64_STANDARD.decode(proof).map_err(|_| Refusal::MALFORMED)?;
        mix(&mut client_key, &scram.sign(&credential.stored_key, &transcript));
        if verify_slices_are_equal(&scram.hash(&client_key), &credential.stored_key).is_err() {
            return Err(Refusal::wrong_password(&user));
        }
        let signature = scram.sign(&credential.server_key, &transcript);
        Ok((user, format!("v={}", BASE64_STANDARD.encode(signature))))
    }
}

/// One that no password fits, that looks like the others, and that is the same each time.
fn decoy(scram: Scram, user: &str, users: &impl Directory) -> ScramCredential {
    let (model, secret) = users.model(scram);
    let noise = Scram::Sha512.sign(secret, &format!("{scram:?} {user}"));
    let salt = match model.map(|model| &model.salt) {
        Some(salt) if !salt.is_ascii() => noise[..salt.len().min(noise.len())].into(),
        salt => salt_like_kafkas(&noise[..salt.map_or(SALT_BYTES, |it| it.len().min(noise.len()))]),
    };
    ScramCredential {
        iterations: model.map_or(*Scram::ITERATIONS.start(), |model| model.iterations),
        salt: salt.into(),
        stored_key: vec![0; scram.hash(&[]).len()].into(),
        server_key: Default::default(),
    }
}
