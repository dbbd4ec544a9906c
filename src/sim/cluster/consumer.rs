//! Readers: consumers with fetch sessions, a watcher of the logs' ends, and the last full read.

use std::collections::BTreeMap;

use bytes::Buf;
use protocol::messages::fetch::{
    AbortedTransaction, FetchPartition, FetchRequest, FetchTopic, PartitionData,
};
use protocol::messages::list_offsets::{
    ListOffsetsPartition, ListOffsetsRequest, ListOffsetsTopic,
};
use protocol::records::{Batch, Outcome};
use protocol::{BrokerId, ErrorCode, LeaderEpoch, Offset, ProducerId, Records};

use super::client::{Client, Route};
use super::ledger::Ledger;
use super::pick;
use super::shape::{Fate, TopicShape, host_name};
use crate::metadata::PartitionId;

const LATEST: i64 = -1;
const EARLIEST: i64 = -2;

/// The next offset to read, and the epoch of the batch before it.
#[derive(Clone, Copy, PartialEq)]
struct Position(Offset, LeaderEpoch);

impl Position {
    fn at(offset: Offset) -> Self {
        Self(offset, LeaderEpoch::NONE)
    }
}

pub(super) async fn consume(client: &mut Client, topic: TopicShape) {
    let mut positions = BTreeMap::new();
    while !client.is_ending() {
        if client.rng.u8(..20) == 0 {
            positions.clear();
        }
        visit(client, topic, &mut positions).await;
        client.rest().await;
    }
}

/// Reads in one session from some replica, leader or not, all that it has of the topic.
async fn visit(
    client: &mut Client,
    topic: TopicShape,
    positions: &mut BTreeMap<PartitionId, Position>,
) -> Option<()> {
    let mut routes = client.routes(topic.name).await?;
    let route = client.rng.choice(&routes)?;
    let broker =
        if client.rng.bool() { route.leader } else { pick(&mut client.rng, &route.replicas) };
    routes.retain(|route| route.replicas.contains(&broker));
    let rack = host_name(pick(&mut client.rng, &routes[0].replicas));
    let bytes_max = pick(&mut client.rng, &[300, 20_000, 1 << 20]);
    let isolation_level = client.rng.i8(0..=1);
    let mut connection = client.connect(broker).await?;
    let (mut session_id, mut asked) = (0, BTreeMap::new());
    for session_epoch in 0..client.rng.i32(1..12) {
        let changed = routes.iter().filter_map(|route| {
            let position = *positions.entry(route.partition).or_insert(Position::at(Offset::ZERO));
            let is_news = asked.insert(route.partition, position) != Some(position);
            is_news.then(|| fetch_of(route, position, bytes_max))
        });
        let request = FetchRequest {
            session_id,
            session_epoch,
            isolation_level,
            rack_id: rack.as_str().into(),
            ..request(changed)
        };
        let response = connection.call(&request).await?;
        assert_eq!(
            response.error_code,
            ErrorCode::NONE,
            "a session lasts as long as its connection"
        );
        session_id = response.session_id;
        for data in response.responses.into_iter().flat_map(|topic| topic.partitions) {
            let route = routes.iter().find(|route| route.partition.index == data.partition_index);
            let route = route.expect("only what was asked for is answered");
            let position = positions.get_mut(&route.partition)?;
            client.count_error(data.error_code);
            if data.error_code == ErrorCode::OFFSET_OUT_OF_RANGE {
                let start = list_offset(client, topic, route, EARLIEST).await?;
                *position = Position::at(start);
                return None;
            }
            take(&mut client.ledger(route.partition), position, data)?;
        }
        client.rest().await;
    }
    Some(())
}

/// Asks the leaders where their logs end, which never goes back.
pub(super) async fn watch_ends(client: &mut Client) {
    let mut ends = BTreeMap::new();
    while !client.is_ending() {
        let topic = pick(&mut client.rng, &client.shared.shape.topics);
        // ListOffsets cannot tell a topic from its namesake.
        let routes = client.routes(topic.name).await.filter(|_| topic.fate != Fate::Recreated);
        for route in routes.unwrap_or_default() {
            if let Some(end) = list_offset(client, topic, &route, LATEST).await {
                let before = ends.insert(route.partition, end).unwrap_or_default();
                let mut ledger = client.ledger(route.partition);
                ledger.require(end >= before, format_args!("the end went from {before} to {end}"));
            }
        }
        client.rest().await;
    }
}

/// Reads the whole of a partition from its leader, and checks its history against that.
pub(super) async fn read_all(client: &mut Client, topic: TopicShape, partition: PartitionId) {
    while try_to_read_all(client, topic, partition).await.is_none() {
        client.rest().await;
    }
}

async fn try_to_read_all(
    client: &mut Client,
    topic: TopicShape,
    partition: PartitionId,
) -> Option<()> {
    let route =
        client.routes(topic.name).await?.into_iter().find(|it| it.partition == partition)?;
    let start = list_offset(client, topic, &route, EARLIEST).await?;
    let end = list_offset(client, topic, &route, LATEST).await?;
    let (mut connection, mut position) = (client.connect(route.leader).await?, Position::at(start));
    while position.0 < end {
        let is_stable = client.ledger(partition).is_stable();
        let asked = request([fetch_of(&route, position, 50_000)]);
        let asked = FetchRequest { isolation_level: is_stable.into(), ..asked };
        let mut response = connection.call(&asked).await?;
        let data = response.responses.pop()?.partitions.pop()?;
        take(&mut client.ledger(partition), &mut position, data)?;
    }
    let mut ledger = client.ledger(partition);
    if topic.fate == Fate::Retention {
        ledger.history.removable_below = end;
    }
    let shows_acks_1 = client.shared.shape.is_calm && !ledger.is_compacted;
    ledger.conclude(start, end, shows_acks_1);
    Some(())
}

/// Moves the position past the whole batches in an answer. None if that is an error.
fn take(ledger: &mut Ledger, position: &mut Position, data: PartitionData) -> Option<()> {
    if data.diverging_epoch.epoch != LeaderEpoch::NONE {
        ledger.require(false, format_args!("a consumer has read to {}, past a fork", position.0));
        *position = Position::at(Offset::ZERO);
        return None;
    }
    let mut records = match data.records {
        _ if data.error_code.is_error() => return None,
        Some(Records::Bytes(records)) => records,
        _ => return Some(()),
    };
    let mut filter =
        data.aborted_transactions.map(|listed| Filter { listed, aborting: Vec::new() });
    while let Some(batch) = Batch::parse(records.clone()) {
        if ledger.has_rotted && !batch.crc_is_valid() {
            return None;
        }
        let (header, Position(offset, epoch)) = (batch.header, *position);
        let follows = (header.base_offset <= offset || ledger.is_compacted)
            && offset < header.next_offset()
            && header.leader_epoch >= epoch;
        ledger
            .require(follows, format_args!("a read at {offset} in epoch {epoch} gave {header:?}"));
        ledger.read(&batch);
        if let Some(shown) = filter.as_mut().and_then(|filter| filter.judge(&batch)) {
            let outcome = ledger.truth.committed.outcome(&header);
            ledger.require(
                outcome == Some(shown) || ledger.is_deleted,
                format_args!("{header:?} is shown as {shown:?}, and is {outcome:?}"),
            );
        }
        *position = Position(header.next_offset(), header.leader_epoch);
        records.advance(header.size_bytes());
    }
    Some(())
}

/// What a client that reads only committed records makes of one answer.
struct Filter {
    listed: Vec<AbortedTransaction>,
    aborting: Vec<ProducerId>,
}

impl Filter {
    /// None for a marker, and for a batch without records.
    fn judge(&mut self, batch: &Batch) -> Option<Outcome> {
        let header = &batch.header;
        let begun = self.listed.extract_if(.., |it| it.first_offset <= header.last_offset());
        self.aborting.extend(begun.map(|it| it.producer_id));
        if batch.marker().is_some_and(|marker| marker.outcome == Outcome::Abort) {
            self.aborting.retain(|id| *id != header.producer_id);
        }
        let is_hidden = header.is_transactional() && self.aborting.contains(&header.producer_id);
        (!header.is_control() && header.record_count > 0).then_some(Outcome::of(!is_hidden))
    }
}

fn fetch_of(route: &Route, Position(offset, epoch): Position, bytes_max: i32) -> FetchTopic {
    let partition = FetchPartition {
        partition: route.partition.index,
        current_leader_epoch: route.epoch,
        fetch_offset: offset,
        last_fetched_epoch: epoch,
        partition_max_bytes: bytes_max,
        ..Default::default()
    };
    FetchTopic {
        topic_id: route.partition.topic_id,
        partitions: vec![partition],
        ..Default::default()
    }
}

fn request(topics: impl IntoIterator<Item = FetchTopic>) -> FetchRequest {
    let topics = topics.into_iter().collect();
    FetchRequest { max_wait_ms: 300, min_bytes: 1, topics, ..Default::default() }
}

async fn list_offset(
    client: &mut Client,
    topic: TopicShape,
    route: &Route,
    timestamp: i64,
) -> Option<Offset> {
    let (partition_index, current_leader_epoch) = (route.partition.index, route.epoch);
    let partitions =
        vec![ListOffsetsPartition { partition_index, current_leader_epoch, timestamp }];
    let topics = vec![ListOffsetsTopic { name: topic.name.into(), partitions }];
    let request = ListOffsetsRequest { replica_id: BrokerId::NONE, topics, ..Default::default() };
    let mut response = client.connect(route.leader).await?.call(&request).await?;
    let answer = response.topics.pop()?.partitions.pop()?;
    (!answer.error_code.is_error()).then_some(answer.offset)
}
