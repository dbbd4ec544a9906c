//! The results of one run or several, which are also the JSON that is printed and read back.

mod bottleneck;
mod figures;
mod grid;
mod html;
mod plot;
mod samples;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use self::bottleneck::Bottleneck;
pub(crate) use self::figures::{Figure, Latency};
pub(crate) use self::samples::{Latencies, Timeline};
use self::samples::{Percentiles, Rates, median};
use crate::error::{Error, Failure};
use crate::host::Ceilings;
use crate::sweep::Sweep;
use crate::workload::Workload;

const FORMAT_VERSION: u32 = 1;
/// The share of its target rate that a paced round must reach.
const KEPT_PACE_PERCENT: f64 = 97.0;

#[derive(Serialize, Deserialize)]
pub(crate) struct Report {
    version: u32,
    runs: Vec<Run>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Run {
    pub(crate) label: String,
    pub(crate) ceilings: Option<Ceilings>,
    pub(crate) workloads: Vec<Outcome>,
}

/// All the rounds of one workload.
#[derive(Serialize, Deserialize)]
pub(crate) struct Outcome {
    #[serde(flatten)]
    workload: Workload,
    bottleneck: Bottleneck,
    /// Of each figure, so not all need come from one round. It has no timeline.
    median: Round,
    rounds: Vec<Round>,
    sweep: Option<Sweep>,
}

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Round {
    pub(crate) figures: BTreeMap<Figure, f64>,
    pub(crate) latency_ms: BTreeMap<Latency, Percentiles>,
    timeline: Option<Rates>,
    /// Sentences on what the figures depend on.
    pub(crate) notes: Vec<String>,
}

impl Report {
    pub(crate) fn of(run: Run) -> Self {
        Self { version: FORMAT_VERSION, runs: vec![run] }
    }

    /// Runs of one label become one, so that brokers can be measured in turns, a round at a time.
    pub(crate) fn combine(files: &[PathBuf]) -> Result<Self, Error> {
        let mut combined = Self { version: FORMAT_VERSION, runs: Vec::new() };
        for file in files {
            (Self::read(file)
                .and_then(|read| read.runs.into_iter().try_for_each(|r| combined.add(r))))
            .map_err(Error::during(format!("reading {file:?}")))?;
        }
        Ok(combined)
    }

    pub(crate) fn to_json(&self) -> String {
        serde_json::to_string(self).expect("every key is a string")
    }

    fn read(file: &Path) -> Result<Self, Failure> {
        let foreign = |why| Failure::Invalid(format!("it is no output of --json: {why}"));
        let report: Self =
            serde_json::from_slice(&fs::read(file)?).map_err(|cause| foreign(cause.to_string()))?;
        if report.version != FORMAT_VERSION {
            return Err(foreign(format!("its version is not {FORMAT_VERSION}")));
        }
        Ok(report)
    }

    fn add(&mut self, run: Run) -> Result<(), Failure> {
        let Some(known) = self.runs.iter_mut().find(|known| known.label == run.label) else {
            self.runs.push(run);
            return Ok(());
        };
        known.ceilings = known.ceilings.or(run.ceilings);
        for outcome in run.workloads {
            let name = &outcome.workload.name;
            let Some(same) = known.workloads.iter_mut().find(|o| o.workload.name == *name) else {
                known.workloads.push(outcome);
                continue;
            };
            if same.workload != outcome.workload || same.sweep.is_some() || outcome.sweep.is_some()
            {
                return Err(Failure::Invalid(format!(
                    "{:?} already has a different workload {name:?}: give each run its own --label",
                    run.label
                )));
            }
            same.rounds.extend(outcome.rounds);
            *same = Outcome::new(outcome.workload, std::mem::take(&mut same.rounds), None);
        }
        Ok(())
    }

    /// For each name of a workload, in order: its outcomes, each with the number of its run.
    fn sections(&self) -> Vec<Vec<(usize, &Outcome)>> {
        let mut sections: Vec<Vec<(usize, &Outcome)>> = Vec::new();
        for (number, run) in self.runs.iter().enumerate() {
            for outcome in &run.workloads {
                let name = &outcome.workload.name;
                match sections.iter_mut().find(|section| section[0].1.workload.name == *name) {
                    Some(section) => section.push((number, outcome)),
                    None => sections.push(vec![(number, outcome)]),
                }
            }
        }
        sections
    }
}

impl Outcome {
    pub(crate) fn new(workload: Workload, rounds: Vec<Round>, sweep: Option<Sweep>) -> Self {
        let median = Round::median(&rounds);
        Self { workload, bottleneck: Bottleneck::of(&median), median, rounds, sweep }
    }
}

impl Round {
    pub(crate) fn new(timeline: &Timeline) -> Self {
        Self { timeline: Some(timeline.rates()), ..Self::default() }
    }

    /// A figure that is unknown, or was divided by a time too short to measure, is left out.
    pub(crate) fn set(&mut self, figure: Figure, value: impl Into<Option<f64>>) {
        self.figures.extend(value.into().filter(|value| value.is_finite()).map(|v| (figure, v)));
    }

    pub(crate) fn set_latency(&mut self, latency: Latency, latencies: &Latencies) {
        self.latency_ms.extend(latencies.percentiles().map(|percentiles| (latency, percentiles)));
    }

    pub(crate) fn kept_pace(&self) -> bool {
        self.figures.get(&Figure::TargetRatePercent).is_none_or(|&p| p >= KEPT_PACE_PERCENT)
    }

    fn median(rounds: &[Self]) -> Self {
        let mut notes = BTreeSet::from_iter(rounds.iter().flat_map(|round| &round.notes).cloned());
        if !rounds.iter().all(Self::kept_pace) {
            notes.insert("A round fell behind its target rate.".into());
        }
        Self {
            figures: merge(rounds.iter().map(|r| &r.figures), |all| {
                median(all.iter().map(|v| **v))
            }),
            latency_ms: merge(rounds.iter().map(|r| &r.latency_ms), Percentiles::median),
            timeline: None,
            notes: notes.into_iter().collect(),
        }
    }
}

/// Makes one value of those that the maps have for each key.
fn merge<'a, K: Copy + Ord + 'a, V: 'a>(
    maps: impl Iterator<Item = &'a BTreeMap<K, V>>,
    make_one: impl Fn(&[&V]) -> V,
) -> BTreeMap<K, V> {
    let mut all = BTreeMap::<K, Vec<&V>>::new();
    maps.flatten().for_each(|(key, value)| all.entry(*key).or_default().push(value));
    all.into_iter().map(|(key, values)| (key, make_one(&values))).collect()
}
