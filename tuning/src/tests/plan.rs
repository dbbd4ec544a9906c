//! The layouts that the planner proposes.

use std::path::Path;

use super::*;
use crate::{Host, Layout, Plan, plan};

/// The values of `shard.cores`, `.worker.cores`, `.control.cores` and `.log.dir.cores`.
#[track_caller]
fn assert_plan(tree: &Tree, broker: &Broker, expected: [&str; 4]) -> Plan {
    let plan = plan(&tree.host(), broker).unwrap();
    let keys = ["shard.cores", "shard.worker.cores", "shard.control.cores", "shard.log.dir.cores"];
    assert_eq!(keys.map(|key| &*plan.properties[key]), expected, "{plan}");
    plan.layout.verify(&plan.cpus.usable).unwrap();
    plan
}

#[test]
fn a_small_vm_shares_its_cpus() {
    let (tree, broker) = small_vm();
    let plan = assert_plan(&tree, &broker, ["0-1", "0-1", "0-1", ""]);
    assert_eq!(plan.directories[0].stack, "ext4 on vda1");
    let interrupts = plan.nics[0].interrupts.iter().map(|it| (it.number, it.queue));
    assert_eq!(Vec::from_iter(interrupts), [(41, 0), (42, 0), (43, 1), (44, 1)]);
}

#[test]
fn one_socket_keeps_a_core_for_interrupts() {
    let (tree, broker) = one_socket();
    assert_eq!(assert_plan(&tree, &broker, ["1-15", "1-15", "0", ""]).interrupts, cores("0"));
}

#[test]
fn two_sockets_keep_each_disk_and_card_with_its_node() {
    let (tree, broker) = two_sockets();
    let near = "/data/a:1-11,/data/b:1-11,/data/c:13-23,/data/d:13-23";
    let plan = assert_plan(&tree, &broker, ["1-11,13-23", "25-35,37-47", "0,12,24,36", near]);
    let stack = "xfs on LVM vg-logs on raid0 md0 on nvme3n1 + nvme2n1p1";
    assert_eq!(plan.directories[2].stack, stack);
    assert_eq!(plan.layout.workers_for(13, |cpu| plan.cpus.node_of(cpu)), cores("37-47"));
    let drawing = plan.to_string();
    for line in [
        "  CPU      12   13   14",
        "           i    S    S",
        "  sibling  36   37   38",
        "           i    w    w",
        "  network  ens2 in bond0: 4 queues, 4 interrupts on CPUs 12,36",
        "shard.cores=1-11,13-23",
    ] {
        assert!(drawing.lines().any(|it| it.starts_with(line)), "no {line:?} in\n{drawing}");
    }
    assert!(!drawing.contains("unplugged"), "{drawing}");
}

#[test]
fn unevenly_spread_disks_leave_every_shard_in_use() {
    let (tree, _) = two_sockets();
    for log_dirs in [&["/data/a", "/data/b"][..], &["/data/a", "/data/b", "/data/c"]] {
        let plan = plan(&tree.host(), &broker(log_dirs)).unwrap();
        assert_eq!(plan.properties["shard.log.dir.cores"], "");
        assert!(plan.choices[3].reason.contains("unevenly"), "{plan}");
    }
}

#[test]
fn a_volume_across_nodes_may_have_any_shard() {
    let (tree, broker) = two_sockets();
    tree.pci(4, 0);
    let broker = Broker { log_dirs: broker.log_dirs[1..].into(), ..broker };
    let plan = plan(&tree.host(), &broker).unwrap();
    assert_eq!(plan.properties["shard.log.dir.cores"], "/data/b:1-11,/data/d:13-23");
    assert!(plan.choices[4].reason.contains("spans"), "{plan}");
}

#[test]
fn a_cpuset_or_an_affinity_confines_the_plan() {
    let (tree, broker) = one_socket();
    tree.put("/sys/fs/cgroup/system.slice/cpuset.cpus.effective", "8-15");
    assert_plan(&tree, &broker, ["9-15", "9-15", "8", ""]);
    tree.allow("10-12");
    let plan = assert_plan(&tree, &broker, ["10-12", "10-12", "10-12", ""]);
    assert!(plan.notes[0].contains("CPUs 10-12 of 0-15"), "{plan}");
}

#[test]
fn a_quota_limits_the_shards_in_either_version_of_cgroups() {
    let (tree, _) = two_sockets();
    let shards = || plan(&tree.host(), &broker(&["/data/a"])).unwrap().layout.shards;
    tree.put("/sys/fs/cgroup/system.slice/shardlog.service/cpu.max", "max 100000");
    tree.put("/sys/fs/cgroup/system.slice/cpu.max", "450000 100000");
    assert_eq!(shards(), cores("1-2,13-14"));

    tree.put("/proc/self/cgroup", "4:cpu,cpuacct:/docker/abc\n0::/");
    tree.put("/sys/fs/cgroup/cpu/cpu.cfs_quota_us", 50_000);
    tree.put("/sys/fs/cgroup/cpu/cpu.cfs_period_us", 100_000);
    assert_eq!(shards(), cores("1"));
}

#[test]
fn isolated_cpus_get_the_shards_unless_they_are_few() {
    let (tree, broker) = one_socket();
    tree.put("/sys/devices/system/cpu/isolated", "2-15");
    tree.allow("0-1");
    let plan = assert_plan(&tree, &broker, ["2-15", "2-15", "0-1", ""]);
    assert!(plan.notes[0].contains("CPUAffinity=0-15"), "{plan}");

    tree.put("/sys/devices/system/cpu/isolated", "15");
    tree.allow("0-14");
    assert_plan(&tree, &broker, ["1-14", "1-14", "0", ""]);
}

#[test]
fn every_shape_of_host_gets_a_layout_that_a_broker_accepts() {
    for (nodes, cores_per_node, threads) in
        [(1, 1, 1), (1, 3, 2), (1, 8, 2), (1, 2, 4), (2, 3, 1), (4, 2, 2), (8, 1, 1)]
    {
        let mut tree = Tree::new(nodes, cores_per_node, threads, 8);
        for node in 0..nodes {
            let pci = tree.pci(node as u8, node as i32);
            tree.nic(&pci, &pci, &format!("eth{node}"), 1, &[format!("eth{node}")]);
        }
        let plan = plan(&tree.host(), &broker(&["/data"])).unwrap();
        plan.layout.verify(&plan.cpus.online).unwrap();
        assert_eq!(plan.layout.all(), plan.cpus.online, "{plan}");
        assert!(plan.layout.shards.len() * 4 >= plan.cpus.online.len() * 3, "{plan}");
    }
}

#[test]
fn a_directory_keeps_its_name_in_the_properties() {
    let (tree, _) = two_sockets();
    let plan = plan(&tree.host(), &broker(&["/data/a/é\\\n", "/data/d"])).unwrap().to_string();
    assert!(plan.contains(r"shard.log.dir.cores=/data/a/\u00e9\\\u000a:1-11,"), "{plan}");
}

#[test]
fn a_filesystem_with_no_device_number_is_found_by_its_source() {
    let (tree, broker) = one_socket();
    tree.link("/dev/disk/by-label/logs", "/dev/nvme0n1");
    tree.mount("0:44", "/data/b", "rw", "btrfs /dev/disk/by-label/logs rw");
    assert_eq!(plan(&tree.host(), &broker).unwrap().directories[1].stack, "btrfs on nvme0n1");
}

#[test]
fn a_layout_names_what_is_missing() {
    let mut broker = Broker { shard_cores: cores("0-1"), ..broker(&["/a"]) };
    let refusal = |broker: &Broker| {
        let allowed = cores("0-3");
        Layout::of(broker, &allowed).verify(&allowed).unwrap_err().to_string()
    };
    broker.log_dirs[0].1 = cores("1-2");
    assert!(refusal(&broker).contains(r#"gives "/a" core 2, and shards run only on 0-1"#));
    broker.worker_cores = cores("3-4");
    assert!(refusal(&broker).starts_with("shard.worker.cores names core 4"));
}

#[test]
fn a_tree_that_is_no_host_is_refused() {
    let empty = tempfile::tempdir().unwrap();
    let refusal = plan(&Host::at(empty.path()).unwrap(), &broker(&["/a"])).unwrap_err();
    assert!(refusal.to_string().contains("/sys/devices/system/cpu/online"), "{refusal}");
}

#[test]
fn this_machine_gets_a_layout_within_its_cores() {
    let host = Host::at(Path::new("/")).unwrap();
    let plan = plan(&host, &broker(&[env!("CARGO_MANIFEST_DIR")])).unwrap();
    assert_eq!(plan.cpus.affinity, shards::allowed_cores().unwrap().into_iter().collect());
    plan.layout.verify(&plan.cpus.usable).unwrap();
    assert!(!plan.layout.shards.is_empty() && plan.directories[0].mount.is_some(), "{plan}");
}
