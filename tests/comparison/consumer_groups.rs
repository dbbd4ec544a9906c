//! Groups of the consumer protocol, and their changes to and from the classic one.
//!
//! Each topic has one partition and subscriptions differ, so that any assignor decides alike.

use bytes::Bytes;
use harness::eventually;
use protocol::messages::consumer_group_heartbeat::ConsumerGroupHeartbeatRequest as Request;
use protocol::messages::consumer_protocol_assignment::{
    ConsumerProtocolAssignment, TopicPartition,
};
use protocol::messages::create_partitions::{CreatePartitionsRequest, CreatePartitionsTopic};
use protocol::{ErrorCode as E, PartitionIndex, encode_versioned};

use crate::committed_offsets::fetch;
use crate::members::*;
use crate::requests::{GROUP, SET, TIMEOUT_MS, Topic, delete_topics, edit};
use crate::side::Side;

fn topics<const N: usize>(side: &mut Side, group: &str) -> [Topic; N] {
    await_coordinators(side);
    std::array::from_fn(|index| side.create(&format!("{group}-{index}"), 1, &[]))
}

fn await_epoch(side: &mut Side, group: &str, epoch: i32) {
    eventually("the group's next epoch", || {
        side.call(&describe_consumers(group)).groups[0].group_epoch >= epoch
    });
}

pub fn hand_over(side: &mut Side) {
    let group = "hand-over";
    let [kept, moved] = topics(side, group);
    let mut a = Consumer::new(group, "a", &[&kept, &moved]);
    let mut b = Consumer::new(group, "b", &[&moved]);
    b.join.rack_id = Some("south".into());
    a.beat(side, "a joins");
    side.ask_all("nothing new", &a.bare(a.epoch));
    side.ask_all("everything again", &Request { member_epoch: a.epoch, ..a.join.clone() });
    let (first_epoch, both) = (a.epoch, a.next());

    b.beat(side, "b joins");
    side.ask_all("b waits", &describe_consumers(group));
    a.beat(side, "a is told to revoke");
    side.ask_latest("a still owns both", &both);
    side.ask_latest("a does not say what it owns", &a.bare(a.epoch));
    side.ask_latest("a revokes", &describe_consumers(group));
    side.ask_latest("a commits what it revokes", &a.commit(&moved, a.epoch));
    b.beat(side, "b still waits");
    let lost = a.next();
    a.beat(side, "a has revoked");
    side.ask_latest("the answer was lost", &lost);
    side.ask_latest("an old epoch that owns too much", &both);
    side.ask_latest("an old epoch that does not say", &a.bare(first_epoch));
    side.ask_latest("a future epoch", &a.bare(a.epoch + 1));
    b.beat(side, "b gets it");
    side.ask_latest("stable", &describe_consumers(group));
    side.ask_all("as a classic group", &describe_classic(group));

    for epoch in [-1, 0, first_epoch, a.epoch, a.epoch + 1] {
        for topic in [&kept, &moved] {
            side.ask_all(&format!("commit of {} in {epoch}", topic.name), &a.commit(topic, epoch));
        }
        for id in [Some("a"), Some("nobody"), Some(""), None] {
            let mut request = fetch(group, Some(&kept));
            (request.groups[0].member_id, request.groups[0].member_epoch) =
                (id.map(Into::into), epoch);
            if id.is_none() && epoch >= 0 {
                let code = side.call(&request).groups[0].error_code;
                side.differs(
                    "an epoch alone",
                    code,
                    [E::UNKNOWN_SERVER_ERROR, E::UNKNOWN_MEMBER_ID],
                );
            } else {
                side.ask_latest(&format!("fetch by {id:?} in {epoch}"), &request);
            }
        }
    }
    side.ask_all("an outsider's commit", &commit(group, &kept, &[(0, 1)]));

    b.epoch = 0;
    b.beat(side, "b joins anew");
    b.send(
        side,
        "b unsubscribes",
        &Request { subscribed_topic_names: Some(Vec::new()), ..b.next() },
    );
    b.beat(side, "b has revoked");
    side.ask_latest("b leaves", &b.bare(-1));
    side.ask_latest("awaiting an assignment", &describe_consumers(group));
    a.beat(side, "a gets it back");
    a.send(
        side,
        "another assignor",
        &Request { server_assignor: Some("range".into()), ..a.next() },
    );
    side.ask_latest("the assignor", &describe_consumers(group));
    side.ask_all("a leaves", &a.bare(-1));
    side.ask_latest("empty", &describe_consumers(group));
    side.ask_latest("a commit to the empty group", &commit(group, &kept, &[(0, 1)]));
}

pub fn refusals(side: &mut Side) {
    let group = "consumer-refusals";
    let [topic] = topics(side, group);
    let mut a = Consumer::new(group, "a", &[&topic]);
    a.beat(side, "a joins");
    let changes: [Change<'_, Request>; _] = [
        ("a blank group id", &|it| it.group_id = " ".into()),
        ("a blank instance id", &|it| it.instance_id = Some("".into())),
        ("a blank rack", &|it| it.rack_id = Some("".into())),
        ("no rebalance timeout", &|it| it.rebalance_timeout_ms = -1),
        ("no list of partitions", &|it| it.topic_partitions = None),
        ("partitions", &|it| it.topic_partitions = Some(a.owned.clone())),
        ("no subscription", &|it| it.subscribed_topic_names = None),
        ("an unknown assignor", &|it| it.server_assignor = Some("mine".into())),
        ("epoch -3", &|it| it.member_epoch = -3),
        ("a pause with no instance id", &|it| it.member_epoch = -2),
        ("an unknown member", &|it| it.member_epoch = 2),
        ("an unknown leaver", &|it| it.member_epoch = -1),
        ("no id", &|it| (it.member_id, it.member_epoch) = ("".into(), 2)),
        ("an unknown instance", &|it| (it.instance_id, it.member_epoch) = (Some("i".into()), 2)),
        ("an unknown group", &|it| (it.group_id, it.member_epoch) = ("none".into(), 2)),
        ("leaving an unknown group", &|it| (it.group_id, it.member_epoch) = ("none".into(), -1)),
    ];
    for (label, change) in changes {
        let mut request = Consumer::new(group, "b", &[&topic]).join;
        change(&mut request);
        side.ask_all(label, &request);
    }
    for group in [group, "never-founded"] {
        let mut request = Consumer::new(group, "b", &[]).join;
        request.subscribed_topic_regex = Some("[".into());
        side.ask_latest(&format!("a bad regex in {group}"), &request);
    }
    side.ask_all("no such group", &describe_consumers("never-founded"));
    side.ask_all("no group id", &describe_consumers(""));
    side.ask_all("an id from the broker", &Consumer::new(group, "", &[]).join);
    Consumer::new(group, "c", &[&Topic::missing("none")]).beat(side, "a missing topic");
    Consumer::new(group, "d", &[]).beat(side, "one too many");
    a.beat(side, "a member of the full group");
    side.ask_latest("described", &describe_consumers(group));
}

pub fn static_members(side: &mut Side) {
    let group = "static-consumers";
    let [topic] = topics(side, group);
    let [mut old, mut new] =
        ["old", "new"].map(|id| Consumer::new(group, id, &[&topic]).fixed("i"));
    old.beat(side, "joins");
    new.beat(side, "the instance is taken");
    side.ask_latest("the holder joins again", &old.join);
    side.ask_latest("a stranger pauses", &new.bare(-2));
    side.ask_latest("pauses", &old.bare(-2));
    side.ask_latest("paused", &describe_consumers(group));
    old.beat(side, "a heartbeat while paused");
    new.beat(side, "returns");
    side.ask_latest("returned", &describe_consumers(group));
    old.beat(side, "fenced");
    side.ask_latest("a commit from epoch 0", &new.commit(&topic, 0));
    side.ask_latest("leaves for good", &new.bare(-1));
    side.ask_latest("gone", &describe_consumers(group));
}

pub fn changing_topics(side: &mut Side) {
    let group = "changing";
    let [first] = topics(side, group);
    let mut named = Consumer::new(group, "named", &[&first, &Topic::missing("changing-late")]);
    named.beat(side, "joins");
    let topics =
        vec![CreatePartitionsTopic { name: first.name.clone(), count: 3, assignments: None }];
    side.call(&CreatePartitionsRequest { topics, timeout_ms: TIMEOUT_MS, validate_only: false });
    side.create("changing-late", 2, &[]);
    named.beat(side, "more partitions, and a late topic");
    side.call(&delete_topics(&["changing-late"]));
    side.call(&edit(GROUP, group, &[("consumer.heartbeat.interval.ms", SET, Some("7000"))]));
    side.settle();
    named.beat(side, "a deleted topic, and a setting");
    named.beat(side, "has revoked");

    let group = "regex";
    let mut matching = Consumer::new(group, "matching", &[]);
    matching.join.subscribed_topic_regex = Some("changing-[0-9]".into());
    matching.beat(side, "joins by regex");
    await_epoch(side, group, 2);
    matching.beat(side, "the regex is resolved");
    side.ask_latest("described", &describe_consumers(group));
    let request = Request { subscribed_topic_regex: Some("".into()), ..matching.next() };
    matching.send(side, "drops the regex", &request);
    matching.beat(side, "has revoked all");
}

pub fn revocation_timeout(side: &mut Side) {
    let group = "stubborn";
    let [kept, moved] = topics(side, group);
    let (mut a, mut b) =
        (Consumer::new(group, "a", &[&kept, &moved]), Consumer::new(group, "b", &[&moved]));
    a.join.rebalance_timeout_ms = 100;
    a.beat(side, "a joins");
    b.beat(side, "b joins");
    a.beat(side, "a is told to revoke");
    await_epoch(side, group, b.epoch + 1);
    a.beat(side, "a is late");
    b.beat(side, "b gets it");
}

fn assignment(topics: &[&Topic], user_data: Option<Bytes>) -> Bytes {
    let first = |topic: &&Topic| TopicPartition {
        topic: topic.name.clone(),
        partitions: vec![PartitionIndex(0)],
    };
    let assigned_partitions = topics.iter().map(first).collect();
    encode_versioned(&ConsumerProtocolAssignment { assigned_partitions, user_data }, 3, i16::MAX)
}

fn lone_classic(side: &mut Side, mut member: Classic, share: &[u8]) -> Classic {
    member.join(side, &format!("{}: the classic member joins", member.join.group_id), 9);
    side.call(&member.sync(&[(&member, share)]));
    member
}

pub fn migration(side: &mut Side) {
    let group = "migration";
    let [kept, moved] = topics(side, group);
    let both = [&kept, &moved];
    let member = Classic::new(side, group, subscription(&both, &[]));
    let mut old = lone_classic(side, member, &assignment(&both, None));
    side.ask_all("a classic group", &describe_consumers(group));

    let mut new = Consumer::new(group, "new", &[&moved]);
    new.beat(side, "the upgrade");
    side.ask_latest("upgraded", &describe_consumers(group));
    side.ask_all("heartbeat before the rejoin", &old.heartbeat());
    side.ask_all("sync before the rejoin", &old.sync(&[]));
    side.ask_all("commit before the rejoin", &old.commit(&moved, 1));
    old.join.protocols[0].metadata = subscription(&both, &both);
    old.join(side, "rejoins with both", 9);
    side.ask_all("is told what to keep", &old.sync(&[]));
    side.ask_latest("must rejoin again", &old.heartbeat());
    new.beat(side, "the new member waits");
    old.join.protocols[0].metadata = subscription(&both, &[&kept]);
    old.join(side, "rejoins with one", 9);
    side.ask_latest("keeps it", &old.sync(&[]));
    side.ask_latest("is settled", &old.heartbeat());
    new.beat(side, "the new member gets the other");
    old.generation += 1;
    side.ask_latest("heartbeat of another generation", &old.heartbeat());
    side.ask_latest("commit of another generation", &old.commit(&kept, 1));
    old.generation -= 1;

    let mut stranger = Classic::new(side, group, "unreadable".into());
    stranger.join(side, "an unreadable subscription", 9);
    stranger.join.protocols[0].name = "other".into();
    side.ask_all("another protocol", &stranger.join);
    stranger.join.member_id = "new".into();
    side.ask_latest("a classic heartbeat for the new member", &stranger.heartbeat());
    let mut guest = Classic::new(side, group, subscription(&[], &[]));
    guest.join(side, "another classic member", 3);
    side.ask_latest("it leaves", &guest.leave());

    side.ask_latest("the downgrade", &new.bare(-1));
    side.ask_latest("no longer of consumers", &describe_consumers(group));
    side.ask_latest("downgraded", &describe_classic(group));
    side.ask_latest("heartbeat after the downgrade", &old.heartbeat());
    old.join(side, "leads again", 9);

    side.call(&old.leave());
    new.epoch = 0;
    new.beat(side, "an empty classic group is replaced");
    side.call(&new.bare(-1));
    Classic::new(side, group, "".into()).join(side, "an empty group of consumers is replaced", 9);
}

pub fn static_migration(side: &mut Side) {
    let group = "static-migration";
    let [topic] = topics(side, group);
    let classic = |side: &Side| Classic::new(side, group, subscription(&[&topic], &[])).fixed("i");
    let member = classic(side);
    let old = lone_classic(side, member, &assignment(&[&topic], None));
    let mut new = Consumer::new(group, "new", &[&topic]).fixed("i");
    new.beat(side, "restarts with the consumer protocol");
    side.ask_latest("the old one is fenced", &old.heartbeat());
    side.call(&new.bare(-2));
    let mut back = classic(side);
    back.join(side, "restarts with the classic protocol", 9);
    side.ask_latest("its assignment", &back.sync(&[]));
    side.ask_latest("no rebalance", &describe_classic(group));

    for (group, kind, metadata, share) in [
        ("not-consumers", "connect", subscription(&[], &[]), Bytes::new()),
        ("unreadable", "consumer", "?".into(), Bytes::new()),
        ("own-assignor", "consumer", subscription(&[], &[]), assignment(&[], Some("mine".into()))),
    ] {
        let mut member = Classic::new(side, group, metadata);
        member.join.protocol_type = kind.into();
        let member = lone_classic(side, member, &share);
        Consumer::new(group, "new", &[]).beat(side, &format!("no upgrade of {group}"));
        member.await_heartbeat(side, E::NONE);
    }
}
