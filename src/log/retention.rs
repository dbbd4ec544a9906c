//! Moving a log's start: by retention, or on request.

use protocol::Offset;

use super::Log;
use crate::config::TopicConfig;
use crate::host::Host;

impl<H: Host> Log<H> {
    /// Where retention would have the log start. It deletes whole segments, and only committed ones.
    pub(crate) fn retained_from(&self, config: &TopicConfig, committed: Offset) -> Offset {
        let mut start_offset = self.start_offset();
        if !config.deletes {
            return start_offset;
        }
        let (now_ms, mut size_bytes) = (self.host().wall_ms(), self.size_bytes());
        for segment in &self.state.borrow().segments {
            let summary = segment.summary.borrow();
            size_bytes -= summary.size_bytes;
            let newest_ms = summary.newest_ms();
            let too_old =
                config.retention_ms.is_some_and(|ms| now_ms.saturating_sub(newest_ms) > ms);
            let too_large = config.retention_bytes.is_some_and(|bytes| size_bytes >= bytes);
            if summary.next_offset > committed || !(too_old || too_large) {
                break;
            }
            start_offset = start_offset.max(summary.next_offset);
        }
        start_offset
    }

    /// Hides the records before `offset` at once. The next checkpoint makes that last, and removes
    /// the segments that hold nothing else.
    pub(crate) fn advance_start(&self, offset: Offset) {
        let offset = offset.clamp(self.start_offset(), self.end_offset());
        let state = &mut *self.state.borrow_mut();
        state.start_offset = offset;
        state.epochs.start_at(offset);
        let first_kept = state.place_of(offset);
        state.retired.extend(state.segments.drain(..first_kept));
    }

    /// Whether the active segment holds only hidden records, so that a roll would free it.
    pub(crate) fn is_spent(&self) -> bool {
        self.start_offset() == self.end_offset() && self.active().size_bytes() > 0
    }
}
