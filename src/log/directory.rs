//! Partition directories as wholes: their names, and taking them out of use.

use std::path::{Path, PathBuf};

use protocol::{PartitionIndex, Str, TopicId};

use super::checkpoint::{self, Checkpoint};
use crate::host::{Host, Urgency};
use crate::stored::{self, DiskError, During};

/// What the name of a directory in `log.dirs` says that it is.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum DirectoryName {
    Partition(Str, PartitionIndex),
    /// Of a deleted topic or an unfinished creation, and to be removed.
    Deleted,
    /// Of no partition that this broker should have, and left for the operator.
    Stray,
}

impl DirectoryName {
    pub(crate) fn parse(name: &str) -> Option<Self> {
        match name.rsplit_once('-')? {
            // A name that an operator has chosen may end the same way.
            (rest, "delete") => {
                let (_, random) = rest.rsplit_once('.')?;
                let is_ours = random.len() == 32 && random.bytes().all(|it| it.is_ascii_hexdigit());
                is_ours.then_some(Self::Deleted)
            }
            (_, "stray") => Some(Self::Stray),
            (topic, digits) => {
                let index =
                    digits.parse().ok().filter(|index: &i32| index.to_string() == digits)?;
                Some(Self::Partition(topic.into(), PartitionIndex(index)))
            }
        }
    }
}

/// Durably renames a partition's directory to `<name>.<random>-<suffix>`, as Kafka does, which
/// frees the name at once. The suffix is `delete` or `stray`.
pub(crate) async fn set_aside(
    host: &impl Host,
    path: &Path,
    suffix: &str,
) -> Result<PathBuf, DiskError> {
    let aside = aside_path(host, path, suffix);
    rename_durably(host, path, &aside).await.map(|()| aside)
}

pub(super) fn aside_path(host: &impl Host, path: &Path, suffix: &str) -> PathBuf {
    const NAME_CHARS_MAX: usize = 200;
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let name: String = name.chars().take(NAME_CHARS_MAX).collect();
    path.with_file_name(format!("{name}.{:032x}-{suffix}", host.random()))
}

/// Within one directory. If a kill comes before the sync, the next start makes up for it.
pub(super) async fn rename_durably(
    host: &impl Host,
    from: &Path,
    to: &Path,
) -> Result<(), DiskError> {
    stored::with_room(host, async || host.rename(from, to).await.during("rename", from)).await?;
    stored::sync_parent(host, to, Urgency::Foreground).await
}

/// The topic whose replica a directory holds, if that can be told.
pub(crate) async fn topic_id_in(host: &impl Host, path: &Path) -> Option<TopicId> {
    let stored = stored::load::<Checkpoint>(host, &path.join(checkpoint::FILE_NAME)).await;
    Some(stored.ok()??.topic_id)
}

/// Removes a directory and the files in it.
pub(crate) async fn remove_directory(host: &impl Host, path: &Path) -> Result<(), DiskError> {
    for entry in host.list(path).await.during("list", path)? {
        let file = path.join(entry.name);
        host.remove_file(&file).await.during("remove", &file)?;
    }
    host.remove_dir(path).await.during("remove", path)
}
