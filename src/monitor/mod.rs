//! Gathers a node's snapshots, on a thread that may block. The other threads only copy out what they
//! have counted, and one that is stuck delays a snapshot only briefly.

mod asking;
mod assembly;
mod lag;
mod process;

use std::sync::atomic::Ordering;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant, SystemTime};

use asking::{Respondent, wait_until};
use status::snapshot::Node;
use status::{Health, Phase, Scope, Snapshot, Source};

use crate::config::Settings;
use crate::host::{Disk, Ring};
use crate::node::{BROKER_PATIENCE, Census, Mailboxes, Outlook};

/// How long the node's own threads have to answer.
const THREAD_PATIENCE: Duration = Duration::from_secs(1);

/// Open status pages share a snapshot for this long, so that they cannot keep a scrape waiting.
const REUSE: Duration = Duration::from_secs(1);

type Ways = Arc<Mailboxes<<Ring as Disk>::File>>;

/// Filled in once the node has its id and its threads.
pub(crate) type Subject = Arc<OnceLock<(Arc<Settings>, Ways)>>;

pub(crate) struct Monitor {
    health: Health,
    subject: Subject,
    started: (Instant, SystemTime),
    control: Respondent<Outlook>,
    shards: Vec<Respondent<Box<Census>>>,
    /// The last in [`Scope::Cluster`], and when it was finished.
    of_cluster: Option<(Instant, Snapshot)>,
}

impl Source for Monitor {
    fn snapshot(&mut self, scope: Scope) -> Snapshot {
        if scope == Scope::Node {
            return self.gather(scope);
        }
        let recent = self.of_cluster.take().filter(|(ended, _)| ended.elapsed() < REUSE);
        let recent = recent.unwrap_or_else(|| {
            let snapshot = self.gather(scope);
            (Instant::now(), snapshot)
        });
        self.of_cluster.insert(recent).1.clone()
    }
}

impl Monitor {
    pub(crate) fn new(health: Health, subject: Subject) -> Self {
        let started = (Instant::now(), SystemTime::now());
        let (control, shards, of_cluster) = Default::default();
        Self { health, subject, started, control, shards, of_cluster }
    }

    fn gather(&mut self, scope: Scope) -> Snapshot {
        let mut snapshot = Snapshot { node: self.describe_node(), ..Snapshot::default() };
        let subject = Arc::clone(&self.subject);
        let Some((settings, mailboxes)) = subject.get() else { return snapshot };
        (snapshot.node.id, snapshot.node.is_broker) = (settings.node_id.0, settings.is_broker);

        let depths = mailboxes.depths();
        self.ask_threads(mailboxes, depths.len());
        let outlook = &self.control.last;
        assembly::cluster(&mut snapshot, outlook);
        let censuses: Vec<_> = self.shards.iter().map(|shard| &*shard.last).collect();
        assembly::broker(
            &mut snapshot,
            &outlook.image,
            &censuses,
            mailboxes.describe_disks(absolute),
        );
        snapshot.guards.refused_connections = mailboxes.refused_connections.load(Ordering::Relaxed);
        for ((shard, respondent), depth) in snapshot.shards.iter_mut().zip(&self.shards).zip(depths)
        {
            (shard.is_silent, shard.mailbox_messages) = (respondent.is_silent(), depth as u64);
        }

        let Some(shard) = self.shards.iter().position(|shard| !shard.is_silent()) else {
            snapshot.silent_brokers.extend(settings.is_broker.then_some(settings.node_id.0));
            return snapshot;
        };
        lag::describe_groups(&mut snapshot, &outlook.image, scope, |inquiries| {
            let deadline = Instant::now() + BROKER_PATIENCE + THREAD_PATIENCE;
            wait_until(deadline, mailboxes.inquire(shard, inquiries)).flatten()
        });
        if scope == Scope::Cluster && self.health.phase() == Phase::Serving {
            let balance = wait_until(Instant::now() + BROKER_PATIENCE, mailboxes.balance());
            balance.flatten().inspect(|balance| assembly::balance(&mut snapshot, balance));
        }
        snapshot
    }

    fn describe_node(&self) -> Node {
        let now = Instant::now();
        Node {
            id: -1,
            version: env!("CARGO_PKG_VERSION"),
            unhealthy: self.health.progress(now).err(),
            unready: self.health.readiness(now).err(),
            started_at: self.started.1.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default(),
            uptime: now - self.started.0,
            ..process::usage()
        }
    }

    fn ask_threads(&mut self, mailboxes: &Ways, shard_count: usize) {
        self.shards.resize_with(shard_count, Respondent::default);
        for (number, shard) in self.shards.iter_mut().enumerate() {
            let mailboxes = Arc::clone(mailboxes);
            shard.ask(async move { mailboxes.census(number).await });
        }
        let mailboxes = Arc::clone(mailboxes);
        self.control.ask(async move { mailboxes.outlook().await });
        self.control.wait();
        self.shards.iter_mut().for_each(Respondent::wait);
    }
}

fn absolute(path: &std::path::Path) -> String {
    std::path::absolute(path).as_deref().unwrap_or(path).to_string_lossy().into()
}
