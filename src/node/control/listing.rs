//! Going through a broker's log directories at its start: their journals, and then their partitions.

use std::cmp::Ordering;
use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;
use std::path::Path;

use protocol::{BrokerId, PartitionIndex, Str};

use super::Fatal;
use super::directories::{Directories, Directory};
use crate::host::Host;
use crate::log::{self, DirectoryName};
use crate::metadata::{Image, PartitionId};
use crate::node::reconcile;
use crate::stored::{DiskError, During};

/// A directory that has been away is replayed by itself: a log that was moved out of it has gone on
/// without its journal.
pub(super) async fn replay_journals(
    host: &impl Host,
    image: &Image,
    directories: &mut Directories,
    own_id: BrokerId,
) -> Result<(), Fatal> {
    for place in 0..directories.logs().len() {
        let directory = &directories.logs()[place];
        let path = directory.mount.path.clone();
        if directories.disks.is_offline(place)
            || !image.broker(own_id).is_some_and(|broker| directory.is_whole(broker))
        {
            continue;
        }
        let checked = match log::check_journals(host, &path).await {
            Err(damage @ DiskError::Damaged { .. }) => {
                tracing::error!("{damage}; the replicas in {path:?} may have lost records");
                directories.distrust(host, place).await.during("withdraw the voucher of", &path)
            }
            checked => checked,
        };
        directories.bear(host, checked).await?;
    }

    let latest = directories.logs().iter().filter_map(|it| it.vouched_epoch()).max();
    let epoch_of = |directory: &Directory| directory.vouched_epoch().or(latest);
    for epoch in BTreeSet::from_iter(directories.logs().iter().map(epoch_of)) {
        // A replay may be repeated, and so goes on without a directory that fails.
        loop {
            let group = directories.online_logs().filter(|(_, it)| epoch_of(it) == epoch);
            let paths = Vec::from_iter(group.map(|(_, it)| it.mount.path.clone()));
            let topic_id_of = |name: &str| image.topic(name).map(|topic| topic.id);
            let replayed = log::replay_journals(host, &paths, topic_id_of).await;
            if directories.bear(host, replayed).await?.is_some() {
                break;
            }
        }
    }
    Ok(())
}

/// Each partition's place in `log.dirs`. It also resumes the removal of deleted ones.
pub(super) async fn find_partitions(
    host: &impl Host,
    image: &Image,
    directories: &Directories,
    own_id: BrokerId,
) -> Result<BTreeMap<(Str, PartitionIndex), usize>, Fatal> {
    let (logs, mut found) = (directories.logs(), BTreeMap::new());
    for (place, directory) in directories.online_logs() {
        let path = &directory.mount.path;
        let listed = host.list(path).await.during("list", path);
        let entries = directories.bear(host, listed).await?.unwrap_or_default();
        for name in entries.into_iter().filter(|it| it.len_bytes.is_none()).map(|it| it.name) {
            let key = match name.to_str().and_then(DirectoryName::parse) {
                Some(DirectoryName::Partition(topic, index)) => (topic, index),
                Some(DirectoryName::Deleted) => {
                    reconcile::remove_in_background(host, path.join(name));
                    continue;
                }
                Some(DirectoryName::Stray) | None => continue,
            };
            let topic_id = image.topic(&key.0).map(|topic| topic.id);
            let state = topic_id
                .and_then(|topic_id| image.partition(PartitionId { topic_id, index: key.1 }));
            let is_replaceable = state.is_some_and(|it| it.is_replaceable(own_id));
            let kept = found.entry(key.clone()).or_insert(place);
            if *kept == place {
                continue;
            }
            if let Some((old, new)) = order_by_move(host, logs, [*kept, place], &name).await {
                *kept = new;
                let aside = log::set_aside(host, &logs[old].mount.path.join(name), "delete").await;
                if let Some(aside) = directories.bear(host, aside).await? {
                    reconcile::remove_in_background(host, aside);
                }
                continue;
            }
            // A directory that was away for a start comes back with replicas that were copied afresh.
            // And one that has failed may hold a deleted topic whose name was given anew.
            let age = async |it: &Directory, other: &Directory| {
                let is_current =
                    log::topic_id_in(host, &it.mount.path.join(&name)).await == topic_id;
                Some((is_current, it.vouched_epoch()?, !it.is_withdrawn, it.has_outlived(other)))
            };
            let ages = age(&logs[*kept], directory).await.zip(age(directory, &logs[*kept]).await);
            let outdated = match ages.map(|(first, second)| first.cmp(&second)) {
                Some(Ordering::Less) => std::mem::replace(kept, place),
                Some(Ordering::Greater) => place,
                // Both directories have failed at once, so neither copy counts as whole.
                Some(Ordering::Equal) if directory.is_withdrawn && is_replaceable => {
                    for place in found.remove(&key).into_iter().chain([place]) {
                        let path = logs[place].mount.path.join(&name);
                        let moved = set_aside(host, &path, "in two directories that failed").await;
                        directories.bear(host, moved).await?;
                    }
                    continue;
                }
                Some(Ordering::Equal) | None => {
                    let other = &logs[*kept].mount.path;
                    return Err(directory.refusal(format!("and {other:?} both hold {name:?}")));
                }
            };
            let outdated = logs[outdated].mount.path.join(name);
            let moved =
                set_aside(host, &outdated, "older than its copy in another directory").await;
            directories.bear(host, moved).await?;
        }
    }
    Ok(found)
}

/// Of two directories that hold `name`: the one that a move has left, and the one that it has not.
/// None if no move has, or if a process has since gone on in the first without seeing the second.
async fn order_by_move(
    host: &impl Host,
    logs: &[Directory],
    [one, other]: [usize; 2],
    name: &OsStr,
) -> Option<(usize, usize)> {
    let path = |place: usize| logs[place].mount.path.join(name);
    let is_later = log::supersedes(host, &path(one), &path(other)).await.ok()??;
    let (old, new) = if is_later { (other, one) } else { (one, other) };
    (logs[old].vouched_epoch() <= logs[new].vouched_epoch()).then_some((old, new))
}

/// Leaves a partition's directory to the operator.
pub(super) async fn set_aside(host: &impl Host, path: &Path, why: &str) -> Result<(), DiskError> {
    let aside = log::set_aside(host, path, "stray").await?;
    tracing::warn!("{path:?} is {why}; moved it to {aside:?}, which may be deleted");
    Ok(())
}
