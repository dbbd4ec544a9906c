//! Writing batches at the end of a log, and rolling to a new segment.

use std::rc::Rc;

use bytes::{Bytes, BytesMut};
use protocol::records::{Batch, BatchHeader};

use super::index::{Entry, OffsetEntry, TimeEntry};
use super::journal::{Place, Promise};
use super::segment::{Segment, Summary};
use super::tail::{Copies, Held, Origin};
use super::{Aborted, Log};
use crate::config::TopicConfig;
use crate::host::{Host, Open, Urgency};
use crate::stored::DiskError;

/// A smaller batch is copied: it would keep a whole receive buffer alive, and cost the write
/// more as a piece of its own.
const BORROWED_BYTES_MIN: usize = 4096;

/// A batch on its way to the file, with its offset and epoch set.
pub(crate) struct Appended {
    pub(crate) batch: Batch,
    /// The transaction that the batch aborts.
    pub(crate) aborted: Option<Aborted>,
    /// The buffer that the records are a slice of. None if they are to be copied.
    origin: Option<Origin>,
}

impl Appended {
    pub(crate) fn new(batch: Batch, origin: impl FnOnce() -> Origin) -> Self {
        Self {
            origin: (batch.header.size_bytes() >= BORROWED_BYTES_MIN).then(origin),
            batch,
            aborted: None,
        }
    }

    /// That of the buffer which the records keep alive, if they do.
    pub(crate) fn buffer_capacity(&self) -> usize {
        self.origin.as_ref().map_or(0, Origin::capacity)
    }

    /// How much of the batch goes into the write's own buffer.
    fn copied_bytes(&self) -> usize {
        if self.origin.is_some() { BatchHeader::BYTES } else { self.batch.header.size_bytes() }
    }
}

impl<H: Host> Log<H> {
    /// Appends batches that follow the log, in offsets and in epochs, and returns once they would
    /// survive a kill, and where that is cheap a power cut too if `config` asks for it. Offsets may
    /// be skipped.
    /// The result says whether a segment was filled, which is the time for a checkpoint.
    pub(crate) async fn append(
        &self,
        mut batches: &[Appended],
        config: &TopicConfig,
    ) -> Result<bool, DiskError> {
        self.change(async {
            if self.would_have_gap(batches) {
                Box::pin(self.mark_sparse(Urgency::Foreground)).await?;
            }
            let mut rolled = false;
            while !batches.is_empty() {
                let (segment, (_, now_ms)) = (self.active(), self.host().recently());
                let fitting;
                (fitting, batches) =
                    batches.split_at(self.fitting(&segment, batches, config, now_ms));
                if fitting.is_empty() {
                    rolled |= Box::pin(self.roll()).await?;
                } else {
                    self.write(&segment, fitting, config, now_ms).await?;
                }
            }
            Ok(rolled)
        })
        .await
    }

    /// Starts a new segment, unless the active one is empty. The result says which.
    pub(crate) async fn roll(&self) -> Result<bool, DiskError> {
        self.change(async {
            let full = self.active();
            if full.size_bytes() == 0 {
                return Ok(false);
            }
            // So that only the last segment can be short, for a recovery that has no checkpoint.
            full.data.write_staged(&self.storage).await?;
            let next = Segment::create(&self.storage, &self.path, self.end_offset()).await?;
            full.index_timestamp();
            self.state.borrow_mut().segments.push_back(Rc::new(next));
            Ok(true)
        })
        .await
    }

    fn would_have_gap(&self, batches: &[Appended]) -> bool {
        let mut end_offset = self.end_offset();
        let mut headers = batches.iter().map(|appended| &appended.batch.header);
        headers.any(|it| it.base_offset > std::mem::replace(&mut end_offset, it.next_offset()))
    }

    /// How many of the batches belong in the active segment. An empty one takes at least one.
    fn fitting(
        &self,
        segment: &Segment<H>,
        batches: &[Appended],
        config: &TopicConfig,
        now_ms: i64,
    ) -> usize {
        // One time entry is kept for the roll.
        let indexes_full = segment.offsets.len_bytes() + OffsetEntry::BYTES as u64
            > config.segment_index_bytes
            || segment.times.len_bytes() + 2 * TimeEntry::BYTES as u64 > config.segment_index_bytes;
        let mut summary = segment.summary.borrow().clone();
        let mut epoch = self.last_epoch();
        let fits = |appended: &&Appended| {
            let header = &appended.batch.header;
            assert!(header.base_offset >= summary.next_offset, "offsets rise in {:?}", self.path);
            // Recovery would take such a batch for the start of a torn tail.
            assert!(header.leader_epoch >= epoch, "epochs never fall in {:?}", self.path);
            epoch = header.leader_epoch;
            let fits = summary.size_bytes == 0
                || !indexes_full && !is_due_to_roll(&summary, header, config, now_ms);
            summary.extend(header, now_ms);
            fits
        };
        batches.iter().take_while(fits).count()
    }

    async fn write(
        &self,
        segment: &Rc<Segment<H>>,
        batches: &[Appended],
        config: &TopicConfig,
        now_ms: i64,
    ) -> Result<(), DiskError> {
        // A sync of the journal does nothing for earlier bytes that are not in it.
        let is_durable = config.syncs_every_write() && self.synced_offset() == self.end_offset();
        let promise = if is_durable { Promise::PowerCut } else { Promise::Kill };
        let place = Place { base_offset: segment.base_offset(), position: segment.size_bytes() };
        let len = batches.iter().map(|appended| appended.batch.header.size_bytes()).sum();
        let entry = self.journal(promise, place, len, |bytes| copy_whole(batches, bytes));
        let journaled = match &entry {
            Some(entry) => self.await_entry(entry).await?,
            None => None,
        };
        let entry = entry.filter(|_| journaled.is_some());
        let copies = match journaled {
            Some(copies) => {
                self.stage(segment, &copies.bytes);
                copies
            }
            None => Box::pin(self.write_to_segment(segment, batches)).await?,
        };

        for Appended { batch: Batch { header, .. }, aborted, .. } in batches {
            self.state.borrow_mut().note(header, *aborted);
            segment.extend(header, *aborted, config.index_interval_bytes, now_ms);
        }
        if entry.is_some() && is_durable {
            self.state.borrow_mut().synced_offset = segment.next_offset();
        }
        if self.storage.tails.has_readers(&self.tail) {
            self.hold(batches, copies, entry.is_some());
        } else {
            self.tail.clear();
        }
        segment.write_full_index_pages(&self.storage).await
    }

    async fn write_to_segment(
        &self,
        segment: &Segment<H>,
        batches: &[Appended],
    ) -> Result<Copies, DiskError> {
        let bytes = copy_small_parts(batches);
        segment.data.write_staged(&self.storage).await?;
        let file = segment.data.get(&self.storage, Open::Existing).await?;
        let (to, position) = ((&file, segment.data.path()), segment.size_bytes());
        self.storage.write_at(to, position, || gather(batches, &bytes)).await?;
        Ok(Copies { origin: Origin::new(bytes.len()), bytes })
    }

    /// Unless the copies `are_whole`, they lack the records of the large batches.
    fn hold(&self, batches: &[Appended], mut copies: Copies, are_whole: bool) {
        for Appended { batch: Batch { header, records }, origin, .. } in batches {
            let (len, rest, origin) = match origin {
                Some(origin) if !are_whole => (BatchHeader::BYTES, records.clone(), origin),
                _ => (header.size_bytes(), Bytes::new(), &copies.origin),
            };
            let held = Held {
                base_offset: header.base_offset,
                next_offset: header.next_offset(),
                origin: origin.clone(),
                pieces: [copies.bytes.split_to(len), rest],
            };
            self.storage.tails.hold(&self.tail, held);
        }
    }
}

fn is_due_to_roll(
    summary: &Summary,
    next: &BatchHeader,
    config: &TopicConfig,
    now_ms: i64,
) -> bool {
    let age_ms = match summary.first_timestamp_ms {
        ..0 => now_ms.saturating_sub(summary.created_ms),
        first_ms => next.max_timestamp_ms.saturating_sub(first_ms),
    };
    let segment_ms = match config.rules.compacted {
        true => config.segment_ms.min(config.compaction_lag_max_ms),
        false => config.segment_ms,
    };
    // Any number that differs between segments and stays fixed for each will do as jitter.
    let jitter_ms = match config.segment_jitter_ms.min(segment_ms) {
        ..=0 => 0,
        max_ms => fastrand::Rng::with_seed(summary.created_ms as u64).i64(0..max_ms),
    };
    summary.size_bytes + next.size_bytes() as u64 > config.segment_bytes
        || age_ms > segment_ms - jitter_ms
        || next.last_offset() - summary.base_offset > i32::MAX.into()
}

fn copy_whole(batches: &[Appended], bytes: &mut Vec<u8>) {
    for Appended { batch, .. } in batches {
        bytes.extend_from_slice(&batch.header.to_bytes());
        bytes.extend_from_slice(&batch.records);
    }
}

/// Every header, and the records of the small batches, in one buffer.
fn copy_small_parts(batches: &[Appended]) -> Bytes {
    let mut copies = BytesMut::with_capacity(batches.iter().map(Appended::copied_bytes).sum());
    for appended in batches {
        copies.extend_from_slice(&appended.batch.header.to_bytes());
        if appended.origin.is_none() {
            copies.extend_from_slice(&appended.batch.records);
        }
    }
    copies.freeze()
}

/// The pieces of the write: runs of `copies`, with the large batches' records between them.
fn gather(batches: &[Appended], copies: &Bytes) -> Vec<Bytes> {
    let (mut pieces, mut run) = (Vec::new(), 0..0);
    for appended in batches {
        run.end += appended.copied_bytes();
        if appended.origin.is_some() {
            pieces.extend([copies.slice(run.clone()), appended.batch.records.clone()]);
            run.start = run.end;
        }
    }
    if !run.is_empty() {
        pieces.push(copies.slice(run));
    }
    pieces
}
