//! Holds what nodes send each other to the bytes of the releases that they may run beside.
//!
//! A line of the file is a message's name and its bytes in version 0. No line may ever change.

use std::fmt::Debug;

use bytes::Bytes;
use protocol::messages::add_partitions_to_txn::{
    AddPartitionsToTxnRequest, AddPartitionsToTxnTransaction,
};
use protocol::messages::fetch::{FetchPartition, FetchRequest, PartitionData};
use protocol::messages::write_txn_markers::WriteTxnMarkersRequest;
use protocol::progress::{
    DescribeProgressRequest, DescribeProgressResponse, GroupProgress, TopicOffsets,
};
use protocol::{
    BrokerId, DecodeError, ErrorCode, Offset, PartitionIndex, Request, TopicId, Uuid, Wire,
};

use super::{Generation, Greeting, Hello, Purpose};

const PINNED: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/peer-messages.txt");

/// Requires that each value is written as its pinned bytes, and read back from them.
#[track_caller]
pub(crate) fn check<T: Wire + PartialEq + Debug>(name: &str, values: &[T]) {
    let encoded = Vec::from_iter(values.iter().map(|value| protocol::encode(value, 0)));
    check_bytes(name, &encoded);
    for (value, bytes) in values.iter().zip(encoded) {
        assert_eq!(protocol::decode(bytes, 0).as_ref(), Ok(value));
    }
}

/// The same for an enum, all of whose variants must be among the values.
#[track_caller]
pub(crate) fn check_variants<T: Wire + PartialEq + Debug>(name: &str, values: &[T]) {
    check(name, values);
    for number in 0..=u8::MAX {
        let read = protocol::decode::<T>(Bytes::from(vec![number]), 0);
        let exists = !matches!(read, Err(DecodeError::UnknownVariant { .. }));
        let is_pinned = values.iter().any(|value| protocol::encode(value, 0)[0] == number);
        assert_eq!(is_pinned, exists, "variant {number} of {name}");
    }
}

#[track_caller]
pub(crate) fn check_bytes(name: &str, messages: &[Bytes]) {
    let file = std::fs::read_to_string(PINNED).unwrap();
    let pinned = file.lines().filter(|line| line.split(' ').next() == Some(name));
    let lines = Vec::from_iter(messages.iter().map(|bytes| format!("{name} {bytes:x}")));
    assert!(pinned.eq(&lines), "earlier releases would not understand:\n{}", lines.join("\n"));
}

#[test]
fn the_greeting_is_as_released() {
    let hello = Hello {
        purpose: Purpose::Probe,
        node_id: BrokerId(1),
        cluster_id: Some("c".into()),
        incarnation: Uuid([2; 16]),
        directory_id: Uuid([3; 16]),
        generation: Generation { since_ms: 4 },
    };
    check_bytes("Greeting", &[Greeting { versions: 0..=5, hello }.encode()]);
    check_variants("Purpose", &[Purpose::Quorum, Purpose::Controller, Purpose::Probe]);
}

/// These connections agree on no version, so a newer one must wait for `shardlog.version`.
#[test]
fn requests_between_brokers_are_as_released() {
    let newest = [
        FetchRequest::VERSIONS,
        AddPartitionsToTxnRequest::VERSIONS,
        WriteTxnMarkersRequest::VERSIONS,
        DescribeProgressRequest::VERSIONS,
    ];
    assert_eq!(newest.map(|versions| *versions.end()), [18, 5, 2, 0]);

    let asked = FetchPartition { synced_offset: Offset(1), ..Default::default() };
    let answered = PartitionData { settled_offset: Offset(2), ..Default::default() };
    check_bytes("Fetch", &[protocol::encode(&asked, 18), protocol::encode(&answered, 18)]);

    let topic_ids = vec![TopicId(Uuid([1; 16]))];
    let question = AddPartitionsToTxnTransaction { topic_ids, ..Default::default() };
    check_bytes("AddPartitionsToTxn", &[protocol::encode(&question, 5)]);

    let request = DescribeProgressRequest { include_groups: true, topics: vec!["t".into()] };
    let ends = TopicOffsets { topic: "t".into(), offsets: vec![(PartitionIndex(1), Offset(2))] };
    let committed = vec![ends.clone()];
    let response = DescribeProgressResponse {
        error_code: ErrorCode(3),
        groups: vec![GroupProgress { id: "g".into(), state: "s".into(), members: 4, committed }],
        lacks_groups: true,
        high_watermarks: vec![ends],
    };
    check("DescribeProgress", &[(request, response)]);
}
