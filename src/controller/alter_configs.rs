//! AlterConfigs, which replaces all of a resource's overrides, and IncrementalAlterConfigs, which
//! edits them.

use std::collections::BTreeSet;

use protocol::messages::{alter_configs as whole, incremental_alter_configs as incremental};
use protocol::{BrokerId, ErrorCode, Str};

use super::Decision;
use super::refusal::{Outcome, Refusal, check_batch, repeated, status};
use crate::config::{
    Layers, Overrides, RESCUE_HOLD, ResourceType, Scope, check_topic_overrides, quoted,
};
use crate::metadata::{ConfigTarget, Image, Record, check_topic_name};

/// More than Kafka has. Only a broker's can get this far, since they may have any name.
const OVERRIDES_MAX: usize = 256;
/// Any name may have settings, which stay until they are deleted, and every shard holds them all.
pub(super) const CONFIGURED_GROUPS_MAX: usize = 10_000;
/// For a group's id and values together.
const GROUP_BYTES_MAX: usize = 4096;

pub(super) const SET: i8 = 0;
pub(super) const DELETE: i8 = 1;
pub(super) const APPEND: i8 = 2;
pub(super) const SUBTRACT: i8 = 3;

type Edit = incremental::AlterableConfig;

/// What either request asks for one resource.
struct Change {
    resource_type: i8,
    resource_name: Str,
    /// Whether the edits start from nothing.
    replaces: bool,
    edits: Vec<Edit>,
}

pub(super) fn replace(
    image: &Image,
    layers: Layers,
    request: whole::AlterConfigsRequest,
) -> Decision<whole::AlterConfigsResponse> {
    let set = |whole::AlterableConfig { name, value }| Edit { name, config_operation: SET, value };
    let changes = request.resources.into_iter().map(|resource| Change {
        resource_type: resource.resource_type,
        resource_name: resource.resource_name,
        replaces: true,
        edits: resource.configs.into_iter().map(set).collect(),
    });
    let (records, results) = decide(image, layers, changes.collect());
    let responses = results.into_iter().map(|result| whole::AlterConfigsResourceResponse {
        error_code: result.error_code,
        error_message: result.error_message,
        resource_type: result.resource_type,
        resource_name: result.resource_name,
    });
    let reply = whole::AlterConfigsResponse { responses: responses.collect(), throttle_time_ms: 0 };
    Decision::unless(request.validate_only, records, reply)
}

pub(super) fn edit(
    image: &Image,
    layers: Layers,
    request: incremental::IncrementalAlterConfigsRequest,
) -> Decision<incremental::IncrementalAlterConfigsResponse> {
    let changes = request.resources.into_iter().map(|resource| Change {
        resource_type: resource.resource_type,
        resource_name: resource.resource_name,
        replaces: false,
        edits: resource.configs,
    });
    let (records, responses) = decide(image, layers, changes.collect());
    let reply = incremental::IncrementalAlterConfigsResponse { responses, throttle_time_ms: 0 };
    Decision::unless(request.validate_only, records, reply)
}

pub(super) fn refused_replacement(
    request: &whole::AlterConfigsRequest,
    refusal: &Refusal,
) -> whole::AlterConfigsResponse {
    let responses = request.resources.iter().map(|it| whole::AlterConfigsResourceResponse {
        error_code: refusal.code,
        error_message: refusal.message.clone(),
        resource_type: it.resource_type,
        resource_name: it.resource_name.clone(),
    });
    whole::AlterConfigsResponse { responses: responses.collect(), throttle_time_ms: 0 }
}

pub(super) fn refused_edit(
    request: &incremental::IncrementalAlterConfigsRequest,
    refusal: &Refusal,
) -> incremental::IncrementalAlterConfigsResponse {
    let responses = request.resources.iter().map(|it| incremental::AlterConfigsResourceResponse {
        error_code: refusal.code,
        error_message: refusal.message.clone(),
        resource_type: it.resource_type,
        resource_name: it.resource_name.clone(),
    });
    incremental::IncrementalAlterConfigsResponse {
        responses: responses.collect(),
        throttle_time_ms: 0,
    }
}

fn decide(
    image: &Image,
    layers: Layers,
    changes: Vec<Change>,
) -> (Vec<Record>, Vec<incremental::AlterConfigsResourceResponse>) {
    let bounded = check_batch(changes.len(), "resources");
    let repeated = repeated(changes.iter().map(Change::resource));
    let mut records = Vec::new();
    let mut group_count = image.configured_groups().len();
    let results = changes.iter().map(|change| {
        let outcome = bounded.clone().and_then(|()| {
            if repeated.contains(&change.resource()) {
                return Err(Refusal::invalid_request("The request names this resource twice."));
            }
            change.records(image, layers, &mut group_count)
        });
        let (error_code, error_message) = status(outcome.map(|new| records.extend(new)));
        incremental::AlterConfigsResourceResponse {
            error_code,
            error_message,
            resource_type: change.resource_type,
            resource_name: change.resource_name.clone(),
        }
    });
    let results = results.collect();
    (records, results)
}

impl Change {
    fn resource(&self) -> (i8, &str) {
        (self.resource_type, &self.resource_name)
    }

    fn records(
        &self,
        image: &Image,
        layers: Layers,
        group_count: &mut usize,
    ) -> Outcome<Vec<Record>> {
        self.check_edits()?;
        let message = match ResourceType::from_wire(self.resource_type) {
            Some(ResourceType::Topic) => return self.topic_records(image),
            Some(ResourceType::Broker) => return self.broker_records(image, layers),
            Some(ResourceType::BrokerLogger) => "Log levels are set by IncrementalAlterConfigs.",
            Some(ResourceType::ClientMetrics) => "Client metrics are not built yet.",
            Some(ResourceType::Group) => return self.group_records(image, layers, group_count),
            None => &format!("Resource type {} is unknown.", self.resource_type),
        };
        Err(Refusal::invalid_request(message))
    }

    fn check_edits(&self) -> Outcome {
        let mut names = BTreeSet::new();
        for Edit { name, config_operation, value } in &self.edits {
            let problem = match *config_operation {
                _ if !names.insert(name) => "is named twice",
                SET | APPEND | SUBTRACT if value.is_none() => "has a null value",
                SET | DELETE | APPEND | SUBTRACT => continue,
                _ => "has an unknown operation",
            };
            return Err(Refusal::invalid_request(format!("Setting {} {problem}.", quoted(name))));
        }
        Ok(())
    }

    fn topic_records(&self, image: &Image) -> Outcome<Vec<Record>> {
        let name = &self.resource_name;
        if name.is_empty() {
            return Err(Refusal::invalid_request("Defaults for topics are broker settings."));
        }
        check_topic_name(name)
            .map_err(|error| Refusal::new(ErrorCode::INVALID_TOPIC_EXCEPTION, error.to_string()))?;
        // As in Kafka, a bad setting is reported before a missing topic.
        let topic = image.topic(name);
        let new = self.apply(Scope::Topic, topic.map_or(&Overrides::new(), |it| &it.configs))?;
        check_topic_overrides(&new).map_err(Refusal::invalid_config)?;
        let topic = topic.ok_or_else(|| {
            Refusal::new(
                ErrorCode::UNKNOWN_TOPIC_OR_PARTITION,
                format!("No topic is named '{name}'."),
            )
        })?;
        Ok(differences(ConfigTarget::Topic(topic.id), &topic.configs, &new))
    }

    /// Adds to `group_count` if these are the group's first settings.
    fn group_records(
        &self,
        image: &Image,
        layers: Layers,
        group_count: &mut usize,
    ) -> Outcome<Vec<Record>> {
        let id = &self.resource_name;
        if id.is_empty() {
            return Err(Refusal::invalid_request("Defaults for groups are broker settings."));
        }
        let old = image.group_overrides(id);
        let new = self.apply(Scope::Group, old)?;
        layers.settings.groups.check_overrides(&new).map_err(Refusal::invalid_config)?;
        let is_first = old.is_empty() && !new.is_empty();
        let size_bytes = id.len() + new.values().map(|value| value.len()).sum::<usize>();
        let message = if is_first && *group_count >= CONFIGURED_GROUPS_MAX {
            format!("At most {CONFIGURED_GROUPS_MAX} groups may have settings of their own.")
        } else if !new.is_empty() && size_bytes > GROUP_BYTES_MAX {
            format!("A group's id and the values of its settings may take {GROUP_BYTES_MAX} bytes.")
        } else {
            *group_count += usize::from(is_first);
            return Ok(differences(ConfigTarget::Group(id.clone()), old, &new));
        };
        Err(Refusal::new(ErrorCode::POLICY_VIOLATION, message))
    }

    fn broker_records(&self, image: &Image, layers: Layers) -> Outcome<Vec<Record>> {
        let name = &self.resource_name;
        let is_known = |id| id == layers.settings.node_id || image.broker(id).is_some();
        // Only the plain spelling, so that one request cannot change a broker under two names.
        let (target, old) = match name.parse().map(BrokerId) {
            _ if name.is_empty() => (ConfigTarget::Cluster, layers.cluster),
            Ok(id) if is_known(id) && *name == id.to_string() => {
                (ConfigTarget::Broker(id), image.broker_configs(id))
            }
            _ => {
                return Err(Refusal::invalid_request(format!(
                    "No broker has the id {}.",
                    quoted(name)
                )));
            }
        };
        let new = self.apply(Scope::Broker, old)?;
        if new.len() > OVERRIDES_MAX {
            let message = format!("A broker may have at most {OVERRIDES_MAX} dynamic settings.");
            return Err(Refusal::new(ErrorCode::POLICY_VIOLATION, message));
        }
        for (name, text) in new.iter().filter(|&(name, text)| old.get(name) != Some(text)) {
            Scope::Broker.check(name, text).map_err(Refusal::invalid_request)?;
        }
        let none = Overrides::new();
        let (cluster, broker) =
            if name.is_empty() { (&new, &none) } else { (layers.cluster, &new) };
        let changed = Layers { cluster, broker, ..layers };
        changed.check_some_address_is_admitted().map_err(Refusal::invalid_request)?;
        // Which replicas may lead depends on it, so all brokers must agree.
        let sets_min_isr = self.edits.iter().any(|edit| edit.name == "min.insync.replicas");
        if sets_min_isr && target != ConfigTarget::Cluster {
            return Err(Refusal::invalid_config(
                "min.insync.replicas can be set for a topic or for all brokers, but not for one.",
            ));
        }
        Ok(differences(target, old, &new))
    }

    fn apply(&self, scope: Scope, old: &Overrides) -> Outcome<Overrides> {
        let mut new = old.clone();
        // Only a request that names it ends the hold.
        new.retain(|name, _| !self.replaces || name == RESCUE_HOLD);
        for Edit { name, config_operation, value } in &self.edits {
            let value = value.clone().unwrap_or_default();
            match *config_operation {
                SET => new.insert(name.clone(), value),
                DELETE => new.remove(name),
                operation => {
                    let default = scope.list_default(name).ok_or_else(|| {
                        let problem = "is not a list that can be added to or taken from";
                        Refusal::invalid_config(format!("Setting {} {problem}.", quoted(name)))
                    })?;
                    let list = new.get(name).map_or(default, Str::as_str);
                    new.insert(name.clone(), edit_list(list, operation, &value))
                }
            };
        }
        Ok(new)
    }
}

fn edit_list(list: &str, operation: i8, operand: &str) -> Str {
    fn items(list: &str) -> impl Iterator<Item = &str> {
        list.split(',').map(str::trim).filter(|item| !item.is_empty())
    }
    let (appended, subtracted) = if operation == APPEND { (operand, "") } else { ("", operand) };
    let mut left_out: BTreeSet<_> = items(subtracted).collect();
    let kept = items(list).chain(items(appended)).filter(|item| left_out.insert(item));
    kept.collect::<Vec<_>>().join(",").into()
}

fn differences(target: ConfigTarget, old: &Overrides, new: &Overrides) -> Vec<Record> {
    let names: BTreeSet<_> = old.keys().chain(new.keys()).collect();
    let changed = names.into_iter().filter(|&name| old.get(name) != new.get(name));
    changed.map(|name| target.record(name, new.get(name))).collect()
}
