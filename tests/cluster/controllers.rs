//! Replacing controllers while the cluster runs, and rebuilding their quorum when it cannot.

use std::fs;
use std::process::Command;

use harness::{Cluster, Metadata, Run, eventually};
use protocol::ErrorCode;
use protocol::messages::alter_configs::{AlterConfigsRequest, AlterConfigsResource};
use protocol::messages::create_topics::CreateTopicsRequest;
use protocol::messages::init_producer_id::InitProducerIdRequest;

use crate::load::Load;
use crate::records::{self, ACKS_ALL};
use crate::topics::{self, TOPIC, counted, try_create};
use crate::{BINARY, prepare, started};

const VOTERS: &str = "controller.quorum.voters";
const BOOTSTRAP_SERVERS: &str = "controller.quorum.bootstrap.servers";

fn online(cluster: &Cluster, line: &str) -> Command {
    let mut command = Command::new(BINARY);
    command.args(line.split(' ')).args(["-b", &cluster.any_broker().address().to_string()]);
    command
}

/// `shardlog quorum VERB` with the node's file.
fn offline(cluster: &Cluster, id: i32, verb: &str) -> Command {
    let (start, mut command) = (cluster.node(id).command(), Command::new(BINARY));
    command
        .args(["quorum", verb])
        .args(start.get_args().skip(1))
        .current_dir(cluster.node(id).home());
    command
}

fn voters(cluster: &Cluster) -> Vec<i32> {
    cluster.quorum().current_voters.iter().map(|voter| voter.replica_id.0).collect()
}

#[track_caller]
fn assert_fails(command: &mut Command, input: &str, message: &str) {
    let finished = command.finish(input);
    assert!(!finished.status.success() && finished.stderr.contains(message), "{finished:?}");
}

#[test]
fn every_controller_is_replaced_under_load() {
    let mut cluster = started(prepare(3, Metadata::OnControllers(3), &[]));
    let load = Load::start(&cluster);
    for (old, new) in (101..=103).zip(104..) {
        cluster.add_controller(new);
        cluster.start(&[new]);
        eventually("the new controller to be known", || {
            cluster.quorum().observers.iter().any(|observer| observer.replica_id.0 == new)
        });
        online(&cluster, &format!("quorum add {new}")).run();
        assert_fails(&mut online(&cluster, &format!("quorum unregister {old}")), "", "is a voter");
        online(&cluster, &format!("quorum remove {old}")).run();
        cluster.kill(&[old]);
        online(&cluster, &format!("quorum unregister {old}")).run();
        // The metadata must change for the load to go on.
        cluster.kill(&[new - 103]);
        load.advance();
        cluster.start(&[new - 103]);
        cluster.wait_until_in_sync(TOPIC);
    }
    let status = online(&cluster, "quorum status").run();
    let roles = Vec::from_iter(status.lines().skip(1).map(|line| line.split_whitespace().nth(1)));
    assert_eq!(roles.len(), 3, "{status}");
    assert!(roles.contains(&Some("leader")) && !roles.contains(&Some("observer")), "{status}");

    // No file names any of today's voters.
    cluster.kill(&[1, 2, 3, 104, 105, 106]);
    cluster.start(&[1, 2, 3, 104, 105, 106]);
    assert_eq!(voters(&cluster), [104, 105, 106]);
    load.verify(&cluster);
}

#[test]
fn a_cluster_with_only_bootstrap_servers_is_founded_once() {
    let mut cluster =
        prepare(3, Metadata::OnBrokers, &[("controller.quorum.auto.join.enable", "true")]);
    assert_fails(&mut offline(&cluster, 1, "found"), "", "by themselves");
    let servers = cluster.controller_bootstrap_servers();
    (1..=3).for_each(|id| _ = cluster.node_mut(id).unset(VOTERS).set(BOOTSTRAP_SERVERS, &servers));
    offline(&cluster, 1, "found").run();
    assert_fails(&mut offline(&cluster, 1, "found"), "", "belongs to a cluster already");
    cluster.start_all();
    eventually("all to vote", || voters(&cluster) == [1, 2, 3]);
    let load = Load::start(&cluster);

    cluster.kill(&[1]);
    cluster.wipe(1);
    assert_fails(&mut offline(&cluster, 1, "found"), "", "answers for the cluster");
    cluster.start_all();
    load.verify(&cluster);
}

#[test]
fn brokers_do_not_obey_a_second_founding_with_their_cluster_id() {
    let mut cluster = started(prepare(1, Metadata::OnControllers(1), &[("cluster.id", "same")]));
    cluster.kill(&[101]);
    cluster.wipe(101);
    cluster.start(&[101]);
    cluster.node(1).wait_for_line("or was founded anew");
    let topics = vec![counted("anew", 1, 1)];
    let request = CreateTopicsRequest { topics, timeout_ms: 1, validate_only: false };
    let refusal = cluster.connect().call_latest(&request).topics[0].error_code;
    assert_eq!(refusal, ErrorCode::REQUEST_TIMED_OUT);
}

fn new_producer_id(cluster: &Cluster) -> i64 {
    let request = InitProducerIdRequest { transactional_id: None, ..Default::default() };
    let response = cluster.connect().call_latest(&request);
    assert_eq!(response.error_code, ErrorCode::NONE);
    response.producer_id.0
}

/// Controller 101 is stopped, and knows nothing of a new leader, a longer retention or the topic
/// `later`. Broker 1, which it takes for the leader, lacks the records from 10 to 20.
fn lose_the_quorum() -> (Cluster, i64) {
    let settings = [("log.retention.check.interval.ms", "10")];
    let mut cluster = started(prepare(3, Metadata::OnControllers(3), &settings));
    topics::create(&cluster, &[&[1, 2, 3]], &[]);
    records::write(&cluster, 0..10);
    online(&cluster, "topic create brief --replication-factor 3 --config retention.ms=1").run();
    eventually("all voters to have that", || {
        let quorum = cluster.quorum();
        quorum.current_voters.iter().all(|voter| voter.log_end_offset >= quorum.high_watermark)
    });
    cluster.stop(&[101]);

    online(&cluster, "topic alter brief --config retention.ms=-1").run();
    online(&cluster, "produce brief").run_with_input("kept\n");
    cluster.stop(&[1]);
    records::write(&cluster, 10..20);
    online(&cluster, "topic create later --replication-factor 2").run();
    online(&cluster, "produce later").run_with_input("late\n");
    let producer_id = new_producer_id(&cluster);
    cluster.kill(&[102, 103]);
    (cluster, producer_id)
}

fn consume(cluster: &Cluster, topic: &str) -> String {
    online(cluster, &format!("consume {topic} --from-beginning --until-end")).run()
}

#[test]
fn a_rescue_from_a_voter_that_was_behind_loses_no_record() {
    let (mut cluster, producer_id) = lose_the_quorum();
    let log = cluster.node(101).log_dirs()[0].join("shardlog.metadata/quorum.log");
    let before = fs::read(&log).unwrap();
    assert!(offline(&cluster, 101, "rescue").arg("--dry-run").run().contains("2 topics"));
    assert_fails(&mut offline(&cluster, 101, "rescue"), "yes\n", "nothing was changed");
    cluster.spawn(102);
    cluster.node(102).wait_for_line("Cannot reach controller 101");
    assert_fails(offline(&cluster, 101, "rescue").arg("--yes"), "", "controller 102 runs");
    cluster.kill(&[102]);
    assert!(fs::read(&log).unwrap() == before);

    offline(&cluster, 101, "rescue").run_with_input("rescue\n");
    cluster.start(&[101]);
    for id in [2, 3] {
        assert!(!cluster.await_exit(id).success());
        cluster.node(id).wait_for_line("has been rebuilt");
    }
    cluster.start(&[1]);
    assert_eq!(cluster.partitions(TOPIC)[0].leader, None);
    cluster.start(&[2, 3]);
    let leader = cluster.wait_until_in_sync(TOPIC)[0].leader.unwrap();
    assert_eq!(records::try_write(cluster.node(leader), ACKS_ALL, 20).error_code, ErrorCode::NONE);
    let stored = records::identical_replicas(&cluster, 0);
    assert_eq!(records::numbers(&stored), Vec::from_iter(0..21));
    assert!(stored.last().unwrap().header.leader_epoch.0 > 1_000_000);
    assert!(new_producer_id(&cluster) > producer_id + 1_000_000);

    // The forgotten topic is set aside, with what only the journal had of it.
    assert!(!cluster.topics().contains(&"later".into()));
    let entries =
        fs::read_dir(&cluster.node(2).log_dirs()[0]).unwrap().map(|it| it.unwrap().path());
    let strays = Vec::from_iter(entries.filter(|path| path.to_string_lossy().ends_with("-stray")));
    let printed = Command::new(BINARY).args(["dump", "--records"]).args(strays).run();
    assert!(printed.contains(r#"value="late""#), "{printed}");

    // This request replaces all of the cluster's settings.
    let resources = vec![AlterConfigsResource { resource_type: 4, ..Default::default() }];
    cluster.connect().call_latest(&AlterConfigsRequest { resources, validate_only: false });
    cluster.wait_until_in_sync("brief");
    assert_eq!(consume(&cluster, "brief"), "kept\n");
    online(&cluster, "quorum release").run();
    eventually("the old retention to apply", || consume(&cluster, "brief").is_empty());

    for id in [102, 103] {
        cluster.spawn(id);
        assert!(!cluster.await_exit(id).success());
        cluster.node(id).wait_for_line("replaced this one by a rescue");
        cluster.wipe(id);
        cluster.start(&[id]);
    }
    eventually("all to vote", || voters(&cluster) == [101, 102, 103]);
    cluster.kill(&[101]);
    assert_eq!(try_create(&mut cluster.connect(), counted("after", 1, 3)), ErrorCode::NONE);
}

#[test]
fn a_brokers_copy_of_the_metadata_makes_up_for_a_voter_that_was_behind() {
    let (mut cluster, _) = lose_the_quorum();
    cluster.stop(&[2, 3]);
    let copy = cluster.node(2).log_dirs()[0].join("shardlog.metadata-copy");
    let said = offline(&cluster, 101, "rescue").args(["--yes", "--copy"]).arg(copy).run();
    assert!(said.contains("3 topics"), "{said}");
    cluster.start(&[101, 1, 2, 3]);
    online(&cluster, "quorum release").run();
    assert_eq!(["later", "brief"].map(|topic| consume(&cluster, topic)), ["late\n", "kept\n"]);
    let leader = cluster.wait_until_in_sync(TOPIC)[0].leader.unwrap();
    records::assert_serves(cluster.node(leader), 0..20);
}
