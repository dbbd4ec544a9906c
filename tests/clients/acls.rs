//! `kafka-acls`, and Kafka's Java clients under what it has granted.

use std::fs;

use harness::{Broker, Kafka, Run};

use crate::BINARY;

#[test]
fn kafka_acls_grants_lists_and_revokes_what_a_producer_needs() {
    let broker = Broker::start(
        BINARY,
        &[
            ("authorizer.class.name", "org.apache.kafka.metadata.authorizer.StandardAuthorizer"),
            ("super.users", "User:admin"),
            ("listener.security.protocol.map", "PLAINTEXT:SASL_PLAINTEXT"),
            ("inter.broker.listener.name", "PLAINTEXT"),
            ("sasl.enabled.mechanisms", "PLAIN"),
            ("sasl.mechanism.inter.broker.protocol", "PLAIN"),
            (
                "listener.name.plaintext.plain.sasl.jaas.config",
                &harness::plain_users(&["admin", "alice"]),
            ),
        ],
    );
    let tool = |user: &str, line: &str| {
        let (file, jaas) = (broker.home().join(user), harness::jaas("PLAIN", user));
        let login = "security.protocol=SASL_PLAINTEXT\nsasl.mechanism=PLAIN\nsasl.jaas.config=";
        fs::write(&file, format!("{login}{jaas}\n")).unwrap();
        let mut words = line.split_whitespace();
        let mut command = Kafka::tool(words.next().unwrap());
        command.args(["--bootstrap-server", &broker.address().to_string()]);
        command.arg("--command-config").arg(file).args(words);
        command
    };
    let grant =
        "--allow-principal User:alice --producer --topic orders- --resource-pattern-type prefixed";
    tool("admin", &format!("acls --add {grant}")).run();
    let listed = tool("admin", "acls --list --topic orders-eu --resource-pattern-type match").run();
    assert_eq!(listed.matches("principal=User:alice").count(), 3, "{listed}");

    let produce = || tool("alice", "console-producer --sync --topic orders-eu").finish("one\n");
    let allowed = produce();
    assert!(
        allowed.status.success() && broker.partition_dir("orders-eu", 0).exists(),
        "{allowed:?}"
    );
    tool("admin", &format!("acls --remove --force {grant}")).run();
    let refused = produce();
    assert!(refused.stderr.contains("AuthorizationException"), "{refused:?}");
}
