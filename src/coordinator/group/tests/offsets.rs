//! What a fetch may see, transactions, and when offsets go.

use super::*;

const HOUR: Duration = Duration::from_secs(3600);
const EXPIRING: &[(&str, &str)] =
    &[("offsets.retention.minutes", "60"), ("offsets.retention.check.interval.ms", "60000")];

#[test]
fn a_fetch_sees_only_what_is_committed() {
    let mut rig = rig(&[]);
    rig.store(&TOPIC, &[(0, 1)]);
    rig.commits_at_once = false;
    let mut commit = rig.send(rig.commit_of(&TOPIC, &[(0, 2), (1, 2)]));
    let _later = rig.send(rig.commit_of(&TOPIC, &[(0, 3)]));
    assert_eq!((commit.poll(), rig.fetch(0, true), rig.fetch(1, true)), (None, Ok(1), Ok(-1)));
    assert_eq!(rig.stored(), [(TOPIC, 1)]);
    rig.commit();
    assert_eq!((commit.poll(), rig.fetch(0, true)), (Some(Ok(())), Ok(3)));

    let _deletion = rig.send(DeleteGroup(GROUP));
    assert_eq!((rig.fetch(0, true), rig.stored()), (Ok(3), vec![(TOPIC, 2)]));
    rig.commit();
    assert_eq!((rig.fetch(0, true), rig.stored()), (Ok(-1), vec![]));
}

#[test]
fn a_transactions_offset_is_unstable_until_its_marker_is_committed() {
    let mut rig = rig(&[]);
    rig.store(&TOPIC, &[(0, 1)]);
    rig.call(rig.commit_in(1, &[(0, 2)]));
    rig.fail_over();
    let both = |rig: &mut Rig| (rig.fetch(0, false), rig.fetch(0, true));
    assert_eq!(both(&mut rig), (Ok(1), Err(E::UNSTABLE_OFFSET_COMMIT)));
    rig.commits_at_once = false;
    rig.write_marker(ProducerId(1), Outcome::Commit);
    assert_eq!(both(&mut rig), (Ok(1), Err(E::UNSTABLE_OFFSET_COMMIT)));
    rig.commit();
    assert_eq!(both(&mut rig), (Ok(2), Ok(2)));
}

#[test]
fn the_commit_that_was_written_last_wins_whenever_the_markers_come() {
    let mut rig = rig(&[]);
    rig.call(rig.commit_in(1, &[(0, 10), (1, 10), (2, 10)]));
    rig.call(rig.commit_in(2, &[(1, 20)]));
    rig.call(rig.commit_in(3, &[(2, 30), (3, 30)]));
    rig.store(&TOPIC, &[(0, 5)]);
    for (producer, outcome) in [(2, Outcome::Commit), (1, Outcome::Commit), (3, Outcome::Abort)] {
        rig.write_marker(ProducerId(producer), outcome);
    }
    for _ in 0..2 {
        assert_eq!([0, 1, 2, 3].map(|index| rig.fetch(index, true)), [5, 20, 10, -1].map(Ok));
        rig.fail_over();
    }
}

#[test]
fn deleting_a_group_deletes_its_pending_offsets() {
    let mut rig = rig(&[]);
    rig.call(rig.commit_in(1, &[(0, 2)]));
    rig.call(DeleteGroup(GROUP));
    rig.write_marker(ProducerId(1), Outcome::Commit);
    assert_eq!((rig.fetch(0, true), rig.listed()), (Ok(-1), None));
}

#[test]
fn without_members_each_offset_expires_by_itself_and_then_the_group() {
    let mut rig = rig(EXPIRING);
    rig.store(&TOPIC, &[(0, 1), (1, 1)]);
    rig.call(rig.commit_in(1, &[(1, 2)]));
    let mut own = rig.commit_of(&TOPIC, &[(2, 1)]);
    own.request.retention_time_ms = 2 * HOUR.as_millis() as i64;
    rig.call(own);
    rig.pass(HOUR - MOMENT);
    assert_eq!(rig.stored(), [(TOPIC, 3)]);
    rig.pass(MOMENT);
    assert_eq!([0, 1, 2].map(|index| rig.fetch(index, false)), [-1, 1, 1].map(Ok));

    rig.write_marker(ProducerId(1), Outcome::Abort);
    rig.fail_over();
    rig.pass(HOUR / 2);
    assert_eq!(rig.stored(), [(TOPIC, 1)]);
    rig.pass(HOUR / 2);
    assert_eq!((rig.listed(), rig.state().table.bytes()), (None, 0));
}

#[test]
fn members_keep_the_offsets_of_the_topics_that_they_read() {
    for is_classic in [true, false] {
        let mut rig = rig(EXPIRING);
        rig.set_topic("unread", 1);
        rig.store(&TOPIC, &[(0, 1)]);
        rig.store("unread", &[(0, 1)]);
        let classic = is_classic.then(|| rig.form([newcomer()]));
        let mut consumer = Consumer::new("a");
        for _ in 0..130 {
            match &classic {
                Some([member]) => assert_eq!(rig.call(heartbeat(member)), E::NONE),
                None => assert_eq!(consumer.beat(&mut rig), E::NONE),
            }
            rig.pass(Duration::from_secs(30));
        }
        assert_eq!(rig.stored(), [(TOPIC, 1)]);
    }
}

#[test]
fn a_classic_groups_offsets_last_from_when_it_emptied_or_last_committed() {
    let mut rig = rig(EXPIRING);
    rig.store(&TOPIC, &[(0, 1)]);
    rig.pass(HOUR / 2);
    let [member] = rig.form([newcomer()]);
    rig.call(leave(&member.member_id));
    rig.pass(HOUR / 2);
    rig.store(&TOPIC, &[(1, 1)]);
    rig.fail_over();
    for expected in [vec![(TOPIC, 2)], vec![(TOPIC, 1)], vec![]] {
        assert_eq!(rig.stored(), expected);
        rig.pass(HOUR / 2);
    }
    assert_eq!(rig.listed(), None);
}

#[test]
fn a_deleted_topics_offsets_go_in_slices() {
    let mut rig = rig(&[]);
    rig.set_topic("large", 1000);
    rig.store("large", &(0..1000).map(|index| (index, 1)).collect::<Vec<_>>());
    rig.store(&TOPIC, &[(0, 1)]);
    let length = rig.log.len();
    rig.delete_topic("large");
    assert_eq!(rig.stored(), [(TOPIC, 1)]);
    assert_eq!(rig.log.len(), length + 4);
}

#[test]
fn a_coordinator_that_has_not_yet_heard_of_a_topic_keeps_its_offsets() {
    let mut rig = rig(&[]);
    let (earlier, _) = (rig.image.clone(), rig.set_topic("new", 1));
    let commit = rig.commit_of("new", &[(0, 2)]);
    rig.store("new", &[(0, 1)]);
    rig.image = earlier;
    rig.fail_over();
    rig.delete_topic(&TOPIC);
    assert_eq!(rig.stored(), [("new".into(), 1)]);
    assert_eq!(rig.send(commit).poll(), Some(Err(E::UNKNOWN_TOPIC_OR_PARTITION)));
}
