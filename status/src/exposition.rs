//! Prometheus's text format.

use std::fmt::{self, Display, Write};
use std::time::Duration;

use crate::Histogram;

#[derive(Default)]
pub(crate) struct Exposition {
    pub(crate) text: String,
    /// Name, type, labels and help of each metric, for the manual.
    #[cfg(test)]
    pub(crate) catalogue: Vec<(&'static str, &'static str, Vec<&'static str>, &'static str)>,
}

/// A metric with `N` labels, to which samples are being added.
pub(crate) struct Metric<'a, const N: usize> {
    text: &'a mut String,
    name: &'static str,
    labels: [&'static str; N],
}

/// What a sample may hold. It writes the sample's lines, given its `name` and its `labels` as text.
pub(crate) trait Value {
    fn write(&self, text: &mut String, name: &str, labels: &dyn Display) -> fmt::Result;
}

impl Exposition {
    pub(crate) fn metric<const N: usize>(
        &mut self,
        kind: &'static str,
        name: &'static str,
        labels: [&'static str; N],
        help: &'static str,
    ) -> Metric<'_, N> {
        #[cfg(test)]
        self.catalogue.push((name, kind, labels.into(), help));
        _ = writeln!(self.text, "# HELP {name} {help}\n# TYPE {name} {kind}");
        Metric { text: &mut self.text, name, labels }
    }
}

impl<const N: usize> Metric<'_, N> {
    pub(crate) fn sample(&mut self, values: [&dyn Display; N], value: impl Value) {
        let labels = fmt::from_fn(|f| {
            for (place, (label, value)) in self.labels.iter().zip(values).enumerate() {
                f.write_str(if place == 0 { "" } else { "," })?;
                write!(f, "{label}=\"")?;
                write!(Escaping(f), "{value}")?;
                f.write_char('"')?;
            }
            Ok(())
        });
        _ = value.write(self.text, self.name, &labels);
    }
}

impl Metric<'_, 0> {
    /// With `None`, the metric has no sample.
    pub(crate) fn set<V: Value>(&mut self, value: Option<V>) {
        if let Some(value) = value {
            self.sample([], value);
        }
    }
}

struct Escaping<'a, 'b>(&'a mut fmt::Formatter<'b>);

impl Write for Escaping<'_, '_> {
    fn write_str(&mut self, mut text: &str) -> fmt::Result {
        while let Some(place) = text.bytes().position(|byte| b"\\\"\n".contains(&byte)) {
            let escaped = text[place..=place].escape_default();
            write!(self.0, "{}{escaped}", &text[..place])?;
            text = &text[place + 1..];
        }
        self.0.write_str(text)
    }
}

fn line(text: &mut String, name: &str, labels: &dyn Display, number: impl Display) -> fmt::Result {
    write!(text, "{name}{{{labels}")?;
    if text.ends_with('{') {
        text.pop();
    } else {
        text.push('}');
    }
    writeln!(text, " {number}")
}

macro_rules! values {
    ($($type:ty: $number:expr,)*) => {$(
        impl Value for $type {
            fn write(&self, text: &mut String, name: &str, labels: &dyn Display) -> fmt::Result {
                line(text, name, labels, $number(*self))
            }
        }
    )*};
}

values! {
    bool: u8::from,
    u64: u64::from,
    i64: i64::from,
    usize: usize::from,
    Duration: |duration: Duration| duration.as_secs_f64(),
}

impl Value for Histogram {
    fn write(&self, text: &mut String, name: &str, labels: &dyn Display) -> fmt::Result {
        let (labels, mut count) = (labels.to_string(), 0);
        for (bound_us, more) in Self::BOUNDS_US.into_iter().zip(self.counts) {
            count += more;
            let bound = f64::from(bound_us) / 1e6;
            writeln!(text, "{name}_bucket{{{labels},le=\"{bound}\"}} {count}")?;
        }
        writeln!(text, "{name}_bucket{{{labels},le=\"+Inf\"}} {}", self.count())?;
        writeln!(text, "{name}_sum{{{labels}}} {}", self.sum_us as f64 / 1e6)?;
        writeln!(text, "{name}_count{{{labels}}} {}", self.count())
    }
}
