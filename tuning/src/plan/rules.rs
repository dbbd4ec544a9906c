//! The planner's rules: a survey in, a layout and its reasons out.

use std::collections::BTreeSet;

use super::Choice;
use crate::survey::{Cpus, Directory, Survey};
use crate::text::{count, join};
use crate::{Broker, Cores, Layout};

/// With no more CPUs than this, none can be spared for interrupts.
const SHARED_CPUS_MAX: usize = 4;
/// With fewer physical cores than this, a whole one is too much to give to anything but shards.
const WHOLE_CORES_MIN: usize = 8;
const CORES_PER_INTERRUPT_CORE: usize = 16;
/// How much busier than others some shards may get, for the sake of being near their disks.
const IMBALANCE_MAX: f64 = 1.5;

pub(crate) struct Proposal {
    pub layout: Layout,
    pub choices: Vec<Choice>,
    pub notes: Vec<String>,
}

/// Some cores, and the reason for them.
type Share = (Cores, String);

struct Roles {
    shards: Share,
    workers: Share,
    /// Interrupts go with it.
    control: Share,
}

pub(crate) fn propose(survey: &Survey, broker: &Broker) -> Proposal {
    let cpus = &survey.cpus;
    let mut notes = Vec::new();
    if cpus.usable != cpus.online {
        notes.push(format!(
            "This process's cpuset or affinity leaves it CPUs {} of {}, so the plan keeps to them.",
            cpus.usable, cpus.online
        ));
    }
    let (isolated, ordinary) = (&cpus.usable & &cpus.isolated, &cpus.usable - &cpus.isolated);
    let mut roles = if isolated.len() >= ordinary.len() {
        on_isolated(isolated, ordinary)
    } else {
        if !isolated.is_empty() {
            notes.push(format!(
                "CPUs {isolated} are isolated, and too few to be meant for the shards, so the plan \
                 leaves them alone."
            ));
        }
        on_ordinary(survey, ordinary)
    };
    fit_quota(cpus, &mut roles.shards);

    let Roles { shards, workers, control } = roles;
    let log_dirs = &survey.directories[..broker.log_dirs.len()];
    let near = near_disks(cpus, &shards.0, log_dirs);
    let paths = || log_dirs.iter().map(|dir| dir.path.clone());
    let layout = Layout {
        shards: shards.0.clone(),
        control: control.0.clone(),
        workers: workers.0.clone(),
        near: paths().zip(near.iter().map(|(cores, _)| cores.clone())).collect(),
    };
    let roles = [
        (count(shards.0.len(), "shard"), shards),
        ("kernel workers".into(), workers),
        ("interrupts, control".into(), control),
    ];
    let directories = paths().map(|path| path.display().to_string()).zip(near);
    let choice = |(what, (cores, reason))| Choice { what, cores, reason };
    Proposal { layout, choices: roles.into_iter().chain(directories).map(choice).collect(), notes }
}

fn on_isolated(isolated: Cores, ordinary: Cores) -> Roles {
    let workers = "With the shards: nothing is balanced among isolated CPUs, and the others are \
                   too few to copy all the data.";
    let control = if ordinary.is_empty() {
        (isolated.clone(), "Shared with the shards, since there is no other CPU.".into())
    } else {
        (ordinary, "The CPUs that are not isolated, where the rest of the system runs.".into())
    };
    Roles {
        shards: (isolated.clone(), "One on each isolated CPU, which nothing else uses.".into()),
        workers: (isolated, workers.into()),
        control,
    }
}

fn on_ordinary(survey: &Survey, usable: Cores) -> Roles {
    const WITH_SHARDS: &str =
        "With the shards: their work rises and falls with the shards', and they sleep when idle.";
    if usable.len() <= SHARED_CPUS_MAX {
        let control = format!(
            "Shared with the shards: of {}, none can be spared.",
            count(usable.len(), "CPU")
        );
        return Roles {
            shards: (usable.clone(), "One on each CPU.".into()),
            workers: (usable.clone(), WITH_SHARDS.into()),
            control: (usable, control),
        };
    }
    let control = keep_for_interrupts(survey, &usable);
    let rest = &usable - &control.0;
    let cores = survey.cpus.by_core(&rest);
    if cores.len() < WHOLE_CORES_MIN || cores.iter().any(|core| core.len() == 1) {
        let shards = (rest.clone(), "One on each CPU that is left.".into());
        return Roles { shards, workers: (rest, WITH_SHARDS.into()), control };
    }
    let shards: Cores = cores.iter().filter_map(Cores::first).collect();
    let why_shards = "One on each physical core that is left, so that no two compete for a core.";
    let why_workers = "The shards' SMT siblings, where they copy data to and from the page cache \
                       without preempting a shard.";
    Roles {
        workers: (&rest - &shards, why_workers.into()),
        shards: (shards, why_shards.into()),
        control,
    }
}

/// The first cores of the nodes that have network cards.
fn keep_for_interrupts(survey: &Survey, usable: &Cores) -> Share {
    const WHY: &str = "so that packets and heartbeats neither disturb a shard nor wait for one";
    let cpus = &survey.cpus;
    let nodes = BTreeSet::from_iter(survey.nics.iter().map(|nic| nic.node));
    let local = nodes.into_iter().map(|node| cpus.on_node(usable, node));
    let mut pools: Vec<_> = local.filter(|pool| !pool.is_empty()).collect();
    let place = match &pools[..] {
        [_, ..] if cpus.nodes.len() > 1 => ", beside the network cards",
        _ => "",
    };
    if pools.is_empty() {
        pools.push(usable.clone());
    }
    let core_count = cpus.by_core(usable).len();
    if core_count < WHOLE_CORES_MIN {
        return (pools[0].iter().take(1).collect(), format!("One CPU{place}, {WHY}."));
    }
    let wanted = core_count.div_ceil(CORES_PER_INTERRUPT_CORE).max(pools.len());
    // A node keeps half of its cores for shards, and a host with many small ones three quarters.
    let half = |mut cores: Vec<Cores>| cores.drain(..cores.len().div_ceil(2)).collect();
    let offered = in_turn(pools.iter().map(|pool| half(cpus.by_core(pool))).collect());
    let kept: Vec<_> = offered.into_iter().take(wanted.min(core_count / 4)).collect();
    let reason = format!("{} of {core_count}{place}, {WHY}.", count(kept.len(), "physical core"));
    (kept.iter().flat_map(Cores::iter).collect(), reason)
}

/// Leaves as many shards as the quota pays for, spread over the nodes and physical cores.
fn fit_quota(cpus: &Cpus, (shards, reason): &mut Share) {
    let Some(quota) = cpus.quota else { return };
    let paid_for = (quota as usize).max(1);
    if paid_for >= shards.len() {
        return;
    }
    let of_node = |node: &Cores| {
        in_turn(cpus.by_core(&(node & shards)).iter().map(|it| it.iter().collect()).collect())
    };
    let spread = in_turn(cpus.nodes.values().map(of_node).collect());
    *shards = spread.into_iter().take(paid_for).collect();
    *reason = format!(
        "The control group's quota is {quota:.1} CPUs. More shards would use it up early in each \
         period, and then all would stand still."
    );
}

/// For each directory, the shards on the node of its disks, unless that loads them unevenly.
fn near_disks(cpus: &Cpus, shards: &Cores, directories: &[Directory]) -> Vec<Share> {
    let local: Vec<_> = directories.iter().map(|dir| cpus.on_node(shards, dir.node())).collect();
    // Partitions are spread evenly over the directories, so a shard's load is its share of them.
    let load_of = |shard| {
        let sets = local.iter().map(|cores| if cores.is_empty() { shards } else { cores });
        sets.filter(|set| set.contains(shard)).map(|set| 1.0 / set.len() as f64).sum::<f64>()
    };
    let least = shards.iter().map(load_of).fold(f64::INFINITY, f64::min);
    let is_even = shards.iter().all(|shard| load_of(shard) <= least * IMBALANCE_MAX);
    let nodes = BTreeSet::from_iter(shards.iter().map(|shard| cpus.node_of(shard)));

    let choose = |(dir, local): (&Directory, &Cores)| {
        let any = |reason: String| (Cores::default(), reason);
        let disks = join(dir.disks.iter().map(|disk| &disk.name), " + ");
        match dir.node() {
            _ if nodes.len() == 1 => any("All the shards are on one NUMA node.".into()),
            None if dir.disks.iter().all(|disk| disk.node.is_none()) => {
                any("The host does not say which node its storage is on.".into())
            }
            None => any(format!("It spans NUMA nodes, on {disks}.")),
            Some(node) if local.is_empty() => any(format!("Its node, {node}, has no shard.")),
            Some(node) if !is_even => any(format!(
                "It is on node {node}, but the disks are spread so unevenly that keeping to \
                 their nodes would leave some shards with too little to do."
            )),
            Some(node) => (
                local.clone(),
                format!("The shards on node {node}, with {disks}, so its pages stay on that node."),
            ),
        }
    };
    directories.iter().zip(&local).map(choose).collect()
}

/// The first of each list, then the second of each, and so on.
fn in_turn<T>(lists: Vec<Vec<T>>) -> Vec<T> {
    let mut ranked: Vec<_> = lists.into_iter().flat_map(|it| it.into_iter().enumerate()).collect();
    ranked.sort_by_key(|(rank, _)| *rank);
    ranked.into_iter().map(|(_, item)| item).collect()
}
