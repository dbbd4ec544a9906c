//! Damage is found, and is told from an unfinished write.

use super::recovery::{CHECKPOINT, with_unvouched};
use super::*;

/// Each field that the CRC does not cover, a field that it does, the records, and a lost sector.
const DAMAGES: [fn(&mut [u8]); 10] = [
    |batch| batch[7] += 1,
    |batch| batch[7] -= 1,
    |batch| batch[8] = 0x7f,
    |batch| batch[8] = 0x80,
    |batch| batch[11] ^= 4,
    |batch| batch[15] = 0,
    |batch| batch[16] = 1,
    |batch| batch[26] = 9,
    |batch| batch[1000] ^= 1,
    |batch| batch[..512].fill(0),
];

fn open(rig: &Rig, on_bad_batch: OnBadBatch) -> Result<Rc<Log<SimHost>>, DiskError> {
    let (rules, mut derived) = ((&rig.config, on_bad_batch), Derived::default());
    rig.run(Log::open(&rig.storage, DIRECTORY.into(), TOPIC_ID, rules, &mut derived))
        .map(|log| log.expect("there is a log"))
}

/// Returns the file's name and its new contents.
fn spoil(rig: &Rig, offset: usize, damage: fn(&mut [u8])) -> (PathBuf, Option<Vec<u8>>) {
    let (place, path) =
        (offset % SEGMENT_BATCHES, file((offset - offset % SEGMENT_BATCHES) as i64, "log"));
    rig.edit(&path, |bytes| damage(&mut bytes[place * BATCH_BYTES..]));
    (path.clone(), rig.machine.read_file(path))
}

#[test]
fn a_bad_batch_that_others_follow_is_never_cut_after_a_mere_kill() {
    for (number, damage) in DAMAGES.into_iter().enumerate() {
        for offset in [13, 19, 20, 23] {
            let rig = with_unvouched(15);
            let (path, bytes) = spoil(&rig, offset, damage);
            let error = open(&rig, OnBadBatch::Refuse).err().expect("an error");
            assert!(error.to_string().contains(&format!("offset {offset}")), "{error}");

            // Only damage to the records leaves the batch's place beyond doubt.
            let end = open(&rig, OnBadBatch::Salvage).ok().map(|log| log.end_offset());
            assert_eq!(end, (number == 8).then_some(Offset(25)), "{number} {offset}");
            assert_eq!((rig.machine.read_file(path), rig.bases("log")), (bytes, vec![0, 10, 20]));
        }
    }
}

#[test]
fn a_missing_checkpoint_allows_a_cut_only_of_the_only_copy() {
    let rig = Rig::with_log(25);
    rig.machine.remove(CHECKPOINT);
    let (path, bytes) = spoil(&rig, 22, |batch| batch[..512].fill(0));
    assert!(open(&rig, OnBadBatch::Refuse).is_err());
    assert_eq!(rig.machine.read_file(path), bytes);
    rig.assert_holds(&open(&rig, OnBadBatch::Salvage).unwrap(), 0..22);
}

#[test]
fn a_bad_last_batch_is_cut_only_where_there_is_no_better_copy() {
    // Without its header, it looks like any rubbish.
    for (number, damage) in DAMAGES[..9].iter().enumerate() {
        let rig = with_unvouched(15);
        spoil(&rig, 24, *damage);
        assert!(open(&rig, OnBadBatch::Refuse).is_err(), "{number}");
        rig.assert_holds(&open(&rig, OnBadBatch::Salvage).unwrap(), 0..24);
    }
}

#[test]
fn an_unfinished_write_is_cut_even_if_its_records_hold_batches() {
    let nested = batch(Offset(25), LeaderEpoch(1), &[0], &standard(99).to_bytes().repeat(2));
    let nested = nested.to_bytes();
    for tail in [&nested[..30], &nested[..61], &nested[..nested.len() - 1], &[0; 700], &[0xab; 700]]
    {
        let rig = with_unvouched(15);
        rig.edit(file(20, "log"), |bytes| bytes.extend(tail));
        rig.assert_holds(&open(&rig, OnBadBatch::Refuse).unwrap(), 0..25);
    }
}

#[test]
fn a_lost_end_of_an_earlier_segment_is_damage_after_a_mere_kill() {
    let rig = with_unvouched(15);
    rig.edit(file(10, "log"), |bytes| bytes.truncate(9 * BATCH_BYTES));
    assert!(open(&rig, OnBadBatch::Salvage).is_err());
}

#[test]
fn reading_a_log_back_finds_any_damage() {
    for (number, damage) in DAMAGES.into_iter().enumerate() {
        for offset in [1, 9, 10, 17, 24] {
            let rig = Rig::with_log(25);
            let log = rig.open();
            let passes = |from: usize, below: usize| {
                rig.run(log.verify(Offset(from as i64)..Offset(below as i64), f64::MAX)).is_ok()
            };
            assert!(passes(0, 25));
            spoil(&rig, offset, damage);
            assert!(!passes(0, 25) && !passes(offset, offset + 1), "{number} {offset}");
            assert!(!log.has_failed());
        }
    }
}

#[test]
fn reading_a_log_back_keeps_to_its_rate() {
    let rig = Rig::with_log(25);
    let (log, began) = (rig.open(), rig.world.elapsed());
    rig.run(log.verify(Offset(0)..Offset(25), BATCH_BYTES as f64)).unwrap();
    assert!((24..=26).contains(&(rig.world.elapsed() - began).as_secs()));
}
