//! The high watermark, the in-sync set and its minimum.

use super::*;

#[test]
fn only_what_would_survive_is_committed() {
    let mut rig = Rig::led_by(1, &[1]);
    rig.accept(header(3)).unwrap();
    rig.replica.advance_high_watermark(rig.now);
    assert_eq!(rig.committed(), 0);
    rig.survive();
    assert_eq!(rig.committed(), 3);
}

#[test]
fn the_high_watermark_is_the_least_end_in_sync_and_never_falls() {
    let mut rig = Rig::led_by(1, &[1, 2, 3]);
    rig.write(10);
    for (id, end, committed) in [(2, 8, 0), (3, 5, 5), (3, 10, 8), (2, 1, 8)] {
        rig.fetch(id, end);
        assert_eq!(rig.committed(), committed);
    }
}

#[test]
fn a_new_epoch_starts_with_every_followers_progress_unknown() {
    let mut rig = Rig::led_by(1, &[1, 2, 3]);
    rig.write(10);
    rig.fetch(2, 10);
    rig.elect(1);
    rig.fetch(3, 10);
    assert_eq!(rig.committed(), 0);
}

#[test]
fn a_followers_high_watermark_stops_at_its_own_end() {
    let mut rig = Rig::led_by(2, &[1, 2]);
    rig.copy(placed(header(3), 0, 0));
    rig.replica.replay(&placed(header(3), 3, 0), None);
    rig.replica.follow_high_watermark(Offset(9));
    assert_eq!(rig.committed(), 3);
}

#[test]
fn a_proposed_addition_counts_until_new_state_settles_it() {
    let mut rig = Rig::led_by(1, &[1]);
    assert_eq!(rig.fetch(2, 0), admit(2));
    rig.now += LAG_MAX * 10;
    rig.write(5);
    assert_eq!(rig.committed(), 0);
    rig.change(|_| {});
    assert_eq!(rig.committed(), 5);
}

#[test]
fn a_proposed_removal_counts_until_the_controller_confirms_it() {
    let mut rig = Rig::led_by(1, &[1, 2]);
    rig.write(5);
    assert_eq!(rig.drop_laggards_after(LAG_MAX), None);
    assert_eq!(rig.drop_laggards_after(MOMENT), Some(Change::Drop(ids(&[2]))));
    rig.write(1);
    assert_eq!(rig.committed(), 0);
    rig.change(|state| state.isr = ids(&[1]));
    assert_eq!(rig.committed(), 6);
}

#[test]
fn one_proposal_is_out_at_a_time() {
    let mut rig = Rig::led_by(1, &[1]);
    assert_eq!([rig.fetch(2, 0), rig.fetch(2, 0), rig.fetch(3, 0)], [admit(2), None, None]);
    rig.change(|state| state.isr = ids(&[1, 2]));
    assert_eq!(rig.fetch(3, 0), admit(3));
}

#[test]
fn the_high_watermark_waits_a_little_for_a_follower_that_is_about_to_join() {
    let mut rig = Rig::led_by(1, &[1]);
    rig.write(5);
    rig.fetch(2, 0);
    rig.write(5);
    rig.fetch(2, 5);
    rig.write(5);
    assert_eq!(rig.committed(), 10);
    rig.drop_laggards_after(Duration::from_secs(2));
    assert_eq!(rig.committed(), 15);
}

#[test]
fn a_follower_joins_at_the_high_watermark_and_the_start_of_the_epoch() {
    let mut rig = Rig::promoted(&[1, 2]);
    assert_eq!([rig.fetch(3, 9), rig.fetch(3, 10)], [None, admit(3)]);

    let mut rig = Rig::promoted(&[1]);
    rig.write(5);
    assert_eq!([rig.fetch(3, 14), rig.fetch(3, 15)], [None, admit(3)]);
}

#[test]
fn a_follower_that_keeps_reaching_the_end_that_it_last_saw_does_not_lag() {
    let mut rig = Rig::led_by(1, &[1, 2, 3]);
    for step in 0..4 {
        rig.write(1);
        rig.fetch(2, step);
        rig.fetch(3, 0);
        let dropped = rig.drop_laggards_after(LAG_MAX / 3);
        assert_eq!(dropped, (step == 3).then(|| Change::Drop(ids(&[3]))));
    }
}

#[test]
fn a_silent_follower_that_has_everything_does_not_lag() {
    let mut rig = Rig::led_by(1, &[1, 2]);
    rig.write(1);
    rig.fetch(2, 1);
    assert_eq!(rig.drop_laggards_after(LAG_MAX * 2), None);
}

#[test]
fn a_fenced_broker_an_earlier_process_and_a_stranger_do_not_count() {
    let mut rig = Rig::led_by(1, &[1, 2]);
    rig.write(5);
    rig.fetch(2, 0);
    let fenced = FollowerFetch { is_eligible: false, ..fetch_of(3, 5) };
    assert_eq!(rig.replica.follower_fetched(fenced, rig.now), Ok(None));
    for fetch in [FollowerFetch { epoch: BrokerEpoch(9), ..fetch_of(2, 5) }, fetch_of(4, 5)] {
        let refused = rig.replica.follower_fetched(fetch, rig.now);
        assert_eq!(refused, Err(ErrorCode::NOT_LEADER_OR_FOLLOWER));
    }
    assert_eq!(rig.committed(), 0);
}

#[test]
fn below_the_minimum_acks_all_is_refused_before_the_append() {
    let mut rig = Rig::led_by(1, &[1]);
    assert_eq!(rig.replica.check_min_isr(), Ok(()));
    rig.change(|state| state.min_isr = 2);
    assert_eq!(rig.replica.check_min_isr(), Err(ErrorCode::NOT_ENOUGH_REPLICAS));
}

#[test]
fn below_the_minimum_the_high_watermark_stands_still_whatever_the_acks() {
    let mut rig = Rig::led_by(1, &[1]);
    rig.change(|state| state.min_isr = 2);
    rig.write(5);
    assert_eq!((rig.fetch(2, 5), rig.committed()), (admit(2), 0));
    rig.change(|state| state.isr = ids(&[1, 2]));
    assert_eq!(rig.committed(), 5);
}
