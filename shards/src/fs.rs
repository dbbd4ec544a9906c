//! Files and directories, through the ring.

use std::ffi::{CString, OsString};
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::{Arc, Weak};
use std::time::Duration;

use async_lock::Semaphore;
use bytes::Bytes;
use futures_lite::future::or;
use io_uring::{opcode, squeue, types};

use crate::ring::{self, Gather};
use crate::{helper, sleep};

/// Syncs hold a kernel worker each for long, so they may have only half: writes need the rest.
const SYNCS_MAX: usize = ring::WORKERS_MAX as usize / 2;
const BACKGROUND_SYNCS_MAX: usize = SYNCS_MAX / 2;

const HERE: types::Fd = types::Fd(libc::AT_FDCWD);

thread_local! {
    static SYNCS: Arc<Semaphore> = Arc::new(Semaphore::new(SYNCS_MAX));
    static BACKGROUND_SYNCS: Arc<Semaphore> = Arc::new(Semaphore::new(BACKGROUND_SYNCS_MAX));
    /// Each unfinished truncation holds a clone.
    static TRUNCATIONS: Arc<()> = Arc::default();
}

/// An open file. Clones share the descriptor, and may cross to other shards.
#[derive(Clone, Debug)]
pub struct File(Arc<Descriptor>);

/// Does not keep its file open.
pub(crate) struct WeakFile(Weak<Descriptor>);

impl WeakFile {
    pub(crate) fn upgrade(&self) -> Option<File> {
        self.0.upgrade().map(File)
    }
}

#[derive(Debug)]
struct Descriptor(Option<OwnedFd>);

impl Drop for Descriptor {
    fn drop(&mut self) {
        self.0.take().into_iter().for_each(ring::close_file);
    }
}

/// What opening a file does when it exists, and when it does not.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Open {
    /// Fails unless the file exists.
    Existing,
    /// Keeps an existing file's contents, and otherwise makes it.
    OrCreate,
    /// Leaves an empty file either way.
    Empty,
}

/// Whether anybody waits for a sync.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Urgency {
    /// A reply waits for it.
    Foreground,
    /// It takes a smaller share of the workers.
    Background,
}

/// One name in a directory.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Entry {
    /// The name within the directory.
    pub name: OsString,
    /// The length of a file, or None for a directory.
    pub len_bytes: Option<u64>,
}

/// The size of a filesystem.
#[derive(Clone, Copy, Debug)]
pub struct Space {
    /// All of it.
    pub total_bytes: u64,
    /// What an ordinary user may still fill.
    pub usable_bytes: u64,
}

impl File {
    /// Opens a file for reading and writing.
    pub async fn open(path: &Path, open: Open) -> io::Result<Self> {
        let create = match open {
            Open::Existing => 0,
            Open::OrCreate => libc::O_CREAT,
            Open::Empty => libc::O_CREAT | libc::O_TRUNC,
        };
        Self::open_with(path, libc::O_RDWR | create).await
    }

    async fn open_with(path: &Path, flags: i32) -> io::Result<Self> {
        let path = c_path(path)?;
        let entry = opcode::OpenAt::new(HERE, path.as_ptr()).flags(flags | libc::O_CLOEXEC);
        // SAFETY: the path is held.
        let fd = unsafe { ring::submit_for_descriptor(entry.mode(0o666).build(), path) }.await?;
        Ok(Self(Arc::new(Descriptor(Some(fd)))))
    }

    pub(crate) fn downgrade(&self) -> WeakFile {
        WeakFile(Arc::downgrade(&self.0))
    }

    pub(crate) fn descriptor(&self) -> BorrowedFd<'_> {
        self.0.0.as_ref().expect("only dropping it takes the descriptor").as_fd()
    }

    fn fd(&self) -> types::Fd {
        types::Fd(self.descriptor().as_raw_fd())
    }

    /// Reads `len` bytes, or fewer where the file ends.
    pub async fn read_at(&self, position: u64, len: usize) -> io::Result<Bytes> {
        /// Starting a larger read from a cold cache would hold the shard for too long.
        const INLINE_BYTES_MAX: usize = 128 * 1024;
        let mut held = (self.clone(), Vec::<u8>::with_capacity(len));
        while held.1.len() < len {
            let wanted = (len - held.1.len()).min(i32::MAX as usize);
            let spare = held.1.spare_capacity_mut().as_mut_ptr().cast();
            let mut entry = opcode::Read::new(self.fd(), spare, wanted as u32)
                .offset(position + held.1.len() as u64)
                .build();
            if wanted > INLINE_BYTES_MAX {
                entry = entry.flags(squeue::Flags::ASYNC);
            }
            let count;
            // SAFETY: the file and the vector's allocation are held.
            (count, held) = unsafe { ring::submit(entry, held) }.await;
            match count? {
                0 => break,
                // SAFETY: the kernel has written that many bytes of the spare capacity.
                count => unsafe { held.1.set_len(held.1.len() + count) },
            }
        }
        Ok(held.1.into())
    }

    /// Writes all the pieces, one after another, without copying them.
    pub async fn write_at(&self, mut position: u64, pieces: Vec<Bytes>) -> io::Result<()> {
        let mut held = (self.clone(), Gather::from(pieces));
        while !held.1.is_empty() {
            let vectors = held.1.vectors();
            let entry = opcode::Writev::new(self.fd(), vectors.as_ptr(), vectors.len() as u32);
            let count;
            // SAFETY: the file, the vectors and the pieces are held.
            (count, held) = unsafe { ring::submit(entry.offset(position).build(), held) }.await;
            match count? {
                0 => return Err(io::ErrorKind::WriteZero.into()),
                count => {
                    held.1.advance(count);
                    position += count as u64;
                }
            }
        }
        Ok(())
    }

    /// Takes the disk's space for the first `len_bytes`, without writing them.
    pub async fn allocate(&self, len_bytes: u64) -> io::Result<()> {
        let entry = opcode::Fallocate::new(self.fd(), len_bytes).build();
        // SAFETY: the file is held.
        unsafe { ring::submit(entry, self.clone()) }.await.0.map(drop)
    }

    /// Puts the writes that have ended, and the file's length, on the disk.
    pub async fn sync(&self, urgency: Urgency) -> io::Result<()> {
        self.sync_with(types::FsyncFlags::DATASYNC, urgency).await
    }

    async fn sync_with(&self, flags: types::FsyncFlags, urgency: Urgency) -> io::Result<()> {
        let share = match urgency {
            Urgency::Foreground => None,
            Urgency::Background => Some(BACKGROUND_SYNCS.with(Arc::clone).acquire_arc().await),
        };
        let worker = SYNCS.with(Arc::clone).acquire_arc().await;
        let entry = opcode::Fsync::new(self.fd()).flags(flags).build();
        // SAFETY: the file is held.
        let synced = unsafe { ring::submit(entry, (self.clone(), share, worker)) }.await.0;
        if synced.is_err() {
            // The sync's own error is the one to report.
            _ = self.evict().await;
        }
        synced.map(drop)
    }

    /// Drops the file's clean pages from the cache. After a failed writeback the kernel counts its
    /// pages as clean, and a later recovery would read there what the disk will never have.
    async fn evict(&self) -> io::Result<()> {
        let file = self.clone();
        let advice = rustix::fs::Advice::DontNeed;
        helper::run(move || Ok(rustix::fs::fadvise(file.descriptor(), 0, None, advice)?)).await
    }

    /// Cuts the file to `len_bytes`.
    pub async fn truncate(&self, len_bytes: u64) -> io::Result<()> {
        let (file, unfinished) = (self.clone(), TRUNCATIONS.with(Arc::clone));
        helper::run(move || {
            let cut = rustix::fs::ftruncate(file.descriptor(), len_bytes);
            drop((file, unfinished));
            Ok(cut?)
        })
        .await
    }
}

/// Blocks. Of the calls that helpers go on with after their futures are gone, only these change a
/// file, which may have a new writer once the shard has left.
pub(crate) fn finish_truncations() {
    while TRUNCATIONS.with(Arc::strong_count) > 1 {
        std::thread::sleep(Duration::from_millis(1));
    }
}

/// Puts a directory's names on the disk.
pub async fn sync_dir(path: &Path, urgency: Urgency) -> io::Result<()> {
    let directory = File::open_with(path, libc::O_RDONLY | libc::O_DIRECTORY).await?;
    directory.sync_with(types::FsyncFlags::empty(), urgency).await
}

/// Makes a directory inside one that exists.
pub async fn create_dir(path: &Path) -> io::Result<()> {
    let path = c_path(path)?;
    let entry = opcode::MkDirAt::new(HERE, path.as_ptr()).mode(0o777).build();
    // SAFETY: the path is held.
    unsafe { ring::submit(entry, path) }.await.0.map(drop)
}

/// Renames a file or directory, replacing a file of the new name.
pub async fn rename(from: &Path, to: &Path) -> io::Result<()> {
    let paths = (c_path(from)?, c_path(to)?);
    let entry = opcode::RenameAt::new(HERE, paths.0.as_ptr(), HERE, paths.1.as_ptr()).build();
    // SAFETY: both paths are held.
    unsafe { ring::submit(entry, paths) }.await.0.map(drop)
}

/// Removes a file's name.
pub async fn remove_file(path: &Path) -> io::Result<()> {
    /// The janitor serves all disks, and one of them may hang.
    const JANITOR_PATIENCE: Duration = Duration::from_millis(100);
    let _share = BACKGROUND_SYNCS.with(Arc::clone).acquire_arc().await;
    // Whoever lets go of a file last frees its pages, which keeps a core busy. On one of the ring's
    // workers that would hold up the shard.
    let last_hold = File::open_with(path, libc::O_PATH | libc::O_NOFOLLOW).await;
    unlink(path, 0).await?;
    let freed = helper::run_in_background(move || last_hold.map(drop));
    or(async { _ = freed.await }, sleep(JANITOR_PATIENCE)).await;
    Ok(())
}

/// Removes an empty directory.
pub async fn remove_dir(path: &Path) -> io::Result<()> {
    let _share = BACKGROUND_SYNCS.with(Arc::clone).acquire_arc().await;
    unlink(path, libc::AT_REMOVEDIR).await
}

async fn unlink(path: &Path, flags: i32) -> io::Result<()> {
    let path = c_path(path)?;
    let entry = opcode::UnlinkAt::new(HERE, path.as_ptr()).flags(flags).build();
    // SAFETY: the path is held.
    unsafe { ring::submit(entry, path) }.await.0.map(drop)
}

/// Lists a directory in the order of its names, following symbolic links.
pub async fn list(path: &Path) -> io::Result<Vec<Entry>> {
    let path = path.to_owned();
    helper::run(move || {
        let mut entries = Vec::new();
        for entry in std::fs::read_dir(path)? {
            let entry = entry?;
            let metadata = std::fs::metadata(entry.path()).or_else(|_| entry.metadata())?;
            let len_bytes = (!metadata.is_dir()).then_some(metadata.len());
            entries.push(Entry { name: entry.file_name(), len_bytes });
        }
        entries.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(entries)
    })
    .await
}

/// Measures the filesystem that holds `path`.
pub async fn space(path: &Path) -> io::Result<Space> {
    let path = path.to_owned();
    let blocks = helper::run(move || Ok(rustix::fs::statvfs(path)?)).await?;
    Ok(Space {
        total_bytes: blocks.f_blocks.saturating_mul(blocks.f_frsize),
        usable_bytes: blocks.f_bavail.saturating_mul(blocks.f_frsize),
    })
}

fn c_path(path: &Path) -> io::Result<CString> {
    Ok(CString::new(path.as_os_str().as_bytes())?)
}
