//! Noticing a dead broker at once: its connections have dropped, and a new one is refused, or
//! is answered by another process.
//!
//! Fencing early is always safe, since safety rests on epochs. Only silence waits for the session.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::io;
use std::rc::Rc;
use std::time::Duration;

use event_listener::Event;
use futures_lite::future::or;
use protocol::{BrokerId, Offset};

use super::service::Service;
use crate::host::{Host, timeout};
use crate::metadata::{Broker, BrokerStatus, Image};
use crate::pace::BackOff;
use crate::peer::{self, Address, Hello, Purpose};
use crate::quorum::{MemberDescription, MetadataOffset, Quorum, QuorumDescription, QuorumView};

/// A dying process may close its listener a moment after its connections.
const PROBE_BACK_OFF: BackOff = BackOff::new(Duration::from_millis(5), Duration::from_millis(500));
const PROBE_PATIENCE: Duration = Duration::from_millis(500);

/// What this node has of each broker that calls it.
#[derive(Default)]
pub(super) struct Contacts {
    by_id: RefCell<BTreeMap<BrokerId, Contact>>,
    closed: Event,
    advanced: Event,
}

#[derive(Default)]
struct Contact {
    connections: usize,
    is_probed: bool,
    applied: MetadataOffset,
    fetched_ms: i64,
}

/// Counts as a connection until dropped.
pub(super) struct OpenConnection<'a>(&'a Contacts, BrokerId);

impl Drop for OpenConnection<'_> {
    fn drop(&mut self) {
        self.0.change(self.1, |contact| contact.connections -= 1);
        self.0.closed.notify(usize::MAX);
        self.0.advanced.notify(usize::MAX);
    }
}

impl Contacts {
    pub(super) fn open(&self, id: BrokerId) -> OpenConnection<'_> {
        self.change(id, |contact| contact.connections += 1);
        OpenConnection(self, id)
    }

    /// A broker asks for more metadata only once it has acted on what it had.
    pub(super) fn applied(&self, id: BrokerId, offset: MetadataOffset, now_ms: i64) {
        self.change(id, |contact| (contact.applied, contact.fetched_ms) = (offset, now_ms));
        self.advanced.notify(usize::MAX);
    }

    /// Waits until the active brokers that are in touch, other than the caller, have that view.
    pub(super) async fn all_applied(&self, view: &QuorumView, caller: BrokerId) {
        let is_behind = |(&id, contact): (&BrokerId, &Contact)| {
            let is_active = view.image.broker(id).is_some_and(|b| b.status == BrokerStatus::Active);
            is_active && id != caller && contact.applied < view.offset
        };
        while self.by_id.borrow().iter().any(is_behind) {
            self.advanced.listen().await;
        }
    }

    /// Adds the brokers that only read the metadata, which Kafka calls observers.
    pub(super) fn observing(
        &self,
        mut quorum: QuorumDescription,
        image: &Image,
    ) -> QuorumDescription {
        for (&node_id, contact) in self.by_id.borrow().iter() {
            let is_member =
                quorum.voters.iter().chain(&quorum.learners).any(|m| m.node_id == node_id);
            if !is_member && image.broker(node_id).is_some() {
                let log_end_offset = Offset(contact.applied.0 as i64 + 1);
                let is_caught_up = log_end_offset >= quorum.high_watermark;
                quorum.learners.push(MemberDescription {
                    node_id,
                    log_end_offset,
                    last_fetch_ms: contact.fetched_ms,
                    last_caught_up_ms: if is_caught_up { contact.fetched_ms } else { -1 },
                    ..MemberDescription::default()
                });
            }
        }
        quorum
    }

    /// The local broker calls without a connection, and stays listed.
    fn change<T>(&self, id: BrokerId, change: impl FnOnce(&mut Contact) -> T) -> T {
        let mut by_id = self.by_id.borrow_mut();
        let contact = by_id.entry(id).or_default();
        let was_open = contact.connections > 0 || contact.is_probed;
        let result = change(contact);
        if was_open && contact.connections == 0 && !contact.is_probed {
            by_id.remove(&id);
        }
        result
    }
}

impl<H: Host, Q: Quorum> Service<H, Q> {
    /// Probes each unfenced broker that has no connection here, for as long as that is so.
    pub(super) async fn watch_brokers(self: Rc<Self>) {
        loop {
            let news = or(self.quorum.changed(), self.contacts.closed.listen());
            for broker in self.quorum.view().image.brokers() {
                let id = broker.id;
                if self.suspect(id).is_some()
                    && !self
                        .contacts
                        .change(id, |contact| std::mem::replace(&mut contact.is_probed, true))
                {
                    self.host.spawn(Rc::clone(&self).probe_while_suspect(id));
                }
            }
            news.await;
        }
    }

    /// Ends the session of the process that had this broker's id, if it is gone.
    pub(super) async fn check_predecessor(&self, successor: &Broker) {
        let view = self.quorum.view();
        let Some(old) =
            view.image.broker(successor.id).filter(|old| old.incarnation != successor.incarnation)
        else {
            return;
        };
        // This process holds the quorum's directory, which the one before it held too.
        let is_heir =
            successor.incarnation == self.incarnation && self.settings.zookeeper.is_none();
        if is_heir || self.is_gone(old).await {
            self.process_gone(old.id, old.epoch).await;
        }
    }

    async fn probe_while_suspect(self: Rc<Self>, id: BrokerId) {
        let mut back_off = PROBE_BACK_OFF;
        while let Some(broker) = self.suspect(id) {
            if self.is_gone(&broker).await && self.suspect(id).is_some() {
                tracing::info!("broker {id} no longer listens, so its process is gone");
                self.process_gone(id, broker.epoch).await;
                back_off.skip_to_longest();
            }
            self.host.sleep(back_off.take()).await;
        }
        self.contacts.change(id, |contact| contact.is_probed = false);
    }

    fn suspect(&self, id: BrokerId) -> Option<Broker> {
        let view = self.quorum.view();
        let broker = view
            .image
            .broker(id)
            .filter(|broker| view.is_active && broker.status != BrokerStatus::Fenced)?;
        let is_connected = self.contacts.by_id.borrow().get(&id).is_some_and(|c| c.connections > 0);
        let is_local = self.incarnation == broker.incarnation;
        (!is_connected && !is_local).then(|| broker.clone())
    }

    async fn is_gone(&self, broker: &Broker) -> bool {
        let Some(endpoint) = broker.inter_broker_endpoint() else { return false };
        if self.settings.zookeeper.is_none() {
            return refuses(&self.host, &endpoint.host, endpoint.port).await;
        }
        // There a successor listens before it has registered, since it may be the controller.
        let address = Address { host: endpoint.host.clone(), port: endpoint.port };
        let own =
            Hello { purpose: Purpose::Probe, node_id: self.settings.node_id, ..Hello::default() };
        let credentials = peer::Credentials::of(&self.settings);
        let probe = peer::connect_to(&self.host, &credentials, &address, own, broker.incarnation);
        matches!(timeout(&self.host, PROBE_PATIENCE, probe).await, Some(Err(error)) if error.is_gone())
    }
}

/// Whether that machine answers, and says that nothing listens there.
pub(super) async fn refuses(host: &impl Host, name: &str, port: u16) -> bool {
    let connected = timeout(host, PROBE_PATIENCE, host.connect(name, port)).await;
    matches!(connected, Some(Err(error)) if error.kind() == io::ErrorKind::ConnectionRefused)
}
