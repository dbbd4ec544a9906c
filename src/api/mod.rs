//! Kafka's requests: the connection loop, and one file for each family of requests.

mod acceptor;
mod acls;
mod admin;
mod caller;
mod certificates;
mod cluster;
mod committed_offsets;
mod connection;
mod coordinators;
mod describe_configs;
mod dispatch;
mod entrance;
mod fetch;
mod fetch_list;
mod fetch_session;
mod groups;
mod guard;
mod layout;
mod lease;
mod lobby;
mod log_dirs;
mod loggers;
mod metadata;
mod offsets;
mod produce;
mod producers;
mod progress;
mod quotas;
mod reassignments;
#[cfg(all(test, feature = "stock-clients"))]
mod reference;
mod room;
mod sasl;
mod strangers;
mod throttle;
mod timing;
mod topic_partitions;
mod transactions;
mod versions;
mod voters;
mod work;

use std::cell::Cell;
use std::collections::BTreeMap;
use std::path::PathBuf;
use std::rc::Rc;
use std::time::Duration;

pub(crate) use acceptor::{Accepted, Acceptor};
use bytes::Bytes;
pub(crate) use entrance::Entrance;
use protocol::{ApiKey, Str};
use shards::mailbox::Receiver;
use shards::{Budget, Priority};

use self::caller::Caller;
#[cfg(any(test, feature = "fuzz"))]
pub(crate) use self::dispatch::SUBJECTS;
use self::lobby::Lobby;
use self::throttle::Throttle;
use self::work::Listings;
use crate::acl::Audit;
use crate::config::Listener;
use crate::controller::Payer;
use crate::host::{FrameLimits, Host};
use crate::metadata::Image;
use crate::node::{Shard, Visibility};
use crate::tls::Answerer;

/// What the connections of one shard share.
pub(crate) struct Api<H: Host> {
    shard: Rc<Shard<H>>,
    limits: FrameLimits,
    /// For the listeners that use TLS.
    answerers: BTreeMap<Str, Answerer>,
    lobby: Lobby,
    /// Pays for fetch sessions, by their number and by their memory.
    session_slots: Budget,
    session_memory: Budget,
    /// For followers' sessions, when that memory is used up.
    follower_session_memory: Budget,
    listings: Listings,
    /// For the batches that keep a codec from one slice to the next.
    codecs: async_lock::Semaphore,
    /// `log.dirs`, made absolute.
    log_dirs: Vec<PathBuf>,
    /// For each internal topic, whether a failure to create it has been logged. Clients retry.
    has_logged_creation: [Cell<bool>; 2],
    audit: Audit,
}

/// What a handler knows of the request that it answers.
struct Context<'a, H: Host> {
    api: &'a Api<H>,
    shard: &'a Rc<Shard<H>>,
    /// The name of the listener that the client called.
    listener: &'a Str,
    caller: &'a Caller,
    throttle: &'a Throttle,
    version: i16,
    frame: &'a Bytes,
}

impl<H: Host> Api<H> {
    pub(crate) fn new(shard: Rc<Shard<H>>, shard_count: usize) -> Rc<Self> {
        let settings = &shard.settings;
        let memory_bytes = settings.shard_memory_bytes;
        let limits = FrameLimits {
            size_max: settings.request_bytes_max,
            memory: shard.request_memory.clone(),
            credit: Budget::new(memory_bytes / 8),
            // Produces wait for followers' fetches, which must therefore always get in.
            priority: |frame| match frame.starts_with(&ApiKey::PRODUCE.0.to_be_bytes()) {
                true => Priority::Bulk,
                false => Priority::Control,
            },
            patience: Duration::from_secs(30),
            patience_when_contended: Duration::from_secs(2),
        };
        let answerer =
            |it: &Listener| Some((it.name.clone(), Answerer::new(settings.tls.of(&it.name)?)));
        let absolute = |path: &PathBuf| std::path::absolute(path).unwrap_or_else(|_| path.clone());
        Rc::new(Self {
            limits,
            answerers: settings.listeners.iter().filter_map(answerer).collect(),
            lobby: Lobby::new(),
            session_slots: Budget::new(settings.fetch_session_slots.div_ceil(shard_count)),
            session_memory: shard.session_memory.clone(),
            follower_session_memory: Budget::new(fetch_session::FOLLOWER_RESERVE_BYTES),
            listings: Listings::new(),
            codecs: async_lock::Semaphore::new(produce::CODECS_MAX),
            log_dirs: settings.log_dirs.iter().map(absolute).collect(),
            has_logged_creation: Default::default(),
            audit: Audit::default(),
            shard,
        })
    }

    /// Serves the connections that the acceptor deals to this shard.
    pub(crate) async fn serve(self: Rc<Self>, mut connections: Receiver<Accepted<H::Socket>>) {
        loop {
            let accepted = connections.receive().await;
            self.shard.host.spawn(connection::serve(Rc::clone(&self), accepted));
        }
    }
}

impl<H: Host> Context<'_, H> {
    fn image(&self) -> Image {
        self.shard.view().image.clone()
    }

    fn client_id(&self) -> Str {
        protocol::client_id(self.frame)
    }

    fn payer(&self, can_be_refused: bool) -> Payer {
        let user = self.caller.principal.name().into();
        Payer { user, client_id: self.client_id(), can_be_refused }
    }

    /// As Kafka shows it: a slash, and the address.
    fn client_host(&self) -> Str {
        format!("/{}", self.caller.address).into()
    }
}

/// Only the broker itself may write to these.
fn is_internal(topic: &str) -> bool {
    ["__consumer_offsets", "__transaction_state", "__share_group_state"].contains(&topic)
}

/// What a consumer with this isolation level sees.
fn visibility(isolation_level: i8) -> Visibility {
    if isolation_level == 1 { Visibility::LastStableOffset } else { Visibility::HighWatermark }
}

/// A request's timeout. A negative one is none.
fn duration(ms: i32) -> Duration {
    Duration::from_millis(ms.max(0) as u64)
}
