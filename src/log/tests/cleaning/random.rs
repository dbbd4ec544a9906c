//! Random keys, transactions and gaps beside a cleaner and readers, cut short by crashes and errors.
//! Whatever a `read_committed` consumer gets must fold to the same table as all that was committed.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::ops::Range;
use std::time::Duration;

use fastrand::Rng;
use rustix::io::Errno;

use super::super::random::{pick, seeds};
use super::*;
use crate::host::Host;

const SEEDS: Range<u64> = 0..150;
const PROCESSES: usize = 6;
const STEPS_MAX: usize = 80;

#[test]
fn a_cleaned_log_folds_like_its_history_through_any_crash() {
    let runs: Vec<_> = seeds(SEEDS).map(run).collect();
    let removed: usize = runs.iter().sum();
    assert!(runs.len() == 1 || removed > runs.len() * 10, "only {removed} batches were removed");
}

/// Returns how many batches cleaning has removed.
fn run(seed: u64) -> usize {
    let mut rig = Rig::new(seed);
    let mut rng = rig.world.rng();
    rig.config = TopicConfig {
        rules: Rules { compacted: true, ..Rules::default() },
        segment_bytes: *pick(&mut rng, &[300, 1000, 5000]),
        index_interval_bytes: *pick(&mut rng, &[0, 300]),
        delete_retention_ms: *pick(&mut rng, &[0, 0, 50]),
        ..TopicConfig::default()
    };
    rig.world.change_conditions(|conditions| {
        conditions.disk_delay_max = Duration::from_micros(*pick(&mut rng, &[50, 1000]));
        conditions.sync_delay_max = conditions.disk_delay_max * 2;
    });
    rig.journal_bytes = *pick(&mut rng, &[0, 2000, 1 << 20]);
    rig.create();
    rig.restart(Crash::Kill);
    let history = Rc::new(RefCell::new(History::default()));
    for _ in 0..PROCESSES {
        let calls_max = *pick(&mut rng, &[16, 256, 1024]);
        let (calls, may_fail) = (rng.u64(..calls_max), rng.u8(..8) == 0);
        let crash = if may_fail || rng.bool() { Crash::PowerCut } else { Crash::Kill };
        match may_fail {
            true => rig.machine.fail_after(calls, Errno::IO),
            false => rig.machine.crash_after(calls, crash),
        }
        let outcome = rig.host.block_on(async {
            let process = Process::start(&rig, &history, may_fail).await?;
            process.beside(Process::keep_cleaning);
            for _ in 0..rng.usize(..STEPS_MAX) {
                process.step().await?;
            }
            Ok::<_, DiskError>(())
        });
        assert!(may_fail || !matches!(outcome, Some(Err(_))), "{outcome:?}");
        rig.restart(crash);
        if crash == Crash::PowerCut {
            let mut history = history.borrow_mut();
            history.written = history.synced;
        }
        let extension = *pick(&mut rng, &["index", "txnindex", "txnindex"]);
        if let Some(base) = rng.choice(rig.bases(extension)).filter(|_| rng.u8(..4) == 0) {
            rig.machine.remove(file(base, extension));
        }
    }
    let log = &rig.run(Process::start(&rig, &history, false)).unwrap().log;
    let history = history.borrow();
    let written = history.batches.iter().filter(|it| it.header.next_offset() > log.start_offset());
    written.count() - rig.run(stored(log)).unwrap().len()
}

/// What outlives a process.
#[derive(Default)]
struct History {
    /// As they were appended.
    batches: Vec<Batch>,
    /// No truncation goes below it.
    high_watermark: Offset,
    /// How far the log must reach after a kill, and after a power cut.
    written: Offset,
    synced: Offset,
}

impl History {
    fn before(&self, offset: Offset) -> &[Batch] {
        &self.batches[..self.batches.partition_point(|it| it.header.next_offset() <= offset)]
    }

    fn stable_offset(&self) -> Offset {
        Open::after(self.before(self.high_watermark)).first_offset().unwrap_or(self.high_watermark)
    }

    fn end_at(&mut self, offset: Offset) {
        self.batches.truncate(self.before(offset).len());
        assert_eq!(self.batches.last().map_or(Offset::ZERO, |it| it.header.next_offset()), offset);
        self.high_watermark = self.high_watermark.min(offset);
        (self.written, self.synced) = (offset, self.synced.min(offset));
    }

    /// The records that were not aborted, by offset.
    fn visible(&self, offsets: Range<Offset>) -> BTreeMap<Offset, Record> {
        let (mut visible, mut aborting) = (BTreeMap::new(), BTreeMap::new());
        for batch in self.batches.iter().rev() {
            let id = batch.header.producer_id;
            if let Some(marker) = batch.marker() {
                aborting.insert(id, marker.outcome == Outcome::Abort);
            } else if aborting.get(&id) != Some(&true) {
                visible.extend(batch.to_records().unwrap().into_iter().map(|it| (it.offset, it)));
            }
        }
        visible.retain(|offset, _| offsets.contains(offset));
        visible
    }
}

struct Process {
    host: SimHost,
    log: Rc<Log<SimHost>>,
    config: TopicConfig,
    answers: Answers,
    history: Rc<RefCell<History>>,
    rng: RefCell<Rng>,
    may_fail: bool,
}

impl Process {
    async fn start(
        rig: &Rig,
        history: &Rc<RefCell<History>>,
        may_fail: bool,
    ) -> Result<Rc<Self>, DiskError> {
        let mut open = Open::default();
        let log = rig.opening(&mut open).await?.expect("there is a log");
        assert!(log.end_offset() >= history.borrow().written);
        history.borrow_mut().end_at(log.end_offset());
        assert_eq!(open, Open::after(&history.borrow().batches));
        let (host, config, history) = (rig.host.clone(), rig.config.clone(), Rc::clone(history));
        let (answers, rng) = (Answers::default(), RefCell::new(rig.world.rng()));
        let process = Self { host, log, config, answers, history, rng, may_fail };
        process.answers.stable.set(process.history.borrow().stable_offset());
        process.check().await?;
        Ok(Rc::new(process))
    }

    /// Nothing else is running.
    async fn check(&self) -> Result<(), DiskError> {
        let offsets = self.log.start_offset()..self.log.end_offset();
        let (read, stored) = (self.consume(offsets.clone()).await?, stored(&self.log).await?);
        let history = self.history.borrow();
        let visible = history.visible(offsets.clone());
        assert!(read.iter().all(|record| visible.get(&record.offset) == Some(record)));
        assert_eq!(fold(&read), fold(visible.values()));

        // Of the first batch, the epoch may have begun before the log does.
        let begins_epoch =
            |pair: &&[Batch]| pair[0].header.leader_epoch < pair[1].header.leader_epoch;
        for header in history.batches.windows(2).filter(begins_epoch).map(|pair| pair[1].header) {
            let is_kept = stored.iter().any(|batch| batch.header.base_offset == header.base_offset);
            assert!(is_kept || header.base_offset < offsets.start);
        }
        Ok(())
    }

    async fn step(self: &Rc<Self>) -> Result<(), DiskError> {
        match self.draw(0..100) {
            0..45 => self.append().await?,
            45..60 => self.commit(),
            60..64 => self.truncate().await?,
            64..78 => {
                let point =
                    self.log.capture(Open::after(&self.history.borrow().batches).to_bytes());
                self.beside(async |this| this.log.checkpoint(point, URGENCY).await);
            }
            78..80 => {
                let below = self.answers.stable.get().0 / 2;
                self.log.advance_start(Offset(self.draw(0..below + 1)));
            }
            80..83 => self.log.storage.sweep(),
            83..90 => self.beside(Self::read_beside),
            _ => self.host.sleep(Duration::from_millis(self.draw(0..60) as u64)).await,
        }
        self.history.borrow_mut().synced = self.log.synced_offset();
        Ok(())
    }

    fn beside(self: &Rc<Self>, work: impl AsyncFnOnce(&Self) -> Result<(), DiskError> + 'static) {
        let this = Rc::clone(self);
        self.host.spawn(async move {
            this.host.sleep(Duration::from_micros(this.draw(0..20_000) as u64)).await;
            let result = work(&this).await;
            assert!(this.may_fail || result.is_ok(), "{result:?}");
        });
    }

    async fn keep_cleaning(&self) -> Result<(), DiskError> {
        loop {
            let key_map_bytes = if self.draw(0..3) == 0 { 200 } else { 10_000 };
            self.log.clean(&self.config, &self.answers, Quota { key_map_bytes, ..QUOTA }).await?;
            self.host.sleep(Duration::from_millis(5)).await;
        }
    }

    async fn append(&self) -> Result<(), DiskError> {
        let epoch = LeaderEpoch(self.log.last_epoch().0.max(0) + i32::from(self.draw(0..12) == 0));
        let mut end = self.log.end_offset();
        let next = |_| {
            let mut batch = self.batch();
            let gap = if self.draw(0..10) == 0 { self.draw(1..9) } else { 0 };
            (batch.header.base_offset, batch.header.leader_epoch) = (end + gap, epoch);
            end = batch.header.next_offset();
            batch
        };
        let batches: Vec<_> = (0..self.draw(1..5)).map(next).collect();
        let appended = Open::after(&self.history.borrow().batches).appended(&batches);
        self.history.borrow_mut().batches.extend(batches);
        self.log.append(&appended, &self.config).await?;
        self.history.borrow_mut().written = end;
        Ok(())
    }

    fn batch(&self) -> Batch {
        let (id, now_ms) = (ProducerId(self.draw(-2..3).max(-1)), self.host.wall_ms());
        if id.0 >= 0 && self.draw(0..2) == 0 {
            return marker(id, self.draw(0..2) == 0, now_ms);
        }
        let codec = if self.draw(0..30) == 0 { Compression::Snappy } else { Compression::None };
        let mut builder = builder(codec, id);
        for _ in 0..self.draw(1..5) {
            let value = (self.draw(0..4) > 0).then(|| self.draw(0..i64::MAX).to_be_bytes());
            let key = [self.draw(0..8) as u8 * self.draw(1..4) as u8];
            builder.push(now_ms - self.draw(0..200), Some(&key), value.as_ref().map(|it| &it[..]));
        }
        builder.finish()
    }

    fn commit(&self) {
        let mut history = self.history.borrow_mut();
        history.high_watermark = self.log.end_offset();
        self.answers.stable.set(history.stable_offset());
        let last = self.rng.borrow_mut().choice(&history.batches).map(|it| it.header.base_offset);
        self.answers.producers_last.set(last.unwrap_or(Offset::NONE));
    }

    async fn truncate(&self) -> Result<(), DiskError> {
        let from = self.history.borrow().high_watermark.max(self.log.start_offset());
        let offset = Offset(self.draw(from.0..self.log.end_offset().0 + 1));
        let rewind = |end_offset| {
            // A crash may leave the old end or the new.
            let mut history = self.history.borrow_mut();
            (history.written, history.synced) = (end_offset, history.synced.min(end_offset));
            Open::after(history.before(end_offset)).to_bytes()
        };
        self.log.truncate(offset, rewind).await?;
        self.history.borrow_mut().end_at(self.log.end_offset());
        Ok(())
    }

    async fn read_beside(&self) -> Result<(), DiskError> {
        let offsets = self.log.start_offset()..self.answers.stable.get();
        let read = self.consume(offsets.clone()).await?;
        let visible = self.history.borrow().visible(offsets.start..self.log.end_offset());
        assert!(read.iter().all(|record| visible.get(&record.offset) == Some(record)));
        let is_due = |it: &&Record| (self.log.start_offset()..offsets.end).contains(&it.offset);
        assert!(fold(visible.values()).into_values().filter(is_due).all(|it| read.contains(it)));
        Ok(())
    }

    /// Reads as a broker does, and filters as a client does.
    async fn consume(
        &self,
        Range { start: mut from, end }: Range<Offset>,
    ) -> Result<Vec<Record>, DiskError> {
        let mut records = Vec::new();
        loop {
            from = from.max(self.log.start_offset());
            let (generation, bytes_max) = (self.log.generation(), self.draw(1..1500) as usize);
            let fetched = read(&self.log, Span { bytes_max, ..span(from, end) }).await?;
            if fetched.len == 0 && !fetched.has_more {
                return Ok(records);
            }
            let mut aborted = self.log.aborted(from..fetched.next_offset).await?;
            if generation != self.log.generation() {
                continue;
            }
            let bytes = contents(&self.host, fetched).await;
            let mut bytes =
                Bytes::from(bytes.map_err(|it| DiskError::damaged(&self.log.path, it))?);
            let mut aborting = BTreeSet::new();
            while let Some(batch) = Batch::parse(bytes.clone()) {
                let header = &batch.header;
                let begun = aborted.extract_if(.., |it| it.first_offset <= header.last_offset());
                aborting.extend(begun.map(|it| it.producer_id));
                if batch.marker().is_some_and(|marker| marker.outcome == Outcome::Abort) {
                    aborting.remove(&header.producer_id);
                } else if !header.is_control() && !aborting.contains(&header.producer_id) {
                    records.extend(
                        batch.to_records().unwrap().into_iter().filter(|it| it.offset >= from),
                    );
                }
                assert!(batch.crc_is_valid() && header.next_offset() > from);
                from = header.next_offset();
                bytes.advance(header.size_bytes());
            }
        }
    }

    fn draw(&self, range: Range<i64>) -> i64 {
        self.rng.borrow_mut().i64(range)
    }
}

fn fold<'a>(
    records: impl IntoIterator<Item = &'a Record>,
) -> BTreeMap<&'a Option<Bytes>, &'a Record> {
    let mut table: BTreeMap<_, _> = records.into_iter().map(|it| (&it.key, it)).collect();
    table.retain(|_, record| record.value.is_some());
    table
}
