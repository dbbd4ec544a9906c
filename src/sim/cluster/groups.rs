//! What the members of a group have been granted and have committed, and the promises made to them.

use std::collections::BTreeMap;
use std::time::Instant;

use protocol::messages::offset_fetch::{
    OffsetFetchRequest, OffsetFetchRequestGroup, OffsetFetchRequestTopics,
};
use protocol::{ErrorCode, Offset, PartitionIndex};

use super::client::{Client, Connection};
use super::monitor::Monitor;
use crate::coordinator::Kind;
use crate::host::Clock;

/// The topic that groups read.
pub(super) const TOPIC: &str = "a";

/// Tells the simulated members of a group apart, whatever ids they go by.
pub(super) type Seat = usize;

#[derive(Default)]
pub(super) struct Group {
    /// When each seat learned that it has each partition which it believes to be its own.
    pub(super) owners: BTreeMap<(PartitionIndex, Seat), Instant>,
    /// For each grant by a coordinator that had not been deposed: when it was asked and answered.
    grants: Vec<(PartitionIndex, Seat, Instant, Instant)>,
    by_epoch: BTreeMap<(i32, PartitionIndex), Seat>,
    /// Each has an offset of its own: its place here.
    commits: Vec<Commit>,
}

struct Commit {
    partition: PartitionIndex,
    sent_at: Instant,
    acknowledged_at: Option<Instant>,
    is_refused: bool,
}

/// An assignment, as a member has received it.
pub(super) struct Grant<'a> {
    pub(super) seat: Seat,
    pub(super) partitions: &'a [PartitionIndex],
    /// None in a group that changes its protocol, and so may count its epochs afresh.
    pub(super) epoch: Option<i32>,
    /// None if the coordinator may have been deposed by then.
    pub(super) asked_at: Option<Instant>,
    pub(super) now: Instant,
}

impl Monitor {
    pub(super) fn group(&mut self, name: &'static str) -> &mut Group {
        self.groups.entry(name).or_default()
    }

    pub(super) fn granted(&mut self, name: &'static str, grant: Grant<'_>) {
        let Grant { seat, partitions, epoch, asked_at, now } = grant;
        self.group(name).owners.retain(|(index, it), _| *it != seat || partitions.contains(index));
        for &index in partitions {
            let group = self.group(name);
            group.owners.entry((index, seat)).or_insert(now);
            group.grants.extend(asked_at.map(|asked_at| (index, seat, asked_at, now)));
            let first = epoch.map_or(seat, |it| *group.by_epoch.entry((it, index)).or_insert(seat));
            self.require(
                &[Kind::Group.topic()],
                first == seat,
                format_args!("{name}: partition {index} has two owners in epoch {epoch:?}"),
            );
        }
    }

    /// Returns the offset to commit.
    pub(super) fn begin_commit(
        &mut self,
        name: &'static str,
        partition: PartitionIndex,
        sent_at: Instant,
    ) -> Offset {
        let commits = &mut self.group(name).commits;
        commits.push(Commit { partition, sent_at, acknowledged_at: None, is_refused: false });
        Offset(commits.len() as i64 - 1)
    }

    pub(super) fn end_commit(
        &mut self,
        (name, seat): (&'static str, Seat),
        offset: Offset,
        error: ErrorCode,
        now: Instant,
    ) {
        let group = self.group(name);
        let commit = &mut group.commits[offset.0 as usize];
        commit.acknowledged_at = (error == ErrorCode::NONE).then_some(now);
        commit.is_refused = error.is_error() && !is_passing(error);
        let (index, owned_since) = (commit.partition, group.owners[&(commit.partition, seat)]);
        let is_outdated = group.grants.iter().any(|&(granted, other, asked_at, answered_at)| {
            (granted == index && other != seat)
                && (owned_since < asked_at && answered_at < commit.sent_at)
        });
        self.require(
            &[Kind::Group.topic()],
            error.is_error() || !is_outdated,
            format_args!("{name}: a zombie has committed {offset} to partition {index}"),
        );
    }

    /// Whether each partition has one owner, unless the coordinator or the topic is gone.
    pub(super) fn check_groups(&self) -> Result<(), String> {
        let count = self.image().topic(TOPIC).map_or(0, |topic| topic.partitions.len());
        let is_stable = |group: &Group| {
            group.owners.keys().map(|(index, _)| index.0 as usize).eq(0..count)
                || self.has_lost_partition(Kind::Group.topic())
        };
        match self.groups.iter().find(|(_, group)| !is_stable(group)) {
            Some((name, group)) => Err(format!("{name} has the owners {:?}", group.owners.keys())),
            None => Ok(()),
        }
    }
}

impl Group {
    pub(super) fn acknowledged_commits(&self) -> usize {
        self.commits.iter().filter(|commit| commit.acknowledged_at.is_some()).count()
    }

    /// Whether a fetch that was sent at `asked_at` may give this offset.
    fn allows(&self, index: PartitionIndex, offset: Offset, asked_at: Instant) -> bool {
        let fetched = usize::try_from(offset.0).ok().map(|place| &self.commits[place]);
        let outdates = |later: &Commit| {
            later.partition == index
                && later.acknowledged_at.is_some_and(|at| at < asked_at)
                && fetched.is_none_or(|it| it.acknowledged_at.is_some_and(|at| at < later.sent_at))
        };
        fetched.is_none_or(|it| it.partition == index && !it.is_refused)
            && !self.commits.iter().any(outdates)
    }
}

/// Whether the error says nothing about what became of the request.
pub(super) fn is_passing(error: ErrorCode) -> bool {
    [
        ErrorCode::NOT_COORDINATOR,
        ErrorCode::COORDINATOR_NOT_AVAILABLE,
        ErrorCode::COORDINATOR_LOAD_IN_PROGRESS,
        ErrorCode::UNKNOWN_TOPIC_OR_PARTITION,
        ErrorCode::UNKNOWN_TOPIC_ID,
    ]
    .contains(&error)
}

/// Fetches a group's offsets, and checks that no acknowledged commit is missing.
pub(super) async fn check_offsets(client: &mut Client, name: &'static str) -> Option<()> {
    let mut connection = client.visit_coordinator(Kind::Group, name).await?;
    let asked_at = client.host.now();
    for (index, offset) in fetch_offsets(client, &mut connection, name).await? {
        let mut monitor = client.shared.monitor.borrow_mut();
        let is_allowed = monitor.group(name).allows(index, offset, asked_at);
        monitor.require(
            &[Kind::Group.topic()],
            is_allowed,
            format_args!("{name}: partition {index} has gone back to commit {offset}"),
        );
    }
    Some(())
}

/// None unless the offsets are stable, and from a coordinator that had not been deposed.
pub(super) async fn fetch_offsets(
    client: &Client,
    connection: &mut Connection,
    name: &str,
) -> Option<Vec<(PartitionIndex, Offset)>> {
    let topic = client.shared.monitor.borrow().image().topic(TOPIC)?.clone();
    let partition_indexes = (0..topic.partitions.len() as i32).map(PartitionIndex).collect();
    let topics =
        OffsetFetchRequestTopics { topic_id: topic.id, partition_indexes, name: "".into() };
    let group = OffsetFetchRequestGroup {
        group_id: name.into(),
        topics: Some(vec![topics]),
        ..Default::default()
    };
    let request =
        OffsetFetchRequest { groups: vec![group], require_stable: true, ..Default::default() };
    let is_current = connection.coordinates(Kind::Group, name);
    let mut response = connection.call(&request).await.filter(|_| is_current)?;
    let mut group = response.groups.pop().filter(|group| !group.error_code.is_error())?;
    let partitions = group.topics.pop()?.partitions.into_iter();
    partitions
        .map(|it| (!it.error_code.is_error()).then_some((it.partition_index, it.committed_offset)))
        .collect()
}
