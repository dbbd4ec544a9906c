//! Metadata records, and the immutable image that replaying them builds.

mod broker;
mod dump;
mod features;
mod image;
mod partition;
mod record;
mod rescue;
mod scram;
#[cfg(test)]
mod tests;
mod topic_name;

pub(crate) use broker::{Broker, BrokerStatus, Endpoint};
pub(crate) use features::{ClusterVersion, Features};
pub(crate) use image::{Image, Topic};
pub(crate) use partition::{Partition, PartitionId};
pub(crate) use record::{
    BrokerIdsRecord, ClusterRecord, ConfigTarget, PartitionRecord, ProducerIdsRecord, Record,
    RemoveTopicRecord,
};
#[cfg(test)]
pub(crate) use record::{ConfigRecord, TopicRecord};
pub(crate) use rescue::{EPOCH_LEAP, after_rescue};
pub(crate) use scram::{ScramCredential, ScramRecord};
pub(crate) use topic_name::{GROUPS_TOPIC, TRANSACTIONS_TOPIC, check_topic_name};
