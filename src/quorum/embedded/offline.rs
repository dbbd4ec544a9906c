//! What an operator does to a stopped node's log: found a quorum on it, or rebuild one from it.

use std::path::{Path, PathBuf};

use protocol::{BrokerId, DecodeError, Str, Uuid};

use super::log::{Checkpoint, FILE_NAME, Log, Update, Write};
use super::membership::{Identity, Membership, Node};
use super::messages::{Snapshot, decode_records, encode_records};
use crate::host::Host;
use crate::metadata::{self, Image, Record};
use crate::peer::{Address, Generation};
use crate::quorum::MetadataOffset;
use crate::stored::{DiskError, Stored};

/// Past all that the lost voters can have reached.
const OFFSET_LEAP: u64 = 1 << 32;

protocol::message! {
    /// The metadata that a broker had when it lost its controllers. All of it was committed.
    pub(crate) struct MetadataCopy {
        pub(crate) generation: Generation,
        pub(crate) offset: MetadataOffset,
        pub(crate) records: Vec<Record>,
    }
}

impl Stored for MetadataCopy {
    const KIND: [u8; 4] = *b"SLMC";
    const VERSION: i16 = 0;
}

/// Makes this node the only voter of a new quorum. Returns false if it is in one already.
pub(crate) async fn found(
    host: &impl Host,
    directory: &Path,
    node_id: BrokerId,
) -> Result<bool, DiskError> {
    let identity = new_identity(host, node_id);
    let (mut log, old) = Log::open(host, directory, || Checkpoint::new(identity, vec![])).await?;
    if old.founders.is_empty() {
        log.write(Write::Replace(Checkpoint::new(identity, vec![identity]))).await?;
    }
    Ok(old.founders.is_empty())
}

/// A quorum of one, to be made from what one voter has left.
pub(crate) struct Rescue<H: Host> {
    log: Log<H>,
    old: Checkpoint,
    pub(crate) image: Image,
    pub(crate) offset: MetadataOffset,
    /// The copy that the image is from, if one was ahead of the log.
    pub(crate) copy: Option<PathBuf>,
}

impl<H: Host> Rescue<H> {
    /// Takes in the whole log: the others may have committed what this node only holds.
    pub(crate) async fn open(host: &H, directory: &Path) -> Result<Self, DiskError> {
        let (log, old) = Log::open(host, directory, Checkpoint::default).await?;
        let last_index = old.tail.first_index + old.tail.entries.len() as u64 - 1;
        let image =
            image_at(&old, last_index).map_err(|error| DiskError::damaged(log.path(), error))?;
        if image.cluster_id().is_none() {
            return Err(DiskError::damaged(log.path(), "it holds no cluster's metadata"));
        }
        Ok(Self { log, old, image, offset: MetadataOffset(last_index), copy: None })
    }

    pub(crate) fn path_in(directory: &Path) -> PathBuf {
        directory.join(FILE_NAME)
    }

    pub(crate) fn cluster_id(&self) -> Option<Str> {
        self.image.cluster_id().cloned()
    }

    pub(crate) fn owner(&self) -> BrokerId {
        self.old.identity.node_id
    }

    /// The other controllers that the log knows.
    pub(crate) fn others(&self) -> Vec<(BrokerId, Option<Address>)> {
        let others = self.old.membership().nodes.into_iter().filter(|(id, _)| *id != self.owner());
        others.map(|(id, node)| (id, node.address)).collect()
    }

    /// Goes by this copy, if it knows better.
    pub(crate) fn consider(&mut self, path: &Path, copy: MetadataCopy) -> Result<(), DiskError> {
        let mut image = Image::default();
        copy.records.iter().for_each(|record| image.apply(record));
        if image.cluster_id() != self.image.cluster_id() || copy.generation > self.old.generation {
            let problem =
                "it is of another cluster, or of a quorum that was rebuilt already".into();
            return Err(DiskError::Foreign { path: path.to_owned(), problem });
        }
        // The end of the log may be one that a later leader has replaced.
        let refutes_the_log = || {
            self.copy.is_none()
                && copy.offset.0 > self.old.tail.commit
                && image_at(&self.old, copy.offset.0).as_ref() != Ok(&image)
        };
        if copy.generation == self.old.generation
            && (copy.offset > self.offset || refutes_the_log())
        {
            (self.image, self.offset, self.copy) = (image, copy.offset, Some(path.to_owned()));
        }
        Ok(())
    }

    /// Returns where the old log is kept. The others keep their seats, so they vote again as soon
    /// as they return with empty directories.
    pub(crate) async fn carry_out(mut self, host: &H) -> Result<PathBuf, DiskError> {
        let generation =
            Generation { since_ms: host.wall_ms().max(self.old.generation.since_ms + 1) };
        let kept = self.log.path().with_added_extension(format!("until-{}", generation.since_ms));
        Log::create(host, kept.clone(), &self.old).await?;

        let identity = new_identity(host, self.owner());
        let mut nodes = self.old.membership().nodes;
        nodes.retain(|_, node| node.has_seat);
        nodes.insert(identity.node_id, Node { address: None, has_seat: true });
        let index = self.offset.0 + OFFSET_LEAP;
        let term = self.old.tail.term + metadata::EPOCH_LEAP as u64;
        let snapshot = Snapshot {
            index,
            term,
            // Ahead of the founders' own, so that those who join take it for news.
            membership: Membership { nodes, revision: 1, ..Membership::of(&[identity]) },
            records: encode_records(&metadata::after_rescue(&self.image)),
        };
        let tail = Update { term, commit: index, first_index: index + 1, ..Update::default() };
        let new = Checkpoint { identity, founders: vec![identity], generation, snapshot, tail };
        self.log.write(Write::Replace(new)).await.map(|()| kept)
    }
}

fn new_identity(host: &impl Host, node_id: BrokerId) -> Identity {
    Identity { node_id, directory_id: Uuid::from_random(host.random()) }
}

fn image_at(
    Checkpoint { snapshot, tail, .. }: &Checkpoint,
    index: u64,
) -> Result<Image, DecodeError> {
    let entries = (tail.first_index..=index).zip(&tail.entries).map(|(_, entry)| &entry.records);
    let mut image = Image::default();
    for batch in [&snapshot.records].into_iter().chain(entries) {
        decode_records(batch)?.iter().for_each(|record| image.apply(record));
    }
    Ok(image)
}
