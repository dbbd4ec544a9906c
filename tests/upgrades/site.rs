//! The nodes of a fixture: setting them up, and carrying their files in and out.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, iter};

use harness::{
    Broker, Chroot, Client, Ensemble, Fixture, Run, Settings, eventually_some, free_address,
};
use protocol::messages::metadata::MetadataRequest;

use crate::BINARY;

pub const CONTROLLER: i32 = 101;
const FILE_NAME: &str = "server.properties";
/// Below the ports that the kernel deals out, since a fixture's nodes keep their addresses.
const PORTS: [(&str, u16); 3] = [("PLAINTEXT", 21092), ("CONTROLLER", 21093), ("USERS", 21094)];

/// Nothing expires, and nothing moves by itself.
const SETTINGS: Settings<'_> = &[
    ("log.dirs", "a,b"),
    ("log.retention.ms", "-1"),
    ("log.retention.check.interval.ms", "3600000"),
    ("log.cleaner.backoff.ms", "100"),
    ("log.cleaner.dedupe.buffer.size", "4194304"),
    ("auto.leader.rebalance.enable", "false"),
    ("broker.session.timeout.ms", "3600000"),
    ("group.initial.rebalance.delay.ms", "0"),
    ("group.consumer.assignment.interval.ms", "0"),
    ("group.consumer.session.timeout.ms", "1800000"),
    ("group.consumer.max.session.timeout.ms", "1800000"),
    ("offsets.topic.num.partitions", "1"),
    ("offsets.topic.replication.factor", "2"),
    ("transaction.state.log.num.partitions", "1"),
    ("transaction.state.log.replication.factor", "2"),
    ("transaction.state.log.min.isr", "1"),
    ("authorizer.class.name", "org.apache.kafka.metadata.authorizer.StandardAuthorizer"),
    ("super.users", "User:ANONYMOUS"),
    ("inter.broker.listener.name", "PLAINTEXT"),
    (
        "listener.security.protocol.map",
        "PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT,USERS:SASL_PLAINTEXT",
    ),
    ("sasl.enabled.mechanisms", "SCRAM-SHA-256,SCRAM-SHA-512"),
];

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Store {
    /// One voter, broker 1 as an observer, and broker 2.
    Embedded,
    ZooKeeper,
    /// A lone node that `shardlog import` has filled.
    Imported,
}

#[derive(Clone, Copy)]
pub enum Clock {
    Real,
    /// A century ahead, so that no transaction in a fixture ever times out.
    Future,
}

pub struct Site {
    pub nodes: BTreeMap<i32, Broker>,
    store: Store,
    clock: Clock,
    ensemble: Option<(Ensemble, Chroot)>,
    /// Keeps another run of the tests from these addresses.
    _lock: Option<File>,
}

impl Store {
    pub fn directory(self, fixture: &Fixture) -> PathBuf {
        fixture.path().join(format!("{self:?}").to_lowercase())
    }
}

impl Site {
    pub fn new(store: Store, clock: Clock) -> Self {
        let ensemble = (store == Store::ZooKeeper).then(|| {
            let ensemble = Ensemble::start(1, &[("forceSync", "no")], "");
            let chroot = ensemble.new_chroot();
            (ensemble, chroot)
        });
        Self { nodes: BTreeMap::new(), store, clock, ensemble, _lock: None }
    }

    /// Prepares new nodes, each on a loopback host of its own.
    pub fn add(&mut self, ids: &[i32]) {
        let hosts = BTreeMap::from_iter(ids.iter().map(|&id| (id, free_address().ip())));
        let is_controller = |id| self.store != Store::ZooKeeper && [1, CONTROLLER].contains(&id);
        let controllers = hosts.iter().filter(|(id, _)| is_controller(**id));
        let controllers = controllers.map(|(_, host)| format!("{host}:{}", PORTS[1].1));
        let controllers = Vec::from_iter(controllers).join(",");
        for (&id, host) in &hosts {
            let roles = [("broker", id != CONTROLLER), ("controller", is_controller(id))];
            let has = |name| roles[usize::from(name == "CONTROLLER")].1;
            let listeners = PORTS.iter().filter(|(name, _)| has(*name));
            let listeners = listeners.map(|(name, port)| format!("{name}://{host}:{port}"));
            let mut node = Broker::new(BINARY, SETTINGS);
            node.set("node.id", &id.to_string())
                .set("broker.rack", &format!("rack-{id}"))
                .set("listeners", &Vec::from_iter(listeners).join(","))
                .set("sasl.scram.bootstrap.users", &harness::scram_users(&["ada", "bob"]));
            if self.store != Store::ZooKeeper {
                let roles = roles.iter().filter(|(_, has)| *has).map(|(role, _)| *role);
                node.set("process.roles", &Vec::from_iter(roles).join(","))
                    .set("controller.listener.names", "CONTROLLER")
                    .set("controller.quorum.bootstrap.servers", &controllers);
            }
            self.nodes.insert(id, node);
        }
    }

    /// Copies the stopped nodes' files, and ZooKeeper's lasting nodes, into the fixture.
    pub fn save(&self, fixture: &Fixture) {
        let directory = self.store.directory(fixture);
        for (id, node) in &self.nodes {
            let copy = directory.join(id.to_string());
            copy_tree(node.home(), &copy);
            let is_local = |line: &str| {
                ["shard.cores=", "zookeeper.connect="].iter().any(|name| line.starts_with(name))
            };
            let settings = fs::read_to_string(copy.join(FILE_NAME)).unwrap();
            let kept = settings.split_inclusive('\n').filter(|line| !is_local(line));
            fs::write(copy.join(FILE_NAME), String::from_iter(kept)).unwrap();
        }
        if let Some((_, chroot)) = &self.ensemble {
            save_nodes(chroot, "", &directory.join("nodes"));
        }
        let places = [env::temp_dir(), env!("CARGO_MANIFEST_DIR").into()];
        for (file, bytes) in files(&directory) {
            let text = String::from_utf8_lossy(&bytes);
            let names = |place: &PathBuf| text.contains(&format!("{}/", place.display()));
            assert!(!places.iter().any(names), "{file:?} holds a path of this machine");
        }
    }

    /// The nodes start from the settings files that the fixture has.
    pub fn restore(fixture: &Fixture, store: Store) -> Self {
        let name = format!("shardlog-fixture-{}-{store:?}.lock", fixture.release());
        let lock = File::create(env::temp_dir().join(name)).unwrap();
        lock.lock().unwrap();
        let mut site = Self { _lock: Some(lock), ..Self::new(store, Clock::Real) };
        for path in children(&store.directory(fixture)) {
            let Ok(id) = file_name(&path).parse() else { continue };
            let settings = fs::read_to_string(path.join(FILE_NAME)).unwrap();
            let settings = Vec::from_iter(settings.lines().filter_map(|it| it.split_once('=')));
            let node = Broker::new(BINARY, &settings);
            copy_tree(&path, node.home());
            site.nodes.insert(id, node);
        }
        if let Some((_, chroot)) = &site.ensemble {
            chroot.create("");
            restore_nodes(chroot, "", &store.directory(fixture).join("nodes"));
        }
        site
    }

    /// One of the binary's commands, with a node's settings file as its last argument.
    pub fn command(&self, id: i32, words: &[&str]) -> Command {
        let (node, mut command) = (&self.nodes[&id], Command::new(BINARY));
        command.args(words).args(node.command().get_args().skip(1)).current_dir(node.home());
        command
    }

    pub fn start_all(&mut self) {
        self.start(&Vec::from_iter(self.nodes.keys().copied()));
    }

    pub fn start(&mut self, ids: &[i32]) {
        let environment = self.clock.environment();
        let connect = self.ensemble.as_ref().map(|(_, chroot)| chroot.connect_string());
        for &id in ids {
            let node = self.node(id);
            connect.iter().for_each(|connect| _ = node.set("zookeeper.connect", connect));
            node.spawn(node.command().envs(environment.clone()));
        }
        for &id in ids {
            match id {
                CONTROLLER => _ = self.node(id).wait_for_line("is running"),
                _ => self.node(id).wait_until_serving(),
            }
        }
    }

    /// Requires that `shardlog dump` can print all that is stored.
    pub fn dump(&self) {
        let log_dirs = self.nodes.values().flat_map(Broker::log_dirs);
        let all = log_dirs.flat_map(|it| children(&it).into_iter().chain([it]));
        let is_printed = |file: &PathBuf| {
            let name = file_name(file);
            ["checkpoint", "quorum.log", "shardlog.metadata-copy"].contains(&name)
                || name.starts_with("shardlog.journal")
        };
        let wanted = all.filter(|it| it.is_dir() && children(it).iter().any(is_printed));
        Command::new(BINARY).arg("dump").args(wanted).run();
    }

    pub fn stop_and_require_no_damage(&mut self) {
        for node in self.nodes.values_mut() {
            node.stop();
            let log = node.log();
            assert!(!["ERROR", "damaged", " cut "].iter().any(|word| log.contains(word)), "{log}");
            let all = Vec::from_iter(node.log_dirs().iter().flat_map(|it| children(it)));
            assert!(!all.iter().any(|path| file_name(path).ends_with("-stray")), "{all:?}");
        }
    }

    pub fn node(&mut self, id: i32) -> &mut Broker {
        self.nodes.get_mut(&id).expect("no node has this id")
    }

    pub fn connect(&self) -> Client {
        self.nodes[&1].connect()
    }

    /// Where broker 1 asks for a login.
    pub fn login_address(&self) -> SocketAddr {
        SocketAddr::new(self.nodes[&1].address().ip(), PORTS[2].1)
    }

    pub fn leader(&self, topic: &str, index: i32) -> Client {
        eventually_some(&format!("a leader of {topic}-{index}"), || {
            let all =
                self.connect().call_latest(&MetadataRequest { topics: None, ..Default::default() });
            let found = all.topics.iter().find(|it| it.name.as_deref() == Some(topic))?;
            Some(self.nodes.get(&found.partitions[index as usize].leader_id.0)?.connect())
        })
    }
}

impl Clock {
    fn environment(self) -> Vec<(&'static str, String)> {
        let Self::Future = self else { return Vec::new() };
        let library =
            Command::new("faketime").args(["-m", "-f", "+0", "printenv", "LD_PRELOAD"]).run();
        vec![
            ("LD_PRELOAD", library.trim().into()),
            ("FAKETIME", "+100y".into()),
            ("FAKETIME_DONT_FAKE_MONOTONIC", "1".into()),
        ]
    }
}

/// A node is a directory, and its contents are the file `@` there.
fn save_nodes(chroot: &Chroot, path: &str, directory: &Path) {
    fs::create_dir_all(directory).unwrap();
    fs::write(directory.join("@"), chroot.get(path).unwrap()).unwrap();
    for name in chroot.children(path) {
        let child = format!("{path}/{name}");
        if child != "/controller" && path != "/brokers/ids" {
            save_nodes(chroot, &child, &directory.join(name));
        }
    }
}

fn restore_nodes(chroot: &Chroot, path: &str, directory: &Path) {
    for node in children(directory).iter().filter(|it| it.is_dir()) {
        let child = format!("{path}/{}", file_name(node));
        chroot.add(&child, &fs::read(node.join("@")).unwrap());
        restore_nodes(chroot, &child, node);
    }
}

/// Without the space that is kept for a full disk, which a start makes again.
fn copy_tree(from: &Path, to: &Path) {
    fs::create_dir_all(to).unwrap();
    for path in children(from).iter().filter(|path| file_name(path) != "shardlog.spare") {
        match path.is_dir() {
            true => copy_tree(path, &to.join(file_name(path))),
            false => _ = fs::copy(path, to.join(file_name(path))).unwrap(),
        }
    }
}

/// Every file below a directory, with its contents.
pub fn files(directory: &Path) -> BTreeMap<PathBuf, Vec<u8>> {
    let below = |path: PathBuf| match path.is_dir() {
        true if file_name(&path) == "shardlog.spare" => BTreeMap::new(),
        true => files(&path),
        false => iter::once((path.clone(), fs::read(path).unwrap())).collect(),
    };
    children(directory).into_iter().flat_map(below).collect()
}

pub fn children(directory: &Path) -> Vec<PathBuf> {
    fs::read_dir(directory).unwrap().map(|entry| entry.unwrap().path()).collect()
}

pub fn file_name(path: &Path) -> &str {
    path.file_name().and_then(|name| name.to_str()).unwrap()
}
