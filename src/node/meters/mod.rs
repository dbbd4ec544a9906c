//! What a shard counts for the metrics, in plain cells. Times are differences of [`Stamp`]s, so the
//! data path reads no clock for them.
//!
//! [`Stamp`]: crate::host::Stamp

mod requests;
mod stages;

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;

use protocol::Str;
use requests::RequestMeters;
pub(crate) use requests::{Served, add_up};
pub(super) use stages::Passage;
pub(crate) use stages::{Spent, Stage};
use status::Recorder;
use status::snapshot::{Disk, Guards, Traffic};

use super::shard::Shard;
use crate::host::Host;
use crate::pace::Seldom;

#[derive(Default)]
pub(crate) struct Meters {
    pub(super) requests: RequestMeters,
    /// Not the partitions' own, since a topic's counts must not fall when one of them leaves.
    pub(super) topics: RefCell<BTreeMap<Str, Rc<TopicMeter>>>,
    pub(super) guards: Cell<Guards>,
    slow_requests: Seldom<10>,
    stalls: Seldom<10>,
}

#[derive(Default)]
pub(crate) struct TopicMeter(pub(super) Cell<Traffic>);

#[derive(Default)]
pub(super) struct DiskMeter {
    pub(super) written_bytes: Cell<u64>,
    pub(super) read_bytes: Cell<u64>,
    pub(super) writes: Recorder,
    pub(super) syncs: Recorder,
    pub(super) reads: Recorder,
}

impl Meters {
    pub(crate) fn topic(&self, name: &Str) -> Rc<TopicMeter> {
        Rc::clone(self.topics.borrow_mut().entry(name.clone()).or_default())
    }

    pub(crate) fn count(&self, count: impl FnOnce(&mut Guards)) {
        let mut guards = self.guards.get();
        count(&mut guards);
        self.guards.set(guards);
    }
}

impl TopicMeter {
    pub(super) fn appended(&self, records: i32, bytes: usize) {
        self.add(Traffic { records_in: records as u64, bytes_in: bytes as u64, ..<_>::default() });
    }

    pub(super) fn replicated(&self, bytes: usize) {
        self.add(Traffic { replication_bytes_in: bytes as u64, ..Traffic::default() });
    }

    pub(crate) fn fetched(&self, bytes: usize, by_follower: bool) {
        self.add(match by_follower {
            true => Traffic { replication_bytes_out: bytes as u64, ..Traffic::default() },
            false => Traffic { bytes_out: bytes as u64, ..Traffic::default() },
        });
    }

    fn add(&self, more: Traffic) {
        let mut traffic = self.0.get();
        traffic += more;
        self.0.set(traffic);
    }
}

impl DiskMeter {
    pub(super) fn read(&self) -> Disk {
        Disk {
            written_bytes: self.written_bytes.get(),
            read_bytes: self.read_bytes.get(),
            writes: self.writes.histogram(),
            syncs: self.syncs.histogram(),
            reads: self.reads.histogram(),
            ..Disk::default()
        }
    }
}

impl<H: Host> Shard<H> {
    pub(super) fn forget_deleted_topics(&self) {
        let view = self.view();
        let mut topics = self.meters.topics.borrow_mut();
        topics.retain(|name, meter| Rc::strong_count(meter) > 1 || view.routes(name, None).is_ok());
    }

    pub(super) fn report_stall(&self) {
        if let Some(stall) = self.host.take_longest_stall()
            && stall.time > self.settings.status.slow
            && self.meters.stalls.admits(self.host.now())
        {
            let stage = match stall.was_running {
                true => "computing",
                false => "waiting for its core or for the kernel",
            };
            tracing::warn!(
                "shard {} stalled for {} ms, {stage}",
                self.id.0,
                stall.time.as_millis()
            );
        }
    }
}
