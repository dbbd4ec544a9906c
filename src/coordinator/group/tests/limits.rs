//! Whatever clients ask for, memory and batches stay within their bounds.

use super::super::admin;
use super::*;

const LIMIT_BYTES: usize = 200_000;

fn small_rig() -> Rig {
    rig(&[("group.coordinator.partition.memory.bytes", &LIMIT_BYTES.to_string())])
}

/// Calls until there is an error. The last to get in may take a little more than was foreseen.
#[track_caller]
fn flood(mut call: impl FnMut(&mut Rig, Str) -> Option<E>) -> (Rig, E) {
    let mut rig = small_rig();
    let error = (0..10_000).find_map(|number| call(&mut rig, format!("{number:0>100}").into()));
    let used = rig.state().table.bytes() + rig.state().shared.journal.bytes();
    assert!(used.abs_diff(LIMIT_BYTES) < LIMIT_BYTES / 10, "{used} bytes");
    (rig, error.expect("a refusal"))
}

fn refusal(mut pending: Pending<JoinGroupResponse>) -> Option<E> {
    let code = pending.poll()?.map_or_else(|error| error, |answer| answer.error_code);
    (![E::NONE, E::MEMBER_ID_REQUIRED].contains(&code)).then_some(code)
}

#[test]
fn floods_of_members_and_groups_are_refused_and_then_expire() {
    let invited = || JoinGroup::new(join_request(&Str::default()), 9, Client::default());
    let consumer = |rig: &mut Rig, group_id, id: &str| {
        let mut member = Consumer::new(id);
        member.request.group_id = group_id;
        Some(member.beat(rig)).filter(|code| code.is_error())
    };
    for (mut rig, error) in [
        flood(|rig, _| refusal(rig.send(newcomer()))),
        flood(|rig, _| refusal(rig.send(invited()))),
        flood(|rig, group_id| {
            let mut join = invited();
            join.group_id = group_id;
            refusal(rig.send(join))
        }),
        flood(|rig, id| consumer(rig, GROUP, &id)),
        flood(|rig, id| consumer(rig, id, "a")),
    ] {
        assert_eq!(error, E::GROUP_MAX_SIZE_REACHED);
        rig.pass(Duration::from_secs(600));
        assert_eq!((rig.state().table.len(), rig.state().table.bytes()), (0, 0));
    }
}

#[test]
fn a_full_coordinator_takes_commits_that_need_no_more_memory() {
    let (mut rig, error) = flood(|rig, group_id| {
        rig.store(&TOPIC, &[(0, 1)]);
        let mut commit = rig.commit_of(&TOPIC, &[(0, 1)]);
        commit.request.group_id = group_id;
        rig.send(commit).poll()?.err()
    });
    assert_eq!(error, E::INVALID_COMMIT_OFFSET_SIZE);
    rig.settings.groups.memory_bytes = 1;
    rig.fail_over();
    rig.store(&TOPIC, &[(0, 2)]);
    rig.call(rig.commit_in(1, &[(0, 3)]));
    assert_eq!(rig.fetch(0, false), Ok(2));
    assert_eq!(rig.send(rig.commit_of(&TOPIC, &[(1, 1)])).poll(), Some(Err(error)));
}

#[test]
fn a_flood_of_transactions_is_refused() {
    let (_, error) = flood(|rig, number| {
        rig.send(rig.commit_in(number.parse().unwrap(), &[(0, 1)])).poll()?.err()
    });
    assert_eq!(error, E::INVALID_COMMIT_OFFSET_SIZE);
}

#[test]
fn a_member_cannot_grow_past_the_limit_by_rejoining() {
    let mut rig = small_rig();
    let [member] = rig.form([newcomer()]);
    let member = rig.call(join(&member.member_id));
    rig.call(sync(&member, &[(&member.member_id, vec![0; LIMIT_BYTES * 3 / 4].into())]));
    let mut larger = join(&member.member_id);
    larger.member.protocols[0].metadata = vec![0; LIMIT_BYTES / 2].into();
    assert_eq!(rig.call(larger).error_code, E::GROUP_MAX_SIZE_REACHED);
}

#[test]
fn an_assignment_that_does_not_fit_is_not_made() {
    let mut rig = small_rig();
    let [member] = rig.form([newcomer()]);
    let member = rig.call(join(&member.member_id));
    let mut large = rig.send(sync(&member, &[(&member.member_id, vec![0; LIMIT_BYTES].into())]));
    assert_eq!(large.poll(), Some(Err(E::GROUP_MAX_SIZE_REACHED)));
    rig.call(leave(&member.member_id));

    rig.set_topic(&TOPIC, 5000);
    let mut members = [Consumer::new("a")];
    rig.settle(&mut members);
    rig.expect("consumer Assigning");
    rig.settings.groups.memory_bytes *= 10;
    rig.settle(&mut members);
    assert_eq!(members[0].owned().len(), 5000);
}

#[test]
fn an_assignment_is_not_begun_if_its_pools_have_too_many_seats() {
    let mut rig = rig(&[("group.consumer.assignment.interval.ms", "0")]);
    let names = Vec::from_iter((0..256).map(|number| Str::from(format!("t{number}"))));
    names.iter().for_each(|name| _ = rig.set_topic(name, 1));
    let mut crowd = Vec::from_iter((0..100).map(|it| Consumer::by_regex(&format!("m{it}"), "t.*")));
    rig.settle(&mut crowd);
    rig.settings.groups.memory_bytes = rig.state().table.bytes() + 400_000;
    // Between them, these give each topic an audience of its own, which has all of the crowd in it.
    for bit in 0..8 {
        let mut member = Consumer::new(&format!("b{bit}"));
        let topics = (0..256).filter(|number| number >> bit & 1 == 1).map(|it| names[it].clone());
        member.request.subscribed_topic_names = Some(topics.collect());
        assert_eq!(member.beat(&mut rig), E::NONE);
    }
    rig.expect("consumer Assigning");
    rig.settings.groups.memory_bytes *= 10;
    crowd[0].beat(&mut rig);
    rig.expect("consumer Reconciling");
}

#[test]
fn what_one_batch_cannot_hold_is_refused_or_split() {
    let mut rig = rig(&[]);
    let name = "t".repeat(249);
    rig.set_topic(&name, 6000);
    let offsets: Vec<_> = (0..6000).map(|index| (index, 1)).collect();
    assert_eq!(rig.send(rig.commit_of(&name, &offsets)).poll(), Some(Err(E::UNKNOWN_SERVER_ERROR)));
    offsets.chunks(3000).for_each(|half| rig.store(&name, half));
    assert!(!rig.call(DeleteGroup(GROUP)));
    assert_eq!(rig.stored(), [(name.as_str().into(), 6000 - admin::DELETIONS_MAX)]);
    assert!(rig.call(DeleteGroup(GROUP)));

    let mut member = Consumer::new("a");
    member.request.subscribed_topic_names =
        Some((0..6000).map(|it| format!("{it}{name}").into()).collect());
    assert_eq!((member.beat(&mut rig), rig.listed()), (E::UNKNOWN_SERVER_ERROR, None));
    assert!(rig.log.iter().all(|batch| batch.header.size_bytes() <= 1_048_588));
}

#[test]
fn nothing_that_is_kept_points_into_a_request() {
    let mut rig = rig(&[]);
    let frame = Bytes::from(subscription().to_vec());
    let mut request = join_request(&Str::default());
    request.protocols[0].metadata = frame.clone();
    let [member] = rig.form([JoinGroup::new(request, 3, Client::default())]);
    let member = rig.call(join(&member.member_id));
    rig.call(sync(&member, &[(&member.member_id, frame.clone())]));
    assert!(frame.is_unique());
}

#[test]
fn a_group_with_a_huge_id_is_not_founded() {
    let (mut rig, mut member) = (rig(&[]), Consumer::new("a"));
    member.request.group_id = "g".repeat(1025).into();
    assert_eq!(member.beat(&mut rig), E::GROUP_MAX_SIZE_REACHED);
    assert!(rig.log.is_empty());
}

#[test]
fn the_protocols_that_are_not_chosen_count_towards_a_members_size() {
    let (mut rig, mut join) = (rig(&[]), newcomer());
    let mut spare = join.member.protocols[0].clone();
    (spare.name, spare.metadata) = ("spare".into(), vec![0; 2 << 20].into());
    join.member.protocols.push(spare);
    assert_eq!(refusal(rig.send(join)), Some(E::UNKNOWN_SERVER_ERROR));
}
