//! What every coordinator needs around it: replay, turns, and holding effects until the commit.

use std::collections::VecDeque;
use std::time::Instant;

use protocol::records::Batch;
use protocol::{ErrorCode, Offset, ProducerId};
use smallvec::SmallVec;

use super::turn::Reply;
use super::{AnyCall, Coordinator, Entry, Markers, Moment, Turn};

/// Dropping it answers every call that waits with NOT_COORDINATOR.
pub(crate) struct Runtime {
    coordinator: Box<dyn Coordinator>,
    high_watermark: Offset,
    /// In order of offset and of deadline. A connection has one call at a time, which bounds them.
    replies: VecDeque<Waiting>,
    /// At most one for each transactional id.
    markers: VecDeque<(Offset, Markers)>,
}

struct Waiting {
    next_offset: Offset,
    deadline: Instant,
    reply: Box<dyn Reply>,
}

/// What gives a coordinator a turn.
pub(crate) enum Event {
    Start,
    Call(Box<dyn AnyCall>),
    Wake,
    MetadataChanged,
    MarkersWritten(Markers),
}

#[derive(Debug, thiserror::Error)]
#[error("the record at offset {0} cannot be read: {1}")]
pub(crate) struct Unreadable(Offset, String);

impl Runtime {
    pub(crate) fn new(coordinator: Box<dyn Coordinator>) -> Self {
        let (replies, markers) = Default::default();
        Self { coordinator, high_watermark: Offset::ZERO, replies, markers }
    }

    /// Takes in a batch that was not written by a turn of this runtime.
    pub(crate) fn replay(&mut self, batch: &Batch) -> Result<(), Unreadable> {
        let header = &batch.header;
        if header.is_control() {
            if let Some(marker) = batch.marker() {
                let (offset, producer_id) = (header.base_offset, header.producer_id);
                self.coordinator.replay_marker(offset, producer_id, marker.outcome);
            }
            return Ok(());
        }
        let producer_id =
            if header.is_transactional() { header.producer_id } else { ProducerId::NONE };
        let records = batch.to_records();
        for record in records.map_err(|it| Unreadable(header.base_offset, it.code.to_string()))? {
            let (offset, key) = (record.offset, record.key.unwrap_or_default());
            self.coordinator
                .replay(Entry { offset, producer_id, key, value: record.value })
                .map_err(|error| Unreadable(offset, error.to_string()))?;
        }
        Ok(())
    }

    /// Returns batches that must be appended, in order and from `moment.next_offset`.
    pub(crate) fn turn(&mut self, event: Event, moment: Moment<'_>) -> SmallVec<[Batch; 1]> {
        let deadline = moment.now + moment.settings.coordinator_write_timeout;
        let transaction = match &event {
            Event::Call(call) => call.transaction(),
            _ => None,
        };
        let (coordinator, mut turn) = (&mut *self.coordinator, Turn::new(moment, transaction));
        match event {
            Event::Start => coordinator.start(&mut turn),
            Event::Call(call) => call.run(coordinator, &mut turn),
            Event::Wake => coordinator.wake(&mut turn),
            Event::MetadataChanged => coordinator.metadata_changed(&mut turn),
            Event::MarkersWritten(markers) => coordinator.markers_written(markers, &mut turn),
        }
        let (effects, next_offset) = turn.finish();
        for reply in effects.replies {
            if next_offset <= self.high_watermark {
                reply.send(Ok(()));
            } else {
                self.replies.push_back(Waiting { next_offset, deadline, reply });
            }
        }
        self.markers.extend(effects.markers.into_iter().map(|markers| (next_offset, markers)));
        effects.batches
    }

    /// Sends the replies that waited for this, and returns the markers that did.
    pub(crate) fn commit(&mut self, high_watermark: Offset) -> Vec<Markers> {
        if high_watermark > self.high_watermark {
            self.high_watermark = high_watermark;
            self.coordinator.committed(high_watermark);
        }
        while let Some(waiting) = self.replies.pop_front_if(|w| w.next_offset <= high_watermark) {
            waiting.reply.send(Ok(()));
        }
        let due = self.markers.partition_point(|(offset, _)| *offset <= high_watermark);
        self.markers.drain(..due).map(|(_, markers)| markers).collect()
    }

    /// Gives up on the replies that have waited too long. Their records may still be committed.
    pub(crate) fn expire(&mut self, now: Instant) {
        while let Some(waiting) = self.replies.pop_front_if(|waiting| waiting.deadline <= now) {
            waiting.reply.send(Err(ErrorCode::COORDINATOR_NOT_AVAILABLE));
        }
    }

    pub(crate) fn has_replies_waiting(&self) -> bool {
        !self.replies.is_empty()
    }

    /// When [`Event::Wake`] is next due.
    pub(crate) fn deadline(&self) -> Option<Instant> {
        self.coordinator.deadline()
    }

    #[cfg(test)]
    pub(super) fn coordinator(&self) -> &dyn Coordinator {
        &*self.coordinator
    }
}
