//! Fetch.

use std::collections::BTreeSet;

use protocol::messages::fetch::{
    AbortedTransaction, EpochEndOffset, FetchRequest, FetchResponse, FetchableTopicResponse,
    LeaderIdAndEpoch, NodeEndpoint, PartitionData,
};
use protocol::{BrokerId, ErrorCode, Output, Records, RequestHeader, encode_response};

use super::cluster::{address, current_leader};
use super::dispatch::Reply;
use super::fetch_list::Entry;
use super::fetch_session::Session;
use super::guard::Reading;
use super::timing::Account;
use super::{Context, duration, visibility};
use crate::host::{Host, Piece};
use crate::log::Aborted;
use crate::node::{FetchPlan, Fetching, Read, Reader};

const STORAGE_ERRORS_FROM: i16 = 6;
const FOLLOWER_READS_FROM: i16 = 11;
pub(super) const TOPIC_IDS_FROM: i16 = 13;
const REPLICA_STATE_FROM: i16 = 15;
const LEADER_HINTS_FROM: i16 = 16;

/// What a response usually has for each partition, beside its records.
const PARTITION_BYTES: usize = 48;

pub(super) async fn fetch<H: Host>(
    context: &Context<'_, H>,
    header: RequestHeader,
    request: FetchRequest,
    kept: &mut Option<Session>,
) -> Reply<H::File> {
    let (shard, mut reader) = (context.shard, reader(context.version, &request));
    let reading = Reading::of(context, &mut reader);
    let is_follower = reader.is_follower();
    let ration = context.ration(is_follower);
    let throttle_time_ms = ration.throttle_time_ms();
    let without_records = |response| {
        let mut reply = Reply::of::<FetchRequest>(header, &response);
        reply.account.is_for_follower = is_follower;
        reply
    };
    let session = match &request.cluster_id {
        Some(id) if is_follower && Some(id) != shard.view().image.cluster_id() => {
            Err(ErrorCode::INCONSISTENT_CLUSTER_ID)
        }
        _ => Session::resume(context, &request, &reader, kept),
    };
    let mut session = match session {
        Ok(session) => session,
        Err(error_code) => {
            let response = FetchResponse { error_code, throttle_time_ms, ..Default::default() };
            return without_records(response);
        }
    };
    if throttle_time_ms > 0 {
        let session_id = session.pass_over(kept);
        let response = FetchResponse { throttle_time_ms, session_id, ..Default::default() };
        return without_records(response);
    }
    let bytes_max = (request.max_bytes.max(0) as usize).min(shard.settings.fetch_bytes_max);
    let bytes_max = bytes_max.min(ration.bytes_max());
    let plan = FetchPlan {
        reader,
        wait_max: duration(if session.list.len() == 0 { 0 } else { request.max_wait_ms }),
        bytes_min: (request.min_bytes.max(0) as usize).min(bytes_max.max(1)),
        bytes_max,
        watch: session.list.watch(),
    };
    let check = |topic: Option<&str>| reading.check(context, topic);
    let Fetching { mut reads, charges, spent } =
        shard.fetch(&plan, |places, view| session.list.wanted(places, view, check)).await;
    session.list.sort(&mut reads);

    let mut response = FetchResponse { session_id: session.id(), ..FetchResponse::default() };
    let (mut records, mut leaders) = (Vec::with_capacity(reads.len()), BTreeSet::new());
    let (is_full, count, mut record_bytes) = (session.is_full(), reads.len(), 0);
    for read in reads {
        let Some(entry) = session.list.record(&read, is_full) else { continue };
        entry.topic.count_sent(shard, read.fetched.len, is_follower);
        let data = describe(context, entry, &read, plan.reader.reads_committed());
        leaders.extend(Some(data.current_leader.leader_id).filter(|&id| id != BrokerId::NONE));
        let (topic, topic_id) = (&entry.topic.key.name, entry.topic.key.id.unwrap_or_default());
        match response.responses.last_mut() {
            Some(last) if (&last.topic, last.topic_id) == (topic, topic_id) => {
                last.partitions.push(data)
            }
            first => {
                // Most fetches are of one topic.
                let mut partitions = Vec::with_capacity(if first.is_none() { count } else { 1 });
                partitions.push(data);
                let topic = topic.clone();
                response.responses.push(FetchableTopicResponse { topic, topic_id, partitions });
            }
        }
        record_bytes += read.fetched.len;
        records.push(read.fetched.pieces);
    }
    for node_id in leaders.into_iter().filter(|_| !is_follower) {
        let found =
            context.image().broker(node_id).and_then(|broker| address(broker, context.listener));
        response.node_endpoints.extend(found.map(|(host, port, rack)| NodeEndpoint {
            node_id,
            host,
            port,
            rack,
        }));
    }
    session.suspend(kept);

    let mut output = Output::default();
    output.bytes.reserve((records.len() + 2) * PARTITION_BYTES);
    output.gaps.reserve(records.len());
    encode_response::<FetchRequest>(&mut output, header, &response);
    context.charge_fetch(ration, output.bytes.len() + record_bytes);
    let errors = std::mem::take(&mut output.errors);
    let account = Account { errors, spent, is_for_follower: is_follower };
    let [_, files] = &charges;
    let holds_unpaid_files = files.is_none();
    Reply { pieces: interleave(output, records), account, charges, holds_unpaid_files }
}

/// By its own word, in any version.
pub(super) fn is_by_follower(request: &FetchRequest) -> bool {
    request.replica_id.0 >= 0 || request.replica_state.replica_id.0 >= 0
}

fn reader(version: i16, request: &FetchRequest) -> Reader {
    let id = if version >= REPLICA_STATE_FROM {
        request.replica_state.replica_id
    } else {
        request.replica_id
    };
    let visibility = visibility(request.isolation_level);
    match id.0 {
        0.. => Reader::Follower { id, epoch: request.replica_state.replica_epoch },
        // Kafka's debugging consumer reads from any replica.
        -2 => Reader::Consumer { rack: Some("".into()), visibility },
        _ => Reader::Consumer {
            rack: (version >= FOLLOWER_READS_FROM).then(|| request.rack_id.clone()),
            visibility,
        },
    }
}

fn describe<H: Host>(
    context: &Context<'_, H>,
    entry: &Entry,
    read: &Read<H::File>,
    reads_committed: bool,
) -> PartitionData {
    let error_code = match read.error {
        ErrorCode::KAFKA_STORAGE_ERROR if context.version < STORAGE_ERRORS_FROM => {
            ErrorCode::NOT_LEADER_OR_FOLLOWER
        }
        error => error,
    };
    let has_moved =
        [ErrorCode::NOT_LEADER_OR_FOLLOWER, ErrorCode::FENCED_LEADER_EPOCH].contains(&error_code);
    let leader = (has_moved && context.version >= LEADER_HINTS_FROM).then(|| {
        read.leader.or_else(|| {
            let topic = &entry.topic.key;
            current_leader(&context.shard.view(), &topic.name, topic.id, entry.index)
        })
    });
    let leader = leader
        .flatten()
        .map(|hint| LeaderIdAndEpoch { leader_id: hint.id, leader_epoch: hint.epoch });
    let diverging =
        read.diverging.map(|end| EpochEndOffset { epoch: end.epoch, end_offset: end.end_offset });
    // Kafka sends an empty list, not null, for what it does not know.
    let lists_aborted = match error_code {
        ErrorCode::NONE => reads_committed,
        ErrorCode::UNKNOWN_TOPIC_OR_PARTITION
        | ErrorCode::UNKNOWN_TOPIC_ID
        | ErrorCode::TOPIC_AUTHORIZATION_FAILED => true,
        _ => false,
    };
    let aborted = |&Aborted { producer_id, first_offset, .. }| AbortedTransaction {
        producer_id,
        first_offset,
    };
    PartitionData {
        partition_index: entry.index,
        error_code,
        high_watermark: read.high_watermark,
        last_stable_offset: read.last_stable_offset,
        settled_offset: read.settled_offset,
        log_start_offset: read.start_offset,
        diverging_epoch: diverging.unwrap_or_default(),
        current_leader: leader.unwrap_or_default(),
        aborted_transactions: lists_aborted.then(|| read.aborted.iter().map(aborted).collect()),
        preferred_read_replica: read.preferred_replica.unwrap_or(BrokerId::NONE),
        records: Some(Records::Gap(read.fetched.len)),
        ..PartitionData::default()
    }
}

/// The encoded response with each partition's records in its gap.
fn interleave<F>(output: Output, records: Vec<Vec<Piece<F>>>) -> Vec<Piece<F>> {
    let count: usize = records.iter().map(|it| it.len() + usize::from(!it.is_empty())).sum();
    let (bytes, mut pieces, mut sent) = (output.bytes.freeze(), Vec::with_capacity(count + 1), 0);
    for (gap, records) in
        output.gaps.into_iter().zip(records).filter(|(_, records)| !records.is_empty())
    {
        pieces.push(Piece::Bytes(bytes.slice(sent..gap)));
        pieces.extend(records);
        sent = gap;
    }
    pieces.push(Piece::Bytes(bytes.slice(sent..)));
    pieces
}
