//! The group coordinator: groups of both protocols, and their committed offsets.
//!
//! Every call visits one [`Group`], with a [`Step`] for all that lies outside it.

mod admin;
mod assignor;
mod classic;
mod classic_calls;
mod consumer;
mod migration;
mod offsets;
pub(crate) mod pattern;
mod record;
mod roster;
mod state;
mod step;
mod survey;
mod sweep;
mod table;
#[cfg(test)]
mod tests;
mod weighed;

use std::time::Instant;

pub(crate) use admin::{DeleteGroup, DescribeClassicGroup, DescribeConsumerGroup, ListGroups};
pub(crate) use classic::topics_of_member;
pub(crate) use classic_calls::{Heartbeat, JoinGroup, LeaveGroup, SyncGroup};
pub(crate) use consumer::{ConsumerHeartbeat, Refusal};
pub(crate) use offsets::{CommitOffsets, DeleteOffsets, FetchOffsets, no_offset};
use protocol::records::Outcome;
use protocol::{DecodeError, Offset, ProducerId, Str};
use record::Record;
use state::Group;
use step::{Shared, Step};
pub(crate) use survey::SurveyGroups;
use sweep::Sweeper;
use table::Table;

use super::{Coordinator, Entry, Turn};

/// How many timeouts one turn acts on.
const TIMEOUTS_PER_SLICE: usize = 32;

/// The groups of one partition of `__consumer_offsets`.
#[derive(Default)]
pub(crate) struct Groups {
    table: Table,
    shared: Shared,
    sweeper: Sweeper,
}

/// Where a member calls from.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Client {
    pub id: Str,
    pub host: Str,
}

impl Groups {
    /// A group that does not exist is visited as a blank one, which stays if a record is written.
    fn visit<T>(
        &mut self,
        group_id: &Str,
        turn: &mut Turn<'_>,
        act: impl FnOnce(&mut Group, &mut Step<'_, '_>) -> T,
    ) -> T {
        let mut step = Step::new(group_id, turn, &mut self.shared, self.table.bytes());
        let outcome = self.table.update(group_id, |group| act(group, &mut step));
        turn.end_batch();
        outcome
    }
}

impl Coordinator for Groups {
    fn replay(&mut self, entry: Entry) -> Result<(), DecodeError> {
        if let Some((group_id, record)) = Record::decode(&entry.key, entry.value.as_ref())? {
            let journal = &mut self.shared.journal;
            self.table.update(&group_id, |group| {
                group.apply(record, &mut journal.at(&group_id, entry.offset, entry.producer_id));
            });
        }
        Ok(())
    }

    fn replay_marker(&mut self, offset: Offset, producer_id: ProducerId, outcome: Outcome) {
        let journal = &mut self.shared.journal;
        for (group_id, key) in journal.end_transaction(producer_id) {
            self.table.update(&group_id, |group| {
                group.offsets.decide(key, outcome, &mut journal.at(&group_id, offset, producer_id));
            });
        }
    }

    fn start(&mut self, turn: &mut Turn<'_>) {
        self.shared.start(turn);
        self.sweeper.start(turn);
        let in_use = self.table.iter().filter(|(_, group)| group.has_members());
        for group_id in in_use.map(|(id, _)| id.clone()).collect::<Vec<_>>() {
            self.visit(&group_id, turn, Group::resume);
        }
    }

    fn deadline(&self) -> Option<Instant> {
        let deadlines =
            [self.table.deadline(), self.sweeper.deadline(), self.shared.resolver.deadline()];
        deadlines.into_iter().flatten().min()
    }

    fn wake(&mut self, turn: &mut Turn<'_>) {
        for _ in 0..TIMEOUTS_PER_SLICE {
            let Some(group_id) = self.table.pop_due(turn.now) else { break };
            self.visit(&group_id, turn, Group::time_out);
        }
        self.resolve_regexes(turn);
        self.sweep(turn);
    }

    fn metadata_changed(&mut self, turn: &mut Turn<'_>) {
        if let Some(earlier) = self.shared.topics.follow(turn.image)
            && !self.table.is_empty()
        {
            self.sweeper.note_deletions(&earlier, turn);
        }
    }

    fn committed(&mut self, high_watermark: Offset) {
        self.shared.journal.commit(high_watermark);
    }
}
