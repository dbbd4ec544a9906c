//! What this process's control group allows it, in either version of cgroups.

use std::path::{Path, PathBuf};

use crate::{Cores, Host};

pub(super) fn cpuset(host: &Host) -> Option<Cores> {
    let read = |group: &PathBuf| {
        let second = host.cores(group.join("cpuset.cpus.effective"));
        second.or_else(|| host.cores(group.join("cpuset.effective_cpus")))
    };
    groups(host, "cpuset").iter().filter_map(read).find(|cores| !cores.is_empty())
}

/// In CPUs.
pub(super) fn quota(host: &Host) -> Option<f64> {
    let read = |group: &PathBuf| {
        let (quota, period): (u64, u64) = match host.value(group.join("cpu.max")) {
            Some(both) => {
                let (quota, period) = both.split_once(' ')?;
                (quota.parse().ok()?, period.parse().ok()?)
            }
            None => (
                host.number(group.join("cpu.cfs_quota_us"))?,
                host.number(group.join("cpu.cfs_period_us"))?,
            ),
        };
        (period > 0).then(|| quota as f64 / period as f64)
    };
    groups(host, "cpu").iter().filter_map(read).min_by(f64::total_cmp)
}

pub(super) fn memory_bytes_max(host: &Host) -> Option<u64> {
    let files = |group: PathBuf| ["memory.max", "memory.limit_in_bytes"].map(|it| group.join(it));
    groups(host, "memory").into_iter().flat_map(files).filter_map(|file| host.number(file)).min()
}

/// The directories of this process's group and of those above it, innermost first.
fn groups(host: &Host, controller: &str) -> Vec<PathBuf> {
    let text = host.text("/proc/self/cgroup").unwrap_or_default();
    let memberships = text.lines().filter_map(|line| line.split_once(':')?.1.split_once(':'));
    // Version 1 has a tree for each controller, and version 2 one with no name.
    let tree_of = |wanted: &str| {
        let has_it = |(names, _): &(&str, &str)| names.split(',').any(|name| name == wanted);
        let (_, path) = memberships.clone().find(has_it)?;
        let tree = Path::new("/sys/fs/cgroup").join(wanted);
        let above = Path::new(path.trim_start_matches('/')).ancestors();
        Some(above.map(|group| tree.join(group)).collect())
    };
    tree_of(controller).or_else(|| tree_of("")).unwrap_or_default()
}
