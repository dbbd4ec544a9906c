//! A token bucket that may be overdrawn, and that threads share without a lock.

use std::sync::OnceLock;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

/// Stands in for a rate of 0, and keeps every sum finite.
const PER_SECOND_MIN: f64 = 1e-12;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Limit {
    pub per_second: f64,
    /// How much idle time is saved up.
    pub burst: Duration,
}

/// It starts full. The limit comes with each call, so it may change at any time: a higher one pays
/// a debt off sooner, and a lower one makes no wait longer.
#[derive(Debug, Default)]
pub(crate) struct Bucket {
    origin: OnceLock<Instant>,
    /// The bits of an `f64`: how many seconds after `origin` it will be full again.
    full_at: AtomicU64,
    /// The bits of the last limit's `per_second`.
    per_second: AtomicU64,
}

impl Bucket {
    /// Returns how long it now takes to pay off what is overdrawn.
    pub fn spend(&self, limit: Limit, amount: f64, now: Instant) -> Duration {
        let per_second = limit.per_second.max(PER_SECOND_MIN);
        let now = self.seconds(now);
        let empty = now + limit.burst.as_secs_f64();
        if self.per_second.load(Relaxed) != per_second.to_bits() {
            let before = f64::from_bits(self.per_second.swap(per_second.to_bits(), Relaxed));
            let scale = before / per_second;
            self.update(
                |at| if at > empty && scale < 1.0 { empty + (at - empty) * scale } else { at },
            );
        }
        let full_at = self.update(|full_at| full_at.max(now) + amount / per_second);
        Duration::try_from_secs_f64((full_at - empty).max(0.0)).unwrap_or(Duration::MAX)
    }

    /// How long it takes to pay off what is overdrawn.
    pub fn debt(&self, limit: Limit, now: Instant) -> Duration {
        self.spend(limit, 0.0, now)
    }

    /// What can be spent without overdrawing.
    pub fn credit(&self, limit: Limit, now: Instant) -> f64 {
        limit.burst.saturating_sub(self.time_to_fill(now)).as_secs_f64() * limit.per_second
    }

    /// Cuts the debt to what takes `debt_max` to pay off.
    pub fn forgive(&self, limit: Limit, debt_max: Duration, now: Instant) {
        let latest = self.seconds(now) + limit.burst.as_secs_f64() + debt_max.as_secs_f64();
        self.update(|full_at| full_at.min(latest));
    }

    pub(super) fn time_to_fill(&self, now: Instant) -> Duration {
        let seconds = f64::from_bits(self.full_at.load(Relaxed)) - self.seconds(now);
        Duration::try_from_secs_f64(seconds.max(0.0)).unwrap_or(Duration::MAX)
    }

    /// Another thread may have read its clock later, and come sooner.
    fn seconds(&self, now: Instant) -> f64 {
        now.saturating_duration_since(*self.origin.get_or_init(|| now)).as_secs_f64()
    }

    fn update(&self, change: impl Fn(f64) -> f64) -> f64 {
        let change_bits = |bits| Some(change(f64::from_bits(bits)).to_bits());
        let (Ok(before) | Err(before)) = self.full_at.fetch_update(Relaxed, Relaxed, change_bits);
        change(f64::from_bits(before))
    }
}

/// A wait as a reply states it.
pub(crate) fn throttle_time_ms(wait: Duration) -> i32 {
    (wait.as_secs_f64() * 1_000.0).round() as i32
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    fn limit(per_second: f64) -> Limit {
        Limit { per_second, burst: SECOND }
    }

    #[test]
    fn amounts_larger_than_a_burst_average_out_at_the_limit() {
        let (bucket, start) = (Bucket::default(), Instant::now());
        let (mut now, mut total) = (start, 0);
        while now < start + 1_000 * SECOND {
            now += bucket.spend(limit(1_000.0), 7_000.0, now);
            total += 7_000;
        }
        assert!((1_000_000..1_010_000).contains(&total), "{total}");
    }

    #[test]
    fn idle_time_saves_up_one_burst() {
        let (bucket, start) = (Bucket::default(), Instant::now());
        assert_eq!(bucket.spend(limit(500.0), 500.0, start), Duration::ZERO);
        let credits = [Duration::ZERO, SECOND / 2, 60 * SECOND];
        assert_eq!(
            credits.map(|idle| bucket.credit(limit(500.0), start + idle)),
            [0.0, 250.0, 500.0]
        );
        assert_eq!(bucket.spend(limit(500.0), 1_000.0, start + 60 * SECOND), SECOND);
    }

    #[test]
    fn a_higher_limit_shortens_a_debt_and_a_lower_one_leaves_it() {
        let (bucket, now) = (Bucket::default(), Instant::now());
        assert_eq!(bucket.spend(limit(10.0), 1_010.0, now), 100 * SECOND);
        assert_eq!(bucket.debt(limit(1_000.0), now), SECOND);
        assert_eq!(bucket.debt(limit(1.0), now), SECOND);
    }

    #[test]
    fn extreme_limits_are_safe() {
        let (bucket, now) = (Bucket::default(), Instant::now());
        assert_eq!(bucket.spend(limit(f64::MAX), 1e18, now), Duration::ZERO);
        assert_eq!(bucket.spend(limit(0.0), 1e18, now), Duration::MAX);
        bucket.forgive(limit(0.0), 3 * SECOND, now);
        assert_eq!(bucket.debt(limit(0.0), now), 3 * SECOND);
    }

    #[test]
    fn threads_lose_none_of_each_others_spending() {
        let (bucket, now) = (Bucket::default(), Instant::now());
        let spend = || (0..10_000).for_each(|_| _ = bucket.spend(limit(1.0), 1.0, now));
        bucket.debt(limit(1.0), now);
        std::thread::scope(|scope| (0..4).for_each(|_| _ = scope.spawn(spend)));
        assert_eq!(bucket.debt(limit(1.0), now), 39_999 * SECOND);
    }
}
