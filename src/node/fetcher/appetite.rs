//! How much a follower asks for on a link that is too slow for a whole response.

use std::time::Duration;

const BYTES_MIN: usize = 64 * 1024;

/// A response that times out is thrown away, so asking for as much again might never end.
pub(super) struct Appetite {
    pub(super) bytes_max: usize,
}

impl Appetite {
    pub(super) const WHOLE: Self = Self { bytes_max: usize::MAX };

    pub(super) fn timed_out(&mut self, asked_bytes: usize) {
        self.bytes_max = (asked_bytes / 4).max(BYTES_MIN);
    }

    pub(super) fn answered(&mut self, took: Duration, patience: Duration) {
        if took < patience / 4 {
            self.bytes_max = self.bytes_max.saturating_mul(2);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_slow_link_gets_responses_that_it_can_carry_and_a_mended_one_whole_ones() {
        const RESPONSE_BYTES: usize = 10 << 20;
        let (mut appetite, patience) = (Appetite::WHOLE, Duration::from_secs(30));
        let mut fetch = |bytes_per_second: f64| {
            let bytes = appetite.bytes_max.min(RESPONSE_BYTES);
            let took = Duration::from_secs_f64(bytes as f64 / bytes_per_second);
            match took < patience {
                true => appetite.answered(took, patience),
                false => appetite.timed_out(bytes),
            }
            (took < patience).then_some(bytes)
        };
        assert_eq!((0..100).filter_map(|_| fetch(20_000.0)).count(), 97);
        assert_eq!([(); 8].map(|()| fetch(1e9))[7], Some(RESPONSE_BYTES));
    }
}
