//! Reports that are combined, and their three forms.

use std::time::{Duration, Instant};

use super::*;

/// A run of one round, which has latencies of 1 to 1,000 µs.
fn run(label: &str, lines: &str, figures: &[(Figure, f64)]) -> Run {
    let mut latencies = Latencies::new();
    (1..=1000).for_each(|us| latencies.record(Duration::from_micros(us)));
    let mut round = Round::new(&Timeline::new(Instant::now(), Duration::from_secs(1)));
    round.set_latency(Latency::Produce, &latencies);
    figures.iter().for_each(|&(figure, value)| round.set(figure, value));
    let outcome = Outcome::new(Workload::from_lines(lines).unwrap(), vec![round], None);
    Run { label: label.into(), ceilings: None, workloads: vec![outcome] }
}

fn cells_of(report: &Report, title: &str) -> Vec<String> {
    let rows = report.grid_of(&report.sections()[0]).rows;
    rows.into_iter().find(|row| row[0] == title).unwrap().split_off(1)
}

#[test]
fn rounds_of_one_label_give_a_median_and_two_labels_a_ratio() {
    let at = |label, rate| run(label, "", &[(Figure::RecordsPerSecond, rate)]);
    let mut report = Report::of(at("a", 9000.0));
    for (label, rate) in [("b", 800.0), ("a", 1000.0), ("a", 2000.0)] {
        report.add(at(label, rate)).unwrap();
    }
    let report: Report = serde_json::from_str(&report.to_json()).unwrap();
    assert_eq!(cells_of(&report, "records per second"), ["2,000", "800", "2.50"]);
    assert_eq!(cells_of(&report, "produce p99, ms"), ["0.990", "0.990", "1.00"]);
}

#[test]
fn different_workloads_are_never_taken_for_one() {
    let mut report = Report::of(run("a", "rate = 1", &[]));
    assert!(report.add(run("a", "rate = 2", &[])).is_err());
    report.add(run("b", "rate = 2", &[])).unwrap();
    assert!(report.to_tables().contains("different parameters"));
}

#[test]
fn what_was_not_measured_or_not_reached_is_said() {
    let figures = [(Figure::TargetRatePercent, 50.0), (Figure::RecordsPerCpuSecond, f64::INFINITY)];
    let text = Report::of(run("a", "", &figures)).to_tables();
    assert!(text.contains("fell behind") && text.contains("--broker-pid"), "{text}");
    assert!(!text.contains("CPU-second"), "{text}");
}

#[test]
fn text_that_users_chose_stays_text() {
    let lines = "about = <u>\ntopic-config = <u>=</pre><u>";
    let report = Report::of(run("<u>&\x1b[2J", lines, &[]));
    let html = report.to_html();
    assert!(!html.contains("<u>") && html.contains("&lt;u&gt;&amp;"), "{html}");
    assert!(report.to_tables().contains(r"<u>&\u{1b}[2J"));
}
