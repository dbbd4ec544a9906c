//! Accepting clients' connections, and dealing them out to the shards in turn.

use std::cell::Cell;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use async_lock::{Semaphore, SemaphoreGuardArc};
use futures_lite::future::or;
use protocol::Str;
use shards::mailbox::{self, Receiver, Sender};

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
    room: Arc<Semaphore>,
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
    ) -> (Self, Vec<Receiver<Accepted<S>>>) {
        let (shards, receivers) = (0..shard_count).map(|_| mailbox::new(UNDELIVERED_MAX)).unzip();
        let reserved = if settings.listeners.len() > 1 { descriptors_max / 8 } else { 0 };
        let room =
            Arc::new(Semaphore::new(settings.connections_max.min(descriptors_max - reserved)));
        let reserve = (settings.inter_broker_listener.clone(), Arc::new(Semaphore::new(reserved)));
        (Self { shards, room, reserve, next_shard: Cell::new(0) }, receivers)
    }

    pub(crate) fn start<H: Host<Socket = S>>(self, host: &H, listeners: Vec<(Str, H::Listener)>) {
        let acceptor = Rc::new(self);
        for (name, listener) in listeners {
            host.spawn(Rc::clone(&acceptor).accept(host.clone(), name, listener));
        }
    }

    async fn accept<H: Host<Socket = S>>(
        self: Rc<Self>,
        host: H,
        name: Str,
        listener: H::Listener,
    ) {
        let mut is_failing = false;
        loop {
            match host.accept(&listener).await {
                Ok(socket) => {
                    is_failing = false;
                    // At the limit, this one and those in the backlog wait, as with Kafka.
                    let second_choice =
                        if name == self.reserve.0 { &self.reserve.1 } else { &self.room };
                    let place = or(self.room.acquire_arc(), second_choice.acquire_arc()).await;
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
