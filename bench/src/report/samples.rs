//! What is collected during a round, and the summaries of it that a report keeps.

use std::time::{Duration, Instant};

use hdrhistogram::Histogram;
use serde::{Deserialize, Serialize};

const SIGNIFICANT_DIGITS: u8 = 3;
const LATENCY_US_MAX: u64 = 86_400_000_000;
/// A curve has so many points for each nine of its percentiles, up to p99.99.
pub(super) const CURVE_POINTS_PER_NINE: usize = 10;
const CURVE_NINES: usize = 4;
const TIMELINE_STEP_MIN: Duration = Duration::from_millis(100);
const TIMELINE_STEPS: u32 = 200;

/// In microseconds.
pub(crate) struct Latencies(Histogram<u64>);

impl Latencies {
    pub(crate) fn new() -> Self {
        Self(Histogram::new_with_max(LATENCY_US_MAX, SIGNIFICANT_DIGITS).expect("valid bounds"))
    }

    pub(crate) fn record(&mut self, latency: Duration) {
        self.0.saturating_record(latency.as_micros() as u64);
    }

    pub(crate) fn count(&self) -> u64 {
        self.0.len()
    }

    pub(crate) fn merge(&mut self, other: &Self) {
        self.0.add(&other.0).expect("all have the same bounds");
    }

    /// `None` if nothing was recorded.
    pub(crate) fn percentiles(&self) -> Option<Percentiles> {
        let at = |quantile| self.0.value_at_quantile(quantile) as f64 / 1e3;
        let point = |n| at(1.0 - 0.1f64.powf(n as f64 / CURVE_POINTS_PER_NINE as f64));
        (self.count() > 0).then(|| Percentiles {
            count: self.count(),
            p50: at(0.5),
            p99: at(0.99),
            p99_9: at(0.999),
            p99_99: at(0.9999),
            max: at(1.0),
            curve: (0..=CURVE_NINES * CURVE_POINTS_PER_NINE).map(point).collect(),
        })
    }
}

/// In milliseconds.
#[derive(Serialize, Deserialize)]
pub(crate) struct Percentiles {
    pub(crate) count: u64,
    pub(crate) p50: f64,
    pub(crate) p99: f64,
    pub(crate) p99_9: f64,
    pub(crate) p99_99: f64,
    pub(crate) max: f64,
    pub(super) curve: Vec<f64>,
}

impl Percentiles {
    /// `all` must not be empty.
    pub(super) fn median(all: &[&Self]) -> Self {
        let of = |figure: &dyn Fn(&Self) -> f64| median(all.iter().map(|one| figure(one)));
        let points = all.iter().map(|one| one.curve.len()).min().unwrap_or(0);
        Self {
            count: of(&|one| one.count as f64) as u64,
            p50: of(&|one| one.p50),
            p99: of(&|one| one.p99),
            p99_9: of(&|one| one.p99_9),
            p99_99: of(&|one| one.p99_99),
            max: of(&|one| one.max),
            curve: (0..points).map(|n| of(&|one| one.curve[n])).collect(),
        }
    }
}

/// How much was done in each step of a round.
pub(crate) struct Timeline {
    start: Instant,
    step: Duration,
    counts: Vec<usize>,
}

impl Timeline {
    pub(crate) fn new(start: Instant, length: Duration) -> Self {
        Self { start, step: (length / TIMELINE_STEPS).max(TIMELINE_STEP_MIN), counts: Vec::new() }
    }

    pub(crate) fn add(&mut self, now: Instant, count: usize) {
        self.add_at((now - self.start).div_duration_f64(self.step) as usize, count);
    }

    /// Both must have the same start and length.
    pub(crate) fn merge(&mut self, other: &Self) {
        other.counts.iter().enumerate().for_each(|(step, &count)| self.add_at(step, count));
    }

    /// Without the last step, which the round's end cut short.
    pub(super) fn rates(&self) -> Rates {
        let step_seconds = self.step.as_secs_f64();
        let whole = &self.counts[..self.counts.len().saturating_sub(1)];
        Rates { step_seconds, per_second: whole.iter().map(|&n| n as f64 / step_seconds).collect() }
    }

    fn add_at(&mut self, step: usize, count: usize) {
        if step >= self.counts.len() {
            self.counts.resize(step + 1, 0);
        }
        self.counts[step] += count;
    }
}

#[derive(Serialize, Deserialize)]
pub(super) struct Rates {
    pub(super) step_seconds: f64,
    pub(super) per_second: Vec<f64>,
}

/// `values` must not be empty.
pub(super) fn median(values: impl Iterator<Item = f64>) -> f64 {
    let mut values: Vec<_> = values.collect();
    values.sort_by(f64::total_cmp);
    values[(values.len() - 1) / 2].midpoint(values[values.len() / 2])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_median_of_an_even_count_lies_between_the_middle_two() {
        assert_eq!(median([9.0, 1.0, 2.0].into_iter()), 2.0);
        assert_eq!(median([9.0, 1.0, 2.0, 4.0].into_iter()), 3.0);
    }

    #[test]
    fn a_stall_shows_in_the_timeline() {
        let start = Instant::now();
        let mut timeline = Timeline::new(start, Duration::from_secs(1));
        for ms in [10, 20, 250, 310] {
            timeline.add(start + Duration::from_millis(ms), 5);
        }
        assert_eq!(timeline.rates().per_second, [100.0, 0.0, 50.0]);
    }
}
