//! DescribeConfigs, AlterConfigs, IncrementalAlterConfigs and ListConfigResources.

use protocol::messages::alter_configs::*;
use protocol::messages::incremental_alter_configs::IncrementalAlterConfigsRequest;
use protocol::messages::list_config_resources::ListConfigResourcesRequest;
use protocol::{ErrorCode as E, Request};

use crate::requests::{
    self, APPEND, BROKER, CLIENT_METRICS, DELETE, Edit, GROUP, LOGGER, SET, SUBTRACT, TOPIC, edit,
};
use crate::side::Side;

const MIN_ISR: Edit = ("min.insync.replicas", SET, Some("1"));

pub fn bootstrap(side: &mut Side) {
    side.settle();
    let defaults = side.call(&requests::describe(BROKER, "", &[])).results.remove(0).configs;
    let names: Vec<_> = defaults.iter().map(|config| config.name.as_str()).collect();
    side.differs("cluster defaults", names, [vec![MIN_ISR.0], vec![]]);
    side.call(&edit(BROKER, "", &[MIN_ISR]));
    side.settle();
}

pub fn describe(side: &mut Side) {
    side.create("described", 1, &[("segment.bytes", "1073741824"), ("cleanup.policy", "compact")]);
    for (resource_type, names) in [
        (TOPIC, &["described", "missing", "", "a b"][..]),
        (BROKER, &["", "2", "-1", "x"]),
        (LOGGER, &["", "2"]),
        (CLIENT_METRICS, &["", "any"]),
        (GROUP, &["", "any"]),
        (3, &["described"]),
    ] {
        for name in names {
            let request = requests::describe(resource_type, name, &[]);
            side.ask_all(&format!("type {resource_type}, {name:?}"), &request);
        }
    }
    let mut request = requests::describe(TOPIC, "described", &["cleanup.policy", "nothing"]);
    side.ask_all("some keys", &request);
    request.resources[0].configuration_keys = None;
    request.resources.push(request.resources[0].clone());
    (request.include_synonyms, request.include_documentation) = (false, true);
    side.ask_all("null keys, twice, with documentation", &request);

    let broker = side.call(&requests::describe(BROKER, "1", &[])).results.remove(0);
    let is_own = |name: &str| name.starts_with("shard.") || name.starts_with("status.");
    let (own, shared): (Vec<_>, Vec<_>) =
        broker.configs.into_iter().partition(|config| is_own(&config.name));
    side.differs("shardlog's own settings", own.len(), [0, 3]);
    for config in shared {
        side.ask_latest(&config.name, &requests::describe(BROKER, "1", &[&config.name]));
    }
    let loggers = side.call(&requests::describe(LOGGER, "1", &[])).results.remove(0);
    side.note("loggers", loggers.error_code);

    let mut request = requests::describe(BROKER, "1", &["node.id"]);
    request.resources = vec![request.resources[0].clone(); 300];
    let last = side.call(&request).results[299].error_code;
    side.differs("a resource 300 times", last, [E::NONE, E::POLICY_VIOLATION]);
}

pub fn list(side: &mut Side) {
    for types in
        [&[][..], &[TOPIC], &[BROKER, LOGGER, BROKER], &[CLIENT_METRICS, GROUP], &[TOPIC, 3]]
    {
        let request = ListConfigResourcesRequest { resource_types: types.into() };
        side.ask_all(&format!("{types:?}"), &request);
    }
}

fn validation(resource_type: i8, name: &str, edits: &[Edit<'_>]) -> IncrementalAlterConfigsRequest {
    IncrementalAlterConfigsRequest { validate_only: true, ..edit(resource_type, name, edits) }
}

/// Offers each of a topic's settings values of every kind, and around every usual bound.
pub fn topic_values(side: &mut Side) {
    side.create("valued", 1, &[]);
    let values = [
        "",
        "-2",
        "-1",
        "0",
        "1",
        " 9 ",
        "18",
        "23",
        "0.5",
        "1048575",
        "1048576",
        "2147483648",
        "true",
        "FALSE",
        "x",
        "zstd",
        "compact, delete",
        "delete,delete",
        "LogAppendTime",
        "*",
        "0:1",
    ];
    for config in side.call(&requests::describe(TOPIC, "valued", &[])).results.remove(0).configs {
        let answers = values.map(|value| {
            let request = validation(TOPIC, "valued", &[(&config.name, SET, Some(value))]);
            format!("{value:?}: {}", side.call(&request).responses[0].error_code)
        });
        side.note(&config.name, answers);
    }
}

pub fn edit_topics(side: &mut Side) {
    side.create("edited", 1, &[]);
    let policy = "cleanup.policy";
    let steps: [(&str, &[Edit]); 17] = [
        ("nothing", &[]),
        ("set", &[("retention.ms", SET, Some(" 1000 ")), ("flush.ms", SET, Some("5"))]),
        ("append to the default", &[(policy, APPEND, Some("compact"))]),
        ("append what is there", &[(policy, APPEND, Some("delete"))]),
        ("subtract", &[(policy, SUBTRACT, Some("delete"))]),
        ("subtract what is not there", &[(policy, SUBTRACT, Some("other"))]),
        ("subtract the last", &[(policy, SUBTRACT, Some("compact"))]),
        ("delete", &[(policy, DELETE, None), ("flush.ms", DELETE, Some("ignored"))]),
        ("delete what is not set", &[("segment.ms", DELETE, None)]),
        ("delete an unknown key", &[("nothing", DELETE, None)]),
        ("append a bad item", &[(policy, APPEND, Some("other"))]),
        ("append to a number", &[("retention.ms", APPEND, Some("1"))]),
        ("an unknown key", &[("nothing", SET, Some("1"))]),
        ("one good and one bad", &[("flush.ms", SET, Some("7")), ("segment.ms", SET, Some("x"))]),
        ("null", &[("flush.ms", SET, None)]),
        ("a key twice", &[("flush.ms", SET, Some("1")), ("flush.ms", SET, Some("2"))]),
        (
            "lags that disagree",
            &[("min.compaction.lag.ms", SET, Some("9")), ("max.compaction.lag.ms", SET, Some("8"))],
        ),
    ];
    for (label, edits) in steps {
        side.ask_all(label, &edit(TOPIC, "edited", edits));
        side.settle();
        side.ask_latest(&format!("after {label}"), &requests::describe(TOPIC, "edited", &[]));
    }
    let sound = [("flush.ms", SET, Some("9"))];
    for (resource_type, name) in [(TOPIC, "missing"), (TOPIC, ""), (TOPIC, "a b"), (3, "edited")] {
        side.ask_all(
            &format!("type {resource_type}, {name:?}"),
            &edit(resource_type, name, &sound),
        );
    }
    let mut twice = edit(TOPIC, "edited", &sound);
    twice.resources.push(twice.resources[0].clone());
    side.ask_all("a resource twice", &twice);
    side.ask_all("validated", &validation(TOPIC, "edited", &sound));
    side.settle();
    side.ask_latest("unchanged", &requests::describe(TOPIC, "edited", &["flush.ms"]));
}

fn replacement(
    resource_type: i8,
    name: &str,
    pairs: &[(&str, Option<&str>)],
) -> AlterConfigsRequest {
    let configs = pairs
        .iter()
        .map(|&(name, value)| AlterableConfig { name: name.into(), value: value.map(Into::into) });
    let (resource_name, configs) = (name.into(), configs.collect());
    let resources = vec![AlterConfigsResource { resource_type, resource_name, configs }];
    AlterConfigsRequest { resources, validate_only: false }
}

pub fn replace(side: &mut Side) {
    side.create("replaced", 1, &[("cleanup.policy", "compact")]);
    let (flush, threads) = (("flush.ms", Some("9")), ("num.io.threads", Some("9")));
    for (label, request) in [
        (
            "validated",
            AlterConfigsRequest { validate_only: true, ..replacement(TOPIC, "replaced", &[]) },
        ),
        ("replaced", replacement(TOPIC, "replaced", &[flush])),
        ("a key twice", replacement(TOPIC, "replaced", &[flush, flush])),
        ("null", replacement(TOPIC, "replaced", &[("flush.ms", None)])),
        ("a bad value", replacement(TOPIC, "replaced", &[("flush.ms", Some("x"))])),
        ("an unknown key", replacement(TOPIC, "replaced", &[threads])),
        ("emptied", replacement(TOPIC, "replaced", &[])),
        ("a missing topic", replacement(TOPIC, "missing", &[flush])),
        ("an unknown type", replacement(3, "replaced", &[flush])),
        ("loggers", replacement(LOGGER, "1", &[])),
        ("a broker", replacement(BROKER, "1", &[("log.retention.bytes", Some("9000000"))])),
        ("a broker, emptied", replacement(BROKER, "1", &[])),
        ("a broker's fixed setting", replacement(BROKER, "1", &[("node.id", Some("2"))])),
        ("another broker", replacement(BROKER, "2", &[threads])),
    ] {
        AlterConfigsRequest::VERSIONS.for_each(|version| _ = side.ask(label, version, &request));
        side.settle();
        side.ask_latest(&format!("after {label}"), &requests::describe(TOPIC, "replaced", &[]));
    }
}

pub fn edit_brokers(side: &mut Side) {
    side.create("heir", 1, &[]);
    let (size, policy) = ("message.max.bytes", "log.cleanup.policy");
    let steps: [(&str, &str, Edit); 15] = [
        ("for all", "", (size, SET, Some("2000000"))),
        ("for one", "1", (size, SET, Some("3000000"))),
        ("undone for all", "", (size, DELETE, None)),
        ("undone for one", "1", (size, DELETE, None)),
        ("append", "", (policy, APPEND, Some("compact"))),
        ("append undone", "", (policy, DELETE, None)),
        ("an unknown key", "1", ("plugin.key", SET, Some("secret"))),
        ("an unknown key undone", "1", ("plugin.key", DELETE, None)),
        ("a bad value", "1", (size, SET, Some("x"))),
        ("out of range", "", (size, SET, Some("-1"))),
        ("a fixed setting", "1", ("log.dirs", SET, Some("other"))),
        ("another broker", "2", (size, SET, Some("1"))),
        ("no broker", "x", (size, SET, Some("1"))),
        ("min.insync.replicas for one", "1", MIN_ISR),
        ("append to a number", "1", (size, APPEND, Some("1"))),
    ];
    for (label, broker, step) in steps {
        side.ask_all(label, &edit(BROKER, broker, &[step]));
        side.settle();
        let mut request = requests::describe(BROKER, "1", &[size, policy, "plugin.key"]);
        request.resources.extend(requests::describe(BROKER, "", &[]).resources);
        request.resources.extend(requests::describe(TOPIC, "heir", &[]).resources);
        side.ask_latest(&format!("after {label}"), &request);
    }
}

/// Offers the settings of consumer groups values around each of their bounds.
pub fn group_values(side: &mut Side) {
    let values = [
        "", "x", "-1", "0", "4999", " 5000 ", "15000", "15001", "44999", "45000", "60000", "60001",
    ];
    for period in ["session.timeout", "heartbeat.interval", "assignment.interval"] {
        let name = format!("consumer.{period}.ms");
        let answers = values.map(|value| {
            let request = validation(GROUP, "valued", &[(&name, SET, Some(value))]);
            format!("{value:?}: {}", side.call(&request).responses[0].error_code)
        });
        side.note(&name, answers);
    }
}

pub fn edit_groups(side: &mut Side) {
    let (session, interval) = ("consumer.session.timeout.ms", "consumer.assignment.interval.ms");
    let (default, tags) =
        ("group.consumer.assignment.interval.ms", "streams.rack.aware.assignment.tags");
    let look = |side: &mut Side, label: &str| {
        side.settle();
        side.ask_latest(&format!("after {label}"), &requests::describe(GROUP, "edited", &[]));
        let list = ListConfigResourcesRequest { resource_types: vec![GROUP] };
        side.ask_latest(&format!("listed after {label}"), &list);
    };
    let steps: [(&str, i8, &str, Edit); 14] = [
        ("set", GROUP, "edited", (session, SET, Some("50000"))),
        ("a default for all", BROKER, "", (default, SET, Some("7"))),
        ("over the default", GROUP, "edited", (interval, SET, Some("8"))),
        ("the default undone", BROKER, "", (default, DELETE, None)),
        (
            "an unlisted one",
            GROUP,
            "edited",
            ("consumer.assignor.offload.enable", SET, Some("false")),
        ),
        (
            "one without a default",
            GROUP,
            "edited",
            ("share.isolation.level", SET, Some("read_committed")),
        ),
        ("append", GROUP, "edited", (tags, APPEND, Some("a"))),
        ("a list", GROUP, "edited", (tags, SET, Some("a, b"))),
        ("append to a number", GROUP, "edited", (session, APPEND, Some("1"))),
        ("delete", GROUP, "edited", (session, DELETE, None)),
        ("an unknown key", GROUP, "edited", ("nothing", SET, Some("1"))),
        ("delete an unknown key", GROUP, "edited", ("nothing", DELETE, None)),
        ("null", GROUP, "edited", (session, SET, None)),
        ("no name", GROUP, "", (session, SET, Some("50000"))),
    ];
    for (label, resource_type, name, step) in steps {
        side.ask_all(label, &edit(resource_type, name, &[step]));
        look(side, label);
    }
    for (label, pairs) in [("replaced", &[(session, Some("46000"))][..]), ("emptied", &[])] {
        side.ask_all(label, &replacement(GROUP, "edited", pairs));
        look(side, label);
    }
}

pub fn refusals(side: &mut Side) {
    side.create("refusing", 1, &[]);
    let set = |name, value| (name, SET, Some(value));
    let mut listeners = side.call(&requests::describe(BROKER, "1", &["listeners"]));
    let listeners = listeners.results[0].configs[0].value.take().expect("no listeners");
    let (invalid, failed) = (E::INVALID_REQUEST, E::UNKNOWN_SERVER_ERROR);
    for (resource_type, name, step, expected) in [
        (TOPIC, "refusing", ("flush.ms", 9, Some("1")), [failed, invalid]),
        (TOPIC, "refusing", set("min.cleanable.dirty.ratio", "NaN"), [E::NONE, E::INVALID_CONFIG]),
        (GROUP, "any", set("share.session.timeout.ms", "1"), [E::INVALID_CONFIG, E::NONE]),
        (
            GROUP,
            &"g".repeat(5000),
            set("consumer.session.timeout.ms", "50000"),
            [E::NONE, E::POLICY_VIOLATION],
        ),
        (BROKER, "1", set("group.consumer.assignment.interval.ms", "15001"), [invalid, E::NONE]),
        (CLIENT_METRICS, "any", set("interval.ms", "1000"), [E::NONE, invalid]),
        (BROKER, "1", set("listeners", &listeners), [E::NONE, invalid]),
        (BROKER, "1", set("listener.name.plaintext.ssl.protocol", "TLSv1.2"), [E::NONE, invalid]),
        (BROKER, "", (MIN_ISR.0, DELETE, None), [E::INVALID_CONFIG, E::NONE]),
    ] {
        let code = side.call(&validation(resource_type, name, &[step])).responses[0].error_code;
        side.differs(&format!("{step:?}"), code, expected);
    }

    let names: Vec<_> = (0..257).map(|number| format!("plugin.{number}")).collect();
    let edits: Vec<_> = names.iter().map(|name| (name.as_str(), SET, Some("1"))).collect();
    let code = side.call(&validation(BROKER, "1", &edits)).responses[0].error_code;
    side.differs("257 settings of a broker", code, [E::NONE, E::POLICY_VIOLATION]);
}
