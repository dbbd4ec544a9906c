//! Whether a log may still be changed, and whose turn it is to sync it.

use std::cell::Cell;

use async_lock::{Semaphore, SemaphoreGuard};

use super::Log;
use crate::host::Host;
use crate::stored::DiskError;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Health {
    Sound,
    Closed,
    /// After a failed write or sync the kernel may have dropped pages, and a retry would succeed.
    Failed,
}

impl<H: Host> Log<H> {
    /// Ends the use of the directory: waits for a running checkpoint, and refuses all later changes.
    /// Reads find nothing from then on.
    pub(crate) async fn close(&self) {
        let _durability = self.durability.lock().await;
        if self.health.get() == Health::Sound {
            self.health.set(Health::Closed);
        }
        self.drop_captured_points();
        self.invalidate_reads();
        self.discard_staged().await;
    }

    pub(crate) fn has_failed(&self) -> bool {
        self.health.get() == Health::Failed
    }

    /// Runs a change to the files. It succeeds only if no other has failed, before or beside it.
    pub(super) async fn change<T>(
        &self,
        change: impl Future<Output = Result<T, DiskError>>,
    ) -> Result<T, DiskError> {
        if self.health.get() == Health::Closed {
            return Err(DiskError::damaged(&self.path, "it is closed"));
        }
        self.check_not_failed()?;
        let mut unfinished = Unfinished(Some(&self.health));
        let output = change.await?;
        unfinished.0 = None;
        self.check_not_failed().map(|()| output)
    }

    pub(super) fn check_not_failed(&self) -> Result<(), DiskError> {
        match self.health.get() {
            Health::Failed => Err(DiskError::damaged(&self.path, "an earlier write failed")),
            Health::Sound | Health::Closed => Ok(()),
        }
    }
}

/// Fails the log when a change ends in an error, or is dropped with its I/O still in the kernel.
struct Unfinished<'a>(Option<&'a Cell<Health>>);

impl Drop for Unfinished<'_> {
    fn drop(&mut self) {
        self.0.inspect(|health| health.set(Health::Failed));
    }
}

/// A lock that its holder cannot take again ahead of one who waits. `async_lock::Mutex` gets its
/// fairness from the real clock, with which a simulation would not replay.
pub(super) struct Lock {
    next: Semaphore,
    held: Semaphore,
}

impl Lock {
    pub(super) fn new() -> Self {
        Self { next: Semaphore::new(1), held: Semaphore::new(1) }
    }

    pub(super) async fn lock(&self) -> SemaphoreGuard<'_> {
        let _next = self.next.acquire().await;
        self.held.acquire().await
    }
}
