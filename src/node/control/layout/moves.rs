//! The record of moves: which are wanted, and what the layout becomes when one is over.
//!
//! What is wanted outlasts the process as names on the disk: a copy's directory, and a mark in a
//! directory that is being drained.

use std::sync::Arc;

use futures_channel::oneshot;
use protocol::{BrokerEpoch, PartitionIndex};

use super::Layout;
use crate::coordinator::Kind;
use crate::host::{Host, Open, Urgency};
use crate::log;
use crate::metadata::PartitionId;
use crate::node::message::Message;
use crate::node::moves::{FutureReplica, MoveError, Moves};
use crate::node::reconcile::discard;
use crate::node::view::{ShardId, Target};
use crate::stored::{self, DiskError, During};

const DRAINING: &str = "shardlog.draining";

impl<H: Host> Layout<H> {
    pub(in crate::node::control) fn target(&self, id: PartitionId) -> Option<Target> {
        let homes = &self.topics.get(&id.topic_id)?.homes;
        homes.get(usize::try_from(id.index.0).ok()?)?.target(id)
    }

    /// Such as `orders-3`.
    pub(in crate::node::control) fn name(&self, id: PartitionId) -> String {
        let topic = self.topics.get(&id.topic_id).map_or("", |placed| &placed.name);
        format!("{topic}-{}", id.index)
    }

    /// Whether the broker may put the partition on that shard by itself.
    pub(in crate::node::control) fn may_balance(&self, id: PartitionId, to: ShardId) -> bool {
        let image = &self.view.image;
        let coordinates = image.topic_by_id(id.topic_id).and_then(|it| Kind::of_topic(&it.name));
        let leads = image.partition(id).is_some_and(|it| it.leader == self.settings.node_id);
        let Moves { pinned, futures, .. } = &*self.view.moves;
        !(pinned.contains(&id) || futures.contains_key(&id) || leads && coordinates.is_some())
            && self.target(id).is_some_and(|it| self.shards_near(it.directory).contains(&to.0))
    }

    /// A shard near the partition's directory, if it should go to one.
    pub(in crate::node::control) fn nearer_shard(&self, id: PartitionId) -> Option<ShardId> {
        let target = self.target(id)?;
        let near = self.shards_near(target.directory);
        let shard = near.iter().copied().min_by_key(|&shard| self.shard_loads[shard]).map(ShardId);
        shard.filter(|&shard| !near.contains(&target.shard.0) && self.may_balance(id, shard))
    }

    /// Shows every shard where a partition has gone, and waits until its old one has sent on all
    /// that they had routed there. Only then may another partition move.
    pub(in crate::node::control) async fn moved_to_shard(
        &mut self,
        from: Target,
        to: ShardId,
        epoch: BrokerEpoch,
    ) {
        self.rehome(from, Target { shard: to, ..from });
        self.moves().shard_moves += 1;
        self.show(epoch).await;
        let (done, ended) = oneshot::channel();
        self.mailboxes.shards[from.shard.0].send(Message::EndForwarding(done)).await;
        _ = ended.await;
    }

    pub(in crate::node::control) fn moved_to_directory(&mut self, from: Target, directory: usize) {
        self.rehome(from, Target { directory, ..from });
        self.moves().futures.remove(&from.partition);
        self.moves().directory_moves += 1;
    }

    pub(in crate::node::control) fn pin(&mut self, id: PartitionId, is_pinned: bool) {
        let pinned = &mut self.moves().pinned;
        _ = if is_pinned { pinned.insert(id) } else { pinned.remove(&id) };
    }

    /// Notes that a replica is to be in that directory, which ends any move to another.
    pub(in crate::node::control) async fn want_in(
        &mut self,
        id: PartitionId,
        directory: usize,
    ) -> Result<(), MoveError> {
        let is_there = self.target(id).ok_or(MoveError::NotHere)?.directory == directory;
        if self.view.moves.futures.get(&id).is_some_and(|it| it.directory == directory) {
            return Ok(());
        }
        if !is_there && self.is_closed(&self.view.image, directory) {
            return Err(MoveError::Cordoned);
        }
        if !is_there && !self.takes_replicas(directory) {
            return Err(MoveError::Unusable);
        }
        self.call_off(id).await;
        if !is_there {
            let name = log::future_name(&self.topics[&id.topic_id].name, id.topic_id, id.index);
            let path = self.paths[directory].join(name);
            let create = async {
                self.host.create_dir(&path).await.during("create", &path)?;
                stored::sync_parent(&self.host, &path, Urgency::Foreground).await
            };
            create.await.map_err(|error| self.blame(&error))?;
            self.moves().futures.insert(id, Arc::new(FutureReplica::new(directory, path)));
        }
        Ok(())
    }

    /// Ends a replica's move to another directory, if it has one.
    pub(in crate::node::control) async fn call_off(&mut self, id: PartitionId) {
        let Some(future) = self.view.moves.futures.get(&id).cloned() else { return };
        self.moves().futures.remove(&id);
        future.call_off();
        if !self.mailboxes.disks.is_offline(future.directory) {
            discard(&self.host, future.path.clone()).await;
        }
    }

    pub(in crate::node::control) async fn drain(
        &mut self,
        directory: usize,
        is_draining: bool,
    ) -> Result<(), MoveError> {
        if self.mailboxes.disks.is_offline(directory) {
            return Err(MoveError::Unusable);
        }
        let mut others = (0..self.paths.len()).filter(|&other| other != directory);
        if is_draining && !others.any(|other| self.takes_replicas(other)) {
            return Err(MoveError::NowhereToGo);
        }
        if is_draining == self.view.moves.draining.contains(&directory) {
            return Ok(());
        }
        let (host, mark) = (&self.host, self.paths[directory].join(DRAINING));
        let change = async {
            match is_draining {
                true => drop(host.open(&mark, Open::OrCreate).await.during("create", &mark)?),
                false => host.remove_file(&mark).await.during("remove", &mark)?,
            }
            stored::sync_parent(host, &mark, Urgency::Foreground).await
        };
        change.await.map_err(|error| self.blame(&error))?;
        let draining = &mut self.moves().draining;
        _ = if is_draining { draining.insert(directory) } else { draining.remove(&directory) };
        self.forget_pointless_moves().await;
        Ok(())
    }

    /// The next copy to make. A drain takes its replicas in turn, from the one after `last`, so that
    /// one which cannot be moved holds up no other.
    pub(in crate::node::control) async fn next_copy(
        &mut self,
        last: Option<PartitionId>,
    ) -> Option<(Target, Arc<FutureReplica>)> {
        self.forget_pointless_moves().await;
        if self.view.moves.futures.is_empty() && self.is_draining() {
            let first = self.drained().next()?;
            let id = self.drained().find(|&id| Some(id) > last).unwrap_or(first);
            self.measure_room().await;
            let directory = self.choose_directory(&self.view.image);
            if let Err(error @ MoveError::Disk(_)) = self.want_in(id, directory).await {
                tracing::warn!("cannot drain {}. {error}", self.name(id));
            }
        }
        let (&id, future) = self.view.moves.futures.first_key_value()?;
        Some((self.target(id)?, Arc::clone(future)))
    }

    pub(in crate::node::control) fn is_draining(&self) -> bool {
        !self.view.moves.draining.is_empty()
    }

    /// Takes up what the last process was asked for. Its copies begin again.
    pub(in crate::node::control) async fn resume_moves(&mut self) {
        for (directory, path) in self.paths.clone().into_iter().enumerate() {
            if self.mailboxes.disks.is_offline(directory) {
                continue;
            }
            // The start has just listed it, and has dealt with a failure to.
            for entry in self.host.list(&path).await.unwrap_or_default() {
                if entry.name == DRAINING {
                    self.moves().draining.insert(directory);
                } else if let Some((topic_id, index)) =
                    entry.name.to_str().and_then(log::parse_future_name)
                {
                    let id = PartitionId { topic_id, index };
                    self.call_off(id).await;
                    let future = FutureReplica::new(directory, path.join(entry.name));
                    self.moves().futures.insert(id, Arc::new(future));
                }
            }
        }
        self.forget_pointless_moves().await;
    }

    /// Drops what is wanted for replicas that are gone, or of directories that take none.
    pub(super) async fn forget_pointless_moves(&mut self) {
        let moves = Arc::clone(&self.view.moves);
        for (&id, future) in &moves.futures {
            if self.target(id).is_none_or(|target| target.directory == future.directory)
                || moves.draining.contains(&future.directory)
            {
                self.call_off(id).await;
            }
        }
        for &id in &moves.pinned {
            if self.target(id).is_none() {
                self.pin(id, false);
            }
        }
    }

    /// Shows the shards what has changed here since the metadata last did.
    pub(in crate::node::control) async fn show(&mut self, epoch: BrokerEpoch) {
        self.publish(&self.view.image.clone(), epoch).await;
    }

    /// The replicas that are in directories which are being drained.
    fn drained(&self) -> impl Iterator<Item = PartitionId> {
        let targets = self.topics.iter().flat_map(|(&topic_id, placed)| {
            let ids =
                (0..).map(move |index| PartitionId { topic_id, index: PartitionIndex(index) });
            ids.zip(&placed.homes).filter_map(|(id, home)| home.target(id))
        });
        targets.filter(|it| self.view.moves.draining.contains(&it.directory)).map(|it| it.partition)
    }

    fn rehome(&mut self, from: Target, to: Target) {
        let id = to.partition;
        self.shard_loads[from.shard.0] -= 1;
        self.shard_loads[to.shard.0] += 1;
        self.directory_loads[from.directory] -= 1;
        self.directory_loads[to.directory] += 1;
        self.leaderless.entry(id).and_modify(|(target, _)| *target = to);
        if let Some(placed) = self.topics.get_mut(&id.topic_id) {
            placed.homes[id.index.0 as usize] = to.into();
            self.route(id.topic_id);
        }
    }

    fn blame(&self, error: &DiskError) -> MoveError {
        self.mailboxes.disks.report(error);
        MoveError::Disk(error.to_string())
    }

    fn moves(&mut self) -> &mut Moves {
        Arc::make_mut(&mut self.view.moves)
    }
}
