//! The lines of the audit log that tell of denials.

use std::cell::Cell;
use std::time::{Duration, Instant};

use super::{Operation, Resource, Subject};

const PERIOD: Duration = Duration::from_secs(1);
const LINES_PER_PERIOD_MAX: u32 = 50;
const NAME_BYTES_MAX: usize = 255;

/// One thread's share of the log. Denials beyond it are counted, and the next line says how many.
#[derive(Default)]
pub(crate) struct Audit {
    period_end: Cell<Option<Instant>>,
    lines: Cell<u32>,
    unlogged: Cell<u64>,
}

impl Audit {
    /// `occasion` says what was asked for.
    pub fn deny(
        &self,
        subject: &Subject,
        operation: Operation,
        resource: Resource<'_>,
        occasion: &str,
        now: Instant,
    ) {
        let Some(unlogged) = self.take_line(now) else { return };
        let (Subject { principal, address }, (resource_type, name)) = (subject, resource.parts());
        let name = &name[..name.floor_char_boundary(NAME_BYTES_MAX)];
        tracing::info!(
            target: "audit",
            unlogged = (unlogged > 0).then_some(unlogged),
            "denied {operation:?} on {resource_type:?} {name:?} to {principal} from {address}, \
             for {occasion}"
        );
    }

    /// None if there is no room for a line. Otherwise, how many have found none since the last.
    pub fn take_line(&self, now: Instant) -> Option<u64> {
        if self.period_end.get().is_none_or(|end| now >= end) {
            self.period_end.set(Some(now + PERIOD));
            self.lines.set(0);
        }
        if self.lines.get() == LINES_PER_PERIOD_MAX {
            self.unlogged.update(|count| count + 1);
            return None;
        }
        self.lines.update(|count| count + 1);
        Some(self.unlogged.take())
    }
}
