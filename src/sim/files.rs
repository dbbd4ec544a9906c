//! A filesystem in memory that knows what is durable, and what a power cut may make of the rest.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::io;
use std::mem::take;
use std::path::{Component, Path};
use std::rc::Rc;

use bytes::Bytes;
use fastrand::Rng;
use rustix::io::Errno;

use crate::host::{Entry, Open};

const SECTOR_BYTES: usize = 512;
const ROOT: DirectoryId = 0;

pub(super) type DirectoryId = u64;
pub(super) type Inode = Rc<RefCell<Contents>>;
type Name = (DirectoryId, OsString);

#[derive(Default)]
pub(super) struct Files {
    names: BTreeMap<Name, Node>,
    durable_names: BTreeMap<Name, Node>,
    unsynced: Vec<Naming>,
    /// Counts changes, so that a sync covers only those made before it began.
    pub(super) version: u64,
}

#[derive(Clone)]
enum Node {
    File(Inode),
    Directory(DirectoryId),
}

/// Names given and taken in one atomic step.
struct Naming {
    version: u64,
    names: Vec<(Name, Option<Node>)>,
}

#[derive(Default)]
pub(super) struct Contents {
    pub(super) bytes: Vec<u8>,
    durable: Vec<u8>,
    unsynced: Vec<(u64, Change)>,
}

pub(super) enum Change {
    Write { position: usize, data: Bytes },
    Resize { len: usize },
}

impl Files {
    pub(super) fn open(&mut self, path: &Path, open: Open) -> io::Result<Inode> {
        let name = self.name(path)?;
        let inode = match self.names.get(&name) {
            Some(Node::File(inode)) => Rc::clone(inode),
            Some(Node::Directory(_)) => return Err(Errno::ISDIR.into()),
            None if open == Open::Existing => return Err(Errno::NOENT.into()),
            None => {
                let inode = Inode::default();
                self.set_names(vec![(name, Some(Node::File(Rc::clone(&inode))))]);
                return Ok(inode);
            }
        };
        if open == Open::Empty {
            self.change(&inode, Change::Resize { len: 0 });
        }
        Ok(inode)
    }

    pub(super) fn change(&mut self, inode: &Inode, change: Change) {
        self.version += 1;
        let mut contents = inode.borrow_mut();
        change.apply(&mut contents.bytes);
        contents.unsynced.push((self.version, change));
    }

    pub(super) fn create_dir(&mut self, path: &Path) -> io::Result<()> {
        if self.directory(path).is_ok() || self.node(path).is_ok() {
            return Err(Errno::EXIST.into());
        }
        self.set_names(vec![(self.name(path)?, Some(Node::Directory(self.version + 1)))]);
        Ok(())
    }

    pub(super) fn list(&self, path: &Path) -> io::Result<Vec<Entry>> {
        let entries = self.children(self.directory(path)?).map(|((_, name), node)| {
            let len_bytes = node.file().map(|inode| inode.borrow().bytes.len() as u64);
            Entry { name: name.clone(), len_bytes }
        });
        Ok(entries.collect())
    }

    pub(super) fn rename(&mut self, from: &Path, to: &Path) -> io::Result<()> {
        let node = self.node(from)?;
        match (&node, self.node(to)) {
            (Node::File(_), Ok(Node::Directory(_))) => return Err(Errno::ISDIR.into()),
            (Node::Directory(_), Ok(_)) => self.require_empty(to)?,
            _ => {}
        }
        self.set_names(vec![(self.name(from)?, None), (self.name(to)?, Some(node))]);
        Ok(())
    }

    pub(super) fn remove_file(&mut self, path: &Path) -> io::Result<()> {
        self.node(path)?.file().ok_or(Errno::ISDIR)?;
        self.unlink(path)
    }

    pub(super) fn remove_dir(&mut self, path: &Path) -> io::Result<()> {
        self.require_empty(path)?;
        self.unlink(path)
    }

    /// Takes a name away, whatever is under it.
    pub(super) fn unlink(&mut self, path: &Path) -> io::Result<()> {
        self.node(path)?;
        self.set_names(vec![(self.name(path)?, None)]);
        Ok(())
    }

    pub(super) fn used_bytes(&self, path: &Path) -> u64 {
        self.directory(path).map_or(0, |directory| self.bytes_under(directory))
    }

    fn bytes_under(&self, directory: DirectoryId) -> u64 {
        let bytes = |(_, node): (_, &Node)| match node {
            Node::File(inode) => inode.borrow().bytes.len() as u64,
            Node::Directory(directory) => self.bytes_under(*directory),
        };
        self.children(directory).map(bytes).sum()
    }

    pub(super) fn sync_dir(&mut self, path: &Path, version: u64) -> io::Result<()> {
        let directory = self.directory(path)?;
        self.sync_names(|naming| {
            naming.version <= version && naming.names().any(|name| name.0 == directory)
        });
        Ok(())
    }

    /// Makes `path`, and the directories that lead to it, durable as they are.
    pub(super) fn sync_path(&mut self, path: &Path) {
        let names: Vec<_> = path.ancestors().filter_map(|path| self.name(path).ok()).collect();
        self.sync_names(|naming| naming.names().any(|name| names.contains(name)));
        if let Ok(Node::File(inode)) = self.node(path) {
            inode.borrow_mut().sync(self.version);
        }
    }

    /// Syncs the chosen steps, and the earlier ones that touched the same names.
    fn sync_names(&mut self, is_chosen: impl Fn(&Naming) -> bool) {
        let mut touched = BTreeSet::new();
        let mut synced = Vec::new();
        for naming in take(&mut self.unsynced).into_iter().rev() {
            if is_chosen(&naming) || naming.names().any(|name| touched.contains(name)) {
                touched.extend(naming.names().cloned());
                synced.push(naming);
            } else {
                self.unsynced.push(naming);
            }
        }
        self.unsynced.reverse();
        synced.iter().rev().for_each(|naming| naming.apply(&mut self.durable_names));
    }

    pub(super) fn lose_power(&mut self, rng: &mut Rng) {
        let survival = Survival::choose(self.unsynced.len(), rng);
        // A step cannot outlive an earlier one on the same name.
        let mut lost = BTreeSet::new();
        for (index, naming) in take(&mut self.unsynced).iter().enumerate() {
            if index < survival.count(rng) && !naming.names().any(|name| lost.contains(name)) {
                naming.apply(&mut self.durable_names);
            } else {
                lost.extend(naming.names().cloned());
            }
        }
        self.names = self.durable_names.clone();
        self.inodes().for_each(|inode| inode.borrow_mut().lose_power(rng));
    }

    fn set_names(&mut self, names: Vec<(Name, Option<Node>)>) {
        self.version += 1;
        let naming = Naming { version: self.version, names };
        naming.apply(&mut self.names);
        self.unsynced.push(naming);
    }

    fn require_empty(&self, path: &Path) -> io::Result<()> {
        self.children(self.directory(path)?).next().map_or(Ok(()), |_| Err(Errno::NOTEMPTY.into()))
    }

    fn inodes(&self) -> impl Iterator<Item = &Inode> {
        self.names.values().filter_map(Node::file)
    }

    fn children(&self, directory: DirectoryId) -> impl Iterator<Item = (&Name, &Node)> {
        self.names.range((directory, OsString::new())..(directory + 1, OsString::new()))
    }

    fn node(&self, path: &Path) -> io::Result<Node> {
        Ok(self.names.get(&self.name(path)?).ok_or(Errno::NOENT)?.clone())
    }

    fn name(&self, path: &Path) -> io::Result<Name> {
        let (parent, name) = path.parent().zip(path.file_name()).ok_or(Errno::INVAL)?;
        Ok((self.directory(parent)?, name.to_owned()))
    }

    fn directory(&self, path: &Path) -> io::Result<DirectoryId> {
        path.components().try_fold(ROOT, |parent, component| match component {
            Component::RootDir | Component::CurDir => Ok(parent),
            name => match self.names.get(&(parent, name.as_os_str().to_owned())) {
                Some(&Node::Directory(directory)) => Ok(directory),
                Some(Node::File(_)) => Err(Errno::NOTDIR.into()),
                None => Err(Errno::NOENT.into()),
            },
        })
    }
}

impl Node {
    fn file(&self) -> Option<&Inode> {
        match self {
            Self::File(inode) => Some(inode),
            Self::Directory(_) => None,
        }
    }
}

impl Naming {
    fn names(&self) -> impl Iterator<Item = &Name> {
        self.names.iter().map(|(name, _)| name)
    }

    fn apply(&self, names: &mut BTreeMap<Name, Node>) {
        for (name, node) in &self.names {
            match node {
                Some(node) => names.insert(name.clone(), node.clone()),
                None => names.remove(name),
            };
        }
    }
}

impl Contents {
    pub(super) fn read(&self, position: usize, len: usize) -> &[u8] {
        let rest = self.bytes.get(position..).unwrap_or_default();
        &rest[..len.min(rest.len())]
    }

    pub(super) fn sync(&mut self, version: u64) {
        let count = self.unsynced.partition_point(|&(changed, _)| changed <= version);
        self.unsynced.drain(..count).for_each(|(_, change)| change.apply(&mut self.durable));
    }

    /// As on Linux, what a failed sync should have written is never written. The real host then drops
    /// it from the cache, so it cannot be read either.
    pub(super) fn fail_sync(&mut self) {
        self.bytes.clone_from(&self.durable);
        for (_, change) in &mut self.unsynced {
            if let Change::Write { position, data } = change {
                (*position, *data) = (*position + data.len(), Bytes::new());
            }
            change.apply(&mut self.bytes);
        }
    }

    /// The length and each sector are left as they were at some moment since the last sync.
    fn lose_power(&mut self, rng: &mut Rng) {
        let survival = Survival::choose(self.unsynced.len(), rng);
        let bytes = &mut self.durable;
        let mut lens = vec![bytes.len()];
        let mut counts = BTreeMap::new();
        for (index, (_, change)) in take(&mut self.unsynced).into_iter().enumerate() {
            let len = lens[index];
            let (span, len) = match &change {
                Change::Write { position, data } => {
                    (*position..position + data.len(), len.max(position + data.len()))
                }
                Change::Resize { len: new_len } => (*new_len..len.max(*new_len), *new_len),
            };
            lens.push(len);
            bytes.resize(bytes.len().max(len), 0);
            for sector in span.start / SECTOR_BYTES..span.end.div_ceil(SECTOR_BYTES) {
                if index < *counts.entry(sector).or_insert_with(|| survival.count(rng)) {
                    let start = span.start.max(sector * SECTOR_BYTES);
                    let target = &mut bytes[start..span.end.min((sector + 1) * SECTOR_BYTES)];
                    match &change {
                        Change::Write { position, data } => {
                            target.copy_from_slice(&data[start - position..][..target.len()]);
                        }
                        Change::Resize { .. } => target.fill(0),
                    }
                }
            }
        }
        let count = survival.count(rng);
        let mut len = lens[count];
        // A file that was growing may end at any sector on the way.
        if count > 0 && lens[count - 1] < len && rng.u8(..4) == 0 {
            len =
                lens[count - 1].max(rng.usize(lens[count - 1]..len) / SECTOR_BYTES * SECTOR_BYTES);
        }
        bytes.truncate(len);
        self.bytes = bytes.clone();
    }
}

impl Change {
    fn apply(&self, bytes: &mut Vec<u8>) {
        match self {
            Self::Write { position, data } => {
                if bytes.len() < *position {
                    bytes.resize(*position, 0);
                }
                let (over, past) = data.split_at(data.len().min(bytes.len() - position));
                bytes[*position..][..over.len()].copy_from_slice(over);
                bytes.extend_from_slice(past);
            }
            Self::Resize { len } => bytes.resize(*len, 0),
        }
    }
}

/// How many of a run of unsynced changes reached the disk.
#[derive(Clone, Copy)]
enum Survival {
    /// The same number everywhere.
    InOrder { count: usize },
    /// All of them in some places, and any number in the others.
    Scattered { changes: usize },
}

impl Survival {
    fn choose(changes: usize, rng: &mut Rng) -> Self {
        match rng.u8(..5) {
            0 => Self::InOrder { count: 0 },
            1 => Self::InOrder { count: changes },
            2 => Self::InOrder { count: rng.usize(..=changes) },
            _ => Self::Scattered { changes },
        }
    }

    fn count(self, rng: &mut Rng) -> usize {
        match self {
            Self::InOrder { count } => count,
            Self::Scattered { changes } if rng.bool() => changes,
            Self::Scattered { changes } => rng.usize(..=changes),
        }
    }
}
