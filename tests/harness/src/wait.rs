//! Waits for a condition, so that no test depends on how fast the machine is.

use std::thread;
use std::time::{Duration, Instant};

/// How long anything may take before its test fails. Generous, since tests share busy cores.
pub const PATIENCE: Duration = Duration::from_secs(120);

const PAUSE_MAX: Duration = Duration::from_millis(50);

/// Waits until `condition` holds. `what` completes "waiting for …".
#[track_caller]
pub fn eventually(what: &str, mut condition: impl FnMut() -> bool) {
    eventually_some(what, || condition().then_some(()));
}

/// Waits until `attempt` gives a value.
#[track_caller]
pub fn eventually_some<T>(what: &str, mut attempt: impl FnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + PATIENCE;
    let mut pause = Duration::from_millis(1);
    loop {
        if let Some(value) = attempt() {
            return value;
        }
        assert!(Instant::now() < deadline, "gave up after {PATIENCE:?} of waiting for {what}");
        thread::sleep(pause);
        pause = PAUSE_MAX.min(pause * 2);
    }
}
