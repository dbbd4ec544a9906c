//! Transactions that run their course, under each protocol.

use protocol::{TopicId, Uuid};

use super::*;

#[test]
fn markers_wait_for_the_decision_to_commit_and_name_every_partition() {
    for (is_v2, epoch, transaction_version) in [(V1, 0, 0), (V2, 1, 2)] {
        let (mut rig, first) = start(&[]);
        rig.call(add(first, &[2, 0], is_v2));
        rig.call(add(first, &[1, 2], is_v2));
        rig.commits_at_once = false;
        let mut ended = rig.send(end(first, Commit, is_v2));
        assert_eq!((ended.poll(), rig.markers.len()), (None, 0));
        rig.commit();
        assert_eq!(ended.answer(), Ok(producer(0, epoch)));
        let expected = Markers {
            transactional_id: ID.into(),
            producer_id: first.id,
            epoch: ProducerEpoch(epoch),
            outcome: Commit,
            transaction_version,
            partitions: add(first, &[0, 1, 2], is_v2).partitions,
        };
        assert_eq!(rig.write_markers(), [expected]);
        let statuses = rig.records().into_iter().map(|record| {
            TransactionLogKey::decode_value(&record.value.unwrap()).unwrap().transaction_status
        });
        assert_eq!(statuses.collect::<Vec<_>>(), [0, 1, 1, 2, 4]);
    }
}

#[test]
fn nothing_is_vouched_for_before_the_add_is_committed() {
    let (mut rig, first) = start(&[]);
    rig.commits_at_once = false;
    let mut calls =
        [add(first, &[0], V2), add(first, &[0], V2), verify(first, &[0])].map(|it| rig.send(it));
    assert!(calls.iter_mut().all(|call| call.poll().is_none()));
    rig.commit();
    assert_eq!(calls.map(|call| call.answer()), [[E::NONE]; 3]);
    assert_eq!(rig.records().len(), 2, "adding a partition again writes nothing");
}

#[test]
fn only_the_partitions_of_the_open_transaction_are_verified() {
    let (mut rig, first) = start(&[]);
    assert_eq!(rig.call(verify(first, &[0])), [E::TRANSACTION_ABORTABLE]);
    rig.call(add(first, &[0], V1));
    assert_eq!(rig.call(verify(first, &[1, 0])), [E::TRANSACTION_ABORTABLE, E::NONE]);
    assert_eq!(rig.call(verify(producer(0, 1), &[0])), [E::PRODUCER_FENCED]);
    assert_eq!(rig.call(verify(producer(1, 0), &[0])), [E::INVALID_PRODUCER_ID_MAPPING]);
    rig.call(end(first, Commit, V1)).unwrap();
    assert_eq!(rig.call(verify(first, &[0])), [E::CONCURRENT_TRANSACTIONS]);
    rig.write_markers();
    assert_eq!(rig.call(verify(first, &[0])), [E::TRANSACTION_ABORTABLE]);
}

#[test]
fn a_partition_that_the_coordinator_does_not_know_fails_the_whole_add() {
    let (mut rig, first) = start(&[]);
    let unknown = E::UNKNOWN_TOPIC_OR_PARTITION;
    let codes = rig.call(add(first, &[0, 100, -1], V2));
    assert_eq!(codes, [E::OPERATION_NOT_ATTEMPTED, unknown, unknown]);
    assert_eq!(rig.phase(), Phase::Empty);

    let partitions = vec![("__consumer_offsets".into(), PartitionIndex(7))];
    let offsets = |call| AddPartitions { partitions: partitions.clone(), ..call };
    assert_eq!(rig.call(offsets(add(first, &[], V2))), [unknown]);
    assert_eq!(rig.call(offsets(add(first, &[], V1))), [E::NONE]);
    assert_eq!(rig.call(offsets(verify(first, &[]))), [unknown]);
}

#[test]
fn a_coordinator_that_knows_only_an_earlier_topic_of_that_name_vouches_for_no_write() {
    let (mut rig, first) = start(&[]);
    let (known, recreated) = (rig.set_topic("t", 100), TopicId(Uuid([7; 16])));
    let of = |id, call| AddPartitions { topic_ids: vec![id], ..call };
    assert_eq!(rig.call(of(recreated, add(first, &[0], V2))), [E::UNKNOWN_TOPIC_OR_PARTITION]);
    assert_eq!(rig.phase(), Phase::Empty);
    assert_eq!(rig.call(of(known, add(first, &[0], V2))), [E::NONE]);
    assert_eq!(rig.call(of(recreated, verify(first, &[0]))), [E::UNKNOWN_TOPIC_OR_PARTITION]);
    assert_eq!(rig.call(of(known, verify(first, &[0]))), [E::NONE]);
}

#[test]
fn a_repeated_end_succeeds_only_with_the_same_outcome_and_survives_a_failover() {
    for (is_v2, outcome, other, error) in [
        (V1, Commit, Abort, E::INVALID_TXN_STATE),
        (V1, Abort, Commit, E::INVALID_TXN_STATE),
        (V2, Commit, Abort, E::INVALID_TXN_STATE),
        (V2, Abort, Commit, E::PRODUCER_FENCED),
    ] {
        let (mut rig, first) = start(&[]);
        rig.call(add(first, &[0], is_v2));
        let next = rig.call(end(first, outcome, is_v2));
        assert_eq!(rig.call(end(first, outcome, is_v2)), Err(E::CONCURRENT_TRANSACTIONS));
        rig.write_markers();
        rig.fail_over();
        assert_eq!(rig.call(end(first, outcome, is_v2)), next);
        assert_eq!(rig.call(end(first, other, is_v2)), Err(error));
        assert_eq!((rig.phase(), rig.markers.len()), (Phase::Complete(outcome), 0));
    }
}

#[test]
fn under_v2_a_late_request_cannot_touch_the_next_transaction() {
    let (mut rig, first) = start(&[]);
    rig.call(add(first, &[0], V2));
    let second = rig.call(end(first, Commit, V2)).unwrap();
    rig.write_markers();
    assert_eq!(rig.call(add(first, &[1], V2)), [E::PRODUCER_FENCED]);
    rig.call(add(second, &[0], V2));
    assert_eq!(rig.call(end(first, Commit, V2)), Err(E::PRODUCER_FENCED));
    assert_eq!(rig.phase(), Phase::Ongoing);
}

#[test]
fn only_v2_may_abort_nothing_and_neither_may_commit_it() {
    let (mut rig, first) = start(&[]);
    for (outcome, is_v2) in [(Commit, V1), (Abort, V1), (Commit, V2)] {
        assert_eq!(rig.call(end(first, outcome, is_v2)), Err(E::INVALID_TXN_STATE));
    }
    for (epoch, next) in [(0, 1), (0, 1), (1, 2)] {
        assert_eq!(rig.call(end(producer(0, epoch), Abort, V2)), Ok(producer(0, next)));
    }
    assert_eq!((rig.phase(), rig.markers.len()), (Phase::Complete(Abort), 0));
}

#[test]
fn the_last_epoch_ends_with_a_new_producer_id() {
    let (mut rig, _) = start(&[]);
    let last = rig.exhaust();
    rig.call(add(last, &[0], V2));
    rig.producer_ids = 0..0;
    assert_eq!(rig.call(end(last, Commit, V2)), Err(E::COORDINATOR_LOAD_IN_PROGRESS));
    rig.producer_ids = 7..9;
    assert_eq!(rig.call(end(last, Commit, V2)), Ok(producer(7, 0)));
    rig.fail_over();
    let [markers] = &rig.write_markers()[..] else { panic!() };
    assert_eq!((markers.producer_id, markers.epoch), (last.id, ProducerEpoch(i16::MAX)));
    assert_eq!(rig.call(end(last, Commit, V2)), Ok(producer(7, 0)));
    assert_eq!(rig.call(add(producer(7, 0), &[0], V2)), [E::NONE]);
    assert_eq!(rig.call(end(last, Commit, V2)), Err(E::INVALID_PRODUCER_ID_MAPPING));
}

#[test]
fn adds_wait_for_the_markers_and_then_share_a_record() {
    let (mut rig, first) = start(&[]);
    rig.call(add(first, &[0], V2));
    let second = rig.call(end(first, Commit, V2)).unwrap();
    let mut calls = [(second, 1), (first, 2), (second, 3), (second, 1)]
        .map(|(producer, index)| rig.send(add(producer, &[index], V2)));
    rig.pass(add::PARKED_TIME_MAX - MILLISECOND);
    assert!(calls.iter_mut().all(|call| call.poll().is_none()));
    let count = rig.records().len();
    rig.write_markers();
    assert_eq!(calls.map(|call| call.answer()[0]), [E::NONE, E::PRODUCER_FENCED, E::NONE, E::NONE]);
    assert_eq!(rig.records().len(), count + 2);
    let codes = rig.call(verify(second, &[0, 1, 2, 3]));
    assert_eq!(codes, [E::TRANSACTION_ABORTABLE, E::NONE].repeat(2));
}

#[test]
fn adds_wait_only_so_long_and_only_so_many() {
    let (mut rig, first) = start(&[]);
    rig.call(add(first, &[0], V1));
    rig.call(end(first, Commit, V1)).unwrap();
    let early = rig.send(add(first, &[1], V1));
    rig.pass(MILLISECOND);
    let mut late: Vec<_> = (1..add::PARKED_MAX).map(|_| rig.send(add(first, &[1], V1))).collect();
    assert_eq!(rig.call(add(first, &[1], V1)), [E::CONCURRENT_TRANSACTIONS]);
    rig.pass(add::PARKED_TIME_MAX - MILLISECOND);
    assert_eq!((early.answer(), late[0].poll()), (vec![E::CONCURRENT_TRANSACTIONS], None));
    rig.pass(MILLISECOND);
    assert!(late.into_iter().all(|call| call.answer() == [E::CONCURRENT_TRANSACTIONS]));
    rig.write_markers();
    assert_eq!((rig.phase(), rig.state().parked.len()), (Phase::Complete(Commit), 0));
}
