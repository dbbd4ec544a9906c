//! The CPUs: their nodes and siblings, and which of them this process may have.

use std::collections::BTreeMap;
use std::path::Path;

use super::cgroup;
use crate::{Cores, Error, Host};

const CPUS: &str = "/sys/devices/system/cpu";
const NODES: &str = "/sys/devices/system/node";

#[derive(Clone, Debug, serde::Serialize)]
pub(crate) struct Cpus {
    pub online: Cores,
    /// What a broker started from here would be allowed.
    pub affinity: Cores,
    /// What it could be allowed: the same, and the isolated CPUs of its cpuset.
    pub usable: Cores,
    /// Those that the scheduler leaves alone (`isolcpus`).
    pub isolated: Cores,
    /// How many CPUs' worth of time the control group gets.
    pub quota: Option<f64>,
    /// The NUMA nodes that have CPUs.
    pub nodes: BTreeMap<usize, Cores>,
    /// The CPUs of each physical core: several, with SMT.
    pub physical: Vec<Cores>,
}

impl Cpus {
    pub(super) fn read(host: &Host) -> Result<Self, Error> {
        let list = Path::new(CPUS).join("online");
        let online = host.text(&list).map_err(Error::during("read the host's", &list))?;
        let online = Cores::parse(&online).filter(|online| !online.is_empty());
        let online = online.ok_or_else(|| Error::Refused(format!("{list:?} lists no CPU")))?;
        let within = |cores: Option<Cores>, bound: &Cores| &cores.unwrap_or_default() & bound;

        let cpuset = within(cgroup::cpuset(host), &online).or(&online);
        let affinity = host.field("/proc/self/status", "Cpus_allowed_list:");
        let affinity = affinity.and_then(|words| Cores::parse(&words.concat()));
        let affinity = within(affinity, &cpuset).or(&cpuset);
        let isolated = within(host.cores(format!("{CPUS}/isolated")), &online);
        // No process starts with the isolated CPUs. Any other gap in the affinity was meant.
        let usable = if affinity == &cpuset - &isolated { cpuset } else { affinity.clone() };

        let node = |name: String| {
            let cores = within(host.cores(format!("{NODES}/{name}/cpulist")), &online);
            Some((name.strip_prefix("node")?.parse().ok()?, cores)).filter(|it| !it.1.is_empty())
        };
        let mut nodes: BTreeMap<usize, _> = host.names(NODES).into_iter().flat_map(node).collect();
        if nodes.is_empty() {
            nodes.insert(0, online.clone());
        }
        let core = |cpu| {
            let siblings = host.cores(format!("{CPUS}/cpu{cpu}/topology/thread_siblings_list"));
            let core = &within(siblings, &online) | &Cores::from_iter([cpu]);
            (core.first() == Some(cpu)).then_some(core)
        };
        let physical = online.iter().filter_map(core).collect();
        Ok(Self { quota: cgroup::quota(host), online, affinity, usable, isolated, nodes, physical })
    }

    pub fn node_of(&self, cpu: usize) -> Option<usize> {
        self.nodes.iter().find(|(_, cores)| cores.contains(cpu)).map(|(&node, _)| node)
    }

    /// Those of `cpus` that are on `node`.
    pub fn on_node(&self, cpus: &Cores, node: Option<usize>) -> Cores {
        node.and_then(|node| self.nodes.get(&node)).map(|all| all & cpus).unwrap_or_default()
    }

    /// `cpus`, grouped by physical core.
    pub fn by_core(&self, cpus: &Cores) -> Vec<Cores> {
        self.physical.iter().map(|core| core & cpus).filter(|core| !core.is_empty()).collect()
    }
}
