//! Listing metadata records.

use std::io;

use protocol::BrokerId;

use super::{ConfigTarget, Endpoint, PartitionRecord, Record};
use crate::config::is_secret;
use crate::listing::{Listing, list};

impl Record {
    pub(crate) fn list(&self, listing: &mut Listing) -> io::Result<()> {
        let ids = |ids: &[BrokerId]| Vec::from_iter(ids.iter().map(|id| id.0));
        let endpoint =
            |Endpoint { listener, host, port }: &_| format!("{listener}://{host}:{port}");
        match self {
            Self::Cluster(cluster) => list!(listing, "cluster", { id: cluster.id.as_str() }),
            Self::Broker(broker) => list!(listing, "broker", {
                id: broker.id.0,
                epoch: broker.epoch.0,
                status: format!("{:?}", broker.status),
                standing: format!("{:?}", broker.standing),
                rack: broker.rack.as_deref(),
                endpoints: Vec::from_iter(broker.endpoints.iter().map(endpoint)),
                directories: Vec::from_iter(broker.directories.iter().map(ToString::to_string)),
            }),
            Self::Topic(topic) => {
                list!(listing, "topic", { id: topic.id.0.to_string(), name: topic.name.as_str() })
            }
            Self::RemoveTopic(topic) => {
                list!(listing, "remove_topic", { id: topic.id.0.to_string() })
            }
            Self::Partition(PartitionRecord { topic_id, index, partition }) => {
                list!(listing, "partition", {
                    topic_id: topic_id.0.to_string(),
                    index: index.0,
                    leader: partition.leader.0,
                    leader_epoch: partition.leader_epoch.0,
                    partition_epoch: partition.partition_epoch,
                    replicas: ids(&partition.replicas),
                    isr: ids(&partition.isr),
                    eligible: ids(&partition.eligible),
                    offline: ids(&partition.offline),
                    adding: ids(&partition.adding),
                    removing: ids(&partition.removing),
                    successor: partition.successor.0,
                    min_isr: partition.min_isr,
                })
            }
            Self::Config(config) => {
                let (scope, id) = match &config.target {
                    ConfigTarget::Cluster => ("cluster", None),
                    ConfigTarget::Broker(id) => ("broker", Some(id.to_string())),
                    ConfigTarget::Topic(id) => ("topic", Some(id.0.to_string())),
                    ConfigTarget::Group(id) => ("group", Some(id.to_string())),
                };
                let name = config.name.as_str();
                let is_hidden = matches!(scope, "cluster" | "broker") && is_secret(name);
                let value =
                    config.value.as_deref().map(|it| if is_hidden { "[hidden]" } else { it });
                list!(listing, "config", { scope: scope, id: id, name: name, value: value })
            }
            Self::Quota(it) => {
                let part = |(of, name): (_, Option<&protocol::Str>)| {
                    format!("{of}={}", name.map_or("<default>", |name| name))
                };
                let entity = Vec::from_iter(it.entity.parts().map(part));
                list!(listing, "quota", { entity: entity, key: it.kind.key(), value: it.value })
            }
            Self::Acl(acl) | Self::RemoveAcl(acl) => list!(listing, "acl", {
                removed: matches!(self, Self::RemoveAcl(_)),
                resource_type: format!("{:?}", acl.resource_type),
                pattern_type: format!("{:?}", acl.pattern_type),
                name: acl.name.as_str(),
                principal: acl.principal.as_str(),
                host: acl.host.as_str(),
                operation: format!("{:?}", acl.operation),
                permission: format!("{:?}", acl.permission),
            }),
            Self::Scram(scram) => list!(listing, "scram", {
                user: scram.user.as_str(),
                mechanism: scram.mechanism,
                iterations: scram.credential.as_ref().map(|it| it.iterations),
            }),
            Self::ProducerIds(ids) => list!(listing, "producer_ids", { next: ids.next }),
            Self::BrokerIds(ids) => list!(listing, "broker_ids", { last: ids.last.0 }),
            Self::Features(it) => list!(listing, "features", {
                epoch: it.epoch,
                group: it.group,
                transaction: it.transaction,
                shardlog: it.cluster.0,
            }),
        }
    }
}
