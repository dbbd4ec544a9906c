//! Compaction: keeping only the latest record of each key.
//!
//! A clean maps the keys of the dirty records, as many as fit its memory. It then rewrites the log
//! from its start to where the map ends, a run of segments at a time. Runs are swapped in oldest
//! first, so a record is always gone before the tombstone or marker that condemns it.

mod draft;
mod keys;
mod pace;
mod plan;
mod rewrite;
mod swap;
mod transactions;

use std::ops::Range;
use std::rc::Rc;

use draft::Draft;
use keys::KeyMap;
pub(super) use pace::Pace;
use protocol::Offset;
use protocol::records::{Batch, BatchHeader, KeyWalk, Rejection};
use rewrite::Passed;
pub(super) use swap::{finish_swap, remove_drafts};
use transactions::Aborts;

use super::Log;
use super::cursor::Cursor;
use super::health::Health;
use super::segment::Segment;
use crate::config::TopicConfig;
use crate::host::{Host, Urgency};
use crate::stored::DiskError;

const URGENCY: Urgency = Urgency::Background;

/// What a clean asks, as it goes, of the partition whose log it is.
pub(crate) trait Owner {
    /// Every transaction before it is decided for good.
    fn last_stable_offset(&self) -> Offset;
    /// Every replica has synced all before it.
    fn settled_offset(&self) -> Offset;
    /// Whether the batch's header is needed to make its producer's state again.
    fn is_needed_by_producer(&self, header: &BatchHeader) -> bool;
    fn wants_cleaning(&self) -> bool;
}

/// What one clean may use.
#[derive(Clone, Copy)]
pub(crate) struct Quota {
    pub(crate) key_map_bytes: usize,
    /// Read and written together.
    pub(crate) bytes_per_second: f64,
}

/// What a clean has done.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Cleaned {
    /// No key has two records before it.
    pub(crate) offset: Offset,
    pub(crate) old_bytes: u64,
    pub(crate) new_bytes: u64,
}

enum Stop {
    Cancelled,
    Failed(DiskError),
}

impl From<DiskError> for Stop {
    fn from(error: DiskError) -> Self {
        Self::Failed(error)
    }
}

struct Cleaning<'a, H: Host, O> {
    log: &'a Log<H>,
    config: &'a TopicConfig,
    owner: &'a O,
    pace: Pace,
    /// The log's, but for a truncation.
    generation: u64,
    now_ms: i64,
    /// Where the last clean ended.
    dirty_offset: Offset,
    /// Where the map ends.
    mapped_offset: Offset,
    keys: KeyMap,
    aborts: Aborts,
    passed: Passed,
}

impl<H: Host> Log<H> {
    /// Cleans the log once, beside its writer and its readers. Only one clean may run at a time, and
    /// it must be awaited to its end. None if there is nothing to clean, or if its owner or a
    /// truncation has called it off.
    ///
    /// An error loses nothing, and leaves the log in use unless [`Self::has_failed`].
    pub(crate) async fn clean(
        &self,
        config: &TopicConfig,
        owner: &impl Owner,
        quota: Quota,
    ) -> Result<Option<Cleaned>, DiskError> {
        let dirty = self.dirty_offsets(config, owner.last_stable_offset());
        if dirty.is_empty() {
            return Ok(None);
        }
        let offsets = (dirty.end - dirty.start) as usize;
        let mut cleaning = Cleaning {
            log: self,
            config,
            owner,
            pace: Pace::new(quota.bytes_per_second),
            generation: self.generation.get(),
            now_ms: self.host().wall_ms(),
            dirty_offset: dirty.start,
            mapped_offset: dirty.start,
            keys: KeyMap::new(quota.key_map_bytes, offsets, self.host().random()),
            aborts: Aborts::default(),
            passed: Passed::default(),
        };
        let result = cleaning.run(dirty.end).await;
        while cleaning.keys.release_some() {
            cleaning.pace.take_turn(self.host()).await;
        }
        match result {
            Ok(cleaned) => Ok(Some(cleaned)),
            // Files may be cut or removed under a clean that has yet to notice.
            Err(Stop::Failed(error)) if self.has_failed() || !cleaning.is_cancelled() => Err(error),
            Err(_) => Ok(None),
        }
    }
}

impl<H: Host, O: Owner> Cleaning<'_, H, O> {
    async fn run(&mut self, end_offset: Offset) -> Result<Cleaned, Stop> {
        // The markers that the clean goes by must outlast what it does.
        self.log.sync(URGENCY).await?;
        self.map_keys(end_offset).await?;

        let (mut cleaned, mut from) = (Cleaned::default(), Offset::ZERO);
        loop {
            self.breathe().await?;
            let run = self.log.next_run(from..self.mapped_offset, self.config);
            let Some(last) = run.last() else { break };
            let (next_offset, old_bytes) = (last.next_offset(), plan::size_bytes(&run));
            match self.replace(&run).await {
                Ok(new_bytes) => {
                    cleaned.old_bytes += old_bytes;
                    cleaned.new_bytes += new_bytes;
                    from = next_offset;
                }
                // All before it has left too, so the log begins afresh.
                Err(_) if self.log.has_retired(&run[0]) && !self.log.has_failed() => {
                    self.passed = Passed::default();
                }
                Err(stop) => return Err(stop),
            }
        }
        Ok(Cleaned { offset: self.mapped_offset, ..cleaned })
    }

    /// Maps the dirty records before `end_offset`, until the map is full.
    async fn map_keys(&mut self, end_offset: Offset) -> Result<(), Stop> {
        loop {
            self.breathe().await?;
            let segment = self.log.segment_at(self.mapped_offset);
            if segment.base_offset() >= end_offset {
                return Ok(());
            }
            let next_offset = segment.next_offset();
            match self.map_segment(&segment).await {
                Ok(Some(unmapped)) => {
                    self.mapped_offset = unmapped;
                    return Ok(());
                }
                Err(stop) if !self.log.has_retired(&segment) => return Err(stop),
                Ok(None) | Err(_) => self.mapped_offset = next_offset,
            }
        }
    }

    /// Returns the offset of the first record for which there is no room.
    async fn map_segment(&mut self, segment: &Segment<H>) -> Result<Option<Offset>, Stop> {
        let from = self.mapped_offset;
        let mut batches = Batches::new(segment, segment.seek(&self.log.storage, from).await?);
        while let Some(batch) = self.next_batch(&mut batches).await? {
            let header = &batch.header;
            if header.is_control() || self.aborts.of(self.log, header).await?.is_some() {
                continue;
            }
            let damaged = |rejection| unreadable(segment, header, rejection);
            let mut walk = KeyWalk::new(&batch, self.keys.hasher()).map_err(damaged)?;
            let (mut has_more, mut unmapped) = (true, None);
            while has_more {
                let step = walk.step(|record| {
                    if let Some(key) = record.key
                        && record.offset >= from
                        && unmapped.is_none()
                        && !self.keys.insert(&key, record.offset)
                    {
                        unmapped = Some(record.offset);
                    }
                });
                has_more = step.map_err(damaged)?;
                if unmapped.is_some() {
                    return Ok(unmapped);
                }
                self.breathe().await?;
            }
        }
        Ok(None)
    }

    /// Puts one cleaned segment in the place of `run`, and returns its size.
    async fn replace(&mut self, run: &[Rc<Segment<H>>]) -> Result<u64, Stop> {
        let mut draft = Draft::new(self.log, run, self.config);
        let result = async {
            draft.create().await?;
            for segment in run {
                self.rewrite(segment, &mut draft, run).await?;
            }
            draft.finish().await?;
            self.swap(run, &draft.segment).await
        };
        let result = result.await;
        // After a failed swap, recovery may need the draft.
        if result.is_err() && !self.log.has_failed() {
            draft.remove().await?;
        }
        result.map(|()| draft.segment.size_bytes())
    }

    async fn next_batch(&mut self, batches: &mut Batches<'_, H>) -> Result<Option<Batch>, Stop> {
        self.breathe().await?;
        let Some(batch) = batches.next().await? else { return Ok(None) };
        self.pace.charge(batch.header.size_bytes(), self.log.host());
        Ok(Some(batch))
    }

    /// To be called between small steps.
    async fn breathe(&mut self) -> Result<(), Stop> {
        loop {
            let is_rested = self.pace.rest(self.log.host()).await;
            if self.is_cancelled() {
                return Err(Stop::Cancelled);
            } else if is_rested {
                return Ok(());
            }
        }
    }

    fn is_cancelled(&self) -> bool {
        self.generation != self.log.generation.get()
            || self.log.health.get() != Health::Sound
            || !self.owner.wants_cleaning()
    }
}

/// The batches of one segment, each checked: the fate of other records rests on it.
struct Batches<'a, H: Host> {
    segment: &'a Segment<H>,
    cursor: Cursor<'a, H>,
    /// Where the next batch must lie. Its CRC does not cover its offset.
    offsets: Range<Offset>,
}

impl<'a, H: Host> Batches<'a, H> {
    fn new(segment: &'a Segment<H>, cursor: Cursor<'a, H>) -> Self {
        Self { segment, cursor, offsets: segment.base_offset()..segment.next_offset() }
    }

    async fn next(&mut self) -> Result<Option<Batch>, DiskError> {
        let Some(header) = self.cursor.header_in_scan().await? else { return Ok(None) };
        let batch = self.cursor.batch(&header).await?;
        if ![header.base_offset, header.last_offset()].iter().all(|it| self.offsets.contains(it)) {
            let problem = format!("the batch at byte {} is out of order", self.cursor.position);
            return Err(DiskError::damaged(self.segment.data.path(), problem));
        }
        self.offsets.start = header.next_offset();
        self.cursor.skip(&header);
        Ok(Some(batch))
    }
}

fn unreadable<H: Host>(segment: &Segment<H>, header: &BatchHeader, why: Rejection) -> DiskError {
    let problem = format!("the batch at offset {} cannot be read. {why}", header.base_offset);
    DiskError::damaged(segment.data.path(), problem)
}
