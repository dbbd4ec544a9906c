//! The balancer and `shardlog cluster`, on brokers that come and go.

use std::process::Command;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::thread;
use std::time::Duration;

use harness::{Client, Cluster, Metadata, Run, Settings, eventually};
use protocol::ErrorCode;
use protocol::records::BatchBuilder;
use serde_json::{Value, json};

use crate::load::Load;
use crate::reassignments::directories;
use crate::records::{ACKS_ALL, VERSION, produce_request};
use crate::topics::{self, TOPIC, counted, try_create};
use crate::{BINARY, prepare};

/// However full the machine's disk is.
const QUICK: Settings<'_> =
    &[("shard.balancer.interval.ms", "200"), ("shard.balancer.disk.percent", "100")];

fn command(cluster: &Cluster, line: &str) -> Command {
    let mut command = Command::new(BINARY);
    command.arg("cluster").args(line.split(' '));
    command.args(["--json", "--bootstrap-server", &cluster.any_broker().address().to_string()]);
    command
}

#[track_caller]
fn report(cluster: &Cluster, line: &str) -> Value {
    serde_json::from_str(&command(cluster, line).run()).unwrap()
}

#[track_caller]
fn assert_refused(cluster: &Cluster, line: &str, reason: &str) {
    let finished = command(cluster, line).finish("");
    assert!(!finished.status.success() && finished.stderr.contains(reason), "{finished:?}");
}

/// One column of the table of brokers.
fn column(status: &Value, name: &str) -> Value {
    status["brokers"].as_array().unwrap().iter().map(|broker| broker[name].clone()).collect()
}

#[track_caller]
fn await_counts(cluster: &Cluster, replicas: Value, leaders: Value) {
    eventually(&format!("{replicas} replicas and {leaders} leaders"), || {
        let status = report(cluster, "status");
        (column(&status, "replicas"), column(&status, "leaders"))
            == (replicas.clone(), leaders.clone())
    });
}

/// Of four brokers, these run.
fn start(ids: &[i32], settings: Settings<'_>) -> Cluster {
    let mut cluster = prepare(4, Metadata::OnBrokers, &[QUICK, settings].concat());
    cluster.start(ids);
    cluster
}

#[track_caller]
fn create(cluster: &Cluster, name: &str, partitions: i32) {
    assert_eq!(try_create(&mut cluster.connect(), counted(name, partitions, 3)), ErrorCode::NONE);
    cluster.wait_until_in_sync(name);
}

#[test]
fn three_brokers_grow_to_four_under_load_and_shrink_again() {
    let mut cluster = start(&[1, 2, 3], &[]);
    let load = Load::start(&cluster);
    create(&cluster, "other", 9);
    command(&cluster, "release events").run();
    assert_refused(&cluster, "decommission 3", "has 3 replica(s), and 2 broker(s) would be left");

    cluster.start(&[4]);
    await_counts(&cluster, json!([9, 9, 9, 9]), json!([3, 3, 3, 3]));
    assert_ne!(directories(cluster.node(4)), [""; 0]);
    load.advance();
    assert_refused(&cluster, "decommission 3", "It is a voter");

    command(&cluster, "decommission 4").run();
    assert!(cluster.await_exit(4).success());
    await_counts(&cluster, json!([12, 12, 12]), json!([4, 4, 4]));
    load.verify(&cluster);
}

#[test]
fn a_rolling_restart_moves_nothing_and_a_dead_brokers_replicas_are_rebuilt() {
    let mut cluster = start(&[1, 2, 3, 4], &[]);
    create(&cluster, TOPIC, 8);
    let replicas = |cluster: &Cluster| {
        Vec::from_iter(cluster.wait_until_in_sync(TOPIC).into_iter().map(|it| it.replicas))
    };
    let before = replicas(&cluster);
    for id in 1..=4 {
        command(&cluster, &format!("drain {id}")).run();
        assert_eq!(column(&report(&cluster, "status"), "leaders")[id as usize - 1], 0);
        cluster.stop(&[id]);
        assert_refused(&cluster, "balance", &format!("while broker {id} is down"));
        cluster.start(&[id]);
        cluster.wait_until_in_sync(TOPIC);
        command(&cluster, &format!("undrain {id}")).run();
    }
    assert_eq!(column(&report(&cluster, "balance"), "leaders"), json!([2, 2, 2, 2]));
    assert_eq!(replicas(&cluster), before);

    cluster.kill(&[4]);
    eventually("the loss to show", || {
        report(&cluster, "status")["cluster"]["under_replicated"] == 6
    });
    assert_eq!(report(&cluster, "balance --dry-run")["plan"], json!([]));
    topics::set_for_cluster(&mut cluster.connect(), "shard.balancer.grace.ms", "500");
    cluster.wait_for(TOPIC, "three replicas", |it| it.isr == [1, 2, 3] && it.replicas.len() == 3);
    command(&cluster, "decommission 4").run();

    command(&cluster, "pause").run();
    cluster.start(&[4]);
    eventually("the deletions", || directories(cluster.node(4)).is_empty());
}

#[test]
fn a_balancer_that_is_paused_or_advises_moves_only_what_it_is_told_to() {
    let mut cluster = start(&[1, 2, 3], &[("shard.balancer.mode", "advise")]);
    create(&cluster, "free", 4);
    topics::create(&cluster, &[&[1, 2, 3]], &[]);
    cluster.start(&[4]);
    eventually("advice", || report(&cluster, "balance --dry-run")["plan"][0]["aim"] == "replicas");
    cluster.node(cluster.controller()).wait_for_line("the balancer advises");
    assert_eq!(column(&report(&cluster, "status"), "replicas"), json!([5, 5, 5, 0]));

    command(&cluster, "pause").run();
    assert_refused(&cluster, "balance", "paused");
    assert_refused(&cluster, "decommission 4", "paused");
    assert_refused(&cluster, "drain 9", "Broker 9 is not registered");
    command(&cluster, "advise").run();
    let status = report(&cluster, "balance");
    assert_eq!(column(&status, "replicas"), json!([4, 4, 4, 3]));
    assert_eq!(
        (&status["cluster"]["pinned"], &cluster.partitions(TOPIC)[0].replicas),
        (&json!(1), &vec![1, 2, 3])
    );
    assert_refused(&cluster, "decommission 1", "events-0 was placed by hand");
}

#[test]
fn hot_partitions_on_one_broker_spread_by_themselves() {
    const HOT: [i32; 3] = [0, 3, 6];
    let cluster = start(&[1, 2, 3], &[("shard.balancer.traffic.gap.bytes", "1000")]);
    let replicas: [&[i32]; 3] = [&[1, 2, 3], &[2, 3, 1], &[3, 1, 2]];
    topics::create(&cluster, &replicas.repeat(3), &[]);
    command(&cluster, "release --all").run();

    let (addresses, is_over) = (cluster.addresses(), AtomicBool::new(false));
    // Each batch is offered to every broker, so whoever leads takes it.
    let produce = || {
        let mut clients = [1, 2, 3].map(|id| Client::connect(addresses[&id]));
        while !is_over.load(SeqCst) {
            for request in
                HOT.map(|hot| produce_request(hot, ACKS_ALL, BatchBuilder::default(), 0..50))
            {
                clients.iter_mut().for_each(|client| _ = client.call(VERSION, &request));
            }
            thread::sleep(Duration::from_millis(20));
        }
    };
    thread::scope(|scope| {
        scope.spawn(produce);
        let _stop = Flag(&is_over);
        eventually("one hot partition on each broker", || {
            let partitions = cluster.partitions(TOPIC);
            let mut leaders = HOT.map(|hot| partitions[hot as usize].leader);
            leaders.sort();
            leaders == [1, 2, 3].map(Some)
        });
        await_counts(&cluster, json!([9, 9, 9]), json!([3, 3, 3]));
    });
}

/// Raised when it is dropped, so also by a panic.
struct Flag<'a>(&'a AtomicBool);

impl Drop for Flag<'_> {
    fn drop(&mut self) {
        self.0.store(true, SeqCst);
    }
}
