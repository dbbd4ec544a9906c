//! The assignors of consumer groups: subscriptions in, each member's partitions out.

#[cfg(test)]
mod tests;
mod uniform;

use std::collections::{BTreeMap, BTreeSet};

use protocol::{PartitionIndex, Str, TopicId};

pub(crate) type Assignment = BTreeMap<TopicId, BTreeSet<PartitionIndex>>;

const SEAT_BYTES: usize = 2 * size_of::<usize>() + size_of::<Vec<()>>();

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Assignor {
    /// Evens out the members' partition counts, and moves few partitions to do so.
    Uniform,
    /// Gives each member a run of each topic, so that partitions with the same index meet.
    Range,
}

/// A member, as an assignor sees it.
pub(crate) struct Subscriber<'a> {
    pub(crate) member_id: &'a Str,
    pub(crate) instance_id: Option<&'a Str>,
    pub(crate) topics: &'a BTreeSet<TopicId>,
    /// Its last target. It may name partitions that are gone, or that it no longer subscribes to.
    pub(crate) current: &'a Assignment,
}

/// Topics that have the same subscribers. If all members subscribe alike, there is only one.
struct Audience {
    /// Positions among the members, ascending. There is at least one.
    members: Vec<usize>,
    /// With their partition counts.
    topics: Vec<(TopicId, usize)>,
}

impl Assignor {
    pub(crate) fn from_name(name: &str) -> Option<Self> {
        [Self::Uniform, Self::Range].into_iter().find(|assignor| assignor.name() == name)
    }

    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Uniform => "uniform",
            Self::Range => "range",
        }
    }

    /// Gives each partition of a subscribed topic to one subscriber. In the members' order.
    /// `has_room` is first told what that will take, beside the assignments.
    pub(crate) fn assign(
        self,
        members: &[Subscriber<'_>],
        partition_counts: &BTreeMap<TopicId, i32>,
        has_room: impl FnOnce(usize) -> bool,
    ) -> Option<Vec<Assignment>> {
        let audiences = audiences(members, partition_counts, has_room)?;
        Some(match self {
            Self::Uniform => uniform::assign(members, audiences),
            Self::Range => assign_ranges(members, audiences),
        })
    }
}

fn audiences(
    members: &[Subscriber<'_>],
    counts: &BTreeMap<TopicId, i32>,
    has_room: impl FnOnce(usize) -> bool,
) -> Option<Vec<Audience>> {
    // Members that subscribe alike form a class, so each distinct subscription is walked once.
    let mut classes = BTreeMap::<_, Vec<usize>>::new();
    let mut positions = 0..;
    for run in members.chunk_by(|a, b| std::ptr::eq(a.topics, b.topics)) {
        classes.entry(run[0].topics).or_default().extend(positions.by_ref().take(run.len()));
    }
    let mut classes_by_topic = BTreeMap::<TopicId, Vec<usize>>::new();
    for (class, topics) in classes.keys().enumerate() {
        topics.iter().for_each(|&topic| classes_by_topic.entry(topic).or_default().push(class));
    }
    let mut topics_by_classes = BTreeMap::<_, Vec<_>>::new();
    for (topic, classes) in classes_by_topic {
        if let Some(&count @ 1..) = counts.get(&topic) {
            topics_by_classes.entry(classes).or_default().push((topic, count as usize));
        }
    }
    let classes: Vec<_> = classes.into_values().collect();
    // A member has a seat in each of its audiences. Its first is part of the member.
    let seats: usize = topics_by_classes.keys().flatten().map(|&it| classes[it].len()).sum();
    if !has_room(seats.saturating_sub(members.len()) * SEAT_BYTES) {
        return None;
    }
    let audiences = topics_by_classes.into_iter().map(|(subscribed, topics)| {
        let mut members: Vec<_> = subscribed.iter().flat_map(|&it| &classes[it]).copied().collect();
        members.sort();
        Audience { members, topics }
    });
    Some(audiences.collect())
}

fn assign_ranges(members: &[Subscriber<'_>], audiences: Vec<Audience>) -> Vec<Assignment> {
    // A static member keeps its rank, and so its ranges, when it returns with another member id.
    let mut ranked: Vec<_> = (0..members.len()).collect();
    ranked.sort_by_key(|&member| {
        let Subscriber { member_id, instance_id, .. } = members[member];
        (instance_id.is_none(), instance_id, member_id)
    });
    let mut ranks = vec![0; members.len()];
    ranked.into_iter().enumerate().for_each(|(rank, member)| ranks[member] = rank);

    let mut assignments = vec![Assignment::new(); members.len()];
    for Audience { mut members, topics } in audiences {
        members.sort_unstable_by_key(|&member| ranks[member]);
        for (topic, count) in topics {
            let (share, extra) = (count / members.len(), count % members.len());
            let mut indexes = (0..).map(PartitionIndex);
            for (rank, &member) in members.iter().enumerate().take(count) {
                let run = indexes.by_ref().take(share + usize::from(rank < extra));
                assignments[member].insert(topic, run.collect());
            }
        }
    }
    assignments
}
