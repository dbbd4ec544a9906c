//! Leader epochs and truncation.

use super::*;

#[test]
fn a_new_leader_keeps_its_tail_and_stamps_its_epoch_on_what_follows() {
    let mut rig = Rig::promoted(&[1, 2, 3]);
    assert_eq!(rig.replica.epoch_start(), Some(Offset(10)));
    let mut batch = header(1);
    rig.replica.accept(&mut batch, None).unwrap();
    assert_eq!(batch, placed(header(1), 10, 1));
}

#[test]
fn an_epoch_ends_where_the_next_starts() {
    let mut rig = Rig::promoted(&[1, 2]);
    (0..3).for_each(|_| rig.elect(1));
    rig.write(5);
    let end_of = |epoch, found, next_start: Option<i64>| {
        let in_log = (LeaderEpoch(found), next_start.map(Offset));
        let end = rig.replica.end_of_epoch(LeaderEpoch(epoch), in_log);
        end.map(|EpochEnd { epoch, end_offset }| (epoch.0, end_offset.0))
    };
    assert_eq!(end_of(4, 4, None), Some((4, 15)));
    assert_eq!(end_of(1, 0, Some(7)), Some((0, 7)));
    // The log does not know of an epoch until its first batch is written.
    assert_eq!(end_of(3, 0, None), Some((0, 10)));
    assert_eq!([end_of(5, 4, None), end_of(-1, 0, Some(0))], [None, None]);
}

#[test]
fn a_request_must_name_the_present_epoch_or_none() {
    let rig = Rig::promoted(&[1]);
    let checked = [-1, 0, 1, 2].map(|epoch| rig.replica.check_epoch(LeaderEpoch(epoch)).err());
    let (older, newer) = (ErrorCode::FENCED_LEADER_EPOCH, ErrorCode::UNKNOWN_LEADER_EPOCH);
    assert_eq!(checked, [None, Some(older), None, Some(newer)]);
}

#[test]
fn a_follower_takes_only_what_continues_its_log_in_an_epoch_that_it_knows() {
    let mut rig = Rig::led_by(2, &[1, 2]);
    rig.elect(2);
    assert!(rig.copy(placed(header(3), 0, 1)));
    for (offset, epoch) in [(2, 1), (3, 2), (3, 0), (i64::MAX, 1)] {
        assert!(!rig.replica.is_continued_by(&placed(header(1), offset, epoch), LeaderEpoch(1)));
    }
    assert!(rig.replica.is_continued_by(&placed(header(1), 9, 1), LeaderEpoch(1)), "across a gap");
    rig.announce(3);
    assert!(!rig.copy(placed(header(1), 3, 1)), "a late response from the last leader");
    assert_eq!(rig.replica.next_offset(), Offset(3));
}

#[test]
fn a_deposed_leader_does_not_cut_to_its_high_watermark() {
    let mut rig = Rig::promoted(&[1, 2]);
    rig.elect(2);
    assert_eq!((rig.committed(), rig.replica.end_offset()), (4, Offset(10)));
    assert!(rig.replica.follower_fetched(fetch_of(3, 10), rig.now).is_err());
}

#[test]
fn a_truncation_takes_the_high_watermark_back_and_a_fresh_start_forward() {
    let mut rig = Rig::promoted(&[1, 2]);
    rig.elect(2);
    for (end, committed) in [(6, 4), (2, 2), (50, 50)] {
        rig.replica.truncated(Offset(end));
        assert_eq!((rig.replica.next_offset(), rig.committed()), (Offset(end), committed));
    }
}

#[test]
fn older_state_is_ignored_and_so_is_all_state_after_retiring() {
    let mut rig = Rig::led_by(2, &[1, 2]);
    let old = rig.replica.state().clone();
    rig.elect(1);
    assert!(!rig.replica.update(old.clone(), rig.now) && rig.replica.is_leader());
    rig.replica.retire();
    assert!(!rig.replica.update(Partition { partition_epoch: 99, ..old }, rig.now));
    assert_eq!(rig.gate(), Gate::Closed);
}

#[test]
fn only_a_log_that_has_never_been_in_sync_minds_a_change_of_source() {
    let mut rig = Rig::led_by(2, &[2, 3]);
    assert!(rig.replica.changes_source() && !rig.replica.changes_source());
    let mut restarted = Replica::new(BrokerId(1));
    restarted.restore(rig.replica.derived()).unwrap();
    restarted.update(rig.replica.state().clone(), rig.now);
    assert!(!restarted.changes_source());
    rig.elect(3);
    assert!(rig.replica.changes_source());

    rig.change(|state| state.isr = ids(&[1, 3]));
    rig.change(|state| state.isr = ids(&[2, 3]));
    rig.elect(2);
    restarted.restore(rig.replica.derived()).unwrap();
    assert!(!rig.replica.changes_source() && restarted.has_been_in_sync());
}
