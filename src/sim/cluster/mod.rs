//! A whole cluster of the shipped code, with its clients and its faults, all drawn from one seed.
//!
//! A run founds the cluster, inflicts faults on it under load, heals them, and requires it to
//! recover. The safety rules are checked after every step. `tests/simulate` runs fresh seeds.

mod admin;
mod client;
mod consumer;
mod disks;
mod ending;
mod faults;
mod groups;
mod history;
mod ledger;
mod member;
mod monitor;
mod moves;
mod node;
mod producer;
mod reassignments;
mod shape;
mod tests;
mod transactions;
mod transactor;
mod transcript;
mod truth;
mod voters;

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::rc::Rc;
use std::time::Duration;

use client::Client;
use fastrand::Rng;
use monitor::Monitor;
use node::Node;
use shape::Shape;
use transcript::Transcript;

use super::{Machine, World};

/// How often the nodes' supervisor looks at them.
const TICK: Duration = Duration::from_millis(5);

/// The bound on every kind of progress, once no fault is in force.
const RECOVERY_MAX: Duration = Duration::from_secs(120);

struct Cluster {
    shared: Rc<Shared>,
    nodes: Vec<Node>,
    client_machines: Vec<Machine>,
    changes_voters: bool,
    rng: Rng,
    transcript: Option<Transcript>,
    world: World,
}

/// What the clients have in common with the run.
struct Shared {
    shape: Shape,
    /// In the order of their ids, from 1.
    brokers: Vec<Machine>,
    monitor: RefCell<Monitor>,
    /// Tells the members of groups to stay.
    is_healed: Cell<bool>,
    /// Tells the clients to finish what they have begun.
    is_ending: Cell<bool>,
    /// Tells the operator to go on moving partitions between brokers.
    is_reassigning: Cell<bool>,
    /// Each by its machine, and the line that started it.
    running_clients: RefCell<BTreeSet<String>>,
    moves: Cell<moves::Tally>,
    /// Connections that are owed an answer, each as the broker's machine and its boot id then.
    unanswered: RefCell<Vec<(usize, u128)>>,
}

/// What a run that has passed amounted to.
#[derive(Debug, Default, PartialEq)]
struct Outcome {
    trace: u64,
    acknowledged_records: usize,
    acknowledged_commits: usize,
    committed_transactions: usize,
    /// Those that some replica no longer has.
    cleaned_records: usize,
    elections: usize,
    moves: moves::Tally,
    partitions: usize,
    /// Those that lost something to an unclean election.
    excused_partitions: usize,
}

/// Panics if a rule is broken. With `is_verbose`, prints the faults and the nodes' log lines.
fn run(seed: u64, is_verbose: bool) -> Outcome {
    let mut cluster = Cluster::new(seed, is_verbose);
    cluster.start();
    if cluster.rng.bool() {
        cluster.start_moves();
    }
    if seed % 3 == 1 {
        cluster.start_reassignments();
    }
    if cluster.changes_voters {
        cluster.spawn_client(voters::change_voters);
    }
    cluster.inflict_faults();
    cluster.end()
}

impl Cluster {
    fn new(seed: u64, is_verbose: bool) -> Self {
        let world = World::new(seed);
        let mut rng = world.rng();
        let shape = Shape::draw(&mut rng);
        world.change_conditions(|conditions| *conditions = shape.conditions);
        let changes_voters = seed % 4 == 2 && shape.voters.len() > 1 && !shape.is_calm;
        let nodes: Vec<_> = shape.node_ids().map(|id| Node::new(&world, &shape, id)).collect();
        let shared = Rc::new(Shared {
            brokers: nodes[..shape.broker_count].iter().map(|node| node.machine.clone()).collect(),
            monitor: RefCell::new(Monitor::new()),
            is_healed: Cell::new(false),
            is_ending: Cell::new(false),
            is_reassigning: Cell::new(false),
            running_clients: RefCell::default(),
            moves: Cell::default(),
            unanswered: RefCell::default(),
            shape,
        });
        let transcript = is_verbose.then(Transcript::new);
        Self { shared, nodes, client_machines: Vec::new(), changes_voters, rng, transcript, world }
    }

    /// Founds the cluster, creates its topics and puts it under load.
    fn start(&mut self) {
        self.note(format_args!("{:?}", self.shared.shape));
        self.run_until("the brokers register", |cluster| cluster.check_brokers());
        self.spawn_client(admin::create_topics);
        self.await_clients();
        for topic in self.shared.shape.topics.clone() {
            for _ in 0..self.rng.usize(1..=2) {
                self.spawn_client(async move |client| producer::produce(client, topic, true).await);
            }
            if self.shared.shape.is_calm || self.rng.bool() {
                self.spawn_client(async move |client| {
                    producer::produce(client, topic, false).await
                });
            }
            self.spawn_client(async move |client| consumer::consume(client, topic).await);
        }
        for group in self.shared.shape.groups.clone() {
            for seat in 0..self.rng.usize(2..=3) {
                self.spawn_client(async move |client| member::take_part(client, group, seat).await);
            }
        }
        for group in self.shared.shape.transactors {
            self.spawn_client(async move |client| transactor::transact(client, group).await);
        }
        self.spawn_client(consumer::watch_ends);
        self.spawn_client(admin::administer);
    }

    /// Each client has a machine of its own, so that a partition can part it from the others.
    #[track_caller]
    fn spawn_client(&mut self, work: impl AsyncFnOnce(&mut Client) + 'static) {
        let machine = self.world.machine(&format!("client-{}", self.client_machines.len()));
        Client::spawn(&machine, Rc::clone(&self.shared), self.rng.fork(), work);
        self.client_machines.push(machine);
    }

    fn await_clients(&mut self) {
        self.run_until("the clients finish", |cluster| {
            let running = cluster.shared.running_clients.borrow();
            running.first().map_or(Ok(()), |name| Err(format!("{name} has not")))
        });
    }

    fn run_for(&mut self, duration: Duration) {
        let end = self.world.elapsed() + duration;
        while self.world.elapsed() < end {
            let tick_end = end.min(self.world.elapsed() + TICK);
            while self.world.step_until(tick_end) {
                self.transcript.iter().for_each(|transcript| transcript.print(&self.world));
                self.shared.monitor.borrow_mut().check();
            }
            for node in &mut self.nodes {
                node.supervise(self.world.elapsed(), &mut self.rng);
            }
        }
    }

    /// `check` says what is still missing.
    fn run_until(&mut self, goal: &str, check: impl Fn(&Self) -> Result<(), String>) {
        let deadline = self.world.elapsed() + RECOVERY_MAX;
        while let Err(missing) = check(self) {
            assert!(self.world.elapsed() < deadline, "no progress until {goal}: {missing}");
            self.run_for(TICK * 4);
        }
        self.note(format_args!("{goal}"));
    }

    fn note(&self, event: std::fmt::Arguments) {
        if self.transcript.is_some() {
            tracing::info!(target: "simulation", "{event}");
        }
    }
}

/// Between 1 ms and `max`, with each order of magnitude as likely as the next.
fn some_time(rng: &mut Rng, max: Duration) -> Duration {
    Duration::from_millis(1).mul_f64((max.as_millis() as f64).powf(rng.f64()))
}

fn pick<T: Copy>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())]
}
