//! Whether a node's threads make progress, and whether it serves. Asking waits for none of them.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

/// Clones share their state.
#[derive(Clone, Default)]
pub struct Health(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    phase: Phase,
    threads: Vec<Thread>,
}

struct Thread {
    name: String,
    since: Instant,
    /// Counted from `since`.
    last_beat_ms: Arc<AtomicU64>,
}

/// A thread's sign of life. It is watched for as long as this exists.
pub struct Pulse {
    since: Instant,
    last_beat_ms: Arc<AtomicU64>,
}

/// Where a node is in its life.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Phase {
    #[default]
    Starting,
    AwaitingController,
    Recovering,
    Registering,
    Fenced,
    Serving,
    /// It has served, and may still, but cannot tell whether it has been fenced.
    CutOff,
    Stopping,
}

impl Health {
    /// A thread whose last beat is older than this is stuck.
    pub const SILENCE_MAX: Duration = Duration::from_secs(5);

    /// Whether every thread makes progress. Either way, with the reason.
    pub fn progress(&self, now: Instant) -> Result<&'static str, String> {
        let stuck = |thread: &Thread| {
            let last_beat = thread.since + Duration::from_millis(thread.last_beat_ms.load(Relaxed));
            let silence = now.saturating_duration_since(last_beat);
            (Arc::strong_count(&thread.last_beat_ms) > 1 && silence > Self::SILENCE_MAX).then(
                || format!("{} has made no progress for {} s", thread.name, silence.as_secs()),
            )
        };
        let stuck: Vec<_> = self.with(|state| state.threads.iter().filter_map(stuck).collect());
        if stuck.is_empty() { Ok("every thread makes progress") } else { Err(stuck.join("; ")) }
    }

    /// Whether the node should be sent clients. Either way, with the reason.
    pub fn readiness(&self, now: Instant) -> Result<&'static str, String> {
        self.progress(now)?;
        match self.phase() {
            phase @ Phase::Serving => Ok(phase.describe()),
            phase => Err(phase.describe().to_owned()),
        }
    }

    pub fn phase(&self) -> Phase {
        self.with(|state| state.phase)
    }

    /// Nothing follows [`Phase::Stopping`].
    pub fn enter(&self, phase: Phase) {
        self.with(|state| {
            if state.phase != Phase::Stopping {
                state.phase = phase;
            }
        });
    }

    pub fn watch(&self, name: String, now: Instant) -> Pulse {
        let pulse = Pulse { since: now, last_beat_ms: Arc::default() };
        let thread = Thread { name, since: now, last_beat_ms: Arc::clone(&pulse.last_beat_ms) };
        self.with(|state| state.threads.push(thread));
        pulse
    }

    fn with<T>(&self, action: impl FnOnce(&mut State) -> T) -> T {
        action(&mut self.0.lock().unwrap_or_else(PoisonError::into_inner))
    }
}

impl Pulse {
    pub fn beat(&self, now: Instant) {
        let elapsed = now.saturating_duration_since(self.since);
        self.last_beat_ms.store(elapsed.as_millis() as u64, Relaxed);
    }
}

impl Phase {
    pub fn describe(self) -> &'static str {
        match self {
            Self::Starting => "starting",
            Self::AwaitingController => "waiting for a controller",
            Self::Recovering => "recovering its logs",
            Self::Registering => "registering with the controller",
            Self::Fenced => "fenced by the controller",
            Self::Serving => "serving",
            Self::CutOff => "no controller answers",
            Self::Stopping => "stopping",
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_silent_thread_is_named_until_it_beats_or_ends() {
        let (health, start) = (Health::default(), Instant::now());
        let [first, second] = ["shard 0", "shard 1"].map(|name| health.watch(name.into(), start));
        health.enter(Phase::Serving);
        assert_eq!(health.readiness(start + Health::SILENCE_MAX), Ok("serving"));

        let later = start + Duration::from_secs(7);
        first.beat(later);
        let stuck = Err("shard 1 has made no progress for 7 s".to_owned());
        assert_eq!([health.progress(later), health.readiness(later)], [stuck.clone(), stuck]);
        drop(second);
        assert!(health.progress(later).is_ok());
    }

    #[test]
    fn a_node_that_is_stopping_is_never_ready_again() {
        let health = Health::default();
        health.enter(Phase::Stopping);
        health.enter(Phase::Serving);
        assert_eq!(health.readiness(Instant::now()), Err("stopping".to_owned()));
    }
}
