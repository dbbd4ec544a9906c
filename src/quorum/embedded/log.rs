//! The one file that holds all that a voter must remember, so that no part can be lost alone.
//!
//! It opens with its kind (4 bytes) and format version (2). Then come frames: a [`Checkpoint`],
//! written before the file got its name, and any number of [`Update`]s.
//!
//! | Bytes | Contents |
//! |---|---|
//! | 8 | a mark, made from the frame's position |
//! | 4 | the size of the value |
//! | any | the value |
//! | 4 | CRC-32C of all the above |
//!
//! Each frame is synced before the next is begun. So a bad one is a torn write if no mark follows
//! it, and damage if one does.

use std::io;
use std::path::{Path, PathBuf};

use bytes::{Buf, BufMut, Bytes};
use protocol::records::crc32c;
use protocol::{DecodeError, Str, Wire};

use super::membership::{Identity, Membership, RaftId};
use super::messages::{Entry, Snapshot, decode_records};
use crate::host::{Host, Open, Urgency};
use crate::metadata::Record;
use crate::peer::Generation;
use crate::stored::{DiskError, During, sync_parent, with_room};

pub(super) const FILE_NAME: &str = "quorum.log";
pub(super) const KIND: [u8; 4] = *b"QLOG";
pub(super) const VERSION: i16 = 0;
pub(super) const HEADER_BYTES: usize = 6;
const READ_BYTES: usize = 1 << 20;

protocol::message! {
    /// A voter's whole state.
    pub(super) struct Checkpoint {
        pub(super) identity: Identity,
        /// Empty until it belongs to a quorum.
        pub(super) founders: Vec<Identity>,
        pub(super) generation: Generation,
        pub(super) snapshot: Snapshot,
        /// Begins right after the snapshot.
        pub(super) tail: Update,
    }

    /// Raft's hard state, and entries that replace any from `first_index` on.
    pub(super) struct Update {
        pub(super) term: u64,
        pub(super) vote: RaftId,
        pub(super) commit: u64,
        pub(super) first_index: u64 = 1,
        pub(super) entries: Vec<Entry>,
    }
}

pub(super) enum Write {
    Append(Update),
    Replace(Checkpoint),
}

pub(super) struct Log<H: Host> {
    host: H,
    path: PathBuf,
    file: H::File,
    checkpoint_bytes: u64,
    len_bytes: u64,
}

impl<H: Host> Log<H> {
    /// Returns what the log holds, all of it synced. A new log holds what `initial` gives.
    pub(super) async fn open(
        host: &H,
        directory: &Path,
        initial: impl FnOnce() -> Checkpoint,
    ) -> Result<(Self, Checkpoint), DiskError> {
        match host.create_dir(directory).await {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {}
            created => created.during("create", directory)?,
        }
        let path = directory.join(FILE_NAME);
        let opened = match host.open(&path, Open::Existing).await.during("open", &path) {
            Err(error) if error.is_not_found() => {
                sync_parent(host, directory, Urgency::Foreground).await?;
                let checkpoint = initial();
                (Self::create(host, path, &checkpoint).await?, checkpoint)
            }
            file => Self::recover(host, path, file?).await?,
        };
        Ok(opened)
    }

    pub(super) async fn create(
        host: &H,
        path: PathBuf,
        checkpoint: &Checkpoint,
    ) -> Result<Self, DiskError> {
        let header = Bytes::from([&KIND[..], &VERSION.to_be_bytes()].concat());
        let frame = frame(HEADER_BYTES as u64, checkpoint);
        let len_bytes = (HEADER_BYTES + frame.len()) as u64;
        let draft = path.with_added_extension("tmp");
        let replace = async || {
            let file = host.open(&draft, Open::Empty).await.during("create", &draft)?;
            let pieces = vec![header.clone(), frame.clone()];
            host.write_at(&file, 0, pieces).await.during("write", &draft)?;
            host.sync(&file, Urgency::Foreground).await.during("sync", &draft)?;
            host.rename(&draft, &path).await.during("rename", &draft).map(|()| file)
        };
        let file = with_room(host, replace).await?;
        sync_parent(host, &path, Urgency::Foreground).await?;
        Ok(Self { host: host.clone(), path, file, checkpoint_bytes: len_bytes, len_bytes })
    }

    async fn recover(
        host: &H,
        path: PathBuf,
        file: H::File,
    ) -> Result<(Self, Checkpoint), DiskError> {
        let mut contents = Vec::new();
        loop {
            let piece = host.read_at(&file, contents.len() as u64, READ_BYTES).await;
            let piece = piece.during("read", &path)?;
            contents.extend_from_slice(&piece);
            if piece.len() < READ_BYTES {
                break;
            }
        }
        let Replay { checkpoint, checkpoint_bytes, len_bytes } = replay(&contents, &path)?;
        let torn_bytes = contents.len() as u64 - len_bytes;
        if torn_bytes > 0 {
            tracing::warn!("Cut {torn_bytes} bytes of an unfinished write off the end of {path:?}");
            host.truncate(&file, len_bytes).await.during("truncate", &path)?;
        }
        // A killed process may have left its last write, or the file's name, unsynced.
        host.sync(&file, Urgency::Foreground).await.during("sync", &path)?;
        sync_parent(host, &path, Urgency::Foreground).await?;
        Ok((Self { host: host.clone(), path, file, checkpoint_bytes, len_bytes }, checkpoint))
    }

    pub(super) fn path(&self) -> &Path {
        &self.path
    }

    /// Returns once the write is synced. After an error, the log must not be used.
    pub(super) async fn write(&mut self, write: Write) -> Result<(), DiskError> {
        let Self { host, path, file, len_bytes, .. } = self;
        match write {
            Write::Append(update) => {
                let frame = frame(*len_bytes, &update);
                let position = std::mem::replace(len_bytes, *len_bytes + frame.len() as u64);
                let write = || host.write_at(file, position, vec![frame.clone()]);
                with_room(host, async || write().await.during("write", path)).await?;
                host.sync(file, Urgency::Foreground).await.during("sync", path)?;
            }
            Write::Replace(checkpoint) => {
                *self = Self::create(host, path.clone(), &checkpoint).await?;
            }
        }
        Ok(())
    }

    /// How many checkpoints would have been due since the last. Waiting for at least as much as
    /// that one's size keeps their cost in proportion to what is appended.
    pub(super) fn checkpoints_due(&self, interval_bytes: u64) -> u64 {
        (self.len_bytes - self.checkpoint_bytes) / interval_bytes.max(self.checkpoint_bytes)
    }
}

impl Checkpoint {
    /// The state in which every member of a quorum begins, however late it joins.
    pub(super) fn new(identity: Identity, founders: Vec<Identity>) -> Self {
        let snapshot = Snapshot { membership: Membership::of(&founders), ..Snapshot::default() };
        Self { identity, founders, snapshot, ..Self::default() }
    }

    /// Whether its indexes are in order, which Raft would assert.
    fn is_coherent(&self) -> bool {
        let Update { commit, first_index, entries, .. } = &self.tail;
        let index = self.snapshot.index;
        index < u64::MAX / 2
            && *first_index == index + 1
            && (index..=index + entries.len() as u64).contains(commit)
    }

    /// The snapshot's records, and then each entry's, committed or not.
    pub(super) fn batches(&self) -> impl Iterator<Item = &Bytes> {
        [&self.snapshot.records].into_iter().chain(self.tail.entries.iter().map(|it| &it.records))
    }

    /// As of the last change that is known to be committed.
    pub(super) fn membership(&self) -> Membership {
        let Update { commit, first_index, entries, .. } = &self.tail;
        let changes =
            (*first_index..=*commit).zip(entries).filter_map(|(_, it)| it.change.as_ref());
        changes
            .fold(self.snapshot.membership.clone(), |old, change| old.after(change).unwrap_or(old))
    }

    /// The cluster that the committed records name. A lone voter commits all that it holds.
    pub(super) fn cluster_id(&self) -> Option<Str> {
        let Update { commit, first_index, entries, .. } = &self.tail;
        let is_committed = |index| index <= *commit || self.founders.len() == 1;
        let committed = (*first_index..).zip(entries).take_while(|&(index, _)| is_committed(index));
        let batches = committed.map(|(_, entry)| &entry.records);
        let batches = [&self.snapshot.records].into_iter().chain(batches);
        let mut records = batches.filter_map(|batch| decode_records(batch).ok()).flatten();
        records.find_map(|record| match record {
            Record::Cluster(cluster) => Some(cluster.id),
            _ => None,
        })
    }
}

impl Update {
    /// None if `later` does not fit onto this.
    fn merge(&mut self, later: Self) -> Option<()> {
        let kept = later.first_index.checked_sub(self.first_index)? as usize;
        (kept <= self.entries.len() && later.first_index > self.commit).then_some(())?;
        (later.commit >= self.first_index - 1).then_some(())?;
        self.entries.truncate(kept);
        self.entries.extend(later.entries);
        (self.term, self.vote, self.commit) = (later.term, later.vote, later.commit);
        (self.commit < self.first_index + self.entries.len() as u64).then_some(())
    }
}

pub(super) struct Replay {
    pub(super) checkpoint: Checkpoint,
    checkpoint_bytes: u64,
    /// Without a torn tail.
    len_bytes: u64,
}

pub(super) fn check_header(contents: &[u8], path: &Path) -> Result<(), DiskError> {
    match contents.strip_prefix(&KIND).and_then(|mut rest| rest.try_get_i16().ok()) {
        Some(VERSION) => Ok(()),
        Some(version) => Err(DiskError::UnknownVersion { path: path.to_owned(), version }),
        None => Err(DiskError::damaged(path, "it is not a metadata log")),
    }
}

pub(super) fn replay(contents: &[u8], path: &Path) -> Result<Replay, DiskError> {
    check_header(contents, path)?;
    let damaged = |position: usize, problem: &dyn std::fmt::Display| {
        DiskError::damaged(path, format!("at byte {position}, {problem}"))
    };
    let undecodable = |position: usize, error| match error {
        DecodeError::UnknownVariant { .. } => DiskError::undecodable(path, error),
        error => damaged(position, &error),
    };
    let (value, mut position) = read_frame(contents, HEADER_BYTES)
        .ok_or_else(|| damaged(HEADER_BYTES, &"the checksum is wrong"))?;
    let mut checkpoint: Checkpoint =
        protocol::decode(value, VERSION).map_err(|error| undecodable(HEADER_BYTES, error))?;
    let checkpoint_bytes = position as u64;
    if !checkpoint.is_coherent() {
        return Err(damaged(HEADER_BYTES, &"the entries do not follow the snapshot"));
    }
    while let Some((value, end)) = read_frame(contents, position) {
        let update =
            protocol::decode(value, VERSION).map_err(|error| undecodable(position, error))?;
        let merged = checkpoint.tail.merge(update);
        merged.ok_or_else(|| damaged(position, &"the entries do not follow those before"))?;
        position = end;
    }
    if (position + 1..contents.len()).any(|at| contents[at..].starts_with(&mark(at as u64))) {
        return Err(damaged(position, &"the checksum is wrong, and later writes follow"));
    }
    // A later release's records are found here, before anything is written behind them.
    for batch in checkpoint.batches() {
        decode_records(batch).map_err(|error| DiskError::undecodable(path, error))?;
    }
    Ok(Replay { checkpoint, checkpoint_bytes, len_bytes: position as u64 })
}

/// Unlike the bare position, this is no number that a value would hold by chance.
fn mark(position: u64) -> [u8; 8] {
    (position ^ 0xd1f3_8c5a_9be7_46a2).to_be_bytes()
}

fn frame(position: u64, value: &impl Wire) -> Bytes {
    let value = protocol::encode(value, VERSION);
    let mut frame = Vec::with_capacity(value.len() + 16);
    frame.put_slice(&mark(position));
    frame.put_u32(value.len() as u32);
    frame.put(value);
    frame.put_u32(crc32c(&frame));
    frame.into()
}

/// The value of a sound frame, copied so that it does not keep the whole file, and the frame's end.
pub(super) fn read_frame(contents: &[u8], position: usize) -> Option<(Bytes, usize)> {
    let mut rest = contents[position..].strip_prefix(&mark(position as u64))?;
    let size = rest.try_get_u32().ok()?;
    let value = rest.split_off(..size as usize)?;
    let covered = &contents[position..contents.len() - rest.len()];
    let is_sound = rest.try_get_u32().ok()? == crc32c(covered);
    is_sound.then(|| (Bytes::copy_from_slice(value), contents.len() - rest.len()))
}

#[test]
fn entries_that_do_not_follow_the_snapshot_are_damage() {
    let replayed = |checkpoint: &Checkpoint| {
        let frame = frame(HEADER_BYTES as u64, checkpoint);
        replay(&[&KIND[..], &VERSION.to_be_bytes(), &frame].concat(), Path::new("log")).map(drop)
    };
    let mut checkpoint = Checkpoint::default();
    replayed(&checkpoint).unwrap();
    checkpoint.snapshot.index = 5;
    assert!(replayed(&checkpoint).unwrap_err().is_damage());
}
