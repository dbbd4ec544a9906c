//! CreateTopics.

use std::collections::BTreeMap;

use protocol::messages::create_topics::{
    CreatableTopic, CreatableTopicConfigs, CreatableTopicResult, CreateTopicsRequest,
    CreateTopicsResponse,
};
use protocol::{ErrorCode, Str, TopicId, Uuid};

use super::Decision;
use super::placement::Placement;
use super::refusal::{Outcome, Refusal, check_batch, repeated};
use crate::config::{Layers, Overrides, Settings, check_topic_overrides, quoted};
use crate::metadata::{Image, Partition, Topic, check_topic_name};

/// The name under which Kafka's tools know the metadata log.
const METADATA_TOPIC: &str = "__cluster_metadata";

/// As a count of partitions or replicas: the broker's default, or what the assignment implies.
const UNSPECIFIED: i32 = -1;

pub(super) fn decide(
    image: &Image,
    layers: Layers,
    random: &mut fastrand::Rng,
    request: &CreateTopicsRequest,
) -> Decision<CreateTopicsResponse> {
    let partitions = request.topics.iter().map(|topic| partition_count(layers.settings, topic));
    let bounded = check_batch(request.topics.len(), "topics")
        .and(check_batch(partitions.sum(), "new partitions"));
    if let Err(refusal) = bounded {
        return Decision::reply(refused(request, &refusal));
    }
    let (mut records, mut results) = (Vec::new(), Vec::new());
    let repeated = repeated(request.topics.iter().map(|topic| &topic.name));
    let mut creator = Creator::new(image, layers.settings, random);
    for wanted in request.topics.iter().filter(|topic| !repeated.contains(&topic.name)) {
        results.push(match creator.create(wanted) {
            Ok(topic) => {
                records.extend(topic.records());
                created(&topic, layers)
            }
            Err(refusal) => failed(&wanted.name, refusal),
        });
    }
    results.extend(repeated.into_iter().map(|name| failed(name, Refusal::repeated_topic())));
    let reply = CreateTopicsResponse { topics: results, ..Default::default() };
    Decision::unless(request.validate_only, records, reply)
}

pub(super) fn refused(request: &CreateTopicsRequest, refusal: &Refusal) -> CreateTopicsResponse {
    let topics = request.topics.iter().map(|topic| failed(&topic.name, refusal.clone()));
    CreateTopicsResponse { topics: topics.collect(), ..Default::default() }
}

struct Creator<'a> {
    image: &'a Image,
    settings: &'a Settings,
    random: &'a mut fastrand::Rng,
    placement: Placement<'a>,
    /// The topics with `.` or `_` in their names, by [`metric_name`].
    by_metric_name: BTreeMap<String, &'a Str>,
}

impl<'a> Creator<'a> {
    fn new(image: &'a Image, settings: &'a Settings, random: &'a mut fastrand::Rng) -> Self {
        let names =
            image.topics().map(|topic| &topic.name).filter(|name| name.contains(['.', '_']));
        let by_metric_name = names.map(|name| (metric_name(name), name)).collect();
        Self { image, settings, random, placement: Placement::new(image, settings), by_metric_name }
    }

    fn create(&mut self, wanted: &CreatableTopic) -> Outcome<Topic> {
        self.check_name(&wanted.name)?;
        let configs = configs(wanted)?;
        let partitions = if wanted.assignments.is_empty() {
            self.place(wanted, &configs)
        } else {
            self.assign(wanted, &configs)
        }?;
        Ok(Topic { id: self.new_id(), name: wanted.name.clone(), partitions, configs })
    }

    fn check_name(&self, name: &str) -> Outcome {
        let invalid = |message: String| Refusal::new(ErrorCode::INVALID_TOPIC_EXCEPTION, message);
        check_topic_name(name).map_err(|error| invalid(error.to_string()))?;
        if name == METADATA_TOPIC {
            Err(Refusal::invalid_request(format!("The name '{name}' is reserved.")))
        } else if self.image.topic(name).is_some() {
            // Scripts and clients look for these very words.
            let message = format!("Topic '{name}' already exists.");
            Err(Refusal::new(ErrorCode::TOPIC_ALREADY_EXISTS, message))
        } else if let Some(other) = self.by_metric_name.get(&metric_name(name)) {
            Err(invalid(format!(
                "Topic '{name}' collides with '{other}': '.' and '_' count as one."
            )))
        } else {
            Ok(())
        }
    }

    fn place(&mut self, wanted: &CreatableTopic, configs: &Overrides) -> Outcome<Vec<Partition>> {
        let factor = match i32::from(wanted.replication_factor) {
            UNSPECIFIED => self.settings.default_replication_factor,
            1.. => wanted.replication_factor,
            _ => {
                let message = "The replication factor must be positive, or -1 for the default.";
                return Err(Refusal::new(ErrorCode::INVALID_REPLICATION_FACTOR, message));
            }
        };
        match partition_count(self.settings, wanted) {
            0 => {
                let message = "The number of partitions must be positive, or -1 for the default.";
                Err(Refusal::new(ErrorCode::INVALID_PARTITIONS, message))
            }
            count => self.placement.place(configs, &[], count, factor as usize),
        }
    }

    fn assign(&mut self, wanted: &CreatableTopic, configs: &Overrides) -> Outcome<Vec<Partition>> {
        if (wanted.num_partitions, wanted.replication_factor.into()) != (UNSPECIFIED, UNSPECIFIED) {
            return Err(Refusal::invalid_request(
                "With an assignment, the partition count and replication factor must both be -1.",
            ));
        }
        let mut assignments: Vec<_> = wanted.assignments.iter().collect();
        assignments.sort_by_key(|assignment| assignment.partition_index);
        if (0..).zip(&assignments).any(|(index, it)| it.partition_index.0 != index) {
            return Err(Refusal::invalid_assignment(
                "The assignment must number its partitions from 0, without gaps or repeats.",
            ));
        }
        let replicas: Vec<_> = assignments.iter().map(|it| &it.broker_ids[..]).collect();
        self.placement.assign(configs, &replicas, replicas[0].len())
    }

    fn new_id(&mut self) -> TopicId {
        loop {
            let id = TopicId(Uuid::from_random(self.random.u128(..)));
            if self.image.topic_by_id(id).is_none() {
                return id;
            }
        }
    }
}

/// 0 if the request's count is invalid.
fn partition_count(settings: &Settings, wanted: &CreatableTopic) -> usize {
    match wanted.num_partitions {
        _ if !wanted.assignments.is_empty() => wanted.assignments.len(),
        UNSPECIFIED => settings.num_partitions as usize,
        count => count.try_into().unwrap_or(0),
    }
}

/// Kafka's metric names cannot tell `.` from `_`, so two topics may not differ only in those.
fn metric_name(topic: &str) -> String {
    topic.replace('.', "_")
}

/// Of a name that is given twice, the last value counts.
fn configs(wanted: &CreatableTopic) -> Outcome<Overrides> {
    let pairs = wanted.configs.iter().map(|config| match &config.value {
        Some(value) => Ok((config.name.clone(), value.clone())),
        None => Err(format!("The value of {} is null.", quoted(&config.name))),
    });
    let configs = pairs.collect::<Result<_, _>>().map_err(Refusal::invalid_config)?;
    check_topic_overrides(&configs).map_err(Refusal::invalid_config)?;
    Ok(configs)
}

fn created(topic: &Topic, layers: Layers) -> CreatableTopicResult {
    let entries = layers.describe_new_topic(&topic.configs).into_iter();
    let configs = entries.map(|entry| CreatableTopicConfigs {
        name: entry.name,
        value: entry.value,
        read_only: entry.read_only,
        config_source: entry.source as i8,
        is_sensitive: entry.sensitive,
    });
    CreatableTopicResult {
        name: topic.name.clone(),
        topic_id: topic.id,
        error_message: None,
        num_partitions: topic.partitions.len() as i32,
        replication_factor: topic.partitions[0].replicas.len() as i16,
        configs: Some(configs.collect()),
        ..Default::default()
    }
}

fn failed(name: &Str, refusal: Refusal) -> CreatableTopicResult {
    CreatableTopicResult {
        name: name.clone(),
        error_code: refusal.code,
        error_message: refusal.message,
        ..Default::default()
    }
}
