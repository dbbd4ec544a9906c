//! Logs with keys, transactions and gaps, and what their tests share.

mod aborts;
mod crashes;
mod random;
mod rules;

use std::cell::Cell;
use std::collections::BTreeMap;

use protocol::records::{Compression, Marker, Outcome, Record, Rules};
use protocol::{ProducerEpoch, ProducerId};

use super::*;
use crate::host::Clock;
use crate::log::{Aborted, Cleaned, Owner, Quota};

const QUOTA: Quota = Quota { key_map_bytes: 1 << 20, bytes_per_second: f64::MAX };

/// A partition's answers, which a test sets as it likes.
struct Answers {
    stable: Cell<Offset>,
    settled: Cell<Offset>,
    producers_last: Cell<Offset>,
    wants_cleaning: Cell<bool>,
}

impl Default for Answers {
    fn default() -> Self {
        let all = Cell::new(Offset(i64::MAX));
        let (producers_last, wants_cleaning) = (Cell::new(Offset::NONE), Cell::new(true));
        Self { stable: all.clone(), settled: all, producers_last, wants_cleaning }
    }
}

impl Owner for Answers {
    fn last_stable_offset(&self) -> Offset {
        self.stable.get()
    }

    fn settled_offset(&self) -> Offset {
        self.settled.get()
    }

    fn is_needed_by_producer(&self, header: &BatchHeader) -> bool {
        header.base_offset == self.producers_last.get()
    }

    fn wants_cleaning(&self) -> bool {
        self.wants_cleaning.get()
    }
}

/// Stands for the producer state: where each open transaction begins.
#[derive(Clone, Debug, Default, PartialEq)]
struct Open(BTreeMap<ProducerId, Offset>);

impl Open {
    fn after(batches: &[Batch]) -> Self {
        let mut open = Self::default();
        batches.iter().for_each(|batch| _ = open.replay(&batch.header, batch.marker()));
        open
    }

    fn first_offset(&self) -> Option<Offset> {
        self.0.values().min().copied()
    }

    fn appended(&mut self, batches: &[Batch]) -> Vec<Appended> {
        let mut appended = appended(batches);
        for it in &mut appended {
            it.aborted = self.replay(&it.batch.header, it.batch.marker());
        }
        appended
    }

    fn to_bytes(&self) -> Bytes {
        protocol::encode(&self.0, 0)
    }
}

impl Replay for Open {
    fn restore(&mut self, derived: Bytes) -> Result<(), DecodeError> {
        protocol::decode(derived, 0).map(|open| self.0 = open)
    }

    fn replay(&mut self, header: &BatchHeader, marker: Option<Marker>) -> Option<Aborted> {
        let (producer_id, offset) = (header.producer_id, header.base_offset);
        if header.is_transactional() && !header.is_control() {
            self.0.entry(producer_id).or_insert(offset);
        }
        let first_offset = header.is_control().then(|| self.0.remove(&producer_id))??;
        let last_stable_offset = self.first_offset().unwrap_or(offset + 1);
        let aborted =
            Aborted { producer_id, first_offset, last_offset: offset, last_stable_offset };
        (marker?.outcome == Outcome::Abort).then_some(aborted)
    }
}

/// A compacted log that is written in a notation of a word for each batch.
///
/// | Word | Is |
/// |---|---|
/// | `a=1,b=,=2` | A record, a tombstone, and a record without a key |
/// | `7:a=1` | The same in a transaction of producer 7 |
/// | `7:commit`, `7:abort` | Its markers |
/// | `+5` | No batch: five offsets are skipped |
/// | `^` | No batch: the next epoch begins |
/// | `/` | No batch: a segment ends |
struct Script {
    rig: Rig,
    log: Rc<Log<SimHost>>,
    open: Open,
    answers: Answers,
}

impl Script {
    fn new(seed: u64, words: &str) -> Self {
        let mut rig = Rig::new(seed);
        let rules = Rules { compacted: true, ..Rules::default() };
        rig.config = TopicConfig { rules, delete_retention_ms: 1000, ..TopicConfig::default() };
        let log = rig.create();
        let mut script = Self { rig, log, open: Open::default(), answers: Answers::default() };
        script.write(words);
        script
    }

    /// Each segment's end brings a checkpoint.
    fn write(&mut self, words: &str) {
        let (mut skipped, mut epoch) = (0, self.log.last_epoch().max(LeaderEpoch(0)));
        for word in words.split_whitespace() {
            match word {
                "^" => epoch.0 += 1,
                "/" => {
                    self.rig.run(self.log.roll()).unwrap();
                    self.checkpoint();
                }
                _ if word.starts_with('+') => skipped = word.parse().unwrap(),
                _ => {
                    let mut batch = parse(word, self.rig.host.wall_ms());
                    batch.header.base_offset = self.log.end_offset() + std::mem::take(&mut skipped);
                    batch.header.leader_epoch = epoch;
                    let appended = self.open.appended(&[batch]);
                    self.rig.run(self.log.append(&appended, &self.rig.config)).unwrap();
                }
            }
        }
    }

    fn checkpoint(&self) {
        self.rig.run(self.log.checkpoint(self.log.capture(self.open.to_bytes()), URGENCY)).unwrap();
    }

    async fn cleaning(&self) -> Result<Option<Cleaned>, DiskError> {
        self.log.clean(&self.rig.config, &self.answers, QUOTA).await
    }

    /// Writes a segment so that there is something to clean, and cleans.
    #[track_caller]
    fn clean_after(&mut self, words: &str) -> String {
        self.write(&format!("{words} /"));
        self.rig.run(self.cleaning()).unwrap().expect("the clean is finished");
        self.shown()
    }

    fn wait_ms(&self, ms: u64) {
        self.rig.world.run_for(std::time::Duration::from_millis(ms));
    }

    fn restart(&mut self, crash: Crash) {
        self.rig.restart(crash);
        self.open = Open::default();
        self.log = self.rig.run(self.rig.opening(&mut self.open)).unwrap().unwrap();
    }

    /// Each batch as `<offset>@<word>`, with `!` if it has a delete horizon.
    fn shown(&self) -> String {
        let batches = self.rig.run(stored(&self.log)).unwrap();
        Vec::from_iter(batches.iter().map(show)).join(" ")
    }

    /// The first and the last offset of each.
    fn aborted(&self, from: i64, below: i64) -> Vec<(i64, i64)> {
        let aborted = self.rig.run(self.log.aborted(Offset(from)..Offset(below))).unwrap();
        aborted.iter().map(|it| (it.first_offset.0, it.last_offset.0)).collect()
    }
}

fn parse(word: &str, now_ms: i64) -> Batch {
    let (id, word) = word.split_once(':').unwrap_or(("-1", word));
    let id = ProducerId(id.parse().unwrap());
    if !word.contains('=') {
        return marker(id, word == "commit", now_ms);
    }
    let mut builder = builder(Compression::None, id);
    for record in word.split(',') {
        let (key, value) = record.split_once('=').unwrap();
        let [key, value] = [key, value].map(|it| Some(it.as_bytes()).filter(|it| !it.is_empty()));
        builder.push(now_ms, key, value);
    }
    builder.finish()
}

fn show(batch: &Batch) -> String {
    let text = |bytes: &Option<Bytes>| String::from_utf8(bytes.clone().unwrap_or_default().into());
    let record = |it: &Record| format!("{}={}", text(&it.key).unwrap(), text(&it.value).unwrap());
    let word = match batch.marker() {
        Some(marker) => format!("{:?}", marker.outcome).to_lowercase(),
        None => Vec::from_iter(batch.to_records().unwrap().iter().map(record)).join(","),
    };
    let horizon = batch.header.delete_horizon_ms().map_or("", |_| "!");
    format!("{}@{word}{horizon}", batch.header.base_offset)
}

/// Of a transaction, unless the id is negative.
fn builder(compression: Compression, id: ProducerId) -> BatchBuilder {
    let builder = BatchBuilder::new(compression);
    if id.0 < 0 { builder } else { builder.producer(id, ProducerEpoch(0), 0).transactional() }
}

fn marker(id: ProducerId, is_committed: bool, now_ms: i64) -> Batch {
    let marker = Marker { outcome: Outcome::of(is_committed), coordinator_epoch: 0 };
    marker.to_batch(id, ProducerEpoch(0), now_ms)
}

async fn stored(log: &Log<SimHost>) -> Result<Vec<Batch>, DiskError> {
    let (mut batches, mut from) = (Vec::new(), log.start_offset());
    while from < log.end_offset() {
        batches.extend(log.read_batches(from, 1000).await?);
        from = batches.last().expect("a batch").header.next_offset();
    }
    Ok(batches)
}
