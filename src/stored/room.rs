//! Getting a write through on a disk that has no room left.
//!
//! Each of a node's directories keeps some space in spare files. A write that meets the end of the
//! disk removes one and tries again. With none left it waits, as it would for a disk that hangs.

use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::{DiskError, During};
use crate::host::{Clock, Disk, Entry, Open};

const DIRECTORY: &str = "shardlog.spare";

/// Another program may take at once what one of them frees.
const FILES: u64 = 8;

const RETRY_AFTER: Duration = Duration::from_millis(200);

/// Repeats `attempt` for as long as the disk is too full for it.
pub(crate) async fn with_room<T>(
    host: &(impl Disk + Clock),
    attempt: impl AsyncFn() -> Result<T, DiskError>,
) -> Result<T, DiskError> {
    let mut wait = Wait::default();
    loop {
        match attempt().await {
            Err(error) if error.is_full() => Box::pin(wait.make_room(host, error)).await,
            result => return result,
        }
    }
}

#[derive(Default)]
struct Wait {
    /// It goes only if an attempt fails after it was chosen, so that many writes share one.
    chosen: Option<PathBuf>,
    has_warned: bool,
}

impl Wait {
    async fn make_room(&mut self, host: &(impl Disk + Clock), error: DiskError) {
        if let Some(spare) = self.chosen.take() {
            match host.remove_file(&spare).await {
                Ok(()) => tracing::warn!("{error}; gave up {spare:?} to make room"),
                Err(refusal) if refusal.kind() == io::ErrorKind::NotFound => {}
                Err(_) => host.sleep(RETRY_AFTER).await,
            }
        }
        self.chosen = spare_file_near(host, error.path()).await;
        if self.chosen.is_none() {
            if !std::mem::replace(&mut self.has_warned, true) {
                tracing::warn!("{error}; waiting for room");
            }
            host.sleep(RETRY_AFTER).await;
        }
    }
}

/// A file lies in one of the node's directories, or one level below.
async fn spare_file_near(disk: &impl Disk, path: &Path) -> Option<PathBuf> {
    for directory in path.ancestors().skip(1).take(2).map(|parent| parent.join(DIRECTORY)) {
        if let Ok(entries) = disk.list(&directory).await {
            return entries.first().map(|entry| directory.join(&entry.name));
        }
    }
    None
}

/// The spare files that a directory should have, and lacks.
pub(crate) struct MissingSpares {
    directory: PathBuf,
    names: Vec<String>,
    file_bytes: u64,
}

impl MissingSpares {
    /// Together they are to hold up to `bytes`.
    pub(crate) async fn find(disk: &impl Disk, home: &Path, bytes: u64) -> Result<Self, DiskError> {
        let directory = home.join(DIRECTORY);
        let entries = match disk.list(&directory).await.during("list", &directory) {
            Err(error) if error.is_not_found() => Vec::new(),
            entries => entries?,
        };
        // Rounded, since some filesystems change their size all the time.
        let file_bytes = (bytes / FILES).checked_ilog2().map_or(0, |power| 1 << power);
        let is_missing = |name: &String| {
            let is_it = |entry: &Entry| entry.name == **name && entry.len_bytes >= Some(file_bytes);
            file_bytes > 0 && !entries.iter().any(is_it)
        };
        let names = (0..FILES).map(|number| number.to_string()).filter(is_missing).collect();
        Ok(Self { directory, names, file_bytes })
    }

    pub(crate) fn bytes(&self) -> u64 {
        self.names.len() as u64 * self.file_bytes
    }

    pub(crate) async fn create(&self, disk: &impl Disk) -> Result<(), DiskError> {
        match disk.create_dir(&self.directory).await {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {}
            created => created.during("create", &self.directory)?,
        }
        for path in self.names.iter().map(|name| self.directory.join(name)) {
            let file = disk.open(&path, Open::OrCreate).await.during("create", &path)?;
            disk.allocate(&file, self.file_bytes).await.during("allocate", &path)?;
        }
        Ok(())
    }
}
