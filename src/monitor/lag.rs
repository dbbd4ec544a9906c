//! Consumer lag. Groups' offsets are asked for first, so that no high watermark is older than they.

use std::collections::{BTreeMap, BTreeSet};

use protocol::progress::{
    DescribeProgressRequest, DescribeProgressResponse, GroupProgress, TopicOffsets,
};
use protocol::{BrokerId, Offset, PartitionIndex, Str};
use status::snapshot::{Group, GroupTopic, Progress};
use status::{Scope, Snapshot};

use crate::coordinator::Kind;
use crate::metadata::{Image, Partition};
use crate::node::{Findings, Inquiries};

type HighWatermarks = foldhash::HashMap<Str, BTreeMap<PartitionIndex, Offset>>;

pub(super) fn describe_groups(
    snapshot: &mut Snapshot,
    image: &Image,
    scope: Scope,
    mut inquire: impl FnMut(Inquiries) -> Option<Findings>,
) {
    let (mut silent, mut lacking) = (BTreeSet::new(), BTreeSet::new());
    let mut ask = |mut inquiries: Inquiries| -> Vec<(BrokerId, DescribeProgressResponse)> {
        // No broker is waited for twice.
        inquiries.retain(|(id, _)| !silent.contains(&id.0));
        let asked: Vec<_> = inquiries.iter().map(|(id, _)| (*id, None)).collect();
        let findings = if asked.is_empty() { None } else { inquire(inquiries) }.unwrap_or(asked);
        for (id, response) in &findings {
            silent.extend(response.is_none().then_some(id.0));
            lacking.extend(response.as_ref().filter(|it| it.lacks_groups).map(|_| id.0));
        }
        findings.into_iter().filter_map(|(id, response)| Some((id, response?))).collect()
    };

    let is_wanted = |id: &BrokerId| scope == Scope::Cluster || id.0 == snapshot.node.id;
    let request = DescribeProgressRequest { include_groups: true, topics: Vec::new() };
    let coordinators = leaders(image, Kind::Group.topic()).into_iter().filter(is_wanted);
    let coordinators = ask(coordinators.map(|id| (id, request.clone())).collect());

    let groups = coordinators.iter().flat_map(|(_, response)| &response.groups);
    let topics = groups.flat_map(|group| &group.committed).map(|it| &it.topic);
    let mut inquiries = BTreeMap::<_, DescribeProgressRequest>::new();
    for topic in topics.collect::<BTreeSet<_>>() {
        for leader in leaders(image, topic) {
            inquiries.entry(leader).or_default().topics.push(topic.clone());
        }
    }
    let mut ends = HighWatermarks::default();
    let responses = ask(inquiries.into_iter().collect());
    for TopicOffsets { topic, offsets } in responses.into_iter().flat_map(|it| it.1.high_watermarks)
    {
        ends.entry(topic).or_default().extend(offsets);
    }

    for (coordinator, response) in &coordinators {
        let describe = |group| describe(group, *coordinator, image, &ends);
        snapshot.groups.extend(response.groups.iter().map(describe));
    }
    // While a coordinator changes brokers, both may answer.
    snapshot.groups.sort_by(|a, b| a.name.cmp(&b.name));
    snapshot.groups.dedup_by(|a, b| a.name == b.name);
    snapshot.silent_brokers = silent.union(&lacking).copied().collect();
}

fn partitions<'a>(image: &'a Image, topic: &str) -> &'a [Partition] {
    image.topic(topic).map_or(&[], |topic| &topic.partitions)
}

fn leaders(image: &Image, topic: &str) -> BTreeSet<BrokerId> {
    let leaders = partitions(image, topic).iter().map(|partition| partition.leader);
    leaders.filter(|&leader| leader != BrokerId::NONE).collect()
}

/// Leaves out offsets that stand for none, and those of partitions that do not exist.
fn describe(
    group: &GroupProgress,
    coordinator: BrokerId,
    image: &Image,
    ends: &HighWatermarks,
) -> Group {
    let describe_topic = |TopicOffsets { topic, offsets }: &TopicOffsets| {
        let (count, ends) = (partitions(image, topic).len() as i32, ends.get(topic));
        let real =
            offsets.iter().filter(|(index, offset)| (0..count).contains(&index.0) && offset.0 >= 0);
        let progress = real.map(|(index, committed)| Progress {
            index: index.0,
            committed_offset: committed.0,
            lag: ends
                .and_then(|ends| ends.get(index))
                .map(|end| end.0.saturating_sub(committed.0).max(0) as u64),
        });
        GroupTopic { name: topic.to_string(), partitions: progress.collect() }
    };
    let topics = group.committed.iter().map(describe_topic);
    Group {
        name: group.id.to_string(),
        coordinator: coordinator.0,
        state: group.state.to_string(),
        members: group.members.into(),
        topics: topics.filter(|topic| !topic.partitions.is_empty()).collect(),
    }
}
