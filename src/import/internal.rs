//! Checking that the coordinators can load Kafka's internal topics, and finding what they pass over.

use std::collections::BTreeSet;
use std::path::Path;

use bytes::Bytes;
use protocol::records::Batch;
use protocol::{ProducerId, Str, decode_versioned, leading_number};

use super::batches::records_of;
use super::{Error, Finding, refuse};
use crate::coordinator::{Entry, Kind};

/// For one partition.
pub(super) struct Inspector {
    kind: Kind,
    /// The keys that no coordinator reads, and that no tombstone has deleted.
    unread: BTreeSet<Vec<u8>>,
}

impl Inspector {
    pub(super) fn new(kind: Kind) -> Self {
        Self { kind, unread: BTreeSet::new() }
    }

    pub(super) fn see(&mut self, batch: &Batch, path: &Path) -> Result<(), Error> {
        if batch.header.is_control() {
            return Ok(());
        }
        // Only its verdict counts, so it need not remember earlier batches.
        let mut coordinator = self.kind.coordinator();
        for record in records_of(batch, path)? {
            let (offset, value) = (record.offset, record.value);
            let Some(key) = record.key else { continue };
            if self.kind == Kind::Group && loss_of(&key).is_some() {
                _ = match value {
                    Some(_) => self.unread.insert(key.to_vec()),
                    None => self.unread.remove(&key[..]),
                };
            }
            let entry = Entry { offset, producer_id: ProducerId::NONE, key, value };
            if let Err(error) = coordinator.replay(entry) {
                refuse!(
                    "{path:?} has a record that no coordinator can load, at offset {offset}: {error}"
                );
            }
        }
        Ok(())
    }

    pub(super) fn findings(self) -> impl Iterator<Item = Finding> {
        let describe = |key: Vec<u8>| {
            let what = loss_of(&key)?;
            let (_, group): (_, Str) =
                decode_versioned(&Bytes::from(key), 0, i16::MAX).unwrap_or_default();
            Some(format!("group {group:?}: {what}"))
        };
        BTreeSet::from_iter(self.unread.into_iter().filter_map(describe))
            .into_iter()
            .map(Finding::Loss)
    }
}

/// What is lost with a key of `__consumer_offsets`, by its type.
fn loss_of(key: &[u8]) -> Option<&'static str> {
    match leading_number(key).ok()? {
        // Of these, 4 is a cache that only Kafka 4.0 kept.
        1..=8 | 16 => None,
        0 => Some("offsets that were committed in the format of Kafka 0.8"),
        10..=15 => Some("it is a share group, and shardlog has none"),
        17..=23 => Some("its members under the streams protocol; its offsets are carried"),
        _ => Some("records that Kafka 4.4 does not know"),
    }
}
