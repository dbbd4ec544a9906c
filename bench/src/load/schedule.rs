//! When each request of one producer connection is due.

use std::time::{Duration, Instant};

use crate::workload::Workload;

/// The time between two requests of a whole workload; `None` if it runs flat out.
pub(super) fn request_interval(workload: &Workload) -> Option<Duration> {
    let rate = workload.target_records_per_second?;
    let records = workload.partitions_per_request * workload.records_per_batch;
    Some(Duration::from_secs(records as u64) / rate)
}

pub(super) enum Schedule {
    FlatOut,
    /// Never skips: a request that could not go out on time stays due, so that a stall shows in
    /// the latency of all the requests that it held up.
    Paced {
        next_due: Instant,
        period: Duration,
    },
}

impl Schedule {
    /// The schedule of one of `count` connections, which take turns.
    pub(super) fn new(workload: &Workload, start: Instant, index: usize, count: usize) -> Self {
        request_interval(workload).map_or(Self::FlatOut, |interval| Self::Paced {
            next_due: start + interval * index as u32,
            period: interval * count as u32,
        })
    }

    /// If a request is due, moves past it and returns when it was due.
    pub(super) fn take_due(&mut self, now: Instant) -> Option<Instant> {
        match self {
            Self::FlatOut => Some(now),
            Self::Paced { next_due, period } => {
                (*next_due <= now).then(|| std::mem::replace(next_due, *next_due + *period))
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn late_requests_keep_the_times_at_which_they_were_due() {
        let start = Instant::now();
        let at = |us| start + Duration::from_micros(us);
        // 128 records at 200,000 a second are a request every 640 µs.
        let mut second_of_four = Schedule::new(Workload::named("bulk").unwrap(), start, 1, 4);
        assert_eq!(second_of_four.take_due(at(639)), None);
        let due: Vec<_> = std::iter::from_fn(|| second_of_four.take_due(at(6000))).collect();
        assert_eq!(due, [at(640), at(3200), at(5760)]);
    }
}
