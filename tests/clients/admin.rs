//! Each client's own admin interface.

use crate::driver::Driver;
use crate::start_broker;

fn check(admin: Driver) {
    let broker = start_broker(&[]);
    admin.create(&broker, &["first", "second", "third"]);
    admin.delete(&broker, &["second"]);
    assert_eq!(admin.list(&broker), ["first 4", "third 4"]);
}

#[test]
fn confluent_kafka_manages_topics() {
    check(Driver::ConfluentKafka);
}

#[test]
fn franz_go_manages_topics() {
    check(Driver::FranzGo);
}

#[test]
fn java_manages_topics() {
    check(Driver::Java);
}

#[test]
fn kafka_python_manages_topics() {
    check(Driver::KafkaPython);
}

#[test]
fn kafkajs_manages_topics() {
    check(Driver::KafkaJs);
}

#[test]
fn sarama_manages_topics() {
    check(Driver::Sarama);
}
