//! Finding a record by its timestamp.

use std::rc::Rc;

use protocol::records::{Batch, Search, TimestampSearch};
use protocol::{LeaderEpoch, Offset};

use super::Log;
use super::health::Health;
use super::segment::Segment;
use crate::host::{Host, Slice};
use crate::stored::DiskError;

/// A record that a search has found.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Stamped {
    pub(crate) offset: Offset,
    pub(crate) timestamp_ms: i64,
    pub(crate) leader_epoch: LeaderEpoch,
}

impl<H: Host> Log<H> {
    /// The greatest timestamp in any segment, or -1.
    pub(crate) fn max_timestamp_ms(&self) -> i64 {
        let state = self.state.borrow();
        state.segments.iter().map(|s| s.summary.borrow().max_timestamp_ms).fold(-1, i64::max)
    }

    /// The first record whose timestamp is at least `timestamp_ms`.
    pub(crate) async fn search(&self, timestamp_ms: i64) -> Result<Option<Stamped>, DiskError> {
        let mut from = self.start_offset();
        while self.health.get() != Health::Closed
            && let Some(segment) = self.next_candidate(timestamp_ms, from)
        {
            let (generation, next_offset) =
                (self.generation.get(), segment.summary.borrow().next_offset);
            let found = self.search_segment(&segment, timestamp_ms, from).await;
            if generation != self.generation.get() || from < self.start_offset() {
                from = self.start_offset();
            } else if let Some(found) = found? {
                return Ok(Some(found));
            } else {
                from = next_offset;
            }
        }
        Ok(None)
    }

    fn next_candidate(&self, timestamp_ms: i64, from: Offset) -> Option<Rc<Segment<H>>> {
        let state = self.state.borrow();
        let reaches = |segment: &&Rc<Segment<H>>| {
            let summary = segment.summary.borrow();
            summary.max_timestamp_ms >= timestamp_ms && summary.next_offset > from
        };
        state.segments.range(state.place_of(from)..).find(reaches).cloned()
    }

    async fn search_segment(
        &self,
        segment: &Segment<H>,
        timestamp_ms: i64,
        from: Offset,
    ) -> Result<Option<Stamped>, DiskError> {
        let entry = segment.times.search(&self.storage, |e| e.timestamp_ms <= timestamp_ms).await?;
        let hint = segment.base_offset() + entry.map_or(0, |(_, entry)| entry.offset_delta.into());
        let mut cursor = segment.seek(&self.storage, hint.max(from)).await?;
        let mut slice = Slice::default();
        while let Some(header) = cursor.header().await? {
            if header.max_timestamp_ms >= timestamp_ms
                && let Some(batch) = Batch::parse(cursor.read(header.size_bytes()).await?)
            {
                let mut search = TimestampSearch::new(batch, timestamp_ms, from);
                loop {
                    match search.step() {
                        Ok(Search::Found { offset, timestamp_ms }) => {
                            let leader_epoch = header.leader_epoch;
                            return Ok(Some(Stamped { offset, timestamp_ms, leader_epoch }));
                        }
                        Ok(Search::Absent) => break,
                        Ok(Search::More) => slice.pace(self.host()).await,
                        Err(rejection) => {
                            let problem =
                                format!("{} at offset {}", rejection.code, header.base_offset);
                            return Err(DiskError::damaged(segment.data.path(), problem));
                        }
                    }
                }
            }
            cursor.skip(&header);
        }
        Ok(None)
    }
}
