//! Index files hold what Kafka's would.

use super::*;

fn offset_entries(rig: &Rig, base: i64) -> Vec<(u32, u32)> {
    let bytes = rig.machine.read_file(file(base, "index")).unwrap();
    bytes.chunks(8).map(|mut entry| (entry.get_u32(), entry.get_u32())).collect()
}

fn time_entries(rig: &Rig, base: i64) -> Vec<(i64, u32)> {
    let bytes = rig.machine.read_file(file(base, "timeindex")).unwrap();
    bytes.chunks(12).map(|mut entry| (entry.get_i64(), entry.get_u32())).collect()
}

/// Checks both indexes of a segment by Kafka's rules, and returns its batches.
pub(super) fn check_against_segment(rig: &Rig, base: i64, is_full: bool) -> Vec<Batch> {
    let mut rest = Bytes::from(rig.machine.read_file(file(base, "log")).unwrap());
    let (mut batches, mut offsets) = (Vec::new(), Vec::new());
    let (mut maxima, mut required) = (Vec::new(), Vec::new());
    let (mut position, mut unindexed_bytes) = (0, 0);
    while !rest.is_empty() {
        let batch = Batch::parse(rest.clone()).expect("a segment is whole batches");
        let (delta, size_bytes) =
            ((batch.header.last_offset().0 - base) as u32, batch.header.size_bytes());
        if batch.header.max_timestamp_ms > maxima.last().map_or(-1, |&(max_ms, _)| max_ms) {
            maxima.push((batch.header.max_timestamp_ms, delta));
        }
        if unindexed_bytes > rig.config.index_interval_bytes {
            offsets.push((delta, position));
            required.extend(maxima.last().copied());
            unindexed_bytes = 0;
        }
        position += size_bytes as u32;
        unindexed_bytes += size_bytes as u64;
        rest.advance(size_bytes);
        batches.push(batch);
    }
    required.extend(maxima.last().copied().filter(|_| is_full));
    assert_eq!(offset_entries(rig, base), offsets, "segment {base}");
    // A truncation may leave a further entry, for a maximum that was indexed after the cut.
    let times = time_entries(rig, base);
    assert!(times.is_sorted_by(|a, b| a < b), "{times:?}");
    assert!(times.iter().all(|entry| maxima.binary_search(entry).is_ok()), "{times:?}");
    assert!(required.iter().all(|entry| times.binary_search(entry).is_ok()), "{times:?}");
    batches
}

/// The figures are from the files of a Kafka 4.4 broker that was sent these batches.
#[test]
fn segments_and_indexes_are_those_that_kafka_wrote() {
    for batches_per_append in [1, 70] {
        let mut rig = Rig::new(0);
        rig.config =
            TopicConfig { index_interval_bytes: 1000, segment_ms: 25_000, ..Default::default() };
        let (log, mut end) = (rig.create(), Offset::ZERO);
        let next = |number: i64| {
            let first_ms = 1_000_000 + 1000 * number - if number % 11 >= 5 { 8000 } else { 0 };
            let timestamps_ms = Vec::from_iter(first_ms..=first_ms + number % 3);
            let value = vec![0; number as usize * 37 % 200];
            let batch = batch(end, LeaderEpoch(0), &timestamps_ms, &value);
            end = batch.header.next_offset();
            batch
        };
        for batches in Vec::from_iter((0..70).map(next)).chunks(batches_per_append) {
            rig.run(log.append(&appended(batches), &rig.config)).unwrap();
        }
        rig.checkpoint(&log);

        let size_bytes = |base| rig.machine.read_file(file(base, "log")).unwrap().len();
        let segments = Vec::from_iter(rig.bases("log").into_iter().map(|b| (b, size_bytes(b))));
        assert_eq!(segments, [(0, 6436), (49, 8658), (109, 4002)]);
        let offsets: [&[_]; 3] = [
            &[(11, 1083), (18, 2387), (29, 3465), (35, 4595), (42, 5693)],
            &[(7, 1172), (16, 2179), (23, 3474), (34, 4543), (40, 5667), (47, 6756), (58, 7819)],
            &[(11, 1636), (22, 2899)],
        ];
        assert_eq!([0, 49, 109].map(|base| offset_entries(&rig, base)), offsets);
        let times: [&[_]; 3] = [
            &[(1_004_001, 8), (1_014_002, 29), (1_015_000, 30), (1_024_000, 48)],
            &[(1_026_002, 4), (1_036_000, 23), (1_037_001, 25), (1_044_002, 40), (1_048_000, 47)],
            &[(1_059_002, 10)],
        ];
        assert_eq!([0, 49, 109].map(|base| time_entries(&rig, base)), times);
    }
}

#[test]
fn an_index_of_many_pages_is_searched_a_page_at_a_time() {
    let mut rig = Rig::new(0);
    rig.config = TopicConfig { index_interval_bytes: 0, ..TopicConfig::default() };
    let log = rig.create();
    (0..4).for_each(|_| rig.fill(&log, 450));
    rig.assert_holds(&log, 0..1800);
    for offset in [0, 511, 512, 513, 1024, 1799] {
        let before = rig.machine.bytes_read();
        let found = rig.run(log.search(offset * 1000 - 1)).unwrap().unwrap();
        assert_eq!(found.offset, Offset(offset));
        assert!(rig.machine.bytes_read() - before < 32 * 1024);
    }
    rig.run(log.truncate(Offset(700), |_| Bytes::new())).unwrap();
    rig.fill(&log, 600);
    rig.checkpoint(&log);
    assert_eq!(check_against_segment(&rig, 0, false).len(), 1300);
}

#[test]
fn a_full_index_rolls_its_segment() {
    let mut rig = Rig::new(0);
    rig.config =
        TopicConfig { index_interval_bytes: 0, segment_index_bytes: 48, ..TopicConfig::default() };
    let log = rig.create();
    (0..10).for_each(|_| rig.fill(&log, 1));
    assert_eq!(rig.bases("log"), [0, 4, 8]);
}
