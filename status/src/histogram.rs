//! Durations, counted in fixed buckets.

use std::cell::Cell;
use std::ops::AddAssign;

const BUCKETS: usize = Histogram::BOUNDS_US.len() + 1;

/// Counts since the process started.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Histogram {
    /// Not cumulative. The last is for all above the last bound.
    pub counts: [u64; BUCKETS],
    pub sum_us: u64,
}

/// One thread's side of a [`Histogram`].
#[derive(Default)]
pub struct Recorder {
    counts: [Cell<u64>; BUCKETS],
    sum_us: Cell<u64>,
}

impl Histogram {
    /// The most that each bucket takes.
    pub(crate) const BOUNDS_US: [u32; 16] = [
        100, 250, 500, 1_000, 2_500, 5_000, 10_000, 25_000, 50_000, 100_000, 250_000, 500_000,
        1_000_000, 2_500_000, 10_000_000, 30_000_000,
    ];

    pub fn count(&self) -> u64 {
        self.counts.iter().sum()
    }
}

impl AddAssign for Histogram {
    fn add_assign(&mut self, other: Self) {
        self.counts.iter_mut().zip(other.counts).for_each(|(count, more)| *count += more);
        self.sum_us = self.sum_us.wrapping_add(other.sum_us);
    }
}

impl Recorder {
    /// Searches from the short end, where a busy broker's durations are.
    #[inline]
    pub fn record(&self, duration_us: u32) {
        let bucket = Histogram::BOUNDS_US.iter().take_while(|&&bound| duration_us > bound).count();
        self.counts[bucket].update(|count| count + 1);
        self.sum_us.update(|sum| sum.wrapping_add(duration_us.into()));
    }

    pub fn histogram(&self) -> Histogram {
        Histogram { counts: self.counts.each_ref().map(Cell::get), sum_us: self.sum_us.get() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_duration_falls_into_the_first_bucket_whose_bound_it_does_not_pass() {
        let recorder = Recorder::default();
        [0, 100, 101, 30_000_000, u32::MAX].into_iter().for_each(|us| recorder.record(us));
        let Histogram { counts, sum_us } = recorder.histogram();
        assert_eq!((&counts[..3], &counts[BUCKETS - 2..]), (&[2, 1, 0][..], &[1, 1][..]));
        assert_eq!(sum_us, 30_000_201 + u64::from(u32::MAX));
    }
}
