//! A partition's committed batches as its leaders wrote them, before any were cleaned away.

use std::collections::BTreeMap;

use bytes::Bytes;
use protocol::records::{Batch, BatchHeader, Outcome};
use protocol::{LeaderEpoch, Offset, ProducerId};

#[derive(Default)]
pub(super) struct Truth {
    written: BTreeMap<(Offset, LeaderEpoch), Batch>,
    pub(super) committed: Batches,
}

/// By base offset.
#[derive(Default)]
pub(super) struct Batches(pub(super) BTreeMap<Offset, Batch>);

impl Truth {
    pub(super) fn write(&mut self, batch: Batch) {
        self.written.insert((batch.header.base_offset, batch.header.leader_epoch), batch);
    }

    pub(super) fn commit(&mut self, offset: Offset, epoch: LeaderEpoch) {
        self.committed.0.extend(self.written.remove(&(offset, epoch)).map(|it| (offset, it)));
    }
}

impl Batches {
    /// None while the batch's transaction is open. A batch outside any counts as committed.
    pub(super) fn outcome(&self, header: &BatchHeader) -> Option<Outcome> {
        if !header.is_transactional() {
            return Some(Outcome::Commit);
        }
        let later = self.0.range(header.base_offset..).map(|(_, batch)| batch);
        let mut own = later.filter(|batch| batch.header.producer_id == header.producer_id);
        own.find(|batch| batch.header.is_control())?.marker().map(|marker| marker.outcome)
    }

    pub(super) fn is_open(&self, id: ProducerId) -> bool {
        let last = self.0.values().rfind(|batch| batch.header.producer_id == id);
        last.is_some_and(|batch| !batch.header.is_control())
    }

    pub(super) fn data(&self) -> impl Iterator<Item = &Batch> {
        self.0.values().filter(|batch| !batch.header.is_control())
    }

    /// Each key's last committed value, and its offset.
    pub(super) fn fold(&self) -> BTreeMap<Bytes, (Offset, Bytes)> {
        let mut table = BTreeMap::new();
        for batch in self.data().filter(|it| self.outcome(&it.header) == Some(Outcome::Commit)) {
            for record in batch.to_records().expect("a stored batch is well formed") {
                let key = record.key.expect("a compacted record has a key");
                match record.value {
                    Some(value) => table.insert(key, (record.offset, value)),
                    None => table.remove(&key),
                };
            }
        }
        table
    }
}

impl FromIterator<Batch> for Batches {
    fn from_iter<I: IntoIterator<Item = Batch>>(batches: I) -> Self {
        Self(batches.into_iter().map(|batch| (batch.header.base_offset, batch)).collect())
    }
}
