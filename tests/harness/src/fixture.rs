//! What a release has stored, as kept in `tests/fixtures`, unpacked for one test to use.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use tempfile::TempDir;

use crate::Run;

const DIRECTORY: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../fixtures");
const SUFFIX: &str = ".tar.gz";

pub struct Fixture {
    release: String,
    home: TempDir,
}

impl Fixture {
    /// A copy of each release's. There is at least one.
    #[track_caller]
    pub fn released() -> Vec<Self> {
        let unpack = |name: String| {
            let fixture = Self::empty(name.strip_suffix(SUFFIX)?);
            fixture.tar().arg("--extract").arg("--file").arg(fixture.archive()).run();
            Some(fixture)
        };
        let entries = fs::read_dir(DIRECTORY).expect("cannot list the fixtures").flatten();
        let names = entries.map(|entry| entry.file_name().to_string_lossy().into());
        let all = Vec::from_iter(names.filter_map(unpack));
        assert!(!all.is_empty(), "there is no fixture");
        all
    }

    pub fn empty(release: &str) -> Self {
        let home = TempDir::with_prefix("fixture-").expect("cannot create a temporary directory");
        Self { release: release.into(), home }
    }

    pub fn release(&self) -> &str {
        &self.release
    }

    pub fn path(&self) -> &Path {
        self.home.path()
    }

    /// Where it is kept, or would be.
    pub fn archive(&self) -> PathBuf {
        Path::new(DIRECTORY).join(format!("{}{SUFFIX}", self.release))
    }

    /// Keeps it, without the names of this machine's users. It never replaces an archive.
    #[track_caller]
    pub fn keep(&self) {
        let draft = tempfile::NamedTempFile::new_in(DIRECTORY).expect("cannot create a file");
        let plain = ["--owner=0", "--group=0", "--numeric-owner", "--sort=name", "--mode=a+rX"];
        self.tar().arg("--create").args(plain).arg("--file").arg(draft.path()).arg(".").run();
        draft.persist_noclobber(self.archive()).expect("cannot keep the fixture");
    }

    fn tar(&self) -> Command {
        let mut command = Command::new("tar");
        command.arg("--gzip").current_dir(self.path());
        command
    }
}
