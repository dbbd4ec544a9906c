//! Writing the markers that end a transaction, on this broker and on others.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use futures_util::future::join_all;
use protocol::messages::write_txn_markers::{
    WritableTxnMarker, WritableTxnMarkerResult, WritableTxnMarkerTopic,
    WritableTxnMarkerTopicResult, WriteTxnMarkersRequest, WriteTxnMarkersResponse,
};
use protocol::records::{Marker, Outcome};
use protocol::{BrokerId, ErrorCode, LeaderEpoch, PartitionIndex, Str};

use super::couriers::{Parcel, Receipt, by_topic};
use super::partition::{Acks, Produced, Source, Writing};
use super::scatter::Refusable;
use super::shard::Shard;
use crate::coordinator::Markers;
use crate::host::Host;

impl<H: Host> Shard<H> {
    /// Appends a marker to partitions that this broker leads. Answers for each, in order.
    pub(crate) async fn write_marker(self: &Rc<Self>, asked: &WritableTxnMarker) -> Vec<ErrorCode> {
        let outcome = Outcome::of(asked.transaction_result);
        let marker = Marker { outcome, coordinator_epoch: asked.coordinator_epoch };
        let batch = marker.to_batch(asked.producer_id, asked.producer_epoch, self.host.wall_ms());
        let (view, mut seen) = (self.view(), BTreeSet::new());
        let batches = partitions(asked).map(|(name, index)| {
            if !seen.insert((name, index)) {
                return Err(Produced::refused(ErrorCode::INVALID_REQUEST));
            }
            Ok((view.target(name, index).map_err(Produced::refused)?, batch.clone()))
        });
        let writing = Writing {
            acks: Acks::All { deadline: self.host.now() + self.settings.coordinator_write_timeout },
            buffer_capacity: 0,
            source: Source::Coordinator { bumps_epoch: asked.transaction_version >= 2 },
        };
        let produced = self.produce(writing, batches).await.answers().await;
        produced.iter().map(Produced::error).collect()
    }

    /// Tries once, and leaves in `markers` the partitions that still lack theirs. The error is the
    /// first one's.
    pub(super) async fn send_markers(
        self: &Rc<Self>,
        markers: &mut Markers,
        coordinator_epoch: LeaderEpoch,
    ) -> Result<(), ErrorCode> {
        let by_leader = self.by_leader(std::mem::take(&mut markers.partitions));
        let send = async |(leader, partitions): (BrokerId, Vec<_>)| {
            let parcel = parcel(markers, coordinator_epoch, &partitions);
            let receipt = self.deliver_marker(leader, parcel).await;
            let error_of =
                move |it: &_| receipt.get(it).map_or(ErrorCode::NETWORK_EXCEPTION, |it| *it);
            // A partition that has seen a later epoch has seen this transaction end.
            let is_over = [ErrorCode::NONE, ErrorCode::INVALID_PRODUCER_EPOCH];
            let results = partitions.into_iter().map(move |it| (error_of(&it), it));
            results.filter(move |(error, _)| !is_over.contains(error))
        };
        let left = join_all(by_leader.into_iter().map(send)).await;
        let errors: Vec<_>;
        (errors, markers.partitions) = left.into_iter().flatten().unzip();
        errors.first().map_or(Ok(()), |&error| Err(error))
    }

    /// Leaves out the partitions that have been deleted.
    fn by_leader(
        &self,
        partitions: Vec<(Str, PartitionIndex)>,
    ) -> BTreeMap<BrokerId, Vec<(Str, PartitionIndex)>> {
        let (view, mut by_leader) = (self.view(), BTreeMap::<_, Vec<_>>::new());
        for (name, index) in partitions {
            if let Some(leader) = view.leader(&name, index) {
                by_leader.entry(leader).or_default().push((name, index));
            }
        }
        by_leader
    }

    async fn deliver_marker(
        self: &Rc<Self>,
        leader: BrokerId,
        parcel: WritableTxnMarker,
    ) -> Receipt {
        if leader == BrokerId::NONE {
            return Receipt::new();
        }
        if leader != self.settings.node_id {
            return self.marker_couriers.send(self, leader, parcel).await;
        }
        let errors = self.write_marker(&parcel).await;
        partitions(&parcel).map(|(name, index)| (name.clone(), index)).zip(errors).collect()
    }
}

fn parcel(
    markers: &Markers,
    coordinator_epoch: LeaderEpoch,
    partitions: &[(Str, PartitionIndex)],
) -> WritableTxnMarker {
    let topic = |(name, partition_indexes)| WritableTxnMarkerTopic { name, partition_indexes };
    WritableTxnMarker {
        producer_id: markers.producer_id,
        producer_epoch: markers.epoch,
        transaction_result: markers.outcome == Outcome::Commit,
        topics: by_topic(partitions).map(topic).collect(),
        coordinator_epoch: coordinator_epoch.0,
        transaction_version: markers.transaction_version,
    }
}

fn partitions(marker: &WritableTxnMarker) -> impl Iterator<Item = (&Str, PartitionIndex)> {
    let topics = marker.topics.iter();
    topics.flat_map(|topic| topic.partition_indexes.iter().map(|&index| (&topic.name, index)))
}

impl Parcel for WritableTxnMarker {
    type Request = WriteTxnMarkersRequest;

    fn partition_count(&self) -> usize {
        self.topics.iter().map(|topic| topic.partition_indexes.len()).sum()
    }

    fn request(markers: Vec<Self>) -> WriteTxnMarkersRequest {
        WriteTxnMarkersRequest { markers }
    }

    fn receipts(response: WriteTxnMarkersResponse) -> Vec<Receipt> {
        let errors = |WritableTxnMarkerTopicResult { name, partitions }| {
            partitions
                .into_iter()
                .map(move |it| ((name.clone(), it.partition_index), it.error_code))
        };
        let receipt =
            |marker: WritableTxnMarkerResult| marker.topics.into_iter().flat_map(errors).collect();
        response.markers.into_iter().map(receipt).collect()
    }
}
