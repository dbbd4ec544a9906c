//! Questions about a partition's offsets, and DeleteRecords, which is answered by one.

use std::rc::Rc;
use std::time::Duration;

use async_lock::Semaphore;
use protocol::messages::describe_producers::ProducerState;
use protocol::{ErrorCode, LeaderEpoch, Offset};

use super::Partition;
use crate::host::{Host, timeout};

#[derive(Clone, Copy, Debug)]
pub(crate) struct Query {
    /// The leader epoch that the asker believes in, or NONE.
    pub(crate) leader_epoch: LeaderEpoch,
    pub(crate) question: Question,
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Question {
    Offset {
        seek: Seek,
        visibility: Visibility,
        needs_leader: bool,
    },
    EndOfEpoch(LeaderEpoch),
    /// NONE stands for the high watermark. The answer is where the in-sync replicas all start.
    DeleteBefore {
        offset: Offset,
        patience: Duration,
    },
    /// The log's end, the epoch of its last batch, and its size.
    Extent,
}

/// How far a reader may see.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Visibility {
    LogEnd,
    HighWatermark,
    LastStableOffset,
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Seek {
    Earliest,
    Latest,
    MaxTimestamp,
    Timestamp(i64),
    /// An offset in remote storage, of which there is none.
    Tiered,
}

pub(crate) type Answer = Result<Position, ErrorCode>;

/// What the question does not concern, or has no answer for, is -1.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Position {
    pub(crate) offset: Offset,
    pub(crate) leader_epoch: LeaderEpoch,
    pub(crate) timestamp_ms: i64,
    pub(crate) size_bytes: i64,
}

impl Position {
    pub(crate) const NONE: Self = Self::at(Offset::NONE, LeaderEpoch::NONE);

    const fn at(offset: Offset, leader_epoch: LeaderEpoch) -> Self {
        Self { offset, leader_epoch, timestamp_ms: -1, size_bytes: -1 }
    }
}

impl<H: Host> Partition<H> {
    pub(in crate::node) async fn answer(
        self: &Rc<Self>,
        query: Query,
        searches: &Semaphore,
    ) -> Answer {
        self.replica.borrow().check_epoch(query.leader_epoch)?;
        match query.question {
            Question::Offset { seek, visibility, needs_leader } => {
                if needs_leader {
                    self.check_leader()?;
                }
                Box::pin(self.seek(seek, visibility, searches)).await
            }
            Question::EndOfEpoch(epoch) => {
                self.check_leader()?;
                let end = self.replica.borrow().end_of_epoch(epoch, self.log.end_of_epoch(epoch));
                Ok(end.map_or(Position::NONE, |end| Position::at(end.end_offset, end.epoch)))
            }
            Question::DeleteBefore { offset, patience } => {
                Box::pin(self.delete_before(offset, patience)).await
            }
            Question::Extent => {
                let end = Position::at(self.log.end_offset(), self.log.last_epoch());
                Ok(Position { size_bytes: self.log.size_bytes() as i64, ..end })
            }
        }
    }

    pub(in crate::node) fn describe_producers(&self) -> Result<Vec<ProducerState>, ErrorCode> {
        let replica = self.replica.borrow();
        let has_role = replica.is_leader() || replica.is_follower();
        has_role.then(|| replica.producers().describe()).ok_or(ErrorCode::NOT_LEADER_OR_FOLLOWER)
    }

    pub(super) fn visible_end(&self, visibility: Visibility) -> Offset {
        let replica = self.replica.borrow();
        match visibility {
            Visibility::LogEnd => replica.end_offset(),
            Visibility::HighWatermark => replica.high_watermark(),
            Visibility::LastStableOffset => {
                replica.last_stable_offset().max(self.log.start_offset())
            }
        }
    }

    fn check_leader(&self) -> Result<(), ErrorCode> {
        if self.replica.borrow().is_leader() {
            Ok(())
        } else {
            Err(ErrorCode::NOT_LEADER_OR_FOLLOWER)
        }
    }

    async fn seek(&self, seek: Seek, visibility: Visibility, searches: &Semaphore) -> Answer {
        let (end, epoch_start, is_stale) = {
            let replica = self.replica.borrow();
            let end = Position::at(self.visible_end(visibility), replica.state().leader_epoch);
            // A new leader's end may be less than one that the last leader has shown.
            let is_stale = visibility != Visibility::LogEnd
                && replica.epoch_start().is_some_and(|start| replica.high_watermark() < start);
            (end, replica.epoch_start(), is_stale)
        };
        let at_end =
            |position| if is_stale { Err(ErrorCode::OFFSET_NOT_AVAILABLE) } else { Ok(position) };
        let timestamp_ms = match seek {
            Seek::Tiered => return Ok(Position::NONE),
            Seek::Latest => return at_end(end),
            Seek::Earliest => {
                let start = self.log.start_offset();
                let is_own = epoch_start.is_some_and(|epoch_start| epoch_start <= start);
                let epoch = if is_own { Some(end.leader_epoch) } else { self.log.epoch_at(start) };
                return Ok(Position::at(start, epoch.unwrap_or(LeaderEpoch::NONE)));
            }
            Seek::MaxTimestamp => self.log.max_timestamp_ms().max(0),
            Seek::Timestamp(timestamp_ms) => timestamp_ms,
        };
        let _place = searches.acquire().await;
        match self.log.search(timestamp_ms).await.map_err(|error| self.unreadable(&error))? {
            Some(found) if found.offset < end.offset => {
                let timestamp_ms = found.timestamp_ms;
                Ok(Position { timestamp_ms, ..Position::at(found.offset, found.leader_epoch) })
            }
            _ => at_end(Position::NONE),
        }
    }

    async fn delete_before(self: &Rc<Self>, offset: Offset, patience: Duration) -> Answer {
        self.check_leader()?;
        if !self.config.borrow().deletes && self.config.borrow().rules.compacted {
            return Err(ErrorCode::POLICY_VIOLATION);
        }
        let high_watermark = self.replica.borrow().high_watermark();
        let offset = if offset == Offset::NONE { high_watermark } else { offset };
        if !(Offset::ZERO..=high_watermark).contains(&offset) {
            return Err(ErrorCode::OFFSET_OUT_OF_RANGE);
        }
        self.advance_start(offset);
        // Recovery may have moved the start, without a checkpoint to say so.
        if self.log.checkpointed().0 < offset {
            self.request_checkpoint();
        }

        let has_ended = || self.check_leader().is_err();
        self.until(|| self.log.checkpointed().0 >= offset || has_ended()).await;
        let low_watermark = || {
            let replica = self.replica.borrow();
            let starts = replica
                .in_sync_fetches()
                .map(|fetch| fetch.map_or(Offset::NONE, |f| f.start_offset));
            starts.fold(self.log.start_offset(), Offset::min)
        };
        let replicated = self.until(|| low_watermark() >= offset || has_ended());
        timeout(&self.host, patience, replicated).await.ok_or(ErrorCode::REQUEST_TIMED_OUT)?;
        self.check_leader()?;
        Ok(Position::at(low_watermark(), LeaderEpoch::NONE))
    }
}
