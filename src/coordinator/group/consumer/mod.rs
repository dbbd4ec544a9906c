//! A group of the consumer protocol (KIP-848), in which the coordinator assigns.
//!
//! A change of members, subscriptions or topics raises the group's epoch. A target assignment is
//! then computed for that epoch, and each member moves toward its target at its own heartbeats.

mod classic_member;
mod describe;
mod heartbeat;
mod holding;
mod member;
mod membership;
mod regex;
mod target;

use std::time::Instant;

pub(crate) use heartbeat::{ConsumerHeartbeat, Refusal};
use holding::{Holding, Partition, Progress};
pub(super) use member::Member;
use protocol::{Offset, Str};
pub(super) use regex::Resolver;
use tracing::info;

use super::Step;
use super::assignor::Assignment;
use super::record::ConsumerRecord;
use super::roster::Roster;
use super::weighed::{Tally, Weighed};
use crate::coordinator::timers::Timers;

/// The epoch of a new group, and of its empty target.
const FIRST_EPOCH: i32 = 1;

/// Each kind of record has its own fields, so that records may be replayed in any order.
pub(super) struct ConsumerGroup {
    pub epoch: i32,
    /// Of the subscribed topics, as they were when the epoch began.
    topics_hash: i64,
    pub members: Roster<Member>,
    target_epoch: i32,
    target_wall_ms: i64,
    targets: Weighed<Str, Assignment>,
    holdings: Weighed<Str, Holding>,
    /// The topics that each regex matches, sorted.
    matches: Weighed<Str, Vec<Str>>,
    counts: Counts,

    /// The versions of the topic watch that the hash and each regex were last checked at.
    hashed_at: u64,
    matched_at: Weighed<Str, u64>,
    /// The offset of the last record that was written.
    last_written: Offset,
    timeouts: Timers<(Str, Timeout)>,
}

/// What spares a heartbeat a look at the other members.
#[derive(Debug, Default)]
struct Counts {
    /// Subscribed to by name or by regex.
    topics: Tally<Str>,
    regexes: Tally<Str>,
    assignors: Tally<Str>,
    /// Assigned or being revoked.
    held: Tally<Partition>,
    classic_members: usize,
    classic_protocols: Tally<Str>,
}

/// Each removes its member. Joining and syncing are for members that speak the classic protocol.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Timeout {
    Session,
    Revocation,
    Join,
    Sync,
}

impl ConsumerGroup {
    /// Writes a record, and makes the change that replaying it would.
    pub fn record(&mut self, record: ConsumerRecord, step: &mut Step<'_, '_>) {
        self.last_written = record.write(step);
        self.apply(record);
    }

    pub fn apply(&mut self, record: ConsumerRecord) {
        match record {
            ConsumerRecord::Epoch(value) => {
                (self.epoch, self.topics_hash) =
                    value.map_or((FIRST_EPOCH, 0), |it| (it.epoch, it.metadata_hash));
            }
            ConsumerRecord::Member(id, value) => {
                let member = value.map(|value| Member::from(*value));
                member.iter().for_each(|member| self.counts.add(member));
                self.members.set(&id, member).iter().for_each(|old| self.counts.subtract(old));
            }
            ConsumerRecord::TargetEpoch(value) => {
                (self.target_epoch, self.target_wall_ms) = value
                    .map_or((FIRST_EPOCH, 0), |it| (it.assignment_epoch, it.assignment_timestamp));
            }
            ConsumerRecord::Target(id, value) => _ = self.targets.set(id, value.map(target::read)),
            ConsumerRecord::Holding(id, value) => {
                let holding = value.map(Holding::from);
                self.counts.held.add(holding.iter().flat_map(Holding::partitions));
                let old = self.holdings.set(id, holding);
                self.counts.held.subtract(old.iter().flat_map(Holding::partitions));
            }
            ConsumerRecord::Regex(regex, value) => {
                let topics = value.map(|value| member::sorted(value.topics));
                self.matched_at.remove(&regex);
                self.counts.topics.add(topics.iter().flatten());
                self.counts.topics.subtract(self.matches.set(regex, topics).iter().flatten());
            }
        }
    }

    /// The records that delete the group.
    pub fn tombstones(&self) -> impl Iterator<Item = ConsumerRecord> {
        let members = self.members.keys().flat_map(Self::member_tombstones);
        let regexes = self.matches.keys().map(|regex| ConsumerRecord::Regex(regex.clone(), None));
        members
            .chain(regexes)
            .chain([ConsumerRecord::TargetEpoch(None), ConsumerRecord::Epoch(None)])
    }

    fn member_tombstones(id: &Str) -> [ConsumerRecord; 3] {
        [
            ConsumerRecord::Holding(id.clone(), None),
            ConsumerRecord::Target(id.clone(), None),
            ConsumerRecord::Member(id.clone(), None),
        ]
    }

    pub fn state(&self) -> &'static str {
        if self.members.is_empty() {
            "Empty"
        } else if self.epoch > self.target_epoch {
            "Assigning"
        } else if self.members.keys().all(|id| self.holding(id).has_reached(self.target_epoch)) {
            "Stable"
        } else {
            "Reconciling"
        }
    }

    pub fn reads(&self, topic: &Str) -> bool {
        self.counts.topics.contains_key(topic)
    }

    pub fn bytes(&self) -> usize {
        let Counts { topics, regexes, assignors, held, classic_protocols, .. } = &self.counts;
        let counts = [topics, regexes, assignors, classic_protocols].map(Tally::bytes);
        let assignments = self.targets.bytes() + self.holdings.bytes() + held.bytes();
        let matches = self.matches.bytes() + self.matched_at.bytes();
        self.members.bytes() + assignments + matches + counts.iter().sum::<usize>()
    }

    /// Starts the timeouts of a group that was made from records.
    pub fn resume(&mut self, step: &Step<'_, '_>) {
        for id in self.members.keys().cloned().collect::<Vec<_>>() {
            self.renew_session(&id, step);
            self.time_revocation(&id, step);
        }
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.timeouts.next_deadline()
    }

    /// A member that has missed a deadline, and is to be removed.
    pub fn pop_overdue(&mut self, step: &Step<'_, '_>) -> Option<Str> {
        let (id, timeout) = self.timeouts.pop_due(step.now)?;
        let lapse = match timeout {
            Timeout::Session => "its session has expired",
            Timeout::Revocation => "it has not given up its partitions",
            Timeout::Join => "it has not rejoined",
            Timeout::Sync => "it has not synced",
        };
        info!("removing member {id:?} from group {:?}: {lapse}", step.group_id);
        Some(id)
    }

    fn holding(&self, id: &Str) -> &Holding {
        static NOTHING: Holding = Holding::NOTHING;
        self.holdings.get(id).unwrap_or(&NOTHING)
    }

    /// What is assigned to the member, and what it has yet to give up.
    pub fn held_by(&self, id: &Str) -> Assignment {
        holding::by_topic(self.holding(id).partitions())
    }

    fn target(&self, id: &Str) -> &Assignment {
        static NOTHING: Assignment = Assignment::new();
        self.targets.get(id).unwrap_or(&NOTHING)
    }

    fn renew_session(&mut self, id: &Str, step: &Step<'_, '_>) {
        let deadline = match &self.members[id].classic {
            Some(classic) => step.after(classic.session_timeout_ms),
            None => {
                step.now + step.image.group_config(step.settings, step.group_id).session_timeout
            }
        };
        self.timeouts.set((id.clone(), Timeout::Session), deadline);
    }

    fn time_revocation(&mut self, id: &Str, step: &Step<'_, '_>) {
        let (member, holding) = (&self.members[id], self.holding(id));
        let key = (id.clone(), Timeout::Revocation);
        let is_revoking = holding.progress == Progress::Revoking && !holding.revoking.is_empty();
        if is_revoking && member.classic.is_none() {
            self.timeouts.set(key, step.after(member.rebalance_timeout_ms));
        } else {
            self.timeouts.cancel(&key);
        }
    }

    fn cancel_timeouts(&mut self, id: &Str, timeouts: &[Timeout]) {
        timeouts.iter().for_each(|timeout| self.timeouts.cancel(&(id.clone(), *timeout)));
    }
}

#[cfg(test)]
impl ConsumerGroup {
    /// All that its records decide.
    pub fn durable(&self) -> String {
        let epochs = (self.epoch, self.topics_hash, self.target_epoch, self.target_wall_ms);
        let Self { members, targets, holdings, matches, counts, .. } = self;
        format!("{epochs:?} {members:?} {targets:?} {holdings:?} {matches:?} {counts:?}")
    }
}

impl Default for ConsumerGroup {
    fn default() -> Self {
        Self {
            epoch: FIRST_EPOCH,
            topics_hash: 0,
            members: Roster::default(),
            target_epoch: FIRST_EPOCH,
            target_wall_ms: 0,
            targets: Weighed::default(),
            holdings: Weighed::default(),
            matches: Weighed::default(),
            counts: Counts::default(),
            hashed_at: 0,
            matched_at: Weighed::default(),
            last_written: Offset::NONE,
            timeouts: Timers::default(),
        }
    }
}

impl Counts {
    fn add(&mut self, member: &Member) {
        self.topics.add(&member.topics);
        self.regexes.add(&member.regex);
        self.assignors.add(&member.assignor);
        self.classic_members += usize::from(member.classic.is_some());
        self.classic_protocols.add(member.classic_protocols().iter().map(|it| &it.name));
    }

    fn subtract(&mut self, member: &Member) {
        self.topics.subtract(&member.topics);
        self.regexes.subtract(&member.regex);
        self.assignors.subtract(&member.assignor);
        self.classic_members -= usize::from(member.classic.is_some());
        self.classic_protocols.subtract(member.classic_protocols().iter().map(|it| &it.name));
    }
}
