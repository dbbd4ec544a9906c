//! What a clean keeps of each batch.
//!
//! | What | Goes |
//! |---|---|
//! | A record | If it has no key, its transaction was aborted, or the map has a later one of its key |
//! | A tombstone | Also once it has expired. The first clean that keeps it gives it its delete horizon. |
//! | A marker | Once it has expired. It gets its horizon when no batch of its transaction is left. |
//! | A batch without records | Unless it is its epoch's first, or the last of its epoch, producer or segment |

use std::collections::BTreeSet;
use std::rc::Rc;

use protocol::records::{Batch, BatchHeader, KeyWalk, Selection, Sieve};
use protocol::{LeaderEpoch, Offset, ProducerId};

use super::draft::Draft;
use super::{Batches, Cleaning, Owner, Stop, unreadable};
use crate::host::Host;
use crate::log::Aborted;
use crate::log::cursor::Cursor;
use crate::log::segment::Segment;

/// What the batches so far mean for the next.
#[derive(Default)]
pub(super) struct Passed {
    epoch: Option<LeaderEpoch>,
    /// The producers that have had a transactional batch, even an empty one, and no marker since.
    in_transaction: BTreeSet<ProducerId>,
}

enum Fate {
    Kept,
    Emptied,
    Sifted { selection: Selection, needs_horizon: bool },
}

impl<H: Host, O: Owner> Cleaning<'_, H, O> {
    /// Adds to the draft what is to stay of one segment of `run`.
    pub(super) async fn rewrite(
        &mut self,
        segment: &Segment<H>,
        draft: &mut Draft<'_, H>,
        run: &[Rc<Segment<H>>],
    ) -> Result<(), Stop> {
        let run_end = run.last().map(|last| last.next_offset());
        let all = 0..segment.size_bytes();
        let cursor = Cursor::open(&self.log.storage, &segment.data, all).await?;
        let mut batches = Batches::new(segment, cursor);
        while let Some(batch) = self.next_batch(&mut batches).await? {
            let header = &batch.header;
            let mut aborted = self.aborts.of(self.log, header).await?;
            let fate = if header.is_control() {
                let has_data = self.passed.in_transaction.remove(&header.producer_id);
                aborted = aborted.filter(|it| has_data && it.last_offset == header.base_offset);
                self.fate_of_marker(header, has_data)
            } else {
                if header.is_transactional() {
                    self.passed.in_transaction.insert(header.producer_id);
                }
                match aborted.take() {
                    Some(_) => Fate::Emptied,
                    None => self.fate_of_records(segment, &batch).await?,
                }
            };
            let is_landmark = self.begins_epoch(header, segment)
                || self.ends_epoch(header)
                || Some(header.next_offset()) == run_end;
            let size_bytes = draft.segment.size_bytes();
            match fate {
                Fate::Kept => draft.add(&batch, aborted).await?,
                Fate::Emptied if is_landmark || self.owner.is_needed_by_producer(header) => {
                    draft.add(&batch.emptied(), None).await?;
                }
                Fate::Emptied => {}
                Fate::Sifted { selection, needs_horizon } => {
                    let horizon_ms = self.now_ms.saturating_add(self.config.delete_retention_ms);
                    let horizon_ms = needs_horizon.then_some(horizon_ms);
                    let sieve = Sieve::new(&batch, selection, horizon_ms, &self.config.rules);
                    let sieve = sieve.map_err(|why| unreadable(segment, header, why))?;
                    self.sift(segment, header, sieve, aborted, draft).await?;
                }
            }
            let written = draft.segment.size_bytes() - size_bytes;
            self.pace.charge(written as usize, self.log.host());
        }
        Ok(())
    }

    /// A replica that copies the log learns where each epoch starts from its batches. It can only
    /// do without one that starts at offset 0.
    fn begins_epoch(&mut self, header: &BatchHeader, segment: &Segment<H>) -> bool {
        match self.passed.epoch.replace(header.leader_epoch) {
            Some(last) => last != header.leader_epoch,
            None => {
                segment.base_offset() > Offset::ZERO
                    || self.log.epoch_at(Offset::ZERO) != Some(header.leader_epoch)
            }
        }
    }

    /// Wherever in the epoch the log comes to start, a copy still learns of it from this batch.
    fn ends_epoch(&self, header: &BatchHeader) -> bool {
        self.log.epoch_at(header.next_offset()) > Some(header.leader_epoch)
    }

    fn fate_of_marker(&self, header: &BatchHeader, has_data: bool) -> Fate {
        if header.record_count == 0 || !has_data && self.has_expired(header) {
            return Fate::Emptied;
        } else if has_data || !self.may_get_horizon(header) {
            return Fate::Kept;
        }
        let mut selection = Selection::default();
        selection.push(header.max_timestamp_ms, true);
        Fate::Sifted { selection, needs_horizon: true }
    }

    async fn fate_of_records(&mut self, segment: &Segment<H>, batch: &Batch) -> Result<Fate, Stop> {
        let header = &batch.header;
        if header.base_offset >= self.mapped_offset {
            return Ok(Fate::Kept);
        }
        let damaged = |why| unreadable(segment, header, why);
        let mut walk = KeyWalk::new(batch, self.keys.hasher()).map_err(damaged)?;
        let (has_expired, mut has_tombstone) = (self.has_expired(header), false);
        let mut selection = Selection::default();
        loop {
            let step = walk.step(|record| {
                let stays = (record.has_value || !has_expired)
                    && record.key.is_some_and(|key| !self.keys.has_later(&key, record.offset));
                has_tombstone |= stays && !record.has_value;
                selection.push(record.timestamp_ms, stays);
            });
            if !step.map_err(damaged)? {
                break;
            }
            self.breathe().await?;
        }
        let needs_horizon = has_tombstone && self.may_get_horizon(header);
        Ok(if selection.keeps_none() {
            Fate::Emptied
        } else if selection.keeps_all() && !needs_horizon {
            Fate::Kept
        } else {
            Fate::Sifted { selection, needs_horizon }
        })
    }

    fn may_get_horizon(&self, header: &BatchHeader) -> bool {
        header.delete_horizon_ms().is_none() && header.next_offset() <= self.mapped_offset
    }

    /// A horizon may have been copied from the leader, so this replica must have cleaned past the
    /// batch too. And no replica may be left with a record that only this batch would remove.
    fn has_expired(&self, header: &BatchHeader) -> bool {
        header.delete_horizon_ms().is_some_and(|horizon_ms| horizon_ms <= self.now_ms)
            && header.next_offset() <= self.dirty_offset.min(self.owner.settled_offset())
    }

    async fn sift(
        &mut self,
        segment: &Segment<H>,
        old: &BatchHeader,
        mut sieve: Sieve,
        aborted: Option<Aborted>,
        draft: &mut Draft<'_, H>,
    ) -> Result<(), Stop> {
        draft.begin_batch().await?;
        loop {
            let sifted = sieve.step().map_err(|why| unreadable(segment, old, why))?;
            draft.write(&sifted.records).await?;
            if let Some(header) = sifted.header {
                return Ok(draft.end_batch(&header, aborted).await?);
            }
            self.breathe().await?;
        }
    }
}
