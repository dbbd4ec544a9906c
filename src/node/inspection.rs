//! How the simulation sees inside the nodes that run on its thread. Only tests have this.

use std::cell::RefCell;
use std::rc::{Rc, Weak};

use protocol::records::Batch;
use protocol::{LeaderEpoch, Offset};

use crate::host::Host;
use crate::log::Log;
use crate::metadata::{PartitionId, Record};
use crate::quorum::{MetadataOffset, Quorum, QuorumView};
use crate::replica::{Replica, ReplicaReport};

thread_local! {
    static SEEN: RefCell<Option<Seen>> = const { RefCell::new(None) };
}

#[derive(Default)]
struct Seen {
    sightings: Vec<Sighting>,
    batches: Vec<(PartitionId, Batch)>,
    voters: Vec<Weak<dyn Voter>>,
}

/// A replica and its log, just after something has happened to them.
#[derive(Debug)]
pub(crate) struct Sighting {
    pub(crate) partition: PartitionId,
    pub(crate) replica: ReplicaReport,
    pub(crate) start_offset: Offset,
    /// Where each epoch of the log starts.
    pub(crate) epochs: Vec<(Offset, LeaderEpoch)>,
}

/// One node's copy of the metadata log.
pub(crate) trait Voter {
    fn view(&self) -> QuorumView;
    fn batch_after(&self, offset: MetadataOffset) -> Option<(Vec<Record>, MetadataOffset)>;
}

impl<Q: Quorum> Voter for Q {
    fn view(&self) -> QuorumView {
        Quorum::view(self)
    }

    fn batch_after(&self, offset: MetadataOffset) -> Option<(Vec<Record>, MetadataOffset)> {
        self.records_after(offset, 0)
    }
}

/// Nothing is recorded unless the thread has one of these.
pub(crate) struct Inspector(());

impl Inspector {
    pub(crate) fn new() -> Self {
        SEEN.set(Some(Seen::default()));
        Self(())
    }

    /// Those since the last call, in order.
    pub(crate) fn sightings(&self) -> Vec<Sighting> {
        with_seen(|seen| std::mem::take(&mut seen.sightings)).unwrap_or_default()
    }

    /// Those that leaders have appended since the last call.
    pub(crate) fn batches(&self) -> Vec<(PartitionId, Batch)> {
        with_seen(|seen| std::mem::take(&mut seen.batches)).unwrap_or_default()
    }

    /// Those whose processes run.
    pub(crate) fn voters(&self) -> Vec<Rc<dyn Voter>> {
        let running = |seen: &mut Seen| {
            seen.voters.retain(|voter| voter.strong_count() > 0);
            seen.voters.iter().filter_map(Weak::upgrade).collect()
        };
        with_seen(running).unwrap_or_default()
    }
}

impl Drop for Inspector {
    fn drop(&mut self) {
        SEEN.set(None);
    }
}

/// Shows the voter for as long as its process lives.
pub(super) fn show_voter(host: &impl Host, quorum: &impl Quorum) {
    let voter: Rc<dyn Voter> = Rc::new(quorum.clone());
    with_seen(|seen| seen.voters.push(Rc::downgrade(&voter)));
    host.spawn(async move {
        let _voter = voter;
        std::future::pending().await
    });
}

pub(super) fn show_batch(partition: PartitionId, batch: &Batch) {
    with_seen(|seen| seen.batches.push((partition, batch.clone())));
}

pub(super) fn show_replica<H: Host>(partition: PartitionId, replica: &Replica, log: &Log<H>) {
    let epoch_after = |epoch| {
        let start = log.end_of_epoch(epoch).1?;
        Some((start, log.epoch_at(start)?))
    };
    with_seen(|seen| {
        let epochs = std::iter::successors(epoch_after(LeaderEpoch::NONE), |it| epoch_after(it.1));
        seen.sightings.push(Sighting {
            partition,
            replica: replica.report(),
            start_offset: log.start_offset(),
            epochs: epochs.collect(),
        });
    });
}

fn with_seen<T>(action: impl FnOnce(&mut Seen) -> T) -> Option<T> {
    SEEN.with_borrow_mut(|seen| seen.as_mut().map(action))
}
