//! Line plots as SVG. They hold only numbers, and take their colours from the page.

use indicatif::HumanCount;

const WIDTH: f64 = 560.0;
const HEIGHT: f64 = 230.0;
/// The edges of the plotted area. The labels lie outside it.
const LEFT: f64 = 76.0;
const RIGHT: f64 = WIDTH - 32.0;
const TOP: f64 = 12.0;
const BOTTOM: f64 = HEIGHT - 26.0;
/// A line of no more points than this has them marked.
const MARKED_POINTS_MAX: usize = 12;
/// A logarithmic axis stays within these.
const DECADES: (f64, f64) = (-3.0, 9.0);

pub(super) struct Plot {
    pub(super) title: String,
    pub(super) x: Axis,
    pub(super) y: Axis,
    pub(super) lines: Vec<Line>,
}

pub(super) struct Line {
    pub(super) run: usize,
    pub(super) points: Points,
}

pub(super) type Points = Vec<(f64, f64)>;

/// Each holds the unit of its labels.
#[derive(Clone, Copy)]
pub(super) enum Axis {
    /// From 0.
    Linear(&'static str),
    Logarithmic(&'static str),
    /// Percentiles, by their number of nines.
    Nines,
}

impl Plot {
    pub(super) fn to_svg(&self, colours: usize) -> String {
        let points = || self.lines.iter().flat_map(|line| &line.points);
        let x_ticks = self.x.ticks(points().map(|point| point.0));
        let y_ticks = self.y.ticks(points().map(|point| point.1));
        let x_of = |value| LEFT + (RIGHT - LEFT) * self.x.share(value, &x_ticks);
        let y_of = |value| BOTTOM - (BOTTOM - TOP) * self.y.share(value, &y_ticks);

        let mut svg = format!("<svg viewBox='0 0 {WIDTH} {HEIGHT}' role='img'>\n");
        for &tick in &x_ticks {
            let (x, y, label) = (x_of(tick), BOTTOM + 18.0, self.x.label(tick));
            svg += &format!(
                "<line x1='{x:.1}' x2='{x:.1}' y1='{TOP}' y2='{BOTTOM}'/>\
                 <text x='{x:.1}' y='{y}' text-anchor='middle'>{label}</text>\n"
            );
        }
        for &tick in &y_ticks {
            let (x, y, label) = (LEFT - 8.0, y_of(tick), self.y.label(tick));
            svg += &format!(
                "<line x1='{LEFT}' x2='{RIGHT}' y1='{y:.1}' y2='{y:.1}'/>\
                 <text x='{x}' y='{y:.1}' dy='4' text-anchor='end'>{label}</text>\n"
            );
        }
        for Line { run, points } in &self.lines {
            let places = || points.iter().map(|&(x, y)| (x_of(x), y_of(y)));
            let path: String = places().map(|(x, y)| format!("{x:.1},{y:.1} ")).collect();
            svg += &format!("<g class='c{}'><polyline points='{path}'/>", run % colours);
            if points.len() <= MARKED_POINTS_MAX {
                svg.extend(
                    places().map(|(x, y)| format!("<circle cx='{x:.1}' cy='{y:.1}' r='3'/>")),
                );
            }
            svg += "</g>\n";
        }
        svg + "</svg>\n"
    }
}

impl Axis {
    /// Two or more round values, ascending, that enclose `values`.
    fn ticks(self, values: impl Iterator<Item = f64>) -> Vec<f64> {
        let (least, most) = values.fold((f64::MAX, 0.0f64), |(a, b), v| (a.min(v), b.max(v)));
        match self {
            Self::Linear(_) => {
                let most = most.clamp(1e-3, 1e15);
                let decade = 10f64.powf(most.log10().floor());
                let steps = [0.2, 0.5, 1.0].map(|factor| factor * decade);
                let step =
                    steps.into_iter().find(|step| most <= step * 5.0).unwrap_or(decade * 2.0);
                (0..=(most / step).ceil() as u32).map(|n| f64::from(n) * step).collect()
            }
            Self::Logarithmic(_) => {
                let first = decade_of(least).floor() as i32;
                let last = (decade_of(most).ceil() as i32).max(first + 1);
                (first..=last).map(|decade| 10f64.powi(decade)).collect()
            }
            // The second is the median.
            Self::Nines => vec![0.0, 2f64.log10(), 1.0, 2.0, 3.0, 4.0],
        }
    }

    /// How far along the axis a value lies, from 0 to 1.
    fn share(self, value: f64, ticks: &[f64]) -> f64 {
        let scaled = |v| if matches!(self, Self::Logarithmic(_)) { decade_of(v) } else { v };
        let (first, last) = (scaled(ticks[0]), scaled(ticks[ticks.len() - 1]));
        ((scaled(value) - first) / (last - first)).clamp(0.0, 1.0)
    }

    fn label(self, tick: f64) -> String {
        let rounded = |value: f64| (value * 1e4).round() / 1e4;
        match self {
            Self::Nines => format!("p{}", rounded(100.0 - 100.0 * 0.1f64.powf(tick))),
            Self::Linear(unit) | Self::Logarithmic(unit) if tick >= 1000.0 => {
                format!("{}{unit}", HumanCount(tick.round() as u64))
            }
            Self::Linear(unit) | Self::Logarithmic(unit) => format!("{}{unit}", rounded(tick)),
        }
    }
}

fn decade_of(value: f64) -> f64 {
    value.max(f64::MIN_POSITIVE).log10().clamp(DECADES.0, DECADES.1)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn labels(axis: Axis, values: &[f64]) -> String {
        let ticks = axis.ticks(values.iter().copied());
        ticks.into_iter().map(|tick| axis.label(tick)).collect::<Vec<_>>().join(" ")
    }

    #[test]
    fn ticks_are_round_and_enclose_the_values() {
        assert_eq!(labels(Axis::Linear(""), &[7.0, 124_000.0]), "0 50,000 100,000 150,000");
        assert_eq!(labels(Axis::Linear("s"), &[0.55]), "0s 0.2s 0.4s 0.6s");
        assert_eq!(labels(Axis::Logarithmic(""), &[0.04, 12.0]), "0.01 0.1 1 10 100");
        assert_eq!(labels(Axis::Logarithmic(""), &[0.0]), "0.001 0.01");
        assert_eq!(labels(Axis::Nines, &[]), "p0 p50 p90 p99 p99.9 p99.99");
    }
}
