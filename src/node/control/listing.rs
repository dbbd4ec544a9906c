//! Finding the partitions in a broker's log directories at its start.

use std::cmp::Ordering;
use std::collections::BTreeMap;
use std::path::Path;

use protocol::{PartitionIndex, Str};

use super::Fatal;
use super::directories::Directories;
use crate::host::Host;
use crate::log::{self, DirectoryName};
use crate::node::reconcile;
use crate::stored::During;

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
