//! Making a log, and opening one in whatever state a crash or an operator has left it.
//!
//! | Found | Means | Done |
//! |---|---|---|
//! | No checkpoint | An operator removed it | All is scanned, and only the last segment may be torn |
//! | The same, and no records | The same | Removed: there is no log |
//! | A checkpoint that cannot be read | Damage, or a later version | An error; nothing is touched |
//! | Another topic's id | A deleted namesake | Set aside: there is no log |
//! | The `unsettled` mark | A change was interrupted, and may not be on the disk | Synced as it is found |
//! | A checkpoint that names a swap | A clean was interrupted while it renamed its files | The swap is finished |
//! | Any other files of a clean | It was interrupted before that | Removed |
//! | A checkpoint that says it is a cut | A truncation was interrupted | All past it is removed |
//! | Files before the checkpoint's first segment | Deletion was interrupted | Removed |
//! | The first of its segments missing | An operator freed space | The log starts later |
//! | Any other missing, or shorter than it says | Synced data is lost | An error; nothing is touched |
//! | An index missing or too short | Damage that can be mended | Rebuilt from its segment |
//! | Bytes past the checkpoint | Not known to be synced | Scanned. [`OnBadBatch`] says what becomes of a bad batch. |
//! | A segment that does not continue the log | It follows a lost tail | Removed, if writes may have been lost; otherwise an error |

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, VecDeque};
use std::path::{Path, PathBuf};
use std::rc::Rc;

use protocol::{Offset, TopicId};

use super::aborted::RecentAborts;
use super::checkpoint::{self, Checkpoint};
use super::clean::{finish_swap, remove_drafts};
use super::directory::{aside_path, rename_durably};
use super::health::{Health, Lock};
use super::rebuild::{is_indexed, rebuild_indexes};
use super::scan::{Leftovers, Lengths, Scan, trim_indexes};
use super::segment::{self, Segment, SyncedSegment};
use super::unsettled::{self, Unsettled};
use super::{Log, OnBadBatch, Replay, State, Storage, remove_directory, set_aside, sparse};
use crate::config::TopicConfig;
use crate::host::{self, Host, Urgency};
use crate::stored::{self, DiskError, During};

const URGENCY: Urgency = Urgency::Foreground;

impl<H: Host> Log<H> {
    /// Makes an empty log in a new directory, which gets its name last. So no crash leaves a
    /// replica without a checkpoint, for which the journal could not tell it from its predecessor.
    pub(crate) async fn create(
        storage: &Rc<Storage<H>>,
        path: PathBuf,
        topic_id: TopicId,
    ) -> Result<Rc<Self>, DiskError> {
        let (host, draft) = (&storage.host, aside_path(&storage.host, &path, "delete"));
        let create = async || host.create_dir(&draft).await.during("create", &draft);
        stored::with_room(host, create).await?;
        let first = Segment::create(storage, &draft, Offset::ZERO).await?.describe();
        let (segments, journal_generation) = (vec![first.clone()], host.random() as u64);
        let checkpoint =
            Checkpoint { topic_id, segments, journal_generation, ..Checkpoint::default() };
        checkpoint.save(host, &draft, URGENCY).await?;
        rename_durably(host, &draft, &path).await?;
        let segment = Segment::new(&path, first);
        segment.named.set(true);
        Ok(Self::new(storage, path, &checkpoint, [Rc::new(segment)].into()))
    }

    /// Opens the log in an existing directory, once the journals have been replayed. With None,
    /// the directory is gone.
    pub(crate) async fn open(
        storage: &Rc<Storage<H>>,
        path: PathBuf,
        topic_id: TopicId,
        (config, on_bad_batch): (&TopicConfig, OnBadBatch),
        derived: &mut impl Replay,
    ) -> Result<Option<Rc<Self>>, DiskError> {
        let (host, checkpoint_path) = (&storage.host, path.join(checkpoint::FILE_NAME));
        let mut entries = host.list(&path).await.during("list", &path)?;
        let stored = stored::load::<Checkpoint>(host, &checkpoint_path).await?;
        let had_checkpoint = stored.is_some();
        let mut checkpoint = match stored {
            Some(checkpoint) if !checkpoint.is_coherent() => {
                return Err(DiskError::damaged(&checkpoint_path, "its offsets are out of order"));
            }
            Some(checkpoint) if checkpoint.topic_id == topic_id => checkpoint,
            Some(_) => {
                let aside = set_aside(host, &path, "stray").await?;
                tracing::warn!(
                    "{path:?} is of an earlier topic of that name; moved it to {aside:?}"
                );
                return Ok(None);
            }
            None => match checkpoint_at_start(&segment_files(&entries), topic_id, host.wall_ms()) {
                Some(checkpoint) => checkpoint,
                None => return remove_directory(host, &path).await.map(|()| None),
            },
        };
        if !checkpoint.derived.is_empty() {
            let restored = derived.restore(checkpoint.derived.clone());
            restored.map_err(|error| DiskError::undecodable(&checkpoint_path, error))?;
        }
        if checkpoint.swapping != Offset::NONE {
            let finish = async {
                host.sync_dir(&path, URGENCY).await.during("sync", &path)?;
                finish_swap(host, &path, &mut checkpoint, URGENCY).await
            };
            Unsettled::new(host, &path).during(finish).await?;
            entries = host.list(&path).await.during("list", &path)?;
        }
        let mut files = segment_files(&entries);
        check_synced(&path, &mut checkpoint.segments, &files)?;

        let has = |name: &str| entries.iter().any(|entry| entry.name == name);
        let scan = Scan { config, is_sparse: has(sparse::FILE_NAME), on_bad_batch };
        let mut unsettled = Unsettled::new(host, &path);
        unsettled.is_marked = has(unsettled::FILE_NAME);
        if unsettled.is_marked {
            host.sync_dir(&path, URGENCY).await.during("sync", &path)?;
        }
        if checkpoint.segments.iter().any(|synced| !is_indexed(synced, &files)) {
            unsettled.mark().await?;
            rebuild_indexes(storage, &path, &mut checkpoint, &mut files, scan).await?;
        }
        let mut segments = VecDeque::new();
        for synced in &checkpoint.segments {
            let segment = Segment::new(&path, synced.clone());
            trim_indexes(storage, &segment, files[&segment.base_offset()]).await?;
            segments.push_back(Rc::new(segment));
        }
        let log = Self::new(storage, path.clone(), &checkpoint, segments);
        let first_offset = checkpoint.segments[0].summary.base_offset;
        log.advance_start(first_offset);

        let unsynced = files.split_off(&log.active().base_offset());
        let leftovers = match checkpoint.is_cut {
            true => Leftovers::past(&log.active(), unsynced),
            false => log.scan(unsynced, scan, derived).await?,
        };
        if !had_checkpoint && leftovers.later_bytes() > 0 {
            let problem = format!("the log breaks off at offset {}", log.end_offset());
            return Err(DiskError::damaged(log.active().data.path(), problem));
        }
        // A log that was being emptied may still have its old segments.
        let was_changing =
            checkpoint.is_cut || has(unsettled::FILE_NAME) && leftovers.torn_bytes == 0;
        // Removing the checkpoint of the only copy is how an operator asks for the cut.
        let may_cut = on_bad_batch == OnBadBatch::Cut
            || on_bad_batch == OnBadBatch::Salvage && !had_checkpoint;
        if !may_cut && !was_changing {
            log.check_leftovers(&leftovers, scan).await?;
        }
        let must_save = std::mem::take(&mut checkpoint.is_cut) || !had_checkpoint;
        if must_save || unsettled.is_marked || !leftovers.is_empty() {
            let settle = async {
                log.discard(leftovers).await?;
                if must_save { checkpoint.save(host, &path, URGENCY).await } else { Ok(()) }
            };
            unsettled.during(settle).await?;
        }
        for (&base_offset, _) in files.range(..first_offset) {
            Segment::empty(&path, base_offset, 0).remove(host).await?;
        }
        remove_drafts(host, &path, &entries).await?;
        Ok(Some(log))
    }

    /// Makes the files end, durably, where the log does.
    async fn discard(&self, leftovers: Leftovers) -> Result<(), DiskError> {
        let bytes = leftovers.torn_bytes + leftovers.later_bytes();
        if bytes > 0 {
            let (path, end_offset) = (&self.path, self.end_offset());
            tracing::warn!(
                "cut {bytes} bytes of unfinished work from {path:?} at offset {end_offset}"
            );
        }
        let segment = |&(base_offset, _): &_| Rc::new(Segment::empty(&self.path, base_offset, 0));
        let later: Vec<_> = leftovers.later_files.iter().rev().map(segment).collect();
        self.remove_durably(later.iter()).await?;
        self.trim_active().await
    }

    pub(super) fn new(
        storage: &Rc<Storage<H>>,
        path: PathBuf,
        checkpoint: &Checkpoint,
        segments: VecDeque<Rc<Segment<H>>>,
    ) -> Rc<Self> {
        let start_offset = checkpoint.start_offset;
        let synced_offset = segments.back().map_or(start_offset, |last| last.next_offset());
        let state = State {
            recent_aborts: RecentAborts::after(&segments),
            segments,
            retired: Vec::new(),
            epochs: checkpoint.epochs.clone(),
            start_offset,
            synced_offset,
            checkpointed: (start_offset, synced_offset),
            sealed_offset: checkpoint.sealed_offset(),
            cleaned_offset: checkpoint.cleaned_offset,
        };
        Rc::new_cyclic(|this| Self {
            this: this.clone(),
            storage: Rc::clone(storage),
            path,
            topic_id: checkpoint.topic_id,
            state: RefCell::new(state),
            tail: Rc::default(),
            durability: Lock::new(),
            health: Cell::new(Health::Sound),
            generation: Cell::new(0),
            points: RefCell::default(),
            is_marked_sparse: Cell::new(false),
            journal_generation: Cell::new(checkpoint.journal_generation),
            membership: RefCell::default(),
            is_synced_by_journal: Cell::new(false),
            avoids_journal: Cell::new(false),
        })
    }
}

fn segment_files(entries: &[host::Entry]) -> BTreeMap<Offset, Lengths> {
    let mut files = BTreeMap::<Offset, Lengths>::new();
    for entry in entries {
        match entry.name.to_str().and_then(segment::parse_name).zip(entry.len_bytes) {
            Some(((base, "log"), len)) => files.entry(base).or_default().data = Some(len),
            Some(((base, "index"), len)) => files.entry(base).or_default().offsets = len,
            Some(((base, "timeindex"), len)) => files.entry(base).or_default().times = len,
            Some(((base, "txnindex"), len)) => files.entry(base).or_default().aborted = len,
            _ => {}
        }
    }
    files
}

/// A checkpoint that vouches for nothing, or None if there are no records either.
fn checkpoint_at_start(
    files: &BTreeMap<Offset, Lengths>,
    topic_id: TopicId,
    now_ms: i64,
) -> Option<Checkpoint> {
    let (&start_offset, _) =
        files.iter().find(|(base, file)| file.data.is_some_and(|len| len > 0 || base.0 > 0))?;
    let segments = vec![SyncedSegment::empty(start_offset, now_ms)];
    Some(Checkpoint { topic_id, start_offset, segments, ..Checkpoint::default() })
}

/// Leaves the checkpoint's segments that are still there, and checks that each is as long as it says.
fn check_synced(
    path: &Path,
    segments: &mut Vec<SyncedSegment>,
    files: &BTreeMap<Offset, Lengths>,
) -> Result<(), DiskError> {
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
    Ok(())
}
