//! One group: its offsets, and its members under either protocol.

use std::collections::BTreeSet;
use std::time::Instant;

use protocol::{ProducerId, Str};

use super::Step;
use super::classic::ClassicGroup;
use super::consumer::ConsumerGroup;
use super::offsets::{Key, Offsets, Origin};
use super::record::{ConsumerRecord, Record};

#[derive(Default)]
pub(super) struct Group {
    pub membership: Membership,
    pub offsets: Offsets,
    /// Whether it has had a record since its last tombstone.
    pub is_recorded: bool,
    /// When the table will next wake it.
    pub alarm: Option<Instant>,
}

/// A group that only keeps offsets is a classic one that nobody has joined.
pub(super) enum Membership {
    Classic(Box<ClassicGroup>),
    Consumer(Box<ConsumerGroup>),
}

/// The topics that a group's members read.
pub(super) enum Subscriptions<'a> {
    /// Any topic may be among them.
    Unreadable,
    Classic(BTreeSet<Str>),
    Consumer(&'a ConsumerGroup),
}

impl Group {
    /// Without members or offsets. The last part is for what its emptied maps keep.
    const BYTES: usize = 2 * size_of::<(Str, Self)>() + size_of::<ConsumerGroup>() + 1024;

    /// Writes a record, and makes the change that replaying it would.
    pub fn record(&mut self, record: Record, step: &mut Step<'_, '_>) {
        self.record_in(ProducerId::NONE, record, step);
    }

    /// The same, within a producer's transaction.
    pub fn record_in(&mut self, producer_id: ProducerId, record: Record, step: &mut Step<'_, '_>) {
        let offset = record.write(step);
        self.apply(record, &mut step.shared.journal.at(step.group_id, offset, producer_id));
    }

    /// Compaction may have removed the tombstones between one protocol's records and the other's,
    /// or what a tombstone deletes.
    pub fn apply(&mut self, record: Record, origin: &mut Origin<'_>) {
        self.is_recorded |= !record.is_tombstone();
        match (record, &mut self.membership) {
            (Record::Offset(key, value), _) => self.offsets.apply(key, value, origin),
            (Record::Classic(Some(value)), membership) => {
                *membership = Membership::Classic(Box::new(ClassicGroup::restore(value)));
            }
            (Record::Classic(None), Membership::Classic(_))
            | (Record::Consumer(ConsumerRecord::Epoch(None)), Membership::Consumer(_)) => {
                (self.membership, self.is_recorded) = Default::default();
            }
            (Record::Consumer(record), Membership::Consumer(group)) => group.apply(record),
            (Record::Consumer(record), membership) if !record.is_tombstone() => {
                let mut group = Box::<ConsumerGroup>::default();
                group.apply(record);
                *membership = Membership::Consumer(group);
            }
            (Record::Classic(None) | Record::Consumer(_), _) => {}
        }
    }

    pub fn exists(&self) -> bool {
        self.is_recorded || !self.offsets.is_empty()
    }

    pub fn has_members(&self) -> bool {
        match &self.membership {
            Membership::Classic(group) => !group.is_empty(),
            Membership::Consumer(group) => !group.members.is_empty(),
        }
    }

    pub fn subscriptions(&self) -> Subscriptions<'_> {
        match &self.membership {
            Membership::Classic(group) => {
                group.subscribed_topics().map_or(Subscriptions::Unreadable, Subscriptions::Classic)
            }
            Membership::Consumer(group) => Subscriptions::Consumer(group),
        }
    }

    pub fn bytes(&self) -> usize {
        let membership = match &self.membership {
            Membership::Classic(group) => group.bytes(),
            Membership::Consumer(group) => group.bytes(),
        };
        Self::BYTES + membership + self.offsets.bytes()
    }

    /// What the group itself adds to the cost of the first thing that it holds.
    pub fn founding_bytes(&self, id: &Str) -> usize {
        if self.exists() { 0 } else { Self::BYTES + id.len() }
    }

    /// Gives every member a whole session to find the new coordinator.
    pub fn resume(&mut self, step: &mut Step<'_, '_>) {
        match &mut self.membership {
            Membership::Classic(group) => group.resume(step),
            Membership::Consumer(group) => group.resume(step),
        }
    }

    pub fn deadline(&self) -> Option<Instant> {
        match &self.membership {
            Membership::Classic(group) => group.deadline(),
            Membership::Consumer(group) => group.deadline(),
        }
    }

    /// Acts on one timeout, if any has passed.
    pub fn time_out(&mut self, step: &mut Step<'_, '_>) {
        match &mut self.membership {
            Membership::Classic(group) => group.time_out(step),
            Membership::Consumer(group) => {
                if let Some(member_id) = group.pop_overdue(step) {
                    self.remove_consumers(&BTreeSet::from([member_id]), step);
                }
            }
        }
    }

    pub fn delete_offsets(&mut self, keys: Vec<Key>, step: &mut Step<'_, '_>) {
        for key in keys {
            step.spread(key.0.len());
            self.record(Record::Offset(key, None), step);
        }
    }

    /// Deletes all but the offsets.
    pub fn dissolve(&mut self, step: &mut Step<'_, '_>) {
        let tombstones = match &self.membership {
            Membership::Classic(_) => vec![Record::Classic(None)],
            Membership::Consumer(group) => group.tombstones().map(Record::Consumer).collect(),
        };
        tombstones.into_iter().for_each(|tombstone| self.record(tombstone, step));
    }
}

impl Default for Membership {
    fn default() -> Self {
        Self::Classic(Box::default())
    }
}

impl Subscriptions<'_> {
    pub fn contains(&self, topic: &Str) -> bool {
        match self {
            Self::Unreadable => true,
            Self::Classic(topics) => topics.contains(topic),
            Self::Consumer(group) => group.reads(topic),
        }
    }
}
