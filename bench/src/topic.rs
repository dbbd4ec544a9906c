//! A round's topic: creating it, finding its leaders, and deleting it.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use protocol::messages::create_topics::{
    CreatableTopic, CreatableTopicConfig, CreateTopicsRequest,
};
use protocol::messages::delete_topics::{DeleteTopicState, DeleteTopicsRequest};
use protocol::messages::list_offsets::{
    ListOffsetsPartition, ListOffsetsRequest, ListOffsetsTopic,
};
use protocol::messages::metadata::{MetadataRequest, MetadataRequestTopic, MetadataResponse};
use protocol::{ApiKey, BrokerId, ErrorCode, Offset, PartitionIndex, Str, TopicId};

use crate::PATIENCE;
use crate::connection::{Connection, only};
use crate::error::{Failure, check, check_partition};
use crate::workload::Workload;

const RETRY_INTERVAL: Duration = Duration::from_millis(50);
const TIMEOUT_MS: i32 = PATIENCE.as_millis() as i32;
const LATEST: i64 = -1;

pub(crate) struct Topic {
    pub(crate) name: Str,
    pub(crate) id: TopicId,
    pub(crate) leaders: Vec<Leader>,
}

pub(crate) struct Leader {
    pub(crate) address: String,
    /// Never empty.
    pub(crate) partitions: Vec<usize>,
}

/// A connection to the broker that takes changes to topics.
pub(crate) struct Admin(Connection);

impl Admin {
    pub(crate) fn connect(bootstrap_servers: &[String]) -> Result<Self, Failure> {
        let mut outcome = Err(Failure::Host(std::io::Error::other("no bootstrap server is given")));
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
        Ok(self.0.call(&MetadataRequest::default())?.brokers.len())
    }

    pub(crate) fn create(&mut self, name: &str, workload: &Workload) -> Result<(), Failure> {
        let config = |&(name, value): &(&str, &str)| CreatableTopicConfig {
            name: name.into(),
            value: Some(value.into()),
        };
        let topic = CreatableTopic {
            name: name.into(),
            num_partitions: workload.partitions as i32,
            replication_factor: workload.replication_factor,
            assignments: Vec::new(),
            configs: workload.topic_configs.iter().map(config).collect(),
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
    pub(crate) fn await_ready(
        &mut self,
        name: &str,
        workload: &Workload,
    ) -> Result<Topic, Failure> {
        let start = Instant::now();
        loop {
            match self.describe(name, workload).and_then(|t| t.end_offsets().map(|_| t)) {
                Err(failure) if is_passing(&failure) && start.elapsed() < PATIENCE => {
                    std::thread::sleep(RETRY_INTERVAL);
                }
                outcome => return outcome,
            }
        }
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

    fn describe(&mut self, name: &str, workload: &Workload) -> Result<Topic, Failure> {
        let topic = MetadataRequestTopic { name: Some(name.into()), topic_id: TopicId::ZERO };
        let cluster = self.0.call(&MetadataRequest {
            topics: Some(vec![topic]),
            allow_auto_topic_creation: false,
            ..Default::default()
        })?;
        Topic::from_metadata(name, workload.partitions, cluster)
    }
}

impl Topic {
    fn from_metadata(
        name: &str,
        partitions: usize,
        mut cluster: MetadataResponse,
    ) -> Result<Self, Failure> {
        const API: ApiKey = ApiKey::METADATA;
        check(API, cluster.error_code, None)?;
        let topic = only(API, std::mem::take(&mut cluster.topics))?;
        check(API, topic.error_code, None)?;

        let mut led = BTreeMap::<String, Vec<usize>>::new();
        for partition in 0..partitions {
            let refused = |code| Failure::PartitionRefused { api: API, partition, code };
            let entry = (topic.partitions.iter())
                .find(|entry| entry.partition_index == index_of(partition))
                .ok_or_else(|| refused(ErrorCode::UNKNOWN_TOPIC_OR_PARTITION))?;
            check_partition(API, partition, entry.error_code)?;
            let address = address_of(&cluster, entry.leader_id)
                .ok_or_else(|| refused(ErrorCode::LEADER_NOT_AVAILABLE))?;
            led.entry(address).or_default().push(partition);
        }
        let leaders = led.into_iter().map(|(address, partitions)| Leader { address, partitions });
        Ok(Self { name: name.into(), id: topic.topic_id, leaders: leaders.collect() })
    }

    /// Asks each partition's leader where it ends.
    pub(crate) fn end_offsets(&self) -> Result<Vec<(usize, Offset)>, Failure> {
        const API: ApiKey = ApiKey::LIST_OFFSETS;
        let latest = |&partition: &usize| ListOffsetsPartition {
            partition_index: index_of(partition),
            timestamp: LATEST,
            ..Default::default()
        };
        let mut ends = Vec::new();
        for leader in &self.leaders {
            let partitions = leader.partitions.iter().map(latest).collect();
            let response = Connection::open(&leader.address)?.call(&ListOffsetsRequest {
                replica_id: BrokerId::NONE,
                topics: vec![ListOffsetsTopic { name: self.name.clone(), partitions }],
                timeout_ms: TIMEOUT_MS,
                ..Default::default()
            })?;
            let entries = only(API, response.topics)?.partitions;
            for &partition in &leader.partitions {
                let entry = entries.iter().find(|e| e.partition_index == index_of(partition));
                let entry = entry.ok_or(Failure::Mismatched(API))?;
                check_partition(API, partition, entry.error_code)?;
                ends.push((partition, entry.offset));
            }
        }
        Ok(ends)
    }
}

pub(crate) fn index_of(partition: usize) -> PartitionIndex {
    PartitionIndex(partition as i32)
}

fn address_of(cluster: &MetadataResponse, id: BrokerId) -> Option<String> {
    let broker = cluster.brokers.iter().find(|broker| broker.node_id == id)?;
    let (host, port) = (&broker.host, broker.port);
    Some(if host.contains(':') { format!("[{host}]:{port}") } else { format!("{host}:{port}") })
}

/// Whether this is what a broker says of a topic that it is still setting up.
fn is_passing(failure: &Failure) -> bool {
    let (Failure::Refused { code, .. } | Failure::PartitionRefused { code, .. }) = failure else {
        return false;
    };
    matches!(
        *code,
        ErrorCode::UNKNOWN_TOPIC_OR_PARTITION
            | ErrorCode::LEADER_NOT_AVAILABLE
            | ErrorCode::NOT_LEADER_OR_FOLLOWER
            | ErrorCode::OFFSET_NOT_AVAILABLE
    )
}

#[cfg(test)]
mod tests {
    use protocol::messages::metadata::{
        MetadataResponseBroker, MetadataResponsePartition, MetadataResponseTopic,
    };

    use super::*;

    fn topic_led_by(leaders: &[i32]) -> Result<Topic, Failure> {
        let broker = |(id, host): (i32, &str)| MetadataResponseBroker {
            node_id: BrokerId(id),
            host: host.into(),
            port: 9092,
            rack: None,
        };
        let partition = |(partition, &leader)| MetadataResponsePartition {
            partition_index: index_of(partition),
            leader_id: BrokerId(leader),
            ..Default::default()
        };
        let partitions = leaders.iter().enumerate().rev().map(partition).collect();
        let cluster = MetadataResponse {
            brokers: [(1, "::1"), (2, "b"), (3, "c")].map(broker).into(),
            topics: vec![MetadataResponseTopic { partitions, ..Default::default() }],
            ..Default::default()
        };
        Topic::from_metadata("t", leaders.len(), cluster)
    }

    #[test]
    fn partitions_are_grouped_by_their_leader() {
        let leaders = topic_led_by(&[2, 1, 2]).unwrap().leaders;
        let routes: Vec<_> = leaders.iter().map(|l| (&*l.address, &*l.partitions)).collect();
        assert_eq!(routes, [("[::1]:9092", &[1][..]), ("b:9092", &[0, 2])]);
    }

    #[test]
    fn a_partition_without_a_leader_is_waited_for() {
        assert!(topic_led_by(&[1, -1]).is_err_and(|failure| is_passing(&failure)));
    }
}
