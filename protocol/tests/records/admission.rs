//! Each way in which a produced batch is refused or changed.

use protocol::records::TimestampType;
use protocol::{ProducerEpoch, ProducerId};

use super::*;

const INVALID: ErrorCode = ErrorCode::INVALID_RECORD;
const CORRUPT: ErrorCode = ErrorCode::CORRUPT_MESSAGE;

fn one() -> Batch {
    batch_of(Compression::None, 1, b"v")
}

#[track_caller]
fn check_bytes(parts: &[&[u8]], expected: ErrorCode) {
    let (result, _) = admit_counting(parts.concat().into(), &Rules::default());
    assert_eq!(result.unwrap_err().code, expected);
}

/// Checks both the path that is done at once and the one that takes steps.
#[track_caller]
fn check_header(edit: impl Fn(&mut BatchHeader), expected: ErrorCode) {
    for compression in [Compression::None, Compression::Lz4] {
        let batch = edited(&batch_of(compression, 2, b"v"), |batch| edit(&mut batch.header));
        assert_eq!(answer(&batch, &Rules::default()), expected, "{compression:?}");
    }
}

fn timed(compression: Compression, records: &[(i64, Option<&[u8]>)]) -> Batch {
    let mut builder = BatchBuilder::new(compression);
    for &(timestamp_ms, key) in records {
        builder.push(timestamp_ms, key, None);
    }
    builder.finish()
}

fn faults(batch: &Batch, rules: &Rules) -> (ErrorCode, Vec<i32>) {
    let rejection = admit(batch, rules).unwrap_err();
    (rejection.code, rejection.record_errors.iter().map(|(index, _)| *index).collect())
}

#[test]
fn anything_but_one_whole_batch_is_invalid() {
    let bytes = one().to_bytes();
    for length in 0..bytes.len() {
        check_bytes(&[&bytes[..length]], INVALID);
        assert_eq!(Batch::parse(bytes.slice(..length)), None);
    }
    check_bytes(&[&bytes, &bytes], INVALID);
}

#[test]
fn part_of_a_second_batch_is_dropped() {
    let bytes = one().to_bytes();
    let (result, _) = admit_counting([&bytes, &bytes[..30]].concat().into(), &Rules::default());
    assert_eq!(result, Ok(one()));
}

#[test]
fn an_impossible_length_is_corrupt() {
    for length in [-42, 5, 40] {
        check_bytes(&[&BatchHeader { length, ..one().header }.to_bytes()], CORRUPT);
    }
    check_bytes(&[&one().to_bytes(), &[0; 30]], CORRUPT);
}

#[test]
fn old_formats_are_invalid_and_unknown_ones_corrupt() {
    for (magic, expected) in [(0, INVALID), (1, INVALID), (3, CORRUPT), (-1, CORRUPT)] {
        check_header(|header| header.magic = magic, expected);
    }
}

#[test]
fn a_wrong_crc_is_corrupt() {
    for compression in Compression::ALL {
        let mut batch = batch_of(compression, 1, b"v");
        batch.header.crc ^= 1;
        assert!(!batch.crc_is_valid());
        assert_eq!(answer(&batch, &Rules::default()), CORRUPT);
    }
}

#[test]
fn the_base_offset_must_be_zero() {
    check_header(|header| header.base_offset.0 = 5, INVALID);
}

#[test]
fn the_count_must_match_the_offsets_and_the_records() {
    check_header(|header| header.last_offset_delta = 3, INVALID);
    for count in [-1, 0, 1, 3, i32::MAX] {
        check_header(|h| (h.record_count, h.last_offset_delta) = (count, count - 1), INVALID);
    }
}

#[test]
fn a_control_batch_is_invalid() {
    check_header(|header| header.attributes |= 1 << 5, INVALID);
}

#[test]
fn a_producer_id_needs_a_sequence() {
    check_header(|header| header.producer_id = ProducerId(0), INVALID);
    check_header(|h| (h.producer_id, h.base_sequence) = (ProducerId(0), 0), ErrorCode::NONE);
}

#[test]
fn an_unknown_codec_is_a_server_error() {
    check_header(|header| header.attributes = 5, ErrorCode::UNKNOWN_SERVER_ERROR);
}

#[test]
fn zstd_needs_produce_7() {
    let bytes = batch_of(Compression::Zstd, 1, b"v").to_bytes();
    let code = |version| {
        Admission::begin(bytes.clone(), &Rules::default(), version, NOW_MS).err().map(|r| r.code)
    };
    assert_eq!(code(6), Some(ErrorCode::UNSUPPORTED_COMPRESSION_TYPE));
    assert_eq!(code(7), None);
}

#[test]
fn size_is_judged_as_sent_and_before_the_crc() {
    let mut batch = batch_of(Compression::Gzip, 1, &[0; 6000]);
    let limit = |max_message_bytes| Rules { max_message_bytes, ..Rules::default() };
    assert_eq!(answer(&batch, &limit(batch.header.size_bytes())), ErrorCode::NONE);
    batch.header.crc ^= 1;
    assert_eq!(answer(&batch, &limit(batch.header.size_bytes() - 1)), ErrorCode::MESSAGE_TOO_LARGE);
}

#[test]
fn size_is_judged_again_after_recompression() {
    let compression = Some(Compression::None);
    let rules = Rules { max_message_bytes: 1000, compression, ..Rules::default() };
    let batch = batch_of(Compression::Gzip, 1, &[0; 6000]);
    assert_eq!(answer(&batch, &rules), ErrorCode::MESSAGE_TOO_LARGE);
}

#[test]
fn the_decompressed_limit_is_on_each_record_of_a_compressed_batch() {
    let rules = Rules { max_decompressed_bytes: 5000, ..Rules::default() };
    assert_eq!(answer(&batch_of(Compression::Gzip, 20, &[0; 4992]), &rules), ErrorCode::NONE);
    assert_eq!(answer(&batch_of(Compression::Gzip, 1, &[0; 4993]), &rules), INVALID);
    assert_eq!(answer(&batch_of(Compression::None, 1, &[0; 4993]), &rules), ErrorCode::NONE);
}

#[test]
fn a_malformed_record_is_invalid() {
    let code = |record: &[u8]| answer(&holding(Compression::None, 1, record), &Rules::default());
    assert_eq!(code(b"\x0c\0\0\0\x01\x01\0"), ErrorCode::NONE);
    for (what, record) in [
        ("a negative length", &b"\x01\0\0\0\x01\x01\0"[..]),
        ("a length short of the fields", b"\x0a\0\0\0\x01\x01\0"),
        ("a length beyond the fields", b"\x0e\0\0\0\x01\x01\0\0"),
        ("a key beyond the record", b"\x0c\0\0\0\x20\x01\0"),
        ("a negative header count", b"\x0c\0\0\0\x01\x01\x01"),
        ("a header without a name", b"\x10\0\0\0\x01\x01\x02\x01\x01"),
        ("an endless varint", &[0xff; 12]),
    ] {
        assert_eq!(code(record), INVALID, "{what}");
    }
}

#[test]
fn offset_deltas_must_count_up_from_zero() {
    let twice = [&one().records[..], &one().records].concat();
    let batch = holding(Compression::None, 2, &twice);
    assert_eq!(faults(&batch, &Rules::default()), (INVALID, vec![1]));
}

#[test]
fn a_compacted_topic_needs_keys() {
    let rules = Rules { compacted: true, ..Rules::default() };
    for compression in Compression::ALL {
        let batch = timed(compression, &[(NOW_MS, None), (NOW_MS, Some(b"")), (NOW_MS, None)]);
        assert_eq!(faults(&batch, &rules), (INVALID, vec![0, 2]));
    }
}

#[test]
fn only_the_first_hundred_faults_are_listed() {
    let batch = timed(Compression::None, &[(NOW_MS, None); 500]);
    let rules = Rules { compacted: true, ..Rules::default() };
    assert_eq!(faults(&batch, &rules), (INVALID, (0..100).collect()));
}

#[test]
fn timestamps_must_be_in_range_or_absent() {
    let rules =
        Rules { timestamp_before_max_ms: 10, timestamp_after_max_ms: 20, ..Rules::default() };
    let times = [NOW_MS - 10, NOW_MS - 11, NOW_MS + 20, NOW_MS + 21, -1, i64::MIN];
    let batch = timed(Compression::None, &times.map(|time| (time, None)));
    assert_eq!(faults(&batch, &rules), (ErrorCode::INVALID_TIMESTAMP, vec![1, 3, 5]));
    assert_eq!(faults(&batch, &Rules::default()), (ErrorCode::INVALID_TIMESTAMP, vec![5]));
}

#[test]
fn a_bad_timestamp_outranks_a_missing_key_in_another_record() {
    let rules = Rules { compacted: true, timestamp_before_max_ms: 0, ..Rules::default() };
    let batch = timed(Compression::None, &[(NOW_MS, None), (0, Some(b"k"))]);
    assert_eq!(faults(&batch, &rules), (ErrorCode::INVALID_TIMESTAMP, vec![0, 1]));
    assert_eq!(faults(&timed(Compression::None, &[(0, None)]), &rules), (INVALID, vec![0]));
}

#[test]
fn the_max_timestamp_is_taken_from_the_records() {
    for compression in Compression::ALL {
        let right = timed(compression, &[(5, None), (9, None), (7, None)]);
        let wrong = edited(&right, |batch| batch.header.max_timestamp_ms = -1);
        assert_eq!(admit(&wrong, &Rules::default()), Ok(right));
    }
}

#[test]
fn log_append_time_changes_only_the_header() {
    let rules = Rules { timestamp_type: TimestampType::LogAppendTime, ..Rules::default() };
    for compression in Compression::ALL {
        let sent = timed(compression, &[(5, None), (i64::MAX, None)]).to_bytes();
        let stored = admit_counting(sent.clone(), &rules).0.unwrap();
        assert!(stored.crc_is_valid());
        assert_eq!(stored.records.as_ptr(), sent[BatchHeader::BYTES..].as_ptr());
        let times: Vec<_> = stored.to_records().unwrap().iter().map(|r| r.timestamp_ms).collect();
        assert_eq!(times, [NOW_MS, NOW_MS]);
    }
}

#[test]
fn a_producer_cannot_claim_log_append_time() {
    let claimed = edited(&one(), |batch| batch.header.attributes |= 1 << 3);
    let rules = Rules { timestamp_type: TimestampType::LogAppendTime, ..Rules::default() };
    assert_eq!(faults(&claimed, &rules), (ErrorCode::INVALID_TIMESTAMP, vec![0]));
    assert_eq!(admit(&claimed, &Rules::default()), Ok(one()));
}

#[test]
fn recompression_keeps_the_producer_and_its_transaction() {
    let mut builder = BatchBuilder::default().producer(ProducerId(7), ProducerEpoch(3), i32::MAX);
    (0..3).for_each(|_| builder.push(NOW_MS, None, None));
    let sent = edited(&builder.finish(), |batch| batch.header.attributes |= 1 << 4);
    let rules = Rules { compression: Some(Compression::Zstd), zstd_level: 22, ..Rules::default() };
    let header = admit(&sent, &rules).unwrap().header;
    assert!(header.is_transactional());
    assert_eq!((header.producer_id, header.producer_epoch), (ProducerId(7), ProducerEpoch(3)));
    assert_eq!((header.base_sequence, header.last_sequence()), (i32::MAX, 1));
}
