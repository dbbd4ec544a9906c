//! The process: its listeners, its threads and its signals.

use std::net::TcpListener;
use std::{fs, thread};

use harness::{Broker, Process, Signal, eventually, free_address};
use protocol::messages::metadata::MetadataRequest;
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};
use seccompiler::{BpfProgram, SeccompAction, SeccompFilter};

use crate::launch::{assert_refused, prepare, proc_field, start, without_file};
use crate::requests::Requests;

#[test]
fn without_a_file_the_address_is_port_9092_of_loopback() {
    // Whoever has the port, the broker names it: in its error, or as the one that it serves.
    let _taken = TcpListener::bind("127.0.0.1:9092");
    let broker = prepare(&[]);
    Process::spawn(&mut without_file(&broker)).wait_for_line("PLAINTEXT://127.0.0.1:9092");
}

#[test]
fn without_a_file_the_data_is_in_the_working_directory() {
    let mut broker = prepare(&[]);
    let listeners = format!("listeners=PLAINTEXT://{}", free_address());
    broker.spawn(without_file(&broker).args(["--override", &listeners]));
    broker.wait_until_serving();
    broker.connect().create_topic("t", 1, &[]);
    broker.connect().append(("t", 0), "a");
    assert!(broker.home().join("data/t-0/00000000000000000000.log").is_file());
}

#[test]
fn a_port_in_use_is_an_error_before_anything_is_created() {
    let taken = TcpListener::bind(free_address()).unwrap();
    let listener = format!("PLAINTEXT://{}", taken.local_addr().unwrap());
    let broker = prepare(&[("listeners", &listener)]);
    assert_refused(&mut broker.command(), &[&listener, "in use"]);
    assert!(!broker.log_dirs()[0].exists());
}

#[test]
fn each_listener_tells_its_clients_its_own_advertised_address() {
    let (inside, outside) = (free_address(), free_address());
    let broker = start(&[
        ("listeners", &format!("PLAINTEXT://{inside},OUTSIDE://{outside}")),
        ("advertised.listeners", &format!("PLAINTEXT://{inside},OUTSIDE://kafka.invalid:1")),
        ("listener.security.protocol.map", "PLAINTEXT:PLAINTEXT,OUTSIDE:PLAINTEXT"),
    ]);
    let told = |address| {
        let response = harness::Client::connect(address).call_latest(&MetadataRequest::default());
        format!("{}:{}", response.brokers[0].host, response.brokers[0].port)
    };
    assert_eq!(told(broker.address()), inside.to_string());
    assert_eq!(told(outside), "kafka.invalid:1");
}

#[test]
fn a_filtered_io_uring_is_explained() {
    const IO_URING_SETUP: i64 = 425;
    for errno in [rustix::io::Errno::PERM, rustix::io::Errno::NOSYS] {
        let filter = SeccompFilter::new(
            [(IO_URING_SETUP, Vec::new())].into(),
            SeccompAction::Allow,
            SeccompAction::Errno(errno.raw_os_error() as u32),
            std::env::consts::ARCH.try_into().unwrap(),
        );
        let program = BpfProgram::try_from(filter.unwrap()).unwrap();
        let broker = prepare(&[]);
        on_own_thread(|| {
            seccompiler::apply_filter(&program).unwrap();
            assert_refused(&mut broker.command(), &["io_uring_setup", "seccomp"]);
        });
        assert!(!broker.log_dirs()[0].exists());
    }
}

#[test]
fn each_allowed_core_gets_one_pinned_shard() {
    let allowed = allowed_cores();
    for cores in [&allowed[..allowed.len().min(4)], &allowed[allowed.len() - 1..]] {
        let mut broker = prepare(&[]);
        let listeners = format!("listeners=PLAINTEXT://{}", free_address());
        on_own_thread(|| {
            confine_to(cores);
            broker.spawn(without_file(&broker).args(["--override", &listeners]));
        });
        broker.wait_until_serving();
        assert_pinned(&broker, cores);
    }
}

#[test]
fn shard_cores_chooses_among_the_allowed_cores() {
    let last = *allowed_cores().last().unwrap();
    assert_pinned(&start(&[("shard.cores", &last.to_string())]), &[last]);

    let broker = prepare(&[("shard.cores", &(last + 1).to_string())]);
    assert_refused(&mut broker.command(), &["shard.cores", &format!("core {}", last + 1)]);
}

#[test]
fn the_number_of_shards_may_change_between_starts() {
    let mut broker = start(&[]);
    broker.connect().create_topic("t", 3, &[]);
    (0..3).for_each(|index| _ = broker.connect().append(("t", index), [index as u8]));
    broker.kill();
    broker.set("shard.cores", &allowed_cores()[0].to_string()).restart();
    (0..3)
        .for_each(|index| assert_eq!(broker.connect().values(("t", index)), [&[index as u8][..]]));
}

#[test]
fn further_signals_do_not_spoil_a_clean_stop() {
    let mut broker = start(&[]);
    broker.connect().create_topic("t", 8, &[]);
    broker.connect().append(("t", 0), "a");
    let pid = rustix::process::Pid::from_raw(broker.pid() as i32).unwrap();
    let mut signals = [Signal::INT, Signal::TERM].into_iter().cycle();
    // The pid stays the broker's until `is_running` has seen it exit.
    while broker.is_running() {
        rustix::process::kill_process(pid, signals.next().unwrap()).unwrap();
        thread::yield_now();
    }
    assert!(broker.wait().success());
    broker.wait_for_line("stopped");
    broker.restart();
    assert_eq!(broker.connect().values(("t", 0)), ["a"]);
}

#[test]
fn a_signal_at_any_stage_of_the_start_stops_it_cleanly() {
    let mut broker = prepare(&[]);
    let stages: [fn(&Broker) -> bool; 4] = [
        |broker| broker.log_dirs()[0].exists(),
        |broker| broker.log().contains("shards"),
        |broker| broker.log_dirs()[0].join("shardlog.identity").exists(),
        |broker| broker.log().contains("registered"),
    ];
    for has_reached in stages {
        broker.spawn(&mut broker.command());
        while broker.is_running() && !has_reached(&broker) {
            thread::yield_now();
        }
        broker.stop();
    }
    broker.restart();
    broker.connect().assert_served();
}

#[test]
fn a_signal_ends_the_wait_for_a_controller() {
    for id in [("node.id", "2"), ("broker.id", "-1")] {
        let silent = TcpListener::bind(free_address()).unwrap();
        silent.set_nonblocking(true).unwrap();
        let mut broker = prepare(&[
            id,
            ("process.roles", "broker"),
            ("controller.listener.names", "CONTROLLER"),
            ("controller.quorum.voters", &format!("1@{}", silent.local_addr().unwrap())),
        ]);
        broker.spawn(&mut broker.command());
        eventually("the broker's call", || silent.accept().is_ok() || !broker.is_running());
        broker.stop();
    }
}

/// A child inherits the affinity and the seccomp filter of the thread that starts it.
fn on_own_thread(work: impl FnOnce() + Send) {
    thread::scope(|scope| _ = scope.spawn(work));
}

pub fn allowed_cores() -> Vec<usize> {
    let allowed = sched_getaffinity(None).unwrap();
    (0..CpuSet::MAX_CPU).filter(|&core| allowed.is_set(core)).collect()
}

fn confine_to(cores: &[usize]) {
    let mut set = CpuSet::new();
    cores.iter().for_each(|&core| set.set(core));
    sched_setaffinity(None, &set).unwrap();
}

#[track_caller]
fn assert_pinned(broker: &Broker, cores: &[usize]) {
    let mut shards = Vec::new();
    for task in fs::read_dir(format!("/proc/{}/task", broker.pid())).unwrap() {
        let task = task.unwrap().path().display().to_string();
        let name = fs::read_to_string(format!("{task}/comm")).unwrap_or_default();
        if let Some(Ok(index)) = name.trim().strip_prefix("shard-").map(str::parse::<usize>) {
            shards.push((index, proc_field(&format!("{task}/status"), "Cpus_allowed_list")));
        }
    }
    shards.sort();
    assert_eq!(shards, cores.iter().map(usize::to_string).enumerate().collect::<Vec<_>>());
}
