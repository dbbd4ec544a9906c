//! One shard: the partitions that it owns, its mailbox, and the ways to reach the other owners.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use protocol::records::Batch;
use protocol::{BrokerEpoch, BrokerId, ErrorCode, ProducerId};
use shards::Budget;

use super::fetcher::Fetcher;
use super::message::{ControlMessage, Mailboxes, Message, Part, ShardInbox};
use super::partition::{self, Acks, Answer, Partition, Produced, Query};
use super::scatter::{self, Joined, Refusable};
use super::view::{ShardId, Target, View};
use crate::config::Settings;
use crate::controller::{AdminRequest, AdminResponse};
use crate::host::{Host, Slice, timeout};
use crate::log::Storage;
use crate::metadata::PartitionId;
use crate::quorum::QuorumDescription;

/// After one to two of these, an idle log holds no descriptor and no tail.
const SWEEP_INTERVAL: Duration = Duration::from_secs(5);

pub(crate) struct Shard<H: Host> {
    pub(crate) host: H,
    pub(crate) settings: Arc<Settings>,
    id: ShardId,
    pub(super) mailboxes: Arc<Mailboxes<H::File>>,
    pub(super) storage: Rc<Storage<H>>,
    /// A copy of its own, so that taking it touches no shared counter.
    view: RefCell<Rc<View>>,
    pub(super) broker_epoch: Cell<BrokerEpoch>,
    pub(super) partitions: RefCell<BTreeMap<PartitionId, Rc<Partition<H>>>>,
    /// By leader.
    pub(super) fetchers: RefCell<BTreeMap<BrokerId, Rc<Fetcher<H>>>>,
    /// The buffers, and the files, that this shard's unsent replies keep alive.
    pub(super) reply_memory: Budget,
    pub(super) reply_files: Budget,
    /// Bounds the logs that are being opened or closed at once.
    pub(super) log_changes: async_lock::Semaphore,
    /// Bounds the searches by timestamp, each of which holds a file, a batch and a decompressor.
    searches: async_lock::Semaphore,
    producer_ids: RefCell<Range<i64>>,
    /// Lets one request at a time ask for the next block of them.
    producer_id_turn: async_lock::Semaphore,
}

impl<H: Host> Shard<H> {
    /// `files_max` is how many descriptors the shard's logs may keep open, replies included.
    pub(crate) fn new(
        host: H,
        settings: Arc<Settings>,
        mailboxes: Arc<Mailboxes<H::File>>,
        inbox: &ShardInbox<H::File>,
        files_max: usize,
    ) -> Rc<Self> {
        let memory_bytes = settings.shard_memory_bytes;
        Rc::new(Self {
            storage: Storage::new(host.clone(), files_max - files_max / 4, memory_bytes / 8),
            reply_memory: Budget::new(memory_bytes / 4),
            reply_files: Budget::new(files_max / 4),
            host,
            settings,
            id: inbox.0,
            mailboxes,
            view: RefCell::default(),
            broker_epoch: Cell::new(BrokerEpoch::NONE),
            partitions: RefCell::default(),
            fetchers: RefCell::default(),
            log_changes: async_lock::Semaphore::new(32),
            searches: async_lock::Semaphore::new(8),
            producer_ids: RefCell::new(0..0),
            producer_id_turn: async_lock::Semaphore::new(1),
        })
    }

    /// Handles messages until the control thread says to exit.
    pub(crate) async fn run(self: Rc<Self>, ShardInbox(_, mut inbox): ShardInbox<H::File>) {
        let settings = Arc::clone(&self.settings);
        self.every(SWEEP_INTERVAL, async |shard| shard.storage.sweep());
        self.visit_every(settings.retention_check_interval, Partition::apply_retention);
        self.visit_every(settings.checkpoint_interval, |partition, _| partition.record_syncs());
        self.visit_every(settings.replica_lag_max / 2, Partition::drop_laggards);
        loop {
            match inbox.receive().await {
                Message::Exit => return,
                message => self.handle(message),
            }
        }
    }

    pub(crate) fn view(&self) -> Rc<View> {
        Rc::clone(&self.view.borrow())
    }

    /// Hands batches to their owners. Those of successive calls take effect in that order.
    pub(crate) async fn produce(
        self: &Rc<Self>,
        acks: Acks,
        buffer_capacity: usize,
        batches: impl IntoIterator<Item = Result<(Target, Batch), Produced>>,
    ) -> Joined<Produced> {
        self.scatter(batches, |part| Message::Produce(acks, buffer_capacity, part)).await
    }

    pub(crate) async fn query(
        self: &Rc<Self>,
        queries: impl IntoIterator<Item = Result<(Target, Query), ErrorCode>>,
    ) -> Vec<Answer> {
        let queries = queries.into_iter().map(|query| query.map_err(Answer::refused));
        self.scatter(queries, Message::Query).await.answers().await
    }

    /// Has the controller decide, and waits until this broker shows the outcome.
    pub(crate) async fn administer(&self, request: AdminRequest) -> Option<AdminResponse> {
        self.mailboxes.ask_control(|reply| ControlMessage::Admin(request, reply)).await
    }

    pub(crate) async fn describe_quorum(&self) -> Option<QuorumDescription> {
        self.mailboxes.ask_control(ControlMessage::DescribeQuorum).await
    }

    /// An id that no producer has had, unless the controller cannot be reached.
    pub(crate) async fn new_producer_id(&self) -> Option<ProducerId> {
        let from_block = async {
            let _turn = self.producer_id_turn.acquire().await;
            if self.producer_ids.borrow().is_empty() {
                self.producer_ids
                    .replace(self.mailboxes.ask_control(ControlMessage::ProducerIds).await?);
            }
            self.producer_ids.borrow_mut().next().map(ProducerId)
        };
        timeout(&self.host, self.settings.session_timeout, from_block).await.flatten()
    }

    pub(super) async fn scatter<I, O>(
        self: &Rc<Self>,
        items: impl IntoIterator<Item = Result<(Target, I), O>>,
        message: impl Fn(Part<I, O>) -> Message<H::File>,
    ) -> Joined<O> {
        let (parts, joined) = scatter::split(items);
        for (owner, part) in parts {
            if owner == self.id {
                self.handle(message(part));
            } else {
                self.mailboxes.shards[owner.0].send(message(part)).await;
            }
        }
        joined
    }

    pub(super) fn partition(&self, id: PartitionId) -> Result<Rc<Partition<H>>, ErrorCode> {
        self.partitions.borrow().get(&id).cloned().ok_or(ErrorCode::NOT_LEADER_OR_FOLLOWER)
    }

    /// Never waits, so that one message cannot hold up the mailbox.
    fn handle(self: &Rc<Self>, message: Message<H::File>) {
        let shard = Rc::clone(self);
        match message {
            Message::Produce(acks, capacity, part) => {
                partition::produce(self, acks, capacity, part)
            }
            Message::Read(reading, part) => self.host.spawn(partition::read(shard, reading, part)),
            Message::Query(part) => self.host.spawn(async move {
                let answer = async |id, query| match shard.partition(id) {
                    Ok(partition) => partition.answer(query, &shard.searches).await,
                    Err(error) => Err(error),
                };
                part.answer_each(answer).await;
            }),
            Message::Reconcile(part) => self.host.spawn(async move {
                part.answer_each(async |id, change| shard.reconcile(id, change).await).await;
                shard.interrupt_fetchers();
            }),
            Message::Publish(view, broker_epoch, done) => {
                self.view.replace(Rc::new(View::clone(&view)));
                self.broker_epoch.set(broker_epoch);
                _ = done.send(());
            }
            Message::Ping(reply) => {
                let (now, patience) = (self.host.now(), self.settings.session_timeout);
                let partitions = self.partitions.borrow();
                let stuck = partitions.values().filter(|it| it.is_stuck(now, patience)).count();
                _ = reply.send(stuck == 0);
            }
            Message::Close(done) => {
                self.host.spawn(async move { _ = done.send(shard.close().await) })
            }
            Message::Exit => {}
        }
    }

    fn every(self: &Rc<Self>, interval: Duration, chore: impl AsyncFn(&Self) + 'static) {
        let shard = Rc::clone(self);
        self.host.spawn(async move {
            loop {
                shard.host.sleep(interval.max(Duration::from_millis(1))).await;
                chore(&shard).await;
            }
        });
    }

    /// One timer serves all the partitions, so that an idle one has none.
    fn visit_every(self: &Rc<Self>, interval: Duration, visit: fn(&Rc<Partition<H>>, &Settings)) {
        self.every(interval, async move |shard| {
            let partitions: Vec<_> = shard.partitions.borrow().values().cloned().collect();
            let mut slice = Slice::default();
            for partition in partitions {
                visit(&partition, &shard.settings);
                slice.pace(&shard.host).await;
            }
        });
    }
}
