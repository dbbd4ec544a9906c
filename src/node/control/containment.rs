//! What a broker does when a directory fails or fills: it goes on without, or it stops.

use super::Fatal;
use super::broker::Broker;
use super::directories::Directories;
use crate::host::{Host, timeout};
use crate::metadata::BrokerStatus;
use crate::quorum::Quorum;

impl<H: Host, Q: Quorum> Broker<H, Q> {
    /// Sees to it that nobody goes on trusting a failed directory: neither the next start, nor the
    /// controller.
    pub(super) async fn contain_failures(&self, directories: &Directories) -> Result<(), Fatal> {
        let (disks, mut known) = (&self.mailboxes.disks, 0);
        loop {
            self.until(|| disks.offline_count() > known).await;
            known = disks.offline_count();
            self.tend_soon();
            let is_recorded = directories.withdraw(&self.host).await;
            let patience = match directories.check() {
                Ok(()) => self.settings.disks.failure_timeout,
                Err(fatal) if is_recorded => return Err(fatal),
                Err(_) => self.link.patience(),
            };
            let is_told = || {
                let faults = &self.applied.borrow().faults;
                faults.offline_directories >= known && faults.offline.is_empty()
            };
            let told = self.until(|| is_told() || disks.offline_count() > known);
            let is_in_time = timeout(&self.host, patience, told).await.is_some();
            if disks.offline_count() == known {
                directories.check()?;
            }
            if !is_in_time && self.status() == Some(BrokerStatus::Active) {
                return Err(Fatal::Write(
                    "no controller has heard within log.dir.failure.timeout.ms that a log \
                     directory has failed"
                        .into(),
                ));
            }
        }
    }

    pub(super) async fn watch_space(&self, directories: &Directories) -> Result<(), Fatal> {
        loop {
            let pause = directories.measure(&self.host, &self.settings).await;
            if self.applied.borrow().faults.awaits_room && directories.has_room() {
                self.tend_soon();
            }
            if self.mailboxes.disks.offline_count() > 0 {
                self.notify();
            }
            self.host.sleep(pause).await;
        }
    }

    /// Ends a stop that waits for room. That is as safe as a kill.
    pub(super) async fn give_up_stop(&self, directories: &Directories) -> Result<(), Fatal> {
        self.until(|| self.is_stopping.get()).await;
        loop {
            self.host.sleep(self.settings.disks.failure_timeout).await;
            if directories.is_any_exhausted() {
                return Err(Fatal::UncleanStop);
            }
        }
    }

    /// Has the layout act on what is known of the disks, without waiting for new metadata.
    pub(super) fn tend_soon(&self) {
        self.findings.borrow_mut().get_or_insert_default();
        self.notify();
    }
}
