//! The requests that prepare a round and clear up after it.

use std::collections::BTreeMap;
use std::io;

use protocol::messages::create_topics::{
    CreatableTopic, CreatableTopicConfig, CreateTopicsRequest,
};
use protocol::messages::delete_groups::DeleteGroupsRequest;
use protocol::messages::delete_topics::{DeleteTopicState, DeleteTopicsRequest};
use protocol::messages::find_coordinator::FindCoordinatorRequest;
use protocol::messages::incremental_alter_configs::{
    AlterConfigsResource, AlterableConfig, IncrementalAlterConfigsRequest,
};
use protocol::messages::metadata::{MetadataRequest, MetadataRequestTopic};
use protocol::{ApiKey, BrokerId, Str, TopicId};

use super::topic::address_of;
use super::{Connection, TIMEOUT_MS, Topic, address, once_ready, only};
use crate::error::{Failure, check};

const TOPIC_RESOURCE: i8 = 2;
const SET: i8 = 0;

/// A connection to the broker that takes changes to topics.
pub(crate) struct Admin(Connection);

/// What a coordinator is looked up for, numbered as on the wire.
#[derive(Clone, Copy)]
pub(crate) enum Coordinated {
    Group = 0,
    Transaction = 1,
}

impl Admin {
    pub(crate) fn connect(bootstrap_servers: &[String]) -> Result<Self, Failure> {
        let mut outcome = Err(io::Error::other("no bootstrap server is given").into());
        for address in bootstrap_servers {
            outcome = outcome.or_else(|_| Connection::open(address));
        }
        let mut bootstrap = outcome?;
        let cluster = bootstrap.call(&MetadataRequest::default())?;
        match address_of(&cluster, cluster.controller_id) {
            Some(controller) => Connection::open(&controller).map(Self),
            None => Ok(Self(bootstrap)),
        }
    }

    pub(crate) fn count_brokers(&mut self) -> Result<usize, Failure> {
        Ok(self.0.call(&MetadataRequest::default())?.brokers.len().max(1))
    }

    pub(crate) fn is_on_loopback(&self) -> bool {
        self.0.stream.peer_addr().is_ok_and(|peer| peer.ip().is_loopback())
    }

    pub(crate) fn create(
        &mut self,
        name: &str,
        partitions: usize,
        replication_factor: usize,
        configs: &BTreeMap<&str, &str>,
    ) -> Result<(), Failure> {
        let config = |(&name, &value): (&&str, &&str)| CreatableTopicConfig {
            name: name.into(),
            value: Some(value.into()),
        };
        let topic = CreatableTopic {
            name: name.into(),
            num_partitions: partitions as i32,
            replication_factor: replication_factor as i16,
            assignments: Vec::new(),
            configs: configs.iter().map(config).collect(),
        };
        let request = CreateTopicsRequest {
            topics: vec![topic],
            timeout_ms: TIMEOUT_MS,
            validate_only: false,
        };
        let result = only(ApiKey::CREATE_TOPICS, self.0.call(&request)?.topics)?;
        check(ApiKey::CREATE_TOPICS, result.error_code, result.error_message.as_deref())
    }

    /// Waits until every partition has a leader that answers for it, so that the load meets no error.
    pub(crate) fn await_ready(&mut self, name: &str, partitions: usize) -> Result<Topic, Failure> {
        let topic = MetadataRequestTopic { name: Some(name.into()), topic_id: TopicId::ZERO };
        let request = MetadataRequest {
            topics: Some(vec![topic]),
            allow_auto_topic_creation: false,
            ..Default::default()
        };
        let topic = once_ready(|| Topic::from_metadata(name, partitions, self.0.call(&request)?))?;
        once_ready(|| topic.end_offsets())?;
        Ok(topic)
    }

    pub(crate) fn configure(
        &mut self,
        topic: &Topic,
        name: &str,
        value: &str,
    ) -> Result<(), Failure> {
        const API: ApiKey = ApiKey::INCREMENTAL_ALTER_CONFIGS;
        let config =
            AlterableConfig { name: name.into(), config_operation: SET, value: Some(value.into()) };
        let resources = vec![AlterConfigsResource {
            resource_type: TOPIC_RESOURCE,
            resource_name: topic.name.clone(),
            configs: vec![config],
        }];
        let request = IncrementalAlterConfigsRequest { resources, validate_only: false };
        let result = only(API, self.0.call(&request)?.responses)?;
        check(API, result.error_code, result.error_message.as_deref())
    }

    pub(crate) fn delete(&mut self, name: &str) -> Result<(), Failure> {
        let request = DeleteTopicsRequest {
            topics: vec![DeleteTopicState { name: Some(name.into()), topic_id: TopicId::ZERO }],
            topic_names: vec![name.into()],
            timeout_ms: TIMEOUT_MS,
        };
        let result = only(ApiKey::DELETE_TOPICS, self.0.call(&request)?.responses)?;
        check(ApiKey::DELETE_TOPICS, result.error_code, result.error_message.as_deref())
    }

    /// The coordinator's id and address.
    pub(crate) fn find_coordinator(
        &mut self,
        coordinated: Coordinated,
        key: &Str,
    ) -> Result<(BrokerId, String), Failure> {
        /// The last that asks about one key.
        const VERSION_MAX: i16 = 3;
        let (key, key_type) = (key.clone(), coordinated as i8);
        let request = FindCoordinatorRequest { key, key_type, ..Default::default() };
        once_ready(|| {
            let found = self.0.call_up_to(VERSION_MAX, &request)?;
            check(ApiKey::FIND_COORDINATOR, found.error_code, found.error_message.as_deref())?;
            Ok((found.node_id, address(&found.host, found.port)))
        })
    }

    pub(crate) fn delete_group(&mut self, group: &Str) -> Result<(), Failure> {
        let (_, coordinator) = self.find_coordinator(Coordinated::Group, group)?;
        let request = DeleteGroupsRequest { groups_names: vec![group.clone()] };
        let results = Connection::open(&coordinator)?.call(&request)?.results;
        let result = only(ApiKey::DELETE_GROUPS, results)?;
        check(ApiKey::DELETE_GROUPS, result.error_code, result.error_message.as_deref())
    }
}
