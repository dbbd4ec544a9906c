//! What a broker's segment files hold, which consumers do not show.

use std::fs;

use harness::Broker;
use protocol::records::{BatchHeader, Compression};

use crate::PARTITIONS;

/// The header of every batch of a topic.
pub fn batches(broker: &Broker, topic: &str) -> Vec<BatchHeader> {
    let mut headers = Vec::new();
    for file in (0..PARTITIONS).flat_map(|partition| broker.segment_files(topic, partition, "log"))
    {
        let bytes = fs::read(&file).unwrap();
        let mut rest = &bytes[..];
        while !rest.is_empty() {
            let header = BatchHeader::parse(rest).expect("a segment holds only whole batches");
            rest = &rest[header.size_bytes()..];
            headers.push(header);
        }
    }
    assert!(!headers.is_empty(), "{topic} holds no batch");
    headers
}

/// Whether every batch of a topic is in one of these codecs.
pub fn is_all_in(broker: &Broker, topic: &str, codecs: &[Compression]) -> bool {
    batches(broker, topic).iter().all(|batch| codecs.contains(&batch.compression().unwrap()))
}

/// Requires that a producer did use `codec`: clients that doubt the broker quietly use none.
/// They also leave out compression where a batch would grow by it, so a few may be plain.
pub fn assert_produced_with(broker: &Broker, topic: &str, codec: Compression) {
    let (mut with_codec, mut plain) = (0, 0);
    for batch in batches(broker, topic) {
        match batch.compression() {
            Some(found) if found == codec => with_codec += batch.record_count,
            Some(Compression::None) => plain += batch.record_count,
            other => panic!("{topic} holds {other:?}, though {codec:?} was sent"),
        }
    }
    assert!(with_codec > plain, "{topic} holds {with_codec} records in {codec:?}, {plain} plain");
}
