//! Kafka's small text files.

use std::collections::BTreeMap;
use std::path::Path;
use std::{fs, io};

use protocol::{BrokerEpoch, BrokerId, LeaderEpoch, Offset, TopicId};
use serde_json::Value;

use crate::stored::{DiskError, During};

/// One of a log directory's lists of offsets, by the names of the replicas' directories.
pub(super) fn offsets(path: &Path) -> Result<BTreeMap<String, Offset>, DiskError> {
    let rows = table(path, |[topic, index, offset]| {
        Some((format!("{topic}-{index}"), Offset(offset.parse().ok()?)))
    });
    rows.map(BTreeMap::from_iter)
}

/// Where each leader epoch of a replica starts.
pub(super) fn epochs(replica: &Path) -> Result<Vec<(LeaderEpoch, Offset)>, DiskError> {
    table(&replica.join("leader-epoch-checkpoint"), |[epoch, offset]| {
        Some((LeaderEpoch(epoch.parse().ok()?), Offset(offset.parse().ok()?)))
    })
}

pub(super) fn topic_id(replica: &Path) -> Result<Option<TopicId>, DiskError> {
    parse(&replica.join("partition.metadata"), |text| {
        text.strip_prefix("version: 0\ntopic_id: ")?.trim().parse().ok()
    })
}

/// The epoch under which the broker stopped, if it did so cleanly.
pub(super) fn clean_stop(directory: &Path) -> Result<Option<BrokerEpoch>, DiskError> {
    parse(&directory.join(".kafka_cleanshutdown"), |text| {
        serde_json::from_str::<Value>(text).ok()?["brokerEpoch"].as_i64().map(BrokerEpoch)
    })
}

/// Empty where the voters are in the log instead.
pub(super) fn static_voters(metadata_log: &Path) -> Result<Vec<BrokerId>, DiskError> {
    let id = |voter: &Value| voter["voterId"].as_i64()?.try_into().ok().map(BrokerId);
    let voters = parse(&metadata_log.join("quorum-state"), |text| {
        let state = serde_json::from_str::<Value>(text).ok()?;
        state["currentVoters"].as_array().into_iter().flatten().map(id).collect()
    });
    voters.map(Option::unwrap_or_default)
}

/// A version, a count, and that many lines of words. A missing or empty file has no rows.
fn table<T, const WORDS: usize>(
    path: &Path,
    row: impl Fn([&str; WORDS]) -> Option<T>,
) -> Result<Vec<T>, DiskError> {
    let rows = parse(path, |text| {
        if text.is_empty() {
            return Some(Vec::new());
        }
        let mut lines = text.strip_prefix("0\n")?.lines();
        let count: usize = lines.next()?.parse().ok()?;
        let rows = lines.map(|line| row(Vec::from_iter(line.split(' ')).try_into().ok()?));
        rows.collect::<Option<Vec<_>>>().filter(|rows| rows.len() == count)
    });
    rows.map(Option::unwrap_or_default)
}

/// None if there is no such file.
fn parse<T>(path: &Path, read: impl FnOnce(&str) -> Option<T>) -> Result<Option<T>, DiskError> {
    let text = match fs::read_to_string(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
        text => text.during("read", path)?,
    };
    read(&text).map(Some).ok_or_else(|| DiskError::damaged(path, "it is not as Kafka 4 writes it"))
}
