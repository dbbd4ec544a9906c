//! How hard a shard works, and for which partitions. One that is idle costs nothing here.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::iter::Sum;
use std::rc::{Rc, Weak};
use std::time::Duration;

use super::message::Message;
use super::partition::Partition;
use super::shard::Shard;
use crate::host::Host;
use crate::metadata::PartitionId;

pub(super) const SAMPLE_INTERVAL: Duration = Duration::from_secs(1);

/// A shard over the last [`SAMPLE_INTERVAL`].
#[derive(Clone, Debug, Default)]
pub(crate) struct ShardLoad {
    /// The share of the time that it ran.
    pub(crate) busy: f64,
    pub(crate) connections: usize,
    /// For each second, of the partitions that had any.
    pub(crate) traffic: BTreeMap<PartitionId, Traffic>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Traffic {
    /// Batches appended, and reads that found any.
    pub(crate) requests: u64,
    pub(crate) bytes_in: u64,
    pub(crate) bytes_out: u64,
}

impl Traffic {
    fn plus(self, other: Self) -> Self {
        Self {
            requests: self.requests + other.requests,
            bytes_in: self.bytes_in + other.bytes_in,
            bytes_out: self.bytes_out + other.bytes_out,
        }
    }

    fn per_second(self, elapsed: Duration) -> Self {
        let rate = |count: u64| (count as f64 / elapsed.as_secs_f64()).round() as u64;
        let Self { requests, bytes_in, bytes_out } = self;
        Self { requests: rate(requests), bytes_in: rate(bytes_in), bytes_out: rate(bytes_out) }
    }
}

impl Sum for Traffic {
    fn sum<I: Iterator<Item = Self>>(all: I) -> Self {
        all.fold(Self::default(), Self::plus)
    }
}

pub(super) struct Meter<H: Host> {
    /// The partitions that have had traffic since the last sample, once each.
    active: RefCell<Vec<Weak<Partition<H>>>>,
    last: RefCell<ShardLoad>,
}

impl<H: Host> Meter<H> {
    pub(super) fn new() -> Self {
        Self { active: RefCell::default(), last: RefCell::default() }
    }
}

impl<H: Host> Partition<H> {
    pub(super) fn count_appended(self: &Rc<Self>, batches: usize, bytes: usize) {
        self.volume.meter.written_bytes.update(|total| total + bytes as u64);
        self.count(Traffic { requests: batches as u64, bytes_in: bytes as u64, bytes_out: 0 });
    }

    pub(super) fn count_read(self: &Rc<Self>, bytes: usize) {
        if bytes > 0 {
            self.volume.meter.read_bytes.update(|total| total + bytes as u64);
            self.count(Traffic { requests: 1, bytes_in: 0, bytes_out: bytes as u64 });
        }
    }

    fn count(self: &Rc<Self>, more: Traffic) {
        let before = self.traffic.replace(self.traffic.get().plus(more));
        if before.requests == 0
            && let Some(shard) = self.shard.upgrade()
        {
            shard.meter.active.borrow_mut().push(Rc::downgrade(self));
        }
    }
}

impl<H: Host> Shard<H> {
    /// Of every shard of the broker, in order.
    pub(crate) async fn loads(&self) -> Vec<ShardLoad> {
        let loads = self.mailboxes.ask_all(Message::Load).await;
        loads.into_iter().map(Option::unwrap_or_default).collect()
    }

    pub(super) fn own_load(&self) -> ShardLoad {
        ShardLoad { connections: self.connections.get(), ..self.meter.last.borrow().clone() }
    }

    pub(super) fn busy_share(&self) -> f64 {
        self.meter.last.borrow().busy
    }

    /// Each sample also shows that the shard makes progress.
    pub(super) async fn measure_load(self: Rc<Self>) {
        let pulse = self.mailboxes.health.watch(format!("shard {}", self.id.0), self.host.now());
        let (mut then, mut busy_then) = (self.host.now(), self.host.busy_time());
        loop {
            self.host.sleep(SAMPLE_INTERVAL).await;
            let (now, busy_now) = (self.host.now(), self.host.busy_time());
            let elapsed = now - then;
            let active = self.meter.active.take().into_iter().filter_map(|it| it.upgrade());
            let traffic = active.map(|it| (it.id, it.traffic.take().per_second(elapsed)));
            self.meter.last.replace(ShardLoad {
                busy: (busy_now - busy_then).div_duration_f64(elapsed).min(1.0),
                traffic: traffic.collect(),
                connections: 0,
            });
            (then, busy_then) = (now, busy_now);
            pulse.beat(now);
            self.report_stall();
        }
    }
}
