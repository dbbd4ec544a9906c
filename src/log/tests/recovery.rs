//! A test for each row of the table in `recovery.rs`, in its order. Those of cleaning are with its
//! other tests.

use super::*;

pub(super) const CHECKPOINT: &str = "/data/topic-0/checkpoint";

/// Opening fails with this in its message, and changes nothing.
#[track_caller]
fn assert_refused(rig: &Rig, message: &str) {
    let mutations = rig.machine.mutations();
    let error = rig.try_open().err().expect("an error").to_string();
    assert!(error.contains(message), "{error}");
    assert_eq!(rig.machine.mutations(), mutations);
}

/// Ten batches under a checkpoint, and these many more that are not.
pub(super) fn with_unvouched(batches: usize) -> Rig {
    let mut rig = Rig::with_log(10);
    rig.fill(&rig.open(), batches);
    rig.restart(Crash::Kill);
    rig
}

#[test]
fn a_creation_leaves_what_has_its_name_alone_and_does_not_blame_the_disk() {
    let rig = Rig::with_log(3);
    let created = rig.run(Log::create(&rig.storage, DIRECTORY.into(), TOPIC_ID));
    assert!(created.is_err_and(|error| !error.is_disk_fault()));
    rig.assert_holds(&rig.open(), 0..3);
}

#[test]
fn only_a_name_that_the_broker_has_given_is_of_a_deleted_replica() {
    use crate::log::{DirectoryName, set_aside};
    let rig = Rig::with_log(0);
    let aside = rig.run(set_aside(&rig.host, DIRECTORY.as_ref(), "delete")).unwrap();
    let name = aside.file_name().unwrap().to_str().unwrap();
    assert_eq!(DirectoryName::parse(name), Some(DirectoryName::Deleted));
    assert_eq!(["topic-0.do-not-delete", "to-delete"].map(DirectoryName::parse), [None, None]);
}

#[test]
fn a_directory_with_neither_a_checkpoint_nor_records_is_removed() {
    let rig = Rig::new(0);
    rig.machine.write_file(file(0, "log"), b"");
    rig.machine.write_file(format!("{CHECKPOINT}.tmp"), b"SL");
    assert!(rig.try_open().unwrap().is_none());
    assert_eq!(rig.names("/data"), [""; 0]);
}

#[test]
fn without_a_checkpoint_all_is_scanned_and_the_last_segment_may_be_torn() {
    let mut rig = Rig::with_log(25);
    rig.machine.remove(CHECKPOINT);
    rig.edit(file(20, "log"), |bytes| bytes.truncate(3 * BATCH_BYTES + 100));
    let mut derived = Derived::default();
    let log = rig.run(rig.opening(&mut derived)).unwrap().unwrap();
    rig.assert_holds(&log, 0..23);
    assert_eq!(derived, Derived::of(&Vec::from_iter((0..23).map(standard))));
    assert_eq!(log.end_of_epoch(LeaderEpoch(0)), (LeaderEpoch(0), Some(Offset::ZERO)));

    // From here on it is a log like any other, whose unsynced segments may all be torn.
    rig.fill(&log, 10);
    rig.restart(Crash::Kill);
    rig.edit(file(20, "log"), |bytes| bytes.truncate(5 * BATCH_BYTES));
    rig.assert_holds(&rig.open(), 0..25);
}

#[test]
fn without_a_checkpoint_an_earlier_segment_may_not_be_torn() {
    let rig = Rig::with_log(25);
    rig.machine.remove(CHECKPOINT);
    rig.edit(file(10, "log"), |bytes| bytes[3 * BATCH_BYTES + 100] ^= 1);
    let error = rig.try_open().err().unwrap().to_string();
    assert!(error.contains("breaks off at offset 13"), "{error}");
    assert_eq!(rig.bases("log"), [0, 10, 20]);
    assert_eq!(rig.machine.read_file(file(10, "log")).unwrap().len(), 10 * BATCH_BYTES);
}

#[test]
fn a_damaged_or_later_checkpoint_is_refused() {
    let rig = Rig::with_log(25);
    rig.edit(CHECKPOINT, |bytes| bytes[5] = 9);
    assert_refused(&rig, "checksum");
    rig.edit(CHECKPOINT, |bytes| {
        let (sealed, crc) = bytes.split_last_chunk_mut().unwrap();
        *crc = protocol::records::crc32c(sealed).to_be_bytes();
    });
    assert_refused(&rig, "format version 9");
}

#[test]
fn a_checkpoint_that_starts_past_its_end_is_refused() {
    let rig = Rig::with_log(25);
    rig.edit(CHECKPOINT, |bytes| {
        let (sealed, crc) = bytes.split_last_chunk_mut().unwrap();
        sealed[6 + 16 + 7] = 26;
        *crc = protocol::records::crc32c(sealed).to_be_bytes();
    });
    assert_refused(&rig, "out of order");
}

#[test]
fn a_namesake_is_set_aside_whole() {
    let mut rig = Rig::with_log(25);
    let (names, other_id) = (rig.names(DIRECTORY), TopicId(Uuid([8; 16])));
    let mut derived = Derived::default();
    let opening = Log::open(
        &rig.storage,
        DIRECTORY.into(),
        other_id,
        (&rig.config, OnBadBatch::Cut),
        &mut derived,
    );
    assert!(rig.run(opening).unwrap().is_none());
    rig.restart(Crash::PowerCut);
    let [aside] = &rig.names("/data")[..] else { panic!("one directory is left") };
    assert_eq!(crate::log::DirectoryName::parse(aside), Some(crate::log::DirectoryName::Stray));
    // The removal of the mark is never synced.
    let kept = rig.names(&format!("/data/{aside}")).into_iter().filter(|it| it != "unsettled");
    assert_eq!(Vec::from_iter(kept), names);
}

#[test]
fn an_interrupted_change_is_made_to_last_as_it_is_found() {
    for (seed, calls) in (0..200).map(|seed| (seed, seed % 30)) {
        let mut rig = Rig::new(seed);
        let log = rig.create();
        rig.fill(&log, 25);
        rig.checkpoint(&log);
        log.advance_start(Offset(2));
        rig.machine.crash_after(calls, Crash::Kill);
        rig.host.block_on(log.truncate(Offset(5), |_| Bytes::new()));
        rig.restart(Crash::Kill);
        let log = rig.open();
        let found = log.start_offset().0..log.end_offset().0;
        assert!(!rig.names(DIRECTORY).contains(&"unsettled".into()));
        rig.restart(Crash::PowerCut);
        rig.assert_holds(&rig.open(), found);
    }
}

#[test]
fn an_interrupted_truncation_is_finished_once_its_checkpoint_is_saved() {
    let mut finished_by_recovery = 0;
    for calls in 0..30 {
        let mut rig = Rig::with_log(25);
        let log = rig.open();
        rig.machine.crash_after(calls, Crash::Kill);
        rig.host.block_on(log.truncate(Offset(5), |_| Bytes::new()));
        rig.restart(Crash::Kill);
        let (bases, log) = (rig.bases("log"), rig.open());
        if log.end_offset() != Offset(25) {
            finished_by_recovery += usize::from(bases == [0, 10, 20]);
            rig.fill(&log, 2);
            rig.restart(Crash::Kill);
            rig.assert_holds(&rig.open(), 0..7);
        }
    }
    assert!(finished_by_recovery > 0);
}

#[test]
fn an_interrupted_deletion_is_finished() {
    let rig = Rig::with_log(25);
    let (log, first) = (rig.open(), rig.machine.read_file(file(0, "log")).unwrap());
    log.advance_start(Offset(21));
    rig.checkpoint(&log);
    rig.machine.write_file(file(0, "log"), &first);
    rig.machine.write_file(file(10, "index"), b"");
    rig.assert_holds(&rig.open(), 21..25);
    assert_eq!([rig.bases("log"), rig.bases("index")], [[20], [20]]);
}

#[test]
fn a_log_without_its_oldest_segments_starts_later() {
    let rig = Rig::with_log(25);
    rig.machine.remove(file(0, "log"));
    rig.assert_holds(&rig.open(), 10..25);
    assert_eq!(rig.bases("index"), [10, 20]);
}

#[test]
fn the_loss_of_synced_data_is_refused() {
    for base in [10, 20] {
        let rig = Rig::with_log(25);
        rig.edit(file(base, "log"), |bytes| bytes.truncate(BATCH_BYTES));
        assert_refused(&rig, "now has 1024");
        rig.machine.remove(file(base, "log"));
        assert_refused(&rig, "now has no file");
    }
    let rig = Rig::with_log(5);
    rig.machine.remove(file(0, "log"));
    assert_refused(&rig, "are missing");
}

#[test]
fn a_missing_or_short_index_is_rebuilt_even_through_a_power_cut() {
    let indexes = [file(0, "index"), file(10, "timeindex"), file(20, "timeindex")];
    for (seed, calls) in (0..600).map(|seed| (seed, seed % 30)) {
        let mut rig = Rig::new(seed);
        let log = rig.create();
        rig.fill(&log, 25);
        rig.checkpoint(&log);
        let whole = indexes.each_ref().map(|path| rig.machine.read_file(path));
        rig.machine.remove(&indexes[0]);
        indexes[1..].iter().for_each(|path| rig.edit(path, |bytes| bytes.truncate(5)));
        rig.machine.crash_after(calls, Crash::PowerCut);
        rig.host.block_on(rig.opening(&mut Derived::default()));
        rig.restart(Crash::PowerCut);
        assert_eq!(rig.open().end_offset(), Offset(25));
        assert_eq!(indexes.each_ref().map(|path| rig.machine.read_file(path)), whole);
    }
}

#[test]
fn a_bad_batch_under_a_missing_index_is_damage_and_not_a_torn_tail() {
    let rig = Rig::with_log(25);
    rig.machine.remove(file(20, "index"));
    rig.edit(file(20, "log"), |bytes| bytes[BATCH_BYTES + 100] ^= 1);
    for _ in 0..2 {
        let error = rig.try_open().err().unwrap().to_string();
        assert!(error.contains("the batch at byte 1024 is bad"), "{error}");
    }
}

#[test]
fn bytes_past_the_checkpoint_are_cut_at_the_first_bad_batch() {
    let damages: [fn(&mut [u8]); 7] = [
        |batch| batch[7] += 1,    // the base offset
        |batch| batch[8] = 0x7f,  // a length past the end of the file
        |batch| batch[8] = 0x80,  // a negative length
        |batch| batch[15] = 0,    // a lower epoch
        |batch| batch[16] = 1,    // another format
        |batch| batch[1000] ^= 1, // the records
        |batch| batch[..512].fill(0),
    ];
    for damage in damages {
        let mut rig = with_unvouched(15);
        rig.edit(file(10, "log"), |bytes| damage(&mut bytes[3 * BATCH_BYTES..]));
        rig.assert_holds(&rig.open(), 0..13);
        rig.restart(Crash::PowerCut);
        assert_eq!(rig.machine.read_file(file(10, "log")).unwrap().len(), 3 * BATCH_BYTES);
        assert_eq!(rig.bases("log"), [0, 10]);
    }
}

#[test]
fn a_segment_that_does_not_continue_the_log_is_removed() {
    let mut rig = with_unvouched(25);
    rig.edit(file(10, "log"), |bytes| bytes.truncate(9 * BATCH_BYTES));
    rig.assert_holds(&rig.open(), 0..19);
    rig.restart(Crash::PowerCut);
    assert_eq!(rig.bases("log"), [0, 10]);
}

#[test]
fn an_index_is_rebuilt_over_a_hidden_fork_of_a_later_epoch() {
    let mut rig = Rig::new(0);
    let log = rig.create();
    let forked = batch(Offset::ZERO, LeaderEpoch(5), &[0], b"forked");
    rig.run(log.append(&appended(&[forked]), &rig.config)).unwrap();
    log.advance_start(Offset(1));
    rig.run(log.truncate(Offset(1), |_| Bytes::new())).unwrap();
    rig.fill(&log, 5);
    rig.checkpoint(&log);
    rig.restart(Crash::Kill);
    rig.machine.remove(file(0, "index"));
    rig.assert_holds(&rig.open(), 1..6);
}
