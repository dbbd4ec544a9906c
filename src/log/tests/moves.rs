//! Handing a log to another shard, and copying it to another directory.

use std::convert::Infallible;

use super::*;
use crate::log::{LogCopy, Permit, set_aside, supersedes};

const FUTURE: &str = "/other/topic-0.id-future";
const MOVED: &str = "/other/topic-0";

/// Runs something before each piece is copied.
struct Meddler<F>(F);

impl<F: AsyncFnMut()> Permit for Meddler<F> {
    type Refusal = Infallible;

    async fn admit(&mut self, _: u64, _: Offset, _: u64) -> Result<(), Infallible> {
        (self.0)().await;
        Ok(())
    }
}

impl Rig {
    /// Returns the shard that had it, and the log on the next.
    fn hand_over(&mut self, log: &Log<SimHost>) -> (Rc<Storage<SimHost>>, Rc<Log<SimHost>>) {
        log.avoid_journal(true);
        self.run(log.leave_journal()).unwrap();
        let next =
            Storage::new(self.host.clone(), OPEN_FILES_MAX, TAIL_BYTES_MAX, self.journal_bytes);
        let log = Log::unpack(&next, log.pack());
        (std::mem::replace(&mut self.storage, next), log)
    }

    fn begin_copy(&self, log: &Rc<Log<SimHost>>) -> LogCopy<SimHost> {
        self.machine.create_dirs(FUTURE);
        self.run(LogCopy::begin(Rc::clone(log), FUTURE.into())).unwrap()
    }

    async fn switch(&self, copy: LogCopy<SimHost>) -> Rc<Log<SimHost>> {
        let log = copy.complete(Bytes::new()).await.unwrap().replace().await.unwrap();
        set_aside(&self.host, DIRECTORY.as_ref(), "delete").await.unwrap();
        log
    }

    /// As a start would.
    fn open_either(&self) -> Rc<Log<SimHost>> {
        self.run(async {
            let directories = ["/data".into(), "/other".into()];
            replay_journals(&self.host, &directories, |_| Some(TOPIC_ID)).await.unwrap();
            let is_moved = match [DIRECTORY, MOVED].map(|it| self.machine.list_dir(it).is_some()) {
                [true, true] => {
                    let later = supersedes(&self.host, MOVED.as_ref(), DIRECTORY.as_ref());
                    later.await.unwrap().unwrap()
                }
                [_, is_moved] => is_moved,
            };
            let path = if is_moved { MOVED } else { DIRECTORY }.into();
            let (config, mut derived) = ((&self.config, OnBadBatch::Cut), Derived::default());
            Log::open(&self.storage, path, TOPIC_ID, config, &mut derived).await.unwrap().unwrap()
        })
    }
}

#[test]
fn a_log_that_has_entries_in_several_journals_survives_a_kill() {
    let mut rig = Rig::journaled();
    let (mut log, mut shards) = (rig.create(), Vec::new());
    for count in [3, 14, 1, 5] {
        rig.trickle(&log, count);
        let old;
        (old, log) = rig.hand_over(&log);
        shards.push(old);
        rig.assert_holds(&log, 0..log.end_offset().0);
    }
    rig.run(log.truncate(Offset(21), |_| Bytes::new())).unwrap();
    rig.trickle(&log, 1);
    assert_eq!(rig.journals().len(), 5);
    rig.restart(Crash::Kill);
    rig.assert_holds(&rig.open(), 0..22);
}

#[test]
fn what_the_last_shards_journal_had_synced_outlives_that_journal() {
    let mut rig = Rig::journaled();
    rig.config.flush_messages = Some(1);
    let log = rig.create();
    rig.trickle(&log, 7);
    let (old, log) = rig.hand_over(&log);
    assert!(rig.run(old.empty_journal()));
    rig.trickle(&log, 2);
    rig.restart(Crash::PowerCut);
    rig.assert_holds(&rig.open(), 0..9);
}

#[test]
fn a_checkpoint_on_the_next_shard_has_the_index_entries_and_removes_the_segments_of_the_last() {
    let mut rig = Rig::new(0);
    let log = rig.create();
    rig.fill(&log, 27);
    log.advance_start(Offset(12));
    let (_, log) = rig.hand_over(&log);
    rig.checkpoint(&log);
    assert_eq!(rig.bases("log"), [10, 20]);
    assert_eq!(indexes::check_against_segment(&rig, 10, true).len(), 10);
    rig.restart(Crash::PowerCut);
    rig.assert_holds(&rig.open(), 12..27);
}

#[test]
fn a_copy_keeps_up_with_appends_truncations_and_retention() {
    for seed in 0..40 {
        let mut rig = Rig::journaled();
        let (log, mut rng) = (rig.create(), fastrand::Rng::with_seed(seed));
        rig.fill(&log, 35);
        let mut copy = rig.begin_copy(&log);
        // What is cut must not pass for what comes after it.
        let odd = |offset| batch(Offset(offset), LeaderEpoch(1), &[0], &[1; 2 * BATCH_BYTES]);
        let mut is_odd = false;
        let mut meddler = Meddler(async || {
            let end = log.end_offset().0;
            if std::mem::take(&mut is_odd) {
                log.truncate(Offset(end - 1), |_| Bytes::new()).await.unwrap();
                let batches = Vec::from_iter((end - 1..end + 2).map(standard));
                log.append(&appended(&batches), &rig.config).await.unwrap();
            } else if rng.u8(..8) == 0 {
                log.advance_start(
                    log.start_offset() + rng.i64(0..8).min(end - log.start_offset().0 - 2),
                );
                log.checkpoint(log.capture(Bytes::new()), URGENCY).await.unwrap();
            } else {
                is_odd = rng.bool();
                let next = if is_odd { odd(end) } else { standard(end) };
                log.append(&appended(&[next]), &rig.config).await.unwrap();
            }
        });
        for _ in 0..4 {
            assert!(rig.run(copy.pass(&mut meddler, URGENCY)).is_ok());
        }
        let end = log.end_offset() + -i64::from(is_odd);
        rig.run(log.truncate(end, |_| Bytes::new())).unwrap();
        rig.trickle(&log, 3);

        let offsets = log.start_offset().0..log.end_offset().0;
        let log = rig.run(rig.switch(copy));
        rig.assert_holds(&log, offsets.clone());
        let segments = rig.names(MOVED).into_iter().filter(|name| name.ends_with(".log"));
        assert_eq!(segments.count(), log.state.borrow().segments.len());
        rig.restart(Crash::PowerCut);
        rig.assert_holds(&rig.open_either(), offsets);
    }
}

#[test]
fn a_crash_at_any_step_of_a_move_leaves_a_whole_log() {
    for crash in [Crash::Kill, Crash::PowerCut] {
        for calls in 0.. {
            let mut rig = Rig::journaled();
            rig.config.flush_messages = Some(1);
            let log = rig.create();
            rig.trickle(&log, 13);
            let copy = rig.begin_copy(&log);
            rig.machine.crash_after(calls, crash);
            let is_finished = rig.host.block_on(rig.switch(copy)).is_some();
            rig.restart(crash);
            let log = rig.open_either();
            rig.assert_holds(&log, 0..13);
            if is_finished {
                assert!(log.path() == Path::new(MOVED) && calls > 10);
                break;
            }
        }
    }
}

#[test]
fn a_copy_that_was_disowned_is_not_preferred_though_it_has_the_name() {
    let mut rig = Rig::journaled();
    let log = rig.create();
    rig.fill(&log, 3);
    let copy = rig.run(rig.begin_copy(&log).complete(Bytes::new())).unwrap();
    // The rename works, and the sync after it does not.
    rig.machine.fail_after(1, rustix::io::Errno::IO);
    assert!(rig.run(copy.replace()).is_err() && rig.machine.list_dir(MOVED).is_some());
    rig.machine.cancel_faults();
    rig.run(copy.disown()).unwrap();
    rig.fill(&log, 9);
    rig.restart(Crash::Kill);
    let log = rig.open_either();
    assert_eq!(log.path(), Path::new(DIRECTORY));
    rig.assert_holds(&log, 0..12);
}
