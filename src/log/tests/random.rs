//! Random work on a log, cut short by crashes and disk errors, and compared with the model.
//!
//! `SHARDLOG_SEEDS=1000..50000` runs other seeds than the usual ones, and `SHARDLOG_SEEDS=7` one.

use std::cell::{Cell, RefCell};
use std::ops::Range;
use std::time::Duration;

use fastrand::Rng;
use rustix::io::Errno;

use super::model::Model;
use super::*;
use crate::host::{Clock, Host};

const SEEDS: Range<u64> = 0..1000;
const PROCESSES: usize = 8;
const STEPS_MAX: usize = 40;

#[test]
fn a_log_matches_its_model_through_any_crash() {
    seeds(SEEDS).for_each(run);
}

pub(super) fn seeds(usual: Range<u64>) -> Range<u64> {
    let number = |text: &str| text.parse::<u64>().expect("SHARDLOG_SEEDS is a seed or a range");
    std::env::var("SHARDLOG_SEEDS").map_or(usual, |text| match text.split_once("..") {
        Some((first, end)) => number(first)..number(end),
        None => number(&text)..number(&text) + 1,
    })
}

fn run(seed: u64) {
    let mut rig = Rig::new(seed);
    let mut rng = rig.world.rng();
    let shape = *pick(&mut rng, &[Shape::Uniform, Shape::Varied, Shape::Varied, Shape::Tiny]);
    vary(&mut rig, shape, &mut rng);
    let history = Rc::new(History::default());
    for _ in 0..PROCESSES {
        let mut crash = *pick(&mut rng, &[Crash::Kill, Crash::PowerCut]);
        // Recovery makes few calls, and needs the small numbers to be hit.
        let calls_max = *pick(&mut rng, &[4, 16, 64, 256]);
        let may_fail = rng.u8(..8) == 0;
        if may_fail {
            rig.machine
                .fail_after(rng.u64(..calls_max), *pick(&mut rng, &[Errno::IO, Errno::NOSPC]));
            // What a failed sync drops is found missing only after a power cut.
            crash = Crash::PowerCut;
        } else {
            rig.machine.crash_after(rng.u64(..calls_max), crash);
        }
        rig.host.block_on(async {
            let process = match Process::start(&rig, &history, shape, may_fail).await {
                Err(_) if may_fail => return,
                process => process.unwrap(),
            };
            for _ in 0..rng.usize(..STEPS_MAX) {
                if process.tolerate(process.step().await).is_none() {
                    return;
                }
            }
        });
        rig.restart(crash);
        history.lost_power.update(|lost| lost || crash == Crash::PowerCut);
        if rng.u8(..16) == 0 {
            lose_an_index(&rig, &mut rng);
        }
    }

    let process = rig.run(Process::start(&rig, &history, shape, false)).unwrap();
    let (log, model) = (&process.log, history.model.borrow());
    rig.run(log.checkpoint(log.capture(Derived::of(&model.batches).to_bytes()), URGENCY)).unwrap();
    model.check_files(&rig, log);
}

/// The kind of batches that a run appends.
#[derive(Clone, Copy, PartialEq)]
enum Shape {
    /// All of one size, so that a stale batch lies just where a new one would.
    Uniform,
    Varied,
    /// Enough of them to fill the pages of an index.
    Tiny,
}

fn vary(rig: &mut Rig, shape: Shape, rng: &mut Rng) {
    rig.config = TopicConfig {
        segment_bytes: *pick(rng, &[1, 2000, 10_000, 100_000]),
        segment_ms: *pick(rng, &[2000, i64::MAX, i64::MAX]),
        segment_jitter_ms: *pick(rng, &[0, 1000]),
        segment_index_bytes: *pick(rng, &[48, 1 << 20, 1 << 20]),
        index_interval_bytes: *pick(rng, &[0, 300, 4096]),
        retention_ms: *pick(rng, &[None, Some(1000)]),
        retention_bytes: *pick(rng, &[None, Some(0), Some(20_000)]),
        flush_messages: *pick(rng, &[None, None, Some(1)]),
        ..TopicConfig::default()
    };
    rig.journal_bytes = *pick(rng, &[0, 2000, 20_000, 1 << 20]);
    rig.restart(Crash::Kill);
    if shape == Shape::Tiny {
        rig.config = TopicConfig {
            segment_bytes: 120_000,
            index_interval_bytes: 0,
            ..TopicConfig::default()
        };
    }
    rig.world.change_conditions(|conditions| {
        conditions.disk_delay_max = Duration::from_micros(*pick(rng, &[0, 200, 3000]));
        conditions.slow_sync_chance = *pick(rng, &[0.0, 0.1]);
        conditions.slow_sync_delay_max = Duration::from_millis(50);
    });
}

fn lose_an_index(rig: &Rig, rng: &mut Rng) {
    let extension = *pick(rng, &["index", "timeindex"]);
    if rig.machine.list_dir(DIRECTORY).is_some()
        && let Some(base) = rng.choice(rig.bases(extension))
    {
        rig.machine.remove(file(base, extension));
    }
}

pub(super) fn pick<'a, T>(rng: &mut Rng, choices: &'a [T]) -> &'a T {
    &choices[rng.usize(..choices.len())]
}

/// What outlives a process.
#[derive(Default)]
struct History {
    model: RefCell<Model>,
    /// The model before a truncation that has not finished.
    untruncated: RefCell<Option<Model>>,
    truncations: Cell<u64>,
    is_created: Cell<bool>,
    /// Since the last recovery that finished.
    lost_power: Cell<bool>,
}

struct Process {
    host: SimHost,
    log: Rc<Log<SimHost>>,
    config: TopicConfig,
    history: Rc<History>,
    rng: RefCell<Rng>,
    shape: Shape,
    may_fail: bool,
}

impl Process {
    async fn start(
        rig: &Rig,
        history: &Rc<History>,
        shape: Shape,
        may_fail: bool,
    ) -> Result<Rc<Self>, DiskError> {
        let mut derived = Derived::default();
        // As any start does, with or without a journal.
        crate::stored::sync_parent(&rig.host, DIRECTORY.as_ref(), Urgency::Foreground).await?;
        let found = match rig.machine.list_dir(DIRECTORY) {
            Some(_) => rig.opening(&mut derived).await?,
            None => None,
        };
        assert!(found.is_some() || !history.is_created.get(), "the log is gone");
        let log = match found {
            Some(log) => log,
            None => Log::create(&rig.storage, DIRECTORY.into(), TOPIC_ID).await?,
        };
        history.is_created.set(true);

        let (models, lost_power) =
            ([history.untruncated.take(), Some(history.model.take())], history.lost_power.take());
        let recovered = models.iter().flatten().find_map(|m| m.recover(&log, &derived, lost_power));
        let Some(model) = recovered else {
            let expected = Vec::from_iter(models.iter().flatten().map(|m| m.start..m.end));
            panic!("recovered {:?} of {expected:?}", log.start_offset()..log.end_offset());
        };
        model.check(&log);
        history.model.replace(model);
        let (host, config, history) = (rig.host.clone(), rig.config.clone(), Rc::clone(history));
        let rng = RefCell::new(rig.world.rng());
        Ok(Rc::new(Self { host, log, config, history, rng, shape, may_fail }))
    }

    /// One move of the log's writer.
    async fn step(self: &Rc<Self>) -> Result<(), DiskError> {
        match self.draw(0..100) {
            0..35 => self.append().await?,
            35..39 => drop(self.log.roll().await?),
            39..47 => self.truncate().await?,
            47..50 => self.log.storage.sweep(),
            50..53 => self.host.sleep(Duration::from_millis(self.draw(0..20) as u64)).await,
            53..60 => self.beside(async |this| this.sync().await),
            60..70 => {
                let derived = Derived::of(&self.history.model.borrow().batches);
                let point = self.log.capture(derived.to_bytes());
                self.beside(async |this| this.log.checkpoint(point, URGENCY).await);
            }
            70..76 => self.beside(async |this| {
                this.move_start();
                Ok(())
            }),
            76..82 => self.beside(async |this| this.search().await),
            82..86 => self.search().await?,
            86..93 => self.beside(async |this| this.read().await),
            _ => self.read().await?,
        }
        let mut model = self.history.model.borrow_mut();
        model.believe(&self.log);
        model.check(&self.log);
        Ok(())
    }

    /// Runs `work` a little later, while the writer goes on.
    fn beside(self: &Rc<Self>, work: impl AsyncFnOnce(&Self) -> Result<(), DiskError> + 'static) {
        let this = Rc::clone(self);
        self.host.spawn(async move {
            this.host.sleep(Duration::from_micros(this.draw(0..3000) as u64)).await;
            if this.tolerate(work(&this).await).is_some() && !this.is_truncating() {
                this.history.model.borrow_mut().believe(&this.log);
            }
        });
    }

    async fn append(&self) -> Result<(), DiskError> {
        let is_burst = self.shape == Shape::Tiny && self.draw(0..16) == 0;
        let count = if is_burst { self.draw(300..700) } else { self.draw(1..5) };
        let epoch = LeaderEpoch(self.log.last_epoch().0.max(0) + i32::from(self.draw(0..4) == 0));
        let mut end = self.log.end_offset();
        let next = |_| {
            let batch = self.batch(end, epoch);
            end = batch.header.next_offset();
            batch
        };
        let batches: Vec<_> = (0..count).map(next).collect();
        self.history.model.borrow_mut().batches.extend_from_slice(&batches);
        self.log.append(&appended(&batches), &self.config).await?;
        self.history.model.borrow_mut().end = end;
        Ok(())
    }

    fn batch(&self, base_offset: Offset, epoch: LeaderEpoch) -> Batch {
        let (records, value_bytes) = match self.shape {
            Shape::Uniform => (1, 442),
            Shape::Varied if self.draw(0..8) == 0 => (self.draw(1..4), self.draw(1000..6000)),
            Shape::Varied => (self.draw(1..6), self.draw(4..200)),
            Shape::Tiny => (1, 4),
        };
        let timestamp = |_| match self.draw(0..16) {
            0 => -1,
            1..4 => self.draw(0..base_offset.0 * 100 + 1),
            _ => base_offset.0 * 100 + self.draw(0..150),
        };
        let timestamps_ms: Vec<_> = (0..records).map(timestamp).collect();
        let mut value = vec![0xff; value_bytes as usize];
        self.rng.borrow_mut().fill(&mut value[..4]);
        batch(base_offset, epoch, &timestamps_ms, &value)
    }

    async fn truncate(&self) -> Result<(), DiskError> {
        let (History { model, untruncated, truncations, .. }, log) = (&*self.history, &self.log);
        let (start, end) = (log.start_offset().0, log.end_offset().0);
        let retired = log.state.borrow().retired.last().map(|segment| segment.base_offset().0);
        let offset = Offset(match self.draw(0..10) {
            0 => self.draw(0..start + 1),
            1 => retired.unwrap_or(start),
            2 => self.draw(end..end + 10),
            3..6 => self.draw(start..end + 1),
            _ => self.draw(start.max(end - 6)..end + 1),
        });
        let rewind = |end| {
            let mut model = model.borrow_mut();
            untruncated.replace(Some(model.clone()));
            truncations.update(|count| count + 1);
            model.truncate(offset, end);
            assert!(log.synced_offset() <= end);
            Derived::of(model.acknowledged()).to_bytes()
        };
        log.truncate(offset, rewind).await?;
        untruncated.take();
        assert_eq!(log.synced_offset(), model.borrow().end);
        Ok(())
    }

    async fn sync(&self) -> Result<(), DiskError> {
        let (end, truncations) = (self.log.end_offset(), self.history.truncations.get());
        self.log.sync(URGENCY).await?;
        assert!(self.log.synced_offset() >= end || self.history.truncations.get() > truncations);
        Ok(())
    }

    fn move_start(&self) {
        let mut model = self.history.model.borrow_mut();
        let committed = Offset(self.draw(model.start.0..model.end.0 + 1));
        let retained_from = self.log.retained_from(&self.config, committed);
        assert!((model.start..=committed).contains(&retained_from));
        model.start = if self.draw(0..2) == 0 { retained_from } else { committed };
        self.log.advance_start(model.start);
    }

    async fn read(&self) -> Result<(), DiskError> {
        let (span, batches) = self.choose_span();
        let truncations = self.history.truncations.get();
        let is_cut = || self.history.truncations.get() > truncations;
        let fetched = read(&self.log, span).await?;
        let sizes = || batches.iter().map(|batch| batch.header.size_bytes());
        let (first_bytes, len) = (sizes().next().unwrap_or(0), fetched.len);
        let fits = span.at_least_one || first_bytes <= span.bytes_max;
        if len == 0 {
            let is_gone = is_cut() || span.from < self.log.start_offset();
            assert!(batches.is_empty() || fetched.has_more && (!fits || is_gone));
            return Ok(());
        }
        assert!(fits && !is_cut());
        assert!((first_bytes..=span.bytes_max.max(first_bytes)).contains(&len));
        assert_eq!(fetched.first_batch_len, first_bytes);
        assert_eq!(fetched.has_more, len < sizes().sum());
        if fetched.pieces.iter().any(|piece| matches!(piece, Piece::File(_))) {
            let committed = batches.iter().filter(|b| b.header.next_offset() <= span.committed);
            assert!(len <= committed.map(|batch| batch.header.size_bytes()).sum());
        }
        if let Some(bytes) = self.tolerate(contents(&self.host, fetched).await) {
            let expected = batches.iter().map(Batch::to_bytes).collect::<Vec<_>>().concat();
            assert!(bytes == expected[..len] || is_cut(), "other bytes from {}", span.from);
        }
        Ok(())
    }

    fn choose_span(&self) -> (Span, Vec<Batch>) {
        let model = self.history.model.borrow();
        let (start, end) = (model.start.0, model.end.0);
        let earliest = if self.draw(0..2) == 0 { start } else { start.max(end - 5) };
        let from = Offset(self.draw(earliest..end + 1));
        let boundary = || model.boundary(Offset(self.draw(start..2 * end - start + 1)));
        let (below, committed) = (boundary(), boundary());
        let limit_bits = self.draw(0..20);
        let (bytes_max, at_least_one) =
            (self.draw(0..1 << limit_bits) as usize, self.draw(0..2) == 0);
        (
            Span { from, below, committed, bytes_max, at_least_one },
            model.between(from, below).into(),
        )
    }

    async fn search(&self) -> Result<(), DiskError> {
        let model = &self.history.model;
        let (start, end) = (model.borrow().start, model.borrow().end);
        let timestamp_ms = self.draw((start.0 - 1).max(0) * 100..end.0 * 100 + 200);
        let (expected, truncations) =
            (model.borrow().search(timestamp_ms), self.history.truncations.get());
        let found = self.log.search(timestamp_ms).await?;
        if (self.log.start_offset(), self.history.truncations.get()) == (start, truncations) {
            assert_eq!(found.filter(|found| found.offset < end), expected);
        }
        assert!(found.is_none_or(|found| found.offset >= self.log.start_offset()));
        Ok(())
    }

    fn is_truncating(&self) -> bool {
        self.history.untruncated.borrow().is_some()
    }

    #[track_caller]
    fn tolerate<T>(&self, result: Result<T, impl std::fmt::Debug>) -> Option<T> {
        if self.may_fail { result.ok() } else { Some(result.unwrap()) }
    }

    fn draw(&self, range: Range<i64>) -> i64 {
        self.rng.borrow_mut().i64(range)
    }
}
