//! Changing the settings of topics, brokers and the cluster.

use protocol::ErrorCode as E;
use protocol::messages::alter_configs::AlterConfigsRequest;
use protocol::messages::incremental_alter_configs::IncrementalAlterConfigsRequest;
use protocol::messages::{alter_configs as whole, incremental_alter_configs as incremental};

use super::*;
use crate::controller::alter_configs::{APPEND, CONFIGURED_GROUPS_MAX, DELETE, SET, SUBTRACT};
use crate::metadata::ConfigTarget;

pub(super) const TOPIC: i8 = 2;
pub(super) const BROKER: i8 = 4;
const GROUP: i8 = 32;

type Edits<'a> = &'a [(&'a str, i8, Option<&'a str>)];

fn edit_request(resources: &[(i8, &str, Edits)]) -> IncrementalAlterConfigsRequest {
    let resources = resources.iter().map(|&(resource_type, name, edits)| {
        let configs = edits.iter().map(|&(name, config_operation, value)| {
            let (name, value) = (name.into(), value.map(Into::into));
            incremental::AlterableConfig { name, config_operation, value }
        });
        let (resource_name, configs) = (name.into(), configs.collect());
        incremental::AlterConfigsResource { resource_type, resource_name, configs }
    });
    IncrementalAlterConfigsRequest { resources: resources.collect(), validate_only: false }
}

pub(super) fn edit(resource_type: i8, name: &str, edits: Edits) -> AdminRequest {
    AdminRequest::IncrementalAlterConfigs(edit_request(&[(resource_type, name, edits)]))
}

pub(super) fn replace(resource_type: i8, name: &str, configs: &[(&str, &str)]) -> AdminRequest {
    let configs = configs.iter().map(|&(name, value)| whole::AlterableConfig {
        name: name.into(),
        value: Some(value.into()),
    });
    let (resource_name, configs) = (name.into(), configs.collect());
    let resources = vec![whole::AlterConfigsResource { resource_type, resource_name, configs }];
    AdminRequest::AlterConfigs(AlterConfigsRequest { resources, validate_only: false })
}

fn changes(target: &ConfigTarget, configs: &[(&str, Option<&str>)]) -> (Vec<E>, Vec<Record>) {
    let record = |&(name, value): &(&str, Option<&str>)| {
        target.record(&name.into(), value.map(Into::into).as_ref())
    };
    (vec![E::NONE], configs.iter().map(record).collect())
}

#[test]
fn edits_touch_only_what_they_name_and_a_replacement_drops_the_rest() {
    let mut cluster = Cluster::new(1, &[]);
    let target = ConfigTarget::Topic(cluster.add(topic("a", 1, 1)));
    let edits = [("flush.ms", SET, Some("1")), ("segment.ms", SET, Some("2")), ("x", DELETE, None)];
    let expected = changes(&target, &[("flush.ms", Some("1")), ("segment.ms", Some("2"))]);
    assert_eq!(cluster.ask(edit(TOPIC, "a", &edits)), expected);
    assert_eq!(cluster.ask(edit(TOPIC, "a", &edits[..1])), changes(&target, &[]));
    let request = replace(TOPIC, "a", &[("segment.ms", "2"), ("retention.ms", "3")]);
    let expected = changes(&target, &[("flush.ms", None), ("retention.ms", Some("3"))]);
    assert_eq!(cluster.ask(request), expected);
    let request = edit(TOPIC, "a", &[("segment.ms", DELETE, None)]);
    assert_eq!(cluster.ask(request), changes(&target, &[("segment.ms", None)]));
}

#[test]
fn list_edits_start_from_the_default() {
    let mut cluster = Cluster::new(1, &[]);
    let target = ConfigTarget::Topic(cluster.add(topic("a", 1, 1)));
    for (operation, operand, list) in [
        (APPEND, "compact,delete", "delete,compact"),
        (SUBTRACT, " delete", "compact"),
        (SUBTRACT, "compact,other", ""),
    ] {
        let request = edit(TOPIC, "a", &[("cleanup.policy", operation, Some(operand))]);
        assert_eq!(cluster.ask(request), changes(&target, &[("cleanup.policy", Some(list))]));
    }
}

#[test]
fn an_empty_broker_name_means_the_cluster() {
    let mut cluster = Cluster::new(1, &[]);
    for (name, target) in [("", ConfigTarget::Cluster), ("1", ConfigTarget::Broker(BrokerId(1)))] {
        let request = edit(BROKER, name, &[("log.roll.ms", SET, Some("5"))]);
        assert_eq!(cluster.ask(request), changes(&target, &[("log.roll.ms", Some("5"))]));
        let request = replace(BROKER, name, &[]);
        assert_eq!(cluster.ask(request), changes(&target, &[("log.roll.ms", None)]));
    }
}

#[test]
fn a_bad_change_gets_kafkas_error_and_none_of_it_applies() {
    let mut cluster = Cluster::new(1, &[]);
    cluster.add(topic("a", 1, 1));
    let good = ("compression.type", SET, Some("lz4"));
    for (resource_type, name, bad, code) in [
        (TOPIC, "a", ("x", SET, Some("1")), E::INVALID_CONFIG),
        (TOPIC, "a", ("flush.ms", SET, Some("-1")), E::INVALID_CONFIG),
        (TOPIC, "a", ("flush.ms", APPEND, Some("1")), E::INVALID_CONFIG),
        (TOPIC, "a", ("cleanup.policy", APPEND, Some("x")), E::INVALID_CONFIG),
        (TOPIC, "a", ("flush.ms", SET, None), E::INVALID_REQUEST),
        (TOPIC, "a", ("flush.ms", 9, Some("1")), E::INVALID_REQUEST),
        (TOPIC, "a", good, E::INVALID_REQUEST),
        (TOPIC, "b", ("x", SET, Some("1")), E::INVALID_CONFIG),
        (TOPIC, "b", ("x", DELETE, None), E::UNKNOWN_TOPIC_OR_PARTITION),
        (TOPIC, "a b", ("x", DELETE, None), E::INVALID_TOPIC_EXCEPTION),
        (TOPIC, "", ("x", DELETE, None), E::INVALID_REQUEST),
        (BROKER, "2", ("x", DELETE, None), E::INVALID_REQUEST),
        (BROKER, "1", ("log.roll.ms", SET, Some("0")), E::INVALID_REQUEST),
        (BROKER, "1", ("log.roll.hours", SET, Some("1")), E::INVALID_REQUEST),
        (BROKER, "1", ("ssl.key.password", SET, Some("x")), E::INVALID_REQUEST),
        (BROKER, "1", ("log.roll.ms", APPEND, Some("1")), E::INVALID_CONFIG),
        (BROKER, "1", ("min.insync.replicas", SET, Some("2")), E::INVALID_CONFIG),
        (3, "a", ("x", DELETE, None), E::INVALID_REQUEST),
        (GROUP, "group", ("x", DELETE, None), E::INVALID_CONFIG),
        (GROUP, "", ("x", DELETE, None), E::INVALID_REQUEST),
    ] {
        cluster.refuses(edit(resource_type, name, &[good, bad]), &[code]);
    }
}

#[test]
fn repeated_resources_and_validate_only_change_nothing() {
    let mut cluster = Cluster::new(1, &[]);
    cluster.add(topic("a", 1, 1));
    let resource: (_, _, Edits) = (TOPIC, "a", &[("flush.ms", SET, Some("1"))]);
    let twice = edit_request(&[resource, resource]);
    cluster.refuses(AdminRequest::IncrementalAlterConfigs(twice), &[E::INVALID_REQUEST; 2]);
    let trial = IncrementalAlterConfigsRequest { validate_only: true, ..edit_request(&[resource]) };
    cluster.refuses(AdminRequest::IncrementalAlterConfigs(trial), &[E::NONE]);
}

#[test]
fn overrides_cannot_grow_without_bound() {
    let mut cluster = Cluster::new(1, &[]);
    let names: Vec<_> = (0..257).map(|number| format!("plugin.{number}")).collect();
    let configs: Vec<_> = names.iter().map(|name| (name.as_str(), "x")).collect();
    cluster.refuses(replace(BROKER, "", &configs), &[E::POLICY_VIOLATION]);

    let [first, second] = ["a", "b"].map(|item| item.repeat(20_000));
    let append = |item| edit(BROKER, "", &[("metric.reporters", APPEND, Some(item))]);
    assert_eq!(cluster.ask(append(&first)).0, [E::NONE]);
    cluster.refuses(append(&second), &[E::INVALID_REQUEST]);
}

#[test]
fn a_groups_settings_must_be_within_bounds_and_agree() {
    let mut cluster = Cluster::new(1, &[("group.consumer.min.session.timeout.ms", "1000")]);
    let (session, heartbeat) = ("consumer.session.timeout.ms", "consumer.heartbeat.interval.ms");
    let expected = changes(&ConfigTarget::Group("g".into()), &[(session, Some("6000"))]);
    assert_eq!(cluster.ask(replace(GROUP, "g", &[(session, "6000")])), expected);
    for (name, value) in [(session, "60001"), (session, "5000"), (heartbeat, "6000"), ("x", "1")] {
        cluster.refuses(edit(GROUP, "g", &[(name, SET, Some(value))]), &[E::INVALID_CONFIG]);
    }
}

#[test]
fn only_so_many_groups_have_settings() {
    let mut cluster = Cluster::new(1, &[]);
    let name = "consumer.assignment.interval.ms";
    for number in 1..CONFIGURED_GROUPS_MAX {
        let target = ConfigTarget::Group(number.to_string().into());
        cluster.image.apply(&target.record(&name.into(), Some(&"1".into())));
    }
    let (set, long) = ([(name, SET, Some("2"))], "x".repeat(5000));
    let request = edit_request(&[&long, "a", "b", "1"].map(|id| (GROUP, id, &set[..])));
    let (codes, _) = cluster.ask(AdminRequest::IncrementalAlterConfigs(request));
    assert_eq!(codes, [E::POLICY_VIOLATION, E::NONE].repeat(2));
    cluster.ask(replace(GROUP, "a", &[]));
    assert_eq!(cluster.ask(edit(GROUP, "b", &set)).0, [E::NONE]);
}
