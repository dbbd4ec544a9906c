//! Decides changes to the metadata: a request and an image go in, records and a reply come out.

mod alter_configs;
mod create_partitions;
mod create_topics;
mod delete_topics;
mod placement;
mod refusal;
#[cfg(test)]
mod tests;

use std::ops::Range;
use std::sync::Arc;

use protocol::messages::alter_configs::{AlterConfigsRequest, AlterConfigsResponse};
use protocol::messages::create_partitions::{CreatePartitionsRequest, CreatePartitionsResponse};
use protocol::messages::create_topics::{CreateTopicsRequest, CreateTopicsResponse};
use protocol::messages::delete_topics::{DeleteTopicsRequest, DeleteTopicsResponse};
use protocol::messages::incremental_alter_configs::{
    IncrementalAlterConfigsRequest, IncrementalAlterConfigsResponse,
};
use protocol::{BrokerEpoch, LeaderEpoch};

use crate::config::Settings;
use crate::metadata::{Broker, Image, Partition, ProducerIdsRecord, Record};

const PRODUCER_ID_BLOCK: i64 = 1000;

/// All that it knows of the cluster is the image that it is given. So that image must hold the
/// records of every earlier decision.
pub(crate) struct Controller {
    settings: Arc<Settings>,
    random: fastrand::Rng,
}

/// The caller commits the records, all or none, and only then sends the reply.
#[derive(Debug, PartialEq)]
pub(crate) struct Decision<T> {
    pub records: Vec<Record>,
    pub reply: T,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum AdminRequest {
    CreateTopics(CreateTopicsRequest),
    /// With the request's version.
    DeleteTopics(DeleteTopicsRequest, i16),
    CreatePartitions(CreatePartitionsRequest),
    AlterConfigs(AlterConfigsRequest),
    IncrementalAlterConfigs(IncrementalAlterConfigsRequest),
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum AdminResponse {
    CreateTopics(CreateTopicsResponse),
    DeleteTopics(DeleteTopicsResponse),
    CreatePartitions(CreatePartitionsResponse),
    AlterConfigs(AlterConfigsResponse),
    IncrementalAlterConfigs(IncrementalAlterConfigsResponse),
}

impl Controller {
    /// Topic ids come from `seed`. It must differ at each start, or a deleted topic's id returns.
    pub fn new(settings: Arc<Settings>, seed: u64) -> Self {
        Self { settings, random: fastrand::Rng::with_seed(seed) }
    }

    pub fn handle(&mut self, image: &Image, request: AdminRequest) -> Decision<AdminResponse> {
        let layers = image.layers(&self.settings);
        match request {
            AdminRequest::CreateTopics(request) => {
                create_topics::decide(image, layers, &mut self.random, &request)
                    .map(AdminResponse::CreateTopics)
            }
            AdminRequest::DeleteTopics(request, version) => {
                delete_topics::decide(image, &self.settings, request, version)
                    .map(AdminResponse::DeleteTopics)
            }
            AdminRequest::CreatePartitions(request) => {
                create_partitions::decide(image, &request).map(AdminResponse::CreatePartitions)
            }
            AdminRequest::AlterConfigs(request) => {
                alter_configs::replace(image, layers, request).map(AdminResponse::AlterConfigs)
            }
            AdminRequest::IncrementalAlterConfigs(request) => {
                alter_configs::edit(image, layers, request)
                    .map(AdminResponse::IncrementalAlterConfigs)
            }
        }
    }

    /// Gives the broker a new epoch, and each partition that it leads a new leader epoch: a crash
    /// may have cut those logs, and the epoch is how a consumer finds out.
    pub fn register_broker(&mut self, image: &Image, broker: Broker) -> Decision<BrokerEpoch> {
        let last = image.brokers().map(|broker| broker.epoch.0).max().unwrap_or(0);
        let (id, epoch) = (broker.id, BrokerEpoch(last + 1));
        let mut records = vec![Record::Broker(Broker { epoch, ..broker })];
        for topic in image.topics() {
            for (index, old) in (0..).zip(&topic.partitions).filter(|(_, old)| old.leader == id) {
                let new = Partition {
                    leader_epoch: LeaderEpoch(old.leader_epoch.0 + 1),
                    partition_epoch: old.partition_epoch + 1,
                    ..old.clone()
                };
                records.push(topic.partition_record(index, new));
            }
        }
        Decision { records, reply: epoch }
    }

    /// A block of ids that nobody has had before.
    pub fn allocate_producer_ids(&mut self, image: &Image) -> Decision<Range<i64>> {
        let first = image.next_producer_id();
        let next = first + PRODUCER_ID_BLOCK;
        Decision {
            records: vec![Record::ProducerIds(ProducerIdsRecord { next })],
            reply: first..next,
        }
    }
}

impl<T> Decision<T> {
    /// With `validate_only`, the reply is the same but nothing changes.
    fn unless(validate_only: bool, records: Vec<Record>, reply: T) -> Self {
        Self { records: if validate_only { Vec::new() } else { records }, reply }
    }

    fn map<U>(self, wrap: impl FnOnce(T) -> U) -> Decision<U> {
        Decision { records: self.records, reply: wrap(self.reply) }
    }
}
