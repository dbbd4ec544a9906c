//! Clusters in which no listener is open.

use harness::{Authority, Client, Cluster, Metadata, on_each_store, plain_users};

use crate::{failover, prepare, started};

on_each_store!(failover_is_as_fast_behind_tls_and_logins);

/// Every caller needs a certificate, and with SASL a login too. Only one principal has any rights.
fn secure(store: Metadata, protocol: &str, authority: &Authority) -> Cluster {
    let (user, login) = ((protocol == "SASL_SSL").then_some("node"), plain_users(&["node"]));
    let settings = [
        ("listener.security.protocol.map", &*format!("PLAINTEXT:{protocol},CONTROLLER:{protocol}")),
        ("listener.name.plaintext.ssl.client.auth", "required"),
        ("listener.name.controller.ssl.client.auth", "required"),
        ("sasl.enabled.mechanisms", "PLAIN"),
        ("sasl.mechanism.inter.broker.protocol", "PLAIN"),
        ("sasl.mechanism.controller.protocol", "PLAIN"),
        ("listener.name.plaintext.plain.sasl.jaas.config", &login),
        ("listener.name.controller.plain.sasl.jaas.config", &login),
        ("authorizer.class.name", "org.apache.kafka.metadata.authorizer.StandardAuthorizer"),
        ("super.users", &format!("User:{}", user.unwrap_or("CN=broker"))),
    ];
    let mut cluster = prepare(3, store, &settings);
    for (id, address) in cluster.addresses().clone() {
        let certificate = authority.equip(cluster.node_mut(id));
        Client::always_use(address, authority.connector(Some(&certificate)), user);
    }
    cluster
}

fn failover_is_as_fast_behind_tls_and_logins(store: Metadata) {
    let authority = Authority::new();
    failover::kill_each_broker(started(secure(store, "SASL_SSL", &authority)));
}

#[test]
fn nodes_are_known_by_their_certificates_which_must_name_their_hosts() {
    let authority = Authority::new();
    let mut cluster = started(secure(Metadata::OnBrokers, "SSL", &authority));
    cluster.stop(&[3]);
    let misplaced = authority.issue("CN=broker", &["elsewhere"]).pem_file();
    cluster.node_mut(3).set("listener.name.controller.ssl.keystore.location", &misplaced);
    cluster.spawn(3);
    let line = cluster.node(1).wait_for_line("does not name its host");
    assert!(line.contains("controller 3"), "{line}");
    cluster.kill(&[3]);

    let stranger = Authority::new();
    let mut outsider = cluster.outsider(4);
    stranger.equip(&mut outsider);
    outsider.set("listener.name.controller.ssl.truststore.location", &authority.trust_file());
    outsider.spawn(&mut outsider.command());
    cluster
        .node(1)
        .wait_for_line("on CONTROLLER has failed: the other end's certificate is signed");

    cluster.node_mut(3).unset("listener.name.controller.ssl.keystore.location");
    cluster.start_all();
    crate::load::Load::start(&cluster).verify(&cluster);
}
