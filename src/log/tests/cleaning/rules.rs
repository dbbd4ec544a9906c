//! What a clean keeps, and when one is due.

use std::time::Duration;

use futures_lite::future::zip;

use super::*;

#[test]
fn only_the_latest_record_of_each_key_stays_and_small_segments_merge() {
    let mut script = Script::new(0, "a=1 b=1,a=2,=9 / c=1,b=2 / c=2 / d=1");
    script.rig.run(script.cleaning()).unwrap();
    assert_eq!(script.shown(), "1@a=2 4@b=2 6@c=2 7@d=1");
    assert_eq!((script.log.start_offset(), script.rig.bases("log")), (Offset(0), vec![0, 7]));
    script.write("a=3");
    assert!(script.rig.run(script.cleaning()).unwrap().is_none());
    assert_eq!(script.clean_after(""), "4@b=2 6@c=2 7@d=1 8@a=3");
    indexes::check_against_segment(&script.rig, 0, true);
}

#[test]
fn a_tombstone_stays_for_its_time_and_until_every_replica_has_it() {
    let mut script = Script::new(0, "a=1 a=,b=1");
    assert_eq!(script.clean_after(""), "1@a=,b=1!");
    script.wait_ms(500);
    assert_eq!(script.clean_after("z=1"), "1@a=,b=1! 3@z=1");
    script.wait_ms(500);
    script.answers.settled.set(Offset(2));
    assert_eq!(script.clean_after("z=2"), "1@a=,b=1! 4@z=2");
    script.answers.settled.set(Offset(3));
    assert_eq!(script.clean_after("z=3"), "1@b=1! 5@z=3");
}

#[test]
fn a_copied_horizon_counts_only_once_the_copy_has_been_cleaned() {
    let mut leader = Script::new(0, "a=1 a=");
    leader.clean_after("");
    let mut follower = Script::new(0, "a=1 /");
    let copied = appended(&leader.rig.run(stored(&leader.log)).unwrap());
    follower.rig.run(follower.log.append(&copied, &follower.rig.config)).unwrap();
    follower.wait_ms(5000);
    assert_eq!(follower.clean_after("z=1"), "1@a=! 2@z=1");
    assert_eq!(follower.clean_after("z=2"), "3@z=2");
}

#[test]
fn aborted_records_go_and_replace_nothing_and_markers_outlive_their_records() {
    let mut script = Script::new(0, "a=1 7:a=2 8:b=1 / 7:abort 8:commit");
    assert_eq!(script.clean_after("z=1"), "0@a=1 2@b=1 3@abort 4@commit 5@z=1");
    assert_eq!(script.aborted(0, 9), [(1, 3)]);
    assert_eq!(script.clean_after("z=2"), "0@a=1 2@b=1 3@abort! 4@commit 6@z=2");
    assert_eq!((script.aborted(0, 9), script.rig.bases("txnindex")), (vec![], vec![]));
    script.wait_ms(1000);
    script.answers.settled.set(Offset(3));
    assert_eq!(script.clean_after("b=2"), "0@a=1 3@abort! 4@commit 6@z=2 7@b=2");
    script.answers.settled.set(Offset(9));
    assert_eq!(script.clean_after("z=3"), "0@a=1 4@commit! 7@b=2 8@z=3");
}

#[test]
fn a_transaction_is_known_to_be_aborted_by_a_marker_in_the_active_segment() {
    let script = Script::new(0, "a=1 7:a=2 z=1 / 7:abort");
    script.rig.run(script.cleaning()).unwrap();
    assert_eq!(script.shown(), "0@a=1 2@z=1 3@abort");
}

#[test]
fn the_headers_that_others_need_stay_and_keep_their_markers() {
    let mut script = Script::new(0, "a=1 a=2 ^ a=3 a=4 7:a=5 7:abort a=6 8:a=7 / 8:abort");
    script.answers.producers_last.set(Offset(4));
    script.rig.run(script.cleaning()).unwrap();
    assert_eq!(script.shown(), "1@ 2@ 4@ 5@abort 6@a=6 7@ 8@abort");
    script.clean_after("z=1");
    script.wait_ms(5000);
    assert_eq!(script.clean_after("z=2"), "1@ 2@ 4@ 5@abort 6@a=6 8@abort! 10@z=2");
    assert_eq!(script.aborted(0, 20), [(4, 5)]);
}

#[test]
fn a_copy_of_a_cleaned_log_knows_where_its_epochs_end() {
    let mut leader = Script::new(0, "^ a=1 a=2");
    assert_eq!(leader.clean_after(""), "1@a=2");
    leader.clean_after("^ a=3 a=4 a=5 ^ a=6 a=7 ^ a=8 a=9");
    for start in (0..9).map(Offset) {
        leader.log.advance_start(start);
        let copy = Script::new(0, "");
        copy.rig.run(copy.log.truncate(start, |_| Bytes::new())).unwrap();
        let mut copied = leader.rig.run(stored(&leader.log)).unwrap();
        copied.retain(|batch| batch.header.base_offset >= start);
        copy.rig.run(copy.log.append(&appended(&copied), &copy.rig.config)).unwrap();
        for epoch in (0..6).map(LeaderEpoch) {
            assert_eq!(copy.log.end_of_epoch(epoch), leader.log.end_of_epoch(epoch), "{start}");
        }
    }
}

#[test]
fn more_keys_than_fit_take_several_cleans_even_within_one_batch() {
    let record = |number| format!("k{}={number}", number % 30);
    let script = Script::new(0, &(Vec::from_iter((0..60).map(record)).join(",") + " /"));
    let (config, quota) = (&script.rig.config, Quota { key_map_bytes: 200, ..QUOTA });
    let clean = || script.rig.run(script.log.clean(config, &script.answers, quota)).unwrap();
    assert_eq!(std::iter::from_fn(clean).count(), 9);
    assert_eq!(script.shown(), format!("0@{}", Vec::from_iter((30..60).map(record)).join(",")));
}

#[test]
fn a_clean_is_due_by_the_dirty_ratio_and_the_lags_and_only_below_the_stable_offset() {
    let mut script = Script::new(0, "a=1 b=1 c=1 / d=1");
    let ratio =
        |script: &Script, stable| script.log.dirty_ratio(&script.rig.config, Offset(stable));
    assert_eq!([ratio(&script, 2), ratio(&script, 3)], [None, Some(1.0)]);
    script.rig.config.compaction_lag_min_ms = 5000;
    assert_eq!(ratio(&script, 9), None);
    script.wait_ms(5000);
    script.rig.run(script.cleaning()).unwrap().unwrap();
    script.restart(Crash::PowerCut);
    assert_eq!(ratio(&script, 9), None);

    script.rig.config.compaction_lag_max_ms = 10_000;
    assert!(!script.log.is_overdue(&script.rig.config));
    script.wait_ms(5001);
    assert!(script.log.is_overdue(&script.rig.config));
    script.rig.run(script.log.roll()).unwrap();
    assert!(script.log.has_unrecorded_roll() && ratio(&script, 9).is_none());
    script.checkpoint();
    assert_eq!(ratio(&script, 9), Some(0.25));
    script.rig.config.compaction_lag_max_ms = i64::MAX;
    assert_eq!(ratio(&script, 9), None);
    script.rig.config.dirty_ratio_min = 0.2;
    assert_eq!(ratio(&script, 9), Some(0.25));
}

#[test]
fn a_clean_keeps_to_its_rate_and_still_stops_soon() {
    let words = Vec::from_iter((0..100).map(|number| format!("k{number}=1"))).join(" ") + " /";
    for is_called_off in [false, true] {
        let Script { rig, log, answers, .. } = &Script::new(0, &words);
        // It reads the log twice, and writes it once.
        let quota = Quota { bytes_per_second: 3.0 * log.size_bytes() as f64 / 10.0, ..QUOTA };
        let call_off = async {
            rig.host.sleep(Duration::from_secs(5)).await;
            answers.wants_cleaning.set(!is_called_off);
        };
        let began = rig.world.elapsed();
        let (cleaned, ()) = rig.run(zip(log.clean(&rig.config, answers, quota), call_off));
        let took_s = (rig.world.elapsed() - began).as_secs_f64().round();
        assert_eq!(
            (cleaned.unwrap().is_none(), took_s),
            (is_called_off, if is_called_off { 5.0 } else { 10.0 })
        );
        assert_eq!(rig.bases("log.cleaned"), [0; 0]);
    }
}

#[test]
fn a_damaged_batch_stops_the_clean_and_loses_nothing() {
    let damages: [fn(&mut [u8]); 3] = [
        |segment| segment[68] ^= 1, // a value
        |segment| segment[16] = 1,  // the format
        |segment| segment[7] = 9,   // the base offset
    ];
    for damage in damages {
        let mut script = Script::new(0, "a=1 a=2 b=1 / b=2 /");
        let before = script.shown();
        let whole = script.rig.machine.read_file(file(0, "log")).unwrap();
        script.rig.edit(file(0, "log"), |bytes| damage(bytes));
        script.restart(Crash::Kill);
        let error = script.rig.run(script.cleaning()).unwrap_err();
        assert!(matches!(error, DiskError::Damaged { .. }), "{error}");
        assert!(!script.log.has_failed() && script.rig.bases("log.cleaned").is_empty());
        script.rig.machine.write_file(file(0, "log"), &whole);
        script.restart(Crash::Kill);
        assert_eq!(script.shown(), before);
    }
}
