//! Small real filesystems. Each lives in a mount namespace of its own, which ends with the test.

use std::fs::{self, OpenOptions};
use std::io::{self, Write};
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;

use harness::{Process, eventually_some};
use rustix::process::geteuid;

const SIZE: &str = "32M";

#[derive(Clone, Copy, Debug)]
pub enum Kind {
    Tmpfs,
    /// On a loop device, which only root may set up.
    Ext4,
}

pub struct Filesystem {
    /// Holds the namespace, and runs commands in it.
    shell: Process,
    path: PathBuf,
}

impl Filesystem {
    /// Makes `path` lead to a new filesystem. Without the right to, it says so even if the test's
    /// output is captured, and returns None.
    pub fn mount(kind: Kind, path: &Path) -> Option<Self> {
        let home = path.with_extension("mount");
        fs::create_dir_all(home.join("point")).unwrap();
        let mut command = Command::new("unshare");
        command.args((!geteuid().is_root()).then_some("--map-root-user"));
        let mount = match kind {
            Kind::Tmpfs => format!("mount -t tmpfs -o size={SIZE} tmpfs point"),
            Kind::Ext4 => format!("mkfs.ext4 -q -m 0 image {SIZE} && mount -o loop image point"),
        };
        let script = format!("{mount} && echo mounted && exec sh");
        command.args(["--mount", "sh", "-c", &script]).current_dir(&home);
        let mut shell = Process::spawn_listening(&mut command);
        let has_mounted = |shell: &Process| shell.stdout().contains("mounted");
        if !eventually_some("a mount", || {
            (has_mounted(&shell) || !shell.is_running()).then(|| has_mounted(&shell))
        }) {
            shell.wait();
            let (test, why) = (std::thread::current(), shell.stderr());
            let test = test.name().unwrap_or_default();
            // Unlike `eprintln!`, this is shown for a test that passes.
            let notice = format!("NOT RUN on {kind:?}: {test} may not mount one: {why}\n");
            io::stderr().write_all(notice.as_bytes()).unwrap();
            return None;
        }
        symlink(format!("/proc/{}/cwd/point", shell.pid()), path).unwrap();
        Some(Self { shell, path: path.to_owned() })
    }

    /// Takes all the room that is left, as another program might.
    pub fn fill(&self) {
        let mut file = OpenOptions::new().create(true).append(true).open(self.filler()).unwrap();
        for len in [1 << 20, 4096, 1] {
            let full = loop {
                if let Err(error) = file.write_all(&vec![1; len]) {
                    break error;
                }
            };
            assert_eq!(full.kind(), io::ErrorKind::StorageFull);
        }
    }

    pub fn make_room(&self) {
        fs::remove_file(self.filler()).unwrap();
    }

    /// Has ext4 give up as it does after an error of its disk: it refuses every change.
    pub fn abort(&mut self) {
        self.run("mount -o remount,abort point");
    }

    pub fn mount_again(&mut self) {
        self.run("until umount point; do sleep 0.1; done; mount -o loop image point");
    }

    fn filler(&self) -> PathBuf {
        self.path.join("filler")
    }

    fn run(&mut self, command: &str) {
        let before = self.shell.stdout().len();
        self.shell.send(&format!("{command}; echo $?\n"));
        let status =
            || self.shell.stdout().get(before..).filter(|it| !it.is_empty()).map(String::from);
        assert_eq!(eventually_some(command, status), "0\n", "{}", self.shell.stderr());
    }
}
