//! Metadata records, and the immutable image that replaying them builds.

mod image;
mod record;
#[cfg(test)]
mod tests;
mod topic_name;

pub(crate) use image::{Image, Topic};
pub(crate) use record::{
    Broker, ConfigRecord, ConfigTarget, Endpoint, Partition, PartitionRecord, ProducerIdsRecord,
    Record, RemoveTopicRecord, TopicRecord,
};
pub(crate) use topic_name::check_topic_name;
