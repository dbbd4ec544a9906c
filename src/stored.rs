//! Small files of our own: each says what it is and in which format version, carries a checksum,
//! and is replaced whole or not at all.
//!
//! | Bytes | Contents |
//! |---|---|
//! | 4 | what kind of file this is |
//! | 2 | the format version |
//! | any | the value |
//! | 4 | CRC-32C of all the above |

mod room;

use std::io;
use std::path::{Path, PathBuf};

use bytes::{BufMut, Bytes};
use protocol::records::crc32c;
use protocol::{DecodeError, Wire};
pub(crate) use room::{MissingSpares, with_room};
use rustix::io::Errno;

use crate::host::{Clock, Disk, Open, Urgency};

/// A value that has a file to itself.
pub(crate) trait Stored: Wire {
    const KIND: [u8; 4];
    /// The version that is written. Every earlier one is still read.
    const VERSION: i16;
}

/// A failure that names its file.
#[derive(Debug, thiserror::Error)]
pub(crate) enum DiskError {
    #[error("cannot {action} {path:?}: {source}")]
    Io { action: &'static str, path: PathBuf, source: io::Error },
    #[error("{path:?} is damaged: {problem}")]
    Damaged { path: PathBuf, problem: String },
    #[error("{path:?} has format version {version}, which only a later shardlog reads")]
    UnknownVersion { path: PathBuf, version: i16 },
    #[error("{path:?} has {variant} as {of}, which only a later shardlog reads")]
    UnknownVariant { path: PathBuf, of: &'static str, variant: i32 },
    #[error("{path:?} does not belong here: {problem}")]
    Foreign { path: PathBuf, problem: String },
}

impl DiskError {
    pub(crate) fn damaged(path: &Path, problem: impl ToString) -> Self {
        Self::Damaged { path: path.to_owned(), problem: problem.to_string() }
    }

    /// For bytes whose checksum is right, so that a number that is unknown here was meant.
    pub(crate) fn undecodable(path: &Path, error: DecodeError) -> Self {
        match error {
            DecodeError::UnknownVariant { of, variant } => {
                Self::UnknownVariant { path: path.to_owned(), of, variant }
            }
            error => Self::damaged(path, error),
        }
    }

    /// Whether a later release wrote the file, which must then be left as it is.
    pub(crate) fn is_later(&self) -> bool {
        matches!(self, Self::UnknownVersion { .. } | Self::UnknownVariant { .. })
    }

    pub(crate) fn path(&self) -> &Path {
        let (Self::Io { path, .. }
        | Self::Damaged { path, .. }
        | Self::UnknownVersion { path, .. }
        | Self::UnknownVariant { path, .. }
        | Self::Foreign { path, .. }) = self;
        path
    }

    pub(crate) fn kind(&self) -> Option<io::ErrorKind> {
        if let Self::Io { source, .. } = self { Some(source.kind()) } else { None }
    }

    pub(crate) fn is_not_found(&self) -> bool {
        self.kind() == Some(io::ErrorKind::NotFound)
    }

    /// Whether the call may be repeated once there is room. A sync never may: the kernel has dropped
    /// what it could not write.
    pub(crate) fn is_full(&self) -> bool {
        use io::ErrorKind::{QuotaExceeded, StorageFull};
        matches!(self.kind(), Some(StorageFull | QuotaExceeded))
            && !matches!(self, Self::Io { action: "sync", .. })
    }

    /// Whether the host lacks descriptors or memory just now, which says nothing about the disk.
    pub(crate) fn is_shortage(&self) -> bool {
        let Self::Io { source, .. } = self else { return false };
        matches!(Errno::from_io_error(source), Some(Errno::MFILE | Errno::NFILE | Errno::NOMEM))
    }

    /// Whether something that was stored cannot be had back.
    pub(crate) fn is_damage(&self) -> bool {
        matches!(self, Self::Damaged { .. } | Self::Io { action: "read", .. })
            && !self.is_shortage()
            || self.is_not_found()
    }

    /// Whether the disk is to blame, and not its filling, one file's contents or a name.
    pub(crate) fn is_disk_fault(&self) -> bool {
        use io::ErrorKind::*;
        let of_names =
            [AlreadyExists, DirectoryNotEmpty, InvalidFilename, IsADirectory, NotADirectory];
        self.kind().is_some_and(|kind| !of_names.contains(&kind))
            && !self.is_full()
            && !self.is_damage()
            && !self.is_shortage()
    }
}

/// Says what an I/O error interrupted.
pub(crate) trait During<T> {
    fn during(self, action: &'static str, path: &Path) -> Result<T, DiskError>;
}

impl<T> During<T> for io::Result<T> {
    fn during(self, action: &'static str, path: &Path) -> Result<T, DiskError> {
        self.map_err(|source| DiskError::Io { action, path: path.to_owned(), source })
    }
}

/// Reads a file, or returns None if there is none.
pub(crate) async fn load<T: Stored>(disk: &impl Disk, path: &Path) -> Result<Option<T>, DiskError> {
    let file = match disk.open(path, Open::Existing).await.during("open", path) {
        Err(error) if error.is_not_found() => return Ok(None),
        file => file?,
    };
    let mut contents = Vec::new();
    loop {
        let wanted = contents.len().clamp(4096, 1 << 20);
        let piece =
            disk.read_at(&file, contents.len() as u64, wanted).await.during("read", path)?;
        contents.extend_from_slice(&piece);
        if piece.len() < wanted {
            return unseal(contents.into(), path).map(Some);
        }
    }
}

/// Replaces a file durably. A crash leaves the old contents or the new.
pub(crate) async fn save<T: Stored>(
    disk: &(impl Disk + Clock),
    path: &Path,
    value: &T,
    urgency: Urgency,
) -> Result<(), DiskError> {
    let draft = path.with_added_extension("tmp");
    let replace = async || {
        let file = disk.open(&draft, Open::Empty).await.during("create", &draft)?;
        disk.write_at(&file, 0, vec![seal(value)]).await.during("write", &draft)?;
        disk.sync(&file, urgency).await.during("sync", &draft)?;
        drop(file);
        disk.rename(&draft, path).await.during("rename", &draft)
    };
    with_room(disk, replace).await?;
    sync_parent(disk, path, urgency).await
}

/// Makes the creation, renaming or removal of `path` durable.
pub(crate) async fn sync_parent(
    disk: &impl Disk,
    path: &Path,
    urgency: Urgency,
) -> Result<(), DiskError> {
    let parent = path.parent().unwrap_or(path);
    disk.sync_dir(parent, urgency).await.during("sync", parent)
}

fn seal<T: Stored>(value: &T) -> Bytes {
    let mut bytes = T::KIND.to_vec();
    bytes.put_i16(T::VERSION);
    bytes.put(protocol::encode(value, T::VERSION));
    bytes.put_u32(crc32c(&bytes));
    bytes.into()
}

/// The value in a file's contents.
pub(crate) fn unseal<T: Stored>(bytes: Bytes, path: &Path) -> Result<T, DiskError> {
    let parts = bytes.split_last_chunk().and_then(|(sealed, crc)| {
        let (&version, value) = sealed.strip_prefix(&T::KIND)?.split_first_chunk()?;
        Some((i16::from_be_bytes(version), value, crc32c(sealed) == u32::from_be_bytes(*crc)))
    });
    match parts {
        None => Err(DiskError::damaged(path, "it is not the kind of file that its name says")),
        Some((_, _, false)) => Err(DiskError::damaged(path, "its checksum is wrong")),
        Some((version, ..)) if !(0..=T::VERSION).contains(&version) => {
            Err(DiskError::UnknownVersion { path: path.to_owned(), version })
        }
        Some((version, value, _)) => protocol::decode(bytes.slice_ref(value), version)
            .map_err(|error| DiskError::undecodable(path, error)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    protocol::message! {
        struct Old { count: i64 }
        struct New { count: i64, extra: i32 [versions 1..] = 7 }
    }

    #[test]
    fn a_shortage_of_the_host_blames_neither_the_disk_nor_a_file() {
        let error = |action, errno: Errno| {
            Err::<(), _>(io::Error::from(errno)).during(action, Path::new("/data")).unwrap_err()
        };
        for errno in [Errno::MFILE, Errno::NFILE, Errno::NOMEM] {
            assert!(!error("open", errno).is_disk_fault() && !error("read", errno).is_damage());
        }
        assert!(error("open", Errno::IO).is_disk_fault() && error("read", Errno::IO).is_damage());
    }

    impl Stored for Old {
        const KIND: [u8; 4] = *b"TEST";
        const VERSION: i16 = 0;
    }

    impl Stored for New {
        const KIND: [u8; 4] = *b"TEST";
        const VERSION: i16 = 1;
    }

    #[test]
    fn an_earlier_version_is_read_and_a_later_one_refused() {
        let path = Path::new("file");
        let read = unseal::<New>(seal(&Old { count: 3 }), path);
        assert_eq!(read.unwrap(), New { count: 3, extra: 7 });
        let refused = unseal::<Old>(seal(&New::default()), path);
        assert!(matches!(refused, Err(DiskError::UnknownVersion { version: 1, .. })));
    }

    #[test]
    fn any_changed_or_missing_byte_is_noticed() {
        let sealed = seal(&Old { count: 3 });
        for position in 0..sealed.len() {
            let mut changed = sealed.to_vec();
            changed[position] ^= 1;
            for bytes in [changed.into(), sealed.slice(..position)] {
                let read = unseal::<Old>(bytes, Path::new("file"));
                assert!(matches!(read, Err(DiskError::Damaged { .. })), "{position}");
            }
        }
    }
}
