//! One partition's rules: who is in sync, who stays eligible, and who leads.

use std::collections::BTreeMap;

use protocol::BrokerId;
use tracing::warn;

use super::Controller;
use super::sessions::Completeness;
use super::standing::is_drained;
use crate::config::{Overrides, Settings};
use crate::metadata::{BrokerStatus, Image, Partition, PartitionId, Topic};

/// A change to a partition in the making. Whatever prompted it, [`Self::finish`] restores the
/// rules, so a broker's new status takes effect without any edit.
pub(super) struct Revision<'a> {
    pub controller: &'a Controller,
    pub image: &'a Image,
    pub tally: &'a mut Tally,
    pub topic: &'a Topic,
    pub id: PartitionId,
    pub old: &'a Partition,
    pub new: Partition,
}

/// The elections of one decision.
#[derive(Default)]
pub(super) struct Tally {
    /// The leaderships that each broker has won or been promised.
    gains: BTreeMap<BrokerId, usize>,
    /// Partitions whose only replica leads again without being known to be whole.
    sole_replicas: usize,
}

impl Revision<'_> {
    /// The partition's next state, if it differs.
    pub fn finish(mut self) -> Option<Partition> {
        self.shrink_isr(|this, id| match status(this.image, id) {
            BrokerStatus::Active => false,
            BrokerStatus::ShuttingDown => id != this.new.leader,
            BrokerStatus::Fenced => true,
        });
        if !self.new.isr.contains(&self.new.leader) {
            self.elect();
        }
        if self.new.leader != self.old.leader {
            self.new.successor = BrokerId::NONE;
        }
        self.advance_move();
        if is_drained(self.image, self.new.leader) {
            self.relieve_leader(|this, id| !is_drained(this.image, id));
        }
        let Self { controller, image, topic, old, mut new, .. } = self;
        // A replica that is still being added must not raise the minimum.
        let origin = Vec::from_iter(new.origin());
        new.min_isr = min_isr(image, &controller.settings, &topic.configs, &origin);
        // Without a leader the high watermark cannot move, whatever the minimum.
        if new.leader != BrokerId::NONE && (new.min_isr != old.min_isr || !is_short(&new)) {
            new.eligible.clear();
        }
        if !new.isr.contains(&new.successor) {
            new.successor = BrokerId::NONE;
        }
        if new.leader != old.leader {
            new.leader_epoch.0 = old.leader_epoch.0 + 1;
        }
        (new != *old).then(|| Partition { partition_epoch: old.partition_epoch + 1, ..new })
    }

    /// Makes this a change even if nothing else differs.
    pub fn raise_partition_epoch(&mut self) {
        self.new.partition_epoch = self.old.partition_epoch + 1;
    }

    /// Takes out whole replicas. If too few remain for anything to commit, they stay eligible.
    pub fn shrink_isr(&mut self, leaves: impl Fn(&Self, BrokerId) -> bool) {
        let (left, stayed): (Vec<_>, _) = self.new.isr.iter().partition(|&&id| leaves(self, id));
        self.new.isr = stayed;
        if is_short(&self.new) {
            self.new.eligible.extend(left);
        }
    }

    pub fn admit(&mut self, id: BrokerId) {
        if self.new.replicas.contains(&id) && self.is_usable(id) && !self.new.isr.contains(&id) {
            self.new.isr.push(id);
            self.new.eligible.retain(|&other| other != id);
        }
    }

    /// For a replica that may lack committed records.
    pub fn distrust(&mut self, id: BrokerId) {
        self.new.isr.retain(|&other| other != id);
        self.new.eligible.retain(|&other| other != id);
    }

    pub fn set_offline(&mut self, id: BrokerId) {
        if self.new.replicas.contains(&id) && !self.new.offline.contains(&id) {
            self.new.offline.push(id);
            self.distrust(id);
        }
    }

    /// Whether another replica is known to be whole, and is running.
    pub fn can_spare(&self, id: BrokerId) -> bool {
        self.new.isr.iter().any(|&other| other != id && self.is_usable(other))
    }

    /// The replica may have been emptied under the same broker epoch. A new leader epoch voids all
    /// that its fetches have said.
    pub fn restore(&mut self, id: BrokerId) {
        if self.new.offline.contains(&id) {
            self.new.offline.retain(|&other| other != id);
            self.new.leader_epoch.0 = self.old.leader_epoch.0 + 1;
        }
    }

    /// Asks the leader to hand over to some follower, unless it has been asked already.
    pub fn name_successor(&mut self) {
        if !self.can_succeed(self.new.successor) {
            self.new.successor = self.choose(Self::can_succeed).unwrap_or(BrokerId::NONE);
        }
    }

    /// Asks the leader to hand over to a follower that suits, unless it has just failed to.
    pub fn relieve_leader(&mut self, suits: impl Fn(&Self, BrokerId) -> bool) {
        let has_failed = self.new.leader == self.old.leader && self.can_succeed(self.old.successor);
        if !has_failed && !self.can_succeed(self.new.successor) {
            let successor = self.choose(|this, id| this.can_succeed(id) && suits(this, id));
            self.new.successor = successor.unwrap_or(BrokerId::NONE);
        }
    }

    /// Asks the leader to hand over to the preferred replica, if that one can take over.
    pub fn name_preferred_successor(&mut self) {
        if let Some(&preferred) = self.new.replicas.first()
            && self.can_succeed(preferred)
            && !is_drained(self.image, preferred)
        {
            self.new.successor = preferred;
        }
    }

    pub fn hand_off(&mut self) {
        if self.can_succeed(self.new.successor) {
            self.new.leader = self.new.successor;
        }
    }

    /// Elects the most complete of the running replicas, whatever the others may hold.
    pub fn elect_unclean(&mut self) {
        let best = self.usable_replicas().map(|id| self.report(id)).max();
        if let Some(id) = self.choose(|this, id| Some(this.report(id)) == best) {
            self.lead_despite_loss(id);
        }
    }

    fn elect(&mut self) {
        let successor = Some(self.new.successor).filter(|&id| self.can_succeed(id));
        self.new.leader = BrokerId::NONE;
        if let Some(id) = successor.or_else(|| self.choose(Self::can_succeed)) {
            self.new.leader = id;
        } else if let Some(id) = self.choose(|this, id| this.new.eligible.contains(&id)) {
            self.admit(id);
            self.new.leader = id;
        } else if let Some(id) = self.last_resort() {
            self.lead_despite_loss(id);
        } else if self
            .image
            .layers(&self.controller.settings)
            .allows_unclean_election(&self.topic.configs)
        {
            self.elect_unclean();
        }
    }

    /// With no replica known to be whole, the most complete of them all. Any one that has not
    /// reported could be that.
    fn last_resort(&mut self) -> Option<BrokerId> {
        if !self.new.eligible.is_empty() {
            return None;
        }
        if self.new.replicas.len() == 1 {
            return self.usable_replicas().next();
        }
        let reports: Option<Vec<_>> = self.new.replicas.iter().map(|&id| self.report(id)).collect();
        let best = reports?.into_iter().max();
        self.choose(|this, id| this.report(id) == best)
    }

    fn lead_despite_loss(&mut self, id: BrokerId) {
        if self.new.replicas.len() == 1 {
            self.tally.sole_replicas += 1;
        } else {
            warn!(
                "unclean election: broker {id} leads {}-{}, and may lack acknowledged records",
                self.topic.name, self.id.index
            );
        }
        self.new.leader = id;
        self.new.isr = vec![id];
        self.new.eligible.clear();
    }

    /// Among the usable replicas that qualify, the preferred one, or else the one that has gained
    /// least so far: what one broker gives up is shared among the others. One that would have to
    /// hand over again comes last.
    fn choose(&mut self, qualifies: impl Fn(&Self, BrokerId) -> bool) -> Option<BrokerId> {
        let candidates = self.usable_replicas().filter(|&id| qualifies(self, id));
        let chosen = candidates.min_by_key(|id| {
            let is_passing = (is_drained(self.image, *id), self.new.removing.contains(id));
            (is_passing, Some(id) != self.new.replicas.first(), self.tally.gains.get(id))
        })?;
        *self.tally.gains.entry(chosen).or_default() += 1;
        Some(chosen)
    }

    fn can_succeed(&self, id: BrokerId) -> bool {
        id != self.new.leader && self.new.isr.contains(&id) && self.is_usable(id)
    }

    fn usable_replicas(&self) -> impl Iterator<Item = BrokerId> {
        self.new.replicas.iter().copied().filter(|&id| self.is_usable(id))
    }

    fn is_usable(&self, id: BrokerId) -> bool {
        status(self.image, id) == BrokerStatus::Active && !self.new.offline.contains(&id)
    }

    fn report(&self, id: BrokerId) -> Option<Completeness> {
        let report = self.controller.sessions.report(id, self.id, self.old.leader_epoch);
        report.filter(|_| self.old.leader == BrokerId::NONE && !self.new.offline.contains(&id))
    }
}

impl Tally {
    /// One line for them all, since a lone broker has thousands after a power cut.
    pub fn log(&self) {
        if self.sole_replicas > 0 {
            warn!(
                "unclean election: the only replica of {} partition(s) may lack acknowledged records",
                self.sole_replicas
            );
        }
    }
}

/// The effective `min.insync.replicas` of a partition whose topic has these overrides.
pub(super) fn min_isr(
    image: &Image,
    settings: &Settings,
    configs: &Overrides,
    replicas: &[BrokerId],
) -> i32 {
    let brokers = replicas.iter().filter_map(|&id| image.broker(id));
    let wanted = image.layers(settings).dynamic_min_insync_replicas(configs);
    let wanted = wanted.or_else(|| brokers.map(|broker| broker.min_insync_replicas).max());
    wanted.unwrap_or(1).min(replicas.len() as i32).max(1)
}

/// Whether its leader is to go, as soon as another can take over.
pub(super) fn must_hand_off(image: &Image, partition: &Partition) -> bool {
    partition.removing.contains(&partition.leader) || is_drained(image, partition.leader)
}

pub(super) fn status(image: &Image, id: BrokerId) -> BrokerStatus {
    image.broker(id).map_or(BrokerStatus::Fenced, |broker| broker.status)
}

fn is_short(partition: &Partition) -> bool {
    (partition.isr.len() as i32) < partition.min_isr
}
