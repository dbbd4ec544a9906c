//! Keeps a clean or a scrub to its share of the shard, and to its rate of I/O.

use std::time::{Duration, Instant};

use crate::host::{Clock, Slice};

/// A shorter debt is carried over, and a longer one is paid in parts, so that a stop need not wait.
const REST_MIN: Duration = Duration::from_millis(5);
const REST_MAX: Duration = Duration::from_millis(100);
const CHARGE_MAX: Duration = Duration::from_secs(86_400);

pub(in crate::log) struct Pace {
    slice: Slice,
    bytes_per_second: f64,
    /// When the bytes so far will have been paid for.
    paid_at: Option<Instant>,
}

impl Pace {
    pub(in crate::log) fn new(bytes_per_second: f64) -> Self {
        Self { slice: Slice::default(), bytes_per_second, paid_at: None }
    }

    pub(in crate::log) fn charge(&mut self, bytes: usize, clock: &impl Clock) {
        let cost = Duration::try_from_secs_f64(bytes as f64 / self.bytes_per_second);
        let cost = cost.map_or(CHARGE_MAX, |cost| cost.min(CHARGE_MAX));
        if !cost.is_zero() {
            let now = clock.now();
            self.paid_at = Some(self.paid_at.map_or(now, |paid_at| paid_at.max(now)) + cost);
        }
    }

    pub(in crate::log) async fn take_turn(&mut self, clock: &impl Clock) {
        self.slice.pace(clock).await;
    }

    /// Waits a while if that is due. Returns whether work may go on.
    pub(in crate::log) async fn rest(&mut self, clock: &impl Clock) -> bool {
        let debt = self.paid_at.map(|paid_at| paid_at.saturating_duration_since(clock.now()));
        let debt = debt.filter(|&debt| debt >= REST_MIN);
        match debt {
            Some(debt) => clock.sleep(debt.min(REST_MAX)).await,
            None => self.take_turn(clock).await,
        }
        debt.is_none()
    }
}
