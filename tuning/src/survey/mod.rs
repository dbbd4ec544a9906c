//! What a host has: its CPUs and memory, what lies behind each directory, and its network cards.

mod cgroup;
mod cpus;
mod network;
mod storage;

use std::path::Path;

pub(crate) use cpus::Cpus;
pub(crate) use network::Nic;
pub(crate) use storage::{Directory, Disk, Medium, Mount, Space};

use crate::text::KIB;
use crate::{Broker, Error, Host};

#[derive(Debug)]
pub(crate) struct Survey {
    pub cpus: Cpus,
    /// The machine's.
    pub memory_bytes: Option<u64>,
    /// The control group's.
    pub memory_bytes_max: Option<u64>,
    /// `log.dirs`, and then the metadata's.
    pub directories: Vec<Directory>,
    pub nics: Vec<Nic>,
}

impl Survey {
    pub fn take(host: &Host, broker: &Broker) -> Result<Self, Error> {
        let directories = broker.directories().map(|path| Directory::read(host, path));
        Ok(Self {
            cpus: Cpus::read(host)?,
            memory_bytes: memory_field(host, "MemTotal:"),
            memory_bytes_max: cgroup::memory_bytes_max(host),
            directories: directories.collect::<Result<_, _>>()?,
            nics: network::read(host),
        })
    }

    /// Each disk that holds a directory, once.
    pub fn disks(&self) -> Vec<&Disk> {
        let mut disks: Vec<_> = self.directories.iter().flat_map(|dir| &dir.disks).collect();
        disks.sort_by_key(|disk| &disk.name);
        disks.dedup_by_key(|disk| &disk.name);
        disks
    }
}

/// A line of `/proc/meminfo`, in bytes.
pub(crate) fn memory_field(host: &Host, label: &str) -> Option<u64> {
    host.field("/proc/meminfo", label)?.first()?.parse::<u64>().ok()?.checked_mul(KIB)
}

/// The NUMA node of a device in sysfs, which only its PCI function knows.
fn node_of_device(host: &Host, device: &Path) -> Option<usize> {
    device.ancestors().find_map(|above| host.value(above.join("numa_node")))?.parse().ok()
}
