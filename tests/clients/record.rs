//! Records as the drivers read and print them, and a sample of awkward ones.

use std::ops::Range;
use std::time::SystemTime;

use crate::PARTITIONS;

#[derive(Clone, Debug, PartialEq)]
pub struct Record {
    pub topic: String,
    pub partition: i32,
    pub offset: i64,
    pub timestamp_ms: i64,
    pub key: Option<Vec<u8>>,
    pub value: Option<Vec<u8>>,
    pub headers: Vec<(String, Option<Vec<u8>>)>,
}

impl Record {
    pub fn text(topic: &str, partition: i32, offset: i64, key: &str, value: &str) -> Self {
        let (key, value) = (Some(key.into()), Some(value.into()));
        let timestamp_ms = now_ms();
        Self {
            topic: topic.into(),
            partition,
            offset,
            timestamp_ms,
            key,
            value,
            headers: Vec::new(),
        }
    }

    pub fn to_line(&self) -> String {
        let Self { topic, partition, offset, timestamp_ms, key, value, headers } = self;
        let line = format!(
            "{topic} {partition} {offset} {timestamp_ms} {} {}",
            encode(key),
            encode(value)
        );
        headers.iter().fold(line, |line, (name, value)| format!("{line} {name} {}", encode(value)))
    }

    pub fn from_line(line: &str) -> Self {
        let fields: Vec<_> = line.split(' ').collect();
        let [topic, partition, offset, timestamp_ms, key, value, headers @ ..] = &fields[..] else {
            panic!("not a record: {line:?}");
        };
        Self {
            topic: topic.to_string(),
            partition: partition.parse().unwrap(),
            offset: offset.parse().unwrap(),
            timestamp_ms: timestamp_ms.parse().unwrap(),
            key: decode(key),
            value: decode(value),
            headers: headers.chunks(2).map(|pair| (pair[0].into(), decode(pair[1]))).collect(),
        }
    }
}

/// A record for each of these offsets in every partition. Among them are null and empty keys and
/// values, repeated and empty headers, arbitrary bytes, and timestamps that go back and forth.
pub fn sample(topic: &str, offsets: Range<i64>) -> Vec<Record> {
    let mut random = fastrand::Rng::with_seed(offsets.start.cast_unsigned());
    let start_ms = now_ms() - 3_600_000;
    let places =
        offsets.flat_map(|offset| (0..PARTITIONS).map(move |partition| (partition, offset)));
    let records = places.map(|(partition, offset)| {
        // A repeated pattern, since some clients compress only where that saves space.
        let pattern: Vec<_> = (0..24).map(|_| random.u8(..)).collect();
        let key = match offset % 7 {
            1 => None,
            2 => Some(Vec::new()),
            _ => Some(format!("{topic}/{partition}/{offset}").into_bytes()),
        };
        let value = match offset % 11 {
            3 if key.is_some() => None,
            4 => Some(Vec::new()),
            // Several blocks of snappy or lz4, and more than most clients put in a batch.
            _ if (partition, offset) == (1, 20) => Some(pattern.repeat(6_000)),
            _ => Some(pattern.repeat(random.usize(5..40))),
        };
        let headers: &[_] = match offset % 5 {
            1 => &[("trace", "abc")],
            2 => &[("twice", "1"), ("twice", "2"), ("empty", "")],
            _ => &[],
        };
        let headers =
            headers.iter().map(|&(name, value)| (name.into(), Some(value.into()))).collect();
        let timestamp_ms = start_ms + offset * 100 + random.i64(0..1_000);
        Record { topic: topic.into(), partition, offset, timestamp_ms, key, value, headers }
    });
    records.collect()
}

/// Requires the same records, in the same order within each partition.
pub fn assert_same(reader: &str, found: &[Record], expected: &[Record]) {
    let [found, expected] = [found, expected].map(|records| {
        let mut records: Vec<_> = records.iter().collect();
        records.sort_by_key(|record| (&record.topic, record.partition));
        records
    });
    if let Some((found, expected)) = found.iter().zip(&expected).find(|(a, b)| a != b) {
        panic!(
            "{reader} read\n{:.2000}\ninstead of\n{:.2000}",
            found.to_line(),
            expected.to_line()
        );
    }
    assert_eq!(found.len(), expected.len(), "the number of records that {reader} read");
}

pub fn now_ms() -> i64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap().as_millis().try_into().unwrap()
}

fn encode(bytes: &Option<Vec<u8>>) -> String {
    let Some(bytes) = bytes else { return "null".into() };
    let digits = bytes.iter().flat_map(|byte| [byte >> 4, byte & 0xf]);
    digits.fold("x".into(), |mut field, digit| {
        field.extend(char::from_digit(digit.into(), 16));
        field
    })
}

fn decode(field: &str) -> Option<Vec<u8>> {
    let byte_at = |at| u8::from_str_radix(&field[at..at + 2], 16).unwrap();
    (field != "null").then(|| (1..field.len()).step_by(2).map(byte_at).collect())
}
