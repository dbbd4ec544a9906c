//! The figures of a run, as a table and as JSON.

use std::fmt;

use comfy_table::{CellAlignment, Table};
use hdrhistogram::Histogram;
use serde::Serialize;

use crate::round::Measurement;
use crate::workload::Workload;

/// The share of its target rate that a paced round must reach.
const KEPT_PACE: f64 = 0.97;
/// The share of a core above which the generator may have been the limit.
const BUSY_GENERATOR: f64 = 0.9;

#[derive(Default, Serialize)]
pub(crate) struct Report {
    workloads: Vec<WorkloadReport>,
}

#[derive(Serialize)]
struct WorkloadReport {
    #[serde(flatten)]
    workload: &'static Workload,
    median: Figures,
    rounds: Vec<Figures>,
}

#[derive(Serialize)]
pub(crate) struct Figures {
    seconds: f64,
    records_per_second: f64,
    /// Of values, in millions of bytes.
    megabytes_per_second: f64,
    kept_pace: bool,
    produce_latency_ms: Percentiles,
    /// This and the next two are `None` if the brokers' CPU time was not measured.
    records_per_cpu_second: Option<f64>,
    broker_cpu_seconds: Option<f64>,
    compiler_cpu_seconds: Option<f64>,
    generator_cpu_seconds: f64,
}

#[derive(Serialize)]
struct Percentiles {
    p50: f64,
    p99: f64,
    p99_9: f64,
    max: f64,
}

impl Report {
    /// `rounds` must not be empty.
    pub(crate) fn add(&mut self, workload: &'static Workload, rounds: Vec<Figures>) {
        self.workloads.push(WorkloadReport { workload, median: Figures::median(&rounds), rounds });
    }
}

impl Figures {
    pub(crate) fn new(workload: &Workload, round: &Measurement) -> Self {
        let (records, seconds) = (round.records as f64, round.elapsed.as_secs_f64());
        let records_per_second = records / seconds;
        let broker_cpu_seconds = round.broker_cpu.map(|cpu| cpu.charged_seconds);
        Self {
            seconds,
            records_per_second,
            megabytes_per_second: records_per_second * workload.value_bytes as f64 / 1e6,
            kept_pace: (workload.target_records_per_second)
                .is_none_or(|target| records_per_second >= f64::from(target) * KEPT_PACE),
            produce_latency_ms: Percentiles::new(&round.latency_us),
            records_per_cpu_second: broker_cpu_seconds.filter(|&s| s > 0.0).map(|s| records / s),
            broker_cpu_seconds,
            compiler_cpu_seconds: round.broker_cpu.map(|cpu| cpu.compiler_seconds),
            generator_cpu_seconds: round.generator_cpu.charged_seconds,
        }
    }

    /// The median of each figure, so not all need come from one round.
    fn median(rounds: &[Self]) -> Self {
        let of = |figure: fn(&Self) -> f64| median(rounds.iter().map(figure).collect());
        let of_optional = |figure: fn(&Self) -> Option<f64>| {
            rounds.iter().map(figure).collect::<Option<_>>().map(median)
        };
        Self {
            seconds: of(|r| r.seconds),
            records_per_second: of(|r| r.records_per_second),
            megabytes_per_second: of(|r| r.megabytes_per_second),
            kept_pace: rounds.iter().all(|r| r.kept_pace),
            produce_latency_ms: Percentiles {
                p50: of(|r| r.produce_latency_ms.p50),
                p99: of(|r| r.produce_latency_ms.p99),
                p99_9: of(|r| r.produce_latency_ms.p99_9),
                max: of(|r| r.produce_latency_ms.max),
            },
            records_per_cpu_second: of_optional(|r| r.records_per_cpu_second),
            broker_cpu_seconds: of_optional(|r| r.broker_cpu_seconds),
            compiler_cpu_seconds: of_optional(|r| r.compiler_cpu_seconds),
            generator_cpu_seconds: of(|r| r.generator_cpu_seconds),
        }
    }
}

impl Percentiles {
    fn new(latency_us: &Histogram<u64>) -> Self {
        let at = |quantile| latency_us.value_at_quantile(quantile) as f64 / 1000.0;
        Self { p50: at(0.5), p99: at(0.99), p99_9: at(0.999), max: at(1.0) }
    }
}

type Row = (&'static str, fn(&Figures) -> Option<String>);

const ROWS: [Row; 9] = [
    ("records per second", |f| Some(grouped(f.records_per_second))),
    ("MB per second", |f| Some(format!("{:.1}", f.megabytes_per_second))),
    ("produce p50, ms", |f| Some(format!("{:.2}", f.produce_latency_ms.p50))),
    ("produce p99, ms", |f| Some(format!("{:.2}", f.produce_latency_ms.p99))),
    ("produce p99.9, ms", |f| Some(format!("{:.2}", f.produce_latency_ms.p99_9))),
    ("produce max, ms", |f| Some(format!("{:.2}", f.produce_latency_ms.max))),
    ("load generator, cores", |f| Some(format!("{:.2}", f.generator_cpu_seconds / f.seconds))),
    ("brokers, cores", |f| Some(format!("{:.2}", f.broker_cpu_seconds? / f.seconds))),
    ("records per CPU-second", |f| f.records_per_cpu_second.map(grouped)),
];

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let reports = &self.workloads;
        let rounds = reports.first().map_or(0, |report| report.rounds.len());
        let corner = format!("median of {rounds}");
        let mut table = Table::new();
        table.load_style(comfy_table::presets::ASCII_MARKDOWN);
        table.set_header([&*corner].into_iter().chain(reports.iter().map(|r| r.workload.name)));
        for (title, cell) in ROWS {
            let cells = reports.iter().map(|r| cell(&r.median).unwrap_or_else(|| "-".into()));
            table.add_row([title.to_owned()].into_iter().chain(cells));
        }
        for column in table.column_iter_mut().skip(1) {
            column.set_cell_alignment(CellAlignment::Right);
        }
        write!(f, "{table}")?;

        for WorkloadReport { workload: Workload { name, .. }, median, .. } in reports {
            if !median.kept_pace {
                write!(f, "\n{name}: the load fell behind its target rate.")?;
            }
            if median.generator_cpu_seconds > median.seconds * BUSY_GENERATOR {
                write!(f, "\n{name}: the load generator was busy, and may have been the limit.")?;
            }
        }
        if reports.iter().any(|report| report.median.broker_cpu_seconds.is_none()) {
            write!(f, "\nThe brokers' CPU time was not measured: give --broker-pid.")?;
        }
        Ok(())
    }
}

fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[(values.len() - 1) / 2].midpoint(values[values.len() / 2])
}

fn grouped(value: f64) -> String {
    indicatif::HumanCount(value.round() as u64).to_string()
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::cpu::CpuTime;

    /// A report on `bulk`, from rounds of 2 s given as records and CPU-seconds.
    fn report(rounds: &[(u64, Option<f64>)]) -> Report {
        let workload = Workload::named("bulk").unwrap();
        let cpu = |charged_seconds| CpuTime { charged_seconds, compiler_seconds: 0.0 };
        let mut latency_us = Histogram::new(3).unwrap();
        (1..=1000).for_each(|us| latency_us.record(us).unwrap());
        let figures = rounds.iter().map(|&(records, cpu_seconds)| {
            let measurement = Measurement {
                records,
                elapsed: Duration::from_secs(2),
                latency_us: latency_us.clone(),
                broker_cpu: cpu_seconds.map(cpu),
                generator_cpu: cpu(0.5),
            };
            Figures::new(workload, &measurement)
        });
        let mut report = Report::default();
        report.add(workload, figures.collect());
        report
    }

    #[test]
    fn the_median_of_an_even_count_lies_between_the_middle_two() {
        assert_eq!(median(vec![9.0, 1.0, 2.0]), 2.0);
        assert_eq!(median(vec![9.0, 1.0, 2.0, 4.0]), 3.0);
    }

    #[test]
    fn the_json_and_the_table_give_the_medians() {
        let report = report(&[(400_000, Some(2.0)), (400_000, Some(0.5)), (400_000, Some(1.6))]);
        let json = serde_json::to_value(&report).unwrap();
        let bulk = &json["workloads"][0];
        assert_eq!(bulk["name"], "bulk");
        assert_eq!(bulk["rounds"][1]["records_per_cpu_second"], 800_000.0);
        assert_eq!(bulk["median"]["megabytes_per_second"], 204.8);
        assert_eq!(bulk["median"]["produce_latency_ms"]["p99"], 0.99);
        assert!(report.to_string().ends_with("| records per CPU-second | 250,000 |"), "{report}");
    }

    #[test]
    fn what_was_not_measured_or_not_reached_is_said() {
        let text = report(&[(100_000, None)]).to_string();
        assert!(text.contains("CPU time was not measured"), "{text}");
        assert!(text.contains("bulk: the load fell behind"), "{text}");
    }
}
