//! Making and locking a node's directories.

use std::fs::{self, File, TryLockError};
use std::io;
use std::path::Path;

use rustix::fs::{Access, AtFlags, StatxFlags};

use super::Failure;
use crate::config::Settings;
use crate::node::Mount;

/// `STATX_MNT_ID_UNIQUE`. Before Linux 6.8 the answer is the plain mount id, which may be reused.
const UNIQUE_MOUNT_ID: StatxFlags = StatxFlags::from_bits_retain(0x4000);

/// Returns `log.dirs` and then `metadata.log.dir`, with the locks that hold them for this process.
pub(super) fn lock(settings: &Settings) -> Result<(Vec<Mount>, Vec<File>), Failure> {
    let metadata = settings.metadata_log_dir.iter().filter(|dir| !settings.log_dirs.contains(dir));
    let lock_one = |path: &Path| {
        create(path).map_err(|error| format!("cannot create {path:?}: {error}"))?;
        rustix::fs::access(path, Access::WRITE_OK | Access::EXEC_OK)
            .map_err(|error| format!("cannot write to {path:?}: {}", io::Error::from(error)))?;
        // Locking the directory itself leaves nothing in one that turns out not to be ours.
        let directory =
            File::open(path).map_err(|error| format!("cannot open {path:?}: {error}"))?;
        directory.try_lock().map_err(|error| match error {
            TryLockError::WouldBlock => {
                format!("{path:?} is locked: another broker uses it, or it is listed twice")
            }
            TryLockError::Error(error) => format!("cannot lock {path:?}: {error}"),
        })?;
        let page_cache = page_cache(&directory).unwrap_or_default().into();
        Ok((Mount { path: path.to_owned(), page_cache }, directory))
    };
    settings.log_dirs.iter().chain(metadata).map(|path| lock_one(path)).collect()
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
