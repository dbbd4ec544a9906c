//! The limits on the bandwidth of replicas that are catching up. Each holds for the whole broker.

use std::time::{Duration, Instant};

use super::shard::Shard;
use crate::config::Rate;
use crate::host::Host;
use crate::quota::{Bucket, Limit};

impl<H: Host> Shard<H> {
    /// Charges bytes to one of the broker's throttles. None if that has no limit.
    pub(super) fn spend(&self, rate: Rate, bytes: usize) -> Option<Credit> {
        self.spend_signed(rate, bytes as f64)
    }

    /// For bytes that were charged, and then not sent.
    pub(super) fn refund(&self, rate: Rate, bytes: usize) {
        self.spend_signed(rate, -(bytes as f64));
    }

    fn spend_signed(&self, rate: Rate, bytes: f64) -> Option<Credit> {
        let limit = self.view().image.layers(&self.settings).bytes_per_second(rate)?;
        Some(self.mailboxes.throttles.spend((rate, limit), bytes, self.host.now()))
    }
}

#[derive(Default)]
pub(super) struct Throttles([Bucket; 3]);

impl Throttles {
    /// Charges `spent_bytes`, and says what may follow.
    fn spend(
        &self,
        (rate, bytes_per_second): (Rate, u64),
        spent_bytes: f64,
        now: Instant,
    ) -> Credit {
        // A leader is asked again only after a follower's whole wait, so it must save up more.
        let burst = Duration::from_millis(if rate == Rate::Leader { 1_000 } else { 100 });
        let (bucket, limit) =
            (&self.0[rate as usize], Limit { per_second: bytes_per_second as f64, burst });
        let debt = bucket.spend(limit, spent_bytes, now);
        match bucket.credit(limit, now).ceil() as usize {
            0 if bytes_per_second == 0 => Credit::After(Duration::MAX),
            0 => Credit::After(debt),
            bytes => Credit::Bytes(bytes),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Credit {
    Bytes(usize),
    /// There will be some after about this long.
    After(Duration),
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    #[test]
    fn batches_larger_than_a_burst_average_out_at_the_limit() {
        let (throttles, start, limit) = (Throttles::default(), Instant::now(), 1_000_000);
        let (mut now, mut total) = (start, 0);
        while now < start + 100 * SECOND {
            match throttles.spend((Rate::Follower, limit), 0.0, now) {
                Credit::After(wait) => now += wait + Duration::from_micros(1),
                Credit::Bytes(_) => {
                    throttles.spend((Rate::Follower, limit), 700_000.0, now);
                    total += 700_000;
                }
            }
        }
        assert!((100 * limit..101 * limit).contains(&total), "{total}");
    }

    #[test]
    fn idle_time_saves_up_one_burst() {
        let (throttles, start) = (Throttles::default(), Instant::now());
        throttles.spend((Rate::Leader, 500), 0.0, start);
        assert_eq!(
            throttles.spend((Rate::Leader, 500), 0.0, start + 60 * SECOND),
            Credit::Bytes(500)
        );
    }

    #[test]
    fn a_refund_pays_off_a_debt_and_saves_up_no_more_than_a_burst() {
        let (throttles, now) = (Throttles::default(), Instant::now());
        let spend = |bytes| throttles.spend((Rate::Leader, 100), bytes, now);
        assert_eq!([800.0, -600.0].map(spend), [7 * SECOND, SECOND].map(Credit::After));
        assert_eq!([-900.0, 50.0].map(spend), [100, 50].map(Credit::Bytes));
    }

    #[test]
    fn a_raised_limit_pays_off_a_debt_sooner() {
        let (throttles, now) = (Throttles::default(), Instant::now());
        assert_eq!(throttles.spend((Rate::Leader, 10), 1_010.0, now), Credit::After(100 * SECOND));
        assert_eq!(throttles.spend((Rate::Leader, 1_000), 0.0, now), Credit::After(SECOND));
        assert_eq!(throttles.spend((Rate::Leader, 0), 0.0, now), Credit::After(Duration::MAX));
    }
}
