//! Groups of the consumer protocol, as time passes and topics and coordinators change.

use super::*;
use crate::metadata::ConfigTarget;

fn pair(rig: &mut Rig) -> [Consumer; 2] {
    let mut members = [Consumer::new("a"), Consumer::new("b")];
    rig.settle(&mut members);
    rig.expect("consumer Stable");
    members
}

#[test]
fn a_heartbeat_that_changes_nothing_writes_nothing_and_waits_for_nothing() {
    let mut rig = rig(&[]);
    let [mut a, _] = pair(&mut rig);
    rig.set_topic("other", 1);
    rig.commits_at_once = false;
    let mut commit = rig.commit_of(&TOPIC, &[(0, 1)]);
    commit.request.group_id = "other".into();
    let _uncommitted = rig.send(commit);
    let length = rig.log.len();
    assert_eq!(a.beat(&mut rig), E::NONE);
    assert_eq!(rig.log.len(), length);
}

#[test]
fn an_assignment_is_handed_out_once_it_is_committed() {
    let mut rig = rig(&[]);
    rig.commits_at_once = false;
    let member = Consumer::new("a");
    let (mut first, mut repeated) = (rig.send(member.call()), rig.send(member.call()));
    assert_eq!((first.poll(), repeated.poll()), (None, None));
    rig.commit();
    assert_eq!(first.answer(), repeated.answer());
}

#[test]
fn a_silent_members_partitions_move_after_the_groups_own_session_timeout() {
    let mut rig = rig(&[]);
    let setting = ConfigTarget::Group(GROUP)
        .record(&"consumer.session.timeout.ms".into(), Some(&"50000".into()));
    rig.apply([setting]);
    let [mut a, mut b] = pair(&mut rig);
    rig.pass(Duration::from_secs(50) - MOMENT);
    a.beat(&mut rig);
    assert_eq!(a.owned().len(), 2);
    rig.pass(MOMENT);
    a.beat(&mut rig);
    assert_eq!((a.owned().len(), b.beat(&mut rig)), (4, E::UNKNOWN_MEMBER_ID));
}

#[test]
fn a_member_that_keeps_its_partitions_is_removed_under_any_coordinator() {
    let mut rig = rig(&[]);
    let [mut a, mut b] = [Consumer::new("a"), Consumer::new("b")];
    a.beat(&mut rig);
    b.beat(&mut rig);
    rig.call(a.call());
    rig.fail_over();
    for _ in 0..2 {
        assert_eq!(rig.call(a.call()).error_code, E::NONE);
        b.beat(&mut rig);
        assert_eq!(b.owned(), []);
        rig.pass(REBALANCE / 2);
    }
    b.beat(&mut rig);
    assert_eq!((b.owned().len(), a.beat(&mut rig)), (4, E::UNKNOWN_MEMBER_ID));
}

#[test]
fn members_that_join_together_share_one_assignment() {
    let mut rig = rig(&[("group.consumer.assignment.interval.ms", "1000")]);
    let mut members = ["a", "b", "c", "d"].map(Consumer::new);
    rig.settle(&mut members);
    rig.expect("consumer Assigning");
    assert_eq!(members.each_ref().map(|it| it.owned().len()), [4, 0, 0, 0]);
    rig.pass(Duration::from_secs(1));
    rig.settle(&mut members);
    assert_eq!(members.each_ref().map(|it| it.owned().len()), [1; 4]);
}

#[test]
fn a_paused_member_keeps_its_partitions_for_one_session() {
    let mut rig = rig(&[]);
    let mut members = [Consumer::new("a"), Consumer::new("b")];
    members[0].request.instance_id = Some("i".into());
    rig.settle(&mut members);
    let [mut a, mut b] = members;
    let (owned, epoch) = (a.owned(), rig.consumers().group_epoch);

    a.leave(&mut rig, -2);
    rig.fail_over();
    a.request.member_id = "a again".into();
    a.beat(&mut rig);
    assert_eq!((a.owned(), rig.consumers().group_epoch), (owned, epoch));

    a.leave(&mut rig, -2);
    for expected in [2, 4] {
        rig.pass(SESSION / 2);
        b.beat(&mut rig);
        assert_eq!(b.owned().len(), expected);
    }
}

#[test]
fn a_topic_that_changed_between_coordinators_is_noticed() {
    let mut rig = rig(&[]);
    let mut members = pair(&mut rig);
    let epoch = rig.consumers().group_epoch;
    rig.fail_over();
    rig.settle(&mut members);
    assert_eq!(rig.consumers().group_epoch, epoch);

    rig.delete_topic(&TOPIC);
    let id = rig.set_topic(&TOPIC, 4);
    rig.fail_over();
    rig.settle(&mut members);
    assert_eq!(
        members.iter().flat_map(Consumer::owned).map(|it| it.0).collect::<Vec<_>>(),
        [id; 4]
    );
}

#[test]
fn a_regex_follows_topics_as_they_come_and_go() {
    let mut rig = rig(&[]);
    (0..300).for_each(|number| _ = rig.set_topic(&format!("t{number}"), 1));
    let mut members = [Consumer::by_regex("a", "t[0-9]+")];
    let mut owned = |rig: &mut Rig| {
        rig.settle(&mut members);
        members[0].owned().len()
    };
    assert_eq!(owned(&mut rig), 300);
    rig.set_topic("t300", 2);
    assert_eq!(owned(&mut rig), 302);
    rig.delete_topic("t0");
    assert_eq!(owned(&mut rig), 301);

    let length = rig.log.len();
    rig.set_topic("unmatched", 1);
    rig.fail_over();
    assert_eq!((owned(&mut rig), rig.log.len()), (301, length));
}

#[test]
fn partitions_move_from_a_member_whose_new_regex_matches_nothing() {
    let mut rig = rig(&[]);
    let mut members = ["a", "b"].map(|id| Consumer::by_regex(id, "top.*"));
    rig.settle(&mut members);
    members[0].request.subscribed_topic_regex = Some("none".into());
    rig.settle(&mut members);
    assert_eq!(members.map(|member| member.owned().len()), [0, 4]);
}

#[test]
fn the_assignor_that_most_ask_for_is_used() {
    let mut rig = rig(&[]);
    let mut members = [Some("uniform"), Some("range"), Some("range"), None].map(|name| {
        let mut member = Consumer::new(&rig.log.len().to_string());
        member.request.server_assignor = name.map(Into::into);
        member.beat(&mut rig);
        member
    });
    assert_eq!(rig.consumers().assignor_name, "range");
    members[1].leave(&mut rig, -1);
    assert_eq!(rig.consumers().assignor_name, "uniform");
}
