//! Making a shard's partitions what the control thread says: opened, in their roles, or removed.

use std::path::PathBuf;
use std::rc::Rc;
use std::sync::Arc;

use futures_util::future::join_all;
use protocol::{ErrorCode, LeaderEpoch, Str};

use super::disks::Need;
use super::partition::Partition;
use super::scatter::Refusable;
use super::shard::Shard;
use crate::config::TopicConfig;
use crate::host::{Host, Urgency};
use crate::log::{self, Log, OnBadBatch};
use crate::metadata::{self, PartitionId};
use crate::replica::Replica;
use crate::stored::DiskError;

/// A block for its directory and one for its checkpoint.
const NEW_LOG_BYTES: usize = 8192;

pub(super) enum Change {
    Load(Load),
    /// Take in this state, first creating the log at `path` if none is open.
    Assign {
        topic: Str,
        path: PathBuf,
        config: Arc<TopicConfig>,
        state: metadata::Partition,
    },
    /// Delete the log.
    Remove,
    /// Stop using the log, and leave its files.
    Abandon,
}

/// Recover the log in an existing directory, and give it no role yet.
pub(super) struct Load {
    pub(super) topic: Str,
    pub(super) path: PathBuf,
    pub(super) config: Arc<TopicConfig>,
    /// As of all that has been committed.
    pub(super) leader_epoch: LeaderEpoch,
    /// Brings to light a failure of the kernel to write back what the last process left.
    pub(super) sync: bool,
    /// Whether another replica is known to be whole, so that a damaged log can be copied afresh.
    pub(super) is_replaceable: bool,
    /// Whether every write of the last process is known to have survived.
    pub(super) is_whole: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Outcome {
    Open,
    Absent,
    /// The log cannot be used. The shard has said why.
    Offline,
    /// The same, but a fresh copy would do.
    Damaged,
    /// It has not been created.
    NoRoom,
}

impl Refusable for Outcome {
    fn refused(_: ErrorCode) -> Self {
        Self::Offline
    }
}

impl<H: Host> Shard<H> {
    pub(super) async fn reconcile(self: &Rc<Self>, id: PartitionId, change: Change) -> Outcome {
        // Boxed, since a message may hold thousands of changes and most of them wait for a permit.
        let outcome = match change {
            Change::Load(load) => {
                let _permit = self.log_changes.acquire().await;
                Box::pin(self.load(id, load)).await
            }
            Change::Assign { topic, path, config, state } => {
                self.assign(id, topic, path, config, state).await
            }
            Change::Remove => {
                let _permit = self.log_changes.acquire().await;
                Ok(Box::pin(self.remove(id)).await)
            }
            Change::Abandon => Ok(Box::pin(self.abandon(id)).await),
        };
        outcome.unwrap_or_else(|error| {
            tracing::error!("a partition is offline: {error}");
            self.report_disk_error(&error);
            if error.is_damage() { Outcome::Damaged } else { Outcome::Offline }
        })
    }

    /// Leaves every log wholly on the disk and no journal, but in directories that are then offline.
    pub(super) async fn close(&self) {
        let partitions = self.partitions.take();
        partitions.values().for_each(|partition| partition.retire());
        let close = async |partition: Rc<Partition<H>>| {
            let _permit = self.log_changes.acquire().await;
            if partition.volume.is_offline() {
                self.storage.abandon_journal(partition.volume.path());
            } else if let Err(error) = Box::pin(partition.close()).await {
                self.fail_directory(&error);
            }
        };
        join_all(partitions.values().cloned().map(close)).await;
        // The logs must outlive this: the journal takes one that is gone to have been deleted.
        self.storage.empty_journal().await;
    }

    async fn load(self: &Rc<Self>, id: PartitionId, load: Load) -> Result<Outcome, DiskError> {
        let Load { topic, path, config, leader_epoch, sync, is_replaceable, is_whole } = load;
        if self.volume(&path).is_offline() {
            return Ok(Outcome::Offline);
        }
        let on_bad_batch = match (is_whole, is_replaceable) {
            (false, _) => OnBadBatch::Cut,
            (true, true) => OnBadBatch::Refuse,
            (true, false) => OnBadBatch::Salvage,
        };
        let rules = (&*config, on_bad_batch);
        let mut replica = Replica::new(self.settings.node_id);
        let mut opened =
            Log::open(&self.storage, path.clone(), id.topic_id, rules, &mut replica).await;
        // No CRC covers a batch's epoch, and nothing could be appended behind one that is too high.
        if let Ok(Some(log)) = &opened
            && log.last_epoch() > leader_epoch
        {
            let problem = format!(
                "it has leader epoch {}, and the cluster only {leader_epoch}",
                log.last_epoch()
            );
            log.close().await;
            opened = Err(DiskError::damaged(&path, problem));
        }
        let log = match opened {
            Ok(Some(log)) => log,
            Ok(None) => return Ok(Outcome::Absent),
            Err(damage @ DiskError::Damaged { .. }) if is_replaceable => {
                let aside = log::set_aside(&self.host, &path, "stray").await?;
                tracing::error!(
                    "{damage}; moved it to {aside:?}, and will copy it from another replica"
                );
                return Ok(Outcome::Absent);
            }
            Err(error) => return Err(error),
        };
        if sync {
            log.sync(Urgency::Foreground).await?;
        }
        self.adopt(id, topic, log, replica, config);
        Ok(Outcome::Open)
    }

    async fn assign(
        self: &Rc<Self>,
        id: PartitionId,
        topic: Str,
        path: PathBuf,
        config: Arc<TopicConfig>,
        state: metadata::Partition,
    ) -> Result<Outcome, DiskError> {
        let partition = match self.partition(id) {
            Ok(partition) => partition,
            Err(_) => {
                let _permit = self.log_changes.acquire().await;
                let volume = self.volume(&path);
                if !volume.serves(Need::Upkeep) {
                    return Ok(Outcome::NoRoom);
                }
                volume.charge(NEW_LOG_BYTES);
                let log = Box::pin(Log::create(&self.storage, path, id.topic_id)).await?;
                self.adopt(id, topic, log, Replica::new(self.settings.node_id), Arc::clone(&config))
            }
        };
        let old_leader = partition.leader();
        if partition.update(state, config) {
            self.unfollow(old_leader, id);
            partition.take_role().await;
            self.follow(&partition);
        } else {
            self.change_lane(&partition);
        }
        Ok(Outcome::Open)
    }

    async fn remove(&self, id: PartitionId) -> Outcome {
        let partition = self.partitions.borrow_mut().remove(&id);
        if let Some(partition) = partition {
            self.unfollow(partition.leader(), id);
            partition.retire();
            discard(&self.host, partition.abandon().await).await;
        }
        Outcome::Absent
    }

    async fn abandon(&self, id: PartitionId) -> Outcome {
        let Some(partition) = self.partitions.borrow_mut().remove(&id) else {
            return Outcome::Absent;
        };
        self.unfollow(partition.leader(), id);
        partition.retire();
        // Its files get what only the journal has, in case they are all that is left.
        if !partition.volume.is_offline()
            && let Err(error) = partition.flush().await
        {
            self.fail_directory(&error);
        }
        if partition.volume.is_offline() {
            self.storage.abandon_journal(partition.volume.path());
            // The disk may never answer.
            self.host.spawn(async move { _ = partition.abandon().await });
        } else {
            partition.abandon().await;
        }
        Outcome::Absent
    }

    fn adopt(
        self: &Rc<Self>,
        id: PartitionId,
        topic: Str,
        log: Rc<Log<H>>,
        replica: Replica,
        config: Arc<TopicConfig>,
    ) -> Rc<Partition<H>> {
        let partition = Partition::new(self, id, topic, log, replica, config);
        self.partitions.borrow_mut().insert(id, Rc::clone(&partition));
        partition
    }
}

/// Frees a deleted partition's name now, and its space soon.
pub(super) async fn discard<H: Host>(host: &H, path: PathBuf) {
    match log::set_aside(host, &path, "delete").await {
        Ok(aside) => remove_in_background(host, aside),
        Err(error) => tracing::error!("{error}"),
    }
}

pub(super) fn remove_in_background<H: Host>(host: &H, path: PathBuf) {
    host.clone().spawn({
        let host = host.clone();
        async move {
            if let Err(error) = log::remove_directory(&host, &path).await {
                tracing::error!("{error}");
            }
        }
    });
}
