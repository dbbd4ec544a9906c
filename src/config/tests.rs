//! Loading settings, resolving them for topics and describing them, from the outside.

use std::fs;
use std::path::PathBuf;
use std::time::Duration;

use protocol::BrokerId;
use protocol::records::{Compression, TimestampType};

use super::listeners::host_name;
use super::table::{BROKER, BROKER_SECTIONS, GROUP, TOPIC};
use super::value::Value;
use super::*;

/// Loads `file`, and shortens its path in messages to `f`.
fn load(
    file: &str,
    env: &[(&str, &str)],
    overrides: &[&str],
) -> Result<(Settings, Vec<String>), String> {
    let dir = tempfile::tempdir().unwrap();
    let path = dir.path().join("server.properties");
    fs::write(&path, file).unwrap();
    let shorten = |text: String| text.replace(path.to_str().unwrap(), "f");
    let env = env.iter().map(|&(name, value)| (name.into(), value.into()));
    let overrides: Vec<_> = overrides.iter().map(|&text| text.into()).collect();
    let (settings, notices) =
        Settings::load(Some(&path), &overrides, env).map_err(|error| shorten(error.to_string()))?;
    let notices = notices.into_iter().map(|notice| match notice {
        Notice::Info(text) => shorten(text),
        Notice::Warning(text) => shorten(format!("warning: {text}")),
    });
    Ok((settings, notices.collect()))
}

fn from_file(file: &str) -> Settings {
    load(file, &[], &[]).unwrap().0
}

fn overrides(pairs: &[(&str, &str)]) -> Overrides {
    pairs.iter().map(|&(name, value)| (name.into(), value.into())).collect()
}

fn alone(settings: &Settings) -> Layers<'_> {
    static NONE: Overrides = Overrides::new();
    Layers { settings, cluster: &NONE, broker: &NONE }
}

fn addresses(settings: &Settings) -> Vec<String> {
    let line = |Listener { name, host, port, advertised_host, advertised_port }: &Listener| {
        format!("{name} {host} {port} {advertised_host} {advertised_port}")
    };
    settings.listeners.iter().map(line).collect()
}

#[test]
fn the_table_agrees_with_itself() {
    let rows: usize = BROKER_SECTIONS.iter().copied().flatten().map(|it| it.rows.len()).sum();
    assert_eq!(rows, BROKER.iter().count(), "a name is in the table twice");
    for setting in BROKER.iter().chain(TOPIC.iter()).chain(GROUP.iter()) {
        assert!(!setting.help.is_empty(), "{}", setting.name);
        if let Some(default) = setting.default {
            assert_eq!(setting.parse(default).unwrap().to_string(), default, "{}", setting.name);
        }
        let mut givers = setting.inherits.iter().map(|&name| &BROKER[name]);
        assert!(givers.clone().all(|giver| giver.effect == setting.effect), "{}", setting.name);
        if let Some(giver) = givers.find(|giver| giver.default.is_some()) {
            let inherited = match giver.default_value() {
                Value::Integer(count) => Value::Integer(count * giver.scale),
                value => value,
            };
            assert_eq!(Some(&*inherited.to_string()), setting.default, "{}", setting.name);
        }
    }
}

#[test]
fn without_a_file_it_is_a_local_broker() {
    let (settings, notices) = Settings::load(None, &[], []).unwrap();
    assert_eq!(notices, []);
    assert_eq!(settings.node_id, BrokerId(1));
    assert_eq!(addresses(&settings), ["PLAINTEXT 127.0.0.1 9092 127.0.0.1 9092"]);
    assert_eq!(settings.log_dirs, [PathBuf::from("./data")]);
    assert_eq!((settings.socket_send_buffer_bytes, settings.listen_backlog), (None, None));
    assert_eq!(settings.connection_idle_max, Some(Duration::from_secs(600)));
    assert_eq!(alone(&settings).topic_config(&Overrides::new()), TopicConfig::default());
    assert_eq!(Settings::for_tests(&[("log.dir", "/a")]).log_dirs, [PathBuf::from("/a")]);
}

#[test]
fn an_old_file_gets_kafkas_defaults() {
    let settings = from_file("broker.id=0");
    assert_eq!(settings.node_id, BrokerId(0));
    assert_eq!(addresses(&settings), [format!("PLAINTEXT  9092 {} 9092", host_name())]);
    assert_eq!(settings.log_dirs, [PathBuf::from("/tmp/kafka-logs")]);
    let settings = from_file("host.name=10.0.0.1\nport=9000\nadvertised.host.name=kafka");
    assert_eq!(addresses(&settings), ["PLAINTEXT 10.0.0.1 9000 kafka 9000"]);
}

#[test]
fn single_node_kraft_files_work_unchanged() {
    let settings = from_file(include_str!("../../tests/kafka/server.properties"));
    assert_eq!(settings.listeners.len(), 1);
    let file = "process.roles=broker,controller
        node.id=7
        controller.quorum.bootstrap.servers=localhost:9093
        listeners=PLAINTEXT://:9092,CONTROLLER://:9093,v6://[::1]:0
        advertised.listeners=PLAINTEXT://kafka:19092,CONTROLLER://localhost:9093
        controller.listener.names=CONTROLLER
        listener.security.protocol.map=CONTROLLER:PLAINTEXT,PLAINTEXT:PLAINTEXT,SSL:SSL,V6:plaintext
        num.io.threads=8
        socket.send.buffer.bytes=102400
        socket.receive.buffer.bytes=-1
        log.dirs=/a, /b";
    let (settings, notices) = load(file, &[], &[]).unwrap();
    assert_eq!(addresses(&settings), ["PLAINTEXT  9092 kafka 19092", "V6 ::1 0 ::1 0"]);
    assert_eq!((&*settings.voters, &*settings.inter_broker_listener), (&[][..], "PLAINTEXT"));
    assert_eq!(settings.log_dirs, ["/a", "/b"].map(PathBuf::from));
    assert_eq!(settings.socket_send_buffer_bytes, Some(102_400));
    assert_eq!(settings.socket_receive_buffer_bytes, None);
    let reason = "it tunes Kafka's threads and queues, which shards replace";
    assert_eq!(notices, [format!("f:8: num.io.threads has no effect: {reason}")]);
}

#[test]
fn roles_decide_the_listeners_and_the_id() {
    let load = |lines: &str| {
        let quorum = "controller.quorum.voters=2@[::1]:8,1@a:9
            controller.listener.names=C
            listener.security.protocol.map=C:PLAINTEXT,IN:PLAINTEXT,OUT:PLAINTEXT";
        load(&format!("{quorum}\n{lines}"), &[], &[]).map(|(settings, _)| settings)
    };
    let controller = load("process.roles=controller\nnode.id=2\nlisteners=C://:8").unwrap();
    let voter = |id, host: &str, port| Voter { id: BrokerId(id), host: host.into(), port };
    assert_eq!(controller.voters, [voter(1, "a", 9), voter(2, "::1", 8)]);
    assert_eq!((controller.is_broker, controller.is_controller), (false, true));
    assert_eq!((controller.listeners, controller.controller_listener.unwrap().port), (vec![], 8));
    assert!(load("listeners=IN://:1,C://:8").unwrap_err().contains("set node.id"));

    let broker = "process.roles=broker\nlisteners=OUT://:1";
    let nameless = load(broker).unwrap();
    assert_eq!((nameless.node_id, &*nameless.inter_broker_listener), (BrokerId::NONE, "OUT"));
    assert_eq!(Ok(nameless.with_node_id(BrokerId(7))), load(&format!("{broker}\nnode.id=7")));
    let error = load(&format!("{broker}\nbroker.id.generation.enable=false")).unwrap_err();
    assert!(error.contains("set node.id"), "{error}");

    let error = load(&format!("{broker},IN://:2")).unwrap_err();
    assert!(error.contains("set inter.broker.listener.name"), "{error}");
    let chosen = load(&format!("{broker},IN://:2\ninter.broker.listener.name=in")).unwrap();
    assert_eq!(chosen.inter_broker_listener, "IN");
}

#[test]
fn the_layout_of_a_file_changes_nothing() {
    let plain = from_file("node.id=3\nlog.dirs=/a,/b\nshard.cores=8,0-2\nshard.log.level=DEBUG");
    assert_eq!(plain.cores, Some(vec![0, 1, 2, 8]));
    assert_eq!(plain.log_level, tracing::Level::DEBUG);
    let file = "\u{feff}node.id: 3 \r\nlog.dirs /a,\\\r\n  /b\r\nshard.cores = 8,0-2\t\rshard.log.level=DEBUG";
    assert_eq!(from_file(file), plain);
}

#[test]
fn overrides_beat_the_environment_which_beats_the_file() {
    let env = [
        ("KAFKA_CFG_NUM_PARTITIONS", "3"),
        ("KAFKA_NUM_PARTITIONS", "2"),
        ("KAFKA_BROKER_RACK", "env"),
        ("CLUSTER_ID", "abc"),
        ("KAFKA_HEAP_OPTS", "-Xmx1G"),
        ("KAFKA_LOG4J_LOGGERS", "a=b"),
        ("KAFKA_PORT", "tcp://10.0.0.1:9092"),
        ("PATH", "/bin"),
    ];
    let file = "num.partitions=bad\nbroker.rack=file\nnode.id=5";
    let (settings, notices) = load(file, &env, &["broker.rack=a=b"]).unwrap();
    assert_eq!(notices, [""; 0]);
    assert_eq!((settings.node_id, settings.num_partitions), (BrokerId(5), 3));
    assert_eq!((settings.rack, settings.cluster_id), (Some("a=b".into()), Some("abc".into())));

    let (_, notices) =
        load("", &[("KAFKA_LISTENER_NAME_A__B___C_SSL_PROVIDER", "x")], &[]).unwrap();
    assert!(notices[0].contains("listener.name.a_b-c.ssl.provider: has no effect"), "{notices:?}");
}

#[test]
fn a_fetchs_records_are_held_to_what_a_frame_has_room_for() {
    assert_eq!(from_file("node.id=1\nfetch.max.bytes=2147483647").fetch_bytes_max, 1 << 30);
}

#[test]
fn slips_get_a_warning() {
    let (settings, notices) = load("num.partitons=3\nnode.id=1\nnode.id=2", &[], &[]).unwrap();
    assert_eq!((settings.num_partitions, settings.node_id), (1, BrokerId(2)));
    assert_eq!(
        notices,
        [
            "warning: f:3: node.id is set again, which replaces f:2",
            "warning: f:1: unknown setting 'num.partitons' is ignored; the nearest is num.partitions",
        ]
    );
}

#[test]
fn a_controller_founds_alone_only_if_it_is_its_only_bootstrap_server() {
    for (host, servers, is_alone) in [
        ("", "localhost:2", true),
        ("127.0.0.2", "127.0.0.2:2", true),
        ("127.0.0.2", "127.0.0.3:2", false),
        ("", "localhost:3", false),
        ("", "localhost:2,b.test:2", false),
    ] {
        let settings = Settings::for_tests(&[
            ("node.id", "1"),
            ("controller.listener.names", "C"),
            ("listeners", &format!("PLAINTEXT://:1,C://{host}:2")),
            ("controller.quorum.bootstrap.servers", servers),
        ]);
        assert_eq!(settings.is_lone_voter(), is_alone, "{host:?} with {servers}");
    }
}

#[test]
fn what_is_bad_or_cannot_work_stops_the_start_at_its_line() {
    let base = "node.id=1\ncontroller.listener.names=C\n";
    for (line, cause) in [
        ("num.partitions=three", "'three' is not a 32-bit whole number"),
        ("num.partitions=0", "at least 1"),
        ("num.io.threads=x", "whole number"),
        ("log.retention.hours=0", "other than 0"),
        ("log.cleanup.policy=Delete", "among compact, delete"),
        ("log.dirs=", "not empty"),
        ("broker.id=2", "differs from node.id"),
        ("cluster.id=a b", "without spaces"),
        ("cordoned.log.dirs=/elsewhere", "not in log.dirs"),
        ("cordoned.log.dirs=*", "other than *"),
        ("shard.cores=3-1", "range"),
        ("shard.cores=0-99999999999", "range"),
        ("shard.memory.bytes=1000", "at least 4194304"),
        ("listeners=localhost:9092", "NAME://host:port"),
        ("listeners=PLAINTEXT://:65536", "NAME://host:port"),
        ("listeners=PLAINTEXT://:1,plaintext://:2", "two listeners"),
        ("listeners=PLAINTEXT://:1,C://:1", "share port 1"),
        ("listeners=C://:1", "none is for clients"),
        ("listeners=INSIDE://:1", "add INSIDE:PLAINTEXT"),
        ("listeners=PLAINTEXT://:1,C://:2,SSL://:3", "C has no protocol"),
        ("listener.security.protocol.map=PLAINTEXT:SSL,PLAINTEXT:PLAINTEXT", "two protocols"),
        (
            "listeners=PLAINTEXT://:1,SSL://:2\nlistener.security.protocol.map=PLAINTEXT:PLAINTEXT,SSL:SSL,C:PLAINTEXT",
            "TLS needs this, or ssl.keystore.key (listener SSL)",
        ),
        (
            "listeners=PLAINTEXT://:1\nlistener.security.protocol.map=PLAINTEXT:SSL,C:SSL",
            "TLS needs",
        ),
        (
            "listeners=A://:1,C://:2\nlistener.security.protocol.map=A:PLAINTEXT,C:SSL",
            "(listener C)",
        ),
        ("listener.security.protocol.map=PLAINTEXT:TLS", "one of PLAINTEXT"),
        ("advertised.listeners=OTHER://a:1", "not one of the listeners"),
        ("advertised.listeners=PLAINTEXT://0.0.0.0:1", "cannot connect"),
        ("security.inter.broker.protocol=SSL", "'SSL' is not a listener"),
        ("security.inter.broker.protocol=SSL\ninter.broker.listener.name=A", "is set too"),
        ("authorizer.class.name=a.B", "is unknown"),
        ("create.topic.policy.class.name=a.B", "not be enforced"),
        ("listener.name.plaintext.max.connections.per.ip=10", "of its own"),
        ("remote.log.storage.system.enable=true", "not built yet"),
        ("process.roles=broker", "needs controller.quorum.voters"),
        ("process.roles=controller", "needs controller.quorum.voters"),
        ("controller.quorum.voters=1@a:1,1@b:1", "node 1 twice"),
        ("controller.quorum.voters=1@a:1,2@a:1", "same address"),
        ("controller.quorum.voters=1@a:1\nprocess.roles=broker", "which is a voter"),
        ("controller.quorum.voters=-1@a:1", "id@host:port"),
        ("listeners=PLAINTEXT://:1\ncontroller.quorum.voters=1@a:1", "a voter needs one"),
        (
            "listeners=PLAINTEXT://:1,C://:2\nprocess.roles=controller\ncontroller.quorum.voters=1@a:1",
            "this is no broker",
        ),
        (
            "listeners=PLAINTEXT://:1,C://:2\nprocess.roles=broker\ncontroller.quorum.voters=2@a:1",
            "this is no controller",
        ),
        ("listeners=PLAINTEXT://:1,C://:2\ncontroller.listener.names=B,C", "needs the first of"),
        ("inter.broker.listener.name=C", "not a listener for clients"),
        ("replica.selector.class=a.B", "RackAwareReplicaSelector"),
        ("broker.session.timeout.ms=2000", "longer than broker.heartbeat.interval.ms"),
        ("replica.lag.time.max.ms=499", "at least replica.fetch.wait.max.ms"),
        ("controller.quorum.voters=2@a:1", "this is node 1"),
        ("controller.quorum.voters=a:1", "id@host:port"),
        ("controller.quorum.bootstrap.servers=1@b.test:2", "form host:port"),
        (
            "controller.quorum.voters=1@a:1\ncontroller.quorum.bootstrap.servers=b.test:2",
            "found a cluster alone",
        ),
    ] {
        let error = load(&format!("{base}{line}"), &[], &[]).unwrap_err();
        let (key, _) = line.split_once('=').unwrap();
        assert!(error.starts_with(&format!("f:3: {key}: ")) && error.contains(cause), "{error}");
    }
}

#[test]
fn a_refused_setting_may_be_left_at_its_default() {
    let file = "authorizer.class.name=\nzookeeper.connect=\nremote.log.storage.system.enable=False";
    assert_eq!(load(file, &[], &[]).unwrap().1, [""; 0]);
}

#[test]
fn errors_name_their_source() {
    let error = load("", &[("KAFKA_NODE_ID", "-1")], &[]).unwrap_err();
    assert_eq!(error, "$KAFKA_NODE_ID: node.id: '-1' is not valid: it must be at least 0");
    let error = load("", &[], &["node.id=a\nb"]).unwrap_err();
    assert_eq!(error, r"--override: node.id: 'a\nb' is not a 32-bit whole number");
    let error = load("n\0o\0d\0e\0", &[], &[]).unwrap_err();
    assert_eq!(error, "f:1: this is not text in UTF-8");
    let dir = tempfile::tempdir().unwrap();
    let error = Settings::load(Some(&dir.path().join("missing")), &[], []).unwrap_err();
    assert!(error.to_string().contains("missing: No such file"), "{error}");
}

#[test]
fn secrets_appear_nowhere() {
    let file = "ssl.key.password=hunter2\nssl.key.pasword=hunter2\nhunter2\nAhunter2+/==";
    let (settings, notices) = load(file, &[("KAFKA_CLIENT_PASSWORDS", "hunter2")], &[]).unwrap();
    assert_eq!(notices.len(), 5);
    let errors = [
        load("num.partitions=1\\\nssl.key.password=hunter2", &[], &[]).unwrap_err(),
        load("", &[], &["ssl.key.password:hunter2"]).unwrap_err(),
    ];
    let all =
        format!("{settings:?} {notices:?} {errors:?} {:?}", alone(&settings).describe_broker());
    assert!(!all.contains("hunter2"));
}

#[test]
fn topics_inherit_through_the_layers_and_units() {
    let settings = Settings::for_tests(&[
        ("log.retention.hours", "1"),
        ("log.retention.minutes", "2"),
        ("log.roll.hours", "3"),
        ("log.flush.scheduler.interval.ms", "40"),
        ("message.max.bytes", "1"),
        ("log.index.interval.bytes", "1"),
    ]);
    let cluster = overrides(&[("message.max.bytes", "2"), ("log.index.interval.bytes", "2")]);
    let broker = overrides(&[("message.max.bytes", "3"), ("compression.type", "gzip")]);
    let layers = Layers { settings: &settings, cluster: &cluster, broker: &broker };
    let config = layers.topic_config(&overrides(&[
        ("compression.type", "uncompressed"),
        ("cleanup.policy", "compact"),
        ("message.timestamp.type", "LogAppendTime"),
        ("internal.segment.bytes", "100"),
    ]));
    assert_eq!((config.retention_ms, config.retention_bytes), (Some(120_000), None));
    assert_eq!((config.segment_ms, config.segment_bytes), (10_800_000, 100));
    assert_eq!((config.flush_ms, config.flush_messages), (Some(40), None));
    assert_eq!((config.rules.max_message_bytes, config.index_interval_bytes), (3, 2));
    assert_eq!(config.rules.compression, Some(Compression::None));
    assert_eq!(config.rules.timestamp_type, TimestampType::LogAppendTime);
    assert!(config.rules.compacted && !config.deletes);

    let forever = Settings::for_tests(&[("log.retention.hours", "-1")]);
    assert_eq!(alone(&forever).topic_config(&Overrides::new()).retention_ms, None);
}

#[test]
fn entries_have_kafkas_sources_and_synonyms() {
    let settings = Settings::for_tests(&[("log.retention.hours", "1"), ("ssl.key.password", "x")]);
    let cluster = overrides(&[("log.roll.jitter.ms", " 02"), ("plugin.token", "x")]);
    let broker = overrides(&[("log.roll.jitter.ms", " 01")]);
    let layers = Layers { settings: &settings, cluster: &cluster, broker: &broker };
    let own = overrides(&[("cleanup.policy", " compact , delete")]);
    let line = |entries: Vec<Entry>, name: &str| {
        let entry = entries.into_iter().find(|entry| entry.name == name).unwrap();
        let text = |value: Option<protocol::Str>| value.unwrap_or("null".into());
        let synonyms = entry.synonyms.into_iter();
        let synonyms =
            synonyms.map(|it| format!("; {}={} {:?}", it.name, text(it.value), it.source));
        format!("{} {:?}{}", text(entry.value), entry.source, synonyms.collect::<String>())
    };
    let jitter = "1 Broker; log.roll.jitter.ms= 01 Broker; log.roll.jitter.ms= 02 Cluster; \
        log.roll.jitter.hours=0 Default";
    assert_eq!(line(layers.describe_topic(&own), "segment.jitter.ms"), jitter);
    assert_eq!(line(layers.describe_broker(), "log.roll.jitter.ms"), jitter);
    assert_eq!(
        line(layers.describe_topic(&own), "cleanup.policy"),
        "compact,delete Topic; cleanup.policy=compact,delete Topic; log.cleanup.policy=delete Default"
    );
    assert_eq!(line(layers.describe_topic(&own), "retention.ms"), "3600000 Default");
    assert_eq!(line(layers.describe_new_topic(&own), "retention.ms"), "3600000 Static");
    assert_eq!(line(layers.describe_new_topic(&own), "cleanup.policy"), " compact , delete Topic");
    assert_eq!(
        line(layers.describe_cluster(), "log.roll.jitter.ms"),
        " 02 Cluster; log.roll.jitter.ms= 02 Cluster"
    );
    assert_eq!(
        line(layers.describe_broker(), "ssl.key.password"),
        "null Static; ssl.key.password=null Static"
    );
    assert_eq!(
        line(layers.describe_broker(), "plugin.token"),
        "null Cluster; plugin.token=null Cluster"
    );
}

#[test]
fn only_changes_that_work_or_promise_nothing_are_dynamic() {
    for (scope, name, value, refusal) in [
        (Scope::Topic, "cleanup.policy", "", None),
        (Scope::Topic, "min.compaction.lag.ms", "5", None),
        (Scope::Topic, "leader.replication.throttled.replicas", "0:1, 1:1", None),
        (Scope::Topic, "leader.replication.throttled.replicas", "*,0:1", Some("pairs")),
        (Scope::Topic, "retention.ms", "-2", Some("at least -1")),
        (Scope::Topic, "retension.ms", "1", Some("nearest is retention.ms")),
        (Scope::Topic, "remote.storage.enable", "true", Some("not built yet")),
        (Scope::Broker, "log.retention.ms", "5", None),
        (Scope::Broker, "num.io.threads", "9", None),
        (Scope::Broker, "plugin.option", "9", None),
        (Scope::Broker, "log.retention.ms", "0", Some("other than 0")),
        (Scope::Broker, "log.retention.hours", "1", Some("only at start")),
        (Scope::Broker, "max.connections", "9", None),
        (Scope::Broker, "max.connections", "0", Some("undo")),
        (Scope::Broker, "log.cleaner.io.max.bytes.per.second", "0", Some("above 0")),
        (Scope::Broker, "listeners", "PLAINTEXT://:1", Some("only at start")),
        (Scope::Broker, "max.connections.per.ip", "9", None),
        (Scope::Broker, "ssl.client.auth", "required", Some("put listener.name.")),
        (Scope::Broker, "listener.name.a.ssl.key.password", "x", None),
        (Scope::Broker, "listener.name.A.ssl.key.password", "x", Some("lower case")),
        (Scope::Broker, "listener.name.a.log.retention.ms", "5", Some("of its own")),
    ] {
        match (scope.check(name, value), refusal) {
            (Ok(()), None) => {}
            (Err(message), Some(cause)) if message.contains(cause) => {}
            (outcome, _) => panic!("{name}={value}: {outcome:?}"),
        }
    }
    let lags = overrides(&[("min.compaction.lag.ms", "5"), ("max.compaction.lag.ms", "1")]);
    assert!(check_topic_overrides(&lags).unwrap_err().contains("is above"));
}
