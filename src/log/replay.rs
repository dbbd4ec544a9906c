//! Reading a log's batches back for the broker's own use.

use std::rc::Rc;

use bytes::Bytes;
use protocol::records::{Batch, BatchHeader, Marker};
use protocol::{DecodeError, Offset};

use super::cursor::Cursor;
use super::health::Health;
use super::segment::Segment;
use super::{Aborted, Log, Storage};
use crate::host::{Host, Slice};
use crate::stored::DiskError;

/// State that is derived from a log's batches, and stored in its checkpoints.
pub(crate) trait Replay {
    /// Takes up what a checkpoint held. Not called where it held nothing.
    fn restore(&mut self, derived: Bytes) -> Result<(), DecodeError>;
    /// Takes in the next batch after the checkpoint. Returns the transaction that it aborts.
    fn replay(&mut self, header: &BatchHeader, marker: Option<Marker>) -> Option<Aborted>;
}

impl<H: Host> Log<H> {
    /// Replays, from the first segment on, every batch that a truncation to `below` would leave.
    pub(crate) async fn replay_all(
        &self,
        derived: &mut impl Replay,
        below: Offset,
    ) -> Result<(), DiskError> {
        // No segment is replaced or removed meanwhile.
        let _durability = self.durability.lock().await;
        for segment in self.segments_where(|segment| segment.base_offset() < below) {
            let replay = |header: &BatchHeader, marker| _ = derived.replay(header, marker);
            replay_segment(&self.storage, &segment, below, replay).await?;
        }
        Ok(())
    }

    /// Whole batches, checked by their CRCs, from the one that holds `from` or else the next. There
    /// is at least one, unless the log ends before that or has changed under the read.
    pub(crate) async fn read_batches(
        &self,
        from: Offset,
        bytes_max: usize,
    ) -> Result<Vec<Batch>, DiskError> {
        if self.health.get() == Health::Closed {
            return Ok(Vec::new());
        }
        let (generation, segment) = (self.generation(), self.segment_at(from));
        let read = async {
            let mut cursor = segment.seek(&self.storage, from).await?;
            cursor.read_ahead(bytes_max).await?;
            let (mut batches, mut bytes) = (Vec::new(), 0);
            while let Some(header) = cursor.header().await? {
                bytes += header.size_bytes();
                if bytes > bytes_max && !batches.is_empty() {
                    break;
                }
                batches.push(cursor.batch(&header).await?);
                cursor.skip(&header);
            }
            Ok(batches)
        };
        let batches = read.await;
        if generation == self.generation() { batches } else { Ok(Vec::new()) }
    }

    /// The first segment that reaches past `offset`, or else the active one.
    pub(super) fn segment_at(&self, offset: Offset) -> Rc<Segment<H>> {
        let state = self.state.borrow();
        Rc::clone(&state.segments[state.place_of(offset)])
    }
}

/// Shows `visit` each batch of the segment that ends at `below` or before.
pub(super) async fn replay_segment<H: Host>(
    storage: &Storage<H>,
    segment: &Segment<H>,
    below: Offset,
    mut visit: impl FnMut(&BatchHeader, Option<Marker>),
) -> Result<(), DiskError> {
    let mut cursor = Cursor::open(storage, &segment.data, 0..segment.size_bytes()).await?;
    let mut slice = Slice::default();
    while let Some(header) = cursor.header_in_scan().await?
        && header.next_offset() <= below
    {
        visit(&header, cursor.marker(&header).await?);
        cursor.skip(&header);
        slice.pace(&storage.host).await;
    }
    Ok(())
}
