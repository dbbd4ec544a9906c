//! The clock of rounds, and what counts as a stall.

use std::time::{Duration, Instant};

use super::on_shard;
use crate::{sleep, stalls, stamp, start_timing, take_longest_stall};

#[test]
fn a_round_that_blocks_is_a_stall_and_a_sleep_is_not() {
    const PAUSE: Duration = Duration::from_millis(300);
    start_timing();
    on_shard(async || {
        sleep(Duration::ZERO).await;
        let (began, before) = (Instant::now(), stamp());
        std::thread::sleep(PAUSE);
        assert_eq!(stamp(), before, "the clock stands within a round");
        sleep(PAUSE).await;

        assert!(stamp().micros_since(before) >= 2 * PAUSE.as_micros() as u32);
        assert_eq!(before.micros_since(stamp()), 0);
        let stall = take_longest_stall().expect("a stall");
        assert!((PAUSE..began.elapsed()).contains(&stall.time) && !stall.was_running, "{stall:?}");
        assert!(stalls().count >= 1 && take_longest_stall().is_none());

        // However late the machine lets it wake, the sleep itself is left out.
        let (began, before) = (Instant::now(), stalls().time);
        sleep(PAUSE).await;
        assert!(stalls().time - before < began.elapsed() - PAUSE / 2);
    });
}
