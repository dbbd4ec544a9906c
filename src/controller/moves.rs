//! One partition's rules for changing brokers: when a replica joins, and when one may go.

use protocol::BrokerId;

use super::leadership::Revision;
use crate::metadata::Partition;

impl Revision<'_> {
    /// Starts a move to these replicas, or turns the one that is under way towards them.
    pub fn retarget(&mut self, target: &[BrokerId]) {
        let (epoch, new) = (self.old.leader_epoch, &mut self.new);
        for &id in target.iter().filter(|id| !new.replicas.contains(id)) {
            // A fetch of the log that it has deleted may still be on its way to this leader.
            if new.former.contains(&(id, epoch)) {
                new.leader_epoch.0 = epoch.0 + 1;
            }
            new.former.retain(|&(former, _)| former != id);
            new.adding.push(id);
        }
        new.removing = new.replicas.iter().copied().filter(|id| !target.contains(id)).collect();
        new.adding.sort();
        new.removing.sort();
        new.replicas = [target, &new.removing].concat();
    }

    /// Removes the replicas that can go. A leader hands over first. Without a leader none goes,
    /// since any might be the most complete.
    pub(super) fn advance_move(&mut self) {
        if !self.new.is_moving() || self.new.leader == BrokerId::NONE {
            return;
        }
        let is_over = has_arrived(&self.new);
        let mut leaving = self.new.removing.clone();
        leaving.retain(|&id| is_over || self.new.adding.contains(&id) && is_spare(&self.new, id));
        if leaving.contains(&self.new.leader) {
            return self.relieve_leader(|this, id| !this.new.removing.contains(&id));
        }
        let Partition { replicas, adding, removing, isr, eligible, offline, former, .. } =
            &mut self.new;
        adding.retain(|_| !is_over);
        for list in [replicas, adding, removing, isr, eligible, offline] {
            list.retain(|id| !leaving.contains(id));
        }
        former.extend(leaving.into_iter().map(|id| (id, self.old.leader_epoch)));
    }
}

/// Whether the target has as many replicas in sync as the origin, or all that it can have. If the
/// minimum is met now, the target must meet it by itself.
fn has_arrived(partition: &Partition) -> bool {
    let Partition { adding, removing, isr, .. } = partition;
    let (unwanted, wanted): (Vec<BrokerId>, Vec<_>) =
        adding.iter().partition(|id| removing.contains(id));
    let shrinks = adding.len() < removing.len();
    wanted.iter().all(|id| isr.contains(id))
        && (!shrinks || partition.target().all(|id| isr.contains(&id)))
        && (isr.len() < partition.min_isr as usize || target_meets_minimum(partition))
        && unwanted.iter().all(|&id| is_spare(partition, id))
}

/// Whether a replica that was to be added is not needed to reach the minimum.
fn is_spare(partition: &Partition, id: BrokerId) -> bool {
    !partition.is_whole(id) || target_meets_minimum(partition)
}

fn target_meets_minimum(partition: &Partition) -> bool {
    let in_sync = partition.target().filter(|id| partition.isr.contains(id)).count();
    in_sync >= partition.target().count().min(partition.min_isr as usize)
}
