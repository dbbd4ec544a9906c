//! What the process takes of its machine.

use std::fs;

use rustix::process::{Resource, getrlimit};
use rustix::time::{ClockId, clock_gettime};
use status::snapshot::Node;

/// What cannot be read is 0.
pub(super) fn usage() -> Node {
    Node {
        cpu_time: clock_gettime(ClockId::ProcessCPUTime).try_into().unwrap_or_default(),
        resident_bytes: resident_kib().unwrap_or(0) * 1024,
        open_files: open_files().unwrap_or(0),
        open_files_max: getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX),
        ..Node::default()
    }
}

fn resident_kib() -> Option<u64> {
    let status = fs::read_to_string("/proc/self/status").ok()?;
    status.split_once("VmRSS:")?.1.split_whitespace().next()?.parse().ok()
}

/// From Linux 6.2 the directory's size is the count, which saves listing it.
fn open_files() -> Option<u64> {
    const DIRECTORY: &str = "/proc/self/fd";
    match fs::metadata(DIRECTORY).ok()?.len() {
        0 => Some(fs::read_dir(DIRECTORY).ok()?.count() as u64),
        count => Some(count),
    }
}
