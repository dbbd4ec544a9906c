//! Accepting clients' connections within their limits, and dealing them out to the shards in turn.

use std::cell::Cell;
use std::net::IpAddr;
use std::ops::RangeInclusive;
use std::rc::Rc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use async_lock::{Semaphore, SemaphoreGuardArc};
use futures_lite::future::or;
use protocol::Str;
use shards::mailbox::{self, Receiver, Sender};

use super::Entrance;
use super::room::Room;
use super::strangers::{Stranger, Strangers};
use crate::config::Settings;
use crate::host::Host;
use crate::metadata::Image;
use crate::pace::Seldom;
use crate::quota::{Bucket, Ledger, Limit};

const UNDELIVERED_MAX: usize = 256;

/// How many refused connections may be kept open for a while, which slows their clients down.
const LINGERING_MAX: usize = 64;

/// A listener's strangers may have a quarter of its places, within these bounds.
const STRANGERS: RangeInclusive<usize> = 16..=4096;

/// A connection on its way to its shard. `S` is a socket.
pub(crate) struct Accepted<S> {
    pub(super) socket: S,
    pub(super) listener: Str,
    pub(super) place: Place,
    /// If the listener has TLS or logins.
    pub(super) stranger: Option<Stranger>,
}

/// Counts against the limits on connections until dropped.
pub(super) struct Place {
    _of_broker: SemaphoreGuardArc,
    _of_listener: SemaphoreGuardArc,
    /// An address has as many connections as its bucket has holders, beside the ledger.
    _of_address: Arc<Bucket>,
}

pub(crate) struct Acceptor<S> {
    settings: Arc<Settings>,
    /// The newest, for the limits.
    image: Arc<Mutex<Image>>,
    shards: Vec<Sender<Accepted<S>>>,
    next_shard: Cell<usize>,
    room: Room,
    /// More room for a listener that is there for replication, so that clients cannot shut it out.
    reserve: Arc<Semaphore>,
    rate: Bucket,
    addresses: Ledger,
    lingering: Arc<Semaphore>,
    refusal_lines: Seldom<10>,
    refusals: Arc<AtomicU64>,
}

enum Refusal {
    TooMany,
    /// Too many have yet to log in.
    Crowded,
    /// The connection is closed after this long.
    TooFast(Duration),
}

impl<S: 'static> Acceptor<S> {
    /// Returns it with each shard's end. `descriptors_max` is how many its connections may take.
    pub(crate) fn new(
        settings: &Arc<Settings>,
        shard_count: usize,
        descriptors_max: usize,
        image: Arc<Mutex<Image>>,
        refusals: Arc<AtomicU64>,
    ) -> (Self, Vec<Receiver<Accepted<S>>>) {
        let (shards, receivers) = (0..shard_count).map(|_| mailbox::new(UNDELIVERED_MAX)).unzip();
        let reserved = if settings.listeners.len() > 1 { descriptors_max / 8 } else { 0 };
        let acceptor = Self {
            settings: Arc::clone(settings),
            image,
            shards,
            next_shard: Cell::new(0),
            room: Room::new(descriptors_max - reserved),
            reserve: Arc::new(Semaphore::new(reserved)),
            rate: Bucket::default(),
            addresses: Ledger::default(),
            lingering: Arc::new(Semaphore::new(LINGERING_MAX.min(descriptors_max / 16))),
            refusal_lines: Seldom::default(),
            refusals,
        };
        (acceptor, receivers)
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
        let own = (Room::new(usize::MAX), Bucket::default());
        let (strangers, mut is_failing) = (Strangers::default(), false);
        loop {
            match listener.accept(&host).await {
                Ok(socket) => {
                    is_failing = false;
                    let address = host.peer(&socket).ip().to_canonical();
                    let admitted = self.admit(address, host.now()).and_then(|bucket| {
                        Ok((bucket, self.admit_stranger(&name, &strangers, address, host.now())?))
                    });
                    match admitted {
                        Ok((bucket, stranger)) => {
                            let place = self.wait_for_place(&host, &name, &own, bucket).await;
                            let listener = name.clone();
                            self.deal(Accepted { socket, listener, place, stranger }).await;
                        }
                        Err(refusal) => self.refuse(&host, socket, address, refusal),
                    }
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

    /// One address must not hold the others up, so it is refused and never waited for.
    fn admit(&self, address: IpAddr, now: Instant) -> Result<Arc<Bucket>, Refusal> {
        let (image, bucket) = (self.image(), self.addresses.open(address, now));
        if Arc::strong_count(&bucket) - 1
            > image.layers(&self.settings).connections_max_from(address)
        {
            return Err(Refusal::TooMany);
        }
        if let Some(limit) = self.limit(image.quotas().connections_per_second(address)) {
            let lacking = 1.0 - bucket.credit(limit, now);
            if lacking > 0.0 {
                return Err(Refusal::TooFast(Duration::from_secs_f64(
                    lacking / limit.per_second.max(1.0),
                )));
            }
            bucket.spend(limit, 1.0, now);
        }
        Ok(bucket)
    }

    fn admit_stranger(
        &self,
        listener: &Str,
        strangers: &Strangers,
        address: IpAddr,
        now: Instant,
    ) -> Result<Option<Stranger>, Refusal> {
        let settings = &*self.settings;
        if settings.tls.of(listener).is_none() && settings.sasl.server(listener).is_none() {
            return Ok(None);
        }
        let image = self.image();
        let layers = image.layers(settings);
        let places = layers.connection_limits().count_max.min(self.room.size_max());
        let places = places.min(layers.listener_limits(listener).count_max);
        let count_max = (places / 4).clamp(*STRANGERS.start(), *STRANGERS.end());
        let (stranger, was_full) = strangers.enter(address, count_max, now);
        let stranger = stranger.ok_or(Refusal::Crowded)?;
        self.refusals.fetch_add(was_full.into(), Ordering::Relaxed);
        Ok(Some(stranger))
    }

    /// At a limit, this connection and those in the backlog wait, as with Kafka.
    async fn wait_for_place(
        &self,
        host: &impl Host,
        listener: &Str,
        (own_room, own_rate): &(Room, Bucket),
        of_address: Arc<Bucket>,
    ) -> Place {
        let settings = &*self.settings;
        let own_limits = || self.image().layers(settings).listener_limits(listener);
        let limits = || self.image().layers(settings).connection_limits();
        let is_for_replication =
            *listener == settings.inter_broker_listener && settings.listeners.len() > 1;

        let wait = |bucket: &Bucket, per_second| {
            let (limit, now) = (self.limit(per_second)?, host.now());
            let wait = bucket.spend(limit, 1.0, now).min(settings.quotas.window);
            bucket.forgive(limit, settings.quotas.window, now);
            Some(wait).filter(|wait| !wait.is_zero())
        };
        let per_second = limits().per_second.filter(|_| !is_for_replication);
        if let Some(wait) =
            wait(&self.rate, per_second).max(wait(own_rate, own_limits().per_second))
        {
            host.sleep(wait).await;
        }

        let of_listener = own_room.enter(host, || own_limits().count_max).await;
        let of_broker = self.room.enter(host, || limits().count_max);
        let of_broker = match is_for_replication {
            true => or(of_broker, self.reserve.acquire_arc()).await,
            false => of_broker.await,
        };
        Place { _of_broker: of_broker, _of_listener: of_listener, _of_address: of_address }
    }

    async fn deal(&self, accepted: Accepted<S>) {
        let shard = self.next_shard.replace((self.next_shard.get() + 1) % self.shards.len());
        self.shards[shard].send(accepted).await;
    }

    fn refuse<H: Host<Socket = S>>(&self, host: &H, socket: S, address: IpAddr, refusal: Refusal) {
        let now = host.now();
        self.refusals.fetch_add(1, Ordering::Relaxed);
        if self.refusal_lines.admits(now) {
            let limit = match refusal {
                Refusal::TooMany => "max.connections.per.ip",
                Refusal::Crowded => "share of the connections that have not logged in",
                Refusal::TooFast(_) => "connection_creation_rate",
            };
            tracing::info!("refusing connections from {address}, which has reached its {limit}");
        }
        if let Refusal::TooFast(wait) = refusal
            && let Some(place) = self.lingering.try_acquire_arc()
        {
            let clock = host.clone();
            host.spawn(async move {
                clock.sleep(wait).await;
                drop((socket, place));
            });
        }
    }

    fn limit(&self, per_second: Option<f64>) -> Option<Limit> {
        Some(Limit { per_second: per_second?, burst: self.settings.quotas.burst })
    }

    fn image(&self) -> Image {
        self.image.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }
}
