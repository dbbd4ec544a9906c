//! Reading batches: from the tail where it has them, and otherwise as a range of a segment file.

use protocol::Offset;

use super::cursor::Cursor;
use super::health::Health;
use super::segment::Segment;
use super::{Log, Storage};
use crate::host::{FileRange, Host, Piece};
use crate::stored::DiskError;

const PIECES_EXPECTED_MAX: usize = 64;

/// What to read from one log.
#[derive(Clone, Copy)]
pub(crate) struct Span {
    /// The read starts with the batch that holds this offset, or else with the next.
    pub(crate) from: Offset,
    /// The end of what this reader may see. It is the start of a batch, or the log's end.
    pub(crate) below: Offset,
    /// The high watermark. What lies beyond may yet be overwritten, so it never leaves as a range.
    pub(crate) committed: Offset,
    pub(crate) bytes_max: usize,
    /// Whether to return the first batch even if it is larger than `bytes_max`.
    pub(crate) at_least_one: bool,
}

/// What one reply may keep alive until it is sent, over all the logs of a shard that it reads.
pub(crate) struct Allowance {
    reply: u64,
    may_hold: bool,
    files_max: usize,
    /// The buffers that the reply holds so far, by their capacity.
    pub(crate) held_bytes: usize,
    pub(crate) files: usize,
}

impl Allowance {
    pub(crate) fn new<H: Host>(storage: &Storage<H>, may_hold: bool, files_max: usize) -> Self {
        Self { reply: storage.tails.next_reply(), may_hold, files_max, held_bytes: 0, files: 0 }
    }
}

/// Whole batches, and perhaps the start of one more, which clients ignore.
pub(crate) struct Fetched<F> {
    pub(crate) pieces: Vec<Piece<F>>,
    pub(crate) len: usize,
    pub(crate) first_batch_len: usize,
    /// No record in the bytes is at this offset or later. It may be a little too high, and much
    /// too high where that makes no difference to [`Log::aborted`].
    pub(crate) next_offset: Offset,
    /// Whether the reader could have more at once: a limit or a segment's end was in the way.
    pub(crate) has_more: bool,
}

impl<F> Default for Fetched<F> {
    fn default() -> Self {
        Self {
            pieces: Vec::new(),
            len: 0,
            first_batch_len: 0,
            next_offset: Offset::ZERO,
            has_more: false,
        }
    }
}

impl<F> Fetched<F> {
    /// Cuts the bytes to `len_max`, or to nothing if not even the first batch would be whole.
    pub(crate) fn limit(&mut self, len_max: usize) {
        if self.len <= len_max {
            return;
        }
        self.has_more = true;
        self.len = if len_max < self.first_batch_len { 0 } else { len_max };
        let mut left = self.len;
        self.pieces.retain_mut(|piece| {
            let kept = match piece {
                Piece::Bytes(bytes) => {
                    bytes.truncate(left);
                    bytes.len()
                }
                Piece::File(range) => {
                    range.len = range.len.min(left);
                    range.len
                }
            };
            left -= kept;
            kept > 0
        });
    }

    fn nothing_yet() -> Self {
        Self { has_more: true, ..Self::default() }
    }
}

impl<H: Host> Log<H> {
    /// Reads what needs no I/O, or returns None if [`Self::read_files`] must.
    pub(crate) fn read_memory(
        &self,
        span: Span,
        allowance: &mut Allowance,
    ) -> Option<Fetched<H::File>> {
        self.storage.tails.note_reader(&self.tail);
        let mut fetched = Fetched::default();
        if span.from >= span.below {
            return Some(fetched);
        }
        let batches = self.tail.batches.borrow();
        let first = self.tail.place_of(span.from);
        batches.get(first).filter(|held| held.base_offset <= span.from && allowance.may_hold)?;
        fetched.pieces.reserve((batches.len() - first).min(PIECES_EXPECTED_MAX));
        for held in batches.range(first..).take_while(|held| held.next_offset <= span.below) {
            let len = held.pieces[0].len() + held.pieces[1].len();
            if fetched.len + len > span.bytes_max && !(span.at_least_one && fetched.len == 0) {
                fetched.has_more = true;
                break;
            }
            if fetched.len == 0 {
                fetched.first_batch_len = len;
            }
            fetched.len += len;
            fetched.next_offset = held.next_offset;
            let pieces = held.pieces.iter().filter(|piece| !piece.is_empty());
            fetched.pieces.extend(pieces.cloned().map(Piece::Bytes));
            allowance.held_bytes += held.origin.cost_to(allowance.reply);
        }
        Some(fetched)
    }

    /// Reads from one segment. If the log is cut under the read, the result is empty.
    pub(crate) async fn read_files(
        &self,
        span: Span,
        allowance: &mut Allowance,
    ) -> Result<Fetched<H::File>, DiskError> {
        if allowance.files >= allowance.files_max || span.bytes_max == 0 && !span.at_least_one {
            return Ok(Fetched::nothing_yet());
        }
        if self.health.get() == Health::Closed {
            return Ok(Fetched::default());
        }
        let generation = self.generation.get();
        let segment = self.segment_at(span.from);
        let fetched = self.read_segment(&segment, span, allowance).await;
        if generation != self.generation.get() || span.from < self.start_offset() {
            return Ok(Fetched::nothing_yet());
        }
        fetched
    }

    async fn read_segment(
        &self,
        segment: &Segment<H>,
        span: Span,
        allowance: &mut Allowance,
    ) -> Result<Fetched<H::File>, DiskError> {
        let mut cursor = segment.seek(&self.storage, span.from).await?;
        let first = cursor.header().await?.filter(|header| header.next_offset() <= span.below);
        let Some(first_batch_len) = first.map(|header| header.size_bytes()) else {
            return Ok(Fetched::default());
        };
        if first_batch_len > span.bytes_max && !span.at_least_one {
            return Ok(Fetched::nothing_yet());
        }
        let position = cursor.position;
        let available = self.position_of(segment, span.below).await?.saturating_sub(position);
        let len = available.min(span.bytes_max.max(first_batch_len) as u64) as usize;
        let is_committed = span.below <= span.committed
            || position + len as u64 <= self.position_of(segment, span.committed).await?;
        let piece = if is_committed {
            allowance.files += 1;
            Piece::File(FileRange { file: cursor.file, position, len })
        } else {
            allowance.held_bytes += len;
            let range = position..position + len as u64;
            let mut whole = Cursor::open(&self.storage, &segment.data, range).await?;
            Piece::Bytes(whole.read(len).await?)
        };
        let mut next_offset = span.below.min(segment.summary.borrow().next_offset);
        let is_cut_short = (len as u64) < available;
        let has_more = is_cut_short || next_offset < span.below;
        if is_cut_short && self.state.borrow().recent_aborts.has_any_from(span.from) {
            next_offset = next_offset.min(self.offset_past(segment, position + len as u64).await?);
        }
        Ok(Fetched { pieces: vec![piece], len, first_batch_len, next_offset, has_more })
    }

    /// An offset beyond every batch of the segment that starts before `position`.
    async fn offset_past(&self, segment: &Segment<H>, position: u64) -> Result<Offset, DiskError> {
        let before = segment.offsets.search(&self.storage, |e| u64::from(e.position) < position);
        let count = before.await?.map_or(0, |(count, _)| count);
        Ok(match segment.offsets.read(&self.storage, count..count + 1).await?.first() {
            Some(entry) => segment.base_offset() + entry.offset_delta.into(),
            None => segment.summary.borrow().next_offset,
        })
    }

    /// Where in the segment the batch that holds `offset` starts, or the nearer of its ends.
    async fn position_of(&self, segment: &Segment<H>, offset: Offset) -> Result<u64, DiskError> {
        if offset >= segment.summary.borrow().next_offset {
            return Ok(segment.size_bytes());
        }
        Ok(segment.seek(&self.storage, offset).await?.position)
    }
}
