//! Bringing what the last process left in its journals to the segments, before any log is opened.
//!
//! | Found | Means | Done |
//! |---|---|---|
//! | A frame that is cut short or fails its CRC | A write or a sync was interrupted | The file ends there |
//! | A whole frame, or a checkpoint, of another version | A later release | An error; the file stays |
//! | No such log, or another generation | It has been deleted or truncated since | Skipped |
//! | A place that the checkpoint covers | It is synced, and may have been cleaned since | Skipped |
//! | A segment that is shorter than its checkpoint says | Damage, which a hole would hide | Skipped |
//! | No checkpoint that can be read | Damage, or an operator's repair | The newest generation in its own directory may extend the log |

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use protocol::{Str, TopicId};

use super::FILE_PREFIX;
use super::format::{Contents, LogName, Place, is_cut_short};
use crate::host::{Host, Open, Slice, Urgency};
use crate::log::checkpoint::{self, Checkpoint};
use crate::log::{DirectoryName, segment};
use crate::stored::{self, DiskError, During};

const URGENCY: Urgency = Urgency::Foreground;
const CONCURRENT_LOGS: usize = 32;

/// Replays and removes every journal file in `directories`. A log may have been moved from one of
/// them to another. `topic_id_of` gives the id that a topic has now.
pub(crate) async fn replay_journals(
    host: &impl Host,
    directories: &[PathBuf],
    topic_id_of: impl Fn(&str) -> Option<TopicId>,
) -> Result<(), DiskError> {
    let files = find_files(host, directories).await?;
    let replay = Replay { host, directories, topic_id_of, guesses: RefCell::default() };
    for ((_, path), &len_bytes) in files.iter().rev() {
        replay.file(path, len_bytes).await?;
    }
    for (_, path) in files.keys() {
        host.remove_file(path).await.during("remove", path)?;
    }
    // Also for what an interrupted start removed: a torn tail is about to be cut and written anew.
    // And for the name of a log that the last process had just created.
    for directory in directories {
        host.sync_dir(directory, URGENCY).await.during("sync", directory)?;
    }
    Ok(())
}

/// For a directory that has lost no write: fails if a journal file has a bad frame that is not
/// merely its unfinished last.
pub(crate) async fn check_journals(host: &impl Host, directory: &Path) -> Result<(), DiskError> {
    for ((_, path), len_bytes) in find_files(host, &[directory.to_owned()]).await? {
        let file = host.open(&path, Open::Existing).await.during("open", &path)?;
        let (_, rest) = read(host, (&file, &path), len_bytes).await?;
        if !is_cut_short(&rest) {
            let position = len_bytes - rest.len() as u64;
            return Err(DiskError::damaged(&path, format!("the frame at byte {position} is bad")));
        }
    }
    Ok(())
}

/// Their lengths, oldest first.
async fn find_files(
    host: &impl Host,
    directories: &[PathBuf],
) -> Result<BTreeMap<(OsString, PathBuf), u64>, DiskError> {
    let mut files = BTreeMap::new();
    for directory in directories {
        for entry in host.list(directory).await.during("list", directory)? {
            if entry.name.to_str().is_some_and(|name| name.starts_with(FILE_PREFIX)) {
                let path = directory.join(&entry.name);
                files.insert((entry.name, path), entry.len_bytes.unwrap_or(0));
            }
        }
    }
    Ok(files)
}

/// What a file's good frames say, and the bytes that follow them.
async fn read<H: Host>(
    host: &H,
    (file, path): (&H::File, &Path),
    len_bytes: u64,
) -> Result<(Contents, Bytes), DiskError> {
    let mut bytes = host.read_at(file, 0, len_bytes as usize).await.during("read", path)?;
    let (mut contents, mut slice) = (Contents::default(), Slice::default());
    while contents.take_frame(&mut bytes, path)? {
        slice.pace(host).await;
    }
    Ok((contents, bytes))
}

struct Replay<'a, H, F> {
    host: &'a H,
    directories: &'a [PathBuf],
    topic_id_of: F,
    /// For the logs without a checkpoint: what was taken to be its generation and its end.
    guesses: RefCell<BTreeMap<PathBuf, (u64, Place)>>,
}

impl<H: Host, F: Fn(&str) -> Option<TopicId>> Replay<'_, H, F> {
    async fn file(&self, path: &Path, len_bytes: u64) -> Result<(), DiskError> {
        let file = self.host.open(path, Open::Existing).await.during("open", path)?;
        // Brings to light a failure of the kernel to write back what the last process left.
        self.host.sync(&file, URGENCY).await.during("sync", path)?;
        let (contents, bytes) = read(self.host, (&file, path), len_bytes).await?;
        if !bytes.is_empty() {
            tracing::warn!("{path:?} ends with {} bytes of unfinished work", bytes.len());
        }
        let mut by_directory = BTreeMap::<Str, Vec<_>>::new();
        for log in contents.0 {
            by_directory.entry(log.0.directory.clone()).or_default().push(log);
        }
        let replay = async |generations: Vec<(LogName, Vec<_>)>| {
            for (name, writes) in generations.iter().rev() {
                self.log(path, name, writes).await?;
            }
            Ok(())
        };
        let logs = stream::iter(by_directory.into_values()).map(replay);
        logs.buffer_unordered(CONCURRENT_LOGS).collect::<Vec<_>>().await.into_iter().collect()
    }

    async fn log(
        &self,
        journal: &Path,
        name: &LogName,
        writes: &[(Place, Bytes)],
    ) -> Result<(), DiskError> {
        let Some(DirectoryName::Partition(topic, _)) = DirectoryName::parse(&name.directory) else {
            return Ok(());
        };
        let is_current = (self.topic_id_of)(&topic) == Some(name.topic_id);
        for path in self.directories.iter().map(|directory| directory.join(&*name.directory)) {
            let may_guess = is_current && path.parent() == journal.parent();
            if let Some(from) = self.first_wanted(&path, name, may_guess).await? {
                // The guess may be a predecessor's generation, whose segment would pass for the start
                // of the log.
                let may_add_segments = !self.guesses.borrow().contains_key(&path);
                let count = writes.partition_point(|(place, _)| {
                    may_add_segments || place.base_offset <= from.base_offset
                });
                self.write(&path, from, &writes[..count]).await?;
            }
        }
        Ok(())
    }

    /// From where on the log at `path` takes this generation's writes, if it does at all.
    async fn first_wanted(
        &self,
        path: &Path,
        name: &LogName,
        may_guess: bool,
    ) -> Result<Option<Place>, DiskError> {
        let entries = match self.host.list(path).await.during("list", path) {
            Err(error) if error.is_not_found() => return Ok(None),
            entries => entries?,
        };
        let mut ends = entries.iter().filter_map(|entry| {
            let (base_offset, extension) = segment::parse_name(entry.name.to_str()?)?;
            (extension == "log").then_some(Place { base_offset, position: entry.len_bytes? })
        });
        let checkpoint_path = path.join(checkpoint::FILE_NAME);
        let (generation, from) = match stored::load::<Checkpoint>(self.host, &checkpoint_path).await
        {
            Ok(Some(checkpoint)) => {
                let Some(last) = checkpoint.segments.last().map(|last| &last.summary) else {
                    return Ok(None);
                };
                let synced = Place { base_offset: last.base_offset, position: last.size_bytes };
                if !ends.any(|end| end.base_offset == synced.base_offset && end >= synced) {
                    return Ok(None);
                }
                (checkpoint.journal_generation, synced)
            }
            Err(error @ DiskError::Io { .. }) => return Err(error),
            Err(later) if later.is_later() => return Err(later),
            Ok(None) | Err(_) => {
                let Some(end) = ends.max().filter(|_| may_guess) else { return Ok(None) };
                *self.guesses.borrow_mut().entry(path.to_owned()).or_insert((name.generation, end))
            }
        };
        Ok((generation == name.generation).then_some(from))
    }

    async fn write(
        &self,
        directory: &Path,
        from: Place,
        writes: &[(Place, Bytes)],
    ) -> Result<(), DiskError> {
        let writes = &writes[writes.partition_point(|(place, _)| *place < from)..];
        for of_segment in writes.chunk_by(|(one, _), (next, _)| one.base_offset == next.base_offset)
        {
            let path = segment::file_path(directory, of_segment[0].0.base_offset, "log");
            let open = async || self.host.open(&path, Open::OrCreate).await.during("open", &path);
            let file = stored::with_room(self.host, open).await?;
            let adjoin = |(one, bytes): &(Place, Bytes), (next, _): &(Place, Bytes)| {
                one.position + bytes.len() as u64 == next.position
            };
            for run in of_segment.chunk_by(adjoin) {
                let bytes = Vec::from_iter(run.iter().map(|(_, bytes)| &bytes[..])).concat();
                let (position, bytes) = (run[0].0.position, Bytes::from(bytes));
                let write = || self.host.write_at(&file, position, vec![bytes.clone()]);
                stored::with_room(self.host, async || write().await.during("write", &path)).await?;
            }
            self.host.sync(&file, URGENCY).await.during("sync", &path)?;
        }
        // The checkpoint vouches for the name of its own last segment, and of no later one.
        if writes.last().is_some_and(|(last, _)| last.base_offset > from.base_offset) {
            self.host.sync_dir(directory, URGENCY).await.during("sync", directory)?;
        }
        Ok(())
    }
}
