//! A simulated host: machines with their clocks, disks and network, all driven by one seed.
//!
//! A [`World`] holds [`Machine`]s. Starting one gives a [`SimHost`], the process, whose clones are
//! its threads. Everything runs on the caller's thread, so a seed replays exactly as long as the
//! code under test takes its time and randomness from the host and iterates no randomly keyed map.

#[cfg(test)]
mod cluster;
mod disk;
mod executor;
mod files;
mod host;
mod machine;
mod network;
mod pipe;
pub(crate) mod process;
#[cfg(test)]
mod tests;

use std::cell::Cell;
use std::rc::Rc;
use std::time::Duration;

use executor::Executor;
pub(crate) use host::{SimHost, WALL_MS_AT_START};
pub(crate) use machine::{Crash, Machine};
use network::Links;

/// One run. Dropping it drops every task, and prints the seed if a panic is the cause.
pub(crate) struct World {
    seed: u64,
    shared: Rc<Shared>,
}

/// What all the machines of a world have in common.
struct Shared {
    executor: Executor,
    links: Links,
    conditions: Cell<Conditions>,
}

/// How the disks and the network behave. Each delay is drawn evenly up to its limit.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Conditions {
    pub(crate) disk_delay_max: Duration,
    pub(crate) sync_delay_max: Duration,
    pub(crate) slow_sync_chance: f64,
    pub(crate) slow_sync_delay_max: Duration,
    pub(crate) network_delay_max: Duration,
    /// The chance that a packet is lost, which holds up its stream until it is sent again.
    pub(crate) loss_chance: f64,
    pub(crate) retransmission_delay_max: Duration,
    /// The chance that a send resets its connection.
    pub(crate) reset_chance: f64,
    /// How much may be sent and not yet read, in each direction of a connection.
    pub(crate) socket_buffer_bytes: usize,
}

impl Default for Conditions {
    fn default() -> Self {
        Self {
            disk_delay_max: Duration::from_micros(200),
            sync_delay_max: Duration::from_millis(3),
            slow_sync_chance: 0.0,
            slow_sync_delay_max: Duration::from_secs(2),
            network_delay_max: Duration::from_micros(500),
            loss_chance: 0.0,
            retransmission_delay_max: Duration::from_millis(400),
            reset_chance: 0.0,
            socket_buffer_bytes: 256 * 1024,
        }
    }
}

impl World {
    pub(crate) fn new(seed: u64) -> Self {
        // Libraries draw from the thread's generator, to race futures for instance.
        fastrand::seed(seed);
        let executor = Executor::new(seed);
        let shared = Shared { executor, links: Links::default(), conditions: Cell::default() };
        Self { seed, shared: Rc::new(shared) }
    }

    /// Adds a machine with an empty disk and no process. Others connect to it by `name`.
    pub(crate) fn machine(&self, name: &str) -> Machine {
        Machine::new(&self.shared, name)
    }

    pub(crate) fn change_conditions(&self, change: impl FnOnce(&mut Conditions)) {
        let mut conditions = self.shared.conditions.get();
        change(&mut conditions);
        self.shared.conditions.set(conditions);
    }

    /// A generator of the test's own, which follows from the seed.
    pub(crate) fn rng(&self) -> fastrand::Rng {
        self.shared.executor.rng().fork()
    }

    /// Polls one task or fires one event. Returns false if nothing is left to happen.
    pub(crate) fn step(&self) -> bool {
        self.shared.executor.step(Duration::MAX)
    }

    /// Like `step`, but when nothing happens by `elapsed`, moves the clock there and returns false.
    pub(crate) fn step_until(&self, elapsed: Duration) -> bool {
        self.shared.executor.step(elapsed)
    }

    pub(crate) fn run_for(&self, duration: Duration) {
        let end = self.elapsed() + duration;
        while self.step_until(end) {}
    }

    /// Runs the world until `future`, which belongs to no process, is done. Panics on a deadlock.
    pub(crate) fn block_on<T>(&self, future: impl Future<Output = T>) -> T {
        self.shared.executor.block_on(None, future).expect("only a process can be killed")
    }

    /// The virtual time since the world began.
    pub(crate) fn elapsed(&self) -> Duration {
        self.shared.executor.elapsed()
    }

    /// Sets the number of further steps after which the run is reported as a livelock.
    pub(crate) fn limit_steps(&self, steps: u64) {
        self.shared.executor.limit_steps(steps);
    }

    /// A hash of what ran when, and of all that was written and sent.
    pub(crate) fn trace(&self) -> u64 {
        self.shared.executor.trace()
    }

    /// The machine whose task was polled last.
    pub(crate) fn last_to_run(&self) -> protocol::Str {
        self.shared.executor.last_to_run()
    }

    /// Holds what `from` sends to `to` until the link is healed. The other way is left as it is.
    pub(crate) fn cut(&self, from: &Machine, to: &Machine) {
        self.shared.links.cut(from, to);
    }

    /// Cuts both ways.
    pub(crate) fn partition(&self, one: &Machine, other: &Machine) {
        self.cut(one, other);
        self.cut(other, one);
    }

    /// Heals both ways.
    pub(crate) fn heal(&self, one: &Machine, other: &Machine) {
        self.shared.links.heal(one, other);
    }

    pub(crate) fn heal_all(&self) {
        self.shared.links.heal_all();
    }
}

impl Drop for World {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("the simulation failed with seed {} at {:?}", self.seed, self.elapsed());
        }
        // Tasks, events and machines all refer back to what holds them.
        self.shared.links.take_machines().iter().for_each(Machine::cut_power);
        self.shared.links.heal_all();
        self.shared.executor.clear();
    }
}
