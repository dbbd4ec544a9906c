//! The clocks, read once for all the work that one look at the ring has brought.

use std::cell::Cell;
use std::time::{Instant, SystemTime};

thread_local! {
    static READING: Cell<Option<(Instant, i64)>> = const { Cell::new(None) };
}

/// Milliseconds since 1970.
pub fn wall_ms() -> i64 {
    SystemTime::UNIX_EPOCH.elapsed().map_or(0, |since| since.as_millis() as i64)
}

/// The time and [`wall_ms`], at some point since the shard last received anything from a socket.
/// It may be earlier than another thread's message.
pub fn recent_time() -> (Instant, i64) {
    let reading = READING.get().unwrap_or_else(|| (Instant::now(), wall_ms()));
    READING.set(Some(reading));
    reading
}

pub(crate) fn forget() {
    READING.set(None);
}
