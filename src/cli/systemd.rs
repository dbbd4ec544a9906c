//! Tells systemd when the node is ready and what it is doing, and feeds its watchdog.

use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};
use std::{env, io};

use sd_notify::NotifyState;
use status::{Health, Phase};

const LOOK_INTERVAL: Duration = Duration::from_millis(100);
/// Unless the watchdog needs them sooner.
const SIGN_INTERVAL: Duration = Duration::from_secs(5);
/// How long a start may go without progress.
const START_PATIENCE: Duration = Duration::from_secs(300);

/// A thread that reports until this is dropped.
pub(super) struct Notifier(Option<(mpsc::Sender<()>, JoinHandle<()>)>);

impl Notifier {
    /// Does nothing unless a service manager listens.
    pub(super) fn start(health: Health) -> io::Result<Self> {
        if env::var_os("NOTIFY_SOCKET").is_none() {
            return Ok(Self(None));
        }
        let (end, ended) = mpsc::channel();
        let mut told = Told::new(sd_notify::watchdog_enabled());
        let mut has_failed = false;
        let mut tell = move || {
            let news = told.news(&health, Instant::now());
            if news.is_empty() {
                return;
            }
            if let Err(error) = sd_notify::notify(&news)
                && !std::mem::replace(&mut has_failed, true)
            {
                tracing::warn!("cannot reach the service manager at NOTIFY_SOCKET: {error}");
            }
        };
        let thread = thread::Builder::new().name("systemd".into()).spawn(move || {
            while ended.recv_timeout(LOOK_INTERVAL) == Err(RecvTimeoutError::Timeout) {
                tell();
            }
            tell();
        })?;
        Ok(Self(Some((end, thread))))
    }
}

impl Drop for Notifier {
    fn drop(&mut self) {
        if let Some((end, thread)) = self.0.take() {
            drop(end);
            _ = thread.join();
        }
    }
}

/// What the service manager has heard so far.
struct Told {
    watchdog: Option<Duration>,
    status: String,
    is_ready: bool,
    last_sign: Option<Instant>,
}

impl Told {
    fn new(watchdog: Option<Duration>) -> Self {
        Self { watchdog, status: String::new(), is_ready: false, last_sign: None }
    }

    fn news(&mut self, health: &Health, now: Instant) -> Vec<NotifyState<'_>> {
        let (phase, progress) = (health.phase(), health.progress(now));
        let mut news = Vec::new();
        if phase == Phase::Serving && !std::mem::replace(&mut self.is_ready, true) {
            news.push(NotifyState::Ready);
        }

        let interval = self.watchdog.map_or(SIGN_INTERVAL, |limit| SIGN_INTERVAL.min(limit / 4));
        if progress.is_ok() && self.last_sign.is_none_or(|last| now >= last + interval) {
            self.last_sign = Some(now);
            news.extend(self.watchdog.map(|_| NotifyState::Watchdog));
            if !self.is_ready {
                news.push(NotifyState::ExtendTimeoutUsec(START_PATIENCE.as_micros() as u32));
            }
        }

        let status = progress.map_or_else(|reason| reason, |_| phase.describe().to_owned());
        if status != self.status {
            self.status = status;
            news.extend((phase == Phase::Stopping).then_some(NotifyState::Stopping));
            news.push(NotifyState::Status(&self.status));
        }
        news
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn signs_of_life_are_given_only_while_every_shard_makes_progress() {
        let (health, start) = (Health::default(), Instant::now());
        let pulses = ["shard 0", "shard 1"].map(|name| health.watch(name.into(), start));
        let mut told = Told::new(Some(Duration::from_secs(8)));
        let mut step = |second, phase, beating: usize| {
            let now = start + Duration::from_secs(second);
            pulses[..beating].iter().for_each(|pulse| pulse.beat(now));
            health.enter(phase);
            Vec::from_iter(told.news(&health, now).iter().map(ToString::to_string)).join(" ")
        };
        let alive = "WATCHDOG=1 EXTEND_TIMEOUT_USEC=300000000";
        let stuck = "STATUS=shard 1 has made no progress for 10 s";

        assert_eq!(step(0, Phase::Recovering, 2), format!("{alive} STATUS=recovering its logs"));
        assert_eq!(step(1, Phase::Recovering, 2), "");
        assert_eq!(step(2, Phase::Recovering, 2), alive);
        assert_eq!(step(12, Phase::Recovering, 1), stuck);
        assert_eq!(step(13, Phase::Serving, 2), "READY=1 WATCHDOG=1 STATUS=serving");
        assert_eq!(step(23, Phase::Serving, 1), stuck);
        // A restart would not bring a controller back.
        assert_eq!(step(24, Phase::CutOff, 2), "WATCHDOG=1 STATUS=no controller answers");
        assert_eq!(step(24, Phase::Serving, 2), "STATUS=serving");
        assert_eq!(step(24, Phase::Stopping, 2), "STOPPING=1 STATUS=stopping");
    }
}
