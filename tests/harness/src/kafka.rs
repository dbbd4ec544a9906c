//! Apache Kafka's own broker and tools: the reference that shardlog is compared with.

use std::fs;
use std::net::SocketAddr;
use std::path::Path;
use std::process::Command;

use tempfile::TempDir;

use crate::{Client, Process, Settings, Signal, free_address};

const SCRIPT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../kafka/kafka");
const BASE_SETTINGS: &str = include_str!("../../kafka/server.properties");

/// A test's JVM is short-lived: spend nothing on the optimizing compiler or on collector threads.
pub(crate) const JVM_OPTIONS: &str = "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC -XX:-UsePerfData";

/// A single KRaft node with id 1, on a loopback host and in a directory of its own.
pub struct Kafka {
    address: SocketAddr,
    /// Declared before `home`, so that it ends first.
    process: Process,
    home: TempDir,
}

impl Kafka {
    /// Starts the broker and waits until it serves, which takes several seconds.
    #[track_caller]
    pub fn start(settings: Settings<'_>) -> Self {
        let home = TempDir::with_prefix("kafka-").expect("cannot create a temporary directory");
        let (address, controller) = (free_address(), free_address());
        let listeners = format!("PLAINTEXT://{address},CONTROLLER://{controller}");
        let voters = format!("1@{controller}");
        let own = [
            ("listeners", listeners.as_str()),
            ("controller.quorum.voters", &voters),
            ("log.dirs", "data"),
            ("log.cleaner.dedupe.buffer.size", "8388608"),
        ];
        // Of two lines with the same name, the later counts.
        let lines: Vec<_> = own.iter().chain(settings).map(|(k, v)| format!("{k}={v}\n")).collect();
        fs::write(
            home.path().join("server.properties"),
            BASE_SETTINGS.to_owned() + &lines.concat(),
        )
        .expect("cannot write the settings");

        Self { address, process: Self::serve(home.path()), home }
    }

    /// Stops the broker cleanly, and starts it again on the same address and data.
    #[track_caller]
    pub fn restart(&mut self) {
        self.stop();
        self.process = Self::serve(self.home());
    }

    #[track_caller]
    pub fn stop(&mut self) {
        self.process.signal(Signal::TERM);
        self.process.wait();
    }

    #[track_caller]
    fn serve(home: &Path) -> Process {
        let announce = "-Dorg.slf4j.simpleLogger.log.kafka.server.KafkaRaftServer=info";
        // It fetches keys only from a URL that is named here too.
        let settings = fs::read_to_string(home.join("server.properties")).unwrap_or_default();
        let url = settings.lines().find_map(|line| line.split_once("jwks.endpoint.url="));
        let (_, url) = url.unwrap_or_default();
        let options = format!("{announce} -Dorg.apache.kafka.sasl.oauthbearer.allowed.urls={url}");
        let process = Process::spawn(
            Self::tool("server")
                .arg("server.properties")
                .current_dir(home)
                .env("KAFKA_HEAP_OPTS", "-Xms128M -Xmx512M")
                .env("KAFKA_OPTS", options),
        );
        process.wait_for_line("Kafka Server started");
        process
    }

    /// The command for one of Kafka's tools, named as in its `bin/`: `topics`, `dump-log`.
    pub fn tool(name: &str) -> Command {
        let mut command = Command::new(SCRIPT);
        command.arg(name).env("KAFKA_JVM_PERFORMANCE_OPTS", JVM_OPTIONS);
        command
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    #[track_caller]
    pub fn connect(&self) -> Client {
        Client::connect(self.address)
    }

    pub fn log(&self) -> String {
        self.process.stderr()
    }

    /// The broker's working directory. Its partitions are in `data` there.
    pub fn home(&self) -> &Path {
        self.home.path()
    }
}
