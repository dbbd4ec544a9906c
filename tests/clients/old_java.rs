//! Old releases of Kafka's Java client. Kafka 4.4 serves none before 2.1.

use harness::Run;

use crate::driver::old_java;
use crate::start_broker;

/// What the program prints against Kafka 4.4 too.
const OUTCOMES: &str = "\
created again: TopicExistsException
partitions: 2
brokers: 1
setting: 9 DYNAMIC_TOPIC_CONFIG
none: 0 1
gzip: 2 3
snappy: 4 5
lz4: 6 7
zstd: 8 9
read: [none0, none1, gzip0, gzip1, snappy0, snappy1, lz40, lz41, zstd0, zstd1]
offset by time: 5
zombie: fenced
copied up to: {plain-0=1}
read_committed: [committed, last]
read_uncommitted: [committed, aborted, fenced, last, open]
copied up to: {plain-0=4}
alone: 2
together: Stable range [first[plain-0], second[plain-1]]
in use: GroupNotEmptyException
read up to: {plain-0=10, plain-1=0}
groups: [copiers]
log start: 4
has bytes: true
topics: [plain]
";

fn check(release: &str) {
    let broker = start_broker(&[]);
    let outcomes = old_java(release, &broker).run();
    assert_eq!(outcomes, format!("release: {release}\n{OUTCOMES}"));
}

#[test]
fn release_2_1_does_a_little_of_everything() {
    check("2.1.1");
}

#[test]
fn release_2_8_does_a_little_of_everything() {
    check("2.8.2");
}
