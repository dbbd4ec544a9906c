//! A second pair of brokers, with ACLs on. `admin` is a super user, and `alice` has what each
//! scenario gives her.

mod every_request;
mod management;
mod partial;

use std::thread;

use harness::{Broker, Kafka, eventually};
use protocol::ErrorCode;
use protocol::messages::create_acls::{AclCreation, CreateAclsRequest};
use protocol::messages::delete_acls::{DeleteAclsFilter, DeleteAclsRequest};

pub use self::management::disabled;
use crate::side::{Server, Side};
use crate::{SETTINGS, Scenario, logins, members, transactor, transcript};

const ANY: i8 = 1;
const TOPIC: i8 = 2;
const GROUP: i8 = 3;
const CLUSTER: i8 = 4;
const TRANSACTIONAL_ID: i8 = 5;

const LITERAL: i8 = 3;
const PREFIXED: i8 = 4;

const ALL: i8 = 2;
const READ: i8 = 3;
const WRITE: i8 = 4;
const CREATE: i8 = 5;
const DESCRIBE: i8 = 8;
const IDEMPOTENT_WRITE: i8 = 12;

const DENY: i8 = 2;
const ALLOW: i8 = 3;

const SCENARIOS: &[Scenario] = &[
    ("acls::refused", every_request::refused),
    ("acls::permissions", every_request::permissions),
    ("acls::items", partial::items),
    ("acls::listings", partial::listings),
    ("acls::creation", partial::creation),
    ("acls::sessions", partial::sessions),
    ("acls::regexes", partial::regexes),
    ("acls::subscriptions", partial::subscriptions),
    ("acls::filters", management::filters),
    ("acls::bad_acls", management::bad_acls),
    ("acls::rules", management::rules),
    ("logins::handshakes", logins::handshakes),
    ("logins::passwords", logins::passwords),
    ("logins::renewals", logins::renewals),
    ("logins::tokens", logins::tokens),
    ("logins::scram", logins::scram),
];

#[test]
fn shardlog_authorizes_as_kafka_does() {
    let users = harness::plain_users(&["admin", "alice"]);
    let own = [
        ("authorizer.class.name", "org.apache.kafka.metadata.authorizer.StandardAuthorizer"),
        // Kafka's broker calls its own controller without a login.
        ("super.users", "User:admin;User:ANONYMOUS"),
        ("listener.security.protocol.map", "PLAINTEXT:SASL_PLAINTEXT,CONTROLLER:PLAINTEXT"),
        ("inter.broker.listener.name", "PLAINTEXT"),
        ("sasl.enabled.mechanisms", "PLAIN"),
        ("sasl.mechanism.inter.broker.protocol", "PLAIN"),
        ("listener.name.plaintext.plain.sasl.jaas.config", &users),
    ];
    let (mut settings, for_logins) = ([SETTINGS, &own].concat(), logins::settings());
    settings.extend(for_logins.iter().map(|(name, value)| (name.as_str(), value.as_str())));
    let (kafka, shardlog) = thread::scope(|scope| {
        let kafka = scope.spawn(|| play(Server::Kafka(Kafka::start(&settings))));
        let broker = Broker::start(env!("CARGO_BIN_EXE_shardlog"), &settings);
        let shardlog = play(Server::Shardlog(broker));
        (kafka.join().expect("Kafka did not start"), shardlog)
    });
    transcript::compare(&kafka, &shardlog);
}

fn play(server: Server) -> transcript::Transcript {
    let mut side = Side::with_user(server, Some("admin"));
    // It makes the two sides' settings equal.
    side.play(crate::SCENARIOS[0]);
    members::await_coordinators(&mut side);
    transactor::await_coordinators(&mut side);
    for &scenario in SCENARIOS {
        side.switch_to("admin");
        side.play(scenario);
    }
    side.into_transcript()
}

/// For alice, from anywhere. A name that ends in `-` is a prefix.
fn allow(operation: i8, resource_type: i8, name: &str) -> AclCreation {
    AclCreation {
        resource_type,
        resource_name: name.into(),
        resource_pattern_type: if name.ends_with('-') { PREFIXED } else { LITERAL },
        principal: "User:alice".into(),
        host: "*".into(),
        operation,
        permission_type: ALLOW,
    }
}

fn deny(operation: i8, resource_type: i8, name: &str) -> AclCreation {
    AclCreation { permission_type: DENY, ..allow(operation, resource_type, name) }
}

fn any_acl() -> DeleteAclsFilter {
    DeleteAclsFilter {
        resource_type_filter: ANY,
        resource_name_filter: None,
        pattern_type_filter: ANY,
        principal_filter: None,
        host_filter: None,
        operation: ANY,
        permission_type: ANY,
    }
}

/// Makes these the only ACLs, and waits until they count. It leaves the side logged in as alice.
fn grant(side: &mut Side, acls: &[AclCreation]) {
    side.switch_to("admin");
    side.call(&DeleteAclsRequest { filters: vec![any_acl()] });
    let response = side.call(&CreateAclsRequest { creations: acls.to_vec() });
    assert!(response.results.iter().all(|it| it.error_code == ErrorCode::NONE), "{response:?}");
    side.settle();
    eventually("the ACLs", || {
        let resources = side.call(&management::describe(any_acl())).resources;
        resources.iter().map(|it| it.acls.len()).sum::<usize>() == acls.len()
    });
    side.switch_to("alice");
}
