//! Nodes that log in to each other, from a cluster's first start on.

use std::time::Duration;

use harness::{
    Client, Cluster, Issuer, Metadata, Settings, eventually, jaas, on_each_store, password,
    scram_users,
};
use protocol::ErrorCode;
use protocol::messages::alter_user_scram_credentials::{
    AlterUserScramCredentialsRequest, ScramCredentialDeletion,
};

use crate::{prepare, records, started, topics};

const SCRAM: &str = "SCRAM-SHA-512";

on_each_store!(nodes_log_in_by_scram_as_users_that_the_cluster_is_born_with);

/// Clients still have their open listener. Returns the address of broker 1's other.
fn start(
    store: Metadata,
    mechanism: &str,
    settings: Settings<'_>,
) -> (Cluster, std::net::SocketAddr) {
    let own = [
        (
            "listener.security.protocol.map",
            "PLAINTEXT:PLAINTEXT,INSIDE:SASL_PLAINTEXT,CONTROLLER:SASL_PLAINTEXT",
        ),
        ("inter.broker.listener.name", "INSIDE"),
        ("sasl.enabled.mechanisms", mechanism),
        ("sasl.mechanism.inter.broker.protocol", mechanism),
        ("sasl.mechanism.controller.protocol", mechanism),
        ("connections.max.reauth.ms", "2000"),
        ("shard.log.level", "debug"),
    ];
    let mut cluster = prepare(3, store, &[&own, settings].concat());
    let [inside, ..] = [1, 2, 3].map(|id| cluster.add_listener(id, "INSIDE"));
    let cluster = started(cluster);
    topics::create(&cluster, &[&[1, 2, 3]], &[("min.insync.replicas", "3")]);
    cluster.wait_until_in_sync(topics::TOPIC);
    records::write(&cluster, 0..3);
    (cluster, inside)
}

fn nodes_log_in_by_scram_as_users_that_the_cluster_is_born_with(store: Metadata) {
    let login = jaas(SCRAM, "node");
    let (mut cluster, inside) = start(
        store,
        SCRAM,
        &[
            ("sasl.scram.bootstrap.users", &scram_users(&["node", "alice"])),
            ("listener.name.inside.scram-sha-512.sasl.jaas.config", &login),
            ("listener.name.controller.scram-sha-512.sasl.jaas.config", &login),
        ],
    );
    let is_admitted = || {
        !Client::connect(inside)
            .try_log_in(SCRAM, "alice", &password("alice"))
            .error_code
            .is_error()
    };
    assert!(is_admitted());
    let deletions = vec![ScramCredentialDeletion { name: "alice".into(), mechanism: 2 }];
    let request = AlterUserScramCredentialsRequest { deletions, upsertions: Vec::new() };
    assert_eq!(cluster.connect().call_latest(&request).results[0].error_code, ErrorCode::NONE);
    eventually("the user to be gone", || !is_admitted());

    // The setting does not bring the user back.
    cluster.stop(&[1, 2, 3]);
    cluster.start_all();
    cluster.wait_until_in_sync(topics::TOPIC);
    records::write(&cluster, 3..6);
    assert!(!is_admitted());
}

#[test]
fn nodes_log_in_by_tokens_and_followers_renew_their_logins() {
    let issuer = Issuer::start(Duration::from_secs(3600));
    let [keys, expected_issuer, audience] = issuer.broker_settings();
    let settings = [
        keys,
        expected_issuer,
        audience,
        ("sasl.oauthbearer.token.endpoint.url", issuer.token_url()),
        ("sasl.oauthbearer.client.credentials.client.id", "node".into()),
        ("sasl.oauthbearer.client.credentials.client.secret", password("node")),
    ];
    let settings = settings.each_ref().map(|(name, value)| (*name, value.as_str()));
    let (cluster, _) = start(Metadata::OnBrokers, "OAUTHBEARER", &settings);
    cluster.node(1).wait_for_line("User:node has logged in again by OAUTHBEARER");
    records::write(&cluster, 3..6);
}
