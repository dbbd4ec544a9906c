//! Whether a log is due for cleaning, how far a clean may go, and which segments it merges.

use std::ops::Range;
use std::rc::Rc;

use protocol::Offset;

use crate::config::TopicConfig;
use crate::host::Host;
use crate::log::Log;
use crate::log::segment::Segment;

impl<H: Host> Log<H> {
    /// The dirty share of the bytes that may be cleaned, if a clean is due.
    pub(crate) fn dirty_ratio(&self, config: &TopicConfig, stable_offset: Offset) -> Option<f64> {
        let dirty = Some(self.dirty_offsets(config, stable_offset)).filter(|it| !it.is_empty())?;
        let (now_ms, state) = (self.host().wall_ms(), self.state.borrow());
        let (mut all_bytes, mut dirty_bytes, mut is_overdue) = (0, 0, false);
        for segment in state.segments.iter().take_while(|it| it.base_offset() < dirty.end) {
            all_bytes += segment.size_bytes();
            if segment.next_offset() > dirty.start {
                dirty_bytes += segment.size_bytes();
                is_overdue |= has_waited_too_long(segment, config, now_ms);
            }
        }
        let ratio = dirty_bytes as f64 / all_bytes.max(1) as f64;
        (config.rules.compacted && (is_overdue || ratio > config.dirty_ratio_min)).then_some(ratio)
    }

    /// Whether the active segment must be rolled for `max.compaction.lag.ms`.
    pub(crate) fn is_overdue(&self, config: &TopicConfig) -> bool {
        config.rules.compacted && has_waited_too_long(&self.active(), config, self.host().wall_ms())
    }

    /// Whether a full segment cannot be cleaned until the next checkpoint.
    pub(crate) fn has_unrecorded_roll(&self) -> bool {
        self.state.borrow().sealed_offset < self.active().base_offset()
    }

    /// From where the last clean ended to the first segment that may not be cleaned yet.
    pub(super) fn dirty_offsets(
        &self,
        config: &TopicConfig,
        stable_offset: Offset,
    ) -> Range<Offset> {
        let (now_ms, state) = (self.host().wall_ms(), self.state.borrow());
        let start = state.cleaned_offset.max(state.segments[0].base_offset());
        let is_ripe = |segment: &&Rc<Segment<H>>| {
            let summary = segment.summary.borrow();
            let lag_ms = config.compaction_lag_min_ms;
            summary.base_offset < state.sealed_offset
                && summary.next_offset <= stable_offset
                && (lag_ms == 0 || now_ms.saturating_sub(summary.newest_ms()) >= lag_ms)
        };
        let ripe = state.segments.range(state.place_of(start)..).take_while(is_ripe);
        start..ripe.last().map_or(start, |last| last.next_offset())
    }

    /// The first segments that begin within `offsets`, as many as one segment can hold.
    pub(super) fn next_run(
        &self,
        offsets: Range<Offset>,
        config: &TopicConfig,
    ) -> Vec<Rc<Segment<H>>> {
        let state = self.state.borrow();
        let segments = state.segments.range(state.place_of(offsets.start)..);
        let (mut run, mut bytes, mut index_bytes) = (Vec::<Rc<Segment<H>>>::new(), 0, 0);
        for segment in segments.take_while(|it| it.base_offset() < offsets.end) {
            bytes += segment.size_bytes();
            index_bytes += segment.offsets.len_bytes().max(segment.times.len_bytes());
            let fits = |first: &Rc<Segment<H>>| {
                bytes <= config.segment_bytes
                    && index_bytes <= config.segment_index_bytes
                    && segment.next_offset() - first.base_offset() <= i32::MAX.into()
            };
            if !run.first().is_none_or(fits) {
                break;
            }
            run.push(Rc::clone(segment));
        }
        run
    }

    /// Whether the log's start has moved past the segment.
    pub(super) fn has_retired(&self, segment: &Segment<H>) -> bool {
        segment.base_offset() < self.state.borrow().segments[0].base_offset()
    }
}

pub(super) fn size_bytes<H: Host>(run: &[Rc<Segment<H>>]) -> u64 {
    run.iter().map(|segment| segment.size_bytes()).sum()
}

fn has_waited_too_long<H: Host>(segment: &Segment<H>, config: &TopicConfig, now_ms: i64) -> bool {
    let summary = segment.summary.borrow();
    let first_ms = match summary.first_timestamp_ms {
        ..0 => summary.created_ms,
        first_ms => first_ms,
    };
    summary.size_bytes > 0 && now_ms.saturating_sub(first_ms) > config.compaction_lag_max_ms
}
