//! SASL: the exchanges and their failures, and SCRAM users.

use std::io::Write;
use std::sync::LazyLock;
use std::time::Duration;

use harness::{Issuer, password};
use protocol::messages::alter_user_scram_credentials::{
    AlterUserScramCredentialsRequest, ScramCredentialDeletion, ScramCredentialUpsertion,
};
use protocol::messages::api_versions::ApiVersionsRequest;
use protocol::messages::describe_user_scram_credentials::{
    DescribeUserScramCredentialsRequest, UserName,
};
use protocol::messages::sasl_authenticate::{SaslAuthenticateRequest, SaslAuthenticateResponse};
use protocol::messages::sasl_handshake::SaslHandshakeRequest;
use protocol::{ErrorCode, Request};
use security::sasl::Mechanism;

use crate::normal::Normal;
use crate::requests::metadata;
use crate::side::Side;

const HOUR: Duration = Duration::from_secs(3600);
static ISSUER: LazyLock<Issuer> = LazyLock::new(|| Issuer::start(HOUR));

/// For the pair of brokers that has SASL, beside its PLAIN users.
pub fn settings() -> Vec<(String, String)> {
    let empty = |name| format!("{} required;", Mechanism::parse(name).unwrap().login_module());
    let validator =
        "org.apache.kafka.common.security.oauthbearer.OAuthBearerValidatorCallbackHandler";
    let own = [
        ("sasl.enabled.mechanisms", "PLAIN,SCRAM-SHA-256,OAUTHBEARER".into()),
        ("plain.connections.max.reauth.ms", "3600000".into()),
        ("scram-sha-256.sasl.jaas.config", empty("SCRAM-SHA-256")),
        ("oauthbearer.sasl.jaas.config", empty("OAUTHBEARER")),
        ("oauthbearer.sasl.server.callback.handler.class", validator.into()),
    ];
    let all = own.into_iter().chain(ISSUER.broker_settings());
    all.map(|(name, value)| (format!("listener.name.plaintext.{name}"), value)).collect()
}

fn handshake(mechanism: &str) -> SaslHandshakeRequest {
    SaslHandshakeRequest { mechanism: mechanism.into() }
}

fn token(message: &str) -> SaslAuthenticateRequest {
    SaslAuthenticateRequest { auth_bytes: message.to_owned().into() }
}

fn plain(user: &str) -> SaslAuthenticateRequest {
    token(&format!("\0{user}\0{}", password(user)))
}

fn begin(side: &mut Side, mechanism: &str) {
    side.client = side.connect_anonymously();
    side.client.choose(mechanism);
}

fn is_served(side: &mut Side) -> bool {
    side.client.try_call(12, &metadata(&[])).is_ok_and(|it| !it.brokers.is_empty())
}

/// Records the answer, and whether requests are served after it.
fn conclude<R: Request<Response: Normal>>(side: &mut Side, label: &str, version: i16, request: &R) {
    let mut response = side.client.try_call(version, request).ok();
    response.iter_mut().for_each(|response| side.normalise(response));
    let is_served = is_served(side);
    side.note(&format!("{label}, at version {version}"), (response, is_served));
}

pub fn disabled(side: &mut Side) {
    side.ask_all("a handshake", &handshake("PLAIN"));
    side.ask_all("a message", &plain("alice"));
}

pub fn handshakes(side: &mut Side) {
    let fresh = |side: &mut Side| side.client = side.connect_anonymously();
    for version in SaslHandshakeRequest::VERSIONS {
        for mechanism in ["PLAIN", "plain", "GSSAPI", "SCRAM-SHA-512", ""] {
            fresh(side);
            conclude(side, &format!("{mechanism:?} and no more"), version, &handshake(mechanism));
        }
    }
    fresh(side);
    conclude(side, "no handshake", 2, &plain("alice"));
    begin(side, "PLAIN");
    conclude(side, "two handshakes", 1, &handshake("PLAIN"));
    begin(side, "PLAIN");
    let answer = side.client.try_call(12, &metadata(&[])).map(|it| it.brokers.len());
    side.differs("a request in the middle of a login", answer.ok(), [Some(0), None]);

    fresh(side);
    let hello = ApiVersionsRequest::default();
    let codes =
        [99, 4, 0, 0].map(|it| side.client.try_call(it, &hello).ok().map(|it| it.error_code));
    side.note("versions are told once", codes);

    for secret in [&password("alice"), "wrong"] {
        fresh(side);
        side.client.call(0, &handshake("PLAIN"));
        let message = format!("\0alice\0{secret}");
        let frame = [&(message.len() as u32).to_be_bytes(), message.as_bytes()].concat();
        side.client.stream().write_all(&frame).unwrap();
        let outcome = (side.client.try_receive_frame().ok(), is_served(side));
        side.note(&format!("a bare message with {secret}"), outcome);
    }
}

pub fn passwords(side: &mut Side) {
    for version in SaslAuthenticateRequest::VERSIONS {
        begin(side, "PLAIN");
        conclude(side, "a login", version, &plain("alice"));
    }
    for message in [
        "alice\0alice\0alice-secret",
        "admin\0alice\0alice-secret",
        "\0alice\0admin-secret",
        "\0eve\0eve-secret",
        "\0alice\0",
        "\0alice\0alice-secret\0",
        "",
    ] {
        begin(side, "PLAIN");
        conclude(side, &format!("{message:?}"), 2, &token(message));
    }
}

pub fn renewals(side: &mut Side) {
    let logged_in = |side: &mut Side| side.client = side.connect_anonymously().log_in("alice");
    logged_in(side);
    conclude(side, "without a handshake", 2, &plain("alice"));
    for user in ["alice", "admin", "eve"] {
        logged_in(side);
        side.client.choose("PLAIN");
        conclude(side, user, 2, &plain(user));
    }
    logged_in(side);
    let code = side.client.try_call(1, &handshake("GSSAPI")).ok().map(|it| it.error_code);
    side.differs("not enabled", code, [None, Some(ErrorCode::UNSUPPORTED_SASL_MECHANISM)]);
    logged_in(side);
    conclude(side, "another mechanism", 1, &handshake("SCRAM-SHA-256"));
}

pub fn tokens(side: &mut Side) {
    let good = ISSUER.token("alice", HOUR);
    let (signed, _) = good.rsplit_once('.').unwrap();
    let forged = ISSUER.token("bob", HOUR);
    let forged = format!("{signed}.{}", forged.rsplit_once('.').unwrap().1);
    for (label, message) in [
        ("a token", format!("n,,\x01auth=Bearer {good}\x01\x01")),
        ("with extensions", format!("n,a=alice,\x01a=b\x01auth=bearer  {good}\x01c=d\x01\x01")),
        ("as another user", format!("n,a=bob,\x01auth=Bearer {good}\x01\x01")),
        ("no end", format!("n,,\x01auth=Bearer {good}\x01")),
        ("another's signature", format!("n,,\x01auth=Bearer {forged}\x01\x01")),
        ("no token at all", "n,,\x01auth=Bearer a.b.c\x01\x01".into()),
    ] {
        begin(side, "OAUTHBEARER");
        let SaslAuthenticateResponse { error_code, auth_bytes, session_lifetime_ms, .. } =
            side.client.authenticate(message.as_bytes());
        side.note(label, (error_code, &auth_bytes, session_lifetime_ms > 3_000_000));
        if auth_bytes.is_empty() {
            let is_served = is_served(side);
            side.note(&format!("after {label}"), is_served);
        } else {
            conclude(side, &format!("after {label}"), 2, &token("\x01"));
        }
    }
    begin(side, "OAUTHBEARER");
    let basic = token(&format!("n,,\x01auth=Basic {good}\x01\x01"));
    let code = side.client.try_call(2, &basic).ok().map(|it| it.error_code);
    side.differs("another scheme", code, [None, Some(ErrorCode::SASL_AUTHENTICATION_FAILED)]);
}

fn upsert(name: &str, mechanism: i8, iterations: i32) -> ScramCredentialUpsertion {
    /// PBKDF2 with SHA-256 of "pencil" and "salt", in 4096 iterations.
    const SALTED: [u128; 2] =
        [0x0997564f292923271312698037b6b0a0, 0x6a8be7fbd912480847c5a1ace4b8d1c7];
    let salted_password = SALTED.map(u128::to_be_bytes).concat().into();
    ScramCredentialUpsertion {
        name: name.into(),
        mechanism,
        iterations,
        salt: "salt".into(),
        salted_password,
    }
}

fn delete(name: &str, mechanism: i8) -> ScramCredentialDeletion {
    ScramCredentialDeletion { name: name.into(), mechanism }
}

pub fn scram(side: &mut Side) {
    for (label, deletions, upsertions) in [
        ("nothing", vec![], vec![]),
        (
            "new users",
            vec![],
            vec![upsert("a", 1, 4096), upsert("b", 2, 16_384), upsert("c,=", 1, 4096)],
        ),
        ("another mechanism", vec![], vec![upsert("a", 2, 5000)]),
        (
            "bad ones",
            vec![],
            vec![
                upsert("", 1, 4096),
                upsert("d", 3, 4096),
                upsert("e", 1, 4095),
                upsert("f", 1, 16_385),
            ],
        ),
        (
            "twice",
            vec![delete("a", 1)],
            vec![upsert("a", 2, 4096), upsert("g", 1, 4096), upsert("g", 2, 4096)],
        ),
        (
            "bad and then twice",
            vec![delete("h", 1)],
            vec![upsert("h", 1, 4096), upsert("i", 1, 4096), upsert("i", 1, 1)],
        ),
        (
            "deletions",
            vec![delete("b", 2), delete("c,=", 2), delete("", 1), delete("a", 0)],
            vec![],
        ),
    ] {
        side.ask_latest(label, &AlterUserScramCredentialsRequest { deletions, upsertions });
    }
    side.settle();
    for names in [None, Some(&[][..]), Some(&["a", "b", "c,=", "c,=", ""])] {
        let users =
            names.map(|names| names.iter().map(|&it| UserName { name: it.into() }).collect());
        side.ask_latest(
            &format!("describe {names:?}"),
            &DescribeUserScramCredentialsRequest { users },
        );
    }

    for (user, secret) in [("a", "pencil"), ("c,=", "pencil"), ("a", "pen"), ("b", "pencil")] {
        side.client = side.connect_anonymously();
        let response = side.client.try_log_in("SCRAM-SHA-256", user, secret);
        let outcome = (response.error_code, response.session_lifetime_ms, is_served(side));
        side.note(&format!("{user} with {secret}"), outcome);
    }
    let mut first = |message: &str| {
        begin(side, "SCRAM-SHA-256");
        side.client.authenticate(message.as_bytes()).error_code
    };
    let malformed =
        ["n,a=a,n=a,r=1,x=y", "n,a=b,n=a,r=1", "y,,n=a,r=1", "n,,n=a", "n,,n=a,r=1,tokenauth=true"];
    let (codes, unknown) = (malformed.map(&mut first), first("n,,n=nobody,r=1"));
    side.note("first messages", codes);
    side.differs(
        "an unknown user",
        unknown,
        [ErrorCode::SASL_AUTHENTICATION_FAILED, ErrorCode::NONE],
    );
}
