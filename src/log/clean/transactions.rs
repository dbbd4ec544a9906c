//! Tells a clean which batches belong to aborted transactions, holding only a window of the list.

use std::ops::Range;

use protocol::Offset;
use protocol::records::BatchHeader;

use crate::host::Host;
use crate::log::{Aborted, Log};
use crate::stored::DiskError;

const WINDOW_OFFSETS: i64 = 8192;

#[derive(Default)]
pub(super) struct Aborts {
    window: Range<Offset>,
    /// Those that overlap the window, by producer and then by offset.
    aborted: Vec<Aborted>,
}

impl Aborts {
    /// The aborted transaction that the batch is part of, or is the marker of.
    pub(super) async fn of<H: Host>(
        &mut self,
        log: &Log<H>,
        header: &BatchHeader,
    ) -> Result<Option<Aborted>, DiskError> {
        let (id, offset) = (header.producer_id, header.base_offset);
        if !header.is_transactional() {
            return Ok(None);
        }
        if !self.window.contains(&offset) {
            let window = offset..Offset(offset.0.saturating_add(WINDOW_OFFSETS));
            (self.aborted, self.window) = (log.aborted(window.clone()).await?, window);
            self.aborted.sort_by_key(|it| it.producer_id);
        }
        let place =
            self.aborted.partition_point(|it| (it.producer_id, it.last_offset) < (id, offset));
        let next = self.aborted.get(place).copied();
        Ok(next.filter(|it| it.producer_id == id && it.first_offset <= offset))
    }
}
