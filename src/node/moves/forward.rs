//! Requests for a partition that is between two places, or has gone to another shard.
//!
//! While a partition moves, its shard queues its requests. They follow it in order, behind its
//! state, until every shard routes by the new view and all that they had sent here has gone on.
//! After that each connection has at most one produce on the old route, since it sends no other
//! before the answer: see [`Shard::shard_moves`]. Such a straggler needs no queue.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use event_listener::Event;
use futures_channel::oneshot;
use protocol::ErrorCode;

use super::MoveError;
use crate::host::Host;
use crate::metadata::PartitionId;
use crate::node::message::{Message, Part};
use crate::node::partition::{Moving, Partition, Watch};
use crate::node::scatter::Refusable;
use crate::node::shard::Shard;
use crate::node::view::ShardId;

/// One partition of a broker is between two places at a time. `F` is an open file.
pub(in crate::node) struct Forwarding<F> {
    departure: RefCell<Option<Departure<F>>>,
    changed: Event,
}

struct Departure<F> {
    partition: PartitionId,
    since: Instant,
    /// Bounded as the mailbox's messages are, by their senders.
    requests: VecDeque<Message<F>>,
    /// The followers' fetches that have passed it over, with its place in each. None once it is
    /// on its way.
    watches: Option<Vec<(Arc<Watch>, usize)>>,
    /// Is answered once they have all gone on.
    end: Option<oneshot::Sender<()>>,
}

impl<F> Forwarding<F> {
    pub(in crate::node) fn new() -> Self {
        Self { departure: RefCell::new(None), changed: Event::new() }
    }

    /// The control thread says this once every shard has the new view.
    pub(in crate::node) fn end(&self, done: oneshot::Sender<()>) {
        if let Some(departure) = &mut *self.departure.borrow_mut() {
            departure.end = Some(done);
            self.changed.notify(1);
        }
    }

    /// Whether a partition has been between two places for longer than `patience`.
    pub(in crate::node) fn is_stuck(&self, now: Instant, patience: Duration) -> bool {
        self.departure.borrow().as_ref().is_some_and(|it| now - it.since > patience)
    }

    /// If the partition is paused, has the watch told when that ends. A follower must not wait for
    /// it: the high watermarks of its other partitions would stand still, and the pause may itself
    /// be waiting for a marker in one of those.
    pub(in crate::node) fn defer(&self, id: PartitionId, watch: &Arc<Watch>, place: usize) -> bool {
        let mut departure = self.departure.borrow_mut();
        let paused = departure.as_mut().filter(|it| it.partition == id);
        let Some(watches) = paused.and_then(|it| it.watches.as_mut()) else { return false };
        watches.retain(|(other, _)| !Arc::ptr_eq(other, watch));
        watches.push((Arc::clone(watch), place));
        true
    }

    fn wake_deferred(&self) {
        let watches = self.departure.borrow_mut().as_mut().and_then(|it| it.watches.take());
        for (watch, place) in watches.into_iter().flatten() {
            watch.mark(place);
            watch.count(usize::MAX);
        }
    }

    /// These came before all that has been queued.
    pub(super) fn put_first(&self, requests: Vec<Message<F>>) {
        if let Some(departure) = &mut *self.departure.borrow_mut() {
            requests.into_iter().rev().for_each(|it| departure.requests.push_front(it));
        }
    }
}

impl<H: Host> Shard<H> {
    /// Rises whenever a partition has changed shards. A connection that sees it change must have
    /// its produces answered before it routes another, which could overtake them.
    pub(crate) fn shard_moves(&self) -> u64 {
        self.view.borrow().moves.shard_moves
    }

    /// Takes a request about one partition that was not found here. If that is nowhere on this
    /// broker, the request is dropped, which refuses it.
    pub(in crate::node) fn forward(self: &Rc<Self>, id: PartitionId, request: Message<H::File>) {
        if self.partition(id).is_ok() {
            return self.handle(request);
        }
        let mut departure = self.forwarding.departure.borrow_mut();
        if let Some(departure) = departure.as_mut().filter(|it| it.partition == id) {
            departure.requests.push_back(request);
            self.forwarding.changed.notify(1);
        } else if let Some(target) = self.view().target_of(id).filter(|it| it.shard != self.id) {
            let shard = Rc::clone(self);
            self.host.spawn(async move { shard.send(target.shard, request).await });
        }
    }

    /// Forwards one item of a request, and returns its answer.
    pub(in crate::node) async fn pursue<I, O: Refusable>(
        self: &Rc<Self>,
        id: PartitionId,
        item: I,
        message: impl FnOnce(Part<I, O>) -> Message<H::File>,
    ) -> O {
        let (reply, answers) = oneshot::channel();
        self.forward(id, message(Part { items: vec![(id, item)], reply }));
        let answer = answers.await.unwrap_or_default().pop();
        answer.unwrap_or_else(|| O::refused(ErrorCode::NOT_LEADER_OR_FOLLOWER))
    }

    /// Holds the partition's requests back, and waits until it is at rest. After an error it is
    /// served again.
    pub(super) async fn pause(self: &Rc<Self>, moving: &Moving<H>) -> Result<(), MoveError> {
        moving.check()?;
        let partition = moving.partition();
        self.partitions.borrow_mut().remove(&partition.id);
        self.unfollow(partition.leader(), partition.id);
        self.forwarding.departure.replace(Some(Departure {
            partition: partition.id,
            since: self.host.now(),
            requests: VecDeque::new(),
            watches: Some(Vec::new()),
            end: None,
        }));
        moving.come_to_rest().await.inspect_err(|_| self.resume(partition))
    }

    /// Serves the partition here, beginning with the requests that were held back.
    pub(super) fn resume(self: &Rc<Self>, partition: &Rc<Partition<H>>) {
        self.take_in(partition);
        self.forwarding.wake_deferred();
        let requests = self.forwarding.departure.take().map(|departure| departure.requests);
        requests.into_iter().flatten().for_each(|request| self.handle(request));
    }

    pub(super) fn take_in(self: &Rc<Self>, partition: &Rc<Partition<H>>) {
        self.partitions.borrow_mut().insert(partition.id, Rc::clone(partition));
        self.follow(partition);
        self.interrupt_fetchers();
    }

    /// Sends the queued requests after the partition, until the control thread says to end.
    pub(super) async fn pass_on(self: Rc<Self>, to: ShardId) {
        self.forwarding.wake_deferred();
        let Forwarding { departure, changed } = &self.forwarding;
        loop {
            let next = departure.borrow_mut().as_mut().and_then(|it| it.requests.pop_front());
            if let Some(request) = next {
                self.send(to, request).await;
                continue;
            }
            let ended = departure.borrow_mut().take_if(|it| it.end.is_some());
            if let Some(done) = ended.and_then(|it| it.end) {
                _ = done.send(());
                return;
            }
            changed.listen().await;
        }
    }
}
