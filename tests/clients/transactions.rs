//! Stock transactional producers, and what every consumer makes of their records.

use harness::{Broker, eventually};
use protocol::records::Compression;

use crate::coordinators::committed_offsets;
use crate::driver::{Driver, Isolation, assert_all_consume_with};
use crate::record::{Record, assert_same};
use crate::transactor::Transactor;
use crate::{PARTITIONS, create_topic, end_offset, start_broker};

#[test]
fn of_java() {
    check(Driver::Java);
}

#[test]
fn of_confluent_kafka() {
    check(Driver::ConfluentKafka);
}

#[test]
fn of_franz_go() {
    check(Driver::FranzGo);
}

fn check(driver: Driver) {
    let broker = start_broker(&[]);
    create_topic(&broker, "input", &[]);
    create_topic(&broker, "output", &[]);
    let input = Vec::from_iter((0..3).map(|offset| Record::text("input", 0, offset, "", "")));
    Driver::FranzGo.produce(&broker, Compression::None, &input);
    let consumed = || committed_offsets(&broker, "copiers").get(&("input".into(), 0)).copied();
    let mut client = Transactor::start(driver, &broker);
    let mut output = Output::default();

    client.run(&["open copier copier copiers input", "begin copier", "take copier"]);
    client.write("copier", &output.add("committed"));
    client.run(&["commit copier"]);
    output.await_marker(&broker);
    assert_eq!(consumed(), Some(1));

    client.run(&["begin copier", "take copier"]);
    client.write("copier", &output.add("aborted"));
    // What is committed behind an open transaction must wait for it.
    client.run(&["open zombie twin", "begin zombie"]);
    client.write("zombie", &output.add("committed"));
    client.run(&["commit zombie"]);
    output.await_marker(&broker);
    output.assert_stable_part(&broker, 1);
    client.run(&["abort copier"]);
    output.await_marker(&broker);
    assert_eq!(consumed(), Some(1));
    output.assert_stable_part(&broker, 2);

    client.run(&["begin zombie"]);
    client.write("zombie", &output.add("aborted"));
    client.run(&["open heir twin"]);
    output.await_marker(&broker);
    assert_eq!(client.answer("commit zombie"), "fenced");

    client.run(&["begin heir"]);
    client.write("heir", &output.add("aborted"));
    client.run(&["open last twin"]);
    output.await_marker(&broker);
    let refused = Record::text("output", 0, 0, "", "refused");
    assert_eq!(client.answer(&format!("write heir {}", refused.to_line())), "fenced");

    client.run(&["begin last"]);
    client.write("last", &output.add("committed"));
    client.run(&["commit last"]);
    output.await_marker(&broker);
    output.assert_stable_part(&broker, 3);

    Driver::FranzGo.produce(&broker, Compression::None, &output.add("plain"));
    assert_all_consume_with(&broker, Isolation::Committed, &output.visible());
    assert_same("FranzGo", &Driver::FranzGo.consume(&broker, &["output"]), &output.records);
}

/// What the topic should hold, alike in every partition. A record's value tells its fate.
#[derive(Default)]
struct Output {
    records: Vec<Record>,
    end: i64,
}

impl Output {
    fn add(&mut self, fate: &str) -> Vec<Record> {
        let record = |partition| Record::text("output", partition, self.end, "key", fate);
        let added: Vec<_> = (0..PARTITIONS).map(record).collect();
        self.records.extend_from_slice(&added);
        self.end += 1;
        added
    }

    /// Markers may be written after the producer has its answer.
    #[track_caller]
    fn await_marker(&mut self, broker: &Broker) {
        self.end += 1;
        eventually("the markers", || {
            (0..PARTITIONS).all(|index| {
                end_offset(broker, "output", index, Isolation::Uncommitted) == self.end
            })
        });
    }

    fn visible(&self) -> Vec<Record> {
        let is_aborted = |record: &Record| record.value.as_deref() == Some(b"aborted");
        self.records.iter().filter(|record| !is_aborted(record)).cloned().collect()
    }

    /// Requires that only the first so many committed transactions can be read.
    #[track_caller]
    fn assert_stable_part(&self, broker: &Broker, transactions: usize) {
        let expected = &self.visible()[..transactions * PARTITIONS as usize];
        let found = Driver::Kcat.consume_with(broker, Isolation::Committed, &["output"]);
        assert_same("Kcat", &found, expected);
    }
}
