//! Moving a log's start, and when its segments' files go.

use super::*;
use crate::host::Clock;

#[test]
fn retention_takes_whole_committed_segments_by_size_or_by_age() {
    let rig = Rig::with_log(35);
    let (log, now_ms) = (rig.open(), rig.host.wall_ms());
    let retained_from = |batches: Option<usize>, kept_from_ms: Option<i64>, committed| {
        let config = TopicConfig {
            retention_bytes: batches.map(|batches| (batches * BATCH_BYTES) as u64),
            retention_ms: kept_from_ms.map(|from_ms| now_ms - from_ms),
            ..TopicConfig::default()
        };
        let compacted = TopicConfig { deletes: false, ..config.clone() };
        assert_eq!(log.retained_from(&compacted, Offset(committed)), Offset::ZERO);
        log.retained_from(&config, Offset(committed)).0
    };
    assert_eq!(retained_from(None, None, 35), 0);
    assert_eq!(retained_from(Some(16), None, 35), 10);
    assert_eq!(retained_from(Some(15), None, 35), 20);
    assert_eq!(retained_from(Some(15), None, 19), 10);
    assert_eq!(retained_from(None, Some(19_000), 35), 10);
    assert_eq!(retained_from(None, Some(19_001), 35), 20);
    assert_eq!(retained_from(None, Some(40_000), 35), 35);
}

#[test]
fn a_spent_log_is_freed_by_a_roll_and_keeps_its_offset() {
    let mut rig = Rig::with_log(15);
    let log = rig.open();
    log.advance_start(Offset(15));
    assert!(log.is_spent() && rig.run(log.roll()).unwrap());
    log.advance_start(Offset(15));
    rig.checkpoint(&log);
    assert_eq!((log.is_spent(), log.size_bytes(), rig.bases("log")), (false, 0, vec![15]));
    rig.restart(Crash::PowerCut);
    rig.assert_holds(&rig.open(), 15..15);
}

#[test]
fn a_late_checkpoint_keeps_the_segments_that_lead_from_it_to_the_end() {
    let mut rig = Rig::with_log(5);
    let log = rig.open();
    let point = log.capture(Bytes::new());
    rig.fill(&log, 20);
    log.advance_start(Offset(20));
    rig.run(log.checkpoint(point, URGENCY)).unwrap();
    rig.restart(Crash::Kill);
    rig.assert_holds(&rig.open(), 0..25);
}

#[test]
fn a_point_that_a_later_one_has_overtaken_is_dropped() {
    let mut rig = Rig::with_log(5);
    let log = rig.open();
    let point = log.capture(Bytes::new());
    rig.fill(&log, 20);
    log.advance_start(Offset(20));
    rig.checkpoint(&log);
    rig.run(log.checkpoint(point, URGENCY)).unwrap();
    rig.restart(Crash::Kill);
    rig.assert_holds(&rig.open(), 20..25);
}

#[test]
fn an_interrupted_truncation_below_the_start_leaves_the_old_log_or_the_new() {
    for (offset, calls) in [10, 13].into_iter().flat_map(|o| (0..24).map(move |calls| (o, calls))) {
        let mut rig = Rig::with_log(5);
        let log = rig.open();
        rig.fill(&log, 20);
        log.advance_start(Offset(22));
        rig.machine.crash_after(calls, Crash::Kill);
        rig.host.block_on(log.truncate(Offset(offset), |_| Bytes::new()));
        rig.restart(Crash::Kill);
        let log = rig.open();
        let is_old = log.start_offset() == Offset::ZERO;
        rig.assert_holds(&log, if is_old { 0..25 } else { offset..offset });
    }
}
