//! The guards of the requests that write, read and look into partitions.
//!
//! Produce and Fetch ask about each topic as they route it, so that they copy nothing.

use protocol::messages::delete_records::*;
use protocol::messages::describe_producers::*;
use protocol::messages::list_offsets::*;
use protocol::messages::offset_for_leader_epoch::*;
use protocol::{ErrorCode, Offset, TopicId};

use super::{Access, DENIED, Guarded, Verdict};
use crate::acl::Operation::{ClusterAction, Delete, Describe, Read, Write};
use crate::acl::Resource::{Cluster, Topic, TransactionalId};
use crate::api::Context;
use crate::host::Host;
use crate::node::{Reader, TopicRoutes, View, Visibility};

/// Finds a topic of a produce, if the caller may write to it.
#[inline]
pub(in crate::api) fn writable<'a, H: Host>(
    context: &Context<'_, H>,
    view: &'a View,
    transactional_id: Option<&str>,
    name: &str,
    id: Option<TopicId>,
) -> Result<&'a TopicRoutes, ErrorCode> {
    let routes = view.routes(name, id);
    if let Some(access) = context.access() {
        transactional_id.map_or(Ok(()), |id| access.check(Write, TransactionalId(id)))?;
        access.check(Write, Topic(if id.is_some() { &routes?.name } else { name }))?;
    }
    routes
}

/// The right by which a fetch reads. It is checked at every read, so a session outlives no ACL.
#[derive(Clone, Copy)]
pub(in crate::api) enum Reading {
    Consumer,
    Follower,
    /// It claims to be a follower, and may not.
    Refused,
}

impl Reading {
    /// Also takes a follower's privileges from a reader that may not have them.
    pub(in crate::api) fn of<H: Host>(context: &Context<'_, H>, reader: &mut Reader) -> Self {
        if !reader.is_follower() {
            Self::Consumer
        } else if Self::Follower.check(context, None).is_ok() {
            Self::Follower
        } else {
            *reader = Reader::Consumer { rack: None, visibility: Visibility::HighWatermark };
            Self::Refused
        }
    }

    /// A topic has no name if it was asked for by an id that is unknown.
    pub(in crate::api) fn check<H: Host>(
        self,
        context: &Context<'_, H>,
        topic: Option<&str>,
    ) -> Result<(), ErrorCode> {
        let Some(access) = context.access() else { return Ok(()) };
        let denied = Err(ErrorCode::TOPIC_AUTHORIZATION_FAILED);
        match self {
            Self::Consumer => topic.map_or(Ok(()), |name| access.check(Read, Topic(name))),
            Self::Follower => access.check(ClusterAction, Cluster).or(denied),
            Self::Refused => denied,
        }
    }
}

impl Guarded for ListOffsetsRequest {
    fn guard(self, access: &Access<'_>) -> Verdict<Self> {
        let refusal = |ListOffsetsTopic { name, partitions }: &ListOffsetsTopic| {
            let error_code = access.check(Describe, Topic(name)).err()?;
            let partitions = partitions.iter().map(|it| ListOffsetsPartitionResponse {
                partition_index: it.partition_index,
                error_code,
                ..Default::default()
            });
            Some(ListOffsetsTopicResponse { name: name.clone(), partitions: partitions.collect() })
        };
        Verdict::each(self, |it| &mut it.topics, |it| &mut it.topics, refusal)
    }
}

impl Guarded for OffsetForLeaderEpochRequest {
    fn guard(self, access: &Access<'_>) -> Verdict<Self> {
        if access.has(ClusterAction, Cluster) {
            return Verdict::serve(self);
        }
        let refusal = |OffsetForLeaderTopic { topic, partitions }: &OffsetForLeaderTopic| {
            let error_code = access.check(Describe, Topic(topic)).err()?;
            let partitions = partitions.iter().map(|it| EpochEndOffset {
                partition: it.partition,
                error_code,
                ..Default::default()
            });
            Some(OffsetForLeaderTopicResult {
                topic: topic.clone(),
                partitions: partitions.collect(),
            })
        };
        Verdict::each(self, |it| &mut it.topics, |it| &mut it.topics, refusal)
    }
}

impl Guarded for DeleteRecordsRequest {
    fn guard(self, access: &Access<'_>) -> Verdict<Self> {
        let refusal = |DeleteRecordsTopic { name, partitions }: &DeleteRecordsTopic| {
            let error_code = access.check(Delete, Topic(name)).err()?;
            let partitions = partitions.iter().map(|it| DeleteRecordsPartitionResult {
                partition_index: it.partition_index,
                low_watermark: Offset::NONE,
                error_code,
            });
            Some(DeleteRecordsTopicResult { name: name.clone(), partitions: partitions.collect() })
        };
        Verdict::each(self, |it| &mut it.topics, |it| &mut it.topics, refusal)
    }
}

impl Guarded for DescribeProducersRequest {
    fn guard(self, access: &Access<'_>) -> Verdict<Self> {
        let refusal = |TopicRequest { name, partition_indexes }: &TopicRequest| {
            let error_code = access.check(Read, Topic(name)).err()?;
            let partitions = partition_indexes.iter().map(|&partition_index| PartitionResponse {
                partition_index,
                error_code,
                error_message: DENIED,
                active_producers: Vec::new(),
            });
            Some(TopicResponse { name: name.clone(), partitions: partitions.collect() })
        };
        Verdict::each(self, |it| &mut it.topics, |it| &mut it.topics, refusal)
    }
}
