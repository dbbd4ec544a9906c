//! How often to try again, and how often to say that something is wrong.

use std::cell::Cell;
use std::time::{Duration, Instant};

/// Pauses that double, up to a longest one.
#[derive(Clone, Copy)]
pub(crate) struct BackOff {
    next: Duration,
    longest: Duration,
}

/// Lets one log line of a kind through in each `INTERVAL_S` seconds.
#[derive(Default)]
pub(crate) struct Seldom<const INTERVAL_S: u64>(Cell<Option<Instant>>);

impl BackOff {
    pub(crate) const fn new(first: Duration, longest: Duration) -> Self {
        Self { next: first, longest }
    }

    pub(crate) fn peek(self) -> Duration {
        self.next
    }

    pub(crate) fn take(&mut self) -> Duration {
        let pause = self.next;
        self.next = (pause * 2).min(self.longest);
        pause
    }

    pub(crate) fn skip_to_longest(&mut self) {
        self.next = self.longest;
    }

    /// True for one pause alone, the last short one. Trouble that lasts so long is worth a warning.
    pub(crate) fn is_last_short(self) -> bool {
        self.next < self.longest && self.next * 2 >= self.longest
    }
}

impl<const INTERVAL_S: u64> Seldom<INTERVAL_S> {
    pub(crate) fn admits(&self, now: Instant) -> bool {
        let is_due = self.0.get().is_none_or(|last| now >= last + Duration::from_secs(INTERVAL_S));
        if is_due {
            self.0.set(Some(now));
        }
        is_due
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pauses_double_up_to_the_longest_and_one_is_the_last_short_one() {
        let mut back_off = BackOff::new(Duration::from_millis(5), Duration::from_millis(30));
        let steps = [(); 5].map(|()| (back_off.is_last_short(), back_off.take().as_millis()));
        assert_eq!(steps, [(false, 5), (false, 10), (true, 20), (false, 30), (false, 30)]);
    }

    #[test]
    fn a_line_that_is_held_back_does_not_delay_the_next() {
        let (seldom, start) = (Seldom::<10>::default(), Instant::now());
        let admitted = [0, 9, 10, 19, 20].map(|at| seldom.admits(start + Duration::from_secs(at)));
        assert_eq!(admitted, [true, false, true, false, true]);
    }
}
