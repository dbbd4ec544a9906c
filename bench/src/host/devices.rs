//! What the kernel counts of the cores, disks and network interfaces.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

/// For how long the average core has had nothing to run.
pub(super) fn cores_idle_seconds() -> Option<f64> {
    /// The time spent waiting for I/O follows it.
    const IDLE_TICKS_FIELD: usize = 4;
    let stat = fs::read_to_string("/proc/stat").ok()?;
    let mut lines = stat.lines().take_while(|line| line.starts_with("cpu"));
    let idle = lines.next()?.split_whitespace().skip(IDLE_TICKS_FIELD).take(2);
    let ticks: f64 = idle.map(|ticks| ticks.parse::<f64>().ok()).sum::<Option<_>>()?;
    Some(ticks / rustix::param::clock_ticks_per_second() as f64 / lines.count() as f64)
}

/// For how long the disk under `directory` has had work, if there is one such disk.
pub(super) fn disk_busy_seconds(directory: &Path) -> Option<f64> {
    const BUSY_MS_FIELD: usize = 9;
    let device = fs::metadata(directory).ok()?.dev();
    let (major, minor) = (rustix::fs::major(device), rustix::fs::minor(device));
    let stat = fs::read_to_string(format!("/sys/dev/block/{major}:{minor}/stat")).ok()?;
    Some(stat.split_whitespace().nth(BUSY_MS_FIELD)?.parse::<f64>().ok()? / 1e3)
}

/// For each direction of each interface that knows its speed: how long all that it has carried
/// would take at that speed.
pub(super) fn links_busy_seconds() -> BTreeMap<PathBuf, f64> {
    let number = |path: &Path| fs::read_to_string(path).ok()?.trim().parse::<f64>().ok();
    let mut busy = BTreeMap::new();
    for interface in fs::read_dir("/sys/class/net").into_iter().flatten().flatten() {
        let megabits = number(&interface.path().join("speed")).filter(|&speed| speed > 0.0);
        for counter in ["statistics/rx_bytes", "statistics/tx_bytes"] {
            let path = interface.path().join(counter);
            if let Some((megabits, bytes)) = megabits.zip(number(&path)) {
                busy.insert(path, bytes * 8.0 / (megabits * 1e6));
            }
        }
    }
    busy
}
