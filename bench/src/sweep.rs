//! Finds the highest rate at which a workload's p99 stays within a bound.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::error::Failure;
use crate::produce;
use crate::report::{Figure, Latency};
use crate::rig::Rig;
use crate::workload::{Acks, Kind, Parameters};

const STEPS_MAX: usize = 10;
/// The search ends once the rates that held and that failed are within this factor.
const PRECISION: f64 = 1.05;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Sweep {
    pub(crate) p99_ms_max: f64,
    /// The highest that held, in records per second.
    pub(crate) rate: usize,
    pub(crate) steps: Vec<Step>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Step {
    pub(crate) rate: usize,
    pub(crate) p99_ms: f64,
    pub(crate) kept_pace: bool,
}

pub(crate) fn check(parameters: &Parameters) -> Result<(), Failure> {
    if parameters.kind != Kind::Produce || parameters.acks == Acks::None {
        return Err(Failure::Invalid("a sweep needs kind produce, and acknowledgements".into()));
    }
    Ok(())
}

pub(crate) fn run(rig: &Rig, p99_ms_max: f64, length: Duration) -> Result<Sweep, Failure> {
    let mut parameters = rig.workload.parameters.clone();
    let latency = if parameters.consumers > 0 { Latency::EndToEnd } else { Latency::Produce };
    // Requests that coalesce are larger than any that are sent flat out, and may carry more.
    let headroom = if parameters.coalesce { parameters.partitions } else { 1 };
    let mut round_at = |rate, step| {
        rig.begin(step);
        parameters.rate = rate;
        produce::round(rig, &parameters, length)
    };
    let flat_out = round_at(0, "flat out".into())?.figures[&Figure::RecordsPerSecond];
    search(flat_out as usize * headroom, p99_ms_max, |rate| {
        let round = round_at(rate, format!("trying {rate}/s"))?;
        let p99_ms = round.latency_ms.get(&latency).map_or(0.0, |percentiles| percentiles.p99);
        Ok(Step { rate, p99_ms, kept_pace: round.kept_pace() })
    })
}

/// Bisects the rates below `too_high`.
fn search(
    mut too_high: usize,
    p99_ms_max: f64,
    mut try_rate: impl FnMut(usize) -> Result<Step, Failure>,
) -> Result<Sweep, Failure> {
    let mut sweep = Sweep { p99_ms_max, rate: 0, steps: Vec::new() };
    while sweep.steps.len() < STEPS_MAX && too_high as f64 > (sweep.rate + 1) as f64 * PRECISION {
        let step = try_rate(sweep.rate.midpoint(too_high))?;
        if step.kept_pace && step.p99_ms <= p99_ms_max {
            sweep.rate = step.rate;
        } else {
            too_high = step.rate;
        }
        sweep.steps.push(step);
    }
    if sweep.rate == 0 {
        return Err(Failure::Invalid(format!(
            "no rate down to {too_high} records per second was kept up within {p99_ms_max} ms"
        )));
    }
    Ok(sweep)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// On a broker whose p99 is a millisecond for each 1,000 records a second, up to 60,000.
    fn rate_within(p99_ms_max: f64) -> Option<usize> {
        let step = |rate| Ok(Step { rate, p99_ms: rate as f64 / 1e3, kept_pace: rate <= 60_000 });
        search(100_000, p99_ms_max, step).ok().map(|sweep| sweep.rate)
    }

    #[test]
    fn the_rate_found_is_just_under_the_first_that_is_too_slow_or_not_kept_up() {
        assert!((19_000..=20_000).contains(&rate_within(20.0).unwrap()));
        assert!((57_000..=60_000).contains(&rate_within(500.0).unwrap()));
    }

    #[test]
    fn a_bound_that_no_rate_meets_is_a_failure() {
        assert_eq!(rate_within(0.001), None);
    }
}
