//! Classic groups, as time passes and coordinators change.

use super::*;

const DELAY: Duration = Duration::from_secs(3);

#[test]
fn an_empty_group_waits_while_members_keep_coming() {
    let mut rig = rig(&[("group.initial.rebalance.delay.ms", "3000")]);
    let mut first = rig.send(newcomer());
    rig.pass(DELAY - MOMENT);
    let second = rig.send(newcomer());
    rig.pass(DELAY);
    assert_eq!(first.poll(), None);
    rig.pass(MOMENT);
    let (first, second) = (first.answer(), second.answer());
    assert_eq!((first.generation_id, first.members.len()), (1, 2));
    assert_eq!((second.leader, second.members.len()), (first.member_id, 0));
}

#[test]
fn the_first_wait_ends_with_the_rebalance_timeout() {
    let mut rig = rig(&[("group.initial.rebalance.delay.ms", "3000")]);
    let mut joins = Vec::new();
    for _ in 0..REBALANCE.as_secs() {
        joins.push(rig.send(newcomer()));
        assert_eq!(joins[0].poll(), None);
        rig.pass(Duration::from_secs(1));
    }
    assert_eq!(joins.remove(0).answer().members.len(), 60);
}

#[test]
fn heartbeats_and_commits_keep_a_session_alive() {
    let mut rig = rig(&[]);
    let [beating, committing, silent] = rig.form([newcomer(), newcomer(), newcomer()]);
    rig.pass(SESSION - MOMENT);
    assert_eq!(rig.call(heartbeat(&beating)), E::NONE);
    let mut commit = rig.commit_of(&TOPIC, &[(0, 1)]);
    (commit.request.member_id, commit.request.generation_id_or_member_epoch) =
        (committing.member_id.clone(), 1);
    rig.call(commit);
    rig.pass(MOMENT);
    let codes = [&beating, &committing, &silent].map(|member| rig.call(heartbeat(member)));
    assert_eq!(codes, [E::REBALANCE_IN_PROGRESS, E::REBALANCE_IN_PROGRESS, E::UNKNOWN_MEMBER_ID]);
}

#[test]
fn a_rebalance_drops_dynamic_members_that_stay_away_and_not_those_that_wait() {
    let mut rig = rig(&[]);
    let [leader, fixed, waiting] = rig.form([newcomer(), static_newcomer("i"), newcomer()]);
    let (mut rejoin, new) = (join(&waiting.member_id), rig.send(newcomer()));
    rejoin.member.session_timeout_ms = 6000;
    let rejoin = rig.send(rejoin);
    for _ in 0..2 {
        assert_eq!(rig.call(heartbeat(&leader)), E::REBALANCE_IN_PROGRESS);
        assert_eq!(rig.call(heartbeat(&fixed)), E::REBALANCE_IN_PROGRESS);
        rig.pass(REBALANCE / 2);
    }
    let answers = [rejoin.answer(), new.answer()];
    let members = answers.iter().flat_map(|answer| &answer.members);
    let ids: Vec<_> = members.map(|member| &member.member_id).collect();
    assert_eq!(ids, [&waiting.member_id, &answers[1].member_id, &fixed.member_id]);
}

#[test]
fn a_rebalance_of_absent_static_members_ends_with_their_sessions() {
    let mut rig = rig(&[]);
    let mut hasty = static_newcomer("i");
    hasty.member.rebalance_timeout_ms = 1;
    let [_, other] = rig.form([hasty, newcomer()]);
    rig.call(leave(&other.member_id));
    rig.pass(SESSION - MOMENT);
    rig.expect("classic PreparingRebalance");
    rig.pass(MOMENT);
    rig.expect("classic Empty");
}

#[test]
fn a_leader_that_never_assigns_is_removed() {
    let mut rig = rig(&[]);
    let joins = [rig.send(newcomer()), rig.send(newcomer())];
    rig.pass(Duration::ZERO);
    let [leader, follower] = joins.map(Pending::answer);
    let mut waiting = rig.send(sync(&follower, &[]));
    for _ in 0..2 {
        assert_eq!(rig.call(heartbeat(&leader)), E::NONE);
        rig.pass(REBALANCE / 2);
    }
    assert_eq!(waiting.poll(), Some(Err(E::REBALANCE_IN_PROGRESS)));
    assert_eq!(rig.call(heartbeat(&leader)), E::UNKNOWN_MEMBER_ID);
    assert_eq!(rig.call(join(&follower.member_id)).leader, follower.member_id);
}

#[test]
fn a_newcomer_does_not_wait_for_ever() {
    let mut rig = rig(&[]);
    let mut slow = newcomer();
    (slow.member.rebalance_timeout_ms, slow.member.session_timeout_ms) = (i32::MAX, 1_000_000);
    rig.form([slow]);
    let waiting = rig.send(newcomer());
    rig.pass(Duration::from_secs(300));
    assert_eq!(waiting.answer().error_code, E::UNKNOWN_MEMBER_ID);
}

#[test]
fn a_repeated_join_answers_the_one_before() {
    let mut rig = rig(&[]);
    let [leader, _] = rig.form([newcomer(), newcomer()]);
    let (first, mut second) =
        (rig.send(join(&leader.member_id)), rig.send(join(&leader.member_id)));
    assert_eq!(first.answer().error_code, E::REBALANCE_IN_PROGRESS);
    assert_eq!(second.poll(), None);
}

#[test]
fn an_assignment_is_handed_out_once_it_is_committed_and_outlives_the_coordinator() {
    let mut rig = rig(&[]);
    let joining = rig.send(newcomer());
    rig.pass(Duration::ZERO);
    let member = joining.answer();
    rig.commits_at_once = false;
    let mut synced = rig.send(sync(&member, &[(&member.member_id, "all".into())]));
    let mut repeated = rig.send(sync(&member, &[]));
    assert_eq!((synced.poll(), repeated.poll()), (None, None));
    assert_eq!(rig.call(heartbeat(&member)), E::NONE);
    rig.commit();
    assert_eq!(synced.answer().assignment, "all");

    rig.pass(SESSION - MOMENT);
    rig.fail_over();
    rig.pass(SESSION - MOMENT);
    assert_eq!(rig.call(sync(&member, &[])).assignment, "all");
    rig.pass(MOMENT);
    rig.expect("classic Empty");
}

#[test]
fn a_static_members_new_id_outlives_the_coordinator() {
    let mut rig = rig(&[]);
    let [old] = rig.form([static_newcomer("i")]);
    let new = rig.call(static_newcomer("i"));
    rig.fail_over();
    assert_eq!([&old, &new].map(|it| rig.call(heartbeat(it))), [E::UNKNOWN_MEMBER_ID, E::NONE]);
}

#[test]
fn a_group_shrinks_to_a_lowered_limit() {
    let mut rig = rig(&[]);
    let members = rig.form([newcomer(), newcomer(), newcomer()]);
    rig.settings.groups.classic_size_max = 2;
    rig.fail_over();
    let [leader, _, mut last] = members.map(|member| rig.send(join(&member.member_id)));
    assert_eq!(last.poll(), Some(Err(E::GROUP_MAX_SIZE_REACHED)));
    assert_eq!(leader.answer().members.len(), 2);
}

#[test]
fn the_longest_client_id_leaves_room_for_a_member_id() {
    let mut rig = rig(&[]);
    let joins = [(); 2].map(|()| {
        let mut join = newcomer();
        join.member.client.id = "c".repeat(i16::MAX as usize).into();
        join
    });
    let members = rig.form(joins);
    rig.fail_over();
    assert_eq!(members.map(|member| rig.call(heartbeat(&member))), [E::NONE; 2]);
}
