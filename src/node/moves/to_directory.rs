//! Moving a replica to another directory. It keeps its shard, and its coordinator if it has one.
//! The pause lasts for the last few bytes and a handful of syncs.

use std::path::PathBuf;
use std::rc::Rc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicI64, AtomicU64};
use std::time::Duration;

use protocol::Offset;

use super::{MoveError, Order, Step};
use crate::host::{Host, Urgency, timeout};
use crate::log::{self, Interruption, Log, LogCopy, Permit, WholeCopy};
use crate::node::Condition;
use crate::node::disks::Need;
use crate::node::partition::{Moving, Partition};
use crate::node::reconcile::remove_in_background;
use crate::node::shard::Shard;
use crate::quota::{Bucket, Limit};
use crate::stored::DiskError;

/// The copy has caught up once it lacks no more than this, or once a pass has been this short.
const MISSING_BYTES_MAX: u64 = 256 * 1024;
const PASS_MAX: Duration = Duration::from_millis(100);

/// The most that is left to copy while requests wait.
const PAUSED_BYTES_MAX: u64 = 64 * 1024 * 1024;

/// How long requests wait for a destination that does not answer.
const COMPLETION_MAX: Duration = Duration::from_secs(5);

/// How soon a copy that is held back notices a new rate, or that it is no longer wanted.
const NAP_MAX: Duration = Duration::from_millis(100);

/// Between two tries at bringing the partition to rest.
const RETRY_AFTER: Duration = Duration::from_secs(2);

/// The copy that is to take a replica's place.
pub(crate) struct FutureReplica {
    /// Its place in `log.dirs`.
    pub(crate) directory: usize,
    pub(in crate::node) path: PathBuf,
    size_bytes: AtomicU64,
    end_offset: AtomicI64,
    is_called_off: AtomicBool,
}

impl FutureReplica {
    pub(in crate::node) fn new(directory: usize, path: PathBuf) -> Self {
        let (size_bytes, end_offset, is_called_off) = Default::default();
        Self { directory, path, size_bytes, end_offset, is_called_off }
    }

    pub(crate) fn size_bytes(&self) -> u64 {
        self.size_bytes.load(Relaxed)
    }

    /// Within a segment, it is an estimate.
    pub(crate) fn end_offset(&self) -> Offset {
        Offset(self.end_offset.load(Relaxed))
    }

    pub(in crate::node) fn call_off(&self) {
        self.is_called_off.store(true, Relaxed);
    }

    pub(in crate::node) fn is_called_off(&self) -> bool {
        self.is_called_off.load(Relaxed)
    }
}

impl<H: Host> Shard<H> {
    pub(super) async fn move_to_directory(
        self: &Rc<Self>,
        moving: &Moving<H>,
        future: &FutureReplica,
        order: &Order,
    ) -> Result<(), MoveError> {
        let mut throttle = Throttle { shard: self, moving, future, bucket: Bucket::default() };
        throttle.check()?;
        let begun = LogCopy::begin(Rc::clone(moving.log()), future.path.clone()).await;
        let mut copy = begun.map_err(|error| throttle.explain(error.into()))?;
        // Finding out on the way would stop the producers of the replicas that are there.
        if self.mailboxes.disks.room_bytes(future.directory, Need::Records) < copy.missing_bytes() {
            return Err(MoveError::NoRoom);
        }
        loop {
            self.catch_up(&mut copy, &mut throttle).await?;
            moving.wind_down().await;
            order.ready().await?;
            throttle.check()?;
            // A truncation may have come since, or the wait may have been long.
            if copy.missing_bytes() <= PAUSED_BYTES_MAX {
                match self.pause(moving).await {
                    Ok(()) => return self.switch(moving, copy).await,
                    Err(MoveError::Busy) => {}
                    Err(error) => return Err(error),
                }
            }
            order.tell(Step::Postponed);
            moving.postpone();
            self.host.sleep(RETRY_AFTER).await;
        }
    }

    async fn catch_up(
        &self,
        copy: &mut LogCopy<H>,
        throttle: &mut Throttle<'_, H>,
    ) -> Result<(), MoveError> {
        loop {
            throttle.check()?;
            let began = self.host.now();
            copy.pass(throttle, Urgency::Background).await.map_err(|why| throttle.explain(why))?;
            if copy.missing_bytes() <= MISSING_BYTES_MAX || self.host.now() - began <= PASS_MAX {
                return Ok(());
            }
        }
    }

    /// The partition is at rest. Whatever happens, it is served again when this returns.
    async fn switch(
        self: &Rc<Self>,
        moving: &Moving<H>,
        copy: LogCopy<H>,
    ) -> Result<(), MoveError> {
        let (belongings, requests) = moving.pack();
        let coordination = moving.partition().pack_coordinator();
        self.forwarding.put_first(requests);

        let (old, mut failure) = (moving.log(), None);
        let completed = timeout(&self.host, COMPLETION_MAX, copy.complete(belongings.derived()));
        let new = match completed.await {
            None => Err(MoveError::Busy),
            Some(Err(error)) => Err(self.blame(&error)),
            Some(Ok(_)) if self.volume(old.path()).is_offline() => Err(MoveError::NotHere),
            Some(Ok(copy)) => self.replace(old, &copy, &mut failure).await,
        };
        let log = Rc::clone(new.as_ref().unwrap_or(old));
        let partition = Partition::unpack(self, log, belongings);
        partition.unpack_coordinator(coordination);
        if let Some(error) = failure {
            partition.fail(error);
        }
        self.resume(&partition);
        new.map(drop)
    }

    /// A directory that may be left with a stale copy under the replica's name is taken offline.
    /// `failure` is set if neither copy may go on.
    async fn replace(
        &self,
        old: &Log<H>,
        copy: &WholeCopy<H>,
        failure: &mut Option<DiskError>,
    ) -> Result<Rc<Log<H>>, MoveError> {
        let new = copy.replace().await;
        match &new {
            Ok(_) => match log::set_aside(&self.host, old.path(), "delete").await {
                Ok(aside) => remove_in_background(&self.host, aside),
                Err(error) => self.fail_directory(&error),
            },
            Err(error) => {
                self.fail_directory(error);
                *failure = copy.disown().await.err();
            }
        }
        new.map_err(|error| MoveError::Disk(error.to_string()))
    }

    fn blame(&self, error: &DiskError) -> MoveError {
        self.report_disk_error(error);
        MoveError::Disk(error.to_string())
    }
}

/// Keeps a copy to its rate, shows its progress, and ends it once it is of no use.
struct Throttle<'a, H: Host> {
    shard: &'a Shard<H>,
    moving: &'a Moving<H>,
    future: &'a FutureReplica,
    bucket: Bucket,
}

impl<H: Host> Throttle<'_, H> {
    fn check(&self) -> Result<(), MoveError> {
        if self.future.is_called_off() {
            return Err(MoveError::CalledOff);
        }
        if self.shard.disk_condition(self.future.directory) != Condition::Sound {
            return Err(MoveError::Unusable);
        }
        self.moving.check()
    }

    /// A copy that has been called off has lost its directory, which says nothing about the disk.
    fn explain(&self, interruption: Interruption<MoveError>) -> MoveError {
        match (interruption, self.check()) {
            (Interruption::Refused(error), _) | (_, Err(error)) => error,
            (Interruption::Failed(error), Ok(())) => self.shard.blame(&error),
        }
    }
}

impl<H: Host> Permit for Throttle<'_, H> {
    type Refusal = MoveError;

    async fn admit(
        &mut self,
        size_bytes: u64,
        end_offset: Offset,
        bytes: u64,
    ) -> Result<(), MoveError> {
        self.future.size_bytes.store(size_bytes, Relaxed);
        self.future.end_offset.store(end_offset.0, Relaxed);
        let Shard { host, settings, .. } = self.shard;
        host.background_turn().await;
        // A volume charges twice, for a journal that a copy does not go through.
        self.shard.volumes[self.future.directory].charge(bytes as usize / 2);
        let mut unpaid_bytes = bytes as f64;
        loop {
            self.check()?;
            let rate = self.shard.view().image.layers(settings).directory_move_bytes_per_second();
            let Some(rate) = rate else { return Ok(()) };
            let limit = Limit { per_second: rate as f64, burst: NAP_MAX };
            match self.bucket.spend(limit, std::mem::take(&mut unpaid_bytes), host.now()) {
                Duration::ZERO => return Ok(()),
                debt => host.sleep(debt.clamp(Duration::from_millis(1), NAP_MAX)).await,
            }
        }
    }
}
