//! Open transactions, markers and the last stable offset.

use protocol::records::Outcome::{self, Abort, Commit};

use super::*;

impl Rig {
    /// One record.
    fn write_in_transaction(&mut self, id: i64, epoch: i16, sequence: i32) {
        let mut builder = BatchBuilder::default()
            .producer(ProducerId(id), ProducerEpoch(epoch), sequence)
            .transactional();
        builder.push(1000, None, None);
        assert_eq!(self.accept(builder.finish().header), Ok(Accepted::New));
        self.survive();
    }

    fn mark(&mut self, id: i64, epoch: i16, outcome: Outcome) -> Option<Aborted> {
        let marker = Marker { outcome, coordinator_epoch: 3 };
        let mut batch = marker.to_batch(ProducerId(id), ProducerEpoch(epoch), 1000);
        let aborted = self.replica.place(&mut batch.header, Some(marker));
        self.survive();
        aborted
    }

    fn check_marker(&self, epoch: i16, coordinator_epoch: i32, bumps: bool) -> Option<ErrorCode> {
        let marker = Marker { outcome: Commit, coordinator_epoch };
        let header = marker.to_batch(ProducerId(7), ProducerEpoch(epoch), 1000).header;
        self.replica.producers().check_marker(&header, marker, bumps).err()
    }

    fn stable(&self) -> i64 {
        self.replica.last_stable_offset().0
    }
}

#[test]
fn the_last_stable_offset_waits_until_the_marker_is_committed() {
    let mut rig = Rig::led_by(1, &[1, 2]);
    rig.write(2);
    rig.write_in_transaction(7, 0, 0);
    rig.write_in_transaction(8, 0, 0);
    rig.mark(7, 0, Commit);
    rig.mark(8, 0, Commit);
    let stable = [1, 4, 5, 6].map(|end_offset| {
        rig.fetch(2, end_offset);
        rig.stable()
    });
    assert_eq!(stable, [1, 2, 3, 6]);
}

#[test]
fn an_abort_names_its_range_and_what_is_still_open() {
    let mut rig = Rig::led_by(1, &[1]);
    rig.write_in_transaction(7, 0, 0);
    rig.write_in_transaction(8, 0, 0);
    let aborted = |id, first, last, stable| Aborted {
        producer_id: ProducerId(id),
        first_offset: Offset(first),
        last_offset: Offset(last),
        last_stable_offset: Offset(stable),
    };
    assert_eq!(rig.mark(8, 0, Abort), Some(aborted(8, 1, 2, 0)));
    assert_eq!(rig.mark(7, 0, Abort), Some(aborted(7, 0, 3, 4)));
    assert_eq!(rig.mark(7, 0, Abort), None, "a repeated marker aborts nothing");
}

#[test]
fn a_late_marker_is_refused() {
    let (stale, fenced) =
        (ErrorCode::INVALID_PRODUCER_EPOCH, ErrorCode::TRANSACTION_COORDINATOR_FENCED);
    let mut rig = Rig::led_by(1, &[1]);
    rig.mark(7, 1, Commit);
    assert_eq!(rig.check_marker(0, 3, false), Some(stale));
    assert_eq!(rig.check_marker(1, 2, false), Some(fenced));
    assert_eq!(rig.check_marker(1, 3, true), None, "a retry, with nothing open");
    rig.write_in_transaction(7, 1, 0);
    assert_eq!(rig.check_marker(1, 3, true), Some(stale), "it would end the next transaction");
    assert_eq!([rig.check_marker(1, 3, false), rig.check_marker(2, 3, true)], [None, None]);
}

#[test]
fn a_marker_that_raises_the_epoch_fences_the_old_one_and_restarts_the_sequence() {
    let mut rig = Rig::led_by(1, &[1]);
    rig.write_in_transaction(7, 0, 0);
    assert_eq!(rig.accept(sequenced(0, 1)), Err(ErrorCode::INVALID_TXN_STATE));
    rig.mark(7, 1, Abort);
    assert_eq!(rig.accept(sequenced(0, 1)), Err(ErrorCode::INVALID_PRODUCER_EPOCH));
    assert_eq!(rig.accept(sequenced(1, 1)), Err(ErrorCode::OUT_OF_ORDER_SEQUENCE_NUMBER));
    rig.write_in_transaction(7, 1, 0);
}

#[test]
fn cutting_a_marker_opens_its_transaction_again() {
    let mut rig = Rig::led_by(1, &[1, 2]);
    rig.write_in_transaction(7, 0, 0);
    rig.mark(7, 1, Commit);
    rig.write_in_transaction(8, 0, 0);
    assert!(rig.replica.can_rewind(Offset(1)));
    rig.replica.truncated(Offset(1));
    rig.write(5);
    rig.fetch(2, 6);
    assert_eq!((rig.stable(), rig.replica.producers().count()), (0, 1));
    assert!(rig.mark(7, 1, Abort).is_some());
    rig.fetch(2, 7);
    assert_eq!(rig.stable(), 7);
}

#[test]
fn a_cut_into_committed_transactions_needs_a_replay() {
    let mut rig = Rig::led_by(1, &[1]);
    rig.write_in_transaction(7, 0, 0);
    rig.mark(7, 0, Commit);
    rig.accept(sequenced(0, 1)).unwrap();
    rig.survive();
    assert_eq!([1, 2].map(|end| rig.replica.can_rewind(Offset(end))), [false, true]);
}

#[test]
fn any_number_of_uncommitted_markers_keeps_the_last_stable_offset_safe() {
    let mut rig = Rig::led_by(1, &[1, 2]);
    for sequence in 0..3000 {
        rig.write_in_transaction(7, 0, sequence);
        rig.mark(7, 0, Commit);
    }
    for end_offset in (1..6000).step_by(2) {
        rig.fetch(2, end_offset);
        assert!(rig.stable() < end_offset);
    }
    rig.fetch(2, 6000);
    assert_eq!(rig.stable(), 6000);
}

#[test]
fn a_producer_with_an_open_transaction_never_expires() {
    let mut rig = Rig::led_by(1, &[1]);
    rig.write_in_transaction(7, 0, 0);
    rig.replica.expire_producers(i64::MAX);
    assert!(rig.mark(7, 0, Abort).is_some());
    rig.replica.expire_producers(i64::MAX);
    assert_eq!(rig.replica.producers().count(), 0);
}

#[test]
fn the_settled_offset_waits_for_every_assigned_replica_to_sync() {
    let mut rig = Rig::led_by(1, &[1, 2]);
    rig.write(9);
    rig.fetch(2, 9);
    assert_eq!(rig.replica.settled_offset(Offset(9)), Offset::NONE, "broker 3 is away");
    let fetch = FollowerFetch { synced_offset: Offset(4), ..fetch_of(3, 9) };
    rig.replica.follower_fetched(fetch, rig.now).unwrap();
    assert_eq!([9, 2].map(|own| rig.replica.settled_offset(Offset(own)).0), [4, 2]);

    rig.elect(2);
    assert_eq!(rig.replica.settled_offset(Offset(9)), Offset::NONE);
    rig.replica.follow_settled_offset(Offset(6));
    assert_eq!(rig.replica.settled_offset(Offset(9)), Offset(6));
}
