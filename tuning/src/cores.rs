//! Sets of CPUs, and the two ways in which Linux writes them.

use std::collections::BTreeSet;
use std::fmt;
use std::ops::{BitAnd, BitOr, Sub};

/// The most CPUs that Linux can be built for.
const CPUS_MAX: usize = 8192;

/// A set of CPUs. It displays as a list like `0-3,8`.
#[derive(Clone, Debug, Default, PartialEq, Eq, serde::Serialize)]
pub struct Cores(BTreeSet<usize>);

impl Cores {
    pub(crate) fn parse(list: &str) -> Option<Self> {
        let mut cores = BTreeSet::<usize>::new();
        for item in list.split(',').map(str::trim).filter(|item| !item.is_empty()) {
            let (first, last) = item.split_once('-').unwrap_or((item, item));
            let last = last.parse::<usize>().ok().filter(|&last| last < CPUS_MAX)?;
            cores.extend(first.parse().ok()?..=last);
        }
        Some(Self(cores))
    }

    pub fn iter(&self) -> impl Iterator<Item = usize> + Clone {
        self.0.iter().copied()
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(crate) fn contains(&self, core: usize) -> bool {
        self.0.contains(&core)
    }

    pub(crate) fn first(&self) -> Option<usize> {
        self.0.first().copied()
    }

    /// These, or `others` if there are none.
    pub(crate) fn or(self, others: &Self) -> Self {
        if self.is_empty() { others.clone() } else { self }
    }

    /// As a hexadecimal mask with the width and commas of `model`, which is how it will read back.
    pub(crate) fn to_mask_like(&self, model: &str) -> String {
        let mut firsts = (0_usize..).step_by(4);
        let digit = |place: char| {
            let first = if place == ',' { None } else { firsts.next() };
            let bits =
                |first: usize| (0..4).map(|bit| u32::from(self.contains(first + bit)) << bit).sum();
            first.and_then(|first| char::from_digit(bits(first), 16)).unwrap_or(place)
        };
        let lowest_first: Vec<_> = model.chars().rev().map(digit).collect();
        lowest_first.into_iter().rev().collect()
    }
}

impl fmt::Display for Cores {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let cores = Vec::from_iter(self.iter());
        let runs = cores.chunk_by(|a, b| a + 1 == *b).map(|run| match run {
            [first, .., last] => format!("{first}-{last}"),
            _ => run[0].to_string(),
        });
        f.write_str(&runs.collect::<Vec<_>>().join(","))
    }
}

impl FromIterator<usize> for Cores {
    fn from_iter<I: IntoIterator<Item = usize>>(cores: I) -> Self {
        Self(cores.into_iter().collect())
    }
}

impl BitAnd for &Cores {
    type Output = Cores;

    fn bitand(self, other: Self) -> Cores {
        Cores(&self.0 & &other.0)
    }
}

impl BitOr for &Cores {
    type Output = Cores;

    fn bitor(self, other: Self) -> Cores {
        Cores(&self.0 | &other.0)
    }
}

impl Sub for &Cores {
    type Output = Cores;

    fn sub(self, other: Self) -> Cores {
        Cores(&self.0 - &other.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lists_are_read_and_written_as_linux_does() {
        for (list, shown) in [("8,0-2,3\n", Some("0-3,8")), ("", Some("")), ("0-99999", None)] {
            assert_eq!(Cores::parse(list).map(|cores| cores.to_string()).as_deref(), shown);
        }
    }

    #[test]
    fn a_mask_takes_the_width_of_its_model() {
        let cores = Cores::parse("1-4,33,47").unwrap();
        assert_eq!(cores.to_mask_like("0000,00000000"), "8002,0000001e");
    }
}
