//! Which shard and directory each of this broker's replicas has, kept in step with the metadata.

mod balance;
mod departures;
mod faults;
mod load;
mod moves;
mod placing;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

pub(super) use balance::Balancer;
use faults::Fault;
pub(super) use faults::Faults;
pub(super) use load::Inventory;
use protocol::{BrokerEpoch, BrokerId, LeaderEpoch, PartitionIndex, Str, TopicId};

use super::directories::Directories;
use crate::config::{Settings, TopicConfig};
use crate::host::Host;
use crate::metadata::{Image, Partition, PartitionId, Topic};
use crate::node::message::{Mailboxes, Message};
use crate::node::reconcile::{Change, Outcome};
use crate::node::view::{Home, ShardId, Target, TopicRoutes, View};

/// Creating a log takes several syncs. Doing only so many at a time keeps a large new topic from
/// holding up a change of leader.
const CREATIONS_MAX: usize = 256;

pub(super) struct Layout<H: Host> {
    host: H,
    settings: Arc<Settings>,
    mailboxes: Arc<Mailboxes<H::File>>,
    paths: Vec<PathBuf>,
    topics: BTreeMap<TopicId, Placed>,
    view: View,
    /// How many replicas each has.
    shard_loads: Vec<usize>,
    directory_loads: Vec<usize>,
    /// Of each directory, when one was last chosen.
    usable_bytes: Vec<u64>,
    faults: BTreeMap<PartitionId, Fault>,
    /// How many directories were offline when their replicas were last closed.
    closed_directories: usize,
    leaderless: BTreeMap<PartitionId, (Target, LeaderEpoch)>,
}

/// A topic as the shards have it.
struct Placed {
    name: Str,
    /// None until they have been told of its partitions' states.
    applied: Option<Arc<Topic>>,
    config: Arc<TopicConfig>,
    homes: Vec<Home>,
    /// False while some of its logs wait to be created.
    is_complete: bool,
}

/// What the shards are to do for one image.
#[derive(Default)]
struct Plan {
    assignments: Vec<(Target, Change)>,
    creations: usize,
    /// The replicas that have moved to other brokers.
    departed: Vec<PartitionId>,
}

impl<H: Host> Layout<H> {
    pub(super) fn new(
        host: H,
        settings: Arc<Settings>,
        mailboxes: Arc<Mailboxes<H::File>>,
        directories: &Directories,
    ) -> Self {
        let paths: Vec<_> =
            directories.logs().iter().map(|directory| directory.mount.path.clone()).collect();
        Self {
            shard_loads: vec![0; mailboxes.shards.len()],
            directory_loads: vec![0; paths.len()],
            usable_bytes: vec![0; paths.len()],
            topics: BTreeMap::new(),
            view: View::default(),
            faults: BTreeMap::new(),
            closed_directories: 0,
            leaderless: BTreeMap::new(),
            host,
            settings,
            mailboxes,
            paths,
        }
    }

    pub(super) fn leaderless(&self) -> impl Iterator<Item = (Target, LeaderEpoch)> {
        self.leaderless.values().copied()
    }

    /// Brings the owners up to `image`, and only then shows it to all the shards. Returns false
    /// if logs are left for the next call to create.
    pub(super) async fn apply(&mut self, image: &Image, broker_epoch: BrokerEpoch) -> bool {
        if self.view.image.brokers().next().is_none() {
            // Followers need the epoch and their leaders' addresses from their first fetch.
            self.publish(image, broker_epoch).await;
        }
        // Removals end first, since a new topic may have the name of a deleted one.
        let removals = self.plan_removals(image).await;
        self.reconcile(removals).await;
        let may_need_logs = |topic: &Arc<Topic>| {
            let placed = self.topics.get(&topic.id).filter(|placed| placed.is_complete);
            placed.is_none_or(|placed| placed.homes.len() < topic.partitions.len())
        };
        if image.topics().any(may_need_logs) {
            self.measure_room().await;
        }

        let (before, now) = (self.view.image.layers(&self.settings), image.layers(&self.settings));
        let defaults_changed = (before.cluster, before.broker) != (now.cluster, now.broker);
        let (mut changed, mut plan) = (Vec::new(), Plan::default());
        for topic in image.topics() {
            let placed = self.topics.get(&topic.id).filter(|placed| placed.is_complete);
            let applied = placed.and_then(|placed| placed.applied.as_ref());
            if defaults_changed || !applied.is_some_and(|applied| Arc::ptr_eq(applied, topic)) {
                self.plan_topic(image, topic, &mut plan);
                changed.push(topic.id);
            }
        }
        self.reconcile(plan.assignments).await;
        changed.into_iter().for_each(|id| self.route(id));
        self.forget_pointless_moves().await;
        self.publish(image, broker_epoch).await;
        self.remove_departed(plan.departed, broker_epoch).await;
        self.topics.values().all(|placed| placed.is_complete)
    }

    /// Brings a topic's homes into the view.
    fn route(&mut self, id: TopicId) {
        let Placed { name, config, homes, .. } = &self.topics[&id];
        let (name, config, homes) = (name.clone(), Arc::clone(config), homes.clone());
        self.view.insert(TopicRoutes { id, name, config, homes });
    }

    async fn publish(&mut self, image: &Image, broker_epoch: BrokerEpoch) {
        self.view.image = image.clone();
        let view = Arc::new(self.view.clone());
        self.mailboxes
            .ask_all(|done| Message::Publish(Arc::clone(&view), broker_epoch, done))
            .await;
    }

    async fn plan_removals(&mut self, image: &Image) -> Vec<(Target, Change)> {
        let mut removals = Vec::new();
        let deleted: Vec<_> =
            self.topics.extract_if(.., |&id, _| image.topic_by_id(id).is_none()).collect();
        for (topic_id, placed) in deleted {
            self.view.remove(&placed.name, topic_id);
            for (index, home) in (0..).map(PartitionIndex).zip(placed.homes) {
                let id = PartitionId { topic_id, index };
                removals.extend(home.target(id).map(|target| (target, Change::Remove)));
                self.forget_fault(id).await;
            }
        }
        removals
    }

    fn plan_topic(&mut self, image: &Image, topic: &Arc<Topic>, plan: &mut Plan) {
        let config = Arc::new(image.layers(&self.settings).topic_config(&topic.configs));
        let (mut homes, applied) = match self.topics.remove(&topic.id) {
            Some(placed) => (placed.homes, placed.applied.filter(|_| placed.config == config)),
            None => (Vec::new(), None),
        };
        homes.resize(topic.partitions.len(), Home::Elsewhere);
        let mut spread = Spread::new(self.shard_loads.len());
        let mut is_complete = true;
        for ((id, state), home) in partitions(topic).zip(&mut homes) {
            let mut before =
                applied.as_ref().and_then(|topic| topic.partitions.get(id.index.0 as usize));
            if *home == Home::Elsewhere && state.replicas.contains(&self.settings.node_id) {
                if plan.creations == CREATIONS_MAX {
                    is_complete = false;
                    continue;
                }
                plan.creations += 1;
                let directory = self.choose_directory(image);
                (*home, before) = (self.place(id, state, &mut spread, directory).into(), None);
            }
            if *home != Home::Elsewhere && state.has_removed(self.settings.node_id) {
                plan.departed.push(id);
            }
            let Some(target) = home.target(id).filter(|_| before != Some(state)) else { continue };
            match state.leader {
                BrokerId::NONE => self.leaderless.insert(id, (target, state.leader_epoch)),
                _ => self.leaderless.remove(&id),
            };
            let (path, config) = (self.path(&topic.name, target), Arc::clone(&config));
            let (topic, state) = (topic.name.clone(), state.clone());
            plan.assignments.push((target, Change::Assign { topic, path, config, state }));
        }
        let (name, applied) = (topic.name.clone(), Some(Arc::clone(topic)));
        self.topics.insert(topic.id, Placed { name, applied, config, homes, is_complete });
    }

    /// Has the shards make the changes, and returns the partitions that are open after them.
    async fn reconcile(&mut self, changes: Vec<(Target, Change)>) -> Vec<Target> {
        let mut targets: Vec<_> = changes.iter().map(|(target, _)| *target).collect();
        let mut outcomes = self.mailboxes.ask_owners(changes, Message::Reconcile).await.into_iter();
        targets.retain(|&target| {
            let outcome = outcomes.next();
            if outcome == Some(Outcome::Open) {
                return true;
            }
            let id = target.partition;
            self.shard_loads[target.shard.0] -= 1;
            self.directory_loads[target.directory] -= 1;
            self.leaderless.remove(&id);
            if let Some(placed) = self.topics.get_mut(&id.topic_id) {
                placed.homes[id.index.0 as usize] = Home::Elsewhere;
                let name = placed.name.clone();
                if let Some(fault) = Fault::of(outcome, self.path(&name, target)) {
                    self.take_offline(id, fault);
                }
            }
            false
        });
        targets
    }

    fn place(
        &mut self,
        partition: PartitionId,
        state: &Partition,
        spread: &mut Spread,
        directory: usize,
    ) -> Target {
        let is_preferred = state.replicas.first() == Some(&self.settings.node_id);
        let of_topic = &mut spread.0[usize::from(is_preferred)];
        let near = self.shards_near(directory).into_iter();
        let shard = near.min_by_key(|&it| (of_topic[it], self.shard_loads[it])).unwrap_or(0);
        of_topic[shard] += 1;
        self.shard_loads[shard] += 1;
        self.directory_loads[directory] += 1;
        Target { partition, directory, shard: ShardId(shard) }
    }

    fn path(&self, topic: &str, target: Target) -> PathBuf {
        self.paths[target.directory].join(format!("{topic}-{}", target.partition.index))
    }
}

/// How many of a topic's followers, and of its leaders, each shard has been given. They are spread
/// apart, since leaders cost more and one topic may carry all the load.
struct Spread([Vec<usize>; 2]);

impl Spread {
    fn new(shard_count: usize) -> Self {
        Self([vec![0; shard_count], vec![0; shard_count]])
    }
}

fn partitions(topic: &Topic) -> impl Iterator<Item = (PartitionId, &Partition)> {
    (0..)
        .map(|index| PartitionId { topic_id: topic.id, index: PartitionIndex(index) })
        .zip(&topic.partitions)
}
