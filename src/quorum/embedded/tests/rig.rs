//! Voters on simulated machines, with the invariants checked at every change of any view.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use protocol::{BrokerId, Str, TopicId, Uuid};

use crate::host::Host;
use crate::metadata::{ConfigTarget, Image, Record, TopicRecord};
use crate::peer::{self, Address, Hello, Purpose};
use crate::quorum::embedded::log::FILE_NAME;
use crate::quorum::{
    ControllerEpoch, MetadataOffset, NotLeader, Quorum, QuorumView, Raft, RaftConfig,
};
use crate::sim::{Machine, SimHost, World};

pub(super) const ELECTION_TIMEOUT: Duration = Duration::from_secs(1);
pub(super) const DIRECTORY: &str = "/metadata";
const PORT: u16 = 9093;

pub(super) struct Rig {
    pub(super) nodes: Vec<Node>,
    pub(super) history: Rc<History>,
    pub(super) world: World,
}

pub(super) struct Node {
    pub(super) machine: Machine,
    pub(super) config: RaftConfig,
    /// Set once the present process has opened its log.
    opened: Rc<RefCell<Option<Process>>>,
}

#[derive(Clone)]
pub(super) struct Process {
    pub(super) host: SimHost,
    pub(super) raft: Raft<SimHost>,
}

/// What all the nodes have ever shown.
#[derive(Default)]
pub(super) struct History {
    leaders: RefCell<BTreeMap<ControllerEpoch, BrokerId>>,
    images: RefCell<BTreeMap<MetadataOffset, Arc<Image>>>,
    /// The topic of each acknowledged batch, with its epoch.
    pub(super) acknowledged: RefCell<Vec<(ControllerEpoch, Str)>>,
    batches: Cell<u128>,
}

pub(super) fn log_path() -> PathBuf {
    Path::new(DIRECTORY).join(FILE_NAME)
}

pub(super) fn millis(count: u64) -> Duration {
    Duration::from_millis(count)
}

pub(super) async fn accept_voters<H: Host>(
    host: H,
    listener: H::Listener,
    node_id: BrokerId,
    raft: Raft<H>,
) {
    loop {
        let socket = host.accept(&listener).await.unwrap();
        let hello = Hello { node_id, ..raft.0.hello() };
        let (host, raft) = (host.clone(), raft.clone());
        host.clone().spawn(async move {
            if let Ok(channel) = peer::accept(&host, socket, hello).await
                && raft.check_generation(&channel.remote).await.is_ok()
                && channel.remote.purpose == Purpose::Quorum
            {
                raft.accept(channel);
            }
        });
    }
}

impl Rig {
    /// Machines that run nothing yet. A node's id is its index.
    pub(super) fn new(seed: u64, size: usize) -> Self {
        let world = World::new(seed);
        let address = |index| Address { host: format!("node-{index}").into(), port: PORT };
        let voters: Vec<_> = (0..size as i32).map(|id| (BrokerId(id), address(id))).collect();
        let node = |(node_id, address): &(BrokerId, Address)| Node {
            machine: world.machine(&address.host),
            config: RaftConfig {
                node_id: *node_id,
                directory: DIRECTORY.into(),
                voters: voters.clone(),
                address: Some(address.clone()),
                election_timeout: ELECTION_TIMEOUT,
                snapshot_interval_bytes: 8 << 10,
                ..RaftConfig::default()
            },
            opened: Rc::default(),
        };
        Self { nodes: voters.iter().map(node).collect(), history: Rc::default(), world }
    }

    /// A quorum in which every voter has one committed batch.
    pub(super) fn running(seed: u64, size: usize) -> Self {
        let rig = Self::new(seed, size);
        (0..size).for_each(|index| rig.start(index));
        rig.commit(0);
        rig.converge();
        rig
    }

    pub(super) fn start(&self, index: usize) {
        let Node { machine, config, opened } = &self.nodes[index];
        opened.take();
        let (config, opened, history) =
            (config.clone(), Rc::clone(opened), Rc::clone(&self.history));
        let host = machine.start();
        host.clone().spawn(async move {
            let (listener, node_id) = (host.listen(PORT), config.node_id);
            let raft = Raft::open(host.clone(), config).await.unwrap();
            opened.replace(Some(Process { host: host.clone(), raft: raft.clone() }));
            host.spawn(history.watch(node_id, raft.clone()));
            accept_voters(host, listener, node_id, raft).await;
        });
    }

    pub(super) fn machine(&self, index: usize) -> &Machine {
        &self.nodes[index].machine
    }

    pub(super) fn process(&self, index: usize) -> Option<Process> {
        let node = &self.nodes[index];
        node.opened.borrow().clone().filter(|_| node.machine.is_running())
    }

    pub(super) fn raft(&self, index: usize) -> Raft<SimHost> {
        self.wait("the log to open", || self.process(index)).raft
    }

    pub(super) fn view(&self, index: usize) -> QuorumView {
        self.raft(index).view()
    }

    pub(super) fn others(&self, index: usize) -> Vec<usize> {
        (0..self.nodes.len()).filter(|&other| other != index).collect()
    }

    pub(super) fn isolate(&self, index: usize) {
        for other in self.others(index) {
            self.world.partition(self.machine(index), self.machine(other));
        }
    }

    pub(super) fn wipe(&self, index: usize) {
        self.machine(index).kill();
        self.machine(index).wipe_disk();
    }

    /// Runs the world until `condition` gives something.
    #[track_caller]
    pub(super) fn wait<T>(&self, what: &str, mut condition: impl FnMut() -> Option<T>) -> T {
        let deadline = self.world.elapsed() + 30 * ELECTION_TIMEOUT;
        loop {
            if let Some(found) = condition() {
                return found;
            }
            assert!(self.world.elapsed() < deadline, "waited in vain for {what}");
            self.world.run_for(millis(1));
        }
    }

    /// The node that is active in the latest epoch in which any is.
    pub(super) fn active(&self) -> Option<usize> {
        let views = (0..self.nodes.len())
            .filter_map(|index| Some((self.process(index)?.raft.view(), index)));
        views
            .filter(|(view, _)| view.is_active)
            .max_by_key(|(view, _)| view.epoch)
            .map(|(_, index)| index)
    }

    #[track_caller]
    pub(super) fn leader(&self) -> usize {
        self.wait("a leader", || self.active())
    }

    #[track_caller]
    pub(super) fn successor(&self, leader: usize) -> usize {
        self.wait("another leader", || self.active().filter(|&index| index != leader))
    }

    /// Commits one batch through the leader.
    #[track_caller]
    pub(super) fn commit(&self, padding_bytes: usize) {
        assert_eq!(self.try_commit(self.leader(), padding_bytes), Some(Ok(())));
    }

    /// None if the process dies meanwhile.
    pub(super) fn try_commit(
        &self,
        index: usize,
        padding_bytes: usize,
    ) -> Option<Result<(), NotLeader>> {
        let Process { host, raft } = self.process(index)?;
        host.block_on(self.history.commit(&raft, padding_bytes))
    }

    /// Whether every node runs and has the leader's view, with its present directory as a voter.
    pub(super) fn is_converged(&self) -> bool {
        let processes: Option<Vec<_>> =
            (0..self.nodes.len()).map(|index| self.process(index)).collect();
        let Some((processes, leader)) = processes.zip(self.active()) else { return false };
        let expected = processes[leader].raft.view();
        let directories = || processes.iter().map(|process| process.raft.0.voter.borrow().identity);
        processes.iter().all(|Process { raft, .. }| {
            let view = raft.view();
            (view.offset, view.epoch, view.leader)
                == (expected.offset, expected.epoch, expected.leader)
                && {
                    let description = raft.describe();
                    let mut voters: Vec<_> = description
                        .voters
                        .iter()
                        .map(|voter| (voter.node_id, voter.directory_id))
                        .collect();
                    voters.sort();
                    description.learners.is_empty()
                        && directories().map(|own| (own.node_id, own.directory_id)).eq(voters)
                }
        })
    }

    /// Waits for that, and checks that every node has all that was ever acknowledged.
    #[track_caller]
    pub(super) fn converge(&self) {
        self.wait("all voters to agree", || self.is_converged().then_some(()));
        for index in 0..self.nodes.len() {
            self.history.check_holds_all(&self.view(index));
        }
    }
}

impl History {
    /// A batch that creates a topic of its own, and whose place in the order shows in the image.
    pub(super) fn batch(&self, padding_bytes: usize) -> (Str, Vec<Record>) {
        let number = self.batches.replace(self.batches.get() + 1);
        let name = Str::from(format!("batch-{number}"));
        let topic = TopicRecord { id: TopicId(Uuid(number.to_be_bytes())), name: name.clone() };
        let value = Str::from(format!("{name}{}", " ".repeat(padding_bytes)));
        (
            name,
            vec![Record::Topic(topic), ConfigTarget::Cluster.record(&"last".into(), Some(&value))],
        )
    }

    pub(super) async fn commit(
        &self,
        raft: &Raft<SimHost>,
        padding_bytes: usize,
    ) -> Result<(), NotLeader> {
        let (before, (name, records)) = (raft.view(), self.batch(padding_bytes));
        let outcome = raft.commit(before.epoch, records).await;
        let after = raft.view();
        if outcome.is_ok() {
            assert!(after.image.topic(&name).is_some(), "{name} is committed and not in the view");
            self.acknowledged.borrow_mut().push((before.epoch, name));
        } else if before.is_active {
            assert!(!after.is_active || after.epoch > before.epoch, "an active node refused");
        }
        outcome
    }

    async fn watch(self: Rc<Self>, node_id: BrokerId, raft: Raft<SimHost>) {
        let mut before = None::<QuorumView>;
        loop {
            let view = raft.view();
            if let Some(leader) = view.leader {
                let first = *self.leaders.borrow_mut().entry(view.epoch).or_insert(leader);
                assert_eq!(first, leader, "epoch {} has two leaders", view.epoch);
            }
            let first = Arc::clone(
                self.images.borrow_mut().entry(view.offset).or_insert(Arc::clone(&view.image)),
            );
            assert!(first == view.image, "node {node_id} differs at offset {}", view.offset);
            if let Some(before) = &before {
                assert!(before.offset <= view.offset && before.epoch <= view.epoch);
            }
            if view.is_active && before.is_none_or(|before| !before.is_active) {
                assert_eq!(view.leader, Some(node_id));
                self.check_holds_all(&view);
            }
            before = Some(view);
            raft.changed().await;
        }
    }

    fn check_holds_all(&self, view: &QuorumView) {
        for (epoch, name) in self.acknowledged.borrow().iter() {
            assert!(*epoch > view.epoch || view.image.topic(name).is_some(), "{name} is lost");
        }
    }
}
