//! Turning Kafka's metadata into shardlog's.
//!
//! No setting of this node's plays a part: voters whose logs end at the same place must propose the
//! very same records.

use protocol::messages::create_acls::AclCreation;
use protocol::messages::kraft_log::{AccessControlEntryRecord, PartitionRecord};
use protocol::{BrokerId, LeaderEpoch, Str, Uuid};
use siphasher::sip128::SipHasher13;

use super::Finding;
use super::cluster::{BROKER, CLIENT_METRICS, Cluster, GROUP, TOPIC};
use crate::acl::Acl;
use crate::config::{BalancerMode, RESCUE_HOLD, Scope};
use crate::metadata::{
    Broker, ClusterRecord, ConfigTarget, Features, Image, Partition, ProducerIdsRecord, Record,
    ScramCredential, ScramRecord, Topic, check_topic_name,
};
use crate::quota::QuotaRecord;

pub(super) fn image(cluster_id: &Str, cluster: &Cluster, findings: &mut Vec<Finding>) -> Image {
    let mut translation = Translation { cluster, image: Image::default(), findings };
    translation.add(Record::Cluster(ClusterRecord { id: cluster_id.clone() }));
    translation.add_brokers(cluster_id);
    translation.add_topics();
    translation.add_configs();
    translation.add_security();
    translation.add_beginnings();
    translation.image
}

/// The id of an imported broker's first directory. A broker that was started without its import
/// finds that directory missing, and so does not give up what only it had.
pub(super) fn directory_id(cluster_id: &str, id: BrokerId) -> Uuid {
    let hash = SipHasher13::new().hash(format!("import {cluster_id} {id}").as_bytes());
    Uuid::from_random(hash.as_u128())
}

struct Translation<'a> {
    cluster: &'a Cluster,
    image: Image,
    findings: &'a mut Vec<Finding>,
}

impl Translation<'_> {
    fn add(&mut self, record: Record) {
        self.image.apply(&record);
    }

    /// Each keeps its epoch, so only directories from that very run of it count as whole.
    fn add_brokers(&mut self, cluster_id: &str) {
        for (&id, broker) in &self.cluster.brokers {
            self.add(Record::Broker(Broker {
                id,
                epoch: broker.broker_epoch,
                served_epoch: broker.broker_epoch,
                rack: broker.rack.clone(),
                directories: vec![directory_id(cluster_id, id)],
                ..Broker::default()
            }));
        }
    }

    fn add_topics(&mut self) {
        for (&id, topic) in &self.cluster.topics {
            let name = topic.name.clone();
            if let Err(error) = check_topic_name(&name) {
                self.findings.push(Finding::Obstacle(error.to_string()));
            }
            if !topic.partitions.keys().zip(0..).all(|(index, expected)| index.0 == expected) {
                self.findings.push(Finding::Obstacle(format!("topic {name:?} lacks a partition")));
            }
            let partitions = topic.partitions.values().map(partition).collect();
            Topic { id, name, partitions, ..Topic::default() }
                .records()
                .for_each(|it| self.add(it));
        }
    }

    fn add_configs(&mut self) {
        for ((resource_type, owner), configs) in &self.cluster.configs {
            let (target, scope, kind) = match *resource_type {
                TOPIC => {
                    let Some(topic) = self.image.topic(owner) else { continue };
                    (Some(ConfigTarget::Topic(topic.id)), Scope::Topic, "topic")
                }
                BROKER if owner.is_empty() => {
                    (Some(ConfigTarget::Cluster), Scope::Broker, "broker")
                }
                BROKER => {
                    let target = owner.parse().ok().map(|id| ConfigTarget::Broker(BrokerId(id)));
                    (target, Scope::Broker, "broker")
                }
                GROUP => (Some(ConfigTarget::Group(owner.clone())), Scope::Group, "group"),
                CLIENT_METRICS => (None, Scope::Broker, "client metrics subscription"),
                _ => (None, Scope::Broker, "resource"),
            };
            let whose = match target {
                Some(ConfigTarget::Cluster) => "all brokers".into(),
                _ => format!("{kind} {owner:?}"),
            };
            let Some(target) = target else {
                self.findings.extend((!configs.is_empty()).then_some(Finding::Loss(whose)));
                continue;
            };
            for (name, value) in configs {
                if name == "remote.storage.enable" && value.trim().eq_ignore_ascii_case("true") {
                    let problem =
                        format!("{whose} has tiered storage, so not all its records are here");
                    self.findings.push(Finding::Obstacle(problem));
                } else if let Err(why) = scope.check(name, value) {
                    self.findings.push(Finding::Loss(format!("{name:?} of {whose}: {why}")));
                } else {
                    self.add(target.record(name, Some(value)));
                }
            }
        }
    }

    fn add_security(&mut self) {
        let cluster = self.cluster;
        for (id, entry) in &cluster.acls {
            match Acl::try_from(&creation(entry)) {
                Ok(acl) => self.add(Record::Acl(acl)),
                // It may be one that denies.
                Err(why) => self.findings.push(Finding::Obstacle(format!(
                    "the ACL {id}, of {:?} on {:?}: {why}",
                    entry.principal, entry.resource_name
                ))),
            }
        }
        for it in cluster.credentials.values().cloned() {
            let (salt, stored_key, server_key) = (it.salt, it.stored_key, it.server_key);
            let credential =
                Some(ScramCredential { iterations: it.iterations, salt, stored_key, server_key });
            self.add(Record::Scram(ScramRecord {
                user: it.name,
                mechanism: it.mechanism,
                credential,
            }));
        }
        for ((entity, key), &value) in &cluster.quotas {
            let parts = entity.iter().map(|(of, name)| (of.as_str(), name.as_deref()));
            match QuotaRecord::parse(parts, key, Some(value)) {
                Ok(quota) => self.add(Record::Quota(quota)),
                Err(why) => {
                    self.findings
                        .push(Finding::Loss(format!("the quota {key:?} of {entity:?}: {why}")));
                }
            }
        }
        if !cluster.tokens.is_empty() {
            let count = cluster.tokens.len();
            self.findings.push(Finding::Loss(format!("{count} delegation token(s)")));
        }
    }

    fn add_beginnings(&mut self) {
        if self.cluster.is_leaving_zookeeper {
            self.findings.push(Finding::Obstacle("a migration from ZooKeeper is under way".into()));
        }
        let mut features = Features { epoch: 1, ..Features::default() };
        for (name, level) in features.levels_mut() {
            *level = self.cluster.features.get(name).copied().unwrap_or(0).min(*level);
        }
        self.add(Record::Features(features));
        self.add(Record::ProducerIds(ProducerIdsRecord { next: self.cluster.next_producer_id }));
        // The hold keeps an unclean election from going to whichever broker starts first, and keeps
        // the records if the new settings lack Kafka's retention.
        let mode = BalancerMode::Advise.name();
        for (name, value) in [("shard.balancer.mode", mode), (RESCUE_HOLD, "true")] {
            self.add(ConfigTarget::Cluster.record(&name.into(), Some(&value.into())));
        }
    }
}

/// Nobody leads yet. The last leader alone may, if it is known: the other whole replicas have all
/// that is committed, but it also has what was acknowledged with `acks=1`.
pub(super) fn partition(kafkas: &PartitionRecord) -> Partition {
    let in_sync = kafkas.isr.iter().copied().map(BrokerId);
    let mut eligible =
        Vec::from_iter(in_sync.chain(kafkas.eligible_leader_replicas.iter().flatten().copied()));
    let mut leaders =
        [kafkas.leader].into_iter().chain(kafkas.last_known_elr.iter().flatten().copied());
    if let Some(last) = leaders.find(|id| eligible.contains(id)) {
        eligible = vec![last];
    }
    let mut replicas = kafkas.replicas.clone();
    replicas.sort_by_key(|id| kafkas.removing_replicas.contains(id));
    let mut partition = Partition {
        replicas,
        adding: kafkas.adding_replicas.clone(),
        removing: kafkas.removing_replicas.clone(),
        eligible,
        leader: BrokerId::NONE,
        leader_epoch: LeaderEpoch(kafkas.leader_epoch.0.saturating_add(1)),
        ..Partition::default()
    };
    partition.is_pinned = partition.is_moving();
    partition
}

fn creation(entry: &AccessControlEntryRecord) -> AclCreation {
    AclCreation {
        resource_type: entry.resource_type,
        resource_name: entry.resource_name.clone(),
        resource_pattern_type: entry.pattern_type,
        principal: entry.principal.clone(),
        host: entry.host.clone(),
        operation: entry.operation,
        permission_type: entry.permission_type,
    }
}
