//! Passes over all groups, in slices, that delete what has expired and the offsets of deleted
//! topics.

use std::cell::LazyCell;
use std::collections::BTreeSet;
use std::ops::Bound;
use std::time::Instant;

use protocol::{Str, TopicId};

use super::offsets::{Commit, Key, Slot};
use super::state::Membership;
use super::step::TopicIds;
use super::{Group, Groups, Step};
use crate::coordinator::Turn;

/// How many groups and offsets one turn looks at.
const ITEMS_PER_SLICE: usize = 256;

#[derive(Default)]
pub(super) struct Sweeper {
    next_expiry: Option<Instant>,
    /// For the next pass.
    deleted_topics: BTreeSet<(Str, TopicId)>,
    pass: Option<Pass>,
    /// Set while there is work that need not wait.
    busy_since: Option<Instant>,
}

struct Pass {
    expires: bool,
    deleted_topics: BTreeSet<(Str, TopicId)>,
    /// The groups that are left.
    from: Bound<Str>,
    /// The group that a slice ended in, and its last key.
    unfinished: Option<(Str, Key)>,
}

/// From when a group's offsets are kept for `offsets.retention.minutes`.
#[derive(Clone, Copy)]
pub(super) enum Retention {
    FromCommit,
    From {
        wall_ms: i64,
    },
    /// None of them expires for now.
    Suspended,
}

impl Sweeper {
    pub fn start(&mut self, turn: &Turn<'_>) {
        self.next_expiry = turn.now.checked_add(turn.settings.groups.retention_check_interval);
    }

    /// Only a topic that was seen to go counts. One that is merely missing may be yet to appear.
    pub fn note_deletions(&mut self, earlier: &TopicIds, turn: &Turn<'_>) {
        for (name, id) in earlier.iter().filter(|(_, id)| turn.image.topic_by_id(**id).is_none()) {
            self.deleted_topics.insert((name.clone(), *id));
            self.busy_since = Some(turn.now);
        }
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.busy_since.or(self.next_expiry)
    }

    fn take_pass(&mut self, turn: &Turn<'_>) -> Option<Pass> {
        if self.pass.is_some() {
            return self.pass.take();
        }
        let expires = self.next_expiry.is_some_and(|at| at <= turn.now);
        if expires {
            self.start(turn);
        }
        let deleted_topics = std::mem::take(&mut self.deleted_topics);
        let is_due = expires || !deleted_topics.is_empty();
        is_due.then_some(Pass { expires, deleted_topics, from: Bound::Unbounded, unfinished: None })
    }
}

impl Groups {
    pub(super) fn sweep(&mut self, turn: &mut Turn<'_>) {
        let Some(mut pass) = self.sweeper.take_pass(turn) else { return };
        let mut budget = ITEMS_PER_SLICE;
        while budget > 0 {
            let next = self.table.range((pass.from.clone(), Bound::Unbounded)).next();
            let Some(id) = next.map(|(id, _)| id.clone()) else { break };
            self.visit(&id, turn, |group, step| pass.visit(group, &mut budget, step));
        }
        let sweeper = &mut self.sweeper;
        sweeper.pass = (budget == 0).then_some(pass);
        let is_busy = sweeper.pass.is_some() || !sweeper.deleted_topics.is_empty();
        sweeper.busy_since = is_busy.then_some(turn.now);
    }
}

impl Pass {
    fn visit(&mut self, group: &mut Group, budget: &mut usize, step: &mut Step<'_, '_>) {
        let id = step.group_id.clone();
        let last = self.unfinished.take().filter(|(unfinished, _)| *unfinished == id);
        let from = last.map_or(Bound::Unbounded, |(_, key)| Bound::Excluded(key));
        let slots: Vec<_> = group.offsets.range((from, Bound::Unbounded)).take(*budget).collect();
        let last = slots.get(*budget - 1).map(|(key, _)| (*key).clone());
        *budget -= slots.len().max(1);

        let retention = match &group.membership {
            _ if !self.expires || step.image.layers(step.settings).is_held() => {
                Retention::Suspended
            }
            Membership::Classic(group) => group.retention(),
            Membership::Consumer(_) => Retention::FromCommit,
        };
        let subscriptions = LazyCell::new(|| group.subscriptions());
        let is_doomed = |(topic, _): &Key, slot: &Slot| {
            let has_expired = |commit| has_expired(commit, retention, step);
            slot.commits().all(|commit| self.is_deleted(topic, commit.value.topic_id))
                || slot.pending.is_empty()
                    && slot.commits().all(has_expired)
                    && !subscriptions.contains(topic)
        };
        let doomed = slots.into_iter().filter(|(key, slot)| is_doomed(key, slot));
        let doomed = doomed.map(|(key, _)| key.clone()).collect();
        drop(subscriptions);
        group.delete_offsets(doomed, step);

        let is_awaited = matches!(&group.membership, Membership::Classic(it) if it.has_invited());
        if self.expires && group.offsets.is_empty() && !group.has_members() && !is_awaited {
            group.dissolve(step);
        }
        self.unfinished = last.map(|key| (id.clone(), key));
        self.from =
            if self.unfinished.is_some() { Bound::Included(id) } else { Bound::Excluded(id) };
    }

    /// An offset without a topic id goes by the name alone.
    fn is_deleted(&self, name: &Str, id: TopicId) -> bool {
        let first = self.deleted_topics.range((name.clone(), id)..).next();
        first.is_some_and(|first| first.0 == *name && (id == TopicId::ZERO || first.1 == id))
    }
}

fn has_expired(commit: &Commit, retention: Retention, turn: &Turn<'_>) -> bool {
    let since_ms = match retention {
        Retention::FromCommit => commit.value.commit_timestamp,
        // A group may go on committing after its last member has left.
        Retention::From { wall_ms } => wall_ms.max(commit.value.commit_timestamp),
        Retention::Suspended => return false,
    };
    let expiry_ms = match commit.value.expire_timestamp {
        -1 => since_ms.saturating_add(turn.settings.groups.offsets_retention_ms),
        own => own,
    };
    turn.wall_ms >= expiry_ms
}
