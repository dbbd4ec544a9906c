//! One partition on disk: Kafka's segment and index files, and a checkpoint of our own.
//!
//! A log has one writer, which calls [`Log::append`], [`Log::roll`], [`Log::truncate`] and
//! [`Log::capture`] one at a time. Reads, syncs, checkpoints and a clean may run beside it. No
//! borrow of the state crosses an await. A change must be awaited to its end: dropping it fails
//! the log.

mod aborted;
mod adoption;
mod append;
mod checkpoint;
mod clean;
mod copy;
mod cursor;
mod damage;
mod directory;
mod dump;
mod epochs;
mod files;
mod health;
mod index;
mod journal;
mod read;
mod rebuild;
mod recovery;
mod replay;
mod retention;
mod room;
mod scan;
mod search;
mod segment;
mod sparse;
mod staged;
mod tail;
#[cfg(test)]
mod tests;
mod transfer;
mod truncate;
mod unsettled;

use std::cell::{Cell, OnceCell, RefCell};
use std::collections::VecDeque;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::rc::{Rc, Weak};

pub(crate) use aborted::Aborted;
use aborted::RecentAborts;
pub(crate) use adoption::Adoption;
pub(crate) use append::Appended;
pub(crate) use checkpoint::RecoveryPoint;
pub(crate) use clean::{Cleaned, Owner, Quota};
pub(crate) use copy::{
    Interruption, LogCopy, Permit, WholeCopy, future_name, parse_future_name, supersedes,
};
pub(crate) use damage::OnBadBatch;
pub(crate) use directory::{DirectoryName, remove_directory, set_aside, topic_id_in};
pub(crate) use dump::dump_for;
pub(crate) use epochs::EpochEnd;
use epochs::Epochs;
use files::OpenFiles;
use health::{Health, Lock};
pub(crate) use journal::{FILES_MAX as JOURNAL_FILES_MAX, check_journals, replay_journals};
use journal::{Journal, Membership};
use protocol::records::BatchHeader;
use protocol::{LeaderEpoch, Offset, TopicId};
pub(crate) use read::{Allowance, Fetched, Span};
pub(crate) use replay::Replay;
use room::Alarm;
use segment::Segment;
pub(crate) use tail::Origin;
use tail::{Tail, Tails};
pub(crate) use transfer::PackedLog;

use crate::host::Host;

/// What the logs of one shard share: its host, its journal, and its descriptors and memory.
pub(crate) struct Storage<H: Host> {
    host: H,
    files: OpenFiles<H>,
    tails: Tails,
    journal: Journal<H>,
    alarm: OnceCell<Alarm>,
}

impl<H: Host> Storage<H> {
    /// [`Self::reclaim_journal`] must be run beside the logs.
    pub(crate) fn new(
        host: H,
        open_files_max: usize,
        tail_bytes_max: usize,
        journal_file_bytes_max: u64,
    ) -> Rc<Self> {
        let (files, tails) = (OpenFiles::new(open_files_max), Tails::new(tail_bytes_max));
        let journal = Journal::new(journal_file_bytes_max);
        Rc::new(Self { host, files, tails, journal, alarm: OnceCell::new() })
    }

    pub(crate) fn tail_usage(&self) -> (usize, usize) {
        self.tails.usage()
    }

    /// Lets go of the descriptors and tails that nothing has used since the last sweep, and has
    /// what is in the journal written to its segments.
    pub(crate) fn sweep(&self) {
        self.files.sweep();
        self.tails.sweep();
        self.journal.sweep();
    }
}

pub(crate) struct Log<H: Host> {
    this: Weak<Self>,
    storage: Rc<Storage<H>>,
    path: PathBuf,
    topic_id: TopicId,
    state: RefCell<State<H>>,
    tail: Rc<Tail>,
    /// Held across syncs. Of two at once on one file, only one would hear of an error.
    durability: Lock,
    health: Cell<Health>,
    /// Rises when offsets or file names may come to mean something else.
    generation: Cell<u64>,
    /// The numbers of the captured points that are still worth saving.
    points: RefCell<Range<u64>>,
    is_marked_sparse: Cell<bool>,
    /// What its entries in the journal, and its checkpoints, are marked with.
    journal_generation: Cell<u64>,
    membership: RefCell<Option<Membership<H>>>,
    /// Whether a sync of the journal has ever stood in for one of its own.
    is_synced_by_journal: Cell<bool>,
    /// While it is about to leave its shard.
    avoids_journal: Cell<bool>,
}

/// Differs once any batch has left the log, or has been replaced.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Generation(u64, Offset);

struct State<H: Host> {
    /// Never empty. The last one is active.
    segments: VecDeque<Rc<Segment<H>>>,
    /// Those just before them, out of the log, which recovery from the last checkpoint still needs.
    retired: Vec<Rc<Segment<H>>>,
    epochs: Epochs,
    recent_aborts: RecentAborts,
    start_offset: Offset,
    synced_offset: Offset,
    /// The start and end offsets in the checkpoint on disk.
    checkpointed: (Offset, Offset),
    /// Where its last segment begins. Only those before that may be cleaned.
    sealed_offset: Offset,
    /// No key has two records before it.
    cleaned_offset: Offset,
}

impl<H: Host> Log<H> {
    pub(crate) fn path(&self) -> &Path {
        &self.path
    }

    pub(crate) fn start_offset(&self) -> Offset {
        self.state.borrow().start_offset
    }

    /// The offset after the last batch that would survive a kill.
    pub(crate) fn end_offset(&self) -> Offset {
        self.state.borrow().active().summary.borrow().next_offset
    }

    /// The offset after the last batch that would survive a power cut.
    pub(crate) fn synced_offset(&self) -> Offset {
        self.state.borrow().synced_offset
    }

    /// The start and end offsets that the checkpoint on disk has.
    pub(crate) fn checkpointed(&self) -> (Offset, Offset) {
        self.state.borrow().checkpointed
    }

    pub(crate) fn size_bytes(&self) -> u64 {
        self.state.borrow().segments.iter().map(|segment| segment.size_bytes()).sum()
    }

    /// The epoch of the last batch.
    pub(crate) fn last_epoch(&self) -> LeaderEpoch {
        self.state.borrow().epochs.last()
    }

    /// The epoch of the batch at `offset`, or of the last one before it.
    pub(crate) fn epoch_at(&self, offset: Offset) -> Option<LeaderEpoch> {
        self.state.borrow().epochs.at(offset)
    }

    /// The greatest epoch up to `epoch` that has batches here, or `epoch` itself if there is
    /// none; and where the next one starts, unless it is the last.
    pub(crate) fn end_of_epoch(&self, epoch: LeaderEpoch) -> (LeaderEpoch, Option<Offset>) {
        self.state.borrow().epochs.end_of(epoch)
    }

    pub(crate) fn generation(&self) -> Generation {
        Generation(self.generation.get(), self.state.borrow().segments[0].base_offset())
    }

    fn host(&self) -> &H {
        &self.storage.host
    }

    fn active(&self) -> Rc<Segment<H>> {
        Rc::clone(self.state.borrow().active())
    }

    fn invalidate_reads(&self) {
        self.generation.update(|generation| generation + 1);
        self.tail.clear();
    }
}

impl<H: Host> State<H> {
    fn active(&self) -> &Rc<Segment<H>> {
        self.segments.back().expect("a log has an active segment")
    }

    /// Counts in the batch that is about to extend the active segment.
    fn note(&mut self, header: &BatchHeader, aborted: Option<Aborted>) {
        let end_offset = self.active().summary.borrow().next_offset;
        self.epochs.extend(header.leader_epoch, header.base_offset, end_offset);
        if let Some(aborted) = aborted {
            self.recent_aborts.push(aborted);
        }
    }

    /// The place of the first segment that reaches past `offset`, or else of the active one.
    fn place_of(&self, offset: Offset) -> usize {
        let before = |segment: &Rc<Segment<H>>| segment.summary.borrow().next_offset <= offset;
        self.segments.partition_point(before).min(self.segments.len() - 1)
    }
}
