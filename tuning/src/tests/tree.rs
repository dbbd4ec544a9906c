//! Made-up hosts: the files and links that a kernel would show, under a temporary root.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use tempfile::TempDir;

use crate::Host;

/// What a distribution leaves in the files that every host has.
const DEFAULTS: [(&str, &str); 21] = [
    ("/proc/sys/kernel/osrelease", "6.8.0-45-generic"),
    ("/proc/sys/kernel/random/boot_id", "first-boot"),
    ("/proc/sys/kernel/io_uring_disabled", "0"),
    ("/proc/sys/kernel/io_uring_group", "-1"),
    ("/proc/sys/kernel/numa_balancing", "1"),
    ("/proc/sys/vm/dirty_background_bytes", "0"),
    ("/proc/sys/vm/dirty_background_ratio", "10"),
    ("/proc/sys/vm/dirty_bytes", "0"),
    ("/proc/sys/vm/dirty_ratio", "20"),
    ("/proc/sys/vm/dirty_expire_centisecs", "3000"),
    ("/proc/sys/vm/swappiness", "60"),
    ("/proc/sys/vm/zone_reclaim_mode", "0"),
    ("/proc/sys/net/core/somaxconn", "4096"),
    ("/proc/sys/net/core/netdev_max_backlog", "1000"),
    ("/proc/sys/net/core/wmem_max", "212992"),
    ("/proc/sys/net/ipv4/tcp_max_syn_backlog", "1024"),
    ("/proc/sys/net/ipv4/tcp_wmem", "4096\t16384\t4194304"),
    ("/proc/sys/net/ipv4/tcp_rmem", "4096\t131072\t6291456"),
    ("/sys/kernel/mm/transparent_hugepage/enabled", "always [madvise] never"),
    ("/sys/kernel/mm/transparent_hugepage/defrag", "always defer defer+madvise [madvise] never"),
    ("/proc/self/cgroup", "0::/system.slice/shardlog.service"),
];

/// A name that a shell would trip over.
const PREFIX: &str = "it's a $(tree)\n";

pub const CLOCK: &str = "/sys/devices/system/clocksource/clocksource0";

pub struct Tree {
    root: TempDir,
    cpu_count: usize,
    next_interrupt: u32,
}

impl Tree {
    /// CPUs are numbered as on x86: the first thread of every core, and then the second.
    pub fn new(nodes: usize, cores_per_node: usize, threads: usize, memory_gib: u64) -> Self {
        let core_count = nodes * cores_per_node;
        // In memory if it can be, which is far quicker.
        let root = TempDir::with_prefix_in(PREFIX, "/dev/shm")
            .or_else(|_| TempDir::with_prefix(PREFIX))
            .unwrap();
        let tree = Self { root, cpu_count: core_count * threads, next_interrupt: 40 };
        DEFAULTS.iter().for_each(|(path, value)| tree.put(path, value));
        let all = format!("0-{}", tree.cpu_count - 1);
        tree.put("/sys/devices/system/cpu/online", &all);
        tree.put("/sys/devices/system/cpu/isolated", "");
        tree.allow(&all);
        let each_thread = |item: &dyn Fn(usize) -> String| {
            (0..threads).map(|thread| item(thread * core_count)).collect::<Vec<_>>().join(",")
        };
        for cpu in 0..tree.cpu_count {
            let path = format!("/sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list");
            tree.put(path, each_thread(&|base| (base + cpu % core_count).to_string()));
        }
        for node in 0..nodes {
            let (first, last) = (node * cores_per_node, (node + 1) * cores_per_node - 1);
            let cpus = each_thread(&|base| format!("{}-{}", base + first, base + last));
            tree.put(format!("/sys/devices/system/node/node{node}/cpulist"), cpus);
        }
        tree.put("/proc/meminfo", format!("MemTotal: {} kB\nSwapTotal: 8 kB", memory_gib << 20));
        tree.limit("524288", "unlimited");
        tree.put("/proc/interrupts", "       CPU0\n LOC:   1   Local timer interrupts");
        tree.put(format!("{CLOCK}/available_clocksource"), "tsc hpet acpi_pm ");
        tree.put(format!("{CLOCK}/current_clocksource"), "tsc");
        tree.put("/proc/self/mountinfo", "20 1 0:20 / /proc rw - proc proc rw");
        tree.put("/var/lib/other", "");
        tree
    }

    pub fn host(&self) -> Host {
        Host::at(self.root.path()).unwrap()
    }

    pub fn at(&self, path: impl AsRef<Path>) -> PathBuf {
        self.root.path().join(path.as_ref().strip_prefix("/").unwrap())
    }

    pub fn get(&self, path: &str) -> String {
        fs::read_to_string(self.at(path)).unwrap().trim_end().into()
    }

    pub fn put(&self, path: impl AsRef<Path>, value: impl Display) {
        fs::create_dir_all(self.at(&path).parent().unwrap()).unwrap();
        fs::write(self.at(path), format!("{value}\n")).unwrap();
    }

    /// A relative link, as sysfs has them.
    pub fn link(&self, path: &str, target: &str) {
        fs::create_dir_all(self.at(path).parent().unwrap()).unwrap();
        let up = "../".repeat(path.matches('/').count() - 1);
        symlink(up + &target[1..], self.at(path)).unwrap();
    }

    fn add_line(&self, path: &str, line: &str) {
        self.put(path, format!("{}\n{line}", self.get(path)));
    }

    /// Sets the process's affinity.
    pub fn allow(&self, cpus: &str) {
        self.put("/proc/self/status", format!("Name:\tshardlog\nCpus_allowed_list:\t{cpus}"));
    }

    pub fn limit(&self, files: &str, locked_bytes: &str) {
        let files = format!("Max open files            1024    {files}    files");
        let locked = format!("Max locked memory         {locked_bytes}    unlimited    bytes");
        self.put("/proc/self/limits", format!("{files}\n{locked}"));
    }

    pub fn governors(&self, governor: &str) {
        for cpu in 0..self.cpu_count {
            let policy = format!("/sys/devices/system/cpu/cpufreq/policy{cpu}");
            self.put(format!("{policy}/affected_cpus"), cpu);
            self.put(format!("{policy}/scaling_available_governors"), "performance powersave");
            self.put(format!("{policy}/scaling_governor"), governor);
        }
    }

    /// Returns its directory, as do the next three.
    pub fn pci(&self, bus: u8, node: i32) -> String {
        let home = format!("/sys/devices/pci0000:00/0000:{bus:02x}:00.0");
        self.put(format!("{home}/numa_node"), node);
        home
    }

    pub fn block(&self, parent: &str, name: &str, number: &str) -> String {
        let home = format!("{parent}/{name}");
        self.put(format!("{home}/dev"), number);
        self.link(&format!("/sys/dev/block/{number}"), &home);
        self.link(&format!("/sys/class/block/{name}"), &home);
        home
    }

    pub fn disk(&self, parent: &str, name: &str, number: &str, scheduler: &str) -> String {
        let home = self.block(parent, name, number);
        self.put(format!("{home}/queue/scheduler"), scheduler);
        self.put(format!("{home}/queue/nr_requests"), 256);
        self.put(format!("{home}/queue/rotational"), u8::from(!name.starts_with("nvme")));
        home
    }

    pub fn partition(&self, disk: &str, name: &str, number: &str) -> String {
        let home = self.block(disk, name, number);
        self.put(format!("{home}/partition"), 1);
        home
    }

    /// A device of md or of the device mapper.
    pub fn stacked(&self, name: &str, number: &str, members: &[&str]) -> String {
        let home = self.block("/sys/devices/virtual/block", name, number);
        for member in members {
            self.link(&format!("{home}/slaves/{}", member.rsplit('/').next().unwrap()), member);
        }
        home
    }

    /// `filesystem` is its type, source and options.
    pub fn mount(&self, number: &str, point: &str, options: &str, filesystem: &str) {
        fs::create_dir_all(self.at(point)).unwrap();
        let point = point.replace(' ', r"\040");
        let line = format!("30 1 {number} / {point} {options} shared:1 - {filesystem}");
        self.add_line("/proc/self/mountinfo", &line);
    }

    /// `device` is the PCI function or lies just under it. Interrupts are numbered on from 40.
    pub fn nic(&mut self, pci: &str, device: &str, name: &str, queues: usize, irqs: &[String]) {
        let home = format!("{device}/net/{name}");
        self.put(format!("{home}/operstate"), "up");
        self.link(&format!("{home}/device"), device);
        self.link(&format!("/sys/class/net/{name}"), &home);
        let none = if self.cpu_count > 32 { "0000,00000000" } else { "00000000" };
        (0..queues).for_each(|queue| self.put(format!("{home}/queues/rx-{queue}/rps_cpus"), none));
        for name in irqs {
            let irq = self.next_interrupt;
            self.next_interrupt += 1;
            self.put(format!("{pci}/msi_irqs/{irq}"), "msix");
            self.put(
                format!("/proc/irq/{irq}/smp_affinity_list"),
                format!("0-{}", self.cpu_count - 1),
            );
            self.add_line("/proc/interrupts", &format!(" {irq}:  7  PCI-MSIX 0-edge   {name}"));
        }
    }

    /// Every file's bytes, every link's target and every directory.
    pub fn snapshot(&self) -> BTreeMap<PathBuf, String> {
        let (mut all, mut pending) = (BTreeMap::new(), vec![self.root.path().to_owned()]);
        while let Some(path) = pending.pop() {
            let contents = if let Ok(target) = fs::read_link(&path) {
                format!("a link to {target:?}")
            } else if path.is_dir() {
                pending.extend(fs::read_dir(&path).unwrap().map(|entry| entry.unwrap().path()));
                "a directory".into()
            } else {
                fs::read_to_string(&path).unwrap()
            };
            all.insert(path, contents);
        }
        all
    }
}
