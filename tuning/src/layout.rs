//! Which cores do what: as the planner proposes it, or as a broker's settings have it.

use std::path::PathBuf;

use crate::{Broker, Cores, Error};

#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize)]
pub struct Layout {
    /// One shard on each.
    pub shards: Cores,
    pub control: Cores,
    /// For io_uring's kernel workers.
    pub workers: Cores,
    /// For each of `log.dirs`, the cores whose shards own its partitions. Empty means any.
    pub near: Vec<(PathBuf, Cores)>,
}

impl Layout {
    /// What the broker does when it is started with the affinity `allowed`.
    pub fn of(broker: &Broker, allowed: &Cores) -> Self {
        let cores = broker.shard_cores.clone().or(allowed);
        Self {
            control: broker.control_cores.clone().or(&cores),
            workers: broker.worker_cores.clone().or(&cores),
            shards: if broker.has_shards { cores } else { Cores::default() },
            near: if broker.has_shards { broker.log_dirs.clone() } else { Vec::new() },
        }
    }

    /// Refuses a layout that names a core which is not to be had.
    pub fn verify(&self, allowed: &Cores) -> Result<(), Error> {
        for (key, cores) in self.settings() {
            if let Some(core) = (cores - allowed).first() {
                return Err(Error::Refused(format!(
                    "{key} names core {core}, and this process may use only {allowed}: the core is \
                     offline or missing, or outside its affinity (taskset; systemd: CPUAffinity)"
                )));
            }
        }
        for (directory, cores) in &self.near {
            if let Some(core) = (cores - &self.shards).first() {
                return Err(Error::Refused(format!(
                    "shard.log.dir.cores gives {directory:?} core {core}, and shards run only on {}",
                    self.shards
                )));
            }
        }
        Ok(())
    }

    /// Where the kernel's workers for the shard on `core` run: on its NUMA node, if they may.
    pub fn workers_for(&self, core: usize, node_of: impl Fn(usize) -> Option<usize>) -> Cores {
        let node = node_of(core);
        let local = self.workers.iter().filter(|&worker| node_of(worker) == node);
        Cores::from_iter(local).or(&self.workers)
    }

    /// The shards that no directory lets own a partition.
    pub fn shards_without_directory(&self) -> Cores {
        let is_served = |core| self.near.iter().any(|(_, to)| to.is_empty() || to.contains(core));
        self.shards.iter().filter(|&core| !is_served(core)).collect()
    }

    pub(crate) fn settings(&self) -> [(&'static str, &Cores); 3] {
        [
            ("shard.cores", &self.shards),
            ("shard.control.cores", &self.control),
            ("shard.worker.cores", &self.workers),
        ]
    }

    pub(crate) fn all(&self) -> Cores {
        &(&self.shards | &self.control) | &self.workers
    }

    /// The cores that are kept for the network's interrupts: those of the control work, or else
    /// whatever the broker leaves alone. Empty if the shards must take them.
    pub(crate) fn kept_for_interrupts(&self, usable: &Cores) -> Cores {
        (&self.control - &self.shards).or(&(usable - &self.all()))
    }
}
