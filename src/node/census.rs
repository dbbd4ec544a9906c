//! What a node's threads tell of themselves when a snapshot is gathered.

use std::path::Path;
use std::sync::Arc;

use futures_channel::oneshot;
use protocol::balance::Balance;
use protocol::{BrokerId, Str};
use shards::Budget;
use status::snapshot::{self, Disk, Guards, Pool, Replica, Requests, Traffic};

use super::Errand;
use super::message::{ControlMessage, Mailboxes, Message};
use super::meters::Served;
use super::moves::Moves;
use super::shard::Shard;
use crate::host::{Host, Slice};
use crate::metadata::{Image, PartitionId};

/// How many partitions are read between two looks at the clock.
const STRIDE: usize = 128;

/// One shard's answer.
#[derive(Default)]
pub(crate) struct Census {
    pub(crate) shard: snapshot::Shard,
    pub(crate) replicas: Vec<(PartitionId, Replica)>,
    pub(crate) topics: Vec<(Str, Traffic)>,
    /// Only what the shard counts, by places in `log.dirs`.
    pub(crate) disks: Vec<Disk>,
    pub(crate) requests: Vec<(Served, Requests)>,
    pub(crate) guards: Guards,
    pub(crate) moves: Arc<Moves>,
}

/// The control thread's answer.
#[derive(Default)]
pub(crate) struct Outlook {
    pub(crate) image: Image,
    pub(crate) controller_id: Option<BrokerId>,
    pub(crate) controller: Option<snapshot::Controller>,
}

/// Each answer is None if the thread has exited.
impl<F> Mailboxes<F> {
    pub(crate) async fn census(&self, shard: usize) -> Option<Box<Census>> {
        self.ask(shard, Message::Census).await
    }

    pub(crate) async fn outlook(&self) -> Option<Outlook> {
        self.ask_control(ControlMessage::Outlook).await
    }

    pub(crate) async fn balance(&self) -> Option<Balance> {
        self.ask_control(|reply| ControlMessage::Balance(Errand::Describe, reply)).await
    }

    /// How many messages wait for each shard.
    pub(crate) fn depths(&self) -> Vec<usize> {
        self.shards.iter().map(|shard| shard.depth()).collect()
    }

    /// All but what the shards count.
    pub(crate) fn describe_disks(&self, name: impl Fn(&Path) -> String) -> Vec<Disk> {
        self.disks.describe(name)
    }

    pub(super) async fn ask<T>(
        &self,
        shard: usize,
        message: impl FnOnce(oneshot::Sender<T>) -> Message<F>,
    ) -> Option<T> {
        let (reply, answer) = oneshot::channel();
        self.shards[shard].send(message(reply)).await;
        answer.await.ok()
    }
}

impl<H: Host> Shard<H> {
    pub(super) async fn census(&self) -> Census {
        let replicas = self.read_replicas().await;
        let topics = Vec::from_iter(
            self.meters.topics.borrow().iter().map(|(name, it)| (name.clone(), it.0.get())),
        );
        let disks: Vec<_> = self.volumes.iter().map(|volume| volume.meter.read()).collect();
        let (requests, stalls) = (self.meters.requests.read(), self.host.stalls());
        let shard = snapshot::Shard {
            core: self.settings.shard_cores.get(self.id.0).copied().unwrap_or_default(),
            busy: self.busy_share(),
            busy_time: self.host.busy_time(),
            stalls: stalls.count,
            stalled_time: stalls.time,
            connections: self.connections.get() as u64,
            replicas: replicas.len() as u64,
            requests: requests.iter().map(|(_, it)| it.duration.count()).sum(),
            written_bytes: disks.iter().map(|it| it.written_bytes).sum(),
            read_bytes: disks.iter().map(|it| it.read_bytes).sum(),
            memory: self.memory(),
            ..snapshot::Shard::default()
        };
        let (guards, moves) = (self.meters.guards.get(), Arc::clone(&self.view().moves));
        Census { shard, replicas, topics, disks, requests, guards, moves }
    }

    fn memory(&self) -> Vec<Pool> {
        let usage = |budget: &Budget| (budget.used_bytes(), budget.limit_bytes());
        let pools = [
            ("requests", usage(&self.request_memory)),
            ("work", usage(&self.work_memory)),
            ("replies", usage(&self.reply_memory)),
            ("tails", self.storage.tail_usage()),
            ("sessions", usage(&self.session_memory)),
        ];
        let pool = |(name, (used, limit))| Pool {
            name,
            used_bytes: used as u64,
            limit_bytes: limit as u64,
        };
        pools.map(pool).into()
    }

    async fn read_replicas(&self) -> Vec<(PartitionId, Replica)> {
        let partitions: Vec<_> = self.partitions.borrow().values().cloned().collect();
        let (mut all, mut slice) = (Vec::with_capacity(partitions.len()), Slice::default());
        for stride in partitions.chunks(STRIDE) {
            slice.pace(&self.host).await;
            all.extend(stride.iter().map(|it| (it.id, it.extent(self.id.0))));
        }
        all
    }
}
