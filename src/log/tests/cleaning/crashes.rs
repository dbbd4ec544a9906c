//! A clean that is interrupted at each of its steps.

use std::time::Duration;

use futures_lite::future::zip;
use rustix::io::Errno;

use super::*;

/// Its runs are the first three segments, and the last.
fn dirty(seed: u64) -> Script {
    let mut script =
        Script::new(seed, "a=1 7:b=1 7:abort / 8:a=2 / 8:abort b=2 / a=3 b=3 c=1 / d=1");
    script.rig.config.segment_bytes = 500;
    script
}

/// Before the first run is swapped in, and after. The second has nothing to lose.
const STAGES: [&str; 2] = [
    "0@a=1 1@b=1 2@abort 3@a=2 4@abort 5@b=2 6@a=3 7@b=3 8@c=1",
    "2@abort 4@abort 5@ 6@a=3 7@b=3 8@c=1",
];

/// Returns whether the clean had taken effect.
#[track_caller]
fn assert_recovers(script: &mut Script, crash: Crash) -> bool {
    script.restart(crash);
    let shown = script.shown();
    let shown = shown.trim_end_matches(" 9@d=1");
    assert!(STAGES.contains(&shown), "{shown}");
    assert_eq!(script.aborted(0, 9), [(1, 2), (3, 4)]);
    let bases = if shown == STAGES[0] { &[0, 3, 4, 6, 9][..] } else { &[0, 6, 9] };
    assert_eq!(script.rig.bases("log"), bases);
    let names = script.rig.names(DIRECTORY);
    assert!(!names.iter().any(|name| name.ends_with(".cleaned")), "{names:?}");
    // What a start has found must last.
    script.restart(Crash::PowerCut);
    assert_eq!(script.shown().trim_end_matches(" 9@d=1"), shown);
    shown != STAGES[0]
}

#[test]
fn a_crash_at_any_step_and_another_in_recovery_leave_whole_runs_old_or_new() {
    let mut finished_by_recovery = 0;
    for (seed, crash) in (0..12).zip([Crash::Kill, Crash::PowerCut].into_iter().cycle()) {
        for calls in 0.. {
            let mut script = dirty(seed * 1000 + calls);
            script.rig.machine.crash_after(calls, crash);
            let is_finished = script.rig.host.block_on(script.cleaning()).is_some();
            script.rig.restart(crash);
            let had_old_names = script.rig.bases("log").len() == 5;
            script.rig.machine.crash_after((seed + calls) % 14, Crash::PowerCut);
            script.rig.host.block_on(script.rig.opening(&mut Open::default()));
            let is_cleaned = assert_recovers(&mut script, Crash::PowerCut);
            finished_by_recovery += usize::from(had_old_names && is_cleaned);
            if is_finished {
                assert!(is_cleaned && calls > 30);
                break;
            }
        }
    }
    assert!(finished_by_recovery > 0);
}

#[test]
fn an_error_at_any_step_is_reported_and_fails_the_log_only_in_a_swap() {
    let mut survived = 0;
    for calls in 0.. {
        let mut script = dirty(calls);
        script.rig.machine.fail_after(calls, Errno::IO);
        let result = script.rig.run(script.cleaning());
        if script.rig.machine.cancel_faults() {
            break;
        }
        assert!(result.is_err(), "{calls}");
        if !script.log.has_failed() {
            survived += 1;
            script.write("d=2");
            script.rig.run(script.log.truncate(Offset(9), |_| Bytes::new())).unwrap();
        }
        assert_recovers(&mut script, Crash::PowerCut);
    }
    assert!(survived > 10);
}

#[test]
fn a_truncation_at_any_moment_calls_the_clean_off() {
    let mut called_off = 0;
    for seed in 0..100 {
        let mut script = dirty(seed);
        let Script { rig, log, .. } = &script;
        let truncate = async {
            rig.host.sleep(Duration::from_micros(seed * seed * 10)).await;
            log.truncate(Offset(8), |_| Bytes::new()).await.unwrap();
        };
        let (cleaned, ()) = rig.run(zip(script.cleaning(), truncate));
        called_off += usize::from(cleaned.unwrap().is_none());
        script.write("c=1");
        script.checkpoint();
        script.restart(Crash::PowerCut);
        assert!(STAGES.contains(&&*script.shown()), "{}", script.shown());
    }
    assert!((10..100).contains(&called_off), "{called_off}");
}

#[test]
fn a_point_captured_before_a_swap_is_saved_with_the_cleaned_segments() {
    let mut script = dirty(0);
    let point = script.log.capture(Bytes::new());
    script.rig.run(script.cleaning()).unwrap();
    script.rig.run(script.log.checkpoint(point, URGENCY)).unwrap();
    assert!(assert_recovers(&mut script, Crash::PowerCut));
}

#[test]
fn a_segment_that_had_left_does_not_return_after_the_tombstone_of_its_key_has_gone() {
    let mut script = Script::new(0, "a=1 / a= z=1 / z=2 /");
    let point = script.log.capture(Bytes::new());
    script.log.advance_start(Offset(1));
    for stable in [3, 4] {
        script.answers.stable.set(Offset(stable));
        script.rig.run(script.cleaning()).unwrap().unwrap();
        script.wait_ms(1000);
    }
    script.rig.run(script.log.checkpoint(point, URGENCY)).unwrap();
    script.restart(Crash::Kill);
    assert_eq!(script.shown(), "1@ 3@z=2");
}
