//! The pace at which a fetch session looks again at partitions that have reported no change.

use std::time::{Duration, Instant};

use crate::config::Settings;

/// Goes through all of them once in a period or two, a few with each fetch. A leader thereby
/// sees that the follower of an idle partition is still caught up.
pub(crate) struct Rota {
    period: Duration,
    last_turn: Instant,
}

impl Rota {
    pub(crate) fn new(settings: &Settings, now: Instant) -> Self {
        Self { period: settings.replica_lag_max / 8, last_turn: now }
    }

    /// How many of `count` partitions have their turn now.
    pub(crate) fn take_turns(&mut self, count: usize, now: Instant) -> usize {
        let elapsed = now.saturating_duration_since(self.last_turn);
        let share = count as u128 * elapsed.as_nanos() / self.period.as_nanos().max(1);
        if share > 0 {
            self.last_turn = now;
        }
        share.min(count as u128) as usize
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn all_have_a_turn_within_two_periods_however_often_it_is_asked() {
        for (count, step_ms) in [(1, 1), (7, 100), (1_000, 1), (100_000, 3), (50, 2_000)] {
            let start = Instant::now();
            let mut rota = Rota { period: Duration::from_secs(1), last_turn: start };
            let times = (0..=2_000).step_by(step_ms).map(Duration::from_millis);
            let turns: usize = times.map(|time| rota.take_turns(count, start + time)).sum();
            assert!((count..=2 * count).contains(&turns), "{turns} turns for {count}");
        }
    }
}
