//! What one side has answered, and how that differs from the other's.

use std::collections::{BTreeMap, BTreeSet};

/// How much of one answer's difference to show.
const LINES_MAX: usize = 12;

#[derive(Default)]
pub struct Transcript {
    /// By case, and then by the version of the request.
    answers: BTreeMap<String, BTreeMap<Option<i16>, String>>,
    failures: Vec<String>,
}

impl Transcript {
    #[track_caller]
    pub fn record(&mut self, case: String, version: Option<i16>, answer: String) {
        let earlier = self.answers.entry(case).or_default().insert(version, answer);
        assert!(earlier.is_none(), "two cases have the same label and version");
    }

    pub fn fail(&mut self, failure: String) {
        self.failures.push(failure);
    }
}

/// Fails with every difference at once, since a run takes a minute.
pub fn compare(kafka: &Transcript, shardlog: &Transcript) {
    let mut report = [&kafka.failures[..], &shardlog.failures].concat();
    let none = BTreeMap::new();
    for case in kafka.answers.keys().chain(shardlog.answers.keys()).collect::<BTreeSet<_>>() {
        let [theirs, ours] = [kafka, shardlog].map(|side| side.answers.get(case).unwrap_or(&none));
        let versions: BTreeSet<_> = theirs.keys().chain(ours.keys()).copied().collect();
        let differing: Vec<_> =
            versions.into_iter().filter(|at| theirs.get(at) != ours.get(at)).collect();
        if let Some(last) = differing.last() {
            let [theirs, ours] =
                [theirs, ours].map(|answers| answers.get(last).map_or("not asked", String::as_str));
            let versions: Vec<_> = differing.iter().flatten().collect();
            report.push(format!("{case}, versions {versions:?}\n{}", difference(theirs, ours)));
        }
    }
    assert!(report.is_empty(), "{} differences:\n\n{}", report.len(), report.join("\n"));
    println!("{} answers are equal", kafka.answers.values().map(BTreeMap::len).sum::<usize>());
}

fn difference(theirs: &str, ours: &str) -> String {
    let [theirs, ours] = [theirs, ours].map(|text| text.lines().map(str::trim).collect::<Vec<_>>());
    let pairs = theirs.iter().zip(&ours);
    if theirs.len() == ours.len() {
        let differing = pairs.enumerate().filter(|(_, (theirs, ours))| theirs != ours);
        let show = |(line, (theirs, ours))| format!("  {line}: Kafka {theirs} shardlog {ours}\n");
        return differing.take(LINES_MAX).map(show).collect();
    }
    let start = pairs.take_while(|(theirs, ours)| theirs == ours).count().saturating_sub(2);
    let show = |lines: &[&str]| lines[start..lines.len().min(start + LINES_MAX)].join(" ");
    format!("  {start}: Kafka    {}\n  {start}: shardlog {}\n", show(&theirs), show(&ours))
}
