//! CreatePartitions.

use protocol::messages::create_partitions::{
    CreatePartitionsRequest, CreatePartitionsResponse, CreatePartitionsTopic,
    CreatePartitionsTopicResult,
};
use protocol::{ErrorCode, Str};

use super::Decision;
use super::placement::Placement;
use super::refusal::{Outcome, Refusal, check_batch, repeated, status};
use crate::config::Settings;
use crate::metadata::{GROUPS_TOPIC, Image, Partition, Record, TRANSACTIONS_TOPIC, Topic};

pub(super) fn decide(
    image: &Image,
    settings: &Settings,
    request: &CreatePartitionsRequest,
) -> Decision<CreatePartitionsResponse> {
    let topics = &request.topics;
    let added = topics.iter().filter_map(|wanted| Some(growth(image.topic(&wanted.name)?, wanted)));
    let bounded =
        check_batch(topics.len(), "topics").and(check_batch(added.sum(), "new partitions"));
    if let Err(refusal) = bounded {
        return Decision::reply(refused(request, &refusal));
    }
    let (mut records, mut results) = (Vec::new(), Vec::new());
    let repeated = repeated(topics.iter().map(|wanted| &wanted.name));
    results.extend(repeated.iter().map(|name| result(name, Err(Refusal::repeated_topic()))));
    let mut placement = Placement::new(image, settings);
    for wanted in topics.iter().filter(|wanted| !repeated.contains(&wanted.name)) {
        let outcome = grow(image, &mut placement, wanted).map(|new| records.extend(new));
        results.push(result(&wanted.name, outcome));
    }
    let reply = CreatePartitionsResponse { results, ..Default::default() };
    Decision::unless(request.validate_only, records, reply)
}

pub(super) fn refused(
    request: &CreatePartitionsRequest,
    refusal: &Refusal,
) -> CreatePartitionsResponse {
    let results = request.topics.iter().map(|wanted| result(&wanted.name, Err(refusal.clone())));
    CreatePartitionsResponse { results: results.collect(), ..Default::default() }
}

fn grow(
    image: &Image,
    placement: &mut Placement,
    wanted: &CreatePartitionsTopic,
) -> Outcome<Vec<Record>> {
    let unknown = Refusal { code: ErrorCode::UNKNOWN_TOPIC_OR_PARTITION, message: None };
    let topic = image.topic(&wanted.name).ok_or(unknown)?;
    let (existing, added) = (topic.partitions.len(), growth(topic, wanted));
    if added == 0 {
        let CreatePartitionsTopic { name, count, .. } = wanted;
        let message =
            format!("Topic '{name}' already has {existing} partition(s); {count} adds none.");
        return Err(Refusal::new(ErrorCode::INVALID_PARTITIONS, message));
    }
    if [GROUPS_TOPIC, TRANSACTIONS_TOPIC].contains(&topic.name.as_str()) {
        let message = format!(
            "{} cannot grow: coordinators find their records by its partition count.",
            topic.name
        );
        return Err(Refusal::new(ErrorCode::INVALID_TOPIC_EXCEPTION, message));
    }
    let factor = topic.partitions.first().map_or(0, |partition| partition.target().count());
    let partitions = match &wanted.assignments {
        None => placement.place(&topic.configs, &topic.partitions, added, factor)?,
        Some(assignments) if assignments.len() == added => {
            let replicas: Vec<_> = assignments.iter().map(|it| &it.broker_ids[..]).collect();
            placement.assign(&topic.configs, &replicas, factor)?
        }
        Some(assignments) => {
            let given = assignments.len();
            let message = format!("The request adds {added} partition(s), but assigns {given}.");
            return Err(Refusal::invalid_assignment(message));
        }
    };
    let leader_epoch = topic.first_leader_epoch();
    let partitions = partitions.into_iter().map(|it| Partition { leader_epoch, ..it });
    let indexed = (existing as i32..).zip(partitions);
    Ok(indexed.map(|(index, partition)| topic.partition_record(index, partition)).collect())
}

fn growth(topic: &Topic, wanted: &CreatePartitionsTopic) -> usize {
    usize::try_from(wanted.count).unwrap_or(0).saturating_sub(topic.partitions.len())
}

fn result(name: &Str, outcome: Outcome) -> CreatePartitionsTopicResult {
    let (error_code, error_message) = status(outcome);
    CreatePartitionsTopicResult { name: name.clone(), error_code, error_message }
}
