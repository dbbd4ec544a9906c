//! A clock that costs a load to read, and the rounds of a shard's loop that took too long.
//!
//! The loop reads the time once in each round anyway, for its timers. A [`Stamp`] is that reading.

use std::cell::Cell;
use std::sync::OnceLock;
use std::time::{Duration, Instant};

use crate::busy_time;

/// A round that takes longer is a stall.
const STALL_US: u32 = 50_000;

/// How stale the CPU time may be, by which a stall's cause is told. Reading it is a system call.
const BASELINE_US: u32 = 10_000;

/// Every shard counts from here, so their stamps can be compared.
static EPOCH: OnceLock<Instant> = OnceLock::new();

thread_local! {
    static STAMP: Cell<Stamp> = const { Cell::new(Stamp(0)) };
    /// When this round began.
    static ROUND: Cell<Option<(Instant, Stamp)>> = const { Cell::new(None) };
    /// The same, whether or not timing has been started.
    static BEGAN: Cell<Option<Instant>> = const { Cell::new(None) };
    static BASELINE: Cell<(Stamp, Duration)> = const { Cell::new((Stamp(0), Duration::ZERO)) };
    static STALLS: Cell<Stalls> =
        const { Cell::new(Stalls { count: 0, time: Duration::ZERO, longest: None }) };
}

/// Microseconds on a clock that wraps, so it measures up to half an hour.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Stamp(u32);

/// Those of one shard, since it started.
#[derive(Clone, Copy, Debug, Default)]
pub struct Stalls {
    /// How many.
    pub count: u64,
    /// How long, together.
    pub time: Duration,
    longest: Option<Stall>,
}

/// One round that took too long.
#[derive(Clone, Copy, Debug)]
pub struct Stall {
    /// Without any sleep that the shard chose.
    pub time: Duration,
    /// If not, the thread was waiting for its core, or was blocked in the kernel.
    pub was_running: bool,
}

/// Sets the clock going on every shard. Until then it stands at zero, and nothing is a stall.
pub fn start_timing() {
    EPOCH.get_or_init(Instant::now);
}

/// When this shard last came back from its ring, or called [`fresh_stamp`].
#[inline]
pub fn stamp() -> Stamp {
    STAMP.get()
}

/// Reads the real clock.
pub fn fresh_stamp() -> Stamp {
    if let Some(&epoch) = EPOCH.get() {
        STAMP.set(Stamp::after(Instant::now() - epoch));
    }
    stamp()
}

/// How long ago this shard last came back from its ring. It reads the real clock.
pub fn round_time() -> Duration {
    BEGAN.get().map_or(Duration::ZERO, |began| began.elapsed())
}

/// Those of this shard.
pub fn stalls() -> Stalls {
    STALLS.get()
}

/// The longest since the last call.
pub fn take_longest_stall() -> Option<Stall> {
    STALLS.replace(Stalls { longest: None, ..stalls() }).longest
}

impl Stamp {
    fn after(elapsed: Duration) -> Self {
        Self(
            (elapsed.as_secs() as u32)
                .wrapping_mul(1_000_000)
                .wrapping_add(elapsed.subsec_micros()),
        )
    }

    /// 0 if `earlier` is not, as another shard's may not be.
    #[inline]
    pub fn micros_since(self, earlier: Self) -> u32 {
        self.0.wrapping_sub(earlier.0).cast_signed().max(0).cast_unsigned()
    }
}

/// Ends one round and begins the next. `rest` says for how long in between the shard chose to sleep.
#[inline]
pub(crate) fn begin(now: Instant, rest: impl FnOnce() -> Duration) {
    BEGAN.set(Some(now));
    let Some(&epoch) = EPOCH.get() else { return };
    let stamp = Stamp::after(now - epoch);
    STAMP.set(stamp);
    let last = ROUND.replace(Some((now, stamp)));
    let (baseline_at, baseline) = BASELINE.get();
    if stamp.0.wrapping_sub(baseline_at.0) > BASELINE_US {
        let busy = busy_time();
        BASELINE.set((stamp, busy));
        if let Some((began, _)) = last.filter(|(_, then)| stamp.0.wrapping_sub(then.0) > STALL_US) {
            judge((now - began).saturating_sub(rest()), busy - baseline);
        }
    }
}

#[cold]
fn judge(time: Duration, busy: Duration) {
    if time > Duration::from_micros(STALL_US.into()) {
        let (before, stall) = (stalls(), Stall { time, was_running: busy > time / 2 });
        let longest = before.longest.filter(|longest| longest.time > time).or(Some(stall));
        STALLS.set(Stalls { count: before.count + 1, time: before.time + time, longest });
    }
}
