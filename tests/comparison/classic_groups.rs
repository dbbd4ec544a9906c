//! JoinGroup, SyncGroup, Heartbeat and LeaveGroup, in groups of the classic protocol.

use bytes::Bytes;
use protocol::messages::join_group::{JoinGroupRequest, JoinGroupRequestProtocol};
use protocol::messages::leave_group::{LeaveGroupRequest, MemberIdentity};
use protocol::messages::sync_group::SyncGroupRequest;
use protocol::{ErrorCode as E, Request};

use crate::members::{Change, Classic, await_coordinators, await_state, commit, describe_classic};
use crate::side::Side;

const LATEST: i16 = *JoinGroupRequest::VERSIONS.end();

fn member(side: &Side, group: &str, metadata: &'static str) -> Classic {
    Classic::new(side, group, Bytes::from(metadata))
}

/// Brings two members into the second generation, with the first as their leader.
fn pair(side: &mut Side, a: &mut Classic, b: &mut Classic, version: i16) {
    let group = a.join.group_id.clone();
    a.join(side, &format!("{group}: a alone"), version);
    b.knock(side, &format!("{group}: b"), version);
    await_state(side, &group, "PreparingRebalance", 2);
    a.join(side, &format!("{group}: a again"), version);
    b.enter(side, &format!("{group}: b"), version);
}

fn settle(side: &mut Side, a: &Classic, b: &Classic) {
    side.call(&a.sync(&[(a, b"first"), (b, b"second")]));
    side.call(&b.sync(&[]));
}

pub fn versions(side: &mut Side) {
    await_coordinators(side);
    for version in JoinGroupRequest::VERSIONS {
        let group = format!("classic-{version}");
        let (mut a, mut b) = (member(side, &group, "a"), member(side, &group, "b"));
        pair(side, &mut a, &mut b, version);
        let label = |what| format!("{group}: {what}");
        b.send(version.min(5), &b.sync(&[]));
        side.ask(&label("a's sync"), version.min(5), &a.sync(&[(&a, b"1"), (&b, b"2")]));
        b.hear::<SyncGroupRequest>(side, &label("b's sync"), version.min(5));
        side.ask(&label("heartbeat"), version.min(4), &b.heartbeat());
        side.ask(&label("described"), version.min(6), &describe_classic(&group));
        for (what, member) in [("b leaves", &b), ("b leaves twice", &b), ("a leaves", &a)] {
            side.ask(&label(what), version.min(5), &member.leave());
        }
        side.ask(&label("empty"), version.min(6), &describe_classic(&group));
    }
}

pub fn phases(side: &mut Side) {
    await_coordinators(side);
    let (group, topic) = ("phases", side.create("phases", 1, &[]));
    let (mut a, mut b) = (member(side, group, "a"), member(side, group, "b"));
    let probe = |side: &mut Side, phase: &str, member: &Classic| {
        side.ask_all(&format!("{phase}: heartbeat"), &member.heartbeat());
        side.ask_all(&format!("{phase}: commit"), &member.commit(&topic, 3));
        side.ask_all(&format!("{phase}: outsider's commit"), &commit(group, &topic, &[(0, 1)]));
        side.ask_all(&format!("{phase}: described"), &describe_classic(group));
    };
    pair(side, &mut a, &mut b, LATEST);
    probe(side, "awaiting the assignment", &b);
    a.join(side, "the leader repeats its join", LATEST);
    b.join(side, "a follower repeats its join", LATEST);

    side.ask_latest("the leader leaves one out", &a.sync(&[(&a, b"all")]));
    side.ask_all("the one left out", &b.sync(&[]));
    probe(side, "stable", &b);
    b.join(side, "a follower rejoins unchanged", LATEST);

    b.join.protocols[0].metadata = "changed".into();
    b.knock(side, "changed", LATEST);
    a.await_heartbeat(side, E::REBALANCE_IN_PROGRESS);
    probe(side, "awaiting joins", &a);
    side.ask_all("a sync while joins are awaited", &a.sync(&[]));
    a.join(side, "the leader follows a change", LATEST);
    b.enter(side, "changed", LATEST);
    settle(side, &a, &b);

    a.knock(side, "the leader rejoins unchanged", LATEST);
    b.await_heartbeat(side, E::REBALANCE_IN_PROGRESS);
    side.ask_latest("the one awaited leaves", &b.leave());
    a.enter(side, "the leader rejoins unchanged", LATEST);
    side.call(&a.leave());
    probe(side, "empty", &a);
}

pub fn refusals(side: &mut Side) {
    await_coordinators(side);
    let (group, topic) = ("refusals", side.create("classic-refusals", 1, &[]));
    let (mut a, mut b) = (member(side, group, "a"), member(side, group, "b"));
    pair(side, &mut a, &mut b, LATEST);
    settle(side, &a, &b);

    let other = vec![JoinGroupRequestProtocol { name: "other".into(), metadata: Bytes::new() }];
    let joins: [Change<'_, JoinGroupRequest>; _] = [
        ("no group id", &|it| it.group_id = "".into()),
        ("a short session", &|it| it.session_timeout_ms = 1),
        ("a long session", &|it| it.session_timeout_ms = i32::MAX),
        ("no type", &|it| it.protocol_type = "".into()),
        ("another type", &|it| it.protocol_type = "connect".into()),
        ("no protocol", &|it| it.protocols.clear()),
        ("another protocol", &|it| it.protocols = other.clone()),
        ("an unknown member", &|it| it.member_id = "nobody".into()),
        ("an unknown group", &|it| (it.group_id, it.member_id) = ("none".into(), "x".into())),
    ];
    for (label, change) in joins {
        for (who, mut request) in [("known", b.join.clone()), ("new", member(side, group, "").join)]
        {
            change(&mut request);
            side.ask_all(&format!("join, {who}: {label}"), &request);
        }
    }
    let mut blank = member(side, "never-joined", "").join;
    blank.protocols.clear();
    side.ask_all("a first join with no protocol", &blank);
    await_state(side, "never-joined", "Empty", 0);

    let changes: [Change<'_, Classic>; _] = [
        ("an old generation", &|it| it.generation = 1),
        ("an unknown instance", &|it| it.join.group_instance_id = Some("none".into())),
        ("an unknown member", &|it| it.join.member_id = "nobody".into()),
        ("an unknown group", &|it| it.join.group_id = "none".into()),
        ("no group id", &|it| it.join.group_id = "".into()),
    ];
    for (label, change) in changes {
        let (join, generation) = (b.join.clone(), b.generation);
        change(&mut b);
        side.ask_all(&format!("sync: {label}"), &b.sync(&[]));
        side.ask_all(&format!("heartbeat: {label}"), &b.heartbeat());
        side.ask_all(&format!("commit: {label}"), &b.commit(&topic, 1));
        if b.join.member_id != join.member_id || b.join.group_id != join.group_id {
            side.ask_all(&format!("leave: {label}"), &b.leave());
        }
        (b.join, b.generation) = (join, generation);
    }
    for (label, protocol_type, protocol_name) in [
        ("another type", Some("connect"), Some("range")),
        ("another protocol", Some("consumer"), Some("other")),
        ("no type", None, Some("range")),
        ("no protocol", Some("consumer"), None),
    ] {
        let (protocol_type, protocol_name) =
            (protocol_type.map(Into::into), protocol_name.map(Into::into));
        let request = SyncGroupRequest { protocol_type, protocol_name, ..b.sync(&[]) };
        side.ask_latest(&format!("sync, naming {label}"), &request);
    }
    side.ask_latest("nobody leaves", &LeaveGroupRequest { members: Vec::new(), ..b.leave() });

    let mut c = member(side, group, "c");
    c.knock(side, "the last that fits", LATEST);
    await_state(side, group, "PreparingRebalance", 3);
    b.knock(side, "b", LATEST);
    a.join(side, "a full group", LATEST);
    side.ask_all("one too many", &member(side, group, "d").join);
    let request = a.sync(&[(&a, &vec![0; 2_000_000])]);
    side.ask_latest("an assignment too large for a record", &request);
    a.await_heartbeat(side, E::REBALANCE_IN_PROGRESS);
}

pub fn votes(side: &mut Side) {
    await_coordinators(side);
    let mut members = [["x", "y", "z"], ["z", "y", "x"], ["w", "y", "x"]].map(|names| {
        let mut member = member(side, "votes", "");
        let protocol = |name: &'static str| JoinGroupRequestProtocol {
            name: name.into(),
            metadata: name.into(),
        };
        (member.join.protocol_type, member.join.protocols) =
            ("connect".into(), names.map(protocol).into());
        member
    });
    let [a, b, c] = &mut members;
    a.join(side, "alone", LATEST);
    b.knock(side, "b", LATEST);
    c.knock(side, "c", LATEST);
    await_state(side, "votes", "PreparingRebalance", 3);
    a.join(side, "outvoted", LATEST);
    c.enter(side, "c", LATEST);
}

pub fn static_members(side: &mut Side) {
    await_coordinators(side);
    let topic = side.create("static-classic", 1, &[]);
    for version in [5, 8, 9] {
        let group = format!("static-{version}");
        let label = |what| format!("{group}: {what}");
        let fixed = |side: &Side, name| member(side, &group, name).fixed(name);
        let (mut a, mut b) = (fixed(side, "a"), fixed(side, "b"));
        pair(side, &mut a, &mut b, version);
        settle(side, &a, &b);

        let (mut new_a, mut new_b) = (fixed(side, "a"), fixed(side, "b"));
        new_b.join.protocols[0].metadata = "changed".into();
        new_b.join(side, &label("a follower returns"), version);
        side.ask_latest(&label("its assignment"), &new_b.sync(&[]));
        new_a.join(side, &label("the leader returns"), version);
        side.ask_latest(&label("the leader's assignment"), &new_a.sync(&[]));
        side.ask_latest(&label("described"), &describe_classic(&group));

        side.ask_all(&label("fenced heartbeat"), &b.heartbeat());
        side.ask_all(&label("fenced sync"), &b.sync(&[]));
        side.ask_all(&label("fenced join"), &b.join);
        side.ask_all(&label("fenced commit"), &b.commit(&topic, 1));
        side.ask_all(&label("fenced leave"), &b.leave());

        new_a.knock(side, &label("waiting"), version);
        new_b.await_heartbeat(side, E::REBALANCE_IN_PROGRESS);
        let mut last_a = fixed(side, "a");
        last_a.knock(side, &label("replacing"), version);
        new_a.enter(side, &label("fenced while it waits"), version);

        let by_instance = |name: Option<&str>| MemberIdentity {
            group_instance_id: name.map(Into::into),
            ..Default::default()
        };
        let members = [Some("b"), Some("none"), None].map(by_instance).into();
        side.ask_latest(&label("removal"), &LeaveGroupRequest { members, ..b.leave() });
        last_a.enter(side, &label("replacing"), version);
    }
}

pub fn timeouts(side: &mut Side) {
    await_coordinators(side);
    let mut silent = member(side, "silent", "");
    silent.join.session_timeout_ms = 100;
    silent.join(side, "a short session", 3);
    await_state(side, "silent", "Empty", 0);
    side.ask_latest("after its session", &silent.heartbeat());

    let mut unsynced = member(side, "unsynced", "");
    unsynced.join.rebalance_timeout_ms = 100;
    unsynced.join(side, "a short rebalance timeout", LATEST);
    unsynced.await_heartbeat(side, E::UNKNOWN_MEMBER_ID);

    let (mut a, mut b) = (member(side, "invited", "a"), member(side, "invited", "b"));
    a.join(side, "a", LATEST);
    b.join.session_timeout_ms = 100;
    b.join.member_id = side.ask_latest("an id that is never used", &b.join).member_id;
    side.call(&a.sync(&[]));
    a.join(side, "a rebalance that waits for the id", LATEST);
    side.ask_latest("the id has expired", &b.join);
}
