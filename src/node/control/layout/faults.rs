//! The replicas that are offline or damaged, and the way back for those that have one.
//!
//! A damaged replica is replaced in four steps, each of which waits for the metadata to show the last:
//!
//! 1. The controller marks it offline, if another replica is in sync.
//! 2. Once another leads, it is closed and set aside.
//! 3. The controller takes it back, in a new leader epoch: no fetch of the old log can then admit it.
//! 4. It is created empty, and catches up.

use std::path::{Path, PathBuf};

use protocol::{BrokerId, LeaderEpoch, PartitionIndex};

use super::Layout;
use crate::host::Host;
use crate::log;
use crate::metadata::{Image, Partition, PartitionId};
use crate::node::disks::Condition;
use crate::node::partition::Damage;
use crate::node::reconcile::{self, Change, Outcome};
use crate::node::view::{Home, Target};

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Fault {
    /// Offline until a restart, with the directory that is left of it, if any.
    Lost(Option<PathBuf>),
    /// Offline until another replica leads.
    Broken(PathBuf),
    /// Offline, and without files, until there is room and the controller has taken it back.
    Vacant,
    /// In use.
    Damaged,
    /// In use. A late heartbeat may yet have it marked offline.
    Mended,
}

/// What the controller has yet to hear, as of one image.
#[derive(Clone, Default, PartialEq)]
pub(in crate::node::control) struct Faults {
    pub(in crate::node::control) offline: Vec<PartitionId>,
    pub(in crate::node::control) damaged: Vec<(PartitionId, LeaderEpoch)>,
    pub(in crate::node::control) restored: Vec<(PartitionId, LeaderEpoch)>,
    /// How many failed directories this takes account of.
    pub(in crate::node::control) offline_directories: usize,
    pub(in crate::node::control) awaits_room: bool,
}

impl Fault {
    /// That of a replica which its shard has not opened.
    pub(super) fn of(outcome: Option<Outcome>, path: PathBuf) -> Option<Self> {
        match outcome? {
            Outcome::Offline => Some(Self::Lost(Some(path))),
            Outcome::Damaged => Some(Self::Broken(path)),
            Outcome::NoRoom => Some(Self::Vacant),
            _ => None,
        }
    }

    fn is_offline(&self) -> bool {
        !matches!(self, Self::Damaged | Self::Mended)
    }
}

impl<H: Host> Layout<H> {
    /// Takes every step that the disks, the shards' findings and `image` call for. It is for
    /// [`Self::apply`] to publish the outcome.
    pub(in crate::node::control) async fn tend(
        &mut self,
        image: &Image,
        findings: Vec<(PartitionId, Damage)>,
    ) {
        let own_id = self.settings.node_id;
        let is_replaceable = |id| {
            let is_led = |state: &Partition| state.leader != BrokerId::NONE;
            image.partition(id).is_some_and(|it| it.offline.contains(&own_id) && is_led(it))
        };
        let mut disabled = Vec::new();
        for (id, damage) in findings {
            if self.open_replica(id).is_some() {
                self.faults.insert(id, Fault::Damaged);
                disabled.extend((damage == Damage::Disabling).then_some(id));
            }
        }
        let is_due = |&id: &PartitionId| disabled.contains(&id) || is_replaceable(id);
        let due = self.with_fault(|fault| *fault == Fault::Damaged).into_iter().filter(is_due);
        self.close(due.collect(), Fault::Broken).await;
        self.close_offline_directories().await;

        for (id, fault) in self.faults.clone() {
            match fault {
                Fault::Broken(path) if is_replaceable(id) => {
                    self.set_aside(id, path, "damaged").await
                }
                // It was the last whole replica, and another has since been elected all the same.
                Fault::Lost(None)
                    if is_replaceable(id) && self.mailboxes.disks.offline_count() == 0 =>
                {
                    self.faults.insert(id, Fault::Vacant);
                }
                Fault::Vacant
                    if self.has_room()
                        && image.partition(id).is_some_and(|it| !it.offline.contains(&own_id)) =>
                {
                    self.faults.insert(id, Fault::Mended);
                    self.set_home(id, Home::Elsewhere);
                }
                _ => {}
            }
        }
    }

    pub(in crate::node::control) fn faults(&self, image: &Image) -> Faults {
        let own_id = self.settings.node_id;
        let mut news = Faults { offline_directories: self.closed_directories, ..Faults::default() };
        for (&id, fault) in &self.faults {
            let Some(state) = image.partition(id) else { continue };
            let (is_marked, named) = (state.offline.contains(&own_id), (id, state.leader_epoch));
            news.awaits_room |= *fault == Fault::Vacant;
            match fault {
                Fault::Damaged if !is_marked => {
                    news.damaged.extend(state.isr.iter().any(|&it| it != own_id).then_some(named));
                }
                // The replica that was to be copied has gone, and this one may be the best left.
                Fault::Damaged | Fault::Mended => news.restored.extend(is_marked.then_some(named)),
                Fault::Vacant if self.has_room() => {
                    news.restored.extend(is_marked.then_some(named));
                }
                Fault::Lost(_) | Fault::Broken(_) | Fault::Vacant => {
                    news.offline.extend((!is_marked).then_some(id));
                }
            }
        }
        news
    }

    pub(in crate::node::control) fn offline(&self) -> Vec<PartitionId> {
        self.with_fault(Fault::is_offline)
    }

    pub(super) fn take_offline(&mut self, id: PartitionId, fault: Fault) {
        self.faults.insert(id, fault);
        self.set_home(id, Home::Offline);
    }

    /// Keeps those from being used or created that the controller has found to be the last whole
    /// ones. `image` has the registration that named them.
    pub(in crate::node::control) async fn await_last_copies(
        &mut self,
        image: &Image,
        mut missing: Vec<PartitionId>,
    ) {
        let own_id = self.settings.node_id;
        missing.retain(|&id| image.partition(id).is_some_and(|it| it.offline.contains(&own_id)));
        // Their directory is on record now, so the next start would take outdated copies for them.
        let outdated = Vec::from_iter(missing.iter().filter_map(|&id| self.open_replica(id)));
        self.close(missing.clone(), Fault::Broken).await;
        for (target, path) in outdated {
            self.set_aside(target.partition, path, "outdated").await;
        }
        if !missing.is_empty() {
            self.await_directory(missing);
        }
    }

    pub(super) fn await_directory(&mut self, ids: Vec<PartitionId>) {
        tracing::error!(
            "{} partitions are offline: they may be in a log directory that has failed or is no \
             longer here. Bring it back. Or replace it, hold an unclean election where no replica \
             leads, and delete the topics that had their only copy there",
            ids.len()
        );
        ids.into_iter().for_each(|id| self.take_offline(id, Fault::Lost(None)));
    }

    /// For a partition that has been deleted.
    pub(super) async fn forget_fault(&mut self, id: PartitionId) {
        if let Some(Fault::Lost(Some(path)) | Fault::Broken(path)) = self.faults.remove(&id)
            && self.is_reachable(&path)
        {
            reconcile::discard(&self.host, path).await;
        }
    }

    async fn close_offline_directories(&mut self) {
        let disks = &self.mailboxes.disks;
        let count = disks.offline_count();
        if count > 0 {
            let all = self.topics.iter().flat_map(|(&topic_id, placed)| {
                let id = move |index| PartitionId { topic_id, index: PartitionIndex(index) };
                (0..).map(id).zip(&placed.homes).filter_map(|(id, home)| home.target(id))
            });
            let lost = all.filter(|target| disks.is_offline(target.directory));
            let lost = lost.map(|target| target.partition).collect();
            self.close(lost, |path| Fault::Lost(Some(path))).await;
        }
        self.closed_directories = count;
    }

    async fn close(&mut self, ids: Vec<PartitionId>, fault: impl Fn(PathBuf) -> Fault) {
        let open = Vec::from_iter(ids.into_iter().filter_map(|id| self.open_replica(id)));
        self.reconcile(open.iter().map(|(target, _)| (*target, Change::Abandon)).collect()).await;
        for (target, path) in open {
            self.take_offline(target.partition, fault(path));
        }
    }

    async fn set_aside(&mut self, id: PartitionId, path: PathBuf, why: &str) {
        if !self.is_reachable(&path) {
            return;
        }
        match log::set_aside(&self.host, &path, "stray").await {
            Ok(aside) => {
                tracing::warn!("moved the {why} {path:?} to {aside:?}");
                self.faults.insert(id, Fault::Vacant);
            }
            Err(error) if error.is_not_found() => _ = self.faults.insert(id, Fault::Vacant),
            Err(error) => {
                tracing::error!("a partition is offline: {error}");
                self.mailboxes.disks.report(&error);
                self.faults.insert(id, Fault::Lost(Some(path)));
            }
        }
    }

    fn with_fault(&self, is_wanted: impl Fn(&Fault) -> bool) -> Vec<PartitionId> {
        self.faults.iter().filter(|(_, fault)| is_wanted(fault)).map(|(&id, _)| id).collect()
    }

    fn open_replica(&self, id: PartitionId) -> Option<(Target, PathBuf)> {
        let placed = self.topics.get(&id.topic_id)?;
        let target = placed.homes.get(id.index.0 as usize)?.target(id)?;
        Some((target, self.path(&placed.name, target)))
    }

    fn set_home(&mut self, id: PartitionId, home: Home) {
        if let Some(placed) = self.topics.get_mut(&id.topic_id) {
            (placed.homes[id.index.0 as usize], placed.is_complete) = (home, false);
        }
    }

    fn has_room(&self) -> bool {
        let disks = &self.mailboxes.disks;
        (0..self.settings.log_dirs.len()).any(|place| disks.condition(place) == Condition::Sound)
    }

    fn is_reachable(&self, path: &Path) -> bool {
        let disks = &self.mailboxes.disks;
        disks.holding(path).is_some_and(|place| !disks.is_offline(place))
    }
}
