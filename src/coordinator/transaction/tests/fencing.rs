//! New producers, producers that recover, and timeouts.

use super::*;

#[test]
fn a_new_producer_aborts_the_open_transaction_and_fences_the_old_one() {
    for is_v2 in [V1, V2] {
        let (mut rig, old) = start(&[]);
        rig.call(add(old, &[0], is_v2));
        for _ in 0..2 {
            assert_eq!(rig.call(init(ID, None)), Err(E::CONCURRENT_TRANSACTIONS));
        }
        let [markers] = &rig.write_markers()[..] else { panic!() };
        assert_eq!((markers.outcome, markers.epoch), (Abort, ProducerEpoch(1)));
        assert_eq!(rig.call(init(ID, None)), Ok(producer(0, 2)));
        for zombie in [old, producer(0, 1)] {
            assert_eq!(rig.call(add(zombie, &[0], is_v2)), [E::PRODUCER_FENCED]);
            assert_eq!(rig.call(end(zombie, Abort, is_v2)), Err(E::PRODUCER_FENCED));
            assert_eq!(rig.call(init(ID, Some(zombie))), Err(E::PRODUCER_FENCED));
        }
    }
}

#[test]
fn a_zombie_cannot_abort_its_successors_transaction() {
    let (mut rig, zombie) = start(&[]);
    let successor = rig.call(init(ID, None)).unwrap();
    rig.call(add(successor, &[0], V1));
    assert_eq!(rig.call(init(ID, Some(zombie))), Err(E::PRODUCER_FENCED));
    // As Kafka writes it.
    rig.rewrite(|transaction| transaction.previous_id = Some(zombie.id));
    assert_eq!(rig.call(init(ID, Some(zombie))), Err(E::PRODUCER_FENCED));
    assert_eq!(rig.phase(), Phase::Ongoing);
}

#[test]
fn a_producer_bumps_its_own_epoch_once_however_often_it_asks() {
    let (mut rig, first) = start(&[]);
    let last = |rig: &mut Rig| (rig.exhaust(), producer(1, 0));
    for is_exhausted in [false, true] {
        let (old, new) = if is_exhausted { last(&mut rig) } else { (first, producer(0, 1)) };
        for _ in 0..3 {
            assert_eq!(rig.call(init(ID, Some(old))), Ok(new));
            rig.fail_over();
        }
    }
    assert_eq!(rig.call(init(ID, Some(producer(9, 0)))), Err(E::PRODUCER_FENCED));
    assert_eq!(rig.call(init("forgotten", Some(producer(9, 5)))), Ok(producer(2, 0)));
}

#[test]
fn a_timeout_counts_from_the_first_add_even_across_a_failover() {
    for fails_over in [false, true] {
        let (mut rig, first) = start(&[]);
        rig.pass(TIMEOUT * 2);
        rig.call(add(first, &[0], V2));
        rig.pass(TIMEOUT / 2);
        rig.call(add(first, &[1], V2));
        if fails_over {
            rig.fail_over();
        }
        rig.pass(TIMEOUT / 2 - MILLISECOND);
        assert_eq!(rig.phase(), Phase::Ongoing);
        rig.pass(MILLISECOND);
        assert_eq!(rig.write_markers()[0].outcome, Abort);
        assert_eq!(rig.call(end(first, Commit, V2)), Err(E::PRODUCER_FENCED));
        assert_eq!(rig.call(init(ID, Some(first))), Ok(producer(0, 1)), "it may recover");
    }
}

#[test]
fn a_clock_that_is_behind_does_not_prolong_a_transaction() {
    let (mut rig, first) = start(&[]);
    rig.call(add(first, &[0], V2));
    rig.wall_ms -= 3_600_000;
    rig.fail_over();
    rig.pass(TIMEOUT);
    assert_eq!(rig.phase(), Phase::Prepared(Abort));
}

#[test]
fn a_decided_transaction_does_not_time_out() {
    let (mut rig, first) = start(&[]);
    rig.call(add(first, &[0], V1));
    rig.call(end(first, Commit, V1)).unwrap();
    rig.pass(TIMEOUT * 2);
    assert_eq!((rig.phase(), rig.markers.len()), (Phase::Prepared(Commit), 1));
}

#[test]
fn a_timeout_in_the_last_epoch_waits_for_a_producer_id() {
    let (mut rig, _) = start(&[]);
    let last = rig.exhaust();
    rig.call(add(last, &[0], V1));
    rig.producer_ids = 0..0;
    rig.pass(TIMEOUT);
    assert_eq!(rig.phase(), Phase::Ongoing);
    rig.producer_ids = 7..8;
    rig.pass(ABORT_RETRY);
    assert_eq!(rig.write_markers()[0].epoch, ProducerEpoch(i16::MAX));
    assert_eq!(rig.call(init(ID, Some(last))), Ok(producer(7, 0)));
}
