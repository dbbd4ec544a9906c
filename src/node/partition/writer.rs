//! The one task that changes a partition's files. It runs only while there is work, and each
//! write takes all that has queued behind the last.

use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use protocol::Offset;

use super::Partition;
use super::clean::Cleaning;
use super::moving::Stage;
use crate::host::{Host, Urgency};
use crate::log::{Appended, RecoveryPoint};
use crate::replica::Replica;
use crate::stored::DiskError;

#[derive(Default)]
pub(super) struct Work {
    /// Bounded by the budgets of the frames that they came in.
    batches: Vec<Appended>,
    /// Never together with batches: a follower waits for one response to be written.
    truncation: Option<Offset>,
    pub(super) wants_checkpoint: bool,
    pub(super) is_writing: bool,
    is_checkpointing: bool,
    is_syncing: bool,
    pub(super) cleaning: Cleaning,
    pub(super) stage: Stage,
    /// When the present write was first seen under way. Writes themselves read no clock for this.
    seen_writing_at: Option<Instant>,
    /// The `flush.ms` with which the soonest timer was started.
    sync_timer_ms: Option<u64>,
    /// Nothing more is started.
    pub(super) is_closed: bool,
    pub(super) has_failed: bool,
}

impl Work {
    pub(super) fn is_truncating(&self) -> bool {
        self.truncation.is_some()
    }

    pub(super) fn is_open(&self) -> bool {
        !self.is_closed && !self.has_failed
    }

    pub(super) fn is_idle(&self) -> bool {
        !self.is_writing && !self.is_in_background()
    }

    pub(super) fn is_in_background(&self) -> bool {
        self.is_checkpointing || self.cleaning == Cleaning::Running
    }

    fn is_due(&self) -> bool {
        !self.has_failed
            && (!self.batches.is_empty() || self.truncation.is_some() || self.may_checkpoint())
    }

    fn may_checkpoint(&self) -> bool {
        self.wants_checkpoint
            && !self.is_checkpointing
            && !self.is_closed
            && self.stage != Stage::Leaving
    }
}

impl<H: Host> Partition<H> {
    pub(super) fn append(self: &Rc<Self>, batch: Appended) {
        self.volume.charge(batch.batch.header.size_bytes());
        self.queue(|work| work.batches.push(batch));
    }

    pub(super) fn truncate(self: &Rc<Self>, offset: Offset) {
        self.queue(|work| work.truncation = Some(offset));
    }

    /// Hides the records before `offset` now, and deletes them soon.
    pub(super) fn advance_start(self: &Rc<Self>, offset: Offset) {
        if offset > self.log.start_offset() && !self.work.borrow().is_truncating() {
            self.log.advance_start(offset);
            self.request_checkpoint();
            self.watchers.borrow_mut().wake_followers();
        }
    }

    pub(in crate::node) fn apply_retention(self: &Rc<Self>) {
        let replica = self.replica.borrow();
        if replica.is_leader() || replica.is_follower() {
            self.advance_start(
                self.log.retained_from(&self.config.borrow(), replica.high_watermark()),
            );
        }
    }

    /// Saves the next recovery from reading what has been synced since the last checkpoint.
    pub(in crate::node) fn record_syncs(self: &Rc<Self>) {
        if self.log.synced_offset() > self.log.checkpointed().1 {
            self.request_checkpoint();
        }
    }

    pub(super) fn request_checkpoint(self: &Rc<Self>) {
        self.queue(|work| work.wants_checkpoint = true);
    }

    /// Whether one write has outlasted `patience`, when another replica could take over.
    pub(in crate::node) fn is_stuck(&self, now: Instant, patience: Duration) -> bool {
        let mut work = self.work.borrow_mut();
        work.is_writing
            && work
                .seen_writing_at
                .get_or_insert(now)
                .checked_add(patience)
                .is_some_and(|limit| now > limit)
            && self.replica.borrow().state().replicas.len() > 1
    }

    /// Waits until all that was queued is written. False if it never will be.
    pub(in crate::node) async fn written(&self) -> bool {
        self.until(|| !self.work.borrow().is_writing).await;
        !self.work.borrow().has_failed
    }

    /// Waits until the writer, its checkpoints and any clean have ended for good.
    pub(super) async fn quiesce(&self) {
        self.work.borrow_mut().is_closed = true;
        self.until(|| self.work.borrow().is_idle()).await;
    }

    fn queue(self: &Rc<Self>, add: impl FnOnce(&mut Work)) {
        let mut work = self.work.borrow_mut();
        add(&mut work);
        if work.is_due() && !std::mem::replace(&mut work.is_writing, true) {
            self.host.spawn(Rc::clone(self).write());
        }
    }

    async fn write(self: Rc<Self>) {
        while self.work.borrow().is_due() {
            if let Err(error) = self.write_once().await {
                self.fail(error);
            }
            self.work.borrow_mut().seen_writing_at = None;
            self.settle();
        }
        self.work.borrow_mut().is_writing = false;
        self.progress.notify_relaxed(usize::MAX);
    }

    async fn write_once(self: &Rc<Self>) -> Result<(), DiskError> {
        let truncation = self.work.borrow().truncation;
        if let Some(offset) = truncation {
            return Box::pin(self.cut(offset)).await;
        }
        let (batches, derived) = {
            let mut work = self.work.borrow_mut();
            // With the queue taken, the replica describes exactly the log as this write leaves it.
            let derived = work.may_checkpoint().then(|| self.replica.borrow().derived());
            work.wants_checkpoint &= derived.is_none();
            (std::mem::take(&mut work.batches), derived)
        };
        if !batches.is_empty() {
            self.write_batches(&batches).await?;
        }
        if let Some(derived) = derived {
            if self.log.is_spent() || self.log.is_overdue(&self.config.borrow()) {
                Box::pin(self.log.roll()).await?;
                self.log.advance_start(self.log.start_offset());
            }
            self.work.borrow_mut().is_checkpointing = true;
            self.host.spawn(Rc::clone(self).checkpoint(self.log.capture(derived)));
        }
        Ok(())
    }

    async fn write_batches(self: &Rc<Self>, batches: &[Appended]) -> Result<(), DiskError> {
        let config = Arc::clone(&self.config.borrow());
        let began = self.host.stamp();
        let rolled = self.log.append(batches, &config).await?;
        self.time(&self.volume.meter.writes, began);
        self.work.borrow_mut().wants_checkpoint |= rolled;
        let end_offset = self.log.end_offset();
        let unsynced = (end_offset - self.log.synced_offset()) as u64;
        if config.flush_messages.is_some_and(|count| unsynced >= count)
            || config.syncs_every_write() && unsynced > 0
        {
            let began = self.host.stamp();
            Box::pin(self.log.sync(Urgency::Foreground)).await?;
            self.time(&self.volume.meter.syncs, began);
        }
        self.sync_in_time();
        self.replica.borrow_mut().survived(end_offset, self.host.recently().0);
        let bytes = batches.iter().map(|appended| appended.batch.header.size_bytes()).sum();
        self.count_appended(batches.len(), bytes);
        self.watchers.borrow_mut().appended(end_offset, bytes);
        Ok(())
    }

    async fn cut(&self, offset: Offset) -> Result<(), DiskError> {
        let old_end = self.log.end_offset();
        self.log.rehearse_truncation(offset).await?;
        let rebuilt = self.replay_if_needed(offset).await?;
        let rewind = |end_offset| {
            let mut replica = self.replica.borrow_mut();
            replica.truncated(end_offset);
            if let Some(rebuilt) = rebuilt {
                replica.adopt_producers(rebuilt);
            }
            self.watchers.borrow_mut().truncated(replica.high_watermark());
            replica.derived()
        };
        self.log.truncate(offset, rewind).await?;
        self.work.borrow_mut().truncation = None;
        let (path, end_offset) = (self.log.path(), self.log.end_offset());
        tracing::info!(
            "moved the end of {path:?} from offset {old_end} to {end_offset} to follow its leader"
        );
        Ok(())
    }

    /// The producers as they were at `offset`, if the replica cannot find that by itself.
    async fn replay_if_needed(&self, offset: Offset) -> Result<Option<Replica>, DiskError> {
        if self.replica.borrow().can_rewind(offset) {
            return Ok(None);
        }
        let mut rebuilt = self.replica.borrow().blank();
        self.log.replay_all(&mut rebuilt, offset).await?;
        Ok(Some(rebuilt))
    }

    async fn checkpoint(self: Rc<Self>, point: RecoveryPoint) {
        let began = self.host.stamp();
        if let Err(error) = self.log.checkpoint(point, Urgency::Background).await {
            self.fail(error);
        }
        self.time(&self.volume.meter.syncs, began);
        self.queue(|work| work.is_checkpointing = false);
        self.progress.notify_relaxed(usize::MAX);
    }

    /// Keeps `flush.ms`.
    pub(super) fn sync_in_time(self: &Rc<Self>) {
        let Some(flush_ms) = self.config.borrow().flush_ms else { return };
        let timer_ms = &mut self.work.borrow_mut().sync_timer_ms;
        if self.log.synced_offset() == self.log.end_offset()
            || timer_ms.is_some_and(|ms| ms <= flush_ms)
        {
            return;
        }
        *timer_ms = Some(flush_ms);
        let (host, partition) = (self.host.clone(), Rc::downgrade(self));
        self.host.spawn(async move {
            host.sleep(Duration::from_millis(flush_ms)).await;
            let Some(partition) = partition.upgrade() else { return };
            partition.work.borrow_mut().sync_timer_ms.take_if(|ms| *ms == flush_ms);
            partition.sync(Urgency::Foreground).await;
        });
    }

    pub(super) fn sync_in_background(self: &Rc<Self>) {
        if self.log.synced_offset() < self.log.end_offset()
            && !std::mem::replace(&mut self.work.borrow_mut().is_syncing, true)
        {
            let partition = Rc::clone(self);
            self.host.spawn(async move {
                partition.sync(Urgency::Background).await;
                partition.work.borrow_mut().is_syncing = false;
            });
        }
    }

    async fn sync(self: &Rc<Self>, urgency: Urgency) {
        let began = self.host.stamp();
        if let Err(error) = self.log.sync(urgency).await
            && self.log.has_failed()
        {
            self.fail(error);
        }
        self.time(&self.volume.meter.syncs, began);
    }
}
