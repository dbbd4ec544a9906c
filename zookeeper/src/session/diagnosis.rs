//! Why a connection was not made. The client tells that only to its log, so this stands in for
//! the log. Nothing else that the client says, of requests and logins, gets out.

use std::fmt::Debug;
use std::sync::{Arc, Mutex};

use tracing::field::Field;
use tracing::level_filters::LevelFilter;
use tracing::span::{Attributes, Id, Record};
use tracing::{Dispatch, Event, Metadata, Subscriber};

pub(super) struct Diagnosis {
    cause: Arc<Mutex<String>>,
    log: Dispatch,
}

struct Log(Arc<Mutex<String>>);

impl Diagnosis {
    pub(super) fn new() -> Self {
        let cause = Arc::default();
        Self { log: Dispatch::new(Log(Arc::clone(&cause))), cause }
    }

    pub(super) fn listen<T>(&self, work: impl FnOnce() -> T) -> T {
        tracing::dispatcher::with_default(&self.log, work)
    }

    pub(super) fn take(&self) -> String {
        self.cause.lock().map(|mut cause| std::mem::take(&mut *cause)).unwrap_or_default()
    }
}

impl Subscriber for Log {
    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        metadata.is_event() && metadata.target() == "zookeeper_client::session"
    }

    fn max_level_hint(&self) -> Option<LevelFilter> {
        Some(LevelFilter::DEBUG)
    }

    fn event(&self, event: &Event<'_>) {
        event.record(&mut |_: &Field, value: &dyn Debug| {
            let line = format!("{value:?}");
            if let Some((_, cause)) =
                line.strip_prefix("fails ").and_then(|it| it.split_once(" due to "))
                && let Ok(mut last) = self.0.lock()
            {
                *last = cause.into();
            }
        });
    }

    fn new_span(&self, _: &Attributes<'_>) -> Id {
        Id::from_u64(1)
    }

    fn record(&self, _: &Id, _: &Record<'_>) {}

    fn record_follows_from(&self, _: &Id, _: &Id) {}

    fn enter(&self, _: &Id) {}

    fn exit(&self, _: &Id) {}
}
