//! Deleting the replicas that have moved to other brokers.

use std::path::Path;

use protocol::{BrokerEpoch, PartitionIndex};

use super::{Layout, partitions};
use crate::host::Host;
use crate::log;
use crate::metadata::{Image, Partition, PartitionId};
use crate::node::control::listing;
use crate::node::reconcile::{self, Change};
use crate::node::view::{Home, Target};
use crate::stored::DiskError;

impl<H: Host> Layout<H> {
    /// Those that are open, in order of id.
    pub(in crate::node::control) fn replicas(&self) -> impl Iterator<Item = (Target, &Partition)> {
        self.topics.values().flat_map(|placed| {
            let all = placed.applied.iter().flat_map(|topic| partitions(topic)).zip(&placed.homes);
            all.filter_map(|((id, state), home)| Some((home.target(id)?, state)))
        })
    }

    /// Comes after the shards have been shown the new leaders, to which they send their clients.
    pub(super) async fn remove_departed(&mut self, departed: Vec<PartitionId>, epoch: BrokerEpoch) {
        if departed.is_empty() {
            return;
        }
        let open = departed.iter().filter_map(|&id| self.target(id));
        self.reconcile(open.map(|target| (target, Change::Remove)).collect()).await;
        for of_topic in departed.chunk_by(|one, next| one.topic_id == next.topic_id) {
            for &id in of_topic {
                self.forget_fault(id).await;
                if let Some(placed) = self.topics.get_mut(&id.topic_id) {
                    placed.homes[id.index.0 as usize] = Home::Elsewhere;
                }
            }
            self.route(of_topic[0].topic_id);
        }
        self.forget_pointless_moves().await;
        self.show(epoch).await;
    }

    /// For a directory that a start finds, of no replica that this broker has. It is deleted only if
    /// the metadata says that this very replica has moved away.
    pub(super) async fn dispose_of(
        &self,
        image: &Image,
        (name, index): (&str, PartitionIndex),
        path: &Path,
    ) -> Result<(), DiskError> {
        let id = image.topic(name).map(|topic| PartitionId { topic_id: topic.id, index });
        let has_moved =
            |&id: &_| image.partition(id).is_some_and(|it| it.has_removed(self.settings.node_id));
        match id.filter(has_moved) {
            Some(id) if log::topic_id_in(&self.host, path).await == Some(id.topic_id) => {
                let aside = log::set_aside(&self.host, path, "delete").await?;
                reconcile::remove_in_background(&self.host, aside);
                Ok(())
            }
            _ => listing::set_aside(&self.host, path, "no partition of this broker").await,
        }
    }
}
