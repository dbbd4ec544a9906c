//! Key stores and trust stores: their formats, bad ones, and new ones while the broker runs.

use std::fs;
use std::process::Command;

use harness::{Authority, Certificate, Run, Settings, eventually};
use protocol::ErrorCode;
use security::tls::rustls::pki_types::CertificateDer;
use security::tls::rustls::pki_types::pem::PemObject;

use super::Rig;
use crate::launch::BINARY;
use crate::requests::{EVERY_BROKER, Requests, THIS_BROKER, describe_setting, set_setting};

const PASSWORD: &str = "hunter2-of-store";
const KEY_PASSWORD: &str = "hunter2-of-key";
const LOCATION: &str = "ssl.keystore.location";

/// As a properties file has it, on one line.
fn inline(path: String) -> String {
    fs::read_to_string(path).unwrap().replace('\n', " ")
}

impl Rig {
    fn shows(&self, certificate: &Certificate) -> bool {
        let expected = CertificateDer::from_pem_file(certificate.chain_file()).unwrap();
        self.connect().session().peer_certificates().unwrap()[0] == expected
    }

    /// Runs the broker with these settings in the place of its key store, and then takes them away.
    fn with_stores<T>(&mut self, settings: Settings<'_>, run: impl FnOnce(&mut Self) -> T) -> T {
        self.broker.unset(LOCATION).set("ssl.truststore.location", &self.authority.trust_file());
        settings.iter().for_each(|(name, value)| _ = self.broker.set(name, value));
        let outcome = run(self);
        settings.iter().for_each(|(name, _)| _ = self.broker.unset(name));
        outcome
    }

    #[track_caller]
    fn assert_serves_with(&mut self, settings: Settings<'_>) {
        self.broker.set("ssl.client.auth", "required");
        self.with_stores(settings, |rig| rig.broker.restart());
        self.try_connect(Some(&self.certificate), &[]).unwrap();
        self.broker.kill();
    }

    #[track_caller]
    fn assert_refuses(&mut self, settings: Settings<'_>, cause: &str) {
        let finished = self.with_stores(settings, |rig| rig.broker.command().finish(""));
        let is_named = finished.stderr.contains(cause) && !finished.stderr.contains("hunter2");
        assert!(!finished.status.success() && is_named, "{cause}: {finished:?}");
    }
}

#[test]
fn pem_and_pkcs12_are_read_in_every_form() {
    let mut rig = Rig::prepare(&[]);
    let own = rig.successor();
    rig.assert_serves_with(&[
        (LOCATION, &own.pkcs12(PASSWORD)),
        ("ssl.keystore.password", PASSWORD),
    ]);
    for cipher in ["-v2 aes256", "-v1 PBE-SHA1-3DES"] {
        rig.assert_serves_with(&[
            (
                "listener.name.ssl.ssl.keystore.key",
                &inline(own.encrypted_key_file(cipher, PASSWORD)),
            ),
            ("ssl.keystore.certificate.chain", &inline(own.chain_file())),
            ("ssl.key.password", PASSWORD),
            ("ssl.truststore.location", ""),
            ("ssl.truststore.certificates", &inline(rig.authority.trust_file())),
        ]);
    }
}

#[cfg(feature = "stock-clients")]
#[test]
fn javas_stores_are_read_with_a_password_of_the_keys_own() {
    let mut rig = Rig::prepare(&[]);
    let store = rig.certificate.jks(PASSWORD, KEY_PASSWORD);
    let key_store = [(LOCATION, &*store), ("ssl.keystore.password", PASSWORD)];
    rig.assert_refuses(&key_store, "ssl.key.password is wrong");
    for store_type in ["JKS", "PKCS12"] {
        let trust = rig.authority.trust_store(store_type, PASSWORD);
        let mut settings = key_store.to_vec();
        settings.extend([("ssl.key.password", KEY_PASSWORD), ("ssl.truststore.location", &trust)]);
        settings.push(("ssl.truststore.password", PASSWORD));
        rig.assert_serves_with(&settings);
        settings.push(("ssl.truststore.password", KEY_PASSWORD));
        rig.assert_refuses(&settings, "ssl.truststore.password is wrong");
    }
}

#[test]
fn a_bad_store_stops_the_start_and_is_named() {
    let mut rig = Rig::prepare(&[]);
    let (own, other) = (rig.successor(), rig.successor());
    let expired = rig.authority.issue_with("CN=broker", "", -1);
    let (key, chain) = ("ssl.keystore.key", "ssl.keystore.certificate.chain");
    let (own_key, own_chain) = (inline(own.key_file()), inline(own.chain_file()));
    let locked = inline(own.encrypted_key_file("-v2 aes256", PASSWORD));
    let good = (LOCATION, &*own.pem_file());
    let strangers = Authority::new();
    for (settings, cause) in [
        (&[][..], "ssl.keystore.location: TLS needs this"),
        (&[(LOCATION, "absent")], "ssl.keystore.location: 'absent' cannot be read"),
        (&[(LOCATION, &own_key)], "ssl.keystore.location: '...' cannot be read"),
        (&[(LOCATION, &own.chain_file())], "holds no private key"),
        (&[("listener.name.ssl.ssl.keystore.location", &expired.pem_file())], "has expired"),
        (
            &[(LOCATION, &own.pkcs12(PASSWORD)), ("ssl.keystore.password", KEY_PASSWORD)],
            "ssl.keystore.password is wrong",
        ),
        (
            &[(key, &locked), (chain, &own_chain), ("ssl.key.password", KEY_PASSWORD)],
            "ssl.key.password",
        ),
        (
            &[(key, &inline(other.key_file())), (chain, &own_chain)],
            "ssl.keystore.key: holds a key that does not fit",
        ),
        (&[good, (key, &own_key)], "is set too"),
        (&[good, ("ssl.truststore.location", &own.key_file())], "holds no certificate"),
        (&[good, ("ssl.principal.mapping.rules", "RULE:a")], "ssl.principal.mapping.rules: rule 1"),
        (&[good, ("ssl.enabled.protocols", "TLSv1.1")], "ssl.enabled.protocols: must have"),
        (
            &[good, ("listener.name.ssl.ssl.engine.factory.class", "a.B")],
            "ssl.engine.factory.class",
        ),
        (
            &[
                good,
                ("ssl.truststore.location", &strangers.trust_file()),
                ("security.inter.broker.protocol", "SSL"),
                ("controller.listener.names", "CONTROLLER"),
                (
                    "listener.security.protocol.map",
                    "PLAINTEXT:PLAINTEXT,SSL:SSL,CONTROLLER:PLAINTEXT",
                ),
            ],
            "brokers would refuse it: its certificate is signed by nobody",
        ),
    ] {
        rig.assert_refuses(settings, cause);
    }
}

#[test]
fn changed_files_are_taken_up_unless_they_are_bad() {
    let rig = Rig::start(&[("ssl.client.auth", "requested")]);
    let (mut established, next) = (rig.connect(), rig.successor());
    let replace = |from: String, to: String| {
        let draft = rig.broker.home().join("draft");
        fs::copy(from, &draft).and_then(|_| fs::rename(&draft, to)).unwrap();
    };
    let renamed = rig.authority.issue("CN=other", &rig.broker.hosts());
    for (file, cause) in [
        (next.chain_file(), "holds no private key"),
        (renamed.pem_file(), "ssl.allow.dn.changes is false"),
        (rig.authority.issue("CN=broker", &["a"]).pem_file(), "ssl.allow.san.changes is false"),
    ] {
        replace(file, rig.certificate.pem_file());
        assert!(rig.broker.wait_for_line(cause).contains("SSL keeps its old stores"));
        assert!(rig.shows(&rig.certificate));
    }
    replace(next.pem_file(), rig.certificate.pem_file());
    eventually("the new certificate", || rig.shows(&next));

    let newcomers = Authority::new();
    let newcomer = newcomers.issue("CN=new", &[]);
    assert!(rig.try_connect(Some(&newcomer), &[]).is_err());
    let both = [&rig.authority, &newcomers].map(|it| fs::read(it.trust_file()).unwrap());
    fs::write(rig.broker.home().join("both"), both.concat()).unwrap();
    replace(rig.broker.home().join("both").display().to_string(), rig.authority.trust_file());
    eventually("the new trust", || rig.try_connect(Some(&newcomer), &[]).is_ok());
    established.assert_served();
}

#[test]
fn a_new_store_by_alter_configs_is_tried_first_and_its_password_stays_hidden() {
    const OWN_LOCATION: &str = "listener.name.ssl.ssl.keystore.location";
    const OWN_PASSWORD: &str = "listener.name.ssl.ssl.keystore.password";
    let mut rig = Rig::start(&[]);
    let (mut admin, next) = (rig.connect(), rig.successor());
    let store = next.pkcs12(PASSWORD);
    for (resource, name, cause) in [
        (THIS_BROKER, OWN_LOCATION, "ssl.keystore.password is wrong"),
        (THIS_BROKER, LOCATION, "put listener.name.<listener>. before it"),
        (THIS_BROKER, "listener.name.plaintext.ssl.keystore.location", "no listener that uses TLS"),
        (EVERY_BROKER, OWN_LOCATION, "one broker at a time"),
    ] {
        let response = admin.call_latest(&set_setting(resource, name, &store)).responses.remove(0);
        assert_eq!(response.error_code, ErrorCode::INVALID_REQUEST);
        assert!(response.error_message.as_ref().unwrap().contains(cause), "{response:?}");
    }
    admin.set_setting(THIS_BROKER, OWN_PASSWORD, PASSWORD);
    admin.set_setting(THIS_BROKER, OWN_LOCATION, &store);
    eventually("the new certificate", || rig.shows(&next));

    assert_eq!(admin.setting(THIS_BROKER, OWN_LOCATION), store);
    let mut request = describe_setting(THIS_BROKER, OWN_PASSWORD);
    request.include_synonyms = true;
    let described = format!("{:?}", admin.call_latest(&request));
    rig.broker.stop();
    let metadata = rig.broker.log_dirs()[0].join("shardlog.metadata");
    let dumped = Command::new(BINARY).args(["dump", "--records"]).arg(metadata).run();
    for text in [&described, &dumped] {
        assert!(text.contains(OWN_PASSWORD) && !text.contains(PASSWORD), "{text}");
    }
    assert!(!rig.broker.log().contains(PASSWORD));

    rig.broker.restart();
    assert!(rig.shows(&next));
    rig.broker.stop();
    fs::remove_file(&store).unwrap();
    let finished = rig.broker.command().finish("");
    assert!(finished.stderr.contains("a dynamic setting cannot be used"), "{finished:?}");
}
