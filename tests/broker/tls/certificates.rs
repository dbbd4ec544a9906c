//! Which certificates are taken, and for whom.

use std::fs;

use harness::{Authority, Certificate, Client};
use protocol::ErrorCode;
use security::tls::rustls::{ClientConnection, Stream};
use security::tls::{Connector, explain};

use super::Rig;
use crate::requests::create_topic;

const AUTHORIZER: (&str, &str) =
    ("authorizer.class.name", "org.apache.kafka.metadata.authorizer.StandardAuthorizer");

fn is_super_user(mut client: Client) -> bool {
    let request = create_topic(&fastrand::u64(..).to_string(), 1, &[]);
    client.call_latest(&request).topics[0].error_code == ErrorCode::NONE
}

#[test]
fn a_required_certificate_must_be_good_and_names_the_principal() {
    let mut rig = Rig::prepare(&[
        AUTHORIZER,
        ("ssl.client.auth", "required"),
        ("ssl.principal.mapping.rules", "RULE:^CN=(.*),OU=Ops$/$1/L,RULE:^(.*,O=x)$/$1/"),
        ("super.users", "User:ann;User:1.2.840.113549.1.9.1=#1603614062,CN=Bob,O=x"),
    ]);
    let (authority, stranger) = (&rig.authority, Authority::new());
    let pinned = stranger.issue("CN=Ann,OU=Ops", &[]);
    let trusted = [authority.trust_file(), pinned.chain_file()].map(|it| fs::read(it).unwrap());
    fs::write(rig.broker.home().join("trusted.pem"), trusted.concat()).unwrap();
    rig.broker.set("ssl.truststore.location", "trusted.pem").restart();

    let issue = |extensions, days| authority.issue_with("CN=Ann,OU=Ops", extensions, days);
    let deputy = authority.issue_with("CN=deputy", "basicConstraints=CA:TRUE", 2);
    let (ann, version_1) = (authority.issue("CN=Ann,OU=Ops", &[]), issue("", 2));
    let try_as = |own: &Certificate, version| {
        rig.try_connect(Some(own), &[("ssl.enabled.protocols", version)]).map(is_super_user)
    };
    let admitted = [
        (&ann, true),
        (&version_1, true),
        (&pinned, true),
        (&authority.issue_by(&deputy, "CN=Ann,OU=Ops"), true),
        (&authority.issue("emailAddress=a@b,CN=Bob,O=x", &[]), true),
        (&authority.issue("CN=Ann,O=x", &[]), false),
    ];
    let refused = [
        (&stranger.issue("CN=Ann,OU=Ops", &["a"]), "certificate is signed by nobody"),
        (&stranger.issue_with("CN=Ann,OU=Ops", "", 2), "certificate is signed by nobody"),
        (&stranger.issue_by(&pinned, "CN=Ann,OU=Ops"), "certificate is"),
        (&authority.issue_by(&ann, "CN=Ann,OU=Ops"), "certificate is"),
        (&issue("extendedKeyUsage=serverAuth", 2), "extended key usage"),
        (&authority.issue("CN=Ann", &[]), "none of ssl.principal.mapping.rules matches \"CN=Ann\""),
    ];
    for version in ["TLSv1.2", "TLSv1.3"] {
        for (own, is_super) in admitted {
            assert_eq!(try_as(own, version), Ok(is_super), "{}", own.chain_file());
        }
        for (own, reason) in refused {
            assert!(try_as(own, version).is_err(), "{reason}");
            rig.broker.wait_for_line(reason);
        }
    }
    assert!(rig.try_connect(None, &[]).is_err());
    rig.broker.wait_for_line("has shown no certificate");
}

#[test]
fn a_requested_certificate_may_be_left_out_but_not_be_bad() {
    let rig =
        Rig::start(&[AUTHORIZER, ("ssl.client.auth", "requested"), ("super.users", "User:CN=ann")]);
    let try_as = |own: Option<&_>| rig.try_connect(own, &[]).map(is_super_user).ok();
    assert_eq!(try_as(Some(&rig.authority.issue("CN=ann", &[]))), Some(true));
    assert_eq!(try_as(None), Some(false));
    assert_eq!(try_as(Some(&Authority::new().issue("CN=ann", &[]))), None);
}

#[test]
fn a_caller_checks_the_host_as_java_does() {
    let mut rig = Rig::prepare(&[]);
    let shake = |rig: &Rig, connector: &Connector, host| {
        let mut session: ClientConnection = connector.session(host).unwrap();
        let mut socket = rig.open_with(&[]);
        let outcome = std::io::Write::flush(&mut Stream::new(&mut session, &mut socket));
        outcome.map_err(|error| explain(&error))
    };
    let connector = rig.authority.connector(None);
    for (subject, extensions, named, others) in [
        ("CN=a.test", "subjectAltName=DNS:b.test,IP:10.0.0.1", "b.test", ["a.test", "10.0.0.2"]),
        ("CN=*.test", "subjectAltName=IP:10.0.0.1", "a.test", ["a.b.test", "test"]),
        ("CN=a.test", "", "A.test", ["b.test", "10.0.0.1"]),
    ] {
        let certificate = rig.authority.issue_with(subject, extensions, 2);
        rig.broker.set("ssl.keystore.location", &certificate.pem_file()).restart();
        assert_eq!(shake(&rig, &connector, named), Ok(()));
        for host in others {
            assert!(shake(&rig, &connector, host).unwrap_err().contains("its host"), "{host}");
        }
        rig.broker.kill();
    }
    rig.broker.restart();
    let unchecked = ("ssl.endpoint.identification.algorithm", "");
    assert!(rig.try_connect(None, &[unchecked]).is_ok());
    let stranger = Authority::new();
    let trust = ("ssl.truststore.location", &*stranger.trust_file());
    assert!(rig.try_connect(None, &[unchecked, trust]).is_err_and(|it| it.contains("nobody")));
}
