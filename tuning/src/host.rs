//! The host as files under a root. All paths here are absolute as that host would see them.

use std::ffi::OsString;
use std::fs::{self, OpenOptions};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use crate::{Cores, Error};

/// This machine, or a tree that stands for one.
#[derive(Clone, Debug)]
pub struct Host {
    root: PathBuf,
    /// Tests put a kernel's habits here.
    pub(crate) store: fn(&Path, &str) -> io::Result<()>,
}

impl Host {
    pub fn at(root: &Path) -> Result<Self, Error> {
        let root = root.canonicalize().map_err(Error::during("open", root))?;
        Ok(Self { root, store })
    }

    /// Whether this process runs on it, and so can ask its kernel directly.
    pub(crate) fn is_this_machine(&self) -> bool {
        self.root == Path::new("/")
    }

    /// Follows symbolic links as if the root were `/`, so that none leads out of it. The path
    /// need not exist.
    pub(crate) fn resolve(&self, path: impl AsRef<Path>) -> io::Result<PathBuf> {
        const LINKS_MAX: usize = 40;
        let parts = |path: &Path| path.iter().rev().map(OsString::from).collect::<Vec<_>>();
        let mut pending = parts(&std::path::absolute(path)?);
        let (mut resolved, mut links) = (PathBuf::new(), 0);
        while let Some(part) = pending.pop() {
            match part.to_str() {
                Some("/") => resolved.clear(),
                Some("..") => _ = resolved.pop(),
                Some(".") => {}
                _ => match fs::read_link(self.root.join(&resolved).join(&part)) {
                    Ok(_) if links == LINKS_MAX => return Err(rustix::io::Errno::LOOP.into()),
                    Ok(target) => {
                        links += 1;
                        pending.extend(parts(&target));
                    }
                    Err(_) => resolved.push(part),
                },
            }
        }
        Ok(Path::new("/").join(resolved))
    }

    /// The path by which this process reaches it.
    pub(crate) fn locate(&self, path: impl AsRef<Path>) -> io::Result<PathBuf> {
        Ok(self.root.iter().chain(self.resolve(path)?.iter().skip(1)).collect())
    }

    /// The same for the directory, or else for the nearest one above it that exists.
    pub(crate) fn locate_nearest(&self, path: &Path) -> io::Result<PathBuf> {
        let located = self.locate(path)?;
        Ok(located.ancestors().find(|above| above.exists()).unwrap_or(&self.root).to_owned())
    }

    pub(crate) fn has(&self, path: impl AsRef<Path>) -> bool {
        self.locate(path).is_ok_and(|located| located.exists())
    }

    pub(crate) fn text(&self, path: impl AsRef<Path>) -> io::Result<String> {
        Ok(String::from_utf8_lossy(&fs::read(self.locate(path)?)?).into_owned())
    }

    pub(crate) fn value(&self, path: impl AsRef<Path>) -> Option<String> {
        self.text(path).ok().map(|text| value_of(&text))
    }

    pub(crate) fn number(&self, path: impl AsRef<Path>) -> Option<u64> {
        self.value(path)?.parse().ok()
    }

    pub(crate) fn cores(&self, path: impl AsRef<Path>) -> Option<Cores> {
        Cores::parse(&self.value(path)?)
    }

    /// The words after `label`, on the first line that starts with it.
    pub(crate) fn field(&self, path: &str, label: &str) -> Option<Vec<String>> {
        let text = self.text(path).ok()?;
        let rest = text.lines().find_map(|line| line.strip_prefix(label))?;
        Some(rest.split_whitespace().map(String::from).collect())
    }

    /// The names in a directory, with `cpu2` before `cpu10`. Empty if it cannot be listed.
    pub(crate) fn names(&self, path: impl AsRef<Path>) -> Vec<String> {
        let entries = self.locate(path).and_then(fs::read_dir).into_iter().flatten().flatten();
        let mut names: Vec<_> = entries.flat_map(|entry| entry.file_name().into_string()).collect();
        names.sort_by(|a, b| (a.len(), a).cmp(&(b.len(), b)));
        names
    }

    /// Writes to a file that exists.
    pub(crate) fn write(&self, path: &Path, text: &str) -> io::Result<()> {
        assert!(!(cfg!(test) && self.is_this_machine()), "a test must not tune its own host");
        (self.store)(&self.locate(path)?, text)
    }
}

/// What a kernel file's text says, as it would be written: of `none [kyber]`, `kyber`.
pub(crate) fn value_of(text: &str) -> String {
    match text.split_once('[').and_then(|(_, rest)| rest.split_once(']')) {
        Some((chosen, _)) => chosen.into(),
        None => text.split_whitespace().collect::<Vec<_>>().join(" "),
    }
}

fn store(path: &Path, text: &str) -> io::Result<()> {
    OpenOptions::new().write(true).truncate(true).open(path)?.write_all(text.as_bytes())
}
