//! The list of groups, and the offsets of the one that is open. Those far behind come first.

use std::cmp::Reverse;
use std::hash::{DefaultHasher, Hash, Hasher};

use serde_json::{Value, json};

use super::listing::listing;
use super::query::Query;
use crate::Snapshot;
use crate::snapshot::{Group, Progress};

/// A client may choose a name of 32 KiB.
const NAME_CHARS_MAX: usize = 250;
const TOPICS_SHOWN_MAX: usize = 3;

pub(super) fn list(snapshot: &Snapshot, query: &Query) -> Value {
    let filter = query.filter("groups");
    let mut groups = Vec::from_iter(snapshot.groups.iter().filter(|it| filter.matches(&it.name)));
    groups.sort_by_cached_key(|group| rank(lag(group)));
    listing(&groups, query.page("groups"), |group| row(group))
}

pub(super) fn opened(snapshot: &Snapshot, query: &Query) -> Option<Value> {
    let wanted = query.get("group")?;
    let group = snapshot.groups.iter().find(|group| key(group) == wanted)?;
    let mut offsets: Vec<(&str, &Progress)> = Vec::new();
    for topic in &group.topics {
        offsets.extend(topic.partitions.iter().map(|progress| (topic.name.as_str(), progress)));
    }
    offsets.sort_by_key(|(_, progress)| rank(progress.lag));
    let offsets = listing(&offsets, query.page("offsets"), |(topic, progress)| {
        let Progress { index, committed_offset, lag } = progress;
        json!({ "topic": topic, "index": index, "committedOffset": committed_offset, "lag": lag })
    });
    Some(json!({ "name": shortened(&group.name), "offsets": offsets }))
}

fn row(group: &Group) -> Value {
    let topics = group.topics.iter().take(TOPICS_SHOWN_MAX).map(|topic| topic.name.as_str());
    json!({
        "key": key(group),
        "name": shortened(&group.name),
        "state": group.state,
        "members": group.members,
        "coordinator": group.coordinator,
        "topics": Value::from_iter(topics),
        "moreTopics": group.topics.len().saturating_sub(TOPICS_SHOWN_MAX),
        "lag": lag(group),
    })
}

fn lag(group: &Group) -> Option<u64> {
    group.topics.iter().try_fold(0u64, |sum, topic| Some(sum.saturating_add(topic.lag()?)))
}

/// An unknown lag, then by powers of ten from 10,000 up: rows that keep up also keep their places.
fn rank(lag: Option<u64>) -> impl Ord {
    Reverse(lag.map_or(u32::MAX, |lag| lag.max(1_000).ilog10()))
}

/// Stands for a name that may be too long for an address.
fn key(group: &Group) -> String {
    let mut hasher = DefaultHasher::new();
    group.name.hash(&mut hasher);
    format!("{:016x}", hasher.finish())
}

fn shortened(name: &str) -> String {
    match name.char_indices().nth(NAME_CHARS_MAX) {
        Some((end, _)) => format!("{}…", &name[..end]),
        None => name.to_owned(),
    }
}
