//! A follower's side of replication: what to ask its leader for, and what to make of the answer.

use std::rc::Rc;

use bytes::{Buf, Bytes};
use protocol::messages::fetch::{FetchPartition, PartitionData};
use protocol::records::Batch;
use protocol::{ErrorCode, LeaderEpoch, Offset, Records};

use super::Partition;
use crate::config::{Rate, Settings};
use crate::host::Host;
use crate::log::{Appended, Origin, Replay};
use crate::node::fetcher::Lane;

impl<H: Host> Partition<H> {
    pub(in crate::node) fn lane(&self) -> Lane {
        let replica = self.replica.borrow();
        let (id, state) = (replica.id(), replica.state());
        if state.isr.contains(&id) {
            Lane::InSync
        } else if self.config.borrow().throttled_followers.contains(self.id.index, id) {
            Lane::CatchingUp(Some(Rate::Follower))
        } else {
            let is_balanced = state.is_balancers_move() && state.adding.contains(&id);
            Lane::CatchingUp(is_balanced.then_some(Rate::Balancer))
        }
    }

    pub(in crate::node) fn end_offset(&self) -> Offset {
        self.log.end_offset()
    }

    /// The next fetch, unless this replica does not follow or its last one is still being written.
    pub(in crate::node) fn next_fetch(&self, settings: &Settings) -> Option<FetchPartition> {
        let replica = self.replica.borrow();
        let is_ready = replica.is_follower()
            && replica.next_offset() == replica.end_offset()
            && !self.work.borrow().is_truncating();
        is_ready.then(|| FetchPartition {
            partition: self.id.index,
            current_leader_epoch: replica.state().leader_epoch,
            fetch_offset: replica.end_offset(),
            last_fetched_epoch: self.log.last_epoch(),
            log_start_offset: self.log.start_offset(),
            // Without room it still has to hear where its leader's log starts.
            partition_max_bytes: match self.has_room() {
                true => settings.replica_fetch_bytes_max.min(i32::MAX as usize) as i32,
                false => 1,
            },
            // Hearing of each move costs a round trip, which only serving consumers is worth.
            high_watermark: if settings.rack_aware_fetch {
                replica.high_watermark()
            } else {
                Offset(i64::MAX)
            },
            synced_offset: self.log.synced_offset(),
            ..FetchPartition::default()
        })
    }

    /// Acts on the leader's answer to `asked`, and waits until that is written. An error means
    /// that asking again at once would not help.
    pub(in crate::node) async fn replicate(
        self: &Rc<Self>,
        asked: &FetchPartition,
        answer: PartitionData,
        origin: &Origin,
    ) -> Result<(), ErrorCode> {
        let is_current = |offset: Option<Offset>| {
            let replica = self.replica.borrow();
            replica.is_follower()
                && replica.state().leader_epoch == asked.current_leader_epoch
                && offset.is_none_or(|offset| offset == replica.next_offset())
        };
        if !is_current(Some(asked.fetch_offset)) {
            return Ok(());
        }
        let fork = &answer.diverging_epoch;
        match answer.error_code {
            // Behind the leader's start, or after an unclean election wholly beyond its end.
            ErrorCode::OFFSET_OUT_OF_RANGE if answer.log_start_offset >= Offset::ZERO => {
                self.truncate(answer.log_start_offset);
            }
            ErrorCode::NONE if fork.epoch != LeaderEpoch::NONE => {
                let own_end = self.log.end_of_epoch(fork.epoch).1.unwrap_or(asked.fetch_offset);
                let end_offset = fork.end_offset.clamp(Offset::ZERO, own_end);
                // The true fork may lie before the leader's start, so nothing before that is kept.
                if end_offset == answer.log_start_offset {
                    self.replica.borrow_mut().skip_to(end_offset);
                    self.advance_start(end_offset);
                }
                self.truncate(end_offset);
            }
            ErrorCode::NONE => {
                if let Some(base_offset) = self.batch_around_start(&answer) {
                    self.truncate(base_offset);
                    if !(self.written().await && is_current(Some(base_offset))) {
                        return Ok(());
                    }
                }
                let appended = match answer.records {
                    Some(Records::Bytes(records)) => self.append_fetched(records, origin),
                    _ => Ok(()),
                };
                // What was appended is the leader's, and so was all before it.
                if self.written().await && is_current(None) {
                    self.replica.borrow_mut().follow_high_watermark(answer.high_watermark);
                    self.replica.borrow_mut().follow_settled_offset(answer.settled_offset);
                    let high_watermark = self.replica.borrow().high_watermark();
                    self.advance_start(answer.log_start_offset.min(high_watermark));
                    self.settle();
                }
                return appended;
            }
            error => return Err(error),
        }
        self.written().await;
        Ok(())
    }

    /// Has a replica that a move awaits synced, or its leader would not admit it. False for any other.
    pub(in crate::node) fn sync_if_awaited(self: &Rc<Self>) -> bool {
        let is_awaited = self.replica.borrow().is_awaited_by_move();
        if is_awaited {
            self.sync_in_background();
        }
        is_awaited
    }

    /// Comes before the first fetch from a leader, which would count as progress.
    pub(super) fn begin_following(self: &Rc<Self>) {
        let must_copy_afresh = self.replica.borrow_mut().changes_source()
            && self.is_compacted()
            && self.log.start_offset() < self.log.end_offset();
        if must_copy_afresh {
            self.truncate(self.log.start_offset());
        }
    }

    /// The leader's log may start inside a batch. A log that was emptied to start there must begin
    /// again where that batch does, and take it at once: the leader refuses a fetch from there.
    fn batch_around_start(&self, answer: &PartitionData) -> Option<Offset> {
        let Some(Records::Bytes(records)) = &answer.records else { return None };
        let start = self.log.start_offset();
        if start != self.log.end_offset() {
            return None;
        }
        let batch = Batch::parse(records.clone())?;
        let (first, last) = (batch.header.base_offset, batch.header.last_offset());
        (Offset::ZERO <= first && first < start && start <= last).then_some(first)
    }

    fn append_fetched(
        self: &Rc<Self>,
        mut records: Bytes,
        origin: &Origin,
    ) -> Result<(), ErrorCode> {
        if !records.is_empty() && !self.has_room() {
            return Err(ErrorCode::KAFKA_STORAGE_ERROR);
        }
        let mut last_epoch = self.log.last_epoch();
        let mut is_first = true;
        while let Some(batch) = Batch::parse(records.clone()) {
            if !batch.crc_is_valid()
                || !self.replica.borrow().is_continued_by(&batch.header, last_epoch)
            {
                return Err(ErrorCode::CORRUPT_MESSAGE);
            }
            (last_epoch, is_first) = (batch.header.leader_epoch, false);
            records.advance(batch.header.size_bytes());
            let mut appended = Appended::new(batch, || origin.clone());
            let batch = &appended.batch;
            appended.aborted = self.replica.borrow_mut().replay(&batch.header, batch.marker());
            self.meter.replicated(appended.batch.header.size_bytes());
            self.append(appended);
        }
        // A batch may be cut off at the end, but never stands so alone.
        if is_first && !records.is_empty() { Err(ErrorCode::CORRUPT_MESSAGE) } else { Ok(()) }
    }
}
