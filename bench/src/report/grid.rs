//! A report's tables, with a column for each run, and their form for a terminal.

use std::collections::BTreeSet;

use comfy_table::{CellAlignment, Table};

use super::bottleneck::Bottleneck;
use super::samples::Percentiles;
use super::{Figure, Outcome, Report};
use crate::host::Ceilings;

type Reading<T, V> = (&'static str, fn(&T) -> V);

const PERCENTILES: [Reading<Percentiles, f64>; 5] = [
    ("p50", |p| p.p50),
    ("p99", |p| p.p99),
    ("p99.9", |p| p.p99_9),
    ("p99.99", |p| p.p99_99),
    ("max", |p| p.max),
];

const CEILINGS: [Reading<Ceilings, Option<f64>>; 4] = [
    ("disk, MB per second", |c| c.disk_megabytes_per_second),
    ("syncs per second", |c| c.syncs_per_second),
    ("loopback, MB per second", |c| Some(c.loopback_megabytes_per_second)),
    ("memory copy, MB per second", |c| Some(c.copy_megabytes_per_second)),
];

/// Plain text, to be escaped for wherever it goes.
pub(super) struct Grid {
    pub(super) header: Vec<String>,
    pub(super) rows: Vec<Vec<String>>,
    pub(super) notes: Vec<String>,
}

impl Report {
    pub(crate) fn to_tables(&self) -> String {
        let sections = self.sections();
        let grids =
            sections.iter().map(|section| self.grid_of(section)).chain(self.ceilings_grid());
        grids.map(|grid| grid.to_text()).collect::<Vec<_>>().join("\n\n")
    }

    pub(super) fn grid_of(&self, section: &[(usize, &Outcome)]) -> Grid {
        let outcomes = || section.iter().map(|&(_, outcome)| outcome);
        let labels = section.iter().map(|&(run, _)| &*self.runs[run].label);
        let mut grid = Grid::new(&section[0].1.workload.name, labels);

        let figures = BTreeSet::from_iter(outcomes().flat_map(|o| o.median.figures.keys()));
        let latencies = BTreeSet::from_iter(outcomes().flat_map(|o| o.median.latency_ms.keys()));
        let add_figure = |grid: &mut Grid, figure: &Figure| {
            grid.add(figure.title(), outcomes().map(|o| o.median.figures.get(figure).copied()));
        };
        let swept = outcomes().map(|outcome| outcome.sweep.as_ref().map(|sweep| sweep.rate as f64));
        grid.add("highest rate within the p99", swept);
        figures.range::<&Figure, _>(..&Figure::Seconds).for_each(|f| add_figure(&mut grid, f));
        for latency in latencies {
            for (name, read) in PERCENTILES {
                let values = outcomes().map(|o| o.median.latency_ms.get(latency).map(read));
                grid.add(&format!("{} {name}, ms", latency.title()), values);
            }
        }
        figures.range::<&Figure, _>(&Figure::Seconds..).for_each(|f| add_figure(&mut grid, f));
        grid.add_text(
            "rounds, of which the median",
            outcomes().map(|o| o.rounds.len().to_string()),
        );
        grid.add_text("bottleneck", outcomes().map(|o| o.bottleneck.title().into()));

        for &(run, outcome) in section {
            let label = &self.runs[run].label;
            let own = |note| if section.len() > 1 { format!("{label}: {note}") } else { note };
            grid.notes.extend(notes_on(outcome).into_iter().map(own));
        }
        if outcomes().any(|outcome| outcome.workload != section[0].1.workload) {
            grid.notes.push("The runs gave this workload different parameters.".into());
        }
        grid
    }

    pub(super) fn ceilings_grid(&self) -> Option<Grid> {
        let mut grid = Grid::new("the host's ceilings", self.runs.iter().map(|run| &*run.label));
        for (title, read) in CEILINGS {
            grid.add(title, self.runs.iter().map(|run| run.ceilings.as_ref().and_then(read)));
        }
        (!grid.rows.is_empty()).then_some(grid)
    }
}

fn notes_on(outcome: &Outcome) -> Vec<String> {
    let mut notes = outcome.median.notes.clone();
    if let Some(sweep) = &outcome.sweep {
        let (steps, bound) = (sweep.steps.len(), sweep.p99_ms_max);
        notes.push(format!("The rate was found in {steps} steps, for a p99 within {bound} ms."));
    }
    match outcome.bottleneck {
        Bottleneck::LoadGenerator => {
            notes.push("The brokers may do more: give the load more cores and --threads.".into());
        }
        Bottleneck::Unknown => {
            notes.push("For brokers on this host, give --broker-pid and --data-dir.".into());
        }
        _ => {}
    }
    notes
}

impl Grid {
    /// Two columns get a third, with their ratio.
    fn new<'a>(corner: &'a str, labels: impl Iterator<Item = &'a str>) -> Self {
        let mut header: Vec<_> = [corner].into_iter().chain(labels).map(String::from).collect();
        if header.len() == 3 {
            header.push("ratio".into());
        }
        Self { header, rows: Vec::new(), notes: Vec::new() }
    }

    /// Unless it has no value at all.
    fn add(&mut self, title: &str, values: impl Iterator<Item = Option<f64>>) {
        let mut values: Vec<_> = values.collect();
        if let [first, second] = values[..] {
            values.push(first.zip(second).map(|(a, b)| a / b).filter(|ratio| ratio.is_finite()));
        }
        if values.iter().any(Option::is_some) {
            self.add_text(title, values.into_iter().map(|value| value.map_or("-".into(), number)));
        }
    }

    fn add_text(&mut self, title: &str, cells: impl Iterator<Item = String>) {
        let mut row: Vec<_> = [title.into()].into_iter().chain(cells).collect();
        row.resize(self.header.len(), String::new());
        self.rows.push(row);
    }

    fn to_text(&self) -> String {
        let mut table = Table::new();
        table.load_style(comfy_table::presets::ASCII_MARKDOWN);
        table.set_header(self.header.iter().map(|cell| printable(cell)));
        table.add_rows(&self.rows);
        for column in table.column_iter_mut().skip(1) {
            column.set_cell_alignment(CellAlignment::Right);
        }
        self.notes.iter().fold(table.to_string(), |text, note| text + "\n" + &printable(note))
    }
}

/// With three significant digits or more, down to a thousandth.
pub(super) fn number(value: f64) -> String {
    match value {
        0.0 | 100.0.. => indicatif::HumanCount(value.round() as u64).to_string(),
        10.0.. => format!("{value:.1}"),
        1.0.. => format!("{value:.2}"),
        _ => format!("{value:.3}"),
    }
}

/// A terminal would obey control characters.
fn printable(text: &str) -> String {
    let shown = |c: char| if c.is_control() { c.escape_default().to_string() } else { c.into() };
    text.chars().map(shown).collect()
}
