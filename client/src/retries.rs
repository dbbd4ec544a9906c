//! The pauses between attempts, and the point at which to give up.

use std::thread;
use std::time::{Duration, Instant};

use crate::Error;

const PAUSE_MIN: Duration = Duration::from_millis(10);
const PAUSE_MAX: Duration = Duration::from_millis(500);

pub struct Retries {
    patience: Duration,
    /// Of the present run of failures.
    began: Option<Instant>,
}

impl Retries {
    pub fn new(patience: Duration) -> Self {
        Self { patience, began: None }
    }

    /// Pauses before the next attempt, or gives the error back if there should be none.
    pub fn after(&mut self, error: Error) -> Result<(), Error> {
        let failing_for = self.began.get_or_insert_with(Instant::now).elapsed();
        if !error.is_passing() || failing_for >= self.patience {
            return Err(error);
        }
        thread::sleep((failing_for / 2).clamp(PAUSE_MIN, PAUSE_MAX));
        Ok(())
    }

    /// After a success.
    pub fn reset(&mut self) {
        self.began = None;
    }
}
