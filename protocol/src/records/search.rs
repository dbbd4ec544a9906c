//! Finds a record by its time within one batch, for ListOffsets.

use super::compression::Decompressor;
use super::walk::Walk;
use super::{Batch, Compression, Rejection};
use crate::ids::Offset;

/// A search for the first record that is at or after both a time and an offset.
pub struct TimestampSearch {
    batch: Batch,
    timestamp_ms: i64,
    min_offset: Offset,
    walk: Walk,
    /// Opened only if the header leaves room for a match.
    decompressor: Option<Decompressor>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Search {
    Found { offset: Offset, timestamp_ms: i64 },
    Absent,
    More,
}

impl TimestampSearch {
    pub fn new(batch: Batch, timestamp_ms: i64, min_offset: Offset) -> Self {
        let walk = Walk::new(batch.header.record_count, usize::MAX);
        Self { batch, timestamp_ms, min_offset, walk, decompressor: None }
    }

    /// Does about 100 µs of work. Call it again for as long as it returns [`Search::More`].
    pub fn step(&mut self) -> Result<Search, Rejection> {
        let header = &self.batch.header;
        let matches = |offset: Offset, timestamp_ms| {
            offset.0 >= self.min_offset.0 && timestamp_ms >= self.timestamp_ms
        };
        if header.record_count <= 0 || !matches(header.last_offset(), header.max_timestamp_ms) {
            return Ok(Search::Absent);
        }
        let decompressor = match &mut self.decompressor {
            Some(decompressor) => decompressor,
            unopened => unopened.insert(Decompressor::new(&self.batch)?),
        };
        let step_bytes = Compression::of(header)?.read_step_bytes();
        let Some(mut piece) = decompressor.next_piece(step_bytes)? else {
            self.walk.finish()?;
            return Ok(Search::Absent);
        };
        while let Some(record) = self.walk.next(&mut piece)? {
            let offset = header.offset_at(record.offset_delta);
            let timestamp_ms = header.timestamp_at(record.timestamp_delta_ms);
            if matches(offset, timestamp_ms) {
                return Ok(Search::Found { offset, timestamp_ms });
            }
        }
        Ok(Search::More)
    }
}
