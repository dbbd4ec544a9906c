//! The control thread's side of moves. One partition changes shards at a time, and one is copied.

use std::cell::Cell;
use std::sync::Arc;
use std::time::Duration;

use futures_channel::{mpsc, oneshot};
use futures_lite::StreamExt;
use futures_lite::future::{or, pending};

use super::Fatal;
use super::broker::Broker;
use super::exclusive::{Exclusive, Held};
use super::layout::{Balancer, Layout};
use crate::host::{Host, timeout};
use crate::metadata::PartitionId;
use crate::node::load::SAMPLE_INTERVAL;
use crate::node::message::Message;
use crate::node::moves::{Destination, FutureReplica, MoveError, Order, Step, Wish};
use crate::node::view::{Home, ShardId, Target};
use crate::quorum::Quorum;

/// How long a drain waits when it has nowhere to go, or when a copy has failed.
const DRAIN_RETRY_AFTER: Duration = Duration::from_secs(5);

pub(super) type WishReply = oneshot::Sender<Result<(), MoveError>>;

pub(super) struct Mover<'a, H: Host, Q> {
    broker: &'a Broker<H, Q>,
    layout: &'a Exclusive<Layout<H>>,
    /// Whether a copy may have come to be wanted since the last look.
    has_news: Cell<bool>,
}

impl<'a, H: Host, Q: Quorum> Mover<'a, H, Q> {
    pub(super) async fn run(
        broker: &'a Broker<H, Q>,
        layout: &'a Exclusive<Layout<H>>,
    ) -> Result<(), Fatal> {
        let mover = Self { broker, layout, has_news: Cell::new(false) };
        // A move between shards may wait for a sync, which must hold up no other wish.
        let wishes = or(mover.grant_wishes(true), mover.grant_wishes(false));
        or(wishes, or(mover.balance(), mover.copy_replicas())).await;
        Ok(())
    }

    async fn grant_wishes(&self, for_shards: bool) {
        let wishes = &self.broker.wishes;
        let is_own = |it: &(Wish, WishReply)| matches!(it.0, Wish::Shard(..)) == for_shards;
        loop {
            self.broker.until(|| wishes.borrow().iter().any(is_own)).await;
            let next = wishes.borrow_mut().extract_if(.., |it| is_own(it)).next();
            if let Some((wish, reply)) = next {
                _ = reply.send(self.grant(wish).await);
            }
        }
    }

    async fn grant(&self, wish: Wish) -> Result<(), MoveError> {
        if let Wish::Shard(id, Some(shard)) = wish {
            let last = self.broker.mailboxes.shards.len() - 1;
            if shard > last {
                return Err(MoveError::NoSuchShard { last });
            }
            return self.move_to_shard(id, ShardId(shard), true).await;
        }
        let mut layout = self.layout.lock().await;
        let result = match wish {
            Wish::Shard(id, _) => {
                layout.pin(id, false);
                Ok(())
            }
            Wish::Directory(id, directory) => layout.want_in(id, directory).await,
            Wish::Drain(directory, is_draining) => layout.drain(directory, is_draining).await,
        };
        layout.show(self.broker.epoch.get()).await;
        self.has_news.set(true);
        self.broker.notify();
        result
    }

    async fn move_to_shard(
        &self,
        id: PartitionId,
        to: ShardId,
        pins: bool,
    ) -> Result<(), MoveError> {
        let (mut layout, epoch) = (self.layout.lock().await, self.broker.epoch.get());
        let from = layout.target(id).ok_or(MoveError::NotHere)?;
        if from.shard == to {
            if pins {
                layout.pin(id, true);
                layout.show(epoch).await;
            }
            return Ok(());
        }
        drop(layout);
        let is_wanted = |layout: &Layout<H>| pins || layout.may_balance(id, to);
        let mut layout = self.conduct(from, Destination::Shard(to), is_wanted).await?;
        layout.pin(id, pins);
        layout.moved_to_shard(from, to, epoch).await;
        if !pins {
            tracing::info!("moved {} from shard {} to {}", layout.name(id), from.shard.0, to.0);
        }
        Ok(())
    }

    async fn balance(&self) {
        let Broker { host, settings, mailboxes, .. } = self.broker;
        let Some(busy_min) = settings.balance_busy_min.filter(|_| mailboxes.shards.len() > 1)
        else {
            return pending().await;
        };
        let mut balancer = Balancer::new(busy_min);
        loop {
            host.sleep(SAMPLE_INTERVAL).await;
            let loads = mailboxes.ask_all(Message::Load).await;
            let loads: Vec<_> = loads.into_iter().map(Option::unwrap_or_default).collect();
            let layout = self.layout.lock().await;
            let moves = balancer.observe(&loads, |id, to| layout.may_balance(id, to));
            drop(layout);
            for (id, to) in moves {
                // If it is refused, a later round may choose another.
                _ = self.move_to_shard(id, to, false).await;
            }
        }
    }

    async fn copy_replicas(&self) {
        let mut last = None;
        loop {
            self.has_news.set(false);
            let mut layout = self.layout.lock().await;
            let (next, is_draining) = (layout.next_copy(last).await, layout.is_draining());
            if next.is_some() {
                layout.show(self.broker.epoch.get()).await;
            }
            drop(layout);
            let patience = match next {
                Some((from, future)) => {
                    last = Some(from.partition);
                    match self.move_to_directory(from, future).await {
                        Ok(()) | Err(MoveError::CalledOff) => continue,
                        Err(MoveError::IsMoving | MoveError::NotHere) => SAMPLE_INTERVAL / 10,
                        Err(_) if is_draining => DRAIN_RETRY_AFTER,
                        Err(_) => continue,
                    }
                }
                None if is_draining => DRAIN_RETRY_AFTER,
                None => Duration::MAX,
            };
            timeout(&self.broker.host, patience, self.broker.until(|| self.has_news.get())).await;
        }
    }

    async fn move_to_directory(
        &self,
        from: Target,
        future: Arc<FutureReplica>,
    ) -> Result<(), MoveError> {
        let (id, epoch) = (from.partition, self.broker.epoch.get());
        let destination = Destination::Directory(Arc::clone(&future));
        let path = &self.broker.settings.log_dirs[future.directory];
        let mut layout = match self.conduct(from, destination, |_| !future.is_called_off()).await {
            Ok(layout) => layout,
            // It is on its way to another shard, where the copy is tried again. Or it is gone.
            Err(error @ (MoveError::IsMoving | MoveError::NotHere)) => return Err(error),
            Err(error) => {
                let mut layout = self.layout.lock().await;
                if !future.is_called_off() {
                    tracing::warn!("gave up moving {} to {path:?}. {error}", layout.name(id));
                    layout.call_off(id).await;
                    layout.show(epoch).await;
                }
                return Err(error);
            }
        };
        layout.moved_to_directory(from, future.directory);
        layout.show(epoch).await;
        tracing::info!("moved {} to {path:?}", layout.name(id));
        let nearer = layout.nearer_shard(id);
        drop(layout);
        if let Some(shard) = nearer {
            // It works from where it is too, and the next start puts it right.
            _ = self.move_to_shard(id, shard, false).await;
        }
        Ok(())
    }

    /// Has the partition's shard move it. The layout has been held since its requests were paused.
    async fn conduct(
        &self,
        from: Target,
        destination: Destination,
        is_wanted: impl Fn(&Layout<H>) -> bool,
    ) -> Result<Held<'a, Layout<H>>, MoveError> {
        let ((steps, mut heard), mut held) = (mpsc::unbounded(), None);
        let order = Order { partition: from.partition, destination, steps };
        self.broker.mailboxes.shards[from.shard.0].send(Message::Move(order)).await;
        loop {
            match heard.next().await.ok_or(MoveError::Stopping)? {
                Step::Ready(go) => {
                    let layout = self.layout.lock().await;
                    let is_there =
                        layout.target(from.partition).map(Home::from) == Some(from.into());
                    // Otherwise the shard ends the move when it finds that no answer comes.
                    if is_there && is_wanted(&layout) {
                        held = Some(layout);
                        _ = go.send(());
                    }
                }
                Step::Postponed => held = None,
                Step::Ended(result) => return result.and(held.ok_or(MoveError::CalledOff)),
            }
        }
    }
}
