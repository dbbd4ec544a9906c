//! Starting the binary, in the ways that the harness's `Broker` does not cover.

use std::fs;
use std::os::unix::fs::chown;
use std::os::unix::process::CommandExt;
use std::process::Command;

use harness::{Broker, Finished, Run, Settings};
use rustix::process::{Resource, Rlimit, geteuid, getrlimit, setrlimit};

pub const BINARY: &str = env!("CARGO_BIN_EXE_shardlog");

#[track_caller]
pub fn start(settings: Settings<'_>) -> Broker {
    let mut broker = prepare(settings);
    broker.restart();
    broker
}

pub fn prepare(settings: Settings<'_>) -> Broker {
    // Together, the tests open more connections than the usual soft limit allows.
    let Rlimit { maximum, .. } = getrlimit(Resource::Nofile);
    setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum }).unwrap();
    Broker::new(BINARY, settings)
}

/// The broker's command, less its settings file.
pub fn without_file(broker: &Broker) -> Command {
    let mut command = Command::new(BINARY);
    command.arg("start").current_dir(broker.home()).env_clear();
    command.env("KAFKA_STATUS_LISTENER", "off");
    command
}

/// The broker's command, run without privileges and under these options of `ulimit`.
pub fn as_ordinary_user(broker: &Broker, limits: &[&str]) -> Command {
    const NOBODY: u32 = 65_534;
    // That user may have no way into the build directory.
    let link = r#"test -e shardlog || ln "$0" shardlog || cp "$0" shardlog"#;
    Command::new("/bin/sh").args(["-c", link, BINARY]).current_dir(broker.home()).run();

    let limits: String = limits.iter().map(|limit| format!("ulimit {limit} && ")).collect();
    let mut command = Command::new("/bin/sh");
    command.args(["-c", &format!(r#"{limits}exec ./shardlog "$@""#), "sh"]);
    command.args(broker.command().get_args()).current_dir(broker.home()).env_clear();
    if geteuid().is_root() {
        chown(broker.home(), Some(NOBODY), Some(NOBODY)).unwrap();
        command.uid(NOBODY).gid(NOBODY);
    }
    command
}

/// Requires that the start fails with one line, which has each of `words`.
#[track_caller]
pub fn assert_refused(command: &mut Command, words: &[&str]) {
    let Finished { status, stdout, stderr } = command.finish("");
    assert_eq!((status.code(), stdout.as_str()), (Some(1), ""), "{stderr}");
    assert!(stderr.starts_with("error: ") && stderr.lines().count() == 1, "{stderr}");
    for word in words {
        assert!(stderr.contains(word), "no {word:?} in {stderr}");
    }
}

/// What each of the broker's descriptors refers to.
pub fn descriptors(broker: &Broker) -> Vec<String> {
    let entries = fs::read_dir(format!("/proc/{}/fd", broker.pid())).unwrap();
    let targets = entries.filter_map(|entry| fs::read_link(entry.ok()?.path()).ok());
    targets.map(|target| target.to_string_lossy().into()).collect()
}

/// A field of a file in `/proc` that has one on each line.
#[track_caller]
pub fn proc_field(file: &str, name: &str) -> String {
    let text = fs::read_to_string(file).unwrap();
    let value = text.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(':'));
    value.expect("no such field").trim().into()
}
