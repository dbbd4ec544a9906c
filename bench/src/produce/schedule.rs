//! When each request of one producer is due.

use std::time::{Duration, Instant};

pub(super) enum Schedule {
    /// So many more, as soon as there is room.
    FlatOut { left: usize },
    /// Never skips: a request that could not go out on time stays due, so that a stall shows in
    /// the latency of all the requests that it held up.
    Paced { next_due: Instant, period: Duration, end: Option<Instant> },
}

impl Schedule {
    pub(super) const NOTHING: Self = Self::FlatOut { left: 0 };

    /// `turn`, from 0 to 1, places the first request in its period, so that producers take turns.
    pub(super) fn paced(start: Instant, requests_per_second: f64, turn: f64) -> Self {
        let period = Duration::from_secs_f64(1.0 / requests_per_second);
        let period = period.max(Duration::from_nanos(1));
        Self::Paced { next_due: start + period.mul_f64(turn), period, end: None }
    }

    /// Drops the requests that are not due by then.
    pub(super) fn end_at(&mut self, time: Instant) {
        match self {
            Self::FlatOut { left } => *left = 0,
            Self::Paced { end, .. } => *end = Some(time),
        }
    }

    /// `None` if there are no more requests.
    pub(super) fn next_due(&self, now: Instant) -> Option<Instant> {
        match *self {
            Self::FlatOut { left } => (left > 0).then_some(now),
            Self::Paced { next_due, end, .. } => {
                end.is_none_or(|end| next_due <= end).then_some(next_due)
            }
        }
    }

    /// If a request is due, moves past it and returns when it was due.
    pub(super) fn take_due(&mut self, now: Instant) -> Option<Instant> {
        let due = self.next_due(now).filter(|&due| due <= now)?;
        match self {
            Self::FlatOut { left } => *left -= 1,
            Self::Paced { next_due, period, .. } => *next_due += *period,
        }
        Some(due)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn late_requests_keep_the_times_at_which_they_were_due_even_past_the_end() {
        let start = Instant::now();
        let at = |ms| start + Duration::from_millis(ms);
        let mut schedule = Schedule::paced(start, 1.0, 0.25);
        assert_eq!(schedule.take_due(at(249)), None);
        schedule.end_at(at(3000));
        let due: Vec<_> = std::iter::from_fn(|| schedule.take_due(at(9000))).collect();
        assert_eq!(due, [at(250), at(1250), at(2250)]);
    }
}
