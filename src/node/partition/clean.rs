//! A partition's part in compaction: making its log ready, and answering for it while it is cleaned.

use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use protocol::Offset;
use protocol::records::BatchHeader;

use super::Partition;
use super::moving::Stage;
use crate::config::Settings;
use crate::host::Host;
use crate::log::{Cleaned, Owner, Quota};
use crate::node::disks::Need;
use crate::stored::DiskError;

/// After a failure that may pass, such as a full disk.
const RETRY_AFTER: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, Default, PartialEq)]
pub(super) enum Cleaning {
    #[default]
    Idle,
    Running,
    PausedUntil(Instant),
    /// The log is damaged.
    Stopped,
}

impl<H: Host> Partition<H> {
    /// Has a compacted log rolled, checkpointed and synced as far as cleaning needs.
    pub(in crate::node) fn prepare_for_cleaning(self: &Rc<Self>, settings: &Settings) {
        if !self.wants_cleaning() {
            return;
        }
        if settings.cleaner_enabled
            && (self.log.has_unrecorded_roll() || self.log.is_overdue(&self.config.borrow()))
        {
            self.request_checkpoint();
        }
        // The other replicas keep their tombstones until this one has synced them.
        if self.replica.borrow().state().replicas.len() > 1 {
            self.sync_in_background();
        }
    }

    /// How dirty the log is, if it is due for cleaning.
    pub(in crate::node) fn dirty_ratio(&self) -> Option<f64> {
        let is_ready = match self.work.borrow().cleaning {
            Cleaning::Idle => true,
            Cleaning::PausedUntil(then) => self.host.now() >= then,
            Cleaning::Running | Cleaning::Stopped => false,
        };
        let replica = self.replica.borrow();
        if !(is_ready && self.wants_cleaning() && (replica.is_leader() || replica.is_follower())) {
            return None;
        }
        self.log.dirty_ratio(&self.config.borrow(), replica.last_stable_offset())
    }

    /// Returns whether a clean was due and has been finished.
    pub(in crate::node) async fn clean(self: &Rc<Self>, quota: Quota) -> bool {
        if self.dirty_ratio().is_none() {
            return false;
        }
        self.work.borrow_mut().cleaning = Cleaning::Running;
        let (config, began) = (Arc::clone(&self.config.borrow()), self.host.now());
        let result = self.log.clean(&config, &**self, quota).await;
        let (path, now) = (self.log.path(), self.host.now());
        if let Ok(Some(Cleaned { offset, old_bytes, new_bytes })) = result {
            let took_ms = (now - began).as_millis();
            tracing::info!(
                "cleaned {path:?} up to offset {offset}, \
                 from {old_bytes} bytes to {new_bytes} in {took_ms} ms"
            );
        }
        let is_finished = matches!(result, Ok(Some(_)));
        let cleaning = match result {
            Ok(_) => Cleaning::Idle,
            Err(error) if self.log.has_failed() => {
                self.fail(error);
                Cleaning::Stopped
            }
            Err(error @ DiskError::Io { .. }) => {
                tracing::error!("cannot clean {path:?} for now: {error}");
                self.unreadable(&error);
                Cleaning::PausedUntil(now + RETRY_AFTER)
            }
            Err(error) => {
                tracing::error!("{path:?} is not cleaned again until a restart: {error}");
                // Trouble with a draft says nothing against the replica.
                if error.path().extension().is_none_or(|it| it != "cleaned") {
                    self.unreadable(&error);
                }
                Cleaning::Stopped
            }
        };
        self.work.borrow_mut().cleaning = cleaning;
        self.progress.notify_relaxed(usize::MAX);
        is_finished
    }
}

impl<H: Host> Owner for Partition<H> {
    fn last_stable_offset(&self) -> Offset {
        self.replica.borrow().last_stable_offset()
    }

    fn settled_offset(&self) -> Offset {
        self.replica.borrow().settled_offset(self.log.synced_offset())
    }

    fn is_needed_by_producer(&self, header: &BatchHeader) -> bool {
        self.replica.borrow().is_needed_by_producer(header)
    }

    fn wants_cleaning(&self) -> bool {
        // Each swap would make a coordinator's load start again.
        self.config.borrow().rules.compacted
            && self.work.borrow().is_open()
            && self.work.borrow().stage == Stage::Staying
            && self.volume.serves(Need::Upkeep)
            && !self.coordination.borrow().is_loading()
    }
}
