//! The control batch that ends a transaction in one partition.

use bytes::{Buf, BufMut};

use super::record::{Fields, take_body};
use super::{Batch, BatchBuilder};
use crate::ids::{ProducerEpoch, ProducerId};

/// What a marker says. Its batch's header names the producer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Marker {
    pub outcome: Outcome,
    /// The leader epoch of the coordinator that sent it.
    pub coordinator_epoch: i32,
}

/// How a transaction ends, by its number in a marker's key.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    Abort = 0,
    Commit = 1,
}

impl Outcome {
    pub fn of(is_committed: bool) -> Self {
        if is_committed { Self::Commit } else { Self::Abort }
    }
}

impl Marker {
    pub fn to_batch(self, id: ProducerId, epoch: ProducerEpoch, timestamp_ms: i64) -> Batch {
        let mut builder = BatchBuilder::default().producer(id, epoch, -1).transactional().control();
        // Each is led by its version.
        let (mut key, mut value) = (vec![0; 2], vec![0; 2]);
        key.put_i16(self.outcome as i16);
        value.put_i32(self.coordinator_epoch);
        builder.push(timestamp_ms, Some(&key), Some(&value));
        builder.finish()
    }
}

impl Batch {
    /// None for a batch of data, and for a control batch that compaction has emptied.
    pub fn marker(&self) -> Option<Marker> {
        if !self.header.is_control() {
            return None;
        }
        let fields = Fields::parse(take_body(&mut &self.records[..])?, |_, _| {})?;
        let outcome = match fields.key?.get(2..)?.try_get_i16().ok()? {
            0 => Outcome::Abort,
            1 => Outcome::Commit,
            _ => return None,
        };
        Some(Marker { outcome, coordinator_epoch: fields.value?.get(2..)?.try_get_i32().ok()? })
    }
}
