//! Threads that work until the one that leads them has seen enough, or one of them fails.

use std::sync::OnceLock;
use std::thread;
use std::time::Instant;

use crate::error::Failure;
use crate::interrupt;

/// Runs `work` on a thread for each worker, and `lead` on this one. The work must end soon after
/// `lead` does. The first failure is the one returned, since others may only follow from it.
pub(crate) fn run<W: Send, T>(
    workers: &mut [W],
    work: impl Fn(&mut W, &Shift) -> Result<(), Failure> + Sync,
    lead: impl FnOnce(&Shift) -> Result<T, Failure>,
) -> Result<T, Failure> {
    let shift = Shift { start: Instant::now(), end: OnceLock::new(), failure: OnceLock::new() };
    let led = thread::scope(|scope| {
        for worker in workers {
            let job = || work(worker, &shift).unwrap_or_else(|failure| shift.fail(failure));
            thread::Builder::new().spawn_scoped(scope, job).map_err(|e| shift.fail(e.into()))?;
        }
        let led = lead(&shift).map_err(|failure| shift.fail(failure));
        shift.end.get_or_init(Instant::now);
        led
    });
    led.ok().filter(|_| shift.failure.get().is_none()).ok_or_else(|| {
        shift.failure.into_inner().expect("the lead's failure is kept if there is no other")
    })
}

/// The time during which a crew works.
pub(crate) struct Shift {
    pub(crate) start: Instant,
    end: OnceLock<Instant>,
    failure: OnceLock<Failure>,
}

impl Shift {
    /// `None` while it goes on.
    pub(crate) fn end(&self) -> Option<Instant> {
        self.end.get().copied()
    }

    /// Fails if there is no point in going on.
    pub(crate) fn check(&self) -> Result<(), Failure> {
        if self.failure.get().is_some() { Err(Failure::Interrupted) } else { interrupt::check() }
    }

    fn fail(&self, failure: Failure) {
        self.failure.get_or_init(|| failure);
        self.end.get_or_init(Instant::now);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_workers_failure_ends_the_shift_and_is_the_one_reported() {
        let until_told = |shift: &Shift| loop {
            shift.check()?;
            thread::yield_now();
        };
        let work = |fails: &mut bool, shift: &Shift| {
            if *fails { Err(Failure::Wrong("the cause".into())) } else { until_told(shift) }
        };
        let failure = run(&mut [false, true, false], work, until_told).unwrap_err();
        assert_eq!(failure.to_string(), "the cause");
    }
}
