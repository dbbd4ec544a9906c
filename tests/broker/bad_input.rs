//! Frames, requests and batches that are wrong. Each costs its sender alone.

use std::fs;
use std::io::{self, Write};
use std::net::Shutdown;

use bytes::Bytes;
use harness::{Broker, Client};
use protocol::messages::alter_configs::{self, AlterConfigsRequest};
use protocol::messages::api_versions::ApiVersionsRequest;
use protocol::messages::create_partitions::{CreatePartitionsRequest, CreatePartitionsTopic};
use protocol::messages::create_topics::CreateTopicsRequest;
use protocol::messages::describe_log_dirs::{DescribableLogDirTopic, DescribeLogDirsRequest};
use protocol::messages::metadata::{MetadataRequest, MetadataRequestTopic};
use protocol::messages::produce::ProduceRequest;
use protocol::records::{Batch, BatchBuilder, BatchHeader, Compression, crc32c};
use protocol::{ErrorCode, Output, PartitionIndex, Request, encode_request};

use crate::launch::{proc_field, start};
use crate::requests::{
    self, BY_NAME, MIB, Requests, TOPIC, batch, batch_at, finish, noise, now_ms, outcomes, produce,
};

pub const SMALL_MEMORY: (&str, &str) = ("shard.memory.bytes", "4194304");

/// The same request in a frame of `size` bytes. What follows a request's body is ignored.
pub fn padded(mut frame: Vec<u8>, size: usize) -> Vec<u8> {
    frame.resize(4 + size, 0);
    frame[..4].copy_from_slice(&(size as i32).to_be_bytes());
    frame
}

#[test]
fn a_bad_frame_closes_its_own_connection_after_the_replies_before_it() {
    let broker = start(&[("socket.request.max.bytes", "1000000")]);
    let mut bystander = broker.connect();
    bystander.create_topic("t", 1, &[]);
    let whole = encode(BY_NAME, &produce("t", [(0, batch("never"))]));
    let frames: [&[u8]; 9] = [
        &[0, 0, 0, 0],
        &[0xff; 4],
        &1_000_001_i32.to_be_bytes(),
        b"GET / HTTP/1.1\r\n\r\n",
        // A header that is cut short, an unknown API, and an unknown version.
        &[0, 0, 0, 3, 0, 3, 0],
        &[0, 0, 0, 10, 0x7f, 0, 0, 0, 0, 0, 0, 1, 0, 0],
        &[0, 0, 0, 10, 0, 3, 0, 99, 0, 0, 0, 1, 0, 0],
        // Metadata for two billion topics.
        &[0, 0, 0, 14, 0, 3, 0, 1, 0, 0, 0, 1, 0, 0, 0x7f, 0xff, 0xff, 0xff],
        &padded(whole.clone(), whole.len() - 20),
    ];
    for (offset, frame) in (0..).zip(frames) {
        let mut client = broker.connect();
        let good = client.frame(BY_NAME, &produce("t", [(0, batch("a"))]));
        client.send_bytes(&[&good, frame].concat());
        assert_eq!(outcomes(client.receive::<ProduceRequest>()), [Ok(offset)]);
        client.expect_close();
    }
    broker.wait_for_line("a frame claims 1000001 bytes");
    assert_eq!(bystander.values(("t", 0)), ["a"; 9]);
}

#[test]
fn a_frame_that_its_sender_breaks_off_stores_nothing() {
    let broker = start(&[]);
    broker.connect().create_topic("t", 1, &[]);
    for size in [10, 200_000] {
        let frame = encode(BY_NAME, &produce("t", [(0, batch(noise(0, size)))]));
        for sent in [1, 5, frame.len() / 2, frame.len() - 1] {
            let mut client = broker.connect();
            client.send_bytes(&frame[..sent]);
            client.stream().shutdown(Shutdown::Write).unwrap();
            client.expect_close();
        }
    }
    assert_eq!(broker.connect().offsets(("t", 0)), (0, 0));
}

#[test]
fn frames_that_claim_much_and_send_little_leave_others_served() {
    const CLAIMS: usize = 400;
    let broker = start(&[]);
    let mut start_of_frame = vec![0; 1000];
    start_of_frame[..4].copy_from_slice(&(100 * MIB as i32).to_be_bytes());
    let mut claims: Vec<_> = (0..CLAIMS).map(|_| broker.connect()).collect();
    claims.iter_mut().for_each(|client| client.send_bytes(&start_of_frame));
    assert_both_shards_serve(&broker);
    assert!(peak_bytes(&broker, "VmPeak") < CLAIMS * 100 * MIB / 4);
}

#[test]
fn frames_that_stall_half_way_give_way_when_memory_is_short() {
    let broker = start(&[SMALL_MEMORY]);
    let frame = encode(BY_NAME, &produce("t", [(0, batch(noise(0, 40_000)))]));
    let mut stalled: Vec<_> = (0..200).map(|_| broker.connect()).collect();
    stalled.iter_mut().for_each(|client| client.send_bytes(&frame[..frame.len() / 2]));
    assert_both_shards_serve(&broker);
    broker.wait_for_line("a frame stalled");
}

#[test]
fn a_frame_larger_than_the_shards_memory_is_still_served() {
    let broker = start(&[SMALL_MEMORY, ("message.max.bytes", "10000000")]);
    broker.connect().create_topic("t", 1, &[]);
    let value = noise(0, 6 * MIB);
    broker.connect().append(("t", 0), &value);
    assert!(broker.connect().values(("t", 0)) == [value]);
}

#[test]
fn a_bad_batch_gets_its_error_and_nothing_of_it_is_stored() {
    let broker = start(&[]);
    let mut client = broker.connect();
    client.create_topic("t", 2, &[]);
    let mut flipped = batch("value").to_vec();
    *flipped.last_mut().unwrap() ^= 1;
    let cases = [
        (flipped.into(), ErrorCode::CORRUPT_MESSAGE),
        (batch(noise(0, 2 * MIB)), ErrorCode::MESSAGE_TOO_LARGE),
        (Bytes::new(), ErrorCode::INVALID_RECORD),
        ([batch("a"), batch("b")].concat().into(), ErrorCode::INVALID_RECORD),
        (resealed(|header| header.record_count = 2), ErrorCode::INVALID_RECORD),
        (resealed(|header| header.last_offset_delta = 5), ErrorCode::INVALID_RECORD),
        (resealed(|header| header.attributes = 1 << 5), ErrorCode::INVALID_RECORD),
    ];
    for (offset, (bad, error)) in (0..).zip(cases) {
        let response = client.call(BY_NAME, &produce("t", [(0, bad), (1, batch("good"))]));
        assert_eq!(outcomes(response), [Err(error), Ok(offset)]);
    }
    for codec in 1..8 {
        let not_compressed = resealed(|header| header.attributes = codec);
        assert!(client.try_append(("t", 0), not_compressed).is_err());
    }
    assert_eq!(fs::read(&broker.segment_files("t", 0, "log")[0]).unwrap(), b"");
}

#[test]
fn a_decompression_bomb_is_refused() {
    let broker = start(&[("max.decompressed.message.bytes", "100000")]);
    let mut client = broker.connect();
    client.create_topic("t", 1, &[]);
    for codec in &Compression::ALL[1..] {
        let bomb = finish(BatchBuilder::new(*codec), now_ms(), vec![0; 4 * MIB]);
        assert_eq!(client.try_append(("t", 0), bomb), Err(ErrorCode::INVALID_RECORD), "{codec:?}");
    }
    assert_eq!(fs::read(&broker.segment_files("t", 0, "log")[0]).unwrap(), b"");
}

#[test]
fn mutated_requests_of_every_api_never_stop_the_broker() {
    const MUTANTS_PER_SAMPLE: usize = 16;
    let mut broker = start(&[]);
    let mut client = broker.connect();
    client.create_topic("t", 2, &[]);
    (0..2).for_each(|index| _ = client.append(("t", index), "a"));
    let mut random = fastrand::Rng::with_seed(3);

    let mut samples = valid_requests();
    // Small numbers often spell a request, so this reaches the APIs that have no sample too.
    for api in client.call(0, &ApiVersionsRequest::default()).api_keys {
        for version in api.min_version..=api.max_version {
            let mut frame =
                [[0; 2], [0; 2], api.api_key.0.to_be_bytes(), version.to_be_bytes()].concat();
            frame.extend([0, 0, 0, 1, 0, 0, 0]);
            frame.extend((0..60).map(|_| [0, 0, 0, 1, 1, 2][random.usize(..6)]));
            samples.push(frame);
        }
    }
    for sample in samples {
        let mut senders = Vec::new();
        for _ in 0..MUTANTS_PER_SAMPLE {
            let sender = broker.connect();
            sender.stream().write_all(&mutate(&sample, &mut random)).unwrap();
            // It fails if the broker has closed the connection already.
            _ = sender.stream().shutdown(Shutdown::Write);
            senders.push(sender);
        }
        for sender in senders {
            let ended = io::copy(&mut sender.stream(), &mut io::sink()).map_err(|e| e.kind());
            assert!(matches!(ended, Ok(_) | Err(io::ErrorKind::ConnectionReset)), "{sample:x?}");
        }
        assert!(broker.is_running(), "a mutant of {sample:x?} stopped the broker");
    }
    client.assert_served();
    broker.stop();
    broker.restart();
    broker.connect().assert_served();
}

/// A frame for each version of the APIs that act on a topic.
fn valid_requests() -> Vec<Vec<u8>> {
    fn versions<R: Request>(request: R) -> Vec<Vec<u8>> {
        R::VERSIONS.map(|version| encode(version, &request)).collect()
    }
    let name = || "t".into();
    let topic = MetadataRequestTopic { name: Some(name()), ..Default::default() };
    let grown = CreatePartitionsTopic { name: name(), count: 3, assignments: None };
    let stored = DescribableLogDirTopic { topic: name(), partitions: vec![PartitionIndex(0)] };
    let config =
        alter_configs::AlterableConfig { name: "segment.ms".into(), value: Some("100".into()) };
    let resource = alter_configs::AlterConfigsResource {
        resource_type: TOPIC,
        resource_name: name(),
        configs: vec![config],
    };
    // Only validated, since a mutant may ask for thousands of partitions.
    let (validate_only, timeout_ms) = (true, 1000);
    let created = requests::create_topic("new", 2, &[("retention.ms", "1000")]);
    [
        versions(produce("t", [(0, batch_at(1 << 40, "a")), (1, batch_at(1 << 40, "b"))])),
        versions(requests::fetch("t", [(0, 0), (1, 1)])),
        versions(requests::list_offset(("t", 0), 5)),
        versions(MetadataRequest { topics: Some(vec![topic]), ..Default::default() }),
        versions(CreateTopicsRequest { validate_only, ..created }),
        versions(CreatePartitionsRequest { topics: vec![grown], timeout_ms, validate_only }),
        versions(DescribeLogDirsRequest { topics: Some(vec![stored]) }),
        versions(requests::describe_setting((TOPIC, "t"), "segment.ms")),
        versions(requests::set_setting((TOPIC, "t"), "retention.bytes", "1000")),
        versions(AlterConfigsRequest { resources: vec![resource], validate_only: false }),
        versions(requests::delete_records(("t", 0), 1)),
        versions(requests::delete_topic("t")),
    ]
    .concat()
}

/// Changes what follows the API's key and version, and keeps the size true.
fn mutate(sample: &[u8], random: &mut fastrand::Rng) -> Vec<u8> {
    const EXTREMES: [&[u8]; 6] =
        [&[0xff; 8], &[0xff; 4], &[0x7f, 0xff, 0xff, 0xff], &[0x80, 0, 0, 0], &[0], &[1]];
    let mut frame = sample.to_vec();
    for _ in 0..random.usize(1..3) {
        let place = random.usize(12..frame.len());
        match random.u8(..8) {
            0 => frame.truncate(place + 1),
            1 => frame.insert(place, random.u8(..)),
            2 | 3 => frame[place] ^= 1 << random.u8(..8),
            _ => {
                let extreme = EXTREMES[random.usize(..EXTREMES.len())];
                frame[place..].iter_mut().zip(extreme).for_each(|(byte, new)| *byte = *new);
            }
        }
    }
    let size = frame.len() - 4;
    padded(frame, size)
}

fn encode<R: Request>(version: i16, request: &R) -> Vec<u8> {
    let mut output = Output::default();
    encode_request(&mut output, version, 0, "", request);
    output.bytes.into()
}

/// A batch whose header lies, under a checksum that is right.
fn resealed(change: impl FnOnce(&mut BatchHeader)) -> Bytes {
    const CHECKSUMMED_FROM: usize = 21;
    let mut batch = Batch::parse(batch("value")).unwrap();
    change(&mut batch.header);
    batch.header.crc = crc32c(&batch.to_bytes()[CHECKSUMMED_FROM..]);
    batch.to_bytes()
}

#[track_caller]
fn assert_both_shards_serve(broker: &Broker) {
    [broker.connect(), broker.connect()].iter_mut().for_each(Client::assert_served);
}

fn peak_bytes(broker: &Broker, name: &str) -> usize {
    let field = proc_field(&format!("/proc/{}/status", broker.pid()), name);
    field.trim_end_matches(" kB").parse::<usize>().unwrap() * 1024
}
