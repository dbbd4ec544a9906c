//! Each hazard of the journal. `random` and `cleaning` run through it too.

use std::collections::BTreeSet;

use futures_util::future::join_all;

use super::*;
use crate::log::set_aside;

const JOURNAL_BYTES: u64 = 1 << 20;

impl Rig {
    pub(super) fn journaled() -> Self {
        let mut rig = Self::new(0);
        rig.journal_bytes = JOURNAL_BYTES;
        rig.restart(Crash::Kill);
        rig
    }

    fn durable() -> Self {
        let mut rig = Self::journaled();
        rig.config.flush_messages = Some(1);
        rig
    }

    /// One append for each batch.
    pub(super) fn trickle(&self, log: &Log<SimHost>, count: usize) {
        (0..count).for_each(|_| self.fill(log, 1));
    }

    pub(super) fn journals(&self) -> Vec<PathBuf> {
        let names = self.names("/data").into_iter().filter(|name| name.contains("journal"));
        names.map(|name| Path::new("/data").join(name)).collect()
    }

    fn segment_batches(&self, base_offset: i64) -> usize {
        self.machine.read_file(file(base_offset, "log")).unwrap().len() / BATCH_BYTES
    }
}

#[test]
fn the_small_appends_of_many_logs_share_a_write_and_a_sync() {
    let rig = Rig::durable();
    let logs = Vec::from_iter((0..50).map(|index| rig.create_at(&format!("/data/topic-{index}"))));
    rig.fill(&logs[0], 1);
    let before = rig.machine.mutations();
    rig.run(join_all(logs.iter().map(async |log| {
        log.append(&appended(&[standard(log.end_offset().0)]), &rig.config).await.unwrap();
        assert_eq!(log.synced_offset(), log.end_offset());
    })));
    assert_eq!(rig.machine.mutations() - before, 2);
}

#[test]
fn a_crash_at_any_step_of_a_creation_leaves_no_log_or_an_empty_one() {
    let mut outcomes = BTreeSet::new();
    for (steps, crash) in (0..12).flat_map(|it| [(it, Crash::Kill), (it, Crash::PowerCut)]) {
        let mut rig = Rig::durable();
        let predecessor = rig.create();
        rig.trickle(&predecessor, 3);
        rig.run(set_aside(&rig.host, predecessor.path(), "delete")).unwrap();
        rig.machine.crash_after(steps, crash);
        let created = rig.host.block_on(Log::create(&rig.storage, DIRECTORY.into(), TOPIC_ID));
        rig.restart(crash);
        let exists = rig.machine.list_dir(DIRECTORY).is_some();
        if exists || created.is_some() {
            assert_eq!(rig.open().end_offset(), Offset::ZERO, "after {steps} steps");
        }
        outcomes.insert((exists, created.is_some()));
    }
    assert_eq!(outcomes, [(false, false), (true, false), (true, true)].into());
}

#[test]
fn a_log_without_its_checkpoint_gets_no_later_segment_of_its_predecessor() {
    let mut rig = Rig::journaled();
    let log = rig.create();
    rig.fill(&log, 20);
    rig.trickle(&log, 5);
    rig.run(set_aside(&rig.host, log.path(), "delete")).unwrap();
    rig.create();
    rig.machine.remove(format!("{DIRECTORY}/checkpoint"));
    rig.restart(Crash::Kill);
    assert!(rig.try_open().unwrap().is_none());
}

#[test]
fn a_log_that_only_the_journal_has_is_kept_without_its_checkpoint() {
    let mut rig = Rig::journaled();
    rig.trickle(&rig.create(), 3);
    rig.restart(Crash::Kill);
    assert_eq!(rig.segment_batches(0), 0);
    rig.machine.remove(format!("{DIRECTORY}/checkpoint"));
    rig.assert_holds(&rig.open(), 0..3);
}

#[test]
fn a_kill_loses_nothing_that_only_the_journal_had() {
    let mut rig = Rig::journaled();
    rig.trickle(&rig.create(), 25);
    assert_eq!([0, 10, 20].map(|base| rig.segment_batches(base)), [10, 10, 0]);
    rig.restart(Crash::Kill);
    rig.assert_holds(&rig.open(), 0..25);
    assert!(rig.journals().is_empty());
}

#[test]
fn a_power_cut_loses_nothing_durable_before_or_after_its_journal_is_removed() {
    for is_emptied in [false, true] {
        let mut rig = Rig::durable();
        let log = rig.create();
        rig.trickle(&log, 25);
        if is_emptied {
            assert!(rig.run(rig.storage.empty_journal()) && rig.journals().is_empty());
        }
        rig.restart(Crash::PowerCut);
        rig.assert_holds(&rig.open(), 0..25);
    }
}

#[test]
fn a_read_and_a_large_append_each_write_the_staged_bytes_first() {
    let mut rig = Rig::journaled();
    rig.config.segment_bytes = 1 << 20;
    let log = rig.create();
    rig.trickle(&log, 2);
    rig.assert_holds(&log, 0..2);
    rig.trickle(&log, 2);
    rig.fill(&log, 20);
    assert_eq!(rig.segment_batches(0), 24);
    rig.restart(Crash::Kill);
    rig.assert_holds(&rig.open(), 0..24);
}

#[test]
fn what_a_truncation_cut_does_not_come_back() {
    for crash in [Crash::Kill, Crash::PowerCut] {
        let mut rig = Rig::durable();
        let log = rig.create();
        rig.trickle(&log, 15);
        rig.run(log.truncate(Offset(3), |_| Bytes::new())).unwrap();
        rig.trickle(&log, 1);
        rig.restart(crash);
        rig.assert_holds(&rig.open(), 0..4);
    }
}

#[test]
fn a_deleted_logs_records_do_not_appear_in_its_successor() {
    let mut rig = Rig::journaled();
    let deleted = rig.create();
    rig.trickle(&deleted, 5);
    rig.run(deleted.close());
    rig.run(set_aside(&rig.host, deleted.path(), "delete")).unwrap();
    let successor = rig.create();
    rig.trickle(&successor, 1);
    rig.restart(Crash::Kill);
    rig.assert_holds(&rig.open(), 0..1);
}

#[test]
fn a_log_that_was_moved_to_another_directory_gets_its_records() {
    let mut rig = Rig::journaled();
    rig.machine.create_dirs("/other");
    rig.trickle(&rig.create_at("/other/topic-0"), 5);
    rig.restart(Crash::Kill);
    rig.run(rig.host.rename("/other/topic-0".as_ref(), DIRECTORY.as_ref())).unwrap();
    let directories = ["/data", "/other"].map(PathBuf::from);
    rig.run(replay_journals(&rig.host, &directories, |_| None)).unwrap();
    rig.assert_holds(&rig.open(), 0..5);
}

#[test]
fn a_log_whose_checkpoint_was_removed_gets_its_latest_generation() {
    let mut rig = Rig::journaled();
    let log = rig.create();
    rig.trickle(&log, 8);
    rig.run(log.truncate(Offset(2), |_| Bytes::new())).unwrap();
    rig.trickle(&log, 13);
    rig.restart(Crash::Kill);
    rig.machine.remove(format!("{DIRECTORY}/checkpoint"));
    rig.assert_holds(&rig.open(), 0..15);
}

#[test]
fn a_log_without_its_checkpoint_gets_nothing_from_another_directorys_journal() {
    let mut rig = Rig::journaled();
    rig.machine.create_dirs("/other");
    rig.trickle(&rig.create_at("/other/topic-0"), 5);
    rig.create();
    rig.restart(Crash::Kill);
    rig.machine.remove(format!("{DIRECTORY}/checkpoint"));
    let directories = ["/data", "/other"].map(PathBuf::from);
    rig.run(replay_journals(&rig.host, &directories, |_| Some(TOPIC_ID))).unwrap();
    assert!(rig.try_open().unwrap().is_none());
}

#[test]
fn a_replay_does_not_hide_that_synced_bytes_are_missing() {
    let mut rig = Rig::journaled();
    let log = rig.create();
    rig.trickle(&log, 3);
    rig.checkpoint(&log);
    rig.trickle(&log, 3);
    rig.restart(Crash::Kill);
    rig.edit(file(0, "log"), |bytes| bytes.truncate(BATCH_BYTES));
    assert!(matches!(rig.try_open(), Err(DiskError::Damaged { .. })));
}

#[test]
fn a_journal_ends_at_its_first_bad_frame_and_one_of_a_later_version_is_refused() {
    let mut rig = Rig::journaled();
    rig.trickle(&rig.create(), 1);
    let path = rig.journals().remove(0);
    let whole = rig.machine.read_file(&path).unwrap();
    rig.restart(Crash::Kill);

    rig.edit(&path, |bytes| {
        bytes[9] += 1;
        let crc = protocol::records::crc32c(&bytes[4..]);
        bytes[..4].copy_from_slice(&crc.to_be_bytes());
    });
    assert!(rig.try_open().is_err_and(|error| error.to_string().contains("version 1")));

    rig.machine.write_file(&path, &[&whole[..], &whole[..whole.len() - 1]].concat());
    rig.assert_holds(&rig.open(), 0..1);
}

#[test]
fn only_an_unfinished_last_frame_passes_for_the_work_of_a_kill() {
    let mut rig = Rig::journaled();
    rig.trickle(&rig.create(), 3);
    rig.restart(Crash::Kill);
    let path = rig.journals().remove(0);
    let whole = rig.machine.read_file(&path).unwrap();
    let passes = |bytes: &[u8]| {
        rig.machine.write_file(&path, bytes);
        rig.run(crate::log::check_journals(&rig.host, "/data".as_ref())).is_ok()
    };
    assert!((0..=whole.len()).step_by(7).chain([whole.len()]).all(|len| passes(&whole[..len])));
    for position in [0, 4, 9, 50, whole.len() / 2, whole.len() - 1] {
        let mut bytes = whole.clone();
        bytes[position] ^= 1;
        assert!(!passes(&bytes), "{position}");
    }
}

#[test]
fn a_failed_directory_keeps_its_journal_while_the_others_are_reclaimed() {
    let mut rig = Rig::journaled();
    rig.machine.create_dirs("/other");
    let (lost, sound) = (rig.create(), rig.create_at("/other/topic-1"));
    [&lost, &sound].into_iter().for_each(|log| rig.trickle(log, 5));
    rig.storage.abandon_journal("/data".as_ref());
    drop(lost);
    assert!(!rig.run(rig.storage.empty_journal()));
    assert_eq!((rig.journals().len(), rig.names("/other")), (1, vec!["topic-1".into()]));
    rig.restart(Crash::Kill);
    rig.assert_holds(&rig.open(), 0..5);
}

#[test]
fn appends_go_to_their_segments_while_full_journal_files_wait_to_be_removed() {
    let mut rig = Rig::journaled();
    rig.config.segment_bytes = 1 << 20;
    // Nothing reclaims this one's journal.
    rig.storage = Storage::new(rig.host.clone(), OPEN_FILES_MAX, TAIL_BYTES_MAX, 4096);
    rig.trickle(&rig.create(), 30);
    assert_eq!((rig.journals().len(), rig.segment_batches(0)), (2, 30));
}
