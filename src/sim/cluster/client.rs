//! What every simulated client needs: connections, metadata, and the way to a leader.

use std::cell::RefMut;
use std::collections::BTreeMap;
use std::panic::Location;
use std::rc::Rc;
use std::time::Duration;

use fastrand::Rng;
use protocol::messages::find_coordinator::FindCoordinatorRequest;
use protocol::messages::metadata::MetadataRequest;
use protocol::{BrokerId, LeaderEpoch, Output, Request};

use super::ledger::Ledger;
use super::shape::CLIENT_PORT;
use super::{Shared, pick, some_time};
use crate::coordinator::{Kind, partition_of};
use crate::host::{Clock, Host, Network, Piece, timeout};
use crate::metadata::PartitionId;
use crate::sim::{Machine, SimHost};

const CONNECT_PATIENCE: Duration = Duration::from_millis(700);

pub(super) struct Client {
    pub(super) host: SimHost,
    pub(super) shared: Rc<Shared>,
    pub(super) rng: Rng,
    /// The highest leader epochs heard of. As Kafka's clients do, it never goes back to a lower.
    epochs: BTreeMap<PartitionId, LeaderEpoch>,
}

/// Where a partition is, as far as a client knows.
#[derive(Clone)]
pub(super) struct Route {
    pub(super) partition: PartitionId,
    pub(super) leader: BrokerId,
    pub(super) epoch: LeaderEpoch,
    pub(super) replicas: Vec<BrokerId>,
}

/// After any None from it, it is only fit to be dropped.
pub(super) struct Connection {
    host: SimHost,
    shared: Rc<Shared>,
    /// The broker's place, and its machine's boot id.
    peer: (usize, u128),
    socket: <SimHost as Network>::Socket,
    reader: Option<<SimHost as Network>::Reader>,
    pub(super) patience: Duration,
    pub(super) version_max: i16,
    sent: i32,
    received: i32,
}

impl Client {
    #[track_caller]
    pub(super) fn spawn(
        machine: &Machine,
        shared: Rc<Shared>,
        rng: Rng,
        work: impl AsyncFnOnce(&mut Self) + 'static,
    ) {
        let name = format!("{} of {}", machine.name(), Location::caller());
        shared.running_clients.borrow_mut().insert(name.clone());
        let host = machine.start();
        let mut client = Self { host: host.clone(), shared, rng, epochs: BTreeMap::new() };
        host.spawn(async move {
            work(&mut client).await;
            client.shared.running_clients.borrow_mut().remove(&name);
        });
    }

    pub(super) fn is_ending(&self) -> bool {
        self.shared.is_ending.get()
    }

    pub(super) fn ledger(&self, id: PartitionId) -> RefMut<'_, Ledger> {
        RefMut::map(self.shared.monitor.borrow_mut(), |monitor| monitor.ledger(id))
    }

    pub(super) async fn rest(&mut self) {
        let max =
            if self.is_ending() { Duration::from_millis(100) } else { self.shared.shape.rest_max };
        self.host.sleep(some_time(&mut self.rng, max)).await;
    }

    pub(super) async fn connect(&mut self, broker: BrokerId) -> Option<Connection> {
        let (host, place) = (self.host.clone(), broker.0 as usize - 1);
        let machine = &self.shared.brokers[place];
        let boot_id = machine.boot_id();
        let socket = timeout(&host, CONNECT_PATIENCE, host.connect(machine.name(), CLIENT_PORT));
        let socket = socket.await?.ok()?;
        Some(Connection {
            reader: Some(host.unlimited_reader(&socket)),
            shared: Rc::clone(&self.shared),
            peer: (place, boot_id),
            patience: Duration::from_millis(pick(&mut self.rng, &[400, 1500, 4000])),
            version_max: i16::MAX,
            sent: 0,
            received: 0,
            socket,
            host,
        })
    }

    pub(super) async fn call_any<R: Request>(&mut self, request: &R) -> Option<R::Response> {
        let broker = BrokerId(self.rng.i32(1..=self.shared.brokers.len() as i32));
        self.connect(broker).await?.call(request).await
    }

    /// The topic's partitions that have a leader, according to some broker.
    pub(super) async fn routes(&mut self, topic: &str) -> Option<Vec<Route>> {
        let response =
            self.call_any(&MetadataRequest { topics: None, ..Default::default() }).await?;
        let topic = response.topics.into_iter().find(|it| it.name.as_deref() == Some(topic))?;
        let routes = topic.partitions.into_iter().map(|it| Route {
            partition: PartitionId { topic_id: topic.topic_id, index: it.partition_index },
            leader: it.leader_id,
            epoch: it.leader_epoch,
            replicas: it.replica_nodes,
        });
        let is_current = |route: &Route| {
            let known = self.epochs.entry(route.partition).or_default();
            *known = route.epoch.max(*known);
            route.epoch == *known && route.leader != BrokerId::NONE
        };
        Some(routes.filter(is_current).collect())
    }

    pub(super) async fn visit_coordinator(&mut self, kind: Kind, key: &str) -> Option<Connection> {
        let (key_type, coordinator_keys) = (kind as i8, vec![key.into()]);
        let request = FindCoordinatorRequest { key_type, coordinator_keys, ..Default::default() };
        let found = self.call_any(&request).await?.coordinators.pop()?;
        self.connect(Some(found.node_id).filter(|_| !found.error_code.is_error())?).await
    }

    /// Connects to one of the topic's leaders, and says what it leads.
    pub(super) async fn visit_leader(&mut self, topic: &str) -> Option<(Connection, Vec<Route>)> {
        let mut routes = self.routes(topic).await?;
        let leader = self.rng.choice(&routes)?.leader;
        routes.retain(|route| route.leader == leader);
        Some((self.connect(leader).await?, routes))
    }
}

impl Connection {
    pub(super) async fn call<R: Request>(&mut self, request: &R) -> Option<R::Response> {
        self.send(request).await?;
        self.receive::<R>().await
    }

    pub(super) async fn send<R: Request>(&mut self, request: &R) -> Option<()> {
        let mut output = Output::default();
        protocol::encode_request(&mut output, self.version::<R>(), self.sent, "sim", request);
        let send = self.host.send(&self.socket, vec![Piece::Bytes(output.bytes.freeze())]);
        timeout(&self.host, self.patience, send).await?.ok()?;
        self.sent += 1;
        Some(())
    }

    pub(super) async fn receive<R: Request>(&mut self) -> Option<R::Response> {
        let (host, mut reader) = (self.host.clone(), self.reader.take()?);
        let mut next =
            Box::pin(async move { Some((host.receive(&mut reader).await.ok()?, reader)) });
        let Some(next) = timeout(&self.host, self.patience, &mut next).await else {
            // Every other connection that is given up stays open, to see that its answer does come.
            if self.host.random().is_multiple_of(2) {
                self.await_aside(next);
            }
            return None;
        };
        let (frame, reader) = next?;
        let (id, response) = protocol::decode_response::<R>(&frame.bytes, self.version::<R>())
            .expect("a response is well formed");
        assert_eq!(id, self.received, "responses come in the order of the requests");
        (self.received, self.reader) = (id + 1, Some(reader));
        Some(response)
    }

    /// Whether the broker coordinates `key` in the latest epoch, and so knows of all that has been
    /// acknowledged. One that has been deposed may go on answering what needs no write.
    pub(super) fn coordinates(&self, kind: Kind, key: &str) -> bool {
        let (monitor, broker) = (self.shared.monitor.borrow(), BrokerId(self.peer.0 as i32 + 1));
        monitor.image().topic(kind.topic()).is_some_and(|topic| {
            let index = partition_of(key, topic.partitions.len());
            let Ledger { state, replicas, .. } =
                &monitor.ledgers[&PartitionId { topic_id: topic.id, index }];
            let epoch = replicas.get(&broker).map(|seen| seen.replica.state.leader_epoch);
            state.leader == broker && epoch == Some(state.leader_epoch)
        })
    }

    fn version<R: Request>(&self) -> i16 {
        self.version_max.min(*R::VERSIONS.end())
    }

    fn await_aside(&self, answer: impl Future + 'static) {
        let (shared, peer) = (Rc::clone(&self.shared), self.peer);
        shared.unanswered.borrow_mut().push(peer);
        self.host.spawn(async move {
            answer.await;
            let mut unanswered = shared.unanswered.borrow_mut();
            let place = unanswered.iter().position(|&other| other == peer);
            unanswered.swap_remove(place.expect("it was pushed"));
        });
    }
}
