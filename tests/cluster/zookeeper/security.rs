//! TLS, SASL and ACLs, against one server that has a port with TLS and one without.

use std::fs;
use std::path::Path;
use std::process::Command;

use harness::{Broker, Chroot, Ensemble, NO_AUTH, Run, free_address};
use protocol::ErrorCode;
use protocol::messages::describe_configs::{DescribeConfigsRequest, DescribeConfigsResource};

use super::{assert_refused, lone_broker};
use crate::topics::{counted, try_create};

const PASSWORD: &str = "open-sesame";
const MODULE: &str = "org.apache.zookeeper.server.auth.DigestLoginModule required";
const BROKER_RESOURCE: i8 = 4;

#[test]
fn by_tls_and_by_sasl() {
    let (directory, secure) = (tempfile::tempdir().unwrap(), free_address());
    let file = |name: &str| directory.path().join(name).display().to_string();
    make_stores(directory.path(), &secure.ip().to_string());
    let jaas = format!(
        r#"Server {{ {MODULE} user_kafka="{PASSWORD}"; }};
        Client {{ {MODULE} username="kafka" password="{PASSWORD}"; }};"#
    );
    fs::write(file("jaas.conf"), jaas).unwrap();
    let java_options = format!("-Djava.security.auth.login.config={}", file("jaas.conf"));
    let settings = [
        ("authProvider.sasl", "org.apache.zookeeper.server.auth.SASLAuthenticationProvider"),
        ("serverCnxnFactory", "org.apache.zookeeper.server.NettyServerCnxnFactory"),
        ("secureClientPortAddress", &secure.ip().to_string()),
        ("secureClientPort", &secure.port().to_string()),
        ("ssl.keyStore.location", &file("server.p12")),
        ("ssl.keyStore.password", PASSWORD),
        ("ssl.trustStore.location", &file("broker.pem")),
        ("ssl.hostnameVerification", "false"),
    ];
    let ensemble = Ensemble::start(1, &settings, &java_options);

    by_sasl(&ensemble.new_chroot(), &java_options);
    let chroot = ensemble.new_chroot();
    by_tls(&Chroot { servers: vec![secure], ..chroot.clone() }, file);
    assert_closed(&chroot);
}

/// A cluster that was open is closed by the first broker that sets ACLs.
fn by_sasl(chroot: &Chroot, java_options: &str) {
    let mut broker = lone_broker(chroot);
    broker.restart();
    broker.stop();
    assert!(chroot.get("/shardlog/head").is_ok());

    broker.set("zookeeper.set.acl", "true");
    broker.spawn(broker.command().env("KAFKA_OPTS", java_options));
    broker.wait_until_serving();
    assert_closed(chroot);
    assert_eq!(chroot.delete("/brokers/ids/1"), Err(NO_AUTH));
    broker.stop();

    let login = |password| format!(r#"{MODULE} username="kafka" password="{password}";"#);
    broker.set("zookeeper.sasl.jaas.config", &login(PASSWORD));
    assert_serves_and_keeps_secrets(&mut broker, "by-sasl");
    broker.set("zookeeper.sasl.jaas.config", &login("wrong-sesame"));
    assert!(!assert_refused(&broker, "refuses this broker's SASL login").contains("sesame"));
    assert_refused(broker.unset("zookeeper.sasl.jaas.config").unset("zookeeper.set.acl"), "ACLs");
}

fn by_tls(chroot: &Chroot, file: impl Fn(&str) -> String) {
    let mut broker = lone_broker(chroot);
    broker
        .set("zookeeper.ssl.client.enable", "true")
        .set("zookeeper.clientCnxnSocket", "org.apache.zookeeper.ClientCnxnSocketNetty")
        .set("zookeeper.ssl.keystore.password", PASSWORD)
        .set("zookeeper.ssl.truststore.password", PASSWORD)
        .set("zookeeper.set.acl", "true");
    let use_stores = |broker: &mut Broker, trust: &str, key: &str| {
        broker.set("zookeeper.ssl.truststore.location", &file(trust));
        broker.set("zookeeper.ssl.keystore.location", &file(key));
    };
    for (trust, key) in [("trust.jks", "broker.jks"), ("server.pem", "broker.p12")] {
        use_stores(&mut broker, trust, key);
        assert_serves_and_keeps_secrets(&mut broker, trust);
    }

    use_stores(&mut broker, "broker.jks", "broker.jks");
    broker.set("zookeeper.connection.timeout.ms", "3600000");
    broker.spawn(&mut broker.command());
    broker.wait_for_line("InvalidCertificate");
    broker.kill();
    broker.set("zookeeper.ssl.keystore.password", "wrong-sesame");
    for key in ["broker.jks", "broker.p12"] {
        use_stores(&mut broker, "server.pem", key);
        assert!(!assert_refused(&broker, "its password is wrong").contains("sesame"));
    }
}

#[track_caller]
fn assert_serves_and_keeps_secrets(broker: &mut Broker, topic: &str) {
    broker.set("shard.log.level", "trace").restart();
    let mut client = broker.connect();
    assert_eq!(try_create(&mut client, counted(topic, 1, 1)), ErrorCode::NONE);
    let resource = DescribeConfigsResource {
        resource_type: BROKER_RESOURCE,
        resource_name: "1".into(),
        configuration_keys: None,
    };
    let resources = vec![resource];
    let request =
        DescribeConfigsRequest { resources, include_synonyms: true, ..Default::default() };
    let described = format!("{:?}", client.call_latest(&request));
    broker.stop();
    assert!(described.contains("zookeeper.set.acl") && !described.contains(PASSWORD));
    assert!(!broker.log().contains(PASSWORD));
}

/// Anybody may read Kafka's nodes, and nothing more.
#[track_caller]
fn assert_closed(chroot: &Chroot) {
    for path in ["", "/brokers/ids", "/cluster/id", "/controller_epoch"] {
        assert!(chroot.get(path).is_ok(), "{path}");
        assert_eq!(chroot.set(path, b"0"), Err(NO_AUTH), "{path}");
    }
    for path in ["/shardlog/head", "/shardlog/log", "/shardlog/log/00000000000000000002"] {
        assert_eq!(chroot.get(path), Err(NO_AUTH), "{path}");
    }
}

/// The server and the broker each have a certificate that signs itself.
fn make_stores(directory: &Path, server_ip: &str) {
    let generate = "-genkeypair -keyalg EC -validity 2";
    for line in [
        format!("{generate} -alias a -keystore server.p12 -dname CN=zk -ext SAN=ip:{server_ip}"),
        format!(
            "{generate} -alias a -keystore broker.jks -storetype JKS -dname CN=broker -keypass {PASSWORD}"
        ),
        "-exportcert -alias a -keystore server.p12 -rfc -file server.pem".into(),
        "-exportcert -alias a -keystore broker.jks -rfc -file broker.pem".into(),
        "-importcert -noprompt -keystore trust.jks -storetype JKS -file server.pem".into(),
        format!(
            "-importkeystore -srckeystore broker.jks -srcstorepass {PASSWORD} -destkeystore broker.p12"
        ),
    ] {
        let mut keytool = Command::new("keytool");
        keytool.args(line.split(' ')).args(["-storepass", PASSWORD, "-J-XX:TieredStopAtLevel=1"]);
        keytool.current_dir(directory).run();
    }
}
