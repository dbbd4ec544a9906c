//! Accepting other nodes' connections.
//!
//! On ZooKeeper they come to the inter-broker listener, among clients' and followers'. A node knocks
//! there first. A look at the first bytes takes none, so a client's handshake is left to its shard.

use std::cell::OnceCell;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use futures_lite::future::or;
use shards::mailbox::{self, Receiver, Sender};

use super::service::Service;
use crate::acl::Subject;
use crate::host::{Host, timeout};
use crate::peer::{self, Hello, Purpose, Reception};
use crate::quorum::{Quorum, Store};

/// Nodes' connections, and clients' that have yet to be passed on.
const CONNECTIONS_MAX: usize = 4096;
/// A node speaks at once, so whoever is silent for this long is a client.
const SILENCE_MAX: Duration = Duration::from_secs(1);
/// At `max.connections`, a client waits this long for a place. It cannot be left in the kernel's
/// backlog, where nodes would wait behind it.
const CLIENT_PATIENCE: Duration = Duration::from_secs(10);

pub(crate) struct PeerListener<H: Host> {
    pub(crate) listener: H::Listener,
    /// If clients call here too.
    pub(crate) clients: Option<Diversion<H::Socket>>,
}

/// The way of clients' connections from a shared listener. Until it is opened, they are closed.
#[derive(Clone)]
pub(crate) struct Diversion<S>(Rc<OnceCell<Sender<S>>>);

impl<S> Diversion<S> {
    pub(crate) fn closed() -> Self {
        Self(Rc::default())
    }

    pub(crate) fn open(&self) -> Receiver<S> {
        let (sender, receiver) = mailbox::new(1);
        _ = self.0.set(sender);
        receiver
    }
}

impl<H: Host> Service<H, Store<H>> {
    pub(super) async fn accept_peers(self: Rc<Self>, from: PeerListener<H>) {
        let room = Arc::new(async_lock::Semaphore::new(CONNECTIONS_MAX));
        let reception = Rc::new(Reception::new(&self.settings));
        loop {
            let place = room.acquire_arc().await;
            let Ok(socket) = self.host.accept(&from.listener).await else {
                self.host.sleep(Duration::from_millis(100)).await;
                continue;
            };
            let (service, clients) = (Rc::clone(&self), from.clients.clone());
            let reception = Rc::clone(&reception);
            self.host.spawn(async move {
                let host = &service.host;
                let is_node = async || {
                    timeout(host, SILENCE_MAX, peer::is_knocking(host, &socket)).await == Some(true)
                };
                match clients {
                    Some(Diversion(queue)) if !is_node().await => {
                        if let Some(queue) = queue.get() {
                            timeout(host, CLIENT_PATIENCE, queue.send(socket)).await;
                        }
                    }
                    _ => Box::pin(service.greet(&reception, socket)).await,
                }
                drop(place);
            });
        }
    }

    async fn greet(&self, reception: &Reception, socket: H::Socket) {
        let image = self.quorum.view().image.clone();
        let Some((socket, principal)) = reception.admit(&self.host, socket, &image).await else {
            return;
        };
        drop(image);
        let cluster_id = match &self.quorum {
            Store::Embedded(raft) => raft.cluster_id(),
            Store::ZooKeeper(ensemble) => ensemble.view().image.cluster_id().cloned(),
        };
        let (node_id, incarnation) = (self.settings.node_id, self.incarnation);
        let generation = self.quorum.roll().generation;
        let own = Hello { node_id, cluster_id, incarnation, generation, ..Hello::default() };
        let address = self.host.peer(&socket).ip().to_canonical();
        let caller = Subject { principal, address };
        let Ok(channel) = peer::accept(&self.host, socket, own).await else { return };
        if !self.admits(channel.remote.purpose, &caller) {
            return;
        }
        if let Store::Embedded(raft) = &self.quorum
            && raft.check_generation(&channel.remote).await.is_err()
        {
            return;
        }
        match (channel.remote.purpose, &self.quorum) {
            (Purpose::Controller, _) => or(self.until_refused(&caller), self.serve(channel)).await,
            (Purpose::Quorum, Store::Embedded(raft)) => raft.accept(channel),
            (Purpose::Quorum | Purpose::Probe, _) => {}
        }
    }
}
