//! Finds the topics that members' regexes match, one regex at a time and in slices.

use std::collections::VecDeque;
use std::ops::Bound;
use std::sync::Arc;
use std::time::Instant;

use protocol::Str;
use protocol::messages::group_log::ConsumerGroupRegularExpressionValue;

use super::ConsumerGroup;
use crate::acl::{Operation, Resource, Subject};
use crate::coordinator::Turn;
use crate::coordinator::group::pattern::Pattern;
use crate::coordinator::group::record::ConsumerRecord;
use crate::coordinator::group::state::Membership;
use crate::coordinator::group::step::TopicIds;
use crate::coordinator::group::{Groups, Step};

const TOPICS_PER_SLICE: usize = 128;
/// A name may take time in proportion to the automaton's size, so a larger one gets fewer.
const AUTOMATON_BYTES_PER_SLICE: usize = 1 << 20;
/// A regex that finds the queue full is asked for again at its member's next heartbeat.
const QUEUE_LENGTH_MAX: usize = 256;

#[derive(Default)]
pub(crate) struct Resolver {
    /// Group ids and regexes, with the member that asked first. The first is being searched for.
    queue: VecDeque<((Str, Str), Option<Subject>)>,
    search: Option<Search>,
    busy_since: Option<Instant>,
}

struct Search {
    pattern: Pattern,
    /// The topics as they were at the start, and the watch's version of them.
    topics: TopicIds,
    names_version: u64,
    from: Bound<Str>,
    matches: Vec<Str>,
}

impl Resolver {
    pub(crate) fn deadline(&self) -> Option<Instant> {
        self.busy_since.filter(|_| !self.queue.is_empty())
    }
}

impl Search {
    /// Returns whether it has seen every topic.
    fn advance(&mut self, is_visible: impl Fn(&str) -> bool) -> bool {
        let names = self.topics.range((self.from.clone(), Bound::Unbounded));
        let mut names = names.map(|(name, _)| name);
        let count = AUTOMATON_BYTES_PER_SLICE / self.pattern.size_bytes().max(1);
        let slice = names.by_ref().take(count.clamp(1, TOPICS_PER_SLICE));
        let matches = slice.filter(|name| self.pattern.matches(name) && is_visible(name));
        self.matches.extend(matches.cloned());
        names.next().map(|next| self.from = Bound::Included(next.clone())).is_none()
    }
}

impl Groups {
    pub(in crate::coordinator::group) fn resolve_regexes(&mut self, turn: &mut Turn<'_>) {
        let resolver = &mut self.shared.resolver;
        let Some(((group_id, regex), subject)) = resolver.queue.front().cloned() else { return };
        resolver.busy_since = Some(turn.now);
        let search = resolver.search.take().or_else(|| {
            Some(Search {
                pattern: Pattern::new(&regex).ok()?,
                topics: Arc::clone(turn.image.topic_ids()),
                names_version: self.shared.topics.names_version,
                from: Bound::Unbounded,
                matches: Vec::new(),
            })
        });
        let Some(mut search) = search else {
            resolver.queue.pop_front();
            return;
        };
        let is_visible = |name: &str| {
            turn.settings.authorizer.as_ref().zip(subject.as_ref()).is_none_or(|(policy, it)| {
                let permitted = policy.permitted(turn.image.acls(), it, Resource::Topic(name));
                permitted.contains(Operation::Describe)
            })
        };
        if !search.advance(is_visible) {
            resolver.search = Some(search);
            return;
        }
        resolver.queue.pop_front();
        self.visit(&group_id, turn, |group, step| {
            if let Membership::Consumer(group) = &mut group.membership {
                group.take_matches(regex, search, step);
            }
        });
    }
}

impl ConsumerGroup {
    /// Has the member's regex resolved, if the topics or the ACLs have changed since it last was.
    pub(super) fn refresh_regex(
        &self,
        id: &Str,
        subject: Option<&Subject>,
        step: &mut Step<'_, '_>,
    ) {
        let Some(regex) = &self.members[id].regex else { return };
        if self.matched_at.get(regex) == Some(&step.shared.topics.names_version) {
            return;
        }
        let (wish, now) = ((step.group_id.clone(), regex.clone()), step.now);
        let resolver = &mut step.shared.resolver;
        if resolver.queue.len() < QUEUE_LENGTH_MAX && resolver.queue.iter().all(|it| it.0 != wish) {
            resolver.queue.push_back((wish, subject.cloned()));
            resolver.busy_since = Some(now);
        }
    }

    fn take_matches(&mut self, regex: Str, search: Search, step: &mut Step<'_, '_>) {
        if !self.counts.regexes.contains_key(&regex) {
            return;
        }
        let (old, topics) = (self.matches.get(&regex), search.matches);
        if old != Some(&topics) {
            let moves_topics = old.is_some() || !topics.is_empty();
            // The count of subscribed topics takes as much again, and its nodes are half empty.
            if !step.has_room(3 * self.matches.growth(&regex, &topics)) {
                return;
            }
            let (version, timestamp) = (search.names_version as i64, step.wall_ms);
            let value = ConsumerGroupRegularExpressionValue { topics, version, timestamp };
            self.record(ConsumerRecord::Regex(regex.clone(), Some(value)), step);
            if moves_topics {
                self.raise_epoch(step);
            }
        }
        self.matched_at.insert(regex, search.names_version);
    }
}
