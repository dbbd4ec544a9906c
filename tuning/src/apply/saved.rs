//! The file of old values: JSON with a version and a checksum, replaced whole or not at all.
//!
//! It names the boot in which it was written. A reboot resets every one of these settings, and may
//! give an interrupt's number or a disk's name to another device, so an older file counts as empty.

use std::fs::{self, DirBuilder, File, TryLockError};
use std::io::{self, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::knobs::sysctl_path;
use crate::{Error, Host};

/// Not the broker's own directory: only root may say what `undo` writes.
const DIRECTORY: &str = "/var/lib/shardlog-tune";
const VERSION: u32 = 1;

pub(super) struct Saved {
    pub path: PathBuf,
    /// In the order in which to restore them.
    pub originals: Vec<Original>,
    boot_id: String,
    is_stale: bool,
    /// The directory, locked against another `apply` or `undo`.
    lock: Option<(PathBuf, File)>,
}

/// A kernel file as it was.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Original {
    pub name: String,
    pub path: PathBuf,
    pub text: String,
}

#[derive(Serialize, Deserialize)]
struct Contents {
    version: u32,
    boot_id: String,
    originals: Vec<Original>,
    /// Of the two above, as compact JSON.
    crc32c: u32,
}

#[derive(Deserialize)]
struct Header {
    version: u32,
}

impl Saved {
    pub fn read(host: &Host) -> Result<Self, Error> {
        let path = Path::new(DIRECTORY).join("saved.json");
        let path = host.locate(&path).map_err(Error::during("follow", &path))?;
        let boot = sysctl_path("kernel.random.boot_id");
        let boot_id = host.text(&boot).map_err(Error::during("read the host's", &boot))?;
        let boot_id = boot_id.trim().to_owned();
        let (originals, is_stale) = match fs::read(&path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => (Vec::new(), false),
            Err(error) => return Err(Error::during("read", &path)(error)),
            Ok(bytes) => match Contents::parse(&bytes) {
                Ok(contents) if contents.boot_id == boot_id => (contents.originals, false),
                Ok(_) => (Vec::new(), true),
                Err(problem) => {
                    return Err(Error::Refused(format!(
                        "{path:?} {problem}; without it, the old values come back only at a reboot"
                    )));
                }
            },
        };
        Ok(Self { path, originals, boot_id, is_stale, lock: None })
    }

    /// Reads it in order to change it.
    pub fn lock(host: &Host) -> Result<Self, Error> {
        assert!(!(cfg!(test) && host.is_this_machine()), "a test must not tune its own host");
        let path = host.locate(DIRECTORY).map_err(Error::during("follow", DIRECTORY.as_ref()))?;
        let made = DirBuilder::new().recursive(true).mode(0o755).create(&path);
        made.and_then(|()| File::open(path.join(".."))?.sync_all())
            .map_err(Error::during("make", &path))?;
        let directory = File::open(&path).map_err(Error::during("open", &path))?;
        directory.try_lock().map_err(|error| match error {
            TryLockError::WouldBlock => {
                Error::Refused(format!("{path:?} is locked: another apply or undo is running"))
            }
            TryLockError::Error(error) => Error::during("lock", &path)(error),
        })?;
        let mut saved = Self::read(host)?;
        saved.lock = Some((path, directory));
        Ok(saved)
    }

    pub fn why_empty(&self) -> Option<String> {
        let reason = match self.is_stale {
            true => "the host has rebooted since the last apply, which undid it",
            false => "no old values are saved",
        };
        self.originals.is_empty().then(|| format!("There is nothing to undo: {reason}."))
    }

    /// Saves those of `files` that it does not have yet: the first value is the original.
    pub fn add<'a>(
        &mut self,
        host: &Host,
        files: impl Iterator<Item = &'a (String, PathBuf)>,
    ) -> Result<(), Error> {
        let mut originals = self.originals.clone();
        let is_saved =
            |path: &PathBuf| self.originals.iter().any(|original| original.path == *path);
        for (name, path) in files.filter(|(_, path)| !is_saved(path)) {
            match host.text(path) {
                Ok(text) => {
                    originals.push(Original { name: name.clone(), path: path.clone(), text })
                }
                Err(error) if error.kind() == io::ErrorKind::NotFound => {}
                Err(error) => return Err(Error::during("read the host's", path)(error)),
            }
        }
        self.replace(originals)
    }

    /// Returns once the disk has them. With none, the file goes.
    pub fn replace(&mut self, originals: Vec<Original>) -> Result<(), Error> {
        let boot_id = self.boot_id.clone();
        let crc32c = checksum(&boot_id, &originals)?;
        let contents = Contents { version: VERSION, boot_id, originals, crc32c };
        let text = serde_json::to_string_pretty(&contents)? + "\n";
        let store = || {
            if contents.originals.is_empty() {
                return if self.path.exists() { fs::remove_file(&self.path) } else { Ok(()) };
            }
            let draft = self.path.with_extension("new");
            let mut file = File::create(&draft)?;
            file.write_all(text.as_bytes())?;
            file.sync_all()?;
            fs::rename(draft, &self.path)
        };
        let sync = |()| self.lock.iter().try_for_each(|(_, directory)| directory.sync_all());
        store().and_then(sync).map_err(Error::during("save the old values in", &self.path))?;
        self.originals = contents.originals;
        Ok(())
    }
}

impl Drop for Saved {
    fn drop(&mut self) {
        if let Some((path, directory)) = &self.lock {
            // This fails unless the directory is empty.
            _ = fs::remove_dir(path);
            // Closing is not enough while a child that is being started has the descriptor too.
            _ = directory.unlock();
        }
    }
}

impl Contents {
    fn parse(bytes: &[u8]) -> Result<Self, String> {
        let damaged = |error: serde_json::Error| format!("is damaged: {error}");
        let Header { version } = serde_json::from_slice(bytes).map_err(damaged)?;
        if version != VERSION {
            return Err(format!("has format version {version}, which only a later shardlog reads"));
        }
        let contents: Self = serde_json::from_slice(bytes).map_err(damaged)?;
        if checksum(&contents.boot_id, &contents.originals).map_err(damaged)? != contents.crc32c {
            return Err("is damaged: its checksum is wrong".into());
        }
        Ok(contents)
    }
}

fn checksum(boot_id: &str, originals: &[Original]) -> serde_json::Result<u32> {
    Ok(crc_fast::crc32_iscsi(&serde_json::to_vec(&(boot_id, originals))?))
}
