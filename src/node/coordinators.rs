//! Reaching the coordinators that live on this broker's shards.

use std::rc::Rc;

use futures_util::future::join_all;
use protocol::{ErrorCode, PartitionIndex};

use super::message::Message;
use super::shard::Shard;
use super::view::{Target, TopicRoutes, View};
use crate::coordinator::{Call, Kind, pack, partition_of};
use crate::host::Host;
use crate::metadata::PartitionId;

impl<H: Host> Shard<H> {
    /// Calls the coordinator of a group or a transactional id, if it is on this broker.
    pub(crate) async fn coordinate<C: Call>(
        self: &Rc<Self>,
        key: &str,
        call: C,
    ) -> Result<C::Answer, ErrorCode> {
        let target = self
            .view()
            .routes(C::KIND.topic(), None)
            .and_then(|routes| routes.target(partition_of(key, routes.partition_count())));
        self.call(target.map_err(|_| ErrorCode::NOT_COORDINATOR)?, call).await
    }

    /// Calls every coordinator of its kind that is on this broker.
    pub(crate) async fn coordinate_all<C: Call + Clone>(
        self: &Rc<Self>,
        call: C,
    ) -> Vec<Result<C::Answer, ErrorCode>> {
        let view = self.view();
        let targets = self.coordinators(&view, C::KIND);
        join_all(targets.map(|target| self.call(target, call.clone()))).await
    }

    /// The partitions of those that are on this broker.
    pub(super) fn coordinators(&self, view: &View, kind: Kind) -> impl Iterator<Item = Target> {
        let topic = kind.topic();
        let count = view.routes(topic, None).map_or(0, TopicRoutes::partition_count);
        let led = (0..count as i32)
            .map(PartitionIndex)
            .filter(move |&index| view.leader(topic, index) == Some(self.settings.node_id));
        led.filter_map(move |index| view.target(topic, index).ok())
    }

    pub(super) fn tell_coordinators(&self, view: &View) {
        for topic in Kind::ALL.into_iter().filter_map(|kind| view.image.topic(kind.topic())) {
            let id = |index| PartitionId { topic_id: topic.id, index: PartitionIndex(index) };
            let ids = (0..topic.partitions.len() as i32).map(id);
            ids.filter_map(|id| self.partition(id).ok()).for_each(|it| it.metadata_changed());
        }
    }

    pub(super) async fn call<C: Call>(
        self: &Rc<Self>,
        target: Target,
        call: C,
    ) -> Result<C::Answer, ErrorCode> {
        let (call, answer) = pack(call);
        self.send(target.shard, Message::Coordinate(target.partition, call)).await;
        answer.await
    }
}
