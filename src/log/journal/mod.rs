//! A shard's journal: the small appends of all its logs on one disk share a write, and a sync.
//!
//! An entry says which bytes belong at which position of which segment. The log stages those bytes
//! in memory, and writes them to the segment later, in large pieces. A file is removed once its
//! logs have done that, and have synced where they were promised more than to survive a kill.
//!
//! Within one generation of a log, a position only ever holds one thing. So entries may be replayed
//! in any order, any number of times, whichever shard wrote them. A truncation syncs what stays and
//! begins a new generation, and a new log draws one at random: neither needs an entry of its own.

mod dump;
mod file;
mod format;
mod replay;

use std::cell::RefCell;
use std::collections::VecDeque;
use std::path::{Path, PathBuf};
use std::rc::{Rc, Weak};

pub(super) use dump::dump;
use event_listener::Event;
pub(super) use file::Entry;
use file::JournalFile;
use format::LogName;
pub(super) use format::Place;
use futures_util::{StreamExt, stream};
pub(crate) use replay::{check_journals, replay_journals};

use super::health::Health;
use super::tail::Copies;
use super::{Log, Storage};
use crate::host::{Host, Urgency};
use crate::stored::{DiskError, During};

pub(super) const FILE_PREFIX: &str = "shardlog.journal-";

/// For each directory. With this many, appends go straight to their segments, which pushes back.
pub(crate) const FILES_MAX: u64 = 2;

/// How many logs write out their staged bytes at once.
const CONCURRENT_LOGS: usize = 8;

/// What an append must survive before it is acknowledged.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Promise {
    Kill,
    PowerCut,
}

impl Promise {
    /// From here on, writing the bytes twice costs more than a write or a sync of their own.
    fn bytes_max(self) -> usize {
        match self {
            Self::Kill => 8 * 1024,
            Self::PowerCut => 128 * 1024,
        }
    }
}

pub(super) struct Journal<H: Host> {
    /// 0 if there is to be no journal.
    file_bytes_max: u64,
    /// At most one for each directory.
    open: RefCell<Vec<Rc<JournalFile<H>>>>,
    /// Oldest first.
    retired: RefCell<VecDeque<Rc<JournalFile<H>>>>,
    /// The directories whose files are left for the next start to replay.
    abandoned: RefCell<Vec<PathBuf>>,
    changed: Event,
}

/// The file that a log last wrote to, and its number there.
pub(super) struct Membership<H: Host>(Weak<JournalFile<H>>, u32);

impl<H: Host> Journal<H> {
    pub(super) fn new(file_bytes_max: u64) -> Self {
        let (open, retired, abandoned, changed) = Default::default();
        Self { file_bytes_max, open, retired, abandoned, changed }
    }

    /// Has all that is in the journal reach its segments soon, unless older files are still at that.
    pub(super) fn sweep(&self) {
        if self.retired.borrow().is_empty() {
            self.retire_all();
        }
    }

    fn retire_all(&self) {
        self.open.take().into_iter().for_each(|file| self.retire(file));
    }

    fn retire(&self, file: Rc<JournalFile<H>>) {
        self.open.borrow_mut().retain(|open| !Rc::ptr_eq(open, &file));
        file.is_retired.set(true);
        self.retired.borrow_mut().push_back(file);
        self.changed.notify(usize::MAX);
    }

    fn is_abandoned(&self, directory: &Path) -> bool {
        self.abandoned.borrow().iter().any(|abandoned| abandoned == directory)
    }

    fn file_in(&self, host: &H, directory: &Path) -> Option<Rc<JournalFile<H>>> {
        let is_there = |file: &&Rc<JournalFile<H>>| file.directory == directory;
        let mut open = self.open.borrow_mut();
        if !open.iter().any(|file| is_there(&file))
            && !self.is_abandoned(directory)
            && self.retired.borrow().iter().filter(is_there).count() < FILES_MAX as usize
        {
            open.push(JournalFile::new(host, directory));
        }
        open.iter().find(is_there).cloned()
    }
}

impl<H: Host> Storage<H> {
    /// Removes journal files as they are retired. It ends only with an error, having abandoned that
    /// file's directory, and may then be run again for the others.
    pub(crate) async fn reclaim_journal(&self) -> DiskError {
        let journal = &self.journal;
        loop {
            let oldest = journal.retired.borrow().front().cloned();
            let Some(file) = oldest else {
                journal.changed.listen().await;
                continue;
            };
            let reclaimed = self.reclaim(&file).await;
            journal.retired.borrow_mut().pop_front();
            journal.changed.notify(usize::MAX);
            if let Err(error) = reclaimed {
                self.abandon_journal(&file.directory);
                return error;
            }
        }
    }

    /// Removes no more journal files from a directory, so that its logs may be dropped as they are.
    pub(crate) fn abandon_journal(&self, directory: &Path) {
        if !self.journal.is_abandoned(directory) {
            self.journal.abandoned.borrow_mut().push(directory.to_owned());
        }
    }

    /// Waits until no journal file is left but in abandoned directories. False if there are any.
    pub(crate) async fn empty_journal(&self) -> bool {
        let journal = &self.journal;
        journal.retire_all();
        while !journal.retired.borrow().is_empty() {
            journal.changed.listen().await;
        }
        journal.abandoned.borrow().is_empty()
    }

    async fn reclaim(&self, file: &JournalFile<H>) -> Result<(), DiskError> {
        let is_abandoned = || self.journal.is_abandoned(&file.directory);
        if is_abandoned() {
            return Ok(());
        }
        file.settled().await.or_else(|error| if error.is_full() { Ok(()) } else { Err(error) })?;
        // A log is dropped only once it has been deleted.
        let logs = file.logs.take().into_iter();
        let logs = logs.filter_map(|(log, promise)| Some((log.upgrade()?, promise)));
        // Every one is awaited to its end, even after an error.
        let results: Vec<_> = stream::iter(logs)
            .map(async |(log, promise)| log.keep_by_itself(promise).await)
            .buffer_unordered(CONCURRENT_LOGS)
            .collect()
            .await;
        results.into_iter().collect::<Result<(), _>>()?;
        if is_abandoned() || !file.exists() {
            return Ok(());
        }
        self.host.remove_file(&file.path).await.during("remove", &file.path)
    }
}

impl<H: Host> Log<H> {
    /// Puts `len` bytes in the journal, by `fill`, unless they should go straight to the segment.
    pub(super) fn journal(
        &self,
        promise: Promise,
        place: Place,
        len: usize,
        fill: impl FnOnce(&mut Vec<u8>),
    ) -> Option<Entry<H>> {
        let journal = &self.storage.journal;
        if len > promise.bytes_max() || journal.file_bytes_max == 0 || self.avoids_journal.get() {
            return None;
        }
        let (file, number) = self.join_journal()?;
        self.is_synced_by_journal.update(|it| it || promise == Promise::PowerCut);
        let entry = Rc::clone(&file).add((number, promise), place, len, fill);
        if file.size_bytes() >= journal.file_bytes_max {
            journal.retire(file);
        }
        Some(entry)
    }

    /// Waits until the entry's promise holds. None if the journal had no room for it: the bytes must
    /// then go straight to their segment.
    pub(super) async fn await_entry(&self, entry: &Entry<H>) -> Result<Option<Copies>, DiskError> {
        match entry.kept().await {
            Err(error) if error.is_full() => {
                self.storage.raise_if_full(&error);
                if !entry.file.is_retired.get() {
                    self.storage.journal.retire(Rc::clone(&entry.file));
                }
                Ok(None)
            }
            kept => kept.map(Some),
        }
    }

    /// Makes every entry so far void, as soon as a checkpoint says so. Nothing may be staged.
    pub(super) fn begin_generation(&self) {
        self.journal_generation.update(|generation| generation.wrapping_add(1));
        self.membership.take();
    }

    fn join_journal(&self) -> Option<(Rc<JournalFile<H>>, u32)> {
        let mut membership = self.membership.borrow_mut();
        if let Some(Membership(file, number)) = &*membership
            && let Some(file) = file.upgrade().filter(|file| !file.is_retired.get())
        {
            return Some((file, *number));
        }
        let name = LogName {
            directory: self.path.file_name()?.to_str()?.into(),
            topic_id: self.topic_id,
            generation: self.journal_generation.get(),
        };
        let file = self.storage.journal.file_in(self.host(), self.path.parent()?)?;
        let number = file.introduce(Weak::clone(&self.this), &name);
        *membership = Some(Membership(Rc::downgrade(&file), number));
        Some((file, number))
    }

    /// Makes the promise hold without the journal, for all that has been appended.
    async fn keep_by_itself(&self, promise: Promise) -> Result<(), DiskError> {
        let kept = match promise {
            Promise::Kill => self.change(self.write_staged()).await,
            Promise::PowerCut => self.sync(Urgency::Background).await,
        };
        if self.health.get() == Health::Closed { Ok(()) } else { kept }
    }
}
