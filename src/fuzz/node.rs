//! A simulated node that holds a little of every kind of state, and a client of it.

use std::cell::Cell;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::LazyLock;
use std::time::Duration;

use bytes::Bytes;
use futures_channel::oneshot;
use protocol::messages::consumer_group_heartbeat::ConsumerGroupHeartbeatRequest;
use protocol::messages::create_topics::*;
use protocol::messages::end_txn::EndTxnRequest;
use protocol::messages::find_coordinator::FindCoordinatorRequest;
use protocol::messages::init_producer_id::InitProducerIdRequest;
use protocol::messages::join_group::{JoinGroupRequest, JoinGroupRequestProtocol};
use protocol::messages::offset_commit::*;
use protocol::messages::produce::*;
use protocol::messages::sync_group::SyncGroupRequest;
use protocol::records::{BatchBuilder, Compression};
use protocol::{ErrorCode, ProducerEpoch, Records, Request, Str};

use super::draw::{Known, subscription};
use super::frames::frame;
use crate::config::Settings;
use crate::host::{Host, Network, Piece, timeout};
use crate::node::Fatal;
use crate::sim::process::{self, CLIENT_PORT};
use crate::sim::{Machine, SimHost, WALL_MS_AT_START, World};

pub(super) const NOW_MS: i64 = WALL_MS_AT_START;
const PATIENCE: Duration = Duration::from_millis(200);
const STEPS_MAX: u64 = 3_000_000;

static SETTINGS: LazyLock<Settings> = LazyLock::new(|| {
    let overrides = [
        "node.id=1",
        "listeners=PLAINTEXT://node:9092,CONTROLLER://node:9093",
        "controller.listener.names=CONTROLLER",
        "controller.quorum.voters=1@node:9093",
        "log.dirs=/one,/two",
        "log.index.interval.bytes=50",
        "log.cleaner.backoff.ms=300",
        "log.retention.check.interval.ms=300",
        "shard.disk.reserve.bytes=1000",
        "shard.journal.bytes=100000",
        "offsets.topic.num.partitions=1",
        "offsets.topic.replication.factor=1",
        "transaction.state.log.num.partitions=1",
        "transaction.state.log.replication.factor=1",
        "transaction.state.log.min.isr=1",
        "group.initial.rebalance.delay.ms=0",
        "authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer",
        "super.users=User:ANONYMOUS",
    ];
    Settings::load(None, &overrides.map(String::from), []).expect("they are valid").0
});

pub(super) struct Node {
    pub(super) machine: Machine,
    client: SimHost,
    exit: Rc<Cell<Option<Result<(), Fatal>>>>,
    stop: Option<oneshot::Sender<()>>,
    pub(super) world: World,
}

pub(super) struct Connection {
    host: SimHost,
    socket: <SimHost as Network>::Socket,
    reader: <SimHost as Network>::Reader,
}

impl Node {
    /// With empty disks, and no process yet.
    pub(super) fn new() -> Self {
        let world = World::new(0);
        world.limit_steps(STEPS_MAX);
        let (machine, client) = (world.machine("node"), world.machine("client").start());
        Self { machine, client, exit: Rc::default(), stop: None, world }
    }

    /// Waits until it listens for clients. It may also fail, or be left waiting.
    pub(super) fn start(&mut self) -> Result<Option<Connection>, Fatal> {
        let (host, exit, (stop, stopped)) =
            (self.machine.start(), Rc::clone(&self.exit), oneshot::channel());
        self.stop = Some(stop);
        host.clone().spawn(async move {
            exit.set(Some(process::run(host, SETTINGS.clone(), 2, 1000, stopped).await));
        });
        for pause_ms in [50, 100, 200, 400, 1000, 10_000] {
            self.world.run_for(Duration::from_millis(pause_ms));
            self.exit.take().transpose()?;
            if let Some(connection) = self.connect(CLIENT_PORT) {
                return Ok(Some(connection));
            }
        }
        Ok(None)
    }

    pub(super) fn stop(&mut self) {
        self.stop.take().map(|stop| stop.send(()));
        while self.exit.take().is_none() && self.world.step() {}
        self.machine.kill();
    }

    /// Why it has ended, if it has.
    pub(super) fn failure(&self) -> Option<Fatal> {
        self.exit.take()?.err()
    }

    pub(super) fn connect(&self, port: u16) -> Option<Connection> {
        let host = self.client.clone();
        let socket = host.block_on(host.connect("node", port))?.ok()?;
        Some(Connection { reader: host.unlimited_reader(&socket), socket, host })
    }

    /// Every file on its disks, in a fixed order.
    pub(super) fn files(&self) -> Vec<(PathBuf, Vec<u8>)> {
        let (mut files, mut pending) = (Vec::new(), SETTINGS.log_dirs.clone());
        while let Some(path) = pending.pop() {
            match self.machine.list_dir(&path) {
                Some(entries) => pending.extend(entries.iter().map(|it| path.join(&it.name))),
                None => files.extend(self.machine.read_file(&path).map(|bytes| (path, bytes))),
            }
        }
        files
    }

    pub(super) fn restore<'a>(&self, files: impl IntoIterator<Item = (&'a Path, &'a [u8])>) {
        files.into_iter().for_each(|(path, bytes)| self.machine.write_file(path, bytes));
    }

    /// A running node with the topics `t` and `c`, the groups `g` and `n`, and the open transaction `x`.
    pub(super) fn furnished() -> (Self, Known) {
        let mut node = Self::new();
        let mut client = node.start().expect("a new node starts").expect("and listens");
        let topic_ids = vec![client.create("t", "delete"), client.create("c", "compact")];
        for key_type in [0, 1] {
            client.insist(3, &FindCoordinatorRequest { key_type, ..Default::default() }, |it| {
                it.error_code
            });
        }
        for compression in Compression::ALL {
            client.produce("c", BatchBuilder::new(compression), None);
        }
        client.transact();
        let member_id = client.join_groups();
        (node, Known { topic_ids, member_id })
    }
}

impl Connection {
    pub(super) fn send(&self, bytes: Bytes) {
        let send = self.host.send(&self.socket, vec![Piece::Bytes(bytes)]);
        self.host.block_on(timeout(&self.host, PATIENCE, send));
    }

    /// After None, the connection is only fit to be dropped.
    pub(super) fn receive(&mut self) -> Option<Bytes> {
        let receive = timeout(&self.host, PATIENCE, self.host.receive(&mut self.reader));
        Some(self.host.block_on(receive)??.ok()?.bytes)
    }

    pub(super) fn call<R: Request>(&mut self, version: i16, request: &R) -> Option<R::Response> {
        self.send(frame(version, request));
        let response = protocol::decode_response::<R>(&self.receive()?, version);
        Some(response.expect("a response is well formed").1)
    }

    fn insist<R: Request>(
        &mut self,
        version: i16,
        request: &R,
        error: fn(&R::Response) -> ErrorCode,
    ) -> R::Response {
        for _ in 0..100 {
            let response = self.call(version, request).expect("an answer");
            if !error(&response).is_error() {
                return response;
            }
            self.host.block_on(timeout(&self.host, PATIENCE / 20, std::future::pending::<()>()));
        }
        panic!("{request:?} is refused: {:?}", self.call(version, request));
    }

    fn create(&mut self, name: &str, policy: &str) -> protocol::Uuid {
        let configs =
            [("cleanup.policy", policy), ("internal.segment.bytes", "400")].map(|(name, value)| {
                CreatableTopicConfig { name: name.into(), value: Some(value.into()) }
            });
        let topic = CreatableTopic {
            name: name.into(),
            num_partitions: 1,
            replication_factor: 1,
            configs: configs.into(),
            ..Default::default()
        };
        let request = CreateTopicsRequest { topics: vec![topic], ..Default::default() };
        self.insist(7, &request, |it| it.topics[0].error_code).topics[0].topic_id.0
    }

    pub(super) fn produce(
        &mut self,
        topic: &str,
        batch: BatchBuilder,
        transactional_id: Option<Str>,
    ) {
        let request = ProduceRequest { transactional_id, ..produce(topic, batch) };
        self.insist(12, &request, |it| it.responses[0].partition_responses[0].error_code);
    }

    /// Commits, aborts, and leaves one open.
    fn transact(&mut self) {
        let transactional_id = Str::from("x");
        let request = InitProducerIdRequest {
            transactional_id: Some(transactional_id.clone()),
            transaction_timeout_ms: 10_000,
            ..Default::default()
        };
        let producer_id = self.insist(5, &request, |it| it.error_code).producer_id;
        for (epoch, outcome) in (0..).zip([Some(true), Some(false), None]) {
            let (producer_epoch, transactional_id) =
                (ProducerEpoch(epoch), transactional_id.clone());
            for topic in ["t", "c"] {
                let batch = BatchBuilder::default().producer(producer_id, producer_epoch, 0);
                self.produce(topic, batch.transactional(), Some(transactional_id.clone()));
            }
            if let Some(committed) = outcome {
                let end =
                    EndTxnRequest { transactional_id, producer_id, producer_epoch, committed };
                self.insist(5, &end, |it| it.error_code);
            }
        }
    }

    /// Returns the id of the classic member.
    fn join_groups(&mut self) -> Str {
        let group_id = Str::from("g");
        let join = JoinGroupRequest {
            group_id: group_id.clone(),
            session_timeout_ms: 10_000,
            rebalance_timeout_ms: 10_000,
            protocol_type: "consumer".into(),
            protocols: vec![JoinGroupRequestProtocol {
                name: "range".into(),
                metadata: subscription(),
            }],
            ..Default::default()
        };
        let member_id = self.insist(3, &join, |it| it.error_code).member_id;
        let sync = SyncGroupRequest {
            group_id: group_id.clone(),
            generation_id: 1,
            member_id: member_id.clone(),
            ..Default::default()
        };
        self.insist(3, &sync, |it| it.error_code);
        let partitions = vec![OffsetCommitRequestPartition::default()];
        let commit = OffsetCommitRequest {
            group_id,
            generation_id_or_member_epoch: 1,
            member_id: member_id.clone(),
            topics: vec![OffsetCommitRequestTopic {
                name: "t".into(),
                partitions,
                ..Default::default()
            }],
            ..Default::default()
        };
        self.insist(8, &commit, |it| it.topics[0].partitions[0].error_code);
        let beat = ConsumerGroupHeartbeatRequest {
            group_id: "n".into(),
            member_id: "m".into(),
            rebalance_timeout_ms: 10_000,
            subscribed_topic_names: Some(vec!["t".into()]),
            topic_partitions: Some(Vec::new()),
            ..Default::default()
        };
        self.insist(1, &beat, |it| it.error_code);
        member_id
    }
}

/// Adds two records to the batch.
pub(super) fn produce(topic: &str, mut batch: BatchBuilder) -> ProduceRequest {
    batch.push(NOW_MS, Some(b"a"), Some(b"value"));
    batch.push(NOW_MS + 1, Some(b"b"), None);
    let records = Some(Records::Bytes(batch.finish().to_bytes()));
    let partition_data = vec![PartitionProduceData { records, ..Default::default() }];
    let topic = TopicProduceData { name: topic.into(), partition_data, ..Default::default() };
    ProduceRequest { acks: -1, timeout_ms: 1000, topic_data: vec![topic], transactional_id: None }
}
