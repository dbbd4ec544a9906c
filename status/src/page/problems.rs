//! What is wrong, as sentences, with the gravest first.

use serde_json::{Value, json};

use super::topics::{Condition, is_internal};
use crate::Snapshot;
use crate::snapshot::{BrokerState, Disk, Partition};

const NAMES_MAX: usize = 5;
const FREE_PERCENT_MIN: u64 = 10;

struct Problem<'a> {
    severity: Severity,
    text: String,
    /// Those that it concerns.
    topics: Vec<&'a str>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Severity {
    /// Clients fail, or this node cannot do its work.
    Critical,
    Warning,
}
use Severity::{Critical, Warning};

pub(super) fn problems(snapshot: &Snapshot) -> Value {
    let mut problems = Vec::from_iter(of_node(snapshot));
    problems.extend(snapshot.disks.iter().filter_map(of_disk));
    problems.extend(of_brokers(snapshot));
    problems.extend(of_partitions(snapshot));
    problems.sort_by_key(|problem| problem.severity);
    Value::from_iter(problems.iter().map(|Problem { severity, text, topics }| {
        json!({
            "severity": if *severity == Critical { "critical" } else { "warning" },
            "text": text,
            "topics": topics[..topics.len().min(NAMES_MAX)],
            "moreTopics": topics.len().saturating_sub(NAMES_MAX),
        })
    }))
}

fn of_node(Snapshot { node, brokers, .. }: &Snapshot) -> Option<Problem<'_>> {
    const NO_CONTROLLER: &str =
        "No controller answers, so no leader can be elected, and this page may be out of date.";
    let (severity, text) = match (&node.unhealthy, &node.unready) {
        (Some(reason), _) => (Critical, format!("This node is stuck: {reason}.")),
        _ if node.controller_id.is_none() && !brokers.is_empty() => {
            (Critical, NO_CONTROLLER.into())
        }
        (_, Some(reason)) => (Warning, format!("This node is not ready: {reason}.")),
        _ => return None,
    };
    Some(Problem { severity, text, topics: Vec::new() })
}

fn of_disk(disk: &Disk) -> Option<Problem<'_>> {
    let Disk { path, free_bytes, total_bytes, .. } = disk;
    let free_percent = free_bytes.saturating_mul(100).checked_div(*total_bytes).unwrap_or(100);
    let (severity, text) = match &disk.failure {
        Some(failure) => (Critical, format!("The directory {path} is offline: {failure}")),
        None if disk.is_full => (Critical, format!("The disk of {path} is full.")),
        None if free_percent < FREE_PERCENT_MIN => {
            (Warning, format!("The disk of {path} has {free_percent}% free."))
        }
        None => return None,
    };
    Some(Problem { severity, text, topics: Vec::new() })
}

fn of_brokers(snapshot: &Snapshot) -> impl Iterator<Item = Problem<'_>> {
    let ids = |state| {
        Vec::from_iter(snapshot.brokers.iter().filter(|it| it.state == state).map(|it| it.id))
    };
    let (fenced, mut silent) = (ids(BrokerState::Fenced), snapshot.silent_brokers.clone());
    silent.retain(|id| !fenced.contains(id));
    let kinds = [
        (fenced, "fenced: down, starting or cut off."),
        (ids(BrokerState::Stopping), "stopping."),
        (silent, "not answering this one, so groups or their lag may be missing below."),
    ];
    kinds.into_iter().filter_map(|(ids, predicate)| {
        let subject = match &ids[..] {
            [] => return None,
            [id] => format!("Broker {id} is"),
            [rest @ .., last] if ids.len() <= NAMES_MAX => {
                let rest = Vec::from_iter(rest.iter().map(i32::to_string)).join(", ");
                format!("Brokers {rest} and {last} are")
            }
            _ => format!("{} brokers are", ids.len()),
        };
        let text = format!("{subject} {predicate}");
        Some(Problem { severity: Warning, text, topics: Vec::new() })
    })
}

fn of_partitions(snapshot: &Snapshot) -> impl Iterator<Item = Problem<'_>> {
    let problem = |severity, what: &str, has_it: &dyn Fn(&Partition) -> bool| {
        let (mut count, mut topics) = (0, Vec::new());
        for topic in &snapshot.topics {
            let affected = topic.partitions.iter().filter(|partition| has_it(partition)).count();
            count += affected;
            topics.extend((affected > 0).then_some(topic));
        }
        topics.sort_by_key(|topic| is_internal(topic));
        let subject = match count {
            0 => return None,
            1 => "1 partition has".into(),
            _ => format!("{count} partitions have"),
        };
        let topics = topics.iter().map(|topic| topic.name.as_str()).collect();
        Some(Problem { severity, text: format!("{subject} {what}"), topics })
    };
    let is = |condition| move |partition: &Partition| Condition::of(partition) == condition;
    let is_down = |id: &i32| {
        let place = snapshot.brokers.binary_search_by_key(id, |broker| broker.id);
        place.map_or(true, |place| snapshot.brokers[place].state == BrokerState::Fenced)
    };
    let problems = [
        problem(Critical, "no leader, so reads and writes fail.", &is(Condition::Leaderless)),
        problem(
            Critical,
            "too few replicas in sync to take writes with acks=all.",
            &is(Condition::UnderMinIsr),
        ),
        problem(Warning, "a replica out of sync.", &is(Condition::UnderReplicated)),
        problem(Warning, "a replica that is damaged or on a failed disk.", &|partition| {
            !partition.offline.iter().all(is_down)
        }),
    ];
    problems.into_iter().flatten()
}
