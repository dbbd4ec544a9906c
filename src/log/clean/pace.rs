//! Keeps a clean or a scrub to its share of the shard, and to its rate of I/O.

use std::time::Duration;

use crate::host::{Clock, Slice};
use crate::quota::{Bucket, Limit};

/// A shorter debt is carried over, and a longer one is paid in parts, so that a stop need not wait.
const REST_MIN: Duration = Duration::from_millis(5);
const REST_MAX: Duration = Duration::from_millis(100);

pub(in crate::log) struct Pace {
    slice: Slice,
    limit: Limit,
    bucket: Bucket,
}

impl Pace {
    pub(in crate::log) fn new(bytes_per_second: f64) -> Self {
        let limit = Limit { per_second: bytes_per_second, burst: Duration::ZERO };
        Self { slice: Slice::default(), limit, bucket: Bucket::default() }
    }

    pub(in crate::log) fn charge(&mut self, bytes: usize, clock: &impl Clock) {
        self.bucket.spend(self.limit, bytes as f64, clock.now());
    }

    pub(in crate::log) async fn take_turn(&mut self, clock: &impl Clock) {
        self.slice.pace(clock).await;
    }

    /// Waits a while if that is due. Returns whether work may go on.
    pub(in crate::log) async fn rest(&mut self, clock: &impl Clock) -> bool {
        let debt = Some(self.bucket.debt(self.limit, clock.now())).filter(|&debt| debt >= REST_MIN);
        match debt {
            Some(debt) => clock.sleep(debt.min(REST_MAX)).await,
            None => self.take_turn(clock).await,
        }
        debt.is_none()
    }
}
