//! How long a connection's login holds, and the login that renews it.
//!
//! A timer sets a flag, so no request reads the clock.

use std::cell::Cell;
use std::future::poll_fn;
use std::task::Poll;
use std::time::{Duration, Instant};

use bytes::Bytes;
use futures_lite::future::{or, pending};
use protocol::ApiKey;

use crate::host::Host;
use crate::login::{Admission, Door, LoginError};

/// As in Kafka.
const RENEWAL_INTERVAL_MIN: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(super) struct Lease {
    admission: Cell<Option<Admission>>,
    expires: Cell<Option<Instant>>,
    has_expired: Cell<bool>,
    renewed: Cell<Option<Instant>>,
}

impl Lease {
    pub(super) fn grant(&self, admission: Admission) {
        self.has_expired.set(false);
        self.expires.set(admission.expires);
        self.admission.set(Some(admission));
    }

    pub(super) fn has_expired(&self) -> bool {
        self.has_expired.get()
    }

    pub(super) fn is_renewed_by(&self, host: &impl Host, frame: &[u8]) -> bool {
        self.expires.get().is_some()
            && frame.starts_with(&ApiKey::SASL_HANDSHAKE.0.to_be_bytes())
            && self.renewed.get().is_none_or(|at| host.now() >= at + RENEWAL_INTERVAL_MIN)
    }

    pub(super) async fn renew<H: Host>(
        &self,
        door: Door<'_, H>,
        reader: &mut H::Reader,
        handshake: Bytes,
    ) -> Result<(), LoginError> {
        self.renewed.set(Some(door.host.now()));
        let earlier = self.admission.take();
        door.check(reader, handshake, earlier.as_ref()).await.map(|it| self.grant(it))
    }

    /// Never ends. It must be polled in the task that renews, after that has been.
    pub(super) async fn watch(&self, host: &impl Host) {
        while let Some(expires) = self.expires.get() {
            let renewal = poll_fn(|_| match self.expires.get() == Some(expires) {
                true => Poll::Pending,
                false => Poll::Ready(()),
            });
            let expiry = async {
                host.sleep_until(expires).await;
                self.has_expired.set(true);
                pending().await
            };
            or(renewal, expiry).await;
        }
        pending().await
    }
}
