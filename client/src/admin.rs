//! The requests that manage topics and groups.

use std::collections::BTreeMap;

use protocol::messages::create_partitions::{CreatePartitionsRequest, CreatePartitionsTopic};
use protocol::messages::create_topics::{
    CreatableTopic, CreatableTopicConfig, CreateTopicsRequest,
};
use protocol::messages::delete_groups::DeleteGroupsRequest;
use protocol::messages::delete_topics::{DeleteTopicState, DeleteTopicsRequest};
use protocol::messages::describe_configs::{DescribeConfigsRequest, DescribeConfigsResource};
use protocol::messages::incremental_alter_configs::{
    AlterConfigsResource, AlterableConfig, IncrementalAlterConfigsRequest,
};
use protocol::messages::offset_fetch::OffsetFetchRequest;
use protocol::{ApiKey, BrokerId, ErrorCode, Offset, Str, TopicId};

use crate::cluster::metadata_request;
use crate::{Cluster, Error, Partition, Target, check, only};

const TOPIC_RESOURCE: i8 = 2;
const TOPIC_SOURCE: i8 = 1;
const SET: i8 = 0;
const DELETE: i8 = 1;

impl Cluster {
    /// A count that is left out is the broker's default.
    pub fn create_topic<'a>(
        &mut self,
        name: &str,
        partitions: Option<i32>,
        replication_factor: Option<i16>,
        configs: impl IntoIterator<Item = (&'a str, &'a str)>,
    ) -> Result<(), Error> {
        const API: ApiKey = ApiKey::CREATE_TOPICS;
        let config = |(name, value): (&str, &str)| CreatableTopicConfig {
            name: name.into(),
            value: Some(value.into()),
        };
        let topics = vec![CreatableTopic {
            name: name.into(),
            num_partitions: partitions.unwrap_or(-1),
            replication_factor: replication_factor.unwrap_or(-1),
            assignments: Vec::new(),
            configs: configs.into_iter().map(config).collect(),
        }];
        let timeout_ms = self.settings.broker_timeout_ms();
        let request = CreateTopicsRequest { topics, timeout_ms, validate_only: false };
        let result = only(API, self.call(Target::Controller, &request)?.topics)?;
        check(API, result.error_code, result.error_message.as_deref())
    }

    /// How many partitions one broker knows a topic to have.
    pub fn count_partitions_at(&mut self, broker: BrokerId, topic: &Str) -> Result<usize, Error> {
        let request = metadata_request(Some(std::slice::from_ref(topic)));
        let topics = self.call(Target::Broker(broker), &request)?.topics;
        Ok(only(ApiKey::METADATA, topics)?.partitions.len())
    }

    pub fn grow_topic(&mut self, name: &str, count: i32) -> Result<(), Error> {
        const API: ApiKey = ApiKey::CREATE_PARTITIONS;
        let request = CreatePartitionsRequest {
            topics: vec![CreatePartitionsTopic { name: name.into(), count, assignments: None }],
            timeout_ms: self.settings.broker_timeout_ms(),
            validate_only: false,
        };
        let result = only(API, self.call(Target::Controller, &request)?.results)?;
        check(API, result.error_code, result.error_message.as_deref())
    }

    /// A setting without a value goes back to its default.
    pub fn configure_topic<'a>(
        &mut self,
        name: &str,
        changes: impl IntoIterator<Item = (&'a str, Option<&'a str>)>,
    ) -> Result<(), Error> {
        const API: ApiKey = ApiKey::INCREMENTAL_ALTER_CONFIGS;
        let config = |(name, value): (&str, Option<&str>)| AlterableConfig {
            name: name.into(),
            config_operation: if value.is_some() { SET } else { DELETE },
            value: value.map(Into::into),
        };
        let resources = vec![AlterConfigsResource {
            resource_type: TOPIC_RESOURCE,
            resource_name: name.into(),
            configs: changes.into_iter().map(config).collect(),
        }];
        let request = IncrementalAlterConfigsRequest { resources, validate_only: false };
        let result = only(API, self.call(Target::Controller, &request)?.responses)?;
        check(API, result.error_code, result.error_message.as_deref())
    }

    /// Those that the topic sets itself.
    pub fn topic_configs(&mut self, name: &str) -> Result<BTreeMap<Str, Option<Str>>, Error> {
        const API: ApiKey = ApiKey::DESCRIBE_CONFIGS;
        let resources = vec![DescribeConfigsResource {
            resource_type: TOPIC_RESOURCE,
            resource_name: name.into(),
            configuration_keys: None,
        }];
        let request = DescribeConfigsRequest { resources, ..Default::default() };
        let result = only(API, self.call_any(i16::MAX, &request)?.results)?;
        check(API, result.error_code, result.error_message.as_deref())?;
        let own = result.configs.into_iter().filter(|config| config.config_source == TOPIC_SOURCE);
        Ok(own.map(|config| (config.name, config.value)).collect())
    }

    pub fn delete_topic(&mut self, name: &str) -> Result<(), Error> {
        const API: ApiKey = ApiKey::DELETE_TOPICS;
        let request = DeleteTopicsRequest {
            topics: vec![DeleteTopicState { name: Some(name.into()), topic_id: TopicId::ZERO }],
            topic_names: vec![name.into()],
            timeout_ms: self.settings.broker_timeout_ms(),
        };
        let result = only(API, self.call(Target::Controller, &request)?.responses)?;
        if result.error_code == ErrorCode::UNKNOWN_TOPIC_OR_PARTITION {
            return Err(Error::NoTopic(name.into()));
        }
        check(API, result.error_code, result.error_message.as_deref())
    }

    /// With `require_stable`, it fails for as long as a transaction may yet change one.
    pub fn committed_offsets(
        &mut self,
        group: &Str,
        require_stable: bool,
    ) -> Result<BTreeMap<Partition, Offset>, Error> {
        const API: ApiKey = ApiKey::OFFSET_FETCH;
        /// The last that asks about one group.
        const VERSION_MAX: i16 = 7;
        let group_id = group.clone();
        let request =
            OffsetFetchRequest { group_id, topics: None, require_stable, ..Default::default() };
        let response = self.with(Target::Group(group), |connection| {
            connection.call_up_to(VERSION_MAX, &request)
        })?;
        check(API, response.error_code, None)?;
        let mut offsets = BTreeMap::new();
        for topic in response.topics {
            for entry in topic.partitions {
                check(API, entry.error_code, None)?;
                if entry.committed_offset >= Offset::ZERO {
                    let partition = Partition::new(&topic.name, entry.partition_index);
                    offsets.insert(partition, entry.committed_offset);
                }
            }
        }
        Ok(offsets)
    }

    pub fn delete_group(&mut self, group: &Str) -> Result<(), Error> {
        const API: ApiKey = ApiKey::DELETE_GROUPS;
        let request = DeleteGroupsRequest { groups_names: vec![group.clone()] };
        let result = only(API, self.call(Target::Group(group), &request)?.results)?;
        check(API, result.error_code, result.error_message.as_deref())
    }
}
