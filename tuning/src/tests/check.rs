//! What `check` finds.

use std::path::Path;

use super::tree::CLOCK;
use super::*;
use crate::check::Status::{self, Failure, Ok, Warning};
use crate::check::judge;
use crate::knobs::Situation;
use crate::survey::{Space, Survey};
use crate::text::GIB;
use crate::{Findings, Host, Report, apply, check};

/// Free space is the one thing that a tree cannot make up.
fn check_with_room(tree: &Tree, broker: &Broker, free_gib: u64) -> Findings {
    let host = tree.host();
    let mut survey = Survey::take(&host, broker).unwrap();
    let space = Space { total_bytes: 1000 * GIB, free_bytes: free_gib * GIB };
    survey.directories.iter_mut().for_each(|directory| directory.space = Some(space));
    judge(&Situation::new(&host, broker, &survey))
}

fn faults(findings: &Findings) -> Vec<(&str, Status)> {
    let faults = findings.findings.iter().filter(|finding| finding.status >= Warning);
    faults.map(|finding| (finding.check, finding.status)).collect()
}

fn tuned((tree, broker): (Tree, Broker)) -> (Tree, Broker) {
    let broker = planned(&tree, &broker);
    assert!(!apply(&tree.host(), &broker).unwrap().has_failures());
    (tree, broker)
}

#[test]
fn a_bare_host_has_warnings_that_the_plan_and_apply_remove() {
    let (tree, broker) = two_sockets();
    let findings = check_with_room(&tree, &broker, 500);
    let expected = [
        "core layout",
        "CPU governor",
        "clock source",
        "interrupt affinity",
        "I/O scheduler",
        "dirty pages",
        "swap",
        "huge pages",
        "NUMA memory",
        "socket buffers",
        "backlog",
    ];
    assert_eq!(faults(&findings), expected.map(|check| (check, Warning)), "{findings}");
    assert!(findings.has_warnings() && !findings.has_failures());

    for (tree, broker) in [tuned((tree, broker)), tuned(one_socket())] {
        let findings = check_with_room(&tree, &broker, 500);
        assert!(!findings.has_warnings(), "{findings}");
    }
}

#[test]
fn on_a_small_vm_only_the_disk_is_left_to_the_operator() {
    let (tree, broker) = tuned(small_vm());
    let findings = check_with_room(&tree, &broker, 500);
    let expected = ["filesystem", "mount options", "mount options"];
    assert_eq!(faults(&findings), expected.map(|check| (check, Warning)), "{findings}");
}

#[test]
fn each_fault_is_found_alone_and_explained() {
    type Spoil = fn(&Tree, &mut Broker);
    fn remount(tree: &Tree, options: &str, filesystem: &str) {
        tree.mount("259:0", "/data/a", options, filesystem);
    }
    #[rustfmt::skip]
    let cases: [(Spoil, &str, Status, &str); 22] = [
        (|t, _| t.put("/proc/sys/kernel/osrelease", "5.15.0-91"), "kernel", Failure, "6.1"),
        (|t, _| t.put("/proc/sys/kernel/io_uring_disabled", 2), "io_uring", Failure, "sysctl"),
        (|t, _| t.put("/proc/sys/kernel/io_uring_disabled", 1), "io_uring", Warning, "only root"),
        (|t, _| t.limit("4096", "unlimited"), "open files", Warning, "LimitNOFILE"),
        (|t, _| t.limit("256", "unlimited"), "open files", Failure, "256"),
        (|t, _| t.put("/proc/sys/fs/file-max", 8192), "open files", Warning, "fs.file-max"),
        (|t, _| t.limit("524288", "65536"), "locked memory", Failure, "64 KiB"),
        (|t, _| t.limit("524288", "8388608"), "locked memory", Warning, "60 MiB"),
        (|t, _| t.put("/sys/fs/cgroup/system.slice/memory.max", 8 * GIB), "memory", Warning, "of 8 GiB"),
        (|_, b| b.shard_cores = cores("1-16"), "core layout", Failure, "core 16"),
        (|t, _| t.put("/sys/fs/cgroup/cpu.max", "200000 100000"), "core layout", Warning, "quota"),
        (|_, b| b.log_dirs.iter_mut().for_each(|it| it.1 = cores("1-14")), "core layout", Warning, "CPUs 15"),
        (|t, _| t.put("/proc/77/comm", "irqbalance"), "irqbalance", Warning, "CPULIST=1-15"),
        (|t, _| t.put("/proc/irq/42/smp_affinity_list", 3), "interrupt affinity", Warning, "IRQ 42 of eno1 is 3"),
        (|t, _| remount(t, "rw,noatime", "tmpfs tmpfs rw"), "filesystem", Failure, "reboot"),
        (|t, _| remount(t, "rw,noatime", "nfs4 nas:/x rw"), "filesystem", Warning, "nfs4"),
        (|t, _| remount(t, "rw,relatime", XFS), "mount options", Warning, "remount,noatime /data/a"),
        (|t, _| remount(t, "ro,noatime", XFS), "mount options", Failure, "read-only"),
        (|t, _| remount(t, "rw,noatime", "ext4 x rw,nobarrier"), "mount options", Failure, "power cut"),
        (|_, b| b.log_dirs[1].0 = "/data/a/more".into(), "shared devices", Warning, "nvme0n1 holds"),
        (|_, b| b.send_buffer_bytes = Some(1 << 20), "socket buffers", Warning, "wmem_max to 1048576"),
        (|t, _| t.put("/proc/sys/vm/dirty_ratio", 2), "dirty pages", Warning, "dirty_ratio to 20"),
    ];
    for (spoil, check, status, words) in cases {
        let (tree, mut broker) = tuned(one_socket());
        spoil(&tree, &mut broker);
        let findings = check_with_room(&tree, &broker, 500);
        assert_eq!(faults(&findings), [(check, status)], "{findings}");
        assert_eq!(findings.has_failures(), status == Failure);
        assert!(findings.to_json().unwrap().contains(words), "no {words:?} in {findings}");
    }
}

#[test]
fn free_space_is_judged_by_share_and_by_size() {
    let (tree, mut broker) = tuned(one_socket());
    broker.log_dirs.pop();
    assert_eq!(faults(&check_with_room(&tree, &broker, 101)), []);
    assert_eq!(faults(&check_with_room(&tree, &broker, 99)), [("free space", Warning)]);
    assert_eq!(faults(&check_with_room(&tree, &broker, 0)), [("free space", Failure)]);
}

#[test]
fn shards_far_from_their_disk_are_found() {
    let (tree, mut broker) = tuned(two_sockets());
    broker.log_dirs[0].1 = cores("13-23");
    let findings = check_with_room(&tree, &broker, 500);
    assert_eq!(faults(&findings), [("core layout", Warning)], "{findings}");
}

#[test]
fn irqbalance_may_stay_if_it_keeps_off_the_shards() {
    let (tree, broker) = tuned(one_socket());
    tree.put("/proc/77/comm", "irqbalance");
    let settings = "#IRQBALANCE_BANNED_CPULIST=\nIRQBALANCE_BANNED_CPULIST=\"1-15\"";
    tree.put("/etc/default/irqbalance", settings);
    assert_eq!(faults(&check_with_room(&tree, &broker, 500)), []);
}

#[test]
fn what_the_host_does_not_offer_is_not_left_to_apply() {
    let (tree, broker) = small_vm();
    tree.put(format!("{CLOCK}/current_clocksource"), "acpi_pm");
    tree.put(format!("{CLOCK}/available_clocksource"), "acpi_pm");
    let findings = check_with_room(&tree, &broker, 500).findings;
    let clock = findings.iter().find(|finding| finding.check == "clock source").unwrap();
    let reason = "it is acpi_pm, and this host does not offer tsc";
    assert_eq!((clock.status, &*clock.found), (Warning, reason));
    assert!(!clock.fix.as_ref().unwrap().contains("apply"));
}

#[test]
fn this_machine_passes_for_its_kernel_and_io_uring() {
    let host = Host::at(Path::new("/")).unwrap();
    let findings = check(&host, &broker(&[env!("CARGO_MANIFEST_DIR")])).unwrap();
    let first = findings.findings[..2].iter().map(|finding| (finding.check, finding.status));
    assert_eq!(Vec::from_iter(first), [("kernel", Ok), ("io_uring", Ok)], "{findings}");
}
