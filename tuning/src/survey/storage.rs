//! What lies behind a directory: its mount, and the disks under any partitions, LVM and md.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use super::node_of_device;
use crate::text::{join, name_of};
use crate::{Error, Host};

const LAYERS_MAX: usize = 8;

#[derive(Clone, Debug, serde::Serialize)]
pub(crate) struct Directory {
    /// As the settings have it.
    pub path: PathBuf,
    /// If not, the rest is about where it would be made.
    pub exists: bool,
    pub mount: Option<Mount>,
    /// Such as `xfs on LVM vg-data on raid0 md0 on sda1 + sdb1`.
    pub stack: String,
    pub disks: Vec<Disk>,
    pub space: Option<Space>,
}

#[derive(Clone, Debug, serde::Serialize)]
pub(crate) struct Mount {
    pub point: PathBuf,
    pub filesystem: String,
    /// Both the mount's and the filesystem's.
    pub options: Vec<String>,
    source: String,
    /// `major:minor`
    number: String,
}

#[derive(Clone, Debug, serde::Serialize)]
pub(crate) struct Disk {
    pub name: String,
    pub medium: Medium,
    pub node: Option<usize>,
    /// Its directory in sysfs.
    #[serde(skip)]
    pub home: PathBuf,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Medium {
    Flash,
    Spinning,
    /// A hypervisor's, which says that it spins whatever is behind it.
    Virtual,
}

#[derive(Clone, Copy, Debug, serde::Serialize)]
pub(crate) struct Space {
    pub total_bytes: u64,
    pub free_bytes: u64,
}

impl Directory {
    pub fn read(host: &Host, path: &Path) -> Result<Self, Error> {
        let resolved = host.resolve(path).map_err(Error::during("follow", path))?;
        let mounts = host.text("/proc/self/mountinfo").unwrap_or_default();
        let mounts = mounts.lines().filter_map(Mount::parse);
        // Of several at one point, the last covers the others.
        let above = mounts.filter(|mount| resolved.starts_with(&mount.point));
        let mount = above.max_by_key(|mount| mount.point.components().count());

        let mut disks = Vec::new();
        let stack = match &mount {
            None => "an unknown filesystem".into(),
            Some(mount) => match mount.device(host) {
                Some(device) => {
                    format!("{} on {}", mount.filesystem, descend(host, &device, 0, &mut disks))
                }
                None => mount.filesystem.clone(),
            },
        };
        let blocks = host.locate_nearest(path).ok().and_then(|at| rustix::fs::statvfs(at).ok());
        let space = blocks.map(|blocks| Space {
            total_bytes: blocks.f_blocks.saturating_mul(blocks.f_frsize),
            free_bytes: blocks.f_bavail.saturating_mul(blocks.f_frsize),
        });
        Ok(Self { path: path.to_owned(), exists: host.has(path), mount, stack, disks, space })
    }

    /// The NUMA node of its disks, if they have the same.
    pub fn node(&self) -> Option<usize> {
        let mut nodes = BTreeSet::from_iter(self.disks.iter().map(|disk| disk.node));
        nodes.pop_first().flatten().filter(|_| nodes.is_empty())
    }
}

impl Mount {
    fn parse(line: &str) -> Option<Self> {
        let (mount, filesystem) = line.split_once(" - ")?;
        let (mount, filesystem) =
            (Vec::from_iter(mount.split(' ')), Vec::from_iter(filesystem.split(' ')));
        let (&[_, _, number, _, point, options, ..], &[filesystem, source, more_options, ..]) =
            (&mount[..], &filesystem[..])
        else {
            return None;
        };
        Some(Self {
            point: unescape(point).into(),
            filesystem: filesystem.into(),
            options: options.split(',').chain(more_options.split(',')).map(String::from).collect(),
            source: unescape(source),
            number: number.into(),
        })
    }

    pub fn has_option(&self, name: &str) -> bool {
        self.options.iter().any(|option| option == name)
    }

    /// Its block device in sysfs. Btrfs makes up a number, so the source is tried too.
    fn device(&self, host: &Host) -> Option<PathBuf> {
        let by_number = Path::new("/sys/dev/block").join(&self.number);
        let source = Some(&self.source).filter(|source| source.starts_with("/dev/"));
        let source = source.and_then(|source| host.resolve(source).ok());
        let by_name = source.map(|source| Path::new("/sys/class/block").join(name_of(&source)));
        let link = [by_number].into_iter().chain(by_name).find(|link| host.has(link))?;
        host.resolve(link).ok()
    }
}

fn unescape(field: &str) -> String {
    let escapes = [(r"\040", " "), (r"\011", "\t"), (r"\012", "\n"), (r"\134", r"\")];
    escapes.iter().fold(field.into(), |text, (escape, plain)| text.replace(escape, plain))
}

/// Adds the disks under a block device to `disks`, and describes the way down.
fn descend(host: &Host, device: &Path, depth: usize, disks: &mut Vec<Disk>) -> String {
    let name = name_of(device);
    let whole = device.parent().filter(|_| host.has(device.join("partition"))).unwrap_or(device);
    let slaves = whole.join("slaves");
    let members = host.names(&slaves).into_iter().flat_map(|it| host.resolve(slaves.join(it)));
    let members: Vec<_> = members.collect();
    if members.is_empty() || depth == LAYERS_MAX {
        if !disks.iter().any(|disk| disk.home == whole) {
            disks.push(Disk::read(host, whole));
        }
        return name;
    }
    let value = |file| host.value(whole.join(file));
    let layer = match (value("md/level"), value("dm/name"), value("dm/uuid")) {
        (Some(level), ..) => format!("{level} {name}"),
        (_, Some(name), Some(uuid)) if uuid.starts_with("LVM-") => format!("LVM {name}"),
        (_, Some(name), _) => format!("dm {name}"),
        _ => name,
    };
    let below = members.iter().map(|member| descend(host, member, depth + 1, disks));
    format!("{layer} on {}", join(below, " + "))
}

impl Disk {
    fn read(host: &Host, home: &Path) -> Self {
        let name = name_of(home);
        let is_emulated = host.value(home.join("device/vendor")).is_some_and(|vendor| {
            ["QEMU", "VMware", "Msft", "Google", "VBOX"].contains(&vendor.as_str())
        });
        let medium = if is_emulated || name.starts_with("vd") || name.starts_with("xvd") {
            Medium::Virtual
        } else if host.number(home.join("queue/rotational")) == Some(1) {
            Medium::Spinning
        } else {
            Medium::Flash
        };
        let node = node_of_device(host, home).or_else(|| node_of_controller(host, home));
        Self { name, medium, node, home: home.to_owned() }
    }
}

/// With native multipath an NVMe namespace is a virtual device, beside links to its controllers.
fn node_of_controller(host: &Host, namespace: &Path) -> Option<usize> {
    let subsystem = namespace.parent().filter(|it| name_of(it).starts_with("nvme-subsys"))?;
    let beside = host.names(subsystem).into_iter().filter(|name| name.starts_with("nvme"));
    let mut devices = beside.flat_map(|name| host.resolve(subsystem.join(name)));
    devices.find_map(|device| node_of_device(host, &device))
}
