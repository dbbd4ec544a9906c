//! A log as a plain list of batches, and what it should answer.

use protocol::records::Batch;
use protocol::{LeaderEpoch, Offset};

use super::*;
use crate::log::search::Stamped;

#[derive(Clone, Default)]
pub(super) struct Model {
    /// They may begin before `start`. Those from `end` on are on their way in.
    pub(super) batches: Vec<Batch>,
    /// Where `batches` begins.
    origin: Offset,
    pub(super) start: Offset,
    pub(super) end: Offset,
    /// How far the log has claimed that its start and its end are on the disk.
    durable: (Offset, Offset),
}

impl Model {
    pub(super) fn acknowledged(&self) -> &[Batch] {
        &self.batches[..self.place_of(self.end)]
    }

    pub(super) fn between(&self, from: Offset, below: Offset) -> &[Batch] {
        match from < below {
            true => &self.batches[self.place_of(from)..self.place_of(below)],
            false => &[],
        }
    }

    /// The start of the batch that holds `offset`, or the end.
    pub(super) fn boundary(&self, offset: Offset) -> Offset {
        self.acknowledged().get(self.place_of(offset)).map_or(self.end, |b| b.header.base_offset)
    }

    fn place_of(&self, offset: Offset) -> usize {
        self.batches.partition_point(|batch| batch.header.next_offset() <= offset)
    }

    /// Holds the log to what it says is durable.
    pub(super) fn believe(&mut self, log: &Log<SimHost>) {
        self.durable = (log.checkpointed().0, self.durable.1.max(log.synced_offset()));
    }

    /// Begins a truncation to `offset`, which the log says makes it end at `end`.
    pub(super) fn truncate(&mut self, offset: Offset, end: Offset) {
        if offset >= self.start {
            assert_eq!(end, if offset > self.end { offset } else { self.boundary(offset) });
        }
        assert!(end <= offset);
        self.batches.truncate(self.place_of(end));
        if end <= self.start || end > self.end {
            self.batches.clear();
            (self.origin, self.start) = (end, end);
        }
        self.end = end;
        self.durable = (self.durable.0.min(end), self.durable.1.min(end));
    }

    /// Whether a crash may have left this, and if so, the model from there on.
    pub(super) fn recover(
        &self,
        log: &Log<SimHost>,
        derived: &Derived,
        lost_power: bool,
    ) -> Option<Self> {
        let (start, end) = (log.start_offset(), log.end_offset());
        let batches = self.batches[..self.place_of(end)].to_vec();
        let is_possible = end == batches.last().map_or(self.origin, |b| b.header.next_offset())
            && end >= if lost_power { self.durable.1 } else { self.end.max(self.durable.1) }
            && (self.durable.0..=self.start).contains(&start)
            && *derived == Derived::of(&batches);
        let mut recovered = Self { batches, start, end, ..*self };
        recovered.believe(log);
        is_possible.then_some(recovered)
    }

    pub(super) fn search(&self, timestamp_ms: i64) -> Option<Stamped> {
        let batches = self.between(self.start, self.end).iter();
        batches.filter(|batch| batch.header.max_timestamp_ms >= timestamp_ms).find_map(|batch| {
            let mut records = batch.to_records().unwrap().into_iter();
            let record =
                records.find(|r| r.offset >= self.start && r.timestamp_ms >= timestamp_ms)?;
            let leader_epoch = batch.header.leader_epoch;
            Some(Stamped { offset: record.offset, timestamp_ms: record.timestamp_ms, leader_epoch })
        })
    }

    /// Checks all that the log answers from memory. No change may be under way.
    pub(super) fn check(&self, log: &Log<SimHost>) {
        assert_eq!((log.start_offset(), log.end_offset()), (self.start, self.end));
        assert!(log.synced_offset() <= self.end);
        let headers = || self.between(self.start, self.end).iter().map(|batch| &batch.header);
        let Some(last) = headers().next_back() else { return };
        assert_eq!(log.last_epoch(), last.leader_epoch);
        for header in headers() {
            assert_eq!(log.epoch_at(header.last_offset()), Some(header.leader_epoch));
            assert!(log.max_timestamp_ms() >= header.max_timestamp_ms);
        }
        for epoch in (0..last.leader_epoch.0 + 2).map(LeaderEpoch) {
            let (found, end) = log.end_of_epoch(epoch);
            let next = headers().find(|header| header.leader_epoch > epoch);
            assert_eq!(end, next.map(|header| header.base_offset.max(self.start)));
            match headers().rfind(|header| header.leader_epoch <= epoch) {
                Some(header) => assert_eq!(found, header.leader_epoch),
                None => assert!(found <= epoch),
            }
        }
    }

    /// Checks the files of a log that has just been checkpointed.
    pub(super) fn check_files(&self, rig: &Rig, log: &Log<SimHost>) {
        let segments = &log.state.borrow().segments;
        let bases: Vec<_> = segments.iter().map(|segment| segment.base_offset().0).collect();
        for extension in ["log", "index", "timeindex"] {
            assert_eq!(rig.bases(extension), bases, "{extension} files");
        }
        assert_eq!(rig.names(DIRECTORY).len(), 3 * bases.len() + 1);
        let mut stored = Vec::new();
        for (segment, &base) in segments.iter().zip(&bases) {
            let batches = indexes::check_against_segment(rig, base, Some(&base) != bases.last());
            let max_timestamp_ms = batches.iter().map(|b| b.header.max_timestamp_ms).max();
            assert_eq!(segment.summary.borrow().max_timestamp_ms, max_timestamp_ms.unwrap_or(-1));
            stored.extend(batches);
        }
        stored.retain(|batch| batch.header.next_offset() > self.start);
        assert!(stored == self.between(self.start, self.end), "the files hold other batches");
    }
}
