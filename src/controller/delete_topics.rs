//! DeleteTopics.

use std::collections::BTreeMap;

use protocol::messages::delete_topics::{
    DeletableTopicResult, DeleteTopicsRequest, DeleteTopicsResponse,
};
use protocol::{ErrorCode, Str, TopicId};

use super::Decision;
use super::refusal::{Outcome, Refusal, check_batch, status};
use crate::config::Settings;
use crate::metadata::{Image, Record, RemoveTopicRecord};

/// How a request or a reply refers to a topic. A request should give exactly one of the two.
type Reference = (Option<Str>, TopicId);

pub(super) fn decide(
    image: &Image,
    settings: &Settings,
    request: DeleteTopicsRequest,
    version: i16,
) -> Decision<DeleteTopicsResponse> {
    let references: Vec<_> = references(&request).collect();
    if let Err(refusal) =
        check_enabled(settings, version).and(check_batch(references.len(), "topics"))
    {
        return Decision::reply(refused(&request, &refusal));
    }
    let responses = resolve(image, references);
    let deleted = responses.iter().filter(|result| !result.error_code.is_error());
    Decision {
        records: deleted
            .map(|it| Record::RemoveTopic(RemoveTopicRecord { id: it.topic_id }))
            .collect(),
        reply: DeleteTopicsResponse { responses, ..Default::default() },
    }
}

pub(super) fn refused(request: &DeleteTopicsRequest, refusal: &Refusal) -> DeleteTopicsResponse {
    let responses = references(request).map(|it| result(it, Err(refusal.clone())));
    DeleteTopicsResponse { responses: responses.collect(), ..Default::default() }
}

fn references(request: &DeleteTopicsRequest) -> impl Iterator<Item = Reference> {
    let by_name = request.topic_names.iter().map(|name| (Some(name.clone()), TopicId::ZERO));
    by_name.chain(request.topics.iter().map(|it| (it.name.clone(), it.topic_id)))
}

fn check_enabled(settings: &Settings, version: i16) -> Outcome {
    if settings.delete_topic_enable {
        return Ok(());
    }
    let code =
        if version < 3 { ErrorCode::INVALID_REQUEST } else { ErrorCode::TOPIC_DELETION_DISABLED };
    Err(Refusal::new(code, "Topics cannot be deleted, because delete.topic.enable is false."))
}

/// Gives one result for each distinct reference, but only one to a topic given by name and by id.
fn resolve(image: &Image, references: Vec<Reference>) -> Vec<DeletableTopicResult> {
    let mut counts = BTreeMap::<&Reference, usize>::new();
    references.iter().for_each(|reference| *counts.entry(reference).or_default() += 1);
    let mut results = Vec::new();
    let mut found = BTreeMap::new();
    for (&reference, &count) in &counts {
        let topic = match reference {
            (None, TopicId::ZERO) => {
                Err(Refusal::invalid_request("Give a topic's name or its id."))
            }
            (Some(_), id) if *id != TopicId::ZERO => {
                Err(Refusal::invalid_request("Give a topic's name or its id, but not both."))
            }
            _ if count > 1 => Err(Refusal::repeated_topic()),
            (Some(name), _) => image.topic(name).ok_or_else(|| {
                Refusal::new(ErrorCode::UNKNOWN_TOPIC_OR_PARTITION, "No topic has this name.")
            }),
            (None, id) => image
                .topic_by_id(*id)
                .ok_or_else(|| Refusal::new(ErrorCode::UNKNOWN_TOPIC_ID, "No topic has this id.")),
        };
        match topic {
            Ok(topic) => {
                let by_name = (Some(topic.name.clone()), TopicId::ZERO);
                let is_twice =
                    counts.contains_key(&by_name) && counts.contains_key(&(None, topic.id));
                let outcome = if is_twice { Err(Refusal::repeated_topic()) } else { Ok(()) };
                found.insert((by_name.0, topic.id), outcome);
            }
            Err(refusal) => results.push(result(reference.clone(), Err(refusal))),
        }
    }
    results.extend(found.into_iter().map(|(reference, outcome)| result(reference, outcome)));
    results
}

fn result((name, topic_id): Reference, outcome: Outcome) -> DeletableTopicResult {
    let (error_code, error_message) = status(outcome);
    DeletableTopicResult { name, topic_id, error_code, error_message }
}
