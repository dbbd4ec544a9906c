//! Going through a broker's log directories at its start: their journals, and then their partitions.

use std::cmp::Ordering;
use std::collections::BTreeMap;
use std::path::Path;

use protocol::{PartitionIndex, Str};

use super::Fatal;
use super::directories::Directories;
use crate::host::Host;
use crate::log::{self, DirectoryName};
use crate::metadata::Image;
use crate::node::reconcile;
use crate::stored::{DiskError, During};

/// A directory that has been away is replayed by itself: a log that was moved out of it has gone on
/// without its journal.
pub(super) async fn replay_journals(
    host: &impl Host,
    image: &Image,
    directories: &Directories,
) -> Result<(), Fatal> {
    let latest = directories.logs().iter().filter_map(|it| it.vouched_epoch()).max();
    let mut by_epoch = BTreeMap::<_, Vec<_>>::new();
    for directory in directories.logs() {
        let epoch = directory.vouched_epoch().or(latest);
        by_epoch.entry(epoch).or_default().push(directory.mount.path.clone());
    }
    for paths in by_epoch.values() {
        let topic_id_of = |name: &str| image.topic(name).map(|topic| topic.id);
        log::replay_journals(host, paths, topic_id_of).await.map_err(|error| match error {
            DiskError::Io { action: "sync", .. } => Fatal::Write(error),
            _ => Fatal::Disk(error),
        })?;
    }
    Ok(())
}

/// Each partition's place in `log.dirs`. It also resumes the removal of deleted ones.
pub(super) async fn find_partitions(
    host: &impl Host,
    directories: &Directories,
) -> Result<BTreeMap<(Str, PartitionIndex), usize>, Fatal> {
    let (logs, mut found) = (directories.logs(), BTreeMap::new());
    for (place, directory) in logs.iter().enumerate() {
        let path = &directory.mount.path;
        let entries = host.list(path).await.during("list", path)?;
        for name in entries.into_iter().filter(|it| it.len_bytes.is_none()).map(|it| it.name) {
            let key = match name.to_str().and_then(DirectoryName::parse) {
                Some(DirectoryName::Partition(topic, index)) => (topic, index),
                Some(DirectoryName::Deleted) => {
                    reconcile::remove_in_background(host, path.join(name));
                    continue;
                }
                Some(DirectoryName::Stray) | None => continue,
            };
            let kept = found.entry(key).or_insert(place);
            if *kept == place {
                continue;
            }
            // A directory that was away for a start comes back with replicas that were copied afresh.
            let epochs = logs[*kept].vouched_epoch().zip(directory.vouched_epoch());
            let outdated = match epochs.map(|(first, second)| first.cmp(&second)) {
                Some(Ordering::Less) => std::mem::replace(kept, place),
                Some(Ordering::Greater) => place,
                Some(Ordering::Equal) | None => {
                    let other = &logs[*kept].mount.path;
                    return Err(directory.refusal(format!("and {other:?} both hold {name:?}")));
                }
            };
            let outdated = logs[outdated].mount.path.join(name);
            set_aside(host, &outdated, "older than its copy in another directory").await?;
        }
    }
    Ok(found)
}

/// Leaves a partition's directory to the operator.
pub(super) async fn set_aside(host: &impl Host, path: &Path, why: &str) -> Result<(), Fatal> {
    let aside = log::set_aside(host, path, "stray").await?;
    tracing::warn!("{path:?} is {why}; moved it to {aside:?}, which may be deleted");
    Ok(())
}
