//! The client's half of SCRAM.

use aws_lc_rs::constant_time::verify_slices_are_equal;
use base64::prelude::{BASE64_STANDARD, Engine};

use super::{Salting, Scram, ScramCredential, attributes, mix};
use crate::Secret;
use crate::sasl::{ClientError, Progress, escape};

const HEADER: &str = "n,,";
/// Well above what Kafka allows. It bounds the work that a server can ask for.
const ITERATIONS_MAX: i32 = 1 << 20;

pub(in crate::sasl) struct Prover<'a> {
    scram: Scram,
    password: &'a Secret,
    nonce: String,
    /// The first message, without its header.
    first: String,
    salting: Option<Salting>,
    /// Known once the proof has been sent.
    server_signature: Option<Vec<u8>>,
}

impl<'a> Prover<'a> {
    pub fn new(scram: Scram, user: &str, password: &'a Secret, random: u128) -> (Self, String) {
        let nonce = format!("{random:032x}");
        let first = format!("n={},r={nonce}", escape(user));
        let message = format!("{HEADER}{first}");
        (Self { scram, password, nonce, first, salting: None, server_signature: None }, message)
    }

    pub fn answer(&mut self, message: &str) -> Result<Progress, ClientError> {
        let Some(expected) = &self.server_signature else { return self.prove(message) };
        attributes(message, ["v="])
            .and_then(|[signature]| BASE64_STANDARD.decode(signature).ok())
            .and_then(|signature| verify_slices_are_equal(&signature, expected).ok())
            .map(|()| Progress::Done)
            .ok_or(ClientError::Unproven)
    }

    fn prove(&mut self, challenge: &str) -> Result<Progress, ClientError> {
        let (nonce, salt, iterations) = self.parse(challenge).ok_or(ClientError::Malformed)?;
        let (scram, password) = (self.scram, self.password.expose());
        let salting =
            self.salting.get_or_insert_with(|| Salting::new(scram, password, &salt, iterations));
        let Some(salted_password) = salting.step() else { return Ok(Progress::Working) };

        let unproven = format!("c={},r={nonce}", BASE64_STANDARD.encode(HEADER));
        let transcript = format!("{},{challenge},{unproven}", self.first);
        let credential = ScramCredential::new(scram, iterations, &salt, salted_password);
        let mut proof = scram.client_key(salted_password);
        mix(&mut proof, &scram.sign(&credential.stored_key, &transcript));
        self.server_signature = Some(scram.sign(&credential.server_key, &transcript));
        Ok(Progress::Send(format!("{unproven},p={}", BASE64_STANDARD.encode(proof)).into()))
    }

    fn parse<'m>(&self, challenge: &'m str) -> Option<(&'m str, Vec<u8>, i32)> {
        let [nonce, salt, iterations] = attributes(challenge, ["r=", "s=", "i="])?;
        let (salt, iterations) = (BASE64_STANDARD.decode(salt).ok()?, iterations.parse().ok()?);
        let is_sound = nonce.starts_with(&self.nonce)
            && (*Scram::ITERATIONS.start()..=ITERATIONS_MAX).contains(&iterations);
        is_sound.then_some((nonce, salt, iterations))
    }
}
