//! The data directories: their filesystems, mount options, devices and room.

use std::path::Path;

use super::Finding;
use crate::survey::{Directory, Mount, Space};
use crate::text::{GIB, join, shell_word, size};

const FREE_BYTES_MIN: u64 = GIB;
const FREE_BYTES_ADVISED: u64 = 10 * GIB;
const FREE_PERCENT_ADVISED: u64 = 10;

/// Options that slow the broker down, and how.
const SLOW_OPTIONS: [(&str, &str); 3] = [
    ("sync", "Every append waits for the disk, whatever flush.messages says."),
    ("data=journal", "Every record is written twice."),
    (
        "discard",
        "Deleting a segment trims its blocks at once, which stalls syncs on many disks. A weekly fstrim does the same job.",
    ),
];

pub(super) fn check(directories: &[Directory]) -> Vec<Finding> {
    let mut findings: Vec<_> = directories.iter().map(filesystem).collect();
    let mut mounts: Vec<_> = directories.iter().filter_map(|dir| dir.mount.as_ref()).collect();
    mounts.sort_by_key(|mount| &mount.point);
    mounts.dedup_by_key(|mount| &mount.point);
    findings.extend(mounts.into_iter().flat_map(mount_options));
    findings.extend(shared_devices(directories));
    findings.extend(directories.iter().map(free_space));
    findings
}

fn filesystem(directory: &Directory) -> Finding {
    const CHECK: &str = "filesystem";
    const FIX: &str = "Give it a local disk of its own, with XFS or ext4.";
    let Directory { path, stack, .. } = directory;
    let finding = Finding::ok(CHECK, format!("{}: {stack}", path.display()));
    let Some(mount) = &directory.mount else { return Finding::skipped(CHECK, finding.found) };
    match mount.filesystem.as_str() {
        "tmpfs" | "ramfs" => finding.fail("It is in memory, so a reboot loses every record.", FIX),
        "xfs" | "ext4" if mount.point == Path::new("/") => {
            Finding::ok(CHECK, format!("{}, the root filesystem", finding.found)).warn(
                "The logs compete with the system for the disk, and can fill it. If a data disk \
                 was meant to be here, it is not mounted.",
                FIX,
            )
        }
        "xfs" | "ext4" => finding,
        _ => finding.warn(
            "Copy-on-write, layered and network filesystems make appends and syncs slow and \
             uneven, and some do not honour a sync or a lock.",
            FIX,
        ),
    }
}

fn mount_options(mount: &Mount) -> Vec<Finding> {
    const CHECK: &str = "mount options";
    let point = mount.point.to_string_lossy();
    let found = |what: String| Finding::ok(CHECK, format!("{point} {what}"));
    let remove =
        |option| format!("Take {option} out of its line in /etc/fstab, and mount it again.");
    let mut findings = Vec::new();
    if mount.has_option("ro") {
        findings.push(found("is read-only".into()).fail(
            "The broker cannot write there. A filesystem also turns read-only after an I/O error.",
            "Look for errors in `dmesg`, and then mount it read-write.",
        ));
    }
    for option in ["nobarrier", "barrier=0"].into_iter().filter(|it| mount.has_option(it)) {
        let why = "A sync does not flush the disk's cache, so a power cut can lose synced records.";
        findings.push(found(format!("has {option}")).fail(why, remove(option)));
    }
    for (option, why) in SLOW_OPTIONS.into_iter().filter(|(it, _)| mount.has_option(it)) {
        findings.push(found(format!("has {option}")).warn(why, remove(option)));
    }
    if !mount.has_option("noatime") {
        findings.push(found("lacks noatime".into()).warn(
            "The first read of a segment after each append writes its inode, for a time that \
             nothing uses.",
            format!(
                "Run `mount -o remount,noatime {}`, and add noatime to its line in /etc/fstab.",
                shell_word(&point)
            ),
        ));
    }
    if findings.is_empty() {
        findings.push(found("has noatime, and nothing harmful".into()));
    }
    findings
}

fn shared_devices(directories: &[Directory]) -> Vec<Finding> {
    const CHECK: &str = "shared devices";
    let names = |dir: &Directory| Vec::from_iter(dir.disks.iter().map(|disk| disk.name.clone()));
    let mut disks: Vec<_> = directories.iter().flat_map(names).collect();
    disks.sort();
    disks.dedup();
    let shared = |disk: &String| {
        let users = directories.iter().filter(|dir| names(dir).contains(disk));
        let users: Vec<_> = users.map(|dir| dir.path.display()).collect();
        (users.len() > 1).then(|| {
            Finding::ok(CHECK, format!("{disk} holds {}", join(users, " and "))).warn(
                "The broker takes each directory for a disk of its own. These wait for each \
                 other's writes and syncs, and fail together.",
                "Keep one directory on each device.",
            )
        })
    };
    let findings: Vec<_> = disks.iter().filter_map(shared).collect();
    if findings.is_empty() {
        return vec![Finding::ok(CHECK, "no disk holds two directories")];
    }
    findings
}

fn free_space(Directory { path, space, .. }: &Directory) -> Finding {
    const CHECK: &str = "free space";
    const WHY: &str = "A nearly full disk refuses produces, and a filesystem gets slow and \
                       fragmented before that. Compaction and moves need room for a copy.";
    const FIX: &str = "Lower retention.ms or retention.bytes, move replicas away, or add a disk.";
    let path = path.display();
    let &Some(Space { total_bytes, free_bytes }) = space else {
        return Finding::skipped(CHECK, format!("{path} cannot be measured"));
    };
    let found = format!("{path} has {} free of {}", size(free_bytes), size(total_bytes));
    let advised = FREE_BYTES_ADVISED.max(total_bytes / 100 * FREE_PERCENT_ADVISED);
    match free_bytes {
        ..FREE_BYTES_MIN => Finding::ok(CHECK, found).fail(WHY, FIX),
        bytes if bytes < advised => Finding::ok(CHECK, found).warn(WHY, FIX),
        _ => Finding::ok(CHECK, found),
    }
}
