//! One shard: the partitions that it owns, its mailbox, and the ways to reach the other owners.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, HashMap};
use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;

use event_listener::Event;
use foldhash::fast::FixedState;
use protocol::messages::add_partitions_to_txn::AddPartitionsToTxnTransaction;
use protocol::messages::describe_producers::ProducerState;
use protocol::messages::write_txn_markers::WritableTxnMarker;
use protocol::records::Batch;
use protocol::{BrokerEpoch, BrokerId, ErrorCode};
use shards::Budget;

use super::broker_link::BrokerLink;
use super::couriers::Couriers;
use super::disks::Volume;
use super::fetcher::Fetchers;
use super::load::Meter;
use super::message::{Mailboxes, Message, Part, ShardInbox};
use super::meters::Meters;
use super::moves::Forwarding;
use super::partition::{self, Answer, Partition, Produced, Query, Writing};
use super::quotas::QuotaNews;
use super::scatter::{self, Joined, Refusable};
use super::verifier::Questions;
use super::view::{ShardId, Target, View};
use crate::config::{LiveSettings, Settings};
use crate::host::Host;
use crate::log::{JOURNAL_FILES_MAX, Storage};
use crate::metadata::{Image, PartitionId};

pub(crate) struct Shard<H: Host> {
    pub(crate) host: H,
    pub(crate) settings: Arc<Settings>,
    /// As of the view.
    pub(super) live: Cell<LiveSettings>,
    pub(super) live_changed: Event,
    pub(crate) quotas: QuotaNews,
    pub(super) id: ShardId,
    pub(super) mailboxes: Arc<Mailboxes<H::File>>,
    pub(super) storage: Rc<Storage<H>>,
    /// In the order of `log.dirs`.
    pub(super) volumes: Vec<Rc<Volume>>,
    /// A copy of its own, so that taking it touches no shared counter.
    pub(super) view: RefCell<Rc<View>>,
    pub(super) broker_epoch: Cell<BrokerEpoch>,
    /// With a fixed key, so that the simulation replays. No client chooses a topic's id.
    pub(super) partitions: RefCell<HashMap<PartitionId, Rc<Partition<H>>, FixedState>>,
    pub(super) forwarding: Forwarding<H::File>,
    pub(super) meter: Meter<H>,
    pub(crate) meters: Meters,
    /// To the brokers that it has asked about lag, one each.
    pub(super) progress_links: RefCell<BTreeMap<BrokerId, BrokerLink<H>>>,
    /// Kept by the connections themselves.
    pub(crate) connections: Cell<usize>,
    pub(super) fetchers: RefCell<Fetchers<H>>,
    /// For the frames of requests until they are answered, for what serving them takes, and for
    /// fetch sessions.
    pub(crate) request_memory: Budget,
    pub(crate) work_memory: Budget,
    pub(crate) session_memory: Budget,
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
    pub(super) producer_id_turn: async_lock::Semaphore,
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
        let journal_bytes =
            settings.journal_bytes / settings.log_dirs.len() as u64 / JOURNAL_FILES_MAX;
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
            request_memory: Budget::new(memory_bytes / 8 * 3),
            work_memory: Budget::new(memory_bytes / 8),
            session_memory: Budget::new(memory_bytes / 8),
            reply_memory: Budget::new(memory_bytes / 4),
            reply_files: Budget::new(files_max / 4),
            live: Cell::new(Image::default().layers(&settings).live()),
            live_changed: Event::new(),
            quotas: QuotaNews::new(&settings.quotas),
            host,
            settings,
            id: inbox.0,
            mailboxes,
            view: RefCell::default(),
            broker_epoch: Cell::new(BrokerEpoch::NONE),
            partitions: RefCell::default(),
            forwarding: Forwarding::new(),
            meter: Meter::new(),
            meters: Meters::default(),
            progress_links: RefCell::default(),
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
        self.start_chores();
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

    pub(crate) async fn query(
        self: &Rc<Self>,
        queries: impl IntoIterator<Item = Result<(Target, Query), ErrorCode>>,
    ) -> Vec<Answer> {
        let queries = queries.into_iter().map(|query| query.map_err(Answer::refused));
        self.scatter(queries, Message::Query).await.answers().await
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
            Message::HighWatermarks(topics, reply) => self.host.spawn(async move {
                _ = reply.send(shard.own_high_watermarks(&topics).await);
            }),
            Message::Census(reply) => self.host.spawn(async move {
                _ = reply.send(Box::new(shard.census().await));
            }),
            Message::Inquire(inquiries, reply) => self.host.spawn(async move {
                _ = reply.send(shard.inquire(inquiries).await);
            }),
            Message::Adopt(parcel) => self.unpack(*parcel),
            Message::Move(order) => self.host.spawn(shard.carry_out(order)),
            Message::EndForwarding(done) => self.forwarding.end(done),
            Message::Reconcile(part) => self.host.spawn(async move {
                part.answer_each(async |id, change| shard.reconcile(id, change).await).await;
                shard.interrupt_fetchers();
            }),
            Message::Publish(view, broker_epoch, done) => {
                self.take_quotas(&view.image);
                self.view.replace(Rc::new(View::clone(&view)));
                self.broker_epoch.set(broker_epoch);
                self.take_settings(view.image.layers(&self.settings).live());
                self.settings.tls.follow(view.image.broker_configs(self.settings.node_id));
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
        if self.live.replace(live) != live {
            self.live_changed.notify(usize::MAX);
        }
    }
}
