//! The metadata log: a node for each batch, a snapshot that stands for the older ones, and the
//! head, which says how far they go.
//!
//! A batch or a snapshot is named by its offset. What does not fit into its node is written first,
//! as pieces named `<offset>-<epoch>-<number>`. The node and the head then change together, so
//! nobody sees a part of it, and the pieces that a deposed controller leaves are never read.

use bytes::Bytes;
use futures_util::future::try_join_all;
use protocol::records::crc32c;
use protocol::{BrokerId, DecodeError};

use crate::Error;
use crate::election::Epoch;
use crate::tree::{Changes, HEAD, LOG, SNAPSHOTS, Tree, seal};

/// ZooKeeper's limit of 1 MB is on the whole request.
const PIECE_BYTES_MAX: usize = 512 << 10;
/// A snapshot is due once the log has grown by this much, and by the last one's size.
const SNAPSHOT_INTERVAL_BYTES: u64 = 2 << 20;
/// A batch counts for this much more than its size, which bounds the number of nodes too.
const NODE_BYTES: u64 = 2 << 10;
const DELETIONS_PER_REQUEST: usize = 200;

protocol::message! {
    pub(crate) struct Head {
        /// The offset of the last batch. The first has 1.
        pub(crate) end: u64,
        /// The batches up to here may be gone.
        trimmed: u64,
        /// 0 until there is one.
        snapshot: u64,
        snapshot_bytes: u64,
        later_bytes: u64,
        /// Those of the quorum that has taken the metadata over, if one has.
        pub(crate) voters: Vec<BrokerId>,
        /// Those among them that have been given it.
        pub(crate) seeded: Vec<BrokerId>,
    }

    /// The node of a batch or a snapshot.
    struct Start {
        epoch: i32,
        bytes: Bytes,
        further_pieces: u32,
    }
}

/// The head as it was last read or written.
pub(crate) struct Log {
    pub(crate) head: Head,
    version: i32,
}

/// A batch of records, or a snapshot: the records that lead from nothing to its offset.
pub struct Entry {
    pub offset: u64,
    pub is_snapshot: bool,
    pub records: Bytes,
    pub(crate) epoch: i32,
    path: String,
}

/// Tells a batch from another that has been written at its offset after a restore.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Fingerprint {
    epoch: i32,
    crc: u32,
}

impl Entry {
    pub(crate) fn fingerprint(&self) -> Option<Fingerprint> {
        (!self.is_snapshot).then(|| Fingerprint { epoch: self.epoch, crc: crc32c(&self.records) })
    }

    /// For one who cannot decode the records. Their checksum is right, so an unknown number was meant.
    pub fn undecodable(&self, error: DecodeError) -> Error {
        let path = self.path.clone();
        match error {
            DecodeError::UnknownVariant { of, variant } => {
                Error::UnknownVariant { path, of, variant }
            }
            error => Error::Damaged { path, problem: error.to_string() },
        }
    }
}

pub(crate) fn begin(changes: &mut Changes<'_>, first_batch: Bytes) -> Result<(), Error> {
    changes.create(&node(LOG, 1), &seal(&Start { bytes: first_batch, ..Start::default() }))?;
    changes.create(HEAD, &seal(&Head { end: 1, ..Head::default() }))
}

impl Log {
    pub(crate) async fn open(tree: &Tree<'_>) -> Result<Self, Error> {
        let (head, version) = tree.read(HEAD).await?.ok_or_else(|| tree.missing(HEAD))?;
        Ok(Self { head, version })
    }

    /// Of the batch at `offset`, unless that has been trimmed.
    pub(crate) async fn fingerprint(
        &self,
        tree: &Tree<'_>,
        offset: u64,
    ) -> Result<Option<Fingerprint>, Error> {
        match self.head {
            Head { end, .. } if end < offset => Err(Error::Behind { end, seen: offset }),
            Head { trimmed, .. } if offset <= trimmed => Ok(None),
            _ => Ok(read(tree, LOG, offset).await?.fingerprint()),
        }
    }

    /// Some of the entries that follow `offset`, and none only at the end.
    pub(crate) async fn read_after(
        &mut self,
        tree: &Tree<'_>,
        offset: u64,
    ) -> Result<Vec<Entry>, Error> {
        loop {
            let Head { end, trimmed, snapshot, .. } = self.head;
            if end < offset {
                return Err(Error::Behind { end, seen: offset });
            }
            let (parent, offsets) = match offset < trimmed || offset == 0 && snapshot > 0 {
                true => (SNAPSHOTS, snapshot..=snapshot),
                false => {
                    (LOG, offset + 1..=end.min(offset + tree.config.requests_in_flight_max as u64))
                }
            };
            match try_join_all(offsets.map(|offset| read(tree, parent, offset))).await {
                // What is missing may have been trimmed since the head was read.
                Err(error @ Error::Damaged { .. }) => {
                    let earlier = std::mem::replace(self, Self::open(tree).await?);
                    if self.head.snapshot == earlier.head.snapshot {
                        return Err(error);
                    }
                }
                entries => return entries,
            }
        }
    }

    /// After an error the batch may be there, or may yet arrive, for as long as the epoch lasts.
    pub(crate) async fn append(
        &mut self,
        tree: &Tree<'_>,
        epoch: Epoch,
        records: Bytes,
    ) -> Result<Entry, Error> {
        let offset = self.head.end + 1;
        let later_bytes = self.head.later_bytes + records.len() as u64 + NODE_BYTES;
        let head = Head { end: offset, later_bytes, ..self.head.clone() };
        let path = node(LOG, offset);
        self.write(tree, epoch, &path, records.clone(), head).await?;
        let path = tree.locate(&path);
        Ok(Entry { offset, is_snapshot: false, records, epoch: epoch.number, path })
    }

    pub(crate) fn wants_snapshot(&self) -> bool {
        self.head.later_bytes >= self.head.snapshot_bytes.max(SNAPSHOT_INTERVAL_BYTES)
    }

    /// Stores a snapshot of the whole log. The batches since the last one stay, for those who lag.
    pub(crate) async fn compact(
        &mut self,
        tree: &Tree<'_>,
        epoch: Epoch,
        records: Bytes,
    ) -> Result<(), Error> {
        let Head { end, snapshot: trimmed, .. } = self.head;
        let snapshot_bytes = records.len() as u64;
        let head = Head { end, trimmed, snapshot: end, snapshot_bytes, ..Head::default() };
        self.write(tree, epoch, &node(SNAPSHOTS, end), records, head).await?;
        trim(tree, epoch, SNAPSHOTS, end - 1).await?;
        trim(tree, epoch, LOG, trimmed).await
    }

    /// Adds the replacement of this head to `changes`.
    pub(crate) fn replace(&self, changes: &mut Changes<'_>, head: &Head) -> Result<(), Error> {
        changes.set(HEAD, &seal(head), Some(self.version))
    }

    async fn write(
        &mut self,
        tree: &Tree<'_>,
        epoch: Epoch,
        path: &str,
        mut bytes: Bytes,
        head: Head,
    ) -> Result<(), Error> {
        let rest = bytes.split_off(bytes.len().min(PIECE_BYTES_MAX));
        let mut start = Start { epoch: epoch.number, bytes, further_pieces: 0 };
        for piece in rest.chunks(PIECE_BYTES_MAX) {
            start.further_pieces += 1;
            let path = piece_of(path, epoch.number, start.further_pieces);
            let mut changes = epoch.guarding(tree)?;
            changes.create(&path, &seal(&rest.slice_ref(piece)))?;
            changes.make().await?.map_err(|conflict| conflict.into_error(tree, &path))?;
        }
        let mut changes = epoch.guarding(tree)?;
        changes.create(path, &seal(&start))?;
        self.replace(&mut changes, &head)?;
        let version = changes.make().await?.map_err(|conflict| conflict.into_error(tree, HEAD))?;
        *self = Self { head, version };
        Ok(())
    }
}

async fn read(tree: &Tree<'_>, parent: &str, offset: u64) -> Result<Entry, Error> {
    let path = node(parent, offset);
    let (Start { epoch, bytes, further_pieces }, _) =
        tree.read(&path).await?.ok_or_else(|| tree.missing(&path))?;
    let mut records = Vec::from(bytes);
    for number in 1..=further_pieces {
        let path = piece_of(&path, epoch, number);
        let (piece, _) = tree.read::<Bytes>(&path).await?.ok_or_else(|| tree.missing(&path))?;
        records.extend_from_slice(&piece);
    }
    let (records, path) = (records.into(), tree.locate(&path));
    Ok(Entry { offset, is_snapshot: parent == SNAPSHOTS, records, epoch, path })
}

/// Deletes the nodes and pieces up to an offset, with any that an earlier controller has left.
async fn trim(tree: &Tree<'_>, epoch: Epoch, parent: &str, last: u64) -> Result<(), Error> {
    let offset_of = |name: &str| name.split('-').next()?.parse::<u64>().ok();
    let mut names = tree.children(parent).await?.unwrap_or_default();
    names.retain(|name| offset_of(name).is_some_and(|offset| offset <= last));
    for some in names.chunks(DELETIONS_PER_REQUEST) {
        let mut changes = epoch.guarding(tree)?;
        some.iter().try_for_each(|name| changes.delete(&format!("{parent}/{name}")))?;
        changes.make().await?.map_err(|conflict| conflict.into_error(tree, parent))?;
    }
    Ok(())
}

fn node(parent: &str, offset: u64) -> String {
    format!("{parent}/{offset:020}")
}

fn piece_of(node: &str, epoch: i32, number: u32) -> String {
    format!("{node}-{epoch}-{number}")
}
