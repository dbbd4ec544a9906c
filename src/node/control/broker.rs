//! A broker's life: catch up, recover, register, serve, and stop.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use event_listener::Event;
use futures_lite::future::or;
use protocol::{BrokerEpoch, LeaderEpoch};
use shards::mailbox::Receiver;
use status::Phase;

use super::calls::{Answer, Call};
use super::directories::Directories;
use super::exclusive::Exclusive;
use super::inbox::FORWARDED_MAX;
use super::layout::{Faults, Inventory, Layout};
use super::link::Link;
use super::mover::{Mover, WishReply};
use super::{Fatal, Ports};
use crate::config::Settings;
use crate::controller::{Intent, Proposal, Registration};
use crate::host::Host;
use crate::metadata::{self, BrokerStatus, Image, PartitionId};
use crate::node::message::{ControlMessage, Mailboxes, Message};
use crate::node::moves::Wish;
use crate::node::partition::Damage;
use crate::node::view::Target;
use crate::quorum::{MetadataOffset, Quorum};

pub(super) struct Broker<H: Host, Q> {
    pub(super) host: H,
    pub(super) settings: Arc<Settings>,
    pub(super) link: Link<H, Q>,
    pub(super) mailboxes: Arc<Mailboxes<H::File>>,
    pub(super) epoch: Cell<BrokerEpoch>,
    pub(super) applied: RefCell<Applied>,
    pub(super) intent: Cell<Intent>,
    /// At most one for each partition and partition epoch.
    pub(super) proposals: RefCell<Vec<Proposal>>,
    /// What the shards have found since the layout was last tended. None unless that is due.
    pub(super) findings: RefCell<Option<Vec<(PartitionId, Damage)>>>,
    /// At most one for each connection.
    pub(super) wishes: RefCell<Vec<(Wish, WishReply)>>,
    pub(super) is_stopping: Cell<bool>,
    /// Told of a change to any of the above.
    changed: Event,
    pub(super) forwarded: async_lock::Semaphore,
}

/// What the shards have acted on.
#[derive(Default)]
pub(super) struct Applied {
    pub(super) image: Image,
    pub(super) image_offset: MetadataOffset,
    /// Behind the image while logs are being created.
    pub(super) offset: MetadataOffset,
    /// What the controller has yet to hear of, or may need for an election.
    pub(super) faults: Faults,
    pub(super) leaderless: Vec<(Target, LeaderEpoch)>,
}

/// The metadata as far as it has been fetched.
#[derive(Default)]
struct Feed {
    image: Image,
    offset: MetadataOffset,
}

impl<H: Host, Q: Quorum> Broker<H, Q> {
    pub(super) fn new(
        host: H,
        settings: Arc<Settings>,
        link: Link<H, Q>,
        mailboxes: Arc<Mailboxes<H::File>>,
    ) -> Rc<Self> {
        Rc::new(Self {
            host,
            settings,
            link,
            mailboxes,
            epoch: Cell::new(BrokerEpoch::NONE),
            applied: RefCell::default(),
            intent: Cell::new(Intent::Serve),
            proposals: RefCell::default(),
            findings: RefCell::default(),
            wishes: RefCell::default(),
            is_stopping: Cell::new(false),
            changed: Event::new(),
            forwarded: async_lock::Semaphore::new(FORWARDED_MAX),
        })
    }

    pub(super) async fn run(
        self: Rc<Self>,
        directories: Directories,
        inbox: Receiver<ControlMessage>,
        ports: impl Ports,
    ) -> Result<(), Fatal> {
        let disks = or(self.contain_failures(&directories), self.give_up_stop(&directories));
        let life = Box::pin(self.live(directories.clone(), ports));
        or(self.read_inbox(inbox), or(life, disks)).await
    }

    pub(super) async fn until(&self, condition: impl Fn() -> bool) {
        while !condition() {
            self.changed.listen().await;
        }
    }

    pub(super) fn notify(&self) {
        self.changed.notify(usize::MAX);
    }

    pub(super) fn status(&self) -> Option<BrokerStatus> {
        self.applied.borrow().image.broker(self.settings.node_id).map(|broker| broker.status)
    }

    async fn live(&self, mut directories: Directories, mut ports: impl Ports) -> Result<(), Fatal> {
        let asked_to_stop = || self.until(|| self.is_stopping.get());
        let started =
            or(async { self.start(&mut directories, &mut ports).await.map(Some) }, async {
                asked_to_stop().await;
                Ok(None)
            });
        let Some((feed, layout)) = started.await? else { return Ok(()) };
        let layout = Exclusive::new(layout);

        let serve = async {
            let unfenced = async {
                self.until(|| self.status() == Some(BrokerStatus::Active)).await;
                self.mailboxes.health.enter(Phase::Serving);
                ports.serve();
                self.watch_standing().await;
            };
            or(asked_to_stop(), unfenced).await;
            self.mailboxes.health.enter(Phase::Stopping);
            tracing::info!("stopping");
            or(self.leave(), self.link.until_quorum_is_gone()).await;
            self.keep_last_metadata(&directories).await;
            // No change to the partitions may be under way when they close.
            drop(layout.lock().await);
            Ok(())
        };
        let duties = or(
            self.follow_metadata(feed, &layout),
            or(
                self.send_heartbeats(),
                or(self.send_proposals(), Box::pin(self.report_load(&layout))),
            ),
        );
        let disks = or(
            or(self.watch_space(&directories), self.keep_keepsakes(&directories)),
            Mover::run(self, &layout),
        );
        or(serve, or(duties, disks)).await?;

        self.mailboxes.ask_all(Message::Close).await;
        directories.vouch(&self.host, self.epoch.get(), true).await
    }

    async fn start(
        &self,
        directories: &mut Directories,
        ports: &mut impl Ports,
    ) -> Result<(Feed, Layout<H>), Fatal> {
        self.recall_voters(directories).await?;
        // With older metadata, a log that is here could be taken for a stray.
        let (cluster_id, offset) = self.link.barrier().await?;
        let mut feed = Feed::default();
        self.catch_up(&mut feed, offset).await?;

        self.mailboxes.health.enter(Phase::Recovering);
        let (host, settings) = (self.host.clone(), Arc::clone(&self.settings));
        let mut layout = Layout::new(host, settings, Arc::clone(&self.mailboxes), directories);
        let Inventory { whole, missing, directory_ids } =
            layout.load(&feed.image, directories).await?;
        layout.resume_moves().await;
        let broker = metadata::Broker {
            id: self.settings.node_id,
            incarnation: self.link.incarnation,
            rack: self.settings.rack.clone(),
            endpoints: ports.endpoints(),
            inter_broker_listener: self.settings.inter_broker_listener.clone(),
            directories: directory_ids,
            min_insync_replicas: self.settings.min_insync_replicas,
            version_max: metadata::ClusterVersion::MAX,
            ..metadata::Broker::default()
        };
        let previous_epoch =
            feed.image.broker(broker.id).map_or(BrokerEpoch::NONE, |old| old.epoch);
        let offline = layout.offline();
        self.mailboxes.health.enter(Phase::Registering);
        let registration =
            Registration { broker, previous_epoch, whole, offline, missing: missing.clone() };
        let offset = self.register(registration).await?;

        directories.claim(&self.host, &self.settings, &cluster_id).await?;
        directories.vouch(&self.host, self.epoch.get(), false).await?;
        directories.measure(&self.host, &self.settings).await;
        ports.listen().map_err(Fatal::Listen)?;
        self.link.list(&ports.endpoints()).await;
        self.catch_up(&mut feed, offset).await?;
        layout.await_last_copies(&feed.image, missing).await;
        while !self.apply(&feed, &mut layout).await? {}
        let dynamic = feed.image.broker_configs(self.settings.node_id);
        self.settings.tls.adopt(dynamic).await.map_err(Fatal::DynamicTls)?;
        tracing::info!("registered as broker {} of cluster {cluster_id:?}", self.settings.node_id);
        Ok((feed, layout))
    }

    async fn register(&self, registration: Registration) -> Result<MetadataOffset, Fatal> {
        // The session of a process whose host has gone silent ends well within this.
        let patience = self.settings.registration_timeout.min(self.settings.session_timeout * 2);
        let (call, mut first_refusal) = (Call::Register(registration), None);
        loop {
            if let (offset, Answer::Registered(epoch)) = self.link.call(&call).await? {
                self.epoch.set(epoch);
                return Ok(offset);
            }
            let id = self.settings.node_id;
            let since = *first_refusal.get_or_insert_with(|| {
                tracing::warn!(
                    "broker {id} still has a session; waiting up to {patience:?} for it to end"
                );
                self.host.now()
            });
            if self.host.now() >= since + patience {
                return Err(Fatal::DuplicateId(id));
            }
            self.host.sleep(Duration::from_millis(200)).await;
        }
    }

    async fn catch_up(&self, feed: &mut Feed, offset: MetadataOffset) -> Result<(), Fatal> {
        while feed.offset < offset {
            self.fetch_metadata(feed, self.link.patience() / 2).await?;
        }
        Ok(())
    }

    async fn fetch_metadata(&self, feed: &mut Feed, wait_max: Duration) -> Result<(), Fatal> {
        let call = Call::FetchMetadata((feed.offset, wait_max.as_millis() as u32));
        let records = match self.link.call(&call).await? {
            (offset, Answer::Records(records)) => {
                feed.offset = offset;
                records
            }
            (offset, Answer::Snapshot(records)) => {
                *feed = Feed { image: Image::default(), offset };
                records
            }
            _ => Vec::new(),
        };
        records.iter().for_each(|record| feed.image.apply(record));
        Ok(())
    }

    async fn follow_metadata(
        &self,
        mut feed: Feed,
        layout: &Exclusive<Layout<H>>,
    ) -> Result<(), Fatal> {
        loop {
            let next = MetadataOffset(feed.offset.0 + 1);
            let is_due = async {
                self.until(|| self.findings.borrow().is_some()).await;
                Ok(())
            };
            or(self.catch_up(&mut feed, next), is_due).await?;
            while !self.apply(&feed, &mut *layout.lock().await).await? {
                self.fetch_metadata(&mut feed, Duration::ZERO).await?;
            }
        }
    }

    /// Returns false if logs are left to create.
    async fn apply(
        &self,
        Feed { image, offset }: &Feed,
        layout: &mut Layout<H>,
    ) -> Result<bool, Fatal> {
        let (id, epoch) = (self.settings.node_id, self.epoch.get());
        if !image.known_brokers().any(|broker| (broker.id, broker.epoch) == (id, epoch)) {
            return Err(Fatal::Replaced(id));
        }
        if image.broker(id).is_none() && !self.is_stopping.replace(true) {
            tracing::warn!("broker {id} has been unregistered; if it is started again, it rejoins");
        }
        layout.tend(image, self.findings.take().unwrap_or_default()).await;
        let is_complete = layout.apply(image, epoch).await;
        let (faults, leaderless) = (layout.faults(image), layout.leaderless().collect());
        let image_offset = *offset;
        let offset = if is_complete { *offset } else { self.applied.borrow().offset };
        self.applied.replace(Applied {
            image: image.clone(),
            image_offset,
            offset,
            faults,
            leaderless,
        });
        self.notify();
        Ok(is_complete)
    }
}
