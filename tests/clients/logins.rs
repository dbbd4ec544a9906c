//! Stock clients on secured listeners, and SCRAM users in `kafka-configs`.

use std::fs;
use std::process::Command;
use std::time::Duration;

use harness::{
    Authority, Broker, Issuer, Process, Run, eventually, free_address, jaas, password, plain_users,
    scram_users,
};

use crate::driver::Driver;
use crate::tools::{assert_contains, tool};
use crate::{BINARY, create_topic};

const MECHANISMS: [&str; 4] = ["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512", "OAUTHBEARER"];

#[test]
fn clients_log_in_by_each_mechanism_and_by_certificate_and_renew_their_logins() {
    let (authority, issuer) = (Authority::new(), Issuer::start(Duration::from_secs(3600)));
    let [open, mutual, sasl] = [(); 3].map(|()| free_address());
    let users = ["Java", "ConfluentKafka", "FranzGo", "Kcat"];
    let principals = users.map(|user| format!("User:{user};User:CN={user};")).concat();
    let mut broker = Broker::new(
        BINARY,
        &[
            ("listeners", &format!("PLAINTEXT://{open},SSL://{mutual},SASL_SSL://{sasl}")),
            ("listener.name.ssl.ssl.client.auth", "required"),
            ("sasl.enabled.mechanisms", &MECHANISMS.join(",")),
            ("listener.name.sasl_ssl.plain.sasl.jaas.config", &plain_users(&users)),
            ("sasl.scram.bootstrap.users", &scram_users(&users)),
            ("connections.max.reauth.ms", "2000"),
            ("sasl.server.login.timeout.ms", "3600000"),
            ("shard.log.level", "debug"),
        ],
    );
    issuer.broker_settings().iter().for_each(|(name, value)| _ = broker.set(name, value));
    authority.equip(&mut broker);
    broker.restart();
    create_topic(&broker, "secure", &[]);
    broker.stop();
    broker.set("authorizer.class.name", "org.apache.kafka.metadata.authorizer.StandardAuthorizer");
    broker.set("super.users", &principals).restart();

    let clients = [Driver::Java, Driver::ConfluentKafka, Driver::FranzGo].map(|driver| {
        let user = format!("{driver:?}");
        let identity = authority.issue(&format!("CN={user}"), &[]).pem_file();
        let mut command = driver.command(mutual, "secure");
        command.args([authority.trust_file(), identity, sasl.to_string(), issuer.token_url()]);
        command.args([&user, &password(&user)]).env("no_proxy", "*");
        (Process::spawn_listening(&mut command), user)
    });
    for (mut process, user) in clients {
        for mechanism in MECHANISMS {
            let line = format!("User:{user} has logged in again by {mechanism} ");
            eventually(&line, || {
                assert!(process.is_running(), "{user} has ended");
                broker.log().contains(&line)
            });
        }
        process.send("stop\n");
        assert!(process.wait().success(), "{user} has failed");
    }

    // Debian's librdkafka is one of those that repeat their nonce.
    let mut kcat = Command::new("kcat");
    kcat.args(["-L", "-m60", "-b", &sasl.to_string(), "-Xsecurity.protocol=SASL_SSL"]);
    kcat.args(["-Xsasl.mechanism=SCRAM-SHA-256", "-Xsasl.username=Kcat"]);
    kcat.arg(format!("-Xsasl.password={}", password("Kcat")));
    kcat.arg(format!("-Xssl.ca.location={}", authority.trust_file()));
    assert_contains(&kcat.run(), "topic \"secure\"");
}

#[test]
fn kafka_configs_manages_scram_users() {
    let broker = Broker::start(
        BINARY,
        &[
            ("listener.security.protocol.map", "PLAINTEXT:SASL_PLAINTEXT"),
            ("sasl.enabled.mechanisms", "SCRAM-SHA-256,SCRAM-SHA-512"),
            ("sasl.scram.bootstrap.users", &scram_users(&["admin"])),
        ],
    );
    let (file, login) = (broker.home().join("admin"), jaas("SCRAM-SHA-512", "admin"));
    let properties = "security.protocol=SASL_PLAINTEXT\nsasl.mechanism=SCRAM-SHA-512";
    fs::write(&file, format!("{properties}\nsasl.jaas.config={login}")).unwrap();
    let configs = |line: &str| {
        let line = format!("configs --entity-type users {line} --command-config");
        tool(&broker, &line).arg(&file).run()
    };
    let is_admitted =
        || !broker.connect().try_log_in("SCRAM-SHA-256", "bob", "b0b").error_code.is_error();

    configs("--entity-name bob --alter --add-config SCRAM-SHA-256=[iterations=8192,password=b0b]");
    eventually("the new user", is_admitted);
    assert_contains(&configs("--describe"), "'bob' are SCRAM-SHA-256=iterations=8192");
    configs("--entity-name bob --alter --delete-config SCRAM-SHA-256");
    eventually("the user to be gone", || !is_admitted());
}
