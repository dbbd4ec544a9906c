//! Each verb on three made-up hosts, and those that only read on this one.

mod apply;
mod check;
mod disks;
mod plan;
mod tree;

use std::path::PathBuf;

use tree::Tree;

use crate::{Broker, Cores};

const XFS: &str = "xfs /dev/any rw,attr2";
const NVME: &str = "[none] mq-deadline ";

fn cores(list: &str) -> Cores {
    Cores::parse(list).unwrap()
}

fn broker(log_dirs: &[&str]) -> Broker {
    Broker {
        has_shards: true,
        log_dirs: log_dirs.iter().map(|path| (PathBuf::from(path), Cores::default())).collect(),
        shard_memory_bytes: 320 << 20,
        ..Broker::default()
    }
}

/// The broker once the plan's lines are in its file.
fn planned(tree: &Tree, broker: &Broker) -> Broker {
    let layout = crate::plan(&tree.host(), broker).unwrap().layout;
    Broker {
        shard_cores: layout.shards,
        control_cores: layout.control,
        worker_cores: layout.workers,
        log_dirs: layout.near,
        ..broker.clone()
    }
}

fn hosts() -> [(Tree, Broker); 3] {
    [small_vm(), one_socket(), two_sockets()]
}

/// Two CPUs, and virtio for its one disk and its network.
fn small_vm() -> (Tree, Broker) {
    let mut tree = Tree::new(1, 2, 1, 4);
    let parent = format!("{}/virtio1/block", tree.pci(2, -1));
    let disk = tree.disk(&parent, "vda", "254:0", "none [mq-deadline] kyber ");
    tree.partition(&disk, "vda1", "254:1");
    tree.mount("254:1", "/", "rw,relatime", "ext4 /dev/vda1 rw,discard");
    let pci = tree.pci(3, -1);
    let irqs = ["config", "input.0", "output.0", "input.1", "output.1"];
    tree.nic(&pci, &format!("{pci}/virtio2"), "eth0", 2, &irqs.map(|it| format!("virtio2-{it}")));
    (tree, broker(&["/var/lib/shardlog"]))
}

/// Sixteen cores without SMT, and two NVMe disks: one plain, and one with native multipath.
fn one_socket() -> (Tree, Broker) {
    let mut tree = Tree::new(1, 16, 1, 64);
    tree.governors("powersave");
    let parent = format!("{}/nvme/nvme0", tree.pci(1, 0));
    tree.disk(&parent, "nvme0n1", "259:0", "none [mq-deadline] ");
    multipath_nvme(&tree, 1, 0);
    tree.mount("259:0", "/data/a", "rw,noatime", XFS);
    tree.mount("259:1", "/data/b", "rw,noatime", XFS);
    let pci = tree.pci(0x41, 0);
    let mut irqs = vec!["i40e-0000:41:00.0:misc".to_owned()];
    irqs.extend((0..4).map(|queue| format!("i40e-eno1-TxRx-{queue}")));
    tree.nic(&pci, &pci, "eno1", 4, &irqs);
    (tree, broker(&["/data/a", "/data/b"]))
}

/// Twice twelve cores with SMT. Each node has two directories and one card of a bond.
fn two_sockets() -> (Tree, Broker) {
    let mut tree = Tree::new(2, 12, 2, 256);
    tree.governors("powersave");
    tree.put(format!("{}/current_clocksource", tree::CLOCK), "hpet");

    let nvme = |index: u8, node| {
        let parent = format!("{}/nvme/nvme{index}", tree.pci(index + 1, node));
        tree.disk(&parent, &format!("nvme{index}n1"), &format!("259:{index}"), NVME)
    };
    tree.partition(&nvme(0, 0), "nvme0n1p1", "259:10");
    tree.mount("259:10", "/data/a", "rw,noatime", XFS);

    let parent = format!("{}/host0/target0:0:0/0:0:0:0/block", tree.pci(0x18, 0));
    tree.disk(&parent, "sda", "8:0", "[none] mq-deadline bfq ");
    tree.mount("8:0", "/data/b", "rw,noatime", XFS);

    let member = tree.partition(&nvme(2, 1), "nvme2n1p1", "259:12");
    let array = tree.stacked("md0", "9:0", &[&member, &nvme(3, 1)]);
    tree.put(format!("{array}/md/level"), "raid0");
    let volume = tree.stacked("dm-0", "253:0", &[&array]);
    tree.put(format!("{volume}/dm/name"), "vg-logs");
    tree.put(format!("{volume}/dm/uuid"), "LVM-abc");
    tree.mount("253:0", "/mnt/big volume", "rw,noatime", XFS);
    tree.link("/data/c", "/mnt/big volume");

    multipath_nvme(&tree, 4, 1);
    tree.mount("259:4", "/data/d", "rw,noatime", XFS);

    tree.put("/sys/devices/virtual/net/bond0/operstate", "up");
    tree.link("/sys/class/net/bond0", "/sys/devices/virtual/net/bond0");
    for (name, bus, node) in [("ens1", 0x3b, 0), ("ens2", 0xaf, 1), ("unplugged", 0xb0, 1)] {
        let pci = tree.pci(bus, node);
        let mut irqs = vec![format!("mlx5_async0@pci:0000:{bus:x}:00.0")];
        irqs.extend((0..4).map(|queue| format!("mlx5_comp{queue}@pci:0000:{bus:x}:00.0")));
        tree.nic(&pci, &pci, name, 4, &irqs);
        tree.link(&format!("{pci}/net/{name}/master"), "/sys/devices/virtual/net/bond0");
    }
    tree.put("/sys/class/net/unplugged/operstate", "down");
    (tree, broker(&["/data/a", "/data/b", "/data/c", "/data/d"]))
}

fn multipath_nvme(tree: &Tree, index: u8, node: i32) {
    let subsystem = format!("/sys/devices/virtual/nvme-subsystem/nvme-subsys{index}");
    let controller = format!("{}/nvme/nvme{index}", tree.pci(index + 1, node));
    tree.put(format!("{controller}/state"), "live");
    tree.disk(&subsystem, &format!("nvme{index}n1"), &format!("259:{index}"), "none");
    tree.link(&format!("{subsystem}/nvme{index}"), &controller);
}
