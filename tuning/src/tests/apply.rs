//! `apply`, its script and `undo`, only ever on made-up trees.

use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::Path;
use std::process::{Command, Output};
use std::{fs, io};

use rustix::io::Errno;

use super::*;
use crate::apply::Outcome::{self, Changed, Failed, Kept, Skipped, WouldChange};
use crate::{Changes, Host, Report, apply, preview, preview_undo, script, undo};

const SAVED: &str = "/var/lib/shardlog-tune/saved.json";
const SWAPPINESS: &str = "/proc/sys/vm/swappiness";

fn names(changes: &Changes, outcome: Outcome) -> Vec<&str> {
    changes.rows.iter().filter(|row| row.outcome == outcome).map(|row| &*row.name).collect()
}

fn host_with(tree: &Tree, store: fn(&Path, &str) -> io::Result<()>) -> Host {
    let mut host = tree.host();
    host.store = store;
    host
}

/// Stores a value as Linux does, and requires that the old one has been saved.
fn like_a_kernel(path: &Path, text: &str) -> io::Result<()> {
    let root = path.ancestors().find(|above| above.join("var/lib").exists()).unwrap();
    let saved = fs::read_to_string(root.join(&SAVED[1..])).unwrap();
    let name = path.file_name().unwrap().to_str().unwrap();
    assert!(saved.contains(&format!("/{name}\"")), "{path:?} is not in {saved}");

    let (old, value) = (fs::read_to_string(path)?, text.trim());
    if name.starts_with("dirty_") {
        if name.ends_with("_bytes") && value == "0" {
            return Err(Errno::INVAL.into());
        }
        let (stem, unit) = name.rsplit_once('_').unwrap();
        let other = if unit == "bytes" { "ratio" } else { "bytes" };
        fs::write(path.with_file_name(format!("{stem}_{other}")), "0\n")?;
    }
    if name == "scheduler" {
        fs::write(path.with_file_name("nr_requests"), "64\n")?;
    }
    if !old.contains('[') {
        return fs::write(path, text.replace(' ', "\t"));
    }
    let mark = |word: &str| match word.trim_matches(['[', ']']) {
        word if word == value => format!("[{word}]"),
        word => word.into(),
    };
    let words: Vec<_> = old.trim_end_matches('\n').split(' ').map(mark).collect();
    fs::write(path, words.join(" ") + "\n")
}

fn run(script: &str) -> Output {
    Command::new("/bin/sh").args(["-c", script]).output().unwrap()
}

#[test]
fn undo_leaves_each_host_byte_identical() {
    for (tree, broker) in hosts() {
        let (broker, before) = (planned(&tree, &broker), tree.snapshot());
        for host in [tree.host(), host_with(&tree, like_a_kernel)] {
            let foreseen = preview(&host, &broker).unwrap();
            assert_eq!(tree.snapshot(), before);

            let changes = apply(&host, &broker).unwrap();
            assert_eq!(names(&changes, Changed), names(&foreseen, WouldChange), "{changes}");
            let applied = tree.snapshot();
            assert_ne!(applied, before);

            let again = apply(&host, &broker).unwrap();
            assert!(names(&again, Changed).is_empty() && !again.has_failures(), "{again}");
            let foreseen = preview_undo(&host).unwrap();
            assert_eq!(tree.snapshot(), applied);

            let undone = undo(&host).unwrap();
            assert_eq!(names(&undone, Changed), names(&foreseen, WouldChange), "{undone}");
            assert_eq!(tree.snapshot(), before);
        }
    }
}

#[test]
fn the_values_follow_the_layout_and_the_devices() {
    let (tree, broker) = two_sockets();
    apply(&tree.host(), &planned(&tree, &broker)).unwrap();
    let affinity = |irq| tree.get(&format!("/proc/irq/{irq}/smp_affinity_list"));
    let expected = ["0-47", "0", "24", "0", "24", "0-47", "12", "36", "12", "36", "0-47", "0-47"];
    assert_eq!(Vec::from_iter((40..52).map(affinity)), expected);
    for (path, value) in [
        ("/sys/class/net/ens1/queues/rx-3/rps_cpus", "000f,fe000000"),
        ("/sys/class/net/ens2/queues/rx-0/rps_cpus", "ffe0,00000000"),
        ("/sys/class/block/sda/queue/scheduler", "mq-deadline"),
        ("/sys/devices/system/cpu/cpufreq/policy47/scaling_governor", "performance"),
        ("/proc/sys/net/ipv4/tcp_rmem", "4096 131072 16777216"),
        ("/proc/sys/vm/dirty_background_bytes", "268435456"),
    ] {
        assert_eq!(tree.get(path), value, "{path}");
    }
}

#[test]
fn without_a_core_for_interrupts_each_queue_gets_its_own() {
    let (tree, broker) = small_vm();
    apply(&tree.host(), &broker).unwrap();
    let affinity = |irq| tree.get(&format!("/proc/irq/{irq}/smp_affinity_list"));
    assert_eq!(Vec::from_iter((40..45).map(affinity)), ["0-1", "0", "0", "1", "1"]);
}

#[test]
fn a_later_apply_keeps_the_first_old_value() {
    let (tree, broker) = one_socket();
    let before = tree.snapshot();
    apply(&tree.host(), &broker).unwrap();
    tree.put(SWAPPINESS, 30);
    let changes = apply(&tree.host(), &planned(&tree, &broker)).unwrap();
    assert!(names(&changes, Changed).contains(&"vm.swappiness"), "{changes}");
    undo(&tree.host()).unwrap();
    assert_eq!(tree.snapshot(), before);
}

#[test]
fn a_threshold_in_bytes_comes_back_in_bytes() {
    let (tree, broker) = small_vm();
    let host = host_with(&tree, like_a_kernel);
    let set = |bytes: u64, ratio: u64| {
        for stem in ["/proc/sys/vm/dirty", "/proc/sys/vm/dirty_background"] {
            tree.put(format!("{stem}_bytes"), bytes);
            tree.put(format!("{stem}_ratio"), ratio);
        }
    };
    set(300 << 20, 0);
    let before = tree.snapshot();
    apply(&host, &broker).unwrap();
    set(0, 8);
    apply(&host, &broker).unwrap();
    assert!(!undo(&host).unwrap().has_failures());
    assert_eq!(tree.snapshot(), before);
}

#[test]
fn values_from_before_a_reboot_are_never_restored() {
    let (tree, broker) = small_vm();
    let reboot = |id, swappiness| {
        tree.put("/proc/sys/kernel/random/boot_id", id);
        tree.put(SWAPPINESS, swappiness);
    };
    apply(&tree.host(), &broker).unwrap();
    reboot("second-boot", 30);
    apply(&tree.host(), &broker).unwrap();
    assert_eq!(names(&preview_undo(&tree.host()).unwrap(), WouldChange), ["vm.swappiness"]);

    reboot("third-boot", 10);
    assert!(undo(&tree.host()).unwrap().to_string().contains("has rebooted"));
    assert_eq!(tree.get(SWAPPINESS), "10");
    assert!(!tree.at(SAVED).exists());
}

#[test]
fn a_write_that_is_refused_or_does_not_hold_stops_no_other() {
    let (tree, broker) = small_vm();
    let before = tree.snapshot();
    let host = host_with(&tree, |path, text| match path {
        _ if path.ends_with("swappiness") => Ok(()),
        _ if path.ends_with("tcp_rmem") => Err(Errno::ROFS.into()),
        _ if path.ends_with("41/smp_affinity_list") => Err(Errno::IO.into()),
        _ => fs::write(path, text),
    });
    let managed = tree.at("/proc/irq/42/smp_affinity_list");
    fs::set_permissions(managed, fs::Permissions::from_mode(0o444)).unwrap();
    let changes = apply(&host, &broker).unwrap();
    assert!(changes.has_failures());
    assert_eq!(names(&changes, Failed), ["vm.swappiness", "net.ipv4.tcp_rmem"]);
    assert_eq!(names(&changes, Skipped)[1..3], ["IRQ 41 of eth0", "IRQ 42 of eth0"]);
    assert!(changes.to_json().unwrap().contains("it reads back as 60"));
    assert_eq!(tree.get("/proc/sys/net/core/netdev_max_backlog"), "4096");

    assert!(names(&undo(&host).unwrap(), Kept).contains(&"vm.swappiness"));
    assert_eq!(tree.snapshot(), before);
}

#[test]
fn undo_skips_what_is_gone_and_keeps_what_fails() {
    let (tree, broker) = small_vm();
    apply(&tree.host(), &broker).unwrap();
    fs::remove_dir_all(tree.at("/proc/irq/44")).unwrap();
    let host = host_with(&tree, |path, text| match path.ends_with("swappiness") {
        true => Err(Errno::BUSY.into()),
        false => fs::write(path, text),
    });
    let changes = undo(&host).unwrap();
    assert_eq!(names(&changes, Skipped), ["IRQ 44 of eth0"]);
    assert_eq!(names(&changes, Failed), ["vm.swappiness"]);
    assert_eq!(names(&undo(&tree.host()).unwrap(), Changed), ["vm.swappiness"]);
    assert_eq!(tree.get(SWAPPINESS), "60");
}

#[test]
fn nothing_changes_while_the_old_values_cannot_be_trusted_or_saved() {
    let (tree, broker) = small_vm();
    apply(&tree.host(), &broker).unwrap();
    tree.put(SWAPPINESS, 30);
    let assert_refused = |words| {
        let before = tree.snapshot();
        for refusal in [apply(&tree.host(), &broker), undo(&tree.host())].map(Result::unwrap_err) {
            assert!(refusal.to_string().contains(words), "{refusal}");
        }
        assert_eq!(tree.snapshot(), before);
    };
    let saved = tree.get(SAVED);
    for (text, words) in [
        (saved.replace(r#""60\n""#, r#""61\n""#), "checksum"),
        (saved.replace(r#""version": 1"#, r#""version": 2"#), "format version 2"),
        (saved[..100].into(), "damaged"),
    ] {
        tree.put(SAVED, text);
        assert_refused(words);
    }
    let directory = tree.at("/var/lib/shardlog-tune");
    let other = fs::File::open(&directory).unwrap();
    other.lock().unwrap();
    assert_refused("another apply or undo");

    fs::remove_dir_all(&directory).unwrap();
    fs::write(directory, "").unwrap();
    assert_refused("cannot make");
}

#[test]
fn no_link_leads_out_of_the_tree() {
    let (tree, broker) = small_vm();
    let outside = tempfile::NamedTempFile::new().unwrap();
    fs::write(&outside, "60\n").unwrap();
    let climbing = PathBuf::from("../".repeat(20)).join(outside.path().strip_prefix("/").unwrap());
    for target in [outside.path(), &climbing, Path::new("swappiness")] {
        fs::remove_file(tree.at(SWAPPINESS)).unwrap();
        symlink(target, tree.at(SWAPPINESS)).unwrap();
        let changes = apply(&tree.host(), &broker).unwrap();
        assert!(names(&changes, Skipped).contains(&"vm.swappiness"), "{changes}");
    }
    assert_eq!(fs::read_to_string(&outside).unwrap(), "60\n");
}

#[test]
fn the_script_makes_the_same_changes() {
    for (tree, broker) in hosts() {
        let (broker, before) = (planned(&tree, &broker), tree.snapshot());
        let script = script(&tree.host(), &broker).unwrap();
        assert_eq!(tree.snapshot(), before);

        apply(&tree.host(), &broker).unwrap();
        let mut applied = tree.snapshot();
        applied.retain(|path, _| !path.starts_with(tree.at("/var/lib/shardlog-tune")));
        undo(&tree.host()).unwrap();
        for _ in 0..2 {
            let output = run(&script);
            assert!(output.status.success() && output.stderr.is_empty(), "{output:?}");
            assert_eq!(tree.snapshot(), applied);
        }
    }
}

#[test]
fn the_script_goes_on_past_a_failure_and_reports_it() {
    let (tree, broker) = small_vm();
    let script = script(&tree.host(), &broker).unwrap();
    fs::remove_file(tree.at(SWAPPINESS)).unwrap();
    fs::create_dir(tree.at(SWAPPINESS)).unwrap();
    let output = run(&script);
    assert_eq!(output.status.code(), Some(1));
    assert!(
        String::from_utf8_lossy(&output.stderr).contains("swappiness is , not 1"),
        "{output:?}"
    );
    assert_eq!(tree.get("/proc/sys/net/core/netdev_max_backlog"), "4096");
}
