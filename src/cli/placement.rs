//! Where a node's threads run: the layout of its settings, checked against this host.

use std::collections::BTreeMap;

use rustix::thread::{CpuSet, sched_setaffinity};
use shards::Placement;
use tuning::{Cores, Layout};

use super::{Failure, tune};
use crate::config::Settings;

pub(super) struct Placements {
    layout: Layout,
    /// The NUMA node of each core, on a kernel that has nodes.
    nodes: BTreeMap<usize, usize>,
}

impl Placements {
    pub(super) fn choose(settings: &Settings) -> Result<Self, Failure> {
        let allowed = Cores::from_iter(shards::allowed_cores()?);
        let layout = Layout::of(&tune::broker(settings), &allowed);
        layout.verify(&allowed)?;
        let nodes = allowed.iter().filter_map(|core| Some((core, shards::node_of(core)?)));
        Ok(Self { layout, nodes: nodes.collect() })
    }

    pub(super) fn shard_cores(&self) -> Vec<usize> {
        self.layout.shards.iter().collect()
    }

    pub(super) fn shards(&self) -> impl Iterator<Item = Placement> {
        self.layout.shards.iter().enumerate().map(|(index, core)| Placement {
            name: format!("shard-{index}"),
            core: Some(core),
            worker_cores: self.workers_for(core).iter().collect(),
        })
    }

    pub(super) fn control(&self, name: &str) -> Placement {
        let worker_cores = self.layout.control.iter().collect();
        Placement { name: name.into(), core: None, worker_cores }
    }

    /// Runs `start` so that the threads which it starts inherit the control cores. The main
    /// thread cannot lend them: its own affinity is what the process is allowed.
    pub(super) fn on_control_cores<T: Send>(&self, start: impl FnOnce() -> T + Send) -> T {
        let mut cores = CpuSet::new();
        self.layout.control.iter().for_each(|core| cores.set(core));
        let confined = || {
            // On failure they run anywhere, which is slower but right.
            _ = sched_setaffinity(None, &cores);
            start()
        };
        let outcome = std::thread::scope(|scope| scope.spawn(confined).join());
        outcome.unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    }

    pub(super) fn log(&self) {
        let Layout { shards, control, near, .. } = &self.layout;
        let version = env!("CARGO_PKG_VERSION");
        let count = format!("{} shard{}", shards.len(), if shards.len() == 1 { "" } else { "s" });
        tracing::info!("shardlog {version} has {count}, and does control work on cores {control}");
        let mut by_node = BTreeMap::<_, Vec<_>>::new();
        shards.iter().for_each(|core| by_node.entry(self.nodes.get(&core)).or_default().push(core));
        for (node, cores) in by_node {
            let (workers, cores) = (self.workers_for(cores[0]), Cores::from_iter(cores));
            let node = node.map(|node| format!(" of NUMA node {node}")).unwrap_or_default();
            tracing::info!(
                "shards run on cores {cores}{node}, and their kernel workers on {workers}"
            );
        }
        for (directory, cores) in near.iter().filter(|(_, cores)| !cores.is_empty()) {
            tracing::info!("the partitions in {directory:?} go to the shards on cores {cores}");
        }
        let idle = self.layout.shards_without_directory();
        if !idle.is_empty() {
            tracing::warn!("shard.log.dir.cores gives no directory to the shards on cores {idle}");
        }
    }

    fn workers_for(&self, core: usize) -> Cores {
        self.layout.workers_for(core, |core| self.nodes.get(&core).copied())
    }
}
