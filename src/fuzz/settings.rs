//! The properties file, with every syntax inside its values, and key stores. An error is one line.

use security::tls::PrincipalRules;
use security::{Identity, TrustStore};

use super::Scratch;
use crate::config::Settings;

const JKS_MAGIC: &[u8] = b"\xfe\xed\xfe\xed\0\0\0\x02";

const CLUSTER: &str = r#"
process.roles=broker,controller
node.id=1
controller.quorum.voters=1@127.0.0.1:9093,2@[::1]:9093
controller.listener.names=CONTROLLER
listeners=IN://:9092,CONTROLLER://127.0.0.1:9093
advertised.listeners=IN://127.0.0.1:9092
inter.broker.listener.name=IN
listener.security.protocol.map=IN:SASL_PLAINTEXT,CONTROLLER:PLAINTEXT
sasl.enabled.mechanisms=PLAIN
sasl.mechanism.inter.broker.protocol=PLAIN
listener.name.in.plain.sasl.jaas.config=org.apache.kafka.common.security.plain.PlainLoginModule \
    required username="a" password='p\u0021' /* note */ user_a="p";
authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer
super.users=User:a;User:b
"#;

const NUMBERS: &str = "
log.retention.hours=168
log.retention.minutes : 2147483647
log.roll.ms 9223372036854775807
broker.session.timeout.ms=9000
replica.lag.time.max.ms=30000
offsets.retention.minutes=10080
max.connections.per.ip.overrides=127.0.0.1:5,[::1]:7
shard.cores=0-1
shard.memory.bytes=268435456
log.cleaner.min.cleanable.ratio=0.5
";

const PROVIDERS: &str = "
zookeeper.connect=127.0.0.1:2181/root
broker.id=1
config.providers=env
config.providers.env.class=org.apache.kafka.common.config.provider.EnvVarConfigProvider
broker.rack=${env:RACK}
";

pub(super) fn run(input: &[u8]) {
    let home = Scratch::new();
    let file = home.file(input);
    if input.starts_with(JKS_MAGIC) {
        _ = (TrustStore::read(&file, None), Identity::read(&file, None));
    } else if input.starts_with(b"RULE") {
        _ = PrincipalRules::parse(&String::from_utf8_lossy(input));
    } else if let Err(error) = Settings::load(Some(&file), &[], [("RACK".into(), "r".into())]) {
        assert!(!error.to_string().contains(['\n', '\r']), "{error:?}");
    }
}

pub(super) fn seeds() -> Vec<Vec<u8>> {
    let rules = "RULE:^CN=(.*?),OU=a\\/b$/$1@x/L, DEFAULT";
    let texts =
        [CLUSTER, NUMBERS, PROVIDERS, include_str!("../../deploy/server.properties"), rules];
    let key = [&b"\0\0\0\x2e\x30\x2c\x30\0\x04\x28"[..], &[1; 40]].concat();
    let chain = b"\0\0\0\x01\0\x05X.509\0\0\0\x02\x30\0";
    let store =
        [JKS_MAGIC, b"\0\0\0\x01\0\0\0\x01\0\x01a", &[0; 8], &key, chain, &[0; 20]].concat();
    texts.into_iter().map(Vec::from).chain([store]).collect()
}

#[test]
fn the_seeds_are_valid() {
    for text in [CLUSTER, NUMBERS, PROVIDERS] {
        let home = Scratch::new();
        let file = home.file(text.as_bytes());
        Settings::load(Some(&file), &[], [("RACK".into(), "r".into())]).unwrap();
    }
}
