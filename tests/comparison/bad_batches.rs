//! Produce with batches that no sound producer makes.

use std::time::Duration;

use bytes::Bytes;
use protocol::messages::produce::ProduceRequest;
use protocol::records::{Batch, BatchBuilder, BatchHeader, Compression};
use protocol::{ErrorCode as E, LeaderEpoch, Offset};

use crate::batches::{THEN_MS, batch, edited, holding, idempotent, plain, raw_snappy};
use crate::requests::LATEST;
use crate::side::Side;

const MIB: usize = 1 << 20;

/// A record with no key and no value: its length, attributes, time, offset, key, value and headers.
const RECORD: &[u8] = b"\x0c\0\0\0\x01\x01\0";

pub fn malformed(side: &mut Side) {
    let topic = side.create("malformed", 1, &[]);
    let whole = plain(2).to_bytes();
    let joined = |tail: &[u8]| Bytes::from([&whole, tail].concat());
    let patched = |position: usize, patch: &[u8]| {
        let mut bytes = whole.to_vec();
        bytes[position..position + patch.len()].copy_from_slice(patch);
        Bytes::from(bytes)
    };
    let raw = |count, records: &[u8]| holding(Compression::None, count, records).to_bytes();
    let mut cases = vec![
        ("empty", Bytes::new()),
        ("five bytes", whole.slice(..5)),
        ("half a header", whole.slice(..30)),
        ("cut short", whole.slice(..whole.len() - 1)),
        ("two batches", joined(&whole)),
        ("a batch and a half", joined(&whole[..70])),
        ("a batch and zeros", joined(&[0; 20])),
        ("a negative length", patched(8, &(-1i32).to_be_bytes())),
        ("a length of 0", patched(8, &[0; 4])),
        ("magic 0", patched(16, &[0])),
        ("magic 1", patched(16, &[1])),
        ("magic 3", patched(16, &[3])),
        ("a wrong CRC", patched(17, &[0; 4])),
        ("a flipped bit", patched(whole.len() - 2, b"X")),
        ("no records", raw(0, b"")),
        ("fewer records than counted", raw(2, RECORD)),
        ("more records than counted", raw(1, &RECORD.repeat(2))),
        ("a record longer than its fields", raw(1, b"\x0e\0\0\0\x01\x01\0\0")),
        ("a record shorter than its fields", raw(1, b"\x0a\0\0\0\x01\x01\0")),
        ("a key beyond its record", raw(1, b"\x0c\0\0\0\x7e\x01\0")),
        ("a negative count of headers", raw(1, b"\x0c\0\0\0\x01\x01\x01")),
        ("a header with a null name", raw(1, b"\x10\0\0\0\x01\x01\x02\x01\x01")),
        ("a header with a null value", raw(1, b"\x12\0\0\0\x01\x01\x02\x02h\x01")),
        ("a producer without a sequence", idempotent(1, 0, -1, 1).to_bytes()),
    ];
    for (label, codec) in [
        ("not gzip", Compression::Gzip),
        ("not snappy", Compression::Snappy),
        ("not lz4", Compression::Lz4),
        ("not zstd", Compression::Zstd),
    ] {
        cases.push((label, holding(codec, 1, b"\x10 this is not compressed").to_bytes()));
    }
    // Frames whose blocks depend on each other, and whose header fails its checksum.
    for (label, flags) in [("linked lz4", b"\x40\x40\xc0"), ("lz4, a bad header", b"\x60\x40\0")] {
        let frame = [b"\x04\x22\x4d\x18", &flags[..], b"\x07\0\0\x80", RECORD, &[0; 4]].concat();
        cases.push((label, holding(Compression::Lz4, 1, &frame).to_bytes()));
    }
    for (label, bytes) in cases {
        side.ask_all(label, &topic.produce_bytes(&[(0, Some(bytes))]));
    }

    type Damage = fn(&mut BatchHeader);
    let damages: [(&str, Damage); 9] = [
        ("a base offset", |header| header.base_offset = Offset(5)),
        ("a leader epoch", |header| header.leader_epoch = LeaderEpoch(5)),
        ("too high a count", |header| header.record_count += 1),
        ("a negative count", |header| header.record_count = -1),
        ("too wide a span", |header| header.last_offset_delta += 1),
        ("too high a count and span", |h| (h.record_count, h.last_offset_delta) = (3, 2)),
        ("too low a count and span", |h| (h.record_count, h.last_offset_delta) = (1, 0)),
        ("a control batch", |header| header.attributes |= 1 << 5),
        ("an unknown attribute", |header| header.attributes |= 1 << 9),
    ];
    for codec in Compression::ALL {
        for (label, damage) in damages {
            let batch = edited(batch(codec, 2), |batch| damage(&mut batch.header));
            side.ask_all(&format!("{label}, {codec:?}"), &topic.produce(0, &batch));
        }
    }
    let unknown = edited(plain(1), |batch| batch.header.attributes = 7);
    side.ask_all("an unknown codec", &topic.produce(0, &unknown));
    side.ask_latest("the end", &topic.list_offsets(&[(0, LATEST)]));
    side.ask_latest("what was stored", &topic.fetch(&[(0, 0)]));
}

pub fn stricter(side: &mut Side) {
    let topic = side.create("stricter", 1, &[]);
    let snappy = |count, records: &[u8]| holding(Compression::Snappy, count, &raw_snappy(records));
    for (label, batch, kafka) in [
        ("wrong offset deltas", holding(Compression::None, 2, &RECORD.repeat(2)), E::NONE),
        ("wrong offset deltas, compressed", snappy(2, &RECORD.repeat(2)), E::UNKNOWN_SERVER_ERROR),
        ("a wrong record length, compressed", snappy(1, b"\x0a\0\0\0\x01\x01\0"), E::NONE),
    ] {
        let code = verdict(side, &topic.produce(0, &batch));
        side.differs(label, code, [kafka, E::INVALID_RECORD]);
    }

    let mut builder = BatchBuilder::default();
    (0..150).for_each(|_| builder.push(10 * THEN_MS, None, None));
    let response = side.call(&topic.produce(0, &builder.finish()));
    let count = response.responses[0].partition_responses[0].record_errors.len();
    side.differs("150 bad records", count, [150, 100]);

    let mut stub = plain(1).to_bytes()[..32].to_vec();
    stub[8..12].copy_from_slice(&20i32.to_be_bytes());
    let code = verdict(side, &topic.produce_bytes(&[(0, Some(stub.into()))]));
    side.differs("a length below a header's", code, [E::UNKNOWN_SERVER_ERROR, E::CORRUPT_MESSAGE]);

    // Kafka neither answers this nor closes the connection.
    let mut client = side.connect();
    if side.is_kafka() {
        client.stream().set_read_timeout(Some(Duration::from_millis(500))).unwrap();
    }
    let response = client.try_call(13, &topic.produce_bytes(&[(0, None)])).ok();
    let code = response.map(|it| it.responses[0].partition_responses[0].error_code);
    side.differs("null records", code, [None, Some(E::INVALID_RECORD)]);
}

fn verdict(side: &mut Side, request: &ProduceRequest) -> E {
    side.call(request).responses[0].partition_responses[0].error_code
}

pub fn ceilings(side: &mut Side) {
    let topic = side.create("ceilings", 1, &[("max.message.bytes", "8000000")]);
    for (label, batch) in [
        ("257 MiB of records", zstd_zeros(257, 20)),
        ("17 MiB of a zstd window", zstd_zeros(17, 25)),
        ("a snappy block of 65 MiB", snappy_zeros(65)),
    ] {
        let code = verdict(side, &topic.produce(0, &batch));
        side.differs(label, code, [E::NONE, E::INVALID_RECORD]);
    }
    let topic = side.create("below-ceilings", 1, &[]);
    side.ask_latest("a large window, little used", &topic.produce(0, &zstd_zeros(2, 25)));
}

fn varint(mut number: usize) -> Vec<u8> {
    let mut bytes = Vec::new();
    while number >= 0x80 {
        bytes.push(number as u8 | 0x80);
        number >>= 7;
    }
    bytes.push(number as u8);
    bytes
}

/// The start of a record that `zeros` zeros complete: its value, and a count of no headers.
fn record_start(index: usize, zeros: usize) -> Vec<u8> {
    let fields = [&[0, 0][..], &varint(2 * index), &[1], &varint(2 * (zeros - 1))].concat();
    [varint(2 * (fields.len() + zeros)), fields].concat()
}

/// Records of 1 MiB each, as literal and run-length blocks in one frame.
fn zstd_zeros(count: usize, window_log: u8) -> Batch {
    let block = |kind: usize, size: usize| (size << 3 | kind << 1).to_le_bytes()[..3].to_vec();
    let mut frame = vec![0x28, 0xb5, 0x2f, 0xfd, 0, (window_log - 10) << 3];
    for index in 0..count {
        let start = record_start(index, MIB);
        frame.extend([block(0, start.len()), start].concat());
        frame.extend([block(1, MIB / 8), vec![0]].concat().repeat(8));
    }
    frame.extend([1, 0, 0]);
    holding(Compression::Zstd, count as i32, &frame)
}

/// One record in one block: a literal that ends in a zero, and copies that repeat it.
fn snappy_zeros(mib: usize) -> Batch {
    let start = [record_start(0, mib * MIB + 1), vec![0]].concat();
    let copies = b"\xfe\x01\0".repeat(mib * MIB / 64);
    let block = [&varint(start.len() + mib * MIB), &raw_snappy(&start)[1..], &copies].concat();
    holding(Compression::Snappy, 1, &block)
}
