//! The new directories: whether they may be written, how far an import has got in them, and which
//! has room for what.
//!
//! Each first gets the directory [`UNFINISHED`], and then a receipt that names the source. The
//! former are removed last of all, so once one is gone, only removing the others is left to do.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use indicatif::HumanBytes;
use rustix::fs::{Mode, OFlags};

use super::source::{self, Replica, Source};
use super::{Error, Finding, refuse};
use crate::config::Settings;
use crate::host::{Ring, Urgency};
use crate::node::{RECEIPT, Receipt};
use crate::stored::{self, DiskError, During};

/// Holds the replicas that are being written. No node starts on a directory that has it.
pub(crate) const UNFINISHED: &str = "shardlog.importing";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Stage {
    /// Not begun, or interrupted.
    Open,
    /// Interrupted when all was written.
    Closing,
    Finished,
}

#[derive(PartialEq)]
pub(super) struct Target {
    pub(super) stage: Stage,
    receipt: Receipt,
    /// `log.dirs` in order, and then `metadata.log.dir` if it is not among them.
    directories: Vec<PathBuf>,
    log_count: usize,
    /// The names of all that is in them.
    held: BTreeSet<String>,
}

/// Where a replica goes.
#[derive(Clone, Default)]
pub(super) struct Home {
    pub(super) directory: PathBuf,
    pub(super) can_clone: bool,
}

/// What a replica needs.
pub(super) struct Tenant<'a> {
    /// A segment, by which to try cloning from its directory.
    sample: Option<&'a Path>,
    size_bytes: u64,
    /// For the indexes, and for the last block of each file.
    overhead_bytes: u64,
}

impl<'a> Tenant<'a> {
    pub(super) fn of(replica: &'a Replica) -> Self {
        let (size_bytes, file_count) = (replica.size_bytes(), 4 * replica.segments.len() + 2);
        let sample = replica.segments.iter().find(|it| it.size_bytes > 0).map(|it| &*it.path);
        Self { sample, size_bytes, overhead_bytes: size_bytes / 128 + 4096 * file_count as u64 }
    }
}

impl Target {
    /// Changes nothing, and does not need the directories to exist.
    pub(super) fn inspect(settings: &Settings, source: &Source) -> Result<Self, Error> {
        let metadata =
            settings.metadata_log_dir.iter().filter(|it| !settings.log_dirs.contains(it));
        let directories = Vec::from_iter(settings.log_dirs.iter().chain(metadata).cloned());
        let receipt = Receipt {
            source_fingerprint: source.fingerprint,
            directory_count: directories.len() as u32,
        };
        let (mut held, mut begun, mut finished) = (BTreeSet::new(), 0, 0);
        for directory in &directories {
            check_is_apart(directory, source)?;
            if !directory.exists() {
                continue;
            }
            let names = BTreeSet::from_iter(source::list(directory)?.into_keys());
            let path = directory.join(RECEIPT);
            if names.contains(RECEIPT) {
                let bytes = fs::read(&path).during("read", &path)?;
                if stored::unseal::<Receipt>(bytes.into(), &path)? != receipt {
                    refuse!(
                        "{directory:?} holds another import: Kafka's files or log.dirs have changed \
                         since. Move it away to begin again"
                    );
                }
                begun += 1;
                finished += usize::from(!names.contains(UNFINISHED));
                held.extend(names);
            } else if let Some(name) =
                names.iter().find(|name| !name.starts_with(RECEIPT) && *name != "lost+found")
            {
                refuse!("{directory:?} is not empty: it holds {name:?}");
            }
        }
        let stage = match finished {
            0 => Stage::Open,
            _ if begun < directories.len() => {
                refuse!(
                    "one of the new directories has been emptied since the import: empty them all"
                )
            }
            _ if finished < begun => Stage::Closing,
            _ => Stage::Finished,
        };
        Ok(Self { stage, receipt, directories, log_count: settings.log_dirs.len(), held })
    }

    pub(super) fn holds(&self, replica: &str) -> bool {
        self.held.contains(replica)
    }

    /// Each goes where it can be cloned to, or else where most room is left; the largest first.
    pub(super) fn place(
        &self,
        tenants: &[Tenant<'_>],
        findings: &mut Vec<Finding>,
    ) -> Result<Vec<Home>, Error> {
        let (mut disks, mut free_bytes) = (Vec::new(), BTreeMap::new());
        for directory in &self.directories[..self.log_count] {
            let existing = nearest_existing(directory)?;
            let device = fs::metadata(&existing).during("examine", &existing)?.dev();
            let space = rustix::fs::statvfs(&existing).map_err(io::Error::from);
            let space = space.during("measure", &existing)?;
            // An interrupted import's drafts are removed before anything is written.
            let usable_bytes =
                space.f_bavail * space.f_frsize + size_of_tree(&directory.join(UNFINISHED));
            free_bytes.insert(device, i128::from(usable_bytes));
            disks.push((existing, device));
        }

        let (mut homes, mut given_bytes) =
            (vec![Home::default(); tenants.len()], vec![0; disks.len()]);
        let mut clones = BTreeMap::new();
        let mut by_size = Vec::from_iter(tenants.iter().zip(&mut homes));
        by_size.sort_by_key(|(tenant, _)| Reverse(tenant.size_bytes));
        for (tenant, home) in by_size {
            let merit = |(place, (existing, device)): (usize, &(PathBuf, u64))| {
                let can_clone = tenant.sample.is_some_and(|sample| {
                    let route = (sample.ancestors().nth(2), place);
                    *clones.entry(route).or_insert_with(|| try_cloning(sample, existing).is_ok())
                });
                (can_clone, free_bytes[device], Reverse((given_bytes[place], place)))
            };
            let best = disks.iter().enumerate().map(merit).max();
            let (can_clone, _, Reverse((_, place))) = best.expect("there is a log directory");
            let cost_bytes = tenant.overhead_bytes + if can_clone { 0 } else { tenant.size_bytes };
            free_bytes.entry(disks[place].1).and_modify(|free| *free -= i128::from(cost_bytes));
            given_bytes[place] += tenant.size_bytes + tenant.overhead_bytes;
            *home = Home { directory: self.directories[place].clone(), can_clone };
        }
        for (directory, (_, device)) in self.directories.iter().zip(&disks) {
            if let Some(lack) = free_bytes.remove(device).filter(|&free| free < 0) {
                let lack = HumanBytes(lack.unsigned_abs() as u64);
                findings.push(Finding::Obstacle(format!("{directory:?} needs {lack} more room")));
            }
        }
        Ok(homes)
    }

    /// Marks the directories, and throws away the replicas that an interruption has left unfinished.
    pub(super) async fn begin(&self) -> Result<(), Error> {
        for directory in &self.directories {
            let drafts = directory.join(UNFINISHED);
            fs::create_dir_all(&drafts).during("create", &drafts)?;
            for name in source::list(&drafts)?.into_keys() {
                fs::remove_dir_all(drafts.join(name)).during("empty", &drafts)?;
            }
        }
        self.sync()?;
        for directory in &self.directories {
            stored::save(&Ring, &directory.join(RECEIPT), &self.receipt, Urgency::Foreground)
                .await?;
        }
        Ok(())
    }

    /// Makes the names in the directories durable.
    pub(super) fn sync(&self) -> Result<(), DiskError> {
        let sync =
            |path: &PathBuf| File::open(path).and_then(|it| it.sync_all()).during("sync", path);
        self.directories.iter().try_for_each(sync)
    }

    pub(super) fn finish(&self) -> Result<(), DiskError> {
        for drafts in self.directories.iter().map(|directory| directory.join(UNFINISHED)) {
            match fs::remove_dir(&drafts) {
                Err(error) if error.kind() == io::ErrorKind::NotFound => {}
                removed => removed.during("remove", &drafts)?,
            }
        }
        self.sync()
    }
}

/// Goes by the files' identities, so that no link or bind mount hides an overlap.
fn check_is_apart(directory: &Path, source: &Source) -> Result<(), Error> {
    let identity = |path: &Path| fs::metadata(path).ok().map(|it| (it.dev(), it.ino()));
    let lies_in = |inner: &Path, outer: &Path| {
        identity(outer).is_some_and(|outer| inner.ancestors().any(|it| identity(it) == Some(outer)))
    };
    let existing = nearest_existing(directory)?;
    let overlaps = |kafkas: &&PathBuf| lies_in(&existing, kafkas) || lies_in(kafkas, directory);
    if let Some(kafkas) = source.directories.iter().find(overlaps) {
        refuse!("{directory:?} overlaps Kafka's {kafkas:?}: give shardlog directories of its own");
    }
    Ok(())
}

/// The canonical path of a directory, or of the one in which it would be created.
fn nearest_existing(directory: &Path) -> Result<PathBuf, Error> {
    let mut path = std::path::absolute(directory).during("resolve", directory)?;
    while !path.exists() {
        if path.file_name().is_none() || !path.pop() {
            refuse!("{directory:?} goes up from a directory that does not exist");
        }
    }
    Ok(path.canonicalize().during("resolve", directory)?)
}

/// The clone has no name, so nothing is left of it.
fn try_cloning(file: &Path, directory: &Path) -> io::Result<()> {
    let clone = rustix::fs::open(directory, OFlags::TMPFILE | OFlags::WRONLY, Mode::RUSR)?;
    Ok(rustix::fs::ioctl_ficlone(clone, File::open(file)?)?)
}

fn size_of_tree(directory: &Path) -> u64 {
    let size = |(name, it): (String, fs::Metadata)| match it.is_dir() {
        true => size_of_tree(&directory.join(name)),
        false => it.len(),
    };
    source::list(directory).unwrap_or_default().into_iter().map(size).sum()
}

#[test]
fn every_releases_receipt_is_read() {
    for fixture in harness::Fixture::released() {
        let path = fixture.path().join("imported/1/a").join(RECEIPT);
        let receipt: Receipt = stored::unseal(fs::read(&path).unwrap().into(), &path).unwrap();
        assert_eq!(receipt.directory_count, 2);
    }
}
