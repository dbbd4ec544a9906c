//! The text of the metrics, and that the manual, the rules and the dashboard keep to it.

use std::fs;
use std::path::{Path, PathBuf};

use super::*;
use crate::Recorder;

fn project_file(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("..").join(path)
}

fn lines_of(snapshot: &Snapshot, name: &str) -> Vec<String> {
    text(snapshot, true).lines().filter(|line| line.starts_with(name)).map(Into::into).collect()
}

fn group(name: &str, lags: &[Option<u64>]) -> Group {
    let partitions = lags.iter().map(|&lag| Progress { lag, ..Progress::default() }).collect();
    let topics = vec![GroupTopic { name: "t".into(), partitions }];
    Group { name: name.into(), topics, ..Group::default() }
}

#[test]
fn a_group_s_name_stays_one_short_label() {
    let long = "é".repeat(10_000);
    let names = ["a\"} 1\nb{c=\"\\", &format!("{long}1"), &format!("{long}2")];
    let groups = names.map(|name| group(name, &[])).into();
    let lines = lines_of(&Snapshot { groups, ..Snapshot::default() }, "shardlog_group_members");
    assert_eq!(lines[0], r#"shardlog_group_members{group="a\"} 1\nb{c=\"\\"} 0"#);
    assert!(lines.len() == 3 && lines[1] != lines[2] && lines[1].len() < 320, "{lines:?}");
}

#[test]
fn a_lag_that_is_known_only_in_part_is_left_out() {
    let groups = vec![group("a", &[Some(2), Some(3)]), group("b", &[Some(2), None])];
    assert_eq!(
        lines_of(&Snapshot { groups, ..Snapshot::default() }, "shardlog_group_lag"),
        [r#"shardlog_group_lag_records{group="a",topic="t"} 5"#, "shardlog_group_lag_complete 0"]
    );
}

#[test]
fn a_histogram_s_buckets_are_cumulative_and_in_seconds() {
    let recorder = Recorder::default();
    [50, 200, 40_000_000].into_iter().for_each(|us| recorder.record(us));
    let served =
        Requests { api: "A".into(), duration: recorder.histogram(), ..Requests::default() };
    let name = "shardlog_request_duration_seconds";
    let lines = lines_of(&Snapshot { requests: vec![served], ..Snapshot::default() }, name);
    let ends = [0, 1, 15, 16, 17, 18].map(|place| &lines[place][name.len()..]);
    let expected = [
        r#"_bucket{api="A",le="0.0001"} 1"#,
        r#"_bucket{api="A",le="0.00025"} 2"#,
        r#"_bucket{api="A",le="30"} 2"#,
        r#"_bucket{api="A",le="+Inf"} 3"#,
        r#"_sum{api="A"} 40.00025"#,
        r#"_count{api="A"} 3"#,
    ];
    assert_eq!(ends, expected);
}

#[test]
fn the_manual_lists_every_metric() {
    const HEAD: &str = "| Metric | Type | Labels | What |\n|---|---|---|---|\n";
    let row = |(name, kind, labels, help): (&str, &str, Vec<&str>, &str)| {
        format!("| `{name}` | {kind} | {} | {help} |\n", labels.join(", "))
    };
    let table: String = expose(&Snapshot::default(), true).catalogue.into_iter().map(row).collect();
    let path = project_file("docs/monitoring.md");
    let manual = fs::read_to_string(&path).unwrap();
    let (before, rest) = manual.split_once(HEAD).unwrap();
    let after = &rest[rest.find("\n#").unwrap()..];
    let current = format!("{before}{HEAD}{table}{after}");
    if std::env::var_os("UPDATE_DOCS").is_some() {
        return fs::write(path, current).unwrap();
    }
    assert!(manual == current, "run this test with UPDATE_DOCS=1");
}

#[test]
fn the_manual_the_rules_and_the_dashboard_name_only_metrics_that_exist() {
    let catalogue = expose(&Snapshot::default(), true).catalogue;
    let exists = |word: &str| {
        catalogue.iter().any(|&(name, kind, ..)| match word.strip_prefix(name) {
            Some("_bucket" | "_sum" | "_count") => kind == HISTOGRAM,
            rest => rest == Some("") || word.ends_with('_') && name.starts_with(word),
        })
    };
    for path in
        ["docs/monitoring.md", "deploy/prometheus/alerts.yml", "deploy/grafana/shardlog.json"]
    {
        let text = fs::read_to_string(project_file(path)).unwrap();
        let words = text.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
        let named = words.filter(|it| it.starts_with("shardlog_") || it.starts_with("process_"));
        assert_eq!(named.filter(|word| !exists(word)).collect::<Vec<_>>(), [""; 0], "{path}");
    }
}
