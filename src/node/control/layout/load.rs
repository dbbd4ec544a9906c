//! The replicas that a start finds.

use std::sync::Arc;

use protocol::Uuid;

use super::{Layout, Placed, Spread, partitions};
use crate::host::Host;
use crate::metadata::{Broker, Image, PartitionId};
use crate::node::control::directories::Directories;
use crate::node::control::{Fatal, heritage, listing};
use crate::node::reconcile::{Change, Load};
use crate::node::view::{Home, Target};

/// What a start has found.
pub(in crate::node::control) struct Inventory {
    pub(in crate::node::control) whole: Vec<PartitionId>,
    /// Those that may be in a directory which is no longer here.
    pub(in crate::node::control) missing: Vec<PartitionId>,
    /// Those that are here, and absent ones that an offline one may be.
    pub(in crate::node::control) directory_ids: Vec<Uuid>,
}

impl<H: Host> Layout<H> {
    /// Has all the shards recover the logs that exist. It creates none: a log that is missing must
    /// be missing again if this process dies before the controller has heard of it.
    pub(in crate::node::control) async fn load(
        &mut self,
        image: &Image,
        directories: &mut Directories,
    ) -> Result<Inventory, Fatal> {
        let own_id = self.settings.node_id;
        listing::replay_journals(&self.host, image, directories, own_id).await?;
        let mut found = listing::find_partitions(&self.host, image, directories, own_id).await?;
        let (directories, registered) = (&*directories, image.broker(own_id));
        let last_registration = image.known_brokers().find(|broker| broker.id == own_id);
        if let Some(&directory) = found.values().next().filter(|_| last_registration.is_none()) {
            let problem =
                "holds partitions, and the cluster's metadata knows nothing of this broker";
            return Err(directories.logs()[directory].refusal(problem));
        }
        let mut directory_ids = Vec::from_iter(directories.online_logs().map(|(_, it)| it.id));
        let known = last_registration.iter().flat_map(|broker| &broker.directories);
        let absent = Vec::from_iter(known.filter(|id| !directory_ids.contains(id)).copied());
        // Only an import leaves a registration that no process has made.
        let is_imported = registered.is_some_and(|broker| broker.incarnation == Uuid::ZERO);
        if is_imported {
            heritage::check_complete(&self.host, directories).await?;
        }
        if is_imported
            && !absent.is_empty()
            && image.layers(&self.settings).is_held()
            && image.partitions().any(|(_, state)| state.eligible == [own_id])
        {
            return Err(directories.logs()[0].refusal(
                "lacks what this broker led under Kafka: empty it and run `shardlog import`, or \
                 give that data up by `shardlog quorum release`",
            ));
        }
        let is_any_offline = directory_ids.len() < directories.logs().len();
        let is_whole = |place: usize| {
            let directory = &directories.logs()[place];
            // A log may have been moved here from an absent directory, and its journal left there.
            registered.is_some_and(|broker| directory.is_whole(broker))
                && (absent.is_empty() || directory.was_stopped_cleanly())
        };

        // As is one that lies under a mount point: the last process had other copies of its logs.
        let is_outdated = |place: usize| {
            let directory = &directories.logs()[place];
            let is_known = |broker: &Broker| broker.directories.contains(&directory.id);
            (!absent.is_empty() && !is_any_offline)
                && (directory.vouched_epoch().is_some() && !last_registration.is_some_and(is_known))
        };

        let (mut loads, mut missing) = (Vec::new(), Vec::new());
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
                    missing.extend((!absent.is_empty()).then_some(id));
                    continue;
                };
                missing.extend((is_outdated(directory) && state.is_whole(own_id)).then_some(id));
                let target = self.place(id, state, &mut spread, directory);
                placed.homes[id.index.0 as usize] = Home::from(target);
                let load = Load {
                    topic: topic.name.clone(),
                    path: self.path(&topic.name, target),
                    config: Arc::clone(&placed.config),
                    leader_epoch: state.leader_epoch,
                    sync: !directories.logs()[directory].was_stopped_cleanly(),
                    is_replaceable: state.is_replaceable(own_id),
                    is_whole: is_whole(directory),
                };
                loads.push((target, Change::Load(load)));
            }
            self.topics.insert(topic.id, placed);
        }
        for ((name, index), directory) in found {
            let path = self.paths[directory].join(format!("{name}-{index}"));
            let moved = self.dispose_of(image, (&name, index), &path).await;
            directories.bear(&self.host, moved).await?;
        }

        let open = self.reconcile(loads).await;
        directories.withdraw(&self.host).await;
        directories.check()?;
        self.tend(image, Vec::new()).await;
        let is_whole =
            |it: &&Target| is_whole(it.directory) && !self.mailboxes.disks.is_offline(it.directory);
        let whole = open.iter().filter(is_whole).map(|target| target.partition).collect();
        // The other disks may have no room for what an offline one holds.
        if is_any_offline && !missing.is_empty() {
            self.await_directory(std::mem::take(&mut missing));
            directory_ids.extend(absent);
        }
        Ok(Inventory { whole, missing, directory_ids })
    }
}
