//! `shardlog import`, on the data of a real Kafka cluster whose clients live through the change.
//!
//! Nodes 1 and 2 are brokers and voters, 3 is only a broker, and 4 only a voter. They stop in the
//! order 4, 3, 2, 1, and `Migration.java` goes on writing in between.

mod refusals;

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Duration;
use std::{fs, thread};

use harness::{Broker, Kafka, Process, Run, eventually, free_address};
use protocol::messages::metadata::MetadataRequest;
use tempfile::TempDir;

use crate::BINARY;

const PROGRAM: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/clients/import/Migration.java");
const KAFKA_SETTINGS: &str = include_str!("import/kafka.properties");
const PROTOCOLS: &str = "PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT,SASL_PLAINTEXT:SASL_PLAINTEXT";

const AFTERWARDS: &str = "\
classic kept its member: true
classic resumes at 26
consumer kept its member: true
consumer resumes at 26
ledger [committed, committed, committed, committed, open, open, behind the open one]
guarded [early, early, early, without 3, without 3, without 3, on the leader alone]
lonely [early, early, early]
the new producer's id is the highest: true
alice sees [ledger]
{shard.balancer.mode=advise, shard.rescue.hold=true}
";

/// The nodes' places, which Kafka has first and shardlog after it.
struct Site {
    home: TempDir,
    /// For clients, and for controllers.
    addresses: BTreeMap<i32, [SocketAddr; 2]>,
    /// Where node 3 takes logins, once it is shardlog.
    login: SocketAddr,
}

#[test]
fn a_kafka_cluster_is_carried_over_with_its_clients() {
    let site = Site::new();
    let mut application = site.start_kafka();
    wait_for(&mut application, "running");
    refusals::of_a_running_kafka(&site);
    application.send("\n");
    wait_for(&mut application, "stopped");
    let kafkas = Vec::from_iter((1..=4).flat_map(|id| site.kafka_dirs(id)));
    let original = contents(&kafkas);

    refusals::of_wrong_settings(&site);
    refusals::of_spoilt_data(&site);
    refusals::of_a_small_disk(&site);
    clones_where_it_can(&site);

    let mut nodes = BTreeMap::from_iter((1..=4).map(|id| (id, site.node(id))));
    goes_on_after_interruptions(&site, &nodes[&1]);
    for id in [2, 3, 4] {
        import(&nodes[&id], &site.kafka_dirs(id)).arg("--leave-behind").run();
    }

    let (mut unmounted, third) = (nodes[&1].command(), nodes[&1].log_dirs().remove(2));
    // Those that are behind come first, and must wait for the one that has everything.
    let mut start = |ids: &[i32]| {
        for (_, node) in nodes.iter_mut().filter(|(id, _)| ids.contains(id)) {
            node.spawn(&mut node.command());
        }
        for (_, node) in nodes.iter_mut().filter(|(id, _)| ids.contains(id) && **id != 4) {
            node.wait_until_serving();
        }
    };
    start(&[2, 4]);
    assert!(site.node(3).command().finish("").stderr.contains("lacks what this broker led"));
    start(&[3]);
    let partitions = |name: &str| {
        let request = MetadataRequest { topics: None, ..Default::default() };
        let mut topics =
            harness::Client::connect(site.addresses[&3][0]).call_latest(&request).topics;
        topics.retain(|topic| topic.name.as_deref() == Some(name));
        topics.remove(0).partitions
    };
    let leaders = |name| Vec::from_iter(partitions(name).iter().map(|it| it.leader_id.0));
    assert_eq!(["lonely", "packed", "late"].map(leaders), [vec![3], vec![-1, -1], vec![-1]]);
    fs::rename(&third, third.with_extension("away")).unwrap();
    assert!(unmounted.finish("").stderr.contains("is one of 3 that were imported together"));
    fs::rename(third.with_extension("away"), third).unwrap();
    start(&[1]);
    eventually("the followers to catch up, and the move to end", || {
        let in_sync = ["packed", "guarded", "compacted", "ledger"].into_iter().flat_map(partitions);
        in_sync.into_iter().all(|it| it.isr_nodes.len() == 3)
            && partitions("moving")[0].replica_nodes.len() == 1
    });
    assert_eq!(leaders("moving"), [3]);

    application.send("\n");
    assert!(application.wait().success());
    let [before, after] =
        ["before", "after"].map(|name| fs::read_to_string(site.home.path().join(name)).unwrap());
    before.lines().zip(after.lines()).for_each(|(kafkas, ours)| assert_eq!(ours, kafkas));
    assert_eq!(after.len(), before.len());
    assert_eq!(application.stdout(), format!("running\nstopped\n{AFTERWARDS}"));
    for node in nodes.values() {
        assert!(!node.log().contains("unclean election") && !node.log().contains(" ERROR "));
    }
    assert!(contents(&kafkas) == original, "Kafka's files have changed");
}

fn goes_on_after_interruptions(site: &Site, node: &Broker) {
    let from = site.kafka_dirs(1);
    let command = || {
        let mut command = import(node, &from);
        command.arg("--leave-behind");
        command
    };
    assert!(command().arg("--dry-run").run().contains("can be imported"));
    assert!(node.log_dirs().iter().all(|directory| !directory.exists()));

    // The kernel kills it in the first segment that is larger than a block.
    assert_eq!(
        through_shell("ulimit -c 0 -f 1; exec \"$@\"", &command()).finish("").status.code(),
        None
    );
    assert!(node.command().finish("").stderr.contains("unfinished import"));

    // Each run lives a little longer than the last, until one gets to its end.
    let mut life = Duration::from_millis(5);
    loop {
        let mut child = command().stdout(Stdio::null()).spawn().unwrap();
        thread::sleep(life);
        child.kill().unwrap();
        match child.wait().unwrap().code() {
            Some(code) => break assert_eq!(code, 0),
            None => life += life / 8,
        }
    }
    assert!(command().run().contains("imported already"));
}

fn clones_where_it_can(site: &Site) {
    let node = site.node(2);
    let mount = "truncate -s 320M image && mkfs.xfs -q image && mount -o loop image disk";
    let script = format!(
        "cp -a {:?} disk/kafka && \"$@\" && filefrag -v disk/data/packed-0/*.log",
        site.kafka_dirs(2)[0]
    );
    if let Some(finished) = on_own_disk(node, mount, &script, &["disk/kafka".into()]) {
        let output = finished.stdout;
        assert!(
            output.contains(" 0 B to copy") && output.contains("shared"),
            "{output}{}",
            finished.stderr
        );
    }
}

/// Imports to a filesystem that only `script` sees. None, with a notice, if none may be mounted.
fn on_own_disk(
    mut node: Broker,
    mount: &str,
    script: &str,
    from: &[PathBuf],
) -> Option<harness::Finished> {
    let mut command = import(node.set("log.dirs", "disk/data"), from);
    command.arg("--leave-behind");
    let script = format!("mkdir disk && {mount} && echo mounted && {script}");
    let mut namespace = Command::new("unshare");
    namespace.args((!rustix::process::geteuid().is_root()).then_some("--map-root-user"));
    namespace.args(["--mount", "sh", "-c", &script, "sh", BINARY]).args(command.get_args());
    let finished = namespace.current_dir(node.home()).finish("");
    if !finished.stdout.starts_with("mounted") {
        // Unlike `eprintln!`, this is shown for a test that passes.
        let notice = format!("NOT RUN: the import test may not {mount}: {}\n", finished.stderr);
        std::io::Write::write_all(&mut std::io::stderr(), notice.as_bytes()).unwrap();
        return None;
    }
    Some(finished)
}

impl Site {
    fn new() -> Self {
        let addresses = (1..=4).map(|id| (id, [free_address(), free_address()])).collect();
        Self { home: TempDir::with_prefix("import-").unwrap(), addresses, login: free_address() }
    }

    fn start_kafka(&self) -> Process {
        for id in 1..=4 {
            let mut settings = self.settings(id);
            settings.push(("log.dirs", joined(&self.kafka_dirs(id))));
            // The last one has no quorum left to ask.
            settings.push(("controlled.shutdown.enable", (id != 1).to_string()));
            let lines =
                Vec::from_iter(settings.iter().map(|(key, value)| format!("{key}={value}\n")));
            let file = self.home.path().join(format!("kafka-{id}.properties"));
            fs::write(file, KAFKA_SETTINGS.to_owned() + &lines.concat()).unwrap();
        }
        Process::spawn_listening(
            Command::new("java")
                .args([
                    "-Xmx512M",
                    "-XX:TieredStopAtLevel=1",
                    "-XX:+UseSerialGC",
                    "-XX:-UsePerfData",
                ])
                .args(["-Dorg.slf4j.simpleLogger.defaultLogLevel=error", "-cp"])
                .args([Kafka::tool("classpath").run().trim(), PROGRAM])
                .arg(self.home.path())
                .args([self.addresses[&1][0], self.login].map(|address| address.to_string())),
        )
    }

    fn kafka_dirs(&self, id: i32) -> Vec<PathBuf> {
        let disks = if id == 1 { &["a", "b"][..] } else { &["a"] };
        disks.iter().map(|disk| self.home.path().join(format!("kafka-{id}{disk}"))).collect()
    }

    /// A shardlog node that has neither started nor been imported.
    fn node(&self, id: i32) -> Broker {
        let mut node = Broker::new(BINARY, &[("log.dirs", if id == 1 { "a,b,c" } else { "data" })]);
        self.settings(id).iter().for_each(|(key, value)| _ = node.set(key, value));
        if id == 3 {
            let listeners =
                format!("PLAINTEXT://{},SASL_PLAINTEXT://{}", self.addresses[&3][0], self.login);
            let module = "org.apache.kafka.common.security.scram.ScramLoginModule required;";
            node.set("listeners", &listeners)
                .set("listener.security.protocol.map", PROTOCOLS)
                .set("sasl.enabled.mechanisms", "SCRAM-SHA-256")
                .set("listener.name.sasl_plaintext.scram-sha-256.sasl.jaas.config", module);
        }
        node
    }

    /// Those that both have.
    fn settings(&self, id: i32) -> Vec<(&'static str, String)> {
        let [clients, controllers] = self.addresses[&id];
        let (roles, listeners) = match id {
            3 => ("broker", format!("PLAINTEXT://{clients}")),
            4 => ("controller", format!("CONTROLLER://{controllers}")),
            _ => ("broker,controller", format!("PLAINTEXT://{clients},CONTROLLER://{controllers}")),
        };
        let voters = [1, 2, 4].map(|id| format!("{id}@{}", self.addresses[&id][1]));
        let settings = [
            ("node.id", &*id.to_string()),
            ("process.roles", roles),
            ("listeners", &listeners),
            ("controller.listener.names", "CONTROLLER"),
            ("controller.quorum.voters", &voters.join(",")),
            ("authorizer.class.name", "org.apache.kafka.metadata.authorizer.StandardAuthorizer"),
            ("super.users", "User:ANONYMOUS"),
            ("auto.create.topics.enable", "false"),
            ("group.initial.rebalance.delay.ms", "0"),
            ("group.consumer.min.heartbeat.interval.ms", "500"),
            ("group.consumer.heartbeat.interval.ms", "500"),
            ("group.consumer.max.session.timeout.ms", "300000"),
            ("group.consumer.session.timeout.ms", "300000"),
            ("broker.session.timeout.ms", "60000"),
        ]
        .map(|(key, value)| (key, value.to_owned()));
        settings.into()
    }
}

fn import(node: &Broker, from: &[PathBuf]) -> Command {
    let start = node.command();
    let mut command = Command::new(BINARY);
    command.args(["import", "--from", &joined(from)]).args(start.get_args().skip(1));
    command.current_dir(node.home());
    command
}

fn through_shell(script: &str, command: &Command) -> Command {
    let mut shell = Command::new("bash");
    shell.args(["-c", script, "bash"]).arg(command.get_program()).args(command.get_args());
    shell.current_dir(command.get_current_dir().unwrap());
    shell
}

fn joined(paths: &[PathBuf]) -> String {
    Vec::from_iter(paths.iter().map(|path| path.to_str().unwrap())).join(",")
}

fn wait_for(application: &mut Process, line: &str) {
    eventually(line, || {
        assert!(application.is_running());
        application.stdout().contains(line)
    });
}

/// Every name, with its bytes, its links, and the times at which it was last changed.
fn contents(paths: &[PathBuf]) -> BTreeMap<PathBuf, (Vec<u8>, u64, [i64; 4])> {
    let mut found = BTreeMap::new();
    for path in paths {
        let it = fs::metadata(path).unwrap();
        let times = [it.mtime(), it.mtime_nsec(), it.ctime(), it.ctime_nsec()];
        let bytes = if it.is_file() { fs::read(path).unwrap() } else { Vec::new() };
        found.insert(path.clone(), (bytes, it.nlink(), times));
        if it.is_dir() {
            found.extend(contents(&children(path)));
        }
    }
    found
}

fn children(directory: &Path) -> Vec<PathBuf> {
    fs::read_dir(directory).unwrap().map(|entry| entry.unwrap().path()).collect()
}
