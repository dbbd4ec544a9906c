//! A value that a thread of its own keeps fetching, so that no user of it waits.

use std::fmt;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, SyncSender};
use std::sync::{Arc, OnceLock, PoisonError, RwLock, Weak};
use std::time::Duration;

/// After a failure, and the soonest that a hurry is heeded after a fetch.
const PAUSE: Duration = Duration::from_secs(5);

/// Clones share the value. The thread ends after the last of them.
pub(super) struct Fresh<T>(Arc<OnceLock<Running<T>>>);

struct Running<T> {
    value: RwLock<Arc<T>>,
    hurry: SyncSender<()>,
}

/// A value, and how long it should serve.
pub(super) type Fetched<T> = Result<(T, Duration), String>;

impl<T: Send + Sync + 'static> Fresh<T> {
    pub fn new() -> Self {
        Self(Arc::default())
    }

    /// Waits for the first value. `what` names the thread, and the value in the log.
    pub fn start(
        &self,
        what: &'static str,
        fetch: impl Fn() -> Fetched<T> + Send + 'static,
    ) -> Result<(), String> {
        if self.0.get().is_some() {
            return Ok(());
        }
        let ((value, period), (hurry, hurries)) = (fetch()?, mpsc::sync_channel(1));
        self.0.get_or_init(|| Running { value: RwLock::new(Arc::new(value)), hurry });
        let shared = Arc::downgrade(&self.0);
        let thread = std::thread::Builder::new().name(what.into());
        let spawned = thread.spawn(move || keep(what, &shared, &hurries, period, fetch));
        spawned.map(drop).map_err(|error| format!("cannot start a thread: {error}"))
    }

    /// None before the start.
    pub fn get(&self) -> Option<Arc<T>> {
        Some(Arc::clone(&self.0.get()?.value.read().unwrap_or_else(PoisonError::into_inner)))
    }

    /// Has it fetched again soon.
    pub fn hurry(&self) {
        _ = self.0.get().map(|running| running.hurry.try_send(()));
    }
}

fn keep<T>(
    what: &str,
    shared: &Weak<OnceLock<Running<T>>>,
    hurries: &Receiver<()>,
    mut period: Duration,
    fetch: impl Fn() -> Fetched<T>,
) {
    let mut is_failing = false;
    loop {
        std::thread::sleep(period.min(PAUSE));
        if hurries.recv_timeout(period.saturating_sub(PAUSE)) == Err(RecvTimeoutError::Disconnected)
        {
            return;
        }
        match fetch() {
            Ok((value, next)) => {
                if let Some(Running { value: kept, .. }) =
                    shared.upgrade().as_deref().and_then(OnceLock::get)
                {
                    *kept.write().unwrap_or_else(PoisonError::into_inner) = Arc::new(value);
                }
                (period, is_failing) = (next, false);
            }
            Err(problem) => {
                if !is_failing {
                    tracing::warn!(
                        "cannot refresh the {what}; what was fetched last stays: {problem}"
                    );
                }
                (period, is_failing) = (period.min(PAUSE), true);
            }
        }
    }
}

impl<T> Clone for Fresh<T> {
    fn clone(&self) -> Self {
        Self(Arc::clone(&self.0))
    }
}

/// It is no part of what a configuration says.
impl<T> PartialEq for Fresh<T> {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

impl<T> fmt::Debug for Fresh<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("[hidden]")
    }
}
