//! Replacing keys and trust when their files or their settings change. A thread of its own does
//! that, since opening a store takes long and its disk may hang.

use std::os::unix::fs::MetadataExt;
use std::sync::mpsc::{self, Receiver, SyncSender};
use std::sync::{Arc, Mutex, OnceLock, PoisonError};
use std::time::{Duration, Instant};
use std::{fs, io, thread};

use futures_channel::oneshot;
use security::Secret;
use security::tls::SettingError;

use super::{ListenerTls, Loaded, TlsSettings, Values, changeable_settings};
use crate::config::per_listener::own_key;
use crate::config::{Overrides, quoted, table};

const LOOK_INTERVAL: Duration = Duration::from_millis(500);
/// A refused store may become good by itself: its certificate's day may come.
const RETRY_INTERVAL: Duration = Duration::from_secs(60);
const TRIALS_MAX: usize = 16;

#[derive(Default)]
pub(super) struct Renewal {
    /// This broker's dynamic settings of TLS.
    overrides: Mutex<Overrides>,
    trials: OnceLock<SyncSender<Trial>>,
}

struct Trial {
    overrides: Overrides,
    /// Whether they are to be used at once, whatever the node has started with.
    is_at_start: bool,
    verdict: oneshot::Sender<Result<(), String>>,
}

/// All that a listener's keys and trust depend on.
#[derive(Clone, PartialEq)]
pub(super) struct Source {
    pub(super) values: Values,
    /// Of each store's file: its inode, its length, and when it was last changed.
    files: [Option<(u64, u64, i64, i64)>; 2],
}

/// Why a listener keeps what it has.
struct Refusal {
    source: Source,
    at: Instant,
    error: SettingError,
}

/// Whether a broker's dynamic setting is one of TLS.
pub(crate) fn is_tls_key(key: &str) -> bool {
    table::for_key(key).is_some_and(|setting| setting.name.starts_with("ssl."))
}

impl TlsSettings {
    pub fn start_renewing(&self) -> io::Result<()> {
        if !self.listeners.is_empty() {
            let (tls, (trials, queue)) = (self.clone(), mpsc::sync_channel(TRIALS_MAX));
            _ = self.renewal.trials.set(trials);
            thread::Builder::new().name("certificates".into()).spawn(move || tls.renew(queue))?;
        }
        Ok(())
    }

    /// Takes this broker's dynamic settings. They hold a moment later.
    pub fn follow(&self, overrides: &Overrides) {
        if !self.listeners.is_empty() {
            let of_tls = overrides.iter().filter(|(key, _)| is_tls_key(key));
            let of_tls = of_tls.map(|(key, value)| (key.clone(), value.clone())).collect();
            *self.renewal.overrides.lock().unwrap_or_else(PoisonError::into_inner) = of_tls;
        }
    }

    /// Whether the listeners could go on with these as the broker's dynamic settings.
    pub async fn try_out(&self, overrides: Overrides) -> Result<(), String> {
        self.submit(overrides, false).await
    }

    /// Takes them before the first client is served, since they may admit fewer than the file does.
    pub async fn adopt(&self, overrides: &Overrides) -> Result<(), String> {
        self.follow(overrides);
        self.submit(overrides.clone(), true).await
    }

    async fn submit(&self, overrides: Overrides, is_at_start: bool) -> Result<(), String> {
        let Some(trials) = self.renewal.trials.get() else { return Ok(()) };
        let (verdict, outcome) = oneshot::channel();
        _ = trials.try_send(Trial { overrides, is_at_start, verdict });
        outcome.await.unwrap_or_else(|_| Err("Too many changes to TLS are waiting.".into()))
    }

    /// Whether a dynamic setting of TLS would reach a listener.
    pub fn check_key(&self, key: &str) -> Result<(), String> {
        match self.is_for_no_listener(key) {
            true => Err(format!("{} is for no listener that uses TLS.", quoted(key))),
            false => Ok(()),
        }
    }

    fn renew(&self, trials: Receiver<Trial>) {
        let mut refusals = Vec::from_iter(self.listeners.iter().map(|_| None));
        loop {
            if let Ok(Trial { overrides, is_at_start, verdict }) =
                trials.recv_timeout(LOOK_INTERVAL)
            {
                let attempt = |listener: &Arc<ListenerTls>| {
                    let loaded = listener.load(listener.source(&overrides), is_at_start);
                    let loaded =
                        loaded.map_err(|error| format!("{error} (listener {}).", listener.name))?;
                    if is_at_start {
                        listener.take(loaded);
                    }
                    Ok(())
                };
                _ = verdict.send(self.listeners.values().try_for_each(attempt));
            }
            let overrides =
                self.renewal.overrides.lock().unwrap_or_else(PoisonError::into_inner).clone();
            for (listener, refusal) in self.listeners.values().zip(&mut refusals) {
                *refusal = listener.renew(listener.source(&overrides), refusal.take());
            }
        }
    }
}

impl ListenerTls {
    fn source(&self, overrides: &Overrides) -> Source {
        let mut values = self.at_start.clone();
        values.extend(changeable_settings().filter_map(|setting| {
            Some((setting, Secret::new(overrides.get(&*own_key(&self.name, setting))?.as_str())))
        }));
        Source::new(values)
    }

    fn load(&self, source: Source, is_at_start: bool) -> Result<Arc<Loaded>, SettingError> {
        let current = self.current();
        if source == current.source {
            return Ok(current);
        }
        let loaded = Loaded::read(source, self.uses)?;
        if !is_at_start {
            loaded.profile.check_replaces(&current.profile, self.changes)?;
        }
        Ok(Arc::new(loaded))
    }

    fn take(&self, loaded: Arc<Loaded>) {
        if !Arc::ptr_eq(&loaded, &self.current()) {
            let shown = loaded.profile.describe().unwrap_or_else(|| "no certificate".into());
            *self.current.write().unwrap_or_else(PoisonError::into_inner) = loaded;
            tracing::info!("{} has taken its new stores, and shows {shown}", self.name);
        }
    }

    fn renew(&self, source: Source, earlier: Option<Refusal>) -> Option<Refusal> {
        let (name, earlier) = (&self.name, earlier.filter(|it| it.source == source));
        if source == self.current().source
            || earlier.as_ref().is_some_and(|it| it.at.elapsed() < RETRY_INTERVAL)
        {
            return earlier;
        }
        match self.load(source.clone(), false) {
            Ok(loaded) => {
                self.take(loaded);
                None
            }
            Err(error) => {
                if earlier.is_none_or(|it| it.error != error) {
                    tracing::warn!("{name} keeps its old stores: {error}");
                }
                Some(Refusal { source, at: Instant::now(), error })
            }
        }
    }
}

impl Source {
    /// To be made before the files are read, so that no change goes unnoticed.
    pub(super) fn new(values: Values) -> Self {
        let files = ["ssl.keystore.location", "ssl.truststore.location"].map(|setting| {
            let file = fs::metadata(values.get(setting)?.expose().trim()).ok()?;
            Some((file.ino(), file.len(), file.ctime(), file.ctime_nsec()))
        });
        Self { values, files }
    }
}
