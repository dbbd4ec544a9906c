//! Several real processes that form one cluster.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::ExitStatus;

use protocol::messages::describe_quorum::{
    DescribeQuorumRequest, RequestPartitionData, RequestTopicData, ResponsePartitionData,
};
use protocol::messages::describe_topic_partitions::{
    DescribeTopicPartitionsRequest, DescribeTopicPartitionsResponsePartition, TopicRequest,
};
use protocol::messages::metadata::MetadataRequest;

use crate::broker::cores;
use crate::{Broker, Chroot, Client, Ensemble, Settings, Signal, eventually_some, free_address};

/// Nodes are named by their ids. Brokers have 1, 2 and 3 shards in turn.
pub struct Cluster {
    binary: PathBuf,
    settings: Vec<(String, String)>,
    voters: BTreeMap<i32, SocketAddr>,
    chroot: Option<Chroot>,
    nodes: BTreeMap<i32, Broker>,
    /// Where the nodes that are brokers serve clients.
    addresses: BTreeMap<i32, SocketAddr>,
    /// Started, and neither ended nor frozen since.
    awake: BTreeSet<i32>,
}

/// Who keeps a cluster's metadata.
#[derive(Clone, Copy)]
pub enum Metadata {
    /// The first three brokers are also the voters.
    OnBrokers,
    /// So many nodes that are only voters, with ids from 101.
    OnControllers(i32),
    /// A chroot of its own in the [shared](Ensemble::shared) ensemble.
    InZooKeeper,
}

/// Makes two tests of each function that takes a [`Metadata`]. The one on ZooKeeper needs Java.
#[macro_export]
macro_rules! on_each_store {
    ($($test:ident),* $(,)?) => {$(
        mod $test {
            #[test]
            fn embedded() {
                super::$test($crate::Metadata::OnBrokers);
            }

            #[cfg(feature = "stock-clients")]
            #[test]
            fn zookeeper() {
                super::$test($crate::Metadata::InZooKeeper);
            }
        }
    )*};
}

impl Metadata {
    /// The same store, set up so that it works however many brokers are down.
    pub fn apart_from_brokers(self) -> Self {
        if let Self::OnBrokers = self { Self::OnControllers(1) } else { self }
    }
}

/// What a broker says of a partition. Lists other than `replicas` are sorted.
#[derive(Clone, Debug, PartialEq)]
pub struct PartitionState {
    pub leader: Option<i32>,
    pub replicas: Vec<i32>,
    pub isr: Vec<i32>,
    pub eligible: Vec<i32>,
}

impl Cluster {
    /// Prepares brokers with ids from 1, without starting them. `settings` apply to every node.
    pub fn new(
        binary: impl Into<PathBuf>,
        brokers: i32,
        metadata: Metadata,
        settings: Settings<'_>,
    ) -> Self {
        let (voter_ids, chroot) = match metadata {
            Metadata::OnBrokers => ((1..=brokers.min(3)).collect(), None),
            Metadata::OnControllers(count) => ((101..=100 + count).collect(), None),
            Metadata::InZooKeeper => (Vec::new(), Some(Ensemble::shared().new_chroot())),
        };
        Self::with_store(binary.into(), brokers, voter_ids, chroot, settings)
    }

    /// The same, with the metadata in an ensemble of the caller's.
    pub fn in_zookeeper(
        binary: impl Into<PathBuf>,
        brokers: i32,
        chroot: &Chroot,
        settings: Settings<'_>,
    ) -> Self {
        Self::with_store(binary.into(), brokers, Vec::new(), Some(chroot.clone()), settings)
    }

    fn with_store(
        binary: PathBuf,
        brokers: i32,
        voter_ids: Vec<i32>,
        chroot: Option<Chroot>,
        settings: Settings<'_>,
    ) -> Self {
        let mut cluster = Self {
            binary,
            chroot,
            settings: settings.iter().map(|&(name, value)| (name.into(), value.into())).collect(),
            voters: voter_ids.iter().map(|&id| (id, free_address())).collect(),
            nodes: BTreeMap::new(),
            addresses: (1..=brokers).map(|id| (id, free_address())).collect(),
            awake: BTreeSet::new(),
        };
        for id in BTreeSet::from_iter((1..=brokers).chain(voter_ids)) {
            let node = cluster.prepare(id, cluster.addresses.get(&id), cluster.voters.get(&id));
            cluster.nodes.insert(id, node);
        }
        cluster
    }

    /// Prepares one more broker, which is the caller's to run. It may claim any id.
    pub fn outsider(&self, id: i32) -> Broker {
        self.prepare(id, Some(&free_address()), None)
    }

    /// Prepares one more controller, with the others as its bootstrap servers.
    pub fn add_controller(&mut self, id: i32) {
        let mut node = self.prepare(id, None, Some(&free_address()));
        node.unset("controller.quorum.voters")
            .set("controller.quorum.bootstrap.servers", &self.controller_bootstrap_servers());
        self.nodes.insert(id, node);
    }

    /// The addresses of the first voters.
    pub fn controller_bootstrap_servers(&self) -> String {
        Vec::from_iter(self.voters.values().map(SocketAddr::to_string)).join(",")
    }

    /// Starts a node without waiting for it.
    pub fn spawn(&mut self, id: i32) {
        let node = self.node_mut(id);
        node.spawn(&mut node.command());
    }

    /// Waits for a node to end by itself.
    #[track_caller]
    pub fn await_exit(&mut self, id: i32) -> ExitStatus {
        self.awake.remove(&id);
        self.node_mut(id).wait()
    }

    /// Starts every node that is not running, and waits until they serve.
    #[track_caller]
    pub fn start_all(&mut self) {
        let stopped = self.nodes.iter_mut().filter_map(|(&id, n)| (!n.is_running()).then_some(id));
        let stopped: Vec<_> = stopped.collect();
        self.start(&stopped);
    }

    /// Starts these nodes together, and waits until they serve.
    #[track_caller]
    pub fn start(&mut self, ids: &[i32]) {
        ids.iter().for_each(|&id| self.spawn(id));
        for &id in ids {
            match self.addresses.contains_key(&id) {
                true => self.node_mut(id).wait_until_serving(),
                false => _ = self.node_mut(id).wait_for_line("is running"),
            }
            self.awake.insert(id);
        }
    }

    /// Sends them all SIGKILL, and waits for their exits.
    #[track_caller]
    pub fn kill(&mut self, ids: &[i32]) {
        self.end(ids, Signal::KILL);
    }

    /// Sends them all SIGTERM, and requires clean exits.
    #[track_caller]
    pub fn stop(&mut self, ids: &[i32]) {
        self.end(ids, Signal::TERM);
    }

    #[track_caller]
    pub fn freeze(&mut self, id: i32) {
        self.awake.remove(&id);
        self.node_mut(id).signal(Signal::STOP);
    }

    #[track_caller]
    pub fn thaw(&mut self, id: i32) {
        self.node_mut(id).signal(Signal::CONT);
        self.awake.insert(id);
    }

    /// Deletes all that a stopped node has stored.
    pub fn wipe(&self, id: i32) {
        for dir in self.node(id).log_dirs() {
            fs::remove_dir_all(dir).expect("cannot delete a log directory");
        }
    }

    pub fn node(&self, id: i32) -> &Broker {
        &self.nodes[&id]
    }

    /// For settings of its own. Start and end it through the cluster.
    pub fn node_mut(&mut self, id: i32) -> &mut Broker {
        self.nodes.get_mut(&id).expect("no node has this id")
    }

    /// Gives a node one more listener, from its next start on.
    pub fn add_listener(&mut self, id: i32, name: &str) -> SocketAddr {
        let (node, address) = (self.node_mut(id), free_address());
        node.set("listeners", &format!("{},{name}://{address}", node.setting("listeners")));
        address
    }

    /// Of every broker, running or not.
    pub fn addresses(&self) -> &BTreeMap<i32, SocketAddr> {
        &self.addresses
    }

    pub fn bootstrap_servers(&self) -> String {
        self.addresses.values().map(SocketAddr::to_string).collect::<Vec<_>>().join(",")
    }

    /// Some broker that can answer.
    #[track_caller]
    pub fn any_broker(&self) -> &Broker {
        let id = self.awake.iter().find(|id| self.addresses.contains_key(id));
        self.node(*id.expect("no broker is running"))
    }

    /// Connects to some broker that can answer.
    #[track_caller]
    pub fn connect(&self) -> Client {
        Client::connect(self.awake_brokers().next().expect("no broker is running"))
    }

    /// The id of the active controller, once there is one.
    #[track_caller]
    pub fn controller(&self) -> i32 {
        let Some(chroot) = &self.chroot else { return self.quorum().leader_id.0 };
        eventually_some("a controller that is awake", || {
            let json = chroot.text("/controller")?;
            let digits = json.split_once(r#""brokerid":"#)?.1.split([',', '}']).next()?;
            digits.parse().ok().filter(|id| self.awake.contains(id) || !self.nodes.contains_key(id))
        })
    }

    #[track_caller]
    pub fn chroot(&self) -> &Chroot {
        self.chroot.as_ref().expect("the metadata is not in ZooKeeper")
    }

    /// Makes the brokers of a cluster on ZooKeeper the voters of a quorum, from their next starts on.
    pub fn switch_to_voters(&mut self) {
        self.chroot = None;
        for id in Vec::from_iter(self.nodes.keys().copied()) {
            let address = self.add_listener(id, "CONTROLLER");
            self.voters.insert(id, address);
        }
        let mut nodes = std::mem::take(&mut self.nodes);
        for node in nodes.values_mut() {
            self.store_settings(node.unset("zookeeper.connect"), &["broker", "controller"]);
        }
        self.nodes = nodes;
    }

    /// The metadata quorum as its leader sees it, once it has one.
    #[track_caller]
    pub fn quorum(&self) -> ResponsePartitionData {
        let topic = RequestTopicData {
            topic_name: "__cluster_metadata".into(),
            partitions: vec![RequestPartitionData::default()],
        };
        let request = DescribeQuorumRequest { topics: vec![topic] };
        eventually_some("an active controller", || {
            self.connect().call_latest(&request).topics.pop()?.partitions.pop()
        })
    }

    /// The names of all topics, the internal ones too.
    #[track_caller]
    pub fn topics(&self) -> Vec<String> {
        let all =
            self.connect().call_latest(&MetadataRequest { topics: None, ..Default::default() });
        all.topics.into_iter().flat_map(|topic| topic.name).map(|name| name.to_string()).collect()
    }

    /// A topic's partitions, once all the brokers that can answer agree on them.
    #[track_caller]
    pub fn partitions(&self, topic: &str) -> Vec<PartitionState> {
        self.wait_for(topic, "agreement", |_| true)
    }

    /// Waits until all the brokers that can answer agree on a topic's partitions, and `condition`
    /// holds for each of those.
    #[track_caller]
    pub fn wait_for(
        &self,
        topic: &str,
        what: &str,
        condition: impl Fn(&PartitionState) -> bool,
    ) -> Vec<PartitionState> {
        let mut last = Vec::new();
        eventually_some(&format!("{what} in {topic}"), || {
            let views: Vec<_> = self.awake_brokers().map(|at| describe(at, topic)).collect();
            if views != last {
                // Shown only if the test fails.
                eprintln!("waiting for {what} in {topic}: {views:?}");
                last.clone_from(&views);
            }
            let is_agreed = !views[0].is_empty() && views.iter().all(|view| *view == views[0]);
            (is_agreed && views[0].iter().all(&condition)).then(|| views[0].clone())
        })
    }

    /// Waits until every replica of a topic is in sync.
    #[track_caller]
    pub fn wait_until_in_sync(&self, topic: &str) -> Vec<PartitionState> {
        self.wait_for(topic, "a full in-sync set", |state| state.isr.len() == state.replicas.len())
    }

    fn prepare(&self, id: i32, clients: Option<&SocketAddr>, voter: Option<&SocketAddr>) -> Broker {
        let roles = [("broker", "PLAINTEXT", clients), ("controller", "CONTROLLER", voter)];
        let (roles, listeners): (Vec<_>, Vec<_>) = roles
            .into_iter()
            .filter_map(|(role, name, address)| Some((role, format!("{name}://{}", address?))))
            .unzip();
        let mut node = Broker::new(&self.binary, &[]);
        node.set("node.id", &id.to_string())
            .set("listeners", &listeners.join(","))
            .set("shard.cores", &cores((id - 1).rem_euclid(3) as usize + 1));
        self.store_settings(&mut node, &roles);
        for (name, value) in &self.settings {
            node.set(name, value);
        }
        node
    }

    fn store_settings(&self, node: &mut Broker, roles: &[&str]) {
        if let Some(chroot) = &self.chroot {
            // Unless a test says otherwise, it cannot get anywhere by waiting for a session to end.
            node.set("zookeeper.session.timeout.ms", "3600000");
            node.set("zookeeper.connect", &chroot.connect_string());
            return;
        }
        let voters: Vec<_> = self.voters.iter().map(|(id, at)| format!("{id}@{at}")).collect();
        node.set("process.roles", &roles.join(","))
            .set("controller.listener.names", "CONTROLLER")
            .set("controller.quorum.voters", &voters.join(","));
    }

    #[track_caller]
    fn end(&mut self, ids: &[i32], signal: Signal) {
        for &id in ids {
            self.awake.remove(&id);
            self.node_mut(id).signal(signal);
        }
        for &id in ids {
            let status = self.node_mut(id).wait();
            assert!(status.success() || signal == Signal::KILL, "node {id} ended with {status}");
        }
    }

    fn awake_brokers(&self) -> impl Iterator<Item = SocketAddr> {
        self.awake.iter().filter_map(|id| self.addresses.get(id)).copied()
    }
}

/// Empty if the broker does not know the topic.
fn describe(broker: SocketAddr, topic: &str) -> Vec<PartitionState> {
    let topics = vec![TopicRequest { name: topic.into() }];
    let request = DescribeTopicPartitionsRequest { topics, ..Default::default() };
    let response = Client::connect(broker).call_latest(&request);
    response.topics[0].partitions.iter().map(PartitionState::from).collect()
}

impl From<&DescribeTopicPartitionsResponsePartition> for PartitionState {
    fn from(partition: &DescribeTopicPartitionsResponsePartition) -> Self {
        let sorted = |ids: &[protocol::BrokerId]| {
            Vec::from_iter(ids.iter().map(|id| id.0).collect::<BTreeSet<_>>())
        };
        Self {
            leader: Some(partition.leader_id.0).filter(|&id| id >= 0),
            replicas: partition.replica_nodes.iter().map(|id| id.0).collect(),
            isr: sorted(&partition.isr_nodes),
            eligible: sorted(partition.eligible_leader_replicas.as_deref().unwrap_or_default()),
        }
    }
}
