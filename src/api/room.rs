//! The places for clients' connections, whose number follows a `max.connections`.

use std::cell::Cell;
use std::sync::Arc;
use std::time::Duration;

use async_lock::{Semaphore, SemaphoreGuardArc};

use crate::host::{Host, timeout};

/// How soon a waiting connection notices that the limit has risen.
const RECHECK_INTERVAL: Duration = Duration::from_millis(200);

pub(super) struct Room {
    free: Arc<Semaphore>,
    /// The places that have been made, taken or not.
    size: Cell<usize>,
    size_max: usize,
}

impl Room {
    pub(super) fn new(size_max: usize) -> Self {
        Self { free: Arc::new(Semaphore::new(0)), size: Cell::new(0), size_max }
    }

    pub(super) fn size_max(&self) -> usize {
        self.size_max
    }

    /// A lower limit closes no connection: places are given up as they come free.
    pub(super) async fn enter(
        &self,
        host: &impl Host,
        limit: impl Fn() -> usize,
    ) -> SemaphoreGuardArc {
        let wanted = || limit().min(self.size_max);
        loop {
            let place = match self.free.try_acquire_arc() {
                None if self.size.get() < wanted() => {
                    self.free.add_permits(1);
                    self.size.update(|size| size + 1);
                    continue;
                }
                None => timeout(host, RECHECK_INTERVAL, self.free.acquire_arc()).await,
                free => free,
            };
            match place {
                Some(place) if self.size.get() <= wanted() => return place,
                Some(place) => {
                    place.forget();
                    self.size.update(|size| size - 1);
                }
                None => {}
            }
        }
    }
}
