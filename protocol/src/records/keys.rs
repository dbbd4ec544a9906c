//! Hashes the key of each record in a batch, for compaction, without ever holding a record.

use std::hash::Hasher;

use super::compression::Decompressor;
use super::walk::Walk;
use super::{Batch, BatchHeader, Rejection};
use crate::ids::Offset;

/// Small, since each record costs its caller a look-up in a large table.
const STEP_BYTES: usize = 4096;

/// A walk over the records of one batch.
pub struct KeyWalk<H> {
    header: BatchHeader,
    /// None if there are no records.
    decompressor: Option<Decompressor>,
    walk: Walk,
    blank: H,
    /// Has had what there is so far of the next record's key.
    hasher: H,
}

/// As much of a record as compaction cares about.
pub struct Keyed<H> {
    pub offset: Offset,
    pub timestamp_ms: i64,
    /// A hasher that has had the key, if there is one.
    pub key: Option<H>,
    pub has_value: bool,
}

impl<H: Hasher + Clone> KeyWalk<H> {
    /// The result of `hasher` must not depend on where its input is split.
    pub fn new(batch: &Batch, hasher: H) -> Result<Self, Rejection> {
        let header = batch.header;
        let decompressor =
            (header.record_count > 0).then(|| Decompressor::new(batch)).transpose()?;
        let walk = Walk::new(header.record_count, usize::MAX);
        Ok(Self { header, decompressor, walk, blank: hasher.clone(), hasher })
    }

    /// Shows `visit` the next few records. Returns whether there may be more.
    pub fn step(&mut self, mut visit: impl FnMut(Keyed<H>)) -> Result<bool, Rejection> {
        let Self { header, decompressor, walk, blank, hasher } = self;
        let Some(decompressor) = decompressor else { return Ok(false) };
        let mut piece = decompressor.next_piece(STEP_BYTES)?.unwrap_or_default();
        while let Some(record) = walk.next_with_key(&mut piece, |part| hasher.write(part))? {
            visit(Keyed {
                offset: header.offset_at(record.offset_delta),
                timestamp_ms: header.timestamp_at(record.timestamp_delta_ms),
                key: record.has_key.then(|| std::mem::replace(hasher, blank.clone())),
                has_value: record.has_value,
            });
        }
        if decompressor.is_finished() {
            walk.finish()?;
        }
        Ok(!decompressor.is_finished())
    }
}
