//! The real `shardlog` binary, serving from a temporary directory.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus};
use std::{env, fs};

use rustix::thread::{CpuSet, sched_getaffinity};
use tempfile::TempDir;

use crate::address::own_loopback;
use crate::eventually;
use crate::{Client, Process, Settings, Signal};

const SERVING: &str = "serving clients on PLAINTEXT://";
const STATUS: &str = "status and metrics are at http://";

/// A broker on two shards, with a loopback host and a data directory of its own.
pub struct Broker {
    binary: PathBuf,
    settings: BTreeMap<String, String>,
    address: Option<SocketAddr>,
    /// Every run so far, kept for its log. Declared before `home`, so that they end first.
    runs: Vec<Process>,
    home: TempDir,
}

impl Broker {
    /// Starts `binary`, which is `env!("CARGO_BIN_EXE_shardlog")`, and waits until it serves.
    #[track_caller]
    pub fn start(binary: impl Into<PathBuf>, settings: Settings<'_>) -> Self {
        let mut broker = Self::new(binary, settings);
        broker.restart();
        broker
    }

    /// Prepares a broker without starting it. `settings` win over the harness's own.
    pub fn new(binary: impl Into<PathBuf>, settings: Settings<'_>) -> Self {
        let mut broker = Self {
            binary: binary.into(),
            settings: BTreeMap::new(),
            address: None,
            runs: Vec::new(),
            home: TempDir::with_prefix("shardlog-").expect("cannot create a temporary directory"),
        };
        broker.set("listeners", &format!("PLAINTEXT://{}:0", own_loopback()));
        broker.set("log.dirs", "data");
        broker.set("status.listener", "127.0.0.1:0");
        // On a busy machine anything may be slow, and some tests allow no warning.
        broker.set("status.slow.ms", "600000");
        broker.set("shard.cores", &cores(2));
        for (name, value) in settings {
            broker.set(name, value);
        }
        broker
    }

    /// Changes a setting, from the next start on.
    pub fn set(&mut self, name: &str, value: &str) -> &mut Self {
        self.settings.insert(name.into(), value.into());
        self
    }

    /// Removes a setting, from the next start on.
    pub fn unset(&mut self, name: &str) -> &mut Self {
        self.settings.remove(name);
        self
    }

    /// The hosts of its listeners.
    pub fn hosts(&self) -> Vec<&str> {
        let addresses = self.setting("listeners").split(',').filter_map(|it| it.split_once("://"));
        addresses.filter_map(|(_, address)| Some(address.rsplit_once(':')?.0)).collect()
    }

    pub(crate) fn setting(&self, name: &str) -> &str {
        &self.settings[name]
    }

    /// Starts a broker that is not running, on the same address and data, and waits until it serves.
    #[track_caller]
    pub fn restart(&mut self) {
        self.spawn(&mut self.command());
        self.wait_until_serving();
    }

    /// Writes the settings file, and returns the command that starts the broker from it. Add to
    /// it (`--override`, `KAFKA_*`) and [`spawn`](Self::spawn) it, or [`Run`](crate::Run) it.
    pub fn command(&self) -> Command {
        let file = self.home().join("server.properties");
        let lines: Vec<_> = self.settings.iter().map(|(k, v)| format!("{k}={v}\n")).collect();
        fs::write(&file, lines.concat()).expect("cannot write the settings");

        let mut command = Command::new(&self.binary);
        command.arg("start").arg(file).current_dir(self.home());
        for (name, _) in env::vars_os() {
            if name.as_encoded_bytes().starts_with(b"KAFKA_") {
                command.env_remove(name);
            }
        }
        command
    }

    /// Starts the broker without waiting for it, as the members of a quorum must be started.
    #[track_caller]
    pub fn spawn(&mut self, command: &mut Command) {
        assert!(!self.is_running(), "the broker is still running");
        self.runs.push(Process::spawn(command));
    }

    #[track_caller]
    pub fn wait_until_serving(&mut self) {
        let line = self.wait_for_line(SERVING);
        let (_, rest) = line.split_once(SERVING).expect("the line has this text");
        let word = rest.split([' ', ',']).next().unwrap_or(rest);
        let Ok(address) = word.parse::<SocketAddr>() else { panic!("no address in {line:?}") };
        self.address = Some(address);

        // Keep the port that the kernel chose, so that clients find the broker after a restart.
        let any_port = format!("PLAINTEXT://{}:0", address.ip());
        let listeners =
            self.settings["listeners"].replace(&any_port, &format!("PLAINTEXT://{address}"));
        self.set("listeners", &listeners);
    }

    /// Sends SIGTERM, and waits for the exit.
    #[track_caller]
    pub fn terminate(&mut self) -> ExitStatus {
        self.signal(Signal::TERM);
        self.wait()
    }

    /// Sends SIGTERM, and requires a clean exit.
    #[track_caller]
    pub fn stop(&mut self) {
        let status = self.terminate();
        assert!(status.success(), "the broker did not stop cleanly: {status}");
    }

    /// Sends SIGKILL, and waits for the exit.
    #[track_caller]
    pub fn kill(&mut self) {
        self.signal(Signal::KILL);
        self.wait();
    }

    #[track_caller]
    pub fn signal(&mut self, signal: Signal) {
        self.run_mut().signal(signal);
    }

    /// Waits for the exit.
    #[track_caller]
    pub fn wait(&mut self) -> ExitStatus {
        self.run_mut().wait()
    }

    pub fn is_running(&mut self) -> bool {
        self.runs.last_mut().is_some_and(Process::is_running)
    }

    pub fn pid(&self) -> u32 {
        self.run().pid()
    }

    /// What the latest run has logged.
    pub fn log(&self) -> String {
        self.run().stderr()
    }

    /// Waits until the latest run has logged a line that contains `text`, and returns it.
    #[track_caller]
    pub fn wait_for_line(&self, text: &str) -> String {
        self.run().wait_for_line(text)
    }

    pub fn address(&self) -> SocketAddr {
        self.address.expect("the broker has not served yet")
    }

    /// Where the latest run serves HTTP. It waits until it does.
    #[track_caller]
    pub fn status_address(&self) -> SocketAddr {
        let line = self.wait_for_line(STATUS);
        let address = line.split_once(STATUS).and_then(|(_, rest)| rest.split('/').next());
        address.and_then(|it| it.parse().ok()).expect("the line has an address")
    }

    #[track_caller]
    pub fn connect(&self) -> Client {
        Client::connect(self.address())
    }

    /// The broker's working directory, which relative `log.dirs` lie in.
    pub fn home(&self) -> &Path {
        self.home.path()
    }

    pub fn log_dirs(&self) -> Vec<PathBuf> {
        self.settings["log.dirs"].split(',').map(|dir| self.home().join(dir)).collect()
    }

    /// The directory of a partition, in whichever of `log.dirs` has it.
    #[track_caller]
    pub fn partition_dir(&self, topic: &str, partition: i32) -> PathBuf {
        let name = format!("{topic}-{partition}");
        match self.log_dirs().iter().map(|dir| dir.join(&name)).find(|dir| dir.is_dir()) {
            Some(dir) => dir,
            None => panic!("no log directory holds {name}"),
        }
    }

    /// A partition's files with this extension (`log`, `index`, `timeindex`), oldest first. It waits
    /// for a live broker to bring them what only its journal has.
    #[track_caller]
    pub fn segment_files(&self, topic: &str, partition: i32, extension: &str) -> Vec<PathBuf> {
        let journals = self.journal_files();
        let is_live = || {
            let status = fs::read_to_string(format!("/proc/{}/status", self.pid()));
            status.is_ok_and(|status| !status.contains("State:\tZ"))
        };
        eventually("the journal to reach the segments", || {
            !journals.iter().any(|file| file.exists()) || !is_live()
        });
        let entries = fs::read_dir(self.partition_dir(topic, partition));
        let mut files: Vec<_> = entries
            .expect("cannot list the partition")
            .map(|entry| entry.expect("cannot list the partition").path())
            .filter(|file| file.extension().is_some_and(|found| found == extension))
            .collect();
        files.sort();
        files
    }

    pub fn journal_files(&self) -> Vec<PathBuf> {
        let entries = self.log_dirs().into_iter().flat_map(fs::read_dir).flatten().flatten();
        let journals = entries.filter(|it| it.file_name().to_string_lossy().contains(".journal-"));
        journals.map(|entry| entry.path()).collect()
    }

    fn run(&self) -> &Process {
        self.runs.last().expect("the broker has not been started")
    }

    fn run_mut(&mut self) -> &mut Process {
        self.runs.last_mut().expect("the broker has not been started")
    }
}

/// The first CPUs that we may use, over again if there are too few.
pub(crate) fn cores(count: usize) -> String {
    let allowed = sched_getaffinity(None).expect("cannot read the CPU affinity");
    let cores = (0..CpuSet::MAX_CPU).filter(|&core| allowed.is_set(core));
    cores.cycle().take(count).map(|core| core.to_string()).collect::<Vec<_>>().join(",")
}
