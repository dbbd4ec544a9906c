//! What Kafka's metadata records add up to. It is the same whether a snapshot or the log gave them.

use std::collections::{BTreeMap, BTreeSet};

use protocol::messages::kraft_log::{
    AccessControlEntryRecord, KraftRecord, PartitionChangeRecord, PartitionRecord,
    RegisterBrokerRecord, UserScramCredentialRecord,
};
use protocol::{BrokerId, PartitionIndex, Str, TopicId, Uuid};

use crate::config::Overrides;

/// Kafka's numbers for whose settings they are.
pub(super) const TOPIC: i8 = 2;
pub(super) const BROKER: i8 = 4;
pub(super) const CLIENT_METRICS: i8 = 16;
pub(super) const GROUP: i8 = 32;

const SAME_LEADER: BrokerId = BrokerId(-2);

/// Types of entity, each with a name or the default.
pub(super) type QuotaEntity = BTreeMap<Str, Option<Str>>;

#[derive(Default)]
pub(super) struct Cluster {
    pub(super) brokers: BTreeMap<BrokerId, RegisterBrokerRecord>,
    pub(super) topics: BTreeMap<TopicId, Topic>,
    pub(super) configs: BTreeMap<(i8, Str), Overrides>,
    pub(super) acls: BTreeMap<Uuid, AccessControlEntryRecord>,
    pub(super) credentials: BTreeMap<(Str, i8), UserScramCredentialRecord>,
    pub(super) quotas: BTreeMap<(QuotaEntity, Str), f64>,
    pub(super) tokens: BTreeSet<Str>,
    pub(super) features: BTreeMap<Str, i16>,
    pub(super) next_producer_id: i64,
    pub(super) is_leaving_zookeeper: bool,
    /// The records of the open transaction. They count only once it ends.
    pending: Option<Vec<KraftRecord>>,
}

pub(super) struct Topic {
    pub(super) name: Str,
    pub(super) partitions: BTreeMap<PartitionIndex, PartitionRecord>,
}

impl Cluster {
    pub(super) fn take(&mut self, record: KraftRecord) {
        match (record, &mut self.pending) {
            (KraftRecord::BeginTransaction(_), pending) => *pending = Some(Vec::new()),
            (KraftRecord::AbortTransaction(_), pending) => *pending = None,
            (KraftRecord::EndTransaction(_), pending) => {
                pending.take().into_iter().flatten().for_each(|record| self.apply(record));
            }
            (record, Some(pending)) => pending.push(record),
            (record, None) => self.apply(record),
        }
    }

    fn apply(&mut self, record: KraftRecord) {
        use KraftRecord::*;
        match record {
            RegisterBroker(it) => _ = self.brokers.insert(it.broker_id, it),
            UnregisterBroker(it) => _ = self.brokers.remove(&it.broker_id),
            BrokerRegistrationChange(it) => {
                if let Some(broker) = self.brokers.get_mut(&it.broker_id)
                    && !it.log_dirs.is_empty()
                {
                    broker.log_dirs = it.log_dirs;
                }
            }
            Topic(it) => {
                let topic = self::Topic { name: it.name, partitions: BTreeMap::new() };
                self.topics.insert(it.topic_id, topic);
            }
            RemoveTopic(it) => {
                if let Some(topic) = self.topics.remove(&it.topic_id) {
                    self.configs.remove(&(TOPIC, topic.name));
                }
            }
            Partition(it) => {
                if let Some(topic) = self.topics.get_mut(&it.topic_id) {
                    topic.partitions.insert(it.partition_id, it);
                }
            }
            PartitionChange(it) => {
                let topic = self.topics.get_mut(&it.topic_id);
                if let Some(state) =
                    topic.and_then(|topic| topic.partitions.get_mut(&it.partition_id))
                {
                    change(state, it);
                }
            }
            ClearElr(it) => {
                let is_meant = |name: &Str| it.topic_name.is_empty() || *name == it.topic_name;
                let topics = self.topics.values_mut().filter(|topic| is_meant(&topic.name));
                for state in topics.flat_map(|topic| topic.partitions.values_mut()) {
                    (state.eligible_leader_replicas, state.last_known_elr) = (None, None);
                }
            }
            Config(it) => {
                let configs = self.configs.entry((it.resource_type, it.resource_name)).or_default();
                match it.value {
                    Some(value) => configs.insert(it.name, value),
                    None => configs.remove(&it.name),
                };
            }
            AccessControlEntry(it) => _ = self.acls.insert(it.id, it),
            RemoveAccessControlEntry(it) => _ = self.acls.remove(&it.id),
            UserScramCredential(it) => {
                self.credentials.insert((it.name.clone(), it.mechanism), it);
            }
            RemoveUserScramCredential(it) => _ = self.credentials.remove(&(it.name, it.mechanism)),
            ClientQuota(it) => {
                let entity = it.entity.into_iter().map(|part| (part.entity_type, part.entity_name));
                let key = (entity.collect(), it.key);
                _ = if it.remove {
                    self.quotas.remove(&key)
                } else {
                    self.quotas.insert(key, it.value)
                };
            }
            DelegationToken(it) => _ = self.tokens.insert(it.token_id),
            RemoveDelegationToken(it) => _ = self.tokens.remove(&it.token_id),
            FeatureLevel(it) => _ = self.features.insert(it.name, it.feature_level),
            ProducerIds(it) => self.next_producer_id = it.next_producer_id.0,
            // 0 is none, and 3 one that is over.
            ZkMigrationState(it) => {
                self.is_leaving_zookeeper = matches!(it.zk_migration_state, 1 | 2)
            }
            FenceBroker(_)
            | UnfenceBroker(_)
            | RegisterController(_)
            | UnregisterController(_)
            | NoOp(_)
            | BeginTransaction(_)
            | EndTransaction(_)
            | AbortTransaction(_) => {}
        }
    }
}

fn change(state: &mut PartitionRecord, change: PartitionChangeRecord) {
    fn set<T>(field: &mut T, value: Option<T>) {
        if let Some(value) = value {
            *field = value;
        }
    }
    set(&mut state.replicas, change.replicas);
    set(&mut state.adding_replicas, change.adding_replicas);
    set(&mut state.removing_replicas, change.removing_replicas);
    set(&mut state.isr, change.isr.map(|isr| isr.iter().map(|id| id.0).collect()));
    set(&mut state.eligible_leader_replicas, change.eligible_leader_replicas.map(Some));
    set(&mut state.last_known_elr, change.last_known_elr.map(Some));
    if change.leader != SAME_LEADER {
        state.leader = change.leader;
        state.leader_epoch.0 = state.leader_epoch.0.saturating_add(1);
    }
}
