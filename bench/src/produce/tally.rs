//! What a round has achieved, and how soon.

use std::collections::hash_map::Entry;
use std::time::{Duration, Instant};

use foldhash::HashMap;
use protocol::Offset;

use super::Span;
use crate::error::Failure;
use crate::report::{Latencies, Timeline};
use crate::workload::{Kind, Parameters};

/// Of batches that some consumer has yet to read, and of spans.
const REMEMBERED_MAX: usize = 1 << 23;

pub(super) struct Tally {
    pub(super) batches: usize,
    /// This and the next are of whole batches, as they travel.
    pub(super) bytes: usize,
    pub(super) bytes_read: usize,
    /// Until the last acknowledgement, or the round's end if that is later.
    pub(super) elapsed: Duration,
    /// Records, and how long it took to read them.
    pub(super) backlog: usize,
    pub(super) draining: Duration,
    pub(super) produce: Latencies,
    pub(super) end_to_end: Latencies,
    pub(super) timeline: Timeline,
    pub(super) spans: Option<Vec<Span>>,
    batch_records: usize,
    consumers: usize,
    /// By partition and offset. That joins the two ends, so batches need not carry the time.
    under_way: HashMap<(usize, Offset), Journey>,
}

/// A consumer may get a batch before its producer is told the offset.
enum Journey {
    Acknowledged { due: Instant, unread_by: usize },
    Read(Vec<Instant>),
}

impl Tally {
    pub(super) fn new(parameters: &Parameters, start: Instant, length: Duration) -> Self {
        Self {
            batches: 0,
            bytes: 0,
            bytes_read: 0,
            elapsed: Duration::ZERO,
            backlog: 0,
            draining: Duration::ZERO,
            produce: Latencies::new(),
            end_to_end: Latencies::new(),
            timeline: Timeline::new(start, length),
            spans: (parameters.kind == Kind::Compaction).then(Vec::new),
            batch_records: parameters.batch_records,
            consumers: parameters.consumers,
            under_way: HashMap::default(),
        }
    }

    /// For what is written before the consumers begin.
    pub(super) fn without_consumers(self) -> Self {
        Self { consumers: 0, ..self }
    }

    /// Counts a batch as written.
    pub(super) fn count(&mut self, bytes: usize, now: Instant) {
        self.batches += 1;
        self.bytes += bytes;
        self.timeline.add(now, self.batch_records);
    }

    pub(super) fn time_acknowledgement(
        &mut self,
        place: (usize, Offset),
        (due, now): Span,
    ) -> Result<(), Failure> {
        self.produce.record(now - due);
        if let Some(spans) = &mut self.spans {
            spans.push((due, now));
        }
        if self.consumers > 0 {
            let mut unread_by = self.consumers;
            if let Some(Journey::Read(times)) = self.under_way.remove(&place) {
                times.iter().for_each(|&read| self.end_to_end.record(read - due));
                unread_by -= times.len();
            }
            if unread_by > 0 {
                self.under_way.insert(place, Journey::Acknowledged { due, unread_by });
            }
        }
        if self.under_way.len().max(self.spans.as_ref().map_or(0, Vec::len)) > REMEMBERED_MAX {
            return Err(Failure::Invalid(format!(
                "more than {REMEMBERED_MAX} batches await a consumer or a compaction: lower --rate"
            )));
        }
        Ok(())
    }

    pub(super) fn time_read(&mut self, place: (usize, Offset), now: Instant) {
        let mut entry = match self.under_way.entry(place) {
            Entry::Occupied(entry) => entry,
            Entry::Vacant(entry) => entry.insert_entry(Journey::Read(Vec::new())),
        };
        match entry.get_mut() {
            Journey::Read(times) => times.push(now),
            Journey::Acknowledged { due, unread_by } => {
                self.end_to_end.record(now - *due);
                *unread_by -= 1;
                if *unread_by == 0 {
                    entry.remove();
                }
            }
        }
    }

    /// Adds that of another thread.
    pub(super) fn merge(mut self, other: Self) -> Self {
        self.batches += other.batches;
        self.bytes += other.bytes;
        self.bytes_read += other.bytes_read;
        self.elapsed = self.elapsed.max(other.elapsed);
        self.backlog += other.backlog;
        self.draining = self.draining.max(other.draining);
        self.produce.merge(&other.produce);
        self.end_to_end.merge(&other.end_to_end);
        self.timeline.merge(&other.timeline);
        self.spans = self.spans.zip(other.spans).map(|(ours, theirs)| [ours, theirs].concat());
        self
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::workload::Workload;

    #[test]
    fn each_read_is_timed_from_when_the_batch_was_due_whichever_end_reports_first() {
        let parameters = Workload::from_lines("consumers = 2").unwrap().parameters;
        let (due, place) = (Instant::now(), (3, Offset(8)));
        let at = |us| due + Duration::from_micros(us);
        let mut tally = Tally::new(&parameters, due, Duration::from_secs(1));
        tally.time_read(place, at(100));
        tally.time_acknowledgement(place, (due, at(200))).unwrap();
        tally.time_read(place, at(700));

        let end_to_end = tally.end_to_end.percentiles().unwrap();
        assert_eq!((end_to_end.count, end_to_end.p50, end_to_end.max), (2, 0.1, 0.7));
        assert_eq!(tally.produce.percentiles().unwrap().max, 0.2);
        assert!(tally.under_way.is_empty());
    }
}
