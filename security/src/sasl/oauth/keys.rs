//! A set of JSON web keys (RFC 7517), and the signatures that they verify.

use aws_lc_rs::signature::{self, RsaPublicKeyComponents, UnparsedPublicKey};
use serde_json::Value;

use super::decode;

/// It bounds what a token without a key id costs.
const CANDIDATES_MAX: usize = 4;

/// Public keys only: a secret that is published could sign for anybody.
pub(super) struct KeySet(Vec<Key>);

struct Key {
    id: Option<String>,
    /// The only one that it may be used with.
    algorithm: Option<String>,
    public: Public,
}

enum Public {
    Rsa(RsaPublicKeyComponents<Vec<u8>>),
    Curve { name: String, point: Vec<u8> },
}

impl KeySet {
    /// Passes over the keys of other kinds and uses.
    pub fn parse(text: &str) -> Result<Self, String> {
        let json = serde_json::from_str::<Value>(text).unwrap_or_default();
        let keys = json["keys"].as_array().ok_or("it is not a JSON web key set")?;
        Ok(Self(keys.iter().filter_map(Key::parse).collect()))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// None if no key has the id that the token's header gives.
    pub fn verify(&self, header: &Value, signed: &str, signature: &[u8]) -> Option<bool> {
        let (id, algorithm) = (header["kid"].as_str(), header["alg"].as_str().unwrap_or_default());
        let named = self.0.iter().filter(|key| id.is_none() || key.id.as_deref() == id);
        let mut candidates = named.take(CANDIDATES_MAX).peekable();
        candidates.peek()?;
        Some(candidates.any(|key| key.verifies(algorithm, signed.as_bytes(), signature)))
    }
}

impl Key {
    fn parse(json: &Value) -> Option<Self> {
        let text = |name| json[name].as_str().map(String::from);
        let bytes = |name| decode(json[name].as_str()?);
        // Some providers write a sign byte in front.
        let number = |name| Some(bytes(name)?.into_iter().skip_while(|&byte| byte == 0).collect());
        let public = match json["kty"].as_str()? {
            "RSA" => Public::Rsa(RsaPublicKeyComponents { n: number("n")?, e: number("e")? }),
            "EC" => {
                const UNCOMPRESSED: u8 = 4;
                let point = [vec![UNCOMPRESSED], bytes("x")?, bytes("y")?].concat();
                Public::Curve { name: text("crv")?, point }
            }
            "OKP" => Public::Curve { name: text("crv")?, point: bytes("x")? },
            _ => return None,
        };
        let is_for_signing = text("use").is_none_or(|it| it == "sig");
        is_for_signing.then(|| Self { id: text("kid"), algorithm: text("alg"), public })
    }

    fn verifies(&self, algorithm: &str, signed: &[u8], signature: &[u8]) -> bool {
        if self.algorithm.as_ref().is_some_and(|own| own != algorithm) {
            return false;
        }
        match &self.public {
            Public::Rsa(key) => {
                let parameters = match algorithm {
                    "RS256" => &signature::RSA_PKCS1_2048_8192_SHA256,
                    "RS384" => &signature::RSA_PKCS1_2048_8192_SHA384,
                    "RS512" => &signature::RSA_PKCS1_2048_8192_SHA512,
                    "PS256" => &signature::RSA_PSS_2048_8192_SHA256,
                    "PS384" => &signature::RSA_PSS_2048_8192_SHA384,
                    "PS512" => &signature::RSA_PSS_2048_8192_SHA512,
                    _ => return false,
                };
                key.verify(parameters, signed, signature).is_ok()
            }
            Public::Curve { name, point } => {
                let scheme: &dyn signature::VerificationAlgorithm = match (algorithm, &**name) {
                    ("ES256", "P-256") => &signature::ECDSA_P256_SHA256_FIXED,
                    ("ES384", "P-384") => &signature::ECDSA_P384_SHA384_FIXED,
                    ("ES512", "P-521") => &signature::ECDSA_P521_SHA512_FIXED,
                    ("EdDSA", "Ed25519") => &signature::ED25519,
                    _ => return false,
                };
                UnparsedPublicKey::new(scheme, point).verify(signed, signature).is_ok()
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use aws_lc_rs::rand::SystemRandom;
    use aws_lc_rs::rsa::KeySize;
    use aws_lc_rs::signature::{Ed25519KeyPair, KeyPair, RsaKeyPair};
    use base64::prelude::{BASE64_URL_SAFE_NO_PAD as URL_SAFE, Engine};
    use serde_json::json;

    use super::*;

    #[test]
    fn a_key_verifies_only_by_an_algorithm_of_its_own() {
        let rsa = RsaKeyPair::generate(KeySize::Rsa2048).unwrap();
        let edwards = Ed25519KeyPair::generate().unwrap();
        // In DER, the modulus begins with its sign byte.
        let n = URL_SAFE.encode(&rsa.public_key().as_ref()[8..265]);
        let x = URL_SAFE.encode(edwards.public_key());
        let keys = json!({ "keys": [
            { "kid": "any", "kty": "RSA", "n": n, "e": "AQAB" },
            { "kid": "fixed", "kty": "RSA", "n": n, "e": "AQAB", "alg": "RS256" },
            { "kid": "other use", "kty": "RSA", "n": n, "e": "AQAB", "use": "enc" },
            { "kid": "curve", "kty": "OKP", "crv": "Ed25519", "x": x },
        ]});
        let keys = KeySet::parse(&keys.to_string()).unwrap();
        let [pkcs1, pss] = [&signature::RSA_PKCS1_SHA256, &signature::RSA_PSS_SHA384].map(|it| {
            let mut signature = vec![0; rsa.public_modulus_len()];
            rsa.sign(it, &SystemRandom::new(), b"text", &mut signature).unwrap();
            signature
        });
        let curved = edwards.sign(b"text").as_ref().to_vec();
        for (id, algorithm, signature, expected) in [
            ("any", "RS256", &pkcs1, Some(true)),
            ("any", "PS384", &pss, Some(true)),
            ("any", "RS384", &pkcs1, Some(false)),
            ("any", "HS256", &pkcs1, Some(false)),
            ("fixed", "RS256", &pkcs1, Some(true)),
            ("fixed", "PS384", &pss, Some(false)),
            ("other use", "RS256", &pkcs1, None),
            ("curve", "EdDSA", &curved, Some(true)),
        ] {
            let header = json!({ "kid": id, "alg": algorithm });
            assert_eq!(keys.verify(&header, "text", signature), expected, "{header}");
        }
    }
}
