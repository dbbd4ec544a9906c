//! Seeded random batches, held against the `kafka-protocol` crate's codec and against plain lists.

use fastrand::Rng;
use kafka_protocol::records as other;
use protocol::Offset;
use protocol::records::{Record, Search, TimestampSearch, TimestampType, crc32c};

use super::*;

/// Runs `check` on many seeds. The last one printed is the one that failed.
fn for_seeds(seeds: u64, check: impl Fn(&mut Rng)) {
    for seed in 0..seeds {
        println!("seed {seed}");
        check(&mut Rng::with_seed(seed));
    }
}

fn any_codec(rng: &mut Rng) -> Compression {
    rng.choice(Compression::ALL).unwrap()
}

fn any_bytes(rng: &mut Rng, max_bytes: usize) -> Option<Bytes> {
    let length = if rng.u8(..8) == 0 { rng.usize(..max_bytes) } else { rng.usize(..20) };
    (rng.u8(..5) > 0).then(|| (0..length).map(|_| rng.u8(..4)).collect())
}

fn any_records(rng: &mut Rng, max_bytes: usize) -> Vec<Record> {
    (0..rng.i64(1..40))
        .map(|offset| Record {
            offset: Offset(offset),
            timestamp_ms: NOW_MS + rng.i64(-1000..1000),
            key: any_bytes(rng, max_bytes),
            value: any_bytes(rng, max_bytes),
            headers: (0..rng.u8(..3))
                .map(|n| (n.to_string().into(), any_bytes(rng, 300)))
                .collect(),
        })
        .collect()
}

fn encode_with_other(records: &[Record], compression: Compression) -> Batch {
    let records: Vec<_> = records
        .iter()
        .map(|record| other::Record {
            transactional: false,
            control: false,
            delete_horizon: false,
            partition_leader_epoch: -1,
            producer_id: 7,
            producer_epoch: 0,
            timestamp_type: other::TimestampType::Creation,
            offset: record.offset.0,
            sequence: record.offset.0 as i32,
            timestamp: record.timestamp_ms,
            key: record.key.clone(),
            value: record.value.clone(),
            headers: (record.headers.iter().cloned())
                .map(|(name, value)| (name.try_into().unwrap(), value))
                .collect(),
        })
        .collect();
    let compression = match compression {
        Compression::None => other::Compression::None,
        Compression::Gzip => other::Compression::Gzip,
        Compression::Snappy => other::Compression::Snappy,
        Compression::Lz4 => other::Compression::Lz4,
        Compression::Zstd => other::Compression::Zstd,
    };
    let mut bytes = bytes::BytesMut::new();
    let options = other::RecordEncodeOptions { version: 2, compression };
    other::RecordBatchEncoder::encode(&mut bytes, &records, &options).unwrap();
    Batch::parse(bytes.freeze()).unwrap()
}

fn decode_with_other(batch: &Batch) -> Vec<Record> {
    let set = other::RecordBatchDecoder::decode(&mut batch.to_bytes()).unwrap();
    let convert = |record: other::Record| Record {
        offset: Offset(record.offset),
        timestamp_ms: record.timestamp,
        key: record.key,
        value: record.value,
        headers: record.headers.into_iter().map(|(name, value)| (name.into(), value)).collect(),
    };
    set.records.into_iter().map(convert).collect()
}

fn search(batch: &Batch, timestamp_ms: i64, min_offset: Offset) -> Result<Search, Rejection> {
    let mut search = TimestampSearch::new(batch.clone(), timestamp_ms, min_offset);
    loop {
        match search.step()? {
            Search::More => {}
            outcome => return Ok(outcome),
        }
    }
}

#[test]
fn the_crc_is_castagnolis() {
    assert_eq!(crc32c(b"123456789"), 0xe306_9283);
}

#[test]
fn another_codec_reads_what_is_built() {
    for_seeds(40, |rng| {
        let mut records = any_records(rng, 30_000);
        let mut builder = BatchBuilder::new(any_codec(rng));
        for record in &mut records {
            record.headers.clear();
            builder.push(record.timestamp_ms, record.key.as_deref(), record.value.as_deref());
        }
        let batch = builder.finish();
        assert_eq!(batch.header.next_offset(), Offset(records.len() as i64));
        assert_eq!(decode_with_other(&batch), records);
        assert_eq!(admit(&batch, &Rules::default()), Ok(batch));
    });
}

#[test]
fn records_survive_recompression_between_any_two_codecs() {
    for_seeds(3, |rng| {
        let records = any_records(rng, 50_000);
        for source in Compression::ALL {
            let sent = encode_with_other(&records, source);
            assert_eq!(sent.to_records().unwrap(), records);
            for target in Compression::ALL {
                let rules = Rules { compression: Some(target), ..Rules::default() };
                let stored = admit(&sent, &rules).unwrap();
                assert_eq!(stored.header.compression(), Some(target));
                assert_eq!(stored == sent, source == target);
                assert_eq!(decode_with_other(&stored), records);
            }
        }
    });
}

#[test]
fn a_search_finds_what_a_scan_of_the_records_finds() {
    for_seeds(60, |rng| {
        let timestamp_type =
            if rng.u8(..4) == 0 { TimestampType::LogAppendTime } else { TimestampType::CreateTime };
        let sent = encode_with_other(&any_records(rng, 30_000), any_codec(rng));
        let mut batch = admit(&sent, &Rules { timestamp_type, ..Rules::default() }).unwrap();
        batch.header.base_offset = Offset(100);
        let records = batch.to_records().unwrap();
        for _ in 0..10 {
            let time = rng.choice(&records).unwrap().timestamp_ms + rng.i64(-1..=1);
            let min_offset = Offset(rng.i64(90..130));
            let first = records.iter().find(|r| r.timestamp_ms >= time && r.offset >= min_offset);
            let expected = first.map_or(Search::Absent, |record| Search::Found {
                offset: record.offset,
                timestamp_ms: record.timestamp_ms,
            });
            assert_eq!(search(&batch, time, min_offset), Ok(expected));
        }
    });
}

#[test]
fn a_damaged_batch_is_refused_or_else_readable() {
    for_seeds(100, |rng| {
        let intact = encode_with_other(&any_records(rng, 100), any_codec(rng)).to_bytes();
        let rules = Rules { compression: rng.bool().then(|| any_codec(rng)), ..Rules::default() };
        for _ in 0..50 {
            let mut bytes = intact.to_vec();
            for _ in 0..rng.u8(1..4) {
                bytes[rng.usize(..intact.len())] = rng.u8(..);
            }
            let mut bytes = Bytes::from(bytes);
            // With a true CRC, the damage gets past the first check.
            if let Some(batch) = Batch::parse(bytes.clone()) {
                assert!(search(&batch, NOW_MS, Offset(0)).is_ok() || batch.to_records().is_err());
                bytes = edited(&batch, |_| {}).to_bytes();
            }
            if let (Ok(stored), _) = admit_counting(bytes, &rules) {
                assert!(stored.crc_is_valid());
                assert_eq!(stored.to_records().unwrap().len(), stored.header.record_count as usize);
            }
        }
    });
}
