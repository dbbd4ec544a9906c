//! A report as one page that needs no other file, no script and no network.

use std::collections::BTreeSet;

use super::grid::Grid;
use super::plot::{Axis, Line, Plot, Points};
use super::samples::CURVE_POINTS_PER_NINE;
use super::{Outcome, Report};
use crate::workload::{Kind, Workload};

const HEAD: &str = concat!(
    "<!doctype html>\n<html lang=en>\n<meta charset=utf-8>\n",
    "<meta name=viewport content='width=device-width, initial-scale=1'>\n",
    "<meta http-equiv=Content-Security-Policy ",
    "content=\"default-src 'none'; style-src 'unsafe-inline'\">\n",
    "<title>shardlog bench</title>\n<style>\n",
    include_str!("page.css"),
    "</style>\n<h1>shardlog bench</h1>\n",
);
/// The style sheet has so many.
const COLOURS: usize = 6;

impl Report {
    pub(crate) fn to_html(&self) -> String {
        let sections = self.sections();
        let mut page = format!("{HEAD}<nav>");
        for (number, section) in sections.iter().enumerate() {
            page += &format!("<a href=#w{number}>{}</a> ", escape(&section[0].1.workload.name));
        }
        page += "</nav>\n";
        for (number, section) in sections.iter().enumerate() {
            let workload = &section[0].1.workload;
            let about = workload.parameters.about.as_deref().unwrap_or_default();
            page += &format!(
                "<h2 id=w{number}>{} <small>{}</small></h2>\n{}\
                 <section>\n<div>{}</div>\n<div>{}</div>\n</section>\n",
                escape(&workload.name),
                escape(about),
                parameters(workload),
                table(&self.grid_of(section)),
                plots(section).map(|plot| self.figure(&plot)).collect::<String>(),
            );
        }
        if let Some(grid) = self.ceilings_grid() {
            page += &format!("<h2>Host</h2>\n<section><div>{}</div></section>\n", table(&grid));
        }
        page
    }

    fn figure(&self, plot: &Plot) -> String {
        let key = |run: usize| {
            format!("<span class=c{}>{}</span> ", run % COLOURS, escape(&self.runs[run].label))
        };
        let runs = BTreeSet::from_iter(plot.lines.iter().map(|line| line.run));
        format!(
            "<figure><figcaption><b>{}</b> {}</figcaption>\n{}</figure>\n",
            escape(&plot.title),
            runs.into_iter().map(key).collect::<String>(),
            plot.to_svg(COLOURS),
        )
    }
}

fn plots(section: &[(usize, &Outcome)]) -> impl Iterator<Item = Plot> {
    let lines = |points_of: &dyn Fn(&Outcome) -> Vec<Points>| {
        let of_run = |&(run, outcome): &(usize, &Outcome)| {
            points_of(outcome).into_iter().map(move |points| Line { run, points })
        };
        section.iter().flat_map(of_run).filter(|line| !line.points.is_empty()).collect()
    };
    let unit = match section[0].1.workload.parameters.kind {
        Kind::Commits => "Commits",
        Kind::Transactions => "Transactions",
        Kind::Produce | Kind::Compaction | Kind::Settle => "Records",
    };
    let mut plots = vec![Plot {
        title: format!("{unit} per second, in each round"),
        x: Axis::Linear(" s"),
        y: Axis::Linear(""),
        lines: lines(&|outcome| {
            let timelines = outcome.rounds.iter().flat_map(|round| &round.timeline);
            let points = timelines.map(|rates| spaced(rates.step_seconds, 0.5, &rates.per_second));
            points.collect()
        }),
    }];
    let latencies = section.iter().flat_map(|(_, outcome)| outcome.median.latency_ms.keys());
    for latency in BTreeSet::from_iter(latencies) {
        plots.push(Plot {
            title: format!("Latency by percentile: {}", latency.title()),
            x: Axis::Nines,
            y: Axis::Logarithmic(" ms"),
            lines: lines(&|outcome| {
                let found = outcome.median.latency_ms.get(latency).into_iter();
                found.map(|p| spaced(1.0 / CURVE_POINTS_PER_NINE as f64, 0.0, &p.curve)).collect()
            }),
        });
    }
    plots.push(Plot {
        title: "The sweep: p99 by records per second".into(),
        x: Axis::Linear(""),
        y: Axis::Logarithmic(" ms"),
        lines: lines(&|outcome| {
            let steps = outcome.sweep.iter().flat_map(|sweep| &sweep.steps);
            let mut points: Vec<_> = steps.map(|step| (step.rate as f64, step.p99_ms)).collect();
            points.sort_by(|a, b| a.0.total_cmp(&b.0));
            vec![points]
        }),
    });
    plots.into_iter().filter(|plot| !plot.lines.is_empty())
}

/// Points a `step` apart, from so many steps in.
fn spaced(step: f64, first: f64, values: &[f64]) -> Points {
    values.iter().enumerate().map(|(n, &value)| ((first + n as f64) * step, value)).collect()
}

/// Those that have an effect, as the lines of a file of workloads.
fn parameters(workload: &Workload) -> String {
    let parameters = &workload.parameters;
    let fields = serde_json::to_value(parameters).expect("every key is a string");
    let mut lines = format!("[{}]\n", workload.name);
    for (field, value) in fields.as_object().into_iter().flatten() {
        let name = field.replace('_', "-");
        if parameters.kind.takes(&name) && !value.is_null() && !value.is_array() {
            let value = value.as_str().map_or_else(|| value.to_string(), String::from);
            lines += &format!("{name} = {value}\n");
        }
    }
    for (name, value) in parameters.topic_configs() {
        lines += &format!("topic-config = {name}={value}\n");
    }
    format!("<details><summary>Parameters</summary><pre>{}</pre></details>\n", escape(&lines))
}

fn table(grid: &Grid) -> String {
    let each = |tag: &str, texts: &[String]| -> String {
        texts.iter().map(|text| format!("<{tag}>{}</{tag}>", escape(text))).collect()
    };
    let rows: String =
        grid.rows.iter().map(|row| format!("<tr>{}</tr>\n", each("td", row))).collect();
    format!(
        "<table>\n<tr>{}</tr>\n{rows}</table>\n{}",
        each("th", &grid.header),
        each("p", &grid.notes)
    )
}

/// For an element's content. No such text goes into an attribute.
fn escape(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;")
}
