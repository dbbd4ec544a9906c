//! A partition's part in a move: winding down, coming to rest, and passing on all that it knows.
//!
//! Whether it goes to another shard or to another directory, it leaves an empty shell behind, and a
//! new `Partition` carries on. So whatever still holds the old one can do no harm.

use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use protocol::Str;

use super::Partition;
use super::clean::Cleaning;
use super::produce::Unanswered;
use super::verify::TurnedAway;
use crate::config::TopicConfig;
use crate::host::{Host, Urgency, timeout};
use crate::log::Log;
use crate::metadata::PartitionId;
use crate::node::message::Message;
use crate::node::moves::MoveError;
use crate::node::shard::Shard;
use crate::replica::Replica;
use crate::stored::DiskError;

/// How long requests are held back for the writes in flight, before the move gives way.
const REST_PATIENCE: Duration = Duration::from_millis(500);

/// How far a move has come.
#[derive(Clone, Copy, Default, PartialEq)]
pub(super) enum Stage {
    #[default]
    Staying,
    /// No clean runs.
    Preparing,
    /// Nor does a checkpoint begin.
    Leaving,
}

/// A move under way. If the partition is still here when this is dropped, it goes on as before.
pub(in crate::node) struct Moving<H: Host>(Rc<Partition<H>>);

/// All of a partition but its log and its coordinator.
pub(in crate::node) struct Belongings {
    id: PartitionId,
    topic: Str,
    replica: Replica,
    config: Arc<TopicConfig>,
    unanswered: Vec<Unanswered>,
    turned_away: TurnedAway,
    cleaning: Cleaning,
    wants_checkpoint: bool,
}

impl Belongings {
    pub(in crate::node) fn derived(&self) -> Bytes {
        self.replica.derived()
    }
}

impl<H: Host> Moving<H> {
    pub(in crate::node) fn begin(partition: Rc<Partition<H>>) -> Result<Self, MoveError> {
        if partition.work.borrow().stage != Stage::Staying {
            return Err(MoveError::IsMoving);
        }
        partition.work.borrow_mut().stage = Stage::Preparing;
        Ok(Self(partition))
    }

    pub(in crate::node) fn partition(&self) -> &Rc<Partition<H>> {
        &self.0
    }

    pub(in crate::node) fn log(&self) -> &Rc<Log<H>> {
        &self.0.log
    }

    /// Fails once the partition has been removed or closed, or its log or its disk has failed.
    pub(in crate::node) fn check(&self) -> Result<(), MoveError> {
        let Partition { work, log, volume, .. } = &*self.0;
        let is_sound = work.borrow().is_open() && !log.has_failed() && !volume.is_offline();
        if is_sound { Ok(()) } else { Err(MoveError::NotHere) }
    }

    /// Sees to all that is slow about leaving this shard, while requests are still served.
    pub(in crate::node) async fn leave_journal(&self) -> Result<(), MoveError> {
        let Partition { log, work, replica, config, .. } = &*self.0;
        log.avoid_journal(true);
        let accepted = replica.borrow().next_offset();
        self.0.until(|| log.end_offset() >= accepted || !work.borrow().is_writing).await;
        let keep_promises = async {
            log.leave_journal().await?;
            // The timer of `flush.ms` starts anew on the next shard.
            let has_timer = config.borrow().flush_ms.is_some();
            if has_timer { log.sync(Urgency::Foreground).await } else { Ok(()) }
        };
        let kept = keep_promises.await;
        // A log that has been closed meanwhile has not failed.
        let is_open = work.borrow().is_open();
        match kept {
            Err(error) if is_open => Err(self.fail(error)),
            _ => self.check(),
        }
    }

    /// Waits for the clean, the checkpoint and the sync that may be under way.
    pub(in crate::node) async fn wind_down(&self) {
        let work = &self.0.work;
        work.borrow_mut().stage = Stage::Leaving;
        self.0.until(|| !work.borrow().is_in_background()).await;
        self.0.log.until_syncs_end().await;
    }

    /// Lets checkpoints go on until the next [`Self::wind_down`].
    pub(in crate::node) fn postpone(&self) {
        self.0.set_stage(Stage::Preparing);
    }

    /// Waits for the last writes of a partition that gets no more requests. [`Self::pack`] must
    /// follow at once.
    pub(in crate::node) async fn come_to_rest(&self) -> Result<(), MoveError> {
        let Partition { host, log, work, coordination, .. } = &*self.0;
        let is_at_rest = || work.borrow().is_idle() && !coordination.borrow().is_sending_markers();
        let rest = async {
            loop {
                self.0.until(is_at_rest).await;
                log.until_syncs_end().await;
                if is_at_rest() {
                    break;
                }
            }
        };
        timeout(host, REST_PATIENCE, rest).await.ok_or(MoveError::Busy)?;
        self.check()
    }

    /// Empties the partition. The requests are those that it had taken in and not yet admitted.
    pub(in crate::node) fn pack(&self) -> (Belongings, Vec<Message<H::File>>) {
        let partition = &self.0;
        let (unanswered, requests) = partition.pack_produces();
        let mut work = partition.work.borrow_mut();
        let belongings = Belongings {
            id: partition.id,
            topic: partition.topic.clone(),
            replica: partition.replica.replace_with(|replica| replica.blank()),
            config: Arc::clone(&partition.config.borrow()),
            unanswered,
            turned_away: partition.verifications.take().turned_away,
            cleaning: work.cleaning,
            wants_checkpoint: work.wants_checkpoint,
        };
        work.is_closed = true;
        drop(work);
        partition.has_left.set(true);
        partition.count_producers();
        partition.watchers.borrow_mut().wake_all();
        partition.progress.notify_relaxed(usize::MAX);
        (belongings, requests)
    }

    fn fail(&self, error: DiskError) -> MoveError {
        let refusal = MoveError::Disk(error.to_string());
        self.0.fail(error);
        refusal
    }
}

impl<H: Host> Drop for Moving<H> {
    fn drop(&mut self) {
        self.0.log.avoid_journal(false);
        self.0.set_stage(Stage::Staying);
    }
}

impl<H: Host> Partition<H> {
    pub(in crate::node) fn unpack(
        shard: &Rc<Shard<H>>,
        log: Rc<Log<H>>,
        belongings: Belongings,
    ) -> Rc<Self> {
        let Belongings { id, topic, replica, config, unanswered, turned_away, .. } = belongings;
        let partition = Self::new(shard, id, topic, log, replica, config);
        partition.unpack_produces(unanswered);
        partition.verifications.borrow_mut().turned_away = turned_away;
        partition.work.borrow_mut().cleaning = belongings.cleaning;
        if belongings.wants_checkpoint {
            partition.request_checkpoint();
        }
        partition.sync_in_time();
        partition.settle();
        partition
    }

    /// Whether this is a shell, whose answers say nothing about the partition.
    pub(in crate::node) fn has_left(&self) -> bool {
        self.has_left.get()
    }

    fn set_stage(self: &Rc<Self>, stage: Stage) {
        self.work.borrow_mut().stage = stage;
        let is_overdue = self.work.borrow().wants_checkpoint;
        if is_overdue {
            self.request_checkpoint();
        }
    }
}
