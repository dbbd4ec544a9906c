//! Making a log, and opening one in whatever state a crash or an operator has left it.
//!
//! | Found | Means | Done |
//! |---|---|---|
//! | No checkpoint and no records | Creation was interrupted | Removed: there is no log |
//! | No checkpoint, but records | An operator removed it | All is scanned, and only the last segment may be torn |
//! | A checkpoint that cannot be read | Damage, or a later version | An error; nothing is touched |
//! | Another topic's id | A deleted namesake | Set aside: there is no log |
//! | Files before the checkpoint's first segment | Deletion was interrupted | Removed |
//! | The first of its segments missing | An operator freed space | The log starts later |
//! | Any other missing, or shorter than it says | Synced data is lost | An error; nothing is touched |
//! | An index missing or too short | Damage that can be mended | Rebuilt from its segment |
//! | Bytes past the checkpoint | Not known to be synced | Scanned, and cut at the first bad batch |
//! | A segment that does not continue the log | It follows a lost tail | Removed |

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, VecDeque};
use std::path::{Path, PathBuf};
use std::rc::Rc;

use bytes::Bytes;
use protocol::records::BatchHeader;
use protocol::{DecodeError, Offset, TopicId};

use super::checkpoint::{self, Checkpoint};
use super::cursor::Cursor;
use super::index::{Entry, OffsetEntry, TimeEntry};
use super::segment::{self, Segment, SyncedSegment};
use super::{Log, State, Storage, remove_directory, set_aside};
use crate::config::TopicConfig;
use crate::host::{Host, Open, Slice, Urgency};
use crate::stored::{self, DiskError, During};

const URGENCY: Urgency = Urgency::Foreground;

/// State that is derived from a log's batches, and stored in its checkpoints.
pub(crate) trait Replay {
    /// Takes up what a checkpoint held. Not called where it held nothing.
    fn restore(&mut self, derived: Bytes) -> Result<(), DecodeError>;
    /// Takes in the next batch after the checkpoint.
    fn replay(&mut self, header: &BatchHeader);
}

/// The lengths of one segment's files.
#[derive(Clone, Copy, Default)]
struct Lengths {
    data: Option<u64>,
    offsets: u64,
    times: u64,
}

impl<H: Host> Log<H> {
    /// Makes an empty log in a new directory.
    pub(crate) async fn create(
        storage: &Rc<Storage<H>>,
        path: PathBuf,
        topic_id: TopicId,
    ) -> Result<Self, DiskError> {
        storage.host.create_dir(&path).await.during("create", &path)?;
        let segment = Segment::create(storage, &path, Offset::ZERO).await?;
        let checkpoint = Checkpoint { topic_id, ..Checkpoint::default() };
        let log = Self::new(storage, path, checkpoint, [Rc::new(segment)].into());
        log.checkpoint(log.capture(Bytes::new()), URGENCY).await?;
        stored::sync_parent(log.host(), &log.path, URGENCY).await?;
        Ok(log)
    }

    /// Opens the log in an existing directory. With None, the directory is gone.
    pub(crate) async fn open(
        storage: &Rc<Storage<H>>,
        path: PathBuf,
        topic_id: TopicId,
        config: &TopicConfig,
        derived: &mut impl Replay,
    ) -> Result<Option<Self>, DiskError> {
        let (host, checkpoint_path) = (&storage.host, path.join(checkpoint::FILE_NAME));
        let mut files = list_segments(host, &path).await?;
        let stored = stored::load::<Checkpoint>(host, &checkpoint_path).await?;
        let had_checkpoint = stored.is_some();
        let mut checkpoint = match stored {
            Some(checkpoint) if checkpoint.topic_id == topic_id => checkpoint,
            Some(_) => {
                let aside = set_aside(host, &path, "stray").await?;
                tracing::warn!(
                    "{path:?} is of an earlier topic of that name; moved it to {aside:?}"
                );
                return Ok(None);
            }
            None => match checkpoint_at_start(&files, topic_id, host.wall_ms()) {
                Some(checkpoint) => checkpoint,
                None => return remove_directory(host, &path).await.map(|()| None),
            },
        };
        if !checkpoint.derived.is_empty() {
            let restored = derived.restore(std::mem::take(&mut checkpoint.derived));
            restored.map_err(|error| DiskError::damaged(&checkpoint_path, error))?;
        }
        let synced = check_synced(&path, std::mem::take(&mut checkpoint.segments), &files)?;

        let mut segments = VecDeque::new();
        for synced in synced {
            let lengths = files.get(&synced.summary.base_offset).copied().unwrap_or_default();
            segments.push_back(Rc::new(take_up(storage, &path, synced, lengths, config).await?));
        }
        let log = Self::new(storage, path, checkpoint, segments);
        let first_offset = log.state.borrow().segments[0].base_offset();
        log.advance_start(first_offset);
        let unsynced = files.split_off(&log.active().base_offset());
        log.scan(unsynced, had_checkpoint, config, derived).await?;
        for (&base_offset, _) in files.range(..first_offset) {
            Segment::empty(&log.path, base_offset, 0).remove(host).await?;
        }
        Ok(Some(log))
    }

    fn new(
        storage: &Rc<Storage<H>>,
        path: PathBuf,
        checkpoint: Checkpoint,
        segments: VecDeque<Rc<Segment<H>>>,
    ) -> Self {
        let Checkpoint { topic_id, start_offset, epochs, .. } = checkpoint;
        let synced_offset =
            segments.back().map_or(start_offset, |s| s.summary.borrow().next_offset);
        let (checkpointed, retired) = ((start_offset, synced_offset), Vec::new());
        let state = State { segments, retired, epochs, start_offset, synced_offset, checkpointed };
        Self {
            storage: Rc::clone(storage),
            path,
            topic_id,
            state: RefCell::new(state),
            tail: Rc::default(),
            durability: async_lock::Mutex::new(()),
            failed: Cell::new(false),
            generation: Cell::new(0),
        }
    }

    /// Extends the log over the good batches in `files`, which start with the active segment.
    async fn scan(
        &self,
        files: BTreeMap<Offset, Lengths>,
        had_checkpoint: bool,
        config: &TopicConfig,
        derived: &mut impl Replay,
    ) -> Result<(), DiskError> {
        let (host, mut files) = (self.host(), VecDeque::from_iter(files));
        let mut torn_bytes = 0;
        while let Some(&(base_offset, lengths)) = files.front() {
            if base_offset != self.active().base_offset() {
                if torn_bytes > 0 || base_offset != self.end_offset() || lengths.data.is_none() {
                    break;
                }
                self.active().index_timestamp();
                let segment = Segment::empty(&self.path, base_offset, host.wall_ms());
                trim_indexes(&self.storage, &segment, lengths).await?;
                self.state.borrow_mut().segments.push_back(Rc::new(segment));
            }
            files.pop_front();
            let (segment, len_bytes) = (self.active(), lengths.data.unwrap_or(0));
            scan_segment(&self.storage, &segment, len_bytes, config, |header| {
                let epochs = &mut self.state.borrow_mut().epochs;
                // The CRC does not cover the epoch.
                let is_ordered = header.leader_epoch >= epochs.last();
                if is_ordered {
                    epochs.extend(header.leader_epoch, header.base_offset);
                    derived.replay(header);
                }
                is_ordered
            })
            .await?;
            torn_bytes = len_bytes - segment.size_bytes();
        }

        let (segment, end_offset) = (self.active(), self.end_offset());
        let path = segment.data.path();
        let later_bytes: u64 = files.iter().filter_map(|(_, lengths)| lengths.data).sum();
        if later_bytes > 0 && !had_checkpoint {
            return Err(DiskError::damaged(
                path,
                format!("the log breaks off at offset {end_offset}"),
            ));
        }
        if torn_bytes + later_bytes > 0 {
            let bytes = torn_bytes + later_bytes;
            tracing::warn!("cut a torn tail of {bytes} bytes from {path:?} at offset {end_offset}");
        }
        if !files.is_empty() {
            for &(base_offset, _) in files.iter().rev() {
                Segment::empty(&self.path, base_offset, 0).remove(host).await?;
            }
            host.sync_dir(&self.path, URGENCY).await.during("sync", &self.path)?;
        }
        if torn_bytes > 0 {
            let file = segment.data.get(&self.storage, Open::Existing).await?;
            host.truncate(&file, segment.size_bytes()).await.during("truncate", path)?;
            host.sync(&file, URGENCY).await.during("sync", path)?;
        }
        Ok(())
    }
}

async fn list_segments(
    host: &impl Host,
    path: &Path,
) -> Result<BTreeMap<Offset, Lengths>, DiskError> {
    let mut files = BTreeMap::<Offset, Lengths>::new();
    for entry in host.list(path).await.during("list", path)? {
        match entry.name.to_str().and_then(segment::parse_name).zip(entry.len_bytes) {
            Some(((base, "log"), len)) => files.entry(base).or_default().data = Some(len),
            Some(((base, "index"), len)) => files.entry(base).or_default().offsets = len,
            Some(((base, "timeindex"), len)) => files.entry(base).or_default().times = len,
            _ => {}
        }
    }
    Ok(files)
}

/// A checkpoint that vouches for nothing, or None if there are no records either.
fn checkpoint_at_start(
    files: &BTreeMap<Offset, Lengths>,
    topic_id: TopicId,
    now_ms: i64,
) -> Option<Checkpoint> {
    let (&start_offset, _) =
        files.iter().find(|(base, file)| file.data.is_some_and(|len| len > 0 || base.0 > 0))?;
    let summary = segment::Summary::empty(start_offset, now_ms);
    let segments = vec![SyncedSegment { summary, ..SyncedSegment::default() }];
    Some(Checkpoint { topic_id, start_offset, segments, ..Checkpoint::default() })
}

/// The checkpoint's segments that are still there, each as long as it says.
fn check_synced(
    path: &Path,
    mut segments: Vec<SyncedSegment>,
    files: &BTreeMap<Offset, Lengths>,
) -> Result<Vec<SyncedSegment>, DiskError> {
    let len_of = |synced: &SyncedSegment| files.get(&synced.summary.base_offset)?.data;
    let Some(missing) = segments.iter().position(|synced| len_of(synced).is_some()) else {
        return Err(DiskError::damaged(path, "the segments that its checkpoint names are missing"));
    };
    segments.drain(..missing);
    if let Some(short) = segments.iter().find(|s| len_of(s) < Some(s.summary.size_bytes)) {
        let summary = &short.summary;
        let problem = format!(
            "segment {} had {} bytes on the disk, and now has {}",
            summary.base_offset,
            summary.size_bytes,
            len_of(short).map_or("no file".into(), |len| len.to_string()),
        );
        return Err(DiskError::damaged(path, problem));
    }
    if missing > 0 {
        let start_offset = segments[0].summary.base_offset;
        tracing::warn!(
            "{path:?} lacks its oldest segments, and now starts at offset {start_offset}"
        );
    }
    Ok(segments)
}

/// A synced segment, with its indexes rebuilt if they are not what the checkpoint says.
async fn take_up<H: Host>(
    storage: &Storage<H>,
    directory: &Path,
    synced: SyncedSegment,
    lengths: Lengths,
    config: &TopicConfig,
) -> Result<Segment<H>, DiskError> {
    let is_indexed = lengths.offsets
        >= u64::from(synced.offset_entries) * OffsetEntry::BYTES as u64
        && lengths.times >= u64::from(synced.time_entries) * TimeEntry::BYTES as u64;
    if is_indexed {
        let segment = Segment::new(directory, synced);
        return trim_indexes(storage, &segment, lengths).await.map(|()| segment);
    }
    let summary = synced.summary;
    let segment = Segment::empty(directory, summary.base_offset, summary.created_ms);
    tracing::warn!("rebuilding the indexes of {:?}", segment.data.path());
    trim_indexes(storage, &segment, lengths).await?;
    scan_segment(storage, &segment, summary.size_bytes, config, |_| true).await?;
    if segment.size_bytes() < summary.size_bytes {
        let problem = format!("the batch at byte {} is bad", segment.size_bytes());
        return Err(DiskError::damaged(segment.data.path(), problem));
    }
    segment.index_timestamp();
    segment.summary.borrow_mut().modified_ms = summary.modified_ms;
    segment.offsets.sync(storage, URGENCY).await?;
    segment.times.sync(storage, URGENCY).await?;
    Ok(segment)
}

/// Cuts off index entries that no checkpoint vouches for.
async fn trim_indexes<H: Host>(
    storage: &Storage<H>,
    segment: &Segment<H>,
    lengths: Lengths,
) -> Result<(), DiskError> {
    if lengths.offsets > segment.offsets.len_bytes() {
        segment.offsets.trim(storage).await?;
    }
    if lengths.times > segment.times.len_bytes() {
        segment.times.trim(storage).await?;
    }
    Ok(())
}

/// Extends a segment over each whole batch before `len_bytes` that continues it and is accepted.
async fn scan_segment<H: Host>(
    storage: &Storage<H>,
    segment: &Segment<H>,
    len_bytes: u64,
    config: &TopicConfig,
    mut accept: impl FnMut(&BatchHeader) -> bool,
) -> Result<(), DiskError> {
    if segment.size_bytes() == len_bytes {
        return Ok(());
    }
    let (now_ms, mut slice) = (storage.host.wall_ms(), Slice::default());
    let mut cursor = Cursor::open(storage, &segment.data, segment.size_bytes()..len_bytes).await?;
    while let Some(header) = cursor.verified_header().await?
        && header.base_offset == segment.summary.borrow().next_offset
        && accept(&header)
    {
        segment.extend(&header, config.index_interval_bytes, now_ms);
        segment.write_full_index_pages(storage).await?;
        cursor.skip(&header);
        slice.pace(&storage.host).await;
    }
    Ok(())
}
