//! Accepting clients' connections, and dealing them out to the shards in turn.

use std::cell::Cell;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::time::Duration;

use async_lock::{Semaphore, SemaphoreGuardArc};
use futures_lite::future::or;
use protocol::Str;
use shards::mailbox::{self, Receiver, Sender};

use super::Entrance;
use super::room::Room;
use crate::config::Settings;
use crate::host::Host;

const UNDELIVERED_MAX: usize = 256;

/// A connection on its way to its shard. `S` is a socket.
pub(crate) struct Accepted<S> {
    pub(super) socket: S,
    pub(super) listener: Str,
    /// Counts against `max.connections` until dropped.
    pub(super) place: SemaphoreGuardArc,
}

pub(crate) struct Acceptor<S> {
    shards: Vec<Sender<Accepted<S>>>,
    room: Room,
    /// More room for a listener that is there for replication, so that clients cannot shut it out.
    reserve: (Str, Arc<Semaphore>),
    next_shard: Cell<usize>,
}

impl<S: 'static> Acceptor<S> {
    /// Returns it with each shard's end. `descriptors_max` is how many its connections may take.
    pub(crate) fn new(
        settings: &Settings,
        shard_count: usize,
        descriptors_max: usize,
        connections_max: Arc<AtomicUsize>,
    ) -> (Self, Vec<Receiver<Accepted<S>>>) {
        let (shards, receivers) = (0..shard_count).map(|_| mailbox::new(UNDELIVERED_MAX)).unzip();
        let reserved = if settings.listeners.len() > 1 { descriptors_max / 8 } else { 0 };
        let room = Room::new(connections_max, descriptors_max - reserved);
        let reserve = (settings.inter_broker_listener.clone(), Arc::new(Semaphore::new(reserved)));
        (Self { shards, room, reserve, next_shard: Cell::new(0) }, receivers)
    }

    pub(crate) fn start<H: Host<Socket = S>>(self, host: &H, listeners: Vec<(Str, Entrance<H>)>) {
        let acceptor = Rc::new(self);
        for (name, listener) in listeners {
            host.spawn(Rc::clone(&acceptor).accept(host.clone(), name, listener));
        }
    }

    async fn accept<H: Host<Socket = S>>(
        self: Rc<Self>,
        host: H,
        name: Str,
        mut listener: Entrance<H>,
    ) {
        let mut is_failing = false;
        loop {
            match listener.accept(&host).await {
                Ok(socket) => {
                    is_failing = false;
                    // At the limit, this one and those in the backlog wait, as with Kafka.
                    let place = match name == self.reserve.0 {
                        true => or(self.room.enter(&host), self.reserve.1.acquire_arc()).await,
                        false => self.room.enter(&host).await,
                    };
                    let shard =
                        self.next_shard.replace((self.next_shard.get() + 1) % self.shards.len());
                    self.shards[shard]
                        .send(Accepted { socket, listener: name.clone(), place })
                        .await;
                }
                Err(error) => {
                    if !std::mem::replace(&mut is_failing, true) {
                        tracing::warn!("cannot accept connections on {name}: {error}");
                    }
                    host.sleep(Duration::from_millis(100)).await;
                }
            }
        }
    }
}
