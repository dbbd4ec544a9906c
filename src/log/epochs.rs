//! Where each leader epoch starts in a log, which is how two replicas find where they fork.

use protocol::{LeaderEpoch, Offset};

/// An epoch, and the offset after its last batch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct EpochEnd {
    pub(crate) epoch: LeaderEpoch,
    pub(crate) end_offset: Offset,
}

protocol::message! {
    /// Only epochs that have had batches. A leader knows where its own starts.
    pub(super) struct Epochs {
        starts: Vec<EpochStart>,
    }

    struct EpochStart {
        epoch: LeaderEpoch,
        offset: Offset,
    }
}

impl Epochs {
    pub(super) fn starts(&self) -> impl Iterator<Item = (LeaderEpoch, Offset)> {
        self.starts.iter().map(|start| (start.epoch, start.offset))
    }

    pub(super) fn last(&self) -> LeaderEpoch {
        self.starts.last().map_or(LeaderEpoch::NONE, |start| start.epoch)
    }

    /// Takes in a batch at `offset`, in a log that ended at `end_offset`.
    ///
    /// Cleaning keeps the last batch of every epoch, and the first of all but the log's first. So
    /// only that one can have begun inside a gap. It is given the whole gap: a start that is too
    /// late would hide a fork.
    pub(super) fn extend(&mut self, epoch: LeaderEpoch, offset: Offset, end_offset: Offset) {
        if epoch > self.last() {
            let offset = if self.starts.is_empty() { end_offset } else { offset };
            self.starts.push(EpochStart { epoch, offset });
        }
    }

    pub(super) fn at(&self, offset: Offset) -> Option<LeaderEpoch> {
        let begun = self.starts.partition_point(|start| start.offset <= offset);
        self.starts[..begun].last().map(|start| start.epoch)
    }

    pub(super) fn end_of(&self, epoch: LeaderEpoch) -> (LeaderEpoch, Option<Offset>) {
        let (until, after) =
            self.starts.split_at(self.starts.partition_point(|s| s.epoch <= epoch));
        (until.last().map_or(epoch, |start| start.epoch), after.first().map(|start| start.offset))
    }

    /// Forgets the epochs from `end_offset` on.
    pub(super) fn truncate(&mut self, end_offset: Offset) {
        self.starts.retain(|start| start.offset < end_offset);
    }

    /// Forgets the epochs that end at or before `start_offset`.
    pub(super) fn start_at(&mut self, start_offset: Offset) {
        let begun = self.starts.partition_point(|start| start.offset <= start_offset);
        if begun > 0 {
            self.starts.drain(..begun - 1);
            self.starts[0].offset = start_offset;
        }
    }
}
