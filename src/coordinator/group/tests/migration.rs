//! A live group's change of protocol.

use super::*;

fn mixed(rig: &mut Rig) -> (JoinGroupResponse, Consumer) {
    let [classic] = rig.form([newcomer()]);
    let mut consumer = Consumer::new("new");
    assert_eq!(consumer.beat(rig), E::NONE);
    (classic, consumer)
}

#[test]
fn the_policy_decides_which_way_a_group_may_go() {
    for (policy, upgraded, joined, left) in [
        ("bidirectional", E::NONE, None, "classic PreparingRebalance"),
        ("upgrade", E::NONE, None, "consumer Assigning"),
        ("downgrade", E::GROUP_ID_NOT_FOUND, None, "classic PreparingRebalance"),
        ("disabled", E::GROUP_ID_NOT_FOUND, Some(E::INCONSISTENT_GROUP_PROTOCOL), "consumer Empty"),
    ] {
        let [mut up, mut down] =
            [(); 2].map(|()| rig(&[("group.consumer.migration.policy", policy)]));
        up.form([newcomer()]);
        assert_eq!(Consumer::new("new").beat(&mut up), upgraded, "{policy}");

        let mut consumer = Consumer::new("new");
        consumer.beat(&mut down);
        assert_eq!(down.send(newcomer()).poll().unwrap().err(), joined, "{policy}");
        consumer.leave(&mut down, -1);
        down.expect(left);
    }
}

#[test]
fn an_upgrade_answers_the_members_that_wait() {
    let mut rig = rig(&[("group.initial.rebalance.delay.ms", "3000")]);
    let waiting = rig.send(newcomer());
    Consumer::new("new").beat(&mut rig);
    let answer = waiting.answer();
    assert_eq!(answer.error_code, E::REBALANCE_IN_PROGRESS);
    assert_eq!(rig.call(join(&answer.member_id)).generation_id, rig.consumers().group_epoch);
    assert_eq!(rig.consumers().members.len(), 2);
}

#[test]
fn a_refused_member_leaves_the_group_classic() {
    let mut rig = rig(&[("group.consumer.max.size", "1")]);
    rig.form([newcomer()]);
    let length = rig.log.len();
    assert_eq!(Consumer::new("new").beat(&mut rig), E::GROUP_MAX_SIZE_REACHED);
    rig.expect("classic Stable");
    assert_eq!(rig.log.len(), length);
}

#[test]
fn a_classic_member_must_rejoin_and_sync_in_time() {
    for rejoins in [false, true] {
        let mut rig = rig(&[]);
        let (mut classic, mut consumer) = mixed(&mut rig);
        if rejoins {
            classic = rig.call(join(&classic.member_id));
        }
        for _ in 0..2 {
            let expected = if rejoins { E::NONE } else { E::REBALANCE_IN_PROGRESS };
            assert_eq!(
                (rig.call(heartbeat(&classic)), consumer.beat(&mut rig)),
                (expected, E::NONE)
            );
            rig.pass(REBALANCE / 2);
        }
        assert_eq!(rig.call(heartbeat(&classic)), E::UNKNOWN_MEMBER_ID);
    }
}

#[test]
fn classic_members_that_are_left_alone_take_over_without_a_downgrade() {
    let mut rig = rig(&[("group.consumer.migration.policy", "upgrade")]);
    let (classic, mut consumer) = mixed(&mut rig);
    let classic = rig.call(join(&classic.member_id));
    consumer.leave(&mut rig, -1);
    assert_eq!(rig.call(heartbeat(&classic)), E::REBALANCE_IN_PROGRESS);
    rig.call(join(&classic.member_id));
    assert_eq!(rig.consumers().members[0].assignment.topic_partitions[0].partitions.len(), 4);
}

#[test]
fn a_downgrades_rebalance_outlives_the_coordinator() {
    let mut rig = rig(&[]);
    let (classic, _) = mixed(&mut rig);
    let classic = rig.call(join(&classic.member_id));
    rig.call(sync(&classic, &[]));
    rig.pass(SESSION / 2);
    rig.call(heartbeat(&classic));
    rig.pass(SESSION / 2);
    rig.compact(false);
    rig.fail_over();
    assert_eq!(rig.call(heartbeat(&classic)), E::REBALANCE_IN_PROGRESS);
    assert_eq!(rig.call(join(&classic.member_id)).leader, classic.member_id);
}

#[test]
fn offsets_stay_through_both_changes() {
    let mut rig = rig(&[]);
    rig.store(&TOPIC, &[(0, 7)]);
    let (_, mut consumer) = mixed(&mut rig);
    rig.fail_over();
    assert_eq!(rig.fetch(0, true), Ok(7));
    consumer.leave(&mut rig, -1);
    rig.fail_over();
    assert_eq!(rig.fetch(0, true), Ok(7));
}

#[test]
fn an_upgrade_by_a_static_member_assigns_what_had_no_owner() {
    let mut rig = rig(&[]);
    rig.form([static_newcomer("s")]);
    let mut member = Consumer::new("new");
    member.request.instance_id = Some("s".into());
    let mut members = [member];
    rig.settle(&mut members);
    assert!(!members[0].request.topic_partitions.as_ref().unwrap().is_empty());
}
