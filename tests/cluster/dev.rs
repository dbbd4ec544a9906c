//! `shardlog dev`.

use std::fs;
use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::process::Command;

use harness::{Client, Process, Run, Signal, eventually, eventually_some, http_get};
use protocol::ErrorCode;
use protocol::messages::metadata::MetadataRequest;
use rustix::process::{Pid, kill_process};
use tempfile::TempDir;

use crate::BINARY;
use crate::topics::{TOPIC, counted, try_create};

/// A working directory, and the first of nine free ports.
struct Place {
    home: TempDir,
    port: u16,
}

impl Place {
    fn new() -> Self {
        let port = eventually_some("free ports", || {
            // Below those that the kernel hands out.
            let first = fastrand::u16(20_000..30_000);
            let is_free = |port| TcpListener::bind((Ipv4Addr::LOCALHOST, port)).is_ok();
            (first..first + 9).all(is_free).then_some(first)
        });
        Self { home: TempDir::new().unwrap(), port }
    }

    fn command(&self, brokers: u16) -> Command {
        let mut command = Command::new(BINARY);
        command.args(["dev", "--brokers", &brokers.to_string(), "--port", &self.port.to_string()]);
        command.current_dir(&self.home);
        command
    }

    fn address(&self, id: u16) -> SocketAddr {
        (Ipv4Addr::LOCALHOST, self.port + id - 1).into()
    }

    /// The replicas and the in-sync ones of the only partition.
    fn replica_counts(&self) -> (usize, usize) {
        let request = MetadataRequest { topics: None, ..Default::default() };
        let response = Client::connect(self.address(1)).call_latest(&request);
        let partition = &response.topics[0].partitions[0];
        (partition.replica_nodes.len(), partition.isr_nodes.len())
    }
}

/// Waits until the cluster has been announced so many times, and returns the latest pids.
fn pids(dev: &Process, announcements: usize) -> Vec<i32> {
    eventually("the cluster", || dev.stdout().matches("Ctrl-C").count() == announcements);
    let output = dev.stdout();
    let (_, latest) = output.rsplit_once("is ready").unwrap();
    latest.lines().filter_map(|line| line.split_once(" pid ")?.1.parse().ok()).collect()
}

fn has_ended(pid: &i32) -> bool {
    fs::read_to_string(format!("/proc/{pid}/stat")).map_or(true, |stat| stat.contains(") Z "))
}

#[track_caller]
fn assert_fails(mut command: Command, reason: &str) {
    let finished = command.finish("");
    assert!(!finished.status.success() && finished.stderr.contains(reason), "{finished:?}");
}

#[test]
fn runs_a_cluster_that_survives_a_kill_and_keeps_its_data() {
    let place = Place::new();
    let mut dev = Process::spawn(place.command(3).env("KAFKA_NODE_ID", "7"));
    let first_pids = pids(&dev, 1);
    let (address, status) = (place.address(3), place.address(9));
    assert!(dev.stdout().contains(&format!("broker 3  {address}  http://{status}/  pid")));
    assert_eq!(http_get(status, "/health").0, 200);
    dev.wait_for_line("broker 2 | ");
    let created = try_create(&mut Client::connect(place.address(3)), counted(TOPIC, 1, -1));
    assert_eq!(created, ErrorCode::NONE);

    kill_process(Pid::from_raw(first_pids[1]).unwrap(), Signal::KILL).unwrap();
    let advice = format!("To start it again: kill -USR1 {}", dev.pid());
    eventually("the advice", || dev.stdout().contains(&advice));
    eventually("the broker's removal", || place.replica_counts() == (3, 2));
    dev.signal(Signal::USR1);
    let second_pids = pids(&dev, 2);
    eventually("the broker's return", || place.replica_counts() == (3, 3));

    dev.signal(Signal::INT);
    assert!(dev.wait().success());
    assert!(second_pids.iter().all(has_ended));
    assert!(place.home.path().join("data/dev/broker-2/server.properties").exists());
    assert_fails(place.command(2), "was made with --brokers 3");

    let place = Place { home: place.home, ..Place::new() };
    let mut dev = Process::spawn(&mut place.command(3));
    pids(&dev, 1);
    eventually("the topic", || place.replica_counts() == (3, 3));
    dev.signal(Signal::TERM);
    assert!(dev.wait().success());
}

#[test]
fn brokers_die_with_it() {
    let place = Place::new();
    let mut dev = Process::spawn(place.command(2).args(["--override", "shard.log.level=error"]));
    let pids = pids(&dev, 1);
    assert_eq!(pids.len(), 2);
    dev.signal(Signal::KILL);
    eventually("the brokers' end", || pids.iter().all(has_ended));
}

#[test]
fn names_what_keeps_it_from_starting() {
    let place = Place::new();
    let taken = TcpListener::bind(place.address(2)).unwrap();
    assert_fails(place.command(3), &format!("cannot listen on {}", place.address(2)));
    drop(taken);

    let mut misconfigured = place.command(1);
    misconfigured.args(["--override", "num.partitions=many"]);
    assert_fails(misconfigured, "num.partitions");

    let dev = Process::spawn(&mut place.command(1));
    pids(&dev, 1);
    let mut second = Place::new().command(1);
    second.current_dir(&place.home);
    assert_fails(second, "is in use; --data-dir");
}
