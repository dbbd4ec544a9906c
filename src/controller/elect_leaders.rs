//! ElectLeaders. A preferred election only starts a hand-off, so its outcome is settled later.

use protocol::messages::elect_leaders::{
    ElectLeadersRequest, ElectLeadersResponse, PartitionResult, ReplicaElectionResult,
    TopicPartitions,
};
use protocol::{BrokerId, ErrorCode, PartitionIndex};

use super::Decision;
use super::draft::Draft;
use super::refusal::{Outcome, Refusal, status};
use crate::metadata::{Image, Partition, PartitionId};

pub(super) const PREFERRED: i8 = 0;
pub(super) const UNCLEAN: i8 = 1;

/// The result of a hand-off that is under way, which stands if the reply can wait no longer.
const PENDING: ErrorCode = ErrorCode::REQUEST_TIMED_OUT;

pub(super) fn decide(
    mut draft: Draft,
    image: &Image,
    request: ElectLeadersRequest,
) -> Decision<ElectLeadersResponse> {
    if request.topic_partitions.as_ref().is_some_and(Vec::is_empty) {
        return Decision::reply(ElectLeadersResponse::default());
    }
    let elect = match request.election_type {
        PREFERRED => elect_preferred,
        UNCLEAN => elect_unclean,
        other => {
            let refusal = Refusal::invalid_request(format!("Election type {other} is unknown."));
            return Decision::reply(refused(&request, &refusal));
        }
    };
    let is_for_all = request.topic_partitions.is_none();
    let topics = request.topic_partitions.unwrap_or_else(|| all_partitions(image));
    let results = topics.into_iter().map(|TopicPartitions { topic, partitions }| {
        let results = partitions.into_iter().map(|index| {
            result(index, find(image, &topic, index).and_then(|(id, _)| elect(&mut draft, id)))
        });
        let results =
            results.filter(|it| !is_for_all || it.error_code != ErrorCode::ELECTION_NOT_NEEDED);
        ReplicaElectionResult { partition_result: results.collect(), topic }
    });
    let reply =
        ElectLeadersResponse { replica_election_results: results.collect(), ..Default::default() };
    Decision { records: draft.finish(), reply }
}

pub(super) fn refused(request: &ElectLeadersRequest, refusal: &Refusal) -> ElectLeadersResponse {
    let results = request.topic_partitions.iter().flatten().map(|wanted| {
        let results = wanted.partitions.iter().map(|&index| result(index, Err(refusal.clone())));
        ReplicaElectionResult { topic: wanted.topic.clone(), partition_result: results.collect() }
    });
    ElectLeadersResponse {
        error_code: refusal.code,
        replica_election_results: results.collect(),
        ..Default::default()
    }
}

pub(super) fn awaits_hand_off(response: &ElectLeadersResponse, image: &Image) -> bool {
    !response.error_code.is_error()
        && response.replica_election_results.iter().any(|topic| {
            let mut pending = topic.partition_result.iter().filter(|it| it.error_code == PENDING);
            pending.any(|it| settled(image, &topic.topic, it.partition_id).error_code == PENDING)
        })
}

pub(super) fn settle(response: &mut ElectLeadersResponse, image: &Image) {
    if response.error_code.is_error() {
        return;
    }
    for ReplicaElectionResult { topic, partition_result } in &mut response.replica_election_results
    {
        for entry in partition_result.iter_mut().filter(|entry| entry.error_code == PENDING) {
            *entry = settled(image, topic, entry.partition_id);
        }
    }
}

fn settled(image: &Image, topic: &str, index: PartitionIndex) -> PartitionResult {
    result(index, find(image, topic, index).and_then(|(_, partition)| progress(partition)))
}

fn elect_preferred(draft: &mut Draft, id: PartitionId) -> Outcome {
    let partition = draft.revise(id, |revision| revision.name_preferred_successor());
    progress(partition.ok_or_else(Refusal::unknown_partition)?).and_then(|()| Err(not_needed()))
}

fn elect_unclean(draft: &mut Draft, id: PartitionId) -> Outcome {
    let mut is_needed = false;
    let partition = draft.revise(id, |revision| {
        is_needed = revision.old.leader == BrokerId::NONE;
        if is_needed {
            revision.elect_unclean();
        }
    });
    match partition.ok_or_else(Refusal::unknown_partition)?.leader {
        BrokerId::NONE => {
            Err(Refusal::new(ErrorCode::ELIGIBLE_LEADERS_NOT_AVAILABLE, "No replica is running."))
        }
        _ if is_needed => Ok(()),
        _ => Err(not_needed()),
    }
}

/// How far leadership has come on its way to the preferred replica.
fn progress(partition: &Partition) -> Outcome {
    match partition.replicas.first() {
        Some(&id) if id == partition.leader => Ok(()),
        Some(&id) if id == partition.successor => {
            Err(Refusal::new(PENDING, "The leader has not handed over yet."))
        }
        _ => Err(Refusal::new(
            ErrorCode::PREFERRED_LEADER_NOT_AVAILABLE,
            "The preferred replica is not running, or has not caught up.",
        )),
    }
}

fn find<'a>(
    image: &'a Image,
    topic: &str,
    index: PartitionIndex,
) -> Outcome<(PartitionId, &'a Partition)> {
    let id = PartitionId {
        topic_id: image.topic(topic).ok_or_else(Refusal::unknown_partition)?.id,
        index,
    };
    Ok((id, image.partition(id).ok_or_else(Refusal::unknown_partition)?))
}

fn all_partitions(image: &Image) -> Vec<TopicPartitions> {
    let topics = image.topics().map(|topic| TopicPartitions {
        topic: topic.name.clone(),
        partitions: (0..topic.partitions.len() as i32).map(PartitionIndex).collect(),
    });
    topics.collect()
}

fn not_needed() -> Refusal {
    Refusal::new(ErrorCode::ELECTION_NOT_NEEDED, "This election would not change the leader.")
}

fn result(partition_id: PartitionIndex, outcome: Outcome) -> PartitionResult {
    let (error_code, error_message) = status(outcome);
    PartitionResult { partition_id, error_code, error_message }
}
