//! The producers that Kafka remembers although retention has removed all their batches.
//!
//! All others are found by replaying the log.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use bytes::Bytes;
use protocol::records::{BatchBuilder, BatchHeader, Marker, Outcome, crc32c};
use protocol::{Offset, ProducerEpoch, ProducerId, Reader};

use crate::log::Replay;
use crate::stored::{DiskError, During};

const VERSION: i16 = 1;
/// After the version and the checksum.
const CHECKSUMMED_FROM: usize = 6;

protocol::message! {
    struct Snapshot {
        version: i16,
        crc: u32,
        producers: Vec<Producer>,
    }

    struct Producer {
        id: ProducerId,
        epoch: ProducerEpoch,
        /// Of its last batch. -1 if it has had none in this epoch.
        last_sequence: i32,
        last_offset: Offset,
        last_offset_delta: i32,
        timestamp_ms: i64,
        coordinator_epoch: i32,
        transaction_offset: Offset,
    }
}

#[derive(Default)]
pub(super) struct Forgotten(BTreeMap<ProducerId, Producer>);

impl Forgotten {
    /// Starts with all in Kafka's snapshot.
    pub(super) fn read(path: Option<&Path>) -> Result<Self, DiskError> {
        let Some(path) = path else { return Ok(Self::default()) };
        let bytes = Bytes::from(fs::read(path).during("read", path)?);
        let snapshot = Reader::kafka(&bytes, 0, false).read::<Snapshot>().ok();
        let is_sound =
            |it: &Snapshot| (it.version, it.crc) == (VERSION, crc32c(&bytes[CHECKSUMMED_FROM..]));
        match snapshot.filter(is_sound) {
            Some(it) => Ok(Self(it.producers.into_iter().map(|it| (it.id, it)).collect())),
            None => Err(DiskError::damaged(path, "its checksum is wrong")),
        }
    }

    /// Takes in a batch that the log still has.
    pub(super) fn see(&mut self, header: &BatchHeader) {
        if !header.is_control() {
            self.0.remove(&header.producer_id);
        }
    }

    /// Replays each one's last batch as it was. This comes before the log's own.
    pub(super) fn replay(&self, derived: &mut impl Replay) {
        for it in self.0.values() {
            if it.last_sequence < 0 {
                // With nothing open, the outcome is of no consequence.
                let marker =
                    Marker { outcome: Outcome::Commit, coordinator_epoch: it.coordinator_epoch };
                derived.replay(
                    &marker.to_batch(it.id, it.epoch, it.timestamp_ms).header,
                    Some(marker),
                );
                continue;
            }
            let base_sequence = it.last_sequence.wrapping_sub(it.last_offset_delta) & i32::MAX;
            let mut builder = BatchBuilder::default().producer(it.id, it.epoch, base_sequence);
            if it.transaction_offset != Offset::NONE {
                builder = builder.transactional();
            }
            builder.push(it.timestamp_ms, None, None);
            let header = BatchHeader {
                base_offset: it.last_offset + -i64::from(it.last_offset_delta),
                last_offset_delta: it.last_offset_delta,
                ..builder.finish().header
            };
            derived.replay(&header, None);
        }
    }
}
