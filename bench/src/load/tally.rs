//! What the brokers have acknowledged, and how soon.

use std::time::Duration;

use hdrhistogram::Histogram;
use protocol::Offset;

use crate::error::Failure;

const MAX_LATENCY_US: u64 = 86_400_000_000;
const SIGNIFICANT_DIGITS: u8 = 3;

pub(crate) struct Tally {
    /// Records, by partition.
    pub(crate) acknowledged: Vec<i64>,
    /// This and the next leave out what came before `restart_measuring`.
    pub(crate) measured_records: u64,
    pub(crate) latency_us: Histogram<u64>,
}

impl Tally {
    pub(super) fn new(partitions: usize) -> Self {
        let latency_us = Histogram::new_with_max(MAX_LATENCY_US, SIGNIFICANT_DIGITS);
        Self {
            acknowledged: vec![0; partitions],
            measured_records: 0,
            latency_us: latency_us.expect("valid bounds"),
        }
    }

    pub(super) fn restart_measuring(&mut self) {
        self.measured_records = 0;
        self.latency_us.reset();
    }

    /// Counts one request.
    pub(super) fn add(&mut self, partitions: &[usize], records_each: usize, latency: Duration) {
        for &partition in partitions {
            self.acknowledged[partition] += records_each as i64;
        }
        self.measured_records += (partitions.len() * records_each) as u64;
        self.latency_us.saturating_record(latency.as_micros() as u64);
    }

    /// Fails unless each partition ends after exactly the records that it acknowledged.
    pub(crate) fn check_against(
        &self,
        what: &'static str,
        ends: impl IntoIterator<Item = (usize, Offset)>,
    ) -> Result<(), Failure> {
        for (partition, Offset(found)) in ends {
            let acknowledged = self.acknowledged[partition];
            if found != acknowledged {
                return Err(Failure::WrongCount { partition, acknowledged, what, found });
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn records_from_before_the_measurement_are_checked_but_not_measured() {
        let mut tally = Tally::new(3);
        tally.add(&[0, 1], 4, Duration::from_secs(1));
        tally.restart_measuring();
        tally.add(&[1, 2], 4, Duration::from_micros(7));
        assert_eq!(tally.acknowledged, [4, 8, 4]);
        assert_eq!((tally.measured_records, tally.latency_us.max()), (8, 7));
    }

    #[test]
    fn a_lost_or_a_doubled_record_fails_the_check() {
        let mut tally = Tally::new(2);
        tally.add(&[1], 5, Duration::ZERO);
        let check = |end| tally.check_against("a reader got", [(0, Offset(0)), (1, Offset(end))]);
        assert!(check(5).is_ok());
        assert!(check(6).is_err());
        assert_eq!(
            check(4).unwrap_err().to_string(),
            "partition 1 acknowledged 5 records, but a reader got 4"
        );
    }
}
