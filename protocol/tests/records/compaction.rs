//! Walking over a batch's keys, and rewriting it with some of its records.

use std::hash::Hasher;

use protocol::records::{KeyWalk, Marker, Outcome, Record, Selection, Sieve, TimestampType};
use protocol::{ProducerEpoch, ProducerId};

use super::*;

/// A hasher that keeps what it is given.
#[derive(Clone, Default)]
struct Spelled(Vec<u8>);

impl Hasher for Spelled {
    fn write(&mut self, bytes: &[u8]) {
        self.0.extend_from_slice(bytes);
    }

    fn finish(&self) -> u64 {
        self.0.len() as u64
    }
}

/// Keys and values of every kind, some longer than any step.
fn varied(compression: Compression) -> Batch {
    let mut builder = BatchBuilder::new(compression);
    for number in 0..3000_usize {
        let field = |prime: usize| match number % prime {
            0 => None,
            1 if number < 40 => Some(Vec::from_iter((0..70_000).map(|at| (at * number / 7) as u8))),
            len => Some(vec![number as u8; len - 1]),
        };
        let timestamp_ms = NOW_MS + (number as i64 * 7919) % 20_000 - 10_000;
        builder.push(timestamp_ms, field(11).as_deref(), field(13).as_deref());
    }
    builder.finish()
}

/// Also returns the largest piece of output.
fn sift(batch: &Batch, stays: impl Fn(&Record) -> bool, horizon_ms: Option<i64>) -> (Batch, usize) {
    let mut selection = Selection::default();
    batch.to_records().unwrap().iter().for_each(|it| selection.push(it.timestamp_ms, stays(it)));
    let mut sieve = Sieve::new(batch, selection, horizon_ms, &Rules::default()).unwrap();
    let (mut records, mut piece_bytes_max) = (Vec::new(), 0);
    loop {
        let sifted = sieve.step().unwrap();
        piece_bytes_max = sifted.records.len().max(piece_bytes_max);
        records.extend(sifted.records);
        if let Some(header) = sifted.header {
            let bytes = Batch { header, records: records.into() }.to_bytes();
            assert_eq!(header.size_bytes(), bytes.len());
            return (Batch::parse(bytes).filter(Batch::crc_is_valid).unwrap(), piece_bytes_max);
        }
    }
}

#[test]
fn a_walk_shows_each_key_whole() {
    for batch in Compression::ALL.map(varied).iter().flat_map(|it| [it.clone(), it.emptied()]) {
        let (mut walk, mut seen) = (KeyWalk::new(&batch, Spelled::default()).unwrap(), Vec::new());
        while walk.step(|record| seen.push(record)).unwrap() {}
        let seen = seen
            .into_iter()
            .map(|it| (it.offset, it.timestamp_ms, it.key.map(|key| key.0), it.has_value));
        let records = batch.to_records().unwrap().into_iter();
        assert!(seen.eq(records.map(|it| (
            it.offset,
            it.timestamp_ms,
            it.key.map(Vec::from),
            it.value.is_some()
        ))));
    }
}

#[test]
fn a_sifted_batch_has_the_chosen_records_unchanged_and_keeps_its_horizon() {
    for (codec, horizon_ms) in
        Compression::ALL.into_iter().zip([Some(NOW_MS + (1 << 40)), None].into_iter().cycle())
    {
        let mut batch = varied(codec);
        for (divisor, given_ms) in [(2, horizon_ms), (3, horizon_ms.map(|_| 5))] {
            let stays = |record: &Record| record.offset.0 % divisor == 1;
            let mut expected = batch.to_records().unwrap();
            expected.retain(stays);
            batch = sift(&batch, stays, given_ms).0;
            let header = &batch.header;
            assert!(batch.to_records().unwrap() == expected, "{codec:?}");
            assert_eq!((header.compression(), header.last_offset_delta), (Some(codec), 2999));
            assert_eq!(header.delete_horizon_ms(), horizon_ms);
            assert_eq!(
                expected.iter().map(|it| it.timestamp_ms).max(),
                Some(header.max_timestamp_ms)
            );
        }
    }
}

#[test]
fn a_marker_is_still_one_with_a_horizon_and_still_a_control_batch_when_emptied() {
    let marker = Marker { outcome: Outcome::Commit, coordinator_epoch: 3 };
    let batch = marker.to_batch(ProducerId(7), ProducerEpoch(1), NOW_MS);
    assert_eq!((batch.header.attributes, batch.marker()), (0x30, Some(marker)));
    assert_eq!(sift(&batch, |_| true, Some(7)).0.marker(), Some(marker));
    assert_eq!((batch.emptied().header.attributes, batch.emptied().marker()), (0x30, None));
}

#[test]
fn the_brokers_timestamp_survives() {
    let rules = Rules { timestamp_type: TimestampType::LogAppendTime, ..Rules::default() };
    let batch = admit(&varied(Compression::Lz4), &rules).unwrap();
    let records = sift(&batch, |_| true, Some(7)).0.to_records().unwrap();
    assert!(records.iter().all(|record| record.timestamp_ms == NOW_MS));
}

#[test]
fn a_large_record_leaves_in_small_pieces() {
    let mut state = 1_u32;
    let noise = (0..1 << 20).map(|_| {
        state = state.wrapping_mul(1_664_525).wrapping_add(1_013_904_223);
        (state >> 24) as u8
    });
    let value = Vec::from_iter(noise);
    for codec in Compression::ALL {
        let (_, piece_bytes_max) = sift(&batch_of(codec, 1, &value), |_| true, Some(7));
        assert!(piece_bytes_max < 300_000, "{codec:?} gave {piece_bytes_max} bytes at once");
    }
}

#[test]
fn records_that_are_not_what_the_header_says_are_refused() {
    let one = batch_of(Compression::None, 1, b"value").records;
    let twice = [&one[..], &one].concat();
    for encoded in [&one[..one.len() - 1], &one[..2], &twice, &[0xff; 40], &[]] {
        let batch = holding(Compression::None, 1, encoded);
        let mut walk = KeyWalk::new(&batch, Spelled::default()).unwrap();
        assert!(walk.step(|_| {}).is_err());
        let mut selection = Selection::default();
        selection.push(NOW_MS, true);
        assert!(Sieve::new(&batch, selection, None, &Rules::default()).unwrap().step().is_err());
    }
}
