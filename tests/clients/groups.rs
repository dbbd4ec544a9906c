//! Every client's consumers in groups. At each step, `group` checks that no record is missed, that
//! none is read again once committed, and that no partition has two owners.

use crate::coordinators::{self, Key, committed_offsets, group_type};
use crate::create_topic;
use crate::driver::Driver;
use crate::group::Protocol::{self, Consumer, Cooperative, Eager};
use crate::rig::{Kind, Rig};

#[test]
fn of_java() {
    let mut rig = Rig::start(Driver::Java);
    rolls_to_the_consumer_protocol_and_back(&mut rig);
    check_every_protocol(&mut rig);
}

#[test]
fn of_confluent_kafka() {
    check_every_protocol(&mut Rig::start(Driver::ConfluentKafka));
}

harness::on_each_store!(of_franz_go);

fn of_franz_go(store: harness::Metadata) {
    check_every_protocol(&mut Rig::start_on(store, Driver::FranzGo));
}

#[test]
fn of_sarama() {
    members_come_and_go(&mut Rig::start(Driver::Sarama), &[Eager]);
}

#[test]
fn of_kafka_python() {
    members_come_and_go(&mut Rig::start(Driver::KafkaPython), &[Eager]);
}

/// Slow, since kafkajs finds a new coordinator only by joining as a new member, and the group then
/// waits for the old one's session to end.
#[test]
fn of_kafkajs() {
    members_come_and_go(&mut Rig::start(Driver::KafkaJs), &[Eager]);
}

fn check_every_protocol(rig: &mut Rig) {
    a_static_member_returns_without_a_rebalance(rig);
    a_regex_takes_in_a_new_topic(rig);
    members_come_and_go(rig, &[Eager, Cooperative, Consumer]);
}

fn members_come_and_go(rig: &mut Rig, protocols: &[Protocol]) {
    rig.begin("shared", protocols, "events");
    rig.add_topic("events");
    rig.join("a", Kind::Usual);
    rig.settle();
    rig.join("b", Kind::Usual);
    rig.join("c", Kind::Usual);
    rig.settle();
    assert_types(rig, |protocol| protocol == Consumer);
    rig.leave(&["a"]);
    rig.settle();

    // The members outlive their coordinator, and its successor knows them.
    kill_coordinator(rig);
    rig.settle();
    rig.join("d", Kind::Usual);
    rig.settle();
    coordinators::heal(&mut rig.cluster);

    // With nobody left to repeat them, the commits outlive a coordinator too.
    rig.leave(&["b", "c", "d"]);
    rig.feed();
    kill_coordinator(rig);
    for group in &rig.groups {
        assert_eq!(committed_offsets(rig.cluster.any_broker(), &group.name), group.committed);
    }
    rig.join("e", Kind::Usual);
    rig.settle();
    for group in &rig.groups {
        assert_eq!(group.losses, 0, "a living member was put out of {}", group.name);
    }

    rig.join_and_die("f");
    rig.settle();
}

fn a_static_member_returns_without_a_rebalance(rig: &mut Rig) {
    rig.begin("static", &[Eager, Consumer], "steady");
    rig.add_topic("steady");
    for member in ["a", "b"] {
        rig.join(member, Kind::Static);
        rig.settle();
    }
    let before = rig.member("a");

    rig.leave(&["b"]);
    rig.feed();
    rig.join("b", Kind::Static);
    rig.settle();

    assert_eq!(rig.member("a"), before, "the member that stayed was disturbed");
    rig.leave(&["a", "b"]);
}

fn a_regex_takes_in_a_new_topic(rig: &mut Rig) {
    rig.begin("regex", &[Cooperative, Consumer], "^news-[0-9]+$");
    rig.add_topic("news-1");
    rig.join("a", Kind::Usual);
    rig.join("b", Kind::Usual);
    rig.settle();

    create_topic(rig.cluster.any_broker(), "news-never", &[]);
    rig.add_topic("news-2");
    rig.settle();
    rig.leave(&["a", "b"]);
}

fn rolls_to_the_consumer_protocol_and_back(rig: &mut Rig) {
    rig.begin("rolling", &[Eager, Cooperative], "rolled");
    rig.add_topic("rolled");
    rig.join("a", Kind::Usual);
    rig.join("b", Kind::Usual);
    rig.settle();

    let upgraded = Kind::Speaking(Consumer);
    let steps = [
        ("c", upgraded, "a"),
        ("d", upgraded, "b"),
        ("e", Kind::Usual, "c"),
        ("f", Kind::Usual, "d"),
    ];
    for (new, kind, old) in steps {
        rig.join(new, kind);
        rig.settle();
        assert_types(rig, |_| true);
        rig.leave(&[old]);
        rig.settle();
    }
    assert_types(rig, |_| false);
    rig.leave(&["e", "f"]);
}

#[track_caller]
fn assert_types(rig: &Rig, is_consumer: impl Fn(Protocol) -> bool) {
    for group in &rig.groups {
        let expected = if is_consumer(group.protocol) { "consumer" } else { "classic" };
        assert_eq!(group_type(rig.cluster.any_broker(), &group.name), expected, "{}", group.name);
    }
}

#[track_caller]
fn kill_coordinator(rig: &mut Rig) {
    coordinators::kill(&mut rig.cluster, Key::Group(&rig.groups[0].name));
}
