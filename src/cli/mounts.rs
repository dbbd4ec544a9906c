//! Making and locking a node's directories.

use std::fs::{self, File, TryLockError};
use std::io;
use std::path::Path;

use rustix::fs::{Access, AtFlags, StatxFlags};

use super::Failure;
use crate::config::Settings;
use crate::import;
use crate::node::Mount;

/// `STATX_MNT_ID_UNIQUE`. Before Linux 6.8 the answer is the plain mount id, which may be reused.
const UNIQUE_MOUNT_ID: StatxFlags = StatxFlags::from_bits_retain(0x4000);

/// Returns `log.dirs` and then `metadata.log.dir`, with the locks that hold them for this process.
/// Only one that another holds, or that an import has not finished, is an error here.
pub(super) fn lock(settings: &Settings) -> Result<(Vec<Mount>, Vec<File>), Failure> {
    let (mounts, locks) = lock_for_import(settings)?;
    match mounts.iter().find(|mount| mount.path.join(import::UNFINISHED).exists()) {
        Some(Mount { path, .. }) => {
            Err(format!("{path:?} holds an unfinished import: run `shardlog import` again").into())
        }
        None => Ok((mounts, locks)),
    }
}

pub(super) fn lock_for_import(settings: &Settings) -> Result<(Vec<Mount>, Vec<File>), Failure> {
    let metadata = settings.metadata_log_dir.iter().filter(|dir| !settings.log_dirs.contains(dir));
    let (mut mounts, mut locks) = (Vec::new(), Vec::new());
    for path in settings.log_dirs.iter().chain(metadata) {
        // Locking the directory itself leaves nothing in one that turns out not to be ours.
        let locked = match open(path).map(|directory| (directory.try_lock(), directory)) {
            Ok((Ok(()), directory)) => Ok(directory),
            Ok((Err(TryLockError::WouldBlock), _)) => {
                let problem = "is locked: another broker uses it, or it is listed twice";
                return Err(format!("{path:?} {problem}").into());
            }
            Ok((Err(TryLockError::Error(error)), _)) => {
                Err(format!("cannot lock {path:?}: {error}"))
            }
            Err(failure) => Err(failure),
        };
        let page_cache = locked.as_ref().ok().and_then(|directory| page_cache(directory).ok());
        let failure = locked.map(|directory| locks.push(directory)).err();
        let page_cache = page_cache.unwrap_or_default().into();
        mounts.push(Mount { path: path.clone(), page_cache, failure });
    }
    Ok((mounts, locks))
}

fn open(path: &Path) -> Result<File, String> {
    create(path).map_err(|error| format!("cannot create {path:?}: {error}"))?;
    rustix::fs::access(path, Access::WRITE_OK | Access::EXEC_OK)
        .map_err(|error| format!("cannot write to {path:?}: {}", io::Error::from(error)))?;
    File::open(path).map_err(|error| format!("cannot open {path:?}: {error}"))
}

/// Makes a directory and its parents so that they survive a power cut.
fn create(path: &Path) -> io::Result<()> {
    if path.is_dir() {
        return Ok(());
    }
    if path.exists() {
        return Err(io::ErrorKind::NotADirectory.into());
    }
    let parent =
        path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."));
    create(parent)?;
    fs::create_dir_all(path)?;
    File::open(parent)?.sync_all()
}

/// The boot, the mount and the directory: a copy of a directory shares no cache with it.
fn page_cache(directory: &File) -> io::Result<String> {
    let boot = fs::read_to_string("/proc/sys/kernel/random/boot_id")?;
    let wanted = StatxFlags::INO | StatxFlags::MNT_ID | UNIQUE_MOUNT_ID;
    let status = rustix::fs::statx(directory, "", AtFlags::EMPTY_PATH, wanted)?;
    Ok(format!("{} {} {}", boot.trim(), status.stx_mnt_id, status.stx_ino))
}
