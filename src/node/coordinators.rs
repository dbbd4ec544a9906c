//! Reaching the coordinators that live on this broker's shards.

use std::rc::Rc;

use protocol::{ErrorCode, PartitionIndex, Str};

use super::message::Message;
use super::shard::Shard;
use super::view::{Target, TopicRoutes, View};
use crate::coordinator::{Call, Kind, Page, pack, partition_of};
use crate::host::{Host, Slice};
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

    /// Lists what every coordinator of a kind on this broker has, a page at a time.
    pub(crate) async fn list<T, C: Call<Answer = Page<T>>>(
        self: &Rc<Self>,
        page: impl Fn(Str) -> C,
    ) -> Result<Vec<T>, ErrorCode> {
        let targets = Vec::from_iter(self.coordinators(&self.view(), C::KIND));
        let (mut items, mut slice) = (Vec::new(), Slice::default());
        for index in targets.into_iter().map(|target| target.partition.index) {
            let mut next = Some(Str::default());
            while let Some(from) = next.take() {
                slice.pace(&self.host).await;
                // It may have changed shards since the last page.
                let Ok(target) = self.view().target(C::KIND.topic(), index) else { break };
                match self.call(target, page(from)).await {
                    Ok(mut page) => {
                        items.append(&mut page.items);
                        next = page.next;
                    }
                    // It has gone to another broker, and clients ask them all.
                    Err(ErrorCode::NOT_COORDINATOR) => {}
                    Err(error) => return Err(error),
                }
            }
        }
        Ok(items)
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
