//! AlterPartitionReassignments, which pins a partition, and the request that releases it.

use protocol::balance::ReleasePartitionsRequest;
use protocol::messages::alter_partition_reassignments::{
    AlterPartitionReassignmentsRequest as Request, AlterPartitionReassignmentsResponse as Response,
    ReassignablePartition, ReassignablePartitionResponse, ReassignableTopicResponse,
};
use protocol::{BrokerId, ErrorCode};

use super::Decision;
use super::draft::Draft;
use super::leadership::Revision;
use super::placement::check_replicas;
use super::refusal::{Outcome, Refusal, check_batch, status};
use crate::metadata::{Image, PartitionId};

pub(super) fn alter(mut draft: Draft, image: &Image, request: &Request) -> Decision<Response> {
    let count = request.topics.iter().map(|topic| topic.partitions.len()).sum();
    if let Err(refusal) = check_batch(count, "partitions") {
        return Decision::reply(refused(request, &refusal));
    }
    let reply = respond(request, |topic, wanted| {
        let topic_id = image.topic(topic).ok_or_else(Refusal::unknown_partition)?.id;
        let mut outcome = Err(Refusal::unknown_partition());
        draft.revise(PartitionId { topic_id, index: wanted.partition_index }, |revision| {
            outcome = match &wanted.replicas {
                Some(target) => start(revision, target, request.allow_replication_factor_change),
                None => cancel(revision),
            };
            revision.new.is_pinned |= outcome.is_ok();
        });
        outcome
    });
    Decision { records: draft.finish(), reply }
}

pub(super) fn refused(request: &Request, refusal: &Refusal) -> Response {
    Response {
        error_code: refusal.code,
        error_message: refusal.message.clone(),
        ..respond(request, |_, _| Err(refusal.clone()))
    }
}

pub(super) fn release(
    draft: &mut Draft,
    image: &Image,
    ReleasePartitionsRequest { topic, indexes }: &ReleasePartitionsRequest,
) -> Outcome {
    let topic = topic.as_ref().map(|name| image.topic(name).ok_or_else(Refusal::unknown_partition));
    let topic_id = topic.transpose()?.map(|topic| topic.id);
    let ids: Vec<_> = match (topic_id, indexes) {
        (Some(topic_id), Some(indexes)) => {
            indexes.iter().map(|&index| PartitionId { topic_id, index }).collect()
        }
        (None, Some(_)) => return Err(Refusal::invalid_request("Partitions need a topic.")),
        (_, None) => {
            let pinned = image.partitions().filter(|(_, it)| it.is_pinned).map(|(id, _)| id);
            pinned.filter(|id| topic_id.is_none_or(|wanted| wanted == id.topic_id)).collect()
        }
    };
    if ids.iter().any(|&id| image.partition(id).is_none()) {
        return Err(Refusal::unknown_partition());
    }
    for id in ids {
        draft.revise(id, |revision| revision.new.is_pinned = false);
    }
    Ok(())
}

fn start(revision: &mut Revision, target: &[BrokerId], may_change_factor: bool) -> Outcome {
    check_replicas(revision.image, target)?;
    let (factor, wanted) = (revision.old.target().count(), target.len());
    if !may_change_factor && wanted != factor {
        let message = format!("The replication factor would change from {factor} to {wanted}.");
        return Err(Refusal::new(ErrorCode::INVALID_REPLICATION_FACTOR, message));
    }
    revision.retarget(target);
    Ok(())
}

fn cancel(revision: &mut Revision) -> Outcome {
    let old = revision.old;
    if !old.is_moving() {
        let message = "The partition is not moving between brokers.";
        return Err(Refusal::new(ErrorCode::NO_REASSIGNMENT_IN_PROGRESS, message));
    }
    if old.leader != BrokerId::NONE && old.isr.iter().all(|id| old.adding.contains(id)) {
        return Err(Refusal::invalid_assignment(
            "The move cannot be cancelled while only its new replicas are in sync.",
        ));
    }
    revision.retarget(&Vec::from_iter(old.origin()));
    Ok(())
}

fn respond(
    request: &Request,
    mut decide: impl FnMut(&str, &ReassignablePartition) -> Outcome,
) -> Response {
    let responses = request.topics.iter().map(|topic| {
        let partitions = topic.partitions.iter().map(|wanted| {
            let (error_code, error_message) = status(decide(&topic.name, wanted));
            let partition_index = wanted.partition_index;
            ReassignablePartitionResponse { partition_index, error_code, error_message }
        });
        ReassignableTopicResponse { name: topic.name.clone(), partitions: partitions.collect() }
    });
    Response {
        allow_replication_factor_change: request.allow_replication_factor_change,
        error_message: request.topics.is_empty().then(Default::default),
        responses: responses.collect(),
        ..Response::default()
    }
}
