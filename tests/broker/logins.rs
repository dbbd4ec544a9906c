//! SASL on one broker: what a connection may do before its login and after it has expired, tokens
//! and their keys, secrets, and shardlog's own commands.

use std::fs;
use std::io::Write;
use std::process::Command;
use std::time::Duration;

use harness::{
    Authority, Broker, Client, Issuer, Metrics, Process, Run, Settings, eventually, free_address,
    jaas, password, plain_users, scram_users,
};
use protocol::messages::api_versions::ApiVersionsRequest;
use protocol::messages::describe_configs::DescribeConfigsRequest;
use protocol::messages::metadata::MetadataRequest;
use protocol::messages::sasl_authenticate::SaslAuthenticateRequest;
use protocol::{ApiKey, ErrorCode};

use crate::commands::{command, lines};
use crate::launch::{BINARY, assert_refused, prepare};
use crate::requests::{self, Requests, batch};

const FAILED: ErrorCode = ErrorCode::SASL_AUTHENTICATION_FAILED;
const HOUR: Duration = Duration::from_secs(3600);

/// Alice and Bob may log in by PLAIN and SCRAM.
fn secured(settings: Settings<'_>) -> Broker {
    let own = [
        ("listener.security.protocol.map", "PLAINTEXT:SASL_PLAINTEXT"),
        ("sasl.enabled.mechanisms", "PLAIN,SCRAM-SHA-256,SCRAM-SHA-512"),
        ("listener.name.plaintext.plain.sasl.jaas.config", &plain_users(&["alice", "bob"])),
        ("sasl.scram.bootstrap.users", &scram_users(&["alice", "bob"])),
        ("connection.failed.authentication.delay.ms", "0"),
        ("sasl.server.login.timeout.ms", "3600000"),
    ];
    prepare(&[&own, settings].concat())
}

fn start(settings: Settings<'_>) -> Broker {
    let mut broker = secured(settings);
    broker.restart();
    broker
}

fn trust(broker: &mut Broker, issuer: &Issuer) {
    broker.set("sasl.enabled.mechanisms", "SCRAM-SHA-512,OAUTHBEARER");
    issuer.broker_settings().iter().for_each(|(name, value)| _ = broker.set(name, value));
}

fn is_served(client: &mut Client) -> bool {
    client.try_call(12, &MetadataRequest::default()).is_ok()
}

#[test]
fn no_request_is_served_before_a_login() {
    let broker = start(&[]);
    let mut alice = broker.connect().log_in("alice");
    alice.create_topic("t", 1, &[]);
    let apis = broker.connect().call(0, &ApiVersionsRequest::default()).api_keys;
    assert!(apis.len() > 50);

    // Zeros are an empty body at most versions. The others would change something.
    let apis = apis
        .iter()
        .filter(|it| ![ApiKey::API_VERSIONS, ApiKey::SASL_HANDSHAKE].contains(&it.api_key));
    let mut frames = Vec::from_iter(apis.map(|api| {
        let head = [0, 74, api.api_key.0, api.max_version].map(i16::to_be_bytes);
        (api.api_key, [head.as_flattened(), &[0; 70]].concat())
    }));
    let mut encoder = broker.connect();
    frames.extend([
        (ApiKey::PRODUCE, encoder.frame(9, &requests::produce("t", [(0, batch("x"))]))),
        (ApiKey::CREATE_TOPICS, encoder.frame(7, &requests::create_topic("u", 1, &[]))),
        (ApiKey::DELETE_TOPICS, encoder.frame(5, &requests::delete_topic("t"))),
    ]);
    let stages: [fn(&mut Client); 4] = [
        |_| {},
        |client| client.choose("PLAIN"),
        |client| {
            client.choose("SCRAM-SHA-256");
            client.authenticate(b"n,,n=alice,r=nonce");
        },
        |client| assert_eq!(client.try_log_in("PLAIN", "alice", "wrong").error_code, FAILED),
    ];
    for (key, frame) in &frames {
        for (number, stage) in stages.iter().enumerate() {
            let mut client = broker.connect();
            stage(&mut client);
            _ = client.stream().write_all(frame);
            let is_in_its_place = *key == ApiKey::SASL_AUTHENTICATE && matches!(number, 1 | 2);
            if is_in_its_place {
                _ = client.try_receive_frame();
            }
            client.expect_close();
        }
    }
    assert_eq!(alice.append(("t", 0), "first"), 0);
    let topics = alice.call_latest(&MetadataRequest { topics: None, ..Default::default() }).topics;
    assert_eq!(topics.len(), 1);
}

#[test]
fn a_request_right_behind_a_login_is_served_only_if_that_succeeds() {
    let broker = start(&[]);
    broker.connect().log_in("alice").create_topic("t", 1, &[]);
    for (secret, expected) in [("wrong", None), (&*password("bob"), Some(vec![Ok(0)]))] {
        let mut client = broker.connect();
        client.choose("PLAIN");
        let login = SaslAuthenticateRequest { auth_bytes: format!("\0bob\0{secret}").into() };
        let produce = requests::produce("t", [(0, batch(vec![0; 30_000]))]);
        let frames = [client.frame(2, &login), client.frame(9, &produce)].concat();
        client.send_bytes(&frames);
        _ = client.try_receive::<SaslAuthenticateRequest>();
        let response = client.try_receive::<protocol::messages::produce::ProduceRequest>();
        assert_eq!(response.ok().map(requests::outcomes), expected);
    }
}

#[test]
fn before_a_login_frames_are_small_and_a_crowd_must_hurry() {
    let broker = start(&[]);
    let mut alice = broker.connect().log_in("alice");
    let mut large = broker.connect();
    large.send_bytes(&20_000_u32.to_be_bytes());
    large.expect_close();

    let mut crowd = Vec::from_iter((0..400).map(|_| broker.connect()));
    let begun = [&16_000_u32.to_be_bytes()[..], &[0; 5000]].concat();
    crowd.iter().for_each(|client| _ = client.stream().write_all(&begun));
    assert!(is_served(&mut alice));
    eventually("some of the crowd to be turned away", || broker.log().contains("taken too long"));
    crowd.clear();
    assert!(is_served(&mut broker.connect().log_in("bob")));

    let hasty = start(&[("sasl.server.login.timeout.ms", "50")]);
    hasty.connect().expect_close();
}

#[test]
fn a_session_ends_unless_its_own_user_renews_it() {
    let broker = start(&[
        ("listener.name.plaintext.plain.connections.max.reauth.ms", "50"),
        ("listener.name.plaintext.scram-sha-256.connections.max.reauth.ms", "3600000"),
    ]);
    let log_in = |client: &mut Client, mechanism, user| {
        let response = client.try_log_in(mechanism, user, &password(user));
        (response.error_code, response.session_lifetime_ms)
    };
    let mut brief = broker.connect().log_in("alice");
    eventually("the session to end", || !is_served(&mut brief));
    broker.wait_for_line("its login has expired");
    assert_eq!(log_in(&mut broker.connect(), "SCRAM-SHA-512", "bob"), (ErrorCode::NONE, 0));

    for (mechanism, user, expected) in [
        ("SCRAM-SHA-256", "alice", (ErrorCode::NONE, 3_600_000)),
        ("SCRAM-SHA-256", "bob", (FAILED, 0)),
        ("SCRAM-SHA-512", "alice", (FAILED, 0)),
    ] {
        let mut client = broker.connect();
        log_in(&mut client, "SCRAM-SHA-256", "alice");
        assert_eq!(log_in(&mut client, mechanism, user), expected);
        assert_eq!(is_served(&mut client), expected.0 != FAILED);
    }
}

#[test]
fn tokens_hold_until_they_expire_and_follow_their_issuers_keys() {
    let issuer = Issuer::start(HOUR);
    let mut broker = secured(&[("sasl.oauthbearer.jwks.endpoint.refresh.ms", "100")]);
    trust(&mut broker, &issuer);
    let keys = "sasl.oauthbearer.jwks.endpoint.url";
    let elsewhere = format!("--override={keys}={}", issuer.token_url());
    assert_refused(broker.command().arg(elsewhere), &[keys, "401"]);
    broker.restart();

    let [mut lapsed, mut renewed] = [(); 2].map(|()| broker.connect());
    let brief = issuer.token("alice", Duration::ZERO);
    for client in [&mut renewed, &mut lapsed] {
        assert!((1..=1000).contains(&client.try_bear(&brief).session_lifetime_ms));
    }
    eventually("the session to end", || !is_served(&mut lapsed));
    let old = issuer.token("alice", HOUR);
    assert_eq!(renewed.try_bear(&old).error_code, ErrorCode::NONE);

    issuer.replace_key();
    let verdict = |token: &str| broker.connect().try_bear(token).error_code;
    eventually("the new key", || verdict(&issuer.token("bob", HOUR)) == ErrorCode::NONE);
    assert_eq!(verdict(&old), FAILED);
    assert!(is_served(&mut renewed));
    broker.wait_for_line("the token's key is unknown");
    assert!(!broker.log().contains(&old[old.len() - 20..]));
}

#[test]
fn keys_come_by_https_only_from_a_trusted_server() {
    let (authority, issuer, address) = (Authority::new(), Issuer::start(HOUR), free_address());
    let mut broker = secured(&[]);
    trust(&mut broker, &issuer);
    fs::write(broker.home().join("keys"), issuer.keys()).unwrap();
    let certificate = authority.issue("CN=issuer", &[&address.ip().to_string()]).pem_file();
    let mut server = Command::new("openssl");
    server.args(["s_server", "-WWW", "-accept", &address.to_string(), "-cert", &certificate]);
    let _server = Process::spawn(server.current_dir(broker.home()));
    eventually("the server to listen", || Client::try_connect(address).is_ok());

    broker.set("sasl.oauthbearer.jwks.endpoint.url", &format!("https://{address}/keys"));
    assert_refused(&mut broker.command(), &["jwks.endpoint.url", "UnknownIssuer"]);
    let module = "org.apache.kafka.common.security.oauthbearer.OAuthBearerLoginModule";
    let login = format!("{module} required ssl.truststore.location={:?};", authority.trust_file());
    broker.set("listener.name.plaintext.oauthbearer.sasl.jaas.config", &login).restart();
    let token = issuer.token("alice", HOUR);
    assert_eq!(broker.connect().try_bear(&token).error_code, ErrorCode::NONE);
}

#[test]
fn failures_are_audited_and_look_alike_and_no_secret_is_shown() {
    let mut broker = start(&[("shard.log.level", "trace")]);
    for mechanism in ["PLAIN", "SCRAM-SHA-256"] {
        let fail = |user| broker.connect().try_log_in(mechanism, user, "other-secret");
        assert_eq!((fail("alice").error_code, fail("alice")), (FAILED, fail("eve\x1b")));
        broker.wait_for_line(&format!(r#"a login by {mechanism} as "eve\u{{1b}}" from 127."#));
    }
    let mut request = requests::describe_setting((4, "1"), "");
    request.resources[0].configuration_keys = None;
    let request = DescribeConfigsRequest { include_synonyms: true, ..request };
    let described = format!("{:?}", broker.connect().log_in("alice").call_latest(&request));
    assert!(described.contains("sasl.jaas.config"));
    eventually("their count", || Metrics::of(&broker).sum("shardlog_failed_logins_total") == 6.0);
    broker.stop();

    let mut dump = Command::new(BINARY);
    let dumped = dump.arg("dump").arg(broker.log_dirs()[0].join("shardlog.metadata")).run();
    assert!(dumped.contains("alice"), "{dumped}");
    for text in [broker.log(), described, dumped] {
        assert!(!text.contains("-secret") && !text.contains("stored_key"), "{text}");
    }
}

#[test]
fn the_commands_and_the_bench_speak_tls_and_sasl() {
    let (authority, issuer) = (Authority::new(), Issuer::start(HOUR));
    let mut broker = secured(&[
        ("listener.security.protocol.map", "PLAINTEXT:SASL_SSL"),
        ("listener.name.plaintext.scram-sha-512.connections.max.reauth.ms", "8000"),
        ("shard.log.level", "debug"),
    ]);
    trust(&mut broker, &issuer);
    authority.equip(&mut broker);
    broker.restart();

    let run = |line: &str, sasl: &str| {
        let text =
            format!("security.protocol=SASL_SSL\n{}{sasl}", authority.client_properties(None));
        fs::write(broker.home().join("client"), text).unwrap();
        command(&broker, &format!("{line} --command-config=client"))
    };
    let scram =
        format!("sasl.mechanism=SCRAM-SHA-512\nsasl.jaas.config={}", jaas("SCRAM-SHA-512", "bob"));
    let oauth = |url: &str| {
        format!("sasl.mechanism=OAUTHBEARER\nsasl.oauthbearer.token.endpoint.url={url}\n")
    };
    let credentials = "sasl.oauthbearer.client.credentials.client";
    let by_endpoint = oauth(&issuer.token_url())
        + &format!("{credentials}.id=carol\n{credentials}.secret={}", password("carol"));
    fs::write(broker.home().join("token"), issuer.token("dave", HOUR) + "\n").unwrap();

    run("topic create t", &scram).run();
    run("produce t", &by_endpoint).run_with_input(&lines(0..50_000));
    let consume = "consume t --from-beginning --until-end";
    assert_eq!(run(consume, &oauth("file:token")).run(), lines(0..50_000));

    assert_refused(
        &mut run("topic list", &scram.replace("bob-", "x")),
        &["cannot log in", "FAILED"],
    );
    assert_refused(
        &mut run("topic list", &by_endpoint.replace("carol-", "x")),
        &["endpoint", "401"],
    );
    assert_refused(
        &mut run("topic list", &scram.replace("512", "256")),
        &["SCRAM-SHA-256", "only"],
    );
    assert_refused(&mut run("topic list", ""), &["sasl.mechanism", "GSSAPI"]);

    let bench = "bench --rounds=1 --warm-up-seconds=0 --no-ceilings";
    run(&format!("{bench} --seconds=0.2 bulk"), &oauth("file:token")).run();
    run(&format!("{bench} --seconds=6.2 --rate=200 --consumers=1"), &scram).run();
    broker.wait_for_line("User:bob has logged in again");
}
