//! A round's topic: who leads its partitions, and where they begin and end.

use std::collections::BTreeMap;

use client::{Bound, Cluster, Connection, Endpoint, only};
use protocol::messages::list_offsets::{
    ListOffsetsPartition, ListOffsetsRequest, ListOffsetsTopic,
};
use protocol::messages::metadata::MetadataResponseTopic;
use protocol::messages::produce::{PartitionProduceData, ProduceRequest, TopicProduceData};
use protocol::{ApiKey, BrokerId, ErrorCode, Offset, Str, TopicId};

use super::{TIMEOUT_MS, index_of, once_ready};
use crate::error::{Failure, check, check_partition};
use crate::workload::Acks;

pub(crate) struct Topic {
    pub(crate) name: Str,
    pub(crate) id: TopicId,
    /// Of the whole topic, even if this is a share of it.
    pub(crate) partitions: usize,
    pub(crate) leaders: Vec<Leader>,
}

pub(crate) struct Leader {
    pub(crate) endpoint: Endpoint,
    /// Ascending, and never empty.
    pub(crate) partitions: Vec<usize>,
}

impl Topic {
    /// Waits until every partition has a leader that answers for it, so that the load meets no error.
    pub(crate) fn await_ready(
        cluster: &mut Cluster,
        name: &str,
        partitions: usize,
    ) -> Result<Self, Failure> {
        let topic = once_ready(|| {
            let found = only(ApiKey::METADATA, cluster.metadata(Some(&[name.into()]))?.topics)?;
            Self::from_metadata(name, partitions, found, |id| cluster.endpoint(id).ok())
        })?;
        once_ready(|| topic.end_offsets())?;
        Ok(topic)
    }

    fn from_metadata(
        name: &str,
        partitions: usize,
        mut topic: MetadataResponseTopic,
        endpoint_of: impl Fn(BrokerId) -> Option<Endpoint>,
    ) -> Result<Self, Failure> {
        const API: ApiKey = ApiKey::METADATA;
        check(API, topic.error_code, None)?;
        topic.partitions.sort_unstable_by_key(|entry| entry.partition_index);

        let mut led = BTreeMap::new();
        for partition in 0..partitions {
            let refused = |code| Failure::PartitionRefused { api: API, partition, code };
            let entry = (topic.partitions.get(partition))
                .filter(|entry| entry.partition_index == index_of(partition))
                .ok_or_else(|| refused(ErrorCode::UNKNOWN_TOPIC_OR_PARTITION))?;
            check_partition(API, partition, entry.error_code)?;
            let endpoint = endpoint_of(entry.leader_id)
                .ok_or_else(|| refused(ErrorCode::LEADER_NOT_AVAILABLE))?;
            let leader = Leader { endpoint, partitions: Vec::new() };
            led.entry(entry.leader_id).or_insert(leader).partitions.push(partition);
        }
        let leaders = led.into_values().collect();
        Ok(Self { name: name.into(), id: topic.topic_id, partitions, leaders })
    }

    /// Deals the partitions out among `count` shares, or fewer if there are not so many.
    pub(crate) fn split(&self, count: usize) -> Vec<Self> {
        let share = |first: usize| {
            let leaders = self.leaders.iter().map(|leader| Leader {
                endpoint: leader.endpoint.clone(),
                partitions: leader.partitions.iter().skip(first).step_by(count).copied().collect(),
            });
            let leaders = leaders.filter(|leader| !leader.partitions.is_empty()).collect();
            Self { name: self.name.clone(), leaders, ..*self }
        };
        (0..count).map(share).filter(|share| !share.leaders.is_empty()).collect()
    }

    pub(crate) fn produce_request(
        &self,
        acks: Acks,
        partition_data: Vec<PartitionProduceData>,
    ) -> ProduceRequest {
        let topic = TopicProduceData { name: self.name.clone(), topic_id: self.id, partition_data };
        ProduceRequest {
            transactional_id: None,
            acks: acks as i16,
            timeout_ms: TIMEOUT_MS,
            topic_data: vec![topic],
        }
    }

    /// Asks each partition's leader where it ends.
    pub(crate) fn end_offsets(&self) -> Result<BTreeMap<usize, Offset>, Failure> {
        self.list_offsets(Bound::End)
    }

    pub(crate) fn start_offsets(&self) -> Result<BTreeMap<usize, Offset>, Failure> {
        self.list_offsets(Bound::Start)
    }

    fn list_offsets(&self, bound: Bound) -> Result<BTreeMap<usize, Offset>, Failure> {
        const API: ApiKey = ApiKey::LIST_OFFSETS;
        let query = |&partition: &usize| ListOffsetsPartition {
            partition_index: index_of(partition),
            timestamp: bound as i64,
            ..Default::default()
        };
        let mut offsets = BTreeMap::new();
        for leader in &self.leaders {
            let partitions = leader.partitions.iter().map(query).collect();
            let response = Connection::open(&leader.endpoint)?.call(&ListOffsetsRequest {
                replica_id: BrokerId::NONE,
                topics: vec![ListOffsetsTopic { name: self.name.clone(), partitions }],
                timeout_ms: TIMEOUT_MS,
                ..Default::default()
            })?;
            let mut entries = only(API, response.topics)?.partitions;
            entries.sort_unstable_by_key(|entry| entry.partition_index);
            let asked = leader.partitions.iter().copied();
            if !entries.iter().map(|entry| entry.partition_index).eq(asked.clone().map(index_of)) {
                return Err(Failure::mismatched(API));
            }
            for (partition, entry) in asked.zip(entries) {
                check_partition(API, partition, entry.error_code)?;
                offsets.insert(partition, entry.offset);
            }
        }
        Ok(offsets)
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use client::{Given, Settings};
    use protocol::messages::metadata::MetadataResponsePartition;

    use super::*;
    use crate::wire::is_passing;

    fn topic_led_by(leaders: &[i32]) -> Result<Topic, Failure> {
        let settings = Arc::new(Settings::take_from(&mut Given::default()).unwrap());
        let endpoint_of = |id: BrokerId| {
            (id.0 > 0).then(|| Endpoint { address: format!("b{id}"), settings: settings.clone() })
        };
        let partition = |(partition, &leader)| MetadataResponsePartition {
            partition_index: index_of(partition),
            leader_id: BrokerId(leader),
            ..Default::default()
        };
        let partitions = leaders.iter().enumerate().rev().map(partition).collect();
        let topic = MetadataResponseTopic { partitions, ..Default::default() };
        Topic::from_metadata("t", leaders.len(), topic, endpoint_of)
    }

    #[test]
    fn partitions_are_grouped_by_their_leader() {
        let leaders = topic_led_by(&[2, 1, 2]).unwrap().leaders;
        let routes: Vec<_> =
            leaders.iter().map(|l| (&*l.endpoint.address, &*l.partitions)).collect();
        assert_eq!(routes, [("b1", &[1][..]), ("b2", &[0, 2])]);
    }

    #[test]
    fn shares_hold_each_partition_once_and_none_is_empty() {
        let shares = topic_led_by(&[2, 1, 2]).unwrap().split(3);
        let held =
            |share: &Topic| share.leaders.iter().flat_map(|l| l.partitions.clone()).collect();
        assert_eq!(shares.iter().map(held).collect::<Vec<Vec<_>>>(), [vec![1, 0], vec![2]]);
    }

    #[test]
    fn a_partition_without_a_leader_is_waited_for() {
        assert!(topic_led_by(&[1, -1]).is_err_and(|failure| is_passing(&failure)));
    }
}
