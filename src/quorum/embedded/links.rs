//! The connections between voters.
//!
//! Each voter calls each other one and sends its messages that way; only pulses come back. Both
//! directions are thus never quiet for long, and either end gives up a connection that is.
//! Messages may be lost, and Raft sends again what matters.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use futures_channel::{mpsc, oneshot};
use futures_lite::StreamExt;
use futures_lite::future::or;
use protocol::BrokerId;

use super::Shared;
use super::driver::Event;
use super::messages::{Message, Pulse};
use crate::host::{Host, timeout};
use crate::peer::{self, Address, Channel, Hello, PeerError, Purpose};

const QUEUED_MESSAGES_MAX: usize = 256;
const FIRST_PAUSE: Duration = Duration::from_millis(1);
/// The other end logs each call that it refuses.
const PAUSE_AFTER_MISMATCH: Duration = Duration::from_secs(5);

#[derive(Default)]
pub(super) struct Links(RefCell<BTreeMap<BrokerId, Link>>);

/// Dropping it ends its tasks.
struct Link {
    outbox: mpsc::Sender<Message>,
    /// Cuts the pause before the next call short.
    nudge: mpsc::Sender<()>,
    _calling: oneshot::Sender<()>,
    listening: Option<oneshot::Sender<()>>,
}

impl Links {
    pub(super) fn send(&self, node_id: BrokerId, message: Message) {
        if let Some(link) = self.0.borrow_mut().get_mut(&node_id) {
            link.outbox.try_send(message).ok();
        }
    }

    pub(super) fn close(&self) {
        self.0.take();
    }
}

/// Starts calling every other voter.
pub(super) fn start<H: Host>(shared: &Rc<Shared<H>>) {
    let others = shared.config.voters.iter().filter(|(id, _)| *id != shared.config.node_id);
    for (node_id, address) in others.cloned() {
        let (outbox, queued) = mpsc::channel(QUEUED_MESSAGES_MAX);
        let (nudge, nudges) = mpsc::channel(0);
        let caller = Caller { shared: Rc::clone(shared), node_id, address, queued, nudges };
        let _calling = spawn_until_dropped(&shared.host, caller.run());
        let link = Link { outbox, nudge, _calling, listening: None };
        shared.links.0.borrow_mut().insert(node_id, link);
    }
}

/// Listens to a voter's newest connection. Nothing more is heard from an earlier one, which
/// [`founding`](super::founding) relies on.
pub(super) fn accept<H: Host>(shared: &Rc<Shared<H>>, channel: Channel<H>) {
    let node_id = channel.remote.node_id;
    let mut links = shared.links.0.borrow_mut();
    let Some(link) = links.get_mut(&node_id) else {
        return tracing::warn!("Refused node {node_id}: it is not another voter of this quorum");
    };
    link.listening = Some(spawn_until_dropped(&shared.host, listen(Rc::clone(shared), channel)));
    link.nudge.try_send(()).ok();
}

fn spawn_until_dropped(
    host: &impl Host,
    task: impl Future<Output = ()> + 'static,
) -> oneshot::Sender<()> {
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
    tracing::debug!("The connection from voter {node_id} has ended: {error}");
}

/// Keeps a connection to one voter.
struct Caller<H: Host> {
    shared: Rc<Shared<H>>,
    node_id: BrokerId,
    address: Address,
    queued: mpsc::Receiver<Message>,
    nudges: mpsc::Receiver<()>,
}

impl<H: Host> Caller<H> {
    async fn run(mut self) {
        let (host, tick) = (self.shared.host.clone(), self.shared.config.tick());
        let mut pause = FIRST_PAUSE;
        let mut logged = String::new();
        loop {
            let began = host.now();
            let (problem, is_mismatch) = match self.connect().await {
                Ok(channel) if channel.remote.node_id == self.node_id => {
                    let error = self.carry(channel).await;
                    if host.now() >= began + tick {
                        pause = FIRST_PAUSE;
                        logged.clear();
                    }
                    (error.to_string(), false)
                }
                Ok(channel) => (format!("node {} answers there", channel.remote.node_id), true),
                Err(error) => {
                    if error.is_refused() {
                        self.shared.tell(Event::Gone(self.node_id)).await;
                    }
                    (error.to_string(), error.is_mismatch())
                }
            };
            if problem != logged {
                tracing::warn!(
                    "Cannot reach voter {} at {}: {problem}",
                    self.node_id,
                    self.address
                );
                logged = problem;
            }
            let wait = if is_mismatch { PAUSE_AFTER_MISMATCH } else { pause };
            timeout(&host, wait, self.nudges.next()).await;
            pause = (pause * 2).min(tick);
        }
    }

    async fn connect(&self) -> Result<Channel<H>, PeerError> {
        let Shared { host, config, .. } = &*self.shared;
        let cluster_id = self.shared.cluster_id();
        let hello = Hello { purpose: Purpose::Quorum, node_id: config.node_id, cluster_id };
        let connecting = peer::connect(host, &self.address, hello);
        timeout(host, config.election_timeout, connecting).await.unwrap_or(Err(PeerError::Silent))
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
