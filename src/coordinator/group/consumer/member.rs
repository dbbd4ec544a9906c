//! Who a member is and what it subscribes to.

use protocol::messages::group_log::{
    ClassicMemberMetadata, ClassicProtocol, ConsumerGroupMemberMetadataValue,
};
use protocol::{Str, TaggedStruct};

use crate::coordinator::group::Client;
use crate::coordinator::group::record::ConsumerRecord;
use crate::coordinator::group::roster::Enrolled;
use crate::coordinator::group::weighed::Weigh;

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Member {
    pub instance_id: Option<Str>,
    pub rack_id: Option<Str>,
    pub client: Client,
    pub rebalance_timeout_ms: i32,
    /// Sorted.
    pub topics: Vec<Str>,
    /// Never empty.
    pub regex: Option<Str>,
    pub assignor: Option<Str>,
    /// Of a member that speaks the classic protocol. It has at least one protocol.
    pub classic: Option<ClassicMemberMetadata>,
}

impl Member {
    pub(crate) fn record(self, id: &Str) -> ConsumerRecord {
        let value = ConsumerGroupMemberMetadataValue {
            instance_id: self.instance_id,
            rack_id: self.rack_id,
            client_id: self.client.id,
            client_host: self.client.host,
            subscribed_topic_names: self.topics,
            subscribed_topic_regex: Some(self.regex.unwrap_or_default()),
            rebalance_timeout_ms: self.rebalance_timeout_ms,
            server_assignor: self.assignor,
            classic_member_metadata: TaggedStruct(self.classic),
        };
        ConsumerRecord::Member(id.clone(), Some(Box::new(value)))
    }

    pub(super) fn classic_protocols(&self) -> &[ClassicProtocol] {
        self.classic.as_ref().map_or(&[], |classic| &classic.supported_protocols)
    }
}

impl From<ConsumerGroupMemberMetadataValue> for Member {
    fn from(value: ConsumerGroupMemberMetadataValue) -> Self {
        Self {
            instance_id: value.instance_id,
            rack_id: value.rack_id,
            client: Client { id: value.client_id, host: value.client_host },
            rebalance_timeout_ms: value.rebalance_timeout_ms,
            topics: sorted(value.subscribed_topic_names),
            regex: value.subscribed_topic_regex.filter(|regex| !regex.is_empty()),
            assignor: value.server_assignor,
            classic: value
                .classic_member_metadata
                .0
                .filter(|it| !it.supported_protocols.is_empty()),
        }
    }
}

pub(super) fn sorted(mut names: Vec<Str>) -> Vec<Str> {
    names.sort_unstable();
    names.dedup();
    names.shrink_to_fit();
    names
}

impl Enrolled for Member {
    fn instance_id(&self) -> Option<&Str> {
        self.instance_id.as_ref()
    }
}

impl Weigh for Member {
    fn heap_bytes(&self) -> usize {
        let names = [&self.instance_id, &self.rack_id, &self.regex, &self.assignor];
        names.into_iter().map(Weigh::heap_bytes).sum::<usize>()
            + self.client.id.heap_bytes()
            + self.client.host.heap_bytes()
            + self.topics.heap_bytes()
            + self.classic.as_ref().map_or(0, |classic| classic.supported_protocols.heap_bytes())
    }
}
