//! Small requests that decode, decompress or answer into far more, from many clients at once.

use bytes::Bytes;
use harness::{Client, eventually};
use protocol::messages::describe_configs::{DescribeConfigsRequest, DescribeConfigsResource};
use protocol::messages::fetch::FetchRequest;
use protocol::messages::list_groups::ListGroupsRequest;
use protocol::messages::offset_commit::{
    OffsetCommitRequest, OffsetCommitRequestPartition, OffsetCommitRequestTopic,
};
use protocol::messages::offset_fetch::{OffsetFetchRequest, OffsetFetchRequestGroup};
use protocol::messages::produce::ProduceRequest;
use protocol::records::{Batch, BatchBuilder, Compression, crc32c};
use protocol::{ErrorCode, PartitionIndex};

use super::Capped;
use super::every_request::wait_for_coordinators;
use crate::requests::{
    BY_NAME, MIB, Requests, THIS_BROKER, batch, fetch, fetched, outcomes, produce,
};

#[test]
fn a_request_that_names_a_million_partitions_closes_only_its_connection() {
    let capped = Capped::start(&[]);
    let long_name = "t".repeat(32_000);
    // An overlong name makes each partition cost as much as many.
    for (topic, count) in [("t", 1_000_000), (&long_name, 10_000)] {
        let mut client = capped.broker.connect();
        client.send(BY_NAME, &produce(topic, (0..count).map(|index| (index, Bytes::new()))));
        client.expect_close();
    }
    capped.broker.wait_for_line("a request may have 250000");
    capped.assert_recovers(0);
}

#[test]
fn requests_that_name_many_partitions_take_turns_and_are_all_answered() {
    const PARTITIONS: i32 = 10_000;
    let capped = Capped::start(&[]);
    capped.broker.connect().create_topic("t", 2, &[]);
    // The first two exist, so each request waits for both shards with all that it has decoded.
    let reading = fetch("t", (0..PARTITIONS).map(|index| (index, 0)));
    let value = |index| if index < 2 { batch("a") } else { Bytes::new() };
    let writing = produce("t", (0..PARTITIONS).map(|index| (index, value(index))));
    let ask = |number, mut client: Client| match number / 2 % 2 {
        0 => fetched(client.call::<FetchRequest>(BY_NAME, &reading)).len(),
        _ => outcomes(client.call(BY_NAME, &writing)).len(),
    };
    std::thread::scope(|scope| {
        for number in 0..16 {
            let broker = &capped.broker;
            scope.spawn(move || assert_eq!(ask(number, broker.connect()), PARTITIONS as usize));
        }
    });
    capped.assert_recovers(0);
}

#[test]
fn large_answers_that_are_never_read_give_way_and_small_ones_pass() {
    const DEAF: usize = 100;
    let capped = Capped::start(&[]);
    let resource = DescribeConfigsResource {
        resource_type: THIS_BROKER.0,
        resource_name: THIS_BROKER.1.into(),
        configuration_keys: None,
    };
    let request = DescribeConfigsRequest {
        resources: vec![resource; 20],
        include_synonyms: true,
        include_documentation: true,
    };
    let frame = capped.deaf(&[]).frame(4, &request);
    let answer_bytes = capped.deaf(&frame).try_receive_frame().unwrap().len();
    assert!(DEAF * answer_bytes > 2 * super::BUDGET_BYTES, "{answer_bytes}");

    let deaf = Vec::from_iter((0..DEAF).map(|_| capped.deaf(&frame)));
    for mut client in [capped.broker.connect(), capped.broker.connect()] {
        assert_eq!(client.setting(THIS_BROKER, "node.id"), "1");
        client.assert_served();
    }
    eventually("some to be closed", || capped.metric("shardlog_shed_connections_total") > 0);
    drop(deaf);
    assert_eq!(capped.broker.connect().call(4, &request).results.len(), 20);
    capped.assert_recovers(0);
}

#[test]
fn acknowledgements_that_are_never_read_give_way() {
    let capped = Capped::start(&[]);
    capped.broker.connect().create_topic("t", 1, &[]);
    // Each gets an error with a message.
    let request = produce("t", (0..8000).map(|_| (0, Bytes::new())));
    let frame = capped.deaf(&[]).frame(BY_NAME, &request);
    let deaf = Vec::from_iter((0..16).map(|_| capped.deaf(&frame)));
    capped.broker.wait_for_line("is not being read");
    capped.assert_served();
    drop(deaf);
    capped.assert_recovers(0);
}

#[test]
fn one_produce_is_told_of_few_bad_records() {
    let capped = Capped::start(&[]);
    let mut client = capped.broker.connect();
    client.create_topic("t", 1, &[("cleanup.policy", "compact")]);
    let mut keyless = BatchBuilder::default();
    (0..100).for_each(|_| keyless.push(0, None, None));
    let keyless = keyless.finish().to_bytes();
    let response = client.call(BY_NAME, &produce("t", (0..4).map(|_| (0, keyless.clone()))));
    let answers = response.responses[0].partition_responses.iter();
    let answers = Vec::from_iter(answers.map(|it| (it.error_code, it.record_errors.len())));
    assert_eq!(answers, [100, 100, 0, 0].map(|count| (ErrorCode::INVALID_RECORD, count)));
}

#[test]
fn few_batches_are_halfway_through_a_codec_at_once() {
    const PRODUCERS: usize = 64;
    const WINDOW_BYTES: usize = 8 * MIB;
    let capped = Capped::start(&[]);
    capped.broker.connect().create_topic("t", 1, &[]);
    let request = produce("t", [(0, zeros_in_zstd(WINDOW_BYTES))]);
    let mut producers = Vec::from_iter((0..PRODUCERS).map(|_| capped.broker.connect()));
    producers.iter_mut().for_each(|client| client.send(BY_NAME, &request));
    for mut client in producers {
        assert!(outcomes(client.receive::<ProduceRequest>())[0].is_ok());
    }
    capped.assert_recovers(2 * 4 * (WINDOW_BYTES + MIB));
}

/// A sound batch of a few hundred bytes, whose one record fills a window of this size.
fn zeros_in_zstd(window_bytes: usize) -> Bytes {
    const HEAD_BYTES: usize = 32;
    const BLOCK_BYTES: usize = 128 * 1024;
    const CHECKSUMMED_FROM: usize = 21;
    let mut batch = Batch::parse(batch(vec![0; window_bytes])).unwrap();
    let block = |is_run: bool, len: usize, is_last: bool| {
        (len << 3 | usize::from(is_run) << 1 | usize::from(is_last)).to_le_bytes()[..3].to_vec()
    };
    let mut frame = vec![0x28, 0xb5, 0x2f, 0xfd, 0, (window_bytes.ilog2() as u8 - 10) << 3];
    frame.extend(block(false, HEAD_BYTES, false));
    frame.extend(&batch.records[..HEAD_BYTES]);
    for zeros in batch.records[HEAD_BYTES..].chunks(BLOCK_BYTES) {
        frame.extend(block(true, zeros.len(), false));
        frame.push(0);
    }
    frame.extend(block(false, 0, true));
    batch.header.length += frame.len() as i32 - batch.records.len() as i32;
    (batch.header.attributes, batch.records) = (Compression::Zstd as i16, frame.into());
    batch.header.crc = crc32c(&batch.to_bytes()[CHECKSUMMED_FROM..]);
    batch.to_bytes()
}

#[test]
fn groups_are_listed_across_pages_and_described_up_to_a_bound() {
    const GROUPS: usize = 1100;
    const LARGE: usize = 40;
    let capped = Capped::start(&[("offset.metadata.max.bytes", "30000")]);
    let mut client = capped.broker.connect();
    client.create_topic("t", 30, &[]);
    wait_for_coordinators(&mut client);
    let id = |number| format!("{number:04}");
    for number in 0..GROUPS {
        let (count, text) = if number < LARGE { (30, "m".repeat(30_000)) } else { (1, "".into()) };
        let partition = |index| OffsetCommitRequestPartition {
            partition_index: PartitionIndex(index),
            committed_metadata: Some(text.as_str().into()),
            ..Default::default()
        };
        let partitions = (0..count).map(partition).collect();
        let topic = OffsetCommitRequestTopic { name: "t".into(), partitions, ..Default::default() };
        let (group_id, topics) = (id(number).into(), vec![topic]);
        let response =
            client.call(8, &OffsetCommitRequest { group_id, topics, ..Default::default() });
        assert_eq!(response.topics[0].partitions[0].error_code, ErrorCode::NONE);
    }
    let listed = client.call_latest(&ListGroupsRequest::default()).groups;
    let mut listed = Vec::from_iter(listed.iter().map(|it| it.group_id.to_string()));
    listed.sort();
    assert_eq!(listed, Vec::from_iter((0..GROUPS).map(id)));

    let whole = |number| OffsetFetchRequestGroup {
        group_id: id(number).into(),
        topics: None,
        ..Default::default()
    };
    let request =
        OffsetFetchRequest { groups: (0..LARGE).map(whole).collect(), ..Default::default() };
    let codes = Vec::from_iter(client.call(8, &request).groups.iter().map(|it| it.error_code));
    assert_eq!(codes, [&[ErrorCode::NONE; 38][..], &[ErrorCode::POLICY_VIOLATION; 2]].concat());
}
