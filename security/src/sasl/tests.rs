//! Both ends against each other, and against bad messages.

use std::time::Duration;

use aws_lc_rs::rand::SystemRandom;
use aws_lc_rs::signature::{ECDSA_P256_SHA256_FIXED_SIGNING, EcdsaKeyPair, KeyPair};
use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD as URL_SAFE, Engine};
use serde_json::{Value, json};
use tempfile::NamedTempFile;

use super::*;
use crate::Principal;

const NOW_MS: i64 = 1_000_000;
const SHA_256: Mechanism = Mechanism::Scram(Scram::Sha256);

impl Directory for Vec<ScramUser> {
    fn credential(&self, name: &str, scram: Scram) -> Option<&ScramCredential> {
        self.iter().find(|it| it.name == name && it.scram == scram).map(|it| &it.credential)
    }

    fn model(&self, _: Scram) -> (Option<&ScramCredential>, &[u8]) {
        (self.first().map(|it| &it.credential), b"cluster")
    }
}

fn options(mechanism: Mechanism, login: &str, pairs: &[(&str, &str)]) -> Options {
    let login = format!("{} required {login};", mechanism.login_module());
    let pairs = [pairs, &[("sasl.jaas.config", &login)]].concat();
    let get = |name| pairs.iter().find(|(key, _)| *key == name).map(|(_, value)| *value);
    Options::gather(mechanism, get, || Ok(Vec::new())).unwrap()
}

/// What the server makes of a client with this name and password.
fn log_in(mechanism: Mechanism, name: &str, password: &str) -> Result<Granted, Refusal> {
    let users = format!("{mechanism}=[name=\"a=,b\",password=hunter2]");
    let users = ScramUser::parse_list(&users).unwrap_or_default();
    let offer = Offer::read(&options(mechanism, "\"user_a=,b\"=hunter2", &[])).unwrap();
    let login = format!("username=\"{name}\" password={password}");
    let config = ClientConfig::read(&options(mechanism, &login, &[])).unwrap();
    assert!(!format!("{users:?} {offer:?} {config:?}").contains("hunter2"));

    let (mut client, mut message) = Client::new(&config, 1).unwrap();
    let mut server = Server::new(&offer, 2);
    loop {
        match server.answer(&message, &users, NOW_MS)? {
            Step::Challenge(challenge) => message = respond(&mut client, &challenge).unwrap(),
            Step::Done(reply, granted) => {
                assert_eq!(client.answer(&reply), Ok(Progress::Done));
                return Ok(granted);
            }
        }
    }
}

fn respond(client: &mut Client, challenge: &[u8]) -> Result<Vec<u8>, ClientError> {
    loop {
        if let Progress::Send(message) = client.answer(challenge)? {
            return Ok(message);
        }
    }
}

#[test]
fn a_password_admits_its_own_user_and_no_other() {
    for mechanism in [Mechanism::Plain, SHA_256, Mechanism::Scram(Scram::Sha512)] {
        let granted = Granted { principal: Principal::user("a=,b"), lifetime: None };
        assert_eq!(log_in(mechanism, "a=,b", "hunter2"), Ok(granted));
        assert_eq!(log_in(mechanism, "a=,b", "hunter"), Err(Refusal::wrong_password("a=,b")));
        assert_eq!(log_in(mechanism, "eve", "hunter2"), Err(Refusal::wrong_password("eve")));
    }
}

#[test]
fn malformed_and_impersonating_messages_are_refused() {
    for (mechanism, messages) in [
        (Mechanism::Plain, &["", "a\0p", "\0a\0", "\0a\0p\0", "root\0a\0p"][..]),
        (SHA_256, &["", "n,,n=a", "y,,n=a,r=1", "n,,n=a=,r=1", "n,,n=a,r=", "n,a=root,n=a,r=1"]),
        (SHA_256, &["n,,m=1,n=a,r=1", "n,,n=a,r=1,tokenauth=true"]),
    ] {
        let offer = Offer::read(&options(mechanism, "user_a=p", &[])).unwrap();
        for message in messages {
            let step = Server::new(&offer, 0).answer(message.as_bytes(), &Vec::new(), NOW_MS);
            assert!(step.is_err(), "{message:?}");
        }
    }
}

#[test]
fn a_first_message_has_room_for_the_longest_name_and_not_for_a_huge_nonce() {
    let is_challenged = |it: String| scram::challenge(Scram::Sha256, &it, &Vec::new(), 0).is_ok();
    assert!(is_challenged(format!("n,a={0},n={0},r={1}", "=2C".repeat(1024), "x".repeat(256))));
    assert!(!is_challenged(format!("n,,n=a,r={}", "x".repeat(8 << 10))));
}

#[test]
fn an_unknown_user_is_challenged_like_a_known_one() {
    let users = ScramUser::parse_list("SCRAM-SHA-256=[name=a,password=p,iterations=5000]").unwrap();
    let challenge =
        |name| scram::challenge(Scram::Sha256, &format!("n,,n={name},r=1"), &users, 0).unwrap().1;
    assert_eq!(challenge("b"), challenge("b"));
    assert_ne!(challenge("b"), challenge("c"));
    assert!(challenge("b").ends_with(",i=5000") && challenge("b").len() == challenge("a").len());
}

#[test]
fn a_salted_password_is_that_of_pbkdf2() {
    let mut salted = [0; 64];
    let (algorithm, iterations) = (aws_lc_rs::pbkdf2::PBKDF2_HMAC_SHA512, 4099.try_into().unwrap());
    aws_lc_rs::pbkdf2::derive(algorithm, iterations, b"salt", b"p]w", &mut salted);
    let (head, salted) =
        ("SCRAM-SHA-512=[name=a,iterations=4099,salt=c2FsdA==", BASE64_STANDARD.encode(salted));
    let list = format!("{head},password=\"p]w\"]; {head},saltedpassword=\"{salted}\"]");
    let users = ScramUser::parse_list(&list).unwrap();
    assert_eq!(users[0], users[1]);
}

#[test]
fn a_mistake_in_a_list_of_users_is_named_without_its_words() {
    for fields in [
        "name=a,hunter2",
        "password=hunter2",
        "name=a,saltedpassword=hunter2",
        "name=a,password=p,hunter2=1",
    ] {
        let error = ScramUser::parse_list(&format!("SCRAM-SHA-256=[{fields}]")).unwrap_err();
        assert!(error.starts_with("user 1: ") && !error.contains("hunter2"), "{error}");
    }
}

#[test]
fn a_proof_may_repeat_the_clients_nonce_but_not_answer_another_challenge() {
    let users = ScramUser::parse_list("SCRAM-SHA-256=[name=a,password=p,salt=c2FsdA==]").unwrap();
    let mut salted = [0; 32];
    let (algorithm, iterations) = (aws_lc_rs::pbkdf2::PBKDF2_HMAC_SHA256, 4096.try_into().unwrap());
    aws_lc_rs::pbkdf2::derive(algorithm, iterations, b"salt", b"p", &mut salted);
    let sign = |key: &[u8], text: &str| {
        let key = aws_lc_rs::hmac::Key::new(aws_lc_rs::hmac::HMAC_SHA256, key);
        aws_lc_rs::hmac::sign(&key, text.as_bytes()).as_ref().to_vec()
    };
    let is_admitted = |echo: fn(&str) -> String| {
        let (state, challenge) =
            scram::challenge(Scram::Sha256, "n,,n=a,r=own", &users, 7).unwrap();
        let unproven = format!("c=biws,r={}", echo(&challenge[2..challenge.find(',').unwrap()]));
        let signature =
            sign(&users[0].credential.stored_key, &format!("n=a,r=own,{challenge},{unproven}"));
        let proof =
            Vec::from_iter(sign(&salted, "Client Key").iter().zip(signature).map(|(a, b)| a ^ b));
        state.verify(&format!("{unproven},p={}", BASE64_STANDARD.encode(proof))).is_ok()
    };
    assert!(is_admitted(|nonce| nonce.into()));
    assert!(is_admitted(|nonce| format!("own{nonce}")));
    assert!(!is_admitted(|nonce| format!("{nonce}0")));
    assert!(!is_admitted(|_| "own".into()));
}

#[test]
fn a_client_distrusts_a_server_that_lacks_the_password_or_asks_for_a_weak_proof() {
    let config = ClientConfig::read(&options(SHA_256, "username=a password=p", &[])).unwrap();
    let nonce = format!("{:032x}", 1);
    for challenge in [format!("r={nonce}x,s=AA==,i=1"), "r=x,s=AA==,i=4096".into()] {
        let (mut client, _) = Client::new(&config, 1).unwrap();
        assert_eq!(client.answer(challenge.as_bytes()), Err(ClientError::Malformed));
    }
    let (mut client, _) = Client::new(&config, 1).unwrap();
    respond(&mut client, format!("r={nonce}x,s=AA==,i=4096").as_bytes()).unwrap();
    assert_eq!(client.answer(b"v=AAAA"), Err(ClientError::Unproven));
}

fn key() -> EcdsaKeyPair {
    EcdsaKeyPair::generate(&ECDSA_P256_SHA256_FIXED_SIGNING).unwrap()
}

fn token(key: &EcdsaKeyPair, header: Value, changes: Value) -> String {
    let mut claims = json!({ "sub": "a", "iss": "idp", "aud": ["x", "kafka"], "exp": 1060 });
    claims.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
    let signed = [header, claims].map(|json| URL_SAFE.encode(json.to_string())).join(".");
    let signature = key.sign(&SystemRandom::new(), signed.as_bytes()).unwrap();
    format!("{signed}.{}", URL_SAFE.encode(signature))
}

#[test]
fn a_token_needs_the_right_key_times_issuer_and_audience() {
    let (own, file) = (key(), NamedTempFile::new().unwrap());
    let (x, y) = own.public_key().as_ref()[1..].split_at(32);
    let (x, y) = (URL_SAFE.encode(x), URL_SAFE.encode(y));
    let keys = json!({ "keys": [
        { "kty": "oct", "kid": "shared", "k": "AAAA" },
        { "kty": "EC", "kid": "1", "crv": "P-256", "x": x, "y": y },
    ]});
    std::fs::write(&file, keys.to_string()).unwrap();
    let pairs = [
        ("sasl.oauthbearer.jwks.endpoint.url", &*format!("file://{}", file.path().display())),
        ("sasl.oauthbearer.expected.issuer", "idp"),
        ("sasl.oauthbearer.expected.audience", "other, kafka"),
        ("connections.max.reauth.ms", "100000"),
    ];
    for given in 0..3 {
        let lacking = Offer::read(&options(Mechanism::OAuthBearer, "", &pairs[..given]));
        assert_eq!(lacking.unwrap_err().name, pairs[given].0);
    }
    let offers = vec![Offer::read(&options(Mechanism::OAuthBearer, "", &pairs)).unwrap()];
    let config = ServerConfig { offers };
    config.start().unwrap();

    let lifetime = |token: String| {
        let mut server = Server::new(&config.offers[0], 0);
        let message = format!("n,a=a,\x01host=h\x01auth=Bearer {token}\x01\x01");
        match server.answer(message.as_bytes(), &Vec::new(), NOW_MS) {
            Ok(Step::Done(_, granted)) => Ok(granted.lifetime.unwrap()),
            Ok(Step::Challenge(_)) => {
                Err(server.answer(b"\x01", &Vec::new(), NOW_MS).unwrap_err().reason)
            }
            Err(refusal) => Err(refusal.reason),
        }
    };
    let header = || json!({ "alg": "ES256", "kid": "1" });
    let with = |changes| lifetime(token(&own, header(), changes));
    assert_eq!(with(json!({})), Ok(Duration::from_secs(60)));
    assert_eq!(
        with(json!({ "exp": 1e30, "aud": "kafka", "nbf": 1020 })),
        Ok(Duration::from_secs(100))
    );
    for (outcome, cause) in [
        (with(json!({ "exp": 970 })), "expired"),
        (with(json!({ "exp": -1e30 })), "expired"),
        (with(json!({ "exp": null })), "no expiry"),
        (with(json!({ "nbf": 1031 })), "not valid yet"),
        (with(json!({ "iss": null })), "issuer"),
        (with(json!({ "aud": "x" })), "audience"),
        (with(json!({ "sub": " " })), "no user"),
        (with(json!({ "sub": "b" })), "another user"),
        (lifetime(token(&key(), header(), json!({}))), "signature"),
        (lifetime(token(&own, json!({ "alg": "none" }), json!({}))), "signature"),
        (lifetime(token(&own, json!({ "alg": "HS256", "kid": "shared" }), json!({}))), "unknown"),
        (
            lifetime(token(&own, json!({ "alg": "ES256", "crit": ["b64"] }), json!({}))),
            "not a signed",
        ),
        (lifetime("a.b".into()), "not a signed"),
    ] {
        assert!(outcome.is_err_and(|reason| reason.contains(cause)), "{cause}: {outcome:?}");
    }
}
