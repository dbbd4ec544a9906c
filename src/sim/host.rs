//! A simulated process: its tasks and its clock.

use std::rc::Rc;
use std::time::{Duration, Instant};

use super::Machine;
use super::executor::{Executor, Group};
use crate::host::{Clock, Host};

pub(crate) const WALL_MS_AT_START: i64 = 1_800_000_000_000;

/// A thread of one process. Once that is dead, its disk and network calls never end.
#[derive(Clone)]
pub(crate) struct SimHost {
    pub(super) machine: Machine,
    pub(super) group: Rc<Group>,
}

impl SimHost {
    /// Runs the world until `future`, a task of this process, is done. None if the process dies.
    pub(crate) fn block_on<T>(&self, future: impl Future<Output = T>) -> Option<T> {
        self.executor().block_on(Some(&self.group), future)
    }

    pub(crate) fn machine(&self) -> &Machine {
        &self.machine
    }

    pub(super) fn executor(&self) -> &Executor {
        &self.machine.0.world.executor
    }

    pub(super) async fn stop_if_dead(&self) {
        if self.group.is_dead() {
            std::future::pending().await
        }
    }
}

impl Host for SimHost {
    fn spawn(&self, task: impl Future<Output = ()> + 'static) {
        self.executor().spawn(&self.group, task);
    }

    fn random(&self) -> u128 {
        self.executor().rng().u128(..)
    }

    /// Simulated time passes only while every task waits.
    fn busy_time(&self) -> Duration {
        Duration::ZERO
    }
}

impl Clock for SimHost {
    fn now(&self) -> Instant {
        self.executor().now()
    }

    fn wall_ms(&self) -> i64 {
        let elapsed_ms = self.executor().elapsed().as_millis() as i64;
        WALL_MS_AT_START + elapsed_ms + self.machine.0.skew_ms.get()
    }

    fn sleep_until(&self, deadline: Instant) -> impl Future<Output = ()> {
        self.executor().sleep_until(deadline)
    }

    fn background_turn(&self) -> impl Future<Output = ()> {
        futures_lite::future::yield_now()
    }
}
