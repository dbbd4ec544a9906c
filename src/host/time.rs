//! Bounding how long work runs or waits.

use std::time::{Duration, Instant};

use futures_lite::future::or;

use super::Clock;

/// Returns None, having dropped `work`, if it takes longer than `limit`.
pub(crate) async fn timeout<T>(
    clock: &impl Clock,
    limit: Duration,
    work: impl Future<Output = T>,
) -> Option<T> {
    let expiry = async {
        clock.sleep(limit).await;
        None
    };
    or(async { Some(work.await) }, expiry).await
}

/// Keeps a long computation from holding its shard. Short work never leaves the foreground.
#[derive(Default)]
pub(crate) struct Slice {
    ends: Option<Instant>,
}

impl Slice {
    pub(crate) fn is_used_up(&self, clock: &impl Clock) -> bool {
        self.ends.is_some_and(|ends| clock.now() >= ends)
    }

    /// To be called between small steps. Waits for a background turn once the slice is used up.
    pub(crate) async fn pace(&mut self, clock: &impl Clock) {
        let now = clock.now();
        if now >= *self.ends.get_or_insert(now + shards::SLICE) {
            clock.background_turn().await;
            self.ends = Some(clock.now() + shards::SLICE);
        }
    }
}
