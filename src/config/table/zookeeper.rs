//! The settings of a broker whose metadata is in ZooKeeper: those of Kafka 3.9, and one of its own.

use crate::config::setting::Effect::{Honoured, Ignored, Refused};
use crate::config::setting::{Section, boolean, int, list, password, string};
use crate::config::value::Check::OneOfAnyCase;

const STORE_TYPES: &[&str] = &["jks", "pkcs12", "pem"];

pub(super) const SECTIONS: &[Section] = &[
    Section { title: "ZooKeeper", effect: Honoured, help: "", rows: &[
        string("zookeeper.connect").unlisted()
            .help("The ensemble that keeps the metadata, as `host:port,host:port/chroot`. The port defaults to 2181, and a chroot is created if it is missing. Without it, the nodes keep the metadata themselves."),
        int("zookeeper.session.timeout.ms").or("18000").at_least(1).unlisted()
            .help("How long a silent controller keeps its office. One whose process is gone is replaced at once."),
        int("zookeeper.connection.timeout.ms").at_least(1).unlisted()
            .help("How long a starting broker tries to reach ZooKeeper before it gives up. Without it, `zookeeper.session.timeout.ms`."),
        int("zookeeper.max.in.flight.requests").or("10").at_least(1).unlisted()
            .help("How many nodes of the metadata log a broker reads at once."),
        boolean("zookeeper.set.acl").or("false").unlisted()
            .help("Whether only the brokers' identity may change the cluster's nodes, or read its metadata log. It needs a SASL login or a key store."),
        password("zookeeper.sasl.jaas.config").unlisted()
            .help("A SASL login, as `org.apache.zookeeper.server.auth.DigestLoginModule required username=\"a\" password=\"b\";`. Without it, the `Client` section of the JAAS file that `KAFKA_OPTS` names."),
        boolean("zookeeper.ssl.client.enable").or("false").unlisted()
            .help("Whether ZooKeeper is reached by TLS. It needs a trust store."),
        string("zookeeper.ssl.truststore.location").unlisted()
            .help("The certificates that vouch for ZooKeeper's servers."),
        password("zookeeper.ssl.truststore.password").unlisted()
            .help("The password of the trust store."),
        string("zookeeper.ssl.truststore.type").check(OneOfAnyCase(STORE_TYPES)).unlisted()
            .help("Any of these is read as any other, since the file itself tells its format."),
        string("zookeeper.ssl.keystore.location").unlisted()
            .help("The key and the certificates that this broker shows to ZooKeeper."),
        password("zookeeper.ssl.keystore.password").unlisted()
            .help("The password of the key store, and of its key."),
        string("zookeeper.ssl.keystore.type").check(OneOfAnyCase(STORE_TYPES)).unlisted()
            .help("As for the trust store."),
        list("zookeeper.ssl.enabled.protocols").unlisted()
            .help("It must include `TLSv1.2`. The broker offers that and `TLSv1.3`, and nothing older."),
    ]},
    Section { title: "Refused for ZooKeeper", effect: Refused, help: "", rows: &[
        boolean("zookeeper.metadata.migration.enable").or("false").unlisted()
            .help("the broker cannot take over Apache Kafka's metadata; to move its own, run `shardlog leave-zookeeper`"),
        list("zookeeper.ssl.cipher.suites").unlisted()
            .help("the broker always offers its own list, all with forward secrecy and authenticated encryption"),
        boolean("zookeeper.ssl.crl.enable").or("false").unlisted()
            .help("the broker does not fetch lists of revoked certificates"),
        boolean("zookeeper.ssl.ocsp.enable").or("false").unlisted()
            .help("the broker does not ask whether a certificate has been revoked"),
        string("zookeeper.ssl.protocol").or("TLSv1.2").unlisted()
            .help("the broker always offers TLS 1.2 and 1.3; let ZooKeeper's `ssl.enabledProtocols` insist on one"),
    ]},
    Section { title: "ZooKeeper's Java client", effect: Ignored, help: "it chooses or tunes a part of ZooKeeper's Java client", rows: &[
        string("zookeeper.clientCnxnSocket").unlisted(),
        int("zookeeper.sync.time.ms").unlisted(),
    ]},
    Section { title: "ZooKeeper's host names", effect: Ignored, help: "a server's certificate must always name the host in zookeeper.connect", rows: &[
        string("zookeeper.ssl.endpoint.identification.algorithm").unlisted(),
    ]},
];
