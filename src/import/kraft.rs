//! Reading Kafka's metadata log: its latest snapshot, and the batches that follow.
//!
//! A node does not record how much of its log is committed. All of it is taken, as it would be if
//! that node became Kafka's leader.

use std::path::Path;

use bytes::Bytes;
use protocol::messages::kraft_log::KraftRecord;
use protocol::records::{Batch, Record};
use protocol::{BrokerId, LeaderEpoch, Offset, Reader, Str, Uuid, decode_versioned};

use super::batches::{Batches, records_of};
use super::cluster::Cluster;
use super::{Error, refuse, source, text};
use crate::quorum::Rank;
use crate::stored::DiskError;

/// The key of the control record that lists the voters: a version, and its type.
const VOTERS_KEY: [u8; 4] = [0, 0, 0, 6];
const FRAME_VERSION: u8 = 1;

protocol::message! {
    struct Voters {
        voters: Vec<Voter>,
    }

    struct Voter {
        id: BrokerId,
        directory_id: Uuid,
        endpoints: Vec<Endpoint>,
        versions: Versions,
    }

    struct Endpoint {
        name: Str,
        host: Str,
        port: u16,
    }

    struct Versions {
        min: i16,
        max: i16,
    }
}

pub(super) struct MetadataLog {
    pub(super) cluster: Cluster,
    /// In order.
    pub(super) voters: Vec<BrokerId>,
    pub(super) end_offset: Offset,
    pub(super) rank: Rank,
}

#[derive(Default)]
struct Replay {
    cluster: Cluster,
    voters: Vec<BrokerId>,
}

impl MetadataLog {
    pub(super) fn read(directory: &Path) -> Result<Self, Error> {
        let listing = source::list(directory)?;
        let mut replay = Replay { voters: text::static_voters(directory)?, ..Replay::default() };
        let snapshots = listing.keys().filter_map(|name| Some((snapshot_end(name)?, name)));
        let (mut end_offset, mut epoch) = (Offset::ZERO, LeaderEpoch(0));
        if let Some((end, name)) = snapshots.max() {
            (end_offset, epoch) = end;
            replay.take_snapshot(&directory.join(name))?;
            if end_offset == Offset::ZERO {
                // That is what the node was formatted with. The log has what came of it.
                replay.cluster = Cluster::default();
            }
        }

        let (segments, from) = (source::numbered(directory, &listing, ".log"), end_offset);
        let first = segments.iter().rposition(|segment| segment.offset <= from).unwrap_or(0);
        for segment in &segments[first..] {
            let mut batches = Batches::open(&segment.path)?;
            while let Some(batch) = batches.read()? {
                if batch.header.next_offset() <= from {
                    continue;
                }
                if batch.header.base_offset != end_offset || batch.header.leader_epoch < epoch {
                    let problem = format!("the metadata breaks off at offset {end_offset}");
                    return Err(DiskError::damaged(&segment.path, problem).into());
                }
                (end_offset, epoch) = (batch.header.next_offset(), batch.header.leader_epoch);
                replay.take(&batch, &segment.path)?;
            }
        }

        let Replay { cluster, mut voters } = replay;
        if !cluster.features.contains_key("metadata.version") || voters.is_empty() {
            refuse!("{directory:?} holds no cluster's metadata: this node has never been in one");
        }
        let Some(rank) = Rank::new(epoch, end_offset) else {
            refuse!("{directory:?} ends at too high an epoch or offset: {epoch}, {end_offset}");
        };
        voters.sort();
        Ok(Self { cluster, voters, end_offset, rank })
    }
}

impl Replay {
    fn take_snapshot(&mut self, path: &Path) -> Result<(), Error> {
        let (mut batches, mut has_footer) = (Batches::open(path)?, false);
        while let Some(batch) = batches.read()? {
            has_footer = batch.header.is_control() && batch.header.base_offset > Offset::ZERO;
            self.take(&batch, path)?;
        }
        if has_footer { Ok(()) } else { Err(DiskError::damaged(path, "its end is missing").into()) }
    }

    fn take(&mut self, batch: &Batch, path: &Path) -> Result<(), Error> {
        for Record { offset, key, value, .. } in records_of(batch, path)? {
            let value = value.unwrap_or_default();
            let damage = |error| DiskError::damaged(path, format!("at offset {offset}, {error}"));
            if !batch.header.is_control() {
                let Some(record) = decode(&value) else {
                    refuse!(
                        "{path:?} has a record that Kafka 4.4 does not know, at offset {offset}"
                    );
                };
                self.cluster.take(record.map_err(damage)?);
            } else if key.is_some_and(|key| key[..] == VOTERS_KEY) {
                let (_, Voters { voters }) = decode_versioned(&value, 0, 0).map_err(damage)?;
                self.voters = voters.iter().map(|voter| voter.id).collect();
            }
        }
        Ok(())
    }
}

/// The three numbers before the fields are varints, and all that are known fit a byte.
fn decode(value: &Bytes) -> Option<Result<KraftRecord, protocol::DecodeError>> {
    let &[FRAME_VERSION, record_type, version] = value.first_chunk()? else { return None };
    KraftRecord::read(record_type, &mut Reader::kafka(&value.slice(3..), version.into(), true))
}

fn snapshot_end(name: &str) -> Option<(Offset, LeaderEpoch)> {
    let (offset, epoch) = name.strip_suffix(".checkpoint")?.split_once('-')?;
    Some((Offset(offset.parse().ok()?), LeaderEpoch(epoch.parse().ok()?)))
}
