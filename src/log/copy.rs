//! Copying a log to another directory while it is in use, and making the copy the log.
//!
//! 1. The segments are copied in passes, under a name that a start does not take for a replica.
//! 2. With the log at rest, a last pass and a checkpoint complete the copy, and all of it is synced.
//! 3. The copy takes the replica's name. From here on, a start finds two, and keeps the later.
//! 4. The old directory is set aside.
//!
//! The `moved` file of each says which is the later. If step 3 fails, whether it has lasted cannot
//! be known, so the old one is made the later before it takes another record.

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use bytes::Bytes;
use protocol::{Offset, PartitionIndex, TopicId};

use super::checkpoint::Checkpoint;
use super::cursor::Cursor;
use super::directory::rename_durably;
use super::index::{Entry, Index};
use super::segment::{self, Segment};
use super::{Log, Storage, sparse};
use crate::host::{Host, Open, Urgency};
use crate::stored::{self, DiskError, During, Stored};

const MOVED: &str = "moved";
const SUFFIX: &str = "-future";
/// Of all but the passes that are made while the log is in use.
const URGENCY: Urgency = Urgency::Foreground;
const CHUNK_BYTES: u64 = 512 * 1024;
/// Bounds what a copy leaves for the kernel to write back, ahead of other logs' syncs.
const UNSYNCED_BYTES_MAX: u64 = 32 * 1024 * 1024;

protocol::message! {
    struct Moved {
        /// Drawn at the replica's first move, so that a namesake is never taken for its copy.
        lineage: u64,
        count: u64,
    }
}

impl Stored for Moved {
    const KIND: [u8; 4] = *b"SLMV";
    const VERSION: i16 = 0;
}

pub(crate) struct LogCopy<H: Host> {
    log: Rc<Log<H>>,
    path: PathBuf,
    /// The log's own.
    moved: Moved,
    segments: BTreeMap<Offset, Copied<H>>,
}

/// A copy that has all of its log, on the disk.
pub(crate) struct WholeCopy<H: Host> {
    log: Rc<Log<H>>,
    path: PathBuf,
    moved: Moved,
    checkpoint: Checkpoint,
}

struct Copied<H: Host> {
    source: Rc<Segment<H>>,
    /// How often the source had been truncated.
    cuts: u32,
    /// For each of [`Part::ALL`], how much has been copied and synced. None until its file is made.
    lengths: [Option<u64>; 4],
}

/// One of a segment's files.
#[derive(Clone, Copy, PartialEq)]
enum Part {
    Data,
    Offsets,
    Times,
    Aborted,
}

/// Why a pass has ended early.
pub(crate) enum Interruption<E> {
    Refused(E),
    Failed(DiskError),
}

impl<E> From<DiskError> for Interruption<E> {
    fn from(error: DiskError) -> Self {
        Self::Failed(error)
    }
}

/// Is asked before each piece is copied.
pub(crate) trait Permit {
    type Refusal;

    /// The copy holds `size_bytes`, and about all before `end_offset`. It wants `bytes` more.
    async fn admit(
        &mut self,
        size_bytes: u64,
        end_offset: Offset,
        bytes: u64,
    ) -> Result<(), Self::Refusal>;
}

struct Unhindered;

impl Permit for Unhindered {
    type Refusal = std::convert::Infallible;

    async fn admit(&mut self, _: u64, _: Offset, _: u64) -> Result<(), Self::Refusal> {
        Ok(())
    }
}

impl<H: Host> LogCopy<H> {
    /// `path` is a directory by the name that [`future_name`] gives. It is emptied.
    pub(crate) async fn begin(log: Rc<Log<H>>, path: PathBuf) -> Result<Self, DiskError> {
        let host = log.host();
        for entry in host.list(&path).await.during("list", &path)? {
            let file = path.join(entry.name);
            host.remove_file(&file).await.during("remove", &file)?;
        }
        let stored = stored::load(host, &log.path.join(MOVED)).await?;
        let moved = stored.unwrap_or_else(|| Moved { lineage: host.random() as u64, count: 0 });
        // Even one that is there may not have reached the disk.
        moved.save(host, &log.path, 0).await?;
        moved.save(host, &path, 1).await?;
        Ok(Self { log, path, moved, segments: BTreeMap::new() })
    }

    /// Copies and syncs what the log has gained since the last pass, and drops what it has lost.
    pub(crate) async fn pass<P: Permit>(
        &mut self,
        permit: &mut P,
        urgency: Urgency,
    ) -> Result<(), Interruption<P::Refusal>> {
        let outdated = self.segments.extract_if(.., |_, copied| !copied.is_current(&self.log));
        for base_offset in Vec::from_iter(outdated.map(|(base_offset, _)| base_offset)) {
            Segment::empty(&self.path, base_offset, 0).remove(self.log.host()).await?;
        }
        let (sources, mut size_bytes) = (self.log.state.borrow().segments.clone(), 0);
        for source in sources {
            let copied = self.segments.entry(source.base_offset()).or_insert_with(|| Copied {
                cuts: source.offsets.rewinds(),
                lengths: [None; 4],
                source,
            });
            for part in Part::ALL {
                let pace = (&mut *permit, size_bytes, urgency);
                match copied.extend(&self.log, &self.path, part, pace).await {
                    // Files may be cut or removed under a copy. The next pass sees to that.
                    Err(Interruption::Failed(_)) if !copied.is_current(&self.log) => {}
                    result => result?,
                }
            }
            size_bytes += copied.lengths[Part::Data as usize].unwrap_or(0);
        }
        Ok(())
    }

    /// How much of the log's records the next pass would copy.
    pub(crate) fn missing_bytes(&self) -> u64 {
        let current = self.segments.values().filter(|copied| copied.is_current(&self.log));
        let copied_bytes = current.filter_map(|it| it.lengths[Part::Data as usize]).sum();
        self.log.size_bytes().saturating_sub(copied_bytes)
    }

    /// Step 2, for a log that nothing changes any more. `derived` is as for [`Log::capture`].
    /// After an error, or if this is dropped, the log may simply go on.
    pub(crate) async fn complete(mut self, derived: Bytes) -> Result<WholeCopy<H>, DiskError> {
        if let Err(Interruption::Failed(error)) = self.pass(&mut Unhindered, URGENCY).await {
            return Err(error);
        }
        let (log, host) = (&self.log, self.log.host());
        let entries = host.list(&log.path).await.during("list", &log.path)?;
        if entries.iter().any(|entry| entry.name == sparse::FILE_NAME) {
            let mark = self.path.join(sparse::FILE_NAME);
            host.open(&mark, Open::OrCreate).await.during("create", &mark)?;
        }
        let mut checkpoint = log.capture(derived).checkpoint;
        log.refresh(&mut checkpoint);
        checkpoint.save(host, &self.path, URGENCY).await?;
        // After a failed sync, the pages that were read may not have been the log's.
        log.check_not_failed()?;
        Ok(WholeCopy { log: self.log, path: self.path, moved: self.moved, checkpoint })
    }
}

impl<H: Host> WholeCopy<H> {
    /// Step 3: closes the log, and returns the one that takes its place. After an error the old one
    /// may go on, but only once [`Self::disown`] has succeeded.
    pub(crate) async fn replace(&self) -> Result<Rc<Log<H>>, DiskError> {
        let Self { log, checkpoint, .. } = self;
        let path = self.named_path();
        rename_durably(log.host(), &self.path, &path).await?;
        log.close().await;
        let segment = |synced: &_| Rc::new(Segment::new(&path, Clone::clone(synced)));
        let segments = checkpoint.segments.iter().map(segment).collect();
        Ok(Log::new(&log.storage, path, checkpoint, segments))
    }

    /// Makes sure that no start prefers the copy.
    pub(crate) async fn disown(&self) -> Result<(), DiskError> {
        self.moved.save(self.log.host(), &self.log.path, 2).await
    }

    fn named_path(&self) -> PathBuf {
        self.path.with_file_name(self.log.path.file_name().unwrap_or_default())
    }
}

impl<H: Host> Copied<H> {
    fn is_current(&self, log: &Log<H>) -> bool {
        let segments = &log.state.borrow().segments;
        let place =
            segments.binary_search_by_key(&self.source.base_offset(), |it| it.base_offset());
        place.is_ok_and(|place| Rc::ptr_eq(&segments[place], &self.source))
            && self.source.offsets.rewinds() == self.cuts
    }

    async fn extend<P: Permit>(
        &mut self,
        log: &Log<H>,
        directory: &Path,
        part: Part,
        (permit, bytes_before, urgency): (&mut P, u64, Urgency),
    ) -> Result<(), Interruption<P::Refusal>> {
        let (end, copied) = (part.len_bytes(&self.source), self.lengths[part as usize]);
        if copied == Some(end) || part == Part::Aborted && end == 0 || !self.is_current(log) {
            return Ok(());
        }
        let path = segment::file_path(directory, self.source.base_offset(), part.extension());
        let host = log.host();
        let file = host.open(&path, Open::OrCreate).await.during("create", &path)?;
        let (mut position, mut unsynced_bytes) = (copied.unwrap_or(0), 0);
        self.lengths[part as usize] = Some(position);
        while position < end {
            let data_bytes = match part {
                Part::Data => position,
                _ => self.lengths[Part::Data as usize].unwrap_or(0),
            };
            let wanted = position..end.min(position + CHUNK_BYTES);
            let (size_bytes, end_offset) = (bytes_before + data_bytes, self.offset_at(data_bytes));
            let admitted = permit.admit(size_bytes, end_offset, wanted.end - position).await;
            admitted.map_err(Interruption::Refused)?;
            if !self.is_current(log) {
                return Ok(());
            }
            let bytes = part.read(&self.source, &log.storage, wanted).await?;
            let len = bytes.len() as u64;
            host.write_at(&file, position, vec![bytes]).await.during("write", &path)?;
            (position, unsynced_bytes) = (position + len, unsynced_bytes + len);
            if position == end || unsynced_bytes >= UNSYNCED_BYTES_MAX {
                host.sync(&file, urgency).await.during("sync", &path)?;
                (self.lengths[part as usize], unsynced_bytes) = (Some(position), 0);
            }
        }
        Ok(())
    }

    /// As if all of the segment's records were of one size.
    fn offset_at(&self, position: u64) -> Offset {
        let summary = self.source.summary.borrow();
        let share = position as f64 / summary.size_bytes.max(1) as f64;
        summary.base_offset + ((summary.next_offset - summary.base_offset) as f64 * share) as i64
    }
}

impl Part {
    const ALL: [Self; 4] = [Self::Data, Self::Offsets, Self::Times, Self::Aborted];

    fn extension(self) -> &'static str {
        match self {
            Self::Data => "log",
            Self::Offsets => "index",
            Self::Times => "timeindex",
            Self::Aborted => "txnindex",
        }
    }

    fn len_bytes<H: Host>(self, segment: &Segment<H>) -> u64 {
        match self {
            Self::Data => segment.size_bytes(),
            Self::Offsets => segment.offsets.len_bytes(),
            Self::Times => segment.times.len_bytes(),
            Self::Aborted => segment.aborted.entries.len_bytes(),
        }
    }

    /// Of an index, the whole entries among these bytes, whether they have been written or not.
    async fn read<H: Host>(
        self,
        segment: &Segment<H>,
        storage: &Storage<H>,
        bytes: Range<u64>,
    ) -> Result<Bytes, DiskError> {
        match self {
            Self::Data => {
                let len = (bytes.end - bytes.start) as usize;
                Cursor::open(storage, &segment.data, bytes).await?.read(len).await
            }
            Self::Offsets => read_entries(&segment.offsets, storage, bytes).await,
            Self::Times => read_entries(&segment.times, storage, bytes).await,
            Self::Aborted => read_entries(&segment.aborted.entries, storage, bytes).await,
        }
    }
}

async fn read_entries<H: Host, E: Entry>(
    index: &Index<H, E>,
    storage: &Storage<H>,
    bytes: Range<u64>,
) -> Result<Bytes, DiskError> {
    let places = bytes.start as usize / E::BYTES..bytes.end as usize / E::BYTES;
    let mut encoded = Vec::with_capacity(places.len() * E::BYTES);
    index.read(storage, places).await?.into_iter().for_each(|entry| entry.put(&mut encoded));
    Ok(encoded.into())
}

impl Moved {
    async fn save(&self, host: &impl Host, directory: &Path, more: u64) -> Result<(), DiskError> {
        let moved = Self { count: self.count.saturating_add(more), ..*self };
        stored::save(host, &directory.join(MOVED), &moved, URGENCY).await
    }
}

/// Whether `one` has taken the place of `other`. None unless a move has made one of the other.
pub(crate) async fn supersedes(
    host: &impl Host,
    one: &Path,
    other: &Path,
) -> Result<Option<bool>, DiskError> {
    let one = stored::load::<Moved>(host, &one.join(MOVED)).await?;
    let other = stored::load::<Moved>(host, &other.join(MOVED)).await?;
    let kin = one.zip(other).filter(|(a, b)| a.lineage == b.lineage && a.count != b.count);
    Ok(kin.map(|(one, other)| one.count > other.count))
}

/// The name of the directory that a replica is copied into.
pub(crate) fn future_name(topic: &str, topic_id: TopicId, index: PartitionIndex) -> String {
    format!("{topic:.200}-{index}.{topic_id}{SUFFIX}")
}

pub(crate) fn parse_future_name(name: &str) -> Option<(TopicId, PartitionIndex)> {
    let (partition, topic_id) = name.strip_suffix(SUFFIX)?.rsplit_once('.')?;
    Some((topic_id.parse().ok()?, PartitionIndex(partition.rsplit_once('-')?.1.parse().ok()?)))
}

#[cfg(test)]
mod tests {
    use protocol::Uuid;

    use super::*;
    use crate::log::DirectoryName;

    #[test]
    fn a_copys_name_fits_tells_its_partition_and_is_no_replicas() {
        let (topic_id, index) = (TopicId(Uuid([0xfb; 16])), PartitionIndex(i32::MAX));
        for topic in ["a", "a.b-7", &"x".repeat(249)] {
            let name = future_name(topic, topic_id, index);
            assert!(name.len() <= 255);
            assert_eq!(parse_future_name(&name), Some((topic_id, index)));
            assert_eq!(DirectoryName::parse(&name), None);
        }
        assert_eq!(parse_future_name("a-0"), None);
    }
}
