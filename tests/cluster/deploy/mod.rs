//! The files in `deploy/`, as far as they can be tried without systemd or Docker running.

mod compose;
mod filters;
mod package;
mod units;

use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::process::Command;

use harness::{Process, Run, free_address, http_get};

use crate::BINARY;

/// A file of the repository.
fn file(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

/// A lone broker on a shipped settings file, of which only the places are overridden.
struct Lone {
    process: Process,
    status: SocketAddr,
}

impl Lone {
    /// The data goes into the command's working directory.
    fn spawn(mut command: Command, settings: &Path) -> Self {
        let status = free_address();
        command.arg("start").arg(settings).env_clear();
        // A name, so that the resolver runs too.
        command.args(["--override", "listeners=PLAINTEXT://localhost:0"]);
        command.args(["--override", "log.dirs=data"]);
        command.args(["--override", &format!("status.listener={status}")]);
        command.env("KAFKA_GROUP_INITIAL_REBALANCE_DELAY_MS", "0");
        command.env("KAFKA_OFFSETS_TOPIC_NUM_PARTITIONS", "1");
        Self { process: Process::spawn(&mut command), status }
    }

    #[track_caller]
    fn assert_serves_and_stops(mut self) {
        let line = self.process.wait_for_line("serving clients on PLAINTEXT://");
        assert_serves(line.rsplit("://").next().unwrap(), self.status);
        self.process.signal(harness::Signal::TERM);
        assert!(self.process.wait().success());
    }
}

/// Takes records through a new topic and a group. One is large enough to be sent from its file.
#[track_caller]
fn assert_serves(bootstrap: &str, status: SocketAddr) {
    let lines = format!("small\n{}\n", "large".repeat(100_000));
    client(bootstrap, "topic create orders --config flush.messages=1").run();
    client(bootstrap, "produce orders").run_with_input(&lines);
    let read = client(bootstrap, "consume orders --group g --from-beginning --until-end").run();
    assert!(read == lines, "{} bytes were read, of {}", read.len(), lines.len());
    client(bootstrap, "topic delete orders").run();
    for path in ["/metrics", "/page/report"] {
        assert_eq!(http_get(status, path).0, 200);
    }
}

fn client(bootstrap: &str, words: &str) -> Command {
    let mut command = Command::new(BINARY);
    command.args(words.split(' ')).args(["--bootstrap-server", bootstrap]);
    command
}
