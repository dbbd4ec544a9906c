//! Replicas that a move between brokers adds or removes.

use super::*;

#[test]
fn an_added_replica_joins_only_once_it_has_synced_what_was_committed_before() {
    let mut rig = Rig::led_by(1, &[1]);
    rig.write(10);
    rig.change(|state| (state.replicas, state.adding) = (ids(&[1, 4]), ids(&[4])));
    let fetch = |rig: &mut Rig, end, synced| {
        let fetch = FollowerFetch { synced_offset: Offset(synced), ..fetch_of(4, end) };
        rig.replica.follower_fetched(fetch, rig.now).unwrap()
    };
    assert_eq!(fetch(&mut rig, 10, 9), None);
    // Meanwhile no produce waits for it.
    rig.write(5);
    assert_eq!(rig.committed(), 15);
    assert_eq!(fetch(&mut rig, 15, 10), admit(4));
}

#[test]
fn a_replica_that_was_removed_and_added_unawares_counts_as_a_first_copy() {
    let mut rig = Rig::led_by(2, &[1, 2]);
    rig.change(|state| state.isr = ids(&[2]));
    rig.elect(2);
    assert!(!rig.replica.changes_source());

    rig.change(|state| state.adding = ids(&[1]));
    rig.elect(2);
    assert!(rig.replica.changes_source());
}

#[test]
fn a_removed_leader_does_not_follow_its_successor() {
    let mut rig = Rig::led_by(1, &[1, 2]);
    rig.change(|state| {
        (state.replicas, state.isr) = (ids(&[2]), ids(&[2]));
        state.former = vec![(BrokerId(1), state.leader_epoch)];
    });
    rig.elect(2);
    assert!(!rig.replica.is_follower());
    assert_eq!(rig.gate(), Gate::Closed);
}
