//! The connections between controllers.
//!
//! Each calls each of its contacts and sends its messages that way; only pulses come back. Both
//! directions are thus never quiet for long, and either end gives up a connection that is.
//! Messages may be lost, and Raft sends again what matters.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::time::Duration;

use futures_channel::{mpsc, oneshot};
use futures_lite::StreamExt;
use futures_lite::future::or;
use protocol::{BrokerId, Uuid};

use super::Shared;
use super::driver::Event;
use super::membership::Membership;
use super::messages::{Message, Pulse};
use super::voter::Contacts;
use crate::host::{Host, timeout};
use crate::pace::BackOff;
use crate::peer::{self, Address, Channel, Hello, PeerError, Purpose};

const QUEUED_MESSAGES_MAX: usize = 256;
const FIRST_PAUSE: Duration = Duration::from_millis(1);
/// The other end logs each call that it refuses.
const PAUSE_AFTER_MISMATCH: Duration = Duration::from_secs(5);

/// Dropping it ends its task.
type Task = oneshot::Sender<()>;

/// None once this node takes no further part.
pub(super) struct Links(RefCell<Option<Open>>);

#[derive(Default)]
struct Open {
    calling: BTreeMap<BrokerId, Link>,
    /// With the directory of the node that calls.
    listening: BTreeMap<BrokerId, (Uuid, Task)>,
    /// Whose refusal was last logged.
    refused: Option<Uuid>,
    searching: Vec<Task>,
}

struct Link {
    /// Never empty. A change leaves a working connection alone.
    addresses: Rc<RefCell<Vec<Address>>>,
    outbox: mpsc::Sender<Message>,
    /// Cuts the pause before the next call short.
    nudge: mpsc::Sender<()>,
    _task: Task,
}

impl Links {
    pub(super) fn new() -> Self {
        Self(RefCell::new(Some(Open::default())))
    }

    pub(super) fn send(&self, node_id: BrokerId, message: Message) {
        self.change(|open| open.calling.get_mut(&node_id)?.outbox.try_send(message).ok());
    }

    pub(super) fn close(&self) {
        self.0.take();
    }

    fn change<T>(&self, change: impl FnOnce(&mut Open) -> T) {
        self.0.borrow_mut().as_mut().map(change);
    }
}

/// Starts asking who is at the bootstrap addresses, whenever no leader is known.
pub(super) fn search<H: Host>(shared: &Rc<Shared<H>>) {
    let start = |address: &Address| {
        spawn_until_dropped(&shared.host, probe(Rc::clone(shared), address.clone()))
    };
    shared.links.change(|open| open.searching.extend(shared.config.bootstrap.iter().map(start)));
}

/// Calls these nodes from now on, and no others.
pub(super) fn call<H: Host>(shared: &Rc<Shared<H>>, contacts: Contacts) {
    shared.links.change(|Open { calling, .. }| {
        calling.retain(|node_id, _| contacts.contains_key(node_id));
        for (node_id, addresses) in contacts {
            let link = calling.entry(node_id).or_insert_with(|| Caller::start(shared, node_id));
            link.addresses.replace(addresses);
        }
    });
}

/// Listens to a node's newest connection. Nothing more is heard from an earlier one, which
/// [`founding`](super::founding) relies on. Another directory must wait until that has ended.
pub(super) fn accept<H: Host>(shared: &Rc<Shared<H>>, channel: Channel<H>) {
    let Hello { node_id, directory_id, .. } = channel.remote;
    shared.links.change(|Open { calling, listening, refused, .. }| {
        listening.retain(|_, (id, task)| *id != directory_id && !task.is_canceled());
        let problem = if shared.config.is_alone() {
            "this node is set up as the only voter"
        } else if node_id == shared.config.node_id || listening.contains_key(&node_id) {
            "a running controller has that id"
        } else if listening.len() >= Membership::MEMBERS_MAX {
            "there are too many"
        } else {
            let task = spawn_until_dropped(&shared.host, listen(Rc::clone(shared), channel));
            listening.insert(node_id, (directory_id, task));
            calling.entry(node_id).and_modify(|link| _ = link.nudge.try_send(()));
            return;
        };
        if refused.replace(directory_id) != Some(directory_id) {
            tracing::warn!("Refused controller {node_id}, directory {directory_id}: {problem}");
        }
    });
}

fn spawn_until_dropped(host: &impl Host, task: impl Future<Output = ()> + 'static) -> Task {
    let (handle, dropped) = oneshot::channel();
    host.spawn(or(async { dropped.await.unwrap_or_default() }, task));
    handle
}

async fn listen<H: Host>(shared: Rc<Shared<H>>, channel: Channel<H>) {
    let Channel { remote: Hello { node_id, .. }, mut sender, mut receiver } = channel;
    let patience = shared.config.election_timeout;
    let receiving = async {
        loop {
            match receiver.receive(patience).await {
                Ok(message) => shared.tell(Event::Received(node_id, message)).await,
                Err(error) => return error,
            }
        }
    };
    let pulsing = async {
        loop {
            shared.host.sleep(patience / 4).await;
            if let Err(error) = sender.send(&Pulse {}).await {
                return error;
            }
        }
    };
    let error = or(receiving, pulsing).await;
    tracing::debug!("The connection from controller {node_id} has ended: {error}");
}

async fn probe<H: Host>(shared: Rc<Shared<H>>, address: Address) {
    let mut logged = String::new();
    loop {
        let mut pause = shared.config.tick() * 2;
        if shared.voter.borrow().view().leader.is_none() {
            match connect(&shared, &address, Purpose::Probe).await {
                Ok(channel) => {
                    shared.tell(Event::Found(channel.remote.node_id, address.clone())).await
                }
                Err(error) => {
                    pause = if error.is_mismatch() { PAUSE_AFTER_MISMATCH } else { pause };
                    if std::mem::replace(&mut logged, error.to_string()) != logged {
                        tracing::warn!("Found no controller at {address}: {error}");
                    }
                }
            }
        }
        shared.host.sleep(pause).await;
    }
}

async fn connect<H: Host>(
    shared: &Shared<H>,
    address: &Address,
    purpose: Purpose,
) -> Result<Channel<H>, PeerError> {
    let Shared { host, config, .. } = shared;
    let own = Hello { purpose, ..shared.hello() };
    let connecting = peer::connect(host, &config.credentials, address, own);
    let channel = timeout(host, config.election_timeout, connecting).await;
    let channel = channel.unwrap_or(Err(PeerError::Silent))?;
    shared.check_generation(&channel.remote).await.map(|()| channel)
}

/// Keeps a connection to one node.
struct Caller<H: Host> {
    shared: Rc<Shared<H>>,
    node_id: BrokerId,
    addresses: Rc<RefCell<Vec<Address>>>,
    queued: mpsc::Receiver<Message>,
    nudges: mpsc::Receiver<()>,
}

impl<H: Host> Caller<H> {
    fn start(shared: &Rc<Shared<H>>, node_id: BrokerId) -> Link {
        let (outbox, queued) = mpsc::channel(QUEUED_MESSAGES_MAX);
        let (nudge, nudges) = mpsc::channel(0);
        let addresses = Rc::<RefCell<_>>::default();
        let caller = Self {
            shared: Rc::clone(shared),
            node_id,
            addresses: addresses.clone(),
            queued,
            nudges,
        };
        Link { addresses, outbox, nudge, _task: spawn_until_dropped(&shared.host, caller.run()) }
    }

    async fn run(mut self) {
        let (host, tick, node_id) =
            (self.shared.host.clone(), self.shared.config.tick(), self.node_id);
        let (mut back_off, mut failures) = (BackOff::new(FIRST_PAUSE, tick), 0);
        let (mut last_reached, mut logged) = (None, BTreeSet::new());
        loop {
            let (began, addresses) = (host.now(), self.addresses.borrow().clone());
            let (address, is_only) = (&addresses[failures % addresses.len()], addresses.len() == 1);
            let (problem, is_mismatch) = match connect(&self.shared, address, Purpose::Quorum).await
            {
                Ok(channel) if channel.remote.node_id == node_id => {
                    last_reached = Some(address.clone());
                    let error = self.carry(channel).await;
                    if host.now() >= began + tick {
                        back_off = BackOff::new(FIRST_PAUSE, tick);
                        logged.clear();
                    }
                    (error.to_string(), false)
                }
                Ok(channel) => {
                    failures += 1;
                    (format!("node {} answers there", channel.remote.node_id), true)
                }
                Err(error) => {
                    failures += 1;
                    if error.is_refused() && (is_only || last_reached.as_ref() == Some(address)) {
                        self.shared.tell(Event::Gone(node_id)).await;
                    }
                    (error.to_string(), error.is_mismatch())
                }
            };
            let line = format!("Cannot reach controller {node_id} at {address}: {problem}");
            if !logged.contains(&line) {
                tracing::warn!("{line}");
                logged.insert(line);
            }
            let pause = back_off.take();
            let wait = if is_mismatch && is_only { PAUSE_AFTER_MISMATCH } else { pause };
            timeout(&host, wait, self.nudges.next()).await;
        }
    }

    /// Sends messages for as long as the connection lasts.
    async fn carry(&mut self, Channel { mut sender, mut receiver, .. }: Channel<H>) -> PeerError {
        // What has queued up meanwhile is stale.
        while self.queued.try_recv().is_ok() {}
        self.shared.tell(Event::Connected(self.node_id)).await;
        let sending = async {
            while let Some(message) = self.queued.next().await {
                if let Err(error) = sender.send(&message).await {
                    return error;
                }
            }
            std::future::pending().await
        };
        let watching = async {
            loop {
                let patience = self.shared.config.election_timeout;
                if let Err(error) = receiver.receive::<Pulse>(patience).await {
                    return error;
                }
            }
        };
        or(watching, sending).await
    }
}
