//! Drives a coordinator in tests, with a virtual clock and a log in memory.

use std::any::Any;
use std::cell::Cell;
use std::collections::BTreeMap;
use std::marker::PhantomData;
use std::ops::Range;
use std::pin::Pin;
use std::time::{Duration, Instant};

use futures_lite::future::{block_on, poll_once};
use protocol::records::{Batch, BatchBuilder, Marker, Outcome, Record};
use protocol::{ErrorCode, Offset, ProducerEpoch, ProducerId, TopicId, Uuid};

use super::{Call, Coordinator, Event, Markers, Moment, Runtime, pack};
use crate::config::Settings;
use crate::metadata::{self, Image, Partition, Topic};

pub(super) struct Rig<C> {
    runtime: Runtime,
    pub(super) settings: Settings,
    pub(super) image: Image,
    pub(super) now: Instant,
    pub(super) wall_ms: i64,
    pub(super) log: Vec<Batch>,
    /// Whether each turn's records are committed as it ends. If not, call [`Self::commit`].
    pub(super) commits_at_once: bool,
    /// Those that are due to be written. Hand them to [`Self::turn`] once they are.
    pub(super) markers: Vec<Markers>,
    pub(super) producer_ids: Range<i64>,
    next_offset: Offset,
    random: Cell<u128>,
    coordinator: PhantomData<C>,
}

/// An answer that may not have come yet.
pub(super) struct Pending<T>(Pin<Box<dyn Future<Output = Result<T, ErrorCode>>>>);

impl<T> Pending<T> {
    pub(super) fn poll(&mut self) -> Option<Result<T, ErrorCode>> {
        block_on(poll_once(&mut self.0))
    }

    #[track_caller]
    pub(super) fn answer(mut self) -> T {
        self.poll().expect("the call has been answered").expect("the call was not refused")
    }
}

impl<C: Coordinator + Default> Rig<C> {
    pub(super) fn new(settings: &[(&str, &str)]) -> Self {
        let mut rig = Self {
            runtime: Runtime::new(Box::new(C::default())),
            settings: Settings::for_tests(settings),
            image: Image::default(),
            now: Instant::now(),
            wall_ms: 1_700_000_000_000,
            log: Vec::new(),
            commits_at_once: true,
            markers: Vec::new(),
            producer_ids: 0..1_000_000,
            next_offset: Offset::ZERO,
            random: Cell::new(1),
            coordinator: PhantomData,
        };
        rig.turn(Event::Start);
        rig
    }

    pub(super) fn state(&self) -> &C {
        (self.runtime.coordinator() as &dyn Any).downcast_ref().unwrap()
    }

    pub(super) fn send<R: Call<Coordinator = C>>(&mut self, call: R) -> Pending<R::Answer> {
        let (call, answer) = pack(call);
        self.turn(Event::Call(call));
        Pending(Box::pin(answer))
    }

    #[track_caller]
    pub(super) fn call<R: Call<Coordinator = C>>(&mut self, call: R) -> R::Answer {
        self.send(call).answer()
    }

    pub(super) fn turn(&mut self, event: Event) {
        let random = || self.random.replace(self.random.get() + 1);
        let moment = Moment {
            now: self.now,
            wall_ms: self.wall_ms,
            image: &self.image,
            settings: &self.settings,
            next_offset: self.next_offset,
            batch_bytes_max: 1_048_588,
            random: &random,
            producer_ids: &mut self.producer_ids,
        };
        for batch in self.runtime.turn(event, moment) {
            self.append(batch);
        }
        if self.commits_at_once {
            self.commit();
        }
    }

    pub(super) fn commit(&mut self) {
        self.markers.extend(self.runtime.commit(self.next_offset));
    }

    /// Lets time pass, and wakes the coordinator whenever it is due.
    pub(super) fn pass(&mut self, duration: Duration) {
        let end = self.now + duration;
        while let Some(deadline) = self.runtime.deadline().filter(|deadline| *deadline <= end) {
            self.move_clock(deadline.max(self.now));
            self.turn(Event::Wake);
        }
        self.move_clock(end);
    }

    /// Creates the topic, or adds partitions to it.
    pub(super) fn set_topic(&mut self, name: &str, partition_count: i32) -> TopicId {
        let new_id =
            || TopicId(Uuid::from_random(self.random.replace(self.random.get() + 1) + 100));
        let id = self.image.topic(name).map_or_else(new_id, |topic| topic.id);
        let partitions = vec![Partition::default(); partition_count as usize];
        let topic = Topic { id, name: name.into(), partitions, ..Topic::default() };
        self.apply(topic.records().collect::<Vec<_>>());
        id
    }

    pub(super) fn apply(&mut self, records: impl IntoIterator<Item = metadata::Record>) {
        records.into_iter().for_each(|record| self.image.apply(&record));
        self.turn(Event::MetadataChanged);
        self.pass(Duration::ZERO);
    }

    /// Ends a producer's transaction in the coordinator's own partition.
    pub(super) fn write_marker(&mut self, producer_id: ProducerId, outcome: Outcome) {
        let marker = Marker { outcome, coordinator_epoch: 0 };
        self.append(marker.to_batch(producer_id, ProducerEpoch(0), self.wall_ms));
        self.runtime.replay(self.log.last().unwrap()).unwrap();
        if self.commits_at_once {
            self.commit();
        }
    }

    pub(super) fn records(&self) -> Vec<Record> {
        let data = self.log.iter().filter(|batch| !batch.header.is_control());
        data.flat_map(|batch| batch.to_records().unwrap()).collect()
    }

    /// Keeps only the last record of each key. The log must hold no transaction.
    pub(super) fn compact(&mut self, keeps_tombstones: bool) {
        let records = self.records();
        let last: BTreeMap<_, _> = records.iter().map(|it| (&it.key, it.offset)).collect();
        let is_kept =
            |it: &&Record| last[&it.key] == it.offset && (keeps_tombstones || it.value.is_some());
        let alone = |record: &Record| {
            let mut builder = BatchBuilder::default();
            builder.push(record.timestamp_ms, record.key.as_deref(), record.value.as_deref());
            let mut batch = builder.finish();
            batch.header.base_offset = record.offset;
            batch
        };
        self.log = records.iter().filter(is_kept).map(alone).collect();
    }

    /// Replaces the coordinator with one that has replayed the log.
    pub(super) fn fail_over(&mut self) {
        self.runtime = Runtime::new(Box::new(C::default()));
        self.log.iter().for_each(|batch| self.runtime.replay(batch).unwrap());
        self.markers.clear();
        self.commit();
        self.turn(Event::Start);
    }

    fn append(&mut self, mut batch: Batch) {
        batch.header.base_offset = self.next_offset;
        self.next_offset = batch.header.next_offset();
        self.log.push(batch);
    }

    fn move_clock(&mut self, now: Instant) {
        self.wall_ms += (now - self.now).as_millis() as i64;
        self.now = now;
        self.runtime.expire(now);
    }
}
