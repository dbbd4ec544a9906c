//! The cluster's metadata at one point in the log of records.

use std::collections::BTreeMap;
use std::sync::Arc;

use foldhash::HashMap;
use protocol::balance::Standing;
use protocol::{BrokerId, PartitionIndex, Str, TopicId};

use super::record::{
    BrokerIdsRecord, ClusterRecord, ConfigRecord, ConfigTarget, PartitionRecord, ProducerIdsRecord,
    Record, TopicRecord,
};
use super::scram::ScramUsers;
use super::{Broker, Features, Partition, PartitionId};
use crate::acl::Acls;
use crate::config::{GroupConfig, Layers, Overrides, Settings};
use crate::quota::QuotaTable;

static NO_OVERRIDES: Overrides = Overrides::new();

/// A clone costs a few counters, and never sees later records. A topic that a record leaves
/// alone stays the same `Arc`, so [`Arc::ptr_eq`] finds what changed between two images.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Image {
    cluster_id: Option<Str>,
    topics: Arc<HashMap<TopicId, Arc<Topic>>>,
    topic_ids: Arc<BTreeMap<Str, TopicId>>,
    brokers: Arc<BTreeMap<BrokerId, Broker>>,
    /// The last registration of each broker that has been unregistered.
    former_brokers: Arc<BTreeMap<BrokerId, Broker>>,
    cluster_configs: Arc<Overrides>,
    /// Only of the brokers that have any.
    broker_configs: Arc<BTreeMap<BrokerId, Overrides>>,
    /// Only of the groups that have any. They outlive their group.
    group_configs: Arc<BTreeMap<Str, Arc<Overrides>>>,
    quotas: Arc<QuotaTable>,
    acls: Acls,
    scram_users: ScramUsers,
    features: Features,
    next_producer_id: i64,
    last_generated_broker_id: BrokerId,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Topic {
    pub id: TopicId,
    pub name: Str,
    /// By index.
    pub partitions: Vec<Partition>,
    pub configs: Overrides,
}

impl Image {
    /// None until the first active controller has named the cluster. It never changes after that.
    pub fn cluster_id(&self) -> Option<&Str> {
        self.cluster_id.as_ref()
    }

    /// In order of name.
    pub fn topics(&self) -> impl Iterator<Item = &Arc<Topic>> {
        self.topic_ids.values().filter_map(|id| self.topics.get(id))
    }

    /// It stays the same `Arc` until a topic is created or deleted.
    pub fn topic_ids(&self) -> &Arc<BTreeMap<Str, TopicId>> {
        &self.topic_ids
    }

    pub fn topic(&self, name: &str) -> Option<&Arc<Topic>> {
        self.topic_by_id(*self.topic_ids.get(name)?)
    }

    pub fn topic_by_id(&self, id: TopicId) -> Option<&Arc<Topic>> {
        self.topics.get(&id)
    }

    pub fn partition(&self, id: PartitionId) -> Option<&Partition> {
        self.topic_by_id(id.topic_id)?.partitions.get(usize::try_from(id.index.0).ok()?)
    }

    /// In order of topic name and index.
    pub fn partitions(&self) -> impl Iterator<Item = (PartitionId, &Partition)> {
        self.topics().flat_map(|topic| {
            let id = |index| PartitionId { topic_id: topic.id, index: PartitionIndex(index) };
            (0..).map(id).zip(&topic.partitions)
        })
    }

    /// In order of id.
    pub fn brokers(&self) -> impl Iterator<Item = &Broker> {
        self.brokers.values()
    }

    pub fn broker(&self, id: BrokerId) -> Option<&Broker> {
        self.brokers.get(&id)
    }

    /// Those that are registered, and those that were.
    pub fn known_brokers(&self) -> impl Iterator<Item = &Broker> {
        self.brokers().chain(self.former_brokers.values())
    }

    /// The defaults for topics on the broker that has these settings.
    pub fn layers<'a>(&'a self, settings: &'a Settings) -> Layers<'a> {
        let broker = self.broker_configs(settings.node_id);
        Layers { settings, cluster: &self.cluster_configs, broker }
    }

    /// What was set for this one broker at run time.
    pub fn broker_configs(&self, id: BrokerId) -> &Overrides {
        self.broker_configs.get(&id).unwrap_or(&NO_OVERRIDES)
    }

    pub fn group_config(&self, settings: &Settings, group_id: &str) -> GroupConfig {
        self.layers(settings).group_config(self.group_overrides(group_id))
    }

    pub fn group_overrides(&self, group_id: &str) -> &Overrides {
        self.group_configs.get(group_id).map_or(&NO_OVERRIDES, Arc::as_ref)
    }

    /// The groups that have overrides, in order.
    pub fn configured_groups(&self) -> impl ExactSizeIterator<Item = &Str> {
        self.group_configs.keys()
    }

    pub fn last_generated_broker_id(&self) -> BrokerId {
        self.last_generated_broker_id
    }

    /// It stays the same `Arc` until a quota changes.
    pub fn quotas(&self) -> &Arc<QuotaTable> {
        &self.quotas
    }

    pub fn acls(&self) -> &Acls {
        &self.acls
    }

    pub fn scram_users(&self) -> &ScramUsers {
        &self.scram_users
    }

    pub fn features(&self) -> Features {
        self.features
    }

    pub fn next_producer_id(&self) -> i64 {
        self.next_producer_id
    }

    /// A record that creates a topic twice, names a missing one or leaves a gap among partitions
    /// changes nothing. The controller writes no such record.
    pub fn apply(&mut self, record: &Record) {
        match record {
            Record::Cluster(record) => {
                self.cluster_id.get_or_insert_with(|| record.id.clone());
            }
            Record::Broker(broker) => self.set_broker(broker),
            Record::Topic(record) => self.add_topic(record),
            Record::Partition(record) => self.set_partition(record),
            Record::RemoveTopic(record) => self.remove_topic(record.id),
            Record::Config(record) => self.set_config(record),
            Record::Quota(record) => Arc::make_mut(&mut self.quotas).apply(record),
            Record::Acl(acl) => self.acls.insert(acl),
            Record::RemoveAcl(acl) => self.acls.remove(acl),
            Record::Scram(record) => self.scram_users.apply(record),
            Record::Features(features) => self.features = *features,
            Record::ProducerIds(record) => {
                self.next_producer_id = self.next_producer_id.max(record.next);
            }
            Record::BrokerIds(record) => {
                self.last_generated_broker_id = self.last_generated_broker_id.max(record.last);
            }
        }
    }

    /// A snapshot: replayed onto an empty image, these give one equal to this.
    pub fn records(&self) -> Vec<Record> {
        let cluster = self.cluster_id.clone().map(|id| Record::Cluster(ClusterRecord { id }));
        let mut records = Vec::from_iter(cluster);
        records.extend(self.known_brokers().cloned().map(Record::Broker));
        records.extend(config_records(ConfigTarget::Cluster, &self.cluster_configs));
        for (&id, configs) in self.broker_configs.iter() {
            records.extend(config_records(ConfigTarget::Broker(id), configs));
        }
        for (id, configs) in self.group_configs.iter() {
            records.extend(config_records(ConfigTarget::Group(id.clone()), configs));
        }
        records.extend(self.topics().flat_map(|topic| topic.records()));
        records.extend(self.quotas.records().map(Record::Quota));
        records.extend(self.acls.iter().cloned().map(Record::Acl));
        records.extend(self.scram_users.records());
        records.extend((self.features.epoch > 0).then_some(Record::Features(self.features)));
        records.push(Record::ProducerIds(ProducerIdsRecord { next: self.next_producer_id }));
        records.push(Record::BrokerIds(BrokerIdsRecord { last: self.last_generated_broker_id }));
        records
    }

    fn set_broker(&mut self, broker: &Broker) {
        let (into, out_of) = match broker.standing {
            Standing::Unregistered => (&mut self.former_brokers, &mut self.brokers),
            _ => (&mut self.brokers, &mut self.former_brokers),
        };
        Arc::make_mut(into).insert(broker.id, broker.clone());
        Arc::make_mut(out_of).remove(&broker.id);
    }

    fn add_topic(&mut self, &TopicRecord { id, ref name }: &TopicRecord) {
        if !self.topics.contains_key(&id) && !self.topic_ids.contains_key(name) {
            let topic = Topic { id, name: name.clone(), ..Topic::default() };
            Arc::make_mut(&mut self.topics).insert(id, Arc::new(topic));
            Arc::make_mut(&mut self.topic_ids).insert(name.clone(), id);
        }
    }

    fn remove_topic(&mut self, id: TopicId) {
        if let Some(topic) = Arc::make_mut(&mut self.topics).remove(&id) {
            Arc::make_mut(&mut self.topic_ids).remove(&topic.name);
        }
    }

    fn set_partition(&mut self, PartitionRecord { topic_id, index, partition }: &PartitionRecord) {
        let Some(Topic { partitions, .. }) = self.topic_mut(*topic_id) else { return };
        match usize::try_from(index.0) {
            Ok(index) if index < partitions.len() => partitions[index] = partition.clone(),
            Ok(index) if index == partitions.len() => partitions.push(partition.clone()),
            _ => {}
        }
    }

    fn set_config(&mut self, ConfigRecord { target, name, value }: &ConfigRecord) {
        let set = |configs: &mut Overrides| match value {
            Some(value) => configs.insert(name.clone(), value.clone()),
            None => configs.remove(name),
        };
        match *target {
            ConfigTarget::Cluster => {
                set(Arc::make_mut(&mut self.cluster_configs));
            }
            ConfigTarget::Broker(id) => {
                let all = Arc::make_mut(&mut self.broker_configs);
                set(all.entry(id).or_default());
                all.retain(|_, configs| !configs.is_empty());
            }
            ConfigTarget::Group(ref id) => {
                let all = Arc::make_mut(&mut self.group_configs);
                let configs = Arc::make_mut(all.entry(id.clone()).or_default());
                set(configs);
                if configs.is_empty() {
                    all.remove(id);
                }
            }
            ConfigTarget::Topic(id) => {
                if let Some(topic) = self.topic_mut(id) {
                    set(&mut topic.configs);
                }
            }
        }
    }

    fn topic_mut(&mut self, id: TopicId) -> Option<&mut Topic> {
        Arc::make_mut(&mut self.topics).get_mut(&id).map(Arc::make_mut)
    }
}

impl Topic {
    /// The records that create the topic as it is.
    pub fn records(&self) -> impl Iterator<Item = Record> {
        let partitions = (0..).zip(&self.partitions);
        std::iter::once(Record::Topic(TopicRecord { id: self.id, name: self.name.clone() }))
            .chain(config_records(ConfigTarget::Topic(self.id), &self.configs))
            .chain(partitions.map(|(index, state)| self.partition_record(index, state.clone())))
    }

    pub fn partition_record(&self, index: i32, partition: Partition) -> Record {
        let index = PartitionIndex(index);
        Record::Partition(PartitionRecord { topic_id: self.id, index, partition })
    }
}

fn config_records(target: ConfigTarget, configs: &Overrides) -> impl Iterator<Item = Record> {
    configs.iter().map(move |(name, value)| target.record(name, Some(value)))
}
