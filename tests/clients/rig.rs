//! Takes several groups of one client through the same steps together, while records arrive.

use std::collections::BTreeMap;
use std::fs;
use std::thread;
use std::time::{Duration, Instant};

use harness::{Cluster, Metadata, Process, Signal, eventually};
use protocol::ErrorCode;
use protocol::messages::incremental_alter_configs::{
    AlterConfigsResource, AlterableConfig, IncrementalAlterConfigsRequest,
};
use protocol::records::Compression;
use tempfile::NamedTempFile;

use crate::coordinators::{self, Partition, committed_offsets};
use crate::driver::Driver;
use crate::group::{Group, Member, Protocol};
use crate::record::Record;
use crate::{PARTITIONS, create_topic};

/// Kafka's default, which no member that lives should come near.
const SESSION_MS: u32 = 45_000;
const SHORT_SESSION_MS: u32 = 2_000;
const FEED_INTERVAL: Duration = Duration::from_millis(300);

pub struct Rig {
    driver: Driver,
    /// Runs all the members that are not to be killed.
    host: Process,
    pub cluster: Cluster,
    journal: NamedTempFile,
    journal_seen_bytes: usize,
    pub groups: Vec<Group>,
    subscription: String,
    /// Of all that the groups subscribe to.
    ends: BTreeMap<Partition, i64>,
}

/// How a member differs from the usual one of its group.
#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Usual,
    Static,
    Speaking(Protocol),
}

impl Rig {
    pub fn start(driver: Driver) -> Self {
        Self::start_on(Metadata::OnBrokers, driver)
    }

    pub fn start_on(store: Metadata, driver: Driver) -> Self {
        let cluster = coordinators::start_cluster(
            store,
            &[
                ("group.min.session.timeout.ms", "1000"),
                ("group.consumer.min.session.timeout.ms", "1000"),
            ],
        );
        let journal = NamedTempFile::new().unwrap();
        Self {
            driver,
            host: driver.members(&cluster, journal.path()),
            cluster,
            journal,
            journal_seen_bytes: 0,
            groups: Vec::new(),
            subscription: String::new(),
            ends: BTreeMap::new(),
        }
    }

    /// Turns to a new group for each protocol, with no members and no topics yet.
    pub fn begin(&mut self, scenario: &str, protocols: &[Protocol], subscription: &str) {
        self.groups = protocols.iter().map(|&protocol| Group::new(scenario, protocol)).collect();
        self.subscription = subscription.into();
        self.ends.clear();
    }

    /// Creates a topic that the subscription covers.
    pub fn add_topic(&mut self, topic: &str) {
        create_topic(self.cluster.any_broker(), topic, &[]);
        self.cluster.wait_until_in_sync(topic);
        self.ends.extend((0..PARTITIONS).map(|index| ((topic.into(), index), 0)));
    }

    pub fn join(&mut self, member: &str, kind: Kind) {
        let lines = self.enrol(member, kind, SESSION_MS);
        self.host.send(&lines);
    }

    #[track_caller]
    pub fn leave(&mut self, members: &[&str]) {
        for group in &self.groups {
            for member in members {
                self.host.send(&format!("leave {}.{member}\n", group.name));
            }
        }
        self.wait_for(&format!("{members:?} to leave"), |rig| {
            let is_gone =
                |member: &&str| rig.groups.iter().all(|it| !it.members.contains_key(*member));
            members.iter().all(is_gone)
        });
    }

    /// Has a member with a short session take its share in a process of its own, and kills that.
    #[track_caller]
    pub fn join_and_die(&mut self, member: &str) {
        let mut victim = self.driver.members(&self.cluster, self.journal.path());
        self.shorten_sessions();
        victim.send(&self.enrol(member, Kind::Usual, SHORT_SESSION_MS));
        self.settle();

        self.feed();
        victim.signal(Signal::KILL);
        victim.wait();
        self.read_journal();
        self.groups.iter_mut().for_each(|group| _ = group.members.remove(member));
    }

    /// Produces until the members have even shares, and waits until they have read and committed all.
    #[track_caller]
    pub fn settle(&mut self) {
        let mut next_feed = Instant::now();
        self.wait_for("even shares", |rig| {
            if Instant::now() >= next_feed {
                rig.feed();
                next_feed = Instant::now() + FEED_INTERVAL;
            }
            rig.is_shared_evenly()
        });
        self.feed();
        self.wait_for("every record to be read", |rig| {
            rig.groups.iter().all(|group| group.unread == rig.ends)
        });
        self.wait_for("every record to be committed", |rig| {
            let broker = rig.cluster.any_broker();
            rig.groups.iter().all(|group| committed_offsets(broker, &group.name) == rig.ends)
        });
        // A member that began before the commit may still be reading, unless it has no rival.
        self.wait_for("even shares", |rig| rig.is_shared_evenly());
        self.groups.iter_mut().for_each(|group| group.committed.clone_from(&self.ends));
    }

    /// Adds two records to every partition.
    pub fn feed(&mut self) {
        let mut records = Vec::new();
        for ((topic, index), end) in &mut self.ends {
            records
                .extend((*end..*end + 2).map(|offset| Record::text(topic, *index, offset, "", "")));
            *end += 2;
        }
        Driver::FranzGo.produce(self.cluster.any_broker(), Compression::None, &records);
    }

    /// The member of this name in each group.
    pub fn member(&mut self, name: &str) -> Vec<Member> {
        self.read_journal();
        self.groups.iter().map(|group| group.members[name].clone()).collect()
    }

    /// Gives the lines that start the member in each group.
    fn enrol(&mut self, member: &str, kind: Kind, session_ms: u32) -> String {
        let membership = if kind == Kind::Static { "static" } else { "dynamic" };
        let lines = self.groups.iter_mut().map(|group| {
            group.members.insert(member.into(), Member::default());
            let protocol = if let Kind::Speaking(own) = kind { own } else { group.protocol };
            let (group, topics, protocol) = (&group.name, &self.subscription, protocol.name());
            format!("join {group}.{member} {group} {topics} {protocol} {session_ms} {membership}\n")
        });
        lines.collect()
    }

    /// Under KIP-848 the session's length is the group's, not the member's.
    fn shorten_sessions(&mut self) {
        const GROUP: i8 = 32;
        for group in &mut self.groups {
            group.is_hasty = true;
            let config = AlterableConfig {
                name: "consumer.session.timeout.ms".into(),
                value: Some(SHORT_SESSION_MS.to_string().as_str().into()),
                ..Default::default()
            };
            let resources = vec![AlterConfigsResource {
                resource_type: GROUP,
                resource_name: group.name.as_str().into(),
                configs: vec![config],
            }];
            if group.protocol == Protocol::Consumer {
                let request = IncrementalAlterConfigsRequest { resources, validate_only: false };
                let response = self.cluster.connect().call_latest(&request);
                assert_eq!(response.responses[0].error_code, ErrorCode::NONE, "{response:?}");
            }
        }
    }

    fn is_shared_evenly(&self) -> bool {
        let partitions = self.ends.keys().collect();
        self.groups.iter().all(|group| group.shares_evenly(&partitions))
    }

    #[track_caller]
    fn wait_for(&mut self, what: &str, mut condition: impl FnMut(&mut Self) -> bool) {
        eventually(what, || {
            assert!(self.host.is_running(), "the members' process has ended");
            self.read_journal();
            condition(self)
        });
    }

    fn read_journal(&mut self) {
        let journal = fs::read_to_string(self.journal.path()).unwrap();
        let lines = journal[self.journal_seen_bytes..].split_inclusive('\n');
        for line in lines.filter(|line| line.ends_with('\n')) {
            self.journal_seen_bytes += line.len();
            let words: Vec<_> = line.split_whitespace().collect();
            let (name, member) = words[0].split_once('.').unwrap();
            let group = self.groups.iter_mut().find(|group| group.name == name).unwrap();
            group.observe(member, &words[1..]);
        }
    }
}

impl Drop for Rig {
    fn drop(&mut self) {
        if thread::panicking() {
            let journal = fs::read_to_string(self.journal.path()).unwrap_or_default();
            eprintln!("---- the journal, without reads");
            journal
                .lines()
                .filter(|line| !line.contains(" read "))
                .for_each(|it| eprintln!("{it}"));
            eprintln!("---- ends {:?}", self.ends);
            self.groups.iter().for_each(|group| eprintln!("{group:?}"));
        }
    }
}
