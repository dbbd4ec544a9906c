//! A machine, and what can befall it and its process.

use std::cell::{Cell, RefCell};
use std::net::{IpAddr, Ipv4Addr};
use std::rc::Rc;

use super::disk::Drive;
use super::executor::Group;
use super::network::Sockets;
use super::{Shared, SimHost};

/// Clones are handles on the same machine. Its disk is reached through the methods in `disk.rs`.
#[derive(Clone)]
pub(crate) struct Machine(pub(super) Rc<State>);

pub(super) struct State {
    pub(super) world: Rc<Shared>,
    pub(super) name: String,
    pub(super) address: IpAddr,
    pub(super) powered: Cell<bool>,
    pub(super) skew_ms: Cell<i64>,
    pub(super) drive: Drive,
    pub(super) sockets: Sockets,
    boot_id: Cell<u128>,
    process: RefCell<Option<Rc<Group>>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Crash {
    /// The process dies. The kernel keeps what was written, and closes the sockets.
    Kill,
    /// The machine falls silent, and what was not synced may be lost.
    PowerCut,
}

impl Machine {
    pub(super) fn new(world: &Rc<Shared>, name: &str) -> Self {
        let machine = Self(Rc::new(State {
            world: Rc::clone(world),
            name: name.to_owned(),
            address: Ipv4Addr::from_bits(0x0a00_0001 + world.links.machine_count() as u32).into(),
            powered: Cell::new(true),
            skew_ms: Cell::default(),
            drive: Drive::default(),
            sockets: Sockets::default(),
            boot_id: Cell::new(world.executor.rng().u128(..)),
            process: RefCell::default(),
        }));
        world.links.add(&machine);
        machine
    }

    /// Starts a process, first bringing the power back if it is off.
    pub(crate) fn start(&self) -> SimHost {
        assert!(!self.is_running(), "{} already runs a process", self.name());
        self.restore_power();
        let group = Rc::new(Group::named(self.name()));
        self.0.process.replace(Some(Rc::clone(&group)));
        SimHost { machine: self.clone(), group }
    }

    pub(crate) fn crash(&self, crash: Crash) {
        let State { world, drive, sockets, .. } = &*self.0;
        // Doomed first and dropped last, so that nothing its tasks do on the way out has an effect.
        let process = self.0.process.take().inspect(|group| group.doom());
        drive.interrupt(&world.executor);
        if crash == Crash::PowerCut && self.0.powered.replace(false) {
            drive.lose_power(&world.executor);
            self.0.boot_id.set(world.executor.rng().u128(..));
        }
        sockets.abandon(crash);
        process.inspect(|group| world.executor.kill(group));
    }

    pub(crate) fn kill(&self) {
        self.crash(Crash::Kill);
    }

    pub(crate) fn cut_power(&self) {
        self.crash(Crash::PowerCut);
    }

    /// Boots the machine without starting a process, so that it refuses connections.
    pub(crate) fn restore_power(&self) {
        if !self.0.powered.replace(true) {
            self.0.world.links.release();
        }
    }

    /// Stops the process as SIGSTOP does. Its disk calls finish, and its sockets take what fits.
    pub(crate) fn pause(&self) {
        self.0.process.borrow().as_ref().inspect(|group| group.set_paused(true));
    }

    pub(crate) fn resume(&self) {
        self.0.process.borrow().as_ref().inspect(|group| group.set_paused(false));
    }

    /// A paused process counts as running.
    pub(crate) fn is_running(&self) -> bool {
        self.0.process.borrow().is_some()
    }

    pub(crate) fn name(&self) -> &str {
        &self.0.name
    }

    /// Changes with every power cut.
    pub(crate) fn boot_id(&self) -> u128 {
        self.0.boot_id.get()
    }

    /// Sets how far ahead the wall clock is.
    pub(crate) fn skew_clock(&self, skew_ms: i64) {
        self.0.skew_ms.set(skew_ms);
    }
}
