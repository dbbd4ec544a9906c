//! What a broker's process needs in order to start: the kernel, io_uring, limits and memory.

use super::Finding;
use crate::Host;
use crate::knobs::{Situation, sysctl_path};
use crate::text::{KIB, MIB, count, size};

const KERNEL_MIN: (u32, u32) = (6, 1);
const FILES_ADVISED: u64 = 100_000;
/// What a start refuses to go below.
const LOCKED_BYTES_MIN: u64 = 512 * KIB;
/// A zero-copy send keeps its pages locked until the peer has them.
const LOCKED_BYTES_PER_SHARD: u64 = 4 * MIB;

pub(super) fn check(situation: &Situation) -> Vec<Finding> {
    let (host, shards) = (situation.host, situation.layout.shards.len());
    vec![
        kernel(host),
        io_uring(host),
        open_files(host, shards),
        locked_memory(host, shards),
        memory(situation),
    ]
}

fn kernel(host: &Host) -> Finding {
    const CHECK: &str = "kernel";
    let release = host.value(sysctl_path("kernel.osrelease")).unwrap_or_default();
    let mut numbers = release.split(|c: char| !c.is_ascii_digit()).map(str::parse);
    let (Some(Ok(major)), Some(Ok(minor))) = (numbers.next(), numbers.next()) else {
        return Finding::skipped(CHECK, "its version cannot be read");
    };
    let finding = Finding::ok(CHECK, format!("Linux {release}"));
    if (major, minor) >= KERNEL_MIN {
        return finding;
    }
    finding.fail(
        "The broker uses operations and modes of io_uring that earlier kernels lack.",
        "Boot Linux 6.1 or later.",
    )
}

fn io_uring(host: &Host) -> Finding {
    const CHECK: &str = "io_uring";
    const WHY: &str =
        "The broker does all its I/O through io_uring, and does not start without it.";
    // `apply` leaves this alone: whoever turned it off did so for security.
    const FIX: &str = "Run `sysctl kernel.io_uring_disabled=0`. Or set it to 1, and \
                       kernel.io_uring_group to a group of the broker's user.";
    let disabled = host.number(sysctl_path("kernel.io_uring_disabled")).unwrap_or(0);
    let group = host.number(sysctl_path("kernel.io_uring_group"));
    if disabled > 1 {
        return Finding::ok(CHECK, "kernel.io_uring_disabled is 2").fail(WHY, FIX);
    }
    if host.is_this_machine()
        && let Err(error) = shards::check_support()
    {
        return Finding::ok(CHECK, "this process cannot use it").fail(WHY, error.to_string());
    }
    match (disabled, group) {
        (0, _) if host.is_this_machine() => Finding::ok(CHECK, "it has every operation in use"),
        (0, _) => Finding::ok(CHECK, "it is not turned off"),
        (_, Some(group)) => Finding::ok(CHECK, format!("root and group {group} may use it")),
        (_, None) => Finding::ok(CHECK, "only root may use it").warn(WHY, FIX),
    }
}

/// The soft and the hard limit.
fn limits(host: &Host, label: &str) -> Option<(u64, u64)> {
    let words = host.field("/proc/self/limits", label)?;
    let number =
        |word: &String| if word == "unlimited" { Some(u64::MAX) } else { word.parse().ok() };
    Some((number(words.first()?)?, number(words.get(1)?)?))
}

fn open_files(host: &Host, shards: usize) -> Finding {
    const CHECK: &str = "open files";
    const WHY: &str = "Half of the limit is for connections, and two fifths for log files. With \
                       too few, clients are turned away and segments are opened again and again.";
    // The broker raises its soft limit by itself.
    let Some((_, hard)) = limits(host, "Max open files") else {
        return Finding::skipped(CHECK, "the limit cannot be read");
    };
    let system = host.number(sysctl_path("fs.file-max")).unwrap_or(u64::MAX);
    let (finding, fix) = if system < hard {
        let fix = "Run `sysctl fs.file-max=1048576`.";
        (Finding::ok(CHECK, format!("fs.file-max is {system}")), fix)
    } else {
        let fix = "Set LimitNOFILE=1048576 in the broker's systemd unit, or raise `ulimit -Hn`.";
        (Finding::ok(CHECK, format!("this process may open {hard}")), fix)
    };
    match hard.min(system) {
        FILES_ADVISED.. => finding,
        // What a start refuses to go below.
        files if files < 32 + 24 * shards as u64 => finding.fail(WHY, fix),
        _ => finding.warn(WHY, fix),
    }
}

fn locked_memory(host: &Host, shards: usize) -> Finding {
    const CHECK: &str = "locked memory";
    const WHY: &str = "Rings count against this limit, and so do zero-copy sends until they \
                       arrive. Without room, replies are copied instead.";
    const FIX: &str =
        "Set LimitMEMLOCK=infinity in the broker's systemd unit, or raise `ulimit -l`.";
    let advised = LOCKED_BYTES_PER_SHARD * shards as u64;
    let found = |bytes| format!("this process may lock {}", size(bytes));
    match limits(host, "Max locked memory") {
        None => Finding::skipped(CHECK, "the limit cannot be read"),
        Some((u64::MAX, _)) => Finding::ok(CHECK, "this process has no limit"),
        Some((bytes @ ..LOCKED_BYTES_MIN, _)) => Finding::ok(CHECK, found(bytes)).fail(WHY, FIX),
        Some((bytes, _)) if bytes < advised => {
            let found = format!("{}, and its shards could use {}", found(bytes), size(advised));
            Finding::ok(CHECK, found).warn(WHY, FIX)
        }
        Some((bytes, _)) => Finding::ok(CHECK, found(bytes)),
    }
}

fn memory(Situation { broker, survey, layout, .. }: &Situation) -> Finding {
    const CHECK: &str = "memory";
    let Some(total) = survey.memory_bytes else {
        return Finding::skipped(CHECK, "its size cannot be read");
    };
    let total = survey.memory_bytes_max.map_or(total, |limit| limit.min(total));
    let held = broker.shard_memory_bytes.saturating_mul(layout.shards.len() as u64);
    let shards = count(layout.shards.len(), "shard");
    let finding =
        Finding::ok(CHECK, format!("{shards} may hold {} of {}", size(held), size(total)));
    if held <= total / 2 {
        return finding;
    }
    finding.warn(
        "The page cache needs the larger part, to take appends and to serve readers that lag. If \
         the shards' budgets do not fit at all, a burst gets the broker killed.",
        "Lower shard.memory.bytes or shard.journal.bytes, or run fewer shards.",
    )
}
