//! The replicas that a start finds, and those that cannot be used.

use std::path::PathBuf;
use std::sync::Arc;

use protocol::Uuid;

use super::{Layout, Placed, Spread, partitions};
use crate::host::Host;
use crate::metadata::{Image, PartitionId};
use crate::node::control::directories::Directories;
use crate::node::control::{Fatal, listing};
use crate::node::reconcile::{Change, Load};
use crate::node::view::{Home, Target};

/// What a start has found.
pub(in crate::node::control) struct Inventory {
    pub(in crate::node::control) whole: Vec<PartitionId>,
    /// Those that are here, and absent ones that a partition is waiting for.
    pub(in crate::node::control) directory_ids: Vec<Uuid>,
}

impl<H: Host> Layout<H> {
    /// Has all the shards recover the logs that exist. It creates none: a log that is missing must
    /// be missing again if this process dies before the controller has heard of it.
    pub(in crate::node::control) async fn load(
        &mut self,
        image: &Image,
        directories: &Directories,
    ) -> Result<Inventory, Fatal> {
        let own_id = self.settings.node_id;
        listing::replay_journals(&self.host, image, directories).await?;
        let mut found = listing::find_partitions(&self.host, directories).await?;
        let registered = image.broker(own_id);
        if let (None, Some(&directory)) = (registered, found.values().next()) {
            let problem =
                "holds partitions, and the cluster's metadata knows nothing of this broker";
            return Err(directories.logs()[directory].refusal(problem));
        }
        let (mut loads, mut sole_and_missing) = (Vec::new(), Vec::new());
        for topic in image.topics() {
            let config = Arc::new(image.layers(&self.settings).topic_config(&topic.configs));
            let mut placed = Placed {
                name: topic.name.clone(),
                applied: None,
                config,
                homes: Vec::new(),
                is_complete: false,
            };
            placed.homes.resize(topic.partitions.len(), Home::Elsewhere);
            let mut spread = Spread::new(self.shard_loads.len());
            for (id, state) in
                partitions(topic).filter(|(_, state)| state.replicas.contains(&own_id))
            {
                let Some(directory) = found.remove(&(topic.name.clone(), id.index)) else {
                    sole_and_missing.extend((state.replicas.len() == 1).then_some(id));
                    continue;
                };
                let target = self.place(id, state, &mut spread, Some(directory));
                placed.homes[id.index.0 as usize] = Home::from(target);
                let load = Load {
                    topic: topic.name.clone(),
                    path: self.path(&topic.name, target),
                    config: Arc::clone(&placed.config),
                    sync: !directories.logs()[directory].was_stopped_cleanly(),
                    is_replaceable: state.isr.iter().chain(&state.eligible).any(|&id| id != own_id),
                };
                loads.push((target, Change::Load(load)));
            }
            self.topics.insert(topic.id, placed);
        }
        for ((name, index), directory) in found {
            let path = self.paths[directory].join(format!("{name}-{index}"));
            listing::set_aside(&self.host, &path, "no partition of this broker").await?;
        }

        let mut directory_ids: Vec<_> =
            directories.logs().iter().map(|directory| directory.id).collect();
        let absent = registered
            .iter()
            .flat_map(|broker| &broker.directories)
            .filter(|id| !directory_ids.contains(id));
        let absent: Vec<_> = absent.copied().collect();
        let is_whole = |target: &Target| {
            let directory = &directories.logs()[target.directory];
            // A log may have been moved here from an absent directory, and its journal left there.
            registered.is_some_and(|broker| directory.is_whole(broker))
                && (absent.is_empty() || directory.was_stopped_cleanly())
        };
        let whole = self
            .reconcile(loads)
            .await
            .into_iter()
            .filter(is_whole)
            .map(|target| target.partition)
            .collect();
        if !absent.is_empty() && !sole_and_missing.is_empty() {
            tracing::error!(
                "{} partitions are offline: their only copy may be in a log directory that is no longer \
                 here. Bring it back, or delete their topics",
                sole_and_missing.len()
            );
            sole_and_missing.into_iter().for_each(|id| self.take_offline(id, None));
            directory_ids.extend(absent);
        }
        Ok(Inventory { whole, directory_ids })
    }

    pub(in crate::node::control) fn offline(&self) -> impl Iterator<Item = PartitionId> {
        self.offline.keys().copied()
    }

    pub(super) fn take_offline(&mut self, id: PartitionId, path: Option<PathBuf>) {
        self.offline.insert(id, path);
        if let Some(placed) = self.topics.get_mut(&id.topic_id) {
            placed.homes[id.index.0 as usize] = Home::Offline;
        }
    }
}
