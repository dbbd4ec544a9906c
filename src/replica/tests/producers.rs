//! Idempotent producers: sequences, epochs, and state that is rebuilt.

use super::*;

const OUT_OF_ORDER: Result<Accepted, ErrorCode> = Err(ErrorCode::OUT_OF_ORDER_SEQUENCE_NUMBER);
const NEW: Result<Accepted, ErrorCode> = Ok(Accepted::New);

#[test]
fn a_retry_of_one_of_the_last_five_batches_gets_its_first_offset_even_in_flight() {
    let mut rig = Rig::led_by(1, &[1]);
    (0..6).for_each(|batch| assert_eq!(rig.accept(sequenced(0, batch * 2)), NEW));
    assert_eq!(rig.accept(sequenced(0, 0)), OUT_OF_ORDER);
    for first in [2, 4, 6, 8, 10] {
        assert_eq!(rig.accept(sequenced(0, first)), duplicate_at(first.into()));
    }
    let shorter = BatchHeader { last_offset_delta: 0, ..sequenced(0, 10) };
    assert_eq!(rig.accept(shorter), OUT_OF_ORDER);
    assert_eq!((rig.replica.next_offset(), rig.committed()), (Offset(12), 0));
}

#[test]
fn a_sequence_must_be_the_next_and_wraps_to_zero() {
    for (first, next) in [(5, 7), (i32::MAX - 1, 0), (i32::MAX, 1)] {
        let mut rig = Rig::promoted(&[1]);
        assert_eq!(rig.accept(sequenced(0, first)), NEW);
        assert_eq!(rig.accept(sequenced(0, next + 1)), OUT_OF_ORDER);
        assert_eq!(rig.accept(sequenced(0, next)), NEW);
    }
}

#[test]
fn a_higher_epoch_starts_at_zero_and_fences_the_lower() {
    let mut rig = Rig::led_by(1, &[1]);
    rig.accept(sequenced(0, 0)).unwrap();
    assert_eq!([rig.accept(sequenced(1, 2)), rig.accept(sequenced(1, 0))], [OUT_OF_ORDER, NEW]);
    assert_eq!(rig.accept(sequenced(1, 0)), duplicate_at(2));
    assert_eq!(rig.accept(sequenced(0, 2)), Err(ErrorCode::INVALID_PRODUCER_EPOCH));
}

#[test]
fn an_unknown_producer_starts_anywhere_unless_the_partition_never_held_a_record() {
    let mut rig = Rig::led_by(1, &[1]);
    assert_eq!(rig.accept(sequenced(0, 2)), OUT_OF_ORDER);
    rig.write(1);
    assert_eq!(rig.accept(sequenced(0, 2)), NEW);
}

#[test]
fn a_follower_rejects_no_sequence_and_knows_a_retry_once_it_leads() {
    let mut rig = Rig::led_by(2, &[1, 2]);
    assert!(rig.copy(placed(sequenced(0, 40), 0, 0)) && rig.copy(placed(sequenced(0, 90), 2, 0)));
    rig.elect(1);
    assert_eq!(
        [rig.accept(sequenced(0, 90)), rig.accept(sequenced(0, 92))],
        [duplicate_at(2), NEW]
    );
}

#[test]
fn a_truncation_brings_back_the_batches_and_the_epoch_from_before_it() {
    let mut rig = Rig::led_by(1, &[1, 2]);
    (0..8).for_each(|batch| _ = rig.accept(sequenced(0, batch * 2)));
    rig.accept(sequenced(1, 0)).unwrap();
    rig.survive();
    rig.replica.truncated(Offset(4));
    let retries = [0, 2, 4].map(|first| rig.accept(sequenced(0, first)));
    assert_eq!(retries, [duplicate_at(0), duplicate_at(2), NEW]);
}

#[test]
fn a_batch_that_an_unclean_election_cut_is_no_duplicate() {
    let mut rig = Rig::led_by(1, &[1]);
    (0..2).for_each(|batch| _ = rig.accept(sequenced(0, batch * 2)));
    rig.survive();
    rig.replica.truncated(Offset(2));
    assert_eq!([0, 2].map(|first| rig.accept(sequenced(0, first))), [duplicate_at(0), NEW]);
}

#[test]
fn a_checkpoint_and_the_batches_after_it_rebuild_the_same_state() {
    let mut rig = Rig::led_by(1, &[1, 2]);
    (0..2).for_each(|batch| _ = rig.accept(sequenced(0, batch * 2)));
    rig.survive();
    rig.fetch(2, 2);
    let checkpoint = rig.replica.derived();
    rig.accept(sequenced(0, 4)).unwrap();

    let mut rebuilt = Replica::new(BrokerId(1));
    rebuilt.restore(checkpoint.clone()).unwrap();
    rebuilt.replay(&placed(sequenced(0, 4), 4, 0), None);
    rebuilt.recovered(Offset::ZERO, Offset(6));
    assert_eq!((rebuilt.high_watermark(), rebuilt.derived()), (Offset(2), rig.replica.derived()));

    let later_version = [&[DERIVED_VERSION + 1], &checkpoint[1..]].concat();
    assert!(rebuilt.restore(later_version.into()).is_err());
}

#[test]
fn a_producer_outlives_its_records_and_expires_by_time() {
    let mut rig = Rig::led_by(1, &[1]);
    rig.accept(sequenced(0, 0)).unwrap();
    rig.replica.recovered(Offset(2), Offset(2));
    rig.replica.expire_producers(1000);
    assert_eq!(rig.accept(sequenced(0, 0)), duplicate_at(0));
    rig.replica.expire_producers(1001);
    assert_eq!(rig.accept(sequenced(0, 0)), NEW);
}

#[test]
fn a_log_that_starts_afresh_forgets_its_producers() {
    let mut rig = Rig::led_by(2, &[2]);
    assert!(rig.copy(placed(sequenced(0, 0), 0, 0)));
    rig.replica.truncated(Offset(50));
    rig.elect(1);
    assert_eq!(rig.accept(sequenced(0, 40)), NEW);
}

#[test]
fn a_cut_to_the_leaders_start_keeps_only_producers_that_are_known_to_be_its_own() {
    for (high_watermark, retry) in [(0, NEW), (1, duplicate_at(0))] {
        let mut rig = Rig::led_by(2, &[2]);
        assert!(rig.copy(placed(sequenced(0, 0), 0, 0)));
        rig.replica.follow_high_watermark(Offset(high_watermark));
        rig.replica.skip_to(Offset(1));
        rig.replica.truncated(Offset(1));
        rig.elect(1);
        assert_eq!(rig.accept(sequenced(0, 0)), retry);
    }
}

#[test]
fn compaction_keeps_the_header_of_every_batch_that_may_be_retried() {
    let mut rig = Rig::led_by(1, &[1]);
    (0..6).for_each(|batch| _ = rig.accept(sequenced(0, batch * 2)));
    let is_kept =
        |first| rig.replica.is_needed_by_producer(&placed(sequenced(0, first), first.into(), 0));
    assert_eq!([0, 2, 10].map(is_kept), [false, true, true]);
}

#[test]
fn compaction_keeps_the_last_committed_header_behind_five_that_may_be_lost() {
    let mut rig = Rig::led_by(1, &[1]);
    (0..6).for_each(|batch| _ = rig.accept(sequenced(0, batch * 2)));
    rig.survive();
    (6..11).for_each(|batch| _ = rig.accept(sequenced(0, batch * 2)));
    let is_kept = |rig: &Rig, first| {
        rig.replica.is_needed_by_producer(&placed(sequenced(0, first), first.into(), 0))
    };
    assert_eq!((rig.committed(), is_kept(&rig, 0), is_kept(&rig, 10)), (12, false, true));
    rig.survive();
    assert!(!is_kept(&rig, 10));
}
