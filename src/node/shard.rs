//! One shard: the partitions that it owns, its mailbox, and the ways to reach the other owners.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use event_listener::Event;
use futures_util::future::join_all;
use protocol::messages::add_partitions_to_txn::AddPartitionsToTxnTransaction;
use protocol::messages::describe_producers::ProducerState;
use protocol::messages::write_txn_markers::WritableTxnMarker;
use protocol::records::Batch;
use protocol::{BrokerEpoch, BrokerId, ErrorCode, PartitionIndex, ProducerId};
use shards::Budget;

use super::couriers::Couriers;
use super::disks::Volume;
use super::fetcher::Fetchers;
use super::load::Meter;
use super::message::{ControlMessage, Mailboxes, Message, Part, ShardInbox};
use super::moves::Forwarding;
use super::partition::{self, Answer, Partition, Produced, Query, Writing};
use super::scatter::{self, Joined, Refusable};
use super::verifier::Questions;
use super::view::{ShardId, Target, TopicRoutes, View};
use crate::config::{LiveSettings, Settings};
use crate::controller::{AdminRequest, AdminResponse};
use crate::coordinator::{Call, Kind, pack, partition_of};
use crate::host::{Host, Slice, timeout};
use crate::log::Storage;
use crate::metadata::{Image, PartitionId};
use crate::quorum::{QuorumDescription, Refusal, VoterChange};

/// After one to two of these, an idle log holds no descriptor and no tail, and after one its
/// segments have all that the journal had.
const SWEEP_INTERVAL: Duration = Duration::from_secs(5);

/// Below this many producer ids, a shard with a transaction coordinator asks for a new block.
const PRODUCER_IDS_STOCK: i64 = 100;

pub(crate) struct Shard<H: Host> {
    pub(crate) host: H,
    pub(crate) settings: Arc<Settings>,
    /// As of the view.
    pub(super) live: Cell<LiveSettings>,
    pub(super) live_changed: Event,
    pub(super) id: ShardId,
    pub(super) mailboxes: Arc<Mailboxes<H::File>>,
    pub(super) storage: Rc<Storage<H>>,
    /// In the order of `log.dirs`.
    pub(super) volumes: Vec<Rc<Volume>>,
    /// A copy of its own, so that taking it touches no shared counter.
    pub(super) view: RefCell<Rc<View>>,
    pub(super) broker_epoch: Cell<BrokerEpoch>,
    pub(super) partitions: RefCell<BTreeMap<PartitionId, Rc<Partition<H>>>>,
    pub(super) forwarding: Forwarding<H::File>,
    pub(super) meter: Meter<H>,
    /// Kept by the connections themselves.
    pub(crate) connections: Cell<usize>,
    pub(super) fetchers: RefCell<Fetchers<H>>,
    /// The buffers, and the files, that this shard's unsent replies keep alive.
    pub(super) reply_memory: Budget,
    pub(super) reply_files: Budget,
    /// Bounds the logs that are being opened or closed at once.
    pub(super) log_changes: async_lock::Semaphore,
    /// Bounds the searches by timestamp, each of which holds a file, a batch and a decompressor.
    searches: async_lock::Semaphore,
    /// How many producers the partitions remember, together.
    pub(super) producer_count: Cell<usize>,
    pub(super) questions: RefCell<Questions<H>>,
    pub(super) question_couriers: Couriers<H, AddPartitionsToTxnTransaction>,
    pub(super) marker_couriers: Couriers<H, WritableTxnMarker>,
    pub(super) producer_ids: RefCell<Range<i64>>,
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
        let journal_bytes = settings.journal_bytes / settings.log_dirs.len() as u64 / 2;
        Rc::new(Self {
            storage: Storage::new(
                host.clone(),
                files_max - files_max / 4,
                memory_bytes / 8,
                journal_bytes,
            ),
            volumes: Vec::from_iter(
                (0..settings.log_dirs.len()).map(|place| Volume::new(&mailboxes.disks, place)),
            ),
            reply_memory: Budget::new(memory_bytes / 4),
            reply_files: Budget::new(files_max / 4),
            live: Cell::new(Image::default().layers(&settings).live()),
            live_changed: Event::new(),
            host,
            settings,
            id: inbox.0,
            mailboxes,
            view: RefCell::default(),
            broker_epoch: Cell::new(BrokerEpoch::NONE),
            partitions: RefCell::default(),
            forwarding: Forwarding::new(),
            meter: Meter::new(),
            connections: Cell::new(0),
            fetchers: RefCell::default(),
            log_changes: async_lock::Semaphore::new(32),
            searches: async_lock::Semaphore::new(8),
            producer_count: Cell::new(0),
            questions: RefCell::default(),
            question_couriers: Couriers::default(),
            marker_couriers: Couriers::default(),
            producer_ids: RefCell::new(0..0),
            producer_id_turn: async_lock::Semaphore::new(1),
        })
    }

    /// Handles messages until the control thread says to exit.
    pub(crate) async fn run(self: Rc<Self>, ShardInbox(_, mut inbox): ShardInbox<H::File>) {
        let settings = Arc::clone(&self.settings);
        let shard = Rc::clone(&self);
        self.host.spawn(async move {
            loop {
                shard.fail_directory(&shard.storage.reclaim_journal().await);
            }
        });
        let disks = Arc::clone(&self.mailboxes.disks);
        self.storage.when_full(move |error| _ = disks.report(error));
        self.every(SWEEP_INTERVAL, async |shard| {
            shard.storage.sweep();
            shard.question_couriers.sweep();
            shard.marker_couriers.sweep();
        });
        self.visit_every(settings.retention_check_interval, |partition, _| partition.apply_retention());
        self.visit_every(settings.checkpoint_interval, |partition, _| partition.record_syncs());
        self.visit_every(settings.replica_lag_max / 2, Partition::drop_laggards);
        let stall = (settings.replica_lag_max / 6).clamp(SWEEP_INTERVAL / 10, SWEEP_INTERVAL);
        self.visit_every(stall, Partition::check_stalled_followers);
        self.host.spawn(Rc::clone(&self).prepare_for_cleaning());
        self.host.spawn(Rc::clone(&self).run_cleaner());
        self.host.spawn(Rc::clone(&self).measure_load());
        self.host.spawn(Rc::clone(&self).run_scrubber());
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
        writing: Writing,
        batches: impl IntoIterator<Item = Result<(Target, Batch), Produced>>,
    ) -> Joined<Produced> {
        self.scatter(batches, |part| Message::Produce(writing.clone(), part)).await
    }

    pub(crate) async fn describe_producers(
        self: &Rc<Self>,
        targets: impl IntoIterator<Item = Result<Target, ErrorCode>>,
    ) -> Vec<Result<Vec<ProducerState>, ErrorCode>> {
        let items = targets.into_iter().map(|target| Ok((target.map_err(Err)?, ())));
        self.scatter(items, Message::DescribeProducers).await.answers().await
    }

    /// Calls the coordinator of a group or a transactional id, if it is on this broker.
    pub(crate) async fn coordinate<C: Call>(
        self: &Rc<Self>,
        key: &str,
        call: C,
    ) -> Result<C::Answer, ErrorCode> {
        let target = self
            .view()
            .routes(C::KIND.topic(), None)
            .and_then(|routes| routes.target(partition_of(key, routes.partition_count())));
        self.call(target.map_err(|_| ErrorCode::NOT_COORDINATOR)?, call).await
    }

    /// Calls every coordinator of its kind that is on this broker.
    pub(crate) async fn coordinate_all<C: Call + Clone>(
        self: &Rc<Self>,
        call: C,
    ) -> Vec<Result<C::Answer, ErrorCode>> {
        let (view, topic) = (self.view(), C::KIND.topic());
        let count = view.routes(topic, None).map_or(0, TopicRoutes::partition_count);
        let led = (0..count as i32)
            .map(PartitionIndex)
            .filter(|&index| view.leader(topic, index) == Some(self.settings.node_id));
        let targets = led.filter_map(|index| view.target(topic, index).ok());
        join_all(targets.map(|target| self.call(target, call.clone()))).await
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

    pub(crate) async fn ask_balancer(&self, errand: super::Errand) -> Option<protocol::balance::Balance> {
        self.mailboxes.ask_control(|reply| ControlMessage::Balance(errand, reply)).await
    }

    pub(crate) async fn describe_quorum(&self) -> Option<QuorumDescription> {
        self.mailboxes.ask_control(ControlMessage::DescribeQuorum).await
    }

    pub(crate) async fn change_voters(
        &self,
        change: VoterChange,
        patience: Duration,
    ) -> Result<(), Refusal> {
        let message = |reply| ControlMessage::ChangeVoters(change, patience, reply);
        self.mailboxes.ask_control(message).await.unwrap_or_else(|| {
            Err(Refusal::new(ErrorCode::REQUEST_TIMED_OUT, "No active controller answered in time."))
        })
    }

    /// The one that ZooKeeper names, or `NONE`.
    pub(crate) fn elected_controller(&self) -> BrokerId {
        BrokerId(self.mailboxes.elected.load(std::sync::atomic::Ordering::Relaxed))
    }

    /// An id that no producer has had, unless the controller cannot be reached.
    pub(crate) async fn new_producer_id(&self) -> Option<ProducerId> {
        let from_block = async {
            self.refill_producer_ids(1).await;
            self.producer_ids.borrow_mut().next().map(ProducerId)
        };
        timeout(&self.host, self.settings.session_timeout, from_block).await.flatten()
    }

    /// Keeps ids at hand for coordinators, which cannot wait for them.
    pub(super) fn stock_producer_ids(self: &Rc<Self>) {
        if self.lacks_producer_ids(PRODUCER_IDS_STOCK)
            && self.producer_id_turn.try_acquire().is_some()
        {
            let shard = Rc::clone(self);
            self.host.spawn(async move {
                let refill = shard.refill_producer_ids(PRODUCER_IDS_STOCK);
                timeout(&shard.host, shard.settings.session_timeout, refill).await;
            });
        }
    }

    async fn refill_producer_ids(&self, count_min: i64) {
        let _turn = self.producer_id_turn.acquire().await;
        if self.lacks_producer_ids(count_min)
            && let Some(block) = self.mailboxes.ask_control(ControlMessage::ProducerIds).await
        {
            self.producer_ids.replace(block);
        }
    }

    fn lacks_producer_ids(&self, count_min: i64) -> bool {
        let ids = self.producer_ids.borrow();
        ids.end - ids.start < count_min
    }

    async fn call<C: Call>(
        self: &Rc<Self>,
        target: Target,
        call: C,
    ) -> Result<C::Answer, ErrorCode> {
        let (call, answer) = pack(call);
        self.send(target.shard, Message::Coordinate(target.partition, call)).await;
        answer.await
    }

    pub(super) async fn send(self: &Rc<Self>, owner: ShardId, message: Message<H::File>) {
        if owner == self.id {
            self.handle(message);
        } else {
            self.mailboxes.shards[owner.0].send(message).await;
        }
    }

    pub(super) async fn scatter<I, O>(
        self: &Rc<Self>,
        items: impl IntoIterator<Item = Result<(Target, I), O>>,
        message: impl Fn(Part<I, O>) -> Message<H::File>,
    ) -> Joined<O> {
        let (parts, joined) = scatter::split(items);
        for (owner, part) in parts {
            self.send(owner, message(part)).await;
        }
        joined
    }

    pub(super) fn partition(&self, id: PartitionId) -> Result<Rc<Partition<H>>, ErrorCode> {
        self.partitions.borrow().get(&id).cloned().ok_or(ErrorCode::NOT_LEADER_OR_FOLLOWER)
    }

    /// Never waits, so that one message cannot hold up the mailbox.
    pub(super) fn handle(self: &Rc<Self>, message: Message<H::File>) {
        let shard = Rc::clone(self);
        match message {
            Message::Produce(writing, part) => partition::produce(self, writing, part),
            Message::Coordinate(id, call) => match self.partition(id) {
                Ok(partition) => partition.call(call),
                Err(_) => self.forward(id, Message::Coordinate(id, call)),
            },
            Message::DescribeProducers(part) => self.host.spawn(async move {
                let answer = async |id, ()| match shard.partition(id) {
                    Ok(partition) => partition.describe_producers(),
                    Err(_) => shard.pursue(id, (), Message::DescribeProducers).await,
                };
                part.answer_each(answer).await;
            }),
            Message::Read(reading, part) => self.host.spawn(partition::read(shard, reading, part)),
            Message::Query(part) => self.host.spawn(async move {
                part.answer_each(async |id, query| shard.answer(id, query).await).await;
            }),
            Message::Load(reply) => _ = reply.send(self.own_load()),
            Message::Adopt(parcel) => self.unpack(*parcel),
            Message::Move(order) => self.host.spawn(shard.carry_out(order)),
            Message::EndForwarding(done) => self.forwarding.end(done),
            Message::Reconcile(part) => self.host.spawn(async move {
                part.answer_each(async |id, change| shard.reconcile(id, change).await).await;
                shard.interrupt_fetchers();
            }),
            Message::Publish(view, broker_epoch, done) => {
                self.view.replace(Rc::new(View::clone(&view)));
                self.broker_epoch.set(broker_epoch);
                self.take_settings(view.image.layers(&self.settings).live());
                self.tell_coordinators(&view);
                _ = done.send(());
            }
            Message::Ping(reply) => {
                let (now, patience) = (self.host.now(), self.settings.session_timeout);
                let partitions = self.partitions.borrow();
                let stuck = partitions.values().filter(|it| it.is_stuck(now, patience)).count();
                _ = reply.send(stuck == 0 && !self.forwarding.is_stuck(now, patience));
            }
            Message::Close(done) => self.host.spawn(async move {
                shard.close().await;
                _ = done.send(());
            }),
            Message::Exit => {}
        }
    }

    async fn answer(self: &Rc<Self>, id: PartitionId, query: Query) -> Answer {
        if let Ok(partition) = self.partition(id) {
            let answer = partition.answer(query, &self.searches).await;
            if !partition.has_left() {
                return answer;
            }
        }
        self.pursue(id, query, Message::Query).await
    }

    fn take_settings(&self, live: LiveSettings) {
        let connections_max = &self.mailboxes.connections_max;
        connections_max.store(live.connections_max, std::sync::atomic::Ordering::Relaxed);
        if self.live.replace(live) != live {
            self.live_changed.notify(usize::MAX);
        }
    }

    fn tell_coordinators(&self, view: &View) {
        let partitions = self.partitions.borrow();
        for topic in Kind::ALL.into_iter().filter_map(|kind| view.image.topic(kind.topic())) {
            let id = |index| PartitionId { topic_id: topic.id, index: PartitionIndex(index) };
            partitions.range(id(0)..=id(i32::MAX)).for_each(|(_, it)| it.metadata_changed());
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
        self.every(interval, async move |shard| shard.visit(visit).await);
    }

    pub(super) async fn visit(&self, visit: fn(&Rc<Partition<H>>, &Settings)) {
        let partitions: Vec<_> = self.partitions.borrow().values().cloned().collect();
        let mut slice = Slice::default();
        for partition in partitions {
            visit(&partition, &self.settings);
            slice.pace(&self.host).await;
        }
    }
}
