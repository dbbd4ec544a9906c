//! A node put together: its control thread and its shards, ready to be run on any host.

use std::io;
use std::sync::Arc;

use protocol::Str;
use shards::mailbox::Receiver;
use status::Health;

use crate::api::{Accepted, Acceptor, Api, Entrance};
use crate::config::Settings;
use crate::host::Host;
use crate::metadata::Endpoint;
use crate::node::{
    Control, ControlInbox, Directories, Diversion, Fatal, Mailboxes, PeerListener, Ports, Shard,
    ShardInbox,
};

pub(crate) struct Server<H: Host> {
    pub(crate) control: ControlThread<H>,
    pub(crate) shards: Vec<ShardThread<H>>,
    pub(crate) settings: Arc<Settings>,
    /// For asking it to stop, and how it is.
    pub(crate) mailboxes: Arc<Mailboxes<H::File>>,
}

pub(crate) type Listen<L> = Box<dyn FnMut() -> io::Result<Vec<L>>>;

/// The sockets of a node.
pub(crate) struct Listeners<H: Host> {
    /// Where other nodes call. On ZooKeeper, this is the inter-broker listener.
    pub(crate) controller: Option<H::Listener>,
    /// What the broker advertises, in the order of `settings.listeners`.
    pub(crate) endpoints: Vec<Endpoint>,
    /// Starts to listen on those, but for one that is `controller`.
    pub(crate) listen: Listen<H::Listener>,
}

pub(crate) struct ControlThread<H: Host> {
    settings: Arc<Settings>,
    directories: Directories,
    mailboxes: Arc<Mailboxes<H::File>>,
    inbox: ControlInbox,
    acceptor: Acceptor<H::Socket>,
}

pub(crate) struct ShardThread<H: Host> {
    settings: Arc<Settings>,
    mailboxes: Arc<Mailboxes<H::File>>,
    inbox: ShardInbox<H::File>,
    connections: Receiver<Accepted<H::Socket>>,
    shard_count: usize,
    files_max: usize,
}

impl<H: Host> Server<H> {
    /// Shares `descriptors_max` out: half for connections, and most of the rest for the logs.
    pub(crate) fn new(
        settings: Settings,
        directories: Directories,
        shard_count: usize,
        descriptors_max: usize,
        health: Health,
    ) -> Self {
        let settings = Arc::new(settings);
        let (mailboxes, inboxes) = Mailboxes::new(shard_count, directories.disks(), health);
        let image = Arc::clone(&mailboxes.image);
        let refusals = Arc::clone(&mailboxes.refused_connections);
        let (acceptor, connections) =
            Acceptor::new(&settings, shard_count, descriptors_max / 2, image, refusals);
        let shard = |(inbox, connections)| ShardThread {
            settings: Arc::clone(&settings),
            mailboxes: Arc::clone(&mailboxes),
            inbox,
            connections,
            shard_count,
            files_max: (descriptors_max / 5 * 2 / shard_count).max(4),
        };
        let shards = inboxes.shards.into_iter().zip(connections).map(shard).collect();
        let inbox = inboxes.control;
        let control = ControlThread {
            settings: Arc::clone(&settings),
            directories,
            mailboxes: Arc::clone(&mailboxes),
            inbox,
            acceptor,
        };
        Self { control, shards, settings, mailboxes }
    }
}

impl<H: Host> ShardThread<H> {
    pub(crate) async fn run(self, host: H) {
        let shard =
            Shard::new(host.clone(), self.settings, self.mailboxes, &self.inbox, self.files_max);
        host.spawn(Api::new(shard.clone(), self.shard_count).serve(self.connections));
        shard.run(self.inbox).await;
    }
}

impl<H: Host> ControlThread<H> {
    pub(crate) async fn run(self, host: H, listeners: Listeners<H>) -> Result<(), Fatal> {
        let Self { settings, directories, mailboxes, inbox, acceptor } = self;
        let Listeners { controller, endpoints, listen } = listeners;
        let is_shared = |at: &Endpoint| {
            settings.zookeeper.is_some() && at.listener == settings.inter_broker_listener
        };
        let shared = endpoints.iter().position(is_shared).map(|place| (place, Diversion::closed()));
        let clients = shared.as_ref().map(|(_, diversion)| diversion.clone());
        let peers = controller.map(|listener| PeerListener { listener, clients });
        let listening = Vec::new();
        let ports =
            ClientPorts { host: host.clone(), acceptor, endpoints, shared, listen, listening };
        Control { host, settings, directories, mailboxes }.run(inbox, peers, ports).await
    }
}

struct ClientPorts<H: Host> {
    host: H,
    acceptor: Acceptor<H::Socket>,
    endpoints: Vec<Endpoint>,
    /// The place among the endpoints of one where other nodes call too.
    shared: Option<(usize, Diversion<H::Socket>)>,
    listen: Listen<H::Listener>,
    listening: Vec<Entrance<H>>,
}

impl<H: Host> Ports for ClientPorts<H> {
    fn endpoints(&self) -> Vec<Endpoint> {
        self.endpoints.clone()
    }

    fn listen(&mut self) -> io::Result<()> {
        self.listening = (self.listen)()?.into_iter().map(Entrance::Own).collect();
        if let Some((place, diversion)) = &self.shared {
            self.listening.insert(*place, Entrance::Shared(diversion.open()));
        }
        Ok(())
    }

    fn serve(self) {
        let names = self.endpoints.iter().map(|endpoint| Str::clone(&endpoint.listener));
        self.acceptor.start(&self.host, names.zip(self.listening).collect());
        let show =
            |Endpoint { listener, host, port }: &Endpoint| format!("{listener}://{host}:{port}");
        tracing::info!(
            "serving clients on {}",
            self.endpoints.iter().map(show).collect::<Vec<_>>().join(", ")
        );
    }
}
