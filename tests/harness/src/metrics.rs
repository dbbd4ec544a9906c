//! One scrape of a node.

use std::collections::BTreeMap;

use crate::{Broker, http_get};

/// Each series is named as in the text: `name{label="value"}`.
#[derive(Debug)]
pub struct Metrics(BTreeMap<String, f64>);

impl Metrics {
    #[track_caller]
    pub fn of(node: &Broker) -> Self {
        let (code, text) = http_get(node.status_address(), "/metrics");
        assert_eq!(code, 200, "{text}");
        let sample = |line: &str| {
            let (series, value) = line.rsplit_once(' ').expect("a sample has a value");
            (series.to_owned(), value.parse().expect("a value is a number"))
        };
        Self(text.lines().filter(|line| !line.starts_with('#')).map(sample).collect())
    }

    pub fn get(&self, series: &str) -> Option<f64> {
        self.0.get(series).copied()
    }

    /// Over the series whose names begin so.
    pub fn sum(&self, prefix: &str) -> f64 {
        self.0.iter().filter(|(series, _)| series.starts_with(prefix)).map(|(_, value)| value).sum()
    }
}
