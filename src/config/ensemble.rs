//! Works out how to reach ZooKeeper, and reads the credentials for it.

use std::path::Path;
use std::time::Duration;

use security::{Identity, Login, Secret, StoreError, TrustStore};
use zookeeper::{Config, Digest, Server, Tls};

use super::listeners::host_and_port;
use super::setting::Effect;
use super::sources::{ConfigError, Given, Notice};
use super::table::BROKER;
use super::value::quoted;

pub(super) const CONNECT: &str = "zookeeper.connect";
const TLS: &str = "zookeeper.ssl.client.enable";
const TRUST_STORE: &str = "zookeeper.ssl.truststore.location";
const KEY_STORE: &str = "zookeeper.ssl.keystore.location";
const LOGIN: &str = "zookeeper.sasl.jaas.config";
const SET_ACL: &str = "zookeeper.set.acl";

/// Where Kafka's scripts take options for the JVM from, and so where a site names its JAAS file.
pub(super) const JAVA_OPTIONS: &str = "KAFKA_OPTS";

pub(super) fn is_used(given: &Given) -> bool {
    given.get(CONNECT).text().is_some()
}

pub(super) fn read(
    given: &Given,
    java_options: &str,
    notices: &mut Vec<Notice>,
) -> Result<Option<Config>, ConfigError> {
    let Some(connect) = given.get(CONNECT).text() else {
        notices.extend(without_effect(given, "zookeeper.", CONNECT).map(Notice::Info));
        return Ok(None);
    };
    let (servers, chroot) =
        parse_connect(connect).map_err(|problem| given.error(CONNECT, problem))?;
    let tls = given.get(TLS).boolean().then(|| tls(given)).transpose()?;
    if tls.is_none() {
        notices.extend(without_effect(given, "zookeeper.ssl.", TLS).map(Notice::Warning));
    }
    let digest = digest(given, java_options)?;
    let set_acl = given.get(SET_ACL).boolean();
    if set_acl && digest.is_none() && tls.as_ref().is_none_or(|tls| tls.identity.is_none()) {
        let problem =
            format!("ZooKeeper must know who this is: set {LOGIN}, or TLS and {KEY_STORE}");
        return Err(given.error(SET_ACL, problem));
    }
    let period = |name| given.get(name).integer_if_fits().map(Duration::from_millis);
    let session_timeout = period("zookeeper.session.timeout.ms").unwrap_or_default();
    Ok(Some(Config {
        servers,
        chroot,
        session_timeout,
        connection_timeout: period("zookeeper.connection.timeout.ms").unwrap_or(session_timeout),
        requests_in_flight_max: given.get("zookeeper.max.in.flight.requests").integer(),
        tls,
        digest,
        set_acl,
    }))
}

/// A line for each given setting with this prefix, all of which depend on `switch`.
fn without_effect(given: &Given, prefix: &str, switch: &str) -> impl Iterator<Item = String> {
    let names = BROKER.iter().filter(|it| it.effect == Effect::Honoured).map(|it| it.name);
    let idle =
        names.filter(move |&name| name.starts_with(prefix) && name != switch && given.has(name));
    idle.map(move |name| given.error(name, format!("has no effect without {switch}")).to_string())
}

fn parse_connect(text: &str) -> Result<(Vec<Server>, String), String> {
    const DEFAULT_PORT: u16 = 2181;
    let (servers, chroot) = text.split_at(text.find('/').unwrap_or(text.len()));
    let chroot = if chroot == "/" { "" } else { chroot };
    let is_name = |name: &str| {
        let is_plain = |c: char| c.is_ascii_graphic() && c != ',';
        !["", ".", ".."].contains(&name) && name.chars().all(is_plain)
    };
    if !chroot.split('/').skip(1).all(is_name) {
        return Err(format!("{} is not a path; write one, after the last server", quoted(chroot)));
    }
    let server = |item: &str| {
        let has_port = item.contains(':') && !item.ends_with(']');
        let address = if has_port { item.into() } else { format!("{item}:{DEFAULT_PORT}") };
        match host_and_port(&address) {
            Some((host, port @ 1..)) if !host.is_empty() => Ok(Server { host: host.into(), port }),
            _ => Err(format!("{} is not of the form host:port", quoted(item))),
        }
    };
    let servers = servers.trim_end_matches(',').split(',').map(str::trim).map(server);
    Ok((servers.collect::<Result<_, _>>()?, chroot.into()))
}

fn tls(given: &Given) -> Result<Tls, ConfigError> {
    const PROTOCOLS: &str = "zookeeper.ssl.enabled.protocols";
    let protocols = given.get(PROTOCOLS).list();
    if !protocols.is_empty() && !protocols.contains(&"TLSv1.2") {
        return Err(given.error(PROTOCOLS, "must include TLSv1.2, which the broker always offers"));
    }
    let trust = store(given, TRUST_STORE, "zookeeper.ssl.truststore.password", TrustStore::read)?;
    Ok(Tls {
        trust: trust.ok_or_else(|| given.error(TLS, format!("needs {TRUST_STORE}")))?,
        identity: store(given, KEY_STORE, "zookeeper.ssl.keystore.password", Identity::read)?,
    })
}

fn store<T>(
    given: &Given,
    location: &'static str,
    password: &'static str,
    read: fn(&Path, Option<&Secret>) -> Result<T, StoreError>,
) -> Result<Option<T>, ConfigError> {
    let Some(path) = given.get(location).text() else { return Ok(None) };
    let store = read(Path::new(path), given.get(password).text().map(Secret::new).as_ref());
    store.map(Some).map_err(|error| given.error(location, format!("{} {error}", quoted(path))))
}

fn digest(given: &Given, java_options: &str) -> Result<Option<Digest>, ConfigError> {
    let of_java = |problem| ConfigError::of_variable(JAVA_OPTIONS, problem);
    let words = java_options.split_whitespace();
    let properties: Vec<_> =
        words.filter_map(|it| it.strip_prefix("-D")?.split_once('=')).collect();
    let is_for_tls =
        |name: &str| name.starts_with("zookeeper.ssl.") || name == "zookeeper.client.secure";
    if let Some((name, _)) = properties.iter().find(|(name, _)| is_for_tls(name)) {
        let name = name.escape_debug();
        return Err(of_java(format!("-D{name} is not read: use the zookeeper.ssl.* settings")));
    }
    if let Some(text) = given.get(LOGIN).text() {
        let login = Login::parse(text).map_err(|error| given.error(LOGIN, error))?;
        return credentials(login).map(Some).map_err(|problem| given.error(LOGIN, problem));
    }
    let property = |wanted| properties.iter().rfind(|(name, _)| *name == wanted).map(|it| it.1);
    let is_on = property("zookeeper.sasl.client").is_none_or(|it| it.eq_ignore_ascii_case("true"));
    let Some(path) = Login::file(java_options).filter(|_| is_on) else { return Ok(None) };
    let section = property("zookeeper.sasl.clientconfig");
    let logins = Login::from_file(java_options, &[section.unwrap_or("Client")]).map_err(of_java)?;
    let digest = match (logins.into_iter().next(), section) {
        (None, Some(section)) => Err(format!("it has no section {}", quoted(section))),
        (login, _) => login.map(credentials).transpose().map_err(String::from),
    };
    digest.map_err(|problem| of_java(format!("the JAAS file {}: {problem}", quoted(path))))
}

fn credentials(Login { module, mut options }: Login) -> Result<Digest, &'static str> {
    if module.ends_with("Krb5LoginModule") {
        return Err(
            "Kerberos is not supported; a login to ZooKeeper has a username and a password",
        );
    }
    match (options.remove("username"), options.remove("password")) {
        (Some(username), Some(password)) => {
            Ok(Digest { username: username.expose().into(), password })
        }
        _ => Err("a login to ZooKeeper needs a username and a password"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::Settings;

    const LOGIN_TEXT: &str = r#"a.DigestLoginModule required username="kafka" password="hunter2";"#;

    fn load(lines: &[&str], java_options: &str) -> Result<(Settings, Vec<Notice>), String> {
        let overrides = Vec::from_iter(lines.iter().map(|&line| line.into()));
        let env = [(JAVA_OPTIONS.into(), java_options.into())];
        Settings::load(None, &overrides, env).map_err(|error| error.to_string())
    }

    fn config(lines: &[&str], java_options: &str) -> Config {
        load(lines, java_options).unwrap().0.zookeeper.unwrap()
    }

    #[test]
    fn a_file_of_kafka_3_is_read_as_it_is() {
        let lines = [
            "broker.id=1",
            "zookeeper.connect=a:2182, b,[::1]/kafka/one",
            "zookeeper.session.timeout.ms=6000",
            "inter.broker.protocol.version=3.9",
        ];
        let (settings, notices) = load(&lines, "-Xmx1G").unwrap();
        assert!(settings.is_broker && settings.is_controller && !settings.is_lone_voter());
        assert_eq!(notices.len(), 1, "{notices:?}");
        let Config { servers, chroot, connection_timeout, .. } = settings.zookeeper.unwrap();
        let servers = Vec::from_iter(servers.iter().map(Server::to_string));
        assert_eq!(servers, ["a:2182", "b:2181", "[::1]:2181"]);
        assert_eq!((&*chroot, connection_timeout), ("/kafka/one", Duration::from_secs(6)));
        assert_eq!(config(&["zookeeper.connect=a/"], "").chroot, "");
    }

    #[test]
    fn what_cannot_work_is_refused_with_its_cause() {
        for (line, cause) in [
            ("controller.quorum.voters=1@a:1", "both"),
            ("process.roles=broker", "both"),
            ("controller.listener.names=CONTROLLER", "both"),
            ("zookeeper.connect=a:1/k,b:1/k", "after the last server"),
            ("zookeeper.connect=a/k/", "not a path"),
            ("zookeeper.connect=a:0", "host:port"),
            ("zookeeper.connect=/k", "host:port"),
            ("broker.id=1001", "reserved.broker.max.id"),
            ("broker.id.generation.enable=false", "set node.id"),
            ("zookeeper.set.acl=true", "must know who this is"),
            ("zookeeper.ssl.client.enable=true", TRUST_STORE),
            ("zookeeper.ssl.crl.enable=true", "revoked"),
            ("zookeeper.ssl.keystore.type=BCFKS", "pkcs12"),
            ("zookeeper.sasl.jaas.config=a.Krb5LoginModule required;", "Kerberos"),
            ("zookeeper.sasl.jaas.config=a.B required password=hunter2", "';'"),
        ] {
            let error = load(&["zookeeper.connect=a", line], "").unwrap_err();
            assert!(error.contains(cause) && !error.contains("hunter2"), "{line}: {error}");
        }
        let error = load(&["zookeeper.connect=a"], "-Dzookeeper.ssl.keyStore.password=hunter2");
        assert!(error.is_err_and(|error| error.contains("not read") && !error.contains("hunter2")));
    }

    #[test]
    fn a_login_comes_from_the_settings_or_from_kafkas_jaas_file_and_is_never_shown() {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, format!("Client {{ {LOGIN_TEXT} }};")).unwrap();
        let named = format!("-Xmx1G -Djava.security.auth.login.config={}", file.path().display());
        let inline = format!("{LOGIN}={LOGIN_TEXT}");
        let expected = Digest { username: "kafka".into(), password: Secret::new("hunter2") };
        for (line, java_options) in [(&*inline, ""), ("broker.id=1", &*named)] {
            let (settings, _) = load(&["zookeeper.connect=a", line], java_options).unwrap();
            assert!(!format!("{settings:?}").contains("hunter2"));
            assert_eq!(settings.zookeeper.unwrap().digest.as_ref(), Some(&expected));
        }
        let off = format!("{named} -Dzookeeper.sasl.client=false");
        assert_eq!(config(&["zookeeper.connect=a"], &off).digest, None);
    }

    #[test]
    fn a_setting_that_depends_on_another_says_so() {
        let store = format!("{TRUST_STORE}=/a");
        let line = |switch| format!("--override: {TRUST_STORE}: has no effect without {switch}");
        assert_eq!(load(&[&store], "").unwrap().1, [Notice::Info(line(CONNECT))]);
        let (_, notices) = load(&[&store, "zookeeper.connect=a"], "").unwrap();
        assert_eq!(notices, [Notice::Warning(line(TLS))]);
    }
}
