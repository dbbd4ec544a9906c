//! What every thread may know of each directory: whether it takes new data, or any at all.

use std::cell::Cell;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::atomic::{AtomicI64, AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};

use status::snapshot;

use super::message::ControlMessage;
use super::meters::DiskMeter;
use super::shard::Shard;
use crate::host::{Host, Space};
use crate::stored::DiskError;

/// A shard counts up to this much by itself, so that shards seldom write to the same memory.
const UNCHARGED_BYTES_MAX: usize = 32 * 1024;

/// More than any disk holds, and far from overflowing.
pub(super) const UNLIMITED_BYTES: i64 = 1 << 60;

/// Ordered from best to worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Condition {
    Sound,
    /// Down to its reserve. It is read and deleted from, and takes no new records.
    Full,
    /// It has failed, and is not used again before a restart.
    Offline,
}

/// What space is wanted for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Need {
    /// They stop at the reserve.
    Records,
    /// What keeps consumers going or frees space: the coordinators' records, new logs and cleaning.
    /// It may use half of the reserve.
    Upkeep,
}

/// By their places in `log.dirs`, and then `metadata.log.dir` if it is not among them.
pub(crate) struct Disks(Vec<Disk>);

struct Disk {
    path: PathBuf,
    failure: OnceLock<String>,
    /// What is free, as last measured and less what has been taken in since.
    free_bytes: AtomicI64,
    /// By [`Need`], how much of that must stay free.
    floor_bytes: [AtomicI64; 2],
    /// Its filesystem's total and usable bytes, as last measured.
    space_bytes: [AtomicU64; 2],
}

impl Disks {
    /// Each with the reason why it cannot be used, if there is one.
    pub(super) fn new(directories: impl Iterator<Item = (PathBuf, Option<String>)>) -> Arc<Self> {
        let disk = |(path, failure): (PathBuf, Option<String>)| Disk {
            path,
            failure: failure.map_or_else(OnceLock::new, OnceLock::from),
            free_bytes: AtomicI64::new(UNLIMITED_BYTES),
            floor_bytes: Default::default(),
            space_bytes: Default::default(),
        };
        Arc::new(Self(directories.map(disk).collect()))
    }

    pub(crate) fn condition(&self, directory: usize) -> Condition {
        match self.failure(directory) {
            Some(_) => Condition::Offline,
            None if self.has_room(directory, Need::Records) => Condition::Sound,
            None => Condition::Full,
        }
    }

    pub(super) fn failure(&self, directory: usize) -> Option<&str> {
        self.0[directory].failure.get().map(String::as_str)
    }

    pub(super) fn is_offline(&self, directory: usize) -> bool {
        self.failure(directory).is_some()
    }

    /// It only rises.
    pub(super) fn offline_count(&self) -> usize {
        (0..self.0.len()).filter(|&directory| self.is_offline(directory)).count()
    }

    pub(super) fn has_room(&self, directory: usize, need: Need) -> bool {
        self.room_bytes(directory, need) > 0
    }

    pub(super) fn room_bytes(&self, directory: usize, need: Need) -> u64 {
        let Disk { free_bytes, floor_bytes, .. } = &self.0[directory];
        let floor_bytes = floor_bytes[need as usize].load(Ordering::Relaxed);
        free_bytes.load(Ordering::Relaxed).saturating_sub(floor_bytes).max(0) as u64
    }

    /// The directory that holds `path`.
    pub(super) fn holding(&self, path: &Path) -> Option<usize> {
        let holders = self.0.iter().enumerate().filter(|(_, disk)| path.starts_with(&disk.path));
        holders.max_by_key(|(_, disk)| disk.path.components().count()).map(|(place, _)| place)
    }

    pub(super) fn measured(&self, directory: usize, free_bytes: i64, floor_bytes: [i64; 2]) {
        let disk = &self.0[directory];
        for (floor, bytes) in disk.floor_bytes.iter().zip(floor_bytes) {
            floor.store(bytes, Ordering::Relaxed);
        }
        disk.free_bytes.store(free_bytes, Ordering::Relaxed);
    }

    pub(super) fn show_space(&self, directory: usize, space: &Space) {
        let [total_bytes, usable_bytes] = &self.0[directory].space_bytes;
        total_bytes.store(space.total_bytes, Ordering::Relaxed);
        usable_bytes.store(space.usable_bytes, Ordering::Relaxed);
    }

    pub(super) fn describe(&self, name: impl Fn(&Path) -> String) -> Vec<snapshot::Disk> {
        let describe = |(directory, disk): (usize, &Disk)| snapshot::Disk {
            path: name(&disk.path),
            failure: disk.failure.get().cloned(),
            is_full: self.condition(directory) == Condition::Full,
            total_bytes: disk.space_bytes[0].load(Ordering::Relaxed),
            free_bytes: disk.space_bytes[1].load(Ordering::Relaxed),
            ..snapshot::Disk::default()
        };
        self.0.iter().enumerate().map(describe).collect()
    }

    /// Takes the directory of the error's file offline. Returns whether that is news.
    pub(super) fn fail(&self, error: &DiskError) -> bool {
        let Some(disk) = self.holding(error.path()).map(|place| &self.0[place]) else {
            return false;
        };
        let is_news = disk.failure.set(error.to_string()).is_ok();
        if is_news {
            tracing::error!("the directory {:?} is offline: {error}", disk.path);
        }
        is_news
    }

    /// Draws what follows for a directory from an error in it. Returns whether it has now failed.
    pub(super) fn report(&self, error: &DiskError) -> bool {
        if let Some(directory) = self.holding(error.path()).filter(|_| error.is_full()) {
            self.0[directory].free_bytes.store(0, Ordering::Relaxed);
        }
        error.is_disk_fault() && self.fail(error)
    }
}

/// One shard's handle on one of `log.dirs`.
pub(super) struct Volume {
    disks: Arc<Disks>,
    pub(super) directory: usize,
    uncharged_bytes: Cell<usize>,
    pub(super) meter: DiskMeter,
}

impl Volume {
    pub(super) fn new(disks: &Arc<Disks>, directory: usize) -> Rc<Self> {
        let (uncharged_bytes, meter) = Default::default();
        Rc::new(Self { disks: Arc::clone(disks), directory, uncharged_bytes, meter })
    }

    pub(super) fn path(&self) -> &Path {
        &self.disks.0[self.directory].path
    }

    pub(super) fn is_offline(&self) -> bool {
        self.disks.is_offline(self.directory)
    }

    pub(super) fn serves(&self, need: Need) -> bool {
        !self.is_offline() && self.disks.has_room(self.directory, need)
    }

    /// Counts bytes that are about to be written, so that no load can outrun the next measurement.
    pub(super) fn charge(&self, bytes: usize) {
        self.uncharged_bytes.update(|uncharged| uncharged + bytes);
        if self.uncharged_bytes.get() >= UNCHARGED_BYTES_MAX {
            // They may be in the journal as well for a while.
            let charged_bytes = 2 * self.uncharged_bytes.take() as i64;
            self.disks.0[self.directory].free_bytes.fetch_sub(charged_bytes, Ordering::Relaxed);
        }
    }
}

impl<H: Host> Shard<H> {
    pub(crate) fn disk_condition(&self, directory: usize) -> Condition {
        self.mailboxes.disks.condition(directory)
    }

    /// Marks the error's directory as full, or takes it offline, if the error says either.
    pub(super) fn report_disk_error(&self, error: &DiskError) {
        if self.mailboxes.disks.report(error) {
            self.tell_of_failure();
        }
    }

    /// For any error that has cut a change to a log short.
    pub(super) fn fail_directory(&self, error: &DiskError) {
        if self.mailboxes.disks.fail(error) {
            self.tell_of_failure();
        }
    }

    /// The volume of the log at `path`.
    pub(super) fn volume(&self, path: &Path) -> &Rc<Volume> {
        let volume = self.volumes.iter().find(|volume| path.parent() == Some(volume.path()));
        volume.expect("a log lies in one of log.dirs")
    }

    fn tell_of_failure(&self) {
        let control = self.mailboxes.control.clone();
        self.host.spawn(async move { control.send(ControlMessage::DirectoryFailed).await });
    }
}
